"""What a check is given: its rule, the job's tolerance, and a measurement at a moment."""

from typing import NamedTuple

from fourier_beam.models.runtime.jit import helper
from fourier_beam.operators.learning.guard.families import COUNT, SHARE
from fourier_beam.operators.learning.guard.records import NO_WEEK


class Rule(NamedTuple):
    """What a check measures, and which changes are worth an alarm."""

    family: int
    least_effect: float  # On the link's scale: in log odds, in logs or in deviations.
    # If this is above zero, only a rise counts. A share must go this part of the way to 1, and a
    # mean must grow by this part of itself.
    least_rise: float = 0.0
    week: int = NO_WEEK  # The check's row among the profiles of the week.
    free_calls: float = 1.0  # The narrow alarms that it may have had before its bar rises.


class Tolerance(NamedTuple):
    """What all the checks of a job share."""

    patience: int  # The micro-batches after which an incident is the new normal.
    cycle: int  # The micro-batches in a cycle.
    threshold: float  # For an alarm, in standard deviations.
    streak_multiple: int  # A streak may be so many times as long as the longest before it.


class Moment(NamedTuple):
    """Where a micro-batch lies. Both numbers count from a time before all events."""

    tick: int
    bin: int


class Measurement(NamedTuple):
    size: float
    total: float
    deviation: float  # Of one value, for the family MEAN. It is 1 for the others.
    bursts: float  # Those that begin in this micro-batch, among its `rows_in_evidence`.
    least_evidence: float  # It is worth so many bursts, even if fewer were counted.


@helper
def counted(size: float, total: float, bursts: float) -> Measurement:
    """The measurement of a share or of a count."""
    return Measurement(size, total, deviation=1.0, bursts=bursts, least_evidence=0.0)


@helper
def summed(size: float, total: float, deviation: float, bursts: float) -> Measurement:
    """The measurement of a mean."""
    return Measurement(size, total, deviation, bursts, least_evidence=0.0)


@helper
def bursts_in_evidence(measurement: Measurement) -> float:
    return max(measurement.bursts, measurement.least_evidence)


@helper
def rows_in_evidence(rule: Rule, size: float, total: float) -> float:
    """A check that counts rows, such as events or missing values, rests on those that it counts.

    A rate or a mean of labels rests on all of them.
    """
    counts_rows = rule.family == COUNT or (rule.family == SHARE and rule.least_rise > 0)
    return total if counts_rows else size
