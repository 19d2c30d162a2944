"""`fourier-beam run` on a subscription of Google's Pub/Sub test server."""

import json
import re
import signal

import pandas as pd
import pyarrow as pa
import pytest

from benchmarks.commands import until
from fourier_beam import Learner
from fourier_beam.operators.events import tables
from fourier_beam.operators.sources import pubsub
from tests.helpers import FLAGS, assert_same, events, learn, ordered, spec, split
from tests.live import Topic, lines

FRAME = events(3000)[["id", "ts", "known", "shop", "x", "c", "y"]]
IN_ORDER = ("--predict", "in-order")
KEYED = ("--key", "shop", "--shards", 2)


def at_an_hour(frame, row):
    """The first row of its micro-batch."""
    return int(frame.ts.searchsorted(frame.ts[row].floor("h")))


@pytest.mark.parametrize("server", ["kind", "unkind"])
def test_a_backlog_of_every_kind_of_message_trains_as_the_file_does(start, broker, server):
    topic = Topic()
    topic.send(FRAME[:2000])
    topic.send(FRAME[2000:2500], rows=200)
    topic.publish([json.dumps(json.loads(lines(FRAME[2500:2501])[0]), indent=2).encode()])
    topic.publish([tables.to_bytes(pa.Table.from_pandas(FRAME[2501:]))])
    job = start(topic, *IN_ORDER, *KEYED, port=getattr(broker, server))
    job.reaches("learned", FRAME.y.count()).stop(signal.SIGINT)
    assert_same(job.predictions, learn(FRAME, key="shop", shards=2))
    assert job.counts == {
        "events": 3000,
        "predicted": 3000,
        "learned": FRAME.y.count(),
        "skipped": 0,
        "rejected": 0,
        "late": 0,
    }
    assert job.metrics.query("model == 'default'").events.sum() == 3000
    assert "The cycle helps" in (job.folder / "report.html").read_text()
    topic.outlast_leases()
    assert len(topic.pull()) <= 5 * (server == "unkind")  # That one loses acknowledgements.


def test_on_arrival_each_event_is_published_by_the_newest_model_and_training_keeps_the_rules(start):
    topic, out, cut = Topic(), Topic(), at_an_hour(FRAME, 2900)
    job = start(topic, "--output-topic", out.name, "--keep", "c", "--output-batch", 7)
    topic.send(FRAME[:cut])
    job.reaches("learned", FRAME.y[:cut].count())
    assert {row["model_version"] for row in out.rows()} == {0}
    newest = Learner.load(job.folder).predict(FRAME[cut:])
    # The backlog goes on after its pause, and repeats itself.
    topic.send(pd.concat([FRAME[cut - 20 :], FRAME[cut:]]), rows=1000)
    job.reaches("learned", FRAME.y.count()).says("trained to").stop()
    found = job.predictions
    assert found.id.tolist() == list(range(3000))
    assert found.prediction[cut:].tolist() == newest.prediction.tolist()
    assert set(found.model_version[cut:]) == {
        FRAME[:cut].dropna(subset="y").ts.dt.floor("h").nunique()
    }
    assert (job.counts["skipped"], job.counts["late"]) == (20 + 3000 - cut, 0)
    sent = ordered(pd.DataFrame(out.rows()).assign(time=lambda f: pd.to_datetime(f.time)))
    pd.testing.assert_frame_equal(sent, found, check_exact=True, check_dtype=False)
    plain = Learner(spec())
    plain.learn(FRAME)
    assert job.summary["metrics"] == plain.summary()["metrics"]
    assert re.search(
        r"lag [\d.]+s, checkpoint age \d+s, join rate -, rejected 0, calibration", job.out
    )


