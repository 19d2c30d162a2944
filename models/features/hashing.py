"""Stable 64-bit hashes of numbers. Checkpoints depend on their values, so they never change."""

import numpy as np

from fourier_beam.models.runtime.jit import compiled, helper, read_only

CODES = 2**24  # That a user's network knows its categories by. Each is exact in float32.


@helper
def mix(first: int, second: int) -> int:
    """SplitMix64's finaliser over a pair; the order matters."""
    z = np.uint64(first) * np.uint64(0x9E3779B97F4A7C15) + np.uint64(second)
    z = (z ^ (z >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ (z >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return np.int64(z ^ (z >> np.uint64(31)))  # type: ignore[return-value]


@compiled
def _mix_all(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    hashes = np.empty(len(second) if len(first) == 1 else len(first), np.int64)
    for i in range(len(hashes)):
        hashes[i] = mix(first[min(i, len(first) - 1)], second[min(i, len(second) - 1)])
    return hashes


def combine(first: np.ndarray | int, second: np.ndarray | int) -> np.ndarray:
    """One hash per pair of 64-bit values."""
    np.broadcast_shapes(np.shape(first), np.shape(second))  # The loop checks no bounds.
    return _mix_all(*(read_only(np.asarray(side, np.int64)) for side in (first, second)))
