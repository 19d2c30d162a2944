"""How far a total varies by chance, for the three families that a check may belong to.

A `rate` is a total divided by its size. As in a generalised linear model, each family has a link
that maps rates to a scale on which effects add up.
"""

from typing import NamedTuple

import numpy as np

from fourier_beam.models.runtime.jit import helper

SHARE = 0  # A binomial total, as in 3 clicks of 200 labels. The link gives log odds.
COUNT = 1  # A Poisson total, as in 200 events in 1 micro-batch. The link is the log.
MEAN = 2  # A sum of values with a known deviation. The link counts in deviations.

TINY = 1e-9  # Keeps logs and quotients finite.


class Noise(NamedTuple):
    family: int
    deviation: float  # Of one value. Only the family MEAN has a use for it.


class Tally(NamedTuple):
    """A total over a size, beside the total that was expected."""

    size: float
    total: float
    expected: float


@helper
def link(noise: Noise, rate: float) -> float:
    if noise.family == MEAN:
        return rate / noise.deviation
    rate = max(rate, TINY)
    if noise.family == COUNT:
        return np.log(rate)
    return np.log(rate / max(1 - rate, TINY))


@helper
def shifted(noise: Noise, rate: float, offset: float) -> float:
    """The rate that lies `offset` higher on the link's scale."""
    if noise.family == MEAN:
        return rate + offset * noise.deviation
    if offset == 0:
        return rate
    grown = rate * np.exp(offset)
    if noise.family == COUNT:
        return grown
    return grown / (grown + 1 - rate)


@helper
def observed_offset(noise: Noise, tally: Tally) -> float:
    """How far the total lies above what was expected, on the link's scale."""
    # Half an event more of each outcome keeps the link finite for a total of zero.
    if noise.family == SHARE:
        rate = (tally.total + 0.5) / (tally.size + 1)
    elif noise.family == COUNT:
        rate = (tally.total + 0.5) / tally.size
    else:
        rate = tally.total / tally.size
    return link(noise, rate) - link(noise, tally.expected / tally.size)


@helper
def deviance(noise: Noise, tally: Tally) -> float:
    """Twice the log likelihood ratio. It is like a squared z-score, and holds for small counts."""
    if noise.family == MEAN:
        return (tally.total - tally.expected) ** 2 / (tally.size * noise.deviation**2)
    expected = max(tally.expected, TINY)
    of_hits = _times_log_ratio(tally.total, expected)
    if noise.family == COUNT:
        return 2 * (of_hits + expected - tally.total)
    of_misses = _times_log_ratio(tally.size - tally.total, max(tally.size - expected, TINY))
    return 2 * (of_hits + of_misses)


@helper
def _times_log_ratio(observed: float, expected: float) -> float:
    return observed * np.log(observed / expected) if observed > 0 else 0.0


@helper
def fisher_information(noise: Noise, size: float, expected: float) -> float:
    """One over the variance that sampling gives a total on the link's scale."""
    if noise.family == MEAN:
        return size
    if noise.family == COUNT:
        return expected
    return expected * (1 - expected / size)
