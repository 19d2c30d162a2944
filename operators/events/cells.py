"""Numbers, truth values and text out of an Arrow column of any type."""

import json
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fourier_beam.operators.events import spaces
from fourier_beam.operators.events.words import FALSE_WORDS, TRUE_WORDS

MISSING_WORDS = (
    *("", "na", "n/a", "n.a.", "#n/a", "<na>", "nan", "nat", "null", "none", "nil", "missing"),
    *("\\n", "-", "--", "–", "—", "?", ".", "n.a", "-nan", "<null>", "(null)", "(blank)"),
    *("#na", "#div/0!", "#value!", "#null!", "#num!", "#ref!", "#name?"),
)

# Besides a point or a comma, these may separate the thousands: 1 234 and 1'234.
SPACES = " '’\u00a0\u202f\u2009"
# From here on, a float cannot hold every whole number.
EXACT_FLOAT_LIMIT = 2**53

_NUMBER = r"^[+-]?(\d+\.?\d*|\.\d+)(e[+-]?\d+)?$"
# The digits before a decimal mark, in groups: 1.234.567, or 1,234,567 and India's 12,34,567.
_GROUPS_BEFORE_COMMA = rf"^[+-]?[1-9]\d{{0,2}}([.{SPACES}]\d{{3}})+"
_GROUPS_BEFORE_POINT = rf"^[+-]?[1-9]\d{{0,2}}(,\d\d)*([,{SPACES}]\d{{3}})+"
_ACCOUNTANTS_NEGATIVE = r"^(?:\((\d[^()]*)\)|(\d[^-]*)-)$"  # (5) and 5-.

_MOST_DIGITS = 18  # Every whole number of so many digits fits in int64.
# By the number of digits, the least number that has no zero in front. Zero itself has one digit.
_LEAST_BY_DIGITS = np.array([0, 0, *(10**power for power in range(1, _MOST_DIGITS))])
_TRIAL_CELLS = 64


class Numbers(NamedTuple):
    values: np.ndarray  # [B] float64. NaN where a cell is missing or bad.
    bad: np.ndarray  # [B] Whether a cell holds something that is not a finite number.


class Distinct(NamedTuple):
    """A column in a form that lets each distinct cell be read once: row r has texts[rows[r]]."""

    texts: pa.Array
    rows: np.ndarray


def is_text(column: pa.Array) -> bool:
    kind = column.type
    return pa.types.is_string(kind) or pa.types.is_large_string(kind) or kind == pa.string_view()


def is_number(column: pa.Array) -> bool:
    kind = column.type
    return pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_decimal(kind)


def is_list(column: pa.Array) -> bool:
    return isinstance(column.type, pa.ListType | pa.LargeListType | pa.FixedSizeListType)


def decoded(column: pa.Array) -> pa.Array:
    """The column without any dictionary encoding."""
    return column.dictionary_decode() if pa.types.is_dictionary(column.type) else column


def mask(flags: pa.Array) -> np.ndarray:
    """Arrow's truth values as NumPy's. Null counts as false."""
    return flags.fill_null(False).to_numpy(zero_copy_only=False)


def matches(texts: pa.Array, pattern: str) -> np.ndarray:
    return mask(pc.match_substring_regex(texts, pattern))


def among(texts: pa.Array, words: tuple[str, ...]) -> pa.Array:
    return pc.is_in(texts, pa.array(words, pa.string()))


def as_text(column: pa.Array) -> pa.Array:
    """Each cell as it would be written, untrimmed. NaN becomes null."""
    column = decoded(column)
    if pa.types.is_floating(column.type):
        column = pc.if_else(pc.is_nan(column), None, column)
    try:
        return column.cast(pa.string())
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
        return _as_json_text(column)


def _as_json_text(column: pa.Array) -> pa.Array:
    """For the types that Arrow cannot cast to text, such as lists."""
    values = column.to_pylist()
    if is_list(column) and is_text(column.values):
        texts = [_text_of_list(items) for items in values]
    else:
        texts = [None if value is None else json.dumps(value, default=str) for value in values]
    return pa.array(texts, pa.string())


