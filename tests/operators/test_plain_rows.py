"""A few dicts are scored without Arrow, and must get what a table of them would."""

import functools
import sys
import tempfile
from datetime import UTC, datetime, timedelta

import pyarrow as pa
import pyarrow.compute as pc
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fourier_beam import Learner, Scorer, UsageError
from fourier_beam.operators.events.plain_table import MOST_ROWS_ONE_BY_ONE
from fourier_beam.operators.events.wanted import wanted_by
from fourier_beam.operators.scoring.context import Context
from tests.helpers import TASKS, events, spec

pytestmark = pytest.mark.filterwarnings("ignore:.*null prediction")
CASES = {
    **TASKS,
    "no-id": {"id": None, "weight": "w", "label_delay": "2h", "keep": "shop"},
    "no-numbers": {"id": None, "numeric": (), "missing": "b,-9", "label_time": "known"},
    "keys-text": {"key": "shop", "text": "words", "timezone": "Asia/Kolkata", "id_type": "text"},
    "fmlp": {"model": "fmlp", "key": "shop", "keep": "kind"},
    "two-keys": {"id": None, "key": "shop,c", "categorical": "words"},
}


@functools.cache
def scorer(case):
    frame = events(500).assign(words=lambda frame: frame.c + " " + frame.shop)
    (learner := Learner(spec(**CASES[case]))).learn(frame)
    with tempfile.TemporaryDirectory() as folder:
        learner.save(folder)
        return Scorer.load(folder)


moments = st.integers(0, 10**13).map(lambda n: datetime(2024, 3, 1) + timedelta(microseconds=n))
times_in_text = st.one_of(
    moments.map(lambda time: time.isoformat()),
    moments.map(lambda time: f"{time:%Y-%m-%d %H:%M}+05:30"),
)
any_times = st.one_of(
    moments,
    times_in_text,
    moments.map(lambda time: time.replace(tzinfo=UTC).timestamp()),
    st.integers(1_710_000_000_000, 1_720_000_000_000),
)
words = st.sampled_from(["a", "B", " c", "d e", "", "3.0", "É", "north", "x,y", "1e+10", "\x1fa"])
words |= st.sampled_from(["ΟΔΟΣ", "İ", "\u2028é\x85", "1:30.00", "٣.0", "a\n1:30.0"])
words |= st.sampled_from(["d\u00a0e", "\u200ba", "3.0\u200e", "\u200d b"])
integers = st.integers(-9, 9) | st.sampled_from([2**53 + 1, -(2**63), 2**64 - 1])
values = st.one_of(words, words, st.none(), st.booleans(), integers, st.floats(-9, 9))


def rows(times):
    row = st.fixed_dictionaries(
        {"ts": times, "shop": st.sampled_from(["north", "south", "east", "new", 7])},
        optional={
            "id": st.integers(0, 5),
            "X": st.one_of(st.floats(-9, 9), st.integers(-9, 9), st.none(), st.just(float("nan"))),
            "c": values | st.lists(words, max_size=3),
            "words": words | st.none() | st.text("ab ,.N3", max_size=9) | st.text(max_size=6),
            "w": st.integers(0, 3),
            "y": st.sampled_from([0, 1, True, None]),
            "amount": st.floats(0, 200),
            "kind": st.sampled_from(["low", "mid"]),
            "other": values | st.fixed_dictionaries({"inner": words}),
        },
    )
    return st.lists(row, min_size=1, max_size=4)


def by_plain_path(case, some):
    """The predictions, or None if the rows are not plain."""
    model = scorer(case)
    return model._of_plain_rows(some, Context(model.spec, wanted_by(model.spec), None))


def by_table_path(case, some):
    return scorer(case).predict(tuple(some))  # Only a list is tried as plain rows.


