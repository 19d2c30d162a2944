"""Rule 4 as an order of steps: a micro-batch is predicted, then its known labels are learned."""

from typing import NamedTuple

import numpy as np


class Turns(NamedTuple):
    """Events with their key's slot and the micro-batch of their visit. Each slot's are in order."""

    event: np.ndarray
    slot: np.ndarray
    batch: np.ndarray

    def by_slot(self) -> "Turns":
        if not len(self.slot) or self.slot.min() == self.slot.max():
            return self
        small = self.slot.astype(np.uint16) if self.slot.max() < 2**16 else self.slot  # Radix sort.
        order = np.argsort(small, kind="stable")
        return Turns(*(values[order] for values in self))

    def starts(self) -> np.ndarray:
        first = np.ones(len(self.event), bool)
        first[1:] = (self.slot[1:] != self.slot[:-1]) | (self.batch[1:] != self.batch[:-1])
        return np.flatnonzero(first)


class Schedule(NamedTuple):
    """`steps` and `event` are as in Visits. The predicting visits come first."""

    steps: np.ndarray
    event: np.ndarray
    batch: np.ndarray  # Per step.
    updates: np.ndarray  # Per predicting visit: its key's updates before it in this schedule.


def inverse(permutation: np.ndarray) -> np.ndarray:
    places = np.empty_like(permutation)
    places[permutation] = np.arange(len(permutation))
    return places


def schedule(predict: Turns, learn: Turns) -> Schedule:
    predict, learn = predict.by_slot(), learn.by_slot()
    event, slot, batch = (np.concatenate(pair) for pair in zip(predict, learn, strict=True))
    predicting = predict.starts()
    starts = np.concatenate([predicting, learn.starts() + len(predict.event)])
    ends = np.append(starts, len(event))[1:]
    steps = np.column_stack([slot[starts], starts, ends, starts >= len(predict.event)])
    # The sort is stable, which keeps predicting before learning.
    order = np.lexsort((batch[starts], slot[starts]))
    steps = steps[order]
    done = np.cumsum(steps[:, 3]) - steps[:, 3]
    updates = np.empty(len(steps), np.int64)
    updates[order] = done - done[np.searchsorted(steps[:, 0], steps[:, 0])]
    per_visit = np.repeat(updates[: len(predicting)], (ends - starts)[: len(predicting)])
    return Schedule(steps, event, batch[starts][order], per_visit)
