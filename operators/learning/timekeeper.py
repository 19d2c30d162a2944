"""How far time has come for one shard of a pipeline. The whole rule is in this file."""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from fourier_beam.models.cycles.clock import BEFORE_ALL, Clock
from fourier_beam.models.cycles.durations import SECOND
from fourier_beam.operators.learning.backlog import BacklogLimit
from fourier_beam.operators.learning.bulletins import Bulletin
from fourier_beam.operators.learning.chunks import Arrivals

CONFIRM_SECONDS = 30.0  # Far longer than a label is gathered for.


class Sources(NamedTuple):
    """Whose watermarks a shard follows."""

    readers: tuple[str, ...] = ()  # The names of our own readers, which send bulletins.
    has_others: bool = True  # Whether any other unbounded source feeds it.
    # Given if one of those is Dataflow's reader of Pub/Sub, whose watermark allows for none.
    lateness: int | None = None


class _Reader(NamedTuple):
    """From its newest bulletin."""

    time: int = BEFORE_ALL
    watermark: int = BEFORE_ALL
    is_idle: bool = False


@dataclass
class Timekeeper:
    """Says which micro-batches are complete, and which watermark to wait for next.

    Time is the runner's watermark, of which a DoFn learns only when a timer fires. Three things
    can hold it back:

    - Our readers. Time never passes the slowest of them, so a drain closes no micro-batch.
    - On Dataflow, a replay: see `BacklogLimit`.
    - Labels from another source, where `silence_is_a_label`. A drain fires every timer, and each
      waiting event would become a negative. So time moves only when a label arrives. On Dataflow
      that label may have been on its way before the drain, so it must come a while later.

    The methods that take news return the time before which micro-batches are complete, or
    BEFORE_ALL if time stands still. Times are microseconds, but `now` is real time in seconds.
    """

    clock: Clock
    sources: Sources
    silence_is_a_label: bool
    runner: int = BEFORE_ALL  # Its watermark has reached this, less any lateness.
    readers: dict[str, _Reader] = field(default_factory=dict)
    awaited: int = BEFORE_ALL  # The readers' watermark that the timer is set for.
    replay: BacklogLimit = field(default_factory=BacklogLimit)
    unconfirmed: int = BEFORE_ALL  # The time when a label last came,
    confirmed_at: float = 0.0  # and the real time from which the next label confirms it.

    def hear_rows(self, chunk: Arrivals, watermark: int, now: float) -> int:
        """`watermark` is how far the shard has come so far."""
        times = [rows.time for rows in (chunk.events, chunk.labels) if rows]
        if times and self._is_on_dataflow:
            published = chunk.messages.published.min() if chunk.messages else now * SECOND
            self.replay.hear(np.concatenate(times), int(published), watermark)
        if not self._waits_for_labels:
            return self._complete()
        if chunk.labels is None:
            return BEFORE_ALL
        return self._confirmed(now) if self._is_on_dataflow else self._complete()

    def hear_bulletin(self, bulletin: Bulletin) -> None:
        """Bulletins may come in any order, and a reader that restarts begins its time anew."""
        known = self.readers.get(bulletin.reader, _Reader())
        self.readers[bulletin.reader] = _Reader(
            time=max(known.time, bulletin.time),
            watermark=max(known.watermark, bulletin.watermark),
            is_idle=bulletin.is_idle,
        )

    def hear_watermark(self, watermark: int) -> int:
        self.runner = max(self.runner, watermark - self._lateness)
        return BEFORE_ALL if self._waits_for_labels else self._complete()

    def end_round(self) -> int:
        """Call it `backlog.ROUND_SECONDS` after the replay has news."""
        self.replay.end_round(self._lateness)
        return BEFORE_ALL if self._waits_for_labels else self._complete()

    @property
    def open_from(self) -> int:
        """The first micro-batch whose end the runner's watermark has not passed."""
        return self._batch_start(self.runner)

    @property
    def is_idle(self) -> bool:
        return not self.sources.has_others and all(reader.is_idle for reader in self._ours())

    def next_watermark(self, earliest_held: int | None, needed: int | None = None) -> int | None:
        """The one to set the timer for, or None if only the end of the stream is left.

        `earliest_held` is the first micro-batch from `open_from` on that has events, and `needed`
        is any other watermark that the shard waits for.

        A timer that is set anew fires only a bundle later, so a backlog would take a bundle for
        each micro-batch. With our readers alone, it is set for as far as they have come. It then
        stays there until it fires, or a reader that runs ahead would put it off for ever.
        """
        if not self.sources.has_others:
            if self.awaited <= self.runner:
                self.awaited = min(reader.watermark for reader in self._ours())
            return self.awaited if self.awaited > self.runner else None
        wanted = [] if needed is None else [needed]
        if earliest_held is not None:
            wanted.append(self.clock.bounds(earliest_held)[1])
        return min(wanted) + self._lateness if wanted else None

    def to_dict(self) -> dict[str, Any]:
        """What changes, for JSON."""
        plain = {name: getattr(self, name) for name in _PLAIN_FIELDS}
        return plain | {"readers": self.readers, "replay": dataclasses.asdict(self.replay)}

    def restore(self, stored: Mapping[str, Any]) -> None:
        for name in stored.keys() & _PLAIN_FIELDS:
            setattr(self, name, stored[name])
        self.readers = {name: _Reader(*row) for name, row in stored.get("readers", {}).items()}
        self.replay = BacklogLimit(**stored.get("replay", {}))

    def _complete(self) -> int:
        reader_times = [reader.time for reader in self._ours()]
        return self._batch_start(min([self.runner, self.replay.limit, *reader_times]))

    def _confirmed(self, now: float) -> int:
        if now < self.confirmed_at:
            return BEFORE_ALL
        confirmed = self.unconfirmed
        self.unconfirmed = self._complete()
        self.confirmed_at = now + CONFIRM_SECONDS
        return confirmed

    def _batch_start(self, time: int) -> int:
        return BEFORE_ALL if time <= BEFORE_ALL else self.clock.bounds(time)[0]

    def _ours(self) -> list[_Reader]:
        return [self.readers.get(name, _Reader()) for name in self.sources.readers]

    @property
    def _waits_for_labels(self) -> bool:
        return self.silence_is_a_label and self.sources.has_others

    @property
    def _is_on_dataflow(self) -> bool:
        return self.sources.lateness is not None

    @property
    def _lateness(self) -> int:
        return self.sources.lateness or 0


_PLAIN_FIELDS = ("runner", "awaited", "unconfirmed", "confirmed_at")
