"""A live job loses nothing, whatever fails."""

import random
import resource
import time
from concurrent.futures import ThreadPoolExecutor

import pandas as pd
import pytest

from benchmarks.broker import free_port, running_broker
from benchmarks.broker.relay import Relay
from benchmarks.commands import until
from fourier_beam import Learner
from fourier_beam.pipelines.output import Output
from tests.helpers import FLAGS, assert_same, events, learn, spec, split
from tests.live import Topic

FRAME = events(2000)[["id", "ts", "known", "shop", "x", "c", "y"]]
HALF = int(FRAME.ts.searchsorted(FRAME.ts[1000].floor("h")))
IN_ORDER = ("--predict", "in-order")


def assert_whole(job):
    job.reaches("learned", FRAME.y.count()).stop()
    assert_same(job.predictions, learn(FRAME))
    assert (job.counts["events"], job.counts["learned"]) == (len(FRAME), FRAME.y.count())


def fill_the_disk(job):
    resource.prlimit(job.process.pid, resource.RLIMIT_FSIZE, (10_000, 10_000))


def wait_for_a_part(job, publishing):
    """A part is written before the checkpoint that covers it, so a kill may fall between them."""
    folder = job.folder / "predictions"
    before = set(folder.glob("*"))
    while set(folder.glob("*")) <= before and not publishing.done():
        time.sleep(0.001)  # Polls closely, since that gap is a few milliseconds.


@pytest.mark.parametrize(("kills", "mode"), [(5, "on-arrival"), (4, "in-order")])
def test_after_kills_every_event_was_predicted_once_and_learned_once(start, kills, mode):
    frame = events(8000, days=40)[list(FRAME)]
    clicks, known = split(frame)
    topic, labels, out = Topic(1), Topic(1), Topic()
    flags = [
        "--resume",
        "--key",
        "shop",
        "--shards",
        2,
        "--model",
        "fmlp",
        "--predict",
        mode,
        "--label-input",
        labels.subscription,
        "--label-time",
        "known",
        "--output-topic",
        out.name,
        "--output-batch",
        100,
        "--checkpoint-interval",
        "0.2s",
    ]
    days = list(pd.date_range(frame.ts[0].floor("D"), periods=41))

    def publish(day):
        topic.send(clicks[clicks.ts.dt.floor("D") == day])
        topic.publish([f"broken on {day}".encode()])
        labels.send(known[known.known.dt.floor("D") == day], rows=10)

    def publish_four_days(job):
        """A day for each checkpoint, so that messages are on their way when the job is killed."""
        for _ in range(4):
            before = job.progress("checkpoints")
            publish(days.pop(0))
            until(lambda n=before: job.progress("checkpoints") > n or job.process.poll())

    # How many checkpoints each life makes, at least. The progress counts both shards'.
    lifetimes = random.Random(kills).sample([0, 1, 1, 2, 3], kills)
    for life, checkpoints in enumerate(lifetimes):
        job = start(topic, *flags).says("listening")
        learned = job.progress("learned")
        last_checkpoint = job.progress("checkpoints") + 2 * checkpoints
        with ThreadPoolExecutor(1) as pool:
            publishing = pool.submit(publish_four_days, job)
            if checkpoints:
                job.reaches("checkpoints", last_checkpoint)
            if life == 2:  # One kill comes after time has moved.
                job.reaches("learned", learned + 1)
            if life % 2:
                wait_for_a_part(job, publishing)
            job.kill()
            publishing.result()
    for day in days:
        publish(day)
    plain = Learner(spec(key="shop", shards=2, model="fmlp", label_time="known"))
    expected = plain.learn(frame).assign(label=float("nan"))
    due = known[known.known < frame.ts.max().floor("h") + pd.Timedelta("1h")]
    job = start(topic, *flags).reaches("predicted", len(frame)).reaches("learned", len(due)).stop()
    assert job.predictions.id.tolist() == frame.id.tolist()
    assert job.labels.id.tolist() == due.id.tolist()
    assert job.counts == {
        "events": 8041,
        "predicted": 8000,
        "learned": len(due),
        "skipped": 0,
        "rejected": 41,
        "late": 0,
    }
    assert len(job.rejected) == job.rejected.raw.nunique() == 41
    assert job.summary["redelivered"] > 0
    assert {row["id"] for row in out.rows()} == set(frame.id)
    if mode == "in-order":
        assert_same(job.predictions, expected)
    after = frame[-1:].assign(id=-1, ts=frame.ts.max().floor("h") + pd.Timedelta("1h"))
    plain.learn(pd.concat([after.assign(shop=shop) for shop in frame.shop.unique()]))
    assert_same(Learner.load(job.folder).predict(clicks), plain.predict(clicks))


