"""The histogram of the errors. ../errors.py says what positions and shares are."""

import numpy as np

from fourier_beam.models.forecasting import errors, tuning
from fourier_beam.models.forecasting.tuning import ERROR_BINS
from fourier_beam.models.runtime.jit import helper

kind_of = helper(errors.kind_of)
position_of = helper(errors.position_of)
_error_at = helper(errors.errors_at)


@helper
def write_shares(counts: np.ndarray, prior_counts: np.ndarray, shares: np.ndarray) -> None:
    total = 0.0
    for i in range(ERROR_BINS):
        total += counts[i] + prior_counts[i]
    below = 0.0
    for i in range(ERROR_BINS):
        below += counts[i] + prior_counts[i]
        shares[i + 1] = below / total


@helper
def quantile(shares: np.ndarray, level: float) -> float:
    """Find the level's bin by bisection, and interpolate within it."""
    low = 0
    high = ERROR_BINS
    while high - low > 1:
        middle = (low + high) // 2
        if shares[middle] < level:
            low = middle
        else:
            high = middle
    return _error_at(low + (level - shares[low]) / (shares[high] - shares[low]))


@helper
def surprise(shares: np.ndarray, error: float) -> float:
    """The chance of an error at least as far out, on either side."""
    position = position_of(error)
    low = int(position)
    below = shares[low] + (position - low) * (shares[low + 1] - shares[low])
    return max(2 * min(below, 1 - below), tuning.LEAST_SURPRISE)


@helper
def count(counts: np.ndarray, forecast: float, size: float, error: float) -> None:
    """Add an error to one lead's histograms."""
    counts[kind_of(forecast, size), int(position_of(error / size))] += 1
