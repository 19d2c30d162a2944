"""Reading a series' history as of an origin, as the class View of ../history.py does."""

from typing import NamedTuple

import numpy as np

from fourier_beam.models.forecasting import history as plain_history
from fourier_beam.models.forecasting import tuning
from fourier_beam.models.forecasting.fused.arrays import (
    FIRST,
    LAST,
    NEVER,
    PRIOR_VERSION,
    History,
    Record,
)
from fourier_beam.models.forecasting.fused.ticks import day_of_week, latest
from fourier_beam.models.forecasting.history import Usual
from fourier_beam.models.forecasting.ticks import SATURDAY, TickLengths
from fourier_beam.models.runtime.jit import helper, subroutine

# The departure that each code of the year stands for. A negative code counts from the end.
_CODES = np.arange(256).astype(np.int8)
_YEAR_DEPARTURES = np.sinh(_CODES / tuning.YEAR_UNIT) / tuning.YEAR_UNIT

clipped = helper(plain_history.clipped)


class View(NamedTuple):
    """Where a series and its pool stood at an origin."""

    origin: int
    newest: int  # The series' newest tick up to the origin.
    pool_newest: int
    born: int  # The tick at which the series began, or last started afresh.
    level: float


@helper
def at_tick(ring: np.ndarray, tick: int) -> Record:
    """A ring's record for a tick. Writing to it changes the ring."""
    return ring[tick % len(ring)]


@helper
def newest_by(ticks: np.ndarray, origin: int) -> int:
    """The place of the newest version, or standing, that is no later than the origin."""
    newest = PRIOR_VERSION
    for place in range(PRIOR_VERSION + 1, len(ticks)):
        if ticks[newest] < ticks[place] <= origin:
            newest = place
    return newest


@helper
def newest_of(ticks: np.ndarray) -> int:
    return newest_by(ticks, -NEVER)


@helper
def oldest_of(ticks: np.ndarray) -> int:
    """The place of the version, or standing, that a new one replaces."""
    oldest = PRIOR_VERSION + 1
    for place in range(oldest + 1, len(ticks)):
        if ticks[place] < ticks[oldest]:
            oldest = place
    return oldest


@helper
def level_of(summary: Record) -> float:
    if summary.mean_pool_shape > 0:
        return np.float64(summary.mean_size / summary.mean_pool_shape)
    return np.float64(summary.mean_size)


@helper
def view_of(history: History, origin: int) -> View:
    newest = min(origin, history.span[LAST])
    summary = at_tick(history.summaries, newest)
    pool_last = history.pool_span[LAST]
    pool_oldest = pool_last - history.lengths.kept_summaries + 1
    return View(
        origin=origin,
        newest=newest,
        pool_newest=max(min(origin, pool_last), pool_oldest),
        born=newest - int(summary.age) + 1,
        level=level_of(summary),
    )


@helper
def can_forecast(history: History, origin: int) -> bool:
    """Whether the series had a label by the origin, and its rings still reach back that far."""
    last = history.span[LAST]
    if last == NEVER or origin < history.span[FIRST]:
        return False
    if origin <= last - history.lengths.kept_origins:
        return False
    return at_tick(history.summaries, min(origin, last)).labels > 0


@helper
def can_rewrite(history: History, tick: int) -> bool:
    """A label needs the summary of the tick before it, which the ring may have dropped."""
    if (
        tick < history.span[FIRST]
        or tick <= history.span[LAST] - history.lengths.kept_summaries + 1
    ):
        return False
    if tick == history.span[FIRST] or tick > history.span[LAST]:
        return True
    # A ring that an upgrade has lengthened is blank before the ticks that it had.
    return at_tick(history.summaries, tick - 1).labels > 0


