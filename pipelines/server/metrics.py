"""A server's Prometheus metrics. With several workers, each answers for them all."""

import functools
import os
from typing import Any

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, generate_latest
from prometheus_client.multiprocess import MultiProcessCollector

from fourier_beam.operators.scoring.current_model import CurrentModel

_SECONDS = (0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.1, 1.0)


class ServerMetrics:
    def __init__(self) -> None:
        self._registry = CollectorRegistry()
        own: dict[str, Any] = {"namespace": "fourier_beam", "registry": self._registry}
        requests = Counter("requests", "Requests to predict", ["status"], **own)
        self._requests = functools.cache(requests.labels)
        self._seconds = Histogram("request_seconds", "Time to answer", buckets=_SECONDS, **own)
        self._instances = Counter("instances", "Instances of answered requests", **own)
        self._unscored = Counter("unscored_instances", "Those that got a reason instead", **own)
        self._failures = Counter("failed_loads", "Checkpoints that could not be loaded", **own)
        own["multiprocess_mode"] = "mostrecent"
        self._version = Gauge("model_version", "Updates that the model has made", **own)
        self._loaded = Gauge("model_loaded_timestamp_seconds", "When it was swapped in", **own)
        self._failed = 0

    def request(self, status: int, seconds: float) -> None:
        self._requests(status).inc()
        self._seconds.observe(seconds)

    def answered(self, predictions: list[dict[str, Any]]) -> None:
        self._instances.inc(len(predictions))
        if unscored := sum(row["prediction"] is None for row in predictions):
            self._unscored.inc(unscored)

    def follow(self, current: CurrentModel) -> None:
        self._version.set(current.version)
        self._loaded.set(current.loaded_at)
        self._failures.inc(current.failures - self._failed)
        self._failed = current.failures

    def text(self) -> bytes:
        if "PROMETHEUS_MULTIPROC_DIR" not in os.environ:
            return generate_latest(self._registry)
        MultiProcessCollector(registry := CollectorRegistry())
        return generate_latest(registry)
