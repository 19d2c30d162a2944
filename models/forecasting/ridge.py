"""Ridge regression from running sums, which need no example to be kept."""

import numpy as np

from fourier_beam.models.forecasting import tuning


class RidgeSums:
    """The weighted sums XᵀX and Xᵀy, where X has a row of terms for each example."""

    def __init__(self, terms: int) -> None:
        self.products = np.zeros((terms, terms))
        self.with_target = np.zeros(terms)

    @property
    def squares(self) -> np.ndarray:
        """Each term's sum of squares."""
        return self.products.diagonal()

    def add(self, terms: np.ndarray, target: float, weight: float) -> None:
        self.products += np.outer(weight * terms, terms)
        self.with_target += weight * target * terms

    def fade(self, kept: float) -> None:
        self.products *= kept
        self.with_target *= kept

    def solve(self, penalties: np.ndarray, priors: np.ndarray) -> np.ndarray:
        """The weights that minimise the squared errors plus Σ penalty × (weight − prior)²."""
        penalties = penalties + tuning.RELATIVE_RIDGE * self.squares
        left = self.products + np.diag(penalties)
        right = self.with_target + penalties * priors
        return np.linalg.solve(left, right)
