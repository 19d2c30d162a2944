"""Events that wait, for their micro-batch to end or for their label, in immutable segments."""

import functools
import hashlib
import mmap
import tempfile
from collections.abc import Iterable

import numpy as np
import pyarrow as pa

from fourier_beam.models.stream import tables

# Past this, a queue's new segments live in temporary files, which the system pages as needed.
MEMORY_BYTES = 256 << 20
# When a queue has more small segments than this, they are merged.
SMALL_SEGMENTS, SMALL_ROWS = 32, 4096


class Segment:
    """A table that never changes, so that it is stored once however many checkpoints name it."""

    def __init__(self, table: pa.Table, name: str | None = None) -> None:
        self.table = table
        if name:
            self.name = name

    def to_bytes(self) -> bytes:
        return tables.to_bytes(self.table)

    @functools.cached_property
    def name(self) -> str:
        return name_of(self.to_bytes())

    def spilled(self) -> "Segment":
        data = self.to_bytes()
        with tempfile.TemporaryFile() as file:
            file.write(data)
            file.flush()
            mapped = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        return Segment(tables.from_bytes(pa.py_buffer(mapped)), self.name)

    def __reduce__(self) -> tuple[object, ...]:
        return Segment, (self.table, self.name)


def name_of(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:32]


class Queue:
    """Rows that leave in the order of one column. Each segment is sorted by it, with a cursor."""

    def __init__(self, by: str, entries: Iterable[tuple[Segment, int]] = ()) -> None:
        self._by = by
        self.entries: list[tuple[Segment, int]] = []
        for segment, cursor in entries:
            self._append(segment, cursor)

    def __len__(self) -> int:
        return sum(segment.table.num_rows - cursor for segment, cursor in self.entries)

    def _append(self, segment: Segment, cursor: int) -> None:
        used = sum(earlier.table.nbytes for earlier, _ in self.entries)
        spill = used > MEMORY_BYTES and segment.table.num_rows > SMALL_ROWS
        self.entries.append((segment.spilled() if spill else segment, cursor))

    def add(self, table: pa.Table) -> None:
        if not table.num_rows:
            return
        small = [entry for entry in self.entries if entry[0].table.num_rows <= SMALL_ROWS]
        if len(small) > SMALL_SEGMENTS:
            self.entries = [entry for entry in self.entries if entry not in small]
            table = tables.concat([*(old.table.slice(cursor) for old, cursor in small), table])
        self._append(Segment(tables.sort(table.combine_chunks(), [self._by])), 0)

    def earliest(self) -> int | None:
        firsts = (segment.table[self._by][cursor].as_py() for segment, cursor in self.entries)
        return min(firsts, default=None)

    def release(self, before: int) -> list[pa.Table]:
        """Take out the rows whose value is below `before`."""
        released, remaining = [], []
        for segment, cursor in self.entries:
            end = int(np.searchsorted(tables.column(segment.table, self._by), before))
            if end > cursor:
                released.append(segment.table.slice(cursor, end - cursor))
            if end < segment.table.num_rows:
                remaining.append((segment, max(cursor, end)))
        self.entries = remaining
        return released
