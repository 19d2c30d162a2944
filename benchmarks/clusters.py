"""The live job on Flink beside one process, and the work that more shards bring.

python -m benchmarks.clusters [--parts kafka,pubsub,shards,folder]
"""

import argparse
import os
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from unittest import mock

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks.bundles import Trainer
from benchmarks.commands import row
from benchmarks.jobs import DAY, SETTINGS, START, Job, Servers, clicks, flags, send
from benchmarks.runners import ENVIRONMENT
from fourier_beam import Learner, Spec
from fourier_beam.models.cycles.durations import HOUR
from fourier_beam.operators.checkpoints.folder import Folder
from fourier_beam.operators.events.messages import Message
from fourier_beam.operators.sinks import merging
from fourier_beam.operators.sinks.encoding import batched, json_lines
from fourier_beam.operators.sinks.parts import part_name
from fourier_beam.operators.sources.live.parsing import MessageParser
from fourier_beam.operators.transforms.routing import RouteLabels, addressed
from fourier_beam.pipelines import cli

JOINING: dict[str, Any] = SETTINGS | {"key": "shop", "label_time": "known", "label_timeout": "12h"}


def rate(broker: str, on_flink: bool, days: int, size: int, rows: int) -> tuple[float, list[float]]:
    """Events a second of a backlog, from the job's first checkpoint until it has predicted all."""
    with tempfile.TemporaryDirectory() as name, Servers(Path(name), broker, on_flink) as servers:
        topic, source = servers.topic()
        for day in range(days):
            send(topic, clicks(day, size), rows)
        send(topic, clicks(0, 1).assign(id=-1, ts=START + days * DAY + DAY / 12))
        words = [f"--input={source}", *flags(SETTINGS), "--predict=in-order", "--idle-timeout=1s"]
        words += ["--checkpoint-interval=1s", *(servers.flink.flags if servers.flink else ())]
        job = Job(Path(name, "out"), words)
        try:
            job.reaches("checkpoints", 1)
            began, before = time.perf_counter(), job.progress("predicted")
            job.reaches("predicted", size * days)
            seconds = time.perf_counter() - began
        finally:
            job.kill()
        found = pd.read_parquet(job.folder / "predictions").sort_values("id").query("id >= 0")
    return (days * size - before) / seconds, found.prediction.tolist()


def live_on_flink(broker: str) -> None:
    for rows, size in ((1, 150_000), (100, 400_000)) if broker == "kafka" else ((100, 150_000),):
        (here, expected), (there, found) = (
            rate(broker, own, 10, size, rows) for own in (False, True)
        )
        same = "the same" if found == expected else "DIFFERENT"
        row(f"{broker}, {rows} to a message", here, there, f"{there / here:.2f}", same)


def backfill_work(folder: Path, shards: int) -> tuple[float, float]:
    """The CPU seconds of a cluster's graph, run in this process, and the staged MB that it read."""
    read, sizes = Folder.read, []

    def counting(own: Folder, name: str) -> bytes:
        sizes.append(len(data := read(own, name)) * name.startswith("_parsed"))
        return data

    words = [f"--input={folder}/events", f"--label-input={folder}/labels.parquet", "--overwrite"]
    began = time.process_time()
    with (
        mock.patch.object(Folder, "read", counting),
        mock.patch("sys.stdout"),
    ):
        words += [f"--output={folder}/out", *flags(JOINING), f"--shards={shards}"]
        words.append("--runner=DirectRunner")
        assert cli.main(["run", *words]) == 0
    return time.process_time() - began, sum(sizes) / 1e6


def live_work(frame: pd.DataFrame, shards: int) -> tuple[float, float]:
    """The CPU seconds of a live job's DoFns, and the labels that its shards were given."""
    spec, given = Spec(**JOINING, shards=shards), 0
    trainers = [Trainer.of(spec, number=n, on_arrival=True) for n in range(shards)]
    parsers, router = (
        [MessageParser(spec, "", HOUR, own) for own in (False, True)],
        RouteLabels(spec),
    )

    def messages(rows: pd.DataFrame, first: int) -> list[Message]:
        lines = json_lines(pa.Table.from_pandas(rows, preserve_index=False)).to_pylist()
        return [Message(f"{first}/{n}", own, 2**51) for n, own in enumerate(batched(lines, 1)[0])]

    def steps() -> Iterator[tuple[float, list[Message], list[Message]]]:
        for number, (end, own) in enumerate(frame.groupby(frame.ts.dt.ceil("2h"))):
            known = frame[frame.known.dt.ceil("2h") == end][["id", "y", "known"]]
            events = messages(own.drop(columns=["y", "known"]), number)
            yield pd.Timestamp(end).timestamp(), events, messages(known, -number - 1)

    prepared, began = list(steps()), time.process_time()
    for end, *sent in prepared:
        for of_labels, parser in enumerate(parsers):
            for keyed in addressed(spec, parser.parse(sent[of_labels]), bool(of_labels)):
                for shard, chunk in router.process(keyed):
                    given += len(chunk.labels or ())
                    trainers[shard].take(chunk)
        for trainer in trainers:
            trainer.watermark(end)
    return time.process_time() - began, given


def more_shards() -> None:
    frames = [clicks(day, 400_000, shops=64) for day in range(8)]
    row("Work", "2 shards", "16 shards", "Ratio")
    with tempfile.TemporaryDirectory() as name:
        ((folder := Path(name)) / "events").mkdir()
        for day, frame in enumerate(frames):
            frame.drop(columns=["y", "known"]).to_parquet(folder / "events" / f"{day}.parquet")
        pd.concat(frames)[["id", "y", "known"]].to_parquet(folder / "labels.parquet")
        Learner(Spec(**JOINING)).learn(frames[0][:100])
        found = [(*backfill_work(folder, n), *live_work(pd.concat(frames[:3]), n)) for n in (2, 16)]
    titles = ("Backfill, CPU s", "Backfill, staged MB read", "Live, CPU s", "Live, labels given")
    for title, few, many in zip(titles, *found, strict=True):
        row(title, float(few), float(many), f"{many / few:.2f}")


def a_week_s_folder() -> None:
    """One part a minute, of 100 predictions."""
    table = pa.Table.from_pandas(Learner(Spec(**SETTINGS)).learn(clicks(0, 100)))
    with tempfile.TemporaryDirectory() as name:
        (folder := Folder(name)).make("predictions")
        for number in range(1, 7 * 1440 + 1):
            pq.write_table(table, f"{name}/{part_name('predictions', 0, number)}")
        for title in ("As written", "Merged"):
            began, count = time.perf_counter(), len(pd.read_parquet(f"{name}/predictions"))
            seconds = f"{time.perf_counter() - began:.1f} s"
            row(title, f"{len(folder.names('predictions')):,} parts", f"{count:,} rows", seconds)
            for _ in range(7 * 24):
                merging.merge_old_parts(folder, 0)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", default="kafka,pubsub,shards,folder")
    parts = parser.parse_args().parts.split(",")
    os.environ.update(ENVIRONMENT)
    # On few cores, the optimising compiler of four JVMs would take longer than the job.
    os.environ["JAVA_TOOL_OPTIONS"] = "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC"
    row("Messages", "One process, events/s", "Flink", "Ratio", "Predictions")
    for broker in (name for name in ("kafka", "pubsub") if name in parts):
        live_on_flink(broker)
    if "shards" in parts:
        more_shards()
    if "folder" in parts:
        a_week_s_folder()


if __name__ == "__main__":
    main()
