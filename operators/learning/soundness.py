"""What the rows that wait in a checkpoint must have, should an editor have redone its checksums."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fourier_beam.operators.events.labels import NO_LABELS
from fourier_beam.operators.events.parser import Parser
from fourier_beam.operators.events.rows import LEARNED, Events, Rows
from fourier_beam.operators.events.schema import Schema
from fourier_beam.operators.queues.fragments import Queue

# The queues of events, each with the whole numbers that it adds to them.
_EVENTS = {"held": (), "waiting": ("slot", "use"), "pending": ("slot",), "sample": ("slot",)}


def check_queues(
    schema: Schema, queues: dict[str, Queue[Any]], slots: int, saved_types: dict[str, np.dtype]
) -> None:
    """Raises ValueError with the end of a message."""
    if len(queues["pending"]) and not schema.joins:
        raise ValueError("it has events that wait for a label, which its settings do not join")
    if not all(
        _has(own, NO_LABELS) for name in ("coming", "known") for own in queues[name].parts()
    ):
        raise ValueError("a fragment of its waiting labels is malformed")
    required = [field for field in LEARNED if field != "token_columns"]  # Not in older files.
    parsed = Parser(schema.replace(group=None)).no_events().only(required)
    least, most = schema.objective.bounds
    for name, added in _EVENTS.items():
        for events in queues[name].parts():
            kinds = {field.name: field.type for field in events.table.schema}
            fits = _has(events, parsed) and all(
                pa.types.is_integer(kinds.get(n, pa.null())) and not events.table[n].null_count
                for n in map(Events.stored, added)
            )
            fits = fits and (not added or 0 <= events.slot.min() <= events.slot.max() < slots)
            fits = fits and _has_sound_columns(events, schema)
            for part, kind in saved_types.items():
                # This fails if it has another shape. Only predictions have a range.
                saved = (events if part.endswith("/values") else events[:1]).saved(part, kind)
                fits &= not part.endswith("/values") or ((least <= saved) & (saved <= most)).all()
            if not fits:
                raise ValueError("a fragment of its waiting events does not fit its settings")


def _has_sound_columns(events: Events, schema: Schema) -> bool:
    """Compiled code looks up weights by a token's column, and checks no bounds."""
    if not events.has("token_columns"):
        return True
    columns = events.table["token_columns"]
    if columns.type != pa.large_list(pa.uint16()):
        return False
    lengths_agree = pc.equal(
        pc.list_value_length(columns), pc.list_value_length(events.table["tokens"])
    )
    flat = pc.list_flatten(columns)
    return (
        pc.all(lengths_agree, min_count=0).as_py()
        and not flat.null_count
        and (flat.to_numpy() < len(schema.token_columns)).all()
    )


def _has(rows: Rows, like: Rows) -> bool:
    """Each of these columns, of its type and with no gaps."""
    kinds = {field.name: field.type for field in rows.table.schema}
    return all(
        kinds.get(f.name) == f.type and not rows.table[f.name].null_count for f in like.table.schema
    )
