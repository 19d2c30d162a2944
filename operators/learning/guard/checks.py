"""One check of one key: is a micro-batch's total what is usual at this phase of the cycle?

A check is given a total over a size: 3 clicks of 200 labels, or 200 events in 1 micro-batch. It
compares that with two things:

    usual     what earlier cycles had in this bin, which is an hour if the cycle is a day
    expected  the usual, shifted by how the stream has run of late

An alarm needs a large effect, which chance would not give, against both. So neither a slow drift
nor a return to the usual raises one.

Chance is sampling noise, and whatever more this check has been seen to vary by. Small micro-batches
are pooled for as long as that makes the evidence stronger, as in a CUSUM chart.

`judge` is the way in. What a check remembers is its `CheckState` and its `Profiles`.
"""

from typing import NamedTuple

import numpy as np

from fourier_beam.models.runtime.jit import helper
from fourier_beam.operators.learning.guard.families import (
    COUNT,
    MEAN,
    SHARE,
    TINY,
    Noise,
    Tally,
    deviance,
    fisher_information,
    link,
    observed_offset,
    shifted,
)
from fourier_beam.operators.learning.guard.records import (
    ADAPTING,
    ALARMED,
    NO_WEEK,
    QUIET,
    CheckState,
    ProfileBin,
)

# The share of a bin's sums that is kept at each visit.
_MEMORY = 0.85
_ADAPTING_MEMORY = 0.5
_WEEK_MEMORY = 0.75
# A bin of the week leans on the cycle's bin with this share of that bin's size.
_CYCLE_WEIGHT_IN_WEEK = 0.03
# Keeps an overall share or count away from zero.
_PSEUDO_COUNT = 1e-3

# A window closes with this information: so many expected events, or labels of the rarer class.
_WINDOW_INFORMATION = 25.0
# At each window the offset keeps this share of itself, and takes up to this share of the gap.
_OFFSET_MEMORY = 0.95
_OFFSET_RATE = 0.6
# The excess variance starts as if so many windows had shown this much, and remembers so many.
_PRIOR_WINDOWS = 8.0
_PRIOR_EXCESS = 0.02
_MOST_WINDOWS = 500.0

# Against the edge of the usual range, this share of the threshold is enough.
_EDGE_THRESHOLD = 0.6
# A sum of losses is taken to grow in jumps of this many times their variance over their mean.
_LOSS_JUMP = 1.5
# An incident ends at this log likelihood ratio.
_RECOVERED = 4.0


class Rule(NamedTuple):
    """What a check measures, and which changes are worth an alarm."""

    family: int
    least_effect: float  # On the link's scale: in log odds, in logs or in deviations.
    # If this is above zero, only a rise counts. A share must go this part of the way to 1, and a
    # mean must grow by this part of itself.
    least_rise: float = 0.0
    week: int = NO_WEEK  # The check's row among the profiles of the week.


class Tolerance(NamedTuple):
    """What all the checks of a job share."""

    patience: int  # The micro-batches after which an incident is the new normal.
    cycle: int  # The micro-batches in a cycle.
    threshold: float  # For an alarm, in standard deviations.


class Moment(NamedTuple):
    """Where a micro-batch lies. Both numbers count from a time before all events."""

    tick: int
    bin: int


class Measurement(NamedTuple):
    size: float
    total: float
    deviation: float  # Of one value, for the family MEAN. It is 1 for the others.


class Profiles(NamedTuple):
    """A check's ProfileBin for each bin of the cycle, and of the week if its rule has one."""

    cycle: np.ndarray
    week: np.ndarray


