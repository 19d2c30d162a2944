"""The value of each term in the table of ../terms.py, with one function for each group.

`terms` is a record with a field for each row of that table. It starts as zeros, so a function
assigns only the terms that apply.
"""

from typing import NamedTuple

import numpy as np

from fourier_beam.models.forecasting import ticks, tuning
from fourier_beam.models.forecasting.fused.arrays import History, Record, Work
from fourier_beam.models.forecasting.fused.ticks import (
    holiday_nearness,
    is_weekend,
    latest,
    on_like_day,
    on_sunday,
)
from fourier_beam.models.forecasting.fused.view import View, at_tick, usual_at, year_departure
from fourier_beam.models.forecasting.history import Usual
from fourier_beam.models.forecasting.terms import FLAGGED_CATEGORIES, MAIN
from fourier_beam.models.forecasting.ticks import SCALES, TickCalendar
from fourier_beam.models.runtime.jit import helper, subroutine

_MAIN_TERMS = len(MAIN.terms)  # They come first in the vector.
_FIRST_DAILY_WAVES = (ticks.DAILY_COS, ticks.DAILY_SIN)


class Situation(NamedTuple):
    """What several groups are computed from. The class of ../formulas.py says what each is."""

    as_of: View  # Numba refuses a field that is called `view`.
    calendar: TickCalendar
    usual: Usual
    sunday_difference: float
    weekend: float
    knows_last_year: bool


@subroutine
def write_terms(
    work: Work,
    history: History,
    view: View,
    calendar: TickCalendar,
    effect: float,
    category_shares: np.ndarray,
) -> Usual:
    """Write the mean's terms, and the size's but for those of `size_terms_of_forecast`."""
    situation = _situation(history, view, calendar, len(category_shares) > 0)
    summary = at_tick(history.summaries, view.newest)
    terms = work.named_terms[0]
    work.terms[:] = 0
    main_terms(terms, history, situation)
    crossed_terms(terms, work.terms, summary, situation)
    recent_terms(terms, history, situation)
    shape_terms(terms, history, situation)
    year_terms(terms, history, situation)
    holiday_terms(terms, history, situation)
    feature_terms(terms, situation, effect, category_shares)
    month_terms(terms, situation)
    calendar_terms(work.terms[len(work.terms) - len(calendar.waves) :], summary, situation)
    size_terms(work.named_size_terms[0], history, situation, terms.day_ago_departure)
    return situation.usual


@helper
def _situation(
    history: History, view: View, calendar: TickCalendar, has_categories: bool
) -> Situation:
    lengths = history.lengths
    usual = usual_at(lengths, history.entries, history.pool, view, calendar.tick)
    weekend = 0.0
    sunday_difference = 0.0
    if lengths.weekday:
        weekend = is_weekend(lengths, calendar.tick) - tuning.WEEKEND_SHARE
        # Sunday's usual takes time, and on other days no term needs it.
        if has_categories or calendar.is_holiday or holiday_nearness(calendar):
            sunday_tick = on_sunday(lengths, calendar.tick)
            sunday = usual_at(lengths, history.entries, history.pool, view, sunday_tick)
            sunday_difference = sunday.value - usual.value
    age = at_tick(history.summaries, view.newest).age
    return Situation(
        as_of=view,
        calendar=calendar,
        usual=usual,
        sunday_difference=sunday_difference,
        weekend=weekend,
        knows_last_year=lengths.real_day > 0 and age > tuning.YEAR_AGE_DAYS * lengths.real_day,
    )


@helper
def main_terms(terms: Record, history: History, situation: Situation) -> None:
    lengths = history.lengths
    entries = history.entries
    view = situation.as_of
    usual = situation.usual
    tick = situation.calendar.tick
    summary = at_tick(history.summaries, view.newest)
    phase_tick = latest(tick, view.newest, lengths.season)
    phase = at_tick(entries, phase_tick)
    if phase_tick >= view.born and phase.seen:
        terms.fast_less_slow = phase.fast - usual.slow
        terms.season_ago_departure = phase.departure
        if summary.age > tuning.SHAPE_AGE_SEASONS * lengths.season:
            terms.shape_less_usual = phase.shape * view.level - usual.value
    terms.slow_less_usual = usual.slow - usual.value
    terms.like_days_less_slow = usual.like_days - usual.slow
    slow_before = _slow_mean(entries, view, tick - 1, lengths.season, usual.slow)
    slow_after = _slow_mean(entries, view, tick + 1, lengths.season, usual.slow)
    terms.neighbours_less_slow = slow_before / 2 - usual.slow + slow_after / 2
    rates = history.rates
    size = abs(usual.value)
    terms.relative_departure_one_day = _relative(summary, rates, view, size, ticks.ONE_DAY)
    terms.relative_departure_one_week = _relative(summary, rates, view, size, ticks.ONE_WEEK)
    day_ago = latest(tick, view.newest, lengths.day)
    if day_ago >= view.born:
        terms.day_ago_departure = at_tick(entries, day_ago).departure
    like_day = on_like_day(lengths, tick, view.newest)
    if like_day >= view.born:
        terms.like_days_departure = at_tick(entries, like_day).daily


