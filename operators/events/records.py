"""Tables out of dicts and JSON lines, whose fields may come, go and change type."""

import itertools
import json
import math
from collections.abc import Collection, Mapping, Sequence
from types import NoneType
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from fourier_beam.models.errors import UsageError
from fourier_beam.operators.events import cells
from fourier_beam.operators.events.invisible import name_as_seen

MAX_ROW_BYTES = 1 << 20
MAX_COLUMNS = 10_000
MAX_NESTING = 16
VECTOR_TYPE = pa.list_(pa.float64())

SCALAR_TYPES = {str, int, float, bool, NoneType}
_FLOAT_TYPES = (float, np.floating)
_VECTOR_ITEM_TYPES = {float, int, NoneType}
_LIST_TYPES = (list, tuple, set, np.ndarray)
# A table is sparse if it has this many cells for each value, and more than a few in all.
_CELLS_A_VALUE = 4
_FEW_CELLS = 10_000
_LEAST_WITH_EXPONENT = 10**10  # Arrow writes this float as 1e+10.
_TOO_LARGE = f"over the limit of {MAX_COLUMNS} fields or {MAX_NESTING} levels"


class UnreadableError(UsageError):
    """A fault of an input as a whole. The caller that knows the input's name adds it."""


def is_flat(record: Mapping[Any, Any]) -> bool:
    """Whether a record has only scalars, and no more of them than the limit."""
    return len(record) <= MAX_COLUMNS and SCALAR_TYPES.issuperset(map(type, record.values()))


def is_missing(value: Any) -> bool:
    """Whether it is None or NaN, or pandas' own word for one of those."""
    if isinstance(value, _FLOAT_TYPES):
        return math.isnan(value)
    return value is None or value is pd.NA or value is pd.NaT


def flat_record(record: Mapping[Any, Any], prefix: str = "", depth: int = 0) -> Mapping[str, Any]:
    """Nested fields under names of the form outer.inner. Raises ValueError past the limits."""
    if len(record) > MAX_COLUMNS or depth > MAX_NESTING:
        raise ValueError(_TOO_LARGE)
    if not prefix and is_flat(record):
        return record
    flat: dict[str, Any] = {}
    for name, value in record.items():
        if isinstance(value, Mapping):
            flat.update(flat_record(value, f"{prefix}{name}.", depth + 1))
        elif isinstance(value, list) and _is_deeper(value, MAX_NESTING - depth):
            raise ValueError(_TOO_LARGE)
        else:
            flat[f"{prefix}{name}"] = value
    if len(flat) > MAX_COLUMNS:
        raise ValueError(_TOO_LARGE)
    return flat


def _is_deeper(items: Collection[Any], levels: int) -> bool:
    """Whether a list, with the lists and dicts inside it, has more than so many levels."""
    if SCALAR_TYPES.issuperset(map(type, items)):
        return False
    for item in items:
        if isinstance(item, list | dict):
            inner_items = item.values() if isinstance(item, dict) else item
            if levels <= 1 or _is_deeper(inner_items, levels - 1):
                return True
    return False


def decode_record(line: bytes | str) -> Mapping[str, Any]:
    """One JSON object, flattened. Raises ValueError with a reason that is fit for rejected/."""
    if len(line) > MAX_ROW_BYTES:
        raise ValueError(f"longer than the limit of {MAX_ROW_BYTES >> 20} MiB")
    try:
        record = json.loads(line)
    except (ValueError, RecursionError):
        raise ValueError("not valid JSON") from None
    if not isinstance(record, dict):
        raise ValueError("not a JSON object")
    return flat_record(record)


def is_sparse(records: Sequence[Mapping[str, Any]]) -> bool:
    """Whether most cells would be empty in a table of these flat records."""
    cell_count = len(set().union(*records)) * len(records)
    return cell_count > _FEW_CELLS and is_rare(sum(map(len, records)), cell_count)


def is_rare(value_count: int, cell_count: int) -> bool:
    return _CELLS_A_VALUE * value_count < cell_count


