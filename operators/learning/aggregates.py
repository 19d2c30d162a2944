"""--aggregate: from raw events to one value for each series and micro-batch."""

from collections.abc import Iterator

import numpy as np

from fourier_beam.models.cycles.clock import BEFORE_ALL
from fourier_beam.models.features.batch import SLICE_ROWS
from fourier_beam.models.forecasting.fused.lifetime import is_too_long
from fourier_beam.models.forecasting.ticks import TickLengths
from fourier_beam.models.runtime.jit import compiled, helper
from fourier_beam.models.state import Role, State
from fourier_beam.operators.checkpoints.progress import Progress
from fourier_beam.operators.events.rows import Events
from fourier_beam.operators.events.schema import Schema
from fourier_beam.operators.learning.series import Series
from fourier_beam.operators.learning.tails import Tails

# A series gets no more zeros once it has ended, or after so many micro-batches with no event.
IDLE_TICKS = 10_000

# The sums of a series in one micro-batch: its events, those with a label, and their labels.
_SUMS = 3
_EVENTS, _LABELLED, _TOTAL = range(_SUMS)

_is_too_long = helper(is_too_long)


@compiled
def _follow_silences(
    lengths: TickLengths,
    width: int,
    batches: np.ndarray,
    has_events: np.ndarray,
    newest: np.ndarray,
    longest: np.ndarray,
) -> np.ndarray:
    """[batches, series]: whether each has a value. It moves `newest` and `longest` to the last.

    The forecaster frees a series only when it has had no zeros for ten more seasons. A series that
    comes back after that time starts afresh, whether or not that has happened yet.
    """
    is_active = has_events.copy()
    for row in range(len(batches)):
        for series in range(len(newest)):
            silence = round((batches[row] - newest[series]) / width)
            is_new = newest[series] == BEFORE_ALL
            if has_events[row, series]:
                silence_until_end = silence - lengths.shortest_end
                is_forgotten = is_new or _is_too_long(lengths, silence_until_end, longest[series])
                longest[series] = 0 if is_forgotten else max(longest[series], silence)
                newest[series] = batches[row]
            else:
                has_ended = is_new or _is_too_long(lengths, silence, longest[series])
                is_active[row, series] = not has_ended and silence < IDLE_TICKS
    return is_active


