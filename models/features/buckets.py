"""Rows for the categories of the networks that have a table of their own, such as `fmlp`."""

from typing import NamedTuple

import numpy as np

from fourier_beam.models.features.batch import Features
from fourier_beam.models.features.hashing import combine
from fourier_beam.models.features.index import Index
from fourier_beam.models.settings import ModelSettings
from fourier_beam.models.state import State


class TokenRows(NamedTuple):
    """[T] each, as in `Batch`."""

    rows: np.ndarray
    shares: np.ndarray


NO_TOKEN_ROWS = TokenRows(np.empty(0, np.int64), np.empty(0, np.float32))


class Buckets:
    """A token falls into one of its key's 2^hash_bits buckets. Only those in use have a row."""

    def __init__(self, settings: ModelSettings, state: State) -> None:
        self._settings = settings
        self._state = state
        self._index = Index(state, "row", "categories", hashed=True)

    def find(self, key_hashes: np.ndarray, events: Features) -> TokenRows:
        """A bucket that has no row gets row 0. `key_hashes` has one for each event."""
        return TokenRows(self._index.find(self._buckets(key_hashes, events)), events.shares.copy())

    def add(self, key_hashes: np.ndarray, events: Features, most: int) -> TokenRows:
        """A new bucket gets a row while there are fewer than `most`. After that it has no share."""
        rows = self._index.add(self._buckets(key_hashes, events), most)
        shares = events.shares.copy()
        if self._state.sizes["row"] >= most:
            shares[rows == 0] = 0
        return TokenRows(rows, shares)

    def count_new(self, key_hashes: np.ndarray, events: Features) -> int:
        return self._index.count_new(self._buckets(key_hashes, events))

    def _buckets(self, key_hashes: np.ndarray, events: Features) -> np.ndarray:
        buckets = events.hashes & (2**self._settings.hash_bits - 1)
        if self._settings.key:
            return combine(np.repeat(key_hashes, np.diff(events.offsets)), buckets)
        return buckets
