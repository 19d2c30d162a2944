"""A forecaster's series: their entries in the State, their names, and rows for their times."""

import numpy as np
import pyarrow as pa

from fourier_beam.models.cycles.clock import to_wall
from fourier_beam.models.features.hashing import combine
from fourier_beam.models.features.index import Index
from fourier_beam.models.state import Role, State
from fourier_beam.operators.checkpoints.progress import Progress
from fourier_beam.operators.events import tables
from fourier_beam.operators.events.rows import Events
from fourier_beam.operators.events.schema import Schema
from fourier_beam.operators.events.tokens import RowTokens

MAX_SERIES = 1_000_000  # In one shard.
_NOT_NEGATIVE = 2**63 - 1  # A mask.


class Series:
    """The series of one shard.

    `index` is the forecaster's, from a series' hash to its entry. Entry 0 is no series. The State
    has the slot of each entry's key, and `progress.series` has each entry's name.
    """

    def __init__(self, schema: Schema, state: State, index: Index, progress: Progress) -> None:
        self.index = index
        self._schema = schema
        self._state = state
        self._progress = progress
        state.declare("series/slots", "series", Role.STREAM, np.array(0))

    def __len__(self) -> int:
        return self._state.sizes["series"] - 1

    def add(self, events: Events, slots: np.ndarray, most: int = MAX_SERIES) -> np.ndarray:
        """Each event's entry. A new series is added, or gets entry 0 once there are `most`."""
        entries = self.index.add(events.series_hash, min(most, MAX_SERIES) + 1)
        first_new_entry = len(self._progress.series)
        if self._state.sizes["series"] > first_new_entry:
            distinct_entries, first_events = np.unique(entries, return_index=True)
            founders = first_events[distinct_entries >= first_new_entry]
            self._state["series/slots"][entries[founders]] = slots[founders]
            self._progress.series.extend(events.table["series"].take(founders).to_pylist())
        return entries

    def names(self, entries: np.ndarray) -> dict[str, pa.Array]:
        """The columns `series` and, in a run with keys, `key`."""
        columns = {"series": pa.array(self._progress.series).take(entries)}
        if self._schema.key:
            slots = self._state["series/slots"][entries]
            columns["key"] = pa.array(self._progress.keys).take(slots)
        return columns

    def events(self, entries: np.ndarray, times: np.ndarray, labels: np.ndarray) -> Events:
        """An event for each entry and time, as the buffer would release it, with no features."""
        schema = self._schema
        count = len(entries)
        hashes = self._state["series/hashes"][entries]
        batch_starts = schema.clock.start(times)
        ids = combine(hashes, times) & _NOT_NEGATIVE
        numeric_columns = max(schema.numeric_width, 1)  # As the parser makes them.
        fields = {
            "time": times,
            "wall": to_wall(schema.timezone, times),
            "label": labels,
            "batch_start": batch_starts,
            "label_due": batch_starts,
            "id_hash": ids,
            "content": ids,
            "slot": self._state["series/slots"][entries],
            "series_hash": hashes,
            "came_late": np.zeros(count, bool),
            "is_served": np.zeros(count, bool),
            "numeric": tables.matrix(np.full((count, numeric_columns), np.nan)),
            **RowTokens.none(count).fields(),
            **self.names(entries),
        }
        return Events.of(fields)
