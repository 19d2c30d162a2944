"""How a shard knows what a broker delivers a second time.

An id is remembered for --dedup-window of event time, which a job that works through a backlog
covers in a moment. After a restart, the events that were not acknowledged would then be rejected
as too old, though they were predicted. So a shard also notes what it was delivered, however far
time has moved since. It does so in one of three ways:

- by the next offset of each partition, where the broker has offsets;
- by a receipt for each message, where it has none;
- by a receipt for each row, where a user's own transforms hide which message a row came in.
"""

import json
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from fourier_beam.models.cycles.clock import BEFORE_ALL
from fourier_beam.models.errors import UsageError
from fourier_beam.models.features.hashing import combine
from fourier_beam.operators.checkpoints.progress import Progress
from fourier_beam.operators.events.hashing import hash_texts
from fourier_beam.operators.events.rows import Events, Receipts
from fourier_beam.operators.learning.chunks import Arrivals
from fourier_beam.operators.queues.fragments import Queue

# The receipts to keep: far more than are ever left unacknowledged. An event that comes again later
# still is known by its id.
RECEIPTS = 250_000


def redelivered_by_offset(messages: Receipts, covered: pa.Table, progress: Progress) -> np.ndarray:
    """The hashes of the messages that have come before. `covered` is `Arrivals.offsets`."""
    next_offsets = progress.offsets  # By partition.
    partitions = messages.table["partition"].combine_chunks()
    names = partitions.dictionary.to_pylist()
    first_unread = np.array([next_offsets.get(name, 0) for name in names], np.int64)
    redelivered = messages.message[messages.offset < first_unread[partitions.indices.to_numpy()]]

    for partition, start, end in zip(*covered.to_pydict().values(), strict=True):
        expected = next_offsets.get(partition, 0)
        if start > expected:
            raise UsageError(
                f"offsets {expected:,} to {start - 1:,} of {partition} never reached the "
                "model: this runner does not keep messages in order"
            )
        next_offsets[partition] = max(expected, end)
    progress.redelivered += len(redelivered)
    return redelivered


def redelivered_by_receipt(
    messages: Receipts, receipts: Queue[Receipts], progress: Progress
) -> np.ndarray:
    """The hashes of the messages that have come before. Each message gets a receipt."""
    known = receipts.having("message", messages.message, since=int(messages.published.min()))
    no_hashes = messages.message[:0]
    redelivered = np.unique(np.concatenate([no_hashes, *(part.message for part in known)]))
    progress.redelivered += len(redelivered)
    receipts.add(messages.only(["published", "message"]))
    while len(receipts) > RECEIPTS:
        del receipts.entries[0]
    return redelivered


class RowReceipts:
    """Receipts for single rows, each kept until its row is acknowledged.

    They go in a shard's queue of receipts, where `message` is a row's hash and `published` is its
    time. The hash leaves the features out, since a user's transform may work them out anew.
    """

    def __init__(self, queue: Queue[Receipts], progress: Progress) -> None:
        self._queue = queue
        self._progress = progress

    def without_redelivered(self, chunk: Arrivals) -> Arrivals:
        """The chunk less the rows that have a receipt. The others get one."""
        if chunk.events:
            is_new = self._are_new(_event_hashes(chunk.events), chunk.events.time)
            chunk = replace(chunk, events=chunk.events[is_new])
        if chunk.labels:
            hashes = combine(chunk.labels.id_hash, chunk.labels.time)
            is_new = self._are_new(hashes, chunk.labels.time)
            chunk = replace(chunk, labels=chunk.labels[is_new])
        if chunk.rejected:
            is_new = self._are_new_rejects(chunk.rejected)
            chunk = replace(chunk, rejected=chunk.rejected.filter(is_new))
        return chunk

    def forget(self, settled: int) -> None:
        """Drop the oldest receipts, of rows from before `settled`.

        At least RECEIPTS are kept all the same, since a broker may lose an acknowledgement.
        """
        while len(self._queue) > RECEIPTS:
            oldest = self._queue.parts()[0]
            is_unsettled = oldest.published[-1] >= settled
            if is_unsettled or len(self._queue) - len(oldest) < RECEIPTS:
                return
            del self._queue.entries[0]

    def _are_new_rejects(self, rejected: pa.Table) -> np.ndarray:
        """A rejected row may have no time, so it is filed under the newest and sought among all."""
        source_hashes = hash_texts(rejected["source"].combine_chunks())
        texts = [_as_if_alone(raw) for raw in rejected["raw"].to_pylist()]
        hashes = combine(source_hashes, hash_texts(pa.array(texts, pa.string())))
        times = np.full(len(rejected), self._progress.newest_event)
        return self._are_new(hashes, times, since=BEFORE_ALL)

    def _are_new(
        self, hashes: np.ndarray, times: np.ndarray, since: int | None = None
    ) -> np.ndarray:
        """A mask of the rows that have no receipt. Each of those gets one."""
        if since is None:
            since = int(times.min())
        known = [part.message for part in self._queue.having("message", hashes, since)]
        is_new = ~np.isin(hashes, np.concatenate(known)) if known else np.ones(len(hashes), bool)
        self._progress.redelivered += int((~is_new).sum())
        self._queue.add(Receipts.of({"published": times[is_new], "message": hashes[is_new]}))
        return is_new


def _event_hashes(events: Events) -> np.ndarray:
    """The label counts too: a row that repeats an event to bring its label is no redelivery."""
    identity = combine(combine(events.key_hash, events.id_hash), events.time)
    # NaN has many patterns of bits, and infinity has one.
    labels = np.where(np.isnan(events.label), np.inf, events.label).astype(np.float64)
    return combine(combine(identity, labels.view(np.int64)), events.label_due)


def _as_if_alone(raw: str) -> str:
    """A rejected row's text, in a form that does not depend on the rows that it was parsed with.

    In a table a row gets its neighbours' columns, as nulls, and their types, so 2 may become 2.0.
    """
    try:
        fields = json.loads(raw)
    except (ValueError, RecursionError):
        return raw
    if not isinstance(fields, dict):
        return raw
    texts = {name: _untyped(value) for name, value in fields.items() if value is not None}
    return json.dumps(texts, sort_keys=True)


def _untyped(value: Any) -> list[str]:
    items = value if isinstance(value, list) else [value]
    return [str(item).lower().removesuffix(".0") for item in items]
