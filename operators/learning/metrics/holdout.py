"""The metrics of rows that are only scored, where they have labels."""

from collections.abc import Sequence

import numpy as np

from fourier_beam.models.features.hashing import combine
from fourier_beam.models.tasks.base import CALIBRATION_TERMS, EVENTS, LABELLED, VALUE_BINS, Task
from fourier_beam.operators.events.rows import Events
from fourier_beam.operators.events.schema import Schema
from fourier_beam.operators.learning.metrics.baseline import Sides, task_for_one_value
from fourier_beam.operators.learning.metrics.comparison import SIDES
from fourier_beam.operators.learning.metrics.groups import GROUP_SUMS, NO_GROUP, GroupedRows
from fourier_beam.operators.learning.metrics.scored import add_by_bin


class _Sums:
    """Of some series of predictions of the same events."""

    def __init__(self, task: Task, models: int) -> None:
        self._task = task
        self.sums = np.zeros((models, task.term_count))
        self.by_value = np.zeros((models, CALIBRATION_TERMS, VALUE_BINS))

    def add(self, labelled: Events, values_by_model: Sequence[np.ndarray]) -> None:
        weights = np.ones(len(labelled)) if labelled.weight is None else labelled.weight
        for model, values in enumerate(values_by_model):
            terms = self._task.terms(values, labelled.label, weights)
            terms[EVENTS] = 1
            terms[LABELLED] = 1
            self.sums[model] += terms.sum(axis=1)
            predicted, _ = self._task.outcomes(values, labelled.label)
            add_by_bin(self.by_value[model], self._task.bins(predicted), terms)


class Holdout:
    """Keeps an Evaluator's sums of one model and --baseline. They add up over files."""

    def __init__(self, spec: Schema) -> None:
        self._spec = spec
        self._main = _Sums(spec.objective, models=1)
        self._with_baseline = _Sums(task_for_one_value(spec), models=SIDES)
        self._group_sums = np.zeros(GROUP_SUMS)
        # The groups of the newest micro-batch, of which the next call may bring more rows.
        self._open_groups = GroupedRows(np.empty(0, np.int64), np.empty(0), np.empty(0))

    def add(self, events: Events, values: np.ndarray) -> None:
        """`values` [B, Task.width] are the model's for these events."""
        is_labelled = ~np.isnan(events.label)
        self._main.sums[0, EVENTS] += np.count_nonzero(~is_labelled)
        if is_labelled.any():
            self._add_labelled(events[is_labelled], values[is_labelled])

    def sums(self) -> dict[str, np.ndarray]:
        """Each but `groups` has an entry for each model, or for each side of the comparison."""
        return {
            "sums": self._main.sums,
            "by_value": self._main.by_value,
            "groups": self._group_sums + self._open_groups.sums(),
            "baseline_sums": self._with_baseline.sums,
            "baseline_by_value": self._with_baseline.by_value,
        }

    def _add_labelled(self, events: Events, values: np.ndarray) -> None:
        self._main.add(events, [values])
        has_baseline = ~np.isnan(events.baseline)
        sides = Sides.of(self._spec, values[has_baseline], events.baseline[has_baseline])
        self._with_baseline.add(events[has_baseline], sides)
        if self._spec.objective.has_auc and events.has("group"):
            self._add_groups(events, values[:, 0])

    def _add_groups(self, events: Events, predictions: np.ndarray) -> None:
        hashes = events.table["group"].to_numpy()
        groups = combine(combine(hashes, events.key_hash), events.batch_start)
        new_rows = GroupedRows(groups, predictions, events.label).take(hashes != NO_GROUP)
        rows = self._open_groups.followed_by(new_rows)
        newest_groups = groups[events.batch_start == events.batch_start[-1]]
        stays_open = np.isin(rows.group, newest_groups)
        self._group_sums += rows.take(~stays_open).sums()
        self._open_groups = rows.take(stays_open)
