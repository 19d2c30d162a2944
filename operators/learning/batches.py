"""Micro-batches as the buffer releases them: what to predict, to learn and to score."""

from dataclasses import dataclass

import numpy as np

from fourier_beam.models.features.batch import Features
from fourier_beam.models.features.plan import StepPlan
from fourier_beam.operators.events.rows import Events
from fourier_beam.operators.learning.join import Matched
from fourier_beam.operators.learning.metrics.scored import Scored
from fourier_beam.operators.learning.pending import SCORE, PendingLabels


@dataclass(frozen=True)
class MicroBatches:
    """`pool` has events that were predicted earlier and whose labels now matter, and then `events`.

    Rows of the plan, of `saved` and of the pending labels are rows of the pool.
    """

    events: Events  # To predict, in time order.
    pool: Events
    features: Features  # Of the pool.
    categories: np.ndarray  # Of the pool, as `single_tokens` gives them.
    plan: StepPlan
    saved: dict[str, np.ndarray]  # What the models save of an event until its label is learned.
    # One entry for each of `events`.
    predicted_in: np.ndarray  # The micro-batch: its own, or a later one if it is late.
    is_new: np.ndarray  # False for a repeat that only brings the label that the first lacked.
    is_output: np.ndarray  # Whether it is new, and was not predicted on arrival.
    # The labels that are used now, and those that wait.
    now: PendingLabels
    later: PendingLabels
    matched: Matched | None  # With its rows counted in the pool.

    @property
    def first_new(self) -> int:
        return len(self.pool) - len(self.events)

    @property
    def order(self) -> np.ndarray:
        """The events in the order in which the plan predicts them."""
        return self.plan.event[: len(self.events)] - self.first_new

    @property
    def is_late(self) -> np.ndarray:
        return (self.predicted_in > self.events.batch_start) | self.events.came_late

    def scored(self, values: dict[str, np.ndarray]) -> Scored:
        """Each key's events as they were predicted, and joined labels as they became known."""
        if not (new := self.is_new[self.order]).all():
            values = {name: own[new] for name, own in values.items()}
        order, pool = self.order[new], self.pool
        rows = self.first_new + order
        time, label, is_event = pool.time[rows], pool.label[rows], np.ones(len(rows), bool)
        if len((joined := self.now.take(self.now.use & SCORE > 0)).row):
            rows = np.append(rows, joined.row)
            both = np.lexsort((np.append(self.predicted_in[order], joined.due), pool.slot[rows]))
            rows, is_event = rows[both], both < len(order)
            time, label = np.append(time, joined.due)[both], np.append(label, joined.label)[both]
            values = {name: self.saved[f"{name}/values"][rows] for name in values}
        weight = np.ones(len(rows)) if pool.weight is None else pool.weight[rows]
        return Scored(rows, pool.slot[rows], time, pool.wall[rows], label, weight, is_event, values)
