"""The shared F-MLP in torch, trained by autograd.

The weights and the rows that a piece needs go to the device with it, and come back after it.
"""

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import embedding, pad

from fourier_beam.models.features.table import Piece
from fourier_beam.models.losses import POISSON, SQUARED
from fourier_beam.models.losses import torch as losses
from fourier_beam.models.networks.factors.params import FactorParams, Layout
from fourier_beam.models.networks.padding import CPU_BLOCK, GPU_BLOCK
from fourier_beam.models.networks.params import RESIDUAL_WINDOW, padded
from fourier_beam.models.runtime.devices import Device


def _damped(values: Tensor, share: float) -> Tensor:
    """The same values, which pass back a share of their gradient."""
    return values.detach() + share * (values - values.detach())


def _pooled(values: Tensor, lengths: Tensor) -> Tensor:
    """Sums over each example's tokens, in a fixed order."""
    if not len(values):
        return values.new_zeros(len(lengths), *values.shape[1:])
    return torch.segment_reduce(values, "sum", lengths=lengths, unsafe=True)


def _units(layout: Layout, weights: Tensor, batch: dict[str, Tensor], factors: Tensor) -> Tensor:
    """z, from each token's factors."""
    gates = embedding(batch["columns"], weights[: layout.gates].view(-1, 2))[:, :1]
    own = factors * (batch["shares"][:, None] * gates)
    sums = _pooled(own, batch["lengths"])
    products = (sums * sums - _pooled(own * own, batch["lengths"])) / 2
    hidden = torch.cat([batch["counts"], batch["inputs"], sums], 1)
    for layer, width in zip(layout.layers, layout.hidden, strict=True):
        last = (hidden @ layout.matrix(layer, weights)).relu()
        hidden = pad(last[:, :width], (1, 0), value=1.0)
    counts = pad(batch["counts"], (0, layout.x - layout.counts))
    inputs = pad(batch["inputs"], (0, layout.e - layout.x - layout.inputs))
    return torch.cat([counts, inputs, sums, products, last], 1)


def shared_fourier_mlp(
    network: FactorParams,
    weights: Tensor,
    batch: dict[str, Tensor],
    factors: Tensor,
    biases: Tensor,
) -> Tensor:
    """Outputs[example, head and class], less the prior. `factors` and `biases` are by token."""
    layout, basis, outputs = network.layout, batch["basis"], []
    units = _units(layout, weights, batch, factors)
    gates = embedding(batch["columns"], weights[: layout.gates].view(-1, 2))[:, 1]
    for number, (head, output) in enumerate(network.outputs()):
        z, (constant, waves, level) = _damped(units, head.trains), layout.parts(output, weights)
        own = biases[:, number] * (batch["shares"] * _damped(gates, head.trains))
        coefficients = z[:, output.wave_start : output.end] @ waves.T
        outputs.append(
            _pooled(own, batch["lengths"])
            + (z[:, output.start : output.end] * constant).sum(1)
            + (coefficients * basis[:, 1 : 1 + output.terms]).sum(1)
            + (basis[:, : output.levels] * level).sum(1)
        )
    return torch.stack(outputs, 1)


