"""The running mean, variance and range of a key's labels or losses, and what lies far from them."""

import numpy as np

from fourier_beam.models.runtime.jit import helper
from fourier_beam.operators.learning.guard.records import Spread

_FEWEST_VALUES = 30  # Until a spread has had these, it finds no value odd.
_MOST_VALUES = 100_000  # From here on, old values fade.
_CLIP_DEVIATIONS = 4.0


@helper
def add_value(spread: Spread, value: float) -> None:
    if spread.count == 0:
        spread.lowest = value
        spread.highest = value
    else:
        spread.lowest = min(spread.lowest, value)
        spread.highest = max(spread.highest, value)
    spread.count = min(spread.count + 1, _MOST_VALUES)
    share = 1 / spread.count
    gap = value - spread.mean
    spread.mean += gap * share
    spread.variance = (1 - share) * (spread.variance + gap * gap * share)


@helper
def clipped(spread: Spread, value: float) -> float:
    """The value, pulled in so that no single one can raise an alarm about a mean."""
    if spread.count < _FEWEST_VALUES or spread.variance == 0:
        return value
    reach = _CLIP_DEVIATIONS * np.sqrt(spread.variance)
    return min(max(value, spread.mean - reach), spread.mean + reach)


@helper
def is_outside(spread: Spread, value: float, ranges: float) -> bool:
    """If values have run from 0 to 10 and `ranges` is 3, those below −30 or above 40 are."""
    reach = ranges * (spread.highest - spread.lowest)
    is_inside = spread.lowest - reach <= value <= spread.highest + reach
    return spread.count >= _FEWEST_VALUES and reach > 0 and not is_inside
