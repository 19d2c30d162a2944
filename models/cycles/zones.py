"""Time zones by name, and the wall time at which cycles start. Imports nothing slow."""

import functools
import math
import zoneinfo
from datetime import datetime, timedelta

from fourier_beam.models.cycles.durations import DAY, MILLISECOND
from fourier_beam.models.errors import UsageError, nearest

MONDAY = 4 * DAY  # The first of 1970, which began on a Thursday.


@functools.cache
def zone_names() -> dict[str, str]:
    """The name of every time zone, by its spelling in lower case."""
    return {name.lower(): name for name in zoneinfo.available_timezones()}


def is_timezone(name: str) -> bool:
    try:
        zoneinfo.ZoneInfo(name)
    except (zoneinfo.ZoneInfoNotFoundError, ValueError, OSError):
        return False
    return True


def check_timezone(name: str) -> None:
    if not is_timezone(name):
        hint = nearest(name, sorted(zoneinfo.available_timezones()))
        if not hint.endswith("?"):  # No name is close, and a list of them all would not help.
            hint = "write it as in America/New_York"
        raise UsageError(f"--timezone: {name!r} is not a time zone; {hint}")


def parse_origin(text: str | None) -> int:
    """The wall time, in microseconds since 1970, at which every period has phase zero."""
    if text is None:
        return MONDAY
    try:
        since_1970 = datetime.fromisoformat(text) - datetime(1970, 1, 1)
    except (ValueError, TypeError):
        raise UsageError(
            f"--origin: {text!r} is not a wall time; write it as in 2024-01-07T06:00, with no zone"
        ) from None
    return math.floor(since_1970 / timedelta(milliseconds=1)) * MILLISECOND


def starts_a_month(text: str) -> bool:
    """Whether an --origin is midnight on the first of a month."""
    origin = datetime.fromisoformat(text)
    return origin == datetime(origin.year, origin.month, 1)
