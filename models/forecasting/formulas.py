"""The value of each term in the table of terms.py, with one function for each group."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from fourier_beam.models.forecasting import ticks, tuning
from fourier_beam.models.forecasting.history import Usual, View
from fourier_beam.models.forecasting.terms import FIXED_TERMS, MAIN, SIZE_TERMS
from fourier_beam.models.forecasting.ticks import TickCalendar

Terms = Mapping[str, float | np.ndarray]


class Situation(NamedTuple):
    """All that the terms of one forecast are computed from."""

    view: View  # The series as of the origin.
    calendar: TickCalendar  # Of the tick that is forecast.
    usual: Usual  # At that tick.
    sunday_difference: float  # The usual at that time of day on a Sunday, less `usual.value`.
    effect: float  # Of the features, or 0 where that is a shift.
    categories: np.ndarray  # [FLAGGED_CATEGORIES]: the event's share of each.

    @classmethod
    def of(
        cls, view: View, calendar: TickCalendar, effect: float, categories: np.ndarray
    ) -> "Situation":
        usual = view.usual(calendar.tick)
        sunday = view.usual(view.lengths.on_sunday(calendar.tick))
        return cls(view, calendar, usual, sunday.value - usual.value, effect, categories)

    @property
    def weekend(self) -> float:
        """Whether the tick is at a weekend, less the mean of that over the week."""
        if not self.view.lengths.weekday:
            return 0.0
        return self.view.lengths.is_weekend(self.calendar.tick) - tuning.WEEKEND_SHARE

    @property
    def knows_last_year(self) -> bool:
        real_day = self.view.lengths.real_day
        return real_day > 0 and self.view.summary.age > tuning.YEAR_AGE_DAYS * real_day

    @property
    def day_ago_departure(self) -> float:
        view = self.view
        return view.entry(ticks.latest(self.calendar.tick, view.newest, view.lengths.day)).departure

    @property
    def first_daily_waves(self) -> np.ndarray:
        return self.calendar.daily_waves[[ticks.DAILY_COS, ticks.DAILY_SIN]]


def mean_terms(situation: Situation) -> np.ndarray:
    """The vector of the mean's terms, in the order of the table."""
    main = main_terms(situation)
    terms = {
        **main,
        **crossed_terms(situation, main),
        **recent_terms(situation),
        **shape_terms(situation),
        **year_terms(situation),
        **holiday_terms(situation),
        **feature_terms(situation),
        **month_terms(situation),
    }
    return np.hstack([*(terms[term.name] for term in FIXED_TERMS), calendar_terms(situation)])


def main_terms(situation: Situation) -> Terms:
    view = situation.view
    usual = situation.usual
    tick = situation.calendar.tick
    phase = view.phase(tick)
    knows_shape = phase.seen and view.summary.age > tuning.SHAPE_AGE_SEASONS * view.lengths.season
    neighbours = [view.phase(tick - 1), view.phase(tick + 1)]
    neighbour_means = [other.slow if other.seen else usual.slow for other in neighbours]
    return {
        "fast_less_slow": phase.fast - phase.slow if phase.seen else 0.0,
        "season_ago_departure": phase.departure if phase.seen else 0.0,
        "slow_less_usual": usual.slow - usual.value,
        "like_days_less_slow": usual.like_days - usual.slow,
        "neighbours_less_slow": sum(neighbour_means) / 2 - usual.slow,
        "shape_less_usual": phase.shape * view.level - usual.value if knows_shape else 0.0,
        "relative_departure_one_day": _relative_departure(situation, ticks.ONE_DAY),
        "relative_departure_one_week": _relative_departure(situation, ticks.ONE_WEEK),
        "day_ago_departure": situation.day_ago_departure,
        "like_days_departure": view.entry(view.lengths.on_like_day(tick, view.newest)).daily,
    }


