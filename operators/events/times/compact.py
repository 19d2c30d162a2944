"""Dates that are all digits, such as 20240108, where no --time-format says what a number is.

Each length is also a count since 1970:

    14 digits   Out of range as a count, so it is the date.
    12 digits   Milliseconds in 1976, which no stream has, so it is the date.
    10 digits   Seconds in the 2030s, so it is the count.
     8 digits   Seconds in August 1970. A stream that counts from zero passes through those, so it
                is the date only where something else shows that the stream does not.
"""

import functools

import numpy as np

from fourier_beam.models.cycles.durations import DAY, HOUR, MINUTE, SECOND
from fourier_beam.models.errors import log
from fourier_beam.operators.events.times.values import Times

_FIRST_YEAR = 1900
_END_YEAR = 2100
# For each length, the factor that pads a number to YYYYMMDDhhmmss.
_DAY_PADDING = 10**6
_PADDINGS = (_DAY_PADDING, 10**2, 1)
_YEAR_PLACE = 10**10
_END_OF_DAYS = _END_YEAR * _YEAR_PLACE // _DAY_PADDING * SECOND  # Were 8 digits read as seconds.


def may_be_compact(number: float) -> bool:
    padded = (number * padding for padding in _PADDINGS)
    return any(_FIRST_YEAR <= digits / _YEAR_PLACE < _END_YEAR for digits in padded)


def days_in_seconds(times: Times) -> Times | None:
    """The dates that were read as seconds since 1970, or None. All other times are `bad`."""
    if times.micros.min(initial=_END_OF_DAYS) >= _END_OF_DAYS:
        return None
    may_be_day = times.zoned & ~times.bad & ~times.missing & (times.micros < _END_OF_DAYS)
    dates = read_compact(np.where(may_be_day, times.micros / SECOND, 0), takes_days=True)
    return None if dates is None or dates.bad.all() else dates


@functools.cache  # So that it is said once.
def warn_of_days_in_seconds(name: str) -> None:
    log.warning(
        "%s has a number that spells a date, as 20240108 does, and it is read as seconds since "
        "1970. For dates give --time-format %%Y%%m%%d, and for seconds --time-format epoch-s",
        name,
    )


def read_compact(numbers: np.ndarray, takes_days: bool) -> Times | None:
    """On the wall clock. Numbers that are no such date are `bad`. None if no number can be one.

    Those of 8 digits are dates only with `takes_days`.
    """
    digits = np.zeros(len(numbers), np.int64)
    for padding in _PADDINGS:
        if padding == _DAY_PADDING and not takes_days:
            continue
        least = _FIRST_YEAR * _YEAR_PLACE // padding
        end = _END_YEAR * _YEAR_PLACE // padding
        fits = (least <= numbers) & (numbers < end)
        if fits.any():
            fits &= np.floor(numbers) == numbers
            digits[fits] = numbers[fits] * padding
    if not digits.any():
        return None
    year = digits // _YEAR_PLACE
    month, day, hour, minute, second = (digits // 100**place % 100 for place in (4, 3, 2, 1, 0))
    months = ((year - 1970) * 12 + month - 1).astype("datetime64[M]")
    first_day = months.astype("datetime64[D]").astype(np.int64)
    month_length = (months + 1).astype("datetime64[D]").astype(np.int64) - first_day
    is_date = (month >= 1) & (month <= 12) & (day >= 1) & (day <= month_length)
    is_time = (hour < 24) & (minute < 60) & (second < 60)
    return Times(
        micros=(first_day + day - 1) * DAY + hour * HOUR + minute * MINUTE + second * SECOND,
        zoned=np.zeros(len(numbers), bool),
        missing=np.zeros(len(numbers), bool),
        bad=~(is_date & is_time),
    )
