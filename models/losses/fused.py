"""Slopes of the losses, and the running size of residuals. See `torch`."""

import numpy as np

from fourier_beam.models.losses import LOG_LIMIT, LOGISTIC, POISSON, SOFTMAX, SQUARED
from fourier_beam.models.runtime.jit import helper


@helper
def slopes(
    loss: int, outputs: np.ndarray, target: float, slope: np.ndarray, curvature: np.ndarray
) -> None:
    if loss == SQUARED:
        slope[0], curvature[0] = outputs[0] - target, 1.0
    elif loss == POISSON:
        mean = np.exp(min(outputs[0], LOG_LIMIT))
        slope[0], curvature[0] = mean - target, (mean + target) / 2
    elif loss == LOGISTIC:
        chance = 1 / (1 + np.exp(-outputs[0]))
        slope[0] = chance - target
        curvature[0] = (chance * (1 - chance) + slope[0] * slope[0]) / 2
    elif loss == SOFTMAX:
        largest, whole = outputs[0], 0.0
        for c in range(len(slope)):
            largest = max(largest, outputs[c])
        for c in range(len(slope)):
            slope[c] = np.exp(outputs[c] - largest)
            whole += slope[c]
        for c in range(len(slope)):
            chance = slope[c] / whole
            slope[c] = chance - (c == target)
            curvature[c] = (chance * (1 - chance) + slope[c] * slope[c]) / 2


@helper
def bounded_square(square: float, mean_square: float, seen: float) -> float:
    most = max(seen, 64.0) * mean_square
    return most if seen >= 8 and 0 < most < square else square


@helper
def update_mean_square(
    stats: np.ndarray, slot: int, column: int, squares: float, count: int, window: float
) -> None:
    """`column` holds the mean square, and the next one the count."""
    if count and np.isfinite(squares):
        seen = min(stats[slot, column + 1] + count, window)
        share = min(count / seen, 1.0)
        stats[slot, column] += (squares / count - stats[slot, column]) * share
        stats[slot, column + 1] = seen