@helper
def judge(
    check: CheckState,
    rule: Rule,
    profiles: Profiles,
    tolerance: Tolerance,
    moment: Moment,
    measurement: Measurement,
) -> bool:
    """Take in a micro-batch. Returns whether an incident begins: the pool then has its figures.

    The mode goes from QUIET to ALARMED at an alarm, and back when the stream has recovered. Past
    the patience it goes to ADAPTING instead, until a whole cycle would have had no alarm.
    """
    if check.mode == ALARMED and moment.tick - check.incident_tick >= tolerance.patience:
        check.mode = ADAPTING
        check.incident_tick = moment.tick

    if check.bin != moment.bin:
        _fix_usual(check, rule, profiles, moment.bin)
        if check.mode != ALARMED:
            _fade_profiles(check, rule, profiles, moment.bin)

    can_compare = check.usual_size > 0 and measurement.deviation > 0
    if can_compare and _begins_incident(check, rule, tolerance, moment.tick, measurement):
        return True

    if check.mode != ALARMED:
        _add_to_profiles(check, rule, profiles, moment.bin, measurement)
    return False


@helper
def _begins_incident(
    check: CheckState, rule: Rule, tolerance: Tolerance, tick: int, measurement: Measurement
) -> bool:
    """Compare a micro-batch with what is expected of it, and change the mode to suit."""
    noise = Noise(rule.family, measurement.deviation)
    expected = measurement.size * shifted(noise, check.usual, check.offset)
    batch = Tally(measurement.size, measurement.total, expected)

    if check.mode == ALARMED:
        if not _has_recovered(check, noise, batch):
            return False
        check.mode = QUIET
        check.pool_size = 0

    # Most micro-batches of a check that minds only rises need none of the logarithms below.
    is_harmless = rule.least_rise > 0 and batch.total <= expected and check.pool_size == 0
    if not is_harmless and _pool_is_unusual(check, rule, noise, batch, tolerance.threshold):
        check.incident_tick = tick
        if check.mode == QUIET:
            check.mode = ALARMED
            check.incident_offset = observed_offset(noise, _pool(check)) + check.offset
            check.recovery = 0
            return True
        check.pool_size = 0
    elif check.mode == ADAPTING and tick - check.incident_tick > tolerance.cycle:
        check.mode = QUIET

    if check.mode == QUIET:
        _add_to_window(check, noise, batch)
    return False


@helper
def _has_recovered(check: CheckState, noise: Noise, batch: Tally) -> bool:
    """Add up the evidence that totals are as expected again, and not as in the incident."""
    in_incident = batch.size * shifted(noise, check.usual, check.incident_offset)
    gain = deviance(noise, Tally(batch.size, batch.total, in_incident)) - deviance(noise, batch)
    check.recovery = max(check.recovery + gain / 2, 0.0)
    return check.recovery > _RECOVERED


# What is usual.


@helper
def _fix_usual(check: CheckState, rule: Rule, profiles: Profiles, new_bin: int) -> None:
    """Work out what is usual in a bin that begins.

    A bin with little in it leans on the whole cycle, and a bin of the week leans on that of the
    cycle.
    """
    has_week = rule.week != NO_WEEK
    overall = _overall_rate(check, rule.family)
    prior_size = _prior_size(rule.family, overall)
    low = np.inf
    high = -np.inf
    for near_bin in range(new_bin - 1, new_bin + 2):
        of_cycle = profiles.cycle[near_bin % len(profiles.cycle)]
        usual = _shrunk_rate(of_cycle, overall, prior_size)
        low = min(low, usual)
        high = max(high, usual)
        if has_week:
            of_week = profiles.week[near_bin % len(profiles.week)]
            usual = _shrunk_rate(of_week, usual, _CYCLE_WEIGHT_IN_WEEK * of_cycle.size + prior_size)
            low = min(low, usual)
            high = max(high, usual)
        if near_bin == new_bin:
            check.usual = usual
            check.usual_size = of_cycle.size + prior_size if of_cycle.size > 0 else 0.0

    if has_week and rule.family == COUNT and profiles.week[new_bin % len(profiles.week)].size == 0:
        # This may be the first weekend, so the volume is allowed to halve or double.
        low /= 2
        high *= 2
    check.bin = new_bin
    check.usual_low = low
    check.usual_high = high


