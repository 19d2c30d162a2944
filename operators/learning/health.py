"""What whoever is on call needs to know of a live shard: gauges, and a line in the log."""

import time
from typing import NamedTuple

from fourier_beam.models.cycles.clock import BEFORE_ALL
from fourier_beam.models.cycles.durations import SECOND
from fourier_beam.models.errors import log
from fourier_beam.models.tasks.base import LOSS, OBSERVED, PREDICTED
from fourier_beam.operators.learning.chunks import Arrivals, Chunk, Stop
from fourier_beam.operators.learning.metrics.comparison import OURS, THEIRS
from fourier_beam.operators.learning.policy import CheckpointPolicy
from fourier_beam.operators.learning.shard import Shard
from fourier_beam.operators.learning.summary import iso_seconds

# Until the first line of the log, and between lines.
FIRST_SECONDS = 5.0
LOG_SECONDS = 30.0
_RECENT_BLOCKS = 2  # Of the timeline, over which calibration is taken.
_LARGEST_GAUGE = 1e18  # Beam's gauges are integers of 64 bits.


class _Published(NamedTuple):
    """Of the published predictions that were scored of late."""

    calibration: float | None
    loss_ratio: float | None  # Their loss, over that of the predictions that were made in order.


class _Reading(NamedTuple):
    lag: float  # In seconds: the worst since the last reading.
    checkpoint_age: float  # In seconds.
    held: int
    join_rate: float | None  # Since the last reading. None if no event began to wait for a label.
    calibration: float | None
    published: _Published | None  # None unless events are predicted on arrival.

    def gauges(self) -> dict[str, int]:
        gauges = {
            "lag_ms": round(self.lag * 1000),
            "checkpoint_age_seconds": round(self.checkpoint_age),
            "held": self.held,
        }
        ratios = {"join_rate": self.join_rate, "calibration": self.calibration}
        if self.published:
            ratios["published_calibration"] = self.published.calibration
            ratios["published_loss_ratio"] = self.published.loss_ratio
        for name, ratio in ratios.items():
            if ratio is not None:
                gauges[f"{name}_ppm"] = _parts_per_million(ratio)
        return gauges


class Health:
    """Takes a reading of a shard every LOG_SECONDS, and when it stops."""

    def __init__(self, shard: Shard, policy: CheckpointPolicy | None) -> None:
        self._shard = shard
        self._policy = policy
        self.lag = 0.0  # Seconds from the publishing of the newest chunk's oldest message.
        self._next_reading = time.monotonic() + FIRST_SECONDS
        self._worst_lag = 0.0  # Since the last reading.
        # At the last reading: the events that had begun to wait, and the labels that were joined.
        self._awaited_before = 0
        self._joined_before = 0

    def note(self, chunk: Chunk) -> dict[str, int]:
        """Call it after each chunk. When it logs a line, it returns the gauges."""
        published = _first_published(chunk)
        if published is not None:
            self.lag = time.time() - published / SECOND
            self._worst_lag = max(self._worst_lag, self.lag)
        if time.monotonic() < self._next_reading and not isinstance(chunk, Stop):
            return {}

        reading = self._read()
        self._log(reading)
        self._next_reading = time.monotonic() + LOG_SECONDS
        self._worst_lag = 0.0
        self._awaited_before = self._shard.progress.awaited
        self._joined_before = self._shard.progress.joined
        return reading.gauges()

    def _read(self) -> _Reading:
        shard = self._shard
        awaited = shard.progress.awaited - self._awaited_before
        joined = shard.progress.joined - self._joined_before
        main_model_sums = shard.evaluator.history.blocks().sums[:, 0]
        recent = main_model_sums[-_RECENT_BLOCKS:].sum(axis=0)
        return _Reading(
            lag=self._worst_lag,
            checkpoint_age=self._policy.age if self._policy else 0.0,
            held=len(shard.buffer.held),
            join_rate=joined / awaited if awaited else None,
            calibration=_ratio(recent[PREDICTED], recent[OBSERVED]),
            published=self._read_published(),
        )

    def _read_published(self) -> _Published | None:
        blocks = self._shard.evaluator.published.comparison.history.blocks()
        recent = blocks.sums[-_RECENT_BLOCKS:].sum(axis=0)
        if not recent.any():
            return None
        return _Published(
            calibration=_ratio(recent[THEIRS, PREDICTED], recent[THEIRS, OBSERVED]),
            loss_ratio=_ratio(recent[THEIRS, LOSS], recent[OURS, LOSS]),
        )

    def _log(self, reading: _Reading) -> None:
        progress = self._shard.progress
        published = ""
        if reading.published:
            calibration = _ratio_text(reading.published.calibration)
            loss_ratio = _ratio_text(reading.published.loss_ratio)
            published = f"; as published: calibration {calibration}, loss ratio {loss_ratio}"
        log.info(
            "shard %d: lag %.1fs, checkpoint age %.0fs, join rate %s, rejected %d, calibration %s, "
            "predicted %d, learned %d, late %d, held %d, trained to %s%s",
            self._shard.number,
            reading.lag,
            reading.checkpoint_age,
            _ratio_text(reading.join_rate),
            sum(progress.rejected.values()),
            _ratio_text(reading.calibration),
            progress.predicted,
            progress.learned,
            progress.late,
            reading.held,
            iso_seconds(progress.watermark) if progress.watermark > BEFORE_ALL else "-",
            published,
        )


def _first_published(chunk: Chunk) -> int | None:
    """When the chunk's oldest message was published, if it tells of any."""
    if not isinstance(chunk, Arrivals):
        return None
    if chunk.messages:
        return int(chunk.messages.published.min())
    return chunk.bulletin.published if chunk.bulletin else None


def _ratio(numerator: float, denominator: float) -> float | None:
    return numerator / denominator if denominator else None


def _parts_per_million(ratio: float) -> int:
    return round(min(max(ratio * 1e6, -_LARGEST_GAUGE), _LARGEST_GAUGE))


def _ratio_text(ratio: float | None) -> str:
    return "-" if ratio is None else f"{ratio:.3f}"
