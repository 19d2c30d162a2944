"""The difference of two mean losses, and a 95% interval for it that holds on bursty streams.

Events that are close in time share a user, a request, the weather and each model's passing errors,
so they are not independent. The interval is by batch means: the events are cut into a few stretches
of time, and each stretch counts as one draw. How long errors last is not known, so this is done for
several numbers of stretches, and the widest interval is taken.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy.special import stdtrit

STRETCHES = (5, 10, 20)
_UPPER_QUANTILE = 0.975  # Of a two-sided interval of 95%.
_CELLS = 2_000


class Difference(NamedTuple):
    losses: tuple[float, float]  # Each run's weighted mean.
    # Of the first loss minus the second. None if the events have too few different times.
    interval: tuple[float, float] | None


class LossSums:
    """Sums of losses in cells of time that have about as many events each.

    It is given `events` of them in time order, in any number of calls. Those with one time are
    always in one cell.
    """

    def __init__(self, events: int) -> None:
        self._events = events
        self._counts = np.zeros(_CELLS)
        self._weights = np.zeros(_CELLS)
        self._losses = np.zeros((2, _CELLS))
        self._added = 0
        self._last_cell = 0
        self.first_time = 0
        self.last_time = 0

    def add(self, time: np.ndarray, weight: np.ndarray, losses: np.ndarray) -> None:
        """`losses` is [2, B], for the first run and the second."""
        first_of_its_time = self._added + np.searchsorted(time, time)
        cells = first_of_its_time * _CELLS // self._events
        if self._added:
            cells[time == self.last_time] = self._last_cell
        else:
            self.first_time = int(time[0])
        self._counts += np.bincount(cells, minlength=_CELLS)
        self._weights += np.bincount(cells, weight, _CELLS)
        for run, of_run in enumerate(losses):
            self._losses[run] += np.bincount(cells, weight * of_run, _CELLS)
        self._added += len(time)
        self._last_cell = int(cells[-1])
        self.last_time = int(time[-1])

    @property
    def weight(self) -> float:
        return float(self._weights.sum())

    def difference(self) -> Difference:
        first, second = (self._losses.sum(axis=1) / self.weight).tolist()
        difference = first - second
        # A mean is a ratio of sums, so its error is that of these residuals, which add up to zero.
        residuals = self._losses[0] - self._losses[1] - difference * self._weights
        has_weight = self._weights > 0
        if np.count_nonzero(has_weight) < min(STRETCHES):
            return Difference((first, second), None)
        margin = max(
            _margin(residuals[has_weight], self._weights[has_weight], count) for count in STRETCHES
        )
        return Difference((first, second), (difference - margin, difference + margin))


def _margin(residuals: np.ndarray, weights: np.ndarray, most_stretches: int) -> float:
    """Half the width of the interval, if so many stretches of cells are independent."""
    stretches = np.array_split(np.arange(len(weights)), min(most_stretches, len(weights)))
    shares = np.array([weights[cells].sum() for cells in stretches]) / weights.sum()
    errors = np.array([residuals[cells].sum() for cells in stretches]) / weights.sum()
    # A burst may give one stretch much of the weight. That stretch pulls the mean towards itself,
    # which hides its own error, and leaves fewer draws that count.
    others = np.maximum(1 - shares, np.finfo(float).eps)
    standard_error = math.hypot(*(errors / np.sqrt(others)))
    draws = 1 / np.square(shares).sum()
    return float(stdtrit(max(draws - 1, 1), _UPPER_QUANTILE) * standard_error)