@helper
def _overall_rate(check: CheckState, family: int) -> float:
    pseudo_count = 0.0 if family == MEAN else _PSEUDO_COUNT
    return (check.overall_total + pseudo_count) / max(check.overall_size + 2 * pseudo_count, TINY)


@helper
def _prior_size(family: int, overall: float) -> float:
    """The size with which the overall rate counts in each bin."""
    if family == SHARE:  # Enough to expect two of the rarer outcome, up to 200 labels.
        return min(2 / max(min(overall, 1 - overall), TINY), 200.0)
    if family == COUNT:  # Enough to expect a twentieth of an event, up to one micro-batch.
        return min(0.05 / overall, 1.0)
    return 0.05  # A twentieth of a value.


@helper
def _shrunk_rate(sums: ProfileBin, prior_rate: float, prior_size: float) -> float:
    return (sums.total + prior_size * prior_rate) / (sums.size + prior_size)


@helper
def _fade_profiles(check: CheckState, rule: Rule, profiles: Profiles, new_bin: int) -> None:
    memory = _ADAPTING_MEMORY if check.mode == ADAPTING else _MEMORY
    # The overall sums fade at every bin, and so by about `memory` in a cycle.
    overall_memory = 1 - (1 - memory) / len(profiles.cycle)
    check.overall_size *= overall_memory
    check.overall_total *= overall_memory
    _fade_bin(profiles.cycle[new_bin % len(profiles.cycle)], memory)
    if rule.week != NO_WEEK:
        _fade_bin(profiles.week[new_bin % len(profiles.week)], min(memory, _WEEK_MEMORY))


@helper
def _fade_bin(sums: ProfileBin, memory: float) -> None:
    sums.size *= memory
    sums.total *= memory


@helper
def _add_to_profiles(
    check: CheckState, rule: Rule, profiles: Profiles, current_bin: int, measurement: Measurement
) -> None:
    check.overall_size += measurement.size
    check.overall_total += measurement.total
    _add_to_bin(profiles.cycle[current_bin % len(profiles.cycle)], measurement)
    if rule.week != NO_WEEK:
        _add_to_bin(profiles.week[current_bin % len(profiles.week)], measurement)


@helper
def _add_to_bin(sums: ProfileBin, measurement: Measurement) -> None:
    sums.size += measurement.size
    sums.total += measurement.total


# How the stream has run of late, and how much it varies.


@helper
def _add_to_window(check: CheckState, noise: Noise, batch: Tally) -> None:
    check.window_size += batch.size
    check.window_total += batch.total
    check.window_expected += batch.expected
    window = Tally(check.window_size, check.window_total, check.window_expected)
    information = fisher_information(noise, window.size, (window.total + window.expected) / 2)
    if information < _WINDOW_INFORMATION:
        return
    _learn_from_window(check, noise, window, information)
    check.window_size = 0
    check.window_total = 0
    check.window_expected = 0


@helper
def _learn_from_window(check: CheckState, noise: Noise, window: Tally, information: float) -> None:
    # As in a Kalman filter, the offset follows the part of the gap that is not sampling noise.
    gap = observed_offset(noise, window)
    excess = _excess_variance(check)
    correction = _OFFSET_RATE * gap * excess / (excess + 1 / information)
    check.offset = _OFFSET_MEMORY * check.offset + correction

    # Sampling noise alone gives a deviance of 1 on average.
    memory = 1 - 1 / _MOST_WINDOWS
    check.excess_sum = check.excess_sum * memory + (deviance(noise, window) - 1) / information
    check.window_count = check.window_count * memory + 1
    check.typical_information += (information - check.typical_information) / check.window_count


@helper
def _excess_variance(check: CheckState) -> float:
    """The variance of a window beyond its sampling noise, on the link's scale."""
    excess_sum = check.excess_sum + _PRIOR_EXCESS * _PRIOR_WINDOWS
    return max(excess_sum, 0.0) / (check.window_count + _PRIOR_WINDOWS)


