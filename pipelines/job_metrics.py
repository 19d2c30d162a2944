"""--metrics-port: a local live job's Prometheus metrics."""

import time
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from prometheus_client import CollectorRegistry, start_http_server
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric

from fourier_beam.models.cycles.clock import BEFORE_ALL
from fourier_beam.models.cycles.durations import SECOND
from fourier_beam.models.errors import UsageError, log
from fourier_beam.operators.events.alarms import KINDS
from fourier_beam.operators.learning.driver import ShardDriver
from fourier_beam.operators.learning.health import Health
from fourier_beam.operators.learning.insights import last_hours

_SECONDS = 0.5  # Between readings.
_COUNTERS = {
    "predicted": "Events that were predicted",
    "learned": "Labels that were learned",
    "withheld": "Labels that the guard kept out of the model",
    "skipped": "Repeats",
    "rejected": "Rows in rejected/",
    "late": "Events that came after their micro-batch",
    "joined": "Labels that met their event",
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
    shards, counts, raised, open_now = driver.shards, Counter[str](), Counter[str](), Counter[str]()
    for shard in shards:
        counts.update(shard.progress.counts(), withheld=shard.progress.withheld)
        counts.update(joined=shard.progress.joined)
        raised.update(shard.progress.alarms_by_kind)
        open_now.update(shard.guard.open_incidents() if shard.guard else {})
    for name, about in _COUNTERS.items():
        yield CounterMetricFamily(f"fourier_beam_{name}", about, counts[name])
    for family, values in (
        (CounterMetricFamily("fourier_beam_alarms", "Incidents begun", labels=["kind"]), raised),
        (GaugeMetricFamily("fourier_beam_incidents", "Incidents open", labels=["kind"]), open_now),
    ):
        for kind in KINDS:
            family.add_metric([kind], values[kind])
        yield family
    gauges = {
        "lag_seconds": ("From publishing to reading", lag),
        "held_events": ("Events in open micro-batches", sum(len(s.buffer.held) for s in shards)),
        "model_bytes": ("Size of the models", sum(shard.state.nbytes for shard in shards)),
    }
    if driver.policy:
        gauges["checkpoint_timestamp_seconds"] = "Of the newest", time.time() - driver.policy.age
    if (reached := min(shard.progress.watermark for shard in shards)) > BEFORE_ALL:
        gauges["watermark_timestamp_seconds"] = "Event time that is complete", reached / SECOND
    figures = last_hours(shards).figures
    for name in ("loss", "calibration") if (labelled := figures["labelled"] > 0).any() else ():
        gauges[name] = "In the newest hour with labels", figures[name][labelled][-1]
    for name, (about, value) in gauges.items():
        yield GaugeMetricFamily(f"fourier_beam_{name}", about, value)
