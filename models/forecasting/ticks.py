"""The forecaster's time axis: its lengths in ticks, and what the calendar says about a tick."""

import itertools
import math
from typing import NamedTuple

import numpy as np

from fourier_beam.models.cycles.calendar import days_at, holidays_between, phases
from fourier_beam.models.cycles.clock import month_of, month_start
from fourier_beam.models.cycles.durations import DAY, HOUR, WEEK
from fourier_beam.models.cycles.zones import MONDAY, parse_origin
from fourier_beam.models.forecasting.tuning import SHORTEST_SEASON_TICKS, SILENT_SEASONS
from fourier_beam.models.settings import Problem

SATURDAY = 5
SUNDAY = 6

# The time scales over which recent departures are averaged. The names fit hourly ticks. With
# daily ticks the scales are 1, 2, 4, 7, 14 and 42 days.
SCALE_NAMES = ("last_tick", "few_hours", "one_day", "few_days", "one_week", "four_weeks")
SCALES = len(SCALE_NAMES)
LAST_TICK, FEW_HOURS, ONE_DAY, FEW_DAYS, ONE_WEEK, FOUR_WEEKS = range(SCALES)

# The order of `daily_waves`.
DAILY_COS, DAILY_SIN, HALF_DAILY_COS, HALF_DAILY_SIN = range(4)

# The days of the month that have a weight of their own. Day 0 is the last of the month before.
MONTH_KNOTS = (-4, -1, 0, 1, 2, 4, 7, 11, 15, 19)
_END_OF_MONTH_DAYS = 8  # So many last days count back from the end.
_OUTER_KNOT_DAYS = 4
HOLIDAY_COUNTS = 2
FIRST_LEAD_RANGE = 0  # Among the ranges of leads, the one that has only the first.

_MOST_DAYS_A_SEASON = 31
_KEPT_YEAR_DAYS = 400
_SLACK_TICKS = 6  # A label may be so far out of order and still train every lead.
# With daily ticks a month of labels can be restated, and with shorter ones three days.
_REVISABLE_DAYS = 31
_REVISABLE_TIME = 3 * DAY
_MOST_REVISABLE_TICKS = 288
_REVISABLE_LONG_TICKS = 13
_MOST_SOLVES_A_HORIZON = 14
_SPARE_VERSIONS = 3  # The priors, and one for each end of the horizon.
_STANDINGS_A_HORIZON = 3
_SPARE_STANDINGS = 3  # The first, and one for each end of the horizon.
# Their ratio is near the golden one, whose multiples spread evenly and follow no season.
_GOLDEN_STEPS = 1597
_GOLDEN_TURN = 4181
_SHORTEST_MEMORY_DAY = 4
_CALENDAR_HARMONICS = 4
_MOST_CALENDAR_HARMONICS = 16
_YOUNGEST_WAVE_AGE = 60 * DAY


