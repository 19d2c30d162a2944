"""Parsed rows in the output folder, split by shard, so that each shard of a cluster reads its own.

The files are numbered by their input, their place in it, and their shard. Labels are the input
after the last file, and the ids of all events the shard after the last.
"""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from fourier_beam.models.cycles.clock import AFTER_ALL, BEFORE_ALL
from fourier_beam.operators.checkpoints.folder import Folder
from fourier_beam.operators.events import rejects, tables
from fourier_beam.operators.events.parser import Parsed
from fourier_beam.operators.events.rows import Events, Labels
from fourier_beam.operators.learning.chunks import OrderedEvents, RejectedRows
from fourier_beam.operators.learning.routes import Routes, by_shard
from fourier_beam.operators.sources.files.labels import LabelFeed, LabelReader
from fourier_beam.operators.spec import Spec

PARSED = "_parsed"  # In the output folder, until the job ends.
_GROUP_BYTES = 64 << 20  # Of all shards, written together.
Blocks = Iterator[tuple[Parsed, int]]


class StagedFile(NamedTuple):
    groups: int
    firsts: dict[int, int]  # By the stretch between two checkpoints, its first micro-batch.
    last: int  # The last micro-batch.


class StagedLabels(NamedTuple):
    groups: int
    newest: int


def _name(file: int, group: int, shard: int) -> str:
    return f"{PARSED}/{file:06}-{group:06}-{shard:03}"


def _write(folder: Folder, file: int, blocks: Iterable[list[list[pa.Table]]]) -> int:
    """Each block has some tables for each shard. Returns the number of groups."""
    blocks, groups = iter(blocks), 0
    for first in blocks:
        group, size = [], 0
        for block in itertools.chain([first], blocks):
            group.append([list(map(tables.to_bytes, own)) for own in block])
            size += sum(len(data) for own in group[-1] for data in own)
            if size >= min(_GROUP_BYTES, len(block) << 22):
                break
        for shard, own in enumerate(zip(*group, strict=True)):
            folder.write(_name(file, groups, shard), tables.to_bytes(pa.table({"tables": own})))
        groups += 1
    return groups


def _read(folder: Folder, file: int, groups: int, shard: int) -> Iterator[list[pa.Table]]:
    for group in range(groups):
        for block in tables.from_bytes(folder.read(_name(file, group, shard)))["tables"]:
            yield [tables.from_bytes(data.as_buffer()) for data in block.values]


def stage_events(folder: Folder, spec: Spec, cycles: int, file: int, blocks: Blocks) -> StagedFile:
    """`cycles` is the number between checkpoints."""
    count, firsts, last = spec.shard_count, dict[int, int](), BEFORE_ALL

    def split() -> Iterator[list[list[pa.Table]]]:
        nonlocal last
        for (events, rejected), end in blocks:
            starts = np.unique(events.batch_start)
            stretches, places = np.unique(spec.clock.cycle(starts) // cycles, return_index=True)
            for stretch, start in zip(stretches.tolist(), starts[places].tolist(), strict=True):
                firsts[stretch] = min(firsts.get(stretch, AFTER_ALL), start)
            last = int(starts.max(initial=last))
            shards, ends = events.key_hash % count, pa.table({"end": [end]})
            ordered = events[np.argsort(shards, kind="stable")] if count > 1 else events
            edges = [0, *np.bincount(shards, minlength=count).cumsum().tolist()]
            own = [[ordered.table[a:b], ends] for a, b in itertools.pairwise(edges)]
            own[0].append(rejected)
            ids = pa.table({"id": events.id_hash, "shard": shards.astype(np.int16)})
            yield [*own, [ids]] if spec.joins and count > 1 else own

    return StagedFile(_write(folder, file, split()), firsts, last)


def stage_labels(
    folder: Folder, spec: Spec, files: Sequence[StagedFile], reader: LabelReader
) -> StagedLabels:
    count, routes = spec.shard_count, Routes()
    for file, staged in enumerate(files if count > 1 else ()):
        for (ids,) in _read(folder, file, staged.groups, count):
            routes.add(tables.column(ids, "id"), tables.column(ids, "shard"), AFTER_ALL)
    rows = tables.concat([rejects.NONE, *(chunk.rows for chunk in reader.rejected())])
    folder.write(_name(len(files) + 1, 0, 0), tables.to_bytes(rows))

    def split() -> Iterator[list[list[pa.Table]]]:
        for chunk in (chunk for chunk in reader.before(AFTER_ALL) if chunk.labels):
            labels = chunk.labels.sorted_by("batch_start")
            labels = labels.replace(place=np.arange(len(labels)) + (chunk.earlier or 0))
            yield [[own.table] for own in by_shard(routes.find(labels), count)]

    return StagedLabels(_write(folder, len(files), split()), reader.newest)


class Staged:
    """One shard's rows."""

    def __init__(
        self, folder: Folder, shard: int, files: Sequence[StagedFile], labels: StagedLabels | None
    ) -> None:
        self._folder, self._shard, self._files, self._labels = folder, shard, files, labels

    def blocks(self, file: int) -> Blocks:
        for events, ends, *rest in _read(self._folder, file, self._files[file].groups, self._shard):
            yield Parsed(Events(events), rest[0] if rest else rejects.NONE), ends["end"][0].as_py()

    def rejected_labels(self) -> Iterator[RejectedRows]:
        if self._labels and not self._shard:
            data = self._folder.read(_name(len(self._files) + 1, 0, 0))
            yield RejectedRows(tables.from_bytes(data), 0)

    def labels(self) -> LabelFeed | None:
        if not self._labels:
            return None
        parts = _read(self._folder, len(self._files), self._labels.groups, self._shard)
        reached = ((own, int(Labels(own).batch_start.max()) + 1) for (own,) in parts)
        return LabelFeed(reached, self._labels.newest)

    def with_shared_watermarks(
        self, chunks: Iterable[OrderedEvents | RejectedRows], nothing: Events
    ) -> Iterator[OrderedEvents | RejectedRows]:
        """Time passes a checkpoint's place, and ends, at the same watermark in every shard."""
        firsts: dict[int, int] = {}
        for stretch, start in (item for file in self._files for item in file.firsts.items()):
            firsts[stretch] = min(firsts.get(stretch, AFTER_ALL), start)
        last = max(file.last for file in self._files)
        marks = sorted([*firsts.values(), last + 1], reverse=True) if firsts else []
        for chunk in chunks:
            if isinstance(chunk, OrderedEvents):
                starts = chunk.events.batch_start
                while marks and marks[-1] <= starts[0]:
                    yield OrderedEvents(nothing, marks.pop())
                chunk = OrderedEvents(chunk.events, int(starts[-1]) + 1)
            yield chunk
        yield from (OrderedEvents(nothing, mark) for mark in reversed(marks))
