"""The metrics of rows that are only scored, where they have labels."""

import numpy as np

from fourier_beam.models.features.hashing import combine
from fourier_beam.models.settings import Problem
from fourier_beam.models.tasks.base import CALIBRATION_TERMS, EVENTS, LABELLED, VALUE_BINS
from fourier_beam.operators.events.rows import Events
from fourier_beam.operators.learning.metrics.groups import GROUP_SUMS, NO_GROUP, GroupedRows


class Holdout:
    """Keeps the sums that an Evaluator keeps of one model. They add up over files."""

    def __init__(self, spec: Problem) -> None:
        self._task = spec.objective
        self._sums = np.zeros(self._task.term_count)
        self._by_value = np.zeros((CALIBRATION_TERMS, VALUE_BINS))
        self._group_sums = np.zeros(GROUP_SUMS)
        # The groups of the newest micro-batch, of which the next call may bring more rows.
        self._open_groups = GroupedRows(np.empty(0, np.int64), np.empty(0), np.empty(0))

    def add(self, events: Events, values: np.ndarray) -> None:
        """`values` [B, Task.width] are the model's for these events."""
        self._sums[EVENTS] += len(events)
        is_labelled = ~np.isnan(events.label)
        if is_labelled.any():
            self._add_labelled(events[is_labelled], values[is_labelled])

    def sums(self) -> dict[str, np.ndarray]:
        groups = self._group_sums + self._open_groups.sums()
        return {"sums": self._sums, "by_value": self._by_value, "groups": groups}

    def _add_labelled(self, events: Events, values: np.ndarray) -> None:
        weights = np.ones(len(events)) if events.weight is None else events.weight
        terms = self._task.terms(values, events.label, weights)
        terms[EVENTS] = 0  # `add` has counted them.
        terms[LABELLED] = 1
        self._sums += terms.sum(axis=1)

        predicted, _ = self._task.outcomes(values, events.label)
        value_bins = self._task.bins(predicted)
        for term in range(CALIBRATION_TERMS):
            self._by_value[term] += np.bincount(value_bins, terms[term], VALUE_BINS)

        if self._task.has_auc and events.has("group"):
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
