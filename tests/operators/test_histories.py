"""Whatever a runner does with a shard, each event is predicted once or rejected once."""

import gc
import json
import math
import weakref

import numpy as np
import pandas as pd
import pytest

from benchmarks import histories
from benchmarks.bundles import Trainer
from benchmarks.commands import until
from fourier_beam import Learner
from fourier_beam.models.cycles.durations import HOUR
from fourier_beam.operators import parcels
from fourier_beam.operators.events.messages import Message
from fourier_beam.operators.learning import memory
from fourier_beam.operators.sinks.files import FolderSink
from fourier_beam.operators.sinks.job_file import JOB_FILE
from fourier_beam.operators.sources.live.parsing import MessageParser
from fourier_beam.operators.transforms import state, trainer, worker_cache
from fourier_beam.operators.transforms.worker_cache import WorkerCache
from tests.helpers import Results, assert_same, events, spec
from tests.live import lines
from tests.operators.test_state import give, predictions

# A new key for every four events, and room for a few hundred keys.
MANY_KEYS = events(4000, days=1).assign(shop=lambda frame: frame.id // 4)
TIGHT = spec(key="shop", shards=2, max_memory="760MB", id_type="integer")


def arrivals(settings, frame):
    sent = zip(frame.id, lines(frame), strict=True)
    messages = [Message(str(name), line, 2**51) for name, line in sent]
    return MessageParser(settings, "events", HOUR, labels=False).parse(messages)


def ids_of_first_shard(frame):
    return arrivals(TIGHT, frame).events.in_shard(0, 2).id_hash.tolist()


def rejected_ids(reports):
    tables = [report.rejected for report in reports if report.rejected]
    return {json.loads(raw)["id"] for table in tables for raw in table["raw"].to_pylist()}


@pytest.fixture(autouse=True)
def worker(monkeypatch):
    monkeypatch.setattr(trainer, "residents", cache := WorkerCache())
    return cache


# Each is the first history of its job. Between them, the jobs have every trait and its opposite.
SEEDS = range(0, 48, 4)


@pytest.mark.parametrize("seed", SEEDS)
def test_a_simulated_history_changes_nothing(seed):
    assert histories.check(seed).total() > 0


def test_those_histories_have_every_kind_of_job():
    jobs = pd.DataFrame(map(histories.job_of, SEEDS))
    assert (jobs.nunique() >= 2).all()


def test_going_back_to_before_the_copy_of_a_resumed_model_was_whole(tmp_path, monkeypatch):
    monkeypatch.setattr(parcels, "PARCEL_BYTES", 20_000)
    monkeypatch.setattr(state, "BUNDLE_BYTES", 100_000)
    frame, settings = events(1200), spec(checkpoint_interval="0s", id_type="integer")
    learner = Learner(settings)
    learner.learn(frame[:200])
    learner.save(tmp_path)
    (tmp_path / JOB_FILE).write_text('{"owner": ""}')
    job = Trainer.of(settings, str(tmp_path), for_folder=True)

    def write(reports):
        sink = FolderSink(str(tmp_path), "")
        for report in reports:
            sink.write(report)
        sink.flush()
        return sum(bool(report.checkpoint) for report in reports)

    def give_until(end):
        starts = range(250, end, 50)
        return sum(write(give(job, settings, frame[start : start + 50])) for start in starts)

    write(job.take(arrivals(settings, frame[200:250])))
    assert not json.loads(job.cells.version.read())["has_copy"]
    early = job.committed()
    assert give_until(1000) > 10  # Enough for old checkpoints to be thinned out.
    job.go_back(early)
    give_until(1200)
    write(job.watermark(math.inf))
    assert_same(Results(tmp_path).predictions, learner.learn(frame[200:]))


@pytest.mark.parametrize("next_worker", ["alike", "larger"])
def test_an_event_that_was_rejected_for_room_is_not_predicted_after_a_replay(
    worker, monkeypatch, next_worker
):
    settings = TIGHT.replace(max_memory=None)
    monkeypatch.setattr(memory, "_allowed", lambda: 700_000_000)
    job = Trainer.of(settings)
    reports = job.take(arrivals(settings, MANY_KEYS[:8]))
    Trainer(job.dofn, number=1).take(arrivals(settings, MANY_KEYS[8:2000]))
    reports += job.take(arrivals(settings, MANY_KEYS[2000:]))
    worker.clear()
    if next_worker == "larger":
        monkeypatch.setattr(memory, "_allowed", lambda: 7_000_000_000)
    reports += job.watermark(math.inf)
    rejected, predicted = rejected_ids(reports), predictions(reports).id.tolist()
    assert rejected
    given = pd.concat([MANY_KEYS[:8], MANY_KEYS[2000:]])
    assert sorted([*rejected, *predicted]) == ids_of_first_shard(given)


def test_a_shard_that_has_left_takes_no_room_from_one_that_stays():
    job = Trainer.of(TIGHT, on_arrival=True)
    left = Trainer(job.dofn, number=1)
    assert rejected_ids(left.take(arrivals(TIGHT, MANY_KEYS[:3400])))
    reports = job.take(arrivals(TIGHT, MANY_KEYS[3400:]))
    assert not rejected_ids(reports)
    assert sorted(predictions(reports).id) == ids_of_first_shard(MANY_KEYS[3400:])


def test_a_shard_that_has_left_is_freed(monkeypatch):
    monkeypatch.setattr(worker_cache, "IDLE_SECONDS", 0.5)
    gc.disable()  # A worker's collector may not come round for hours.
    try:
        job = Trainer.of(spec())
        job.take(arrivals(spec(), events(9)))
        resident = job.dofn._resident(0, job.cells)
        job.dofn._keep(resident)
        arrays = weakref.ref(resident.shard.state)
        del resident
        assert arrays()
        until(lambda: arrays() is None, 30)
    finally:
        gc.enable()


def test_a_journal_is_replayed_under_the_settings_that_it_was_written_under(worker):
    """An update turns the guard off. The labels that it has withheld stay out of the model."""
    frame = events(20_000, days=8)
    frame["y"] = np.where(frame.ts.between("2024-03-10 12:00", "2024-03-10 15:00"), 1, frame.y)
    holding = spec(guard="hold", id_type="integer")
    updated = holding.replace(guard="warn")
    job = Trainer.of(holding)
    give(job, holding, frame[:100])
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(state.StoredShard, "_begin_copy", lambda *_: None)
        give(job, holding, frame[100:19_000])
    before = job.committed()
    expected = predictions(give(job, holding, frame[19_000:]))
    unguarded = Learner(updated).learn(frame).set_index("id").prediction[expected.id]
    assert not np.array_equal(expected.prediction, unguarded)
    job = Trainer.of(updated)
    job.go_back(before)
    assert_same(predictions(give(job, updated, frame[19_000:])), expected)


def test_a_value_is_out_of_the_cache_while_in_use_and_closed_once_it_is_idle(monkeypatch):
    monkeypatch.setattr(worker_cache, "IDLE_SECONDS", 0.3)
    closed = []
    cache = WorkerCache(closed.append)
    cache.put("idle", 1)
    cache.put("busy", 2)
    assert (cache.take("busy"), cache.take("busy")) == (2, None)
    until(lambda: closed, 30)
    assert (closed, cache.take("idle")) == ([1], None)
