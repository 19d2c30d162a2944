"""The example pipeline on the real flights, killed twice, against a run on the file.

    python -m benchmarks.replay [--runner prism flink] [--broker pubsub] [--rows 100] [--months 12]

Each kill takes the runner too, so the same program starts again from the output folder alone.
"""

import argparse
import os
import random
import shutil
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.commands import row
from benchmarks.jobs import Job, Servers, send
from benchmarks.runners import ENVIRONMENT, prism_program, runner_flags
from examples.flights_pipeline import SPEC
from fourier_beam import Learner
from fourier_beam.pipelines.commands import demo

_KILLS = 2


def flags_of(runner: str) -> list[str]:
    """Prism is what a pipeline gets when it names no runner."""
    return [f"--prism_location={prism_program()}"] if runner == "prism" else runner_flags(runner)


def killed_twice(
    folder: Path, servers: Servers, flights: pd.DataFrame, flags: list[str], rows: int
) -> int:
    """Replay the flights, `rows` to a message, and check the output. Returns those sent again."""
    topic, source = servers.topic()
    # A pause closes the open micro-batches, so the replay pauses only between days.
    days = flights.scheduled.dt.date
    stretches = [flights[days.isin(some)] for some in np.array_split(days.unique(), 2 * _KILLS + 1)]
    job = Job(folder / "out", [f"--input={source}", *flags], module="examples.flights_pipeline")
    rng = random.Random(rows)
    try:
        for _ in range(_KILLS):
            stretch = stretches.pop(0)
            send(topic, stretch, rows)
            job.reaches("predicted", stretch.id.iloc[0] + 1)
            send(topic, stretches.pop(0), rows)
            time.sleep(rng.uniform(0, 1))
            job.kill()
            job.start()
        send(topic, stretches.pop(), rows)
        job.reaches("predicted", len(flights))
    finally:
        job.kill()
    _check(job.folder, flights)
    return job.progress("redelivered")


def _check(folder: Path, flights: pd.DataFrame) -> None:
    with_routes = flights.assign(route=flights.origin + "-" + flights.dest)
    expected = Learner(SPEC).learn(with_routes).sort_values("id", ignore_index=True)
    found = pd.read_parquet(folder / "predictions").sort_values("id", ignore_index=True)
    pd.testing.assert_frame_equal(found, expected, check_exact=True)
    assert not any(folder.glob("rejected/*"))
    summary = Learner.load(folder).summary()
    assert summary["learned"] + summary["waiting"] == flights.late.count()


def run(runners: list[str], broker: str = "pubsub", rows: int = 100, months: int = 12) -> None:
    os.environ.update(ENVIRONMENT)
    flights = demo.flights().query(f"scheduled.dt.month <= {months}")
    for runner in runners:
        began = time.monotonic()
        folder = Path(tempfile.mkdtemp(prefix=f"replay-{runner}-"))  # It stays if the check fails.
        with Servers(folder, broker) as servers:
            again = killed_twice(folder, servers, flights, flags_of(runner), rows)
        shutil.rmtree(folder)
        what = f"{len(flights):,} flights, {again:,} of them delivered again"
        seconds = time.monotonic() - began
        row(f"the example on {runner}, from {broker}", _KILLS, what, f"unchanged, {seconds:.0f} s")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--runner", nargs="+", choices=["prism", "flink"], default=["prism", "flink"]
    )
    parser.add_argument("--broker", choices=["pubsub", "kafka"], default="pubsub")
    parser.add_argument("--rows", type=int, default=100, help="flights to a message")
    parser.add_argument("--months", type=int, default=12)
    arguments = parser.parse_args()
    run(arguments.runner, arguments.broker, arguments.rows, arguments.months)


if __name__ == "__main__":
    main()
