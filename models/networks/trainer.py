"""The torch back end: it runs `definition.py` on a device, step by step, for a batch of steps.

This file only moves data: it looks up a key's weights, calls the definition, and writes the result
back. No step reads a value back to the host, so on a GPU each can be launched as a CUDA graph.
"""

import functools
import weakref
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from fourier_beam.models.features.batch import Batch
from fourier_beam.models.networks import definition
from fourier_beam.models.networks.definition import Examples, Iterate, Labels, Objective
from fourier_beam.models.networks.layer import FourierLayer
from fourier_beam.models.networks.modules import ModuleShape
from fourier_beam.models.networks.padded_step import PaddedStep, StepSize
from fourier_beam.models.networks.padding import StepGroup, StepPadder, Stretch
from fourier_beam.models.networks.params import RESIDUALS, UPDATES, Params, padded
from fourier_beam.models.runtime.cuda_graphs import GraphedFunction
from fourier_beam.models.runtime.devices import Device
from fourier_beam.models.runtime.mirror import Mirror

# For each field of an `Iterate`, the stored arrays of its two parts: by key, and by token's row.
_ITERATE_ARRAYS = {
    "weights": ("weights", "rows"),
    "squares": ("weights_squares", "rows_squares"),
    "lag": ("weights_lag", "rows_lag"),
}


class _StepRunner(NamedTuple):
    """Takes any step of one size: copy the step's bytes to `input_bytes`, and call `run`."""

    input_bytes: Tensor
    run: GraphedFunction


class _Part(NamedTuple):
    """Some entries of a stored array, and the part of an iterate's vector that holds them."""

    array: Tensor
    entries: Tensor
    view: Tensor


