"""How much less a check's rows say than they would if each were independent.

Rows come in bursts: the dozen of a request, the ratings of one sitting, or all those of a new
category. As in a cluster sample, bursts of m rows whose correlation is r multiply the variance of a
total by the design effect, 1 + r (m - 1). Here m is measured in the rows that are being judged, and
r is learned, for each check. So one person's 500 rows are one piece of evidence where people
differ, and 500 where they do not.

A volume betrays its bursts even where no column shows them, since it varies more than a Poisson
count. So a check of volume also learns that dispersion.
"""

from fourier_beam.models.runtime.jit import helper
from fourier_beam.operators.learning.guard.families import (
    COUNT,
    TINY,
    Noise,
    Tally,
    fisher_information,
)
from fourier_beam.operators.learning.guard.records import Burstiness
from fourier_beam.operators.learning.guard.rules import Rule, rows_in_evidence

_FADING = 0.05  # The share of the sums that is lost in a cycle.
# The correlation starts at 1, with this weight in units of the variance of one row.
_PRIOR_PAIRS = 1.0
# Bursts start at one row, with the weight of so many rows.
_PRIOR_ROWS = 10.0
# A burst is believed to have up to this many times the usual number of partners for a row.
_LARGEST_BURST = 20.0
# A timetable or a steep morning can give counts this much more variance, with no bursts at all.
_ORDINARY_DISPERSION = 3.0
# The sizes of bursts have a heavy tail, so a rise in volume allows for so many times their effect.
_HEAVY_TAIL = 2.0


@helper
def design_effect(learned: Burstiness, rule: Rule, tally: Tally, bursts: float) -> float:
    """The factor on the sampling variance of a tally whose evidence is in so many bursts."""
    further = _further_rows(rows_in_evidence(rule, tally.size, tally.total), bursts)
    if rule.family != COUNT:
        return 1 + _extra_variance(learned, further)
    # Rows that did not come would have come in the usual bursts.
    extra = _extra_variance(learned, max(further, usual_further_rows(learned)))
    if tally.total > tally.expected:
        extra *= _HEAVY_TAIL
    return 1 + extra


@helper
def usual_design_effect(learned: Burstiness) -> float:
    return 1 + _extra_variance(learned, usual_further_rows(learned))


@helper
def usual_further_rows(learned: Burstiness) -> float:
    return _further_rows(learned.rows, learned.bursts)


@helper
def believed_bursts(learned: Burstiness, rows: float, counted: float) -> float:
    """The bursts that were counted, unless they would be far larger than this check has known.

    A fault may give all rows one value, and that must not pass for one harmless burst.
    """
    return min(max(counted, rows / burst_size(learned, _LARGEST_BURST)), rows)


@helper
def burst_size(learned: Burstiness, times_usual: float) -> float:
    """The rows in a burst whose rows have so many times the usual number of partners."""
    return 1 + times_usual * learned.pairs / (learned.rows + _PRIOR_ROWS)


@helper
def is_one_burst(rows: float, bursts: float) -> bool:
    return bursts < 2 <= rows  # A sketch counts one value as a little more than 1.


@helper
def _further_rows(rows: float, bursts: float) -> float:
    """The other rows in a row's burst."""
    return max(rows / max(bursts, 1.0) - 1, 0.0)


@helper
def _extra_variance(learned: Burstiness, further_rows: float) -> float:
    correlation = (learned.excess_variance + _PRIOR_PAIRS) / (learned.pair_variance + _PRIOR_PAIRS)
    of_bursts = min(max(correlation, 0.0), 1.0) * further_rows
    dispersion = learned.dispersion_sum / (learned.dispersion_weight + 1)
    return max(of_bursts, dispersion - _ORDINARY_DISPERSION)


# Learning.


@helper
def learn_sizes(learned: Burstiness, rows: float, bursts: float) -> None:
    learned.rows += rows
    learned.bursts += min(bursts, rows)
    learned.pairs += rows * _further_rows(rows, bursts)


@helper
def learn_correlation(
    learned: Burstiness, rule: Rule, noise: Noise, batch: Tally, bursts: float
) -> None:
    """From how far a quiet micro-batch lies from what was expected."""
    sampling_variance = fisher_information(noise, batch.size, batch.expected)
    squared_gap = ((batch.total - batch.expected) / noise.deviation) ** 2
    excess_variance = squared_gap - sampling_variance
    learned.excess_variance += excess_variance

    rows = rows_in_evidence(rule, batch.size, batch.total)
    expected_rows = rows_in_evidence(rule, batch.size, batch.expected)
    row_variance = sampling_variance / max(expected_rows, TINY)
    learned.pair_variance += row_variance * rows * _further_rows(rows, bursts)

    if rule.family == COUNT:
        # Busy and quiet micro-batches count alike, since in busy ones drift would pass for bursts.
        weight = 1 / (1 + batch.expected)
        learned.dispersion_sum += weight * excess_variance
        learned.dispersion_weight += weight * sampling_variance


@helper
def fade(learned: Burstiness, bins_in_cycle: int) -> None:
    """Call it once in each bin."""
    memory = 1 - _FADING / bins_in_cycle
    learned.rows *= memory
    learned.bursts *= memory
    learned.pairs *= memory
    learned.pair_variance *= memory
    learned.excess_variance *= memory
    learned.dispersion_sum *= memory
    learned.dispersion_weight *= memory
