"""Receipts for single rows, where a user's steps have hidden which message each came in.

An id is remembered for --dedup-window of event time, which a fast replay covers in a moment. After
a restart, the events that were not acknowledged would then be rejected as too old, though they were
predicted. A receipt is kept until its row is acknowledged, however far time has moved.
"""

import json
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from fourier_beam.models.cycles.clock import BEFORE_ALL
from fourier_beam.models.features.hashing import combine
from fourier_beam.operators.checkpoints.progress import Progress
from fourier_beam.operators.events.hashing import hash_texts
from fourier_beam.operators.events.rows import Receipts
from fourier_beam.operators.learning.buffer import RECEIPTS
from fourier_beam.operators.learning.chunks import Arrivals
from fourier_beam.operators.queues.fragments import Queue


class RowReceipts:
    """Keeps them in a shard's queue of receipts: `message` is a row's hash, `published` its time.

    The hash leaves the features out, since a user's step may work them out anew each time.
    """

    def __init__(self, queue: Queue[Receipts], progress: Progress) -> None:
        self._queue = queue
        self._progress = progress

    def without_redelivered(self, chunk: Arrivals) -> Arrivals:
        if events := chunk.events:
            identity = combine(combine(events.key_hash, events.id_hash), events.time)
            # A row that repeats an event in order to bring its label is no redelivery.
            labels = np.where(np.isnan(events.label), np.inf, events.label).astype(np.float64)
            hashes = combine(combine(identity, labels.view(np.int64)), events.label_due)
            chunk = replace(chunk, events=events[self._are_new(hashes, events.time)])
        if records := chunk.labels:
            hashes = combine(records.id_hash, records.time)
            chunk = replace(chunk, labels=records[self._are_new(hashes, records.time)])
        if rejected := chunk.rejected:
            chunk = replace(chunk, rejected=rejected.filter(self._are_new_rejects(rejected)))
        return chunk

    def forget(self, settled: int) -> None:
        """Drop the oldest receipts, of rows from before `settled`.

        Many are kept all the same, since a broker may lose an acknowledgement.
        """
        while len(self._queue) > RECEIPTS:
            oldest = self._queue.parts()[0]
            if oldest.published[-1] >= settled or len(self._queue) - len(oldest) < RECEIPTS:
                return
            del self._queue.entries[0]

    def _are_new_rejects(self, rejected: pa.Table) -> np.ndarray:
        """These may have no time, so they are filed under the newest, and sought among all."""
        sources = hash_texts(rejected["source"].combine_chunks())
        texts = hash_texts(pa.array(map(_as_if_alone, rejected["raw"].to_pylist()), pa.string()))
        times = np.full(len(rejected), self._progress.newest_event)
        return self._are_new(combine(sources, texts), times, since=BEFORE_ALL)

    def _are_new(
        self, hashes: np.ndarray, times: np.ndarray, since: int | None = None
    ) -> np.ndarray:
        """Which rows have no receipt. Each of those gets one."""
        earliest = int(times.min()) if since is None else since
        found = [part.message for part in self._queue.having("message", hashes, earliest)]
        is_new = ~np.isin(hashes, np.concatenate(found)) if found else np.ones(len(hashes), bool)
        self._progress.redelivered += int((~is_new).sum())
        self._queue.add(Receipts.of({"published": times[is_new], "message": hashes[is_new]}))
        return is_new


def _as_if_alone(raw: str) -> str:
    """In a table, a row gets the columns and the types of its neighbours. This leaves those out."""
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
