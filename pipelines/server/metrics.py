"""A server's Prometheus metrics. With several workers, each answers for them all."""

import functools
import os
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, generate_latest
from prometheus_client.multiprocess import MultiProcessCollector

if TYPE_CHECKING:
    from fourier_beam.operators.scoring.current_model import CurrentModel

# The variable that names the folder in which workers share their metrics.
SHARED_FOLDER = "PROMETHEUS_MULTIPROC_DIR"
_NAMESPACE = "fourier_beam"
_BUCKET_SECONDS = (0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.1, 1.0)


class ServerMetrics:
    """Each has the label `model`."""

    def __init__(self) -> None:
        self._registry = CollectorRegistry()
        self.requests = self._counter("requests", "Requests to predict or rank", ["status"])
        self.request_seconds = Histogram(
            "request_seconds",
            "Time to answer",
            ["model"],
            namespace=_NAMESPACE,
            registry=self._registry,
            buckets=_BUCKET_SECONDS,
        )
        self.instances = self._counter("instances", "Instances of answered requests")
        self.unscored = self._counter("unscored_instances", "Those that got a reason instead")
        self.featureless = self._counter("featureless_instances", "Those with no known feature")
        self.missing = self._counter("missing_fields", "Those that lack a feature", ["field"])
        self.unknown = self._counter("unknown_fields", "Those with an unknown field", ["field"])
        self.failed_loads = self._counter("failed_loads", "Checkpoints that could not be loaded")
        self.version = self._gauge("model_version", "Updates that the model has made")
        self.loaded_at = self._gauge("model_loaded_timestamp_seconds", "When it was swapped in")

    def _counter(self, name: str, about: str, labels: Sequence[str] = ()) -> Counter:
        return Counter(
            name, about, ["model", *labels], namespace=_NAMESPACE, registry=self._registry
        )

    def _gauge(self, name: str, about: str) -> Gauge:
        return Gauge(
            name,
            about,
            ["model"],
            namespace=_NAMESPACE,
            registry=self._registry,
            multiprocess_mode="mostrecent",
        )

    def text(self) -> bytes:
        if SHARED_FOLDER not in os.environ:
            return generate_latest(self._registry)
        of_all_workers = CollectorRegistry()
        MultiProcessCollector(of_all_workers)
        return generate_latest(of_all_workers)


class ModelMetrics:
    """One model's series. They are looked up once, since that takes longer than to count."""

    def __init__(self, server: ServerMetrics, model: str) -> None:
        self._requests = functools.cache(functools.partial(server.requests.labels, model))
        self._missing = functools.cache(functools.partial(server.missing.labels, model))
        self._unknown = functools.cache(functools.partial(server.unknown.labels, model))
        self._request_seconds = server.request_seconds.labels(model)
        self._instances = server.instances.labels(model)
        self._unscored = server.unscored.labels(model)
        self._featureless = server.featureless.labels(model)
        self._failed_loads = server.failed_loads.labels(model)
        self._version = server.version.labels(model)
        self._loaded_at = server.loaded_at.labels(model)
        self._counted_failures = 0

    def count_request(self, status: int, seconds: float) -> None:
        self._requests(status).inc()
        self._request_seconds.observe(seconds)

    def count_instances(self, total: int, unscored: int, featureless: int) -> None:
        self._instances.inc(total)
        if unscored:
            self._unscored.inc(unscored)
        if featureless:
            self._featureless.inc(featureless)

    def count_fields(self, missing: Mapping[str, int], unknown: Mapping[str, int]) -> None:
        for name, count in missing.items():
            self._missing(name).inc(count)
        for name, count in unknown.items():
            self._unknown(name).inc(count)

    def follow(self, current: "CurrentModel") -> None:
        self._version.set(current.loaded.version)
        self._loaded_at.set(current.loaded.loaded_at)
        self._failed_loads.inc(current.failures - self._counted_failures)
        self._counted_failures = current.failures
