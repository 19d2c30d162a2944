"""The tokens of many dicts, column by column. A field that all of them share is read once.

Each call of Arrow or NumPy has a cost of its own, so the values of all columns are hashed together.
"""

from collections.abc import Sequence
from types import NoneType
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from fourier_beam.models.features.hashing import combine
from fourier_beam.models.runtime.jit import compiled
from fourier_beam.operators.events import crosses, records, spaces, tokens
from fourier_beam.operators.events.plain_cells import NotPlainError
from fourier_beam.operators.events.plain_table import Column, ManyRows, joined
from fourier_beam.operators.events.plain_tokens import Categories, Field, TokenFields, pairs_of
from fourier_beam.operators.events.schema import Schema
from fourier_beam.operators.events.tokens import RowTokens, Tokens

_SEPARATOR = "\0"
_SEPARATOR_BYTE = ord(_SEPARATOR)
_TEXT_TYPES = {str, NoneType}
_INTEGER_TYPES = {int, NoneType}


class _Shared(NamedTuple):
    """The tokens that every row has in a column."""

    hashes: list[int]
    power: float = tokens.LIST_POWER


# A column's tokens. An array [B] says that each row has one.
_ColumnTokens = _Shared | np.ndarray | Tokens


class _Items(NamedTuple):
    """The scalars of a column, which are the items of its lists if it has any."""

    categories: Categories
    column: Column
    lengths: np.ndarray | None  # [B] Of each row's list.


class ColumnTokenizer:
    def __init__(self, spec: Schema) -> None:
        self._spec = spec
        self._missing = tuple(spec.missing)

    def tokens(self, table: ManyRows, fields: TokenFields) -> RowTokens:
        parts = [part for cross in fields.crosses for part in cross.parts]
        by_name = self._categories(table, [*fields.categorical, *parts])
        by_column = [by_name[field.categories.name] for field in fields.categorical]
        for cross in fields.crosses:
            of_parts = [by_name[part.categories.name] for part in cross.parts]
            by_column.append(_crossed(cross.categories, cross.parts, of_parts, table.size))
        by_column += [self._words(table, field) for field in fields.texts]
        return _by_row(by_column, table.size)

    def _categories(self, table: ManyRows, fields: list[Field]) -> dict[str, _ColumnTokens]:
        """By each column's name in the settings."""
        by_name: dict[str, _ColumnTokens] = {}
        varying: dict[str, _Items] = {}
        for name, categories in fields:
            if table.is_shared(name):
                by_name[categories.name] = _Shared(categories.of_cell(table.shared.get(name)))
            elif categories.name not in varying:
                varying[categories.name] = _items(categories, table.columns[name])
        hashes = self._hashes(list(varying.values()))
        for name, items in varying.items():
            by_name[name] = _with_rows(hashes[name], items.lengths, tokens.LIST_POWER)
        return by_name

    def _hashes(self, columns: list[_Items]) -> dict[str, np.ndarray]:
        """By column, the token of each of its items."""
        texts = []
        integers = []
        hashes = {}
        for items in columns:
            if items.column.types <= _TEXT_TYPES:
                texts.append(items)
            elif items.column.types <= _INTEGER_TYPES:
                integers.append(items)
            else:
                hashes[items.categories.name] = _one_by_one(items)
        if texts:
            hashes |= self._together(texts, _text_array(texts))
        if integers:
            try:
                hashes |= self._together(integers, _integer_array(integers))
            except OverflowError:
                hashes |= {items.categories.name: _one_by_one(items) for items in integers}
        return hashes

    def _together(self, columns: list[_Items], values: pa.Array) -> dict[str, np.ndarray]:
        """As `_hashes`. `values` has those of the columns, one column after another."""
        hashes = tokens.value_hashes(spaces.as_seen(self._spec, values), self._missing)
        counts = [len(items.column.values) for items in columns]
        name_hashes = np.array([items.categories.name_hash for items in columns])
        hashes = combine(name_hashes.repeat(counts), hashes)
        by_name = {}
        start = 0
        for items, count in zip(columns, counts, strict=True):
            by_name[items.categories.name] = hashes[start : start + count]
            start += count
        return by_name

    def _words(self, table: ManyRows, field: Field) -> _ColumnTokens:
        if table.is_shared(field.name):
            words = field.categories.of_words(table.shared.get(field.name))
            return _Shared(words, tokens.TEXT_POWER)
        lists = list(map(field.categories.words_in, table.values(field.name)))
        items = _items(field.categories, Column(lists, {list}))
        hashes = tokens.value_hashes(_text_array([items]), missing=())
        hashes = combine(field.categories.name_hash, hashes)
        return _with_rows(hashes, items.lengths, tokens.TEXT_POWER)


def _items(categories: Categories, column: Column) -> _Items:
    """An empty list has one missing item, and among lists a scalar is a list of one."""
    if list not in column.types:
        return _Items(categories, _without_nan(column), lengths=None)
    lists = [(value or [None]) if type(value) is list else [value] for value in column.values]
    lengths = np.fromiter(map(len, lists), np.int64, len(lists))
    if lengths.max() > tokens.MAX_ITEMS:
        raise NotPlainError
    return _Items(categories, Column.of(joined(lists)), lengths)


def _without_nan(column: Column) -> Column:
    """With None in its place. pandas puts NaN for a missing text."""
    if float not in column.types:
        return column
    return Column.of([None if records.is_missing(value) else value for value in column.values])


