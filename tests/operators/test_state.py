"""A shard in Beam's state: the size of its values, and the states of released versions.

A file in tests/frozen_states has the bytes of each cell, as its release wrote them with events held
and labels waiting, and the predictions that the same release went on to make. None may change.
"""

import io
import json
import math
import random
import time
import zipfile
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pytest

from benchmarks.bundles import Cell, Trainer
from benchmarks.commands import until
from fourier_beam import Learner, Spec
from fourier_beam.models.cycles.durations import HOUR, MINUTE
from fourier_beam.operators import parcels
from fourier_beam.operators.chunks import ChunkCoder
from fourier_beam.operators.events import tables
from fourier_beam.operators.events.messages import Message
from fourier_beam.operators.events.parser import Parser
from fourier_beam.operators.learning.bulletins import MILLISECOND, Bulletin
from fourier_beam.operators.learning.chunks import Arrivals
from fourier_beam.operators.learning.timekeeper import Sources
from fourier_beam.operators.sinks.files import FolderSink
from fourier_beam.operators.sinks.job_file import JOB_FILE
from fourier_beam.operators.sources.live.parsing import MessageParser
from fourier_beam.operators.transforms import state
from fourier_beam.operators.transforms.resident import Training
from fourier_beam.operators.transforms.state import CELLS, Cells
from fourier_beam.operators.transforms.trainer import StatefulTrainer, residents
from tests.helpers import Results, assert_same, events, learn, spec
from tests.live import lines

FROZEN = sorted((Path(__file__).parents[1] / "frozen_states").glob("*.zip"))


def predictions(reports):
    return pa.concat_tables(r.predictions for r in reports if r.predictions).to_pandas()


def give(trainer, settings, frame):
    """The newest micro-batch stays held."""
    parsed = Parser(settings).parse(pa.Table.from_pandas(frame)).events
    return trainer.take(Arrivals(parsed)) + trainer.watermark(parsed.batch_start[-1] / 1e6)


@pytest.fixture
def small_limits(monkeypatch):
    monkeypatch.setattr(parcels, "PARCEL_BYTES", 20_000)
    monkeypatch.setattr(state, "BUNDLE_BYTES", 100_000)
    monkeypatch.setattr(state, "JOURNAL_BYTES", (1, 500_000))


@pytest.mark.usefixtures("small_limits")
@pytest.mark.parametrize("seed", range(2))
def test_commits_stay_small_and_any_worker_can_take_over_at_any_bundle(seed, tmp_path):
    changes = {"key": "shop", "shards": 1, "label_delay": "2d", "micro_batch": "6h"}
    frame, settings, rng = events(6000, days=30), spec(**changes), random.Random(seed)
    (learner := Learner(settings)).learn(frame[:1000])
    learner.save(tmp_path)
    trainer, reports, sizes = Trainer.of(settings, str(tmp_path)), [], []
    for start in range(1000, 6000, 100):
        reports += give(trainer, settings, frame[start : start + 100])
        if rng.random() < 0.2:
            residents.clear()
        sizes.append(sum(len(data) for cell in trainer.cells for data in cell.stored))
    assert_same(predictions(reports + trainer.watermark(math.inf)), learner.learn(frame[1000:]))
    assert (
        max(len(data) for cell in trainer.cells for data in cell.stored) < 2 * parcels.PARCEL_BYTES
    )
    assert max(trainer.commits) < 350_000 < next(tmp_path.rglob("*.safetensors")).stat().st_size
    assert max(sizes[30:]) < 1.5 * max(sizes[:25])


def test_a_bundle_of_one_event_writes_the_same_however_large_the_model():
    written = []
    for categories in (6, 6000):
        frame, settings = events(12_000).assign(c=lambda f, n=categories: f.id % n), spec()
        trainer = Trainer.of(settings)
        give(trainer, settings, frame[:-2].assign(ts=frame.ts.dt.floor("3D")))
        give(trainer, settings, frame[-2:-1])
        trainer.commits.clear()
        give(trainer, settings, frame[-1:])
        written.append(sum(trainer.commits))
    assert written[1] < 1.1 * written[0] < 10_000


