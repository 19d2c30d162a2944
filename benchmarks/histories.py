"""A simulated runner that does all that a real one may, and a check that nothing changes by it.

    python -m benchmarks.histories [--count 1000] [--seed 0]

It calls the trainer's DoFn with state as bytes, and writes a real output folder. At any moment it
may fail a bundle, go back to any committed state, move a shard to another worker, lose a worker or
fire a timer. Every event must then be predicted once or rejected once, with the bits of a run that
nothing disturbed. A seed gives the same history every time.
"""

import argparse
import functools
import itertools
import json
import math
import random
import tempfile
import time
import warnings
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple
from unittest import mock

import numpy as np
import pandas as pd
import pyarrow as pa
from apache_beam.utils.timestamp import Timestamp

from benchmarks.bundles import Committed, Trainer
from benchmarks.commands import row
from benchmarks.jobs import SETTINGS, clicks
from fourier_beam import Learner, Spec
from fourier_beam.models.cycles.durations import HOUR, SECOND
from fourier_beam.models.errors import log
from fourier_beam.operators import parcels
from fourier_beam.operators.events.messages import Message
from fourier_beam.operators.learning import memory, policy
from fourier_beam.operators.learning.bulletins import MILLISECOND, Bulletin
from fourier_beam.operators.learning.chunks import Arrivals, Report
from fourier_beam.operators.learning.shard import Shard
from fourier_beam.operators.learning.timekeeper import Sources
from fourier_beam.operators.sinks.encoding import json_lines
from fourier_beam.operators.sinks.fence import FencedError
from fourier_beam.operators.sinks.files import FolderSink
from fourier_beam.operators.sinks.job_file import JOB_FILE
from fourier_beam.operators.sources.live.parsing import MessageParser
from fourier_beam.operators.transforms import resident, state, trainer
from fourier_beam.operators.transforms.elements import ParseElements
from fourier_beam.operators.transforms.resident import Resident, Training
from fourier_beam.operators.transforms.routing import for_shards
from fourier_beam.operators.transforms.trainer import StatefulTrainer
from fourier_beam.operators.transforms.worker_cache import WorkerCache

_HISTORIES_TO_A_JOB = 4  # They share its undisturbed run.
_EVENTS_A_DAY, _DELIVERIES, _WORKERS = 120, 12, 3
_BAD_ID = 10**6


class Job(NamedTuple):
    """One kind of job, and its input."""

    shards: int
    model: str
    is_large: bool  # Whether a copy of a shard takes several bundles.
    resumes: bool
    is_tight: bool  # Whether it reaches --max-memory.
    on_arrival: bool
    joins: bool
    has_messages: bool  # As the command has. If not, it has a user's elements.
    has_reader: bool  # Ours, with its bulletins. If not, another source's watermark.

    @classmethod
    def of(cls, seed: int) -> "Job":
        rng = random.Random(seed)
        return cls(
            shards=rng.choice([1, 2, 3]),
            model=rng.choice(["default", "fmlp"]),
            is_large=rng.random() < 0.6,
            resumes=rng.random() < 0.6,
            is_tight=rng.random() < 0.4,
            on_arrival=rng.random() < 0.4,
            joins=rng.random() < 0.3,
            has_messages=rng.random() < 0.5,
            has_reader=rng.random() < 0.5,
        )

    @property
    def heeds_timing(self) -> bool:
        """Whether its results rightly depend on when the watermark's timers fire."""
        return self.on_arrival or self.is_tight

    def spec(self) -> Spec:
        settings: dict[str, Any] = SETTINGS | {"label_time": "known", "micro_batch": "3h"}
        settings |= {"label_timeout": "12h"} if self.joins else {}
        spec = Spec(**settings, key="shop", shards=self.shards, model=self.model, hidden=[4])
        if not self.is_tight:
            return spec
        # Room for about a third of the keys, after the tenth that is left for categories.
        key_bytes = memory.MODEL_COPIES * Shard(spec).state.entry_bytes("slot")
        limit = (memory.PROCESS_BYTES + (12 + 3 * self.shards) * key_bytes) / 0.9
        return spec.replace(max_memory=f"{limit / 1000:.0f}KB")

    def events(self, days: range) -> pd.DataFrame:
        shops = 30 if self.is_tight else 5
        return pd.concat([clicks(day, _EVENTS_A_DAY, shops) for day in days], ignore_index=True)


