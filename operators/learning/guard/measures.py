"""Walks a plan's steps, and gives each check its total for every micro-batch."""

from typing import NamedTuple

import numpy as np

from fourier_beam.models.features.batch import Steps
from fourier_beam.models.runtime.jit import compiled, helper, subroutine
from fourier_beam.operators.learning.guard import checks
from fourier_beam.operators.learning.guard.checks import ALARMED, MODE, Moment

# The order of the checks. Each feature has one for missing values, and then each that has
# categories one for unseen ones. Those of the labels come last, the weekly one first among them.
EVENT_VOLUME, LABEL_VOLUME, LOSS, FEATURES = range(4)
# A key's running scale of its labels, and of its losses.
_SEEN, _MEAN, _VARIANCE, _LOW, _HIGH = range(5)
SCALE = 5
_CLIP, _REACH, _FEWEST, _MOST_SEEN = 4.0, 3.0, 30, 100_000
# A label so many ranges out, as an error code is, counts for so many more.
_ABSURD_REACH, _ABSURD_LABELS = 30.0, 4.0


class Arrays(NamedTuple):
    """By slot. `open` has the totals of the newest micro-batch, and `clocks` its number and bin."""

    checks: np.ndarray
    days: np.ndarray
    weeks: np.ndarray
    scales: np.ndarray
    open: np.ndarray
    clocks: np.ndarray


class Terms(NamedTuple):
    rules: np.ndarray
    first_label: int  # Among the checks.
    classes: int  # Zero where labels are numbers.
    patience: int
    cycle: int
    threshold: float


@subroutine
def _judge(
    arrays: Arrays,
    terms: Terms,
    slot: int,
    check: int,
    when: tuple[int, int],
    batch: tuple[float, float, float],
    alarms: np.ndarray,
) -> None:
    """Row 0 of `alarms` counts the others: slot, check, micro-batch, observed, expected."""
    own, rule = arrays.checks[slot, check], terms.rules[check]
    profiles = arrays.days[slot, check], arrays.weeks[slot, max(int(rule[checks.WEEK]), 0)]
    if check == LABEL_VOLUME and not (batch[1] or own[checks.ALL_TOTAL]):
        return  # The first labels are still on their way.
    moment = Moment(when[0], when[1], terms.patience, terms.cycle, terms.threshold)
    if checks.judge(own, rule, profiles, moment, batch[0], batch[1], batch[2]):
        alarms[0, 0] += 1
        row = alarms[int(alarms[0, 0])]
        row[0], row[1], row[2] = slot, check, when[0]
        row[3] = own[checks.POOL_TOTAL] / own[checks.POOL_SIZE]
        row[4] = own[checks.POOL_EXPECTED] / own[checks.POOL_SIZE]


@helper
def _clipped(scale: np.ndarray, value: float) -> float:
    """So that no single value can raise an alarm about a mean."""
    if scale[_SEEN] < _FEWEST or scale[_VARIANCE] == 0:
        return value
    reach = _CLIP * np.sqrt(scale[_VARIANCE])
    return min(max(value, scale[_MEAN] - reach), scale[_MEAN] + reach)


@helper
def _widen(scale: np.ndarray, value: float) -> None:
    scale[_LOW] = min(scale[_LOW], value) if scale[_SEEN] else value
    scale[_HIGH] = max(scale[_HIGH], value) if scale[_SEEN] else value
    scale[_SEEN] = min(scale[_SEEN] + 1, _MOST_SEEN)
    share, gap = 1 / scale[_SEEN], value - scale[_MEAN]
    scale[_MEAN] += gap * share
    scale[_VARIANCE] = (1 - share) * (scale[_VARIANCE] + gap * gap * share)


@helper
def _is_wild(scale: np.ndarray, value: float, ranges: float) -> bool:
    reach = ranges * (scale[_HIGH] - scale[_LOW])
    inside = scale[_LOW] - reach <= value <= scale[_HIGH] + reach
    return scale[_SEEN] >= _FEWEST and reach > 0 and not inside


@compiled
def _with_room(alarms: np.ndarray, rows: int) -> np.ndarray:
    if alarms[0, 0] + rows < len(alarms):
        return alarms
    return np.concatenate((alarms, np.zeros((len(alarms) + rows, alarms.shape[1]))))


