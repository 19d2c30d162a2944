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
CALENDAR = {"1mo": MONTH, "1y": YEAR}

_UNITS = {"w": WEEK, "d": DAY, "h": HOUR, "m": MINUTE, "s": SECOND}
_NUMBER = r"[0-9]{1,15}(?:\.[0-9]{1,9})?|\.[0-9]{1,9}"
_DURATION = re.compile(rf"(?P<number>{_NUMBER}) ?(?P<unit>[wdhms])")


def parse_duration(text: str, flag: str) -> int:
    """Microseconds in a duration such as `15m`. Beam's timestamps stop at the millisecond."""
    written = text.strip().lower()
    if written == "0":
        return 0
    match = _DURATION.fullmatch(written)
    if not match:
        raise UsageError(
            f"{flag}: {text[:40]!r} is not a duration; give a number and s, m, h, d or w, as in 15m"
        )
    micros = Fraction(match["number"]) * _UNITS[match["unit"]]
    if micros % MILLISECOND or micros > LONGEST:
        raise UsageError(f"{flag}: {text!r} must be whole milliseconds, and at most 100 years")
    return int(micros)


def format_duration(micros: int) -> str:
    """The shortest spelling that `parse_duration` reads back, in days at most."""
    for name, length in CALENDAR.items():
        if micros == length:
            return name
    for unit in "dhms":
        if micros and micros % _UNITS[unit] == 0:
            return f"{micros // _UNITS[unit]}{unit}"
    return f"{micros / SECOND:.3f}".rstrip("0").rstrip(".") + "s"
