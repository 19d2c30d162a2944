"""Events and labels on their way from a source to the models. `driver.py` tells the whole way."""

import functools
from collections.abc import Generator, Iterator
from typing import NamedTuple

import numpy as np

from fourier_beam.models.cycles.clock import AFTER_ALL, BEFORE_ALL
from fourier_beam.models.features.batch import SLICE_ROWS
from fourier_beam.models.features.index import Index
from fourier_beam.models.state import State
from fourier_beam.operators.checkpoints.progress import Progress
from fourier_beam.operators.events import sizes, tables
from fourier_beam.operators.events.parser import Parser
from fourier_beam.operators.events.rows import Events, Labels, Receipts
from fourier_beam.operators.events.schema import Schema
from fourier_beam.operators.learning.aggregates import Aggregates
from fourier_beam.operators.learning.batches import MicroBatches
from fourier_beam.operators.learning.corrections import Corrections
from fourier_beam.operators.learning.intake import MAX_KEYS, Intake, Usable
from fourier_beam.operators.learning.planner import Planner, Reach
from fourier_beam.operators.learning.series import Series
from fourier_beam.operators.queues.fragments import Queue


class Arrived(NamedTuple):
    """Events that have just come, in order and with their slots. The `new` ones are to predict."""

    events: Events
    is_new: np.ndarray  # [B] False for a repeat of an id.
    new: Events
    is_late: np.ndarray  # For each of the new ones.


