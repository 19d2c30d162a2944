"""Stable 64-bit hashes of texts and floats. Checkpoints depend on them, so they never change.

The hash of a text is FNV-1a over its UTF-8 bytes, passed through `mix`.
"""

from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from fourier_beam.models.features.hashing import mix
from fourier_beam.models.runtime.jit import compiled, helper, read_only

NAN_HASH = -1

_FNV_START = 0xCBF29CE484222325
_FNV_PRIME = 0x100000001B3
# For each byte, the byte that is hashed in its place.
_SAME_BYTES = np.arange(256, dtype=np.uint8)
_LOWER_CASE_BYTES = np.array(list(bytes(range(256)).lower()), np.uint8)
_SPACE = ord(" ")
_ZERO = ord("0")
_MINUS = ord("-")
# For each byte, flags that say whether it can keep a text from being plain.
_NOT_ASCII, _POINT = 1, 2
_KINDS_OF_BYTES = np.where(_SAME_BYTES > 127, _NOT_ASCII, 0).astype(np.uint8)
_KINDS_OF_BYTES[ord(".")] = _POINT


class TextHashes(NamedTuple):
    """A text is plain if lower case is all that trimming and `cells.canonical` would do to it.

    That is certain if it is ASCII, has no space at either end, and has no point or no final zero.
    """

    hashes: np.ndarray
    is_plain: np.ndarray


@helper
def _add_byte(state: np.uint64, byte: int) -> np.uint64:
    return (state ^ np.uint64(byte)) * np.uint64(_FNV_PRIME)


@helper
def _hash_span(data: Any, start: int, end: int, byte_map: np.ndarray) -> tuple[int, bool]:
    """The fields of `TextHashes`, for the text that has the bytes from `start` up to `end`."""
    state = np.uint64(_FNV_START)
    kinds = np.uint8(0)
    # An unsigned index spares Numba's test for a negative one.
    for j in range(np.uint64(start), np.uint64(end)):
        state = _add_byte(state, byte_map[data[j]])
        kinds |= _KINDS_OF_BYTES[data[j]]
    is_plain = True
    if start < end:
        last = data[np.uint64(end - 1)]
        is_trimmed = min(data[np.uint64(start)], last) > _SPACE
        odd_kinds = _NOT_ASCII | _POINT if last == _ZERO else _NOT_ASCII
        has_no_odd_byte = (kinds & odd_kinds) == 0
        is_plain = is_trimmed & has_no_odd_byte
    return mix(state, 0), is_plain


@helper
def hash_of_lowered(data: Any, size: int) -> tuple[int, bool]:
    """`hash_lowered` of one text, for compiled code that has a pointer to its bytes."""
    return _hash_span(data, 0, size, _LOWER_CASE_BYTES)


@helper
def hash_of_blank() -> int:
    """`hash_text("")`, for compiled code."""
    return mix(np.uint64(_FNV_START), 0)


@compiled
def _fnv(
    data: np.ndarray, offsets: np.ndarray, byte_map: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The fields of `TextHashes`. Text i has the bytes from offsets[i] up to offsets[i + 1]."""
    hashes = np.empty(len(offsets) - 1, np.int64)
    is_plain = np.empty(len(offsets) - 1, np.bool_)
    for i in range(len(hashes)):
        hashes[i], is_plain[i] = _hash_span(data, offsets[i], offsets[i + 1], byte_map)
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


def hash_integers(integers: pa.Array) -> np.ndarray:
    """`hash_texts` of their decimal digits, which are never made into text. They must fit int64."""
    hashes = _fnv_of_digits(read_only(integers.cast(pa.int64()).fill_null(0).to_numpy()))
    if integers.null_count:
        hashes[integers.is_null().to_numpy(zero_copy_only=False)] = hash_text("")
    return hashes


@compiled
def _fnv_of_digits(integers: np.ndarray) -> np.ndarray:
    hashes = np.empty(len(integers), np.int64)
    for i, integer in enumerate(integers):
        hashes[i] = hash_of_integer(integer)
    return hashes


@helper
def hash_of_integer(integer: int) -> int:
    """`hash_integers` of one, for compiled code."""
    state = np.uint64(_FNV_START)
    if integer < 0:
        state = _add_byte(state, _MINUS)
    ten = np.uint64(10)
    # Division gives the last digit first, and the hash takes it last. So the digits are stacked in
    # a number, which fits since an int64 has 19 at most.
    rest = np.uint64(abs(integer))
    stacked = np.uint64(0)
    count = 0
    while rest or not count:
        stacked = stacked * ten + rest % ten
        rest //= ten
        count += 1
    for _ in range(count):
        state = _add_byte(state, np.uint64(_ZERO) + stacked % ten)
        stacked //= ten
    return mix(state, 0)


@compiled
def hash_plain(first: int, data: bytes) -> int:
    """`combine(first, hash_text(text))` for the bytes of one text, without making an array."""
    state = np.uint64(_FNV_START)
    for byte in data:
        state = _add_byte(state, byte)
    return mix(first, mix(state, 0))


def hash_text(text: str) -> int:
    return int(hash_texts(pa.array([text]))[0])


def hash_numbers(numbers: np.ndarray) -> np.ndarray:
    """The bits of each float. Every NaN has one hash, and adding zero turns -0.0 into 0.0."""
    return np.where(np.isnan(numbers), NAN_HASH, (numbers + 0.0).view(np.int64))
