"""How the default model's network learns: Adagrad, on autograd's gradient of the definition."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import embedding, pad

from fourier_beam.models.features.pooling import Tokens, pool
from fourier_beam.models.features.selection import Selection
from fourier_beam.models.features.table import Piece
from fourier_beam.models.losses import POISSON, SQUARED
from fourier_beam.models.losses import definition as losses
from fourier_beam.models.networks.factors.definition import Batch, Parameters, head_outputs
from fourier_beam.models.networks.factors.params import (
    BIAS,
    BIAS_SQUARES,
    MEAN_SQUARE,
    FactorParams,
)
from fourier_beam.models.networks.params import RESIDUAL_WINDOW
from fourier_beam.models.runtime.devices import Device


class _Gradient(NamedTuple):
    weights: Tensor  # As the flat vector.
    rows: Tensor  # [R] The rows of factors that the step's tokens have.
    factors: Tensor  # [R, F]
    entries: Tensor  # [E] Likewise, the entries with biases.
    biases: Tensor  # [E, O]


class PieceTrainer:
    """Takes what one piece needs of the network to the device, and trains it there.

    The piece's slots, entries and rows are numbered afresh. Entry 0 and row 0 stay the blank ones,
    which are never learned.
    """

    def __init__(self, network: FactorParams, piece: Piece, device: Device) -> None:
        self._network = network
        self._piece = piece
        self._device = device

        self._slots = np.unique(piece.examples.steps.slot)
        entries, self._entry_of_token = np.unique(np.append(piece.entries, 0), return_inverse=True)
        rows, self._row_of_token = np.unique(np.append(piece.examples.rows, 0), return_inverse=True)
        arrays = network.arrays()
        self._homes: list[tuple[np.ndarray, np.ndarray, Tensor]] = []
        self._weights = self._fetch(arrays.weights, self._slots)
        self._weights_squares = self._fetch(arrays.weights_squares, self._slots)
        by_slot = arrays.residuals.reshape(len(arrays.weights), len(network.heads), -1)
        self._residuals = self._fetch(by_slot, self._slots)
        self._skipped = self._fetch(arrays.skipped, self._slots)
        self._biases = self._fetch(arrays.biases, entries)
        self._factors = self._fetch(arrays.factors, rows)
        self._factors_squares = self._fetch(arrays.factors_squares, rows)

        self._output_count = len(network.layout.outputs)
        self._rates = device.put(network.rates)
        self._priors = device.put(network.priors)
        self._trunk_shares = device.put(network.output_rules.trunk_shares[: self._output_count])
        self._bias_rates = device.put(network.output_rules.bias_rates)
        places = network.places
        self._gate_places = device.put(places.gates)
        self._layer_places = [device.put(layer) for layer in places.layers]
        self._coefficient_places = device.put(places.coefficients)
        self._level_places = device.put(places.levels)

    def _fetch(self, array: np.ndarray, places: np.ndarray) -> Tensor:
        tensor = self._device.put(array[places])
        self._homes.append((array, places, tensor))
        return tensor

    def write_back(self) -> None:
        for array, places, tensor in self._homes:
            array[places] = self._device.get(tensor)

    def parameters(self, slot: int) -> Parameters:
        return self._named(self._weights[self._place_of(slot)])

    def _place_of(self, slot: int) -> int:
        return int(np.searchsorted(self._slots, slot))

    def _named(self, flat: Tensor) -> Parameters:
        flat = pad(flat, (0, 1))  # The fixed zero.
        return Parameters(
            gates=flat[self._gate_places],
            layers=tuple(flat[places] for places in self._layer_places),
            coefficients=flat[self._coefficient_places],
            levels=flat[self._level_places],
            trunk_shares=self._trunk_shares,
        )

    def batch(self, chosen: Selection) -> Batch:
        """Some examples of the piece, with their tokens' factors and biases as they stand."""
        put = self._device.put
        examples = self._piece.examples
        count_scale = np.float32(self._network.trunk.count_scale)
        basis = self._network.basis.at(examples.phase[chosen.events])
        return Batch(
            inputs=put(examples.inputs[chosen.examples]),
            counts=put(self._piece.counts[chosen.examples] * count_scale),
            basis=put(basis.astype(np.float32)),
            tokens=Tokens(
                lengths=put(chosen.lengths),
                example=put(chosen.owners),
                share=put(examples.shares[chosen.tokens]),
            ),
            columns=put(self._piece.columns[chosen.tokens].astype(np.int64)),
            factors=self._factors[put(self._row_of_token[chosen.tokens])],
            biases=self._biases[
                put(self._entry_of_token[chosen.tokens]), BIAS, : self._output_count
            ],
        )

    def learn(self, slot: int, chosen: Selection, prior: Tensor) -> Tensor:
        """Take one step. Gives the outputs from before it, [B, H, K], with the prior [B, K] added.

        A step whose gradient is not finite changes nothing, and is counted.
        """
        place = self._place_of(slot)
        residuals = self._residuals[place].clone()
        outputs, gradient = self._differentiate(place, chosen, prior, residuals)
        if (gradient.weights.square().sum() + gradient.factors.square().sum()).isfinite():
            self._update_weights(place, gradient)
            self._update_factors(gradient)
            self._update_biases(gradient)
            self._residuals[place] = residuals
        else:
            self._skipped[place] += 1
        return outputs

    def _differentiate(
        self, place: int, chosen: Selection, prior: Tensor, residuals: Tensor
    ) -> tuple[Tensor, _Gradient]:
        """The heads' outputs, and the gradient of the sum of their losses over the examples."""
        put = self._device.put
        rows, row_of_token = np.unique(self._row_of_token[chosen.tokens], return_inverse=True)
        entries, entry_of_token = np.unique(
            self._entry_of_token[chosen.tokens], return_inverse=True
        )
        step_rows = put(rows)
        step_entries = put(entries)
        flat = self._weights[place].clone().requires_grad_()
        factors = self._factors[step_rows].requires_grad_()
        biases = self._biases[step_entries, BIAS].requires_grad_()

        with torch.enable_grad():
            batch = self.batch(chosen)._replace(
                factors=embedding(put(row_of_token), factors),
                biases=embedding(put(entry_of_token), biases)[:, : self._output_count],
            )
            outputs = head_outputs(self._named(flat), batch).double()
            outputs = outputs.unflatten(1, (len(self._network.heads), -1)) + prior[:, None]
            slopes = self._slopes(outputs.detach(), chosen, residuals)
            # The gradient of Σ slope × output is that of the loss, with its slopes clipped.
            objective = (outputs * slopes).sum() + self._factor_penalty(batch, slopes)
            by_weight, by_factor, by_bias = torch.autograd.grad(
                objective, (flat, factors, biases), materialize_grads=True
            )
        return outputs.detach(), _Gradient(
            weights=by_weight,
            rows=step_rows,
            factors=by_factor * (step_rows > 0)[:, None],
            entries=step_entries,
            biases=by_bias * (step_entries > 0)[:, None],
        )

    def _slopes(self, outputs: Tensor, chosen: Selection, residuals: Tensor) -> Tensor:
        """[B, H, K]: the weighted slope of each head's loss. It also moves `residuals`, [H, 2]."""
        loss = self._network.loss
        target = self._device.put(self._piece.examples.target[chosen.examples])
        weight = self._device.put(self._piece.examples.weight[chosen.examples])
        slopes = []
        for number, head in enumerate(self._network.heads):
            slope = losses.slope(loss, outputs[:, number], target)
            if loss in (SQUARED, POISSON):  # The other losses' slopes lie between −1 and 1.
                clip = head.clip * residuals[number, MEAN_SQUARE].sqrt()
                squares = slope[:, 0] ** 2
                residuals[number] = losses.updated_mean_square(
                    residuals[number], squares, squares.isfinite(), RESIDUAL_WINDOW
                )
                slope = torch.where(slope.isfinite(), slope.clamp(-clip, clip), slope)
            slopes.append(slope * weight[:, None])
        return torch.stack(slopes, 1)

    def _factor_penalty(self, batch: Batch, slopes: Tensor) -> Tensor:
        """Factors decay as hard as the loss pulls them, so that a rare label is not outweighed."""
        pull = (slopes.flatten(1) * self._trunk_shares).abs().sum(1)
        squares = pool(batch.factors.square().sum(1) * batch.tokens.share, batch.tokens)
        return self._network.trunk.factor_decay / 2 * (pull * squares).sum()

    def _update_weights(self, place: int, gradient: _Gradient) -> None:
        trunk = self._network.trunk
        squares = self._weights_squares[place] * (1 - trunk.forget) + gradient.weights.square()
        self._weights_squares[place] = squares
        self._weights[place] -= self._rates * gradient.weights / (squares + self._priors).sqrt()
        self._weights[place, : self._network.layout.gate_count].clamp_(min=trunk.least_gate)

    def _update_factors(self, gradient: _Gradient) -> None:
        trunk = self._network.trunk
        squares = self._factors_squares[gradient.rows] * (1 - trunk.forget)
        squares += gradient.factors.square().mean(1)
        self._factors_squares[gradient.rows] = squares
        rate = trunk.factor_rate / (squares + trunk.factor_prior).sqrt()
        self._factors[gradient.rows] -= gradient.factors * rate[:, None]

    def _update_biases(self, gradient: _Gradient) -> None:
        trunk = self._network.trunk
        squares = self._biases[gradient.entries, BIAS_SQUARES] * (1 - trunk.forget)
        squares += gradient.biases.square()
        self._biases[gradient.entries, BIAS_SQUARES] = squares
        rate = self._bias_rates / (squares + trunk.bias_prior).sqrt()
        self._biases[gradient.entries, BIAS] -= gradient.biases * rate
