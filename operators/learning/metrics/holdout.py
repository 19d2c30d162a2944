"""The metrics of rows that are only scored, where they have labels."""

import numpy as np

from fourier_beam.models.features.hashing import combine
from fourier_beam.models.settings import Problem
from fourier_beam.models.tasks.base import COVERED, EVENTS, LABELLED, VALUE_BINS
from fourier_beam.operators.events.rows import Events
from fourier_beam.operators.learning.metrics.groups import group_sums


class Holdout:
    """Its `sums` add up over files, and are those that an Evaluator keeps of one model."""

    def __init__(self, spec: Problem) -> None:
        self._spec, self._sums = spec, np.zeros(COVERED + len(spec.quantiles or ()))
        self._by_value, self._groups = np.zeros((3, VALUE_BINS)), np.zeros(2)
        # The rows of the newest time: the next call may bring more of their groups.
        self._open = np.empty(0, np.int64), np.empty(0), np.empty(0)

    def add(self, events: Events, values: np.ndarray) -> None:
        labelled, task = ~np.isnan(events.label), self._spec.objective
        self._sums[EVENTS] += len(events)
        if not len(events := events[labelled]):
            return
        values, weight = values[labelled], np.ones(len(events))
        terms = task.terms(values, events.label, weight if events.weight is None else events.weight)
        terms[EVENTS], terms[LABELLED] = 0, 1
        self._sums += terms.sum(axis=1)
        places = task.bins(task.outcomes(values, events.label)[0])
        for row, sums in enumerate(self._by_value):
            sums += np.bincount(places, terms[row], VALUE_BINS)
        if task.has_auc and events.has("group"):
            groups = events.table["group"].to_numpy()
            own = combine(combine(groups, events.key_hash), events.batch_start)
            new = (part[groups != 0] for part in (own, values[:, 0], events.label))
            rows = tuple(map(np.append, self._open, new))
            stays = np.isin(rows[0], own[events.batch_start == events.batch_start[-1]])
            self._groups += group_sums(*(part[~stays] for part in rows))
            self._open = tuple(part[stays] for part in rows)  # type: ignore[assignment]

    def sums(self) -> dict[str, np.ndarray]:
        groups = self._groups + group_sums(*self._open)
        return {"sums": self._sums, "by_value": self._by_value, "groups": groups}
