"""Periods as users write them, and how many harmonics each gets when they do not say."""

from collections.abc import Iterable
from typing import NamedTuple

from fourier_beam.models.cycles.durations import CALENDAR, parse_duration
from fourier_beam.models.errors import UsageError

MAX_PERIODS = 8
MAX_HARMONICS = 1024

# `few_harmonics` gives these to the shortest period, and to each other one.
_FEW_OF_SHORTEST = 8
_FEW_OF_LONGER = 3

# The limits of `many_harmonics`.
_FEWEST = 4
_MOST_OF_SHORTEST = 24
_MOST_OF_LONGER = 112
# For each turn of the shortest period: enough for an hourly weekend that differs from the weekdays.
_MOST_PER_TURN = 12
_MOST_OF_CALENDAR = 4  # A month or a year is seen too seldom for more.


class Period(NamedTuple):
    length: int  # In microseconds.
    harmonics: int | None  # None unless the user gave them.

    @property
    def follows_calendar(self) -> bool:
        return self.length in CALENDAR.values()


def parse_periods(texts: Iterable[str]) -> tuple[Period, ...]:
    """Periods such as `1d`, `7d:28` or `1y`, shortest first."""
    periods: dict[int, Period] = {}
    for text in texts:
        duration, colon, count = (part.strip() for part in text.partition(":"))
        length = CALENDAR.get(duration.lower()) or parse_duration(duration, "--period")
        if not length:
            raise UsageError("--period must be longer than zero, as in --period 1d")
        harmonics = _parse_harmonics(count, text) if colon else None
        if length in periods:
            raise UsageError(f"--period {duration} is given twice; give each period once")
        periods[length] = Period(length, harmonics)
    if not 0 < len(periods) <= MAX_PERIODS:
        raise UsageError(f"give 1 to {MAX_PERIODS} periods, as in --period 1d --period 7d")
    return tuple(periods[length] for length in sorted(periods))


def _parse_harmonics(count: str, period_text: str) -> int:
    is_short_number = count.isdecimal() and len(count) <= len(str(MAX_HARMONICS))
    if not (is_short_number and 0 < int(count) <= MAX_HARMONICS):
        raise UsageError(
            f"--period {period_text[:40]}: after the colon give 1 to {MAX_HARMONICS} harmonics"
        )
    return int(count)


def few_harmonics(periods: tuple[Period, ...]) -> tuple[tuple[int, int], ...]:
    """(length, harmonics) for each period: few enough for a smooth shape, as in the paper."""
    pairs = []
    for index, period in enumerate(periods):
        default = _FEW_OF_SHORTEST if index == 0 else _FEW_OF_LONGER
        pairs.append((period.length, period.harmonics or default))
    return tuple(pairs)


def many_harmonics(periods: tuple[Period, ...], width: int) -> tuple[tuple[int, int], ...]:
    """(length, harmonics) for each period: as many as micro-batches of this width resolve.

    A limit keeps the model fast.
    """
    pairs = []
    for period in periods:
        resolved = period.length // (2 * width)
        default = max(min(resolved, _most_harmonics(period, shortest=periods[0])), _FEWEST)
        pairs.append((period.length, period.harmonics or default))
    return tuple(pairs)


def _most_harmonics(period: Period, shortest: Period) -> int:
    if period.follows_calendar:
        return _MOST_OF_CALENDAR
    if period.length == shortest.length:
        return _MOST_OF_SHORTEST
    return min(_MOST_PER_TURN * period.length // shortest.length, _MOST_OF_LONGER)
