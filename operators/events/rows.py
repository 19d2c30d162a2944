"""Parsed events and labels: Arrow tables whose columns read as NumPy arrays.

A column's name in the table is part of the checkpoint format, so it may differ from the name of its
field. Each `Column` below maps the one to the other.
"""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np
import pyarrow as pa

from fourier_beam.models.config.flags import plain_name
from fourier_beam.models.features.batch import Features
from fourier_beam.models.settings import Problem
from fourier_beam.operators.events import stored_tokens, tables
from fourier_beam.operators.events.hashing import hash_text

# Rows to read and to send at once: enough to hide the cost of a call, few enough to stay in cache.
CHUNK_ROWS = 32_768
ANY_SHARD = -1
# The fields of an event that are needed to learn its label, and to score it.
LEARNED = (
    *("time", "wall", "batch_start", "label_due", "id_hash", "content", "label", "weight"),
    *("numeric", "tokens", "shares", "token_columns", "slot", "group", "series_hash"),
    *("baseline", "baseline_column", "published"),
)
_SAVED_PREFIX = "memo:"


class Column:
    """A field of `Rows`. It reads the table's column `stored` as a read-only array."""

    def __init__(self, stored: str) -> None:
        self.stored = stored

    def __get__(self, rows: "Rows", _: type) -> np.ndarray:
        if rows is None:  # The field was reached through its class.
            return self
        return tables.column(rows.table, self.stored)


class Rows:
    """A table that never changes, with fields by name. A method returns new rows of the same class.

    Times are microseconds since 1970, and a micro-batch is named by the time of its start.
    """

    time = Column("time")
    batch_start = Column("batch")
    id_hash = Column("rank")  # The id if it is a whole number, else its hash or that of the row.
    label = Column("label")  # NaN where missing. In a multiclass task, the index of the class.
    # For rows from a broker: the hash of the row's message, and the row's number in it.
    message = Column("message")
    row = Column("row")

    def __init__(self, table: pa.Table) -> None:
        self.table = table

    @classmethod
    def stored(cls, field: str) -> str:
        """The name of a field's column. A field that is not declared has its own name."""
        column = getattr(cls, field, None)
        return column.stored if isinstance(column, Column) else field

    @classmethod
    def of(cls, fields: dict[str, Any]) -> Self:
        return cls(pa.table({cls.stored(name): values for name, values in fields.items()}))

    @classmethod
    def concat(cls, parts: Sequence[Self]) -> Self:
        """A field that some of the parts lack is null in their rows."""
        return cls(tables.concat([part.table for part in parts]).combine_chunks())

    def __len__(self) -> int:
        return self.table.num_rows

    def __getitem__(self, chosen: slice | np.ndarray) -> Self:
        """The rows that a slice, a mask or indices choose."""
        if isinstance(chosen, slice):
            return type(self)(self.table[chosen])
        if chosen.dtype != bool:
            return type(self)(self.table.take(chosen))
        if chosen.all():
            return self
        return type(self)(self.table.filter(chosen))

    def has(self, field: str) -> bool:
        return self.stored(field) in self.table.column_names

    def replace(self, **fields: np.ndarray | pa.Array) -> Self:
        """The rows with these fields replaced or added."""
        table = self.table
        for name, values in fields.items():
            table = tables.with_column(table, self.stored(name), values)
        return type(self)(table)

    def only(self, fields: Sequence[str]) -> Self:
        """The rows with only these fields. Any that the rows lack is passed over."""
        names = [self.stored(field) for field in fields if self.has(field)]
        return type(self)(self.table.select(names))

    def order(self, fields: Sequence[str]) -> np.ndarray | None:
        """The indices that sort the rows by these fields. None if they are sorted already."""
        return tables.order([getattr(self, name) for name in fields])

    def sorted_by(self, *fields: str) -> Self:
        order = self.order(fields)
        return self if order is None else self[order]


class Labels(Rows):
    """Labels that come apart from their events. `time` is when each became known."""

    # Labels have these on their way to the shards of a cluster.
    shard = Column("shard")  # ANY_SHARD where it is not known.
    is_routed = Column("routed")  # Whether no other shard gets the label.
    place = Column("place")  # Its position among all the labels of the files.


class Receipts(Rows):
    """A row for each message of a broker. While it is parsed, it also has `source` and `data`."""

    published = Column("published")  # This and the next are as in `Message`, but never None.
    published_by = Column("published_by")
    offset = Column("offset")  # Kafka's.

    @property
    def is_tombstone(self) -> np.ndarray:
        """Only a chunk that has a tombstone has the column."""
        if not self.has("tombstone"):
            return np.zeros(len(self), bool)
        return self.table["tombstone"].fill_null(False).to_numpy()


# The stored name of the array that has, for each key, the first micro-batch that is still open.
FIRST_OPEN = "clock"


