"""How far time has come for one shard of a pipeline. The whole rule is in this file."""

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

# Beam's state has these fields of a Timekeeper under their own names, and its backlog under this.
_PLAIN_FIELDS = ("runner", "awaited", "unconfirmed", "confirmed_at")
_BACKLOG_KEY = "replay"


class Sources(NamedTuple):
    """Whose watermarks a shard follows."""

    readers: tuple[str, ...] = ()  # The names of our own readers, which send bulletins.
    has_others: bool = True  # Whether any other unbounded source feeds the shard.
    # The lateness to allow for. It is given only if one of the other sources is Dataflow's reader
    # of Pub/Sub, whose watermark allows for none.
    lateness: int | None = None


class _Reader(NamedTuple):
    """How far one of our readers has come, by its bulletins. Stored as a list."""

    time: int = BEFORE_ALL
    watermark: int = BEFORE_ALL
    is_idle: bool = False


@dataclass
class Timekeeper:
    """Says which micro-batches are complete, and which watermark to wait for next.

    Time is the runner's watermark, of which a DoFn learns only when a timer fires. Three things
    can keep time behind it:

    - Our readers. Time never passes the slowest of them, so a drain closes no micro-batch.
    - On Dataflow, a backlog of old events: see `BacklogLimit`.
    - Labels from another source, where `silence_is_a_label`. A drain fires every timer, and each
      waiting event would become a negative. So time moves only when a label arrives. On Dataflow
      that label may have been on its way before the drain, so time moves to where it stood at one
      label only when another confirms it, CONFIRM_SECONDS or more later.

    `hear_rows`, `hear_watermark` and `end_round` return the time before which micro-batches are
    complete, or BEFORE_ALL if time stands still. Times are microseconds of event time, but `now` is
    real time in seconds.
    """

    clock: Clock
    sources: Sources
    silence_is_a_label: bool
    runner: int = BEFORE_ALL  # The runner's watermark, less any lateness.
    readers: dict[str, _Reader] = field(default_factory=dict)  # By name.
    awaited: int = BEFORE_ALL  # The readers' watermark that the timer is set for.
    backlog: BacklogLimit = field(default_factory=BacklogLimit)
    unconfirmed: int = BEFORE_ALL  # What was complete when a label last came.
    confirmed_at: float = 0.0  # The real time from which the next label confirms that.

    def hear_rows(self, chunk: Arrivals, watermark: int, now: float) -> int:
        """Note a chunk. `watermark` is how far the shard has come so far."""
        if self._is_on_dataflow:
            self._watch_for_backlog(chunk, watermark, now)
        if not self._waits_for_labels:
            return self._complete_before()
        if chunk.labels is None:
            return BEFORE_ALL
        if self._is_on_dataflow:
            return self._confirm(now)
        return self._complete_before()

    def hear_bulletin(self, bulletin: Bulletin) -> None:
        # Bulletins may come in any order, and a reader that restarts begins its time anew.
        so_far = self.readers.get(bulletin.reader, _Reader())
        self.readers[bulletin.reader] = _Reader(
            time=max(so_far.time, bulletin.time),
            watermark=max(so_far.watermark, bulletin.watermark),
            is_idle=bulletin.is_idle,
        )

    def hear_watermark(self, watermark: int) -> int:
        """Note that a timer has fired at this watermark of the runner."""
        self.runner = max(self.runner, watermark - self._lateness)
        return BEFORE_ALL if self._waits_for_labels else self._complete_before()

    def end_round(self) -> int:
        """Call it ROUND_SECONDS after the BacklogLimit has news."""
        self.backlog.end_round(self._lateness)
        return BEFORE_ALL if self._waits_for_labels else self._complete_before()

    @property
    def open_from(self) -> int:
        """The first micro-batch whose end the runner's watermark has not passed."""
        return self._batch_start(self.runner)

    @property
    def is_idle(self) -> bool:
        """Whether every source is known to be silent, which only our own readers can say."""
        if self.sources.has_others:
            return False
        return all(reader.is_idle for reader in self._our_readers())

    def next_watermark(self, earliest_held: int | None, needed: int | None = None) -> int | None:
        """The watermark to set the timer for, or None if only the end of the stream is left.

        `earliest_held` is the first micro-batch from `open_from` on that has events, and `needed`
        is any other watermark that the shard waits for.
        """
        if not self.sources.has_others:
            return self._await_readers()
        wanted = []
        if needed is not None:
            wanted.append(needed)
        if earliest_held is not None:
            _, batch_end = self.clock.bounds(earliest_held)
            wanted.append(batch_end)
        return min(wanted) + self._lateness if wanted else None

    def to_dict(self) -> dict[str, Any]:
        """The fields that change, for JSON."""
        stored = {name: getattr(self, name) for name in _PLAIN_FIELDS}
        stored["readers"] = self.readers
        stored[_BACKLOG_KEY] = self.backlog.to_dict()
        return stored

    def restore(self, stored: Mapping[str, Any]) -> None:
        for name in _PLAIN_FIELDS:
            if name in stored:
                setattr(self, name, stored[name])
        readers = stored.get("readers", {})
        self.readers = {name: _Reader(*fields) for name, fields in readers.items()}
        self.backlog = BacklogLimit.of(stored.get(_BACKLOG_KEY, {}))

    def _watch_for_backlog(self, chunk: Arrivals, watermark: int, now: float) -> None:
        times = [rows.time for rows in (chunk.events, chunk.labels) if rows]
        if times:
            published = chunk.messages.published.min() if chunk.messages else now * SECOND
            self.backlog.hear(np.concatenate(times), int(published), watermark)

    def _await_readers(self) -> int | None:
        """With our readers alone, the timer is set for as far as the slowest has come.

        A timer that is set anew fires only a bundle later, so a backlog would otherwise take a
        bundle for each micro-batch. The timer stays where it is until it fires, or a reader that
        runs ahead would put it off for ever.
        """
        has_fired = self.awaited <= self.runner
        if has_fired:
            self.awaited = min(reader.watermark for reader in self._our_readers())
        return self.awaited if self.awaited > self.runner else None

    def _complete_before(self) -> int:
        reader_times = [reader.time for reader in self._our_readers()]
        return self._batch_start(min([self.runner, self.backlog.limit, *reader_times]))

    def _confirm(self, now: float) -> int:
        """A label has come. Returns what was complete at the last one, if that was long ago."""
        if now < self.confirmed_at:
            return BEFORE_ALL
        confirmed = self.unconfirmed
        self.unconfirmed = self._complete_before()
        self.confirmed_at = now + CONFIRM_SECONDS
        return confirmed

    def _batch_start(self, time: int) -> int:
        if time <= BEFORE_ALL:
            return BEFORE_ALL
        start, _ = self.clock.bounds(time)
        return start

    def _our_readers(self) -> list[_Reader]:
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
