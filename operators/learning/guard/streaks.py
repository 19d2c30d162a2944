"""Notices a label or a category that is stuck: it keeps one value for far longer than ever before.

The other checks allow for bursts and follow drift, so on a thin or a restless stream they may take
even that for natural. This one assumes nothing about the stream, and so catches any such fault that
lasts. A streak that trips it doubles what the next needs, so its false alarms are few.

It reads the rows as they are learned, since that order does not depend on how the stream is cut.
"""

from typing import NamedTuple

import numpy as np

from fourier_beam.models.features.batch import Steps
from fourier_beam.models.runtime.jit import compiled, helper
from fourier_beam.operators.learning.guard.checklist import (
    AlarmList,
    Checklist,
    add_alarm,
    enlarged,
    has_room,
    no_alarms,
)
from fourier_beam.operators.learning.guard.records import ADAPTING, ALARMED, QUIET, Streak

# A key has a Streak for its label, and then one for each token column.
LABEL, FIRST_COLUMN = range(2)

# A streak is judged once so many have ended before it, and is never too long under so many rows.
_FEWEST_STREAKS = 100
_FEWEST_ROWS = 30


class Values(NamedTuple):
    """What the examples of a plan have."""

    labels: np.ndarray  # [B]: int64, which are equal where the labels are, and 0 where they are
    events: np.ndarray  # [B]: each example's row of `categories`
    categories: np.ndarray  # [events, token columns]: a hash, or 0 for no single category


@compiled
def judge_streaks(
    streaks: np.ndarray,
    checklist: Checklist,
    steps: Steps,
    ticks: np.ndarray,
    values: Values,
    is_suspect: np.ndarray,
) -> np.ndarray:
    """Returns the records of the alarms, whose checks are numbered on from the checklist's.

    streaks     [slots, 1 + token columns] of Streak
    is_suspect  [steps]: what the checks of labels have found. Steps of stuck labels are added.
    """
    alarms = no_alarms()
    for step in range(len(ticks)):
        if not steps.is_update[step]:
            continue
        if not has_room(alarms, streaks.shape[1]):
            alarms = enlarged(alarms, streaks.shape[1])
        slot = steps.slot[step]
        of_key = streaks[slot]
        for example in range(steps.start[step], steps.end[step]):
            _add_example(of_key, values, example, checklist.tolerance.streak_multiple)

        if is_suspect[step] and of_key[LABEL].mode == QUIET:
            of_key[LABEL].mode = ADAPTING  # Another check has already told of these labels.
        for number in range(len(of_key)):
            _judge(of_key[number], checklist, slot, number, ticks[step], alarms)
        if of_key[LABEL].mode == ALARMED:
            is_suspect[step] = True
    return alarms.records[: alarms.length[0]]


@helper
def _add_example(of_key: np.ndarray, values: Values, example: int, multiple: int) -> None:
    _add_value(of_key[LABEL], values.labels[example], multiple)
    event = values.events[example]
    for column in range(values.categories.shape[1]):
        category = values.categories[event, column]
        if category != 0:
            _add_value(of_key[FIRST_COLUMN + column], category, multiple)


@helper
def _add_value(streak: Streak, value: int, multiple: int) -> None:
    if value != streak.value:
        _end(streak, multiple)
        streak.value = value
    streak.rows += 1


@helper
def _end(streak: Streak, multiple: int) -> None:
    rows = streak.rows
    if streak.mode != QUIET:  # A fault of a week must not hide every shorter one.
        rows = min(rows, _most_rows(streak, multiple))
    if streak.value == 0:
        streak.longest_of_zeros = max(streak.longest_of_zeros, rows)
    else:
        streak.longest_of_others = max(streak.longest_of_others, rows)
    streak.ended += 1
    streak.rows = 0
    streak.mode = QUIET


@helper
def _longest(streak: Streak) -> int:
    return streak.longest_of_zeros if streak.value == 0 else streak.longest_of_others


@helper
def _most_rows(streak: Streak, multiple: int) -> int:
    return max(multiple * _longest(streak), _FEWEST_ROWS)


@helper
def _judge(
    streak: Streak, checklist: Checklist, slot: int, number: int, tick: int, alarms: AlarmList
) -> None:
    tolerance = checklist.tolerance
    if streak.first_tick == 0:
        streak.first_tick = tick
    if streak.mode == ALARMED and tick - streak.incident_tick >= tolerance.patience:
        streak.mode = ADAPTING

    has_history = streak.ended >= _FEWEST_STREAKS and tick - streak.first_tick >= tolerance.cycle
    is_too_long = streak.rows > _most_rows(streak, tolerance.streak_multiple)
    if streak.mode == QUIET and has_history and is_too_long:
        streak.mode = ALARMED
        streak.incident_tick = tick
        check = len(checklist.rules) + number
        add_alarm(alarms, slot, check, tick, float(streak.rows), float(_longest(streak)))
