"""Scoring dicts of plain values, as a request brings them, without making a table of them."""

import functools
from datetime import timedelta
from typing import Any

import numpy as np

from fourier_beam.models.errors import UsageError
from fourier_beam.operators.events.columns import Header
from fourier_beam.operators.events.frames import Data
from fourier_beam.operators.events.plain_cells import NotPlainError
from fourier_beam.operators.events.plain_frames import lists_of
from fourier_beam.operators.events.plain_rows import PlainEvents, PlainRows, Shown
from fourier_beam.operators.events.plain_table import ManyRows, PlainTable, Rows, table_of
from fourier_beam.operators.events.times.values import EPOCH
from fourier_beam.operators.scoring.context import Context
from fourier_beam.operators.scoring.ranking import Scores
from fourier_beam.operators.scoring.shards import Outputs, ShardModels
from fourier_beam.operators.spec import Spec

# A text may not be valid Unicode, and two fields may fit one name.
NOT_PLAIN = (NotPlainError, UnicodeError, UsageError)


class RowScorer:
    """Gives what `TableScorer` would, or raises one of NOT_PLAIN."""

    def __init__(self, spec: Spec, models: ShardModels, earliest: int) -> None:
        """A time before the `earliest` is left for the parser to judge."""
        self._earliest = earliest
        self._spec = spec
        self._task = spec.objective
        self._models = models

    @functools.cached_property
    def _reader(self) -> PlainRows:
        """Made on first use, since the scorer of a job's own stages never needs it."""
        return PlainRows(self._spec, self._earliest)

    def predict(
        self, rows: Rows, context: Context, keeps_text: bool = False
    ) -> list[dict[str, Any]]:
        """The rows of `prediction_table`. With `keeps_text`, kept values are shown as text."""
        events = self._reader.read(table_of(rows, context.fields), context.default_time)
        shown = self._reader.shown(events, keeps_text)
        outputs = self._models.of_features(events.features, events.key_hashes)
        columns = self._columns(events, shown, outputs)
        # Filling a column at a time takes half as long as a `dict(zip(...))` for each row.
        answers: list[dict[str, Any]] = [{} for _ in rows]
        for name, values in columns.items():
            for place, value in enumerate(values):
                answers[place][name] = value
        return answers

    def scores(self, candidates: Data, context: Context) -> Scores:
        """Unlike `predict`, it reads no label, id or kept field."""
        table: PlainTable
        default_time = context.default_time
        if isinstance(candidates, list | tuple):
            table = table_of(candidates, context.fields)
        else:
            table = self._table_of_frame(candidates, context)
            if Header(list(map(str, table.columns))).has(self._spec.time):
                default_time = None  # A frame that has times must have one in every row.
        events = self._reader.read(table, default_time)
        values, versions = self._models.of_features(events.features, events.key_hashes)
        lacks_model = self._models.lacks_model(versions)
        without_model = [] if lacks_model is None else np.flatnonzero(lacks_model).tolist()
        return Scores(values, faults={}, without_model=without_model)

    def _table_of_frame(self, frame: Data, context: Context) -> ManyRows:
        """Unlike a dict, a frame must have every feature that the context lacks."""
        table = ManyRows.of_lists(len(frame), lists_of(frame), context.fields)
        header = Header(list(map(str, table.names)))
        if not all(map(header.has, self._required_names)):
            raise NotPlainError
        return table

    @functools.cached_property
    def _required_names(self) -> list[str]:
        spec = self._spec
        return [*spec.features, *(Header([]).key_parts(spec.key) if spec.key else ())]

    def _columns(self, events: PlainEvents, shown: Shown, outputs: Outputs) -> dict[str, list[Any]]:
        task = self._task
        predictions = task.point(outputs.values).tolist()
        if task.classes:
            predictions = [task.classes[index] for index in predictions]
        columns = {
            "id": shown.ids,
            "time": [EPOCH + timedelta(0, 0, time) for time in events.times.tolist()],
            "key": events.keys,
            "prediction": predictions,
            "label": shown.labels,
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

        for name, values in shown.kept.items():
            columns[f"kept_{name}" if name in columns else name] = values
        return columns
