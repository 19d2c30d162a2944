"""The main model's last four weeks, hour by hour: fine enough to show one bad hour."""

import numpy as np

from fourier_beam.models.cycles.clock import BEFORE_ALL
from fourier_beam.models.cycles.durations import HOUR
from fourier_beam.models.runtime.jit import compiled
from fourier_beam.models.settings import Problem
from fourier_beam.models.state import Role, State
from fourier_beam.operators.learning.metrics.scored import BRIEF

PLACES = 28 * 24


@compiled
def _add(
    numbers: np.ndarray, sums: np.ndarray, hours: np.ndarray, terms: np.ndarray, brief: np.ndarray
) -> None:
    hour, place = BEFORE_ALL, 0
    for i in range(len(hours)):
        if hours[i] != hour:
            hour, place = hours[i], hours[i] % PLACES
            if hour > numbers[place]:
                numbers[place], sums[place] = hour, 0
        if hour == numbers[place]:
            for term in range(len(brief)):
                sums[place, term] += terms[brief[term], i]


class Hours:
    """A ring of sums. Its step is shorter than an hour for a cycle under a day, and never shorter
    than a micro-batch.
    """

    def __init__(self, spec: Problem, state: State) -> None:
        self._state = state
        self.step = max(min(spec.cycle_length // 24, HOUR), spec.width)
        state.declare(
            "scores/hour_numbers", "shard", Role.STREAM, np.full(PLACES, BEFORE_ALL), optional=True
        )
        state.declare(
            "scores/hours", "shard", Role.STREAM, np.zeros((PLACES, len(BRIEF))), optional=True
        )

    def add(self, times: np.ndarray, terms: np.ndarray) -> None:
        ring = (self._state[f"scores/{name}"][0] for name in ("hour_numbers", "hours"))
        _add(*ring, times // self.step, terms, BRIEF)

    def read(self) -> tuple[np.ndarray, np.ndarray]:
        """Each step's number, counted from 1970, and its sums. They are in no order."""
        used = (numbers := self._state["scores/hour_numbers"][0]) != BEFORE_ALL
        return numbers[used], self._state["scores/hours"][0, used]
