"""The last four weeks, hour by hour: fine enough to show one bad hour."""

from typing import NamedTuple

import numpy as np

from fourier_beam.models.cycles.clock import BEFORE_ALL, to_real, to_wall
from fourier_beam.models.cycles.durations import HOUR
from fourier_beam.models.runtime.jit import compiled
from fourier_beam.models.settings import Problem
from fourier_beam.models.state import Role, State
from fourier_beam.operators.learning.metrics.scored import BRIEF

_HOURS_IN_CYCLE = 24
KEPT_HOURS = 28 * _HOURS_IN_CYCLE


class HourSums(NamedTuple):
    numbers: np.ndarray  # [hours]: each counted from 1970, or BEFORE_ALL for an unused place.
    sums: np.ndarray  # [hours, BRIEF]


class HourScale:
    """Numbers the "hours" by which recent scores are kept.

    Such an hour is a 24th of a cycle that is under a day, and never less than a micro-batch.
    """

    def __init__(self, spec: Problem) -> None:
        self._length = max(min(spec.cycle_length // _HOURS_IN_CYCLE, HOUR), spec.width)
        self._month_clock = spec.clock if spec.months else None

    def numbers(self, times: np.ndarray) -> np.ndarray:
        if clock := self._month_clock:
            return clock.tick(to_wall(clock.zone, times))
        return times // self._length

    def starts(self, numbers: np.ndarray) -> np.ndarray:
        if clock := self._month_clock:
            return to_real(clock.zone, clock.tick_wall(numbers))
        return numbers * self._length


class Hours:
    """A ring of sums, in which hour n has the place n modulo KEPT_HOURS.

    `prefix` begins the names of the arrays.
    """

    def __init__(self, spec: Problem, state: State, prefix: str = "scores/") -> None:
        self._state = state
        self.scale = HourScale(spec)
        self._names = [f"{prefix}hour_numbers", f"{prefix}hours"]
        blanks = HourSums(
            numbers=np.full(KEPT_HOURS, BEFORE_ALL), sums=np.zeros((KEPT_HOURS, len(BRIEF)))
        )
        for name, blank in zip(self._names, blanks, strict=True):
            state.declare(name, "shard", Role.STREAM, blank, optional=True)

    def add(self, times: np.ndarray, terms: np.ndarray) -> None:
        """`terms` are [terms, B]."""
        ring = self._ring()
        _add_to_ring(ring.numbers, ring.sums, self.scale.numbers(times), terms, BRIEF)

    def read(self) -> HourSums:
        """The hours that have had events, in no order."""
        ring = self._ring()
        is_used = ring.numbers != BEFORE_ALL
        return HourSums(ring.numbers[is_used], ring.sums[is_used])

    def _ring(self) -> HourSums:
        return HourSums(*(self._state[name][0] for name in self._names))


@compiled
def _add_to_ring(
    ring_numbers: np.ndarray,
    ring_sums: np.ndarray,
    hours: np.ndarray,
    terms: np.ndarray,
    kept_terms: np.ndarray,
) -> None:
    """A newer hour takes over its place. An event whose hour has lost its place is left out."""
    hour = BEFORE_ALL
    place = 0
    for i in range(len(hours)):
        if hours[i] != hour:
            hour = hours[i]
            place = hour % KEPT_HOURS
            if hour > ring_numbers[place]:
                ring_numbers[place] = hour
                ring_sums[place] = 0
        if hour == ring_numbers[place]:
            for j in range(len(kept_terms)):
                ring_sums[place, j] += terms[kept_terms[j], i]
