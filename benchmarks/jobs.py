"""A job in a process of its own, on any source and runner, and a stream for it to learn."""

import json
import os
import signal
import subprocess
import sys
import uuid
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
import psutil
import pyarrow as pa

from benchmarks.broker import running_broker
from benchmarks.broker.relay import Relay
from benchmarks.commands import until
from benchmarks.kafka import Kafka
from benchmarks.runners.cluster import Cluster
from fourier_beam.operators.sinks.encoding import batched, json_lines
from fourier_beam.operators.sinks.pubsub import PubSubTopic, subscription_of
from fourier_beam.operators.sinks.topic import Topic
from fourier_beam.operators.sources import pubsub_client

_ROOT = Path(__file__).parents[1]
START, DAY = pd.Timestamp("2024-01-01"), pd.Timedelta("1D")
SETTINGS: dict[str, Any] = {
    **{"time": "ts", "target": "y", "task": "binary", "id": "id", "id_type": "integer"},
    **{"period": "1d,7d", "micro_batch": "1h", "numeric": "x", "categorical": "ad"},
}


def flags(settings: dict[str, Any]) -> list[str]:
    return [f"--{name.replace('_', '-')}={value}" for name, value in settings.items()]


def clicks(day: int, size: int, shops: int = 4) -> pd.DataFrame:
    """One day's, with ads that live for about a day. Labels are `known` hours later."""
    rng = np.random.default_rng(day)
    part, x = np.sort(rng.random(size)), rng.normal(size=size).round(3)
    ad = ((day + part) * size / 30 - rng.exponential(size / 100, size)).astype(int)
    ts = START + day * DAY + pd.to_timedelta((part * 86400).astype(int), unit="s")
    logit = np.sin(2 * np.pi * part) + x + np.sin(ad) - 2
    columns = {"id": day * size + np.arange(size), "ts": ts, "shop": rng.integers(0, shops, size)}
    delay = pd.to_timedelta(rng.integers(0, 10 * 3600, size), unit="s")
    label = {"y": (rng.logistic(size=size) < logit) * 1, "known": ts + delay}
    return pd.DataFrame(columns | {"x": x, "ad": ad} | label)


def messages_for(topic: Topic, frame: pd.DataFrame, rows: int) -> list[bytes]:
    lines = json_lines(pa.Table.from_pandas(frame, preserve_index=False)).to_pylist()
    return batched(lines, rows, topic.most_bytes)[0]


def send(topic: Topic, frame: pd.DataFrame, rows: int = 1) -> None:
    topic.publish(messages_for(topic, frame, rows))


class Servers(ExitStack):
    """A broker, "kafka" or "pubsub", and perhaps a Flink cluster."""

    def __init__(self, folder: Path, broker: str | None, flink: bool = False) -> None:
        super().__init__()
        self.kafka = self.enter_context(Kafka(folder / "kafka")) if broker == "kafka" else None
        self.relay, self.flink = None, None
        if broker == "pubsub":
            self.relay = Relay(self.enter_context(running_broker()).kind)
        if flink:
            (folder / "flink").mkdir()
            self.flink = self.enter_context(Cluster(folder / "flink")).start()

    def topic(self, deadline: int = 10) -> tuple[Topic, str]:
        """A new one, and the name that a job reads it by."""
        if self.kafka:
            return (own := self.kafka.topic()), own.name
        topic = PubSubTopic(f"projects/p/topics/t{uuid.uuid4().hex}", lambda _: False)
        pubsub_client.publisher().create_topic(name=topic.name)
        name = subscription_of(topic.name)
        pubsub_client.subscriber().create_subscription(
            name=name, topic=topic.name, ack_deadline_seconds=deadline
        )
        return topic, name


def progress_in(folder: Path, name: str) -> int:
    """Summed over the shards' newest checkpoints."""
    newest: dict[str, int] = {}
    for path in sorted(folder.glob("checkpoints/0*.json"), reverse=True):
        _, _, shard = path.stem.partition("-")
        with suppress(FileNotFoundError, ValueError):
            if shard not in newest:
                newest[shard] = json.loads(path.read_text())["progress"][name]
    return sum(newest.values())


class Job:
    """A module that takes `--output`, by default `fourier-beam run --resume`, as a process.

    It reaches Pub/Sub by the port `through`, if one is given. What it prints goes to `log`, by
    default a file beside the folder. The methods that wait return the job, and fail if it dies.
    """

    def __init__(
        self,
        folder: Path,
        words: list[str],
        through: int | None = None,
        module: str | None = None,
        log: Path | None = None,
        cwd: Path = _ROOT,
    ) -> None:
        self.folder = folder
        self._log = log or folder.with_suffix(".log")
        program = [module] if module else ["fourier_beam", "run", "--resume"]
        self._command = [sys.executable, "-m", *program, *words, f"--output={folder}"]
        self._variables = {"PUBSUB_EMULATOR_HOST": f"127.0.0.1:{through}"} if through else {}
        self._cwd = cwd
        self.start()

    @property
    def out(self) -> str:
        """What it has printed since it was last started, errors included."""
        return self._log.read_text(errors="replace")

    def start(self) -> None:
        environment = os.environ | self._variables
        with self._log.open("w") as file:
            self.process = subprocess.Popen(
                self._command, stdout=file, stderr=file, env=environment, cwd=self._cwd
            )

    def wait(self) -> int:
        """For its end. Returns the exit status."""
        return self.process.wait(120)

    def stop(self, how: signal.Signals = signal.SIGTERM) -> Self:
        self.process.send_signal(how)
        assert self.wait() == 0, self.out
        assert "Traceback" not in self.out, self.out
        return self

    def kill(self) -> None:
        """With the runner that it has started: Prism, or Flink's job server."""
        if self.process.poll() is not None:
            return
        runners = []
        with suppress(psutil.NoSuchProcess):
            runners = psutil.Process(self.process.pid).children(recursive=True)
        self.process.kill()
        for runner in runners:
            with suppress(psutil.NoSuchProcess):
                runner.kill()
        self.process.wait()

    def progress(self, name: str) -> int:
        return progress_in(self.folder, name)

    def until(self, condition: Callable[[], Any], seconds: float = 300) -> Self:
        def is_met() -> bool:
            # Read first, since the job may meet the condition and then end.
            is_alive = self.process.poll() is None
            if condition():
                return True
            assert is_alive, self.out
            return False

        until(is_met, seconds)
        return self

    def says(self, words: str) -> Self:
        return self.until(lambda: words in self.out)

    def reaches(self, name: str, count: int, seconds: float = 300) -> Self:
        """Until the checkpoints have this count in a field of their `Progress`."""
        return self.until(lambda: self.progress(name) >= count, seconds)