class Events(Rows):
    """All that the learner sees of its input.

    Beside the fields below, the table has these columns:

    - `tokens`, `shares` and `token_columns`, which are the lists of `RowTokens`. The last is absent
      or null for events that an earlier release stored, so read tokens through `features`.
    - `id`, `key`, `series`, `group`, `names` and `keep:NAME`, where the settings call for them.
    - `baseline` and `baseline_column`, the hash of the column's name, with --baseline.
    - `published`, for events that were predicted on arrival.
    - `no_id`, where rows that are only scored lack their id.
    - `memo:NAME`, for what a model has `saved`.
    - `source` and `raw`, in the journals of earlier releases.
    """

    wall = Column("wall")  # The time on the local clock, which gives the event its phase.
    label_due = Column("due")  # The micro-batch in which its label is known.
    content = Column("content")  # A hash of what is learned from it, to break ties that ids leave.
    id_is_hash = Column("hashed")  # Whether `id_hash` is one that identical rows share.
    numeric = Column("numeric")  # [B, N], as `Problem.numeric_places` says. N is at least 1.
    series_hash = Column("series_hash")  # For a forecaster, the hash of the key and the series.
    # The buffer adds these.
    slot = Column("slot")
    came_late = Column("behind")  # Whether it came after its micro-batch was complete.
    is_served = Column("served")  # Whether it was predicted on arrival.
    use = Column("role")  # What its label is used for: see `PendingLabels`.
    deadline = Column("deadline")  # The micro-batch in which its wait for a label ends.
    draw = Column("draw")  # Its place in a random order.

    @property
    def key_hash(self) -> np.ndarray:
        """Zero in a job that has no key."""
        if self.has("key_hash"):
            return tables.column(self.table, "key_hash")
        return np.zeros(len(self), np.int64)

    @property
    def label_rank(self) -> np.ndarray:
        """Sorts the highest label first, and rows with no label last."""
        return np.nan_to_num(-self.label, nan=np.inf)

    @property
    def weight(self) -> np.ndarray | None:
        return tables.column(self.table, "weight") if self.has("weight") else None

    @property
    def baseline(self) -> np.ndarray:
        """The user's own prediction of each event, in the form of a label. NaN if there is none."""
        if self.has("baseline"):
            return tables.column(self.table, "baseline")
        return np.full(len(self), np.nan)

    def with_baseline(self, column: str, baseline: np.ndarray) -> "Events":
        name_hashes = np.full(len(self), _name_hash(column))
        return self.replace(baseline=baseline, baseline_column=name_hashes)

    def baseline_is_of(self, column: str) -> np.ndarray:
        """Whether each event's `baseline` was read from that column."""
        if not self.has("baseline_column"):
            return np.zeros(len(self), bool)
        return self.table["baseline_column"].fill_null(0).to_numpy() == _name_hash(column)

    def published(self, width: int) -> np.ndarray:
        """[B, width]: the values that were predicted on arrival. NaN for any other event."""
        values = np.full((len(self), width), np.nan)
        if self.has("published"):
            column = self.table["published"]
            with_values = self.table.select(["published"]).drop_null()
            values[column.is_valid().to_numpy()] = tables.column(with_values, "published")
        return values

    def features(self, problem: Problem) -> Features:
        """The events as a model takes them. `problem` has the settings that they are under."""
        offsets, hashes = tables.flat_lists(self.table, "tokens")
        has_series = self.has("series_hash")
        features = Features(
            slot=self.slot if self.has("slot") else np.zeros(len(self), np.int64),
            wall=self.wall,
            batch_start=self.batch_start,
            numeric=self.numeric,
            weight=self.weight,
            offsets=offsets,
            hashes=hashes,
            shares=tables.flat_lists(self.table, "shares").values,
            columns=self._stored_token_columns(),
            series=self.series_hash if has_series else None,
            label=self.label if has_series else None,
        )
        if len(features.columns) == len(hashes):
            return features
        return stored_tokens.with_columns(features, self._has_token_columns(), problem)

    def _stored_token_columns(self) -> np.ndarray:
        """The columns of the tokens of those events that have them."""
        if not self.has("token_columns"):
            return np.empty(0, np.uint16)
        return tables.flat_lists(self.table, "token_columns").values

    def _has_token_columns(self) -> np.ndarray:
        if not self.has("token_columns"):
            return np.zeros(len(self), bool)
        return self.table["token_columns"].is_valid().to_numpy()

    def in_shard(self, number: int, shards: int) -> "Events":
        """The events whose keys belong to shard `number`, of so many shards."""
        if shards == 1:
            return self
        return self[self.key_hash % shards == number]

    def saved(self, name: str, kind: np.dtype) -> np.ndarray:
        """What a model saved of each event when it predicted it, or zeros where it saved nothing.

        `kind` has the type and the shape of one event's entry.
        """
        values = tables.matrix_or_zeros(self.table, _SAVED_PREFIX + name, kind.shape)
        return values.astype(kind.base, copy=False)

    def with_saved(self, saved: dict[str, np.ndarray]) -> "Events":
        fields = {_SAVED_PREFIX + name: tables.matrix(values) for name, values in saved.items()}
        return self.replace(**fields)


def _name_hash(column: str) -> int:
    return hash_text(plain_name(column))