# What a shard is given: an element, or the runner's watermark in seconds.
Input = Arrivals | float


@functools.lru_cache(1)
def inputs(job: Job) -> list[list[Input]]:
    """By shard. Three days of events, out of order within each delivery, and some bad rows."""
    spec, frame = job.spec(), job.events(range(1, 4))
    found: list[list[Input]] = [[] for _ in range(job.shards)]
    edges = pd.date_range(frame.ts[0].floor("D"), periods=_DELIVERIES + 1, freq="6h")
    for number, (start, end) in enumerate(itertools.pairwise(edges), 1):
        events = frame[frame.ts.between(start, end, "left")].sample(frac=1, random_state=number)
        bad = events[:1].assign(id=_BAD_ID + number, x="many")
        chunks = [_parsed(job, pd.concat([events.astype({"x": str}), bad]), False)]
        if job.joins:
            labels = frame[frame.known.between(start, end, "left")][["id", "y", "known"]]
            chunks.append(_parsed(job, labels, True))
        micros = end.value // 1000
        watermark = micros + MILLISECOND
        if job.has_reader:
            bulletin = Bulletin("events", "life", micros, watermark, number, micros - SECOND)
            chunks.append(list(for_shards(spec, Arrivals(bulletin=bulletin))))
        for shard, chunk in (keyed for parts in chunks for keyed in parts):
            found[shard].append(chunk)
        for script in found:
            script.append(watermark / SECOND)
    return [[*script, math.inf] for script in found]


def _parsed(job: Job, frame: pd.DataFrame, of_labels: bool) -> list[tuple[int, Arrivals]]:
    spec, table = job.spec(), pa.Table.from_pandas(frame, preserve_index=False)
    if job.has_messages:
        lines = zip(frame.id, json_lines(table).to_pylist(), strict=True)
        messages = [Message(str(name), line, 2**51) for name, line in lines]
        parser = MessageParser(spec, f"labels: {of_labels}", HOUR, of_labels)
        return list(for_shards(spec, parser.parse(messages)))
    parse = ParseElements(spec, live=True, labels=of_labels)
    keyed = []
    for shard, chunk in parse.process(table, Timestamp(0)):
        if shard >= 0:
            keyed.append((shard, chunk))
        elif of_labels:  # In the place of the router.
            keyed += for_shards(spec, chunk)
    return keyed


class _Commit(NamedTuple):
    """A shard as the runner has committed it."""

    state: Committed
    position: int  # In its inputs.
    watermark: float
    predicted: tuple[int, ...]  # The ids that steps downstream were given.


@dataclass
class _Shard:
    trainer: Trainer
    inputs: list[Input]
    commits: list[_Commit]
    worker: int = 0
    # It went back to having no state after it had made checkpoints, and so resumed from those.
    began_again: bool = False

    @property
    def last(self) -> _Commit:
        return self.commits[-1]

    @property
    def has_due_timer(self) -> bool:
        return any(float(at) <= self.last.watermark for at in self.last.state.timers.values())

    @property
    def is_done(self) -> bool:
        return self.last.position == len(self.inputs) and not self.has_due_timer


@dataclass
class _Clock:
    """In the place of the module `time`."""

    now: float = 2e9

    def time(self) -> float:
        return self.now

    monotonic = time


