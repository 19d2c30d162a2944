"""Two weeks at high speed, with ever new ids and categories, and labels that come hours late.

    python -m benchmarks.soak [--events 300000] [--days 14] [--direct-runner]

One job reads them from Kafka. The trainer of a cluster gets the same, with its state as bytes.
With --direct-runner the job is a Beam pipeline, and each label is in its event's own row.
"""

import argparse
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import psutil
import pyarrow as pa

from benchmarks.bundles import Trainer
from benchmarks.commands import row
from benchmarks.jobs import DAY, SETTINGS, START, Job, Servers, clicks, flags, send
from fourier_beam import Spec
from fourier_beam.operators.checkpoints.folder import Folder
from fourier_beam.operators.checkpoints.store import Store
from fourier_beam.operators.events.labels import parse_labels
from fourier_beam.operators.events.parser import Parser
from fourier_beam.operators.learning.chunks import Arrivals

LEARNING: dict[str, Any] = SETTINGS | {
    "micro_batch": "5m",
    "label_time": "known",
    "label_timeout": "12h",
}


def checkpoint_bytes(folder: Path) -> int:
    """Of the newest, with the segments that it names."""
    store = Store(Folder(folder))
    named = store.read_header(0, number := store.numbers()[0])["segments"].values()
    paths = [folder / f"checkpoints/segments/shard-000/{n}.arrow" for own in named for n, _ in own]
    return sum(path.stat().st_size for path in (*paths, *folder.glob(f"checkpoints/{number:08}-*")))


def state_bytes(trainer: Trainer, spec: Spec, events: pd.DataFrame, labels: pd.DataFrame) -> int:
    """Give it a day, hour by hour. Returns the most that its state held."""
    parser, sizes = Parser(spec), []
    for hour, own in events.groupby(events.ts.dt.floor("h")):
        known = pa.Table.from_pandas(labels[labels.known.dt.floor("h") == hour])
        trainer.take(Arrivals(parser.parse(pa.Table.from_pandas(own)).events))
        trainer.take(Arrivals(labels=parse_labels(parser, known)[0]))
        trainer.watermark(pd.Timestamp(hour).timestamp() + 3600)
        trainer.real_time(np.inf)
        sizes.append(sum(len(data) for cell in trainer.cells for data in cell.stored))
    return max(sizes)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--events", type=int, default=300_000, help="in a day")
    parser.add_argument("--days", type=int, default=14)
    parser.add_argument("--direct-runner", action="store_true")
    arguments, spec = parser.parse_args(), Spec(**LEARNING)
    trainer, size = Trainer.of(spec), arguments.events
    row("Day", "Memory, MB", "Checkpoint, MB", "Beam state, MB", "CPU µs an event")
    with tempfile.TemporaryDirectory() as name, Servers(Path(name), "kafka") as servers:
        (events, first), (labels, second) = servers.topic(), servers.topic()
        words = [f"--input={first}", "--idle-timeout=2s"]
        words.append(
            "--runner=DirectRunner" if arguments.direct_runner else f"--label-input={second}"
        )
        job = Job(Path(name, "out"), [*words, *flags(LEARNING), "--checkpoint-interval=5s"])
        process, spent, waiting = psutil.Process(job.process.pid), 0.0, clicks(0, 0)
        try:
            for day in range(arguments.days):
                frame = clicks(day, size)
                waiting = pd.concat([waiting, frame]).sort_values("known")
                is_due = waiting.known < START + (day + 1) * DAY
                known, waiting = waiting[is_due][["id", "y", "known"]], waiting[~is_due]
                learned = job.progress("learned") + len(known)
                unlabelled = frame.drop(columns=["y", "known"])
                send(events, frame if arguments.direct_runner else unlabelled, 100)
                send(labels, known, 100)
                job.reaches("learned", learned)
                spent, before = sum(process.cpu_times()[:2]), spent
                sizes = [process.memory_info().rss, checkpoint_bytes(job.folder)]
                sizes.append(state_bytes(trainer, spec, unlabelled, known))
                row(day + 1, *(own / 1e6 for own in sizes), (spent - before) / size * 1e6)
        finally:
            job.kill()


if __name__ == "__main__":
    main()
