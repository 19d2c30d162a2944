"""Checks of the rows that wait in a checkpoint.

Checksums catch damage, but not an edit whose author has redone them. Compiled code checks no
bounds, so what it will be given is checked here, when the checkpoint is read.
"""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fourier_beam.operators.events.labels import NO_LABELS
from fourier_beam.operators.events.parser import Parser
from fourier_beam.operators.events.rows import LEARNED, Events, Rows
from fourier_beam.operators.events.schema import Schema
from fourier_beam.operators.learning.batches import PREDICTION_SUFFIX
from fourier_beam.operators.queues.fragments import Queue

_LABEL_QUEUES = ("coming", "known")
# The queues of events, each with the fields of whole numbers that it has beside the parser's.
_EVENT_QUEUES = {"held": (), "waiting": ("slot", "use"), "pending": ("slot",), "sample": ("slot",)}


def check_queues(
    schema: Schema,
    queues: dict[str, Queue[Any]],
    slot_count: int,
    saved_types: dict[str, np.dtype],
) -> None:
    """Raises ValueError, with the end of a message about the checkpoint, unless the rows fit."""
    if len(queues["pending"]) and not schema.joins:
        raise ValueError("it has events that wait for a label, which its settings do not join")
    for name in _LABEL_QUEUES:
        for labels in queues[name].parts():
            if not _has_columns_of(labels, NO_LABELS):
                raise ValueError("a fragment of its waiting labels is malformed")

    required = [field for field in LEARNED if field != "token_columns"]  # Older files lack that.
    parsed = Parser(schema.replace(group=None, baseline=None)).no_events().only(required)
    for name, added_fields in _EVENT_QUEUES.items():
        for events in queues[name].parts():
            is_sound = (
                _has_columns_of(events, parsed)
                and all(_has_whole_numbers(events, field) for field in added_fields)
                and ("slot" not in added_fields or _has_known_slots(events, slot_count))
                and _has_sound_token_columns(events, schema)
                and _has_sound_saved(events, schema, saved_types)
            )
            if not is_sound:
                raise ValueError("a fragment of its waiting events does not fit its settings")


def _has_columns_of(rows: Rows, example: Rows) -> bool:
    """Whether the rows have each column of the example, of its type and with no nulls."""
    types = {column.name: column.type for column in rows.table.schema}
    return all(
        types.get(column.name) == column.type and not rows.table[column.name].null_count
        for column in example.table.schema
    )


def _has_whole_numbers(events: Events, field: str) -> bool:
    if not events.has(field):
        return False
    column = events.table[Events.stored(field)]
    return pa.types.is_integer(column.type) and not column.null_count


def _has_known_slots(events: Events, slot_count: int) -> bool:
    return events.slot.min() >= 0 and events.slot.max() < slot_count


def _has_sound_token_columns(events: Events, schema: Schema) -> bool:
    """Whether each token has a column, and one that the settings have."""
    if not events.has("token_columns"):
        return True
    columns = events.table["token_columns"]
    if columns.type != pa.large_list(pa.uint16()):
        return False
    token_counts = pc.list_value_length(events.table["tokens"])
    lengths_agree = pc.equal(pc.list_value_length(columns), token_counts)
    if not pc.all(lengths_agree, min_count=0).as_py():
        return False
    flat_columns = pc.list_flatten(columns)
    if flat_columns.null_count:
        return False
    return (flat_columns.to_numpy() < len(schema.token_columns)).all()


def _has_sound_saved(events: Events, schema: Schema, saved_types: dict[str, np.dtype]) -> bool:
    """Whether saved predictions are in the task's range. Raises if anything has another shape."""
    lowest, highest = schema.objective.bounds
    for name, dtype in saved_types.items():
        if name.endswith(PREDICTION_SUFFIX):
            predictions = events.saved(name, dtype)
            if not ((lowest <= predictions) & (predictions <= highest)).all():
                return False
        else:
            events[:1].saved(name, dtype)  # One row is enough to try the shape.
    return True
