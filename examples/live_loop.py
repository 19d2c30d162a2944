"""The whole live loop on a laptop, through Beam: `make live`.

It learns how many flights leave each of New York's three airports in an hour. It backfills January
2013, goes live from that checkpoint on Google's Pub/Sub test server, sends February to April, and
shows the predictions as they come. Both jobs are Beam pipelines on DirectRunner.
"""

import json
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import pandas as pd

from benchmarks.broker import running_broker
from benchmarks.streams import hourly_departures
from fourier_beam.operators.sinks.pubsub import PubSubTopic
from fourier_beam.operators.sources import pubsub_client
from fourier_beam.pipelines.commands.demo import nycflights

OUTPUT = Path("fourier-beam-live").absolute()
TOPICS = "projects/demo/topics"
SUBSCRIPTIONS = "projects/demo/subscriptions"
RUN = f"run --runner DirectRunner --output {shlex.quote(str(OUTPUT))}"
BACKFILL = (
    f"{RUN} --overwrite --input january.parquet --time hour --timezone America/New_York "
    "--id id --target departures --task count --period 1d,7d --micro-batch 1h "
    "--categorical airport --keep airport"
)
LIVE = (
    f"{RUN} --resume --input {SUBSCRIPTIONS}/events --predict in-order "
    f"--output-topic {TOPICS}/predictions"
)
FEED = (
    "feed --input later.parquet --time hour --timezone America/New_York "
    f"--topic {TOPICS}/events --speed 250000"
)
SHOW_EVERY = 400  # Predictions.


def departures() -> pd.DataFrame:
    """A row for each airport and hour."""
    by_hour = hourly_departures(nycflights("flights.csv.zip"))
    counts = by_hour.rename_axis(columns="airport").stack()
    rows = counts.rename("departures").reset_index()
    # The clocks skipped this hour.
    rows = rows[rows.hour != "2013-03-10 02:00"]
    return rows.rename_axis("id").reset_index()


def start(command: str, folder: str) -> subprocess.Popen[bytes]:
    print(f"\n$ fourier-beam {command}", flush=True)
    return subprocess.Popen(
        [sys.executable, "-m", "fourier_beam", *shlex.split(command)], cwd=folder
    )


def show(row: dict[str, Any]) -> None:
    hour = pd.Timestamp(row["time"]).tz_convert("America/New_York")
    predicted = f"{row['prediction']:4.1f} departures predicted"
    print(f"  {row['airport']}, {hour:%a %d %b %H:%M}: {predicted}, {row['label']:2.0f} left")


def show_predictions(count: int, jobs: list[subprocess.Popen[bytes]]) -> None:
    subscriber = pubsub_client.subscriber()
    name = f"{SUBSCRIPTIONS}/predictions"
    seen = 0
    while seen < count and not any(job.poll() for job in jobs):
        received = subscriber.pull(subscription=name, max_messages=1000).received_messages
        if received:
            subscriber.acknowledge(subscription=name, ack_ids=[one.ack_id for one in received])
        for one in received:
            seen += 1
            if seen % SHOW_EVERY == 0:
                show(json.loads(one.message.data))
        sys.stdout.flush()


def main() -> int:
    rows = departures()
    january = rows[rows.hour < "2013-02-01"]
    later = rows[rows.hour.between("2013-02-01", "2013-05-01", inclusive="left")]
    with tempfile.TemporaryDirectory() as folder, running_broker():
        january.to_parquet(Path(folder, "january.parquet"))
        later.to_parquet(Path(folder, "later.parquet"))
        for name in ("events", "predictions"):
            PubSubTopic(f"{TOPICS}/{name}", lambda _: False).create()
        if status := start(BACKFILL, folder).wait():
            return status
        with start(LIVE, folder) as job, start(FEED, folder) as feed:
            try:
                show_predictions(len(later), [job, feed])
            finally:
                job.terminate()
                feed.terminate()
    return job.returncode


if __name__ == "__main__":
    raise SystemExit(main())
