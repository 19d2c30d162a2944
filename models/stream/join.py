"""Labels that come apart from their events, joined by id.

An event takes the first label with its id that is within --label-timeout of it, before or after.
Events and labels wait in immutable segments, and nothing marks an event as joined: it was if an
earlier label for it is still kept.
"""

from typing import NamedTuple

import numpy as np
import pyarrow as pa

from fourier_beam.models.clock import AFTER_ALL, BEFORE_ALL, Clock
from fourier_beam.models.errors import UsageError
from fourier_beam.models.parsing.labels import NO_LABELS, missing_label
from fourier_beam.models.spec import Spec
from fourier_beam.models.stream import tables
from fourier_beam.models.stream.lessons import LEARN, SCORE, Lessons
from fourier_beam.models.stream.segments import Queue
from fourier_beam.models.stream.tables import column

MAX_PENDING = 200_000_000  # In one shard.


class Matched(NamedTuple):
    """Rows are counted through `earlier`, and then through the new events."""

    earlier: list[pa.Table]  # The waiting events that a label or a timeout concerns.
    lessons: Lessons
    joined: np.ndarray  # The rows that have just met their label,
    labels: pa.Table  # and those labels.
    waits: np.ndarray  # A mask of the new events that go on waiting.


def first_labels(labels: pa.Table, ranks: np.ndarray, times: np.ndarray, reach: int) -> np.ndarray:
    """For each event the row of its first label within `reach`, or −1."""
    if not (size := labels.num_rows):
        return np.full(len(ranks), -1)
    ids, known = column(labels, "rank"), column(labels, "time")
    # Each event is sorted in among the labels, just ahead of the earliest that it would take.
    values = np.concatenate([column(labels, "label"), np.full(len(ranks), -np.inf)])
    order = np.lexsort((values, np.concatenate([known, times - reach]), np.append(ids, ranks)))
    is_label = order < size
    found = np.empty(len(ranks), np.int64)
    following = np.minimum(np.cumsum(is_label)[~is_label], size - 1)
    found[order[~is_label] - size] = order[is_label][following]
    return np.where((ids[found] == ranks) & (np.abs(known[found] - times) <= reach), found, -1)


class Join:
    def __init__(self, spec: Spec) -> None:
        self._spec, self._clock = spec, Clock.of(spec)
        self._timeout = spec.micros("label_timeout")
        self._missing = missing_label(spec)
        self.coming = Queue("batch")  # Labels that time has not reached.
        self.known = Queue("time")  # Those that it has, while an event may still ask for them.
        self.pending = Queue("deadline")  # Predicted events, until their wait ends.

    def deadlines(self, times: np.ndarray) -> np.ndarray:
        return self._clock.start(times + self._timeout)

    def match(self, new: pa.Table, before: int, expired: int, expires: int) -> Matched:
        """Take in the labels known before a micro-batch, and end waits from `expired` to `expires`.

        Every label from before `expires` must have come, or its event would count as having none.
        """
        fresh = tables.concat([NO_LABELS, *self.coming.release(before)]).combine_chunks()
        earlier = self.pending.release(expires)
        earlier += self.pending.having("rank", column(fresh, "rank"))
        ranks, times, batches = (
            np.concatenate([column(part, name) for part in (*earlier, new)])
            for name in ("rank", "time", "batch")
        )
        is_new = np.arange(len(ranks)) >= len(ranks) - new.num_rows
        old = tables.concat([NO_LABELS, *self.known.having("rank", ranks)])
        was_joined = ~is_new & (first_labels(old, ranks, times, self._timeout) >= 0)
        labels = tables.concat([old, fresh]).combine_chunks()
        found = first_labels(labels, ranks, times, self._timeout)
        joins = (found >= 0) & ~was_joined
        label = np.append(column(labels, "label"), self._missing)[found]
        known = np.maximum(np.append(column(labels, "batch"), AFTER_ALL)[found], batches)
        deadlines = self.deadlines(times)
        waits = deadlines >= expires

        # Labels are kept for as long as a late event is taken. For an older one, silence may only
        # mean that its label has been forgotten.
        lateness = self._spec.micros("dedup_window")
        ends = ~waits & ((found >= 0) | ~is_new | (deadlines >= expired - lateness))
        if self._spec.missing_label is None:
            parts, waits = [Lessons.of(joins, known, label, LEARN | SCORE)], waits & ~joins
        elif self._spec.learn_early:
            parts = [
                Lessons.of(is_new & (waits | ends), batches, 0.0, LEARN),
                Lessons.of(joins & (label == 1), known, label, LEARN),
                Lessons.of(ends, deadlines, label, SCORE),
            ]
        else:
            parts = [Lessons.of(ends, deadlines, label, LEARN | SCORE)]
        self.known.add(fresh)
        if expires > BEFORE_ALL:
            self.known.release(expires - 2 * self._timeout - lateness)
        joined = labels.take(found[joins])
        return Matched(earlier, Lessons.concat(parts), np.flatnonzero(joins), joined, waits[is_new])

    def keep(self, events: pa.Table) -> None:
        self.pending.add(events.append_column("deadline", [self.deadlines(column(events, "time"))]))
        if len(self.pending) > MAX_PENDING:
            raise UsageError(
                f"over {MAX_PENDING:,} events wait for a label; check that --label-input keeps up "
                "with --input, or shorten --label-timeout"
            )
