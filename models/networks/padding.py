"""The steps of a Batch, padded to a few fixed sizes and laid out on the device all at once.

A step then costs the host one copy and one call. torch picks its algorithms by shape, so
predictions go in blocks of one size: else an event's last bits would depend on its company.
Sums over tokens are sums of sorted segments, since a GPU's atomic additions come in any order.
"""

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import embedding_bag

from fourier_beam.models.features.batch import Batch
from fourier_beam.models.runtime.devices import Device

CPU_BLOCK, GPU_BLOCK = 64, 2048
_LAID_OUT_BYTES = 256 << 20
_PADDING_BAG = 8  # A GPU walks a bag in one thread, so padding goes in many short ones.


class Size(NamedTuple):
    learn: int
    examples: int
    tokens: int


class PaddedBatch(NamedTuple):
    """One key's examples, padded with copies of the last that have no weight and no tokens."""

    slot: Tensor
    inputs: Tensor
    basis: Tensor
    # Tokens by example: their rows, their shares, and where each example's start.
    rows: Tensor
    shares: Tensor
    starts: Tensor
    # The rest is for an update only.
    pace: Tensor
    real: Tensor
    target: Tensor
    weight: Tensor
    # Tokens by row, each row's cut into short runs; `touched` is padded with row 0.
    owners: Tensor
    owner_shares: Tensor
    run_starts: Tensor
    runs: Tensor
    row_starts: Tensor
    touched: Tensor

    def pooled(self, table: Tensor) -> Tensor:
        """Per example, the sum of its tokens' entries in a table."""
        if not len(self.rows):
            return table.new_zeros(len(self.inputs), table.shape[1])
        return _sums(table, self.rows, self.starts, self.shares)[: len(self.inputs)]

    def spread(self, slopes: Tensor) -> Tensor:
        """The transpose of `pooled`: from slopes per example to a gradient per touched row."""
        if not len(self.rows):
            return slopes[:0]
        runs = _sums(slopes.contiguous(), self.owners, self.run_starts, self.owner_shares)
        return _sums(runs, self.runs, self.row_starts, None)


def _sums(table: Tensor, rows: Tensor, starts: Tensor, weights: Tensor | None) -> Tensor:
    return embedding_bag(rows, table, starts, mode="sum", per_sample_weights=weights)


