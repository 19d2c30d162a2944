"""Live jobs on a real Kafka broker."""

import time

import numpy as np
import pandas as pd
import pytest
from confluent_kafka import Producer, TopicPartition
from confluent_kafka.admin import NewPartitions

from benchmarks.broker import free_port
from benchmarks.commands import until
from benchmarks.kafka import PASSWORD, USER
from fourier_beam import Learner
from fourier_beam.models.cycles.durations import HOUR
from fourier_beam.operators.schemes import follow, open_subscription
from fourier_beam.operators.sources.live import partitions
from fourier_beam.operators.sources.live.parsing import MessageParser
from fourier_beam.operators.sources.live.source import Start
from fourier_beam.operators.sources.live.watermark import Timing
from tests.helpers import FLAGS, assert_same, events, learn, spec
from tests.live import Partitions, lines

FRAME = events(6000, days=40)[["id", "ts", "known", "shop", "x", "c", "y"]]
THIRD, HALF = (int(FRAME.ts.searchsorted(FRAME.ts[at].floor("h"))) for at in (2000, 3000))
IN_ORDER = ("--predict", "in-order")


def test_a_backlog_on_uneven_partitions_gives_the_file_s_predictions(start, kafka):
    """One partition has nearly all, one ends early, one starts late and one stays empty."""
    frame = events(60_000, days=40)[list(FRAME)].assign(padding="-" * 100)
    places = np.where(frame.id % 50, 0, np.where(frame.id < 20_000, 1, 2))
    topic, out = Partitions(kafka, 4), Partitions(kafka)
    topic.send(frame, places)
    job = start(topic, *IN_ORDER, "--output-topic", out.name, "--output-batch", 500)
    job.reaches("learned", frame.y.count()).stop()
    assert_same(job.predictions, learn(frame))
    assert sorted(row["id"] for row in out.rows()) == frame.id.tolist()
    assert topic.committed() == len(frame)


def test_a_resume_is_exact_and_a_rollback_replays_by_itself(start, kafka, tmp_path):
    """With no --id, only the offsets can tell what has been read."""
    topic, base = Partitions(kafka), [*FLAGS[:6], *FLAGS[8:], *IN_ORDER]
    topic.send(FRAME[:THIRD])
    job = start(topic, base=base).reaches("predicted", THIRD).stop()
    early = max(job.folder.glob("checkpoints/*.json"))
    back = start(topic, "--init-from", early, base=base, output=tmp_path / "back")
    topic.send(FRAME[THIRD:HALF])
    back.reaches("predicted", HALF - THIRD).stop()
    job = start(topic, "--resume", base=base).reaches("predicted", HALF).stop()
    for path in sorted(job.folder.glob("checkpoints/*.json"))[-2:]:
        path.write_text("{")
    topic.send(FRAME[HALF:])
    job = start(topic, "--resume", base=base).says("is damaged")
    job.reaches("predicted", len(FRAME)).stop()
    expected = learn(FRAME, id=None)
    assert sorted(job.predictions.prediction) == sorted(expected.prediction)
    assert sorted(back.predictions.prediction) == sorted(expected.prediction[THIRD:HALF])
    assert (job.summary["redelivered"], job.counts["skipped"], job.counts["late"]) == (0, 0, 0)


def test_time_passes_an_idle_partition_and_a_new_one_is_found(start, kafka):
    topic = Partitions(kafka, 2)
    topic.send(FRAME[:HALF], 0)
    job = start(topic, *IN_ORDER, "--idle-timeout", "1h").reaches("predicted", HALF - 20)
    kafka.admin.create_partitions([NewPartitions(topic.topic, 3)])[topic.topic].result()
    until(lambda: len(topic._producer.list_topics(topic.topic).topics[topic.topic].partitions) > 2)
    topic.send(FRAME[HALF:], 2)
    job.reaches("predicted", len(FRAME) - 20).stop()
    assert_same(job.predictions, learn(FRAME[: job.counts["predicted"]]))


def test_transactions_leave_gaps_and_an_aborted_one_is_not_learned(start, kafka):
    topic = Partitions(kafka, 2)
    (producer := Producer(topic.settings | {"transactional.id": topic.topic})).init_transactions()
    for rows, end in (
        (FRAME[:HALF], producer.commit_transaction),
        (FRAME, producer.abort_transaction),
    ):
        producer.begin_transaction()
        for index, line in enumerate(lines(rows)):
            producer.produce(topic.topic, line, partition=index % 2)
        producer.flush()
        end()
    topic._producer.produce(topic.topic, None)
    topic._producer.flush()
    job = start(topic, *IN_ORDER).reaches("predicted", HALF).stop()
    assert_same(job.predictions, learn(FRAME[:HALF]))
    assert job.rejected.source.item().startswith(f"{topic.name}/")


def test_feed_publishes_events_and_labels_that_a_job_joins(start, kafka, cli, tmp_path):
    FRAME.to_parquet(path := tmp_path / "events.parquet")
    names = [f"kafka://127.0.0.1:{kafka.port}/{tmp_path.name}-{own}" for own in "el"]
    feed = ["feed", "--input", path, "--time=ts", "--id=id", "--target=y", "--label-time=known"]
    status, _, err = cli(*feed, "--topic", names[0], "--label-topic", names[1], "--create")
    assert status == 0, err
    source = type("Source", (), {"subscription": names[0]})
    job = start(source, *IN_ORDER, "--label-input", names[1], "--label-time=known", "--key=shop")
    job.reaches("predicted", len(FRAME)).stop()
    expected = Learner(spec(label_time="known", key="shop")).learn(FRAME)
    assert_same(job.predictions, expected.assign(label=np.nan))