class TickLengths(NamedTuple):
    """The lengths that follow from the settings, in ticks unless they say otherwise.

    With hourly ticks and periods of 1d and 7d, `season` is 168, and `day`, `weekday` and
    `real_day` are 24. With daily ticks, `season` and `day` are 7, and the other two are 1.
    """

    horizon: int
    season: int
    day: int  # The shorter cycle that the season is made of, or else the season itself.
    days: int  # How many of those a season has.
    weekday: int  # A day of the week, or 0 unless the season is a week.
    since_monday: int  # From the start of a Monday to tick zero.
    real_day: int  # 24 hours, or 0 if that is no whole number of ticks.
    summary_day: int  # What the memories of a series' summary take a day to be.
    weights_day: int  # What the memories of the regressions take a day to be.
    year_entry: int  # The ticks that share one entry of the year's departures.
    solve_every: int
    is_long: bool  # Whether a tick is longer than a day, as a week or a month is.
    weigh_every: int  # The ticks between two of a series' standings.
    last_near_lead: int  # The near leads run from the second to this, and the far ones follow.
    window: int  # The ticks from one of a series' trial forecasts to the next. See `trial_lead`.
    shortest_end: int  # No series has ended after so long a silence, or a shorter one.
    # How many entries the fused form keeps.
    kept_ticks: int
    kept_summaries: int  # A label can be restated while the summary before it is kept.
    kept_origins: int  # The origins whose weights are kept too, so that a forecast can be made.
    kept_year_entries: int
    kept_versions: int
    kept_standings: int

    @classmethod
    def of(cls, settings: Problem) -> "TickLengths":
        width = settings.width
        horizon = settings.horizon_ticks
        periods = [period.length for period in settings.periods if not period.follows_calendar]
        longest = max([width, settings.ticks_a_year * width, *periods])
        season = longest // width
        day = _shorter_cycle(longest, periods, width) // width
        real_day = DAY // width if DAY % width == 0 else 0
        hour = max(HOUR // width, 1)
        if real_day:
            year_entry = hour if real_day % hour == 0 else real_day
            kept_year_entries = _KEPT_YEAR_DAYS * real_day // year_entry
        else:
            year_entry = 1
            kept_year_entries = 1
        is_long = width > DAY
        # To the memories, a week or a month counts as a day does.
        is_daily = real_day == 1 or is_long
        shortest_solve = 1 if is_long else min(day, real_day or day)
        solve_every = max(shortest_solve, math.ceil(horizon / _MOST_SOLVES_A_HORIZON))
        weigh_every = math.ceil(horizon / _STANDINGS_A_HORIZON)
        kept_origins = horizon + _SLACK_TICKS + 1
        kept_summaries = max(kept_origins, _revisable_ticks(width) + 1)
        return cls(
            horizon=horizon,
            season=season,
            day=day,
            days=season // day,
            weekday=real_day if longest == WEEK else 0,
            since_monday=(parse_origin(settings.origin) - MONDAY) // width,
            real_day=real_day,
            summary_day=2 if is_daily else max(day, _SHORTEST_MEMORY_DAY),
            weights_day=1 if is_daily else max(day, _SHORTEST_MEMORY_DAY),
            year_entry=year_entry,
            solve_every=solve_every,
            is_long=is_long,
            weigh_every=weigh_every,
            last_near_lead=max(horizon // 4, 1),
            window=next(
                ticks for ticks in itertools.count(horizon) if math.gcd(ticks, season) == 1
            ),
            shortest_end=SILENT_SEASONS * (season if season > 1 else SHORTEST_SEASON_TICKS),
            kept_ticks=season + kept_summaries,
            kept_summaries=kept_summaries,
            kept_origins=kept_origins,
            kept_year_entries=kept_year_entries,
            kept_versions=(horizon + _SLACK_TICKS) // solve_every + _SPARE_VERSIONS,
            kept_standings=math.ceil(horizon / weigh_every) + _SPARE_STANDINGS,
        )

    @property
    def leads(self) -> np.ndarray:
        """The leads that have weights of their own, in rising order. Those between blend two."""
        day = self.day
        weeks = [7 * day * 2**doubling for doubling in range(12)]
        candidates = [day // 8, day // 3, day, 2 * day, 4 * day, *weeks]
        # A lead close to the horizon would learn nearly the same weights as that.
        between = [lead for lead in candidates if 0 < lead < 0.8 * self.horizon]
        return np.unique([1, *between, self.horizon])

    @property
    def restate_reach(self) -> int:
        """The ticks from the oldest label that can be restated to a series' newest."""
        # The summaries must run from the tick before that label, and both ends count.
        return self.kept_summaries - 2

    @property
    def range_ends(self) -> np.ndarray:
        """The last lead of each range of leads in which a series weighs its candidates apart."""
        return np.unique([1, self.last_near_lead, self.horizon])

    @property
    def range_middles(self) -> np.ndarray:
        ends = self.range_ends
        starts = np.append(1, ends[:-1] + 1)
        return (starts + ends) / 2

    @property
    def scale_rates(self) -> np.ndarray:
        """For each of the SCALES, the rate at which its mean moves in a tick."""
        if self.day >= 12:
            days = [1 / 6, 1, 3, 7, 28]
            ticks = [self.day * count for count in days]
        else:
            weeks = [2 / 7, 4 / 7, 1, 2, 6]
            ticks = [max(self.day, 7) * count for count in weeks]
        return 1 / np.array([1, *ticks])

    def trial_lead(self, tick: int) -> int:
        """Once a window, a series is forecast for a whole horizon, to see how its candidates do.

        This is the lead that a tick has in that trial. It may be over the horizon. A window has no
        factor in common with the season, so that the trials start at every phase in turn.
        """
        return tick % self.window + 1

    def spot_leads(self, tick: int) -> tuple[int, int, int]:
        """A trial has a single origin, so each label is also forecast at these leads.

        Weeks and months are few, so each is forecast once in each range of leads. With shorter
        ticks the three are one lead: 1 at half of the ticks, and any other at the rest.
        """
        draw = tick * _GOLDEN_STEPS % _GOLDEN_TURN / _GOLDEN_TURN
        if self.is_long:
            near = self.last_near_lead - math.floor(draw * (self.last_near_lead - 1))
            far = self.horizon - math.floor(draw * (self.horizon - self.last_near_lead))
            return 1, near, far
        lead = 1 if draw < 0.5 else 1 + math.ceil((2 * draw - 1) * (self.horizon - 1))
        return lead, lead, lead

    def day_of_week(self, tick: int) -> int:
        """Monday is 0. Where the season is no week, every day is a Monday."""
        if not self.weekday:
            return 0
        return (tick + self.since_monday) // self.weekday % 7

    def is_weekend(self, tick: int) -> bool:
        return self.day_of_week(tick) >= SATURDAY

    def on_sunday(self, tick: int) -> int:
        """The same time of day at the end of the tick's week."""
        return tick + (SUNDAY - self.day_of_week(tick)) * self.weekday

    def on_like_day(self, tick: int, origin: int) -> int:
        """The newest tick up to the origin that has this time of day, on a like day."""
        earlier = latest(tick, origin, self.day)
        while self.days > 1 and self.is_weekend(earlier) != self.is_weekend(tick):
            earlier -= self.day
        return earlier


def _revisable_ticks(width: int) -> int:
    """How far back a label can be restated, however short the horizon is."""
    if width > DAY:
        return _REVISABLE_LONG_TICKS
    if width == DAY:
        return _REVISABLE_DAYS
    return min(_REVISABLE_TIME // width, _MOST_REVISABLE_TICKS)


def _shorter_cycle(longest: int, periods: list[int], width: int) -> int:
    """A day if the longest period is made of days, or else another period. In microseconds."""
    for cycle in (DAY, *periods):
        is_whole = longest % cycle == 0 and cycle % width == 0
        if is_whole and cycle > width and longest // cycle <= _MOST_DAYS_A_SEASON:
            return cycle
    return longest


def latest(tick: int, origin: int, period: int) -> int:
    """The newest tick up to the origin that is a whole number of periods from this one."""
    return tick + (origin - tick) // period * period


def between(leads: np.ndarray, lead: float) -> tuple[int, int, float]:
    """The places of the two `leads` around a lead, and the upper one's share by log(lead).

    Both places are the same for one of the `leads`, and for a lead beyond the last.
    """
    above = 0
    while above < len(leads) - 1 and leads[above] < lead:
        above += 1
    if leads[above] <= lead:
        return above, above, 1.0
    below = above - 1
    return below, above, np.log(lead / leads[below]) / np.log(leads[above] / leads[below])


class TickCalendar(NamedTuple):
    """What is known of one tick in advance. The flags are 0 or 1."""

    tick: int
    daily_waves: np.ndarray  # [4]: the cosine and sine of the day's first two harmonics.
    is_holiday: int
    is_eve: int  # An ordinary day before a holiday.
    is_after: int  # An ordinary day after a holiday.
    between_holidays: int  # 1 or 2 with holidays on both sides within a week, as after Christmas.
    twin: int  # The ticks back to the same holiday, or the same weekday, a year ago. 0 for none.
    same_date: int  # The ticks back to the same date a year ago.
    month_bumps: np.ndarray  # [MONTH_KNOTS]: see `_month_bumps`. Zero unless ticks are days.
    # [HOLIDAY_COUNTS]: in a tick that is longer than a day, and in the next. NaN without holidays.
    holiday_counts: np.ndarray
    waves: np.ndarray  # [waves]: the cosines and sines of the month and the year.
    wave_ages: np.ndarray  # [waves]: the age in ticks from which a series uses each of those.


class Calendar(NamedTuple):
    """The TickCalendar of many ticks. Each field but `wave_ages` has a row for each tick."""

    tick: np.ndarray
    daily_waves: np.ndarray
    is_holiday: np.ndarray
    is_eve: np.ndarray
    is_after: np.ndarray
    between_holidays: np.ndarray
    twin: np.ndarray
    same_date: np.ndarray
    month_bumps: np.ndarray
    holiday_counts: np.ndarray
    waves: np.ndarray
    wave_ages: np.ndarray

    @classmethod
    def of(cls, settings: Problem, lengths: TickLengths, ticks: np.ndarray) -> "Calendar":
        origin = parse_origin(settings.origin)
        wall = settings.clock.tick_wall(ticks)
        # A week or a month is no holiday as a whole. It has `holiday_counts` instead.
        days = days_at(None if lengths.is_long else settings.holidays, wall)
        month_bumps = np.zeros((len(ticks), len(MONTH_KNOTS)))
        if lengths.real_day == 1:
            month_bumps = _month_bumps(wall)
        day_angle = 2 * np.pi * (ticks % lengths.day) / lengths.day
        waves = [np.empty((len(ticks), 0))]
        for period, harmonics in _calendar_periods(settings):
            angle = 2 * np.pi * phases(wall, origin, (period,))[:, 0]
            waves.append(_harmonics(angle, harmonics))
        return cls(
            tick=ticks,
            daily_waves=_harmonics(day_angle, 2),
            is_holiday=days.is_holiday,
            is_eve=days.is_eve,
            is_after=days.is_after,
            between_holidays=days.near,
            twin=days.twin * lengths.real_day,
            same_date=days.same_date * lengths.real_day,
            month_bumps=month_bumps,
            holiday_counts=_holiday_counts(settings, lengths, ticks),
            waves=np.hstack(waves),
            wave_ages=wave_ages(settings),
        )

    def row(self, row: int) -> TickCalendar:
        fields = {name: getattr(self, name)[row] for name in self._fields if name != "wave_ages"}
        return TickCalendar(**fields, wave_ages=self.wave_ages)


def _month_bumps(wall: np.ndarray) -> np.ndarray:
    """[days, MONTH_KNOTS]: each is 1 on its own day, and falls to 0 at the knots on both sides."""
    month = month_of(wall)
    day = (wall - month_start(month)) // DAY + 1
    days_left = (month_start(month + 1) - wall - 1) // DAY
    place = np.where(days_left < _END_OF_MONTH_DAYS, -days_left, day)
    knots = [MONTH_KNOTS[0] - _OUTER_KNOT_DAYS, *MONTH_KNOTS, MONTH_KNOTS[-1] + _OUTER_KNOT_DAYS]
    peaks = np.eye(len(knots))[1:-1]
    return np.column_stack([np.interp(place, knots, peak) for peak in peaks])


def _holiday_counts(settings: Problem, lengths: TickLengths, ticks: np.ndarray) -> np.ndarray:
    if not (lengths.is_long and settings.holidays):
        return np.full((len(ticks), HOLIDAY_COUNTS), np.nan)
    edges = settings.clock.tick_wall(ticks[:, None] + np.arange(HOLIDAY_COUNTS + 1))
    counts = holidays_between(settings.holidays, edges[:, :-1].ravel(), edges[:, 1:].ravel())
    return counts.reshape(len(ticks), HOLIDAY_COUNTS).astype(float)


def wave_ages(settings: Problem) -> np.ndarray:
    """For each wave of the month and the year, the age in ticks from which a series uses it.

    Until a series has seen a whole turn, a wave cannot be told from a trend.
    """
    ages = []
    for period, harmonics in _calendar_periods(settings):
        age = max(period, _YOUNGEST_WAVE_AGE) // settings.width
        ages += [age] * (2 * harmonics)
    return np.array(ages, np.int64)


def _calendar_periods(settings: Problem) -> list[tuple[int, int]]:
    """The length and the number of harmonics of each period that follows the calendar.

    A year of weeks or months needs none, since it is the season.
    """
    return [
        (period.length, min(period.harmonics or _CALENDAR_HARMONICS, _MOST_CALENDAR_HARMONICS))
        for period in settings.periods
        if period.follows_calendar and not settings.ticks_a_year
    ]


def _harmonics(angle: np.ndarray, count: int) -> np.ndarray:
    """A row for each angle: its cosine and sine, then those of twice the angle, and so on."""
    columns = []
    for harmonic in range(1, count + 1):
        columns += [np.cos(harmonic * angle), np.sin(harmonic * angle)]
    return np.column_stack(columns)
