"""Events as points, and the kernel between two of them: `definition.point` and `kernel`, fused."""

import numpy as np

from fourier_beam.models.kernel_methods.definition import TOKEN_WIDTH
from fourier_beam.models.runtime.jit import compiled, helper


@compiled
def as_points(
    inputs: np.ndarray,
    event: np.ndarray,
    offsets: np.ndarray,
    hashes: np.ndarray,
    shares: np.ndarray,
    width: int,
    reach: float,
) -> np.ndarray:
    """[B, width] Each example's scaled numbers, then its pooled tokens if `width` has room.

    The arrays are those of a `Batch`, and `hashes` [T] are its tokens'.
    """
    points = np.zeros((len(event), width))
    number_count = inputs.shape[1] - 1  # The first input is the constant.
    for example in range(len(event)):
        for j in range(number_count):
            points[example, j] = inputs[example, 1 + j] / reach
        for t in range(offsets[event[example]], offsets[event[example] + 1]):
            length = shares[t] / reach / np.sqrt(TOKEN_WIDTH)
            for j in range(width - number_count):
                bit = (hashes[t] >> (63 - j)) & 1
                points[example, number_count + j] += length * (2 * bit - 1)
    return points


@helper
def kernel(first: np.ndarray, second: np.ndarray) -> float:
    squared_distance = 0.0
    for j in range(len(first)):
        squared_distance += (first[j] - second[j]) ** 2
    return np.exp(-squared_distance / 2)