@helper
def _slow_mean(entries: np.ndarray, view: View, tick: int, season: int, otherwise: float) -> float:
    phase_tick = latest(tick, view.newest, season)
    phase = at_tick(entries, phase_tick)
    return phase.slow if phase_tick >= view.born and phase.seen > 0 else otherwise


@helper
def crossed_terms(terms: Record, vector: np.ndarray, summary: Record, situation: Situation) -> None:
    waves = situation.calendar.daily_waves
    level = situation.as_of.level
    noise_share = summary.noise / (summary.noise + tuning.NOISY_LEVELS * level + tuning.TINY)
    noisiness = tuning.NOISINESS_GAIN * (noise_share - tuning.MEAN_NOISINESS)
    for i in range(_MAIN_TERMS):
        main = vector[i]
        terms.by_daily_cos[i] = main * waves[ticks.DAILY_COS]
        terms.by_daily_sin[i] = main * waves[ticks.DAILY_SIN]
        terms.by_half_daily_cos[i] = main * waves[ticks.HALF_DAILY_COS]
        terms.by_half_daily_sin[i] = main * waves[ticks.HALF_DAILY_SIN]
        terms.by_weekend[i] = main * situation.weekend
        terms.by_noisiness[i] = main * noisiness


@helper
def recent_terms(terms: Record, history: History, situation: Situation) -> None:
    view = situation.as_of
    rates = history.rates
    summary = at_tick(history.summaries, view.newest)
    pool = at_tick(history.pool, view.pool_newest)
    size = abs(situation.usual.value)
    for scale in range(SCALES):
        kept = _kept(rates[scale], view.origin - view.newest)
        terms.recent_departure[scale] = summary.departures[scale] * kept
        pool_kept = _kept(rates[scale], view.origin - view.pool_newest)
        pool_usual = pool.usuals[scale] * pool_kept + tuning.RATIO_PRIOR_LEVELS
        terms.pool_departure[scale] = size * pool.departures[scale] * pool_kept / pool_usual
    terms.relative_departure_last_tick = _relative(summary, rates, view, size, ticks.LAST_TICK)
    terms.relative_departure_few_hours = _relative(summary, rates, view, size, ticks.FEW_HOURS)
    terms.relative_departure_few_days = _relative(summary, rates, view, size, ticks.FEW_DAYS)
    terms.relative_departure_four_weeks = _relative(summary, rates, view, size, ticks.FOUR_WEEKS)


@helper
def _kept(rate: float, silent_ticks: int) -> float:
    """The share of a recent mean that is left after a silence."""
    return (1 - rate) ** silent_ticks if silent_ticks > 0 else 1.0


@helper
def _relative(summary: Record, rates: np.ndarray, view: View, size: float, scale: int) -> float:
    """A scale's departure as a share of what was usual then, times `size`."""
    kept = _kept(rates[scale], view.origin - view.newest)
    departure = summary.departures[scale] * kept
    usual_then = summary.usuals[scale] * kept + tuning.RATIO_PRIOR_LEVELS * view.level
    return size * departure / (usual_then + tuning.TINY)


@helper
def shape_terms(terms: Record, history: History, situation: Situation) -> None:
    view = situation.as_of
    usual = situation.usual
    pool_tick = latest(situation.calendar.tick, view.pool_newest, history.lengths.season)
    pool = at_tick(history.pool, pool_tick)
    if pool.seen > 0:
        terms.pool_fast_less_slow = view.level * (pool.fast - pool.slow)
    terms.pool_shape_less_usual = view.level * usual.pool_shape - usual.value
    terms.intercept = at_tick(history.summaries, view.newest).spread
    terms.usual_less_level = usual.value - view.level


@helper
def year_terms(terms: Record, history: History, situation: Situation) -> None:
    view = situation.as_of
    calendar = situation.calendar
    if not situation.knows_last_year:
        return
    twin = calendar.tick - calendar.twin
    same_date = calendar.tick - calendar.same_date
    if calendar.twin and not calendar.is_holiday:
        year_ago = at_tick(history.summaries, view.newest).year_ago
        terms.year_ago_departure = view.level * year_departure(history, view, twin)
        terms.year_ago_hours_departure = view.level * _hours_around(history, view, twin)
        terms.year_ago_week_departure = abs(situation.usual.value) * year_ago
    if not calendar.is_holiday:
        terms.same_date_hours_departure = view.level * _hours_around(history, view, same_date)
    if holiday_nearness(calendar):
        terms.same_date_near_holiday = view.level * year_departure(history, view, same_date)