class EventBuffer:
    """Holds a shard's events until their micro-batch is complete, and then releases them in order.

    It keeps the rules of time (docs/time.md) for one shard: a micro-batch is predicted by the model
    that has learned exactly the labels known before it starts, in whatever order the rows came. It
    owns every row that waits, and counts them in `progress`. It never touches a weight.

    Released events pass through its two parts. The `intake` gives each its key's slot, and drops
    repeats. The `planner` adds the earlier events whose labels have fallen due, and plans the
    models' steps.

    Give it events with `hold`. Then, for each of the `release`d MicroBatches, have the models run
    the plan, and hand them to `planner.keep_waiting` before asking for the next.

    `keys` gives each key its slot in `state`. `saved_types` has, by name, the type of each thing
    that the models save of an event. Only a forecasting job has `series`.
    """

    def __init__(
        self,
        schema: Schema,
        state: State,
        keys: Index,
        saved_types: dict[str, np.dtype],
        progress: Progress,
        series: Series | None = None,
    ) -> None:
        self._schema = schema
        self._state = state
        self._progress = progress
        self.series = series
        self.held = Queue(Events, "batch_start")
        self.receipts = Queue(Receipts, "published")  # See `redeliveries.py`.

        self._slice_rows = sizes.slice_rows(schema, SLICE_ROWS)
        self.planner = Planner(schema, state, saved_types, progress, self._slice_rows)
        self.waiting = self.planner.waiting
        self.join = self.planner.join
        self.saved_types = self.planner.saved_types

        self.intake = Intake(schema, state, keys, progress, series)
        self.repeats = self.intake.repeats

        self.aggregates: Aggregates | None = None
        if schema.aggregate and series is not None:
            self.aggregates = Aggregates(schema, state, series, progress)
        self._corrections: Corrections | None = None
        if series is not None and not schema.aggregate:
            self._corrections = Corrections(schema, state, series, self.waiting, progress)

        # The fields that put events in one order, however they came.
        self._sort_fields = schema.tie_breakers
        if schema.id:  # Of the rows with one id and time, the first in this order is kept.
            self._sort_fields.insert(self._sort_fields.index("content"), "label_rank")
        else:
            self._sort_fields.append("id_hash")

    @property
    def has_open_work(self) -> bool:
        """Whether the models would change if time went on and no more rows came."""
        return len(self.held) > 0 or len(self.waiting) > 0 or self.aggregates is not None

    @property
    def has_open_labels(self) -> bool:
        """Whether labels wait only because more rows of their micro-batch may come."""
        return self.waiting.starts_before(self.planner.past_open)

    def close_open_labels(self) -> Iterator[MicroBatches]:
        """The work that learns those labels, and nothing else."""
        if self.has_open_labels:
            reach = Reach(before=self.planner.past_open, complete=BEFORE_ALL, closes=True)
            yield self.planner.plan(self.intake.without_repeats(self._no_events), reach)

    def hold(self, events: Events, served: bool = False) -> None:
        """Keep events until their micro-batch is complete. `served` ones have been predicted."""
        if not len(events):
            return
        progress = self._progress
        progress.newest_event = max(progress.newest_event, int(events.time.max()))
        came_late = events.batch_start < progress.watermark
        self.held.add(events.replace(came_late=came_late, is_served=np.full(len(events), served)))

    def judge_arrivals(self, events: Events) -> Arrived:
        """Find the events to predict on arrival, each id once. Call `hold_served` next."""
        events = events.sorted_by(*self._sort_fields)
        events, is_new = self.intake.on_arrival(events, self.held)
        new_events = events[is_new]
        first_open = np.maximum(self.planner.first_open(new_events.slot), self._progress.watermark)
        return Arrived(events, is_new, new_events, is_late=new_events.batch_start < first_open)

    def hold_served(self, arrived: Arrived, values: np.ndarray) -> None:
        """Hold them with the `values` that were published for the new ones, to be scored later."""
        published = np.full((len(arrived.events), values.shape[1]), np.nan)
        published[arrived.is_new] = values
        # Repeats are held too. They are judged again in time order, where one may bring a label.
        events = Events(arrived.events.table.drop_columns("slot"))
        self.hold(events.replace(published=tables.matrix(published)), served=True)

    def hold_labels(self, labels: Labels, newest: int) -> None:
        """Keep records of --label-input. `newest` is how far in time that is known to reach."""
        progress = self._progress
        routed_count = int(labels.is_routed.sum()) if labels.has("is_routed") else 0
        progress.labels += len(labels) - routed_count
        progress.labels_routed += routed_count
        if labels.has("place") and len(labels):
            # The shard is given only some of the input's labels, so it cannot count them.
            progress.labels_in_input = int(labels.place.max()) + 1
        else:
            progress.labels_in_input += len(labels)
        progress.newest_label = max(progress.newest_label, newest)
        self.join.coming.add(labels.only(["id_hash", "time", "batch_start", "label"]))

    def withdraw(self, strays: Events) -> np.ndarray:
        """Take events out of those that are held. Returns a mask of the ones that were there."""
        was_held = np.zeros(len(strays), bool)
        for held in self.held.release(AFTER_ALL):
            # [held events, strays]
            same = (held.time[:, None] == strays.time) & (held.id_hash[:, None] == strays.id_hash)
            was_held |= same.any(axis=0)
            self._progress.withdrawn += int(same[held.is_served].any(axis=0).sum())
            self.held.add(held[~same.any(axis=1)])
        newest_times = [self._state["newest"].max()]
        newest_times += [held.time.max() for held in self.held.parts()]
        self._progress.newest_event = int(max(newest_times))
        return was_held

    def add_keys(self, events: Events, most: int = MAX_KEYS) -> np.ndarray:
        """Each event's slot, or zero for a new key once there are `most`."""
        return self.intake.add_keys(events, most)

    def release(self, before: int, closes: bool) -> Iterator[MicroBatches]:
        """The micro-batches that start `before` a time, at most one slice of new events at once.

        With `closes`, the labels that are due in the newest of them are learned too. Without it,
        the newest is predicted but stays open, and its labels are learned when a later one is
        predicted. So an input may end after any event, and a large micro-batch is predicted in
        slices and still learned in one update.
        """
        # The end of an input releases every event, but time has come no further for that.
        complete = self._progress.watermark if before == AFTER_ALL else before
        for cut in self.held.cuts(before, self._slice_rows):
            reach = Reach(before=cut, complete=min(cut, complete), closes=closes)
            parts = self.held.release(cut)
            if parts or self._has_work_without_events(reach):
                events = Events.concat(parts or [self._no_events])
                if self._corrections:
                    events = yield from self._without_corrections(self._corrections, events)
                yield from self._in_slices(events, reach)

    def _without_corrections(
        self, corrections: Corrections, events: Events
    ) -> Generator[MicroBatches, None, Events]:
        """Apply them under --restate, or else count them. Returns the events that are left."""
        if not self._schema.restate:
            corrections.count(events)
            return events
        others, changed = corrections.sort_out(events, self.intake.too_old(events))
        if len(changed):
            yield from self.close_open_labels()  # So that the histories have every earlier value.
            assert self.series is not None
            self.series.restate(changed.sorted_by(*self._sort_fields))
        return others

    def _has_work_without_events(self, reach: Reach) -> bool:
        if self.planner.has_work(reach):
            return True
        return self.aggregates is not None and self.aggregates.is_due(reach.complete)

    def _in_slices(self, events: Events, reach: Reach) -> Iterator[MicroBatches]:
        """Sort the events, and plan them slice by slice. No events at all make one empty slice."""
        order = events.order(self._sort_fields)  # None if they are sorted already.
        for start in range(0, max(len(events), 1), self._slice_rows):
            rows = slice(start, start + self._slice_rows)
            in_slice = events[rows] if order is None else events[order[rows]]
            if rows.stop >= len(events):
                yield from self._plan(in_slice, reach)
            else:
                # The next slice may have more events of this slice's newest micro-batch.
                newest = int(in_slice.batch_start[-1])
                so_far = Reach(before=newest, complete=min(newest, reach.complete), closes=False)
                yield from self._plan(in_slice, so_far)

    def _plan(self, events: Events, reach: Reach) -> Iterator[MicroBatches]:
        usable = self.intake.without_repeats(events)
        if self.aggregates is None:
            yield self.planner.plan(usable, reach)
        else:
            yield from self._plan_aggregates(self.aggregates, usable.events, reach)
        if self.series is not None:
            self._drop_ended(self.series)

    def _plan_aggregates(
        self, aggregates: Aggregates, events: Events, reach: Reach
    ) -> Iterator[MicroBatches]:
        """The models get one row for each series and micro-batch, which is complete by then."""
        for rows in aggregates.take(events, reach.complete):
            all_rows = np.ones(len(rows), bool)
            aggregated = Usable(rows, is_new=all_rows, is_output=all_rows)
            past_rows = int(rows.batch_start.max()) + 1
            yield self.planner.plan(aggregated, reach._replace(before=past_rows, closes=True))

    def _drop_ended(self, series: Series) -> None:
        """Free the series that have ended, unless one has come back and its rows still wait."""
        is_dropped = series.have_ended()
        if not is_dropped.any():
            return
        for queue in (self.waiting, self.join.pending):
            for events in queue.parts():
                is_dropped[series.index.find(events.series_hash)] = False
        if self.aggregates is not None:
            is_dropped &= self.aggregates.are_idle()
        series.drop(is_dropped)

    @functools.cached_property
    def _no_events(self) -> Events:
        """An empty table with the columns of held events."""
        # With no id_type, a column of text here would turn the ids of waiting events into text.
        schema = self._schema.replace(id_type=self._schema.id_type or "integer")
        no_flags = np.empty(0, bool)
        return Parser(schema).no_events().replace(came_late=no_flags, is_served=no_flags)
