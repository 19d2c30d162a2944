"""Categories and words as hashed tokens.

A token has a hash of its column's name and its text, the place of its column, and a share, which is
its weight when a row's tokens are pooled. Every cell gives at least one token: an empty cell gives
its column's blank token.
"""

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
from fourier_beam.operators.events.hashing import hash_integers, hash_lowered, hash_text, hash_texts

MAX_ITEMS = 10_000  # The categories or words of one cell.
# Each of a cell's n tokens has the share n ** -power. So a list is pooled by its mean, and every
# text has a vector of about the same length.
LIST_POWER = 1.0
TEXT_POWER = 0.5

BETWEEN_WORDS = r"[^\pL\pM\pN\p{So}]+"  # All but letters, accents, digits and emoji.
_cached_hash = functools.lru_cache(4096)(hash_text)


class Tokens(NamedTuple):
    """The tokens of one column. Each array is [T]."""

    rows: np.ndarray  # The row that a token belongs to. These never decrease.
    hashes: np.ndarray
    shares: np.ndarray


class RowTokens(NamedTuple):
    """The tokens of all columns, row after row. Within a row they are in the order of the columns.

    Row r has the tokens from offsets[r] up to offsets[r + 1].
    """

    offsets: np.ndarray  # [B + 1] int64
    hashes: np.ndarray  # [T] int64
    shares: np.ndarray  # [T] float32
    columns: np.ndarray  # [T] uint16: the place of the token's column in `Problem.token_columns`.

    @classmethod
    def none(cls, size: int) -> "RowTokens":
        """For so many rows that have no tokens."""
        return by_row([], size)

    def fields(self) -> dict[str, pa.Array]:
        """As the columns of an `Events` table."""
        return {
            "tokens": pa.LargeListArray.from_arrays(self.offsets, self.hashes),
            "shares": pa.LargeListArray.from_arrays(self.offsets, self.shares),
            "token_columns": pa.LargeListArray.from_arrays(self.offsets, self.columns),
        }


def categories(name: str, column: pa.Array, missing: tuple[str, ...]) -> Tokens:
    """The tokens of a categorical column. The words in `missing` count as an empty cell."""
    if not cells.is_list(column):
        size = len(column)
        return Tokens(np.arange(size), _token_hashes(name, column, missing), np.ones(size))
    lists = column.cast(pa.large_list(column.type.value_type))
    is_empty = pc.equal(pc.list_value_length(lists).fill_null(0), 0)
    lists = pc.if_else(is_empty, pa.scalar([None], lists.type), lists)
    return _tokens_of_lists(name, lists, missing, LIST_POWER)


def words(name: str, column: pa.Array) -> Tokens:
    """The tokens of a text column: one for each run of letters and digits."""
    spaced = pc.replace_substring_regex(cells.as_text(column), BETWEEN_WORDS, " ")
    spaced = pc.utf8_trim_whitespace(spaced.fill_null(""))
    return _tokens_of_lists(name, pc.split_pattern(spaced, " "), (), TEXT_POWER)


def _tokens_of_lists(name: str, lists: pa.Array, missing: tuple[str, ...], power: float) -> Tokens:
    lengths = pc.list_value_length(lists).fill_null(0).to_numpy()
    rows = np.repeat(np.arange(len(lists)), lengths)
    hashes = _token_hashes(name, lists.flatten(), missing)
    return Tokens(rows, hashes, shares=lengths[rows] ** -power)


def _token_hashes(name: str, values: pa.Array, missing: tuple[str, ...]) -> np.ndarray:
    return combine(_cached_hash(plain_name(name)), value_hashes(values, missing))