class Aggregates:
    """Keeps the sums of the open micro-batch, so that an input may end after any event.

    A micro-batch is known by its start. The State has that of the open one in `aggregate/open`,
    and for each series its sums in `aggregate/sums`, its newest micro-batch with an event in
    `aggregate/newest`, and the most micro-batches from one such to the next in `aggregate/longest`.
    An event that comes after its micro-batch was given out is counted as late, and left out.
    """

    def __init__(self, schema: Schema, state: State, series: Series, progress: Progress) -> None:
        self._schema = schema
        self._state = state
        self._series = series
        self._progress = progress
        self._clock = schema.clock
        state.declare("aggregate/open", "shard", Role.STREAM, np.array(BEFORE_ALL))
        state.declare("aggregate/sums", "series", Role.STREAM, np.zeros(_SUMS))
        state.declare("aggregate/newest", "series", Role.STREAM, np.array(BEFORE_ALL))
        state.declare("aggregate/longest", "series", Role.STREAM, np.array(0), optional=True)
        self.tails = Tails(schema, state)

    @property
    def open(self) -> int:
        """The start of the open micro-batch, or BEFORE_ALL before the first event."""
        return int(self._state["aggregate/open"][0])

    def is_due(self, reached: int) -> bool:
        """Whether the open micro-batch is complete once time has come to `reached`."""
        if self.open <= BEFORE_ALL or reached <= BEFORE_ALL:
            return False
        return self._start_of(reached) > self.open

    def are_idle(self) -> np.ndarray:
        """A mask over the series: those that get no more zeros, until their next event."""
        state = self._state
        newest = state["aggregate/newest"]
        silence = np.rint((self.open - newest) / self._schema.width)
        has_ended = is_too_long(self._series.queries.lengths, silence, state["aggregate/longest"])
        return (newest == BEFORE_ALL) | has_ended | (silence >= IDLE_TICKS)

    def take(self, events: Events, reached: int) -> Iterator[Events]:
        """Add events in time order, and give the values that are complete at `reached`."""
        starts = self._clock.tick_start(events.time)
        is_on_time = starts >= self.open
        self._progress.aggregated += len(events)
        self._progress.late += int((~is_on_time).sum())
        starts = starts[is_on_time]
        entries = self._series.index.find(events.series_hash)[is_on_time]
        labels = events.label[is_on_time]
        self.tails.add(events.time[is_on_time])

        # The micro-batch that will be open in the end.
        last_start = max(self.open, int(starts.max(initial=BEFORE_ALL)))
        if last_start == BEFORE_ALL:
            return
        if reached > BEFORE_ALL:
            last_start = max(last_start, self._start_of(reached))
        # Each round gives about SLICE_ROWS values, however long the time that has passed.
        while True:
            if self._is_all_idle():
                self._state["aggregate/open"][0] = starts[0] if len(starts) else last_start
            batches_a_round = max(SLICE_ROWS // max(len(self._series), 1), 1)
            # A jump of the clocks may add a micro-batch, and a month may be short.
            batches_left = (last_start - self.open) // self._schema.width + 2
            batches = self._clock.tick_starts(self.open, min(batches_a_round, batches_left) + 1)
            batches = batches[batches <= last_start]
            taken = np.searchsorted(starts, batches[-1], side="right")
            sums = self._sums(batches, starts[:taken], entries[:taken], labels[:taken])
            values = self._close(batches, sums)
            if len(values):
                yield values
            starts = starts[taken:]
            entries = entries[taken:]
            labels = labels[taken:]
            if batches[-1] == last_start or len(batches) == 1:
                return

    def _sums(
        self, batches: np.ndarray, starts: np.ndarray, entries: np.ndarray, labels: np.ndarray
    ) -> np.ndarray:
        """[batches, series, _SUMS], from the open micro-batch's sums and these events."""
        open_sums = self._state["aggregate/sums"]
        sums = np.zeros((len(batches), *open_sums.shape))
        sums[0] = open_sums
        cells = (np.searchsorted(batches, starts, side="right") - 1, entries)
        has_label = ~np.isnan(labels)
        np.add.at(sums[:, :, _EVENTS], cells, 1.0)
        np.add.at(sums[:, :, _LABELLED], cells, has_label)
        np.add.at(sums[:, :, _TOTAL], cells, np.where(has_label, labels, 0))
        return sums

    def _close(self, batches: np.ndarray, sums: np.ndarray) -> Events:
        """The values of all these micro-batches but the last, which becomes the open one."""
        state = self._state
        is_active = _follow_silences(
            self._series.queries.lengths,
            self._schema.width,
            batches,
            has_events=sums[:, :, _EVENTS] > 0,
            newest=state["aggregate/newest"],
            longest=state["aggregate/longest"],
        )
        state["aggregate/open"][0] = batches[-1]
        state["aggregate/sums"][:] = sums[-1]
        if self._schema.aggregate == "mean":
            rows, entries = np.nonzero(sums[:-1, :, _LABELLED])
            values = sums[rows, entries, _TOTAL] / sums[rows, entries, _LABELLED]
        else:
            rows, entries = np.nonzero(is_active[:-1])
            closed = sums[rows, entries]
            # No events make a zero, but events without any label make an unknown value.
            is_unknown = (closed[:, _EVENTS] > 0) & (closed[:, _LABELLED] == 0)
            values = np.where(is_unknown, np.nan, closed[:, _TOTAL])
        return self._series.events(entries, batches[rows], values).sorted_by("time", "id_hash")

    def _is_all_idle(self) -> bool:
        """Whether no micro-batch before the next event's would have a value."""
        return bool(self.are_idle().all()) and not self._state["aggregate/sums"].any()

    def _start_of(self, time: int) -> int:
        return int(self._clock.tick_start(np.array([time]))[0])
