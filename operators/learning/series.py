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


class Series:
    """Of one shard. `index` is the forecaster's."""

    def __init__(self, schema: Schema, state: State, index: Index, progress: Progress) -> None:
        self._schema, self._state, self.index, self._progress = schema, state, index, progress
        state.declare("series/slots", "series", Role.STREAM, np.array(0))

    def __len__(self) -> int:
        return self._state.sizes["series"] - 1

    def add(self, events: Events, slots: np.ndarray, most: int = MAX_SERIES) -> np.ndarray:
        """Each event's entry, or zero for a new series once there are `most`."""
        names = self._progress.series
        entries = self.index.add(events.series_hash, min(most, MAX_SERIES) + 1)
        if len(self) >= len(names):
            new, first = np.unique(entries, return_index=True)
            first = first[new >= len(names)]
            self._state["series/slots"][entries[first]] = slots[first]
            names += events.table["series"].take(first).to_pylist()
        return entries

    def names(self, entries: np.ndarray) -> dict[str, pa.Array]:
        """The columns `series` and, in a run with keys, `key`."""
        progress, slots = self._progress, self._state["series/slots"][entries]
        found = {"series": pa.array(progress.series).take(entries)}
        return found | ({"key": pa.array(progress.keys).take(slots)} if self._schema.key else {})

    def events(self, entries: np.ndarray, times: np.ndarray, labels: np.ndarray) -> Events:
        """As the buffer would release them, with every feature missing."""
        schema, size = self._schema, len(entries)
        hashes, slots = (self._state[f"series/{name}"][entries] for name in ("hashes", "slots"))
        starts = schema.clock.start(times)
        ids, flags = combine(hashes, times) & (2**63 - 1), np.zeros(size, bool)
        fields = {
            **{"time": times, "wall": to_wall(schema.timezone, times), "label": labels},
            **{"batch_start": starts, "label_due": starts, "id_hash": ids, "content": ids},
            **{"slot": slots, "series_hash": hashes, "came_late": flags, "is_served": flags},
            "numeric": tables.matrix(np.full((size, len(schema.numeric or ()) or 1), np.nan)),
            **RowTokens.none(size).fields(),
        }
        return Events.of(fields | self.names(entries))
