"""`look_up` for events that have columns in common, as the candidates of one request do.

A column's inputs depend only on its tokens, the key and the micro-batch. So where all events agree
in those, the first event's inputs serve for the rest, with the same bits.
"""

from typing import NamedTuple

import numpy as np

from fourier_beam.models.features.batch import Steps
from fourier_beam.models.features.counts import INPUTS
from fourier_beam.models.features.counts_fused import Counted, ScoringTable, look_up
from fourier_beam.models.runtime.jit import compiled, helper


class TokensToFind(NamedTuple):
    """As in `Features`."""

    offsets: np.ndarray  # [B + 1]
    hashes: np.ndarray  # [T]
    columns: np.ndarray  # [T]


@compiled
def look_up_once(
    table: ScoringTable, steps: Steps, slot: np.ndarray, ticks: np.ndarray, tokens: TokensToFind
) -> Counted:
    """What `look_up` gives. A column that is the same in all events is looked up for the first."""
    is_shared = np.zeros(table.counts.rules.columns, np.bool_)
    has_shared = len(slot) > 1 and _are_equal(slot) and _are_equal(ticks)
    if has_shared:
        has_shared = _find_shared_columns(tokens, is_shared)
    if not has_shared:
        return look_up(table, steps, slot, ticks, tokens.offsets, tokens.hashes, tokens.columns)
    fewer = _without_repeats(tokens, is_shared)
    counted = look_up(table, steps, slot, ticks, fewer.offsets, fewer.hashes, fewer.columns)
    _repeat_inputs(counted.inputs, is_shared)
    return _with_repeats(counted, tokens, is_shared)


@helper
def _are_equal(values: np.ndarray) -> bool:
    differences = 0
    for value in values:
        differences += value != values[0]
    return differences == 0


@helper
def _end_of_column(tokens: TokensToFind, start: int, event: int, column: int) -> int:
    """Of an event's tokens in a column, which begin at `start`."""
    end = start
    while end < tokens.offsets[event + 1] and tokens.columns[end] == column:
        end += 1
    return end


@compiled
def _find_shared_columns(tokens: TokensToFind, is_shared: np.ndarray) -> bool:
    """Mark the columns in which each event has the first event's tokens. Returns if any has."""
    column_count = len(is_shared)
    first_starts = np.zeros(column_count + 1, np.int64)
    for column in range(column_count):
        first_starts[column + 1] = _end_of_column(tokens, first_starts[column], 0, column)
        is_shared[column] = True
    shared_count = column_count
    for event in range(1, len(tokens.offsets) - 1):
        end = tokens.offsets[event]
        for column in range(column_count):
            start = end
            end = _end_of_column(tokens, start, event, column)
            if not is_shared[column]:
                continue
            first_start = first_starts[column]
            length = first_starts[column + 1] - first_start
            if end - start != length or not _match(tokens.hashes, start, first_start, length):
                is_shared[column] = False
                shared_count -= 1
        if not shared_count:
            break
    return shared_count > 0


@helper
def _match(hashes: np.ndarray, start: int, other_start: int, length: int) -> bool:
    differences = 0
    for place in range(length):
        differences += hashes[np.uint64(start + place)] != hashes[np.uint64(other_start + place)]
    return differences == 0


@compiled
def _without_repeats(tokens: TokensToFind, is_shared: np.ndarray) -> TokensToFind:
    """Only the first event keeps its tokens of the shared columns."""
    offsets = np.zeros(len(tokens.offsets), np.int64)
    hashes = np.empty_like(tokens.hashes)
    columns = np.empty_like(tokens.columns)
    kept = 0
    for event in range(len(offsets) - 1):
        for t in range(np.uint64(tokens.offsets[event]), np.uint64(tokens.offsets[event + 1])):
            if event == 0 or not is_shared[tokens.columns[t]]:
                hashes[kept] = tokens.hashes[t]
                columns[kept] = tokens.columns[t]
                kept += 1
        offsets[event + 1] = kept
    return TokensToFind(offsets, hashes[:kept], columns[:kept])


@helper
def _repeat_inputs(inputs: np.ndarray, is_shared: np.ndarray) -> None:
    for event in range(1, len(inputs)):
        for column in range(len(is_shared)):
            if is_shared[column]:
                for i in range(INPUTS):
                    place = np.uint64(column * INPUTS + i)
                    inputs[event, place] = inputs[0, place]


@compiled
def _with_repeats(counted: Counted, tokens: TokensToFind, is_shared: np.ndarray) -> Counted:
    """Undo `_without_repeats`: an entry and a row for each of `tokens`."""
    first_end = tokens.offsets[1]
    shared_places = np.empty(first_end, np.int64)  # Among the first event's tokens.
    shared_count = 0
    for t in range(first_end):
        if is_shared[tokens.columns[t]]:
            shared_places[shared_count] = t
            shared_count += 1

    entries = np.empty(len(tokens.hashes), np.int64)
    rows = np.empty(len(tokens.hashes), np.int64)
    next_own = 0
    for event in range(len(tokens.offsets) - 1):
        next_shared = 0
        for t in range(np.uint64(tokens.offsets[event]), np.uint64(tokens.offsets[event + 1])):
            if event == 0 or not is_shared[tokens.columns[t]]:
                source = next_own
                next_own += 1
            else:
                source = shared_places[next_shared]
                next_shared += 1
            entries[t] = counted.entries[np.uint64(source)]
            rows[t] = counted.rows[np.uint64(source)]
    return Counted(entries, rows, counted.inputs)
