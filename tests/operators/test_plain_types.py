"""Arrow's rarer types, against the plain ones that hold the same values."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from fourier_beam.operators.events.cells import as_text
from fourier_beam.operators.events.plain_types import with_plain_types

ROWS = 12


def texts(rng):
    return pa.array(rng.choice(["a", "longer than a view holds", "", None], ROWS), pa.string())


def nulls(rng):
    return pa.array(rng.random(ROWS) < 0.2)


def runs(plain, packed, rng):
    lengths = rng.integers(1, 4, ROWS)
    rows = np.repeat(np.arange(ROWS), lengths)
    encoded = pa.RunEndEncodedArray.from_arrays(np.cumsum(lengths), packed)
    return plain.take(rows).slice(1, ROWS), encoded.slice(1, ROWS)


def dictionary(plain, packed, rng):
    indices = pa.array(rng.integers(0, ROWS, ROWS), mask=rng.random(ROWS) < 0.2)
    return plain.take(indices), pa.DictionaryArray.from_arrays(indices, packed)


def lists(plain, packed, rng):
    offsets = np.sort(rng.integers(0, ROWS, ROWS + 1))
    mask = nulls(rng)
    return [pa.ListArray.from_arrays(offsets, items, mask=mask) for items in (plain, packed)]


def views_of_lists(plain, packed, rng):
    """They overlap, and are in no order."""
    starts = rng.integers(0, ROWS - 3, ROWS)
    sizes = rng.integers(0, 4, ROWS)
    mask = nulls(rng)
    rows = np.concatenate(list(map(np.arange, starts, starts + sizes)))
    offsets = np.concatenate([[0], np.cumsum(sizes)])
    kind = pa.ListViewArray if rng.random() < 0.5 else pa.LargeListViewArray
    return (
        pa.ListArray.from_arrays(offsets, plain.take(rows), mask=mask),
        kind.from_arrays(starts, sizes, packed, mask=mask),
    )


def structs(plain, packed, rng):
    mask = nulls(rng)
    return [pa.StructArray.from_arrays([child], ["f"], mask=mask) for child in (plain, packed)]


def maps(plain, packed, rng):
    offsets = np.sort(rng.integers(0, ROWS, ROWS + 1))
    mask = nulls(rng)
    keys = list(map(str, range(ROWS)))
    return (
        pa.MapArray.from_arrays(offsets, keys, plain, mask=mask),
        pa.MapArray.from_arrays(offsets, pa.array(keys, pa.string_view()), packed, mask=mask),
    )


def extension(plain, packed, _):
    kind = pa.opaque(packed.type, "name", "vendor")
    return plain, pa.ExtensionArray.from_storage(kind, packed)


@pytest.mark.parametrize("seed", range(5))
def test_nested_in_any_way_they_keep_their_values(seed):
    rng = np.random.default_rng(seed)
    for _ in range(60):
        plain = texts(rng)
        packed = plain.cast(pa.string_view())
        if rng.random() < 0.5:  # Arrow supports few dictionaries of nested types.
            plain, packed = dictionary(plain, packed, rng)
        for wrap in rng.choice([runs, lists, views_of_lists, structs, maps], 3):
            plain, packed = wrap(plain, packed, rng)
        if rng.random() < 0.2:
            plain, packed = extension(plain, packed, rng)
        cut = rng.integers(ROWS)
        found = with_plain_types(pa.table({"c": pa.chunked_array([packed[:cut], packed[cut:]])}))
        found.validate(full=True)
        backwards = np.arange(ROWS)[::-1]  # Arrow can take no rows of a packed type.
        expected = with_plain_types(pa.table({"c": plain}))
        assert found.take(backwards).to_pylist() == expected.take(backwards).to_pylist()
        no_chunks = pa.table({"c": pa.chunked_array([], packed.type)})
        assert with_plain_types(no_chunks).schema == found.schema


def test_a_union_with_views_becomes_the_text_that_any_union_is_read_as():
    def union(text):
        children = [pa.array(["a", "b", None], text), pa.array([1, 2, 3])]
        return pa.UnionArray.from_sparse(pa.array([0, 1, 0], pa.int8()), children)

    found = with_plain_types(pa.table({"c": union(pa.string_view())}))
    assert found["c"].to_pylist() == as_text(union(pa.string())).to_pylist() == ['"a"', "2", None]


@pytest.mark.parametrize("wrap", [runs, dictionary, structs])
def test_periods_become_their_starts(wrap):
    months = pd.Series(pd.period_range("2024-01", periods=ROWS, freq="M"))
    starts = pa.array(months.dt.to_timestamp())
    plain, packed = wrap(starts, pa.array(months), np.random.default_rng(0))
    expected = with_plain_types(pa.table({"c": plain}))
    assert with_plain_types(pa.table({"c": packed})) == expected