def test_rows_of_many_bundles_make_one_part_and_a_failed_bundle_loses_none(tmp_path):
    frame, settings = events(400), spec(checkpoint_interval="1h")
    (tmp_path / JOB_FILE).write_text('{"owner": ""}')
    trainer = Trainer.of(settings, on_arrival=True, for_folder=True)

    def write(reports):
        sink = FolderSink(str(tmp_path), "")
        for report in reports:
            sink.write(report)
        sink.flush()

    for start in range(0, 400, 20):
        write(give(trainer, settings, frame[start : start + 20]))
        if start == 200:
            committed = trainer.committed()
            write(trainer.real_time(time.time() + 3601))
            assert len(Results(tmp_path).predictions) == 220
            trainer.go_back(committed)
    write(trainer.real_time(time.time() + 3601))
    assert Results(tmp_path).predictions.id.tolist() == list(range(400))
    assert len(list(tmp_path.glob("predictions/*"))) == 1


def test_a_backlog_takes_one_timer_once_the_reader_has_said_how_far_it_has_come():
    frame, settings = events(300), spec()
    trainer = Trainer.of(settings, sources=Sources(("events",), has_others=False))
    trainer.take(Arrivals(Parser(settings).parse(pa.Table.from_pandas(frame)).events))
    reached = frame.ts[200].floor("h")
    micros = reached.value // 1000
    trainer.take(Arrivals(bulletin=Bulletin("events", "life", micros, micros + MILLISECOND)))
    trainer.commits.clear()
    assert trainer.watermark(reached.timestamp() - 1) == []
    assert len(predictions(trainer.watermark(reached.timestamp()))) == (frame.ts < reached).sum()
    assert len(trainer.commits) == 1


def test_what_was_learned_last_is_checkpointed_though_no_more_comes():
    frame, settings = events(90), spec(checkpoint_interval="1s")
    trainer = Trainer.of(settings, for_folder=True)
    for start, pause in ((0, 1.1), (30, 0), (60, 0)):
        give(trainer, settings, frame[start : start + 30])
        time.sleep(pause)
    assert any(
        report.checkpoint for report in until(lambda: trainer.real_time(time.time()) or None, 5)
    )


@pytest.mark.parametrize("idle_first", [False, True])
def test_a_replay_is_not_late_though_the_watermark_has_jumped_to_the_present(idle_first):
    frame, settings, now = events(600, days=3), spec(id_type="integer"), time.time()
    trainer, reports = Trainer.of(settings, sources=Sources(lateness=MINUTE)), []
    parser = MessageParser(settings, "events", HOUR, labels=False)
    for number, start in enumerate(range(0, 600, 50)):
        part = frame[start : start + 50]
        for few in (part[25:], part[:25]):
            sent = [
                Message(str(n), line, int(now * 1e6))
                for n, line in zip(few.id, lines(few), strict=True)
            ]
            reports += trainer.take(parser.parse(sent))
            reports += trainer.watermark(
                now if idle_first or number > 4 else part.ts.min().timestamp()
            )
        reports += trainer.real_time(math.inf)
    assert len(predictions(reports)) > 500
    assert_same(predictions(reports + trainer.watermark(math.inf)), learn(frame))


@pytest.mark.parametrize("path", FROZEN, ids=lambda path: path.stem)
def test_the_state_of_a_release_goes_on(path):
    with zipfile.ZipFile(path) as archive:
        files = {name: archive.read(name) for name in archive.namelist()}
    stored = ([v for n, v in files.items() if n.startswith(f"{kind.name}/")] for kind in CELLS)
    cells, settings = Cells(*map(Cell, CELLS, stored)), Spec(**json.loads(files["spec.json"]))
    rest, expected = (pd.read_parquet(io.BytesIO(files[n])) for n in ("rest", "predictions"))
    reports = []
    for part in (rest[:30], rest[30:]):
        trainer = Trainer(StatefulTrainer(Training(settings, None, None)), cells)
        reports += give(trainer, settings, part)
    found = predictions(reports + trainer.watermark(math.inf))
    pd.testing.assert_frame_equal(found, expected, rtol=1e-4)
    assert not cells.model.stored


def test_the_coders_of_running_jobs_keep_their_names_and_read_their_bytes():
    names = {
        f"{type(coder).__module__}.{type(coder).__name__}"
        for coder in (CELLS.parcels.coder, ChunkCoder())
    }
    assert names == {
        "fourier_beam.operators.state._DeferredCoder",
        "fourier_beam.operators.chunks.ChunkCoder",
    }
    parsed = Parser(spec()).parse(pa.Table.from_pandas(events(9))).events
    header = [{"labels": None, "sequence": 0, "frontier": -(2**62), "final": False}, ["events"]]
    released = parcels.pack([json.dumps(header).encode(), tables.to_bytes(parsed.table)])
    assert ChunkCoder().decode(released).events.id_hash.tolist() == list(range(9))