@helper
def year_departure(history: History, view: View, tick: int) -> float:
    """The departure at a tick of the past year, in units of the level then. 0 if unknown."""
    entry_ticks = history.lengths.year_entry
    if tick < view.born or tick + entry_ticks > view.newest:
        return 0.0
    return _YEAR_DEPARTURES[history.year[tick // entry_ticks % len(history.year)]]


class _LikeDays(NamedTuple):
    """Sums over one time of day on each day of the season, weighted by likeness and labels seen."""

    seen: float
    slow: float
    spread: float
    pool_shape: float  # The pool's shapes on those days, weighted as `slow` is.
    pool_seen: float
    pool_slow: float  # Weighted as `pool_seen` is.


@helper
def _like_days(
    lengths: TickLengths, entries: np.ndarray, pool: np.ndarray, view: View, tick: int
) -> _LikeDays:
    seen = 0.0
    slow = 0.0
    spread = 0.0
    pool_seen = tuning.FLAT_PRIOR_LABELS
    pool_slow = tuning.FLAT_PRIOR_LABELS
    # A shape is shrunk to the pool's mean over like days, which is known only after the loop.
    certain_shape = 0.0
    uncertain_weight = 0.0
    today = day_of_week(lengths, tick)
    series_tick = latest(tick, view.newest, lengths.season)
    pool_tick = latest(tick, view.pool_newest, lengths.season)
    for day in range(lengths.days):
        phase = at_tick(entries, series_tick)
        pool_phase = at_tick(pool, pool_tick)
        is_like = ((today + day) % 7 >= SATURDAY) == (today >= SATURDAY) or not lengths.weekday
        likeness = 1.0 if is_like else tuning.UNLIKE_DAY_WEIGHT
        weight = likeness * phase.seen if series_tick >= view.born else 0.0
        seen += weight
        slow += weight * phase.slow
        spread += weight * phase.spread
        certainty = pool_phase.seen / (pool_phase.seen + tuning.POOL_PRIOR_LABELS)
        certain_shape += weight * certainty * pool_phase.slow
        uncertain_weight += weight * (1 - certainty)
        pool_seen += likeness * pool_phase.seen
        pool_slow += likeness * pool_phase.seen * pool_phase.slow
        series_tick += lengths.day
        if series_tick > view.newest:
            series_tick -= lengths.season
        pool_tick += lengths.day
        if pool_tick > view.pool_newest:
            pool_tick -= lengths.season
    return _LikeDays(
        seen=seen,
        slow=slow,
        spread=spread,
        pool_shape=certain_shape + uncertain_weight * pool_slow / pool_seen,
        pool_seen=pool_seen,
        pool_slow=pool_slow,
    )


@subroutine
def usual_at(
    lengths: TickLengths, entries: np.ndarray, pool: np.ndarray, view: View, tick: int
) -> Usual:
    """It takes only the two rings that it reads, since a call copies each of its arguments."""
    like_days = _like_days(lengths, entries, pool, view, tick)

    pool_phase = at_tick(pool, latest(tick, view.pool_newest, lengths.season))
    pool_seen = np.float64(pool_phase.seen)
    pool_prior = tuning.POOL_PRIOR_LABELS * like_days.pool_slow / like_days.pool_seen
    pool_shape = (pool_phase.slow * pool_seen + pool_prior) / (pool_seen + tuning.POOL_PRIOR_LABELS)

    difference = like_days.slow - view.level * like_days.pool_shape
    borrowed = view.level * pool_shape + difference / (like_days.seen + tuning.OFFSET_PRIOR_LABELS)

    phase_tick = latest(tick, view.newest, lengths.season)
    phase = at_tick(entries, phase_tick)
    slow = np.float64(phase.slow)
    seen = phase.seen if phase_tick >= view.born else 0.0
    value = (slow * seen + borrowed * tuning.BORROWED_LABELS) / (seen + tuning.BORROWED_LABELS)
    return Usual(
        value=value,
        slow=slow if seen else value,
        like_days=like_days.slow / like_days.seen if like_days.seen else value,
        like_days_spread=like_days.spread / like_days.seen if like_days.seen else 0.0,
        pool_shape=pool_shape,
        known=min(max(like_days.seen, like_days.pool_seen), 1.0) ** 3,
    )


@subroutine
def last_season(history: History, tick: int, origin: int) -> float:
    """The newest label at the tick's phase, or the usual if that is missing."""
    view = view_of(history, origin)
    phase_tick = latest(tick, view.newest, history.lengths.season)
    phase = at_tick(history.entries, phase_tick)
    if phase_tick >= history.span[FIRST] and phase.count:
        return phase.label
    return usual_at(history.lengths, history.entries, history.pool, view, tick).value
