"""When each label is learned, and where its event waits until then.

The top of `driver.py` tells the whole way of such an event.
"""

import itertools
from typing import NamedTuple

import numpy as np

from fourier_beam.models.cycles.clock import AFTER_ALL, BEFORE_ALL
from fourier_beam.models.cycles.durations import DAY
from fourier_beam.models.features.hashing import combine
from fourier_beam.models.features.plan import Examples, StepPlan
from fourier_beam.models.state import Role, State
from fourier_beam.operators.checkpoints.progress import Progress
from fourier_beam.operators.events import tables
from fourier_beam.operators.events.rows import FIRST_OPEN, LEARNED, Events
from fourier_beam.operators.events.schema import Schema
from fourier_beam.operators.events.tokens import single_tokens
from fourier_beam.operators.learning.batches import (
    SAVED_RUNNING_MEAN,
    SAVED_VERSION,
    MicroBatches,
    prediction_name,
)
from fourier_beam.operators.learning.intake import Usable
from fourier_beam.operators.learning.join import Join
from fourier_beam.operators.learning.pending import LEARN, PendingLabels
from fourier_beam.operators.queues.fragments import Queue
from fourier_beam.operators.queues.spill import spilled_array

_NEVER = 3650 * DAY  # Databases write a far date, such as 2099-12-31, for what has not happened.
_DRAWS = 2**32  # --downsample draws one of so many values for each event.


class Reach(NamedTuple):
    """How far in time one plan goes."""

    # The plan takes the events and label records of the micro-batches that start before this.
    before: int
    # No more events will come for the micro-batches that start before this. At most `before`.
    complete: int
    # Whether the plan learns every label that is due by `before`. See `EventBuffer.release`.
    closes: bool


