"""The backtest's sums, and the recent forecasts that the report draws."""

import numpy as np

from fourier_beam.models.forecasting.candidates import CANDIDATES, SHARED
from fourier_beam.models.forecasting.fused.arrays import (
    FIRST,
    FIRST_QUANTILE,
    LAST_QUANTILE,
    MEAN,
    History,
    Record,
    SeriesScores,
)
from fourier_beam.models.forecasting.fused.view import at_tick
from fourier_beam.models.runtime.jit import helper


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
def add_baseline(score: Record, baseline: float, label: float) -> None:
    score.baseline_squared += (label - baseline) ** 2
    score.baseline_absolute += abs(label - baseline)


@helper
def add_rivals(rivals: Record, details: Record, last_season: float, label: float) -> None:
    """An event that an earlier release predicted has no details, and only last season's label."""
    for rival in range(CANDIDATES):
        forecast = details.centres[rival] if details.size and rival != SHARED else last_season
        rivals.squared[rival] += (label - forecast) ** 2
        rivals.absolute[rival] += abs(label - forecast)


@helper
def add_to_trace(scores: SeriesScores, tick: int, values: np.ndarray, label: float) -> None:
    trace = scores.trace
    newest = scores.traced_until[0]
    if tick <= newest - len(trace):
        return
    for skipped_tick in range(max(newest + 1, tick - len(trace)), tick):
        _set_point(at_tick(trace, skipped_tick), np.nan, np.nan, np.nan, np.nan)
    point = at_tick(trace, tick)
    _set_point(point, label, values[MEAN], values[FIRST_QUANTILE], values[LAST_QUANTILE])
    scores.traced_until[0] = max(newest, tick)


@helper
def _set_point(point: Record, label: float, mean: float, low: float, high: float) -> None:
    point.label = label
    point.mean = mean
    point.low = low
    point.high = high
