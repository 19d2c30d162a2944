"""Rows as Python's dicts, for a user's own transforms.

Arrow reads some values that Python cannot. A row with such a value is given as None.
"""

import json
from typing import Any

import pyarrow as pa

REASON = "it has a value that Python cannot read, such as a date past the year 9999"
MaybeDict = dict[str, Any] | None
_CONVERSION_ERRORS = (OverflowError, ValueError)


def dicts_of_table(table: pa.Table) -> list[MaybeDict]:
    """If the conversion fails, the table is halved until the rows at fault stand alone."""
    try:
        return list(table.to_pylist())
    except _CONVERSION_ERRORS:
        if len(table) == 1:
            return [None]
        half = len(table) // 2
        return dicts_of_table(table[:half]) + dicts_of_table(table[half:])


def dict_of_line(line: bytes) -> MaybeDict:
    try:
        record: dict[str, Any] = json.loads(line)
    except _CONVERSION_ERRORS:
        return None
    return record
