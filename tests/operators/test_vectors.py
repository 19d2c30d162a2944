"""Numeric columns that hold vectors, and columns that are wrongly given as categories."""

import json
from types import SimpleNamespace

import apache_beam as beam
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from apache_beam.options.pipeline_options import PipelineOptions
from apache_beam.utils.timestamp import Timestamp

from fourier_beam import FourierLearn, Learner, Scorer, UsageError
from fourier_beam.operators.events import records, tables
from fourier_beam.operators.events.lines import read_lines
from fourier_beam.operators.events.messages import Message
from fourier_beam.operators.events.parser import Parser
from fourier_beam.operators.events.wanted import wanted_by
from fourier_beam.operators.sources.live.parsing import MessageParser
from fourier_beam.operators.transforms.elements import ParseElements
from fourier_beam.pipelines.first_messages import settle
from tests.helpers import SETTINGS, assert_same, events, flags, spec
from tests.operators.collect import IN_PROCESS, Collected
from tests.pipelines.test_first_messages import ScriptedListener

TIME = "2024-03-04"
NAN = np.nan
LENGTH = 4
WITH_VECTOR = {"numeric": "x,v"}
ONE_CHECKPOINT = ("--checkpoint-cycles", "99")
BASE = [*flags(SETTINGS | WITH_VECTOR), *ONE_CHECKPOINT]
OTHER_LENGTH = "v is not a vector of length 2"
BAD_ITEM = "v has an item that is not a finite number"


def embedded(size=600, days=2):
    """The label follows one direction of the vector `v`. Its items are exact in float32."""
    rng = np.random.default_rng(3)
    values = rng.integers(-200, 200, (size, LENGTH)) / 64
    clicks = values @ [1, -1, 0.5, 0] + rng.logistic(size=size) > 0
    vectors = [None if row % 29 == 0 else vector for row, vector in enumerate(values.tolist())]
    return events(size, days)[["id", "ts", "x", "c"]].assign(v=vectors, y=clicks * 1)


def as_columns(frame):
    """The same numbers, in columns that sort into the vector's place."""
    values = np.array([vector or [NAN] * LENGTH for vector in frame.v])
    return frame.drop(columns="v").assign(**{f"v{n}": values[:, n] for n in range(LENGTH)})


def in_json(frame):
    return frame.assign(ts=frame.ts.astype(str), x=frame.x.fillna(0)).to_dict("records")


CELLS = [
    ([1.5, -2], [1.5, -2]),
    ("[1.5, -2]", [1.5, -2]),
    (" [ 1.5e0\n -2. ] ", [1.5, -2]),
    ("{1.5,-2}", [1.5, -2]),
    (np.array([1.5, -2], np.float32), [1.5, -2]),
    ([1.5, None], [1.5, NAN]),
    ("[nan, null]", [NAN, NAN]),
    ([-99, 3], [NAN, 3]),
    ([None, 1e-5], [NAN, np.float32(1e-5)]),
    ([2**60 + 1, NAN], [2.0**60, NAN]),
    (["1.5", True], [1.5, 1]),
    *((missing, [NAN, NAN]) for missing in (None, [], "", "[]", "NA", NAN, -99, [-99], [None])),
    *((cell, OTHER_LENGTH) for cell in ([1], [1, 2, 3], 5, "word", "[1, 2", "1,2", "[0,5; 0,2]")),
    *((cell, BAD_ITEM) for cell in ([1, "a"], [1, np.inf], [[1], [2]], "[1, 2 3]")),
]


def test_a_cell_is_read_alike_alone_and_among_any_others():
    parser = Parser(spec(numeric="v", vector_length={"v": 2}, missing="-99", decimal="comma"))
    rows = [{"id": n, "ts": TIME, "v": cell} for n, (cell, _) in enumerate(CELLS)]
    for group in [rows, *([row] for row in rows)]:
        ids = np.array([row["id"] for row in group])
        parsed, rejected = parser.parse(wanted_by(parser.spec).table_of(group), rows=ids)
        found = dict(zip(parsed.id_hash.tolist(), parsed.numeric.tolist(), strict=True))
        found |= {row["row"]: row["reason"] for row in rejected.to_pylist()}
        np.testing.assert_equal(found, {number: CELLS[number][1] for number in ids.tolist()})


@pytest.mark.parametrize("neighbours", [1, 99])  # Arrow reads many lines, and Python few.
def test_the_vectors_of_json_stay_numbers_and_are_read_as_their_text_is(neighbours):
    parser = Parser(spec(numeric="v", vector_length={"v": 2}, missing="-99"))

    def lines(*cells):
        rows = [{"id": n, "ts": TIME, "v": cell} for n, cell in enumerate(cells)]
        return [json.dumps(row, default=np.ndarray.tolist).encode() for row in rows]

    usual = [[0.1, 3]] * neighbours
    assert read_lines(lines(*usual), numeric={"v"}).table["v"].type == records.VECTOR_TYPE
    for cell, _ in CELLS:
        block = lines(*usual, cell)  # The last line is not in the sample that gives the types.
        as_numbers = parser.parse(read_lines(block, numeric={"v"}).table)
        as_text = parser.parse(read_lines(block).table)
        np.testing.assert_equal(as_numbers.events.numeric, as_text.events.numeric)
        np.testing.assert_equal(as_numbers.events.content, as_text.events.content)
        assert as_numbers.rejected["reason"] == as_text.rejected["reason"]


