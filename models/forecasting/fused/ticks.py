"""The methods of TickLengths and Calendar in ../ticks.py, as functions that Numba can call."""

from fourier_beam.models.forecasting import ticks
from fourier_beam.models.forecasting.ticks import (
    SATURDAY,
    SUNDAY,
    Calendar,
    TickCalendar,
    TickLengths,
)
from fourier_beam.models.runtime.jit import helper

latest = helper(ticks.latest)
day_of_week = helper(TickLengths.day_of_week)
trial_lead = helper(TickLengths.trial_lead)
spot_leads = helper(TickLengths.spot_leads)
between = helper(ticks.between)


@helper
def is_weekend(lengths: TickLengths, tick: int) -> bool:
    return day_of_week(lengths, tick) >= SATURDAY


@helper
def on_sunday(lengths: TickLengths, tick: int) -> int:
    return tick + (SUNDAY - day_of_week(lengths, tick)) * lengths.weekday


@helper
def on_like_day(lengths: TickLengths, tick: int, origin: int) -> int:
    earlier = latest(tick, origin, lengths.day)
    wants_weekend = is_weekend(lengths, tick)
    while lengths.days > 1 and is_weekend(lengths, earlier) != wants_weekend:
        earlier -= lengths.day
    return earlier


@helper
def calendar_row(calendar: Calendar, row: int) -> TickCalendar:
    return TickCalendar(
        tick=calendar.tick[row],
        daily_waves=calendar.daily_waves[row],
        is_holiday=calendar.is_holiday[row],
        is_eve=calendar.is_eve[row],
        is_after=calendar.is_after[row],
        between_holidays=calendar.between_holidays[row],
        twin=calendar.twin[row],
        same_date=calendar.same_date[row],
        month_bumps=calendar.month_bumps[row],
        holiday_counts=calendar.holiday_counts[row],
        waves=calendar.waves[row],
        wave_ages=calendar.wave_ages,
    )


@helper
def holiday_nearness(calendar: TickCalendar) -> int:
    """Above zero on an ordinary day beside or between holidays."""
    return max(calendar.is_eve, calendar.is_after, calendar.between_holidays)
