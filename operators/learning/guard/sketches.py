"""Counts distinct values in 256 bits, by linear counting (Whang et al., 1990).

A sketch is an array of WORDS int64, with a bit set for each value. It does not depend on the order
of the values, so a micro-batch gives the same sketch however it is cut into calls.
"""

import numpy as np

from fourier_beam.models.runtime.jit import helper

WORDS = 4
_WORD_BITS = 64
_BITS = WORDS * _WORD_BITS
# A `recent` sketch starts again before it is so full that new values are hard to tell.
_MOST_RECENT_BITS = 64


@helper
def add(sketch: np.ndarray, value_hash: int) -> None:
    bit = value_hash & (_BITS - 1)
    sketch[bit // _WORD_BITS] |= 1 << (bit % _WORD_BITS)


@helper
def may_have(sketch: np.ndarray, value_hash: int) -> bool:
    bit = value_hash & (_BITS - 1)
    return (sketch[bit // _WORD_BITS] >> (bit % _WORD_BITS)) & 1 == 1


@helper
def is_empty(sketch: np.ndarray) -> bool:
    bits = 0
    for word in range(WORDS):
        bits |= sketch[word]
    return bits == 0


@helper
def copy(source: np.ndarray, target: np.ndarray) -> None:
    for word in range(WORDS):
        target[word] = source[word]


@helper
def take_new(current: np.ndarray, recent: np.ndarray, forgets: bool) -> float:
    """How many values of `current` are not in `recent`. Moves them there, and empties `current`.

    If it `forgets`, `recent` keeps no other values. The count stops growing at about 1,600.
    """
    recent_bits = 0
    joined_bits = 0
    for word in range(WORDS):
        recent_bits += _bits_set(recent[word])
        joined_bits += _bits_set(recent[word] | current[word])

    is_too_full = joined_bits > _MOST_RECENT_BITS
    if recent_bits > _MOST_RECENT_BITS:
        # One micro-batch alone has filled it, so what two of them share hardly matters.
        recent_bits = 0
        joined_bits = 0
        for word in range(WORDS):
            joined_bits += _bits_set(current[word])

    for word in range(WORDS):
        if forgets or is_too_full:
            recent[word] = 0
        recent[word] |= current[word]
        current[word] = 0

    if joined_bits == recent_bits:
        return 0.0
    free_bits = max(_BITS - joined_bits, 0.5)
    return _BITS * np.log((_BITS - recent_bits) / free_bits)


@helper
def _bits_set(word: int) -> int:
    count = 0
    while word != 0:  # The compiler makes one instruction of this loop.
        word &= word - 1
        count += 1
    return count
