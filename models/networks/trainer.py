"""The F-MLP's torch back end: it runs `definition.py` on a device, step by step.

This file only moves data: it looks up a step's weights, calls the definition, and writes the result
back.
"""

import functools
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from fourier_beam.models.features.batch import Batch
from fourier_beam.models.networks import definition
from fourier_beam.models.networks.definition import Examples, Iterate, Labels, Objective
from fourier_beam.models.networks.device_trainer import DeviceTrainer
from fourier_beam.models.networks.grouping import Grouping, bag_sums
from fourier_beam.models.networks.layer import FourierLayer
from fourier_beam.models.networks.modules import ModuleShape
from fourier_beam.models.networks.padding import StepGroup, StepPadder, put_by_token
from fourier_beam.models.networks.params import RESIDUALS, UPDATES, Params, padded
from fourier_beam.models.runtime.devices import Device

# For each field of an `Iterate`, the stored arrays of its two parts: by key, and by token's row.
_ITERATE_ARRAYS = {
    "weights": ("weights", "rows"),
    "squares": ("weights_squares", "rows_squares"),
    "lag": ("weights_lag", "rows_lag"),
}
# A GPU adds up a bag in one thread, so the tokens that are padding go in many bags of this size.
_PADDING_BAG = 8


class _Update(NamedTuple):
    labels: Labels
    pace: Tensor  # [1] The schedule's factor on the learning rate.
    token_examples: Tensor  # [T]
    by_row: Grouping


class _Step(NamedTuple):
    """One key's examples, padded. A token that is padding has row 0 and a share of zero."""

    inputs: Tensor  # [B, I]
    basis: Tensor  # [B, W]
    token_rows: Tensor  # [T]
    token_shares: Tensor  # [T]
    bag_starts: Tensor  # Where each example's tokens start, and then each bag of padding.
    update: _Update | None

    def pool(self, table: Tensor) -> Tensor:
        """For each example, the sum over its tokens of share × table[row]. Returns [B, R]."""
        examples = len(self.inputs)
        if not table.shape[1]:
            return table.new_zeros(examples, 0)
        return bag_sums(table, self.token_rows, self.bag_starts, self.token_shares)[:examples]


class _SentBatch(NamedTuple):
    """The arrays of a `Batch`, on the device."""

    paces: Tensor  # [steps]
    event: Tensor
    inputs: Tensor
    target: Tensor
    weight: Tensor
    basis: Tensor  # [events, W]
    rows: Tensor
    shares: Tensor


