"""The band of a series' sum over several leads.

Errors partly cancel in a sum, so adding up the quantiles gives too wide a band. How far they cancel
depends on the series: noise does, and a drift does not. So each series measures, in its trials of
`TickLengths.trial_lead`, with each error in units of its expected size:

    square   the mean square of one error
    product  the mean product of two errors of one trial

Both are shrunk towards those of all the series of its key. For errors of the sizes s,

    size of the total's error  ∝  √(square × Σ s² + product × ((Σ s)² − Σ s²))

The totals of past trials, in units of that size, fill histograms as in errors.py, and those give
the quantiles. So the coverage of a total's band corrects itself too.

Both forms of the forecaster call these functions, so each must be one that Numba can compile.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from fourier_beam.models.forecasting import tuning

Fields = Any  # An instance of a class below, or the record that stands for it.


@dataclass
class Trial:
    """Sums over the labels that a series' present trial has had."""

    origin: float = 0.0
    labels: float = 0.0
    forecast: float = 0.0
    error: float = 0.0
    scaled_error: float = 0.0  # Each in units of its size.
    size: float = 0.0
    squared_size: float = 0.0


@dataclass
class Moments:
    """Fading sums of scaled errors, for one series or for all of a key."""

    singles: float = 0.0  # How many squares there are,
    squares: float = 0.0
    pairs: float = 0.0  # and how many products.
    products: float = 0.0


def start(trial: Fields, origin: int) -> None:
    trial.origin = origin
    trial.labels = 0
    trial.forecast = 0
    trial.error = 0
    trial.scaled_error = 0
    trial.size = 0
    trial.squared_size = 0


def scaled(error: float, size: float) -> float:
    return min(max(error / size, -tuning.MOST_ERROR_SIZES), tuning.MOST_ERROR_SIZES)


def add_to_moments(moments: Fields, trial: Fields, scaled_error: float) -> None:
    """Count an error that the trial does not have yet."""
    moments.singles += 1
    moments.squares += scaled_error**2
    moments.pairs += trial.labels
    moments.products += scaled_error * trial.scaled_error


def add_to_trial(
    trial: Fields, forecast: float, size: float, error: float, scaled_error: float
) -> None:
    trial.labels += 1
    trial.forecast += forecast
    trial.error += error
    trial.scaled_error += scaled_error
    trial.size += size
    trial.squared_size += size**2


def fade(moments: Fields, kept: float) -> None:
    moments.singles *= kept
    moments.squares *= kept
    moments.pairs *= kept
    moments.products *= kept


def size_of(own: Fields, of_key: Fields, horizon: int, size: float, squared_size: float) -> float:
    """The expected absolute error of a total, from its leads' summed sizes and squared sizes."""
    singles = float(horizon)  # Of one whole trial.
    pairs = max(horizon * (horizon - 1) / 2, 1.0)

    first_singles = tuning.TOTAL_FIRST_WINDOWS * singles
    first_pairs = tuning.TOTAL_FIRST_WINDOWS * pairs
    key_squares = of_key.squares + first_singles * tuning.FIRST_ERROR_SQUARE
    key_products = of_key.products + first_pairs * tuning.FIRST_ERROR_PRODUCT
    key_square = key_squares / (of_key.singles + first_singles)
    key_product = key_products / (of_key.pairs + first_pairs)

    prior_singles = tuning.TOTAL_PRIOR_WINDOWS * singles
    prior_pairs = tuning.TOTAL_PRIOR_WINDOWS * pairs
    square = (own.squares + prior_singles * key_square) / (own.singles + prior_singles)
    product = (own.products + prior_pairs * key_product) / (own.pairs + prior_pairs)

    variance = square * squared_size + max(product, 0.0) * max(size**2 - squared_size, 0.0)
    return max(np.sqrt(variance / tuning.FIRST_ERROR_SQUARE), tuning.TINY)
