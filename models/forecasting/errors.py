"""The distribution of the errors, each in units of its expected size, as a fading histogram.

Quantiles that are read from one distribution never cross. The histogram counts the errors that
were really made, so the coverage of a band corrects itself.

A position is a bin's number with a fraction, from 0 to ERROR_BINS. `shares` is the cumulative
distribution: the share of the errors below each whole position.
"""

import numpy as np

from fourier_beam.models.forecasting import tuning

LAST_POSITION = tuning.ERROR_BINS - 1e-6
_EDGES = np.arange(tuning.ERROR_BINS + 1)


def kind_of(forecast: float, size: float) -> int:
    """Which of the ERROR_KINDS histograms a forecast with an error of this size belongs to."""
    if abs(forecast) > tuning.MEDIUM_FORECAST_SIZES * size:
        return 2
    if abs(forecast) > tuning.SMALL_FORECAST_SIZES * size:
        return 1
    return 0


def position_of(error: float) -> float:
    from_middle = np.arcsinh(error / tuning.ERROR_UNIT) / tuning.ERROR_BIN_WIDTH
    return min(max(from_middle + tuning.ERROR_BINS / 2, 0.0), LAST_POSITION)


def errors_at(positions: np.ndarray) -> np.ndarray:
    from_middle = positions - tuning.ERROR_BINS / 2
    return tuning.ERROR_UNIT * np.sinh(from_middle * tuning.ERROR_BIN_WIDTH)


def prior_counts() -> np.ndarray:
    """[bins]: a few errors from Laplace's distribution, whose mean absolute error is one."""
    edges = errors_at(_EDGES)
    share_from_zero = np.sign(edges) * (1 - np.exp(-np.abs(edges))) / 2
    return tuning.PRIOR_ERRORS * np.diff(share_from_zero)


def shares_of(counts: np.ndarray) -> np.ndarray:
    """[bins + 1], from the errors that were counted in each bin.

    They are stored as float32. That matters where the bins around a level are empty: the shares are
    then all but flat, and the rounding decides at which end of that stretch the quantile lies.
    """
    with_prior = counts + prior_counts()
    return (np.append(0, with_prior.cumsum()) / with_prior.sum()).astype(np.float32)


def quantiles(shares: np.ndarray, levels: np.ndarray) -> np.ndarray:
    return errors_at(np.interp(levels, shares, _EDGES))


def surprise(shares: np.ndarray, error: float) -> float:
    """The chance of an error at least as far out, on either side."""
    below = float(np.interp(position_of(error), _EDGES, shares))
    return max(2 * min(below, 1 - below), tuning.LEAST_SURPRISE)


def fade(counts: np.ndarray, kept: float) -> None:
    """Of histograms along the last axis. Each keeps enough errors to know its tails."""
    has_enough = counts.sum(axis=-1) > tuning.FEWEST_ERRORS
    counts[has_enough] *= kept


def count(counts: np.ndarray, forecast: float, size: float, error: float) -> None:
    """Add an error to one lead's histograms."""
    counts[kind_of(forecast, size), int(position_of(error / size))] += 1
