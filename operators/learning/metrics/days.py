"""A forecaster's sums by the week of the year, and by holidays and the days around them."""

import numpy as np

from fourier_beam.models.cycles.calendar import days_at, phase_in
from fourier_beam.models.cycles.durations import YEAR
from fourier_beam.models.settings import LAST_SEASON, Problem
from fourier_beam.models.state import Role, State
from fourier_beam.operators.learning.metrics.scored import Scored

WEEKS = 52
KINDS = ("ordinary day", "holiday", "eve of a holiday", "day after one")
_ORDINARY, _HOLIDAY, _EVE, _DAY_AFTER = range(len(KINDS))
# The rows of the sums: the count of labels, their sum, the sum of their forecasts, and the sum of
# the labels a season earlier.
_ROWS = 4
LABELS, OBSERVED, FORECAST, EARLIER = range(_ROWS)


class Days:
    """Keeps `scores/by_week` [rows, WEEKS] and `scores/by_day` [rows, KINDS]."""

    def __init__(self, spec: Problem, state: State) -> None:
        self._spec = spec
        self._state = state
        state.declare("scores/by_week", "shard", Role.STREAM, np.zeros((_ROWS, WEEKS)))
        state.declare("scores/by_day", "shard", Role.STREAM, np.zeros((_ROWS, len(KINDS))))

    def add(self, scored: Scored, is_labelled: np.ndarray) -> None:
        # Many series share each time, so the calendar is read once for each.
        walls, wall_of_label = np.unique(scored.wall[is_labelled], return_inverse=True)
        weeks = (phase_in(YEAR, walls) * WEEKS).astype(int)
        days = days_at(self._spec.holidays, walls)
        kinds = np.select(
            [days.is_holiday > 0, days.is_eve > 0, days.is_after > 0],
            [_HOLIDAY, _EVE, _DAY_AFTER],
            default=_ORDINARY,
        )
        addends = {
            LABELS: 1.0,
            OBSERVED: scored.label[is_labelled],
            FORECAST: scored.values[self._spec.model][is_labelled, 0],
            EARLIER: scored.values[LAST_SEASON][is_labelled, 0],
        }
        for row, addend in addends.items():
            np.add.at(self._state["scores/by_week"][0, row], weeks[wall_of_label], addend)
            np.add.at(self._state["scores/by_day"][0, row], kinds[wall_of_label], addend)