def value_hashes(values: pa.Array, missing: tuple[str, ...]) -> np.ndarray:
    """Of scalars. A token combines the hash of its column's plain name with one of these."""
    if pa.types.is_dictionary(values.type) and len(values.dictionary) < len(values):
        # The last hash is that of null.
        distinct = pa.concat_arrays([values.dictionary, pa.nulls(1, values.type.value_type)])
        places = values.indices.cast(pa.int32()).fill_null(len(values.dictionary))
        return value_hashes(distinct, missing).take(places.to_numpy())
    if cells.is_text(values):
        # Most texts need only lower case, which costs nothing while they are hashed.
        hashes, is_plain = hash_lowered(values)
        if not is_plain.all():
            others = values.cast(pa.large_string()).filter(~is_plain)
            hashes[~is_plain] = _canonical_hashes(others)
    elif pa.types.is_integer(values.type) and values.type != pa.uint64():
        hashes = hash_integers(values)
    else:
        hashes = _canonical_hashes(values)
    if missing:
        is_missing = np.isin(hashes, [_cached_hash(word.lower()) for word in missing])
        hashes[is_missing] = _cached_hash("")
    return hashes


def _canonical_hashes(values: pa.Array) -> np.ndarray:
    texts, rows = cells.distinct(values)
    return hash_texts(cells.canonical(texts))[rows]


def blank_hash(name: str) -> int:
    """The token of a missing category, and of a text with no word."""
    return int(combine(_cached_hash(plain_name(name)), _cached_hash(""))[0])


def cell_hashes(name: str, column: pa.Array) -> np.ndarray:
    """The sum of each cell's tokens. A blank one adds zero, so null hashes as no field does."""
    tokens = categories(name, column, missing=())
    addends = np.where(tokens.hashes == blank_hash(name), 0, tokens.hashes)
    sums = np.zeros(len(column), np.int64)
    np.add.at(sums, tokens.rows, addends)
    return sums


def single_tokens(events: Features, column_count: int) -> np.ndarray:
    """[B, C]: the token of each cell that has just one, and zero for the other cells."""
    size = len(events.slot)
    is_single = events.shares == 1
    if len(events.hashes) == size * column_count and is_single.all():
        return events.hashes.reshape(size, column_count)
    singles = np.zeros((size, column_count), np.int64)
    rows = np.repeat(np.arange(size), np.diff(events.offsets))
    singles[rows[is_single], events.columns[is_single]] = events.hashes[is_single]
    return singles


def by_row(by_column: list[Tokens], size: int) -> RowTokens:
    """Joins the tokens of several columns, each of `size` rows."""
    column_count = len(by_column)
    if column_count and all(len(tokens.rows) == size for tokens in by_column):
        # Every cell has at least one token, so here each has exactly one.
        return RowTokens(
            offsets=np.arange(size + 1) * column_count,
            hashes=np.stack([tokens.hashes for tokens in by_column]).T.ravel(),
            shares=np.ones(size * column_count, np.float32),
            columns=np.tile(np.arange(column_count, dtype=np.uint16), size),
        )
    offsets = np.zeros(size + 1, np.int64)
    for tokens in by_column:
        offsets[1:] += np.bincount(tokens.rows, minlength=size)
    np.cumsum(offsets, out=offsets)
    token_count = offsets[-1]
    joined = RowTokens(
        offsets=offsets,
        hashes=np.empty(token_count, np.int64),
        shares=np.empty(token_count, np.float32),
        columns=np.empty(token_count, np.uint16),
    )
    next_free = offsets[:-1].copy()
    for column, tokens in enumerate(by_column):
        _copy_to_rows(tokens, column, next_free, joined)
    return joined


@compiled
def _copy_to_rows(tokens: Tokens, column: int, next_free: np.ndarray, into: RowTokens) -> None:
    """Copy one column's tokens. `next_free` has each row's next free place, and is moved on."""
    for token in range(len(tokens.rows)):
        row = tokens.rows[token]
        place = next_free[row]
        into.hashes[place] = tokens.hashes[token]
        into.shares[place] = tokens.shares[token]
        into.columns[place] = column
        next_free[row] = place + 1
