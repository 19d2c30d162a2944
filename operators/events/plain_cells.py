"""Single Python values, read as `Parser` reads a column of them, in a microsecond or two."""

import re
from datetime import UTC, datetime, timedelta
from typing import Any

from fourier_beam.models.config.flags import plain_name
from fourier_beam.models.cycles.clock import EARLIEST, LATEST
from fourier_beam.operators.events import records, tokens
from fourier_beam.operators.events.hashing import hash_plain, hash_text
from fourier_beam.operators.events.times import EPOCH_UNITS

_ISO = re.compile(
    r"\d{4}-\d\d-\d\d([T ]([01]\d|2[0-3]):\d\d(:\d\d(\.\d{1,6})?)?"
    r"(Z|[+-](0\d|1[0-4]):(00|30|45))?)?",
    re.ASCII,
)
_NAME = re.compile(r"[\w:/=@-]+( [\w:/=@-]+)*", re.ASCII)
_NOT_A_WORD = re.compile(r"[^a-z0-9]+")
_WALL_EPOCH, _MICROSECOND = datetime(1970, 1, 1), timedelta(microseconds=1)
EPOCH = _WALL_EPOCH.replace(tzinfo=UTC)
_REMEMBERED, _LONGEST_REMEMBERED = 4096, 64  # Values of a column, and their characters.


class NotPlainError(Exception):
    """Only the parser of columns can read this, or say what is wrong with it."""


def time_of(value: Any, time_format: str | None) -> tuple[int, bool]:
    """Microseconds since 1970, and whether they are real time rather than a wall clock's."""
    if type(value) in (int, float) and time_format != "spreadsheet" and abs(value) < 2**62:
        size = abs(value := float(value))
        unit = EPOCH_UNITS.get(time_format or "") or 10 ** (
            9 - 3 * ((size >= 1e11) + (size >= 1e14) + (size >= 1e17))
        )
        micros, zoned = round(value * (unit / 1000)), True
    elif isinstance(value, str | datetime) and _ISO.fullmatch(text := str(value)):
        try:
            time = datetime.fromisoformat(text)
        except ValueError:
            raise NotPlainError from None
        zoned = time.tzinfo is not None
        micros = (time - (EPOCH if zoned else _WALL_EPOCH)) // _MICROSECOND
    else:
        raise NotPlainError
    if not EARLIEST <= micros < LATEST:
        raise NotPlainError
    return micros, zoned


def name_of(value: Any) -> str:
    """A key or an id that has no other spelling."""
    if type(value) is int or (type(value) is str and _NAME.fullmatch(value)):
        return str(value)
    raise NotPlainError


class Categories(dict[Any, int]):
    """The hash of each value of one column. It remembers the texts that it has lately met."""

    def __init__(self, name: str, missing: tuple[str, ...]) -> None:
        self._name, self._missing, self._first = name, missing, hash_text(plain_name(name))
        self._missing_words = {word.lower() for word in missing}

    def __missing__(self, value: Any) -> int:
        """Only texts and None are kept, since 1, 1.0 and True are one key of a dict."""
        if type(value) is not str and value is not None:
            return self[_text_of(value)]
        text = value or ""
        if text.isascii() and text == text.strip() and not (text[-1:] == "0" and "." in text):
            lowered = text.lower()
            found = hash_plain(
                self._first, b"" if lowered in self._missing_words else lowered.encode()
            )
        else:
            found = int(
                tokens.categories(self._name, records.column_of([text]), self._missing).hashes[0]
            )
        if len(text) <= _LONGEST_REMEMBERED:
            if len(self) >= _REMEMBERED:
                self.clear()
            self[value] = found
        return found

    def of_cell(self, value: Any) -> list[int]:
        """For a value or a list of them."""
        if type(value) is not list:
            return [self[_hashable(value)]]
        if len(value) > tokens.MAX_ITEMS:
            raise NotPlainError
        return [self[_hashable(item)] for item in value or [None]]

    def of_words(self, value: Any) -> list[int]:
        if value is not None and not (type(value) is str and value.isascii()):
            raise NotPlainError
        return self.of_cell(_NOT_A_WORD.sub(" ", (value or "").lower()).split())


def _hashable(value: Any) -> Any:
    if value is not None and type(value) not in (str, int, float, bool):
        raise NotPlainError
    return value


def _text_of(value: Any) -> str:
    """As Arrow writes it. It and Python agree on a float only where neither uses an exponent."""
    if type(value) in (int, bool) and abs(value) < 2**53:
        return str(value)
    if type(value) is float and 1e-4 <= abs(value) < 1e9:
        return repr(value).removesuffix(".0")
    if type(value) is float and repr(value) in ("0.0", "nan"):
        return "0" * (value == 0)
    raise NotPlainError