def _rounded(sizes: np.ndarray) -> np.ndarray:
    """Up to 0, 1, 2, 3, 4, 6, 8, 12, 16..."""
    unit = 2 ** np.maximum(np.frexp(np.maximum(sizes - 1, 0))[1].astype(np.int64) - 2, 0)
    return -(-sizes // unit) * unit


class Group:
    """The batches of one size, each a row of bytes. `places` are their examples' numbers."""

    def __init__(self, fields: dict[str, Tensor], places: Tensor) -> None:
        self.places, self._spans, end = places, {}, 0
        for name, values in fields.items():
            start, end = -(-end // 256) * 256, -(-end // 256) * 256 + values[0].nbytes
            self._spans[name] = slice(start, end), values.dtype, values.shape[1:]
        self.bytes = places.new_empty(len(places), -(-end // 256) * 256, dtype=torch.uint8)
        for name, values in fields.items():
            self._view(self.bytes, name).copy_(values)

    def _view(self, data: Tensor, name: str) -> Tensor:
        span, kind, shape = self._spans[name]
        return data[..., span].view(kind).unflatten(-1, shape)

    def batch(self, data: Tensor) -> PaddedBatch:
        """A view of one such row."""
        return PaddedBatch(
            *(self._view(data, n) if n in self._spans else data[:0] for n in PaddedBatch._fields)
        )


class Layout:
    """`table` is the shape of the table of rows, and `basis` takes phases to terms."""

    def __init__(
        self,
        device: Device,
        examples: Batch,
        paces: np.ndarray,
        table: tuple[int, ...],
        basis: Callable[[Tensor], Tensor],
    ) -> None:
        self._device, self._table_rows = device, table[0]
        block, steps = GPU_BLOCK if device.is_gpu else CPU_BLOCK, examples.steps
        counts = np.where(steps.is_update, 1, -((steps.start - steps.end) // block))
        step = np.repeat(np.arange(len(steps.slot)), counts)
        slot, start, end, learn = steps.take(step)
        start = start + (np.arange(len(step)) - (counts.cumsum() - counts)[step]) * block
        end = np.where(learn, end, np.minimum(end, start + block))
        before = np.zeros(len(examples.event) + 1, np.int64)
        if table[1]:
            np.cumsum(np.diff(examples.offsets)[examples.event], out=before[1:])
        size = np.where(learn, _rounded(np.maximum(end - start, 32)), block)
        tokens = size * _rounded(-((before[start] - before[end]) // size))
        self._sizes = np.column_stack([learn, size, tokens])
        self._plan = device.put(np.column_stack([slot, start, end]))
        self._paces, self._before = device.put(paces[step]).float(), device.put(before)
        names = ("event", "inputs", "target", "weight", "offsets", "rows", "shares")
        self._batch = {name: device.put(getattr(examples, name)) for name in names}
        self._basis = basis(device.put(examples.phase))

    def stretches(self) -> Iterator[tuple[dict[Size, Group], list[tuple[Size, int]]]]:
        """As many batches as fit in bounded memory, and their order: a size and a row each."""
        width = 32 + 4 * (self._batch["inputs"].shape[1] + self._basis.shape[1])
        total = np.cumsum(self._sizes[:, 1] * width + self._sizes[:, 2] * 100)
        cuts = np.flatnonzero(np.diff(total // _LAID_OUT_BYTES)) + 1
        for numbers in np.split(np.arange(len(total)), cuts):
            members: dict[Size, list[int]] = {}
            order = []
            for number, size in zip(
                numbers, map(Size._make, self._sizes[numbers].tolist()), strict=True
            ):
                order.append((size, len(own := members.setdefault(size, []))))
                own.append(number)
            yield {size: self._group(size, own) for size, own in members.items()}, order

    def _count(self, size: int) -> Tensor:
        return torch.arange(size, device=self._device.name)

    def _group(self, size: Size, members: list[int]) -> Group:
        batch, numbers = self._batch, self._device.put(np.array(members))
        slot, start, end = self._plan[numbers].split(1, 1)
        places = start + self._count(size.examples)
        real, example = places < end, places.minimum(end - 1)
        event = batch["event"][example]
        fields = {"slot": slot, "inputs": batch["inputs"][example], "basis": self._basis[event]}
        if size.learn:
            fields |= {"pace": self._paces[numbers, None], "real": real}
            fields |= {
                "target": batch["target"][example],
                "weight": batch["weight"][example] * real,
            }
        if size.tokens:
            bounds = self._before[(start + self._count(size.examples + 1)).minimum(end)]
            fields |= self._tokens(size, event, bounds - bounds[:, :1])
        return Group(fields, torch.where(real, places, len(batch["event"])))

    def _tokens(self, size: Size, event: Tensor, bounds: Tensor) -> dict[str, Tensor]:
        batch, place = self._batch, self._count(size.tokens).repeat(len(event), 1)
        owner = torch.searchsorted(bounds, place, right=True).clamp(max=size.examples) - 1
        real = place < bounds[:, -1:]
        token = (place + (batch["offsets"][event] - bounds[:, :-1]).gather(1, owner)) * real
        rows, shares = batch["rows"][token] * real, batch["shares"][token] * real
        padding = (bounds[:, -1:] + place[:, ::_PADDING_BAG]).clamp(max=size.tokens)
        fields = {"rows": rows, "shares": shares, "starts": torch.cat([bounds[:, :-1], padding], 1)}
        return fields | (self._by_row(rows, owner, shares, place) if size.learn else {})

    def _by_row(
        self, rows: Tensor, owner: Tensor, shares: Tensor, place: Tensor
    ) -> dict[str, Tensor]:
        tokens = place.shape[1]
        most, length = min(tokens, self._table_rows), math.isqrt(tokens)
        rows, order = rows.sort(dim=1, stable=True)
        first = rows.diff(dim=1, prepend=rows[:, :1] - 1) > 0
        distinct = first.cumsum(1) - 1
        starts = torch.searchsorted(distinct, place[:, :most].contiguous())
        run = ((place - starts.gather(1, distinct)) % length == 0).cumsum(1) - 1
        runs = place[:, : most + tokens // length].contiguous()
        # The rows that are padding take one of the empty runs each.
        spare = (run[:, -1:] + place[:, :most] - distinct[:, -1:]).clamp(max=runs.shape[1])
        used, starts = starts < tokens, starts.clamp(max=tokens - 1)
        return {
            "owners": owner.gather(1, order),
            "owner_shares": shares.gather(1, order),
            "run_starts": torch.searchsorted(run, runs),
            "runs": runs,
            "row_starts": torch.where(used, run.gather(1, starts), spare),
            "touched": rows.gather(1, starts) * used,
        }
