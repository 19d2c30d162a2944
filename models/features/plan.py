"""The order of steps: a micro-batch is predicted, and then the labels known in it are learned."""

from typing import NamedTuple

import numpy as np

from fourier_beam.models.features.batch import Steps


class Examples(NamedTuple):
    """Events that are all to be predicted, or all to be learned. Every field is [B].

    The examples of one slot are in time order.
    """

    event: np.ndarray
    slot: np.ndarray
    batch_start: np.ndarray  # Of the micro-batch in which the event is predicted or learned.
    label: np.ndarray

    def by_slot(self) -> "Examples":
        """The same examples, with those of each slot together and still in their order."""
        if not len(self.slot) or self.slot.min() == self.slot.max():
            return self
        slot = self.slot
        if slot.max() < 2**16:
            slot = slot.astype(np.uint16)  # NumPy sorts these by radix.
        order = np.argsort(slot, kind="stable")
        return Examples(*(field[order] for field in self))

    def starts(self) -> np.ndarray:
        """The places at which a new slot or a new micro-batch begins."""
        is_first = np.ones(len(self.event), bool)
        is_first[1:] = (np.diff(self.slot) != 0) | (self.batch_start[1:] != self.batch_start[:-1])
        return np.flatnonzero(is_first)


NO_EXAMPLES = Examples(
    event=np.empty(0, np.int64),
    slot=np.empty(0, np.int64),
    batch_start=np.empty(0, np.int64),
    label=np.empty(0),
)


class StepPlan(NamedTuple):
    """Steps, sorted by slot and then by time, and their examples. Those to predict come first."""

    steps: Steps
    event: np.ndarray  # [B] Each example's event.
    label: np.ndarray  # [B]
    batch_start: np.ndarray  # [steps] Of the micro-batch in which the step is taken.
    updates: np.ndarray  # For each example to predict, its key's updates before it in this plan.

    @classmethod
    def of(cls, predict: Examples, learn: Examples = NO_EXAMPLES) -> "StepPlan":
        """For each key and micro-batch, one step that predicts and then one that learns."""
        predict = predict.by_slot()
        learn = learn.by_slot()
        examples = Examples(*map(np.concatenate, zip(predict, learn, strict=True)))
        first_to_learn = len(predict.event)
        starts = np.concatenate([predict.starts(), first_to_learn + learn.starts()])
        steps = Steps(
            slot=examples.slot[starts],
            start=starts,
            end=np.append(starts, len(examples.event))[1:],
            is_update=(starts >= first_to_learn).astype(np.int64),
        )
        batch_start = examples.batch_start[starts]
        # The sort is stable, which keeps predicting before learning.
        order = np.lexsort((batch_start, steps.slot))
        steps = steps.take(order)
        return cls(
            steps=steps,
            event=examples.event,
            label=examples.label,
            batch_start=batch_start[order],
            updates=_updates_before(steps),
        )

    def without(self, dropped: np.ndarray) -> "StepPlan":
        """The plan without some updates and their examples. `dropped` is a mask over the steps."""
        kept_examples = self.steps.by_example(~dropped)
        steps = self.steps.renumbered(kept_examples).take(~dropped)
        return StepPlan(
            steps=steps,
            event=self.event[kept_examples],
            label=self.label[kept_examples],
            batch_start=self.batch_start[~dropped],
            updates=_updates_before(steps),
        )


def _updates_before(steps: Steps) -> np.ndarray:
    """For each example to predict, its key's earlier updates. `steps` are sorted by slot."""
    of_all_keys = np.cumsum(steps.is_update) - steps.is_update
    first_step_of_key = np.searchsorted(steps.slot, steps.slot)
    of_same_key = of_all_keys - of_all_keys[first_step_of_key]
    predicts = steps.is_update == 0
    return steps.take(predicts).by_example(of_same_key[predicts])


def inverse(permutation: np.ndarray) -> np.ndarray:
    """The permutation that undoes this one."""
    places = np.empty_like(permutation)
    places[permutation] = np.arange(len(permutation))
    return places
