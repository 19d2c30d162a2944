"""Strays: lone events that are dated far after the rest, such as one with a mistyped year.

If time followed a stray, every event that came next would be too old. A real gap in the stream
differs in that many events come after it.
"""

from typing import NamedTuple

import numpy as np

from fourier_beam.models.cycles.clock import AFTER_ALL, BEFORE_ALL
from fourier_beam.models.cycles.durations import WEEK
from fourier_beam.operators.events.schema import Schema

REASON = "dated far after the rest of the stream, which does not go on from there"
# At most so many events are strays, and of a small input one event in _EVENTS_PER_STRAY.
MOST = 10
_EVENTS_PER_STRAY = 20
# A stray follows a gap of over so many times the usual gap between events.
_FAR_IN_USUAL_GAPS = 20
# Fewer events than this do not tell how a stream is spaced.
_FEWEST_TO_JUDGE = 10
_KEPT_TIMES = 4 * MOST


class Past(NamedTuple):
    """What a model has seen of its stream before this input."""

    first: int = AFTER_ALL  # The earliest time.
    newest: int = BEFORE_ALL
    events: int = 0
    stray: int = AFTER_ALL  # The earliest time of the last input, if all of it was strays.


NO_PAST = Past()


class Strays:
    """Is shown the times of an input in any order, and says which are too late to believe."""

    def __init__(self, spec: Schema) -> None:
        # A shorter gap than this never makes a stray.
        self._shortest_gap = max(WEEK, spec.micros("dedup_window"), 2 * spec.width)
        self._earliest = AFTER_ALL
        self._count = 0
        self._newest_times = np.empty(0, np.int64)  # At most _KEPT_TIMES, in rising order.

    def add(self, times: np.ndarray) -> None:
        if not len(times):
            return
        self._earliest = min(self._earliest, int(times.min()))
        self._count += len(times)
        if len(times) > _KEPT_TIMES:
            times = np.partition(times, -_KEPT_TIMES)[-_KEPT_TIMES:]
        self._keep_newest(times)

    def merged(self, other: "Strays") -> "Strays":
        """Add all that `other` was shown to this one, and return this one."""
        self._earliest = min(self._earliest, other._earliest)
        self._count += other._count
        self._keep_newest(other._newest_times)
        return self

    def _keep_newest(self, times: np.ndarray) -> None:
        self._newest_times = np.sort(np.append(self._newest_times, times))[-_KEPT_TIMES:]

    def forget(self, time: int) -> None:
        """Leave this time out of the newest ones."""
        self._newest_times = self._newest_times[self._newest_times != time]

    def newest(self, past: Past = NO_PAST) -> int:
        """The newest time that is not a stray's. BEFORE_ALL if there is none."""
        believed = self._newest_times[self._newest_times <= self.limit(past)]
        return int(believed.max(initial=BEFORE_ALL))

    def limit(self, past: Past = NO_PAST) -> int:
        """Events after this time are strays. AFTER_ALL if there are none.

        The newest event is suspected, then the newest two, and so on. The largest such group that
        follows a long gap is taken for strays.
        """
        if past.stray < self._earliest:
            # A second input that far ahead is no slip: the stream has moved there.
            past = past._replace(newest=self._earliest)
        times = self._newest_times.tolist()
        most_suspects = min(max(self._count // _EVENTS_PER_STRAY, 1), MOST, len(times))
        limit = AFTER_ALL
        for suspects in range(1, most_suspects + 1):
            others = self._count - suspects
            if others and suspects == len(times):
                break  # The time before the suspects is not among those that were kept.
            if others < _FEWEST_TO_JUDGE and past.newest == BEFORE_ALL:
                break
            gap_start = past.newest
            if others:
                gap_start = max(times[-suspects - 1], past.newest)
            gap = times[-suspects] - gap_start
            usual_gap = self._usual_gap(times, suspects, gap_start, past)
            if gap > max(self._shortest_gap, _FAR_IN_USUAL_GAPS * usual_gap):
                limit = gap_start
        return limit

    def _usual_gap(self, times: list[int], suspects: int, until: int, past: Past) -> int:
        """The mean gap between the events before the suspects, of which the last is at `until`."""
        span = max(until - min(self._earliest, past.first), 0)
        event_count = self._count - suspects + past.events
        mean_gap = span // max(event_count - 1, 1)
        if len(times) < _KEPT_TIMES or times[0] >= until:
            return mean_gap
        # One row dated 1970 would widen the mean of all gaps, but not that of the recent ones.
        recent_gap = (until - times[0]) // (_KEPT_TIMES - suspects - 1)
        return min(mean_gap, recent_gap)

    def remembered(self, past: Past) -> int:
        """The `Past.stray` for the next input."""
        is_all_strays = self._earliest > self.limit(past)
        return self._earliest if is_all_strays else AFTER_ALL
