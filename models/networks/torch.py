"""The F-MLP in torch, and streaming SGD by autograd. No step reads a value back to the host."""

import functools
import math
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from fourier_beam.models.features.batch import Batch
from fourier_beam.models.losses import PINBALL, POISSON, SQUARED
from fourier_beam.models.losses import torch as losses
from fourier_beam.models.networks.layer import FourierLayer
from fourier_beam.models.networks.modules import ModuleShape
from fourier_beam.models.networks.padding import Group, Layout, PaddedBatch, Size
from fourier_beam.models.networks.params import (
    ARRAYS,
    AVERAGING,
    RESIDUAL_WINDOW,
    SQUARE,
    Params,
    Shape,
    padded,
)
from fourier_beam.models.runtime.devices import Device, Mirror, Replay


def fourier_mlp(
    shape: Shape, blocks: dict[str, Tensor], pooled: Tensor, batch: PaddedBatch
) -> Tensor:
    """`pooled` is the sum of each example's token rows. Padding is zero, and stays so."""
    sums, basis = torch.addmm(pooled, batch.inputs, blocks["inputs"]), batch.basis
    outputs = basis @ blocks["level"].T

    def series(coefficients: Tensor) -> Tensor:
        terms = coefficients.unflatten(1, (shape.outputs, -1))
        return (terms * basis[:, None, : terms.shape[2]]).sum(-1)

    if shape.wide_terms:
        outputs = outputs + series(sums[:, shape.first :])
    if shape.hidden:
        hidden = sums[:, : shape.first].relu()
        for depth, width in enumerate(shape.hidden[:-1]):
            bias, weight = blocks[f"layer{depth}"].split([1, width])
            hidden = torch.addmm(bias, hidden[:, :width], weight).relu()
        outputs = outputs + series(hidden @ blocks["head"].flatten(0, 1).T)
    return outputs