def test_a_truncated_newest_checkpoint_loses_nothing(start):
    topic = Topic()
    topic.send(FRAME[:HALF])
    job = start(topic, *IN_ORDER, "--idle-timeout", "1h").reaches("checkpoints", 2)
    topic.send(FRAME[HALF:-1])
    job.reaches("newest_event", FRAME.ts[HALF].value // 1000)  # Just one checkpoint covers these.
    # The next checkpoint fails, and as the job ends it acknowledges all that it takes to be safe.
    # That must not include what only one checkpoint covers.
    fill_the_disk(job)
    topic.send(FRAME[-1:])
    assert job.wait() == 1
    max(job.folder.glob("checkpoints/*.safetensors")).write_bytes(b"cut")
    job = start(topic, *IN_ORDER, "--resume").reaches("predicted", len(FRAME)).stop()
    max(job.folder.glob("checkpoints/*.json")).write_bytes(b"{")
    assert_whole(start(topic, *IN_ORDER, "--resume").says("is damaged").says("trained to"))
    for path in sorted(job.folder.glob("checkpoints/*.json"))[-2:]:
        path.write_bytes(b"{")
    refused = start(topic, *IN_ORDER, "--resume")
    assert refused.wait() == 2
    assert "the two newest checkpoints are damaged" in refused.out
    assert len(job.predictions) == len(FRAME)


def test_a_full_disk_is_a_clear_error_and_loses_nothing(start):
    topic = Topic()
    topic.send(FRAME[:HALF])
    job = start(topic, *IN_ORDER).reaches("learned", FRAME.y[:HALF].count())
    fill_the_disk(job)
    topic.send(FRAME[HALF:])
    assert job.wait() == 1
    assert job.out.endswith("File too large. Once that is mended, --resume goes on\n")
    assert_whole(start(topic, *IN_ORDER, "--resume"))


def test_the_job_outlives_an_outage_longer_than_its_leases(start, broker):
    topic, out, relay = Topic(), Topic(), Relay(broker.unkind)
    topic.send(FRAME[:HALF])
    job = start(topic, *IN_ORDER, "--output-topic", out.name, port=relay.port).says("listening")
    job.until(lambda: (job.folder / "predictions").exists())
    relay.cut()
    job.says("does not answer, retrying")
    topic.send(FRAME[HALF:])
    topic.outlast_leases()
    relay.up = True
    assert_whole(job.says("answers again"))
    assert {row["id"] for row in out.rows()} == set(FRAME.id)


def test_a_broker_that_comes_back_empty_is_a_clear_error_after_a_checkpoint(start):
    with running_broker() as ports:
        topic = Topic()
        topic.send(FRAME)
        job = start(topic, port=ports.unkind).reaches("predicted", len(FRAME))
    with running_broker(ports):
        assert job.wait() == 2
    assert job.out.endswith("does not exist; create it, as feed --create does\n")
    assert len(job.predictions) == len(FRAME)


def test_no_broker_is_a_clear_error(cli, tmp_path, monkeypatch):
    monkeypatch.setenv("PUBSUB_EMULATOR_HOST", f"127.0.0.1:{free_port()}")
    status, _, err = cli(
        "run", "--input", "projects/p/subscriptions/s", "--output", tmp_path, *FLAGS
    )
    assert (status, err.count("\n")) == (1, 1)
    assert "Pub/Sub at PUBSUB_EMULATOR_HOST=127.0.0.1" in err


def test_leases_are_extended_until_a_checkpoint_and_a_second_job_is_refused(start, broker):
    topic, flags = Topic(), ("--idle-timeout", "1h", "--id-type", "integer")
    job = start(topic, *IN_ORDER, *flags, port=broker.kind).says("trained to")
    second = start(topic, *IN_ORDER, "--resume")
    topic.send(FRAME)
    assert second.wait() == 2
    assert "another job is writing" in second.out
    job.reaches("checkpoints", 3).stop()
    assert job.summary["redelivered"] == 0
    assert job.summary["predicted"] + job.summary["held"] == len(FRAME)
    new = start(topic, *IN_ORDER, "--init-from", job.folder, output=job.folder.with_name("new"))
    topic.send(FRAME[:1].assign(id=-1, ts=FRAME.ts.max() + pd.Timedelta("1D")))
    new.reaches("predicted", job.summary["held"] + 1).stop()
    assert_same(pd.concat([job.predictions, new.predictions[:-1]]), learn(FRAME))
    assert_whole(start(topic, *IN_ORDER, "--resume"))


def test_a_job_that_is_stopped_before_any_message_ends_cleanly(start):
    topic = Topic()
    assert "stopped before learning began" in start(topic).says("listening").stop().out
    assert start(topic, "--id-type", "text").says("trained to").stop().counts["events"] == 0


def test_a_checkpoint_that_a_job_fell_back_to_has_no_fallback_of_its_own(start):
    """The damaged one had let all of its messages be acknowledged."""
    (topic := Topic()).send(FRAME[:HALF])
    job = start(topic, *IN_ORDER).reaches("learned", FRAME.y[:HALF].count()).stop()
    max(job.folder.glob("checkpoints/*.json")).write_bytes(b"{")
    Output(str(job.folder)).claim(Learner.load(job.folder).spec, "", live=True)
    max(job.folder.glob("checkpoints/*.json")).write_bytes(b"{")
    refused = start(topic, *IN_ORDER, "--resume")
    assert (refused.wait(), "were acknowledged" in refused.out) == (2, True)
