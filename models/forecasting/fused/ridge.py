"""Ridge regression from running sums, in plain loops whose bits are the same on every machine.

The sums of n terms are an n × (n + 1) array: the upper triangle of XᵀX, and then the column Xᵀy.
The inner loops run over slices from index zero, since the compiler vectorises only those.
"""

import numpy as np

from fourier_beam.models.forecasting import tuning
from fourier_beam.models.runtime.jit import compiled, subroutine


@subroutine
def add(sums: np.ndarray, terms: np.ndarray, target: float, weight: float) -> None:
    for i in range(len(terms)):
        if terms[i]:
            weighted = weight * terms[i]
            row = sums[i, i:]
            later_terms = terms[i:]
            for j in range(len(later_terms)):
                row[j] += weighted * later_terms[j]
            row[len(later_terms)] += weighted * target


@compiled
def solve(sums: np.ndarray, penalties: np.ndarray, priors: np.ndarray, weights: np.ndarray) -> None:
    """Write the weights, or the priors if the sums have overflowed.

    The system is positive definite, so Gaussian elimination needs no pivoting.
    """
    terms = len(priors)
    system = sums.copy()
    right = system[:, terms]  # The right-hand side, which becomes the solution.
    for i in range(terms):
        penalty = penalties[i] + tuning.RELATIVE_RIDGE * system[i, i]
        system[i, i] += penalty
        right[i] += penalty * priors[i]
    for i in range(terms):
        for k in range(i + 1, terms):
            if system[i, k]:
                factor = system[i, k] / system[i, i]
                row = system[k, k:]
                pivot_row = system[i, k:]
                for j in range(len(row)):
                    row[j] -= factor * pivot_row[j]
    is_finite = True
    for i in range(terms - 1, -1, -1):
        for k in range(i + 1, terms):
            right[i] -= system[i, k] * right[k]
        right[i] /= system[i, i]
        is_finite = is_finite and np.isfinite(right[i])
    for i in range(terms):
        weights[i] = right[i] if is_finite else priors[i]


@subroutine
def dot(weights: np.ndarray, terms: np.ndarray) -> float:
    """The even and the odd places have a sum each, so that two additions can overlap."""
    last = len(terms) - 1
    even = 0.0
    odd = weights[last] * terms[last] if len(terms) % 2 else 0.0
    for i in range(0, last, 2):
        even += weights[i] * terms[i]
        odd += weights[i + 1] * terms[i + 1]
    return even + odd


@subroutine
def fade(sums: np.ndarray, kept: float) -> None:
    for i in range(len(sums)):
        row = sums[i]
        for j in range(len(row)):
            row[j] *= kept
