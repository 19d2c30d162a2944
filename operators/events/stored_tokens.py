"""The columns of tokens that an earlier release stored without them.

An event's tokens are in the order of its columns, and every column has at least one. A token's
share tells how many tokens its cell has, and so where the next column begins.
"""

import numpy as np

from fourier_beam.models.features.batch import Features
from fourier_beam.models.runtime.jit import compiled
from fourier_beam.models.settings import Problem


def with_columns(events: Features, is_known: np.ndarray, problem: Problem) -> Features:
    """The events with a column for every token.

    `events.columns` has entries only for the tokens of the events in the mask `is_known`.
    """
    column_count = len(problem.token_columns)
    categorical_count = len(problem.categorical or ())
    columns = _columns_from_shares(events.offsets, events.shares, categorical_count, column_count)
    token_is_known = np.repeat(is_known, np.diff(events.offsets))
    columns[token_is_known] = events.columns
    # An event has tokens left over if an earlier release dropped a column with --init-from.
    kept_tokens = np.flatnonzero(columns < column_count)
    return events._replace(columns=columns).with_tokens(kept_tokens)


@compiled
def _columns_from_shares(
    offsets: np.ndarray, shares: np.ndarray, categorical_count: int, column_count: int
) -> np.ndarray:
    """Each token's column, or `column_count` for a token that is left over.

    Each of a list's n categories has the share 1/n, and each of a text's n words 1/√n.
    """
    columns = np.full(len(shares), column_count, np.uint16)
    for event in range(len(offsets) - 1):
        token = offsets[event]
        end = offsets[event + 1]
        for column in range(column_count):
            if token >= end:
                break
            power = -1 if column < categorical_count else -2
            cell_length = round(np.float64(shares[token]) ** power)
            columns[token : min(token + cell_length, end)] = column
            token += cell_length
    return columns