class Trainer:
    """Runs one network for every key of its shard. Its arrays stay on the device."""

    def __init__(self, network: Params) -> None:
        shape = network.shape
        device = Device.named(str(network.device))
        self._shape = shape
        self._rule = network.rule
        self._device = device
        self._mirror = Mirror(device, network.state, network.stored_names)
        self._arrays = self._mirror.tensors
        self._runners: dict[StepSize, _StepRunner] = {}
        self._uses_graphs = device.is_gpu
        self._graph_memory: Any = None
        self._forward: definition.Forward = functools.partial(definition.fourier_mlp, shape)
        with device.locked():
            # A layer without inputs, of which only the basis is used.
            self._fourier_layer = FourierLayer(0, shape.basis).to(device.name)
            self._weight_rates = device.put(network.rates)
            self._row_rates = device.put(network.row_rates)
            quantiles = device.put(np.array(shape.quantiles, float))
            self._objective = Objective(shape.loss, quantiles, network.rule.clip)
            if isinstance(shape, ModuleShape):
                self._forward = shape.forward_on(network, device.name)
                self._uses_graphs = device.is_gpu and shape.allows_cuda_graphs

    def run(self, examples: Batch) -> np.ndarray:
        """Take the steps. Returns the outputs [B, K], each from before its own step's update."""
        device = self._device
        paces = self._rule.paces(examples)
        with device.locked():
            has_moved = self._mirror.send_new_entries()
            if has_moved:
                self._drop_runners()
            basis = self._basis(device.put(examples.phase))
            padder = StepPadder(device, examples, paces, basis, table=self._arrays["rows"])
            # The examples that are only padding all write to one further row.
            outputs = torch.empty(len(examples.event) + 1, self._shape.outputs, device=device.name)
            for stretch in padder.stretches():
                self._take_steps(stretch, outputs)
            if examples.steps.is_update.any():
                self._mirror.mark_changed()
            limit = self._shape.limit
            return device.get(outputs[:-1].double().nan_to_num().clamp(-limit, limit))

    def _drop_runners(self) -> None:
        """Their graphs hold the addresses that the arrays had before they moved."""
        self._runners.clear()
        if self._uses_graphs:
            self._graph_memory = torch.cuda.graph_pool_handle()

    def _basis(self, phase: Tensor) -> Tensor:
        """Each event's terms, padded to whole vectors."""
        basis = self._fourier_layer.basis(phase)
        terms = basis.shape[1]
        return pad(basis, (0, padded(terms) - terms))

    def _take_steps(self, stretch: Stretch, outputs: Tensor) -> None:
        outputs_by_size = {}
        for size, group in stretch.groups.items():
            outputs_by_size[size] = outputs.new_empty(*group.output_rows.shape, outputs.shape[1])
            if size not in self._runners:
                self._runners[size] = self._new_runner(size, group)

        for size, member in stretch.order:
            runner = self._runners[size]
            runner.input_bytes.copy_(stretch.groups[size].packed.bytes[member])
            outputs_by_size[size][member] = runner.run()

        for size, group in stretch.groups.items():
            outputs[group.output_rows] = outputs_by_size[size]

    def _new_runner(self, size: StepSize, group: StepGroup) -> _StepRunner:
        input_bytes = torch.empty_like(group.packed.bytes[0])
        step = group.step_within(input_bytes)
        trainer = weakref.proxy(self)  # It keeps the runner, and a cycle would free the shard late.
        if size.is_update:
            rates = torch.cat([self._weight_rates, self._row_rates.repeat(len(step.touched_rows))])
            function = functools.partial(Trainer._learn, trainer, step, rates)
        else:
            function = functools.partial(Trainer._predict, trainer, step)
        return _StepRunner(input_bytes, GraphedFunction(function, self._graph_memory))

    def _of_key(self, name: str, step: PaddedStep) -> Tensor:
        """The key's entry of an array. Indexing by the slot would read it back to the host."""
        return self._arrays[name].index_select(0, step.slot)[0]

    def _predict(self, step: PaddedStep) -> Tensor:
        weights = self._of_key("weights", step)
        embeddings = step.pool(self._arrays["rows"])
        if self._rule.average:
            updates = self._of_key(UPDATES, step)
            weights_lag = self._of_key("weights_lag", step)
            embeddings_lag = step.pool(self._arrays["rows_lag"])
            weights = definition.mean_of_iterates(weights, weights_lag, updates)
            embeddings = definition.mean_of_iterates(embeddings, embeddings_lag, updates)
        examples = Examples(step.inputs, embeddings, step.basis)
        return self._forward(self._shape.views(weights), examples)

    def _learn(self, step: PaddedStep, rates: Tensor) -> Tensor:
        rule = self._rule
        before = self._read_iterate(step, like=rates)
        residuals = None
        if rule.clips_residuals(self._shape.loss):
            residuals = self._of_key(RESIDUALS, step)

        gradient = definition.gradient(
            self._forward,
            self._objective,
            parameters=self._shape.views(before.weights),
            examples=Examples(step.inputs, step.pool(self._arrays["rows"]), step.basis),
            labels=Labels(step.target, step.weight, step.is_real),
            residuals=residuals,
        )
        parts = [*gradient.by_parameter, step.spread(gradient.by_embeddings)]
        after, is_finite = definition.update(
            rule,
            before,
            # A user's network may have an embedding whose gradient is sparse.
            summed_gradient=torch.cat([part.to_dense().flatten() for part in parts]),
            rates=rates,
            pace=step.pace,
            example_count=step.example_count,
            earlier_updates=self._of_key(UPDATES, step) if rule.average else None,
        )

        self._write_iterate(step, after)
        if residuals is not None and gradient.residuals is not None:
            residuals = torch.where(is_finite, gradient.residuals, residuals)
            self._arrays[RESIDUALS].index_copy_(0, step.slot, residuals[None])
        if rule.average:
            self._arrays[UPDATES].index_add_(0, step.slot, is_finite.long()[None])
        self._arrays["skipped"].index_add_(0, step.slot, (~is_finite).long()[None])
        return gradient.outputs

    def _read_iterate(self, step: PaddedStep, like: Tensor) -> Iterate:
        """The key's weights and the touched rows lie in one vector, so one update serves both."""
        iterate = Iterate(
            weights=torch.empty_like(like),
            squares=torch.empty_like(like),
            lag=torch.empty_like(like) if self._rule.average else None,
        )
        for part in self._parts(step, iterate):
            torch.index_select(part.array, 0, part.entries, out=part.view)
        return iterate

    def _write_iterate(self, step: PaddedStep, iterate: Iterate) -> None:
        for part in self._parts(step, iterate):
            part.array.index_copy_(0, part.entries, part.view)

    def _parts(self, step: PaddedStep, iterate: Iterate) -> list[_Part]:
        weight_count = len(self._weight_rates)
        row_count = len(step.touched_rows)
        parts = []
        for field, (by_key, by_row) in _ITERATE_ARRAYS.items():
            vector = getattr(iterate, field)
            if vector is None:
                continue
            parts.append(_Part(self._arrays[by_key], step.slot, vector[None, :weight_count]))
            if row_count:
                rows = vector[weight_count:].view(row_count, -1)
                parts.append(_Part(self._arrays[by_row], step.touched_rows, rows))
        return parts
