"""Counting the features that a model's requests lack, and the fields that it does not know."""

import difflib
import threading
from collections import Counter

from fourier_beam.models.errors import log
from fourier_beam.operators.scoring.fields import FieldCheck, Findings, listed
from fourier_beam.pipelines.server.metrics import ModelMetrics

# Clients choose the unknown names, and each becomes a series in Prometheus and a line in the log.
MOST_UNKNOWN_NAMES = 100
OTHER_NAMES = "(other)"
_LONGEST_NAME = 100


class FieldCounts:
    """Any thread may `add` to it. The log and the metrics are slow, and wait for `publish`."""

    def __init__(self, model_name: str, metrics: ModelMetrics) -> None:
        self._model_name = model_name
        self._metrics = metrics
        self._lock = threading.Lock()
        # The counts since the last `publish`.
        self._missing: Counter[str] = Counter()
        self._unknown: Counter[str] = Counter()
        self._unknown_names: set[str] = set()  # Those that have a count of their own.
        self._logged_missing: set[str] = set()
        self._logged_unknown: set[str] = set()

    def add(self, findings: Findings) -> None:
        if not findings.missing and not findings.unknown:
            return
        with self._lock:
            self._missing.update(findings.missing)
            for name, count in findings.unknown.items():
                self._unknown[self._counted_as(name)] += count

    def _counted_as(self, name: str) -> str:
        name = name[:_LONGEST_NAME]
        if len(self._unknown_names) < MOST_UNKNOWN_NAMES:
            self._unknown_names.add(name)
        return name if name in self._unknown_names else OTHER_NAMES

    def publish(self, field_check: FieldCheck) -> None:
        """Move the counts into the metrics, and log each name the first time that it has one."""
        with self._lock:
            self._metrics.count_fields(missing=self._missing, unknown=self._unknown)
            new_missing = [name for name in self._missing if name not in self._logged_missing]
            new_unknown = [name for name in self._unknown if name not in self._logged_unknown]
            self._logged_missing.update(new_missing)
            self._logged_unknown.update(new_unknown)
            self._missing.clear()
            self._unknown.clear()
        for name in new_unknown:
            self._log_unknown(name, field_check)
        if new_missing:
            log.warning(
                "model %s was asked about an instance with no value for %s",
                self._model_name,
                listed([repr(name) for name in new_missing]),
            )

    def _log_unknown(self, name: str, field_check: FieldCheck) -> None:
        if name == OTHER_NAMES:
            log.warning(
                "model %s has met %d unknown fields, and counts any more as %s",
                self._model_name,
                MOST_UNKNOWN_NAMES,
                OTHER_NAMES,
            )
            return
        innermost = name.rpartition(".")[2]  # A known field may have come inside a wrapper.
        similar = difflib.get_close_matches(innermost.lower(), field_check.known, n=1)
        hint = f"; did you mean {similar[0]!r}?" if similar else ""
        log.warning("model %s ignores the unknown field %r%s", self._model_name, name, hint)
