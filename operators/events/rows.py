"""Parsed events and labels: Arrow tables whose columns read as NumPy arrays.

A column's name in the table is part of the checkpoint format, so it may differ from its field's.
"""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np
import pyarrow as pa

from fourier_beam.models.features.batch import Features
from fourier_beam.models.settings import Problem
from fourier_beam.operators.events import stored_tokens, tables


class Column:
    def __init__(self, stored: str) -> None:
        self.stored = stored

    def __get__(self, rows: "Rows", _: type) -> np.ndarray:
        return self if rows is None else tables.column(rows.table, self.stored)


class Rows:
    """Times are microseconds since 1970, and a micro-batch is named by the time of its start."""

    time = Column("time")
    batch_start = Column("batch")
    id_hash = Column("rank")  # The id if it is a whole number, else its hash or that of the row.
    label = Column("label")  # NaN where missing; a class's index in a multiclass task.
    # From a broker: the hash of the message that it came in, and its place there.
    message, row = Column("message"), Column("row")

    def __init__(self, table: pa.Table) -> None:
        self.table = table

    @classmethod
    def stored(cls, field: str) -> str:
        return column.stored if isinstance(column := getattr(cls, field, None), Column) else field

    @classmethod
    def of(cls, fields: dict[str, Any]) -> Self:
        return cls(pa.table({cls.stored(name): values for name, values in fields.items()}))

    @classmethod
    def concat(cls, parts: Sequence[Self]) -> Self:
        return cls(tables.concat([part.table for part in parts]).combine_chunks())

    def __len__(self) -> int:
        return self.table.num_rows

    def __getitem__(self, chosen: slice | np.ndarray) -> Self:
        """By a slice, a mask or indices."""
        if isinstance(chosen, slice):
            return type(self)(self.table[chosen])
        if chosen.dtype != bool:
            return type(self)(self.table.take(chosen))
        return self if chosen.all() else type(self)(self.table.filter(chosen))

    def has(self, field: str) -> bool:
        return self.stored(field) in self.table.column_names

    def replace(self, **fields: np.ndarray | pa.Array) -> Self:
        table = self.table
        for name, values in fields.items():
            table = tables.with_column(table, self.stored(name), values)
        return type(self)(table)

    def only(self, fields: Sequence[str]) -> Self:
        """Those of the fields that it has."""
        return type(self)(self.table.select([self.stored(n) for n in fields if self.has(n)]))

    def order(self, fields: Sequence[str]) -> np.ndarray | None:
        return tables.order([getattr(self, name) for name in fields])

    def sorted_by(self, *fields: str) -> Self:
        return self if (order := self.order(fields)) is None else self[order]


class Labels(Rows):
    """Labels that come apart from their events. `time` is when each became known."""

    # On their way to the shards of a cluster.
    shard = Column("shard")  # Or ANY_SHARD, where that is not known.
    is_routed = Column("routed")  # Whether no other shard gets it.
    place = Column("place")  # Among all the labels of the files.


ANY_SHARD = -1


class Receipts(Rows):
    """A row for each message of a broker. While it is parsed, it also has `source` and `data`."""

    published, offset = Column("published"), Column("offset")


class Events(Rows):
    """All that the learner sees of its input.

    Beside these fields the table has `tokens`, `shares` and `token_columns`, as in `RowTokens`;
    `id`, `key`, `group`, `names` and `keep:NAME` where the settings call for them;
    and in the journals of earlier releases, `source` and `raw`.
    """

    wall = Column("wall")  # The time on the clock that its phase goes by.
    label_due = Column("due")  # The micro-batch in which its label is known.
    content = Column("content")  # A hash of what is learned from it, to break ties that ids leave.
    id_is_hash = Column("hashed")  # Whether `id_hash` is one that identical rows share.
    numeric = Column("numeric")
    series_hash = Column("series_hash")  # For a forecaster, of the key and the `series`.
    # Added by the buffer.
    slot = Column("slot")
    came_late = Column("behind")  # Whether it came after its micro-batch was complete.
    is_served = Column("served")  # Whether it was predicted on arrival.
    use = Column("role")  # Of its label: see `PendingLabels`.
    deadline = Column("deadline")  # The micro-batch in which its wait for a label ends.
    draw = Column("draw")  # Its place in a random order.

    @property
    def key_hash(self) -> np.ndarray:
        keyed = self.has("key_hash")
        return tables.column(self.table, "key_hash") if keyed else np.zeros(len(self), np.int64)

    @property
    def weight(self) -> np.ndarray | None:
        return tables.column(self.table, "weight") if self.has("weight") else None

    def features(self, problem: Problem) -> Features:
        offsets, hashes = tables.flat_lists(self.table, "tokens")
        has_columns = self.has("token_columns")
        columns = np.empty(0, np.uint16)
        if has_columns:
            columns = tables.flat_lists(self.table, "token_columns")[1]
        has_series = self.has("series_hash")
        features = Features(
            slot=self.slot if self.has("slot") else np.zeros(len(self), np.int64),
            wall=self.wall,
            batch_start=self.batch_start,
            numeric=self.numeric,
            weight=self.weight,
            offsets=offsets,
            hashes=hashes,
            shares=tables.flat_lists(self.table, "shares")[1],
            columns=columns,
            series=self.series_hash if has_series else None,
            label=self.label if has_series else None,
        )
        if len(columns) == len(hashes):
            return features
        is_known = np.zeros(len(self), bool)
        if has_columns:
            is_known = self.table["token_columns"].is_valid().to_numpy()
        return stored_tokens.with_columns(features, is_known, problem)

    def in_shard(self, number: int, shards: int) -> "Events":
        return self if shards == 1 else self[self.key_hash % shards == number]

    def saved(self, name: str, kind: np.dtype) -> np.ndarray:
        """What a model saved of each event when it predicted it."""
        return tables.matrix_or_zeros(self.table, f"memo:{name}", kind.shape).astype(
            kind.base, copy=False
        )

    def with_saved(self, saved: dict[str, np.ndarray]) -> "Events":
        return self.replace(**{f"memo:{name}": tables.matrix(own) for name, own in saved.items()})


# What learning needs of an event.
LEARNED = (
    *("time", "wall", "batch_start", "label_due", "id_hash", "content", "label", "weight"),
    *("numeric", "tokens", "shares", "token_columns", "slot", "group", "series_hash"),
)
# Rows to read and to send at once: enough to hide the cost of a call, few enough to stay in cache.
CHUNK_ROWS = 32_768
