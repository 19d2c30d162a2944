"""Categories as hashes."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fourier_beam.models.features.hashing import combine
from fourier_beam.operators.events import cells, tokens
from fourier_beam.operators.events.hashing import hash_text, hash_texts

CELLS = st.none() | st.text("aZ03.:- \t\nÉİ\u00a0", max_size=6) | st.text(max_size=4)


def the_general_way(texts):
    canonical = cells.canonical(pc.utf8_trim_whitespace(texts))
    return combine(hash_text("c"), hash_texts(canonical)).tolist()


@settings(max_examples=300)
@given(st.lists(CELLS, min_size=1, max_size=20))
def test_the_quick_way_for_plain_text_gives_the_hashes_of_the_general_way(values):
    texts = pa.array(values, pa.string())
    assert tokens.categories("c", texts, ()).hashes.tolist() == the_general_way(texts)


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int32", "uint32", "int64", "uint64"])
@given(data=st.data())
def test_an_integer_has_the_hash_of_its_digits(dtype, data):
    limits = np.iinfo(dtype)
    drawn = data.draw(st.lists(st.integers(int(limits.min), int(limits.max)), max_size=20))
    integers = pa.array([1, limits.min, limits.max, None, 0, *drawn], dtype)[1:]
    texts = integers.cast(pa.string())
    assert tokens.categories("c", integers, ()).hashes.tolist() == the_general_way(texts)


@given(st.lists(CELLS, min_size=1, max_size=8), st.booleans())
def test_a_dictionary_gives_the_tokens_of_its_values(values, has_null_in_dictionary):
    texts = pa.array([*values, "?", None] * 3, pa.string())
    encoded = texts.dictionary_encode("encode" if has_null_in_dictionary else "mask")
    expected = tokens.categories("c", texts[1:], ("?",)).hashes
    assert tokens.categories("c", encoded[1:], ("?",)).hashes.tolist() == expected.tolist()