@dataclass
class Simulation:
    job: Job
    folder: Path
    rng: random.Random
    clock: _Clock
    faults: Counter[str] = field(default_factory=Counter)

    def __post_init__(self) -> None:
        job = self.job
        sources = Sources(("events",), has_others=False) if job.has_reader else Sources()
        training = Training(
            job.spec(),
            cycles=None,
            resume=str(self.folder),
            on_arrival=job.on_arrival,
            sources=sources,
            for_folder=True,
            row_receipts=not job.has_messages,
        )
        dofn = StatefulTrainer(training, holds_output=True)
        self.workers = [WorkerCache[Resident]() for _ in range(_WORKERS)]
        self.shards = []
        for number, script in enumerate(inputs(job)):
            driven = Trainer(dofn, number=number)
            self.shards.append(_Shard(driven, script, [_Commit(driven.committed(), 0, 0.0, ())]))

    def run(self, faults: int) -> None:
        """Make so many faults, spread over the input."""
        rate = faults / sum(len(shard.inputs) for shard in self.shards)
        while busy := [shard for shard in self.shards if not shard.is_done]:
            if self.faults.total() < faults and self.rng.random() < min(rate, 0.5):
                self._make_fault(self.rng.choice(self.shards))
            else:
                self._go_on(self.rng.choice(busy), is_punctual=self.job.heeds_timing or not faults)

    def _make_fault(self, shard: _Shard) -> None:
        kind = self.rng.choice(
            ["failed bundle", "rollback", "moved shard", "lost worker", "timer", "pause"]
        )
        self.faults[kind] += 1
        if kind == "failed bundle" and not shard.is_done:
            self._go_on(shard, is_punctual=True, fails=True)
        elif kind == "rollback":
            recent = self.rng.random() < 0.5
            kept = self.rng.randint(
                max(len(shard.commits) - 5, 1) if recent else 1, len(shard.commits)
            )
            del shard.commits[kept:]
            shard.trainer.go_back(shard.last.state)
            shard.began_again |= not any(shard.last.state.cells)
        elif kind == "moved shard":
            shard.worker = self.rng.randrange(_WORKERS)
        elif kind == "lost worker":
            self.workers[shard.worker].clear()
        elif kind == "timer":
            self._bundle(shard, lambda: shard.trainer.fire_clock(math.inf), shard.last.position)
        elif kind == "pause":  # A checkpoint falls due.
            self.clock.now += 100

    def _go_on(self, shard: _Shard, is_punctual: bool, fails: bool = False) -> None:
        """With the next input, or with a timer that is due."""
        last = shard.last
        is_last = last.position == len(shard.inputs)
        if shard.has_due_timer and (is_punctual or is_last or self.rng.random() < 0.3):
            fire = functools.partial(shard.trainer.fire_timer, last.watermark)
            self._bundle(shard, fire, last.position, fails)
        elif isinstance(given := shard.inputs[last.position], Arrivals):
            self._bundle(shard, lambda: shard.trainer.take(given), last.position + 1, fails)
        else:
            shard.commits.append(last._replace(position=last.position + 1, watermark=given))

    def _bundle(
        self,
        shard: _Shard,
        call: Callable[[], list[Report] | None],
        position: int,
        fails: bool = False,
    ) -> None:
        """One that fails does so at any point of its writing, or after it."""
        with mock.patch.object(trainer, "residents", self.workers[shard.worker]):
            reports = call() or []
        written = reports[: self.rng.randint(0, len(reports))] if fails else reports
        sink = FolderSink(str(self.folder), "", queued=0)
        try:
            for report in written:
                sink.write(report)
            sink.flush()
        except FencedError:  # Another worker had the shard meanwhile.
            fails = True
        if fails:
            shard.trainer.go_back(shard.last.state)
            return
        tables = [report.predictions for report in reports if report.predictions]
        predicted = (*shard.last.predicted, *(n for t in tables for n in t["id"].to_pylist()))
        committed = shard.trainer.committed()
        shard.commits.append(_Commit(committed, position, shard.last.watermark, predicted))


class Outcome(NamedTuple):
    predictions: pd.DataFrame
    rejected: list[int]  # Ids.
    labels: list[int]
    scores: list[float]  # By the final model.
    learned: int


def _outcome(job: Job, folder: Path) -> Outcome:
    def read(name: str, column: str) -> pd.DataFrame:
        has_parts = any(folder.glob(f"{name}/*.parquet"))
        return pd.read_parquet(folder / name) if has_parts else pd.DataFrame({column: []})

    learner = Learner.load(folder)
    with warnings.catch_warnings(action="ignore"):  # Of keys that found no room.
        scores = learner.predict(job.events(range(4, 5))).prediction.fillna(-1)
    return Outcome(
        read("predictions", "id").sort_values("id", ignore_index=True),
        sorted(int(json.loads(raw)["id"]) for raw in read("rejected", "raw").raw),
        sorted(read("labels", "id").id),
        scores.tolist(),
        learner.summary()["learned"],
    )


