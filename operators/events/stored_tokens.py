"""The columns of tokens that a release up to format 3 stored without them."""

import numpy as np

from fourier_beam.models.features.batch import Features
from fourier_beam.models.runtime.jit import compiled
from fourier_beam.models.settings import Problem


def with_columns(events: Features, is_known: np.ndarray, problem: Problem) -> Features:
    """`events.columns` has only those of the events in the mask `is_known`. Adds the others."""
    count = len(problem.token_columns)
    columns = _from_shares(events.offsets, events.shares, len(problem.categorical or ()), count)
    columns[np.repeat(is_known, np.diff(events.offsets))] = events.columns
    # An event has tokens to spare if it was stored before --init-from dropped a column.
    return events._replace(columns=columns).with_tokens(np.flatnonzero(columns < count))


@compiled
def _from_shares(
    offsets: np.ndarray, shares: np.ndarray, categorical_count: int, column_count: int
) -> np.ndarray:
    """Each of a list's n categories has the share 1/n, and each of a text's n words 1/√n."""
    columns = np.full(len(shares), column_count, np.uint16)
    for event in range(len(offsets) - 1):
        token = offsets[event]
        end = offsets[event + 1]
        for column in range(column_count):
            if token >= end:
                break
            power = -1 if column < categorical_count else -2
            length = round(np.float64(shares[token]) ** power)
            columns[token : min(token + length, end)] = column
            token += length
    return columns
