"""Faults at random moments, and then a check that nothing was lost, repeated or changed.

    python -m benchmarks.chaos [--faults 300] [--seed 0] [--only kafka-flink]

Each job has two shards and joins labels. Its predictions and its final model must have the bits of
an undisturbed `Learner`. A full disk is a limit on the size of the process's files. Pub/Sub's test
server keeps nothing on disk, so it is cut off in the place of being killed.

It ends with the simulated runner of `histories.py`, and the example pipeline of `replay.py`.
"""

import argparse
import os
import random
import resource
import shutil
import tempfile
import time
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import pandas as pd
import psutil

from benchmarks import histories, replay
from benchmarks.commands import row, until
from benchmarks.jobs import DAY, SETTINGS, START, Job, Servers, clicks, flags, send
from benchmarks.runners import ENVIRONMENT
from fourier_beam import Learner, Spec

LEARNING: dict[str, Any] = SETTINGS | {
    "key": "shop",
    "shards": 2,
    "label_time": "known",
    "label_timeout": "12h",
}
_LIVE = ["--predict=in-order", "--idle-timeout=1s", "--checkpoint-interval=0.3s"]
_HERE = ("kill the job", "fill the disk", "damage a checkpoint")
_ON_FLINK = ("kill a task manager", "kill the workers", "pause the workers", "stop the broker")
# By name: the share of the faults, and their kinds. A fault on Flink takes ten times as long.
SET_UPS = {
    "files": (0.32, _HERE),
    "pubsub": (0.29, (*_HERE, "stop the broker")),
    "kafka": (0.33, (*_HERE, "stop the broker")),
    "pubsub-flink": (0.02, _ON_FLINK[:3]),
    "kafka-flink": (0.04, _ON_FLINK),
}


class Faults:
    def __init__(self, job: Job, servers: Servers, rng: random.Random) -> None:
        self._job, self._servers, self._rng, self._sound = job, servers, rng, 0
        self.made = Counter[str]()

    def make(self, kind: str) -> None:
        job, flink = self._job, self._servers.flink
        if kind == "stop the broker":
            self._stop_the_broker()
        elif flink and kind == "kill the workers":
            flink.kill_workers()
        elif flink:
            self._cut_off_workers(pause=kind == "pause the workers")
        else:
            assert job.process.poll() in (None, 0), job.out
            if kind == "fill the disk":
                with suppress(ProcessLookupError, psutil.Error, AssertionError):
                    size = self._rng.choice([0, 2_000, 50_000])
                    resource.prlimit(job.process.pid, resource.RLIMIT_FSIZE, (size, size))
                    until(lambda: job.process.poll() is not None, 3)
            job.kill()
            if kind == "damage a checkpoint" and not self._damage():
                kind = "kill the job"
            job.start()
        self.made[kind] += 1

    def _stop_the_broker(self) -> None:
        if kafka := self._servers.kafka:
            kafka.kill()
            kafka.start()
        elif relay := self._servers.relay:
            relay.cut()
            time.sleep(self._rng.uniform(0, 3))
            relay.up = True
        if self._job.process.poll() == 1 and not self._servers.flink:  # It was only starting.
            self._job.start()

    def _cut_off_workers(self, pause: bool) -> None:
        """Paused ones wake once their successors have written to the folder."""
        flink = self._servers.flink
        assert flink
        workers, before = flink.workers(), set(self._job.folder.glob("_writers/epoch-*"))
        for worker in workers * pause:
            with suppress(psutil.NoSuchProcess):
                worker.suspend()
        flink.replace_task_manager()
        with suppress(AssertionError):
            until(lambda: set(self._job.folder.glob("_writers/epoch-*")) - before, 30)
        for worker in workers:
            with suppress(psutil.NoSuchProcess):
                worker.resume()
        time.sleep(2 * pause)
        for worker in workers:
            with suppress(psutil.NoSuchProcess):
                worker.kill()

    def _damage(self) -> bool:
        """Only a checkpoint with a sound one of this life before it, which is what is promised."""
        paths = sorted(self._job.folder.glob("checkpoints/0*.json"))
        if not paths or (number := int(paths[-1].name[:8])) < self._sound + 3:
            return False
        path = paths[-1].with_suffix(self._rng.choice([".json", ".safetensors"]))
        data, self._sound = path.read_bytes(), number
        path.write_bytes(data[: self._rng.randrange(len(data) - 10)])
        return True


