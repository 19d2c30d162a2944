"""The main model's last four weeks, hour by hour: fine enough to show one bad hour."""

from typing import NamedTuple

import numpy as np

from fourier_beam.models.cycles.clock import BEFORE_ALL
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


class Hours:
    """A ring of sums, in which hour n has the place n modulo KEPT_HOURS.

    An "hour" lasts `length` microseconds. That is a 24th of the cycle if the cycle is under a day,
    and never less than a micro-batch.
    """

    def __init__(self, spec: Problem, state: State) -> None:
        self._state = state
        self.length = max(min(spec.cycle_length // _HOURS_IN_CYCLE, HOUR), spec.width)
        numbers = np.full(KEPT_HOURS, BEFORE_ALL)
        sums = np.zeros((KEPT_HOURS, len(BRIEF)))
        state.declare("scores/hour_numbers", "shard", Role.STREAM, numbers, optional=True)
        state.declare("scores/hours", "shard", Role.STREAM, sums, optional=True)

    def add(self, times: np.ndarray, terms: np.ndarray) -> None:
        """`terms` are [terms, B]."""
        ring = self._ring()
        _add_to_ring(ring.numbers, ring.sums, times // self.length, terms, BRIEF)

    def read(self) -> HourSums:
        """The hours that have had events, in no order."""
        ring = self._ring()
        is_used = ring.numbers != BEFORE_ALL
        return HourSums(ring.numbers[is_used], ring.sums[is_used])

    def _ring(self) -> HourSums:
        return HourSums(self._state["scores/hour_numbers"][0], self._state["scores/hours"][0])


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
