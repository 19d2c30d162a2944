"""A row gives the same result whichever rows are parsed with it, and does not pay for them."""

import json
import tracemalloc

import pyarrow as pa
import pytest
from apache_beam.utils.timestamp import Timestamp
from hypothesis import example, given, settings
from hypothesis import strategies as st

from fourier_beam import Learner, Scorer
from fourier_beam.models.cycles.durations import HOUR
from fourier_beam.operators.events.messages import Message
from fourier_beam.operators.sources.live.parsing import MessageParser
from fourier_beam.operators.transforms.elements import ParseElements
from tests.helpers import assert_same, events, spec
from tests.live import lines

FRAME = events(300)[["id", "ts", "shop", "x", "c", "y"]].assign(note="on time")
ROWS = [json.loads(line) for line in lines(FRAME)]
SPECS = {
    "id": spec(key="shop", shards=1, text="note", keep="tag", id_type="text"),
    "whole id": spec(id_type="integer"),
    "no id": spec(id=None, text="note", keep="tag"),
}
NAMES = [*FRAME, "tag", "unused", "C", " c", "X", "TS", "Unused", "Shop"]
SCALARS = st.one_of(
    st.sampled_from([None, True, False, 0, 1, 0.0, 1.0, 2.5, 1e-7, 1e10, 1e22, 10**10, 2**60 + 1]),
    st.sampled_from(["", "1", "1.0", "a", "A ", "NA", "true", "2024-03-05", 1709600000.5, 2**64]),
    st.integers(),
    st.floats(),
)
VALUES = st.one_of(SCALARS, SCALARS, st.lists(SCALARS, max_size=2), st.just({"inner": 1}))


def is_echoed_otherwise(name, value):
    """The two exceptions that `records.column_of` names."""
    role = name.lower()
    if isinstance(value, list):
        return role == "tag"
    is_long_float = isinstance(value, float) and 1e10 <= abs(value) < 2**53 and value.is_integer()
    return is_long_float and role in ("tag", "note", "unused", "shop")


@st.composite
def batches(draw):
    """Rows that have changed, lost or respelt the same few fields, so that they disagree."""
    names = st.sampled_from(draw(st.lists(st.sampled_from(NAMES), min_size=1, max_size=2)))
    rows = []
    for row in ROWS[: draw(st.integers(2, 4))]:
        changes = draw(st.dictionaries(names, VALUES))
        changes = {n: value for n, value in changes.items() if not is_echoed_otherwise(n, value)}
        lost = {name.strip().lower() for name in changes} if draw(st.booleans()) else ()
        rows.append({name: value for name, value in row.items() if name not in lost} | changes)
    return rows


def with_own_fields(rows, count):
    return [row | {f"f{n}-{i}": i for i in range(count)} for n, row in enumerate(rows)]


def outcomes(chunks):
    """All that is known of each event and each rejected row, in no order."""
    found = []
    for chunk in chunks:
        if chunk.events:
            found += chunk.events.table.to_pylist()
        if chunk.rejected:
            found += chunk.rejected["reason"].to_pylist()
    return sorted(map(repr, found))


def as_messages(settings, rows, first=0):
    numbered = enumerate(rows, first)
    messages = [Message(str(n), json.dumps(row).encode(), 480_000 * HOUR) for n, row in numbered]
    return [MessageParser(settings, "s", HOUR, False).parse(messages)]


def as_elements(settings, rows, first=0):
    parser = ParseElements(settings, live=False)
    parser.start_bundle()
    outputs = [each for row in rows for each in parser.process(row, Timestamp(0))]
    keyed = [getattr(each, "value", each) for each in (*outputs, *parser.finish_bundle())]
    return [chunk for _, chunk in keyed]


@pytest.fixture(scope="module", params=SPECS)
def scorer(request, tmp_path_factory):
    learner = Learner(SPECS[request.param])
    learner.learn(FRAME.assign(tag="t"))
    learner.save(folder := tmp_path_factory.mktemp("model"))
    return Scorer.load(folder)


def spelt(row, name, spelling):
    return {spelling if each == name else each: value for each, value in row.items()}


