"""The numbers and vectors of dicts, as `features.py` reads them from columns."""

from collections.abc import Sequence
from operator import attrgetter
from types import NoneType
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from fourier_beam.operators.events import plain_scan, records
from fourier_beam.operators.events.cells import Notation
from fourier_beam.operators.events.features import LARGEST
from fourier_beam.operators.events.plain_cells import NotPlainError
from fourier_beam.operators.events.plain_table import (
    Column,
    FewRows,
    ManyRows,
    PlainTable,
    Record,
    joined,
)

_PLAIN_TYPES = {int, float, bool, NoneType}
_LENGTH_OF = attrgetter("length")


class NumberField(NamedTuple):
    name: str  # As the rows spell it.
    length: int | None = None  # Of a vector.


class NumberReader:
    """Gives floats, with NaN for those that are missing."""

    def __init__(self, missing: Sequence[str]) -> None:
        self._missing_codes = None  # The numbers among --missing.
        if missing:
            self._missing_codes = Notation().numbers(pa.array(missing)).values

    def of_values(self, values: list[Any]) -> np.ndarray:
        """For a few values."""
        for value in values:
            if value is not None and (type(value) not in _PLAIN_TYPES or abs(value) > LARGEST):
                raise NotPlainError
        return self._without_codes(np.array(values, float))

    def of_table(self, table: PlainTable, fields: list[NumberField]) -> np.ndarray:
        """[B, N]: the fields side by side, each vector with all its numbers."""
        if isinstance(table, FewRows):
            return self.of_values(_numbers_of(table.rows, fields)).reshape(table.size, -1)
        return self._of_many_rows(table, fields)

    def _of_many_rows(self, table: ManyRows, fields: list[NumberField]) -> np.ndarray:
        shared = {name: table.shared.get(name) for name, _ in fields if table.is_shared(name)}
        shared_numbers = self.of_values(_numbers_of([shared], fields))
        numeric = np.empty((table.size, len(shared_numbers)))
        numeric[:] = shared_numbers
        end = 0
        for name, length in fields:
            start = end
            end += length or 1
            if table.is_shared(name):
                continue
            column = table.columns[name]
            if length:
                column = Column.of(joined(_vector(value, length) for value in column.values))
            if not column.has_only(plain_scan.WITH_NUMBER):
                raise NotPlainError
            numeric[:, start:end] = column.cells.numbers.reshape(table.size, -1)
        if (np.abs(numeric) > LARGEST).any():
            raise NotPlainError
        return self._without_codes(numeric)

    def _without_codes(self, numbers: np.ndarray) -> np.ndarray:
        if self._missing_codes is not None:
            numbers[np.isin(numbers, self._missing_codes)] = np.nan
        return numbers


def _numbers_of(rows: Sequence[Record], fields: list[NumberField]) -> list[Any]:
    """Row after row, and not yet checked."""
    if not any(map(_LENGTH_OF, fields)):
        return [row.get(name) for row in rows for name, _ in fields]
    values: list[Any] = []
    for row in rows:
        for name, length in fields:
            if length:
                values += _vector(row.get(name), length)
            else:
                values.append(row.get(name))
    return values


def _vector(value: Any, length: int) -> list[Any]:
    if type(value) is list and len(value) == length:
        return value
    if records.is_missing(value) or (type(value) is list and not value):
        return [None] * length
    raise NotPlainError
