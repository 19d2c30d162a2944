"""Counting the features that a model's requests lack, and the fields that it does not know."""

import threading
from collections.abc import Collection

from fourier_beam.models.errors import log
from fourier_beam.operators.events.invisible import similar_name
from fourier_beam.operators.scoring.fields import Findings, listed
from fourier_beam.pipelines.server.metrics import ModelMetrics

# Clients choose the unknown names, and each becomes a series in Prometheus and a line in the log.
MOST_UNKNOWN_NAMES = 100
OTHER_NAMES = "(other)"
_LONGEST_NAME = 100


class FieldCounts:
    """Any thread may `add` to it. Prometheus counts slowly, so the counts wait for `publish`."""

    def __init__(self, model_name: str, metrics: ModelMetrics) -> None:
        self._model_name = model_name
        self._metrics = metrics
        self._lock = threading.Lock()
        # By name, the counts since the last `publish`. Each name here has been logged.
        self._missing: dict[str, int] = {}
        self._unknown: dict[str, int] = {}

    def add(self, findings: Findings, known: Collection[str]) -> None:
        """Logs each name the first time. `known` are the fields that a client may have meant."""
        if not findings.missing and not findings.unknown:
            return
        with self._lock:
            self._add_unknown(findings.unknown, known)
            self._add_missing(findings.missing)

    def publish(self) -> None:
        with self._lock:
            self._metrics.count_fields(missing=self._missing, unknown=self._unknown)
            self._missing = dict.fromkeys(self._missing, 0)
            self._unknown = dict.fromkeys(self._unknown, 0)

    def _add_missing(self, counts: dict[str, int]) -> None:
        new_names = []
        for name, count in counts.items():
            if name in self._missing:
                self._missing[name] += count
            else:
                self._missing[name] = count
                new_names.append(repr(name))
        if new_names:
            log.warning(
                "model %s was asked about an instance with no value for %s",
                self._model_name,
                listed(new_names),
            )

    def _add_unknown(self, counts: dict[str, int], known: Collection[str]) -> None:
        for whole_name, count in counts.items():
            name = whole_name[:_LONGEST_NAME]
            if name not in self._unknown and len(self._unknown) >= MOST_UNKNOWN_NAMES:
                name = OTHER_NAMES
            if name in self._unknown:
                self._unknown[name] += count
            else:
                self._unknown[name] = count
                self._log_unknown(name, known)

    def _log_unknown(self, name: str, known: Collection[str]) -> None:
        if name == OTHER_NAMES:
            log.warning(
                "model %s has met %d unknown fields, and counts any more as %s",
                self._model_name,
                MOST_UNKNOWN_NAMES,
                OTHER_NAMES,
            )
            return
        innermost = name.rpartition(".")[2]  # A known field may have come inside a wrapper.
        similar = similar_name(innermost, known)
        hint = f"; did you mean {similar!r}?" if similar else ""
        log.warning("model %s ignores the unknown field %r%s", self._model_name, name, hint)
