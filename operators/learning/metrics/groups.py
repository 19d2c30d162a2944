"""--group: AUC within a request, which is what a ranker is judged by."""

import numpy as np

from fourier_beam.models.features.hashing import combine
from fourier_beam.models.runtime.jit import compiled
from fourier_beam.models.settings import Problem
from fourier_beam.models.state import Role, State
from fourier_beam.operators.learning.metrics.scored import Pool, Scored


@compiled
def _areas(groups: np.ndarray, values: np.ndarray, labels: np.ndarray) -> tuple[float, float]:
    """For rows sorted by group and value: the groups with both classes, and their summed AUC."""
    count, total, below, positives, area, tied, tied_positives = 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0
    for i in range(len(groups)):
        tied, tied_positives = tied + 1 - labels[i], tied_positives + labels[i]
        ends = i + 1 == len(groups) or groups[i + 1] != groups[i]
        if ends or values[i + 1] != values[i]:
            area += tied_positives * (below + tied / 2)
            below, positives = below + tied, positives + tied_positives
            tied = tied_positives = 0.0
        if ends:
            if below * positives > 0:
                count, total = count + 1, total + area / (below * positives)
            below = positives = area = 0.0
    return count, total


def group_sums(groups: np.ndarray, values: np.ndarray, labels: np.ndarray) -> np.ndarray:
    order = np.lexsort((values, groups))
    return np.array(_areas(groups[order], values[order], labels[order]))


class Groups:
    """A group's events are compared if they have one key and are scored in one micro-batch."""

    def __init__(self, spec: Problem, state: State) -> None:
        self._spec, self._state = spec, state
        state.declare(
            "scores/groups", "shard", Role.STREAM, np.zeros((len(spec.scored_models), 2)), True
        )

    def add(self, scored: Scored, pool: Pool) -> None:
        if not (self._spec.objective.has_auc and pool.events.has("group")):
            return
        groups = pool.events.table["group"].fill_null(0).to_numpy()[scored.row]
        rows = np.flatnonzero((groups != 0) & ~np.isnan(scored.label))
        place = combine(scored.slot[rows], self._spec.clock.start(scored.time[rows]))
        groups = combine(groups[rows], place)
        for index, name in enumerate(self._spec.scored_models):
            sums = group_sums(groups, scored.values[name][rows, 0], scored.label[rows])
            self._state["scores/groups"][0, index] += sums
