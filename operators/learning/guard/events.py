"""Measures the volumes, the features and the loss of each micro-batch, and has them checked.

A micro-batch may be predicted in several steps, and in several calls. So its totals stay open until
its labels are learned or a later micro-batch begins, and are judged then.
"""

import numpy as np

from fourier_beam.models.features.batch import Steps
from fourier_beam.models.runtime.jit import compiled, helper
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
from fourier_beam.operators.learning.guard.checks import Measurement, Moment
from fourier_beam.operators.learning.guard.records import ADAPTING, ALARMED, LOSS_SPREAD, Arrays
from fourier_beam.operators.learning.guard.spreads import add_value, clipped

_VOLUME_CHECKS = (EVENT_VOLUME, LABEL_VOLUME)
# A loss enters the spread of losses as at most this many times its clipped value.
_MOST_TIMES_CLIPPED = 100


@compiled
def judge_events(
    arrays: Arrays,
    checklist: Checklist,
    steps: Steps,
    ticks: np.ndarray,
    bins: np.ndarray,
    events: np.ndarray,
    flags: np.ndarray,
    losses: np.ndarray,
) -> np.ndarray:
    """Returns the records of the alarms.

    ticks, bins  [steps]
    events       [B]: each example's row of `flags`
    flags        [events, checks of features]: whether the value is missing, or is unseen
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
            _close_batch(arrays, checklist, slot, alarms)
            _judge_empty_batches(arrays, checklist, slot, moment, alarms)
            _open_batch(arrays, slot, moment)
        if steps.is_update[step]:
            arrays.open_totals[slot, LABEL_VOLUME] += end - start
            _judge_losses(arrays, checklist, slot, moment, losses[start:end], alarms)
            _close_batch(arrays, checklist, slot, alarms)
        else:
            arrays.open_totals[slot, EVENT_VOLUME] += end - start
            _count_flags(arrays, slot, events[start:end], flags)
    return alarms.records[: alarms.length[0]]


@helper
def _open_batch(arrays: Arrays, slot: int, moment: Moment) -> None:
    newest = arrays.newest[slot]
    newest.tick = moment.tick
    newest.bin = moment.bin
    newest.is_open = 1


@helper
def _count_flags(arrays: Arrays, slot: int, events: np.ndarray, flags: np.ndarray) -> None:
    totals = arrays.open_totals[slot]
    for i in range(len(events)):
        event = events[i]
        for column in range(flags.shape[1]):
            totals[FIRST_FEATURE + column] += flags[event, column]


@helper
def _close_batch(arrays: Arrays, checklist: Checklist, slot: int, alarms: AlarmList) -> None:
    """Judge the volumes and the features of a key's newest micro-batch, if it is still open."""
    newest = arrays.newest[slot]
    if not newest.is_open:
        return
    moment = Moment(newest.tick, newest.bin)
    totals = arrays.open_totals[slot]
    for number in _VOLUME_CHECKS:
        volume = Measurement(1.0, totals[number], 1.0)
        run_check(arrays, checklist, slot, number, moment, volume, alarms)
    if totals[EVENT_VOLUME] > 0:
        for number in range(FIRST_FEATURE, checklist.first_label_check):
            share = Measurement(totals[EVENT_VOLUME], totals[number], 1.0)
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
        silence = Measurement(float(end - start), 0.0, 1.0)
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
        mean = Measurement(size, total, np.sqrt(spread.variance))
        run_check(arrays, checklist, slot, LOSS, moment, mean, alarms)

    if arrays.checks[slot, LOSS].mode != ALARMED:
        for i in range(len(losses)):
            loss = losses[i]
            if not np.isnan(loss):
                add_value(spread, min(loss, _MOST_TIMES_CLIPPED * clipped(spread, loss)))
