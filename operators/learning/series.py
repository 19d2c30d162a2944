"""A forecaster's series: their entries in the State, their names, and rows for their times."""

from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa

from fourier_beam.models.cycles.clock import to_wall
from fourier_beam.models.features.hashing import combine
from fourier_beam.models.features.index import Index
from fourier_beam.models.forecasting.fused.arrays import NEVER
from fourier_beam.models.state import Removal, Role, State
from fourier_beam.operators.checkpoints.progress import Progress
from fourier_beam.operators.events import tables
from fourier_beam.operators.events.rows import Events
from fourier_beam.operators.events.schema import Schema
from fourier_beam.operators.events.tokens import RowTokens
from fourier_beam.operators.learning import series_scores

if TYPE_CHECKING:  # A job on events need not load it.
    from fourier_beam.models.recipes.forecast import Forecaster

MAX_SERIES = 1_000_000  # In one shard.
_NOT_NEGATIVE = 2**63 - 1  # A mask.


class Series:
    """The series of one shard.

    `index` is the forecaster's, from a series' hash to its entry. Entry 0 is no series. The State
    has the slot of each entry's key, and `progress.series` has each entry's name.
    """

    def __init__(
        self,
        schema: Schema,
        state: State,
        index: Index,
        forecaster: "Forecaster",
        progress: Progress,
    ) -> None:
        self.index = index
        self.queries = forecaster.queries
        self._forecaster = forecaster
        self._schema = schema
        self._state = state
        self._progress = progress
        state.declare("series/slots", "series", Role.STREAM, np.array(0))
        series_scores.declare(state)

    def __len__(self) -> int:
        return self._state.sizes["series"] - 1

    @property
    def slots(self) -> np.ndarray:
        """For each entry, the slot of its key."""
        return self._state["series/slots"]

    def have_ended(self, now: int = NEVER) -> np.ndarray:
        """A mask over the entries. A key that is behind the tick `now` is silent up to that."""
        return self.queries.have_ended(self.slots, now)

    def drop(self, is_dropped: np.ndarray) -> None:
        """Free the entries of a mask. Their errors stay in the backtest's sums."""
        if not is_dropped.any():
            return
        series_scores.keep_of_dropped(self._state, is_dropped)
        self.queries.count_dropped(self.slots[is_dropped])
        names = self._progress.series
        removal = Removal.of(is_dropped)
        for source, target in zip(removal.sources.tolist(), removal.targets.tolist(), strict=True):
            names[target] = names[source]
        del names[removal.size :]
        self.index.remove(is_dropped)

    def restate(self, events: Events) -> None:
        """Give these events' labels to their series, in the place of those that they have."""
        slots = self.slots[self.index.find(events.series_hash)]
        self._forecaster.restate(events.features(self._schema)._replace(slot=slots))

    def add(self, events: Events, slots: np.ndarray, most: int = MAX_SERIES) -> np.ndarray:
        """Each event's entry. A new series is added, or gets entry 0 once there are `most`."""
        entries = self.index.add(events.series_hash, min(most, MAX_SERIES) + 1)
        first_new_entry = len(self._progress.series)
        if self._state.sizes["series"] > first_new_entry:
            distinct_entries, first_events = np.unique(entries, return_index=True)
            founders = first_events[distinct_entries >= first_new_entry]
            self.slots[entries[founders]] = slots[founders]
            self._progress.series.extend(events.table["series"].take(founders).to_pylist())
        return entries

    def names(self, entries: np.ndarray) -> dict[str, pa.Array]:
        """The columns `series` and, in a run with keys, `key`."""
        columns = {"series": pa.array(self._progress.series).take(entries)}
        if self._schema.key:
            slots = self.slots[entries]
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
            "slot": self.slots[entries],
            "series_hash": hashes,
            "came_late": np.zeros(count, bool),
            "is_served": np.zeros(count, bool),
            "numeric": tables.matrix(np.full((count, numeric_columns), np.nan)),
            **RowTokens.none(count).fields(),
            **self.names(entries),
        }
        return Events.of(fields)
