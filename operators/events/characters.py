"""Lower case and words exactly as Arrow makes them, for one text and without a call of Arrow.

Python's own rules differ: it has a final sigma, makes two characters of İ, and may know another
version of Unicode. So Arrow is asked about every character, once the first text needs it.
"""

import functools
import re
import sys

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fourier_beam.operators.events.tokens import BETWEEN_WORDS

_SURROGATES = range(0xD800, 0xE000)
_CODEC = "utf-32-le"
_ASCII_WORD = re.compile("[A-Za-z0-9]+")


def lowered(text: str) -> str:
    if text.isascii():
        return text.lower()
    return text.translate(_lower_case_of_each())


def words(text: str) -> list[str]:
    """Those of `tokens.words`. Raises UnicodeError for a text that Arrow could not hold."""
    if text.isascii():
        return _ASCII_WORD.findall(text)
    text.encode()  # A lone surrogate would pass for a space, where a table has its escape.
    return _any_word().findall(text)


@functools.cache
def _lower_case_of_each() -> dict[int, int]:
    """By code point, for those that change."""
    characters = _every_character()
    codes = _codes(characters)
    lower_codes = _codes(pc.utf8_lower(characters))
    changes = codes != lower_codes
    return dict(zip(codes[changes].tolist(), lower_codes[changes].tolist(), strict=True))


@functools.cache
def _any_word() -> re.Pattern[str]:
    codes = _codes(pc.replace_substring_regex(_every_character(), BETWEEN_WORDS, ""))
    runs = np.split(codes, np.flatnonzero(np.diff(codes) > 1) + 1)
    ranges = "".join(f"\\U{run[0]:08x}-\\U{run[-1]:08x}" for run in runs)
    return re.compile(f"[{ranges}]+")


def _every_character() -> pa.StringScalar:
    codes = np.delete(np.arange(sys.maxunicode + 1, dtype="<u4"), _SURROGATES)
    return pa.scalar(codes.tobytes().decode(_CODEC))


def _codes(text: pa.StringScalar) -> np.ndarray:
    return np.frombuffer(text.as_py().encode(_CODEC), "<u4")
