"""A user's own pipeline on Prism, fed from the Pub/Sub test server, beside two peers.

    python -m benchmarks.pipeline [--repeats 3]

One peer is the same pipeline with a trivial stateful DoFn in the operator's place, and the other is
the command's own graph. Each job first takes a small day, so that its start is not timed.
"""

import argparse
import statistics
import tempfile
import time
from pathlib import Path

from benchmarks.commands import row
from benchmarks.jobs import SETTINGS, Job, Servers, clicks, flags, messages_for, send
from benchmarks.runners import runner_flags

_FIRST_DAY = 1000
# By events to a message: the events of a day, and the days. The test server slows with each message
# that it holds.
_SIZES = {100: (150_000, 10), 1: (10_000, 10)}


def _job(kind: str, source: str, folder: Path) -> Job:
    words = [f"--input={source}", *runner_flags("prism")]
    if kind != "command":
        return Job(folder, [*words, f"--kind={kind}"], module="benchmarks.user_pipeline")
    settings = ["--predict=in-order", "--idle-timeout=1s", "--checkpoint-interval=10s"]
    return Job(folder, [*words, *flags(SETTINGS), *settings])


def rate(kind: str, rows: int) -> float:
    """Events a second, from the first publish until the last event is learned and on the disk."""
    size, days = _SIZES[rows]
    with tempfile.TemporaryDirectory() as name, Servers(Path(name), "pubsub") as servers:
        topic, source = servers.topic()
        backlog = [messages_for(topic, clicks(day, size), rows) for day in range(1, days + 1)]
        job = _job(kind, source, Path(name, "out"))
        try:
            send(topic, clicks(0, _FIRST_DAY), rows)
            job.reaches("predicted", _FIRST_DAY)
            began = time.perf_counter()
            for messages in backlog:
                topic.publish(messages)
            job.reaches("predicted", _FIRST_DAY + days * size, seconds=1800)
            return days * size / (time.perf_counter() - began)
        finally:
            job.kill()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--rows", type=int, nargs="+", choices=_SIZES, default=list(_SIZES))
    arguments = parser.parse_args()
    row("Events to a message", "Trivial", "Dicts", "Ratio", "Command", "Batches", "Ratio")
    for rows in arguments.rows:
        kinds = ("trivial", "dicts", "command", "batches")
        rounds = [[rate(kind, rows) for kind in kinds] for _ in range(arguments.repeats)]
        trivial, dicts, command, batches = map(statistics.median, zip(*rounds, strict=True))
        of_dicts, of_batches = f"{dicts / trivial:.2f}", f"{batches / command:.2f}"
        row(rows, trivial, dicts, of_dicts, command, batches, of_batches)


if __name__ == "__main__":
    main()