@contextmanager
def _simulated(job: Job, seed: int, faults: int) -> Iterator[Simulation]:
    limits: list[tuple[Any, str, Any]] = [(state, "JOURNAL_BYTES", (1, 150_000))]
    if job.is_large:
        limits += [(parcels, "PARCEL_BYTES", 20_000), (state, "BUNDLE_BYTES", 30_000)]
    clock = _Clock()
    with ExitStack() as stack:
        for module, name, value in (*limits, (policy, "time", clock), (resident, "time", clock)):
            stack.enter_context(mock.patch.object(module, name, value))
        stack.enter_context(mock.patch("os.fsync"))  # No power is cut here.
        stack.enter_context(mock.patch.object(log, "disabled", True))
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        if job.resumes:
            _first_learner(job).save(folder)
        (folder / JOB_FILE).write_text('{"owner": ""}')
        simulation = Simulation(job, folder, random.Random(seed), clock)
        simulation.run(faults)
        yield simulation
        for worker in simulation.workers:
            worker.clear()


def _first_learner(job: Job) -> Learner:
    learner = Learner(job.spec().replace(max_memory=None))
    if job.resumes:
        first = job.events(range(1)).query("shop < 5")
        labels = first[first.known < first.ts.max().ceil("D")][["id", "y", "known"]]
        learner.learn(first, labels if job.joins else None)
    return learner


@functools.lru_cache(1)
def _undisturbed(job: Job) -> Outcome:
    """It is itself checked: each row is accounted for, and where it can, it equals a Learner."""
    with _simulated(job, 0, faults=0) as simulation:
        outcome = _outcome(job, simulation.folder)
    frame = job.events(range(1, 4))
    bad = range(_BAD_ID + 1, _BAD_ID + _DELIVERIES + 1)
    assert sorted([*outcome.predictions.id, *outcome.rejected]) == [*frame.id, *bad]
    assert (len(outcome.rejected) > len(bad)) == job.is_tight
    if not job.heeds_timing:
        labels = frame[frame.known < frame.ts.max().ceil("D")][["id", "y", "known"]]
        plain = _first_learner(job).learn(frame, labels if job.joins else None)
        assert np.array_equal(plain.sort_values("id").prediction, outcome.predictions.prediction)
    return outcome


def job_of(seed: int) -> Job:
    return Job.of(seed // _HISTORIES_TO_A_JOB)


def check(seed: int) -> Counter[str]:
    """Run one history. Returns its faults, or raises AssertionError."""
    job = job_of(seed)
    expected = _undisturbed(job)
    with _simulated(job, seed, faults=random.Random(seed).choice([6, 15, 30])) as simulation:
        found = _outcome(job, simulation.folder)
    pd.testing.assert_frame_equal(found.predictions, expected.predictions, check_exact=True)
    for name in Outcome._fields[1:]:
        assert getattr(found, name) == getattr(expected, name), (name, job)
    if not any(shard.began_again for shard in simulation.shards):
        downstream = [name for shard in simulation.shards for name in shard.last.predicted]
        assert sorted(downstream) == expected.predictions.id.tolist(), job
    return simulation.faults


def run(count: int, first_seed: int = 0) -> None:
    began = time.monotonic()
    faults = Counter[str]()
    for seed in range(first_seed, first_seed + count):
        try:
            faults += check(seed)
        except Exception as error:
            error.add_note(f"in the history of --seed {seed}")
            raise
    counts = ", ".join(f"{kind} {number:,}" for kind, number in sorted(faults.items()))
    row(
        f"{count:,} histories",
        faults.total(),
        counts,
        f"unchanged, {time.monotonic() - began:.0f} s",
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    run(arguments.count, arguments.seed)


if __name__ == "__main__":
    main()
