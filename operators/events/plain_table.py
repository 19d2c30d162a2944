"""Dicts and the fields that they share, as columns of Python's values."""

import functools
import itertools
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from fourier_beam.operators.events import plain_scan, records
from fourier_beam.operators.events.plain_cells import NotPlainError
from fourier_beam.operators.events.plain_scan import Cells

MOST_ROWS_ONE_BY_ONE = 24  # More rows than these are read sooner by column.
_SURELY_FLAT = ~(plain_scan.ABSENT | plain_scan.DICT | plain_scan.OTHER)

Record = Mapping[str, Any]
Rows = Sequence[Record]


class Column:
    """One field of many rows. `kinds` is the union of the kinds of its `cells`."""

    def __init__(self, cells: Cells, kinds: int, read_values: Callable[[], list[Any]]) -> None:
        self.cells = cells
        self.kinds = kinds
        self._read_values = read_values
        self._values: list[Any] | None = None

    @classmethod
    def of(cls, values: list[Any]) -> "Column":
        cells = plain_scan.scan_values(values)
        return cls(cells, int(np.bitwise_or.reduce(cells.kinds)), lambda: values)

    @property
    def values(self) -> list[Any]:
        """Gathered on first use, since the cells say all that is needed of most columns."""
        if self._values is None:
            self._values = self._read_values()
        return self._values

    def has_only(self, kinds: int) -> bool:
        return not self.kinds & ~kinds

    def has_mapping(self) -> bool:
        if self.kinds & plain_scan.OTHER:
            return _has_mapping(set(map(type, self.values)))
        return bool(self.kinds & plain_scan.DICT)


class FewRows:
    """Each row with the shared fields, for so few that it is quickest to read them one by one."""

    def __init__(self, rows: Rows, shared: Record) -> None:
        value_types = _value_types(rows)
        if _has_mapping(value_types):
            rows = _flattened(rows)
            value_types = _value_types(rows)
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
        columns = _columns_of(rows, shared)
        if columns is None:
            columns = _columns_of(_flattened(rows), shared)
        if columns is None:
            raise NotPlainError
        return cls(len(rows), columns, shared)

    @classmethod
    def of_lists(cls, size: int, lists: dict[str, list[Any]], shared: Record) -> "ManyRows":
        columns = {name: Column.of(values) for name, values in lists.items()}
        if any(column.has_mapping() for column in columns.values()):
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
    if len(rows) <= MOST_ROWS_ONE_BY_ONE:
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


def _columns_of(
    rows: Rows, shared: Record, prefix: str = "", depth: int = 0
) -> dict[str, Column] | None:
    """By flat name. None if the rows nest their fields so unevenly that each must be flattened."""
    by_name = _scanned(rows) if depth <= records.MAX_NESTING else None
    if by_name is None:
        return None
    columns: dict[str, Column] = {}
    for name, column in by_name.items():
        flat_name = prefix + name
        if column.has_only(_SURELY_FLAT) and flat_name not in columns:
            columns[flat_name] = column
            continue
        if column.kinds == plain_scan.DICT:
            inner = _columns_of(column.values, shared, f"{flat_name}.", depth + 1)
        elif column.has_mapping():
            return None
        elif column.kinds & plain_scan.ABSENT and flat_name in shared:
            inner = {flat_name: Column.of(_values(rows, name, default=shared[flat_name]))}
        else:
            inner = {flat_name: column}
        # Of the fields a.b and a: {b}, the later one wins, and rows may differ in their order.
        if inner is None or not columns.keys().isdisjoint(inner):
            return None
        columns |= inner
    return columns


def _scanned(rows: Rows) -> dict[str, Column] | None:
    """A column for each field that any row has. None if some field's name is no text."""
    names = tuple(rows[0])  # As a rule the first row has them all.
    cells = _cells(rows, names)
    if cells is None:
        names = _field_names(rows)
        cells = _cells(rows, names)
    if cells is None:
        return None
    unions = np.bitwise_or.reduce(cells.kinds, axis=1).tolist()
    by_field = map(Cells, cells.kinds, cells.numbers, cells.hashes)
    return {
        name: Column(of_field, kinds, functools.partial(_values, rows, name))
        for name, of_field, kinds in zip(names, by_field, unions, strict=True)
    }


def _cells(rows: Rows, names: tuple[str, ...]) -> Cells | None:
    may_be_sparse = records.is_rare(sum(map(len, rows)), len(names) * len(rows))
    if may_be_sparse and records.is_sparse(rows):
        raise NotPlainError
    return plain_scan.scan_dicts(rows, names)


def _values(rows: Rows, name: str, default: Any = None) -> list[Any]:
    return [row.get(name, default) for row in rows]


def _value_types(rows: Rows) -> set[type]:
    types: set[type] = set()
    for row in rows:
        types.update(map(type, row.values()))
    return types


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
