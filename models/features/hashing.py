"""Stable 64-bit hashes of numbers. Checkpoints depend on their values, so they never change."""

import numpy as np

from fourier_beam.models.runtime.jit import compiled, helper, read_only

# A user's network knows a category by one of this many codes. Each is exact in float32.
CODES = 2**24


@helper
def mix(first: int, second: int) -> int:
    """SplitMix64's finaliser over a pair, with that generator's constants. The order matters."""
    bits = np.uint64(first) * np.uint64(0x9E3779B97F4A7C15) + np.uint64(second)
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return np.int64(bits ^ (bits >> np.uint64(31)))  # type: ignore[return-value]


@compiled
def _mix_all(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """A side that has one value is paired with every value of the other."""
    size = len(second) if len(first) == 1 else len(first)
    hashes = np.empty(size, np.int64)
    for i in range(size):
        hashes[i] = mix(first[min(i, len(first) - 1)], second[min(i, len(second) - 1)])
    return hashes


def combine(first: np.ndarray | int, second: np.ndarray | int) -> np.ndarray:
    """One hash for each pair of 64-bit values. Either side may be a single value."""
    np.broadcast_shapes(np.shape(first), np.shape(second))  # It raises if the lengths differ.
    return _mix_all(read_only(np.asarray(first, np.int64)), read_only(np.asarray(second, np.int64)))