def _text_of_list(items: list[str | None] | None) -> str | None:
    if not items:
        return None
    if len(items) == 1:
        # If one record has a list, the single values of the others have become lists of one.
        return items[0] or None
    return json.dumps(items)


def distinct(column: pa.Array) -> Distinct:
    """The distinct cells as trimmed text. The last text is always empty, and stands for null."""
    if not pa.types.is_dictionary(column.type):
        if not (is_text(column) or pa.types.is_integer(column.type)):
            column = as_text(column)
        column = column.dictionary_encode()
    texts = pc.utf8_trim_whitespace(as_text(column.dictionary)).fill_null("")
    indices = column.indices.cast(pa.int32()).fill_null(len(texts))
    return Distinct(pa.concat_arrays([texts, pa.array([""])]), indices.to_numpy())


def canonical(texts: pa.Array) -> pa.Array:
    """One spelling for values that differ only in letter case, or as 3 and 3.0 do."""
    texts = pc.utf8_lower(texts)
    if not pc.any(pc.match_substring(texts, ".0")).as_py():
        return texts
    return pc.replace_substring_regex(texts, r"^(-?\d+|.*:\d\d)\.0+$", r"\1")


def whole_numbers(texts: pa.Array) -> pa.Array:
    """Keys and ids as they were before a tool made floats of them: 101.0 is 101, 1e+03 is 1000."""
    if not _has_point_or_plus(texts):
        return texts
    texts = pc.replace_substring_regex(texts, r"^(0|-?[1-9]\d*)[.]0+$", r"\1")
    has_exponent = matches(texts, r"^-?\d(\.\d+)?[eE]\+\d\d$")
    if not has_exponent.any():
        return texts
    values = _floats(pc.if_else(has_exponent, texts, "0")).values
    is_whole = has_exponent & (np.abs(values) < EXACT_FLOAT_LIMIT) & (np.floor(values) == values)
    integers = pa.array(np.where(is_whole, values, 0).astype(int))
    return pc.if_else(is_whole, integers.cast(texts.type), texts)


def _has_point_or_plus(texts: pa.Array) -> bool:
    """A look at the bytes of all cells at once costs far less than a pattern for each."""
    _, _, data, *_ = texts.buffers()
    return bool(np.isin(np.frombuffer(data or b"", np.uint8), list(b".+")).any())


def plain_integers(column: pa.Array) -> np.ndarray | None:
    """The column's values, if every cell is text of up to 18 digits with no zero in front."""
    if column.type != pa.string():
        return None
    if not pc.all(pc.ascii_is_decimal(column), skip_nulls=False).as_py():
        return None
    digits = pc.binary_length(column).to_numpy()
    if digits.max() > _MOST_DIGITS:
        return None
    values = column.cast(pa.int64()).to_numpy()
    return values if (values >= _LEAST_BY_DIGITS[digits]).all() else None


def unadorned(texts: pa.Array) -> pa.Array:
    """Numbers without a currency or percent sign. R$ 12, 12 € and 12% are all 12."""
    if not matches(texts, r"[\p{Sc}%]").any():
        return texts
    sign_in_front = r"^([-+(]?)\pL{0,2}\p{Sc}\pZ?([-(.,\d])"
    sign_behind = r"(\d)\pZ?[\p{Sc}%]([-)]?)$"
    texts = pc.replace_substring_regex(texts, sign_in_front, r"\1\2")
    return pc.replace_substring_regex(texts, sign_behind, r"\1\2")