class Stream:
    """So many days, and then an event for each key and a label that close all before them."""

    def __init__(self, days: int, size: int) -> None:
        frame, end = pd.concat(clicks(day, size) for day in range(days)), START + (days + 2) * DAY
        last = frame.drop_duplicates("shop").assign(id=lambda f: -1 - f.shop, ts=end)
        self.events = pd.concat([frame, last], ignore_index=True).drop(columns=["y", "known"])
        labels = pd.concat([frame, last[:1].assign(id=-99, known=end + DAY)], ignore_index=True)
        self.labels = labels[["id", "y", "known"]].sort_values("known", kind="stable")
        self._learner = Learner(Spec(**LEARNING))
        self._expected = self._learner.learn(self.events, self.labels).sort_values("id")

    def check(self, folder: Path) -> None:
        found, learner = (
            pd.read_parquet(folder / "predictions").sort_values("id"),
            Learner.load(folder),
        )
        for name in ("id", "prediction", "model_version", "is_late"):
            assert found[name].tolist() == self._expected[name].tolist(), name
        assert learner.summary()["learned"] == len(self.labels) - 1
        assert sorted(pd.read_parquet(folder / "labels").id) == sorted(self.labels.id[:-1])
        probes = self.events[-5000:].assign(ts=lambda frame: frame.ts + 3 * DAY)
        own, expected = (
            one.predict(probes).prediction.tolist() for one in (learner, self._learner)
        )
        assert own == expected


def on_files(
    folder: Path, kinds: Sequence[str], rng: random.Random, days: int = 60
) -> Counter[str]:
    """A run that ends is checked, and begun again."""
    stream, made, left = Stream(days, 5000), Counter[str](), list(kinds)
    stream.events.to_parquet(folder / "events.parquet")
    stream.labels.to_parquet(folder / "labels.parquet")
    paths = [f"--input={folder}/events.parquet", f"--label-input={folder}/labels.parquet"]
    while left:
        job = Job(folder / "out", [*paths, *flags(LEARNING), "--checkpoint-cycles=1"])
        faults, summary = Faults(job, Servers(folder, None), rng), job.folder / "summary.json"
        while left:
            if rng.random() < 0.7:
                job.reaches("predicted", min(job.progress("predicted") + 1, len(stream.events)))
            time.sleep(rng.expovariate(3))
            if job.progress("finished"):
                break
            faults.make(left.pop())
        assert job.process.wait() == 0, job.out
        assert summary.exists()
        stream.check(job.folder)
        shutil.rmtree(job.folder)
        made += faults.made
    return made


def live(folder: Path, servers: Servers, kinds: Sequence[str], rng: random.Random) -> Counter[str]:
    """A day's events and labels are published before each fault."""
    stream, flink = Stream(len(kinds), 500), servers.flink
    (events, name), (labels, label_name) = servers.topic(1), servers.topic(1)
    words = [f"--input={name}", f"--label-input={label_name}", *flags(LEARNING), *_LIVE]
    words += [*flink.flags, "--checkpointing_interval=3000"] if flink else []
    job = Job(folder / "out", words, servers.relay.port if servers.relay else None)
    faults = Faults(job, servers, rng)

    def publish(first: int, last: int) -> None:
        ends = START + first * DAY, START + last * DAY
        send(events, stream.events[stream.events.ts.between(*ends, "left")])
        send(labels, stream.labels[stream.labels.known.between(*ends, "left")], 10)

    try:
        for day, kind in enumerate(kinds):
            before = job.progress("predicted")
            until(lambda: flink or "listening" in job.out or job.process.poll())
            publish(day, day + 1)
            if flink or rng.random() < 0.3:  # However slow the machine, time moves now and then.
                job.reaches("predicted", min(before + 1, 500 * day + 1))
            time.sleep(rng.expovariate(1))
            faults.make(kind)
        publish(len(kinds), len(kinds) + 9)
        job.reaches("predicted", len(stream.events))
        job.reaches("learned", len(stream.labels) - 1)
        flink.stop_with_savepoint() if flink else job.stop()
        stream.check(job.folder)
    finally:
        job.kill()
    return faults.made


def trial(name: str, folder: Path, kinds: Sequence[str], seed: int) -> Counter[str]:
    if name == "files":
        return on_files(folder, kinds, random.Random(seed))
    broker, _, flink = name.partition("-")
    with Servers(folder, broker, bool(flink)) as servers:
        return live(folder, servers, kinds, random.Random(seed))


def _run_set_up(name: str, faults: int, seed: int) -> None:
    began = time.monotonic()
    share, kinds = SET_UPS[name]
    chosen = [kinds[n % len(kinds)] for n in range(round(share * faults))]
    random.Random(seed).shuffle(chosen)
    folder = Path(tempfile.mkdtemp(prefix=f"chaos-{name}-"))  # It stays if the check fails.
    made = trial(name, folder, chosen, seed)
    shutil.rmtree(folder)
    counts = ", ".join(f"{kind} {count}" for kind, count in made.items())
    row(name, made.total(), counts, f"unchanged, {time.monotonic() - began:.0f} s")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--faults", type=int, default=300)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--histories", type=int, default=1000)
    parts = [*SET_UPS, "histories", "example"]
    parser.add_argument("--only", choices=parts, nargs="+", default=parts)
    arguments = parser.parse_args()
    os.environ.update(ENVIRONMENT)
    for name in arguments.only:
        if name == "histories":
            histories.run(arguments.histories, arguments.seed)
        elif name == "example":
            replay.run(["prism", "flink"])
        else:
            _run_set_up(name, arguments.faults, arguments.seed)


if __name__ == "__main__":
    main()
