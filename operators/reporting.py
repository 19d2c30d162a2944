"""A shard's results as numbered reports, with a checkpoint when one is due, and Beam's counters."""

import time

import numpy as np
import pyarrow as pa
from apache_beam.metrics import Metrics

from fourier_beam.models.clock import AFTER_ALL, BEFORE_ALL, Clock
from fourier_beam.models.durations import SECOND
from fourier_beam.models.parsing.rejects import too_old_rows
from fourier_beam.models.shard import Results, Shard
from fourier_beam.models.storage.checkpoint import Checkpoint
from fourier_beam.models.stream import tables
from fourier_beam.operators.chunks import Report
from fourier_beam.operators.state import Resident

NAMESPACE = "fourier_beam"


def _counts(shard: Shard) -> dict[str, int]:
    progress = shard.progress
    skipped, rejected = progress.repeats + progress.too_old, sum(progress.rejected.values())
    return {
        "events": progress.predicted + skipped + rejected,
        "predicted": progress.predicted,
        "learned": progress.learned,
        "skipped": skipped,
        "rejected": rejected,
        "late": progress.late,
        "skipped_updates": shard.ensemble.skipped_updates(),
        "checkpoints": progress.checkpoints,
    }


class Reporter:
    """Made before a shard is moved on, and asked for reports after."""

    def __init__(self, resident: Resident, cycles: int) -> None:
        self._resident, self._shard, self._cycles = resident, resident.shard, cycles
        self._counted, self._frontier = _counts(self._shard), self._shard.progress.frontier

    def report(
        self, results: Results, rejected: pa.Table | None = None, commit: bool = False
    ) -> list[Report]:
        shard, progress = self._shard, self._shard.progress
        if rejected is not None:
            shard.count_rejected(rejected)
        parts = [
            table if table is not None and table.num_rows else None
            for table in (results.predictions, results.metrics, rejected)
        ]
        commit = commit or self._is_due()
        reports = []
        if commit or any(part is not None for part in parts):
            progress.reports += 1
            progress.checkpoints += commit
            checkpoint = Checkpoint.of(shard) if commit else None
            reports.append(Report(shard.number, progress.reports, *parts, checkpoint))
        if commit:
            self._resident.checkpointed_at = time.monotonic()
        before, self._counted, self._frontier = self._counted, _counts(shard), progress.frontier
        for name, count in self._counted.items():
            Metrics.counter(NAMESPACE, name).inc(count - before[name])
        return reports

    def report_live(self, results: Results, rejected: pa.Table | None = None) -> list[Report]:
        """A live row that is too old is rejected, not skipped: there is no file to find it in."""
        if results.too_old is not None:
            old = too_old_rows(results.too_old)
            self._shard.progress.too_old -= old.num_rows
            self._shard.progress.too_old_in_input = []
            rejected = old if rejected is None else tables.concat([rejected, old])
        return self.report(results, rejected)

    def finish(self) -> list[Report]:
        """Predict what is held and commit. Open cycles are reported past the commit, so that a
        resumed run removes their rows and writes them again in full.
        """
        shard, progress, reports = self._shard, self._shard.progress, []
        if not progress.finished:
            results = shard.release(AFTER_ALL)
            progress.finished = True
            reports = self.report(results, commit=True)
        metrics = shard.scores.open_cycles(progress.keys)
        return reports + [Report(shard.number, progress.reports + 1, metrics=metrics)] * bool(
            len(metrics)
        )

    def _is_due(self) -> bool:
        spec, frontier = self._shard.spec, self._shard.progress.frontier
        waited = (time.monotonic() - self._resident.checkpointed_at) * SECOND
        if waited >= spec.micros("checkpoint_interval"):
            return True
        if frontier == self._frontier or self._frontier == BEFORE_ALL:
            return False
        before, now = Clock.of(spec).cycle(np.array([self._frontier, frontier])) // self._cycles
        return bool(now > before)