@helper
def _hours_around(history: History, view: View, tick: int) -> float:
    """The mean departure around a tick of the past year. With daily ticks it is that day's."""
    real_day = history.lengths.real_day
    stride = max(real_day // tuning.YEAR_SAMPLES_A_DAY, 1) if real_day > 1 else 0
    total = 0.0
    for sample in range(-tuning.YEAR_NEIGHBOURS, tuning.YEAR_NEIGHBOURS + 1):
        total += year_departure(history, view, tick + sample * stride)
    return total / (2 * tuning.YEAR_NEIGHBOURS + 1)


@helper
def holiday_terms(terms: Record, history: History, situation: Situation) -> None:
    view = situation.as_of
    calendar = situation.calendar
    usual = situation.usual.value
    as_sunday = situation.sunday_difference
    terms.holiday_usual = calendar.is_holiday * usual
    terms.holiday_as_sunday = calendar.is_holiday * as_sunday
    terms.eve_usual = calendar.is_eve * usual
    terms.eve_as_sunday = calendar.is_eve * as_sunday
    terms.after_usual = calendar.is_after * usual
    terms.after_as_sunday = calendar.is_after * as_sunday
    terms.between_usual = calendar.between_holidays * usual
    terms.between_as_sunday = calendar.between_holidays * as_sunday
    for wave in _FIRST_DAILY_WAVES:
        terms.holiday_by_time[wave] = calendar.is_holiday * usual * calendar.daily_waves[wave]
        terms.eve_by_time[wave] = calendar.is_eve * usual * calendar.daily_waves[wave]
    twin = calendar.tick - calendar.twin
    if calendar.is_holiday and calendar.twin and situation.knows_last_year and twin >= view.born:
        terms.same_holiday_departure = view.level * year_departure(history, view, twin)
        terms.same_holiday_sunday = usual + as_sunday
        # Those who worked on last year's holiday stay at home if it now falls at a weekend.
        if is_weekend(history.lengths, calendar.tick) and not is_weekend(history.lengths, twin):
            terms.same_holiday_departure = min(terms.same_holiday_departure, 0.0)


@helper
def feature_terms(
    terms: Record, situation: Situation, effect: float, category_shares: np.ndarray
) -> None:
    terms.effect = effect * abs(situation.usual.value)
    terms.effect_by_weekend = terms.effect * situation.weekend
    for wave in _FIRST_DAILY_WAVES:
        terms.effect_by_time[wave] = terms.effect * situation.calendar.daily_waves[wave]
    if situation.calendar.is_holiday:
        return
    for place in range(min(len(category_shares), FLAGGED_CATEGORIES)):
        if not np.isnan(category_shares[place]):
            terms.category_as_sunday[place] = category_shares[place] * situation.sunday_difference


@helper
def month_terms(terms: Record, situation: Situation) -> None:
    bumps = situation.calendar.month_bumps
    for knot in range(len(bumps)):
        terms.day_of_month[knot] = abs(situation.usual.value) * bumps[knot]


@helper
def calendar_terms(wave_terms: np.ndarray, summary: Record, situation: Situation) -> None:
    calendar = situation.calendar
    for wave in range(len(wave_terms)):
        if summary.age >= calendar.wave_ages[wave]:
            wave_terms[wave] = abs(situation.usual.value) * calendar.waves[wave]


@helper
def size_terms(
    terms: Record, history: History, situation: Situation, day_ago_departure: float
) -> None:
    """These terms do not start as zeros, so each must be assigned."""
    view = situation.as_of
    usual = situation.usual
    summary = at_tick(history.summaries, view.newest)
    phase_tick = latest(situation.calendar.tick, view.newest, history.lengths.season)
    phase = at_tick(history.entries, phase_tick)
    seen = phase.seen if phase_tick >= view.born else 0.0
    size = abs(usual.value)
    terms.spread = summary.spread
    terms.recent_spread = summary.recent_spread
    terms.noise = summary.noise
    terms.like_days_spread = usual.like_days_spread
    terms.phase_spread = phase.spread if seen else usual.like_days_spread
    terms.day_ago_size = abs(day_ago_departure)
    terms.holiday = situation.calendar.is_holiday * size
    terms.near_holiday = holiday_nearness(situation.calendar) * size
    terms.young_series = (size + view.level) / (1 + summary.labels / tuning.YOUNG_LABELS)
    terms.young_phase = max(usual.like_days_spread, summary.spread) / (1 + seen) ** 2


@helper
def size_terms_of_forecast(terms: Record, level: float, usual: float, mean: float) -> None:
    """The size's terms that need the forecast, and so differ between two blended leads."""
    levels = min(abs(mean) / level, tuning.SIZE_GROWTH_LEVELS) if level > 0 else 0.0
    terms.forecast_departure = abs(mean - usual)
    terms.spread_at_forecast = terms.spread * levels**tuning.SIZE_GROWTH