def _integer_array(columns: list[_Items]) -> pa.Array:
    """One column after another. Raises OverflowError for a value beyond int64."""
    return pa.array(joined(items.column.values for items in columns), pa.int64())


def _text_array(columns: list[_Items]) -> pa.Array:
    """One column after another, with an empty text for None.

    Python joins texts, and compiled code splits them again, in a third of the time of `pa.array`.
    """
    by_column = []
    for items in columns:
        values, types = items.column
        by_column.append([value or "" for value in values] if NoneType in types else values)
    count = sum(map(len, by_column))
    separated = _SEPARATOR.join(map(_SEPARATOR.join, by_column))
    offsets, data = _split(separated.encode(), count)
    if not len(offsets):
        return pa.array(joined(by_column), pa.large_string())
    return pa.LargeStringArray.from_buffers(count, pa.py_buffer(offsets), pa.py_buffer(data))


@compiled
def _split(separated: bytes, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Arrow's offsets and data for `count` texts. No offsets, if a text has the separator in it."""
    offsets = np.zeros(count + 1, np.int64)
    data = np.empty(len(separated), np.uint8)
    texts = 1
    size = 0
    for byte in separated:
        if byte != _SEPARATOR_BYTE:
            data[np.uint64(size)] = byte
            size += 1
        elif texts == count:
            return offsets[:0], data
        else:
            offsets[texts] = size
            texts += 1
    offsets[count] = size
    return offsets, data[:size]


def _one_by_one(items: _Items) -> np.ndarray:
    values, types = items.column
    if not types <= records.SCALAR_TYPES:
        raise NotPlainError
    return np.fromiter(map(items.categories.__getitem__, values), np.int64, len(values))


def _with_rows(hashes: np.ndarray, lengths: np.ndarray | None, power: float) -> _ColumnTokens:
    if lengths is None:
        return hashes
    rows = np.repeat(np.arange(len(lengths)), lengths)
    return Tokens(rows, hashes, shares=(lengths**-power)[rows])


def _crossed(
    cross: Categories, parts: list[Field], columns: list[_ColumnTokens], size: int
) -> _ColumnTokens:
    """`columns` has the tokens of each of the `parts`."""
    shared = [column.hashes for column in columns if isinstance(column, _Shared)]
    if len(shared) == len(columns):
        return _Shared(pairs_of(cross, parts, shared))
    if all(map(_has_one_each, columns)):
        return _single_pairs(cross, parts, list(map(_singles, columns)), size)
    by_part = {
        part.categories.name: _spelt_out(column, size)
        for part, column in zip(parts, columns, strict=True)
    }
    crossed = crosses.cross(cross.name, by_part, size)
    if crossed.is_too_long.any():
        raise NotPlainError
    return crossed.tokens


def _single_pairs(
    cross: Categories, parts: list[Field], singles: Sequence[Any], size: int
) -> np.ndarray:
    """`crosses.cross`, where each part has one token for each row or one for all."""
    hashes = singles[0]
    for further in singles[1:]:
        hashes = combine(hashes, further)
    is_missing = np.zeros(size, bool)
    for part, of_part in zip(parts, singles, strict=True):
        is_missing |= of_part == part.categories.blank
    hashes[is_missing] = cross.blank
    return hashes


def _has_one_each(column: _ColumnTokens) -> bool:
    if isinstance(column, _Shared):
        return len(column.hashes) == 1
    return isinstance(column, np.ndarray)


def _singles(column: _ColumnTokens) -> Any:
    """Of a column that `_has_one_each`: an array, or one hash for all rows."""
    return column.hashes[0] if isinstance(column, _Shared) else column


def _spelt_out(column: _ColumnTokens, size: int) -> Tokens:
    if isinstance(column, np.ndarray):
        return Tokens(np.arange(size), column, np.ones(size))
    if isinstance(column, Tokens):
        return column
    count = len(column.hashes)
    return Tokens(
        rows=np.arange(size).repeat(count),
        hashes=np.tile(np.array(column.hashes, np.int64), size),
        shares=np.full(size * count, count**-column.power),
    )


def _by_row(by_column: list[_ColumnTokens], size: int) -> RowTokens:
    if any(isinstance(column, Tokens) for column in by_column):
        return tokens.by_row([_spelt_out(column, size) for column in by_column], size)
    # All rows have their tokens in the same places, so they start as copies of one row.
    hashes: list[int] = []
    shares: list[float] = []
    columns: list[int] = []
    varying = {}  # By place within a row.
    for number, column in enumerate(by_column):
        if not isinstance(column, _Shared):
            varying[len(hashes)] = column
            column = _Shared([0])
        count = len(column.hashes)
        hashes += column.hashes
        shares += [count**-column.power] * count
        columns += [number] * count
    hash_matrix = _copies(hashes, np.int64, size)
    for place, column in varying.items():
        hash_matrix[:, place] = column
    return RowTokens(
        offsets=np.arange(size + 1) * len(hashes),
        hashes=hash_matrix.ravel(),
        shares=_copies(shares, np.float32, size).ravel(),
        columns=_copies(columns, np.uint16, size).ravel(),
    )


def _copies(row: list[Any], kind: type, count: int) -> np.ndarray:
    """[count, len(row)]"""
    return np.array([row], kind).repeat(count, axis=0)
