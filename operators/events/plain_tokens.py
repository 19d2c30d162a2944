"""The tokens of a few dicts, as `tokens.py` makes them of columns."""

import math
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from fourier_beam.models.config.flags import plain_name
from fourier_beam.models.features.hashing import mix
from fourier_beam.models.runtime.jit import compiled
from fourier_beam.operators.events import characters, crosses, records, tokens
from fourier_beam.operators.events.hashing import hash_plain, hash_text
from fourier_beam.operators.events.invisible import plain_text
from fourier_beam.operators.events.plain_cells import NotPlainError
from fourier_beam.operators.events.plain_table import FewRows, Record
from fourier_beam.operators.events.tokens import RowTokens

_NEEDLESS_ZEROS = re.compile(r"(-?\d+|.*:\d\d)\.0+", re.ASCII)  # As in `cells.canonical`.
# A column remembers the hashes of so many values, each of so many characters at most.
_MOST_REMEMBERED = 4096
_LONGEST_REMEMBERED = 64
_LARGEST_PLAIN_INTEGER = 2**64
# Between these sizes, neither Arrow nor Python writes a float with an exponent.
_SMALLEST_PLAIN_FLOAT = 1e-4
_LARGEST_PLAIN_FLOAT = 1e9


class Categories(dict[Any, int]):
    """The tokens of one column: `categories[value]` is the hash of a scalar.

    It is a dict so that a text that it has met lately costs one look-up, and no call of Python.
    """

    def __init__(self, name: str, missing: tuple[str, ...], exact_spaces: bool = True) -> None:
        self.name = name
        self.name_hash = hash_text(plain_name(name))
        self.blank = hash_plain(self.name_hash, b"")  # The token of a missing value.
        self._exact_spaces = exact_spaces
        self._missing_words = {word.lower() for word in missing}
        self.missing_hashes = np.array(list(map(hash_text, self._missing_words)), np.int64)

    def __missing__(self, value: Any) -> int:
        if type(value) is not str and value is not None:
            # A number is remembered by its text, since 1, 1.0 and True are one key of a dict.
            return self[_text_of_number(value)]
        text = value or ""
        token = self._hash(text)
        if len(text) <= _LONGEST_REMEMBERED:
            if len(self) >= _MOST_REMEMBERED:
                self.clear()
            self[value] = token
        return token

    def _hash(self, text: str) -> int:
        """Raises UnicodeError for a text that is not valid Unicode."""
        if not self._exact_spaces:
            text = plain_text(text)
        text = characters.lowered(text.strip())
        if ".0" in text and (match := _NEEDLESS_ZEROS.fullmatch(text)):
            text = match[1]
        if text in self._missing_words:
            return self.blank
        return hash_plain(self.name_hash, text.encode())

    def of_cell(self, value: Any) -> list[int]:
        """The tokens of a scalar or of a list of scalars. An empty list has the blank token."""
        if type(value) is not list:
            return [self[_scalar(value)]]
        if len(value) > tokens.MAX_ITEMS:
            raise NotPlainError
        return [self[_scalar(item)] for item in value or [None]]

    def words_in(self, value: Any) -> list[str]:
        if type(value) is not str:
            if records.is_missing(value):
                return []
            raise NotPlainError
        return characters.words(value if self._exact_spaces else plain_text(value))

    def of_words(self, value: Any) -> list[int]:
        return self.of_cell(self.words_in(value))


def _scalar(value: Any) -> Any:
    if type(value) not in records.SCALAR_TYPES:
        raise NotPlainError
    return value


def _text_of_number(value: Any) -> str:
    """A number or a truth value as Arrow writes it, apart from letter case."""
    if type(value) in (int, bool) and abs(value) <= _LARGEST_PLAIN_INTEGER:
        return str(value)
    if type(value) is float:
        if _SMALLEST_PLAIN_FLOAT <= abs(value) < _LARGEST_PLAIN_FLOAT:
            return repr(value).removesuffix(".0")
        if repr(value) == "0.0":  # The test is on the text, because -0.0 equals zero too.
            return "0"
        if math.isnan(value):
            return ""
    raise NotPlainError


class Field(NamedTuple):
    """A field that becomes tokens."""

    name: str  # As the rows spell it.
    categories: Categories


class Cross(NamedTuple):
    categories: Categories  # It hashes no values, but has the cross's name and its blank token.
    parts: list[Field]


class TokenFields(NamedTuple):
    """Together, in the order of `Problem.token_columns`."""

    categorical: list[Field]
    crosses: list[Cross]
    texts: list[Field]


def tokens_of_few(table: FewRows, fields: TokenFields) -> RowTokens:
    if table.has_only_scalars and not fields.crosses and not fields.texts:
        return _one_token_each(table, fields.categorical)
    offsets = [0]
    hashes: list[int] = []
    shares: list[float] = []
    columns: list[int] = []
    for row in table.rows:
        for column, (cell, power) in enumerate(_cells(row, fields)):
            hashes += cell
            shares += [len(cell) ** -power] * len(cell)
            columns += [column] * len(cell)
        offsets.append(len(hashes))
    return RowTokens(
        offsets=np.array(offsets, np.int64),
        hashes=np.array(hashes, np.int64),
        shares=np.array(shares, np.float32),
        columns=np.array(columns, np.uint16),
    )


def _one_token_each(table: FewRows, fields: list[Field]) -> RowTokens:
    column_count = len(fields)
    hashes = [categories[row.get(name)] for row in table.rows for name, categories in fields]
    # For a few values, NumPy makes an array from a list sooner than by `ones` or `tile`.
    return RowTokens(
        offsets=np.array([column_count * row for row in range(table.size + 1)], np.int64),
        hashes=np.array(hashes, np.int64),
        shares=np.array([1.0] * len(hashes), np.float32),
        columns=np.array(list(range(column_count)) * table.size, np.uint16),
    )


def _cells(row: Record, fields: TokenFields) -> Iterator[tuple[list[int], float]]:
    """Each token column's tokens, and its power: each of n tokens has the share n ** -power."""
    for name, categories in fields.categorical:
        yield categories.of_cell(row.get(name)), tokens.LIST_POWER
    for cross, parts in fields.crosses:
        of_parts = [categories.of_cell(row.get(name)) for name, categories in parts]
        yield pairs_of(cross, parts, of_parts), tokens.LIST_POWER
    for name, categories in fields.texts:
        yield categories.of_words(row.get(name)), tokens.TEXT_POWER


def pairs_of(cross: Categories, parts: list[Field], of_parts: list[list[int]]) -> list[int]:
    """`crosses.cross` for one row, from its tokens in each of the `parts`."""
    if math.prod(map(len, of_parts)) > crosses.MAX_PAIRS:
        raise NotPlainError
    blank = parts[0].categories.blank
    pairs = [None if token == blank else token for token in of_parts[0]]  # None is missing.
    for part, further in zip(parts[1:], of_parts[1:], strict=True):
        blank = part.categories.blank
        pairs = [
            None if pair is None or token == blank else _mixed(pair, token)
            for pair in pairs
            for token in further
        ]
    return [cross.blank if pair is None else pair for pair in pairs]


@compiled
def _mixed(first: int, second: int) -> int:
    return mix(first, second)
