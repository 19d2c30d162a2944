"""Dicts and the fields that they share, as columns of Python's values."""

import itertools
from collections.abc import Iterable, Mapping, Sequence
from operator import itemgetter
from typing import Any, NamedTuple

from fourier_beam.operators.events import records
from fourier_beam.operators.events.plain_cells import NotPlainError

# More rows than these are read by column, which pays sooner if they share some fields.
MOST_ROWS_ONE_BY_ONE = 100
MOST_SHARING_ROWS_ONE_BY_ONE = 24

Record = Mapping[str, Any]
Rows = Sequence[Record]


class Column(NamedTuple):
    values: list[Any]
    types: set[type]  # Of those values.

    @classmethod
    def of(cls, values: list[Any]) -> "Column":
        return cls(values, set(map(type, values)))


class FewRows:
    """Each row with the shared fields, for so few that it is quickest to read them one by one."""

    def __init__(self, rows: Rows, shared: Record) -> None:
        value_types = {type(value) for row in rows for value in row.values()}
        if _has_mapping(value_types):
            rows = _flattened(rows)
            value_types = {type(value) for row in rows for value in row.values()}
        if len(rows) > 1 and records.is_sparse(rows):
            raise NotPlainError
        if shared:
            rows = [{**shared, **row} for row in rows]
            value_types.update(map(type, shared.values()))
        self.rows = rows
        self.size = len(rows)
        self.names = _field_names(rows)
        self.has_only_scalars = value_types <= records.SCALAR_TYPES

    def values(self, name: str) -> list[Any]:
        return [row.get(name) for row in self.rows]

    def is_shared(self, _: str) -> bool:
        return False


class ManyRows:
    """`columns` has the fields that any row has. Of the others, `shared` has the one value."""

    def __init__(self, size: int, columns: dict[str, Column], shared: Record) -> None:
        self.size = size
        self.columns = columns
        self.shared = shared
        self.names = tuple({**shared, **columns})

    @classmethod
    def of_rows(cls, rows: Rows, shared: Record) -> "ManyRows":
        columns = _uniform_columns(rows)
        if columns is None:
            columns = _ragged_columns(rows, shared)
        return cls(len(rows), columns, shared)

    @classmethod
    def of_lists(cls, size: int, lists: dict[str, list[Any]], shared: Record) -> "ManyRows":
        columns = {name: Column.of(values) for name, values in lists.items()}
        if any(_has_mapping(column.types) for column in columns.values()):
            raise NotPlainError
        return cls(size, columns, shared)

    def values(self, name: str) -> list[Any]:
        if self.is_shared(name):
            return [self.shared.get(name)] * self.size
        return self.columns[name].values

    def is_shared(self, name: str) -> bool:
        """A field that nothing has is shared too: it is missing from every row."""
        return name not in self.columns


PlainTable = FewRows | ManyRows


def table_of(rows: Rows, shared: Record) -> PlainTable:
    """`shared` is flat, and has the fields of the rows that lack their own."""
    if set(map(type, rows)) != {dict}:
        raise NotPlainError
    if len(rows) <= (MOST_SHARING_ROWS_ONE_BY_ONE if shared else MOST_ROWS_ONE_BY_ONE):
        return FewRows(rows, shared)
    return ManyRows.of_rows(rows, shared)


def joined(lists: Iterable[Iterable[Any]]) -> list[Any]:
    """Their items in one list. This is quicker than `itertools.chain`."""
    items: list[Any] = []
    for part in lists:
        items += part
    return items


def are_all_alike(values: list[Any]) -> bool:
    """Whether the first can be read for all. 1 and True are equal, but are not read alike."""
    first = values[0]
    is_one_type = type(first) in records.SCALAR_TYPES and len(set(map(type, values))) == 1
    return is_one_type and values.count(first) == len(values)


def _uniform_columns(rows: Rows, prefix: str = "", depth: int = 0) -> dict[str, Column] | None:
    """By flat name. None unless all rows have the same fields, at every level."""
    names = tuple(rows[0])
    if depth > records.MAX_NESTING or sum(map(len, rows)) != len(names) * len(rows):
        return None
    try:
        by_field = _transposed(rows, names)
    except KeyError:
        return None
    columns: dict[str, Column] = {}
    for name, values in zip(names, by_field, strict=True):
        column = Column.of(values)
        flat_name = f"{prefix}{name}" if prefix else name
        if column.types == {dict}:
            inner = _uniform_columns(values, f"{flat_name}.", depth + 1)
        else:
            inner = None if _has_mapping(column.types) else {flat_name: column}
        # Of the fields a.b and a: {b}, the later one wins, and rows may differ in their order.
        if inner is None or not columns.keys().isdisjoint(inner):
            return None
        columns |= inner
    return columns


def _transposed(rows: Rows, names: tuple[str, ...]) -> list[list[Any]]:
    """Each field's values. One `itemgetter` of all fields costs half as much as one for each."""
    if len(names) <= 1:
        return [list(map(itemgetter(name), rows)) for name in names]
    row_after_row = joined(map(itemgetter(*names), rows))
    return [row_after_row[place :: len(names)] for place in range(len(names))]


def _ragged_columns(rows: Rows, shared: Record) -> dict[str, Column]:
    """A row that lacks a field gets the shared value, if there is one."""
    if _has_mapping(set(map(type, joined(row.values() for row in rows)))):
        rows = _flattened(rows)
    if records.is_sparse(rows):
        raise NotPlainError
    columns = {}
    for name in _field_names(rows):
        default = shared.get(name)
        columns[name] = Column.of([row.get(name, default) for row in rows])
    return columns


def _has_mapping(types: set[type]) -> bool:
    if types <= records.SCALAR_TYPES:
        return False
    return any(issubclass(kind, Mapping) for kind in types - records.SCALAR_TYPES)


def _flattened(rows: Rows) -> Rows:
    try:
        return [records.flat_record(row) for row in rows]
    except ValueError:
        raise NotPlainError from None


def _field_names(rows: Rows) -> tuple[str, ...]:
    """The name of each field that any row has."""
    if len(rows) == 1:
        return tuple(rows[0])
    return tuple(dict.fromkeys(itertools.chain(*rows)))
