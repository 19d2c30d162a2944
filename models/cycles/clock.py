"""The cycle clock: real time, wall time, micro-batches and cycles, all in whole microseconds.

Real time counts from 1970 in UTC. Wall time is what a zone's clocks show: real time plus an offset,
which changes at each jump, such as the start of daylight saving.
"""

import functools
import itertools
from datetime import datetime
from typing import NamedTuple
from zoneinfo import ZoneInfo

import numpy as np

from fourier_beam.models.cycles.durations import DAY, HOUR, MONTHS_A_YEAR, SECOND, months_in

# The range of the times that an event may have.
EARLIEST = int(np.datetime64("1800-01-01", "us").astype(np.int64))
LATEST = int(np.datetime64("2250-01-01", "us").astype(np.int64))
# These stand for no time yet, and for the end of the input. Adding a duration cannot overflow them.
BEFORE_ALL = -(2**62)
AFTER_ALL = 2**62

# A zone's jumps are found, and cached, for one block of time at once.
_BLOCK = 366 * DAY


class Spans(NamedTuple):
    """Stretches of real time without a jump, in order. The first starts BEFORE_ALL."""

    starts: np.ndarray
    offsets: np.ndarray


def _offset(zone: str, second: int) -> int:
    offset = datetime.fromtimestamp(second, ZoneInfo(zone)).utcoffset()
    return int(offset.total_seconds()) * SECOND if offset else 0


def _second_of_jump(zone: str, before: int, after: int) -> int:
    """By bisection, the first second with the new offset. The offsets at the two ends differ."""
    old_offset = _offset(zone, before)
    while after - before > 1:
        middle = (before + after) // 2
        if _offset(zone, middle) == old_offset:
            before = middle
        else:
            after = middle
    return after


