"""Categories and words as hashed tokens. A token's share is its weight when a row is pooled."""

import functools
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fourier_beam.models.config.flags import plain_name
from fourier_beam.models.features.batch import Features
from fourier_beam.models.features.hashing import combine
from fourier_beam.models.runtime.jit import compiled
from fourier_beam.operators.events import cells
from fourier_beam.operators.events.hashing import hash_lowered, hash_text, hash_texts

MAX_ITEMS = 10_000  # The categories or words of one cell.
_known_hash = functools.lru_cache(4096)(hash_text)


class Tokens(NamedTuple):
    """Token i belongs to row rows[i]; rows never decrease."""

    rows: np.ndarray
    hashes: np.ndarray
    shares: np.ndarray


class RowTokens(NamedTuple):
    """Row r has the tokens from offsets[r] up to offsets[r + 1]. The fields are as in Features."""

    offsets: np.ndarray
    hashes: np.ndarray
    shares: np.ndarray
    columns: np.ndarray

    @classmethod
    def none(cls, size: int) -> "RowTokens":
        return by_row([], size)

    def fields(self) -> dict[str, pa.Array]:
        """As the columns of an `Events` table."""
        return {
            "tokens": pa.LargeListArray.from_arrays(self.offsets, self.hashes),
            "shares": pa.LargeListArray.from_arrays(self.offsets, self.shares),
            "token_columns": pa.LargeListArray.from_arrays(self.offsets, self.columns),
        }


def _hashes(name: str, values: pa.Array, missing: tuple[str, ...]) -> np.ndarray:
    if cells.is_text(values):
        hashes, plain = hash_lowered(values)
        if not plain.all():
            hashes[~plain] = _canonical_hashes(values.cast(pa.large_string()).filter(~plain))
    else:
        hashes = _canonical_hashes(values)
    if missing:
        hashes[np.isin(hashes, [_known_hash(word.lower()) for word in missing])] = _known_hash("")
    return combine(_known_hash(plain_name(name)), hashes)


def _canonical_hashes(values: pa.Array) -> np.ndarray:
    texts, indices = cells.distinct(values)
    return hash_texts(cells.canonical(texts))[indices]


def _of_lists(name: str, lists: pa.Array, missing: tuple[str, ...], power: float) -> Tokens:
    lengths = pc.list_value_length(lists).fill_null(0).to_numpy()
    rows = np.repeat(np.arange(len(lists)), lengths)
    return Tokens(rows, _hashes(name, lists.flatten(), missing), lengths[rows] ** -power)


def categories(name: str, column: pa.Array, missing: tuple[str, ...]) -> Tokens:
    """A missing category is a category. A list is pooled by its mean."""
    if not cells.is_list(column):
        size = len(column)
        return Tokens(np.arange(size), _hashes(name, column, missing), np.ones(size))
    lists = column.cast(pa.large_list(column.type.value_type))
    empty = pc.equal(pc.list_value_length(lists).fill_null(0), 0)
    return _of_lists(name, pc.if_else(empty, pa.scalar([None], lists.type), lists), missing, 1.0)


def words(name: str, column: pa.Array) -> Tokens:
    """Runs of letters and digits, pooled so that every text has about unit length."""
    spaced = pc.replace_substring_regex(cells.as_text(column), r"[^\pL\pM\pN\p{So}]+", " ")
    spaced = pc.utf8_trim_whitespace(spaced.fill_null(""))
    return _of_lists(name, pc.split_pattern(spaced, " "), (), 0.5)


def blank_hash(name: str) -> int:
    """The token of a missing category, and of a text with no word."""
    return int(combine(_known_hash(plain_name(name)), _known_hash(""))[0])


def single_tokens(events: Features, column_count: int) -> np.ndarray:
    """By event and column, the token of a cell that has just one, and else zero."""
    size = len(events.slot)
    is_single = events.shares == 1
    if len(events.hashes) == size * column_count and is_single.all():
        return events.hashes.reshape(size, column_count)
    singles = np.zeros((size, column_count), np.int64)
    rows = np.repeat(np.arange(size), np.diff(events.offsets))
    singles[rows[is_single], events.columns[is_single]] = events.hashes[is_single]
    return singles


def cell_hashes(name: str, column: pa.Array) -> np.ndarray:
    """A hash per cell, and zero for a missing one: a null field hashes like an absent one."""
    items, blank = categories(name, column, ()), _hashes(name, pa.array([""]), ())[0]
    hashes = np.zeros(len(column), np.int64)
    np.add.at(hashes, items.rows, np.where(items.hashes == blank, 0, items.hashes))
    return hashes


@compiled
def _place(tokens: Tokens, column: int, cursor: np.ndarray, into: RowTokens) -> None:
    """Copy one column's tokens to their rows. `cursor` has each row's next free place."""
    for token in range(len(tokens.rows)):
        row = tokens.rows[token]
        place = cursor[row]
        into.hashes[place] = tokens.hashes[token]
        into.shares[place] = tokens.shares[token]
        into.columns[place] = column
        cursor[row] = place + 1


def by_row(by_column: list[Tokens], size: int) -> RowTokens:
    """The tokens of all columns of a row, side by side."""
    count = len(by_column)
    if count and all(len(tokens.rows) == size for tokens in by_column):
        # No row lacks a token of any column, so each has one.
        return RowTokens(
            offsets=np.arange(size + 1) * count,
            hashes=np.stack([tokens.hashes for tokens in by_column]).T.ravel(),
            shares=np.ones(size * count, np.float32),
            columns=np.tile(np.arange(count, dtype=np.uint16), size),
        )
    offsets = np.zeros(size + 1, np.int64)
    for tokens in by_column:
        offsets[1:] += np.bincount(tokens.rows, minlength=size)
    np.cumsum(offsets, out=offsets)
    joined = RowTokens(
        offsets=offsets,
        hashes=np.empty(offsets[-1], np.int64),
        shares=np.empty(offsets[-1], np.float32),
        columns=np.empty(offsets[-1], np.uint16),
    )
    cursor = offsets[:-1].copy()
    for column, tokens in enumerate(by_column):
        _place(tokens, column, cursor, joined)
    return joined
