"""The simple forecasts of ../candidates.py, on the rings of a series' history."""

import numpy as np

from fourier_beam.models.forecasting import candidates, tuning
from fourier_beam.models.forecasting.candidates import (
    LAST_DAY,
    LAST_DAY_GROWN,
    LAST_SEASON,
    LAST_SEASON_GROWN,
)
from fourier_beam.models.forecasting.fused.arrays import History
from fourier_beam.models.forecasting.fused.ticks import latest
from fourier_beam.models.forecasting.fused.view import View, at_tick
from fourier_beam.models.runtime.jit import helper, subroutine

busy_share = helper(candidates.busy_share)
_seasonal_factor = helper(candidates.seasonal_factor)
_start = helper(candidates.start)
_update_means = helper(candidates.update_means)
_holt_step = helper(candidates.holt_step)
_grown = helper(candidates.grown)
_write_levels = helper(candidates.write_levels)


@helper
def factor_at(history: History, view: View, tick: int) -> float:
    phase_tick = latest(tick, view.newest, history.lengths.season)
    phase = at_tick(history.entries, phase_tick)
    return _seasonal_factor(phase.seen, phase.shape) if phase_tick >= view.born else 1.0


@subroutine
def update(history: History, before: View, tick: int, trust: float) -> None:
    """Move their state by the believed label of a tick, before the means of its phase move."""
    lengths = history.lengths
    entry = at_tick(history.entries, tick)
    summary = at_tick(history.summaries, tick)
    label = np.float64(entry.clean)
    factor = factor_at(history, before, tick) if summary.labels else 1.0
    if not summary.simple_labels:
        _start(summary, label, factor)
    _update_means(summary, entry, trust)
    summary.trend_level, summary.trend = _holt_step(
        summary.trend_level, summary.trend, label, trust * tuning.TREND_LEVEL_RATE
    )
    adjusted_rate = trust * min(factor, 1.0) * tuning.ADJUSTED_LEVEL_RATE
    summary.adjusted_level, summary.adjusted_trend = _holt_step(
        summary.adjusted_level, summary.adjusted_trend, label / factor, adjusted_rate
    )

    day_ago = at_tick(history.entries, tick - lengths.day)
    if day_ago.seen and summary.age > lengths.day:
        changes_seen = summary.simple_labels - lengths.day
        summary.day_growth = _grown(summary.day_growth, label - day_ago.newest, changes_seen, trust)
    if entry.seen:
        changes_seen = summary.simple_labels - lengths.season
        change = label - entry.newest
        summary.season_growth = _grown(summary.season_growth, change, changes_seen, trust)
        entry.newest += trust * change
    else:
        entry.newest = label


@helper
def write_forecasts(centres: np.ndarray, history: History, view: View, tick: int) -> None:
    """All the places of `centres` but that of the shared model."""
    lengths = history.lengths
    summary = at_tick(history.summaries, view.newest)
    lead = min(tick - view.newest, lengths.horizon)
    _write_levels(centres, summary, factor_at(history, view, tick), lead)
    periods = (
        (LAST_SEASON, LAST_SEASON_GROWN, lengths.season, summary.season_growth),
        (LAST_DAY, LAST_DAY_GROWN, lengths.day, summary.day_growth),
    )
    for repeated, grown, period, growth in periods:
        then = latest(tick, view.newest, period)
        entry = at_tick(history.entries, then)
        if then >= view.born and entry.seen:
            centres[repeated] = entry.newest
            centres[grown] = entry.newest + growth * np.ceil(lead / period)
        else:
            centres[repeated] = summary.last_value
            centres[grown] = summary.last_value
