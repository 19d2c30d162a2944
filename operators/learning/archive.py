"""The notes on ids that have left the table of recent ones, in immutable fragments sorted by id.

A dense stream has millions of ids in its window. Here they are small, are stored once however many
checkpoints name them, and spill to disk.
"""

from collections.abc import Callable

import numpy as np
import pyarrow as pa

from fourier_beam.operators.events import tables
from fourier_beam.operators.events.rows import Rows
from fourier_beam.operators.queues.fragments import Fragment, Queue

LARGEST = 1 << 22  # Rows in a fragment, which bounds the pause that a merge takes.
_TYPES = {
    "slot": np.int32,
    "time": np.int64,
    "labelled": np.int8,
    "copies": np.int32,
    "input": np.int32,
    "met": np.int32,
}


class Archive(Queue[Rows]):
    """Oldest fragment first. `is_live` says by slot and time which notes are still needed."""

    def __init__(self, is_live: Callable[[np.ndarray, np.ndarray], np.ndarray]) -> None:
        super().__init__(Rows, "id")
        self._is_live = is_live

    def merge(self, most: int = 1) -> None:
        """Fragments keep their order, since a later note on an id replaces an earlier one."""

    def recall(self, ids: np.ndarray) -> np.ndarray:
        """Each id's note, or zeros."""
        notes, order = np.zeros((len(ids), len(_TYPES)), np.int64), np.argsort(ids)
        wanted = ids[order]
        for fragment, _ in self.entries:
            known = fragment.values("id")
            places = np.minimum(np.searchsorted(known, wanted), len(known) - 1)
            if len(found := np.flatnonzero(known[places] == wanted)):
                for index, name in enumerate(_TYPES):
                    notes[order[found], index] = fragment.values(name)[places[found]]
        return notes

    def store(self, ids: np.ndarray, notes: np.ndarray) -> None:
        columns = {name: notes[:, i].astype(kind) for i, (name, kind) in enumerate(_TYPES.items())}
        newest = self._joined([pa.table({"id": ids} | columns)])
        # Fragments double in size as they age, so that there are few to search.
        while self.entries:
            size = (before := self.entries[-1][0].table).num_rows
            if size >= 2 * newest.num_rows or size + newest.num_rows > LARGEST:
                break
            newest = self._joined([before, newest])
            self.entries.pop()
        if newest.num_rows:
            self.append(Fragment(newest))
        # The oldest may keep an idle key's last ids for ever, so it is the next that is checked.
        while len(self.entries) > 1 and self._live(self.entries[1][0].table).mean() < 0.5:
            oldest = self._joined([fragment.table for fragment, _ in self.entries[:2]])
            self.entries[:2] = [(Fragment(oldest), 0)] * bool(oldest.num_rows)

    def _live(self, table: pa.Table) -> np.ndarray:
        return self._is_live(tables.column(table, "slot"), tables.column(table, "time"))

    def _joined(self, parts: list[pa.Table]) -> pa.Table:
        table = tables.concat(parts).combine_chunks()
        order = np.argsort(ids := tables.column(table, "id"), kind="stable")
        last = np.append(ids[order][1:] != ids[order][:-1], True)
        return table.take(order[last & self._live(table)[order]]).combine_chunks()
