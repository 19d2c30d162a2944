"""The fused form of `definition.random_features`."""

import numpy as np

from fourier_beam.models.features.batch import Steps
from fourier_beam.models.runtime.jit import compiled
from fourier_beam.models.state import Role, State

_FREQUENCIES = "kernel/frequencies"
# Sobol's points are multiples of 2⁻³⁰. Half of that keeps them from 0, whose quantile is infinite.
_HALF_CELL = 2.0**-31


class RandomFeatures:
    """Cosines and sines of random projections, whose inner products are the kernel on average.

    All keys share the frequencies, [width, size / 2]. They are drawn once and never learned.
    """

    def __init__(self, state: State, width: int, size: int, seed: int) -> None:
        frequencies = _draw_frequencies(width, (size + 1) // 2, seed)
        state.declare(_FREQUENCIES, "shard", Role.PARAMETER, frequencies)
        self._state = state
        self.size = 2 * frequencies.shape[1]

    def inputs(self, steps: Steps, points: np.ndarray) -> np.ndarray:
        """[B, 1 + size] float32: a one, then the features, which do not depend on the steps."""
        return _inputs(points, self._state[_FREQUENCIES][0])


def _draw_frequencies(width: int, count: int, seed: int) -> np.ndarray:
    """[width, count] Normal draws from a scrambled Sobol sequence, which leaves less to luck."""
    from scipy import special, stats

    sequence = stats.qmc.Sobol(max(width, 1), rng=seed)
    uniform = sequence.random_base2((count - 1).bit_length())[:count, :width]
    return special.ndtri(uniform.T + _HALF_CELL).copy()


@compiled
def _inputs(points: np.ndarray, frequencies: np.ndarray) -> np.ndarray:
    count = frequencies.shape[1]
    inputs = np.ones((len(points), 1 + 2 * count), np.float32)
    angles = np.empty(count)
    for example in range(len(points)):
        angles[:] = 0
        for j in range(points.shape[1]):
            for i in range(count):
                angles[i] += frequencies[j, i] * points[example, j]
        for i in range(count):
            cosine_place = 1 + 2 * i
            inputs[example, cosine_place] = np.cos(angles[i]) / np.sqrt(count)
            inputs[example, cosine_place + 1] = np.sin(angles[i]) / np.sqrt(count)
    return inputs