def test_a_vector_with_another_role_keeps_its_spelling():
    assert wanted_by(spec(numeric="X,v", keep="V")).numeric == {"x"}


@pytest.mark.parametrize("model", ["default", "kernel", "production"])
def test_a_vector_is_learned_as_its_numbers_are(model):
    frame = embedded(300)[:100]
    settings = {"model": model, "holidays": "US" if model == "default" else None}
    expected = Learner(spec(numeric="x,v0,v1,v2,v3", **settings)).learn(as_columns(frame))
    assert_same(Learner(spec(**WITH_VECTOR, **settings)).learn(frame), expected)


def test_every_form_of_input_gives_the_same_predictions(run, tmp_path, blank_reports):
    frame = embedded().assign(x=lambda frame: frame.x.fillna(0))
    expected = Learner(spec(**WITH_VECTOR)).learn(frame)
    arrays = frame.assign(v=[vector and np.array(vector, np.float32) for vector in frame.v])
    assert_same(Learner(spec(**WITH_VECTOR)).learn(arrays), expected)

    table = pa.table(frame)
    fixed = pa.array(frame.v, pa.list_(pa.float32(), LENGTH))
    pq.write_table(table, tmp_path / "lists.parquet")
    fixed_table = table.set_column(table.column_names.index("v"), "v", fixed)
    assert_same(Learner(spec(**WITH_VECTOR)).learn(fixed_table).to_pandas(), expected)
    frame.to_csv(tmp_path / "python.csv", index=False)
    arrays.to_csv(tmp_path / "numpy.csv", index=False)
    (tmp_path / "lines.jsonl").write_text("\n".join(map(json.dumps, in_json(frame))))
    for name in ("lists.parquet", "python.csv", "numpy.csv", "lines.jsonl"):
        results = run(tmp_path / name, base=BASE)
        assert "Inferred: --vector-length v=4" in results.out
        assert results.predictions.prediction.tolist() == expected.prediction.tolist(), name

    collected = Collected(tmp_path)
    with beam.Pipeline(options=PipelineOptions(IN_PROCESS)) as pipeline:
        learning = FourierLearn(spec(**WITH_VECTOR, vector_length={"v": LENGTH}))
        collected("predictions", (pipeline | beam.Create(in_json(frame)) | learning).predictions)
    predictions = collected.frame().sort_values("id")
    assert predictions.prediction.tolist() == expected.prediction.tolist()


def test_a_vector_is_one_feature_in_the_summary_and_for_the_guard(run):
    frame = embedded(6000, days=12)
    frame.loc[frame.ts > "2024-03-15 12:00", "v"] = None
    results = run(frame, base=BASE)
    assert (results.folder / "report.html").exists()
    summary = results.summary
    assert list(summary["feature_importance"]) in (["v", "x", "c"], ["v", "c", "x"])
    missing = [alarm["column"] for alarm in summary["alarms"] if alarm["kind"] == "missing"]
    assert missing == ["v"]


def test_a_stored_model_keeps_its_length(run, cli, tmp_path, blank_reports):
    frame = embedded()
    frame.at[500, "v"] = [1.0, 2.0]
    first = run(frame[:300], base=BASE)
    second = run(frame[300:], "--resume", base=BASE, output=first.folder)
    assert second.rejected.reason.tolist() == ["v is not a vector of length 4"]
    scorer = Scorer.load(second.folder)
    rows = frame[-60:]
    answers = [scorer.predict([row])[0]["prediction"] for row in in_json(rows)]
    expected = scorer.predict(rows.assign(x=rows.x.fillna(0))).prediction.tolist()
    assert answers == pytest.approx(expected, abs=1e-6)

    frame.to_parquet(path := tmp_path / "all.parquet")
    again = ["run", "--input", path, "--output", second.folder, "--resume"]
    status, _, err = cli(*again, "--vector-length", "v=2")
    assert status == 2
    assert "--vector-length was v=4, now v=2" in err


def test_init_from_adds_a_vector_and_moves_it(run, blank_reports):
    frame = embedded(900)
    first = run(frame[:300], "--label-delay", "5h", *ONE_CHECKPOINT)
    named = ["--add-numeric", "v"]
    second = run(frame[300:600], "--init-from", first.folder, *named, base=ONE_CHECKPOINT)
    assert second.summary["settings"]["vector_length"] == ["v=4"]
    went_on = run(frame[600:], "--init-from", second.folder, base=ONE_CHECKPOINT)
    named[1] = "a"  # The new column comes before the vector.
    moved = run(
        frame[600:].assign(a=1.0), "--init-from", second.folder, *named, base=ONE_CHECKPOINT
    )
    assert moved.predictions.prediction[0] == pytest.approx(went_on.predictions.prediction[0])
    dropped = run(frame[600:], "--init-from", second.folder, "--numeric", "x", base=ONE_CHECKPOINT)
    assert dropped.summary["settings"]["vector_length"] == []


