"""The fused form of `definition.Landmarks`."""

import numpy as np

from fourier_beam.models.features.batch import Steps
from fourier_beam.models.kernel_methods.definition import NOVELTY
from fourier_beam.models.kernel_methods.points import kernel
from fourier_beam.models.runtime.jit import compiled, helper
from fourier_beam.models.state import Role, State


class Nystrom:
    """Coordinates in the span of the first novel points that each key has learned.

    They are L⁻¹k(x), where LLᵀ is the landmarks' kernel matrix. A new landmark only adds a
    coordinate, so what was learned on the others stands. Its arrays in the State are:

        kernel/landmarks       [slots, size, width]
        kernel/factor          [slots, size, size]   Lᵀ, so that a column of L is contiguous
        kernel/landmark_count  [slots]               how many of the `size` places are in use
    """

    def __init__(self, state: State, width: int, size: int) -> None:
        state.declare("kernel/landmarks", "slot", Role.STATISTIC, np.zeros((size, width)))
        state.declare("kernel/factor", "slot", Role.STATISTIC, np.zeros((size, size)))
        state.declare("kernel/landmark_count", "slot", Role.STATISTIC, np.array(0))
        self._state = state
        self.size = size

    def inputs(self, steps: Steps, points: np.ndarray) -> np.ndarray:
        """[B, 1 + size] float32: a one, then the coordinates. Updates may add landmarks."""
        return _inputs(
            steps,
            points,
            landmarks=self._state["kernel/landmarks"],
            factor=self._state["kernel/factor"],
            counts=self._state["kernel/landmark_count"],
        )


@helper
def _project(
    landmarks: np.ndarray, factor: np.ndarray, point: np.ndarray, coordinates: np.ndarray
) -> float:
    """Write L⁻¹k(x) to `coordinates`, by forward substitution. Returns 1 − ‖L⁻¹k(x)‖²."""
    count = len(landmarks)
    for i in range(count):
        coordinates[i] = kernel(landmarks[i], point)
    unexplained = 1.0
    for i in range(count):
        coordinate = coordinates[i] / factor[i, i]
        coordinates[i] = coordinate
        later = coordinates[i + 1 : count]
        column = factor[i, i + 1 : count]
        for j in range(len(later)):
            later[j] -= column[j] * coordinate
        unexplained -= coordinate * coordinate
    return unexplained


@compiled
def _inputs(
    steps: Steps, points: np.ndarray, landmarks: np.ndarray, factor: np.ndarray, counts: np.ndarray
) -> np.ndarray:
    size = landmarks.shape[1]
    inputs = np.zeros((len(points), 1 + size), np.float32)
    coordinates = np.empty(size)
    for step in range(len(steps.slot)):
        slot = steps.slot[step]
        for example in range(steps.start[step], steps.end[step]):
            count = counts[slot]
            point = points[example]
            unexplained = _project(landmarks[slot, :count], factor[slot], point, coordinates)
            if steps.is_update[step] and count < size and unexplained > NOVELTY:
                # A new landmark's own coordinates are the next row of L.
                coordinates[count] = np.sqrt(unexplained)
                landmarks[slot, count] = point
                factor[slot, : count + 1, count] = coordinates[: count + 1]
                count += 1
                counts[slot] = count
            inputs[example, 0] = 1
            inputs[example, 1 : 1 + count] = coordinates[:count]
    return inputs
