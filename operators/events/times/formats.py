"""What the values of --time-format mean."""

import numpy as np

from fourier_beam.operators.events.times.directives import names_only_a_week

# The nanoseconds in each unit.
EPOCH_UNITS = {"epoch-s": 10**9, "epoch-ms": 10**6, "epoch-us": 10**3, "epoch-ns": 1}
# The order of the day and the month, as a format of strptime.
ORDERS = {"day-first": "%d %m", "month-first": "%m %d"}
NAMED_FORMATS = (*ORDERS, *EPOCH_UNITS, "spreadsheet")
# A date such as 03/04/2024, whose day and month cannot be told apart by their spelling.
YEAR_LAST = r"^(?P<first>\d{1,2})(?P<mark>[-/.]) ?(?P<second>\d{1,2})[-/.] ?(?P<year>\d{4}|\d{2})\b"

# If no unit is named, a number below the first limit is seconds, below the second milliseconds,
# and so on. That puts it between 1973 and about the year 5000.
UNIT_LIMITS = (1e11, 1e14, 1e17)
UNITS_BY_SIZE = tuple(EPOCH_UNITS.values())


def epoch_unit(magnitude: np.ndarray) -> np.ndarray:
    """The nanoseconds in the unit that each number's size suggests."""
    return np.array(UNITS_BY_SIZE)[np.searchsorted(UNIT_LIMITS, magnitude, side="right")]


def is_custom(time_format: str | None) -> bool:
    """Whether it is a format of strptime."""
    return time_format is not None and time_format not in NAMED_FORMATS


def takes_compact_dates(time_format: str | None) -> bool:
    """Whether 202401080930 is a date although the format does not say so."""
    return time_format is None or time_format in ORDERS


def has_minutes_in_digits(time_format: str | None) -> bool:
    """Whether 15 in a column of times of day is 00:15, as 530 is 05:30."""
    return (time_format or "").endswith(" %H%M")


def has_clock_column(time_format: str | None) -> bool:
    """Whether the second column of --time date+hour is read as an hour or a time such as 05:30."""
    return not (has_minutes_in_digits(time_format) or names_only_a_week(time_format))