def crossed_terms(situation: Situation, main: Terms) -> Terms:
    main_vector = np.array([main[term.name] for term in MAIN.terms])
    waves = situation.calendar.daily_waves
    noise = situation.view.summary.noise
    noise_share = noise / (noise + tuning.NOISY_LEVELS * situation.view.level + tuning.TINY)
    noisiness = tuning.NOISINESS_GAIN * (noise_share - tuning.MEAN_NOISINESS)
    return {
        "by_daily_cos": main_vector * waves[ticks.DAILY_COS],
        "by_daily_sin": main_vector * waves[ticks.DAILY_SIN],
        "by_half_daily_cos": main_vector * waves[ticks.HALF_DAILY_COS],
        "by_half_daily_sin": main_vector * waves[ticks.HALF_DAILY_SIN],
        "by_weekend": main_vector * situation.weekend,
        "by_noisiness": main_vector * noisiness,
    }


def recent_terms(situation: Situation) -> Terms:
    view = situation.view
    pool_kept = _kept(view, view.pool_newest)
    pool_departures = pool_kept * view.pool_summary.departures
    pool_usuals = pool_kept * view.pool_summary.usuals + tuning.RATIO_PRIOR_LEVELS
    return {
        "recent_departure": _kept(view, view.newest) * view.summary.departures,
        "relative_departure_last_tick": _relative_departure(situation, ticks.LAST_TICK),
        "relative_departure_few_hours": _relative_departure(situation, ticks.FEW_HOURS),
        "relative_departure_few_days": _relative_departure(situation, ticks.FEW_DAYS),
        "relative_departure_four_weeks": _relative_departure(situation, ticks.FOUR_WEEKS),
        "pool_departure": abs(situation.usual.value) * pool_departures / pool_usuals,
    }


def _kept(view: View, newest: int) -> np.ndarray:
    """By scale, the share of a recent mean that is left after the silence up to the origin."""
    return (1 - view.rates) ** (view.origin - newest)


def _relative_departure(situation: Situation, scale: int) -> float:
    view = situation.view
    kept = _kept(view, view.newest)[scale]
    departure = kept * view.summary.departures[scale]
    usual_then = kept * view.summary.usuals[scale] + tuning.RATIO_PRIOR_LEVELS * view.level
    return abs(situation.usual.value) * departure / (usual_then + tuning.TINY)


def shape_terms(situation: Situation) -> Terms:
    view = situation.view
    usual = situation.usual
    pool = view.pool_phase(situation.calendar.tick)
    return {
        "pool_fast_less_slow": view.level * (pool.fast - pool.slow) if pool.seen else 0.0,
        "pool_shape_less_usual": view.level * usual.pool_shape - usual.value,
        "intercept": view.summary.spread,
        "usual_less_level": usual.value - view.level,
    }


def year_terms(situation: Situation) -> Terms:
    view = situation.view
    calendar = situation.calendar
    twin = calendar.tick - calendar.twin
    same_date = calendar.tick - calendar.same_date
    is_ordinary = situation.knows_last_year and not calendar.is_holiday
    has_twin = is_ordinary and calendar.twin
    is_near = situation.knows_last_year and _holiday_nearness(calendar)
    size = abs(situation.usual.value)
    return {
        "year_ago_departure": view.level * view.year_departure(twin) if has_twin else 0.0,
        "year_ago_hours_departure": view.level * _hours_around(view, twin) if has_twin else 0.0,
        "year_ago_week_departure": size * view.summary.year_ago if has_twin else 0.0,
        "same_date_hours_departure": (
            view.level * _hours_around(view, same_date) if is_ordinary else 0.0
        ),
        "same_date_near_holiday": view.level * view.year_departure(same_date) if is_near else 0.0,
    }


