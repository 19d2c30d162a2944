"""The distribution of errors, each over its expected size: a fading histogram.

Quantiles read from one distribution never cross, and it follows the errors that were really made,
so coverage corrects itself. A forecast near zero has skewed errors, and so a histogram of its own.
"""

import numpy as np

from fourier_beam.models.runtime.jit import helper

BINS, KINDS = 128, 3
_UNIT, _PER_BIN = 0.3, 0.1  # Bins are even in asinh(error / _UNIT).
_LEAST_TAIL = 1e-6


def prior() -> np.ndarray:
    """Laplace's distribution with a mean size of one, by bin. It counts for a few errors."""
    edges = _UNIT * np.sinh((np.arange(BINS + 1) - BINS / 2) * _PER_BIN)
    return 10 * np.diff(np.sign(edges) * (1 - np.exp(-np.abs(edges))) / 2)


@helper
def kind_of(forecast: float, size: float) -> int:
    return int(abs(forecast) > 2 * size) + int(abs(forecast) > 5 * size)


@helper
def place_of(error: float) -> float:
    return min(max(np.arcsinh(error / _UNIT) / _PER_BIN + BINS / 2, 0.0), BINS - 1e-6)


@helper
def cumulate(counts: np.ndarray, start: np.ndarray, shares: np.ndarray) -> None:
    """`shares` gets the share of the errors below each edge."""
    total, below = 0.0, 0.0
    for i in range(BINS):
        total += counts[i] + start[i]
    for i in range(BINS):
        below += counts[i] + start[i]
        shares[i + 1] = below / total


@helper
def quantile(shares: np.ndarray, level: float) -> float:
    low, high = 0, BINS
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (middle, high) if shares[middle] < level else (low, middle)
    place = low + (level - shares[low]) / (shares[high] - shares[low])
    return _UNIT * np.sinh((place - BINS / 2) * _PER_BIN)


@helper
def tail(shares: np.ndarray, error: float) -> float:
    """The chance of an error at least as far out, on either side."""
    place = place_of(error)
    low = int(place)
    below = shares[low] + (place - low) * (shares[low + 1] - shares[low])
    return max(2 * min(below, 1 - below), _LEAST_TAIL)
