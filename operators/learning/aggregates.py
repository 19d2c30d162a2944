"""--aggregate: from raw events to one value for each series and micro-batch."""

from collections.abc import Iterator

import numpy as np

from fourier_beam.models.cycles.clock import AFTER_ALL, BEFORE_ALL
from fourier_beam.models.features.batch import SLICE_ROWS
from fourier_beam.models.state import Role, State
from fourier_beam.operators.checkpoints.progress import Progress
from fourier_beam.operators.events.rows import Events
from fourier_beam.operators.events.schema import Schema
from fourier_beam.operators.learning.series import Series

# A series with no event for so many micro-batches gets no more zeros, until its next event.
IDLE_STEPS = 10_000


class Aggregates:
    """Keeps the sums of the open micro-batch, so that an input may end after any event.

    An event that comes after its micro-batch was given out is counted as late, and left out.
    """

    def __init__(self, schema: Schema, state: State, series: Series, progress: Progress) -> None:
        self._schema, self._state, self._series, self._progress = schema, state, series, progress
        self._clock = schema.clock
        state.declare(
            "aggregate/open", "shard", Role.STREAM, np.array(BEFORE_ALL)
        )  # The micro-batch.
        state.declare(
            "aggregate/sums", "series", Role.STREAM, np.zeros(3)
        )  # Events, labels and their sum.
        state.declare(
            "aggregate/newest", "series", Role.STREAM, np.array(BEFORE_ALL)
        )  # With an event.

    @property
    def open(self) -> int:
        return int(self._state["aggregate/open"][0])

    def is_due(self, reached: int) -> bool:
        return self.open > BEFORE_ALL < reached and self._start(reached) > self.open

    def take(self, events: Events, reached: int) -> Iterator[Events]:
        """Add events in time order, and give the values that are complete at `reached`."""
        starts = self._clock.step_start(events.time)
        on_time = starts >= self.open
        self._progress.aggregated += len(events)
        self._progress.late += int((~on_time).sum())
        entries, labels = (
            self._series.index.find(events.series_hash)[on_time],
            events.label[on_time],
        )
        starts = starts[on_time]
        limit = max(self.open, int(starts.max(initial=BEFORE_ALL)))
        if limit == BEFORE_ALL:
            return
        limit = max(limit, self._start(reached)) if reached > BEFORE_ALL else limit
        while True:
            if not (self._is_active(self.open).any() or self._state["aggregate/sums"].any()):
                self._state["aggregate/open"][0] = starts[0] if len(starts) else limit
            steps = self._clock.step_starts(self.open, max(SLICE_ROWS // len(self._series), 1) + 1)
            steps = steps[steps <= limit]
            taken = np.searchsorted(starts, steps[-1], side="right")
            places = np.searchsorted(steps, starts[:taken], side="right") - 1
            if len(values := self._values(steps, places, entries[:taken], labels[:taken])):
                yield values
            starts, entries, labels = starts[taken:], entries[taken:], labels[taken:]
            if steps[-1] == limit or len(steps) == 1:
                return

    def _values(
        self, steps: np.ndarray, places: np.ndarray, entries: np.ndarray, labels: np.ndarray
    ) -> Events:
        """Of all the steps but the last, which stays open."""
        state, known = self._state, ~np.isnan(labels)
        sums = np.zeros((len(steps), *state["aggregate/sums"].shape))
        sums[0] = state["aggregate/sums"]
        for column, values in enumerate((1.0, known, np.where(known, labels, 0))):
            np.add.at(sums[:, :, column], (places, entries), values)
        newest = np.where(sums[:, :, 0] > 0, steps[:, None], state["aggregate/newest"])
        newest = np.maximum.accumulate(newest)
        state["aggregate/sums"][:], state["aggregate/newest"][:] = sums[-1], newest[-1]
        state["aggregate/open"][0] = steps[-1]
        if self._schema.aggregate == "mean":
            at, entry = np.nonzero(sums[:-1, :, 1])
            values = sums[at, entry, 2] / sums[at, entry, 1]
        else:
            at, entry = np.nonzero(newest[:-1] > self._idle_before(steps[:-1, None]))
            events, labelled, values = sums[at, entry].T
            values = np.where((events > 0) & (labelled == 0), np.nan, values)
        return self._series.events(entry, steps[at], values).sorted_by("time", "id_hash")

    def _idle_before(self, start: np.ndarray | int) -> np.ndarray | int:
        return start - min(IDLE_STEPS * self._schema.width, AFTER_ALL // 2)

    def _is_active(self, start: int) -> np.ndarray:
        newest = self._state["aggregate/newest"]
        return (newest > BEFORE_ALL) & (newest > self._idle_before(start))

    def _start(self, time: int) -> int:
        return int(self._clock.step_start(np.array([time]))[0])
