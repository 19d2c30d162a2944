"""The real calendar: phases of the month and the year, and what holidays make of each day."""

import functools
from datetime import date, timedelta
from typing import NamedTuple

import numpy as np

from fourier_beam.models.cycles.durations import DAY, MONTH, WEEK, YEAR
from fourier_beam.models.cycles.holidays import holidays_of
from fourier_beam.models.cycles.zones import MONDAY

_UNITS = {MONTH: "datetime64[M]", YEAR: "datetime64[Y]"}
_EPOCH = date(1970, 1, 1)
_SUNDAY = 6  # In days after Monday.

# Holidays count as near within so many days, and `Days.near` stops at this.
_NEAR_DAYS = 6
_MOST_NEAR = 2
# In days back: where last year's holiday of the same name is looked for, and the same weekday.
_HOLIDAY_LAGS = range(335, 396)
_WEEKDAY_LAGS = (364, 371, 357)


def phases(wall: np.ndarray, origin: int, periods: tuple[int, ...]) -> np.ndarray:
    """[B, periods]: each time's share of a turn of each period."""
    return np.stack([phase_in(length, wall, origin) for length in periods], axis=1)


def phase_in(length: int, wall: np.ndarray, origin: int = 0) -> np.ndarray:
    """Each time's share of a turn of one period. A month or a year does not heed the origin.

    The remainder is taken in integers, so that a phase is as exact in any year.
    """
    if length not in _UNITS:
        return (wall - origin) % length / length
    month_or_year = wall.astype("datetime64[us]").astype(_UNITS[length])
    start = _micros(month_or_year)
    end = _micros(month_or_year + 1)
    return (wall - start) / (end - start)


def _micros(dates: np.ndarray) -> np.ndarray:
    return dates.astype("datetime64[us]").astype(np.int64)


def as_on_sunday(wall: np.ndarray) -> np.ndarray:
    """The same time of day at the end of its week."""
    weekday = (wall - MONDAY) % WEEK // DAY
    return wall + (_SUNDAY - weekday) * DAY


class Days(NamedTuple):
    """What holidays make of the days of some wall times. Each array has an integer for each."""

    is_holiday: np.ndarray
    is_eve: np.ndarray  # An ordinary day before a holiday.
    is_after: np.ndarray  # An ordinary day after one.
    # For an ordinary day: the holidays just before it times those just after it, as at Christmas.
    near: np.ndarray
    twin: np.ndarray  # Days back to the same holiday, or the same weekday, a year ago. 0 for none.
    same_date: np.ndarray  # Days back to the same date a year ago.


class _Day(NamedTuple):
    """The fields of Days, for one day."""

    is_holiday: bool = False
    is_eve: bool = False
    is_after: bool = False
    near: int = 0
    twin: int = 0
    same_date: int = 0


def days_at(holidays: str | None, wall: np.ndarray) -> Days:
    numbers, day_of_time = np.unique(wall // DAY, return_inverse=True)
    table = np.array([_day(holidays, number) for number in numbers.tolist()], np.int64)
    table = table.reshape(len(numbers), len(Days._fields))
    return Days(*table[day_of_time].T)


def holidays_between(holidays: str, starts: np.ndarray, ends: np.ndarray) -> np.ndarray:
    """For each pair of wall times, how many holidays begin from the start up to the end."""
    if not len(starts):
        return np.zeros(0, np.int64)
    first_year = (_EPOCH + timedelta(int(starts.min()) // DAY)).year
    last_year = (_EPOCH + timedelta(int(ends.max()) // DAY)).year
    dates = {
        day for year in range(first_year, last_year + 1) for day in holidays_of(holidays, year)
    }
    midnights = np.array(sorted((day - _EPOCH).days * DAY for day in dates), np.int64)
    return np.searchsorted(midnights, ends) - np.searchsorted(midnights, starts)


@functools.lru_cache(4096)
def _day(holidays: str | None, number: int) -> _Day:
    """For the day that is so many days after 1 January 1970."""
    day = _EPOCH + timedelta(number)

    def holiday(days_ago: int) -> str | None:
        """The name of that day's holiday, which may be empty. None for an ordinary day."""
        other = day - timedelta(days_ago)
        return holidays_of(holidays, other.year).get(other) if holidays else None

    same_date = _days_since_same_date(day)
    name = holiday(0)
    if name is not None:
        nearest_first = sorted(_HOLIDAY_LAGS, key=lambda lag: abs(lag - same_date))
        twin = next((lag for lag in nearest_first if holiday(lag) == name), 0)
        return _Day(is_holiday=True, twin=twin, same_date=same_date)

    distances = range(1, _NEAR_DAYS + 1)
    holidays_before = sum(holiday(distance) is not None for distance in distances)
    holidays_after = sum(holiday(-distance) is not None for distance in distances)
    return _Day(
        is_eve=holiday(-1) is not None,
        is_after=holiday(1) is not None,
        near=min(holidays_before * holidays_after, _MOST_NEAR),
        twin=next((lag for lag in _WEEKDAY_LAGS if holiday(lag) is None), 0),
        same_date=same_date,
    )


def _days_since_same_date(day: date) -> int:
    # Last year may have had no 29 February, so the end of a month counts as its 28th.
    this_year = day.replace(day=min(day.day, 28))
    return (this_year - this_year.replace(year=day.year - 1)).days
