"""The ids of a few dicts in a job that has no --id. They are the hashes of `row_hashes.py`."""

from typing import Any

import numpy as np

from fourier_beam.models.cycles.clock import AFTER_ALL
from fourier_beam.models.features.batch import Features
from fourier_beam.models.features.hashing import mix
from fourier_beam.models.runtime.jit import compiled, helper
from fourier_beam.operators.events.features import MISSING_WEIGHT
from fourier_beam.operators.events.hashing import NAN_HASH
from fourier_beam.operators.events.plain_table import PlainTable
from fourier_beam.operators.events.plain_tokens import Categories, Field
from fourier_beam.operators.events.schema import Schema

_WITHOUT_SIGN = 2**63 - 1


class StandInIds:
    """Gives each row the id that `Scorer` would give it in a table."""

    def __init__(self, spec: Schema) -> None:
        self._spec = spec
        self._clock = spec.clock
        self._label_delay = spec.micros("label_delay")

    def of(
        self,
        features: Features,
        labels: list[float],
        time: np.ndarray,
        key_hashes: list[int],
        unused: np.ndarray,
    ) -> list[int]:
        """`features.numeric` ends with any weight, and `unused` is from `unused_sums`."""
        hashes = _hash_rows(
            features.offsets,
            features.hashes,
            self._numbers_as_parsed(features.numeric),
            np.array(labels),
            self._label_due(time, features.batch_start),
            time,
            np.array(key_hashes),
            unused,
        )
        return _numbered(hashes).tolist()

    def _label_due(self, time: np.ndarray, batch_start: np.ndarray) -> np.ndarray:
        if self._spec.label_time:
            return np.full(len(time), AFTER_ALL)  # A row that states that time is not plain.
        if self._label_delay:
            return self._clock.start(time + self._label_delay)
        return batch_start

    def _numbers_as_parsed(self, numbers: np.ndarray) -> np.ndarray:
        """With the values that `read_features` fills in."""
        if not self._spec.numeric:
            numbers = numbers.copy()
            numbers[:, 0] = 0
        if self._spec.weight:
            numbers = numbers.copy()
            weights = numbers[:, -1]
            weights[np.isnan(weights)] = MISSING_WEIGHT
        return numbers


def unused_sums(table: PlainTable, unused: list[Field]) -> np.ndarray:
    """For each row, the sum of `tokens.cell_hashes` over the fields that have no role."""
    if not unused:
        return np.zeros(table.size, np.int64)
    shared_sum = 0
    sums = [0] * table.size
    for name, categories in unused:
        values = table.values(name)
        if table.is_shared(name):
            shared_sum += _cell_hash(categories, values[0])
            continue
        for row, value in enumerate(values):
            if value is not None:
                sums[row] += _cell_hash(categories, value)
    # The sum wraps around, as it does in NumPy.
    return np.array([(own + shared_sum) % 2**64 for own in sums], np.uint64).view(np.int64)


def _cell_hash(categories: Categories, value: Any) -> int:
    return sum(token for token in categories.of_cell(value) if token != categories.blank)


@compiled
def _numbered(row_hashes: np.ndarray) -> np.ndarray:
    """The ids. Identical rows are told apart by how many of them came before."""
    # A table by open addressing, which is never over half full. Numba's own dict is slow to make.
    bucket_count = 2 * len(row_hashes)
    hash_in = np.zeros(bucket_count, np.int64)
    copies_in = np.zeros(bucket_count, np.int64)
    ids = np.empty_like(row_hashes)
    for row, row_hash in enumerate(row_hashes):
        bucket = row_hash % bucket_count
        while copies_in[bucket] and hash_in[bucket] != row_hash:
            bucket = (bucket + 1) % bucket_count
        ids[row] = mix(row_hash, copies_in[bucket]) & _WITHOUT_SIGN
        hash_in[bucket] = row_hash
        copies_in[bucket] += 1
    return ids


@helper
def _hash_number(value: float) -> int | np.int64:
    """As `hash_numbers`."""
    return NAN_HASH if np.isnan(value) else np.float64(value + 0.0).view(np.int64)


@compiled
def _hash_rows(
    offsets: np.ndarray,
    token_hashes: np.ndarray,
    numbers: np.ndarray,
    labels: np.ndarray,
    label_due: np.ndarray,
    times: np.ndarray,
    key_hashes: np.ndarray,
    unused: np.ndarray,
) -> np.ndarray:
    """`content_hashes` and then `stand_in_ids`, in one loop."""
    hashes = np.empty(len(labels), np.int64)
    for row in range(len(labels)):
        state = 0
        for token in range(offsets[row], offsets[row + 1]):
            state += token_hashes[token]
        for column in range(numbers.shape[1]):
            state = mix(state, _hash_number(numbers[row, column]))
        state = mix(state, _hash_number(labels[row]))
        state = mix(state, label_due[row])
        state = mix(state, times[row])
        state = mix(state, key_hashes[row])
        hashes[row] = state + unused[row]
    return hashes
