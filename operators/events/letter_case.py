"""Lower case exactly as Arrow makes it, for one text and without a call of Arrow.

`str.lower` differs: it has a final sigma, makes two characters of İ, and may know another version
of Unicode. So Arrow is asked once what becomes of every character.
"""

import functools
import sys

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

_SURROGATES = range(0xD800, 0xE000)
_CODEC = "utf-32-le"


def lowered(text: str) -> str:
    if text.isascii():
        return text.lower()
    return text.translate(_lower_case_of_each())


@functools.cache
def _lower_case_of_each() -> dict[int, int]:
    """By code point, for those that change."""
    codes = np.delete(np.arange(sys.maxunicode + 1, dtype="<u4"), _SURROGATES)
    every_character = pa.scalar(codes.tobytes().decode(_CODEC))
    in_lower_case = pc.utf8_lower(every_character).as_py()
    lower_codes = np.frombuffer(in_lower_case.encode(_CODEC), "<u4")
    changes = codes != lower_codes
    return dict(zip(codes[changes].tolist(), lower_codes[changes].tolist(), strict=True))
