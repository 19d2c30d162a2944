"""What a source gives the driver, and what the driver gives the sinks.

Files give OrderedEvents, KnownLabels and RejectedRows, and at last an End or a Stop. A live source
gives Arrivals, and says with an Advance how far time has come.

A shard's journal stores the chunks of a live job under the names of their fields.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from fourier_beam.models.cycles.clock import AFTER_ALL
from fourier_beam.operators.checkpoints.encoding import Checkpoint
from fourier_beam.operators.events import rejects, tables
from fourier_beam.operators.events.rows import Events, Labels, Receipts
from fourier_beam.operators.learning.bulletins import Bulletin


class Chunk:
    """The base of all that `ShardDriver.take` takes."""


@dataclass(frozen=True)
class OrderedEvents(Chunk):
    """The events of the micro-batches that start before `watermark`, from an input in time order.

    With no watermark, they are predicted at once and nothing is promised about those to come.
    """

    events: Events
    watermark: int | None = None


@dataclass(frozen=True)
class KnownLabels(Chunk):
    """Label records from an input that a resumed job reads again from its start."""

    labels: Labels
    newest: int  # How far in time the input reaches.
    earlier: int | None = None  # How many labels it has before these. None if it is read only once.

    def unread(self, read_count: int) -> Labels:
        """Those that are new to a shard that has had the input's first `read_count` labels."""
        if self.labels.has("place"):
            return self.labels[int(np.searchsorted(self.labels.place, read_count)) :]
        return self.labels[_count_read(self.earlier, read_count) :]


@dataclass(frozen=True)
class RejectedRows(Chunk):
    """Rejected rows from an input that a resumed job reads again from its start."""

    rows: pa.Table
    earlier: int | None = None  # How many it has before these. None if it is read only once.

    def unread(self, read_count: int) -> pa.Table:
        """Those that are new to a shard that has had the input's first `read_count` such rows."""
        return self.rows[_count_read(self.earlier, read_count) :]


def _count_read(earlier: int | None, read_count: int) -> int:
    """How many of a chunk's rows are among the first `read_count` of its input."""
    return 0 if earlier is None else max(read_count - earlier, 0)


@dataclass(frozen=True)
class Arrivals(Chunk):
    """What came in some messages or elements, in no order."""

    events: Events | None = None
    rejected: pa.Table | None = None
    labels: Labels | None = None
    messages: Receipts | None = None  # The messages that the rows came in, if they are a broker's.
    strays: Events | None = None  # To reject, whether they are among `events` or are held already.
    # From a broker with offsets, a row for each `partition`: the chunk covers it from `start` up to
    # `end`. Each message then has its `partition` and `offset`.
    offsets: pa.Table | None = None
    # Where there are no messages: the rows that the events were parsed from, in the form of
    # messages, so that a rejected event can be written out as it came.
    origins: Receipts | None = None
    # The next two are for the DoFn, and the driver passes over them.
    bulletin: Bulletin | None = None
    absent: pa.Table | None = None  # Fields that the elements lacked. See `events/absent.py`.

    @property
    def has_rows(self) -> bool:
        """Whether the driver has anything to take from it."""
        if self.labels is not None:
            return True
        return any((self.events, self.rejected, self.messages, self.strays))

    def with_rejected(self, rows: pa.Table) -> "Arrivals":
        """The chunk with more rejected rows, which go before those that it has."""
        parts = [rows, self.rejected] if self.rejected else [rows]
        return replace(self, rejected=concat_rejected(parts))


def concat_rejected(parts: Sequence[pa.Table]) -> pa.Table:
    """One table of rejected rows, without any further columns that the parts have."""
    return tables.concat([part.select(rejects.SCHEMA.names) for part in parts])


@dataclass(frozen=True)
class Received(Chunk):
    """More of a reader's deliveries have come in full. See `coverage.py`."""

    offsets: dict[str, int]  # By partition, the first offset after them, if no Arrivals says so.
    leased: int  # Their messages that the broker reserves, if no Arrivals has those messages.
    settled: int  # No row from before this time will be delivered again.


@dataclass(frozen=True)
class Advance(Chunk):
    """No more events will come for the micro-batches that start before `watermark`."""

    watermark: int
    # Whether the newest of them is learned now. If not, it is learned when the next is predicted.
    closes: bool = True
    idle: bool = False  # Whether the source has fallen silent.


@dataclass(frozen=True)
class Stop(Chunk):
    """The job stops, though its input goes on."""


@dataclass(frozen=True)
class End(Chunk):
    """The input has ended."""

    stray: int = AFTER_ALL  # For `Progress.stray`.


class Outputs(NamedTuple):
    """The tables of a Report, before the driver has counted and numbered them."""

    predictions: pa.Table | None = None
    metrics: pa.Table | None = None
    labels: pa.Table | None = None
    rejected: pa.Table | None = None
    alarms: pa.Table | None = None
    forecasts: pa.Table | None = None


@dataclass(frozen=True)
class Report:
    """A shard's output. A checkpoint covers the shard's reports up to its own report's number."""

    shard: int
    number: int
    predictions: pa.Table | None = None
    metrics: pa.Table | None = None
    labels: pa.Table | None = None
    rejected: pa.Table | None = None
    alarms: pa.Table | None = None
    forecasts: pa.Table | None = None
    checkpoint: Checkpoint | None = None
    safe: int = 0  # Once it is written, so many of the source's Arrivals may be acknowledged.
    # The number of a checkpoint that the shard goes back to. Later ones, and later parts, are void.
    rewind: int | None = None
    spared: int = 0  # With a rewind, as in a Checkpoint.
    epoch: int = 0  # On a cluster, when its worker took the shard over. See `sinks/fence.py`.
    # What the output folder gets in this report's place, where rows are kept back for larger parts.
    for_folder: "tuple[Report, ...] | None" = None
