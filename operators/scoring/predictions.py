"""The tables that users read: predictions, and labels that were joined."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fourier_beam.models.tasks.base import Task
from fourier_beam.operators.events.rows import Events, Labels
from fourier_beam.operators.events.schema import OUTPUT_COLUMNS, Schema

TIMESTAMP = pa.timestamp("us", "UTC")


def prediction_table(
    schema: Schema,
    events: Events,
    values: np.ndarray,
    versions: np.ndarray,
    late: np.ndarray,
    no_model: np.ndarray | None = None,
) -> pa.Table:
    """Rows in the mask `no_model` get nulls."""
    task, table = schema.objective, events.table
    if schema.job_kind.has_series:
        no_model = ~task.is_made(values)
    prediction = _spelt(task, pa.array(task.point(values), mask=no_model))
    label = _spelt(task, pa.array(events.label, from_pandas=True))
    keys = table["key"] if schema.key else pa.repeat("", len(values))
    columns = (_ids(events), table["time"].cast(TIMESTAMP), keys, prediction, label, versions, late)
    found = dict(zip(OUTPUT_COLUMNS, columns, strict=True))
    if schema.job_kind.has_series:
        found["series"] = table["series"]
    for name, own in task.columns(values).items():
        found[name] = pa.array(own, mask=no_model if no_model is None else no_model | np.isnan(own))
    for name in schema.keep:
        found[f"kept_{name}" if name in found else name] = table[f"keep:{name}"]
    return pa.table(found)


def label_table(schema: Schema, events: Events, keys: list[str], labels: Labels) -> pa.Table:
    """Events beside the labels that were joined to them. `keys` are by slot."""
    return pa.table(
        {
            "id": _ids(events),
            "time": events.table["time"].cast(TIMESTAMP),
            "key": pa.array([keys[slot] for slot in events.slot.tolist()], pa.string()),
            "label": _spelt(schema.objective, pa.array(labels.label, from_pandas=True)),
            "label_time": pa.array(np.maximum(labels.time, events.time), TIMESTAMP),
        }
    )


def _ids(events: Events) -> pa.Array:
    ids = pa.array(events.id_hash)
    ids = pc.coalesce(events.table["id"], ids.cast(pa.string())) if events.has("id") else ids
    return pc.if_else(events.table["no_id"], None, ids) if events.has("no_id") else ids


def _spelt(task: Task, values: pa.Array) -> pa.Array:
    return pa.array(task.classes).take(values.cast(pa.int64())) if task.classes else values
