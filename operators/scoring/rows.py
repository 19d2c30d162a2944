"""Scoring a few dicts, as a request brings them."""

from collections.abc import Mapping
from datetime import timedelta
from typing import Any

import numpy as np

from fourier_beam.models.bank import ModelBank
from fourier_beam.models.features.batch import Features
from fourier_beam.operators.events.plain_rows import PlainEvents, PlainRows, Rows
from fourier_beam.operators.events.schema import OUTPUT_COLUMNS
from fourier_beam.operators.events.times.values import EPOCH
from fourier_beam.operators.spec import Spec


class RowScorer:
    """Gives the rows of `prediction_table`, or raises NotPlainError."""

    def __init__(self, spec: Spec, banks: Mapping[int, ModelBank], is_frozen: bool) -> None:
        self._spec, self._banks, self._rows = spec, banks, PlainRows(spec)
        self._predict = {
            n: bank.frozen() if is_frozen else bank.predict for n, bank in banks.items()
        }

    def predict(self, rows: Rows) -> list[dict[str, Any]]:
        spec, task, events = self._spec, self._spec.objective, self._rows.read(rows)
        values, versions = self._values(events)
        points = task.point(values).tolist()
        points = [task.classes[point] for point in points] if task.classes else points
        times = [EPOCH + timedelta(0, 0, time) for time in events.times]
        columns = (
            events.ids,
            times,
            events.keys,
            points,
            events.labels,
            versions,
            [False] * len(rows),
        )
        found = dict(zip(OUTPUT_COLUMNS, columns, strict=True))
        found |= (more := {name: own.tolist() for name, own in task.columns(values).items()})
        for name, kept in events.kept.items():
            found[f"kept_{name}" if name in found else name] = kept
        scored = [dict(zip(found, row, strict=True)) for row in zip(*found.values(), strict=True)]
        for row in scored if spec.key and not spec.base_weights else ():
            if not row["model_version"]:
                row |= dict.fromkeys(("prediction", *more))
        return scored

    def _values(self, events: PlainEvents) -> tuple[np.ndarray, list[int]]:
        key_hashes, count = np.array(events.key_hashes), self._spec.shard_count
        if len(numbers := {own % count for own in events.key_hashes}) == 1:
            values, versions = self._of_shard(numbers.pop(), events.features, key_hashes)
            return values, versions.tolist()
        values, versions = (
            np.empty((len(key_hashes), self._spec.objective.width)),
            np.empty_like(key_hashes),
        )
        for number in numbers:
            own = key_hashes % count == number
            values[own], versions[own] = self._of_shard(
                number, events.features.only(own), key_hashes[own]
            )
        return values, versions.tolist()

    def _of_shard(
        self, number: int, events: Features, key_hashes: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        events.slot[:] = (bank := self._banks[number]).keys.find(key_hashes)
        return self._predict[number](events), bank.versions(events.slot)
