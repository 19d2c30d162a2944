"""Tables out of dicts and JSON lines, whose fields may come, go and change type."""

import json
import math
from collections.abc import Collection, Mapping, Sequence
from types import NoneType
from typing import Any

import numpy as np
import pyarrow as pa

from fourier_beam.models.errors import UsageError

MAX_ROW_BYTES = 1 << 20
MAX_COLUMNS = 10_000
MAX_NESTING = 16

SCALAR_TYPES = {str, int, float, bool, NoneType}
_LIST_TYPES = (list, tuple, set, np.ndarray)
_TOO_LARGE = f"over the limit of {MAX_COLUMNS} fields or {MAX_NESTING} levels"


class UnreadableError(UsageError):
    """A fault of an input as a whole. The caller that knows the input's name adds it."""


def is_flat(record: Mapping[Any, Any]) -> bool:
    """Whether a record has only scalars, and no more of them than the limit."""
    return len(record) <= MAX_COLUMNS and SCALAR_TYPES.issuperset(map(type, record.values()))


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


def table_of(records: Sequence[Mapping[str, Any]]) -> pa.Table:
    """A column for every field that any of these flat records has."""
    names: dict[str, Any] = {}  # Its keys are a set that keeps its order.
    for record in records:
        names.update(record)
    if not names:
        return pa.table({"": pa.nulls(len(records))})  # A table with no column would have no rows.
    return pa.table(
        {_text(name): column_of([record.get(name) for record in records]) for name in names}
    )


def column_of(values: list[Any]) -> pa.Array:
    """Values of mixed types become text, which every reader of cells understands.

    If any value is a list, all become lists of text.
    """
    types = set(map(type, values)) - {NoneType}
    have_one_type = len(types) <= 1 or types == {int, float}
    if have_one_type and types <= SCALAR_TYPES:
        try:
            return pa.array(values)
        except (pa.ArrowInvalid, OverflowError, UnicodeError):
            pass  # A number is too large, or a text is not valid Unicode.
    if any(issubclass(kind, _LIST_TYPES) for kind in types):
        lists = [None if value is None else _texts(value) for value in values]
        return pa.array(lists, pa.list_(pa.string()))
    return pa.array([_text(value) for value in values], pa.string())


def _texts(value: Any) -> list[str | None]:
    if not isinstance(value, _LIST_TYPES):
        return [_text(value)]
    texts = [_text(item) for item in value]
    if isinstance(value, set):
        texts.sort(key=str)  # The order of a set differs from one process to the next.
    return texts


def _text(value: Any) -> str | None:
    """A value as valid UTF-8, or None for None and NaN."""
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return None
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    if isinstance(value, bool | np.bool_):
        return str(value).lower()
    return str(value).encode(errors="backslashreplace").decode()
