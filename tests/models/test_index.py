"""The hash table from values to entries."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fourier_beam.models.features.index import Index
from fourier_beam.models.state import Role, State

# As hashes, these crowd into a few neighbouring buckets, on both sides of the table's end.
CROWDED = np.array([high << 20 | low % 2**20 for high in range(1, 20) for low in (-2, -1, 0, 2)])
CHOICES = st.lists(st.integers(0, len(CROWDED) - 1), max_size=40)


@pytest.mark.parametrize("hashed", [True, False])
@settings(max_examples=100)
@given(st.lists(st.tuples(CHOICES, CHOICES), min_size=1, max_size=6))
def test_after_any_removals_each_value_that_is_left_has_its_own_entry(hashed, rounds):
    state = State()
    index = Index(state, "category", "values", hashed=hashed)
    state.declare("twice", "category", Role.STATISTIC, np.zeros((), np.int64))
    present = set()
    for to_add, to_drop in rounds:
        entries = index.add(CROWDED[to_add])
        state["twice"][entries] = 2 * CROWDED[to_add]
        index.remove(np.isin(state["values"], CROWDED[to_drop]))
        present = (present | set(to_add)) - set(to_drop)

        expected = np.where(np.isin(np.arange(len(CROWDED)), list(present)), 2 * CROWDED, 0)
        np.testing.assert_array_equal(state["twice"][index.find(CROWDED)], expected)
        assert state.sizes["category"] == 1 + len(present)
