"""Characters that nobody can see in a cell, and that would make two values of one.

Text that is pasted from a web page or a spreadsheet has them. `New York` with a no-break space is
`New York`, and a mark of direction or a zero-width space is nothing. docs/onnx.md has the same
rules for clients, and stored models depend on them.
"""

import difflib
import re
from collections.abc import Iterable

from fourier_beam.models.config.flags import plain_name

_TYPESET_SPACES = "\u00a0\u1680\u2000-\u200a\u202f\u205f\u3000"
_INVISIBLE = "\u00ad\u061c\u180e\u200b\u200e\u200f\u202a-\u202e\u2060-\u2064\u2066-\u2069\ufeff"
_JOINERS = "\u200c\u200d"  # Within a text they are part of Persian words and of emoji.
ANY_OF_THEM = f"[{_TYPESET_SPACES}{_INVISIBLE}{_JOINERS}]"
REPLACEMENTS = (
    (f"[{_TYPESET_SPACES}]", " "),
    (f"[{_INVISIBLE}]", ""),
    (f"^[ {_JOINERS}]+|[ {_JOINERS}]+$", ""),
)


def plain_text(text: str) -> str:
    """With ordinary spaces, and nothing invisible."""
    if text.isascii() or not re.search(ANY_OF_THEM, text):
        return text
    for pattern, replacement in REPLACEMENTS:
        # Python's $ also matches before a last newline, and Arrow's does not.
        text = re.sub(pattern.replace("$", r"\Z"), replacement, text)
    return text


def name_as_seen(column: str) -> str:
    """The same for any two names of a column that a reader would take for one."""
    return plain_name(plain_text(column))


def similar_name(name: str, columns: Iterable[str]) -> str | None:
    """The column that `name` most resembles as a reader sees them, if any is close."""
    spellings = {name_as_seen(column): column for column in columns}
    closest = difflib.get_close_matches(name_as_seen(name), spellings, n=1)
    return spellings[closest[0]] if closest else None
