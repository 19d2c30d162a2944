"""Labels that come apart from their events, joined by id.

An event takes the first label with its id that is within --label-timeout of it, before or after.
Events and labels wait in immutable fragments, and nothing marks an event as joined: it was if an
earlier label for it is still kept.
"""

from typing import NamedTuple

import numpy as np

from fourier_beam.models.cycles.clock import AFTER_ALL, BEFORE_ALL
from fourier_beam.models.errors import UsageError
from fourier_beam.operators.events.labels import NO_LABELS
from fourier_beam.operators.events.parser import Parser
from fourier_beam.operators.events.rows import Events, Labels
from fourier_beam.operators.events.schema import Schema
from fourier_beam.operators.learning.pending import LEARN, SCORE, PendingLabels
from fourier_beam.operators.queues.fragments import Queue

MAX_PENDING = 200_000_000  # In one shard.


class Matched(NamedTuple):
    """Rows are counted through `earlier`, and then through the new events."""

    earlier: list[Events]  # The waiting events that a label or a timeout concerns.
    pending: PendingLabels
    joined: np.ndarray  # The rows that have just met their label,
    labels: Labels  # and those labels.
    waits: np.ndarray  # A mask of the new events that go on waiting.


def first_labels(
    labels: Labels, id_hashes: np.ndarray, times: np.ndarray, reach: int
) -> np.ndarray:
    """For each event the row of its first label within `reach`, or −1."""
    if not (size := len(labels)):
        return np.full(len(id_hashes), -1)
    ids, known = labels.id_hash, labels.time
    # Each event is sorted in among the labels, just ahead of the earliest that it would take.
    values = np.concatenate([labels.label, np.full(len(id_hashes), -np.inf)])
    order = np.lexsort((values, np.concatenate([known, times - reach]), np.append(ids, id_hashes)))
    is_label = order < size
    found = np.empty(len(id_hashes), np.int64)
    following = np.minimum(np.cumsum(is_label)[~is_label], size - 1)
    found[order[~is_label] - size] = order[is_label][following]
    return np.where((ids[found] == id_hashes) & (np.abs(known[found] - times) <= reach), found, -1)


class Join:
    """Owns the labels and the events that wait for each other."""

    def __init__(self, spec: Schema) -> None:
        self._spec, self._clock = spec, spec.clock
        self._timeout, self._missing = spec.micros("label_timeout"), Parser(spec).missing_label
        self.coming = Queue(Labels, "batch_start")  # Labels that time has not reached.
        self.known = Queue(Labels, "time")  # Those that it has, while an event may ask for them.
        self.pending = Queue(Events, "deadline")  # Predicted events, until their wait ends.

    def deadlines(self, times: np.ndarray) -> np.ndarray:
        return self._clock.start(times + self._timeout)

    def match(self, new: Events, before: int, expired: int, expires: int) -> Matched:
        """Take in the labels known before a micro-batch, and end waits from `expired` to `expires`.

        Every label from before `expires` must have come, or its event would count as having none.
        """
        fresh = Labels.concat([NO_LABELS, *self.coming.release(before)])
        earlier = self.pending.release(expires) + self.pending.having("id_hash", fresh.id_hash)
        fields = ("id_hash", "time", "batch_start")
        events = Events.concat([part.only(fields) for part in (*earlier, new)])
        id_hashes, times, batches = events.id_hash, events.time, events.batch_start
        is_new = np.arange(len(id_hashes)) >= len(id_hashes) - len(new)
        old = Labels.concat([NO_LABELS, *self.known.having("id_hash", id_hashes)])
        was_joined = ~is_new & (first_labels(old, id_hashes, times, self._timeout) >= 0)
        labels = Labels.concat([old, fresh])
        found = first_labels(labels, id_hashes, times, self._timeout)
        joins = (found >= 0) & ~was_joined
        label = np.append(labels.label, self._missing)[found]
        known = np.maximum(np.append(labels.batch_start, AFTER_ALL)[found], batches)
        deadlines = self.deadlines(times)
        waits = deadlines >= expires

        # Labels are kept for as long as a late event is taken. For an older one, silence may only
        # mean that its label has been forgotten.
        lateness = self._spec.micros("dedup_window")
        ends = ~waits & ((found >= 0) | ~is_new | (deadlines >= expired - lateness))
        if self._spec.missing_label is None:
            parts, waits = [PendingLabels.of(joins, known, label, LEARN | SCORE)], waits & ~joins
        elif self._spec.learn_early:
            parts = [
                PendingLabels.of(is_new & (waits | ends), batches, 0.0, LEARN),
                PendingLabels.of(joins & (label == 1), known, label, LEARN),
                PendingLabels.of(ends, deadlines, label, SCORE),
            ]
        else:
            parts = [PendingLabels.of(ends, deadlines, label, LEARN | SCORE)]
        self.known.add(fresh)
        if expires > BEFORE_ALL:
            self.known.release(expires - 2 * self._timeout - lateness)
        joined = labels[found[joins]]
        return Matched(
            earlier, PendingLabels.concat(parts), np.flatnonzero(joins), joined, waits[is_new]
        )

    def keep(self, events: Events) -> None:
        self.pending.add(events.replace(deadline=self.deadlines(events.time)))
        if len(self.pending) > MAX_PENDING:
            raise UsageError(
                f"over {MAX_PENDING:,} events wait for a label; check that --label-input keeps up "
                "with --input, or shorten --label-timeout"
            )
