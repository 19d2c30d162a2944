"""`run --runner DirectRunner`: a cluster's graph, in this process."""

import apache_beam as beam
import pandas as pd
import pytest

from tests.helpers import FLAGS, assert_same, events, learn, split
from tests.live import Partitions, Topic

FRAME = events(1500)[["id", "ts", "known", "shop", "x", "c", "y"]]
DIRECT = ("--runner", "DirectRunner")
KEYED = ("--key", "shop", "--shards", 2)


@pytest.fixture
def pipelines(monkeypatch):
    """The labels of the steps of each pipeline that is run."""
    labels = []
    run = beam.Pipeline.run

    def noted(pipeline, *arguments, **keywords):
        labels.append(set(pipeline.applied_labels))
        return run(pipeline, *arguments, **keywords)

    monkeypatch.setattr(beam.Pipeline, "run", noted)
    return labels


def test_files_go_through_beam_and_give_the_loops_outputs(run, pipelines, tmp_path):
    clicks, labels = split(FRAME)
    labels.to_parquet(tmp_path / "labels.parquet")
    flags = [*KEYED, "--label-input", tmp_path / "labels.parquet"]
    in_loop = run(clicks, *flags)
    assert not pipelines
    in_beam = run(clicks, *flags, *DIRECT)
    assert {"Backfill", "Write"} <= pipelines[0]
    assert_same(in_beam.predictions, in_loop.predictions)
    pd.testing.assert_frame_equal(in_beam.metrics, in_loop.metrics)
    assert in_beam.summary == in_loop.summary
    assert {p.name for p in in_beam.folder.iterdir()} == {p.name for p in in_loop.folder.iterdir()}


def test_a_setting_that_needs_the_loop_gets_it_and_is_named(run, pipelines):
    found = run(FRAME, *DIRECT, "--checkpoint-interval", "1s")
    assert "uses the plain loop: a pipeline on files has no --checkpoint-interval" in found.err
    assert not pipelines
    assert_same(found.predictions, learn(FRAME))


@pytest.mark.parametrize("source", ["pubsub", "kafka"])
def test_a_live_job_stops_at_sigterm_with_a_checkpoint_and_goes_on(start, broker, request, source):
    topic = Topic() if source == "pubsub" else Partitions(request.getfixturevalue("kafka"))
    flags = [*DIRECT, *KEYED, "--predict", "in-order"]
    first = FRAME[FRAME.ts < "2024-03-10"]
    topic.send(first)
    job = start(topic, *flags, port=broker.kind).reaches("learned", first.y.count()).stop()
    assert "plain loop" not in job.out
    assert (job.folder / "_writers").exists()  # Only a pipeline leaves these notes.
    assert job.counts["predicted"] == len(first)
    topic.send(FRAME[len(first) :])
    job = start(topic, *flags, "--resume", port=broker.kind)
    job.reaches("learned", FRAME.y.count()).stop()
    assert_same(job.predictions, learn(FRAME, key="shop", shards=2))
    assert job.summary["skipped"] == job.progress("redelivered") == 0
    assert (job.folder / "report.html").exists()
    if source == "kafka":
        assert topic.committed() == len(FRAME)
    else:
        topic.outlast_leases()
        assert topic.pull() == []


def test_the_bundle_based_runner_is_refused_in_one_line(broker, cli, tmp_path):
    paths = ["--input", Topic().subscription, "--output", tmp_path / "out"]
    status, _, err = cli("run", *paths, *FLAGS, "--runner", "BundleBasedDirectRunner")
    assert (status, len(err.splitlines())) == (2, 1)
    assert "give --runner DirectRunner, or none" in err
