"""Stable 64-bit hashes. Checkpoints depend on their values, so they never change."""

import numpy as np
import pyarrow as pa

from fourier_beam.models.jit import compiled, helper


@helper
def mix(first: int, second: int) -> int:
    """SplitMix64's finaliser over a pair; the order matters."""
    z = np.uint64(first) * np.uint64(0x9E3779B97F4A7C15) + np.uint64(second)
    z = (z ^ (z >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ (z >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return np.int64(z ^ (z >> np.uint64(31)))  # type: ignore[return-value]


@compiled
def _mix_all(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    hashes = np.empty(len(first), np.int64)
    for i in range(len(first)):
        hashes[i] = mix(first[i], second[i])
    return hashes


def combine(first: np.ndarray | int, second: np.ndarray | int) -> np.ndarray:
    """One hash per pair of 64-bit values."""
    shape = np.broadcast_shapes(np.shape(first), np.shape(second))
    return _mix_all(*(np.full(shape, side, np.int64) for side in (first, second)))


@compiled
def _fnv(data: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    hashes = np.empty(len(offsets) - 1, np.int64)
    for i in range(len(hashes)):
        state = np.uint64(0xCBF29CE484222325)
        for j in range(offsets[i], offsets[i + 1]):
            state = (state ^ np.uint64(data[j])) * np.uint64(0x100000001B3)
        hashes[i] = mix(state, 0)
    return hashes


def hash_texts(texts: pa.Array) -> np.ndarray:
    """A missing text hashes as the empty one."""
    if not len(texts):
        return np.empty(0, np.int64)
    texts = texts.cast(pa.large_string()).fill_null("")
    _, offsets, data = texts.buffers()
    bounds = np.frombuffer(offsets, np.int64)[texts.offset : texts.offset + len(texts) + 1]
    return _fnv(np.frombuffer(memoryview(data or b"").toreadonly(), np.uint8), bounds.copy())


def hash_text(text: str) -> int:
    return int(hash_texts(pa.array([text]))[0])


def hash_numbers(numbers: np.ndarray) -> np.ndarray:
    """The bits of each float, with one spelling of NaN and one of zero."""
    return np.where(np.isnan(numbers), -1, (numbers + 0.0).view(np.int64))
