"""Finds out which rows of a key belong to one burst, such as a request or a person's sitting.

A grouping is a way to put rows together: by their request, or by one categorical column. A row's
request is its --group, or else its time. The key's bursts are told by the grouping that explains
its micro-batches with the fewest independent things:

    a value that the last micro-batches lacked    counts once, however many rows have it
    a value that the key also had hours ago       counts once for each row

So a column of people wins where each comes for a while and then leaves. A column of devices does
not, although it has few values, since they are always the same.
"""

from typing import NamedTuple

import numpy as np

from fourier_beam.models.features.batch import Steps
from fourier_beam.models.runtime.jit import compiled, helper
from fourier_beam.operators.learning.guard import sketches
from fourier_beam.operators.learning.guard.checklist import LABEL_VOLUME
from fourier_beam.operators.learning.guard.records import CURRENT, NEXT_PAST, PAST, RECENT, Arrays

NO_GROUPING = -1  # Each row is a burst of its own.
BY_REQUEST = 0
FIRST_COLUMN = 1

# A grouping is used if it leaves fewer than so many things for each row.
_MOST_THINGS_PER_ROW = 0.3
_MOST_BATCHES = 500.0  # From here on, old micro-batches fade from that figure.
_BINS_TO_PAST = 3  # So the `past` of a daily cycle is three to six hours old.


class Bursts(NamedTuple):
    """Each field has an entry for each step of a plan."""

    grouping: np.ndarray  # The one in force. It changes only between a key's micro-batches.
    of_labels: np.ndarray  # For an update, the bursts that begin in it.


@compiled
def find_bursts(
    arrays: Arrays,
    steps: Steps,
    ticks: np.ndarray,
    bins: np.ndarray,
    events: np.ndarray,
    identities: np.ndarray,
    has_group: bool,
) -> Bursts:
    """Learn from a plan's events how to group them, and count the bursts among its labels.

    ticks, bins  [steps]
    events       [B]: each example's row of `identities`
    identities   [events, groupings]: a hash that the rows of one group share
    has_group    whether the user has named the requests, which are then bursts at the least
    """
    bursts = Bursts(grouping=np.empty(len(ticks), np.int64), of_labels=np.zeros(len(ticks)))
    for step in range(len(ticks)):
        slot = steps.slot[step]
        batch = arrays.grouped[slot]
        if ticks[step] > batch.tick:
            _score_groupings(arrays, slot)
            batch.tick = ticks[step]
            batch.begins_bin = bins[step] != batch.bin
            batch.bin = bins[step]

        grouping = _best_grouping(arrays, slot, has_group)
        bursts.grouping[step] = grouping
        step_events = events[steps.start[step] : steps.end[step]]
        if steps.is_update[step]:
            bursts.of_labels[step] = _label_bursts(arrays, slot, step_events, identities, grouping)
        else:
            _add_events(arrays, slot, step_events, identities)
    return bursts


@helper
def _add_events(arrays: Arrays, slot: int, events: np.ndarray, identities: np.ndarray) -> None:
    arrays.grouped[slot].rows += len(events)
    for i in range(len(events)):
        for number in range(identities.shape[1]):
            identity = identities[events[i], number]
            values = arrays.grouping_values[slot, number]
            sketches.add(values[CURRENT], identity)
            if sketches.may_have(values[PAST], identity):
                arrays.groupings[slot, number].familiar_rows += 1


@helper
def _score_groupings(arrays: Arrays, slot: int) -> None:
    """Close a key's newest micro-batch."""
    batch = arrays.grouped[slot]
    if batch.rows == 0:
        return
    renews_past = batch.bin - batch.past_bin >= _BINS_TO_PAST
    for number in range(arrays.groupings.shape[1]):
        grouping = arrays.groupings[slot, number]
        values = arrays.grouping_values[slot, number]
        has_past = not sketches.is_empty(values[PAST])
        if renews_past:
            sketches.copy(values[NEXT_PAST], values[PAST])
            sketches.copy(values[CURRENT], values[NEXT_PAST])
        new_values = sketches.take_new(values[CURRENT], values[RECENT], batch.begins_bin != 0)
        if has_past:
            things_per_row = min((new_values + grouping.familiar_rows) / batch.rows, 1.0)
            grouping.batches = min(grouping.batches + 1, _MOST_BATCHES)
            grouping.things_per_row += (things_per_row - grouping.things_per_row) / grouping.batches
        grouping.familiar_rows = 0
    if renews_past:
        batch.past_bin = batch.bin
    batch.rows = 0


@helper
def _best_grouping(arrays: Arrays, slot: int, has_group: bool) -> int:
    best = BY_REQUEST if has_group else NO_GROUPING
    fewest = _MOST_THINGS_PER_ROW
    for number in range(arrays.groupings.shape[1]):
        grouping = arrays.groupings[slot, number]
        if grouping.batches > 0 and grouping.things_per_row < fewest:
            best = number
            fewest = grouping.things_per_row
    return best


@helper
def _label_bursts(
    arrays: Arrays, slot: int, events: np.ndarray, identities: np.ndarray, grouping: int
) -> float:
    if grouping == NO_GROUPING:
        return float(len(events))
    values = arrays.burst_values[slot, LABEL_VOLUME]
    for i in range(len(events)):
        sketches.add(values[CURRENT], identities[events[i], grouping])
    begins_bin = arrays.grouped[slot].begins_bin != 0
    return sketches.take_new(values[CURRENT], values[RECENT], begins_bin)