@helper
def _surprise(check: CheckState, noise: Noise, tally: Tally) -> float:
    """A squared z-score that allows for all the ways in which this check's totals vary."""
    information = fisher_information(noise, tally.size, tally.expected)
    windows = max(information / max(check.typical_information, _WINDOW_INFORMATION), 1.0)
    # These two variances are in units of the sampling noise. The usual is itself an estimate, and
    # over several windows a part of the excess averages out.
    of_usual = min(tally.size / check.usual_size, 1.0)
    of_stream = _excess_variance(check) * information / np.sqrt(windows)
    return deviance(noise, tally) / (1 + of_usual + of_stream)


# The pool of micro-batches that look wrong.


@helper
def _pool(check: CheckState) -> Tally:
    return Tally(check.pool_size, check.pool_total, check.pool_expected)


@helper
def _pool_is_unusual(
    check: CheckState, rule: Rule, noise: Noise, batch: Tally, threshold: float
) -> bool:
    """Add a micro-batch to the pool, or start the pool from it. Is the pool worth an alarm?"""
    pool, edge, surprise = _strongest_pool(check, noise, batch)
    if not _is_large(rule, noise, pool):
        check.pool_size = 0
        return False
    check.pool_size = pool.size
    check.pool_total = pool.total
    check.pool_expected = pool.expected
    check.pool_edge = edge

    if rule.family == MEAN and rule.least_rise > 0 and pool.expected > 0:
        surprise = min(surprise, _surprise_in_jumps(noise, pool))
    is_beyond_edge = (pool.total - edge) * (pool.total - pool.expected) > 0
    against_edge = Tally(pool.size, pool.total, edge)
    return (
        surprise > threshold**2
        and is_beyond_edge
        and _is_large(rule, noise, against_edge)
        and _surprise(check, noise, against_edge) > (_EDGE_THRESHOLD * threshold) ** 2
    )


@helper
def _strongest_pool(check: CheckState, noise: Noise, batch: Tally) -> tuple[Tally, float, float]:
    """The micro-batch alone, or the pool with it if that is stronger evidence of the same change.

    Returns that tally, the edge of its usual range, and its surprise.
    """
    surprise = _surprise(check, noise, batch)
    batch_gap = batch.total - batch.expected
    pool_gap = check.pool_total - check.pool_expected
    keeps_its_side = pool_gap * (pool_gap + batch_gap) > 0
    if check.pool_size > 0 and keeps_its_side:
        joined = Tally(
            size=check.pool_size + batch.size,
            total=check.pool_total + batch.total,
            expected=check.pool_expected + batch.expected,
        )
        joined_surprise = _surprise(check, noise, joined)
        if joined_surprise > surprise:
            edge = check.pool_edge + batch.size * _edge_rate(check, pool_gap)
            return joined, edge, joined_surprise
    return batch, batch.size * _edge_rate(check, batch_gap), surprise


@helper
def _edge_rate(check: CheckState, gap: float) -> float:
    return check.usual_high if gap > 0 else check.usual_low


@helper
def _is_large(rule: Rule, noise: Noise, tally: Tally) -> bool:
    """Whether the effect is one that the rule minds, however sure or unsure it is."""
    rate = tally.total / tally.size
    expected_rate = tally.expected / tally.size
    if rule.least_rise > 0:
        whole_rise = 1 - expected_rate if rule.family == SHARE else expected_rate
        if rate - expected_rate < rule.least_rise * whole_rise:
            return False
    return abs(link(noise, rate) - link(noise, expected_rate)) >= rule.least_effect


@helper
def _surprise_in_jumps(noise: Noise, pool: Tally) -> float:
    """Losses are skewed: a few rare labels in a row make a large sum. So count it in such jumps."""
    jump = _LOSS_JUMP * noise.deviation**2 * pool.size / pool.expected
    return deviance(Noise(COUNT, 1.0), Tally(pool.size, pool.total / jump, pool.expected / jump))
