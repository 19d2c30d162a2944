"""One check of one key: is a micro-batch's total what is usual at this phase of the cycle?

A check is given a total over a size: 3 clicks of 200 labels, or 200 events in 1 micro-batch. It
compares that with two things:

    usual     what earlier cycles had in this bin, which is an hour if the cycle is a day
    expected  the usual, shifted by how the stream has run of late

An alarm needs a large effect, which chance would not give, against both. So neither a slow drift
nor a return to the usual raises one.

Chance is sampling noise, and whatever more this check has been seen to vary by, through drift or
through bursts of rows. Small micro-batches are pooled for as long as that makes the evidence
stronger, as in a CUSUM chart.

`judge` is the way in. A check remembers its `CheckState`, its `Burstiness` and its `Profiles`.
"""

from typing import NamedTuple

import numpy as np

from fourier_beam.models.runtime.jit import helper
from fourier_beam.operators.learning.guard import bars, burstiness
from fourier_beam.operators.learning.guard.families import (
    COUNT,
    MEAN,
    SHARE,
    Noise,
    Tally,
    deviance,
    fisher_information,
    link,
    observed_offset,
    shifted,
)
from fourier_beam.operators.learning.guard.profiles import (
    Profiles,
    add_to_profiles,
    fade_profiles,
    fix_usual,
)
from fourier_beam.operators.learning.guard.records import (
    ADAPTING,
    ALARMED,
    QUIET,
    Burstiness,
    CheckState,
)
from fourier_beam.operators.learning.guard.rules import (
    Measurement,
    Moment,
    Rule,
    Tolerance,
    bursts_in_evidence,
    rows_in_evidence,
)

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


