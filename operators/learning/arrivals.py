"""What a shard takes of a live chunk, and what it drops or rejects."""

from dataclasses import replace
from typing import NamedTuple, TypeVar

import numpy as np
import pyarrow as pa

from fourier_beam.models.cycles.clock import AFTER_ALL
from fourier_beam.operators.events import rejects, strays
from fourier_beam.operators.events.labels import newest_label
from fourier_beam.operators.events.messages import rejected_events
from fourier_beam.operators.events.rows import Events, Rows
from fourier_beam.operators.learning.chunks import Arrivals, concat_rejected
from fourier_beam.operators.learning.memory import Budget
from fourier_beam.operators.learning.redeliveries import (
    RowReceipts,
    redelivered_by_offset,
    redelivered_by_receipt,
)
from fourier_beam.operators.learning.shard import Shard

_Rows = TypeVar("_Rows", bound=Rows)
_NO_ROOM = "its key or series is new, and one more would pass --max-memory or a million a shard"
# These columns say where a row came from, which matters only if it is rejected.
_ORIGIN_COLUMNS = ("message", "source", "row", "raw")


class Screened(NamedTuple):
    events: Events | None  # For the caller to hold. None if the chunk had none for the shard.
    rejected: pa.Table


def screen_arrivals(shard: Shard, chunk: Arrivals, budget: Budget, row_receipts: bool) -> Screened:
    """Drop what has come before, hold the labels, withdraw strays, and reject unusable events."""
    chunk = _without_redelivered(shard, chunk, row_receipts)
    rejected = [rejects.NONE]
    if chunk.rejected is not None and shard.number == 0:  # One shard reports them for all.
        rejected.append(chunk.rejected)
    if chunk.messages and shard.number == 0:
        shard.progress.tombstones += int(chunk.messages.is_tombstone.sum())
    if chunk.labels is not None:
        shard.buffer.hold_labels(chunk.labels, newest_label(chunk.labels, AFTER_ALL))
    if chunk.strays:
        was_held = shard.buffer.withdraw(chunk.strays)
        rejected.append(chunk.strays[was_held].table)

    events = chunk.events.in_shard(shard.number, shard.spec.shard_count) if chunk.events else None
    if not events:
        return Screened(None, concat_rejected(rejected))
    events, unusable = _without_unusable(shard, events, chunk, budget)
    kept_columns = [name for name in events.table.column_names if name not in _ORIGIN_COLUMNS]
    return Screened(events.only(kept_columns), concat_rejected(rejected + unusable))


def _without_redelivered(shard: Shard, chunk: Arrivals, row_receipts: bool) -> Arrivals:
    """The chunk less the rows that the shard has had. It notes the others as had."""
    receipts = shard.buffer.receipts
    if chunk.messages is not None and chunk.offsets is not None:
        redelivered = redelivered_by_offset(chunk.messages, chunk.offsets, shard.progress)
    elif chunk.messages:
        redelivered = redelivered_by_receipt(chunk.messages, receipts, shard.progress)
    elif row_receipts:
        return RowReceipts(receipts, shard.progress).without_redelivered(chunk)
    else:
        return chunk
    if not len(redelivered):
        return chunk

    def first_deliveries(rows: _Rows) -> _Rows:
        return rows[~np.isin(rows.message, redelivered)]

    chunk = replace(chunk, messages=first_deliveries(chunk.messages))
    if chunk.events:
        chunk = replace(chunk, events=first_deliveries(chunk.events))
    if chunk.labels is not None:
        chunk = replace(chunk, labels=first_deliveries(chunk.labels))
    if chunk.rejected is not None and shard.number == 0:
        chunk = replace(chunk, rejected=first_deliveries(Rows(chunk.rejected)).table)
    return chunk


def _without_unusable(
    shard: Shard, events: Events, chunk: Arrivals, budget: Budget
) -> tuple[Events, list[pa.Table]]:
    """The events that the shard can take, and the others as rejected rows."""
    rejected: list[pa.Table] = []

    def reject(events: Events, is_unusable: np.ndarray, reason: str) -> Events:
        if not is_unusable.any():
            return events
        origins = chunk.messages or chunk.origins
        rejected.append(rejected_events(events[is_unusable], origins, reason))
        return events[~is_unusable]

    if chunk.strays:
        events = reject(events, np.isin(events.time, chunk.strays.time), strays.REASON)
    # A file's row that is too old is only skipped. A live one has no file to be found in again.
    if not shard.spec.restate:
        events = reject(events, shard.buffer.intake.too_old(events), rejects.TOO_OLD)
    # This comes last, because it gives slots to new keys.
    events = reject(events, ~budget.admit(shard, events), _NO_ROOM)
    return events, rejected
