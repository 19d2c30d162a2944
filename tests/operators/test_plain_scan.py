"""Compiled code reads Python's own objects, and must agree with Python and with Arrow."""

import enum
import json
import math
import sys
from collections import OrderedDict
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyarrow as pa
from hypothesis import given
from hypothesis import strategies as st

from fourier_beam.operators.events import plain_scan, tokens
from fourier_beam.operators.events.plain_scan import scan_dicts, scan_values

integers = st.integers(-(2**63), 2**63 - 1) | st.sampled_from([0, 10, -100, 2**63 - 1, -(2**63)])
scalars = st.one_of(st.none(), st.booleans(), integers, st.floats(), st.text("aZ 0.\0é\t"))


@given(st.lists(scalars))
def test_a_value_has_the_number_and_the_hash_that_its_kind_promises(values):
    for value, kind, number, value_hash in zip(values, *scan_values(values), strict=True):
        assert bool(kind & plain_scan.WITH_NUMBER) == (type(value) is not str)
        if kind & plain_scan.WITH_NUMBER:
            np.testing.assert_equal(number, math.nan if value is None else float(value))
        if kind & plain_scan.WITH_HASH:
            text = "" if kind == plain_scan.MISSING else str(value)
            padded = pa.array([f" {text} "])  # So that it takes the long way.
            assert value_hash == tokens.value_hashes(padded, missing=())[0]


def test_only_exact_types_are_read():
    level = enum.IntEnum("Level", "LOW").LOW
    others = [np.str_("a"), np.float64(1), level, 2**63, b"a", ("a",), OrderedDict()]
    assert set(scan_values(others).kinds.tolist()) == {plain_scan.OTHER}
    assert scan_values(["Ab", 7, "\ud800", [], {}]).kinds.tolist() == [
        plain_scan.PLAIN_TEXT,
        plain_scan.INTEGER,
        plain_scan.OTHER_TEXT,
        plain_scan.LIST,
        plain_scan.DICT,
    ]


def test_fields_are_found_in_any_order_and_by_equal_names():
    names = ("one", "two")
    rows = [{"one": 1, "two": 2}, json.loads('{"two": 4, "one": 3}'), {"two": 5}, {}]
    cells = scan_dicts(rows, names)
    np.testing.assert_equal(cells.numbers, [[1, 3, np.nan, np.nan], [2, 4, 5, np.nan]])
    assert cells.kinds[0, 2] == plain_scan.ABSENT
    for misfit in ({"one": 1, "two": 2, "three": 3}, {1: 1}, OrderedDict(one=1), None):
        assert scan_dicts([*rows, misfit], names) is None


def test_no_reference_is_gained_or_lost():
    row = json.loads('{"text": "été", "number": 1234.5, "count": 123456}')
    watched = [row, *row, *row.values()]
    before = list(map(sys.getrefcount, watched))
    scan_dicts([row] * 100, tuple(reversed(row)))
    assert list(map(sys.getrefcount, watched)) == before


def test_no_other_thread_changes_a_dict_while_it_is_read():
    row = {"count": 0}

    def scan_often():
        return [scan_dicts([row] * 50_000, ("count",)).numbers for _ in range(5)]

    with ThreadPoolExecutor(1) as pool:
        scans = pool.submit(scan_often)
        while not scans.done():
            row["count"] += 1
    assert all(np.ptp(numbers) == 0 for numbers in scans.result())
