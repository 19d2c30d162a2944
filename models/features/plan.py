"""The order of steps: a micro-batch is predicted, and then the labels known in it are learned."""

from typing import NamedTuple

import numpy as np

from fourier_beam.models.features.batch import Steps


class Examples(NamedTuple):
    """Events with their key's slot, and the micro-batch in which each is predicted or learned.

    Those of one slot are in time order.
    """

    event: np.ndarray
    slot: np.ndarray
    batch_start: np.ndarray
    label: np.ndarray

    def by_slot(self) -> "Examples":
        if not len(self.slot) or self.slot.min() == self.slot.max():
            return self
        small = self.slot.astype(np.uint16) if self.slot.max() < 2**16 else self.slot  # Radix sort.
        order = np.argsort(small, kind="stable")
        return Examples(*(values[order] for values in self))

    def starts(self) -> np.ndarray:
        first = np.ones(len(self.event), bool)
        first[1:] = (np.diff(self.slot) != 0) | (self.batch_start[1:] != self.batch_start[:-1])
        return np.flatnonzero(first)


NO_EXAMPLES = Examples(*np.empty((3, 0), np.int64), np.empty(0))  # type: ignore[call-arg]


class StepPlan(NamedTuple):
    """`steps` and `event` are as in a Batch. The examples to predict come first."""

    steps: Steps
    event: np.ndarray
    label: np.ndarray
    batch_start: np.ndarray  # Per step.
    updates: np.ndarray  # Per example to predict: its key's updates before it in this plan.

    @classmethod
    def of(cls, predict: Examples, learn: Examples = NO_EXAMPLES) -> "StepPlan":
        predict, learn = predict.by_slot(), learn.by_slot()
        event, slot, batch_start, label = map(np.concatenate, zip(predict, learn, strict=True))
        predicting = predict.starts()
        starts = np.concatenate([predicting, learn.starts() + len(predict.event)])
        ends, is_update = np.append(starts, len(event))[1:], starts >= len(predict.event)
        # The sort is stable, which keeps predicting before learning.
        order = np.lexsort((batch_start[starts], slot[starts]))
        steps = Steps(slot[starts], starts, ends, is_update.astype(np.int64)).take(order)
        return cls(steps, event, label, batch_start[starts][order], _updates_before(steps))

    def without(self, dropped: np.ndarray) -> "StepPlan":
        """Less the updates of a mask over the steps."""
        steps, by_start = self.steps, np.argsort(self.steps.start)
        kept = np.repeat(~dropped[by_start], (steps.end - steps.start)[by_start])
        before = np.append(0, np.cumsum(kept))
        steps = steps._replace(start=before[steps.start], end=before[steps.end]).take(~dropped)
        examples = self.event[kept], self.label[kept]
        return StepPlan(steps, *examples, self.batch_start[~dropped], _updates_before(steps))


def _updates_before(steps: Steps) -> np.ndarray:
    done = np.cumsum(steps.is_update) - steps.is_update
    done -= done[np.searchsorted(steps.slot, steps.slot)]
    predicting = np.flatnonzero(steps.is_update == 0)
    predicting = predicting[np.argsort(steps.start[predicting], kind="stable")]
    return np.repeat(done[predicting], (steps.end - steps.start)[predicting])


def inverse(permutation: np.ndarray) -> np.ndarray:
    places = np.empty_like(permutation)
    places[permutation] = np.arange(len(permutation))
    return places
