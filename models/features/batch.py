"""What a network is given: examples, and the steps in which it predicts or learns them."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

# A larger micro-batch is worked through in slices of so many events.
SLICE_ROWS = 100_000
# In `Steps.is_update`, beside 0 and 1: a slice of an update that the next step continues.
UNFINISHED = 2


class Features(NamedTuple):
    """Parsed events, with one entry for each unless it says otherwise. Times are microseconds."""

    slot: np.ndarray
    wall: np.ndarray
    batch_start: np.ndarray
    numeric: np.ndarray  # A column for each feature, in the order of their names; NaN if missing.
    weight: np.ndarray | None
    offsets: np.ndarray  # Event e has tokens offsets[e] to offsets[e + 1].
    hashes: np.ndarray  # Per token.
    shares: np.ndarray  # Per token: its weight when an event's tokens are pooled.
    columns: np.ndarray  # Per token: its place in `token_columns`. An event has them in that order.
    # For a forecaster: the hash of the key and the series, and the label to be surprised by.
    series: np.ndarray | None = None
    label: np.ndarray | None = None

    @classmethod
    def without_tokens(
        cls, slot: np.ndarray, wall: np.ndarray, batch_start: np.ndarray, numeric: np.ndarray
    ) -> "Features":
        return cls(
            slot=slot,
            wall=wall,
            batch_start=batch_start,
            numeric=numeric,
            weight=None,
            offsets=np.zeros(len(slot) + 1, np.int64),
            hashes=np.empty(0, np.int64),
            shares=np.empty(0, np.float32),
            columns=np.empty(0, np.uint16),
        )

    def only(self, chosen: np.ndarray) -> "Features":
        """By a mask."""
        lengths = np.diff(self.offsets)
        tokens, weight = np.repeat(chosen, lengths), self.weight
        return Features(
            self.slot[chosen],
            self.wall[chosen],
            self.batch_start[chosen],
            self.numeric[chosen],
            None if weight is None else weight[chosen],
            np.append(0, lengths[chosen].cumsum()),
            self.hashes[tokens],
            self.shares[tokens],
            self.columns[tokens],
            *(None if own is None else own[chosen] for own in (self.series, self.label)),
        )

    def with_tokens(self, tokens: np.ndarray) -> "Features":
        """The same events with only these tokens, which must be in the order of their events."""
        event_of_token = np.repeat(np.arange(len(self.slot)), np.diff(self.offsets))
        lengths = np.bincount(event_of_token[tokens], minlength=len(self.slot))
        return self._replace(
            offsets=np.append(0, lengths.cumsum()),
            hashes=self.hashes[tokens],
            shares=self.shares[tokens],
            columns=self.columns[tokens],
        )


class Steps(NamedTuple):
    """In step i, the model in `slot[i]` predicts examples `start[i]` to `end[i]`, or makes one
    update from them. The steps of a slot are in time order. All four arrays are of int64.
    """

    slot: np.ndarray
    start: np.ndarray
    end: np.ndarray
    is_update: np.ndarray

    def take(self, chosen: np.ndarray) -> "Steps":
        return Steps(*(values[chosen] for values in self))

    def cut(self, most: int) -> tuple["Steps", np.ndarray]:
        """Steps of so many examples at most, and for each the step that it is a part of."""
        counts = -((self.start - self.end) // most)
        whole = np.repeat(np.arange(len(counts)), counts)
        slot, start, end, is_update = self.take(whole)
        start += most * (np.arange(len(whole)) - (counts.cumsum() - counts)[whole])
        return Steps(slot, start, np.minimum(end, start + most), is_update), whole


@dataclass(frozen=True)
class Batch:
    """Many micro-batches of many keys, since one call for each would cost more than its arithmetic.

    An event is an example twice: to be predicted and, once its label is known, to be learned.
    """

    steps: Steps
    step_index: np.ndarray  # Per step, the micro-batch in which it is taken. See `batch_index`.
    cycles: np.ndarray  # Per step, likewise.
    # One entry per example.
    event: np.ndarray
    inputs: np.ndarray  # float32: a one, the scaled numeric features, and their missing flags.
    target: np.ndarray  # The label in the units of the outputs that are being learned.
    weight: np.ndarray
    # One entry per event.
    phase: np.ndarray  # One column per period, in turns.
    batch_index: np.ndarray  # Its micro-batch, counted from a time before all events.
    offsets: np.ndarray  # Event e has tokens offsets[e] to offsets[e + 1].
    # One entry per token.
    rows: np.ndarray  # Its row in the tables of categories. Row 0 is all zeros and never learned.
    shares: np.ndarray
    # Per step, where a schedule needs it: its key's earlier cycles with updates, and updates.
    ages: np.ndarray | None = None
    free_memory: Callable[[], None] = lambda: None  # Called between slices.
    # Whether `offsets` go by example, as they must where a category's row comes and goes.
    tokens_by_example: bool = False

    def bags(self) -> np.ndarray:
        """Each example's place in `offsets`."""
        return np.arange(len(self.event)) if self.tokens_by_example else self.event

    def slices(self) -> Iterator[Steps]:
        """The steps, in groups of about SLICE_ROWS examples."""
        if len(self.event) <= 2 * SLICE_ROWS:
            yield self.steps
            return
        steps, whole = self.steps.cut(SLICE_ROWS)
        steps.is_update[steps.end < self.steps.end[whole]] *= UNFINISHED
        groups = np.cumsum(steps.end - steps.start) // SLICE_ROWS
        for group in np.unique(groups):
            yield steps.take(groups == group)
            self.free_memory()

    def learning(self) -> np.ndarray:
        """Which examples belong to an update."""
        steps = self.steps.take(np.argsort(self.steps.start))
        return np.repeat(steps.is_update > 0, steps.end - steps.start)

    def only(self, chosen: np.ndarray) -> "Batch":
        """The chosen examples, in the steps that have any."""
        before = np.concatenate([[0], np.cumsum(chosen)])
        steps = self.steps._replace(start=before[self.steps.start], end=before[self.steps.end])
        kept = steps.start < steps.end
        return replace(
            self,
            steps=steps.take(kept),
            step_index=self.step_index[kept],
            cycles=self.cycles[kept],
            ages=None if self.ages is None else self.ages[kept],
            **{n: getattr(self, n)[chosen] for n in ("event", "inputs", "target", "weight")},
        )
