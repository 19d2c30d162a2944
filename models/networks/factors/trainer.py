"""The default network's torch back end: it runs definition.py and learning.py on a device.

This file only moves data: it looks up a step's weights and rows, calls those two, and writes the
result back. All of the network's arrays stay on the device.
"""

import functools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from fourier_beam.models.features.pooling import Tokens
from fourier_beam.models.features.table import Piece
from fourier_beam.models.networks.definition import Labels
from fourier_beam.models.networks.device_trainer import DeviceTrainer
from fourier_beam.models.networks.factors import learning
from fourier_beam.models.networks.factors.definition import Batch, Heads, Parameters, head_outputs
from fourier_beam.models.networks.factors.layout import GATES
from fourier_beam.models.networks.factors.learning import Adagrad, Gradient, Objective
from fourier_beam.models.networks.factors.params import BIAS, BIAS_SQUARES, FactorParams
from fourier_beam.models.networks.grouping import Grouping
from fourier_beam.models.networks.layer import FourierLayer
from fourier_beam.models.networks.padding import StepGroup, StepPadder, put_by_token
from fourier_beam.models.runtime.devices import Device, Download

_AdagradWith = Callable[[Tensor | float, Tensor | float], Adagrad]  # From rates and priors.


class _Update(NamedTuple):
    labels: Labels
    prior: Tensor  # [B, K]
    by_entry: Grouping
    by_column: Grouping


class _Step(NamedTuple):
    """One key's examples, padded. A token that is padding has entry 0, row 0 and no share."""

    inputs: Tensor  # This and the next three are as in `definition.Batch`.
    counts: Tensor
    basis: Tensor
    tokens: Tokens
    entries: Tensor  # [T]
    rows: Tensor  # [T]
    columns: Tensor  # [T]
    update: _Update | None


class _SentPiece(NamedTuple):
    """The arrays of a `Piece` on the device, by example and then by token."""

    inputs: Tensor
    counts: Tensor
    time: Tensor  # The example's row of `bases`.
    target: Tensor
    weight: Tensor
    prior: Tensor
    shares: Tensor
    entries: Tensor
    rows: Tensor
    columns: Tensor
    bases: Tensor  # [distinct times, W]