class _Trainer:
    """For one piece. Its entries and rows are numbered afresh, and each keeps 0 for the blank."""

    def __init__(self, network: FactorParams, piece: Piece, prior: np.ndarray) -> None:
        self._network, self._piece, self._prior = network, piece, prior
        self.device = device = Device.named(str(network.device))
        slots, self.slots = np.unique(piece.examples.steps.slot, return_inverse=True)
        entries, self._entries = np.unique(np.append(piece.entries, 0), return_inverse=True)
        rows, self._rows = np.unique(np.append(piece.examples.rows, 0), return_inverse=True)
        self._places = dict.fromkeys(("weights", "weights_squares", "tally", "skipped"), slots)
        self._places |= {"biases": entries, "factors": rows, "factors_squares": rows}
        self._state = {n: device.put(network[n][places]) for n, places in self._places.items()}
        self._rates, self._priors, self._rules = map(
            device.put, (network.rates, network.priors, network.rules)
        )

    def write_back(self) -> None:
        for name, places in self._places.items():
            self._network[name][places] = self.device.get(self._state[name])

    def _batch(self, chosen: np.ndarray) -> dict[str, Tensor]:
        piece, examples, network = self._piece, self._piece.examples, self._network
        lengths = examples.offsets[chosen + 1] - examples.offsets[chosen]
        ends = np.repeat(examples.offsets[chosen + 1] - lengths.cumsum(), lengths)
        tokens = np.arange(len(ends)) + ends
        basis = network.basis.at(examples.phase[examples.event[chosen]]).astype(np.float32)
        arrays = {
            "counts": piece.counts[chosen] * np.float32(network.trunk.count_scale),
            "basis": np.pad(basis, [(0, 0), (0, padded(basis.shape[1]) - basis.shape[1])]),
            **{name: getattr(examples, name)[chosen] for name in ("inputs", "target", "weight")},
            **{"prior": self._prior[chosen], "lengths": lengths, "shares": examples.shares[tokens]},
            **{"entries": self._entries[tokens], "rows": self._rows[tokens]},
            "columns": piece.columns[tokens].astype(np.int64),
        }
        return {name: self.device.put(array) for name, array in arrays.items()}

    def _outputs(self, weights: Tensor, batch: dict[str, Tensor], *tokens: Tensor) -> Tensor:
        found = shared_fourier_mlp(self._network, weights, batch, *tokens).double()
        return found.unflatten(1, (len(self._network.heads), -1)) + batch["prior"][:, None]

    def predict(self, slot: int, chosen: np.ndarray) -> Tensor:
        batch, state = self._batch(chosen), self._state
        tokens = state["factors"][batch["rows"]], state["biases"][batch["entries"], 0]
        return self._outputs(state["weights"][slot].clone(), batch, *tokens)

    def learn(self, slot: int, chosen: np.ndarray) -> Tensor:
        batch, state, trunk = self._batch(chosen), self._state, self._network.trunk
        (rows, by_row), (entries, by_entry) = (
            batch[name].unique(return_inverse=True) for name in ("rows", "entries")
        )
        own = state["weights"][slot].clone(), state["factors"][rows], state["biases"][entries, 0]
        with torch.enable_grad():
            weights, factors, biases = (part.requires_grad_() for part in own)
            tokens = embedding(by_row, factors), embedding(by_entry, biases)
            outputs = self._outputs(weights, batch, *tokens)
            slope, stats = self._slope(slot, outputs.detach(), batch)
            # Factors decay as hard as the loss pulls, so that a rare label does not drown in it.
            strength = (slope.flatten(1) * self._rules[0, : slope[0].numel()]).abs().sum(1)
            sizes = _pooled(tokens[0].square().sum(1) * batch["shares"], batch["lengths"])
            loss = (outputs * slope).sum() + trunk.factor_decay / 2 * (strength * sizes).sum()
            dense, by_factor, by_bias = torch.autograd.grad(loss, own, materialize_grads=True)
        by_factor, by_bias = by_factor * (rows > 0)[:, None], by_bias * (entries > 0)[:, None]
        if not (dense.square().sum() + by_factor.square().sum()).isfinite():
            state["skipped"][slot] += 1
            return outputs.detach()

        memory, gates = 1 - trunk.forget, self._network.layout.gates
        summed = state["weights_squares"][slot].mul_(memory).add_(dense.square())
        state["weights"][slot] -= self._rates * dense / (summed + self._priors).sqrt()
        state["weights"][slot, :gates].clamp_(min=trunk.least_gate)
        summed = state["factors_squares"][rows] * memory + by_factor.square().mean(1)
        state["factors_squares"][rows] = summed
        pace = trunk.factor_rate / (summed + trunk.factor_prior).sqrt()
        state["factors"][rows] -= by_factor * pace[:, None]
        state["biases"][entries, 1] = summed = state["biases"][entries, 1] * memory + by_bias**2
        pace = self._rules[2] / (summed + trunk.bias_prior).sqrt()
        state["biases"][entries, 0] -= by_bias * pace
        state["tally"][slot] = stats.flatten()
        return outputs.detach()

    def _slope(self, slot: int, outputs: Tensor, batch: dict[str, Tensor]) -> tuple[Tensor, Tensor]:
        """The weighted slope of each head's loss, and the next statistics of its residuals."""
        loss, stats, slopes = self._network.loss, self._state["tally"][slot].view(-1, 2).clone(), []
        for number, head in enumerate(self._network.heads):
            slope = losses.slope(loss, outputs[:, number], batch["target"])
            if loss in (SQUARED, POISSON):
                clip, squares = head.clip * stats[number, 0].sqrt(), slope[:, 0] ** 2
                stats[number] = losses.updated_mean_square(
                    stats[number], squares, squares.isfinite(), RESIDUAL_WINDOW
                )
                slope = torch.where(slope.isfinite(), slope.clamp(-clip, clip), slope)
            slopes.append(slope * batch["weight"][:, None])
        return torch.stack(slopes, 1), stats


def run_torch(network: FactorParams, piece: Piece, prior: np.ndarray) -> np.ndarray:
    """Predictions go in blocks of one size, or an event's last bits would depend on the others."""
    with Device.named(str(network.device)).held():
        trainer, steps = _Trainer(network, piece, prior), piece.examples.steps
        block, found = GPU_BLOCK if trainer.device.is_gpu else CPU_BLOCK, []
        for slot, start, end, learn in np.column_stack(steps._replace(slot=trainer.slots)).tolist():
            size, step = (network.trunk.step, trainer.learn) if learn else (block, trainer.predict)
            for first in range(start, end, size):
                chosen = np.arange(first, min(first + size, end) if learn else first + size)
                found.append(step(slot, np.minimum(chosen, end - 1))[: end - first])
        if steps.is_update.any():
            trainer.write_back()
        outputs = torch.cat(found).nan_to_num().clamp(-network.limit, network.limit)
        return trainer.device.get(outputs.transpose(0, 1).contiguous())
