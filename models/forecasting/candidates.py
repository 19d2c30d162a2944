"""The candidates that a series weighs: the shared model, and a few simple forecasts of its own.

The simple forecasts work on labels without the features' effect, and leave out holidays and labels
that are not believed. Their state is part of the series' Summary.

Both forms of the forecaster call the functions here, so each must be one that Numba can compile on
its own: it calls no other, and reaches the fields of a summary or an entry as attributes.
"""

from typing import Any

import numpy as np

from fourier_beam.models.forecasting import tuning

# As summary.json and the report name them. A "day" is the shorter cycle of TickLengths.
NAMES = (
    "shared model",
    "last value",
    "recent mean",
    "long mean",
    "damped trend",
    "seasonal trend",
    "last season",
    "last season plus growth",
    "last day",
    "last day plus growth",
)
CANDIDATES = len(NAMES)
(
    SHARED,
    LAST_VALUE,
    RECENT_MEAN,
    LONG_MEAN,
    TREND,
    SEASONAL_TREND,
    LAST_SEASON,
    LAST_SEASON_GROWN,
    LAST_DAY,
    LAST_DAY_GROWN,
) = range(CANDIDATES)
FIRST_SIMPLE = SHARED + 1

Fields = Any  # A Summary or a TickEntry of history.py, or the record that stands for it.


def seasonal_factor(seen: float, shape: float) -> float:
    """A phase's share of the level, from the fields of its newest entry."""
    return float(shape) if seen > 0 and shape > tuning.LEAST_SEASONAL_FACTOR else 1.0


def start(summary: Fields, label: float, factor: float) -> None:
    """Before a series' first label. `factor` is the seasonal one of its phase."""
    summary.last_value = label
    summary.recent_mean = label
    summary.long_mean = label
    summary.zero_share = 0
    summary.trend_level = label
    summary.trend = 0
    summary.adjusted_level = label / factor
    summary.adjusted_trend = 0
    summary.season_growth = 0
    summary.day_growth = 0


def update_means(summary: Fields, entry: Fields, trust: float) -> None:
    """Count the label of an entry, and move the means by it."""
    label = float(entry.clean)
    summary.simple_labels = min(summary.simple_labels + trust, tuning.MOST_SIMPLE_LABELS)
    even_rate = trust / summary.simple_labels  # It gives the plain mean of the first few labels.
    recent_rate = max(even_rate, trust * tuning.RECENT_MEAN_RATE)
    long_rate = max(even_rate, trust * tuning.LONG_MEAN_RATE)
    summary.last_value += trust * (label - summary.last_value)
    summary.recent_mean += recent_rate * (label - summary.recent_mean)
    summary.long_mean += long_rate * (label - summary.long_mean)
    zero_rate = trust * max(
        1 / (summary.simple_labels + tuning.BUSY_PRIOR_LABELS), tuning.LONG_MEAN_RATE
    )
    summary.zero_share += zero_rate * ((entry.label == 0) - summary.zero_share)


def holt_step(level: float, trend: float, label: float, rate: float) -> tuple[float, float]:
    """The level and the trend after one more label, by Holt's method with a damped trend."""
    kept_trend = tuning.TREND_DAMPING * trend
    step = rate * (label - level - kept_trend)
    return level + kept_trend + step, kept_trend + tuning.TREND_RATE * step


def grown(growth: float, change: float, changes_seen: float, trust: float) -> float:
    """The fading mean of the change over one period, after one more such change."""
    rate = trust * max(tuning.GROWTH_RATE, 1 / max(changes_seen, 1))
    return growth + rate * (change - growth)


def write_levels(centres: np.ndarray, summary: Fields, factor: float, lead: int) -> None:
    """The forecasts that need only the summary. `factor` is the seasonal one of their tick."""
    damping = tuning.TREND_DAMPING
    trend_ticks = damping * (1 - damping**lead) / (1 - damping)
    centres[LAST_VALUE] = summary.last_value
    centres[RECENT_MEAN] = summary.recent_mean
    centres[LONG_MEAN] = summary.long_mean
    centres[TREND] = summary.trend_level + trend_ticks * summary.trend
    adjusted = summary.adjusted_level + trend_ticks * summary.adjusted_trend
    centres[SEASONAL_TREND] = factor * adjusted


def busy_share(zero_share: float) -> float:
    """An item that sells on one day in fifty then sells fifty times its level, and that is normal.

    So every limit on outliers is divided by this.
    """
    return max(1 - zero_share, tuning.LEAST_BUSY_SHARE)


def zero_vote(zero_share: float) -> float:
    """The share of the candidates that makes a quantile zero."""
    return tuning.SPARSE_ZERO_VOTE if zero_share > tuning.MOSTLY_ZERO else tuning.ZERO_VOTE


def sparse_quantile(mean: float, zero_share: float, level: float) -> float:
    """Of labels that are zero so often, and otherwise have an exponential distribution."""
    if level <= zero_share:
        return 0.0
    above_zero = 1 - zero_share
    return -mean / above_zero * np.log(1 - (level - zero_share) / above_zero)
