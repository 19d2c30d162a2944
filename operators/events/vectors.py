"""Cells that hold a vector of numbers, such as an embedding.

A vector is a list of any of Arrow's types, or the text of one: [0.1, 0.2] as JSON and Python write
it, [0.1 0.2] as NumPy does, or {0.1,0.2} as Postgres does. Its decimal mark is always a point.
"""

import dataclasses
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fourier_beam.operators.events import cells
from fourier_beam.operators.events.cells import Notation

_OPENING = "[{"
_CLOSING = "]}"


class Vectors(NamedTuple):
    values: np.ndarray  # [B, length] float64. NaN where a cell or an item is missing or bad.
    has_other_length: np.ndarray  # [B]
    has_bad_item: np.ndarray  # [B]


class _Lists(NamedTuple):
    """Some cells of a column. One with a single value is a list of one, but is not `is_vector`."""

    rows: np.ndarray
    lists: pa.Array
    is_vector: np.ndarray

    @property
    def lengths(self) -> np.ndarray:
        return pc.list_value_length(self.lists).fill_null(0).to_numpy()


def read(column: pa.Array, length: int, notation: Notation) -> Vectors:
    """A column of any type as vectors. An empty list is missing, as an empty cell is."""
    size = len(column)
    vectors = Vectors(
        values=np.full((size, length), np.nan),
        has_other_length=np.zeros(size, bool),
        has_bad_item=np.zeros(size, bool),
    )
    of_items = dataclasses.replace(notation, decimal="point")
    for part in _as_lists(column):
        lengths = part.lengths
        fits = lengths == length
        items = part.lists if fits.all() else part.lists.filter(fits)
        values, bad = of_items.numbers(items.flatten())
        vectors.values[part.rows[fits]] = values.reshape(-1, length)
        vectors.has_bad_item[part.rows[fits]] = bad.reshape(-1, length).any(axis=1)

        is_missing = lengths == 0
        is_single = (lengths == 1) & ~part.is_vector
        if is_single.any():  # It may be a word or a code for missing.
            values, bad = notation.numbers(part.lists.filter(is_single).flatten())
            is_missing[is_single] = np.isnan(values) & ~bad
        vectors.has_other_length[part.rows] = ~fits & ~is_missing
    return vectors


def lengths(column: pa.Array) -> np.ndarray:
    """The length of each cell's vector, and zero for any other cell."""
    found = np.zeros(len(column), np.int64)
    for part in _as_lists(column):
        found[part.rows] = np.where(part.is_vector, part.lengths, 0)
    return found


def items(column: pa.Array) -> Iterator[pa.Array]:
    """The items of the cells that are vectors, in parts."""
    for part in _as_lists(column):
        yield part.lists.filter(part.is_vector).flatten()


def _as_lists(column: pa.Array) -> Iterator[_Lists]:
    """Each cell is in one of the parts."""
    column = cells.decoded(column)
    if isinstance(column, pa.ExtensionArray):  # Such as Arrow's tensors.
        column = column.storage
    rows = np.arange(len(column))
    if not cells.is_list(column):
        yield from _of_texts(rows, cells.as_text(column))
    elif cells.is_text(column.values):
        # If one record of JSON has a list, the single values of the others have become lists.
        is_single = cells.mask(pc.equal(pc.list_value_length(column), 1))
        if is_single.any():
            yield from _of_texts(rows[is_single], cells.as_text(column.filter(is_single).flatten()))
            rows = rows[~is_single]
            column = column.filter(~is_single)
        yield _Lists(rows, column, np.ones(len(rows), bool))
    else:
        yield _Lists(rows, column, np.ones(len(rows), bool))


def _of_texts(rows: np.ndarray, texts: pa.Array) -> Iterator[_Lists]:
    texts = pc.utf8_trim_whitespace(texts)
    is_vector = np.zeros(len(texts), bool)
    for opening, closing in zip(_OPENING, _CLOSING, strict=True):
        is_vector |= cells.mask(
            pc.and_(pc.starts_with(texts, opening), pc.ends_with(texts, closing))
        )
    inner = pc.utf8_trim_whitespace(pc.utf8_slice_codeunits(texts, 1, -1))
    inner = pc.if_else(pc.equal(inner, ""), None, inner)
    has_commas = is_vector & cells.mask(pc.match_substring(inner, ","))
    has_spaces = is_vector & ~has_commas

    if has_commas.any():
        # Without the spaces, Arrow can cast the items as they are.
        packed = pc.replace_substring(inner.filter(has_commas), ", ", ",")
        yield _Lists(rows[has_commas], pc.split_pattern(packed, ","), is_vector[has_commas])
    if has_spaces.any():
        lists = pc.utf8_split_whitespace(inner.filter(has_spaces))
        yield _Lists(rows[has_spaces], lists, is_vector[has_spaces])
    if not is_vector.all():
        singles = texts.filter(~is_vector)
        lists = pa.ListArray.from_arrays(np.arange(len(singles) + 1, dtype=np.int32), singles)
        yield _Lists(rows[~is_vector], lists, is_vector[~is_vector])
