"""--baseline: the user's present predictions, scored beside the main model's."""

from typing import NamedTuple

import numpy as np

from fourier_beam.models.config.flags import plain_name
from fourier_beam.models.state import Role, State
from fourier_beam.models.tasks.base import CALIBRATION_TERMS, VALUE_BINS, Task
from fourier_beam.models.tasks.chosen_class import ChosenClass
from fourier_beam.models.tasks.quantile import Quantile
from fourier_beam.models.tasks.regression import Regression
from fourier_beam.operators.events.rows import Events
from fourier_beam.operators.events.schema import Schema
from fourier_beam.operators.learning.metrics.comparison import SIDES, Comparison
from fourier_beam.operators.learning.metrics.cycles import CycleSums, OpenCycles
from fourier_beam.operators.learning.metrics.scored import Scored, add_by_bin, terms_of

NAME = "baseline"  # In the column `model` of metrics/.
_MARGIN = 1e-6  # A probability of 0 or 1, or a count of 0, is moved so far, for a finite loss.


def task_for_one_value(spec: Schema) -> Task:
    """The task that scores a single value for each event, which is all that a column holds."""
    task = spec.objective
    if task.classes:
        return ChosenClass(classes=task.classes)
    if not task.quantiles:
        return task
    if not spec.job_kind.has_series:
        if len(task.quantiles) == 1:
            return task
        if 0.5 in task.quantiles:
            return Quantile(quantiles=(0.5,))
    return Regression()


class Sides(NamedTuple):
    """The values of B events, [B, Task.width] each, for the `task_for_one_value`."""

    ours: np.ndarray
    theirs: np.ndarray

    @classmethod
    def of(cls, spec: Schema, model_values: np.ndarray, baseline: np.ndarray) -> "Sides":
        """`baseline` is from `Events.baseline`, and has no NaN."""
        task = task_for_one_value(spec)
        ours = model_values
        if task != spec.objective:
            ours = _values_of(task, spec.objective.point(model_values))
        return cls(ours, theirs=_values_of(task, baseline))


def _values_of(task: Task, points: np.ndarray) -> np.ndarray:
    if task.classes:
        return np.eye(task.width)[points.astype(int)]
    lowest, highest = task.bounds
    points = points.clip(lowest + _MARGIN, highest - _MARGIN)
    return np.repeat(points[:, None], task.width, axis=1)


class Baseline:
    """Keeps a Comparison of the two, their values by bin for the AUC, and the rows of metrics/.

    Its arrays are named after the column, so a resumed run with another column starts them afresh.
    """

    def __init__(self, spec: Schema, state: State) -> None:
        self._spec = spec
        self._state = state
        self.task = task_for_one_value(spec)
        self._column = spec.baseline or ""
        name = f"baseline/{plain_name(self._column)}"
        self.comparison = Comparison(name, self.task, spec, state)

        ranked = int(self.task.has_auc)
        self._cycles = OpenCycles(state, 1, self.task.term_count, ranked, f"scores/{name}/rows/")
        self._by_value_name = f"scores/{name}/by_value"
        self._lacking_name = f"scores/{name}/lacking"
        by_value = np.zeros((SIDES, CALIBRATION_TERMS, VALUE_BINS * ranked))
        state.declare(self._by_value_name, "shard", Role.STREAM, by_value, optional=True)
        state.declare(self._lacking_name, "shard", Role.STREAM, np.array(0), optional=True)

    @property
    def by_value(self) -> np.ndarray:
        """[SIDES, CALIBRATION_TERMS, VALUE_BINS]. It has no bins if the task has no AUC."""
        return self._state[self._by_value_name][0]

    @property
    def lacking(self) -> int:
        """The labelled events whose cell held no prediction."""
        return int(self._state[self._lacking_name][0])

    def add(self, labelled: Scored, is_compared: np.ndarray, pool: Events) -> CycleSums:
        """All count towards the rows of metrics/. Returns the cycles that they close."""
        baseline = pool.baseline[labelled.row]
        has_baseline = ~np.isnan(baseline)
        # An event that has waited since an earlier run may have been read for another column.
        is_of_column = pool.baseline_is_of(self._column)[labelled.row]
        self._state[self._lacking_name][0] += np.sum(is_of_column & is_compared & ~has_baseline)

        is_usable = is_of_column & has_baseline
        labelled = labelled.take(is_usable)
        baseline = baseline[is_usable]
        is_compared = is_compared[is_usable]
        self._compare(labelled.take(is_compared), baseline[is_compared])

        theirs = _values_of(self.task, baseline)
        value_bins = self.task.bins(theirs.T) if self.task.has_auc else None
        return self._cycles.add(
            slots=labelled.slot,
            cycles=self._spec.clock.cycle(labelled.time),
            terms=terms_of(self.task, labelled, [theirs]),
            labels=labelled.label,
            value_bins=value_bins,
        )

    def _compare(self, scored: Scored, baseline: np.ndarray) -> None:
        sides = Sides.of(self._spec, scored.values[self._spec.model], baseline)
        terms = self.comparison.add(scored, sides.ours, sides.theirs)
        if self.task.has_auc:
            for side, values in enumerate(sides):
                add_by_bin(self.by_value[side], self.task.bins(values[:, 0]), terms[side])

    def open_cycles(self) -> CycleSums:
        return self._cycles.read()
