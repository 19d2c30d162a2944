"""--metrics-port: a local live job's Prometheus metrics."""

import time
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np
from prometheus_client import CollectorRegistry, start_http_server
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric

from fourier_beam.models.cycles.clock import BEFORE_ALL
from fourier_beam.models.cycles.durations import SECOND
from fourier_beam.models.errors import UsageError, log
from fourier_beam.models.tasks.base import LOSS
from fourier_beam.operators.events.alarms import KINDS
from fourier_beam.operators.learning.breakdowns import last_hours
from fourier_beam.operators.learning.driver import ShardDriver
from fourier_beam.operators.learning.health import Health
from fourier_beam.operators.learning.metrics.comparison import OURS, THEIRS
from fourier_beam.operators.learning.scores import blocks_of, comparisons
from fourier_beam.operators.learning.shard import Shard

_SECONDS = 0.5  # Between readings.
_COUNTERS = {
    "predicted": "Events that were predicted",
    "learned": "Labels that were learned",
    "withheld": "Labels that the guard kept out of the model",
    "skipped": "Repeats",
    "rejected": "Rows in rejected/",
    "late": "Events that came after their micro-batch",
    "joined": "Labels that met their event",
    "incidents_begun": "Incidents, each of one alarm or more",
}


class JobMetrics:
    """The job's own thread takes the readings, so a scrape never sees a shard as it changes."""

    def __init__(self) -> None:
        self._families: list[Metric] = []
        self._due = 0.0

    def collect(self) -> list[Metric]:
        return self._families

    @contextmanager
    def serving(self, host: str, port: int | None) -> Iterator[None]:
        if port is None:
            self._due = float("inf")
            yield
            return
        (registry := CollectorRegistry()).register(self)
        try:
            server, _ = start_http_server(port, host, registry)
        except OSError as error:
            raise UsageError(f"--metrics-port: cannot listen on {host}:{port}: {error}") from None
        log.info("metrics are on %s port %d", host, server.server_port)
        with server:
            try:
                yield
            finally:
                server.shutdown()

    def read(self, driver: ShardDriver, healths: Sequence[Health], _: object) -> None:
        if time.monotonic() >= self._due:
            self._families = list(_families(driver, max(health.lag for health in healths)))
            self._due = time.monotonic() + _SECONDS


def _families(driver: ShardDriver, lag: float) -> Iterator[Metric]:
    yield from _counters(driver.shards)
    yield from _alarms(driver.shards)
    yield from _gauges(driver, lag)
    yield from _scores(driver.shards)


def _counters(shards: Sequence[Shard]) -> Iterator[Metric]:
    counts: Counter[str] = Counter()
    for shard in shards:
        progress = shard.progress
        counts.update(progress.counts())
        counts.update(withheld=progress.withheld, joined=progress.joined)
        counts.update(incidents_begun=progress.incidents)
    for name, about in _COUNTERS.items():
        yield CounterMetricFamily(f"fourier_beam_{name}", about, counts[name])


def _alarms(shards: Sequence[Shard]) -> Iterator[Metric]:
    raised: Counter[str] = Counter()
    open_now: Counter[str] = Counter()
    for shard in shards:
        raised.update(shard.progress.alarms_by_kind)
        if shard.guard:
            open_now.update(shard.guard.open_incidents())
            open_now["published_loss"] += shard.evaluator.published.has_incident
    alarms = CounterMetricFamily("fourier_beam_alarms", "Checks that tripped", labels=["kind"])
    incidents = GaugeMetricFamily("fourier_beam_incidents", "Checks still tripped", labels=["kind"])
    for kind in KINDS:
        alarms.add_metric([kind], raised[kind])
        incidents.add_metric([kind], open_now[kind])
    yield alarms
    yield incidents


def _gauges(driver: ShardDriver, lag: float) -> Iterator[Metric]:
    shards = driver.shards
    held = sum(len(shard.buffer.held) for shard in shards)
    yield _gauge("lag_seconds", "From publishing to reading", lag)
    yield _gauge("held_events", "Events in open micro-batches", held)
    yield _gauge("model_bytes", "Size of the models", sum(shard.state.nbytes for shard in shards))
    if driver.policy:
        checkpoint_time = time.time() - driver.policy.age
        yield _gauge("checkpoint_timestamp_seconds", "Of the newest", checkpoint_time)
    watermark = min(shard.progress.watermark for shard in shards)
    if watermark > BEFORE_ALL:
        yield _gauge(
            "watermark_timestamp_seconds", "Event time that is complete", watermark / SECOND
        )


def _scores(shards: Sequence[Shard]) -> Iterator[Metric]:
    hours = last_hours(shards)
    for prefix, figures in (("", hours.figures), ("published_", hours.published)):
        hours_with_labels = np.flatnonzero(figures["labelled"])
        if not len(hours_with_labels):
            continue
        for name in ("loss", "calibration"):
            newest = figures[name][hours_with_labels[-1]]
            yield _gauge(prefix + name, "In the newest hour with labels", newest)

    gains = GaugeMetricFamily(
        "fourier_beam_gain", "Share of a rival's loss that the model saves", labels=["rival"]
    )
    for rival, by_shard in comparisons(shards).items():
        losses = blocks_of(by_shard).sums[..., LOSS].sum(axis=0)
        if losses[THEIRS] > 0:
            gains.add_metric([rival], 1 - losses[OURS] / losses[THEIRS])
    yield gains


def _gauge(name: str, about: str, value: float) -> Metric:
    return GaugeMetricFamily(f"fourier_beam_{name}", about, value)