@functools.cache
def _jumps_in_block(zone: str, block: int) -> list[tuple[int, int]]:
    """(real time, new offset) of each jump. zoneinfo does not list them, so each day is probed."""
    first_second = block * _BLOCK // SECOND
    last_second = (block + 1) * _BLOCK // SECOND
    midnights = range(first_second, last_second + 1, DAY // SECOND)
    offsets = {midnight: _offset(zone, midnight) for midnight in midnights}
    return [
        (_second_of_jump(zone, today, tomorrow) * SECOND, offsets[tomorrow])
        for today, tomorrow in itertools.pairwise(midnights)
        if offsets[today] != offsets[tomorrow]
    ]


@functools.lru_cache(maxsize=1024)
def _spans_of_blocks(zone: str, first: int, last: int) -> Spans:
    starts = [BEFORE_ALL]
    offsets = [_offset(zone, first * _BLOCK // SECOND)]
    for block in range(first, last + 1):
        for start, offset in _jumps_in_block(zone, block):
            starts.append(start)
            offsets.append(offset)
    return Spans(np.array(starts), np.array(offsets))


def spans_near(zone: str, times: np.ndarray, reach: int = DAY) -> Spans:
    """Spans that are right within `reach` of the times."""
    if zone == "UTC" or not times.size:
        return Spans(starts=np.array([BEFORE_ALL]), offsets=np.array([0]))
    first_block = (int(times.min()) - reach) // _BLOCK
    last_block = (int(times.max()) + reach) // _BLOCK
    return _spans_of_blocks(zone, first_block, last_block)


def to_wall(zone: str, real: np.ndarray) -> np.ndarray:
    starts, offsets = spans_near(zone, real)
    return real + offsets[np.searchsorted(starts, real, side="right") - 1]


def to_real(zone: str, wall: np.ndarray) -> np.ndarray:
    """A wall time that occurs twice is the first; a skipped one moves forward by the gap."""
    starts, offsets = spans_near(zone, wall)
    # Both follow from keeping the old offset until the later of the two clocks has passed the jump.
    switches = starts[1:] + np.maximum(offsets[:-1], offsets[1:])
    return wall - offsets[np.searchsorted(switches, wall, side="right")]


class Clock:
    """Cuts real time into micro-batches. A micro-batch is named by the real time of its start.

    One starts whenever the wall clock is a multiple of `width` past `origin`, and at each jump.
    `period` is the length of a cycle.
    """

    def __init__(self, period: int, width: int, zone: str, origin: int) -> None:
        self.period = period
        self.width = width
        self.zone = zone
        self.origin = origin

    def start(self, real: np.ndarray) -> np.ndarray:
        """The start of each time's micro-batch: the last multiple of the width, or jump."""
        starts, offsets = spans_near(self.zone, real, self.width)
        if len(starts) == 1:  # No jump is near.
            return real - (real + (offsets[0] - self.origin)) % self.width
        span = np.searchsorted(starts, real, side="right") - 1
        multiple = real - (real + offsets[span] - self.origin) % self.width
        return np.maximum(multiple, starts[span])

    def bounds(self, real: int) -> tuple[int, int]:
        """The start and the end of one time's micro-batch."""
        starts, offsets = spans_near(self.zone, np.array([real]), self.width)
        span = int(np.searchsorted(starts, real, side="right")) - 1
        multiple = real - (real + int(offsets[span]) - self.origin) % self.width
        last_jump = int(starts[span])
        next_jump = int(starts[span + 1]) if span + 1 < len(starts) else AFTER_ALL
        return max(multiple, last_jump), min(multiple + self.width, next_jump)

    def cycle(self, real: np.ndarray) -> np.ndarray:
        """Turns of the shortest period since the origin."""
        return (to_wall(self.zone, real) - self.origin) // self.period

    def cycle_start(self, cycle: np.ndarray) -> np.ndarray:
        return to_real(self.zone, self.cycle_wall(cycle))

    def cycle_wall(self, cycle: np.ndarray) -> np.ndarray:
        """The wall time at which each cycle starts."""
        return cycle * self.period + self.origin

    def number(self, real: np.ndarray) -> np.ndarray:
        """For the start of each micro-batch, a number from zero up that rises by one with each."""
        return (real - EARLIEST) // self.width

    def start_of_number(self, number: int) -> int:
        # A micro-batch may start anywhere within the time of its number, so the end of that tells.
        start, _ = self.bounds(EARLIEST + (number + 1) * self.width - 1)
        return start

    def tick(self, wall: np.ndarray) -> np.ndarray:
        """The micro-batches on the wall clock from the origin to each time."""
        return (wall - self.origin) // self.width

    def tick_wall(self, tick: np.ndarray) -> np.ndarray:
        """The wall time at which each tick starts."""
        return tick * self.width + self.origin

    def tick_start(self, real: np.ndarray) -> np.ndarray:
        """The start of each time's tick of a series.

        This is `start`, except that a jump does not cut a tick of over an hour in two.
        """
        if self.width <= HOUR:
            return self.start(real)
        return to_real(self.zone, self._wall_start(real))

    def tick_starts(self, first: int, count: int) -> np.ndarray:
        """The starts of `count` ticks in a row, from the one that the time `first` is in."""
        start = self.tick_start(np.array([first]))
        # Around a jump, several of these may fall in one tick. So there are some to spare.
        spare = 1 + HOUR // self.width
        later = np.arange(count + spare) * self.width
        if self.width <= HOUR:
            starts = self.start(start + later)
        else:
            starts = to_real(self.zone, self._wall_start(start) + later)
        return np.unique(starts)[:count]

    def _wall_start(self, real: np.ndarray) -> np.ndarray:
        """The wall time of the last multiple of the width."""
        return self.tick_wall(self.tick(to_wall(self.zone, real)))


def month_of(wall: np.ndarray) -> np.ndarray:
    """The months from January 1970 to each wall time."""
    return np.asarray(wall).astype("datetime64[us]").astype("datetime64[M]").astype(np.int64)


def month_start(month: np.ndarray) -> np.ndarray:
    """The wall time at which each month of `month_of` starts."""
    return np.asarray(month).astype("datetime64[M]").astype("datetime64[us]").astype(np.int64)


class MonthClock(Clock):
    """Its micro-batches are months or quarters of the calendar, and its cycles are years.

    Both count from the month of the origin. A jump of the zone's clocks cuts no micro-batch.
    """

    def tick(self, wall: np.ndarray) -> np.ndarray:
        return self._months_since_origin(wall) // months_in(self.width)

    def tick_wall(self, tick: np.ndarray) -> np.ndarray:
        return self._wall_after(tick * months_in(self.width))

    def cycle(self, real: np.ndarray) -> np.ndarray:
        return self._months_since_origin(to_wall(self.zone, real)) // MONTHS_A_YEAR

    def cycle_wall(self, cycle: np.ndarray) -> np.ndarray:
        return self._wall_after(cycle * MONTHS_A_YEAR)

    def start(self, real: np.ndarray) -> np.ndarray:
        return self.tick_start(real)

    def bounds(self, real: int) -> tuple[int, int]:
        start, end = self.tick_starts(real, 2).tolist()
        return start, end

    def tick_starts(self, first: int, count: int) -> np.ndarray:
        first_tick = self.tick(to_wall(self.zone, np.array([first])))
        ticks = first_tick + np.arange(count)
        return to_real(self.zone, self.tick_wall(ticks))

    def number(self, real: np.ndarray) -> np.ndarray:
        # Whatever the zone, a day after a micro-batch's start lies within it.
        return self.tick(real + DAY) - self.tick(np.array(EARLIEST))

    def start_of_number(self, number: int) -> int:
        tick = number + self.tick(np.array([EARLIEST]))
        return int(to_real(self.zone, self.tick_wall(tick))[0])

    def _months_since_origin(self, wall: np.ndarray) -> np.ndarray:
        return month_of(wall) - month_of(np.array(self.origin))

    def _wall_after(self, months: np.ndarray) -> np.ndarray:
        return month_start(months + month_of(np.array(self.origin)))