@compiled
def judge_labels(
    arrays: Arrays,
    terms: Terms,
    steps: Steps,
    numbers: np.ndarray,
    bins: np.ndarray,
    labels: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """The alarms, and for each step whether its labels are suspect.

    Classes have a check each, and two have one between them. Numbers have three: their mean, the
    share of zeros, and the share far outside their range.
    """
    alarms, suspect = np.zeros((1, 5)), np.zeros(len(numbers), np.bool_)
    first, count = terms.first_label, len(terms.rules) - terms.first_label
    totals = np.zeros(max(terms.classes, 3))
    for step in range(len(numbers)):
        if not steps.is_update[step]:
            continue
        alarms = _with_room(alarms, count)
        slot, start, end = steps.slot[step], steps.start[step], steps.end[step]
        scale, size, when = arrays.scales[slot, 0], float(end - start), (numbers[step], bins[step])
        totals[:], more = 0, 0.0
        for example in range(start, end):
            label = labels[example]
            if terms.classes:
                totals[int(label) if terms.classes > 2 else 1 - int(label)] += 1
            elif _is_wild(scale, label, _REACH):
                totals[2] += 1
                more += _ABSURD_LABELS * _is_wild(scale, label, _ABSURD_REACH)
            else:
                totals[0] += _clipped(scale, label)
                totals[1] += label == 0
        for own in range(count):
            batch = size, totals[own], 1.0
            if not terms.classes and own == 0:
                batch = size - totals[2], totals[0], np.sqrt(scale[_VARIANCE])
            elif not terms.classes and own == 2:
                batch = size + more, totals[2] + more, 1.0
            if batch[0] > 0:
                _judge(arrays, terms, slot, first + own, when, batch, alarms)
            mode = arrays.checks[slot, first + own, MODE]
            # A micro-batch with nothing out of range is sound, whatever came before it.
            suspect[step] |= mode == ALARMED and (terms.classes > 0 or own < 2 or totals[2] > 0)
        if not terms.classes and not suspect[step]:
            adapting = arrays.checks[slot, first + 2, MODE] == checks.ADAPTING
            for example in range(start, end):
                if adapting or not _is_wild(scale, labels[example], _REACH):
                    _widen(scale, labels[example])
    return alarms[1 : int(alarms[0, 0]) + 1], suspect


@helper
def _close(arrays: Arrays, terms: Terms, slot: int, alarms: np.ndarray) -> None:
    totals, clock = arrays.open[slot], arrays.clocks[slot]
    when, events = (clock[0], clock[1]), totals[EVENT_VOLUME]
    for check in (EVENT_VOLUME, LABEL_VOLUME):
        _judge(arrays, terms, slot, check, when, (1.0, totals[check], 1.0), alarms)
    for check in range(FEATURES, terms.first_label if events else 0):
        _judge(arrays, terms, slot, check, when, (events, totals[check], 1.0), alarms)
    for check in range(len(totals)):
        totals[check] = 0
    clock[2] = 0


@compiled
def judge_events(
    arrays: Arrays,
    terms: Terms,
    steps: Steps,
    numbers: np.ndarray,
    bins: np.ndarray,
    event: np.ndarray,
    flags: np.ndarray,
    losses: np.ndarray,
) -> np.ndarray:
    """The alarms about volumes, features and the loss.

    `flags` go by event and by check of a feature. A micro-batch may be predicted in parts, so its
    totals stay open until its labels are learned or a later one begins. The empty ones in between
    count for a cycle at most.
    """
    alarms, per_cycle = np.zeros((1, 5)), arrays.days.shape[2]
    for step in range(len(numbers)):
        slot, start, end = steps.slot[step], steps.start[step], steps.end[step]
        totals, clock, number = arrays.open[slot], arrays.clocks[slot], numbers[step]
        alarms = _with_room(alarms, 2 * terms.first_label + 2 * per_cycle + 4)
        if number > clock[0]:
            if clock[2]:
                _close(arrays, terms, slot, alarms)
            empty = number - clock[0] - 1 if clock[0] else 0
            parts = max(bins[step] - clock[1], 1)
            for part in range(min(parts, per_cycle) if empty else 0):
                first, last = empty * part // parts, empty * (part + 1) // parts
                when = clock[0] + 1 + first, min(clock[1] + part + (parts > 1), bins[step])
                for check in (EVENT_VOLUME, LABEL_VOLUME):
                    if last > first and arrays.checks[slot, check, MODE] != checks.ADAPTING:
                        batch = float(last - first), 0.0, 1.0
                        _judge(arrays, terms, slot, check, when, batch, alarms)
            clock[0], clock[1], clock[2] = number, bins[step], 1
        totals[LABEL_VOLUME if steps.is_update[step] else EVENT_VOLUME] += end - start
        if not steps.is_update[step]:
            for example in range(start, end):
                for column in range(flags.shape[1]):
                    totals[FEATURES + column] += flags[event[example], column]
            continue
        scale, size, total = arrays.scales[slot, 1], 0.0, 0.0
        for example in range(start, end):
            if not np.isnan(losses[example]):
                size, total = size + 1, total + _clipped(scale, losses[example])
        if size:
            batch = size, total, np.sqrt(scale[_VARIANCE])
            _judge(arrays, terms, slot, LOSS, (number, bins[step]), batch, alarms)
        if arrays.checks[slot, LOSS, MODE] != ALARMED:
            for example in range(start, end):
                loss = losses[example]
                if not np.isnan(loss):
                    _widen(scale, min(loss, 100 * _clipped(scale, loss)))
        if clock[2]:
            _close(arrays, terms, slot, alarms)
    return alarms[1 : int(alarms[0, 0]) + 1]
