"""Events that wait, for their micro-batch to end or for their label, in immutable fragments."""

import functools
import hashlib
from typing import Generic, TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fourier_beam.models.cycles.clock import BEFORE_ALL
from fourier_beam.operators.events import tables
from fourier_beam.operators.events.rows import Rows
from fourier_beam.operators.queues.spill import Spill

# Past this, a queue's new fragments live in temporary files, which the system pages as needed.
MEMORY_BYTES = 256 << 20
# When a queue has more small fragments than this, they are merged.
SMALL_FRAGMENTS, SMALL_ROWS = 32, 4096


_Rows = TypeVar("_Rows", bound=Rows)


class Fragment:
    """A table that never changes, so that it is stored once however many checkpoints name it."""

    def __init__(self, table: pa.Table, name: str | None = None) -> None:
        self.table = table
        self.spill: Spill | None = None
        self._columns: dict[str, np.ndarray] = {}
        if name:
            self.name = name

    def values(self, name: str) -> np.ndarray:
        if name not in self._columns:
            self._columns[name] = tables.column(self.table, name)
        return self._columns[name]

    @functools.cached_property
    def size(self) -> int:
        return self.table.nbytes

    def to_bytes(self) -> bytes:
        return tables.to_bytes(self.table)

    @functools.cached_property
    def name(self) -> str:
        return name_of(self.to_bytes())

    def spilled(self) -> "Fragment":
        spill = Spill([data := self.to_bytes()], len(data))
        fragment = Fragment(
            tables.from_bytes(spill.buffer), vars(self).get("name") or name_of(data)
        )
        fragment.spill = spill
        return fragment

    def page_out(self) -> None:
        if self.spill:
            self.spill.page_out()

    def __reduce__(self) -> tuple[object, ...]:
        return Fragment, (self.table, self.name)


def name_of(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:32]


class Queue(Generic[_Rows]):
    """Rows that leave in the order of one field. Each fragment is sorted by it, with a cursor."""

    def __init__(self, kind: type[_Rows], by: str) -> None:
        self._kind, self._by = kind, kind.stored(by)
        self.entries: list[tuple[Fragment, int]] = []

    def __len__(self) -> int:
        return sum(fragment.table.num_rows - cursor for fragment, cursor in self.entries)

    def parts(self) -> list[_Rows]:
        return [self._kind(fragment.table.slice(cursor)) for fragment, cursor in self.entries]

    @property
    def bytes_in_memory(self) -> int:
        return sum(fragment.size for fragment, _ in self.entries if not fragment.spill)

    def append(self, fragment: Fragment, cursor: int = 0) -> None:
        large = fragment.table.num_rows > SMALL_ROWS and not fragment.spill
        spill = large and self.bytes_in_memory + fragment.size > MEMORY_BYTES
        self.entries.append((fragment.spilled() if spill else fragment, cursor))

    def add(self, rows: _Rows) -> None:
        if len(rows):
            self.append(Fragment(tables.sort(rows.table.combine_chunks(), [self._by])))
            self.merge(SMALL_FRAGMENTS)

    def merge(self, most: int = 1) -> None:
        """Make one of the small fragments, if there are over `most`."""
        small = [entry for entry in self.entries if entry[0].table.num_rows <= SMALL_ROWS]
        if len(small) > most:
            self.entries = [e for e in self.entries if e[0].table.num_rows > SMALL_ROWS]
            self.add(self._kind(tables.concat([s.table.slice(cursor) for s, cursor in small])))

    def _values(self) -> list[np.ndarray]:
        return [fragment.values(self._by)[cursor:] for fragment, cursor in self.entries]

    def earliest(self, since: int) -> int | None:
        later = (values[np.searchsorted(values, since) :] for values in self._values())
        return min((int(values[0]) for values in later if len(values)), default=None)

    def starts_before(self, limit: int) -> bool:
        return any(values[0] < limit for values in self._values())

    def cuts(self, before: int, rows: int) -> list[int]:
        """Limits that end at `before`, and release about so many rows each."""
        step = max(rows // 64, 1)
        samples = [values[: np.searchsorted(values, before) : step] for values in self._values()]
        cuts = np.sort(np.concatenate([np.empty(0, np.int64), *samples]))[64::64]
        return [*np.unique(cuts).tolist(), before]

    def having(self, name: str, wanted: np.ndarray, since: int = BEFORE_ALL) -> list[_Rows]:
        """The rows from `since` on whose value in a field is wanted. They stay in the queue."""
        parts = [
            fragment.table.slice(cursor + int(np.searchsorted(values, since)))
            for (fragment, cursor), values in zip(self.entries, self._values(), strict=True)
            if len(wanted) and values[-1] >= since
        ]
        if not parts:
            return []
        name = self._kind.stored(name)
        values = pa.chunked_array([chunk for part in parts for chunk in part[name].chunks])
        found = pc.is_in(values, pa.array(wanted)).to_numpy()
        masks = np.split(found, np.cumsum([part.num_rows for part in parts[:-1]], dtype=int))
        return [
            self._kind(part)[mask] for part, mask in zip(parts, masks, strict=True) if mask.any()
        ]

    def release(self, before: int) -> list[_Rows]:
        """Take out the rows whose value is below `before`."""
        released, remaining = [], []
        for fragment, cursor in self.entries:
            end = int(np.searchsorted(fragment.values(self._by), before))
            if end > cursor:
                released.append(self._kind(fragment.table.slice(cursor, end - cursor)))
            if end < fragment.table.num_rows:
                remaining.append((fragment, max(cursor, end)))
        self.entries = remaining
        return released