@pytest.mark.parametrize("case", CASES)
def test_rows_get_the_numbers_of_the_batch_path(case):
    compared = []

    # With --missing, only a time in text is plain.
    @settings(max_examples=120)
    @given(rows(any_times) | rows(times_in_text))
    def check(some):
        plain = by_plain_path(case, some)
        try:
            expected = by_table_path(case, some)
        except UsageError:
            assert plain is None
            return
        assert scorer(case).predict(some) == expected
        if plain is not None:
            assert plain == expected
            compared.append(some)
            many = some * (MOST_ROWS_ONE_BY_ONE // len(some) + 1)
            assert by_plain_path(case, many)[: len(some)] == expected

    check()
    assert len(compared) >= 25


ROW = {"ts": "2024-03-20T08:00", "shop": "north", "c": "a", "x": 0.5, "words": "a north"}


def test_each_pair_of_keys_gets_its_own_model_on_the_plain_path():
    some = [ROW | {"shop": shop, "c": c} for shop in ("north", " east ", "", None) for c in "abc"]
    plain = by_plain_path("two-keys", some)
    assert plain == by_table_path("two-keys", some)
    assert [row["key"] for row in plain[::3]] == ["north,a", "east,a", ",a", ",a"]
    assert all(row["model_version"] > 0 for row in plain)
    assert len({row["prediction"] for row in plain}) == 9


PLAIN_KEYS = [None, "", " b ", "d e", "x,y", 'say "a"', "É", "a.b", "3.5", "12e45", 7, 2**70, True]
# Arrow writes a float by the other rows of its column, and it has its own idea of white space.
OTHER_KEYS = [3.0, float("nan"), "3.0", "1e+05", ["a"], "\ta", "a\u00a0", b"a"]


@pytest.mark.parametrize(("case", "column"), [("fmlp", "shop"), ("two-keys", "c")])
def test_a_key_is_plain_unless_its_spelling_depends_on_arrow(case, column):
    for value in PLAIN_KEYS:
        for some in ([ROW | {column: value}], [ROW, ROW | {column: value}]):
            assert by_plain_path(case, some) == by_table_path(case, some), value
    for value in OTHER_KEYS:
        assert by_plain_path(case, [ROW | {column: value}]) is None, value


def test_python_and_arrow_agree_on_what_is_white_space():
    """`Categories` trims with Python, and the parser with Arrow."""
    characters = [chr(code) for code in range(sys.maxunicode + 1) if not 0xD800 <= code < 0xE000]
    is_trimmed = pc.equal(pc.utf8_trim_whitespace(pa.array(characters)), "")
    assert pa.array(characters).filter(is_trimmed).to_pylist() == list(
        filter(str.isspace, characters)
    )


@pytest.mark.parametrize("count", [1, MOST_ROWS_ONE_BY_ONE + 1])
def test_a_lone_surrogate_is_read_as_in_a_table(count):
    for case, field in [("keys-text", "words"), ("binary", "c"), ("fmlp", "kind")]:
        some = [ROW | {field: "a \ud800"}] * count
        assert scorer(case).predict(some) == by_table_path(case, some)


def test_equal_rows_get_the_ids_of_a_table():
    some = [ROW | {"x": n % 7} for n in range(60)]
    plain = by_plain_path("no-id", some)
    assert plain == by_table_path("no-id", some)
    assert len({row["id"] for row in plain}) == 60


@pytest.mark.parametrize("case", ["binary", "no-numbers"])
def test_a_long_column_of_odd_texts_gets_the_tokens_of_a_table(case):
    """Arrow hashes those, beside the values that were hashed as they were scanned."""
    texts = [" A", "B ", "\u200bc", "3.0", "É", "d", "b", None, -9, ""]
    some = [ROW | {"c": text} for text in texts * 20]
    assert by_plain_path(case, some) == by_table_path(case, some)


@pytest.mark.parametrize("count", [1, MOST_ROWS_ONE_BY_ONE + 1, 100])
def test_accented_values_stay_plain(count):
    some = [ROW | {"c": f"Été {n}", "words": f"À {n}", "other": f"ß{n}"} for n in range(count)]
    for case in ("no-id", "keys-text"):
        assert by_plain_path(case, some) == by_table_path(case, some)
