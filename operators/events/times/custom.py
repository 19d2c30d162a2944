"""Times in a format of strptime that the user gives as --time-format."""

import re
from datetime import datetime

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fourier_beam.operators.events import cells
from fourier_beam.operators.events.times.values import (
    EPOCH,
    MICROSECOND,
    WALL_EPOCH,
    Times,
    in_named_zones,
)

# A format may end in this for a range such as 10:00-10:59, of which the start is read.
_RANGE_MARK = "-*"
_END_OF_RANGE = r" ?(-|–|to) ?[^-–]*$"
_LITERAL_UTC = r"(?<!%)(Z$|\bUTC\b|\bGMT\b)"  # In a format.
# In a time: all that comes before the name of its zone, and that name.
_UP_TO_ZONE = r"^(.*\d.*?[ \[(\d])([A-Z][A-Z]{2,4}|Z|[A-Z]\w+/[\w/+-]+)\b"
_ONLY_DIGIT_FIELDS = "(%[YymdHMS])+"


def read_custom(texts: pa.Array, time_format: str, timezone: str) -> Times:
    """Reads with strptime, and applies the zones that strptime drops.

    Those are the zone that %Z reads, and a Z, UTC or GMT that the format spells out.
    """
    says_utc = re.search(_LITERAL_UTC, time_format)
    zone_names = pa.repeat("utc" if says_utc else "", len(texts))
    if time_format.endswith(_RANGE_MARK):
        texts = pc.replace_substring_regex(texts, _END_OF_RANGE, "")
        time_format = time_format.removesuffix(_RANGE_MARK)
    if "%Z" in time_format:
        zone_names = pc.utf8_lower(pc.replace_substring_regex(texts, f"{_UP_TO_ZONE}.*$", r"\2"))
        # Of all names, strptime accepts only UTC, GMT and those of the machine's own zone.
        texts = pc.replace_substring_regex(texts, _UP_TO_ZONE, r"\1UTC")
    if re.fullmatch(_ONLY_DIGIT_FIELDS, time_format):
        texts = _at_full_width(texts, time_format)
    return in_named_zones(_strptime(texts, time_format), zone_names, timezone)


def _at_full_width(texts: pa.Array, time_format: str) -> pa.Array:
    """For a format with no separators, such as %d%m%Y. A text that lacks two digits is emptied.

    strptime would take one digit for a field of two, and so shift the fields after it.
    """
    # A directive has two characters and stands for two digits, except that %Y stands for four.
    width = len(time_format) + 2 * time_format.count("Y")
    is_too_short = cells.matches(texts, rf"^\d{{1,{max(width - 2, 1)}}}$")
    texts = pc.if_else(is_too_short, "", texts)
    if time_format.startswith("%Y"):
        return texts
    return pc.utf8_lpad(texts, width, "0")  # As a number, 01032024 has lost its zero.


def _strptime(texts: pa.Array, time_format: str) -> Times:
    micros = np.zeros(len(texts), np.int64)
    zoned = np.zeros(len(texts), bool)
    bad = np.zeros(len(texts), bool)
    for i, text in enumerate(texts.to_pylist()):
        try:
            time = datetime.strptime(text, time_format)
        except (ValueError, re.error):
            bad[i] = True
            continue
        zoned[i] = time.tzinfo is not None
        epoch = EPOCH if zoned[i] else WALL_EPOCH
        micros[i] = (time - epoch) // MICROSECOND
    return Times(micros=micros, zoned=zoned, missing=np.zeros_like(bad), bad=bad)
