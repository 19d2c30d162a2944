"""A user's own pipeline on a broker, on Prism and on Flink."""

import json
import math
from contextlib import contextmanager

import apache_beam as beam
import pandas as pd
import pyarrow.compute as pc
import pytest
from apache_beam.options.pipeline_options import PipelineOptions

from benchmarks import replay
from benchmarks.commands import until
from benchmarks.jobs import Servers, progress_in
from fourier_beam import CycleWindows, FourierLearn, Learner, ReadEvents, WriteResults
from fourier_beam.operators.sources.pubsub_leases import Leases
from fourier_beam.operators.transforms import reading
from tests.helpers import Results, assert_same, events, learn, spec, split
from tests.live import Partitions, Topic
from tests.operators.collect import Collected
from tests.servers.fixtures import need

FRAME = events(1200, days=4)[["id", "ts", "known", "shop", "x", "c", "y"]]
KEYED = {"key": "shop", "shards": 2}


def read(source, settings, **arguments):
    return ReadEvents(source.subscription, settings, idle_timeout="1s", **arguments)


@contextmanager
def running(pipeline):
    result = pipeline.run()
    try:
        yield
    finally:
        result.cancel()
        with pytest.raises(RuntimeError, match="CANCELLED"):
            result.wait_until_finish()
        reading.readers.clear()  # As the end of a worker's process would.


def reach(folder, name, count):
    until(lambda: progress_in(folder, name) >= count)
    return Results(folder)


@pytest.fixture
def pipeline(prism):
    return beam.Pipeline(options=PipelineOptions(prism))


@pytest.fixture
def acknowledged(monkeypatch):
    """The ids of the messages that this process has acknowledged."""
    message_ids = set()
    acknowledge = Leases._acknowledge

    def noted(leases, ack_ids):
        acknowledge(leases, ack_ids)
        message_ids.update(ack_id.partition(":")[0] for ack_id in ack_ids)

    monkeypatch.setattr(Leases, "_acknowledge", noted)
    return message_ids


@pytest.mark.long
def test_the_example_is_killed_twice_and_gives_the_files_predictions_once(flights, tmp_path):
    """On Flink that takes minutes, so `make chaos` does it."""
    need("go")
    two_weeks = flights[flights.scheduled < "2013-01-15"]
    with Servers(tmp_path, "pubsub") as servers:
        replay.killed_twice(tmp_path, servers, two_weeks, replay.flags_of("prism"), rows=20)


def test_on_flink_a_replay_gives_the_files_predictions(broker, flink, tmp_path):
    topic = Topic()
    topic.send(FRAME, rows=20)
    pipeline = beam.Pipeline(options=PipelineOptions(flink))
    rows = pipeline | read(topic, spec()) | beam.Map(dict)
    rows | FourierLearn(spec(), resume=tmp_path) | WriteResults(tmp_path)
    with running(pipeline):
        found = reach(tmp_path, "learned", FRAME.y.count())
    assert_same(found.predictions, learn(FRAME))


def test_steps_may_drop_and_shuffle_events_and_then_every_message_is_acknowledged(
    broker, pipeline, tmp_path, acknowledged
):
    topic, out = Topic(), Topic()
    rows_per_message = 7
    broken = [b"{oops", json.dumps({"id": -1, "ts": "soon"}).encode()]
    topic.send(FRAME, rows=rows_per_message)
    topic.publish(broken)
    message_count = math.ceil(len(FRAME) / rows_per_message) + len(broken)
    settings = spec(**KEYED)
    result = (
        pipeline
        | read(topic, settings)
        | beam.Filter(lambda row: row["id"] % 3)
        | beam.Reshuffle()
        | FourierLearn(settings, resume=tmp_path / "out")
    )
    result | WriteResults(tmp_path / "out", topic=out.name, topic_batch=50)
    collected = Collected(tmp_path)
    in_windows = result.predictions | beam.WindowInto(CycleWindows(settings))
    collected("counts", in_windows | beam.WithKeys(0) | beam.combiners.Count.PerKey())

    kept = FRAME[FRAME.id % 3 > 0]
    closed = kept[kept.ts < kept.ts.max().floor("D")]
    with running(pipeline):
        found = reach(tmp_path / "out", "learned", kept.y.count())
        until(lambda: sum(n for (_, n), _ in collected.pairs("counts")) >= len(closed))
        until(lambda: len(acknowledged) == message_count)
    assert_same(found.predictions, learn(kept, **KEYED))
    assert len(found.rejected) == 2
    assert {row["id"] for row in out.rows()} == set(kept.id)
    counts = [count for (_, count), _ in sorted(collected.pairs("counts"), key=lambda p: p[1])]
    by_hour = closed.groupby(closed.ts.dt.floor("h")).size().tolist()
    assert counts[: len(by_hour)] == by_hour
    topic.outlast_leases()
    assert topic.pull() == []


def test_tables_from_kafka_and_a_second_launch_that_goes_on_from_the_offsets(
    kafka, prism, tmp_path
):
    topic = Partitions(kafka)
    out = tmp_path / "out"

    def launch():
        pipeline = beam.Pipeline(options=PipelineOptions([*prism, "--runtime_type_check"]))
        (
            pipeline
            | read(topic, spec(), batches=True)
            | beam.Map(lambda table: table.append_column("c", pc.utf8_lower(table["kind"])))
            | FourierLearn(spec(), resume=out, batches=True)
            | WriteResults(out)
        )
        return running(pipeline)

    sent = FRAME.assign(kind=FRAME.c.str.upper()).drop(columns="c")
    first = sent.ts < "2024-03-06"
    topic.send(sent[first])
    with launch():
        until(lambda: topic.committed() == first.sum())
    topic.send(sent[~first])
    (out / "heartbeat.json").unlink()  # Or the launch would wait to see it stop.
    with launch():
        found = reach(out, "learned", FRAME.y.count())
    assert_same(found.predictions, learn(FRAME))
    assert progress_in(out, "repeats") == progress_in(out, "redelivered") == 0


def test_labels_come_from_a_second_subscription(broker, pipeline, tmp_path):
    clicks, labels = split(FRAME)
    of_clicks, of_labels = Topic(), Topic()
    of_clicks.send(clicks, rows=20)
    of_labels.send(labels.sort_values("known"), rows=20)
    settings = spec(**KEYED, label_time="known", label_timeout="1d")
    known = pipeline | "Labels" >> read(of_labels, settings, labels=True)
    result = pipeline | read(of_clicks, settings) | FourierLearn(settings, labels=known)
    result | WriteResults(tmp_path / "out")
    with running(pipeline):
        found = reach(tmp_path / "out", "predicted", len(FRAME))
    assert_same(found.predictions, Learner(settings).learn(clicks, labels))


def test_on_arrival_an_event_is_predicted_before_its_micro_batch_ends(broker, pipeline, tmp_path):
    topic, out = Topic(), Topic()
    topic.send(FRAME[:1].assign(ts=pd.Timestamp.now("UTC")))
    settings = spec(period="7d", micro_batch="1d")
    result = pipeline | read(topic, settings) | FourierLearn(settings, on_arrival=True)
    result | WriteResults(tmp_path / "out", topic=out.name)
    with running(pipeline):
        (row,) = until(out.rows)
    assert (row["id"], row["model_version"], row["is_late"]) == (0, 0, False)
