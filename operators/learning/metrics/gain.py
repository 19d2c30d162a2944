"""The verdict: does the model with time beat the same learner without it?"""

from typing import Any

import numpy as np
from scipy.special import stdtrit

_MOST_STRETCHES = 20
_FEWEST_STRETCHES = 5
_UPPER_QUANTILE = 0.975  # Of a two-sided interval of 95%.
# Harmonics also give a learner more ways to follow drift. Gains below this come without any cycle.
_SMALLEST_GAIN = 0.002


def periodic_gain(with_time: np.ndarray, without: np.ndarray) -> dict[str, Any]:
    """The share of the loss that time saves, with an interval and a verdict.

    The arguments are the two models' losses, summed over each block of cycles in time order.

    Neighbouring events share weather, outages and the model's own errors, so they are not
    independent. The interval is by batch means: long stretches of time count as one draw each.
    """
    has_labels = without > 0
    with_time = with_time[has_labels]
    without = without[has_labels]
    stretches = min(_MOST_STRETCHES, len(without))
    if not stretches:
        return {"verdict": "no evidence", "gain": None, "interval": None}
    gain = float(1 - with_time.sum() / without.sum())
    if stretches < _FEWEST_STRETCHES:
        return {"verdict": "no evidence", "gain": gain, "interval": None}

    # The gain is a ratio of sums, so its error is that of these residuals, which add up to zero.
    residuals = (1 - gain) * without - with_time
    by_stretch = np.array([part.sum() for part in np.array_split(residuals, stretches)])
    student_t = stdtrit(stretches - 1, _UPPER_QUANTILE)
    margin = float(student_t * by_stretch.std(ddof=1) * np.sqrt(stretches) / without.sum())

    verdict = "no evidence"
    if abs(gain) - margin > _SMALLEST_GAIN:
        verdict = "helps" if gain > 0 else "hurts"
    return {"verdict": verdict, "gain": gain, "interval": [gain - margin, gain + margin]}