def test_late_ancient_future_and_malformed_messages_are_each_accounted_for(start):
    topic, late = Topic(), FRAME[2990:2991]
    future = FRAME[:1].assign(id=-1, ts=pd.Timestamp("2099-01-01"))
    huge = json.dumps({"id": -3, "ts": "2024-03-05", "c": "x" * 2_000_000}).encode()
    bad = [
        b"{oops",
        b"[1]",
        b" ",
        b"\xff\xfe\x00",
        b"\xff\xff\xff\xffno",
        huge,
        b'{"id": -4}',
        *lines(future),
    ]
    topic.publish([*bad, huge.replace(b"-3", b"-5"), huge.replace(b"-3", b"-6")])
    topic.publish([tables.to_bytes(pa.table([[1], [2], [3]], ["id", "ts", "ts"]))])
    # The job has dealt with all of these before it sees a good event.
    job = start(topic, *IN_ORDER).reaches("rejected_in_input", 11)
    topic.send(FRAME.drop(index=2990))
    job.reaches("learned", FRAME.y.count() - 1)
    assert len(job.rejected) == 11
    topic.send(pd.concat([late, FRAME[:1].assign(id=-2)]), rows=2)
    job.reaches("learned", FRAME.y.count()).stop()
    found, rejected = job.predictions, job.rejected.set_index("reason")
    assert_same(found[~found.is_late], learn(FRAME.drop(index=2990)))
    assert found[found.is_late].id.tolist() == [2990]
    assert (
        rejected.raw["dated over --max-ahead 1h after it was published"]
        == lines(future)[0].decode()
    )
    assert huge.decode() in rejected.raw["longer than the limit of 1 MiB"].tolist()
    old = rejected.loc["older than --dedup-window, so it cannot be told from a repeat"]
    assert (json.loads(old.raw)["id"], old.row) == (-2, 2)
    assert old.source.startswith(topic.subscription + "/")
    assert job.counts["events"] == 3000 + 12


def test_without_ids_or_a_task_equal_rows_are_events_of_their_own(start):
    topic, frame = Topic(), pd.concat([FRAME[:300], FRAME[:300]]).drop(columns="id")
    topic.send(frame, rows=50)
    base = [word for word in FLAGS if word not in ("--id", "id", "--task", "binary")]
    job = start(topic, *IN_ORDER, base=base).reaches("learned", frame.y.count()).stop()
    assert "Inferred: --task binary" in job.out
    assert job.predictions.id.nunique() == 600
    assert sorted(job.predictions.prediction) == sorted(learn(frame, id=None).prediction)


def test_labels_from_a_second_subscription_give_the_model_of_label_time(start, cli, tmp_path):
    topic, labels = Topic(), Topic()
    FRAME.sample(frac=1, random_state=0).to_csv(path := tmp_path / "events.csv", index=False)
    status, out, _ = cli(
        "feed",
        "--input",
        path,
        "--time",
        "ts",
        "--topic",
        topic.name,
        "--batch",
        3,
        "--label-topic",
        labels.name,
        "--id",
        "id",
        "--target",
        "y",
        "--label-time",
        "known",
    )
    assert (status, out.split()[1::5]) == (0, ["3,000", f"{FRAME.y.count():,}"])
    job = start(topic, *IN_ORDER, *KEYED, "--label-input", labels.subscription)
    job.reaches("predicted", 3000).stop()
    expected = learn(FRAME, key="shop", shards=2, label_time="known")
    assert_same(job.predictions, expected.assign(label=float("nan")))
    known = FRAME[FRAME.known < FRAME.ts.max().floor("h") + pd.Timedelta("1h")].dropna(subset="y")
    assert (
        job.labels[["id", "key", "label"]].values.tolist()
        == known[["id", "shop", "y"]].values.tolist()
    )
    assert job.counts["learned"] == len(known)
    assert re.search(r"join rate [01]\.\d", job.out)


