"""Running scales that set wild values aside, and forget the bad ones that get through.

A value is wild if it lies over three times the known range beyond that range. An error code is one
value, and a real jump is many, so wild values are believed once eight different ones have come, or
once they have come in three cycles. What is believed, like the start of a stream, is on trial for
eight cycles: if one of those has under an eighth of the deviation, its scale takes over.
"""

from typing import NamedTuple

import numpy as np

from fourier_beam.models.features.batch import Steps
from fourier_beam.models.features.plain_scaler import CLIP
from fourier_beam.models.runtime.jit import compiled, helper
from fourier_beam.models.state import Role, State

# The columns of the state. The first five come again from RECENT on, for the present cycle alone.
COUNT, MEAN, VARIANCE, LOW, HIGH, RECENT = range(6)
CYCLE, CYCLES, TRIAL, WILD, WILD_CYCLES, KINDS, LAST, LAST_BUT_ONE, SET_ASIDE = range(10, 19)
_REACH, _ENOUGH_KINDS, _ENOUGH_CYCLES, _TRIAL_CYCLES, _NARROWER = 3.0, 8, 2.5, 8, 8.0
# A value so many ranges away is believed for its persistence only if most values are wild.
_FAR = 1000.0
_FEWEST = 16  # Values. A cycle with fewer is joined to the next.
_MEMORY, _WILD_MEMORY = 1 - 1 / 256, 0.95  # For each cycle.


class Scales(NamedTuple):
    """As they stand at each example."""

    count: np.ndarray  # type: ignore[assignment]
    mean: np.ndarray
    deviation: np.ndarray
    low: np.ndarray
    high: np.ndarray
    is_wild: np.ndarray


@helper
def _width(own: np.ndarray) -> float:
    return own[HIGH] - own[LOW] if own[HIGH] > own[LOW] else abs(own[HIGH])


@helper
def _bounds(own: np.ndarray) -> tuple[float, float]:
    reach = _REACH * _width(own)
    if not (own[CYCLES] > 0 and reach > 0):
        reach = np.inf
    return own[LOW] - reach, own[HIGH] + reach


@helper
def _add(own: np.ndarray, at: int, value: float) -> None:
    """Welford's update."""
    count, gap = own[at + COUNT], value - own[at + MEAN]
    share = 1 / (count + 1)
    own[at + COUNT], own[at + MEAN] = count + 1, own[at + MEAN] + gap * share
    own[at + VARIANCE] = (1 - share) * (own[at + VARIANCE] + gap * gap * share)
    own[at + LOW] = min(own[at + LOW], value) if count else value
    own[at + HIGH] = max(own[at + HIGH], value) if count else value


@helper
def _close_cycle(own: np.ndarray) -> None:
    recent = own[RECENT + VARIANCE]
    if not recent:
        recent = own[RECENT + MEAN] ** 2
    on_trial = own[CYCLES] <= own[TRIAL] + _TRIAL_CYCLES and own[RECENT + COUNT] >= _FEWEST
    if on_trial and 0 < _NARROWER**2 * recent < own[VARIANCE]:
        for column in range(RECENT):
            own[column] = own[RECENT + column]
    own[WILD_CYCLES] = own[WILD_CYCLES] * _WILD_MEMORY + (own[WILD] > 0)
    own[KINDS] *= _WILD_MEMORY
    own[COUNT] *= _MEMORY
    own[CYCLES] += 1
    own[WILD] = own[RECENT + COUNT] = own[RECENT + MEAN] = own[RECENT + VARIANCE] = 0


@helper
def _believes(own: np.ndarray, value: float) -> bool:
    """Note a wild value."""
    own[WILD] += 1
    if value != own[LAST] and value != own[LAST_BUT_ONE]:
        own[KINDS], own[LAST], own[LAST_BUT_ONE] = own[KINDS] + 1, value, own[LAST]
    near = abs(value - own[MEAN]) < _FAR * _width(own)
    persists = own[WILD_CYCLES] + 1 > _ENOUGH_CYCLES
    prevails = own[WILD] > max(own[RECENT + COUNT], _FEWEST / 2)
    return (persists | (own[KINDS] >= _ENOUGH_KINDS)) & (near | prevails)


