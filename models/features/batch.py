"""What a network is given: examples, and the steps in which it predicts or learns them."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

# A larger micro-batch is worked through in slices of this many events.
SLICE_ROWS = 100_000
# A value of `Steps.is_update` beside 0 and 1: a slice of an update that the next step continues.
UNFINISHED = 2


class Features(NamedTuple):
    """B parsed events with their T tokens. Times are in microseconds."""

    slot: np.ndarray  # [B] The slot of the event's key.
    wall: np.ndarray  # [B] Its time on the local clock.
    batch_start: np.ndarray  # [B] The start of its micro-batch.
    numeric: np.ndarray  # [B, N] In the order of the features' names, with NaN where missing.
    weight: np.ndarray | None  # [B]
    offsets: np.ndarray  # [B + 1] Event e has the tokens offsets[e] to offsets[e + 1].
    hashes: np.ndarray  # [T]
    shares: np.ndarray  # [T] The token's weight when an event's tokens are pooled.
    columns: np.ndarray  # [T] Its place in `token_columns`. An event's tokens are in that order.
    # Only a forecaster has these.
    series: np.ndarray | None = None  # [B] The hash of the key and the series.
    label: np.ndarray | None = None  # [B] The value that came, to compare with its forecast.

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

    def event_of_token(self) -> np.ndarray:
        """[T] The event that each token belongs to."""
        return np.repeat(np.arange(len(self.slot)), np.diff(self.offsets))

    def only(self, chosen: np.ndarray) -> "Features":
        """The events of a mask, with their tokens."""
        lengths = np.diff(self.offsets)
        chosen_tokens = np.repeat(chosen, lengths)
        return Features(
            slot=self.slot[chosen],
            wall=self.wall[chosen],
            batch_start=self.batch_start[chosen],
            numeric=self.numeric[chosen],
            weight=None if self.weight is None else self.weight[chosen],
            offsets=np.append(0, lengths[chosen].cumsum()),
            hashes=self.hashes[chosen_tokens],
            shares=self.shares[chosen_tokens],
            columns=self.columns[chosen_tokens],
            series=None if self.series is None else self.series[chosen],
            label=None if self.label is None else self.label[chosen],
        )

    def with_tokens(self, tokens: np.ndarray) -> "Features":
        """The same events with only these tokens, which must be in the order of their events."""
        lengths = np.bincount(self.event_of_token()[tokens], minlength=len(self.slot))
        return self._replace(
            offsets=np.append(0, lengths.cumsum()),
            hashes=self.hashes[tokens],
            shares=self.shares[tokens],
            columns=self.columns[tokens],
        )


class Steps(NamedTuple):
    """What each key's model is to do, in order.

    In step i, the model in `slot[i]` predicts the examples `start[i]` to `end[i]`, or makes one
    update from them. The steps of a slot are in time order. All four arrays are of int64.
    """

    slot: np.ndarray
    start: np.ndarray
    end: np.ndarray
    is_update: np.ndarray

    def take(self, chosen: np.ndarray) -> "Steps":
        """The steps of a mask, or those at some places."""
        return Steps(*(field[chosen] for field in self))

    def cut(self, most: int | np.ndarray) -> tuple["Steps", np.ndarray]:
        """Steps of `most` examples at most, and for each the place of the step it was cut from.

        `most` is one number, or has one for each step.
        """
        part_counts = (self.end - self.start + most - 1) // most
        source = np.repeat(np.arange(len(part_counts)), part_counts)
        first_part = part_counts.cumsum() - part_counts
        part_number = np.arange(len(source)) - first_part[source]
        if isinstance(most, np.ndarray):
            most = most[source]
        start = self.start[source] + most * part_number
        end = np.minimum(self.end[source], start + most)
        return Steps(self.slot[source], start, end, self.is_update[source]), source

    def renumbered(self, kept: np.ndarray) -> "Steps":
        """The same steps, once only the examples of a mask are left. Some may then be empty."""
        kept_before = np.append(0, np.cumsum(kept))
        return self._replace(start=kept_before[self.start], end=kept_before[self.end])

    def by_example(self, values: np.ndarray) -> np.ndarray:
        """[B] Each example's entry of `values`, which has one for each step."""
        order = np.argsort(self.start, kind="stable")
        return np.repeat(values[order], (self.end - self.start)[order])


@dataclass(frozen=True)
class Batch:
    """Many micro-batches of many keys, since one call for each would cost more than its arithmetic.

    An event is an example twice: to be predicted and, once its label is known, to be learned.
    Every example belongs to exactly one step. A tick is the number of a micro-batch, counted from a
    time before all events.
    """

    steps: Steps
    step_ticks: np.ndarray  # [steps] The tick at which the step is taken.
    cycles: np.ndarray  # [steps] The cycle in which it is taken.

    event: np.ndarray  # [B] The example's event.
    inputs: np.ndarray  # [B, 1 + 2N] float32: a one, then each feature's score and missing flag.
    target: np.ndarray  # [B] The label, in the units of the outputs that are being learned.
    weight: np.ndarray  # [B]

    phase: np.ndarray  # [events, periods] In turns.
    event_ticks: np.ndarray  # [events] The event's own tick.
    offsets: np.ndarray  # [events + 1] Event e has the tokens offsets[e] to offsets[e + 1].

    rows: np.ndarray  # [T] The token's row in a table of categories. Row 0 is zero, and stays so.
    shares: np.ndarray  # [T] The token's weight when tokens are pooled.

    # [steps, 2] Only for a schedule: the key's earlier cycles with updates, and earlier updates.
    ages: np.ndarray | None = None
    free_memory: Callable[[], None] = lambda: None  # It is called between slices.
    # If true, `offsets` is [B + 1] and goes by example. That is needed where a category's row can
    # change between an event's prediction and its update.
    tokens_by_example: bool = False

    def bags(self) -> np.ndarray:
        """[B] Each example's place in `offsets`."""
        return np.arange(len(self.event)) if self.tokens_by_example else self.event

    def slices(self) -> Iterator[Steps]:
        """The steps, in groups of about SLICE_ROWS examples. A larger update spans several."""
        if len(self.event) <= 2 * SLICE_ROWS:
            yield self.steps
            return
        steps, source = self.steps.cut(SLICE_ROWS)
        is_continued = steps.end < self.steps.end[source]
        steps.is_update[is_continued & (steps.is_update > 0)] = UNFINISHED
        groups = np.cumsum(steps.end - steps.start) // SLICE_ROWS
        for group in np.unique(groups):
            yield steps.take(groups == group)
            self.free_memory()

    def learning(self) -> np.ndarray:
        """[B] Whether each example belongs to an update."""
        return self.steps.by_example(self.steps.is_update > 0)

    def only(self, chosen: np.ndarray) -> "Batch":
        """The examples of a mask, in the steps that have any."""
        steps = self.steps.renumbered(chosen)
        has_examples = steps.start < steps.end
        return replace(
            self,
            steps=steps.take(has_examples),
            step_ticks=self.step_ticks[has_examples],
            cycles=self.cycles[has_examples],
            ages=None if self.ages is None else self.ages[has_examples],
            event=self.event[chosen],
            inputs=self.inputs[chosen],
            target=self.target[chosen],
            weight=self.weight[chosen],
        )