class Trainer(DeviceTrainer[_Step]):
    def __init__(self, network: Params) -> None:
        shape = network.shape
        device = Device.named(str(network.device))
        allows_graphs = not isinstance(shape, ModuleShape) or shape.allows_cuda_graphs
        super().__init__(device, network.state, network.stored_names, allows_graphs)
        self._shape = shape
        self._rule = network.rule
        self._forward: definition.Forward = functools.partial(definition.fourier_mlp, shape)
        self._torch_settings: Callable[[], AbstractContextManager[None]] = nullcontext
        with device.locked():
            # A layer without inputs, of which only the basis is used.
            self._fourier_layer = FourierLayer(0, shape.basis).to(device.name)
            self._weight_rates = device.put(network.rates)
            self._row_rates = device.put(network.row_rates)
            quantiles = device.put(np.array(shape.quantiles, float))
            self._objective = Objective(shape.loss, quantiles, network.rule.clip)
            if isinstance(shape, ModuleShape):
                self._forward = shape.forward_on(network, device.name)
                if device.is_gpu:
                    self._torch_settings = shape.gpu_settings

    def run(self, examples: Batch) -> np.ndarray:
        """Take the steps. Returns the outputs [B, K], each from before its own step's update."""
        device = self.device
        with device.locked(), self._torch_settings():
            self.send_new_entries(self._state.sizes)
            batch = self._sent(examples)
            floats = batch.inputs.shape[1] + batch.basis.shape[1]
            padder = StepPadder(device, examples, floats, has_tokens=self._shape.row_width > 0)
            gather = functools.partial(self._gather, batch)
            outputs = self.take_steps(padder, gather, self._shape.outputs)
            limit = self._shape.limit
            download = device.download([outputs.double().nan_to_num().clamp(-limit, limit)])
        (on_host,) = download.wait()
        return on_host

    def _sent(self, examples: Batch) -> _SentBatch:
        put = self.device.put
        basis = self._fourier_layer.basis(put(examples.phase))
        terms = basis.shape[1]
        return _SentBatch(
            paces=put(self._rule.paces(examples)),
            event=put(examples.event),
            inputs=put(examples.inputs),
            target=put(examples.target),
            weight=put(examples.weight),
            basis=pad(basis, (0, padded(terms) - terms)),
            rows=put_by_token(self.device, examples.rows),
            shares=put_by_token(self.device, examples.shares),
        )

    def _gather(self, batch: _SentBatch, group: StepGroup) -> _Step:
        rows = batch.rows[group.token_places]
        update = None
        if group.size.is_update:
            weight = batch.weight[group.examples] * group.is_real
            update = _Update(
                labels=Labels(batch.target[group.examples], weight, group.is_real),
                pace=batch.paces[group.steps, None],
                token_examples=group.token_examples,
                by_row=Grouping.of(rows, most_ids=len(self.tables["rows"])),
            )
        padding_starts = torch.arange(0, group.size.tokens, _PADDING_BAG, device=rows.device)
        padding_starts = (group.bounds[:, -1:] + padding_starts).clamp(max=group.size.tokens)
        return _Step(
            inputs=batch.inputs[group.examples],
            basis=batch.basis[batch.event[group.examples]],
            token_rows=rows,
            token_shares=batch.shares[group.token_places],
            bag_starts=torch.cat([group.bounds[:, :-1], padding_starts], 1),
            update=update,
        )

    def predict(self, step: _Step) -> Tensor:
        weights = self.of_key["weights"]
        embeddings = step.pool(self.tables["rows"])
        if self._rule.average:
            updates = self.of_key[UPDATES]
            embeddings_lag = step.pool(self.tables["rows_lag"])
            weights = definition.mean_of_iterates(weights, self.of_key["weights_lag"], updates)
            embeddings = definition.mean_of_iterates(embeddings, embeddings_lag, updates)
        examples = Examples(step.inputs, embeddings, step.basis)
        return self._forward(self._shape.views(weights), examples)

    def learn(self, step: _Step) -> Tensor:
        assert step.update
        labels, pace, token_examples, by_row = step.update
        rule = self._rule
        residuals = self.of_key[RESIDUALS]
        gradient = definition.gradient(
            self._forward,
            self._objective,
            parameters=self._shape.views(self.of_key["weights"]),
            examples=Examples(step.inputs, step.pool(self.tables["rows"]), step.basis),
            labels=labels,
            residuals=residuals if rule.clips_residuals(self._shape.loss) else None,
        )
        parts = list(gradient.by_parameter)
        if self._shape.row_width:
            by_example = gradient.by_embeddings
            parts.append(by_row.weighted_sums(by_example, token_examples, step.token_shares))
        after, is_finite = definition.update(
            rule,
            self._read_iterate(by_row.ids),
            # A user's network may have an embedding whose gradient is sparse.
            summed_gradient=torch.cat([part.to_dense().flatten() for part in parts]),
            rates=torch.cat([self._weight_rates, self._row_rates.repeat(len(by_row.ids))]),
            pace=pace,
            example_count=labels.is_real.sum(),
            earlier_updates=self.of_key.get(UPDATES),
        )

        self._write_iterate(by_row.ids, after)
        if gradient.residuals is not None:
            residuals.copy_(torch.where(is_finite, gradient.residuals, residuals))
        if rule.average:
            self.of_key[UPDATES] += is_finite
        self.of_key["skipped"] += ~is_finite
        return gradient.outputs

    def _read_iterate(self, rows: Tensor) -> Iterate:
        """The key's weights and the touched rows lie in one vector, so one update serves both."""
        vectors = {}
        for field, (by_key, by_row) in _ITERATE_ARRAYS.items():
            if by_key in self.of_key:
                touched = self.tables[by_row].index_select(0, rows)
                vectors[field] = torch.cat([self.of_key[by_key], touched.flatten()])
        return Iterate(**vectors)

    def _write_iterate(self, rows: Tensor, iterate: Iterate) -> None:
        weight_count = len(self._weight_rates)
        for field, (by_key, by_row) in _ITERATE_ARRAYS.items():
            if by_key in self.of_key:
                vector = getattr(iterate, field)
                self.of_key[by_key].copy_(vector[:weight_count])
                touched = vector[weight_count:].view(len(rows), self._shape.row_width)
                self.tables[by_row].index_copy_(0, rows, touched)
