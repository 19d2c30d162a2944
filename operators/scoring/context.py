"""The fields that all the rows of one call share, such as the user who is to be shown an item."""

import functools
from collections.abc import Mapping
from datetime import UTC, datetime
from typing import Any

import numpy as np
import pyarrow as pa

from fourier_beam.models.errors import UsageError
from fourier_beam.operators.events import records
from fourier_beam.operators.events.columns import Columns, Header
from fourier_beam.operators.events.schema import Schema
from fourier_beam.operators.events.wanted import WantedFields

# A request is small, but each of its rows gets all of its context. This bounds the product.
MOST_REPEATED_VALUES = 5_000_000
_CHARACTERS_OF_A_VALUE = 8


class Context:
    """Joins its fields to rows. A row's own field wins, under any spelling and even if it is null.

    Nested objects are joined field by field, as `user.age` and `user.city`. With `dates_rows`, a
    row that has no time gets the context's, or else the moment at which this was made.
    """

    def __init__(
        self, spec: Schema, wanted: WantedFields, fields: Any, dates_rows: bool = False
    ) -> None:
        self._spec = spec
        self._wanted = wanted
        self.fields = _flat_context(fields, wanted)
        self.default_time = None
        if dates_rows:
            self.default_time = self.fields.get(spec.time)
            if records.is_missing(self.default_time):
                self.default_time = datetime.now(UTC)

    @property
    def adds_nothing(self) -> bool:
        return not self.fields and self.default_time is None

    def merged(self, row: Any) -> Mapping[str, Any]:
        """A flat record, spelt as the settings are. Raises ValueError with the row's fault."""
        if not isinstance(row, Mapping):
            raise ValueError("not a JSON object")
        own = self._wanted.respelt(records.flat_record(row))
        if self.adds_nothing:
            return own
        merged = {**self.fields, **own}
        if self.default_time is not None and not self._has_time(merged):
            merged[self._spec.time] = self.default_time
        return merged

    def merged_columns(self, columns: Columns) -> Columns:
        """With a column for each field that the table lacks."""
        if self.adds_nothing:
            return columns
        table = columns.table
        added = {str(name): value for name, value in self.fields.items()}
        added = {name: value for name, value in added.items() if not columns.has(name)}
        has_time = any(map(columns.has, self._time_names)) or self._has_time(added)
        if self.default_time is not None and not has_time:
            added[self._spec.time] = self.default_time
        for name, value in added.items():
            table = table.append_column(name, _repeated(value, table.num_rows))
        return Columns(table)

    def require_limit(self, row_count: int) -> None:
        if not self.fields:
            return
        value_count = sum(map(_value_count, self.fields.values()))
        if value_count * row_count > MOST_REPEATED_VALUES:
            raise UsageError(
                f"the context has {value_count:,} values, and for {row_count:,} rows that is over "
                f"the limit of {MOST_REPEATED_VALUES:,}; send fewer rows at a time"
            )

    @functools.cached_property
    def _time_names(self) -> list[str]:
        """The fields in which a row may give its time: for date+hour, that name and both parts."""
        time = self._spec.time
        return [time, *Header([]).parts(time)] if "+" in time else [time]

    def _has_time(self, record: Mapping[str, Any]) -> bool:
        return not all(records.is_missing(record.get(name)) for name in self._time_names)


def _flat_context(fields: Any, wanted: WantedFields) -> Mapping[str, Any]:
    if fields is None:
        return {}
    if not isinstance(fields, Mapping):
        raise UsageError(
            f"the context must be one dict or object of fields, not a {type(fields).__name__}"
        )
    try:
        return wanted.respelt(records.flat_record(fields))
    except ValueError as error:
        raise UsageError(f"the context is unusable: {error}") from None


def _repeated(value: Any, count: int) -> pa.Array:
    return records.column_of([value]).take(np.zeros(count, np.int64))


def _value_count(value: Any) -> int:
    """A list counts as its items, and a long text as its words."""
    if isinstance(value, str):
        return 1 + len(value) // _CHARACTERS_OF_A_VALUE
    if isinstance(value, Mapping):
        return _value_count([*value, *value.values()])
    if isinstance(value, list | tuple):
        return 1 + sum(map(_value_count, value))
    return 1
