"""From a model's outputs to the table that users read."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fourier_beam.models.spec import OUTPUT_COLUMNS, Spec
from fourier_beam.models.stream.tables import column
from fourier_beam.models.visits import LOG_LIMIT

TIMESTAMP = pa.timestamp("us", "UTC")


def natural(spec: Spec, outputs: np.ndarray) -> np.ndarray:
    """Probabilities, counts, or values in the target's units."""
    if spec.task == "binary":
        return 1 / (1 + np.exp(-np.clip(outputs, -LOG_LIMIT, LOG_LIMIT)))
    if spec.task == "multiclass":
        odds = np.exp(np.maximum(outputs - outputs.max(axis=1, keepdims=True), -LOG_LIMIT))
        return odds / odds.cumsum(axis=1)[:, -1:]
    if spec.task == "count":
        return np.exp(np.clip(outputs, -LOG_LIMIT, 3 * LOG_LIMIT))
    return outputs


def point(spec: Spec, values: np.ndarray) -> np.ndarray:
    """The one number in `prediction`: for quantiles the median, if it is one of them."""
    if spec.task == "multiclass":
        return values.argmax(axis=1)
    levels = list(spec.quantiles or ())
    return values[:, 1 + levels.index(0.5) if 0.5 in levels else 0]


def quantile_name(level: float) -> str:
    return f"q{level:g}"


def prediction_table(
    spec: Spec, events: pa.Table, values: np.ndarray, versions: np.ndarray, late: np.ndarray
) -> pa.Table:
    label = pa.array(column(events, "label"), from_pandas=True)
    prediction, more = pa.array(point(spec, values)), {}
    if spec.classes:
        classes = pa.array(spec.classes)
        prediction, label = classes.take(prediction), classes.take(label.cast(pa.int64()))
        more = {f"p_{name}": values[:, index] for index, name in enumerate(spec.classes)}
    for index, level in enumerate(spec.quantiles or ()):
        more[quantile_name(level)] = values[:, 1 + index]
    ids = events["rank"]
    if "id" in events.column_names:
        ids = pc.coalesce(events["id"], ids.cast(pa.string()))
    keys = events["key"] if spec.key else pa.repeat("", len(values))
    columns = (ids, events["time"].cast(TIMESTAMP), keys, prediction, label, versions, late)
    table = dict(zip(OUTPUT_COLUMNS, columns, strict=True)) | more
    for name in spec.keep:
        table[f"kept_{name}" if name in table else name] = events[f"keep:{name}"]
    return pa.table(table)