@dataclass(frozen=True)
class Notation:
    """How the input writes numbers and missing values. The fields are --decimal and --missing."""

    decimal: str | None = None
    missing: tuple[str, ...] = ()

    def is_missing(self, lowered: pa.Array) -> np.ndarray:
        """Which of these texts, in lower case, stand for a missing value."""
        words = (*MISSING_WORDS, *(word.lower() for word in self.missing))
        return mask(among(lowered.fill_null(""), words))

    def numbers(self, column: pa.Array) -> Numbers:
        """A column of any type as numbers. True and false are 1 and 0, and infinity is bad."""
        values, bad = self._read_column(decoded(column))
        if self.missing:
            values = np.where(np.isin(values, self.missing_codes(column.type)), np.nan, values)
        is_infinite = np.isinf(values)
        if is_infinite.any():
            return Numbers(np.where(is_infinite, np.nan, values), bad | is_infinite)
        return Numbers(values, bad)

    def missing_codes(self, column_type: pa.DataType) -> np.ndarray:
        """The numbers among --missing, such as -99.9, as a column of this type would hold them."""
        codes = Notation()._read_texts(pa.array(self.missing, pa.string())).values
        if column_type == pa.float32():
            return pa.array(codes).cast(column_type).to_numpy()
        return codes

    def _read_column(self, column: pa.Array) -> Numbers:
        if pa.types.is_decimal(column.type):
            # Through text, a decimal becomes the same float as it would from a CSV file.
            return _floats(as_text(column))
        if is_number(column) or pa.types.is_boolean(column.type):
            return _floats(column)
        if pa.types.is_timestamp(column.type):
            seconds = column.cast(pa.timestamp("s"), safe=False).cast(pa.int64())
            return _floats(seconds)
        if is_text(column) and self.decimal != "comma":
            try:
                # A cast is slow for each cell that fails, so a few cells are tried first.
                _floats(column[:_TRIAL_CELLS])
                return _floats(column)
            except pa.ArrowInvalid:
                pass
        texts, rows = distinct(spaces.plain(column))
        values, bad = self._read_texts(texts)
        return Numbers(values[rows], bad[rows])

    def _read_texts(self, texts: pa.Array) -> Numbers:
        """Rewrite each text until Arrow can cast it."""
        texts = pc.utf8_lower(texts)
        texts = pc.replace_substring_regex(texts, "^[−–]|−", "-")  # Typeset minus signs.
        is_missing = self.is_missing(texts)
        texts = pc.utf8_normalize(texts, "NFKC")  # Full-width digits become ordinary ones.
        texts = unadorned(texts)
        texts = pc.replace_substring_regex(texts, _ACCOUNTANTS_NEGATIVE, r"-\1\2")
        texts = self._with_only_a_point(texts)
        texts = pc.if_else(among(texts, TRUE_WORDS), "1", texts)
        texts = pc.if_else(among(texts, FALSE_WORDS), "0", texts)
        is_readable = matches(texts, _NUMBER) & ~is_missing
        values = _floats(pc.if_else(is_readable, texts, None)).values
        return Numbers(values, bad=~is_readable & ~is_missing)

    def _with_only_a_point(self, texts: pa.Array) -> pa.Array:
        """Without separators of thousands, and with a point as the decimal mark."""
        if self.decimal != "comma":
            return _ungrouped(texts, _GROUPS_BEFORE_POINT + r"(\.\d*)?$", ",")
        # Another file of the input may have 1,234.5, which can be read in only one way.
        texts = _ungrouped(texts, _GROUPS_BEFORE_POINT + r"\.\d*$", ",")
        texts = _ungrouped(texts, _GROUPS_BEFORE_COMMA + r"(,\d*)?$", ".")
        return pc.replace_substring(texts, ",", ".")


def _ungrouped(texts: pa.Array, pattern: str, separator: str) -> pa.Array:
    """Take the separator and any SPACES out of the texts that match the pattern."""
    is_grouped = matches(texts, pattern)
    if not is_grouped.any():
        return texts
    without_separators = pc.replace_substring_regex(texts, f"[{separator}{SPACES}]", "")
    return pc.if_else(is_grouped, without_separators, texts)


def _floats(column: pa.Array) -> Numbers:
    """Arrow's own cast. It raises ArrowInvalid if any cell is bad."""
    values = column.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
    return Numbers(values, bad=np.zeros(len(values), bool))