@helper
def judge(
    check: CheckState,
    learned: Burstiness,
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
        fix_usual(check, rule, profiles, moment.bin)
        burstiness.fade(learned, len(profiles.cycle))
        bars.fade(learned, len(profiles.cycle))
        if check.mode != ALARMED:
            fade_profiles(check, rule, profiles, moment.bin)

    can_compare = check.usual_size > 0 and measurement.deviation > 0
    begins = can_compare and _begins_incident(
        check, learned, rule, tolerance, moment.tick, measurement
    )

    rows = rows_in_evidence(rule, measurement.size, measurement.total)
    if check.overall_size > 0:  # In a key's first micro-batch, every category is new.
        burstiness.learn_sizes(learned, rows, measurement.bursts)
    # An alarm for one burst may only show that such bursts are rare, and must not keep them so.
    is_for_one_burst = begins and burstiness.is_one_burst(rows, bursts_in_evidence(measurement))
    if check.mode != ALARMED or is_for_one_burst:
        add_to_profiles(check, rule, profiles, moment.bin, measurement)
    return begins


@helper
def _begins_incident(
    check: CheckState,
    learned: Burstiness,
    rule: Rule,
    tolerance: Tolerance,
    tick: int,
    measurement: Measurement,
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
    if not is_harmless and _pool_is_unusual(
        check, learned, rule, noise, batch, bursts_in_evidence(measurement), tolerance.threshold
    ):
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
        _add_to_window(check, learned, noise, batch)
        burstiness.learn_correlation(learned, rule, noise, batch, measurement.bursts)
    return False


@helper
def _has_recovered(check: CheckState, noise: Noise, batch: Tally) -> bool:
    """Add up the evidence that totals are as expected again, and not as in the incident."""
    in_incident = batch.size * shifted(noise, check.usual, check.incident_offset)
    gain = deviance(noise, Tally(batch.size, batch.total, in_incident)) - deviance(noise, batch)
    check.recovery = max(check.recovery + gain / 2, 0.0)
    return check.recovery > _RECOVERED


# How the stream has run of late, and how much it varies.


@helper
def _add_to_window(check: CheckState, learned: Burstiness, noise: Noise, batch: Tally) -> None:
    check.window_size += batch.size
    check.window_total += batch.total
    check.window_expected += batch.expected
    window = Tally(check.window_size, check.window_total, check.window_expected)
    information = fisher_information(noise, window.size, (window.total + window.expected) / 2)
    design_effect = burstiness.usual_design_effect(learned)
    information /= design_effect
    if information < _WINDOW_INFORMATION:
        return
    _learn_from_window(check, noise, window, information, design_effect)
    check.window_size = 0
    check.window_total = 0
    check.window_expected = 0


@helper
def _learn_from_window(
    check: CheckState, noise: Noise, window: Tally, information: float, design_effect: float
) -> None:
    # As in a Kalman filter, the offset follows the part of the gap that is not sampling noise.
    gap = observed_offset(noise, window)
    excess = _excess_variance(check)
    correction = _OFFSET_RATE * gap * excess / (excess + 1 / information)
    check.offset = _OFFSET_MEMORY * check.offset + correction

    # Sampling noise and bursts alone give a deviance of the design effect on average.
    memory = 1 - 1 / _MOST_WINDOWS
    excess_deviance = deviance(noise, window) / design_effect - 1
    check.excess_sum = check.excess_sum * memory + excess_deviance / information
    check.window_count = check.window_count * memory + 1
    check.typical_information += (information - check.typical_information) / check.window_count


@helper
def _excess_variance(check: CheckState) -> float:
    """The variance of a window beyond its sampling noise, on the link's scale."""
    excess_sum = check.excess_sum + _PRIOR_EXCESS * _PRIOR_WINDOWS
    return max(excess_sum, 0.0) / (check.window_count + _PRIOR_WINDOWS)


@helper
def _surprise(
    check: CheckState, learned: Burstiness, noise: Noise, tally: Tally, design_effect: float
) -> float:
    """A squared z-score that allows for all the ways in which this check's totals vary."""
    information = fisher_information(noise, tally.size, tally.expected)
    in_window = max(check.typical_information, _WINDOW_INFORMATION)
    windows = max(information / burstiness.usual_design_effect(learned) / in_window, 1.0)
    # These two variances are in units of the sampling noise. The usual is itself an estimate, and
    # over several windows a part of the excess averages out.
    of_usual = min(tally.size / check.usual_size, 1.0)
    of_stream = _excess_variance(check) * information / np.sqrt(windows)
    return deviance(noise, tally) / ((1 + of_usual) * design_effect + of_stream)


# The pool of micro-batches that look wrong.


class _Candidate(NamedTuple):
    """What the pool may become."""

    tally: Tally
    bursts: float
    edge: float  # Of the usual range of the total, on the side where the total lies.
    surprise: float


@helper
def _pool(check: CheckState) -> Tally:
    return Tally(check.pool_size, check.pool_total, check.pool_expected)


@helper
def _pool_is_unusual(
    check: CheckState,
    learned: Burstiness,
    rule: Rule,
    noise: Noise,
    batch: Tally,
    bursts: float,
    threshold: float,
) -> bool:
    """Add a micro-batch to the pool, or start the pool from it. Is the pool worth an alarm?"""
    pool = _strongest_pool(check, learned, rule, noise, batch, bursts)
    tally = pool.tally
    if not _is_large(rule, noise, tally):
        check.pool_size = 0
        bars.end_pool(learned)
        return False
    check.pool_size = tally.size
    check.pool_total = tally.total
    check.pool_expected = tally.expected
    check.pool_edge = pool.edge
    learned.pool_bursts = pool.bursts

    is_beyond_edge = (tally.total - pool.edge) * (tally.total - tally.expected) > 0
    against_edge = Tally(tally.size, tally.total, pool.edge)
    if not (is_beyond_edge and _is_large(rule, noise, against_edge)):
        return False

    design_effect = burstiness.design_effect(learned, rule, tally, pool.bursts)
    edge_surprise = _surprise(check, learned, noise, against_edge, design_effect)
    surprise = min(pool.surprise, edge_surprise / _EDGE_THRESHOLD**2)
    if rule.family == MEAN and rule.least_rise > 0 and tally.expected > 0:
        surprise = min(surprise, _surprise_in_jumps(noise, tally))
    is_rise = tally.total > tally.expected
    height = surprise / threshold**2 / bars.bar(learned, rule, is_rise)
    if check.mode == QUIET:  # A lasting change would count again and again.
        bars.note_height(learned, height, is_rise)
    return height > 1


@helper
def _strongest_pool(
    check: CheckState, learned: Burstiness, rule: Rule, noise: Noise, batch: Tally, bursts: float
) -> _Candidate:
    """The micro-batch alone, or the pool with it if that is stronger evidence of one change."""
    rows = rows_in_evidence(rule, batch.size, batch.total)
    bursts = burstiness.believed_bursts(learned, rows, bursts)
    design_effect = burstiness.design_effect(learned, rule, batch, bursts)
    surprise = _surprise(check, learned, noise, batch, design_effect)
    batch_gap = batch.total - batch.expected
    pool_gap = check.pool_total - check.pool_expected
    keeps_its_side = pool_gap * (pool_gap + batch_gap) > 0
    if check.pool_size > 0 and keeps_its_side:
        joined = Tally(
            size=check.pool_size + batch.size,
            total=check.pool_total + batch.total,
            expected=check.pool_expected + batch.expected,
        )
        joined_bursts = learned.pool_bursts + bursts
        joined_effect = burstiness.design_effect(learned, rule, joined, joined_bursts)
        joined_surprise = _surprise(check, learned, noise, joined, joined_effect)
        if joined_surprise > surprise:
            edge = check.pool_edge + batch.size * _edge_rate(check, pool_gap)
            return _Candidate(joined, joined_bursts, edge, joined_surprise)
    return _Candidate(batch, bursts, batch.size * _edge_rate(check, batch_gap), surprise)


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