def _hours_around(view: View, tick: int) -> float:
    """The mean departure around a tick of the past year. With daily ticks it is that day's."""
    real_day = view.lengths.real_day
    stride = max(real_day // tuning.YEAR_SAMPLES_A_DAY, 1) if real_day > 1 else 0
    samples = range(-tuning.YEAR_NEIGHBOURS, tuning.YEAR_NEIGHBOURS + 1)
    return sum(view.year_departure(tick + sample * stride) for sample in samples) / len(samples)


def _holiday_nearness(calendar: TickCalendar) -> int:
    return max(calendar.is_eve, calendar.is_after, calendar.between_holidays)


def holiday_terms(situation: Situation) -> Terms:
    view = situation.view
    calendar = situation.calendar
    usual = situation.usual.value
    as_sunday = situation.sunday_difference
    twin = calendar.tick - calendar.twin
    same_holiday_departure = 0.0
    same_holiday_sunday = 0.0
    if calendar.is_holiday and calendar.twin and situation.knows_last_year and twin >= view.born:
        same_holiday_departure = view.level * view.year_departure(twin)
        same_holiday_sunday = usual + as_sunday
        # Those who worked on last year's holiday stay at home if it now falls at a weekend.
        if view.lengths.is_weekend(calendar.tick) and not view.lengths.is_weekend(twin):
            same_holiday_departure = min(same_holiday_departure, 0.0)
    return {
        "holiday_usual": calendar.is_holiday * usual,
        "holiday_as_sunday": calendar.is_holiday * as_sunday,
        "eve_usual": calendar.is_eve * usual,
        "eve_as_sunday": calendar.is_eve * as_sunday,
        "after_usual": calendar.is_after * usual,
        "after_as_sunday": calendar.is_after * as_sunday,
        "same_holiday_departure": same_holiday_departure,
        "same_holiday_sunday": same_holiday_sunday,
        "between_usual": calendar.between_holidays * usual,
        "between_as_sunday": calendar.between_holidays * as_sunday,
        "holiday_by_time": calendar.is_holiday * usual * situation.first_daily_waves,
        "eve_by_time": calendar.is_eve * usual * situation.first_daily_waves,
    }


def feature_terms(situation: Situation) -> Terms:
    effect = situation.effect * abs(situation.usual.value)
    as_sunday = 0.0 if situation.calendar.is_holiday else situation.sunday_difference
    return {
        "effect": effect,
        "effect_by_weekend": effect * situation.weekend,
        "effect_by_time": effect * situation.first_daily_waves,
        "category_as_sunday": situation.categories * as_sunday,
    }


def month_terms(situation: Situation) -> Terms:
    return {"day_of_month": abs(situation.usual.value) * situation.calendar.month_bumps}


def calendar_terms(situation: Situation) -> np.ndarray:
    calendar = situation.calendar
    is_old_enough = situation.view.summary.age >= calendar.wave_ages
    return np.where(is_old_enough, abs(situation.usual.value) * calendar.waves, 0.0)


def size_terms(situation: Situation, mean: float) -> np.ndarray:
    """The vector of the terms of the error's size. `mean` is the forecast before the features."""
    view = situation.view
    summary = view.summary
    usual = situation.usual
    phase = view.phase(situation.calendar.tick)
    size = abs(usual.value)
    levels = min(abs(mean) / view.level, tuning.SIZE_GROWTH_LEVELS) if view.level > 0 else 0.0
    terms = {
        "spread": summary.spread,
        "recent_spread": summary.recent_spread,
        "noise": summary.noise,
        "like_days_spread": usual.like_days_spread,
        "phase_spread": phase.spread if phase.seen else usual.like_days_spread,
        "day_ago_size": abs(situation.day_ago_departure),
        "holiday": situation.calendar.is_holiday * size,
        "near_holiday": _holiday_nearness(situation.calendar) * size,
        "young_series": (size + view.level) / (1 + summary.labels / tuning.YOUNG_LABELS),
        "young_phase": max(usual.like_days_spread, summary.spread) / (1 + phase.seen) ** 2,
        "forecast_departure": abs(mean - usual.value),
        "spread_at_forecast": summary.spread * levels**tuning.SIZE_GROWTH,
    }
    return np.array([terms[term.name] for term in SIZE_TERMS])
