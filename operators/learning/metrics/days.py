"""A forecaster's sums by the week of the year, and by holidays and the days around them."""

import numpy as np

from fourier_beam.models.cycles.calendar import days_at, phases
from fourier_beam.models.cycles.durations import YEAR
from fourier_beam.models.settings import LAST_SEASON, Problem
from fourier_beam.models.state import Role, State
from fourier_beam.operators.learning.metrics.scored import Scored

WEEKS = 52
KINDS = ("ordinary day", "holiday", "eve of a holiday", "day after one")
# The rows of the sums.
LABELS, OBSERVED, FORECAST, EARLIER = range(4)


class Days:
    def __init__(self, spec: Problem, state: State) -> None:
        self._spec, self._state = spec, state
        state.declare("scores/by_week", "shard", Role.STREAM, np.zeros((4, WEEKS)))
        state.declare("scores/by_day", "shard", Role.STREAM, np.zeros((4, len(KINDS))))

    def add(self, scored: Scored, labelled: np.ndarray) -> None:
        walls, rows = np.unique(scored.wall[labelled], return_inverse=True)
        days = days_at(self._spec.holidays, walls)
        places = {
            "by_week": (phases(walls, 0, (YEAR,))[:, 0] * WEEKS).astype(int),
            "by_day": np.select(list(np.array(days[:3], bool)), [1, 2, 3]),
        }
        means = (scored.values[name][labelled, 0] for name in (self._spec.model, LAST_SEASON))
        for row, values in enumerate((1.0, scored.label[labelled], *means)):
            for name, place in places.items():
                np.add.at(self._state[f"scores/{name}"][0, row], place[rows], values)
