"""--cross: the categories of several columns, taken together as one more category."""

from typing import NamedTuple

import numpy as np

from fourier_beam.models.features.hashing import combine
from fourier_beam.operators.events.tokens import LIST_POWER, Tokens, blank_hash

MAX_PAIRS = 1_000  # That one row's lists may make.


class Crossed(NamedTuple):
    tokens: Tokens
    is_too_long: np.ndarray  # [B] Whether a row is over MAX_PAIRS. Its token is a placeholder.


def cross(name: str, parts: dict[str, Tokens], size: int) -> Crossed:
    """The tokens of the cross `name`, from those of its columns. Each has `size` rows.

    A pair's token is the hash of its columns' tokens, in their order. If any of those is missing,
    so is the pair. Lists give every pair, and the first column varies slowest.
    """
    counts = [np.bincount(tokens.rows, minlength=size) for tokens in parts.values()]
    pair_counts = np.prod(counts, axis=0, dtype=np.float64)  # An integer could overflow.
    is_too_long = pair_counts > MAX_PAIRS
    pair_counts = np.where(is_too_long, 1, pair_counts).astype(np.int64)
    rows = np.repeat(np.arange(size), pair_counts)

    hashes = []
    is_missing = np.zeros(len(rows), bool)
    places = _places_of_pairs(counts, pair_counts, rows)
    for (column, tokens), chosen in zip(parts.items(), places, strict=True):
        hashes.append(tokens.hashes[chosen])
        is_missing |= hashes[-1] == blank_hash(column)
    pair_hashes = hashes[0]
    for further in hashes[1:]:
        pair_hashes = combine(pair_hashes, further)
    pair_hashes[is_missing] = blank_hash(name)
    return Crossed(Tokens(rows, pair_hashes, pair_counts[rows] ** -LIST_POWER), is_too_long)


def _places_of_pairs(
    counts: list[np.ndarray], pair_counts: np.ndarray, rows: np.ndarray
) -> list[np.ndarray]:
    """For each column, the place among its tokens of each pair's own.

    `counts` has each column's tokens by row, and `rows` the row of each pair.
    """
    places = [_starts(of_column)[rows] for of_column in counts]
    if len(rows) == len(pair_counts):  # Each row has one pair.
        return places
    # A pair's number within its row has a digit for each column.
    number = np.arange(len(rows)) - _starts(pair_counts)[rows]
    for column in reversed(range(len(counts))):
        number, digit = np.divmod(number, counts[column][rows])
        places[column] += digit
    return places


def _starts(counts: np.ndarray) -> np.ndarray:
    return np.cumsum(counts) - counts
