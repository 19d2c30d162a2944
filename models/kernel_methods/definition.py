"""The kernel model in plain NumPy, for one key. Tests hold the fused forms beside it equal to this.

An event is a point x, and its time has W terms basis(t). Two events are alike by

    (1 + K(x, z)) × basis(t) · basis(u),    where K(x, z) = exp(−‖x − z‖² / 2).

`ExactModel` does gradient descent in that kernel's space, and keeps a term for every event that it
learns. The two approximations have a fixed size. Each gives features φ with φ(x) · φ(z) ≈ K(x, z),
and a linear network then learns Σ_k basis_k(t) × w_k · (1, φ(x)) by the same descent.

In shapes, D is the number of a point's coordinates.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

# A token is a unit vector of this many signs, from its hash, so that any two are about √2 apart.
TOKEN_WIDTH = 32
# A point becomes a landmark if the others leave more than this much of K(x, x) = 1 unexplained.
NOVELTY = 0.02
# An update is skipped if it would give a term a coefficient of this size, or one that is NaN.
LARGEST_COEFFICIENT = 1e19


def point(numbers: np.ndarray, hashes: np.ndarray, shares: np.ndarray, reach: float) -> np.ndarray:
    """[2N + TOKEN_WIDTH] One event's scaled `numbers` [2N], then the weighted sum of its tokens.

    A model that has no token columns leaves out the second part.
    """
    top_bits = (hashes[:, None] >> (63 - np.arange(TOKEN_WIDTH))) & 1  # [T, TOKEN_WIDTH]
    tokens = (2 * top_bits - 1) / np.sqrt(TOKEN_WIDTH)
    return np.concatenate([numbers, shares @ tokens]) / reach


def kernel(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """K between each of the `first` points and each of the `second`, as a matrix."""
    squared_distances = np.square(first[:, None] - second[None, :]).sum(axis=2)
    return np.exp(-squared_distances / 2)


def random_features(points: np.ndarray, frequencies: np.ndarray) -> np.ndarray:
    """[B, 2M] A cosine and a sine for each of M `frequencies` [D, M], which are standard normal."""
    angles = points @ frequencies
    pairs = np.stack([np.cos(angles), np.sin(angles)], axis=2)
    return pairs.reshape(len(points), -1) / np.sqrt(frequencies.shape[1])


class Landmarks:
    """Nyström's features: coordinates in the span of the first novel points that were learned."""

    def __init__(self, width: int, size: int) -> None:
        self.size = size
        self.points = np.empty((0, width))

    def features(self, point: np.ndarray) -> np.ndarray:
        """[size] L⁻¹ K(landmarks, x), where LLᵀ = K(landmarks, landmarks), and then zeros.

        L is triangular, so a new landmark adds a coordinate and leaves the others as they were.
        """
        lower = np.linalg.cholesky(kernel(self.points, self.points))
        coordinates = np.linalg.solve(lower, kernel(self.points, point[None])[:, 0])
        return np.pad(coordinates, (0, self.size - len(coordinates)))

    def offer(self, point: np.ndarray) -> None:
        """Each point that is learned is offered first, and then gets its features."""
        unexplained = 1 - np.square(self.features(point)).sum()
        if unexplained > NOVELTY and len(self.points) < self.size:
            self.points = np.vstack([self.points, point])


class Terms(NamedTuple):
    """The terms that one update added, one for each of its B examples."""

    points: np.ndarray  # [B, D]
    basis: np.ndarray  # [B, W]
    coefficients: np.ndarray  # [B, K]

    def at(self, points: np.ndarray, basis: np.ndarray) -> np.ndarray:
        """Their sum at other events, with a row for each."""
        similarity = (1 + kernel(points, self.points)) * (basis @ self.basis.T)
        return similarity @ self.coefficients


class ExactModel:
    """f(x, t) = Σ_i a_i × (1 + K(x_i, x)) × basis(t_i) · basis(t), over the events learned.

    `slopes(outputs, targets)` gives the derivative of the loss by the outputs, as [B, K].
    """

    def __init__(
        self, outputs: int, slopes: Callable[[np.ndarray, np.ndarray], np.ndarray]
    ) -> None:
        self.outputs = outputs
        self.slopes = slopes
        self.updates: list[Terms] = []

    def predict(self, points: np.ndarray, basis: np.ndarray, average: bool = False) -> np.ndarray:
        """[B, K] The newest iterate, or the `average` of all, of which the first is zero."""
        iterates = [np.zeros((len(points), self.outputs))]
        for terms in self.updates:
            iterates.append(iterates[-1] + terms.at(points, basis))
        return np.mean(iterates, axis=0) if average else iterates[-1]

    def update(
        self,
        points: np.ndarray,
        basis: np.ndarray,
        targets: np.ndarray,
        weights: np.ndarray,
        rate: float,
    ) -> None:
        """Descend the mean of the examples' weighted losses."""
        slopes = self.slopes(self.predict(points, basis), targets)
        coefficients = -rate * weights[:, None] * slopes / len(points)
        if (np.abs(coefficients) < LARGEST_COEFFICIENT).all():
            self.updates.append(Terms(points, basis, coefficients))
