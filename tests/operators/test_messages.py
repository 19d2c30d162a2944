"""Whatever a message holds, each of its rows is used or rejected, and the others are untouched."""

import datetime
import decimal
import json

import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fourier_beam.models.cycles.durations import HOUR
from fourier_beam.operators.events import tables
from fourier_beam.operators.events.lines import read_lines
from fourier_beam.operators.events.messages import Message
from fourier_beam.operators.events.records import decode_record, table_of
from fourier_beam.operators.learning.chunks import Advance
from fourier_beam.operators.learning.driver import ShardDriver
from fourier_beam.operators.learning.shard import Shard
from fourier_beam.operators.sinks.encoding import json_lines
from fourier_beam.operators.sources.live.parsing import MessageParser
from tests.helpers import events, spec
from tests.live import lines

FRAME = events(200)[["id", "ts", "shop", "x", "c", "y"]]
SPEC = spec(key="shop", shards=1, keep="c,extra", id_type="integer", model="fmlp")
GOOD = b"\n".join(lines(FRAME))
ARROW = tables.to_bytes(pa.Table.from_pandas(FRAME[:3]))
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(st.characters(), max_size=5),
    lambda inner: (
        st.lists(inner, max_size=2) | st.dictionaries(st.text(max_size=2), inner, max_size=2)
    ),
    max_leaves=4,
)


def parse(*datas, labels=False):
    messages = [Message(str(n), data, 480_000 * HOUR) for n, data in enumerate(datas)]
    settings = SPEC.replace(label_timeout="1d") if labels else SPEC
    return MessageParser(settings, "s", HOUR, labels).parse(messages)


def assert_harmless(data):
    alone = parse(GOOD).events.table
    beside = parse(GOOD, data)
    good_events = beside.events[beside.events.message == alone["message"][0].as_py()].table
    assert repr(good_events.to_pylist()) == repr(alone.to_pylist())
    served, *_ = ShardDriver([Shard(SPEC)], on_arrival=True).run([beside, Advance(2**61)])
    assert all(json.loads(line) for line in json_lines(served.predictions).to_pylist())
    parse(GOOD, data, labels=True)
    return beside


@settings(max_examples=150)
@given(st.dictionaries(st.sampled_from([*FRAME, "extra", "TS", "X"]), VALUES, max_size=3))
def test_any_json_is_one_event_or_one_rejected_row(changes):
    chunk = assert_harmless(json.dumps(json.loads(lines(FRAME)[0]) | changes).encode())
    assert len(chunk.events) + len(chunk.rejected) == 201


@settings(max_examples=150)
@given(
    st.sampled_from([ARROW, lines(FRAME)[0]]), st.integers(0), st.binary(max_size=4), st.booleans()
)
def test_a_corrupted_message_harms_no_other(data, place, junk, cut):
    place %= len(data)
    assert_harmless(data[:place] + junk + (b"" if cut else data[place + len(junk) :]))


@pytest.mark.parametrize("name", list(FRAME))
@pytest.mark.parametrize(
    "odd",
    [
        pa.array([b"\xff"]),
        pa.array([decimal.Decimal("1.5")]),
        pa.array([datetime.timedelta(1)]),
        pa.array([2**62], pa.timestamp("s")),
        pa.array([[[1], [2]]]),
        pa.array([[("a", 1)]], pa.map_(pa.string(), pa.int8())),
        pa.array([2**64 - 1], pa.uint64()),
        pa.nulls(1),
        pa.array([0], pa.timestamp("s", "GMT+02:00")),
        pa.array([[2**42]], pa.list_(pa.timestamp("s"))),
    ],
    ids=lambda odd: str(odd.type),
)
def test_an_arrow_column_of_any_type_is_read_or_rejected(name, odd):
    table = tables.with_column(pa.Table.from_pandas(FRAME[:1]), name, odd)
    chunk = assert_harmless(tables.to_bytes(table))
    assert len(chunk.events) + len(chunk.rejected) == 201


def test_names_in_another_case_and_the_arrow_file_format_are_read():
    sink = pa.BufferOutputStream()
    table = pa.Table.from_pandas(FRAME[100:])
    with pa.ipc.new_file(sink, table.schema) as writer:
        writer.write_table(table)
    upper = FRAME[50:100].rename(columns=str.upper)
    chunk = parse(*lines(FRAME[:50]), *lines(upper), sink.getvalue().to_pybytes())
    assert sorted(chunk.events.table["content"].to_pylist()) == sorted(
        parse(GOOD).events.table["content"].to_pylist()
    )


def test_a_prediction_too_large_to_publish_is_rejected_beforehand():
    chunk = parse(tables.to_bytes(pa.Table.from_pandas(FRAME[:1].assign(extra="\x01" * 300_000))))
    assert "over the limit of 256 KiB" in chunk.rejected["reason"][0].as_py()


def test_a_message_that_claims_endless_rows_is_refused_at_once():
    data = tables.to_bytes(pa.table({"id": pa.nulls(10**7)}))
    assert "over the limit of 1,000,000 rows" in parse(data).rejected["reason"][0].as_py()


@given(st.integers(0, 199), st.sampled_from(["id", "x", "c", "new"]), VALUES)
def test_the_fast_reader_of_json_lines_agrees_with_the_plain_one(place, name, value):
    json_texts = lines(FRAME)
    json_texts[place] = json.dumps(json.loads(json_texts[place]) | {name: value}).encode()
    expected = table_of([decode_record(line) for line in json_texts])
    assert repr(read_lines(json_texts).table.to_pylist()) == repr(expected.to_pylist())
