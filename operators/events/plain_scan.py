"""One compiled pass over many of Python's values, which reads each as a number and as a category.

A value's role is not known here, so both readings are made where its kind has them.
"""

from collections.abc import Sequence
from types import NoneType
from typing import Any, NamedTuple

import numpy as np

from fourier_beam.models.runtime import python_objects as objects
from fourier_beam.models.runtime.jit import helper
from fourier_beam.operators.events import hashing

# The kinds of values. Each is a bit, so that their union says what a column has.
ABSENT = 1  # The dict lacks the field.
MISSING = 2  # None or NaN.
INTEGER = 4  # One that fits int64.
FLOAT_OR_BOOL = 8
PLAIN_TEXT = 16  # As `hashing.TextHashes` defines it.
OTHER_TEXT = 32
LIST = 64
DICT = 128
OTHER = 256  # Subclasses of those types too.

WITH_NUMBER = ABSENT | MISSING | INTEGER | FLOAT_OR_BOOL
WITH_HASH = ABSENT | MISSING | INTEGER | PLAIN_TEXT


class Cells(NamedTuple):
    """Each is [B] for one column, or [field, B] for several."""

    kinds: np.ndarray
    numbers: np.ndarray  # Of the kinds WITH_NUMBER. NaN is missing.
    hashes: np.ndarray  # Of the kinds WITH_HASH: the hash of the text in lower case.


class _Types(NamedTuple):
    """Their addresses differ from one process to the next, so compiled code is given them."""

    text: int = id(str)
    real: int = id(float)
    integer: int = id(int)
    truth: int = id(bool)
    none: int = id(NoneType)
    list: int = id(list)
    dict: int = id(dict)


_TYPES = _Types()


def scan_values(values: Sequence[Any]) -> Cells:
    held = tuple(values)  # No other thread can change this.
    return _scan_values(_TYPES, id(held), len(held))


def scan_dicts(rows: Sequence[Any], names: tuple[Any, ...]) -> Cells | None:
    """None unless each row is a dict, and has no field but these, whose names are texts."""
    if not set(map(type, names)) <= {str}:
        return None
    held = tuple(rows)
    places = {name: place for place, name in enumerate(names)}
    keys = np.array(list(map(id, names)), np.intp)
    cells, is_whole = _scan_dicts(_TYPES, id(held), len(held), keys, id(places))
    return cells if is_whole else None


@objects.holding_gil
def _scan_values(types: _Types, values: int, size: int) -> Cells:
    cells = Cells(np.empty(size, np.uint16), np.empty(size), np.empty(size, np.int64))
    for place in range(size):
        kind, number, value_hash = _read(types, objects.tuple_item(values, place))
        cells.kinds[place] = kind
        cells.numbers[place] = number
        cells.hashes[place] = value_hash
    return cells


@objects.holding_gil
def _scan_dicts(
    types: _Types, rows: int, size: int, keys: np.ndarray, places: int
) -> tuple[Cells, bool]:
    """`keys` has the names' addresses, and `places` is a dict from each name to its place."""
    shape = (len(keys), size)
    cells = Cells(
        kinds=np.full(shape, ABSENT, np.uint16),
        numbers=np.full(shape, np.nan),
        hashes=np.full(shape, hashing.hash_of_blank()),
    )
    for row in range(size):
        if not _scan_dict(types, objects.tuple_item(rows, row), keys, places, cells, row):
            return cells, False
    return cells, True


@helper
def _scan_dict(
    types: _Types, fields: int, keys: np.ndarray, places: int, cells: Cells, row: int
) -> bool:
    """Fill in one row of the cells. Returns whether all its fields had a place."""
    if objects.type_of(fields) != types.dict:
        return False
    place = 0
    cursor, key, value = objects.next_in_dict(fields, 0)
    while key != objects.NULL:
        # Rows that were made together have the very same keys, in the same order.
        if place == len(keys) or key != keys[place]:
            place = _place_of(types, key, places)
            if place < 0:
                return False
        kind, number, value_hash = _read(types, value)
        cells.kinds[place, row] = kind
        cells.numbers[place, row] = number
        cells.hashes[place, row] = value_hash
        place += 1
        cursor, key, value = objects.next_in_dict(fields, cursor)
    return True


@helper
def _place_of(types: _Types, key: int, places: int) -> int:
    """Or -1, if the key has none."""
    if objects.type_of(key) != types.text:
        return -1
    found = objects.dict_item(places, key)
    if found == objects.NULL:
        return -1
    place, _ = objects.integer_value(found)
    return place


@helper
def _read(types: _Types, value: int) -> tuple[int, float, int]:
    """The fields of `Cells`, for one value."""
    value_type = objects.type_of(value)
    blank = hashing.hash_of_blank()
    if value_type == types.text:
        data, size = objects.text_bytes(value)
        if size < 0:
            return OTHER_TEXT, np.nan, blank
        text_hash, is_plain = hashing.hash_of_lowered(data, size)
        return PLAIN_TEXT if is_plain else OTHER_TEXT, np.nan, text_hash
    if value_type == types.real:
        number = objects.float_value(value)
        return MISSING if np.isnan(number) else FLOAT_OR_BOOL, number, blank
    if value_type == types.none:
        return MISSING, np.nan, blank
    if value_type == types.integer:
        integer, fits = objects.integer_value(value)
        return INTEGER if fits else OTHER, float(integer), hashing.hash_of_integer(integer)
    if value_type == types.truth:
        integer, _ = objects.integer_value(value)
        return FLOAT_OR_BOOL, float(integer), blank
    if value_type == types.list:
        return LIST, np.nan, blank
    return DICT if value_type == types.dict else OTHER, np.nan, blank
