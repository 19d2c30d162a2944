"""The tokens of many dicts, column by column. A field that all of them share is read once."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from fourier_beam.models.features.hashing import combine, mix
from fourier_beam.models.runtime.jit import compiled
from fourier_beam.operators.events import crosses, plain_scan, records, spaces, tokens
from fourier_beam.operators.events.hashing import hash_of_blank
from fourier_beam.operators.events.plain_cells import NotPlainError
from fourier_beam.operators.events.plain_table import Column, ManyRows, joined
from fourier_beam.operators.events.plain_tokens import Categories, Field, TokenFields, pairs_of
from fourier_beam.operators.events.schema import Schema
from fourier_beam.operators.events.tokens import RowTokens, Tokens

_MOST_TEXTS_ONE_BY_ONE = 50  # Of those that are not plain. Arrow hashes more of them sooner.


class _Shared(NamedTuple):
    """The tokens that every row has in a column."""

    hashes: list[int]
    power: float = tokens.LIST_POWER


# A column's tokens. An array [B] says that each row has one.
_ColumnTokens = _Shared | np.ndarray | Tokens


class ColumnTokenizer:
    def __init__(self, spec: Schema) -> None:
        self._spec = spec

    def tokens(self, table: ManyRows, fields: TokenFields) -> RowTokens:
        by_column = [self._categories(table, field) for field in fields.categorical]
        for cross in fields.crosses:
            of_parts = [self._categories(table, part) for part in cross.parts]
            by_column.append(_crossed(cross.categories, cross.parts, of_parts, table.size))
        by_column += [self._words(table, field) for field in fields.texts]
        return _by_row(by_column, table.size)

    def _categories(self, table: ManyRows, field: Field) -> _ColumnTokens:
        name, categories = field
        if table.is_shared(name):
            return _Shared(categories.of_cell(table.shared.get(name)))
        column = table.columns[name]
        if column.kinds & plain_scan.LIST:
            return self._of_lists(categories, column.values, tokens.LIST_POWER)
        return self._of_scalars(categories, column)

    def _words(self, table: ManyRows, field: Field) -> _ColumnTokens:
        name, categories = field
        if table.is_shared(name):
            return _Shared(categories.of_words(table.shared.get(name)), tokens.TEXT_POWER)
        lists = list(map(categories.words_in, table.values(name)))
        return self._of_lists(categories, lists, tokens.TEXT_POWER)

    def _of_lists(self, categories: Categories, values: list[Any], power: float) -> Tokens:
        """An empty list has one missing item, and among lists a scalar is a list of one."""
        lists = [(value or [None]) if type(value) is list else [value] for value in values]
        lengths = np.fromiter(map(len, lists), np.int64, len(lists))
        if lengths.max() > tokens.MAX_ITEMS:
            raise NotPlainError
        rows = np.repeat(np.arange(len(lengths)), lengths)
        hashes = self._of_scalars(categories, Column.of(joined(lists)))
        return Tokens(rows, hashes, shares=(lengths**-power)[rows])

    def _of_scalars(self, categories: Categories, column: Column) -> np.ndarray:
        """The token of each value."""
        hashes = _tokens_of(categories.name_hash, column.cells.hashes, categories.missing_hashes)
        if not column.has_only(plain_scan.WITH_HASH):
            places = np.flatnonzero((column.cells.kinds & plain_scan.WITH_HASH) == 0)
            values = list(map(column.values.__getitem__, places.tolist()))
            hashes[places] = self._of_unhashed(categories, values)
        return hashes

    def _of_unhashed(self, categories: Categories, values: list[Any]) -> Any:
        """The tokens of values that the scan could not hash, such as floats and accented texts."""
        types = set(map(type, values))
        if not types <= records.SCALAR_TYPES:
            raise NotPlainError
        if types != {str} or len(values) <= _MOST_TEXTS_ONE_BY_ONE:
            return list(map(categories.__getitem__, values))
        texts = spaces.as_seen(self._spec, pa.array(values, pa.large_string()))
        value_hashes = tokens.value_hashes(texts, missing=())
        return _tokens_of(categories.name_hash, value_hashes, categories.missing_hashes)


@compiled
def _tokens_of(name_hash: int, value_hashes: np.ndarray, missing_hashes: np.ndarray) -> np.ndarray:
    hashes = np.empty(len(value_hashes), np.int64)
    for place, value_hash in enumerate(value_hashes):
        hashes[place] = mix(name_hash, value_hash)
    for missing_hash in missing_hashes:
        for place, value_hash in enumerate(value_hashes):
            if value_hash == missing_hash:
                hashes[place] = mix(name_hash, hash_of_blank())
    return hashes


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
        if isinstance(column, _Shared):
            count = len(column.hashes)
            hashes += column.hashes
            shares += [count**-column.power] * count
            columns += [number] * count
        else:
            varying[len(hashes)] = column
            hashes.append(0)
            shares.append(1.0)
            columns.append(number)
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
