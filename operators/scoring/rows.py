"""Scoring a few dicts of plain values, as a request brings them, without Arrow."""

import functools
from datetime import timedelta
from typing import Any

import numpy as np

from fourier_beam.operators.events.plain_rows import PlainEvents, PlainRows, Rows
from fourier_beam.operators.events.times.values import EPOCH
from fourier_beam.operators.scoring.shards import Outputs, ShardModels
from fourier_beam.operators.spec import Spec


class RowScorer:
    """Gives what `TableScorer` would, or raises NotPlainError."""

    def __init__(self, spec: Spec, models: ShardModels) -> None:
        self._spec = spec
        self._task = spec.objective
        self._models = models

    @functools.cached_property
    def _reader(self) -> PlainRows:
        """Made on first use, since the scorer of a job's own stages never needs it."""
        return PlainRows(self._spec)

    def predict(self, rows: Rows, keeps_text: bool = False) -> list[dict[str, Any]]:
        """The rows of `prediction_table`. With `keeps_text`, kept values are shown as text."""
        events = self._reader.read(rows, keeps_text)
        outputs = self._models.of_features(events.features, events.key_hashes)
        columns = self._columns(events, outputs)
        by_row = zip(*columns.values(), strict=True)
        return [dict(zip(columns, values, strict=True)) for values in by_row]

    def _columns(self, events: PlainEvents, outputs: Outputs) -> dict[str, list[Any]]:
        task = self._task
        predictions = task.point(outputs.values).tolist()
        if task.classes:
            predictions = [task.classes[index] for index in predictions]
        columns = {
            "id": events.ids,
            "time": [EPOCH + timedelta(0, 0, time) for time in events.times],
            "key": events.keys,
            "prediction": predictions,
            "label": events.labels,
            "model_version": outputs.versions.tolist(),
            "is_late": [False] * len(predictions),
        }
        of_task = {name: values.tolist() for name, values in task.columns(outputs.values).items()}
        columns |= of_task

        lacks_model = self._models.lacks_model(outputs.versions)
        if lacks_model is not None:
            for row in np.flatnonzero(lacks_model).tolist():
                for name in ("prediction", *of_task):
                    columns[name][row] = None

        for name, values in events.kept.items():
            columns[f"kept_{name}" if name in columns else name] = values
        return columns
