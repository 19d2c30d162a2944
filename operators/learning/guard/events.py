"""Measures the volumes, the features and the loss of each micro-batch, and has them checked.

A micro-batch may be predicted in several steps, and in several calls. So its totals stay open until
its labels are learned or a later micro-batch begins, and are judged then.
"""

from typing import NamedTuple

import numpy as np

from fourier_beam.models.features.batch import Steps
from fourier_beam.models.runtime.jit import compiled, helper
from fourier_beam.operators.learning.guard import sketches
from fourier_beam.operators.learning.guard.burstiness import burst_size, usual_further_rows
from fourier_beam.operators.learning.guard.checklist import (
    EVENT_VOLUME,
    FIRST_FEATURE,
    LABEL_VOLUME,
    LOSS,
    AlarmList,
    Checklist,
    enlarged,
    has_room,
    no_alarms,
    run_check,
)
from fourier_beam.operators.learning.guard.groupings import FIRST_COLUMN, NO_GROUPING, Bursts
from fourier_beam.operators.learning.guard.records import (
    ADAPTING,
    ALARMED,
    CURRENT,
    LOSS_SPREAD,
    RECENT,
    Arrays,
)
from fourier_beam.operators.learning.guard.rules import Measurement, Moment, counted, summed
from fourier_beam.operators.learning.guard.spreads import add_value, clipped

_VOLUME_CHECKS = (EVENT_VOLUME, LABEL_VOLUME)
# A loss enters the spread of losses as at most this many times its clipped value.
_MOST_TIMES_CLIPPED = 100
# A new category may be popular, but it does not take this share of the rows of so many bursts.
_NEARLY_ALL = 0.99
_MANY_BURSTS = 5
# A burst with over so many times the usual number of new categories counts as several.
_LARGE_BURST = 2.0


class Rows(NamedTuple):
    """What is known of each event of a pool."""

    flags: np.ndarray  # [events, checks of features]: whether the value is missing, or is unseen
    identities: np.ndarray  # [events, groupings], as `find_bursts` takes them


@compiled
def judge_events(
    arrays: Arrays,
    checklist: Checklist,
    steps: Steps,
    ticks: np.ndarray,
    bins: np.ndarray,
    events: np.ndarray,
    rows: Rows,
    losses: np.ndarray,
    bursts: Bursts,
) -> np.ndarray:
    """Returns the records of the alarms.

    ticks, bins  [steps]
    events       [B]: each example's place in `rows`
    losses       [B]: of the examples that are learned, and NaN where there is none
    """
    alarms = no_alarms()
    # One step may close two micro-batches, and judge the volumes in every bin of a cycle.
    bins_in_cycle = arrays.cycles.shape[2]
    most_alarms = 2 * checklist.first_label_check + len(_VOLUME_CHECKS) * bins_in_cycle
    for step in range(len(ticks)):
        if not has_room(alarms, most_alarms):
            alarms = enlarged(alarms, most_alarms)
        slot = steps.slot[step]
        start = steps.start[step]
        end = steps.end[step]
        moment = Moment(ticks[step], bins[step])
        if moment.tick > arrays.newest[slot].tick:
            _close_batch(arrays, checklist, slot, 0.0, alarms)
            _judge_empty_batches(arrays, checklist, slot, moment, alarms)
            _open_batch(arrays, slot, moment)
        if steps.is_update[step]:
            label_bursts = bursts.of_labels[step]
            arrays.open_totals[slot, LABEL_VOLUME] += end - start
            _judge_losses(arrays, checklist, slot, moment, losses[start:end], label_bursts, alarms)
            _close_batch(arrays, checklist, slot, label_bursts, alarms)
        else:
            _count_events(arrays, checklist, slot, events[start:end], rows, bursts.grouping[step])
    return alarms.records[: alarms.length[0]]


@helper
def _open_batch(arrays: Arrays, slot: int, moment: Moment) -> None:
    newest = arrays.newest[slot]
    newest.tick = moment.tick
    newest.bin = moment.bin
    newest.is_open = 1


@helper
def _count_events(
    arrays: Arrays, checklist: Checklist, slot: int, events: np.ndarray, rows: Rows, grouping: int
) -> None:
    """Add events to the open totals, and their bursts and new categories to the sketches."""
    totals = arrays.open_totals[slot]
    values = arrays.burst_values[slot]
    totals[EVENT_VOLUME] += len(events)
    for i in range(len(events)):
        flags = rows.flags[events[i]]
        identities = rows.identities[events[i]]
        if grouping != NO_GROUPING:
            sketches.add(values[EVENT_VOLUME, CURRENT], identities[grouping])
        for number in range(FIRST_FEATURE, checklist.first_label_check):
            if not flags[number - FIRST_FEATURE]:
                continue
            totals[number] += 1
            if grouping != NO_GROUPING:
                sketches.add(values[number, CURRENT], identities[grouping])
            column = number - checklist.first_unseen_check
            if column >= 0:
                category = identities[FIRST_COLUMN + column]
                sketches.add(arrays.unseen_values[slot, column, CURRENT], category)


@helper
def _take_count(arrays: Arrays, slot: int, number: int, values: np.ndarray) -> float:
    """The new values in a check's sketches. If they were given none, each of its rows is one."""
    if sketches.is_empty(values[CURRENT]):
        return arrays.open_totals[slot, number]
    begins_bin = arrays.checks[slot, number].bin != arrays.newest[slot].bin
    return sketches.take_new(values[CURRENT], values[RECENT], begins_bin)


