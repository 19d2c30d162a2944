"""How --cross and --vector-length are spelt."""

import re
from collections.abc import Iterable

from fourier_beam.models.errors import UsageError

MOST_CROSSED = 4  # The columns of one cross.
_BETWEEN_COLUMNS = re.compile(r"(?<!\\):")  # A colon with no backslash before it.


def cross_name(columns: Iterable[str]) -> str:
    r"""As --cross takes it. A colon in a column's own name is written `\:`."""
    return ":".join(column.replace(":", r"\:") for column in columns)


def crossed_columns(name: str) -> tuple[str, ...]:
    r"""Undoes `cross_name`.

    >>> crossed_columns(r"user:og\:type")
    ('user', 'og:type')
    """
    columns = [part.replace(r"\:", ":").strip() for part in _BETWEEN_COLUMNS.split(name)]
    if not all(columns) or not 2 <= len(columns) <= MOST_CROSSED:
        raise UsageError(
            f"--cross: {name!r} is not 2 to {MOST_CROSSED} columns with colons between them, "
            "as in user:item"
        )
    return tuple(columns)


def length_entry(column: str, length: int) -> str:
    """As --vector-length takes it."""
    return f"{column}={length}"


def column_and_length(entry: str) -> tuple[str, int]:
    """Undoes `length_entry`."""
    match = re.fullmatch(r"(?s)(.+)=\s*([0-9]{1,9})", entry.strip())
    if not match or not int(match[2]):
        raise UsageError(
            f"--vector-length: {entry!r} is not a column and its length, as in embedding=64"
        )
    return match[1].strip(), int(match[2])