@pytest.mark.parametrize("parse", [as_messages, as_elements])
@pytest.mark.parametrize("kind", SPECS)
@settings(max_examples=30)
@example(rows=[ROWS[0], spelt(ROWS[1], "c", "C"), ROWS[2] | {"C": "other"}])
@example(rows=[ROWS[0] | {"c": 1e-7}, ROWS[1] | {"c": 1e10}, ROWS[2]])
@example(rows=[ROWS[0] | {"id": 2**63 - 1}, ROWS[1] | {"id": 2**63}, ROWS[2] | {"id": "2"}])
@given(rows=batches())
def test_a_row_is_parsed_as_if_it_were_alone(parse, kind, rows):
    alone = [chunk for n, row in enumerate(rows) for chunk in parse(SPECS[kind], [row], first=n)]
    assert outcomes(parse(SPECS[kind], rows)) == outcomes(alone)


@settings(max_examples=60)
@example(rows=[ROWS[0], spelt(ROWS[1], "c", "C")])
@given(rows=batches())
def test_an_instance_is_answered_as_if_it_were_alone(scorer, rows):
    alone = [scorer.answer([row])[0] for row in rows]
    assert scorer.answer(rows) == alone


def test_dicts_and_files_that_mix_spellings_give_the_clean_predictions(run, tmp_path):
    mixed = [spelt(row, "c", "C") if row["id"] % 2 else row for row in ROWS]
    assert Learner(spec()).learn(mixed) == Learner(spec()).learn(ROWS)
    paths = {"mixed": tmp_path / "mixed.jsonl", "clean": tmp_path / "clean.jsonl"}
    paths["mixed"].write_text("\n".join(map(json.dumps, mixed)))
    paths["clean"].write_text("\n".join(map(json.dumps, ROWS)))
    assert_same(run(paths["mixed"]).predictions, run(paths["clean"]).predictions)


def test_wide_elements_are_parsed_in_smaller_tables():
    rows = [row | dict.fromkeys(map(str, range(2000)), 1) for row in ROWS]
    assert [len(chunk.events) for chunk in as_elements(spec(), rows)] == [200, 100]


def test_a_row_with_two_spellings_and_neither_exact_is_rejected_alone():
    ambiguous = spelt(ROWS[1], "c", "C") | {"c ": "other"}
    for parse in (as_messages, as_elements):
        reason, event = outcomes(parse(SPECS["id"], [ROWS[0], ambiguous]))
        assert "more than one field is named 'c'" in reason
        assert "'id': '0'" in event


def test_rare_fields_of_every_type_give_the_ids_that_they_give_alone(scorer):
    values = [1, 2**70, 2.5, 3.0, True, None, "", " É", ["a", 1, None], [], float("nan")]
    rows = [ROWS[n] | {f"Own {n}": values[n % len(values)], f"#{n}": "b"} for n in range(200)]
    alone = [scorer.predict((row,))[0]["id"] for row in rows[: len(values)]]
    assert [row["id"] for row in scorer.predict(tuple(rows))][: len(values)] == alone


def test_rare_fields_still_make_the_ids_and_are_shown_when_rejected(scorer):
    rows = with_own_fields(ROWS, count=2)
    assert scorer.answer(rows)[:5] == [scorer.answer([row])[0] for row in rows[:5]]
    rows[7]["x"] = "bad"
    (chunk,) = as_elements(scorer.spec, rows)
    shown = json.loads(chunk.rejected["raw"][0].as_py())
    assert shown == rows[7] | {"y": shown["y"]}


@pytest.mark.parametrize("door", ["messages", "elements", "requests"])
def test_fields_that_are_never_read_cost_in_proportion_to_their_number(scorer, door):
    """A column for each would be 2,000 × 2,000 cells, or 32 MB."""
    rows = with_own_fields([ROWS[0]] * 2000, count=1)
    rows[0] |= dict.fromkeys(map(str, range(2000)), 1)  # A sample of the lines has this one.
    parse = {"messages": as_messages, "elements": as_elements}.get(door)
    work = (lambda: parse(scorer.spec, rows)) if parse else (lambda: scorer.answer(rows))
    pool = pa.default_memory_pool()
    allocated_before = pool.total_bytes_allocated()
    tracemalloc.start()
    try:
        work()
        _, python_peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert python_peak + pool.total_bytes_allocated() - allocated_before < 16 << 20
