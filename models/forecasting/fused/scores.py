"""The backtest's sums, and the recent forecasts that the report draws."""

import numpy as np

from fourier_beam.models.forecasting.fused.arrays import (
    FIRST,
    FIRST_QUANTILE,
    LAST_QUANTILE,
    MEAN,
    History,
    Record,
)
from fourier_beam.models.forecasting.fused.view import at_tick
from fourier_beam.models.runtime.jit import helper

TRACED_SERIES = 8  # The recent forecasts of so many first series of a key are kept.


@helper
def has_baseline(history: History, origin: int) -> bool:
    """A forecast is scored once its series has had a whole season, to compare it with."""
    return origin - history.span[FIRST] + 1 >= history.lengths.season


@helper
def add_score(
    score: Record, levels: np.ndarray, values: np.ndarray, last_season: float, label: float
) -> None:
    score.labels += 1
    score.size += abs(label)
    score.squared += (label - values[MEAN]) ** 2
    score.absolute += abs(label - values[MEAN])
    score.naive_squared += (label - last_season) ** 2
    score.naive_absolute += abs(label - last_season)
    for k in range(len(levels)):
        excess = values[FIRST_QUANTILE + k] - label
        slope = 1 - levels[k] if excess > 0 else -levels[k]
        score.pinball += slope * excess / len(levels)
    if values[FIRST_QUANTILE] <= label <= values[LAST_QUANTILE]:
        score.covered += 1
    score.width += values[LAST_QUANTILE] - values[FIRST_QUANTILE]


@helper
def add_to_trace(trace: np.ndarray, tick: int, values: np.ndarray, label: float) -> None:
    point = at_tick(trace, tick)
    point.tick = tick
    point.label = label
    point.mean = values[MEAN]
    point.low = values[FIRST_QUANTILE]
    point.high = values[LAST_QUANTILE]
