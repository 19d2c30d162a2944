"""Stable 64-bit hashes. Checkpoints depend on their values, so they never change."""

import numpy as np
import pyarrow as pa

from fourier_beam.models.features.hashing import mix
from fourier_beam.models.runtime.jit import compiled, read_only

_AS_IS, _LOWER = (np.array(list(b), np.uint8) for b in (range(256), bytes(range(256)).lower()))
_SPACE, _POINT, _ZERO = b" .0"
_FNV_START, _FNV_PRIME = 0xCBF29CE484222325, 0x100000001B3


@compiled
def _fnv(
    data: np.ndarray, offsets: np.ndarray, spelling: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Each byte is hashed as its entry in `spelling`. Also returns which texts are plain."""
    hashes, plain = np.empty(len(offsets) - 1, np.int64), np.ones(len(offsets) - 1, np.bool_)
    for i in range(len(hashes)):
        state, start, end, odd = np.uint64(_FNV_START), offsets[i], offsets[i + 1], False
        for j in range(np.uint64(start), np.uint64(end)):
            state = (state ^ np.uint64(spelling[data[j]])) * np.uint64(_FNV_PRIME)
            odd |= (data[j] > 127) | ((data[j] == _POINT) & (data[end - 1] == _ZERO))
        hashes[i] = mix(state, 0)
        plain[i] = not odd and (start == end or min(data[start], data[end - 1]) > _SPACE)
    return hashes, plain


def _hash_bytes(texts: pa.Array, spelling: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    if not len(texts):
        return np.empty(0, np.int64), np.empty(0, bool)
    texts = texts.cast(pa.large_string())
    texts = texts.fill_null("") if texts.null_count else texts
    _, offsets, data = texts.buffers()
    bounds = np.frombuffer(offsets, np.int64)[texts.offset : texts.offset + len(texts) + 1]
    data = np.frombuffer(memoryview(data or b"").toreadonly(), np.uint8)
    return _fnv(data, read_only(bounds), spelling)


def hash_texts(texts: pa.Array) -> np.ndarray:
    """A missing text hashes as the empty one."""
    return _hash_bytes(texts, _AS_IS)[0]


def hash_lowered(texts: pa.Array) -> tuple[np.ndarray, np.ndarray]:
    """The hashes in lower case, and which texts are plain: `cells.canonical` only lowers those.

    They are ASCII, have no space at either end, and have no point if they end in a zero.
    """
    return _hash_bytes(texts, _LOWER)


@compiled
def hash_plain(first: int, data: bytes) -> int:
    """`combine(first, hash_text(...))`, with no array to make."""
    state = np.uint64(_FNV_START)
    for byte in data:
        state = (state ^ np.uint64(byte)) * np.uint64(_FNV_PRIME)
    return mix(first, mix(state, 0))


def hash_text(text: str) -> int:
    return int(hash_texts(pa.array([text]))[0])


def hash_numbers(numbers: np.ndarray) -> np.ndarray:
    """The bits of each float, with one spelling of NaN and one of zero."""
    return np.where(np.isnan(numbers), -1, (numbers + 0.0).view(np.int64))