@helper
def _take_share(arrays: Arrays, checklist: Checklist, slot: int, number: int) -> Measurement:
    """A feature's share of missing or of unseen values in the open micro-batch.

    Unseen values are no more bursts than there are new categories. So one request full of them is
    one burst, and so is one category in many requests.
    """
    event_count = arrays.open_totals[slot, EVENT_VOLUME]
    rows = arrays.open_totals[slot, number]
    bursts = _take_count(arrays, slot, number, arrays.burst_values[slot, number])
    column = number - checklist.first_unseen_check
    if column < 0:
        return counted(event_count, rows, bursts)

    categories = _take_count(arrays, slot, number, arrays.unseen_values[slot, column])
    if _fills_the_column(arrays, slot, rows, categories):
        least_evidence = rows
    else:
        # Even one person's rows show a renamed column, where people bring few new categories.
        large_burst = burst_size(arrays.burstiness[slot, number], _LARGE_BURST)
        least_evidence = min(categories, rows / large_burst)
    return Measurement(
        size=event_count,
        total=rows,
        deviation=1.0,
        bursts=min(bursts, categories),
        least_evidence=least_evidence,
    )


@helper
def _fills_the_column(arrays: Arrays, slot: int, unseen_rows: float, categories: float) -> bool:
    """Whether a few new categories have pushed out all others, as a broken join's default does."""
    event_count = arrays.open_totals[slot, EVENT_VOLUME]
    if unseen_rows < _NEARLY_ALL * event_count:
        return False
    # This may be the column that tells the bursts, so their number is taken from what is usual.
    usual_events = min(arrays.checks[slot, EVENT_VOLUME].usual, event_count)
    usual_bursts = usual_events / (1 + usual_further_rows(arrays.burstiness[slot, EVENT_VOLUME]))
    return usual_bursts >= _MANY_BURSTS * max(categories, 1.0)


@helper
def _close_batch(
    arrays: Arrays, checklist: Checklist, slot: int, label_bursts: float, alarms: AlarmList
) -> None:
    """Judge the volumes and the features of a key's newest micro-batch, if it is still open."""
    newest = arrays.newest[slot]
    if not newest.is_open:
        return
    moment = Moment(newest.tick, newest.bin)
    totals = arrays.open_totals[slot]
    event_count = totals[EVENT_VOLUME]
    event_bursts = _take_count(arrays, slot, EVENT_VOLUME, arrays.burst_values[slot, EVENT_VOLUME])
    event_volume = counted(1.0, event_count, event_bursts)
    run_check(arrays, checklist, slot, EVENT_VOLUME, moment, event_volume, alarms)
    label_volume = counted(1.0, totals[LABEL_VOLUME], label_bursts)
    run_check(arrays, checklist, slot, LABEL_VOLUME, moment, label_volume, alarms)

    if event_count > 0:
        for number in range(FIRST_FEATURE, checklist.first_label_check):
            share = _take_share(arrays, checklist, slot, number)
            run_check(arrays, checklist, slot, number, moment, share, alarms)
    for number in range(len(totals)):
        totals[number] = 0
    newest.is_open = 0


@helper
def _judge_empty_batches(
    arrays: Arrays, checklist: Checklist, slot: int, now: Moment, alarms: AlarmList
) -> None:
    """Give the checks of volume the empty micro-batches between a key's newest one and `now`.

    They are shared out evenly among the bins that have passed, and only the first cycle of those
    bins is judged.
    """
    newest = arrays.newest[slot]
    empty_batches = now.tick - newest.tick - 1
    if newest.tick == 0 or empty_batches == 0:
        return
    parts = max(now.bin - newest.bin, 1)
    first_bin = newest.bin + 1 if parts > 1 else newest.bin
    bins_in_cycle = arrays.cycles.shape[2]
    for part in range(min(parts, bins_in_cycle)):
        start = empty_batches * part // parts
        end = empty_batches * (part + 1) // parts
        if start == end:
            continue
        moment = Moment(tick=newest.tick + 1 + start, bin=min(first_bin + part, now.bin))
        silence = counted(float(end - start), 0.0, 0.0)
        for number in _VOLUME_CHECKS:
            # A long outage must not become what is usual.
            if arrays.checks[slot, number].mode != ADAPTING:
                run_check(arrays, checklist, slot, number, moment, silence, alarms)


@helper
def _judge_losses(
    arrays: Arrays,
    checklist: Checklist,
    slot: int,
    moment: Moment,
    losses: np.ndarray,
    bursts: float,
    alarms: AlarmList,
) -> None:
    spread = arrays.spreads[slot, LOSS_SPREAD]
    size = 0.0
    total = 0.0
    for i in range(len(losses)):
        if not np.isnan(losses[i]):
            size += 1
            total += clipped(spread, losses[i])
    if size > 0:
        mean = summed(size, total, np.sqrt(spread.variance), bursts)
        run_check(arrays, checklist, slot, LOSS, moment, mean, alarms)

    if arrays.checks[slot, LOSS].mode != ALARMED:
        for i in range(len(losses)):
            loss = losses[i]
            if not np.isnan(loss):
                add_value(spread, min(loss, _MOST_TIMES_CLIPPED * clipped(spread, loss)))