def table_of(records: Sequence[Mapping[str, Any]], numeric: Collection[str] = ()) -> pa.Table:
    """A column for every field that any of these flat records has.

    Spellings such as `site` and `Site` share a column, unless some record has both. `numeric` are
    the names, by `name_as_seen`, of the fields that are only ever read as numbers or vectors.
    """
    spellings_by_plain_name: dict[str, list[str]] = {}
    for name in dict.fromkeys(itertools.chain.from_iterable(records)):
        spellings_by_plain_name.setdefault(name_as_seen(str(name)), []).append(name)
    columns = {}
    for plain_name, spellings in spellings_by_plain_name.items():
        to_column = _numeric_column if plain_name in numeric else column_of
        for name, values in _values_by_spelling(records, spellings).items():
            columns[_text(name)] = to_column(values)
    # A table with no column would have no rows.
    return pa.table(columns or {"": pa.nulls(len(records))})


def _values_by_spelling(
    records: Sequence[Mapping[str, Any]], spellings: list[str]
) -> dict[str, list[Any]]:
    """The values of one field under its first spelling, or else those of each spelling apart."""
    if len(spellings) > 1:
        all_spellings = set(spellings)
        values = [[record[name] for name in record.keys() & all_spellings] for record in records]
        if all(len(of_record) <= 1 for of_record in values):
            return {spellings[0]: [of_record[0] if of_record else None for of_record in values]}
    return {name: [record.get(name) for record in records] for name in spellings}


def plain_value(value: Any) -> Any:
    """A value that JSON can hold, and of which `column_of` makes the same cell."""
    if isinstance(value, _LIST_TYPES):
        return _texts(value)
    return value if type(value) in (int, float, bool) else _text(value)


def column_of(values: list[Any]) -> pa.Array:
    """Values of mixed types become text, which every reader of cells understands.

    If any value is a list, all become lists of text. A cell is then read as it would be alone, with
    two exceptions: a kept value becomes a list of one, and where a whole float such as 1e10 is no
    number, category, key or id, it is spelt with all its digits.
    """
    types = set(map(type, values)) - {NoneType}
    have_one_type = len(types) <= 1 or (types == {int, float} and _are_short(values))
    if have_one_type and types <= SCALAR_TYPES:
        try:
            return pa.array(values)
        except (pa.ArrowInvalid, OverflowError, UnicodeError):
            pass  # A number is too large, or a text is not valid Unicode.
    if float in types:
        values = _with_floats_as_text(values)
    if any(issubclass(kind, _LIST_TYPES) for kind in types):
        lists = [None if value is None else _texts(value) for value in values]
        return pa.array(lists, pa.list_(pa.string()))
    return pa.array([_text(value) for value in values], pa.string())


def _numeric_column(values: list[Any]) -> pa.Array:
    """As `column_of`, but vectors stay numbers, since text would take several times as long.

    They are read as the same numbers either way. Categories would not be: Arrow and Python spell
    some floats differently.
    """
    if list not in map(type, values) or not all(map(_is_vector_or_missing, values)):
        return column_of(values)
    try:
        return pa.array([value or None for value in values], VECTOR_TYPE)
    except (pa.ArrowInvalid, OverflowError):  # A whole number is too large.
        return column_of(values)


def _is_vector_or_missing(value: Any) -> bool:
    """A list of one does not count, since among texts it is read as a single value."""
    if type(value) is not list:
        return value is None
    return len(value) != 1 and _VECTOR_ITEM_TYPES.issuperset(map(type, value))


def _are_short(numbers: list[Any]) -> bool:
    """Whether the integers among these would keep their spelling as floats."""
    return all(abs(number) < _LEAST_WITH_EXPONENT for number in numbers if type(number) is int)


def _with_floats_as_text(values: list[Any]) -> list[Any]:
    """Spelt as the categories of a column of floats are, and not as Python would spell them."""
    floats = pa.array([value for value in values if type(value) is float])
    texts = iter(cells.whole_numbers(cells.as_text(floats)).to_pylist())
    return [next(texts) if type(value) is float else value for value in values]


def _texts(value: Any) -> list[str | None]:
    if not isinstance(value, _LIST_TYPES):
        return [_text(value)]
    if type(value) is list and set(map(type, value)) == {float}:  # As an embedding is.
        return [None if text == "nan" else text for text in map(repr, value)]
    texts = [_text(item) for item in value]
    if isinstance(value, set):
        texts.sort(key=str)  # The order of a set differs from one process to the next.
    return texts


def _text(value: Any) -> str | None:
    """A value as valid UTF-8, or None if it is missing."""
    if is_missing(value):
        return None
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    if isinstance(value, bool | np.bool_):
        return str(value).lower()
    return str(value).encode(errors="backslashreplace").decode()
