"""The notes on ids that have left the table of recent ones, in immutable fragments sorted by id.

A dense stream has millions of ids in its window. Here they are small, are stored once however many
checkpoints name them, and spill to disk.
"""

from collections.abc import Callable

import numpy as np
import pyarrow as pa

from fourier_beam.operators.events import tables
from fourier_beam.operators.events.rows import Rows
from fourier_beam.operators.queues.fragments import Entry, Fragment, Queue

LARGEST = 1 << 22  # Rows in a fragment, which bounds the pause that a merge takes.
# The columns of a note, in order, with the types that they are stored in. See `repeats.py`.
NOTE_TYPES = {
    "slot": np.int32,
    "time": np.int64,
    "labelled": np.int8,
    "copies": np.int32,
    "input": np.int32,
    "met": np.int32,
}


class Archive(Queue[Rows]):
    """Its fragments are in the order of their age, and a later note on an id replaces an earlier.

    It is a Queue so that checkpoints store it like one. No row is ever released from it.

    `is_live(slots, times)` gives a mask of the notes that are still needed.
    """

    def __init__(self, is_live: Callable[[np.ndarray, np.ndarray], np.ndarray]) -> None:
        super().__init__(Rows, "id")
        self._is_live = is_live

    def merge(self, most: int = 1) -> None:
        """Does nothing, since a Queue's merge would change the order of the fragments."""

    def recall(self, ids: np.ndarray) -> np.ndarray:
        """Each id's newest note, or zeros, as [ids, NOTE_TYPES]."""
        notes = np.zeros((len(ids), len(NOTE_TYPES)), np.int64)
        order = np.argsort(ids)  # Sorted ids are searched for with fewer misses of the cache.
        sorted_ids = ids[order]
        for fragment, _ in self.entries:
            stored_ids = fragment.values("id")
            places = np.minimum(np.searchsorted(stored_ids, sorted_ids), len(stored_ids) - 1)
            hits = np.flatnonzero(stored_ids[places] == sorted_ids)
            if len(hits):
                for column, name in enumerate(NOTE_TYPES):
                    notes[order[hits], column] = fragment.values(name)[places[hits]]
        return notes

    def store(self, ids: np.ndarray, notes: np.ndarray) -> None:
        columns = {"id": ids}
        for column, (name, dtype) in enumerate(NOTE_TYPES.items()):
            columns[name] = notes[:, column].astype(dtype)
        newest = self._merged([pa.table(columns)])

        # Fragments double in size as they age, so that there are few to search.
        while self.entries:
            previous = self.entries[-1].fragment.table
            is_twice_as_large = len(previous) >= 2 * len(newest)
            if is_twice_as_large or len(previous) + len(newest) > LARGEST:
                break
            newest = self._merged([previous, newest])
            self.entries.pop()
        if len(newest):
            self.append(Fragment(newest))
        self._drop_dead_notes()

    def _drop_dead_notes(self) -> None:
        """Merge the two oldest fragments while most of the second is dead.

        The oldest may keep an idle key's last ids for ever, so it says nothing about the others.
        """
        while len(self.entries) > 1:
            oldest, second = (entry.fragment.table for entry in self.entries[:2])
            if self._live_rows(second).mean() >= 0.5:
                return
            survivors = self._merged([oldest, second])
            del self.entries[:2]
            if len(survivors):
                self.entries.insert(0, Entry(Fragment(survivors), cursor=0))

    def _live_rows(self, notes: pa.Table) -> np.ndarray:
        return self._is_live(tables.column(notes, "slot"), tables.column(notes, "time"))

    def _merged(self, oldest_first: list[pa.Table]) -> pa.Table:
        """Each id's newest note if it is live, sorted by id."""
        notes = tables.concat(oldest_first).combine_chunks()
        ids = tables.column(notes, "id")
        order = np.argsort(ids, kind="stable")
        sorted_ids = ids[order]
        is_newest = np.append(sorted_ids[1:] != sorted_ids[:-1], True)
        is_kept = is_newest & self._live_rows(notes)[order]
        return notes.take(order[is_kept]).combine_chunks()
