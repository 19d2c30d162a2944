"""The predictions that a live job published on arrival, beside those that it made in order.

The two are alike while the model keeps up. After a backlog, or while time stands still, events are
published by a model that has yet to learn the hours before them.
"""

from typing import NamedTuple

import numpy as np

from fourier_beam.models.settings import Problem
from fourier_beam.models.state import Role, State
from fourier_beam.models.tasks.base import LOSS, WEIGHT
from fourier_beam.operators.learning.metrics.comparison import OURS, THEIRS, Comparison
from fourier_beam.operators.learning.metrics.hours import Hours
from fourier_beam.operators.learning.metrics.scored import Scored

TOLERATED_RATIO = 1.1  # Of the published loss to the other.
_THRESHOLD = 4.0  # In standard deviations.
# A model improves so quickly at first that a lag of one update shows. That is no fault.
_FEWEST_UPDATES = 5

_WATCH_NAME = "scores/published/watch"
_EVIDENCE = ("weight", "in_order_loss", "published_loss", "excess", "squared_excess")
# `last_parted` is the newest micro-batch with enough evidence, if `has_incident` is not zero.
_WATCH = np.dtype([(name, float) for name in (*_EVIDENCE, "has_incident", "last_parted")])


class Parting(NamedTuple):
    """The published predictions have become clearly worse. The losses are means."""

    batch_start: int
    published_loss: float
    in_order_loss: float


class Published:
    """Keeps a Comparison of the two, the published ones' last hours, and a watch on their losses.

    The watch is Page's test. It adds up by how much each published loss exceeds the tolerated
    multiple of the other, and starts afresh whenever that sum is not above zero.
    """

    def __init__(self, spec: Problem, state: State) -> None:
        self._spec = spec
        self._state = state
        self.comparison = Comparison("published", spec.objective, spec, state)
        self.hours = Hours(spec, state, prefix="scores/published/")
        blank = np.zeros(1, _WATCH).view(float)
        state.declare(_WATCH_NAME, "shard", Role.STREAM, blank, optional=True)

    @property
    def has_incident(self) -> bool:
        """True from an alarm until --guard-patience has passed with no new evidence."""
        return bool(self._watch()["has_incident"])

    def add(self, scored: Scored, published: np.ndarray, patience: int) -> list[Parting]:
        """Labelled events, and their `Events.published`. Returns the alarms to raise."""
        was_published = ~np.isnan(published[:, 0])
        scored = scored.take(was_published)
        in_order = scored.values[self._spec.model]
        terms = self.comparison.add(scored, in_order, published[was_published])
        self.hours.add(scored.time, terms[THEIRS])

        is_watched = scored.version >= _FEWEST_UPDATES
        batch_starts = self._spec.clock.start(scored.time[is_watched])
        partings = [
            self._judge(batch_start, evidence, patience)
            for batch_start, evidence in _by_micro_batch(batch_starts, terms[..., is_watched])
        ]
        return [parting for parting in partings if parting]

    def _judge(self, batch_start: int, evidence: dict[str, float], patience: int) -> Parting | None:
        watch = self._watch()
        for name, value in evidence.items():
            watch[name] += value
        has_parted = watch["excess"] > _THRESHOLD * np.sqrt(watch["squared_excess"])

        parting = None
        if batch_start - watch["last_parted"] > patience:
            watch["has_incident"] = False
        if has_parted:
            if not watch["has_incident"]:
                parting = Parting(
                    batch_start,
                    published_loss=float(watch["published_loss"] / watch["weight"]),
                    in_order_loss=float(watch["in_order_loss"] / watch["weight"]),
                )
            watch["has_incident"] = True
            watch["last_parted"] = batch_start
        if has_parted or watch["excess"] <= 0:
            for name in _EVIDENCE:
                watch[name] = 0
        return parting

    def _watch(self) -> np.void:
        """A view, so writing a field changes the state."""
        return self._state[_WATCH_NAME][0].view(_WATCH)[0]


def _by_micro_batch(
    batch_starts: np.ndarray, terms: np.ndarray
) -> list[tuple[int, dict[str, float]]]:
    """In time order, each micro-batch's sums of the _EVIDENCE. `terms` are [SIDES, terms, B]."""
    excess = terms[THEIRS, LOSS] - TOLERATED_RATIO * terms[OURS, LOSS]
    by_event = {
        "weight": terms[OURS, WEIGHT],
        "in_order_loss": terms[OURS, LOSS],
        "published_loss": terms[THEIRS, LOSS],
        "excess": excess,
        "squared_excess": excess**2,
    }
    starts, batch_of_event = np.unique(batch_starts, return_inverse=True)
    sums = {name: np.bincount(batch_of_event, values) for name, values in by_event.items()}
    return [
        (start, {name: by_batch[index] for name, by_batch in sums.items()})
        for index, start in enumerate(starts.tolist())
    ]
