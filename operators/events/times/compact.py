"""Dates that are all digits, such as 20240108, where no --time-format says what a number is.

As a count since 1970, one of 8 digits would be in 1970, one of 12 in 1976, and one of 14 out of
range. One of 10 digits, with an hour, cannot be told from the seconds of the 2030s, and is left.
"""

import numpy as np

from fourier_beam.models.cycles.durations import DAY, HOUR, MINUTE, SECOND
from fourier_beam.operators.events.times.values import Times

_FIRST_YEAR = 1900
_END_YEAR = 2100
# For each length, the factor that pads a number to YYYYMMDDhhmmss.
_PADDINGS = (10**6, 10**2, 1)
_YEAR_PLACE = 10**10


def may_be_compact(number: float) -> bool:
    return any(
        _FIRST_YEAR * _YEAR_PLACE <= number * padding < _END_YEAR * _YEAR_PLACE
        for padding in _PADDINGS
    )


def read_compact(numbers: np.ndarray) -> Times | None:
    """On the wall clock. Numbers that are no such date are `bad`. None if no number can be one."""
    digits = np.zeros(len(numbers), np.int64)
    for padding in _PADDINGS:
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