class Trainer:
    """Runs one network, for every key of its shard."""

    def __init__(self, network: Params) -> None:
        self._shape = shape = network.shape
        self._rule, self._device = network.rule, Device.named(str(network.device))
        parts = (*ARRAYS, *AVERAGING * self._rule.average)
        self._mirror = Mirror(
            self._device, network.state, {p: f"{network.name}/{p}" for p in parts}
        )
        self._state = self._mirror.tensors
        self._pool: object = None
        self._steps: dict[Size, tuple[Tensor, Replay]] = {}
        self._function: Callable[..., Tensor] = functools.partial(fourier_mlp, shape)
        self._replays = self._device.is_gpu
        with self._device.held():
            self._series = FourierLayer(0, shape.basis).to(self._device.name)
            self._rates = self._device.put(network.rates), self._device.put(network.row_rates)
            self._quantiles = self._device.put(np.array(shape.quantiles, float))
            if isinstance(shape, ModuleShape):
                self._function = shape.function(network, self._device.name)
                self._replays &= shape.replays

    def run(self, examples: Batch) -> np.ndarray:
        shape, device, steps = self._shape, self._device, examples.steps
        paces = self._rule.paces(examples)
        if not self._rule.adaptive:
            paces = paces / (steps.end - steps.start)
        with device.held():
            if self._mirror.grow():
                self._steps.clear()
                self._pool = torch.cuda.graph_pool_handle() if self._replays else None
            layout = Layout(device, examples, paces, self._state["rows"].shape, self._basis)
            result = torch.empty(len(examples.event) + 1, shape.outputs, device=device.name)
            for groups, order in layout.stretches():
                self._take(groups, order, result)
            if steps.is_update.any():
                self._mirror.changed()
            return device.get(result[:-1].double().nan_to_num().clamp(-shape.limit, shape.limit))

    def _basis(self, phase: Tensor) -> Tensor:
        basis = self._series.basis(phase)
        return pad(basis, (0, padded(basis.shape[1]) - basis.shape[1]))

    def _take(
        self, groups: dict[Size, Group], order: list[tuple[Size, int]], result: Tensor
    ) -> None:
        outputs = {}
        for size, group in groups.items():
            outputs[size] = result.new_empty(*group.places.shape, result.shape[1])
            if size not in self._steps:
                self._steps[size] = self._step(size, group)
        for size, row in order:
            data, step = self._steps[size]
            data.copy_(groups[size].bytes[row])
            outputs[size][row] = step()
        for size, group in groups.items():
            result[group.places] = outputs[size]

    def _step(self, size: Size, group: Group) -> tuple[Tensor, Replay]:
        """Where a batch of this size is put, and the step that reads it there."""
        batch = group.batch(data := torch.empty_like(group.bytes[0]))
        if not size.learn:
            return data, Replay(lambda: self._predict(batch), self._pool)
        rates = torch.cat([self._rates[0], self._rates[1].repeat(len(batch.touched))])
        return data, Replay(lambda: self._learn(batch, rates), self._pool)

    def _own(self, part: str, batch: PaddedBatch) -> Tensor:
        return self._state[part].index_select(0, batch.slot)[0]

    def _predict(self, batch: PaddedBatch) -> Tensor:
        weights, pooled = self._own("weights", batch), batch.pooled(self._state["rows"])
        if self._rule.average:
            iterates = self._own("count", batch) + 1
            weights = weights - self._own("weights_lag", batch) / iterates
            pooled = pooled - batch.pooled(self._state["rows_lag"]) / iterates
        return self._function(self._shape.views(weights), pooled, batch)

    def _learn(self, batch: PaddedBatch, rates: Tensor) -> Tensor:
        # The key's weights and the touched rows lie in one vector, so that one update serves both.
        kinds = ("", "_squares", *["_lag"] * self._rule.average)
        before = rates.new_empty(len(kinds), len(rates))
        for array, rows, view in self._places(batch, kinds, before):
            torch.index_select(array, 0, rows, out=view)
        blocks = {n: v.detach().requires_grad_() for n, v in self._shape.views(before[0]).items()}
        pooled = batch.pooled(self._state["rows"]).requires_grad_()
        with torch.enable_grad():
            outputs = self._function(blocks, pooled, batch)
        slope, stats = self._slope(outputs.double(), batch)
        *dense, by_example = torch.autograd.grad(
            outputs, [*blocks.values(), pooled], slope, materialize_grads=True
        )
        gradient = torch.cat([g.to_dense().flatten() for g in (*dense, batch.spread(by_example))])
        squares = gradient.square()
        finite = squares.sum() < math.inf
        after = self._stepped(before, gradient * (rates * batch.pace), squares, batch)
        for array, rows, view in self._places(batch, kinds, torch.where(finite, after, before)):
            array.index_copy_(0, rows, view)
        if stats is not None:
            stats = torch.where(finite, stats, self._own("tally", batch))
            self._state["tally"].index_copy_(0, batch.slot, stats[None])
        if self._rule.average:
            self._state["count"].index_add_(0, batch.slot, finite.long()[None])
        self._state["skipped"].index_add_(0, batch.slot, (~finite).long()[None])
        return outputs.detach()

    def _places(
        self, batch: PaddedBatch, kinds: tuple[str, ...], vectors: Tensor
    ) -> list[tuple[Tensor, Tensor, Tensor]]:
        """Each array, its rows that the batch updates, and their place in `vectors`."""
        size, places = len(self._rates[0]), []
        for kind, vector in zip(kinds, vectors, strict=True):
            places.append((self._state[f"weights{kind}"], batch.slot, vector[None, :size]))
            if count := len(batch.touched):
                rows = vector[size:].view(count, -1)
                places.append((self._state[f"rows{kind}"], batch.touched, rows))
        return places

    def _slope(self, outputs: Tensor, batch: PaddedBatch) -> tuple[Tensor, Tensor | None]:
        """The weighted slope of the loss, and the next stats if one is kept."""
        loss, stats = self._shape.loss, None
        if loss == PINBALL:
            slope = (outputs > batch.target[:, None]).double() - self._quantiles
        else:
            slope = losses.slope(loss, outputs, batch.target)
        if self._rule.adaptive and loss in (SQUARED, POISSON):
            stats, squares = self._own("tally", batch), slope[:, 0] ** 2
            clip, counted = self._rule.clip * stats[SQUARE].sqrt(), squares.isfinite() & batch.real
            stats = losses.updated_mean_square(stats, squares, counted, RESIDUAL_WINDOW)
            slope = torch.where(slope.isfinite(), slope.clamp(-clip, clip), slope)
        return (slope * batch.weight[:, None]).float(), stats

    def _stepped(self, before: Tensor, step: Tensor, squares: Tensor, batch: PaddedBatch) -> Tensor:
        rule, after = self._rule, torch.empty_like(before)
        if rule.adaptive:
            torch.add(squares, before[1], alpha=1 - rule.forget, out=after[1])
            step /= (after[1] + rule.prior).sqrt()
        else:
            after[1] = before[1]
        torch.sub(before[0], step, out=after[0])
        if rule.average:
            torch.sub(before[2], step * (self._own("count", batch) + 1), out=after[2])
        return after
