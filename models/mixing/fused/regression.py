"""α and β: their prediction, their normal equations, and the solution of those.

`equations` is `Arrays.alpha` or `Arrays.beta`. `first` is where that regression's figures start in
the tally, and in `step_sums`, which has the same columns and sums them over one update.
"""

import numpy as np

from fourier_beam.models.losses import POISSON, SQUARED
from fourier_beam.models.losses.fused import bounded_square, slopes, update_mean_square
from fourier_beam.models.mixing.fused.arguments import FEATURES, Constants, Work
from fourier_beam.models.mixing.params import (
    COEFFICIENTS,
    DEPENDENCE_MEMORY,
    FEWEST_SEEN,
    FIGURES,
    INDEPENDENT,
    JITTER,
    MEAN_SQUARE,
    RIGHT_SIDE,
    RUN,
    RUN_MEMORY,
    RUN_SQUARE,
    SCALES,
    SEEN,
)
from fourier_beam.models.runtime.jit import helper
from fourier_beam.models.runtime.simd import fma, load, store, total, zeros

_LANES = SCALES  # Of a vector of float64.


@helper
def _matrix_start(equations: np.ndarray, slot: int, k: int) -> int:
    _, classes, rows, size = equations.shape
    return (slot * classes + k) * rows * size


@helper
def _last_row_start(equations: np.ndarray, slot: int, k: int, row: int) -> int:
    """Of the row RIGHT_SIDE or COEFFICIENTS, which count from the end."""
    _, _, rows, size = equations.shape
    return _matrix_start(equations, slot, k) + (rows + row) * size


@helper
def apply(equations: np.ndarray, slot: int, k: int, features: np.ndarray) -> float:
    """The coefficients of class k · features[k]"""
    coefficients = _last_row_start(equations, slot, k, COEFFICIENTS)
    sums = zeros(features)
    for j in range(0, equations.shape[3], _LANES):
        sums = fma(load(equations, coefficients + j), load(features, k * FEATURES + j), sums)
    return total(sums)


@helper
def add_evidence(
    constants: Constants,
    equations: np.ndarray,
    tally: np.ndarray,
    slot: int,
    first: int,
    target: float,
    weight: float,
    work: Work,
    step_sums: np.ndarray,
) -> None:
    """Add the event that `work.origins` and `work.features` hold."""
    slope = work.slope
    curvature = work.curvature
    classes = len(slope)
    step_sums[first + SEEN] += 1
    for k in range(classes):
        work.outputs[k] = work.origins[k] + apply(equations, slot, k, work.features)
    slopes(constants.loss, work.outputs, target, slope, curvature)

    if constants.loss in (SQUARED, POISSON):
        mean_square = tally[slot, first + MEAN_SQUARE]
        seen = tally[slot, first + SEEN]
        square = slope[0] * slope[0] / curvature[0] if curvature[0] > 0 else 0.0
        step_sums[first + MEAN_SQUARE] += bounded_square(square, mean_square, seen)
        dispersion = max(mean_square, 1.0) if constants.loss == POISSON else mean_square
        if seen < FEWEST_SEEN or not dispersion > 0:
            return
        weight /= dispersion
        if square > constants.clip * constants.clip * dispersion:
            weight *= constants.clip * np.sqrt(dispersion / square)

    for k in range(classes):
        pull = weight * (curvature[k] * (work.outputs[k] - work.origins[k]) - slope[k])
        if np.isfinite(pull):
            _add_quadratic(equations, slot, k, work.features, weight * curvature[k], pull)
    if np.isfinite(weight * slope[0]):
        step_sums[first + RUN] += weight * slope[0]
        step_sums[first + INDEPENDENT] += (weight * slope[0]) ** 2


@helper
def _add_quadratic(
    equations: np.ndarray, slot: int, k: int, features: np.ndarray, curvature: float, pull: float
) -> None:
    """The matrix is symmetric, so only the blocks on or below its diagonal are kept."""
    size = equations.shape[3]
    matrix = _matrix_start(equations, slot, k)
    right_side = _last_row_start(equations, slot, k, RIGHT_SIDE)
    for j in range(0, size, _LANES):
        values = load(features, k * FEATURES + j)
        scaled = values * curvature
        for i in range(j, size):
            place = matrix + i * size + j
            store(equations, place, fma(scaled, features[k, i], load(equations, place)))
        store(equations, right_side + j, fma(values, pull, load(equations, right_side + j)))


@helper
def close_step(
    tally: np.ndarray, slot: int, first: int, step_sums: np.ndarray, window: float
) -> float:
    """Move an update's sums to the tally. Gives how many events are worth one, at least 1."""
    squares = step_sums[first + MEAN_SQUARE]
    count = int(step_sums[first + SEEN])
    update_mean_square(tally, slot, first + MEAN_SQUARE, squares, count, window)

    run = RUN_MEMORY * tally[slot, first + RUN] + step_sums[first + RUN]
    run_square = DEPENDENCE_MEMORY * tally[slot, first + RUN_SQUARE]
    run_square += run * run * (1 - RUN_MEMORY**2)
    independent = DEPENDENCE_MEMORY * tally[slot, first + INDEPENDENT]
    independent += step_sums[first + INDEPENDENT]
    tally[slot, first + RUN] = run
    tally[slot, first + RUN_SQUARE] = run_square
    tally[slot, first + INDEPENDENT] = independent
    for column in range(first, first + FIGURES):
        step_sums[column] = 0
    return run_square / independent if run_square > independent > 0 else 1.0


@helper
def solve(
    equations: np.ndarray,
    slot: int,
    precisions: np.ndarray,
    dependence: float,
    memory: float,
    factor: np.ndarray,
) -> None:
    """Forget a little, then solve by Cholesky's method. A failure keeps the old coefficients."""
    size = equations.shape[3]
    for k in range(equations.shape[1]):
        coefficients = _last_row_start(equations, slot, k, COEFFICIENTS)
        for j in range(_matrix_start(equations, slot, k), coefficients, _LANES):
            store(equations, j, load(equations, j) * memory)
        for j in range(size):
            # Column j of the matrix, from its diagonal down to and with the right side.
            for i in range(j, size + 1):
                factor[j, i] = equations[slot, k, i, j]
            factor[j, j] = factor[j, j] * (1 + JITTER) + precisions[j] * dependence
            _factorise_column(factor, j, size)
        if _substitute_back(factor, size):
            for j in range(size):
                equations[slot, k, COEFFICIENTS, j] = factor[size, j]


@helper
def _factorise_column(factor: np.ndarray, j: int, size: int) -> None:
    """Turn factor[j] into column j of the lower factor. Entry `size` is that of the right side."""
    stride = factor.shape[1]
    first = j - j % _LANES
    for i in range(first, size + 1, _LANES):
        column = load(factor, j * stride + i)
        for earlier in range(j):
            column = fma(load(factor, earlier * stride + i), -factor[earlier, j], column)
        store(factor, j * stride + i, column)
    scale = 1 / np.sqrt(factor[j, j])
    for i in range(first, size + 1, _LANES):
        store(factor, j * stride + i, load(factor, j * stride + i) * scale)
    for i in range(first, j):
        factor[j, i] = 0


@helper
def _substitute_back(factor: np.ndarray, size: int) -> bool:
    """Leave the solution in factor[size]. Gives whether it is finite."""
    is_finite = True
    for j in range(size - 1, -1, -1):
        value = factor[j, size]
        for i in range(j + 1, size):
            value -= factor[j, i] * factor[size, i]
        factor[size, j] = value / factor[j, j]
        is_finite &= np.isfinite(factor[size, j])
    return is_finite