@helper
def _observe(own: np.ndarray, cycle: int, values: np.ndarray, event: np.ndarray) -> None:
    """Take in the values of one update."""
    if cycle != own[CYCLE] and own[RECENT + COUNT] + own[WILD] >= _FEWEST:
        _close_cycle(own)
    own[CYCLE] = cycle
    low, high = _bounds(own)
    for i in range(len(event)):
        value = values[event[i]]
        if np.isnan(value):
            continue
        if not low <= value <= high:
            if not _believes(own, value):
                own[SET_ASIDE] += 1
                continue
            own[TRIAL], own[KINDS], own[WILD_CYCLES], own[WILD] = own[CYCLES], 0, 0, 0
            low, high = -np.inf, np.inf
        elif value and not _width(own):  # After nothing but zeros, any value may be a bad one.
            own[TRIAL] = own[CYCLES]
        _add(own, 0, value)
        _add(own, RECENT, value)


@compiled
def scaled_features(
    steps: Steps, cycles: np.ndarray, event: np.ndarray, raw: np.ndarray, state: np.ndarray
) -> np.ndarray:
    inputs = np.zeros((len(event), 1 + 2 * state.shape[1]), np.float32)
    inputs[:, 0] = 1
    for step in range(len(steps.slot)):
        start, end = steps.start[step], steps.end[step]
        for column in range(state.shape[1]):
            own = state[steps.slot[step], column]
            if steps.is_update[step]:
                _observe(own, cycles[step], raw[:, column], event[start:end])
            (low, high), mean = _bounds(own), own[MEAN]
            inverse = 1 / np.sqrt(own[VARIANCE]) if own[VARIANCE] > 0 else 0.0
            for example in range(start, end):
                value = raw[event[example], column]
                if low <= value <= high:
                    score = (value - mean) * inverse
                    inputs[example, 1 + 2 * column] = min(max(score, -CLIP), CLIP)
                else:
                    inputs[example, 2 + 2 * column] = 1
    return inputs


@compiled
def _scales(steps: Steps, cycles: np.ndarray, values: np.ndarray, state: np.ndarray) -> np.ndarray:
    found, examples = np.zeros((6, len(values))), np.arange(len(values))
    for step in range(len(steps.slot)):
        own, start, end = state[steps.slot[step], 0], steps.start[step], steps.end[step]
        if steps.is_update[step]:
            _observe(own, cycles[step], values, examples[start:end])
        (low, high), deviation = _bounds(own), np.sqrt(own[VARIANCE])
        for i in range(start, end):
            found[0, i], found[1, i], found[2, i] = own[COUNT], own[MEAN], deviation
            found[3, i], found[4, i] = own[LOW], own[HIGH]
            found[5, i] = values[i] < low or values[i] > high
    return found


class RobustScaler:
    """Means, variances and ranges of some columns, per key. `cycles` has one for each step."""

    def __init__(self, state: State, name: str, columns: int = 1) -> None:
        self._state, self._name = state, f"{name}/scales"
        state.declare(self._name, "slot", Role.STATISTIC, np.zeros((columns, SET_ASIDE + 1)))

    def inputs(
        self, steps: Steps, cycles: np.ndarray, event: np.ndarray, raw: np.ndarray
    ) -> np.ndarray:
        """Per example: a one, then each feature's clipped z-score and a flag if missing or wild."""
        return scaled_features(steps, cycles, event, raw, self._state[self._name])

    def scales(self, steps: Steps, cycles: np.ndarray, values: np.ndarray) -> Scales:
        *figures, is_wild = _scales(steps, cycles, values, self._state[self._name])
        return Scales(*figures, is_wild > 0)  # type: ignore[call-arg]

    def set_aside(self) -> np.ndarray:
        """For each column, the number of wild values that were not learned."""
        return self._state[self._name][:, :, SET_ASIDE].sum(axis=0).astype(int)
