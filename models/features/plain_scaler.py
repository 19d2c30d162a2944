"""Running scales of features, labels and weights. They move only when labels are learned."""

import numpy as np

from fourier_beam.models.features.batch import Steps
from fourier_beam.models.runtime.jit import compiled, helper
from fourier_beam.models.state import Role, State

# A scaled feature goes no further than this many standard deviations.
CLIP = 4.0


@helper
def _observe(moments: np.ndarray, slot: int, column: int, value: float) -> None:
    """Welford's update of (count, mean, variance), where one value at most doubles the variance.

    So a wild value does little harm, yet a heavy tail is measured in full once the count is large.
    """
    if np.isnan(value):
        return
    count, mean = moments[slot, column, 0], moments[slot, column, 1]
    variance = moments[slot, column, 2]
    gap, most = value - mean, max(count, 64.0) * variance
    if count >= 8 and 0 < most < gap * gap:
        gap = np.copysign(np.sqrt(most), gap)
    share = 1 / (count + 1)
    moments[slot, column, 0] = count + 1
    moments[slot, column, 1] = mean + gap * share
    moments[slot, column, 2] = (1 - share) * (variance + gap * gap * share)


@compiled
def _features(steps: Steps, event: np.ndarray, raw: np.ndarray, moments: np.ndarray) -> np.ndarray:
    columns = moments.shape[1]
    inputs = np.zeros((len(event), 1 + 2 * columns), np.float32)
    inverse = np.empty(columns)
    for step in range(len(steps.slot)):
        slot, start, end = steps.slot[step], steps.start[step], steps.end[step]
        for example in range(start, end if steps.is_update[step] else start):
            for column in range(columns):
                _observe(moments, slot, column, raw[event[example], column])
        for column in range(columns):
            variance = moments[slot, column, 2]
            inverse[column] = 1 / np.sqrt(variance) if variance > 0 else 0.0
        for example in range(start, end):
            inputs[example, 0] = 1
            for column in range(columns):
                value = raw[event[example], column]
                if np.isnan(value):
                    inputs[example, 2 + 2 * column] = 1
                else:
                    score = (value - moments[slot, column, 1]) * inverse[column]
                    inputs[example, 1 + 2 * column] = min(max(score, -CLIP), CLIP)
    return inputs


@compiled
def _moments(steps: Steps, values: np.ndarray, moments: np.ndarray) -> np.ndarray:
    found = np.empty((3, len(values)))
    for step in range(len(steps.slot)):
        slot, start, end = steps.slot[step], steps.start[step], steps.end[step]
        for example in range(start, end if steps.is_update[step] else start):
            _observe(moments, slot, 0, values[example])
        deviation = np.sqrt(moments[slot, 0, 2])
        for example in range(start, end):
            found[0, example], found[1, example] = moments[slot, 0, 0], moments[slot, 0, 1]
            found[2, example] = deviation
    return found


class Scaler:
    """Means and variances of some columns, per key. Both back ends share it."""

    def __init__(self, state: State, name: str, columns: int = 1) -> None:
        self._state, self._name = state, f"{name}/moments"
        state.declare(self._name, "slot", Role.STATISTIC, np.zeros((columns, 3)))

    def inputs(self, steps: Steps, event: np.ndarray, raw: np.ndarray) -> np.ndarray:
        """Per example: a one, then each feature's clipped z-score and its missing flag."""
        return _features(steps, event, raw, self._state[self._name])

    def moments(self, steps: Steps, values: np.ndarray) -> np.ndarray:
        """The count, mean and standard deviation of one column, as they stand at each example."""
        return _moments(steps, values, self._state[self._name])
