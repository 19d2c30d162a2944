"""--group: AUC within a request, which is what a ranker is judged by."""

from typing import NamedTuple

import numpy as np

from fourier_beam.models.features.hashing import combine
from fourier_beam.models.runtime.jit import compiled
from fourier_beam.models.settings import Problem
from fourier_beam.models.state import Role, State
from fourier_beam.operators.learning.metrics.scored import Pool, Scored

NO_GROUP = 0  # The hash of a missing value of --group.
# There are two sums: the number of groups that have both classes, and the total of their AUCs.
GROUP_SUMS = 2


class GroupedRows(NamedTuple):
    """Labelled predictions, each with the hash of its group."""

    group: np.ndarray
    prediction: np.ndarray
    label: np.ndarray

    def take(self, chosen: np.ndarray) -> "GroupedRows":
        return GroupedRows(self.group[chosen], self.prediction[chosen], self.label[chosen])

    def followed_by(self, later: "GroupedRows") -> "GroupedRows":
        return GroupedRows(*map(np.append, self, later))

    def sums(self) -> np.ndarray:
        """The GROUP_SUMS."""
        rows = self.take(np.lexsort((self.prediction, self.group)))
        return np.array(_sum_areas(rows.group, rows.prediction, rows.label))


@compiled
def _sum_areas(
    groups: np.ndarray, predictions: np.ndarray, labels: np.ndarray
) -> tuple[float, float]:
    """The GROUP_SUMS of rows that are sorted by group, and then by prediction."""
    group_count = 0.0
    auc_total = 0.0
    # Of the group so far. `area` counts the pairs in which the positive has the higher prediction.
    negatives = positives = area = 0.0
    # Of the run of equal predictions so far. A pair within a run counts half.
    tied_negatives = tied_positives = 0.0
    for i in range(len(groups)):
        tied_negatives += 1 - labels[i]
        tied_positives += labels[i]
        ends_group = i + 1 == len(groups) or groups[i + 1] != groups[i]
        if ends_group or predictions[i + 1] != predictions[i]:
            area += tied_positives * (negatives + tied_negatives / 2)
            negatives += tied_negatives
            positives += tied_positives
            tied_negatives = tied_positives = 0.0
        if ends_group:
            if negatives * positives > 0:
                group_count += 1
                auc_total += area / (negatives * positives)
            negatives = positives = area = 0.0
    return group_count, auc_total


class Groups:
    """Keeps `sums` [models, GROUP_SUMS], in the array of that `name`.

    A group's events are compared if they have one key and are scored in one micro-batch.
    """

    def __init__(self, spec: Problem, state: State, name: str) -> None:
        self._name = name
        self._spec = spec
        self._state = state
        blank = np.zeros((len(spec.scored_models), GROUP_SUMS))
        state.declare(name, "shard", Role.STREAM, blank, optional=True)

    @property
    def sums(self) -> np.ndarray:
        return self._state[self._name][0]

    def add(self, scored: Scored, pool: Pool) -> None:
        if not (self._spec.objective.has_auc and pool.events.has("group")):
            return
        hashes = pool.events.table["group"].fill_null(NO_GROUP).to_numpy()[scored.row]
        counted = np.flatnonzero((hashes != NO_GROUP) & ~np.isnan(scored.label))
        batch_starts = self._spec.clock.start(scored.time[counted])
        groups = combine(hashes[counted], combine(scored.slot[counted], batch_starts))
        for model, name in enumerate(self._spec.scored_models):
            rows = GroupedRows(groups, scored.values[name][counted, 0], scored.label[counted])
            self.sums[model] += rows.sums()