def test_a_stalled_label_topic_stops_time_and_makes_no_negative(start, cli, tmp_path):
    (frame, known), topic, labels = split(FRAME), Topic(), Topic()
    known, stall = known[known.y == 1], FRAME.ts[1500]
    more = ("--label-input", labels.subscription, "--label-time", "known", "--missing-label", 0)
    labels.send(known[known.known < stall])
    topic.send(frame)
    last_hour = known.known[known.known < stall].max().floor("h")
    ended = (FRAME.ts + pd.Timedelta("1D") < last_hour).sum()
    job = start(topic, *more).reaches("predicted", 3000).reaches("learned", ended)
    # The job has found the labels idle once it closes their last hour. It has also gone on from
    # there once it has checkpointed a later message.
    job.reaches("watermark", (last_hour + pd.Timedelta("1h")).value // 1000)
    topic.publish([b"broken"])
    job.reaches("rejected_in_input", 1)
    beside_the_job = json.loads(cli("compare", tmp_path / "live", tmp_path / "live", "--json")[1])
    assert (beside_the_job["events"], beside_the_job["waiting"]) == (ended, 3000 - ended)
    assert job.stop().counts["learned"] == ended
    labels.send(known[known.known >= stall])
    expected = Learner(spec(label_time="known", label_timeout="1d", missing_label=0))
    expected.learn(frame, known)
    job = start(topic, *more, "--resume").reaches("learned", expected.summary()["learned"]).stop()
    assert job.summary["metrics"]["mean_label"] == pytest.approx(FRAME.y.fillna(0).mean(), abs=0.01)
    assert job.summary["metrics"]["loss"] == pytest.approx(
        expected.summary()["metrics"]["loss"], rel=1e-3
    )


@pytest.mark.parametrize("labels", ["in rows", "in a file"])
def test_a_backfill_goes_live_from_its_checkpoint(start, run, tmp_path, labels):
    more = ("--label-time", "known", "--keep", "x,known")
    first, topic, known = run(FRAME[:1500], *KEYED, *more), Topic(), split(FRAME)[1]
    known.to_parquet(tmp_path / "labels.parquet")
    joined = ("--label-input", tmp_path / "labels.parquet") * (labels == "in a file")
    topic.send((FRAME.drop(columns="y") if joined else FRAME)[1450:])
    job = start(topic, "--resume", *IN_ORDER, *joined, base=(), output=first.folder)
    found = job.reaches("predicted", 3000).stop().predictions
    expected = learn(FRAME, key="shop", shards=2, label_time="known", keep="x,known")
    assert_same(found.drop(columns="label"), expected.drop(columns="label"))
    assert job.counts["skipped"] == 50


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--input", "projects/p/subscriptions/none"], "subscriptions/none does not exist"),
        (["--input", "projects/p/topics/t"], "or one projects/PROJECT/subscriptions/NAME"),
        (["--output-topic", "projects/p/topics/none"], "topics/none does not exist"),
        (["--output-topic", "t"], "is not a topic"),
        (["--allowed-lateness", "soon"], "is not a duration"),
        (["--label-timeout", "1h"], "give --label-input"),
    ],
)
def test_a_mistake_is_one_line(broker, cli, tmp_path, flags, message):
    source = [] if "--input" in flags else ["--input", Topic().subscription]
    status, _, err = cli("run", *source, "--output", tmp_path, *FLAGS, *flags)
    assert (status, err.count("\n")) == (2, 1)
    assert message in err


@pytest.mark.parametrize(
    ("setting", "words"),
    [
        ("dead_letter_policy", "--clear-dead-letter-policy"),
        ("enable_exactly_once_delivery", "--no-enable-exactly-once-delivery"),
        ("enable_message_ordering", "has message ordering"),
    ],
)
@pytest.mark.parametrize("runner", ["DirectRunner", "FlinkRunner"])
def test_a_subscription_that_cannot_work_is_refused(broker, cli, tmp_path, setting, words, runner):
    policy = {"dead_letter_topic": Topic().name, "max_delivery_attempts": 5}
    value = policy if "dead" in setting else True
    (topic := Topic(**{setting: value})).send(FRAME[:1])
    paths = ["--input", topic.subscription, "--output", tmp_path / "out"]
    status, _, err = cli("run", *paths, *FLAGS, "--runner", runner)
    assert (status, words in err, len(topic.pull())) == (2, True, 1)


def test_a_quiet_subscription_answers_at_once_and_one_that_is_left_lets_go(broker, monkeypatch):
    monkeypatch.setattr(pubsub, "_ABANDONED_SECONDS", 1.0)
    monkeypatch.setenv("PUBSUB_EMULATOR_HOST", f"127.0.0.1:{broker.unkind}")
    topic = Topic(deadline=600)
    subscription = pubsub.PubSubSubscription(topic.subscription, leased=False)
    assert subscription.pull().messages == []
    topic.send(FRAME[:50])
    until(lambda: len({sent.message_id for sent in topic.pull()}) == 50, seconds=60)
    subscription.close()


def test_a_live_job_needs_its_features_named(broker, cli, tmp_path):
    status, _, err = cli("run", "--input", Topic().subscription, "--output", tmp_path, *FLAGS[:-4])
    assert status == 2
    assert "cannot infer its features" in err


def test_on_a_cluster_our_reader_feeds_the_same_learner(start, cluster):
    topic, frame = Topic(), FRAME[:600]
    topic.send(frame, rows=10)
    more = ("--checkpoint-interval=0s", "--checkpointing_interval=1000", "--micro-batch=6h")
    job = start(topic, *IN_ORDER, *KEYED, "--id-type", "integer", *more, *cluster)
    assert_same(
        job.reaches("predicted", 600).predictions,
        learn(frame, key="shop", shards=2, micro_batch="6h"),
    )