def test_a_length_is_found_after_any_number_of_empty_rows(run, tmp_path, blank_reports):
    frame = embedded(200)
    frame[:100].assign(v=None).to_csv(tmp_path / "part-1.csv", index=False)
    empty = frame.assign(v=None).iloc[[100] * 40_000]  # More than a block.
    pd.concat([empty, frame[101:]]).to_csv(tmp_path / "part-2.csv", index=False)
    results = run(tmp_path / "part-*.csv", base=BASE)
    assert (results.summary["settings"]["vector_length"], results.counts["rejected"]) == (
        ["v=4"],
        0,
    )


def test_a_live_job_takes_the_length_from_its_first_messages():
    frame = embedded(30)
    open_spec = spec(**WITH_VECTOR, id_type="integer")
    listener = ScriptedListener(frame[:1], frame[1:])  # The first row has no vector.
    settled = settle(open_spec, listener)
    assert (settled.vectors, listener.listened) == ({"v": LENGTH}, 2)
    silent = ScriptedListener(frame[:0])
    assert (settle(open_spec, silent), silent.listened) == (open_spec, 5)
    assert settle(settled, ScriptedListener(frame, stopped_after=0), stored=settled) == settled

    messages = [Message(str(row["id"]), json.dumps(row).encode(), 0) for row in in_json(frame)]
    assert len(MessageParser(settled, "s", 2**62, labels=False).parse(messages).events) == 30
    rejected = MessageParser(open_spec, "s", 2**62, labels=False).parse(messages).rejected
    assert "give --vector-length" in rejected["reason"][0].as_py()


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ("v", "is not a column and its length"),
        ("v=0", "is not a column and its length"),
        ("v=2,V=3", "is given twice"),
        ("c=2", "is not among --numeric"),
        ("v=999999999", "over the limit of 2000, in which each number of a vector counts"),
    ],
)
def test_a_length_that_cannot_be_meant_is_refused(entry, message):
    with pytest.raises(UsageError, match=message):
        spec(**WITH_VECTOR, vector_length=entry)


@pytest.mark.parametrize(
    ("cell", "warning"),
    [
        ([0.25, 0.0, -1.5], "c holds vectors of numbers"),
        ("[0.25, 0.0, -1.5]", "c holds vectors of numbers"),
        ([{"sku": 1}, {"sku": 2}], "c holds lists of objects"),
        ([{"sku": 1}], "c holds lists of objects"),
        ('[{"sku": 1}]', "c holds lists of objects"),
        ([3, 17], None),
        (["v1.5", "red"], None),
        ("[deleted]", None),
    ],
)
def test_a_column_that_holds_no_categories_is_warned_of_from_every_source(caplog, cell, warning):
    rows = [{"id": n, "ts": TIME, "y": n % 2, "x": 1, "c": cell if n else None} for n in range(9)]
    Learner(spec()).learn(rows)
    Learner(spec()).learn(pa.Table.from_pylist(rows))
    parser = MessageParser(spec(), "s", 2**62, labels=False)
    for row in rows:
        parser.parse([Message(str(row["id"]), json.dumps(row).encode(), 0)])
    elements = ParseElements(spec(), live=False)
    elements.start_bundle()
    for row in rows:
        list(elements.process(row, Timestamp(0)))
        list(elements.finish_bundle())
    starts = [message.split(",")[0] for message in caplog.messages]
    assert starts == ([warning] * 4 if warning else [])


@pytest.mark.parametrize(
    "column",
    [
        pa.array(["1", "2"], pa.string_view()),
        pa.array([["1", "2"], ["3", "4"]], pa.list_(pa.string_view())),
        pa.array([[2**62, 1], [1, 2]], pa.list_(pa.timestamp("s"))),
        pa.RunEndEncodedArray.from_arrays([2], [1]),
    ],
    ids=lambda column: str(column.type),
)
def test_no_type_in_a_message_stops_the_look_at_its_columns(column):
    table = pa.table({"id": [1, 2], "ts": [TIME] * 2, "y": [0, 1], "x": column, "c": column})
    messages = [Message("", tables.to_bytes(table), 2 * 10**15)]
    listener = SimpleNamespace(ending=False, listened=0)

    def peek():
        listener.listened += 1
        return [messages]

    listener.peek = peek
    settled = settle(spec(id_type="integer"), listener)
    for settings in (settled, spec(numeric=(), categorical=(), cross="c:id")):
        chunk = MessageParser(settings, "s", 2**62, labels=False).parse(messages)
        assert len(chunk.events or ()) + len(chunk.rejected) == 2


def test_a_vector_is_never_inferred_to_be_a_category(run, tmp_path, blank_reports):
    embedded(200).to_csv(tmp_path / "in.csv", index=False)
    inferring = flags(SETTINGS | {"numeric": None, "categorical": None})
    results = run(tmp_path / "in.csv", *ONE_CHECKPOINT, base=inferring)
    assert "--numeric x --categorical c\n" in results.out
    assert "v is not used: it looks like a vector. To use it, name it in --numeric" in results.err
