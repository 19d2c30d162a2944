"""Durations as users write them. Inside the product, time is a whole number of microseconds."""

import re
from fractions import Fraction

from fourier_beam.models.errors import UsageError

MILLISECOND = 1_000
SECOND = 1_000_000
MINUTE = 60 * SECOND
HOUR = 60 * MINUTE
DAY = 24 * HOUR
WEEK = 7 * DAY
LONGEST = 36_600 * DAY  # A little over 100 years.
# The calendar's own periods. No duration has the odd microsecond, so these lengths name them.
MONTH = 30 * DAY + 1
YEAR = 365 * DAY + 1
CALENDAR = {"1mo": MONTH, "1y": YEAR, "12mo": YEAR}
# A forecaster's micro-batch or horizon may be some months. Its length is then so many of these.
MEAN_MONTH = 2_629_746 * SECOND
MONTHS_A_YEAR = 12

_UNITS = {"w": WEEK, "d": DAY, "h": HOUR, "m": MINUTE, "s": SECOND}
_NUMBER = r"[0-9]{1,15}(?:\.[0-9]{1,9})?|\.[0-9]{1,9}"
_DURATION = re.compile(rf"(?P<number>{_NUMBER}) ?(?P<unit>[wdhms])")
_MONTHS = re.compile(r"(?P<number>[0-9]{1,9}) ?(?P<unit>mo|y)")


def parse_duration(text: str, flag: str, takes_months: bool = False) -> int:
    """Microseconds in a duration such as `15m`. Beam's timestamps stop at the millisecond.

    With `takes_months`, it may also be whole months or years, such as `3mo`. See `months_in`.
    """
    written = text.strip().lower()
    if written == "0":
        return 0
    if match := _DURATION.fullmatch(written):
        micros = Fraction(match["number"]) * _UNITS[match["unit"]]
    elif takes_months and (match := _MONTHS.fullmatch(written)):
        months = int(match["number"]) * (MONTHS_A_YEAR if match["unit"] == "y" else 1)
        micros = Fraction(months * MEAN_MONTH)
    else:
        or_months = ", or whole months or years, as in 3mo or 1y" if takes_months else ""
        raise UsageError(
            f"{flag}: {text[:40]!r} is not a duration; give a number and s, m, h, d or w, as in 15m"
            f"{or_months}"
        )
    if micros % MILLISECOND or micros > LONGEST:
        raise UsageError(f"{flag}: {text!r} must be whole milliseconds, and at most 100 years")
    return int(micros)


def months_in(micros: int) -> int:
    """The months of a duration that was written in months or years. Zero for any other."""
    return 0 if micros % MEAN_MONTH else micros // MEAN_MONTH


def format_duration(micros: int) -> str:
    """The shortest spelling that `parse_duration` reads back, in days at most."""
    for name, length in CALENDAR.items():
        if micros == length:
            return name
    if months := months_in(micros):
        return f"{months}mo"
    for unit in "dhms":
        if micros and micros % _UNITS[unit] == 0:
            return f"{micros // _UNITS[unit]}{unit}"
    return f"{micros / SECOND:.3f}".rstrip("0").rstrip(".") + "s"
