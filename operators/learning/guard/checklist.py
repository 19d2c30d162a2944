"""The checks of a job by number, and the list of the alarms that they raise."""

from typing import NamedTuple

import numpy as np

from fourier_beam.models.runtime.jit import compiled, helper, subroutine
from fourier_beam.operators.learning.guard.checks import judge
from fourier_beam.operators.learning.guard.profiles import Profiles
from fourier_beam.operators.learning.guard.records import Arrays, record_type
from fourier_beam.operators.learning.guard.rules import Measurement, Moment, Rule, Tolerance

# The checks of events come first. From FIRST_FEATURE on, each feature has one for missing values,
# and then each that has categories has one for unseen ones.
EVENT_VOLUME, LABEL_VOLUME, LOSS, FIRST_FEATURE = range(4)

RULE = record_type(Rule)  # Compiled code reads such a record as it would a Rule.


class Checklist(NamedTuple):
    rules: np.ndarray  # A RULE for each check.
    first_unseen_check: int  # From here, one for each column that has categories.
    first_label_check: int  # The checks from this one on are of labels.
    classes: int  # Zero where labels are numbers.
    tolerance: Tolerance


class Alarm(NamedTuple):
    """A check that has tripped. Both figures are for a unit of size."""

    slot: int
    check: int
    tick: int
    observed: float
    expected: float


_ALARM = record_type(Alarm)


class AlarmList(NamedTuple):
    """A list that code which must not allocate can add to. The caller makes room beforehand."""

    records: np.ndarray  # With the fields of an Alarm.
    length: np.ndarray  # Its one entry counts the records in use.


@compiled
def no_alarms() -> AlarmList:
    return AlarmList(np.zeros(0, _ALARM), np.zeros(1, np.int64))


@helper
def has_room(alarms: AlarmList, more: int) -> bool:
    return alarms.length[0] + more <= len(alarms.records)


@compiled
def enlarged(alarms: AlarmList, more: int) -> AlarmList:
    records = np.zeros(2 * len(alarms.records) + more, _ALARM)
    for i in range(alarms.length[0]):
        records[i] = alarms.records[i]
    return AlarmList(records, alarms.length)


@helper
def add_alarm(
    alarms: AlarmList, slot: int, check: int, tick: int, observed: float, expected: float
) -> None:
    alarm = alarms.records[alarms.length[0]]
    alarms.length[0] += 1
    alarm.slot = slot
    alarm.check = check
    alarm.tick = tick
    alarm.observed = observed
    alarm.expected = expected


@subroutine
def run_check(
    arrays: Arrays,
    checklist: Checklist,
    slot: int,
    number: int,
    moment: Moment,
    measurement: Measurement,
    alarms: AlarmList,
) -> None:
    """Give a measurement to one check of one key. `alarms` must have room for one more."""
    check = arrays.checks[slot, number]
    if number == LABEL_VOLUME and measurement.total == 0 and check.overall_total == 0:
        return  # The first labels are still on their way.
    rule = checklist.rules[number]
    week = max(rule.week, 0)  # A check with no profile of the week never reads this one.
    profiles = Profiles(cycle=arrays.cycles[slot, number], week=arrays.weeks[slot, week])
    learned = arrays.burstiness[slot, number]
    if judge(check, learned, rule, profiles, checklist.tolerance, moment, measurement):
        observed = check.pool_total / check.pool_size
        expected = check.pool_expected / check.pool_size
        add_alarm(alarms, slot, number, moment.tick, observed, expected)
