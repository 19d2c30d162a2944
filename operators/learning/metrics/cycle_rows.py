"""The rows of metrics/: one for each key, cycle and model."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from fourier_beam.models.settings import Problem
from fourier_beam.models.tasks.base import Task
from fourier_beam.operators.learning.metrics.cycles import CycleSums
from fourier_beam.operators.scoring.predictions import TIMESTAMP


class CycleRows:
    """Makes tables that all have the same columns. `keys` are by slot."""

    def __init__(self, spec: Problem) -> None:
        self._models = spec.scored_models
        self._task = spec.objective
        self._clock = spec.clock

    def of_models(self, cycles: CycleSums, keys: list[str]) -> pa.Table:
        """For the sums of all the scored models."""
        return self._table(self._models, _figures(self._task, cycles), cycles, keys)

    def of_other(self, name: str, task: Task, cycles: CycleSums, keys: list[str]) -> pa.Table:
        """For the sums of one other. If another task scored it, some of its figures are null."""
        figures = _figures(task, cycles)
        if task != self._task:  # Its loss is not that of the other rows.
            del figures["loss"], figures[task.loss_name]
        names = list(self._task.metrics(np.zeros((self._task.term_count, 0))))
        if self._task.has_auc:
            names.append("auc")
        unknown = np.full(len(cycles.slot), np.nan)
        figures = {figure: figures.get(figure, unknown) for figure in names}
        return self._table([name], figures, cycles, keys)

    def _table(
        self,
        models: Sequence[str],
        figures: dict[str, np.ndarray],
        cycles: CycleSums,
        keys: list[str],
    ) -> pa.Table:
        entry_of_row = np.repeat(np.arange(len(cycles.slot)), len(models))
        model_of_row = np.tile(np.arange(len(models)), len(cycles.slot))
        key_names = pa.array([keys[slot] for slot in cycles.slot.tolist()], pa.string())
        starts = self._clock.cycle_start(cycles.cycle)
        columns = {
            "key": key_names.take(entry_of_row),
            "cycle": cycles.cycle[entry_of_row],
            "start": pa.array(starts[entry_of_row], TIMESTAMP),
            "model": pa.array(models).take(model_of_row),
        }
        for name, values in figures.items():
            columns[name] = pa.array(values, from_pandas=True)  # NaN becomes null.
        return pa.table(columns)


def _figures(task: Task, cycles: CycleSums) -> dict[str, np.ndarray]:
    figures = task.metrics(cycles.sums.reshape(-1, task.term_count).T)
    if task.has_auc:
        figures["auc"] = cycles.auc.ravel()
    return figures
