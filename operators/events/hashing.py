"""Stable 64-bit hashes of texts and floats. Checkpoints depend on them, so they never change.

The hash of a text is FNV-1a over its UTF-8 bytes, passed through `mix`.
"""

from typing import NamedTuple

import numpy as np
import pyarrow as pa

from fourier_beam.models.features.hashing import mix
from fourier_beam.models.runtime.jit import compiled, read_only

NAN_HASH = -1

_FNV_START = 0xCBF29CE484222325
_FNV_PRIME = 0x100000001B3
# For each byte, the byte that is hashed in its place.
_SAME_BYTES = np.arange(256, dtype=np.uint8)
_LOWER_CASE_BYTES = np.array(list(bytes(range(256)).lower()), np.uint8)
_SPACE = ord(" ")
_POINT = ord(".")
_ZERO = ord("0")
_LAST_ASCII = 127


class TextHashes(NamedTuple):
    """A text is plain if lower case is all that trimming and `cells.canonical` would do to it.

    That is certain if it is ASCII, has no space at either end, and has no point or no final zero.
    """

    hashes: np.ndarray
    is_plain: np.ndarray


@compiled
def _fnv(
    data: np.ndarray, offsets: np.ndarray, byte_map: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The fields of `TextHashes`. Text i has the bytes from offsets[i] up to offsets[i + 1]."""
    hashes = np.empty(len(offsets) - 1, np.int64)
    is_plain = np.ones(len(offsets) - 1, np.bool_)
    for i in range(len(hashes)):
        start = offsets[i]
        end = offsets[i + 1]
        state = np.uint64(_FNV_START)
        has_odd_byte = False
        # An unsigned index spares Numba's test for a negative one, and | and & spare branches.
        for j in range(np.uint64(start), np.uint64(end)):
            state = (state ^ np.uint64(byte_map[data[j]])) * np.uint64(_FNV_PRIME)
            has_odd_byte |= data[j] > _LAST_ASCII
            has_odd_byte |= (data[j] == _POINT) & (data[end - 1] == _ZERO)
        hashes[i] = mix(state, 0)
        is_trimmed = start == end or min(data[start], data[end - 1]) > _SPACE
        is_plain[i] = is_trimmed and not has_odd_byte
    return hashes, is_plain


def _hash_bytes(texts: pa.Array, byte_map: np.ndarray) -> TextHashes:
    if not len(texts):
        return TextHashes(np.empty(0, np.int64), np.empty(0, bool))
    texts = texts.cast(pa.large_string())
    if texts.null_count:
        texts = texts.fill_null("")
    _, offset_buffer, data_buffer = texts.buffers()
    # The buffers are those of the whole array, of which `texts` may be a slice.
    offsets = np.frombuffer(offset_buffer, np.int64)[texts.offset : texts.offset + len(texts) + 1]
    data = np.frombuffer(memoryview(data_buffer or b"").toreadonly(), np.uint8)
    return TextHashes(*_fnv(data, read_only(offsets), byte_map))


def hash_texts(texts: pa.Array) -> np.ndarray:
    """A missing text hashes as the empty one."""
    return _hash_bytes(texts, _SAME_BYTES).hashes


def hash_lowered(texts: pa.Array) -> TextHashes:
    """The hashes of the texts with their ASCII letters in lower case."""
    return _hash_bytes(texts, _LOWER_CASE_BYTES)


@compiled
def hash_plain(first: int, data: bytes) -> int:
    """`combine(first, hash_text(text))` for the bytes of one text, without making an array."""
    state = np.uint64(_FNV_START)
    for byte in data:
        state = (state ^ np.uint64(byte)) * np.uint64(_FNV_PRIME)
    return mix(first, mix(state, 0))


def hash_text(text: str) -> int:
    return int(hash_texts(pa.array([text]))[0])


def hash_numbers(numbers: np.ndarray) -> np.ndarray:
    """The bits of each float. Every NaN has one hash, and adding zero turns -0.0 into 0.0."""
    return np.where(np.isnan(numbers), NAN_HASH, (numbers + 0.0).view(np.int64))
