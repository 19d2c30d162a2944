"""Hashes of what a row holds. They break ties between rows, and stand in for missing ids.

Checkpoints and predictions hold these hashes, so they never change. `plain_ids.py` computes the
same ones for a few dicts.
"""

import numpy as np

from fourier_beam.models.features.hashing import combine
from fourier_beam.operators.events import rare_fields, tokens
from fourier_beam.operators.events.columns import Columns, is_named
from fourier_beam.operators.events.features import RowFeatures
from fourier_beam.operators.events.hashing import hash_numbers
from fourier_beam.operators.events.schema import Schema
from fourier_beam.operators.events.tokens import RowTokens

_HASH_RANGE = 2**62


def content_hashes(features: RowFeatures, label: np.ndarray, label_due: np.ndarray) -> np.ndarray:
    """For each row, a hash of all that is learned from it."""
    hashes = _token_sums(features.tokens)
    for values in features.numeric:
        hashes = combine(hashes, hash_numbers(values))
    if features.weight is not None:
        hashes = combine(hashes, hash_numbers(features.weight))
    hashes = combine(hashes, hash_numbers(label))
    return combine(hashes, label_due)


def _token_sums(row_tokens: RowTokens) -> np.ndarray:
    """The sum of each row's hashes. Sums wrap around, and so do their differences."""
    running = np.zeros(len(row_tokens.hashes) + 1, np.int64)
    np.cumsum(row_tokens.hashes, out=running[1:])
    return running[row_tokens.offsets[1:]] - running[row_tokens.offsets[:-1]]


def labelled_first(content: np.ndarray, label: np.ndarray) -> np.ndarray:
    """The field `content`: these hashes, negative for the rows that have a label.

    Of two rows with one id and time, the one that sorts first is kept. It should have the label.
    """
    in_range = content & (_HASH_RANGE - 1)
    return np.where(np.isnan(label), in_range, in_range - _HASH_RANGE)


def stand_in_ids(
    spec: Schema,
    columns: Columns,
    content: np.ndarray,
    time: np.ndarray,
    key_hash: np.ndarray | int,
) -> np.ndarray:
    """The `id_hash` of a job with no --id: a hash of the whole row, unused columns included."""
    hashes = combine(combine(content, time), key_hash)
    for index in columns.unused(spec):
        # A sum does not depend on the order of the columns.
        hashes += tokens.cell_hashes(columns.names[index], columns.at(index))
    return hashes + rare_fields.hash_sums(columns.table, is_named)
