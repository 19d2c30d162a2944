"""What `definition.py` defines, for compiled code and for one example at a time."""

import numpy as np

from fourier_beam.models.losses import (
    BOUNDED_FROM_COUNT,
    LEAST_BOUND,
    LOG_LIMIT,
    LOGISTIC,
    POISSON,
    SOFTMAX,
    SQUARED,
)
from fourier_beam.models.runtime.jit import helper


@helper
def slopes(
    loss: int, outputs: np.ndarray, target: float, slope: np.ndarray, curvature: np.ndarray
) -> None:
    """Fill `slope` and `curvature` for one example's `outputs`. All three are [K].

    For PINBALL it writes nothing; see `pinball_slopes`.
    """
    if loss == SQUARED:
        slope[0] = outputs[0] - target
        curvature[0] = 1.0
    elif loss == POISSON:
        mean = np.exp(min(outputs[0], LOG_LIMIT))
        slope[0] = mean - target
        curvature[0] = (mean + target) / 2
    elif loss == LOGISTIC:
        probability = 1 / (1 + np.exp(-outputs[0]))
        slope[0] = probability - target
        curvature[0] = (probability * (1 - probability) + slope[0] * slope[0]) / 2
    elif loss == SOFTMAX:
        _softmax_slopes(outputs, target, slope, curvature)


@helper
def _softmax_slopes(
    outputs: np.ndarray, target: float, slope: np.ndarray, curvature: np.ndarray
) -> None:
    classes = len(slope)
    largest = outputs[0]
    for k in range(classes):
        largest = max(largest, outputs[k])

    # A helper cannot allocate, so the exponentials wait in `slope`.
    normaliser = 0.0
    for k in range(classes):
        slope[k] = np.exp(outputs[k] - largest)
        normaliser += slope[k]

    for k in range(classes):
        probability = slope[k] / normaliser
        one_hot = 1.0 if k == target else 0.0
        slope[k] = probability - one_hot
        curvature[k] = (probability * (1 - probability) + slope[k] * slope[k]) / 2


@helper
def pinball_slopes(
    levels: np.ndarray, outputs: np.ndarray, target: float, slope: np.ndarray
) -> None:
    """Fill `slope` [K] for one example, where output k is the quantile at `levels[k]`."""
    for k in range(len(levels)):
        is_above = 1.0 if outputs[k] > target else 0.0
        slope[k] = is_above - levels[k]


@helper
def bounded_square(square: float, mean_square: float, seen: float) -> float:
    """A residual's square, cut so that it at most doubles a mean square of `seen` residuals."""
    bound = max(seen, LEAST_BOUND) * mean_square
    if seen >= BOUNDED_FROM_COUNT and 0 < bound < square:
        return bound
    return square


@helper
def update_mean_square(
    stats: np.ndarray, slot: int, column: int, squares: float, count: int, window: float
) -> None:
    """Add `count` residuals, whose bounded squares sum to `squares`, to a running mean square.

    `stats[slot, column]` is the mean square, and the next column is its count. The count stops at
    `window`, and from then on older residuals fade.
    """
    if count and np.isfinite(squares):
        count_column = column + 1
        new_count = min(stats[slot, count_column] + count, window)
        share = min(count / new_count, 1.0)
        stats[slot, column] += (squares / count - stats[slot, column]) * share
        stats[slot, count_column] = new_count