class Planner:
    """Plans the models' steps for new events, and keeps events until their labels are learned.

    `waiting` has one row for each label that is known to fall due later. The row has the event's
    LEARNED fields, what the models saved of it, and the `label`, `label_due` and `use` of its
    PendingLabels. Events that still wait for a record of --label-input are in `join.pending`.

    A key's model cannot go back in time. An event or a label for a micro-batch that the key has
    passed is predicted or learned in the first micro-batch that is still open for that key.

    `slice_rows` is the most new events in one plan.
    """

    def __init__(
        self,
        schema: Schema,
        state: State,
        saved_types: dict[str, np.dtype],
        progress: Progress,
        slice_rows: int,
    ) -> None:
        self._schema = schema
        self._state = state
        self._progress = progress
        self._tie_breakers = schema.tie_breakers
        self._most_saved_in_memory = 2 * slice_rows
        state.declare(FIRST_OPEN, "slot", Role.STREAM, np.array(BEFORE_ALL))
        self.waiting = Queue(Events, "label_due")
        self.join = Join(schema, progress)

        # Predictions are saved too. A joined label is scored against those that were made for its
        # event, and the guard needs the main model's for every label.
        models = schema.scored_models if schema.joins else [schema.model]
        prediction_type = np.dtype((float, (schema.objective.width,)))
        self.saved_types = saved_types | {prediction_name(name): prediction_type for name in models}
        if schema.joins:
            self.saved_types[SAVED_VERSION] = np.dtype((float, (1,)))
            self.saved_types[SAVED_RUNNING_MEAN] = np.dtype((float, (schema.objective.outputs,)))

    def first_open(self, slots: np.ndarray) -> np.ndarray:
        """For each slot, the first micro-batch that its key can still predict or learn in."""
        return self._state[FIRST_OPEN][slots]

    @property
    def past_open(self) -> int:
        """Just after the start of the newest micro-batch that has been predicted."""
        return int(self._state[FIRST_OPEN].max()) + 1

    def has_work(self, reach: Reach) -> bool:
        """Whether a plan with this reach would have anything to do, even with no new event."""
        if self.join.has_work(reach.before, reach.complete):
            return True
        return reach.closes and self.waiting.starts_before(reach.before)

    def plan(self, usable: Usable, reach: Reach) -> MicroBatches:
        """Plan to predict the new events, and to learn every label that has fallen due.

        The pool of the result has three groups of rows, in this order:

            events out of `waiting` | events out of `join.pending` | new events
        """
        events = usable.events
        due_before = self._due_before(events, reach)

        # Fetch the events that were predicted earlier, and whose labels matter now.
        waited = self.waiting.release(due_before)
        waited_count = sum(len(part) for part in waited)
        if self._schema.joins:
            matched = self.join.match(events, reach.before, reach.complete).shifted(waited_count)
            earlier = waited + matched.earlier
            fields: tuple[str, ...] = (*LEARNED, "id")  # Joined labels are written out by id.
            new_labels = matched.pending
        else:
            matched = None
            earlier = waited
            fields = LEARNED
            new_labels = self._labels_in_rows(events).shifted(waited_count)
        pool = Events.concat([part.only(fields) for part in (*earlier, events)])
        first_new = len(pool) - len(events)

        # Move whatever comes too late for its key to the key's first open micro-batch.
        first_open = self.first_open(pool.slot)
        predicted_in = np.maximum(events.batch_start, first_open[first_new:])
        new_labels = new_labels._replace(due=np.maximum(new_labels.due, first_open[new_labels.row]))

        # Split the labels into those that this plan uses and those that must wait.
        new_labels = self._downsampled(new_labels, pool)
        labels = PendingLabels.concat([_labels_that_waited(waited, pool), new_labels])
        is_due = labels.due < due_before
        due_labels = self._in_learning_order(labels.take(is_due), pool)

        plan = self._steps(pool, events, predicted_in, due_labels.for_use(LEARN))
        features = pool.features(self._schema)
        return MicroBatches(
            events=events,
            pool=pool,
            features=features,
            categories=single_tokens(features, len(self._schema.token_columns)),
            plan=plan,
            saved=self._saved_arrays(earlier, len(events)),
            predicted_in=predicted_in,
            is_new=usable.is_new,
            is_output=usable.is_output,
            due_labels=due_labels,
            later_labels=labels.take(~is_due),
            matched=matched,
        )

    def keep_waiting(self, batches: MicroBatches) -> None:
        """Once the plan has run, store each event whose label is still to be learned or scored."""
        matched = batches.matched
        if matched is not None and matched.goes_on_waiting.any():
            rows = batches.first_new + np.flatnonzero(matched.goes_on_waiting)
            self.join.keep(batches.with_saved(rows))
        later = batches.later_labels
        if len(later.row):
            events = batches.with_saved(later.row)
            self.waiting.add(events.replace(label_due=later.due, label=later.label, use=later.use))

    def _due_before(self, events: Events, reach: Reach) -> int:
        """The plan uses the labels that are due in micro-batches that start before this time."""
        if reach.closes:
            return reach.before
        # The newest micro-batch stays open, since more of its labels may come.
        return int(events.batch_start.max(initial=BEFORE_ALL))

    def _labels_in_rows(self, events: Events) -> PendingLabels:
        """The labels that came in the events' own rows, each due when the parser said."""
        labels = events.label
        will_come = ~np.isnan(labels) & (events.label_due < AFTER_ALL)
        if self._schema.label_time:
            self._count_label_times(events, will_come)
        pending = PendingLabels.of(will_come, due=events.label_due, label=labels, use=LEARN)
        if not self._schema.learn_early:
            return pending
        # Every event is learned at once as a negative, and a positive again when it is known. The
        # parser has dated the true negatives so, which leaves the positives' first turn.
        as_negatives = PendingLabels.of(labels == 1, due=events.batch_start, label=0.0, use=LEARN)
        return PendingLabels.concat([pending, as_negatives])

    def _count_label_times(self, events: Events, will_come: np.ndarray) -> None:
        """Count by class the labels that have a time and those that lack one, for a warning."""
        labels = events.label
        # Of numbers, only zero is common enough to be left without a time.
        classes = labels if self._schema.classes else labels != 0
        comes_in_time = will_come & (events.label_due - events.batch_start < _NEVER)
        never_comes = ~np.isnan(labels) & ~comes_in_time
        _count_classes(self._progress.labels_came, classes[comes_in_time])
        _count_classes(self._progress.labels_never, classes[never_comes])

    def _downsampled(self, labels: PendingLabels, pool: Events) -> PendingLabels:
        """--downsample learns only a share of the negatives, chosen by id. All are still scored."""
        if self._schema.downsample == 1:
            return labels
        draws = combine(self._schema.seed, pool.id_hash[labels.row]) % _DRAWS / _DRAWS
        is_left_out = (labels.label == 0) & (draws >= self._schema.downsample)
        labels.use[is_left_out] &= ~LEARN
        return labels.take(labels.use > 0)

    def _in_learning_order(self, labels: PendingLabels, pool: Events) -> PendingLabels:
        ties = [getattr(pool, field)[labels.row] for field in self._tie_breakers]
        order = tables.order([labels.due, *ties, labels.label])
        return labels if order is None else labels.take(order)

    def _steps(
        self, pool: Events, events: Events, predicted_in: np.ndarray, learned: PendingLabels
    ) -> StepPlan:
        """Lay out the steps, and note how far they take each key."""
        to_predict = Examples(
            event=np.arange(len(pool) - len(events), len(pool)),
            slot=events.slot,
            batch_start=predicted_in,
            label=events.label,
        )
        to_learn = Examples(
            event=learned.row,
            slot=pool.slot[learned.row],
            batch_start=learned.due,
            label=learned.label,
        )
        plan = StepPlan.of(to_predict, to_learn)

        first_open = plan.batch_start
        if not self._schema.job_kind.catches_up:
            # An update closes its micro-batch, so only what starts later is open for its key.
            first_open = np.where(plan.steps.is_update, first_open + 1, first_open)
        np.maximum.at(self._state[FIRST_OPEN], plan.steps.slot, first_open)

        waits = learned.due - pool.batch_start[learned.row]
        self._progress.learned += len(learned.row)
        self._progress.label_wait += float(waits.sum(dtype=float))
        return plan

    def _saved_arrays(self, earlier: list[Events], new_count: int) -> dict[str, np.ndarray]:
        """What the models saved of the earlier events, followed by rows to fill for the new."""
        earlier_count = sum(len(part) for part in earlier)
        pool_size = earlier_count + new_count
        saved = {}
        for name, dtype in self.saved_types.items():
            stored = (part.saved(name, dtype) for part in earlier)
            if earlier_count > self._most_saved_in_memory:
                parts = itertools.chain(stored, [np.zeros(new_count, dtype)])
                saved[name] = spilled_array(parts, pool_size, dtype)
            else:
                saved[name] = np.empty(pool_size, dtype)
                if earlier:
                    np.concatenate(list(stored), out=saved[name][:earlier_count])
        return saved


def _labels_that_waited(waited: list[Events], pool: Events) -> PendingLabels:
    """The labels of the rows out of `waiting`, which are the first of the pool."""
    uses = np.concatenate([np.empty(0, np.int8), *(part.use for part in waited)])
    count = len(uses)
    return PendingLabels(
        row=np.arange(count), due=pool.label_due[:count], label=pool.label[:count], use=uses
    )


def _count_classes(counts: dict[str, int], classes: np.ndarray) -> None:
    for label, count in enumerate(np.bincount(classes.astype(int)).tolist()):
        counts[str(label)] = counts.get(str(label), 0) + count
