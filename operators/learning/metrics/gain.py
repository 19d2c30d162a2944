"""Does one series of predictions beat another? The share of the loss saved, and a verdict."""

from typing import Any

import numpy as np
from scipy.special import stdtrit

_MOST_STRETCHES = 20
_FEWEST_STRETCHES = 5
_UPPER_QUANTILE = 0.975  # Of a two-sided interval of 95%.
# Harmonics also give a learner more ways to follow drift. Gains below this come without any cycle.
_SMALLEST_PERIODIC_GAIN = 0.002
NO_EVIDENCE = "no evidence"


def periodic_gain(with_time: np.ndarray, without: np.ndarray) -> dict[str, Any]:
    """As `gain_over`, for a model and the same learner without time. Time "helps" or "hurts"."""
    gain = gain_over(with_time, without, smallest=_SMALLEST_PERIODIC_GAIN)
    verdicts = {"better": "helps", "worse": "hurts", NO_EVIDENCE: NO_EVIDENCE}
    return gain | {"verdict": verdicts[gain["verdict"]]}


def gain_over(ours: np.ndarray, theirs: np.ndarray, smallest: float = 0.0) -> dict[str, Any]:
    """The share of their loss that ours saves, its `interval`, and if ours is "better" or "worse".

    The arguments are the two losses, summed over each block of time, in order. A verdict needs an
    interval that is further from zero than `smallest`.

    Neighbouring events share weather, outages and the model's own errors, so they are not
    independent. Instead, long stretches of time count as one draw each.
    """
    has_loss = (ours > 0) | (theirs > 0)
    ours = ours[has_loss]
    theirs = theirs[has_loss]
    if not theirs.any():  # There is no share of nothing.
        return {"verdict": "worse" if ours.any() else NO_EVIDENCE, "gain": None, "interval": None}
    gain = float(1 - ours.sum() / theirs.sum())
    margin = _margin(ours, theirs)
    if margin is None:
        return {"verdict": NO_EVIDENCE, "gain": gain, "interval": None}

    verdict = NO_EVIDENCE
    if abs(gain) - margin > smallest:
        verdict = "better" if gain > 0 else "worse"
    interval = [gain - margin, min(gain + margin, 1.0)]  # No loss is below zero.
    return {"verdict": verdict, "gain": gain, "interval": interval}


def _margin(ours: np.ndarray, theirs: np.ndarray) -> float | None:
    """Half the interval's width, by the jackknife: how the gain moves if a stretch is left out.

    So a gain that rests on one stretch, such as that of one huge label, gets a wide interval.
    """
    stretches = min(_MOST_STRETCHES, len(theirs))
    if stretches < _FEWEST_STRETCHES:
        return None
    ours_without_each = _sums_without_each(ours, stretches)
    theirs_without_each = _sums_without_each(theirs, stretches)
    if not theirs_without_each.all():
        return None
    standard_error = (ours_without_each / theirs_without_each).std() * np.sqrt(stretches - 1)
    return float(stdtrit(stretches - 1, _UPPER_QUANTILE) * standard_error)


def _sums_without_each(losses: np.ndarray, stretches: int) -> np.ndarray:
    by_stretch = np.array([part.sum() for part in np.array_split(losses, stretches)])
    return (1 - np.eye(stretches)) @ by_stretch
