"""Single Python values, read as `Parser` reads a column of them, in a microsecond or two.

A value is plain if its reading is certain without Arrow. Any other raises NotPlainError.
"""

import re
from bisect import bisect_right
from collections.abc import Sequence
from datetime import datetime
from typing import Any

from fourier_beam.models.cycles.clock import EARLIEST, LATEST
from fourier_beam.operators.events.times.compact import may_be_compact
from fourier_beam.operators.events.times.formats import EPOCH_UNITS, UNIT_LIMITS, UNITS_BY_SIZE
from fourier_beam.operators.events.times.values import EPOCH, MICROSECOND, WALL_EPOCH

_ISO_TIME = re.compile(
    r"\d{4}-\d\d-\d\d([T ]([01]\d|2[0-3]):\d\d(:\d\d(\.\d{1,6})?)?"
    r"(Z|[+-](0\d|1[0-4]):(00|30|45))?)?",
    re.ASCII,
)
_LARGEST_TIME = 2**62  # No unit makes a time of a larger number.
_LEAST_SURE_COUNT = 10**8  # Where the format is one of dates, a smaller number is a code.
_NANOS_PER_MICRO = 1000
# Words with single spaces between them, and with nothing to trim or to take for a float.
_SIMPLE_ID = re.compile(r"[\w:/=@-]+( [\w:/=@-]+)*", re.ASCII)
# The texts that `cells.whole_numbers` may spell in another way, such as 101.0 and 1e+05.
_WHOLE_FLOAT = re.compile(r"-?\d+\.0+|-?\d(\.\d+)?[eE]\+\d\d")


class NotPlainError(Exception):
    """Only the parser of columns can read this, or say what is wrong with it."""


def time_of(value: Any, time_format: str | None) -> tuple[int, bool]:
    """Microseconds since 1970, and whether they are real time rather than a wall clock's."""
    if type(value) in (int, float) and time_format != "spreadsheet" and abs(value) < _LARGEST_TIME:
        number = float(value)
        unit = EPOCH_UNITS.get(time_format or "")
        if unit is None:
            if (time_format and number < _LEAST_SURE_COUNT) or may_be_compact(number):
                raise NotPlainError
            unit = UNITS_BY_SIZE[bisect_right(UNIT_LIMITS, abs(number))]
        micros = round(number * (unit / _NANOS_PER_MICRO))
        is_zoned = True
    elif isinstance(value, str | datetime):
        text = str(value)
        if not _ISO_TIME.fullmatch(text):
            raise NotPlainError
        try:
            time = datetime.fromisoformat(text)
        except ValueError:
            raise NotPlainError from None
        is_zoned = time.tzinfo is not None
        micros = (time - (EPOCH if is_zoned else WALL_EPOCH)) // MICROSECOND
    else:
        raise NotPlainError
    if not EARLIEST <= micros < LATEST:
        raise NotPlainError
    return micros, is_zoned


def id_of(value: Any) -> str:
    """An id as text, if it has no other spelling."""
    if type(value) is int or (type(value) is str and _SIMPLE_ID.fullmatch(value)):
        return str(value)
    raise NotPlainError


def key_of(values: Sequence[Any]) -> str:
    """The key that `keys.read_keys` makes of a row's values in the columns of --key."""
    if len(values) == 1:
        return _key_part(values[0])
    return ",".join([_quoted(_key_part(value)) for value in values])


def _key_part(value: Any) -> str:
    """Floats and lists are not plain, since their text depends on the other rows of a column."""
    if type(value) is str:
        # A printable text has no white space but the ordinary one, so Arrow trims it as this does.
        text = value.strip(" ")
        if text.isprintable() and not _WHOLE_FLOAT.fullmatch(text):
            return text
    elif value is None:
        return ""
    elif type(value) in (int, bool):
        return str(value).lower()
    raise NotPlainError


def _quoted(text: str) -> str:
    if "," in text or '"' in text:
        return '"' + text.replace('"', '""') + '"'
    return text