class FactorTrainer(DeviceTrainer[_Step]):
    def __init__(self, network: FactorParams) -> None:
        device = Device.named(str(network.device))
        super().__init__(device, network.state, network.stored_names)
        self._network = network
        self._layout = network.layout
        self._output_count = len(network.layout.outputs)
        places = network.places()
        self._columns = len(places.gates)
        rules = network.output_rules
        with device.locked():
            # A layer without inputs, of which only the basis is used.
            self._fourier_layer = FourierLayer(0, network.basis).to(device.name)
            self._objective = Objective(
                loss=network.loss,
                clips=device.put(np.array([head.clip for head in network.heads])),
                trunk_shares=device.put(rules.trunk_shares[: self._output_count]),
                factor_decay=network.trunk.factor_decay,
            )
            self._rates = device.put(network.rates)
            self._priors = device.put(network.priors)
            self._bias_rates = device.put(rules.bias_rates[: self._output_count])
            head_places = (places.constants, places.waves, places.levels)
            heads_start = self._layout.heads_start
            self._head_places = Heads(*(device.put(part - heads_start) for part in head_places))
            # As the flat vector, and then a place for whatever belongs to the fixed zeros.
            self._slopes = torch.zeros(self._layout.size + 1, device=device.name)

    def start(self, piece: Piece, prior: np.ndarray) -> Callable[[], np.ndarray]:
        """Queue the piece's steps. The function that it returns waits, and gives the heads.

        Those are [H, B, K]: the prior [B, K] plus each head's output.
        """
        network = self._network
        with self.device.locked():
            self.send_new_entries(piece.sizes)
            padder = StepPadder(
                self.device,
                piece.examples,
                floats=self._layout.sums_start + len(network.basis),
                most_to_learn=network.trunk.step_examples,
                columns=self._columns,
            )
            gather = functools.partial(self._gather, self._sent(piece, prior))
            outputs = self.take_steps(padder, gather, self._output_count)
            download = self.device.download([outputs])
        return functools.partial(_heads, download, prior, network.limit)

    def _sent(self, piece: Piece, prior: np.ndarray) -> _SentPiece:
        device = self.device
        examples = piece.examples
        phases, times = _distinct_phases(examples.phase, examples.event)
        return _SentPiece(
            inputs=device.put(examples.inputs),
            counts=device.put(piece.counts).mul_(self._network.trunk.count_scale),
            time=device.put(times),
            target=device.put(examples.target),
            weight=device.put(examples.weight),
            prior=device.put(prior),
            shares=put_by_token(device, examples.shares),
            entries=put_by_token(device, piece.entries),
            rows=put_by_token(device, examples.rows),
            columns=put_by_token(device, piece.columns.astype(np.int16)).long(),
            bases=self._fourier_layer.basis(device.put(phases)),
        )

    def _gather(self, piece: _SentPiece, group: StepGroup) -> _Step:
        examples = group.examples
        entries = _take(piece.entries, group.token_places)
        columns = _take(piece.columns, group.token_places)
        update = None
        if group.size.is_update:
            weight = piece.weight[examples] * group.is_real
            update = _Update(
                labels=Labels(piece.target[examples], weight, group.is_real),
                prior=piece.prior[examples],
                by_entry=Grouping.of(entries, most_ids=group.size.tokens),
                by_column=Grouping.of(columns, most_ids=max(self._columns, 1)),
            )
        return _Step(
            inputs=_take(piece.inputs, examples),
            counts=_take(piece.counts, examples),
            basis=_take(piece.bases, piece.time[examples]),
            tokens=Tokens(
                lengths=group.bounds.diff(dim=1),
                example=group.token_examples,
                share=_take(piece.shares, group.token_places),
            ),
            entries=entries,
            rows=_take(piece.rows, group.token_places),
            columns=columns,
            update=update,
        )

    def predict(self, step: _Step) -> Tensor:
        return head_outputs(self._parameters(), self._looked_up(step))

    def _parameters(self) -> Parameters:
        weights = self.of_key["weights"]
        of_heads = pad(weights[self._layout.heads_start :], (0, 1))  # With the fixed zero.
        heads = Heads(*(_take(of_heads, places) for places in self._head_places))
        return Parameters(self._layout.hidden_weights(weights), heads)

    def _gates(self, flat: Tensor) -> Tensor:
        return flat[: self._layout.gate_count].view(-1, GATES)

    def _looked_up(self, step: _Step) -> Batch:
        biases = self.tables["biases"].index_select(0, step.entries)
        return Batch(
            inputs=step.inputs,
            counts=step.counts,
            basis=step.basis,
            tokens=step.tokens,
            factors=self.tables["factors"].index_select(0, step.rows),
            biases=biases[:, BIAS, : self._output_count],
            gates=self._gates(self.of_key["weights"]).index_select(0, step.columns),
        )

    def learn(self, step: _Step) -> Tensor:
        """A step whose gradient is not finite changes nothing, and is counted."""
        assert step.update
        labels, prior, by_entry, by_column = step.update
        residuals = self.of_key["tally"].view(len(self._network.heads), -1)
        gradient = learning.gradient(
            self._objective, self._parameters(), self._looked_up(step), labels, prior, residuals
        )

        # Entry 0 and row 0 stand for what has none, and are never learned. A category may earn its
        # row within the step, so its last token has that.
        entries = by_entry.ids
        rows = step.rows.index_select(0, by_entry.last_tokens) * (entries > 0)
        by_factor = by_entry.sums(gradient.factors * (step.rows > 0)[:, None])
        by_bias = by_entry.sums(gradient.biases * (step.entries > 0)[:, None])
        by_weight = self._flattened(gradient, by_column)

        is_finite = (by_weight @ by_weight + by_factor.square().sum()).isfinite()
        taken = is_finite.float()
        memory = 1 - taken * self._network.trunk.forget
        adagrad = functools.partial(Adagrad, memory=memory, taken=taken)
        self._move_weights(adagrad, by_weight)
        self._move_factors(adagrad, rows, by_factor)
        self._move_biases(adagrad, entries, by_bias)
        residuals.copy_(torch.where(is_finite, gradient.residuals, residuals))
        self.of_key["skipped"] += ~is_finite
        return gradient.outputs

    def _flattened(self, gradient: Gradient, by_column: Grouping) -> Tensor:
        """The gradient of the key's flat vector."""
        slopes = self._slopes
        # Only the padding repeats a column, and it adds zeros, so the order does not matter.
        self._gates(slopes).zero_().index_add_(0, by_column.ids, by_column.sums(gradient.gates))
        hidden = self._layout.hidden_weights(slopes)
        for view, part in zip(hidden.parts(), gradient.hidden, strict=True):
            view.copy_(part)
        of_heads = slopes[self._layout.heads_start :]
        for places, part in zip(self._head_places, gradient.heads, strict=True):
            of_heads.index_copy_(0, places.flatten(), part.flatten())
        return slopes[:-1]

    def _move_weights(self, adagrad: _AdagradWith, slopes: Tensor) -> None:
        weights = self.of_key["weights"]
        adagrad(self._rates, self._priors).move(weights, self.of_key["weights_squares"], slopes)
        self._gates(weights).clamp_(min=self._network.trunk.least_gate)

    def _move_factors(self, adagrad: _AdagradWith, rows: Tensor, slopes: Tensor) -> None:
        trunk = self._network.trunk
        factors = self.tables["factors"].index_select(0, rows)
        squares = self.tables["factors_squares"].index_select(0, rows)
        adagrad(trunk.factor_rate, trunk.factor_prior).move_rows(factors, squares, slopes)
        self.tables["factors"].index_copy_(0, rows, factors)
        self.tables["factors_squares"].index_copy_(0, rows, squares * (rows > 0))

    def _move_biases(self, adagrad: _AdagradWith, entries: Tensor, slopes: Tensor) -> None:
        touched = self.tables["biases"].index_select(0, entries)
        biases = touched[:, BIAS, : self._output_count].contiguous()
        squares = touched[:, BIAS_SQUARES, : self._output_count].contiguous()
        adagrad(self._bias_rates, self._network.trunk.bias_prior).move(biases, squares, slopes)
        touched[:, BIAS, : self._output_count] = biases
        touched[:, BIAS_SQUARES, : self._output_count] = squares * (entries > 0)[:, None]
        self.tables["biases"].index_copy_(0, entries, touched)


def _distinct_phases(phase: np.ndarray, event: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The phases of some examples' events, and each one's row among them.

    Neighbours often have one time, and then share a row.
    """
    events, event_of_example = np.unique(event, return_inverse=True)
    phases = phase[events]
    is_new = np.append(True, (phases[1:] != phases[:-1]).any(axis=1))
    return phases[is_new], (is_new.cumsum() - 1)[event_of_example]


def _take(rows: Tensor, places: Tensor) -> Tensor:
    """rows[places], which on a CPU is several times slower in that spelling."""
    return rows.index_select(0, places.flatten()).unflatten(0, places.shape)


def _heads(download: Download, prior: np.ndarray, limit: float) -> np.ndarray:
    """Add the prior, and keep the outputs of a network that has diverged within bounds."""
    (outputs,) = download.wait()
    examples, classes = prior.shape
    heads = outputs.reshape(examples, -1, classes).transpose(1, 0, 2) + prior
    return np.ascontiguousarray(np.nan_to_num(heads).clip(-limit, limit))
