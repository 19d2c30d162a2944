"""Ridge regression from running sums, in plain loops whose bits are the same on every machine.

The sums of n terms are an n × (n + 1) array: the upper triangle of XᵀX, and then Xᵀy.
"""

import numpy as np

from fourier_beam.models.runtime.jit import compiled, subroutine


@subroutine
def add(sums: np.ndarray, x: np.ndarray, y: float, weight: float) -> None:
    for i in range(len(x)):
        if x[i]:
            factor, row, rest = weight * x[i], sums[i, i:], x[i:]
            for j in range(len(rest)):
                row[j] += factor * rest[j]
            row[len(rest)] += factor * y


@compiled
def solve(sums: np.ndarray, penalty: np.ndarray, prior: np.ndarray, weights: np.ndarray) -> None:
    """Each weight is drawn towards its prior. Gaussian elimination, which needs no pivots here."""
    size, work = len(prior), sums.copy()
    for i in range(size):
        own = penalty[i] + 1e-9 * work[i, i]
        work[i, i] += own
        work[i, size] += own * prior[i]
    for i in range(size):
        for k in range(i + 1, size):
            if work[i, k]:
                factor, row, pivot = work[i, k] / work[i, i], work[k, k:], work[i, k:]
                for j in range(len(row)):
                    row[j] -= factor * pivot[j]
    for i in range(size - 1, -1, -1):
        for k in range(i + 1, size):
            work[i, size] -= work[i, k] * work[k, size]
        work[i, size] /= work[i, i]
    weights[:] = work[:, size] if np.isfinite(work[:, size]).all() else prior


@subroutine
def dot(weights: np.ndarray, x: np.ndarray) -> float:
    even, odd = 0.0, weights[len(x) - 1] * x[len(x) - 1] * (len(x) % 2)
    for i in range(0, len(x) - 1, 2):
        even, odd = even + weights[i] * x[i], odd + weights[i + 1] * x[i + 1]
    return even + odd