def test_offsets_that_retention_has_removed_are_named(start, kafka, tmp_path):
    topic = Partitions(kafka, 1)
    topic.send(FRAME[:THIRD])
    start(topic).reaches("predicted", THIRD).stop()
    topic.send(FRAME[THIRD:])
    for removal in kafka.admin.delete_records([TopicPartition(topic.topic, 0, HALF)]).values():
        removal.result()
    words = f"retention has removed offsets {THIRD:,} to {HALF - 1:,}"
    refused = start(topic, "--resume")
    assert (refused.wait(), words in refused.out.splitlines()[-1]) == (2, True)
    (config := tmp_path / "client.properties").write_text("auto.offset.reset = earliest")
    job = start(topic, "--resume", "--kafka-config", config).says(words)
    job.reaches("predicted", len(FRAME) - HALF + THIRD).stop()


LOGIN = "# Ours\nsecurity.protocol=SASL_PLAINTEXT\nsasl.mechanism=PLAIN\n"
JAAS = 'sasl.jaas.config=PlainLoginModule required \\\n  username="{}" \\\n  password="{}";\n'


@pytest.mark.parametrize("form", ["sasl.username={}\nsasl.password={}\n", JAAS])
def test_a_login_works_and_its_password_is_written_nowhere(start, kafka, tmp_path, form):
    topic, out = Partitions(kafka), Partitions(kafka)
    topic.send(FRAME[:THIRD])
    for own in (topic, out):
        own.subscription = own.name.replace(str(kafka.port), str(kafka.login_port))
    (config := tmp_path / "client.properties").write_text(LOGIN + form.format(USER, PASSWORD))
    job = start(topic, "--kafka-config", config, "--output-topic", out.subscription)
    job.reaches("predicted", THIRD).stop()
    assert len(out.rows()) == THIRD
    written = b"".join(path.read_bytes() for path in job.folder.rglob("*") if path.is_file())
    assert PASSWORD.encode() not in written + job.out.encode()


@pytest.mark.parametrize(
    ("address", "text", "status", "words"),
    [
        ("{port}/none", "", 2, "does not exist; create it"),
        ("{login}/t", LOGIN + JAAS.format(USER, "hunter2"), 2, "refuses the login"),
        ("{login}/t", "", 1, "give --kafka-config"),
        ("{closed}/t", "", 1, "does not answer"),
        ("{port}/t", "sasl.password=hunter2\nsasl.pasword=x", 2, "sasl.pasword"),
        ("{port}/t", "a=b\nhunter2", 2, "line 2 of"),
        ("{port}", "", 2, "kafka://HOST:PORT/TOPIC"),
        ("hunter2@127.0.0.1:{port}/t", "", 2, "a login goes in --kafka-config"),
    ],
)
def test_what_cannot_work_is_one_line(cli, kafka, tmp_path, address, text, status, words):
    (config := tmp_path / "client.properties").write_text(text)
    name = address.format(port=kafka.port, login=kafka.login_port, closed=free_port())
    paths = ["--input", f"kafka://127.0.0.1:{name}", "--output", tmp_path / "out"]
    found, _, err = cli("run", *paths, *FLAGS, "--kafka-config", config)
    assert (found, err.count("\n"), words in err, "hunter2" in err) == (status, 1, True, False), err


def test_a_topic_that_is_deleted_ends_the_job_and_a_new_one_is_read_from_its_start(start, kafka):
    topic = Partitions(kafka)
    topic.send(FRAME[:THIRD])
    job = start(topic, *IN_ORDER).reaches("predicted", THIRD)
    kafka.admin.delete_topics([topic.topic])[topic.topic].result()
    time.sleep(1)
    (topic := Partitions(kafka, name=topic.topic)).send(FRAME[THIRD:])
    assert (job.wait(), "made anew" in job.out) == (2, True), job.out
    job = start(topic, *IN_ORDER, "--resume").reaches("predicted", len(FRAME)).stop()
    pd.testing.assert_series_equal(job.predictions.prediction, learn(FRAME).prediction)


def test_a_partition_that_runs_ahead_is_paused_and_none_of_it_is_lost(kafka, monkeypatch):
    monkeypatch.setattr(partitions, "AHEAD_ROWS", 1000)
    frame, topic = events(60_000)[list(FRAME)].assign(padding="-" * 200), Partitions(kafka, 2)
    topic.send(frame, (frame.id >= 30_000) * 1)
    subscription, parser = (
        open_subscription(topic.name, False),
        MessageParser(spec(), "", HOUR, False),
    )
    mark, ids, waiting, paused = (
        follow(subscription, spec(), Timing(0, HOUR, HOUR), Start({})),
        [],
        0,
        False,
    )
    while len(ids) < len(frame):
        before, pull = mark.time, subscription.pull()
        if rows := mark.hear([pull], parser.parse(pull.messages)).events:
            assert rows.time.min() >= before
            ids += rows.id_hash.tolist()
            waiting = max(waiting, (np.array(ids) >= 30_000).sum() * (29_000 not in ids))
        subscription.pause(mark.ahead)
        paused |= bool(mark.ahead)
    subscription.close()
    assert (sorted(ids) == frame.id.tolist(), paused, waiting < 12_000) == (True, True, True)
