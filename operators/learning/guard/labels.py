"""Measures the labels of each update in a plan, and gives them to the checks of labels."""

from typing import NamedTuple

import numpy as np

from fourier_beam.models.features.batch import Steps
from fourier_beam.models.runtime.jit import compiled, helper
from fourier_beam.operators.learning.guard.checklist import (
    AlarmList,
    Checklist,
    enlarged,
    has_room,
    no_alarms,
    run_check,
)
from fourier_beam.operators.learning.guard.records import ADAPTING, ALARMED, LABEL_SPREAD, Arrays
from fourier_beam.operators.learning.guard.rules import Moment, counted, summed
from fourier_beam.operators.learning.guard.spreads import add_value, clipped, is_outside

# Labels that are numbers have three checks, counted from `Checklist.first_label_check`.
_MEAN_CHECK, _ZEROS_CHECK, _RANGE_CHECK = range(3)

# A label is wild if it lies so many times the labels' range outside that range.
_WILD_RANGES = 3.0
# One that lies this far out, as an error code does, counts for so many more.
_ABSURD_RANGES = 30.0
_ABSURD_EXTRA = 4.0


class _Update(NamedTuple):
    labels: np.ndarray
    bursts: float  # Those that begin among them.


@compiled
def judge_labels(
    arrays: Arrays,
    checklist: Checklist,
    steps: Steps,
    ticks: np.ndarray,
    bins: np.ndarray,
    labels: np.ndarray,
    bursts: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Returns the records of the alarms, and for each step whether its labels are suspect.

    `ticks`, `bins` and `bursts` have an entry for each step, and `labels` for each example.
    """
    alarms = no_alarms()
    most_alarms = len(checklist.rules) - checklist.first_label_check  # In one step.
    is_suspect = np.zeros(len(ticks), np.bool_)
    class_counts = np.zeros(checklist.classes)
    for step in range(len(ticks)):
        if not steps.is_update[step]:
            continue
        if not has_room(alarms, most_alarms):
            alarms = enlarged(alarms, most_alarms)
        slot = steps.slot[step]
        moment = Moment(ticks[step], bins[step])
        update = _Update(labels[steps.start[step] : steps.end[step]], bursts[step])
        if checklist.classes:
            is_suspect[step] = _judge_classes(
                arrays, checklist, slot, moment, update, class_counts, alarms
            )
        else:
            is_suspect[step] = _judge_numbers(arrays, checklist, slot, moment, update, alarms)
    return alarms.records[: alarms.length[0]], is_suspect


@helper
def _judge_classes(
    arrays: Arrays,
    checklist: Checklist,
    slot: int,
    moment: Moment,
    update: _Update,
    class_counts: np.ndarray,
    alarms: AlarmList,
) -> bool:
    """Check each class's share. Returns whether the labels are suspect.

    `class_counts` is space to work in.
    """
    labels = update.labels
    for i in range(len(class_counts)):
        class_counts[i] = 0
    for i in range(len(labels)):
        class_counts[int(labels[i])] += 1

    # Of two classes only the second is checked, since its share says all.
    first_class = 1 if checklist.classes == 2 else 0
    is_suspect = False
    for checked_class in range(first_class, checklist.classes):
        number = checklist.first_label_check + checked_class - first_class
        share = counted(float(len(labels)), class_counts[checked_class], update.bursts)
        run_check(arrays, checklist, slot, number, moment, share, alarms)
        if arrays.checks[slot, number].mode == ALARMED:
            is_suspect = True
    return is_suspect


@helper
def _judge_numbers(
    arrays: Arrays,
    checklist: Checklist,
    slot: int,
    moment: Moment,
    update: _Update,
    alarms: AlarmList,
) -> bool:
    """Check the labels' mean, share of zeros and share of wild ones. Are they suspect?"""
    labels = update.labels
    spread = arrays.spreads[slot, LABEL_SPREAD]
    tame_sum = 0.0
    zeros = 0.0
    wild = 0.0
    absurd_extra = 0.0
    for i in range(len(labels)):
        if is_outside(spread, labels[i], _WILD_RANGES):
            wild += 1
            if is_outside(spread, labels[i], _ABSURD_RANGES):
                absurd_extra += _ABSURD_EXTRA
        else:
            tame_sum += clipped(spread, labels[i])
            if labels[i] == 0:
                zeros += 1

    first = checklist.first_label_check
    size = float(len(labels))
    if wild < size:
        mean = summed(size - wild, tame_sum, np.sqrt(spread.variance), update.bursts)
        run_check(arrays, checklist, slot, first + _MEAN_CHECK, moment, mean, alarms)
    zero_share = counted(size, zeros, update.bursts)
    run_check(arrays, checklist, slot, first + _ZEROS_CHECK, moment, zero_share, alarms)
    wild_share = counted(size + absurd_extra, wild + absurd_extra, update.bursts + absurd_extra)
    run_check(arrays, checklist, slot, first + _RANGE_CHECK, moment, wild_share, alarms)

    range_mode = arrays.checks[slot, first + _RANGE_CHECK].mode
    is_suspect = (
        arrays.checks[slot, first + _MEAN_CHECK].mode == ALARMED
        or arrays.checks[slot, first + _ZEROS_CHECK].mode == ALARMED
        # An incident of wild labels does not spoil a micro-batch that has none.
        or (range_mode == ALARMED and wild > 0)
    )
    if not is_suspect:
        for i in range(len(labels)):
            if range_mode == ADAPTING or not is_outside(spread, labels[i], _WILD_RANGES):
                add_value(spread, labels[i])
    return is_suspect
