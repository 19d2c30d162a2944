"""Events and labels on their way from a source to the models."""

import functools
import itertools
from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from fourier_beam.models.cycles.clock import AFTER_ALL, BEFORE_ALL
from fourier_beam.models.cycles.durations import DAY
from fourier_beam.models.errors import UsageError
from fourier_beam.models.features.batch import SLICE_ROWS
from fourier_beam.models.features.hashing import combine
from fourier_beam.models.features.index import Index
from fourier_beam.models.features.plan import Examples, StepPlan
from fourier_beam.models.state import Role, State
from fourier_beam.operators.checkpoints.progress import Progress
from fourier_beam.operators.events import tables
from fourier_beam.operators.events.parser import Parser
from fourier_beam.operators.events.rows import LEARNED, Events, Labels, Receipts
from fourier_beam.operators.events.schema import Schema
from fourier_beam.operators.events.tokens import single_tokens
from fourier_beam.operators.learning.aggregates import Aggregates
from fourier_beam.operators.learning.batches import MicroBatches
from fourier_beam.operators.learning.join import Join, Matched
from fourier_beam.operators.learning.pending import LEARN, PendingLabels
from fourier_beam.operators.learning.repeats import (
    BRINGS_LABEL,
    MOST_RECENT,
    NEW,
    REPEAT,
    TOO_OLD,
    Repeats,
)
from fourier_beam.operators.learning.series import MAX_SERIES, Series
from fourier_beam.operators.queues.fragments import Queue
from fourier_beam.operators.queues.spill import spilled_array

MAX_KEYS = 1_000_000  # In one shard.
# Far more than are ever left unacknowledged. An event that comes again later is known by its id.
RECEIPTS = 250_000
# Events that are no repeats, with the masks `is_new` and `is_output` of MicroBatches.
_Usable = tuple[Events, np.ndarray, np.ndarray]
_NEVER = 3650 * DAY  # Databases write a far date, such as 2099-12-31, for what has not happened.


class EventBuffer:
    """Orders events, drops repeats, joins labels, and releases whole micro-batches.

    It keeps the rules of time (docs/time.md) for one shard: a micro-batch is predicted by the model
    that has learned exactly the labels known before it starts, in whatever order rows came. It owns
    every row that waits, and counts them in `progress`. It never touches a weight.

    Give it events with `hold`. Then, for each of the `release`d MicroBatches, have the models run
    its plan, and hand it back to `keep_waiting` before asking for the next.

    `keys` gives each key its slot in `state`. `saved_types` are of what the models save. A
    forecaster has `series` too.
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
        self._schema, self._state, self._keys, self._progress = schema, state, keys, progress
        # A joined label is scored against the prediction as it was made, so that is saved too. The
        # guard needs the main model's for every label.
        kind = np.dtype((float, (schema.objective.width,)))
        names = schema.scored_models if schema.joins else [schema.model]
        self.saved_types = saved_types | {f"{name}/values": kind for name in names}
        # Per key, the first micro-batch that it can still take.
        state.declare("clock", "slot", Role.STREAM, np.array(BEFORE_ALL))
        self.repeats, self.join = Repeats(state, schema.micros("dedup_window")), Join(schema)
        self.held = Queue(Events, "batch_start")  # Until their micro-batch is complete.
        self.waiting = Queue(Events, "label_due")  # Predicted, until their label's turn.
        self.receipts = Queue(Receipts, "published")  # Of messages that may be delivered again.
        self._served: Repeats | None = None
        self.series, self.aggregates = series, None
        if schema.aggregate and series is not None:
            self.aggregates = Aggregates(schema, state, series, progress)
        # Rows that ids leave tied are alike in all that is learned, so their order changes no bit.
        self._ties = ["time", "id_hash", "content"] if schema.id else ["time", "content"]
        if series is not None:
            self._ties.insert(1, "series_hash")
        self._order = self._ties if schema.id else [*self._ties, "id_hash"]

    def hold(self, events: Events, served: bool = False) -> None:
        if len(events):
            progress = self._progress
            progress.newest_event = max(progress.newest_event, int(events.time.max()))
            behind = events.batch_start < progress.watermark
            self.held.add(events.replace(came_late=behind, is_served=np.full(len(events), served)))

    def hold_labels(self, labels: Labels, newest: int) -> None:
        """`newest` is how far in time their input is known to reach."""
        progress = self._progress
        routed = int(labels.is_routed.sum()) if labels.has("is_routed") else 0
        progress.labels += len(labels) - routed
        progress.labels_routed += routed
        progress.labels_in_input += len(labels)
        if labels.has("place") and len(labels):
            progress.labels_in_input = int(labels.place.max()) + 1
        progress.newest_label = max(progress.newest_label, newest)
        self.join.coming.add(labels.only(["id_hash", "time", "batch_start", "label"]))

    def hold_arrivals(self, events: Events) -> tuple[Events, np.ndarray]:
        """Hold events to learn. Returns those to predict now, each id once, and which are late."""
        if (
            self._served is None
            or len(self._served) > 2 * (len(self.held) + len(self.repeats)) + MOST_RECENT
        ):
            self._served = self.repeats.for_arrivals()
            for held in self.held.parts():
                self._judge(self._served, held)
        events, verdicts = self._judge(self._served, events.sorted_by(*self._order))
        self._count_skipped(events, verdicts)
        self.hold(Events(events.table.drop_columns("slot")), served=True)
        new = events[verdicts == NEW]
        reached = np.maximum(self._state["clock"][new.slot], self._progress.watermark)
        return new, new.batch_start < reached

    def withdraw(self, events: Events) -> np.ndarray:
        """Take events out of those that are held. Returns which of them were there."""
        found = np.zeros(len(events), bool)
        for held in self.held.release(AFTER_ALL):
            same = (held.time[:, None] == events.time) & (held.id_hash[:, None] == events.id_hash)
            found |= same.any(axis=0)
            self._progress.withdrawn += int(same[held.is_served].any(axis=0).sum())
            self.held.add(held[~same.any(axis=1)])
        newest = [self._state["newest"].max(), *(held.time.max() for held in self.held.parts())]
        self._progress.newest_event = int(max(newest))
        return found

    def redelivered(self, messages: Receipts) -> np.ndarray:
        """The hashes of the messages that have come before. It keeps a receipt for each."""
        found = self.receipts.having("message", messages.message, int(messages.published.min()))
        again = np.unique(np.concatenate([messages.message[:0], *(f.message for f in found)]))
        self._progress.redelivered += len(again)
        self.receipts.add(messages.only(["published", "message"]))
        while len(self.receipts) > RECEIPTS:
            del self.receipts.entries[0]
        return again

    def read_before(self, messages: Receipts, covered: pa.Table) -> np.ndarray:
        """The same for a broker with offsets, which needs no receipts. See `Arrivals.offsets`."""
        known, names = self._progress.offsets, messages.table["partition"].combine_chunks()
        had = np.array([known.get(name, 0) for name in names.dictionary.to_pylist()], np.int64)
        again = messages.message[messages.offset < had[names.indices.to_numpy()]]
        for name, start, end in zip(*covered.to_pydict().values(), strict=True):
            if start > known.get(name, 0):
                raise UsageError(
                    f"offsets {known.get(name, 0):,} to {start - 1:,} of {name} never reached the "
                    "model: this runner does not keep messages in order"
                )
            known[name] = max(known.get(name, 0), end)
        self._progress.redelivered += len(again)
        return again

    def too_old(self, events: Events) -> np.ndarray:
        """Which events could no longer be told from repeats."""
        return self.repeats.too_old(self._keys.find(events.key_hash), events.time)

    def add_keys(self, events: Events, most: int = MAX_KEYS) -> np.ndarray:
        """Each event's slot, or zero for a new key once there are `most`."""
        names, slots = self._progress.keys, self._keys.add(events.key_hash, min(most, MAX_KEYS))
        if self._state.sizes["slot"] > len(names):
            new, first = np.unique(slots, return_index=True)
            first = first[new >= len(names)]
            names += events.table["key"].take(first).to_pylist() if self._schema.key else [""]
        return slots

    def release(self, before: int, closes: bool) -> Iterator[MicroBatches]:
        """The micro-batches that start `before` a time, in slices of bounded size.

        Unless that `closes` them all, the newest is predicted but stays open: its labels are
        learned when a later one is predicted. So an input may end after any event, and a large
        micro-batch is predicted in slices and still learned in one update. A forecaster does learn
        them at once: it keeps to its horizon by itself, and a forecast needs the newest labels.
        """
        reached = self._progress.watermark if before == AFTER_ALL else before
        for cut in self.held.cuts(before, SLICE_ROWS):
            parts = self.held.release(cut)
            if not (parts or self._falls_due(cut, min(cut, reached), closes)):
                continue
            events = Events.concat(parts or [self._no_events])
            order = events.order(self._order)
            for start in range(0, max(len(events), 1), SLICE_ROWS):
                rows = slice(start, start + SLICE_ROWS)
                own, is_last = (
                    events[rows if order is None else order[rows]],
                    rows.stop >= len(events),
                )
                end = cut if is_last else int(own.batch_start[-1])
                usable, known = self._without_repeats(own), min(end, reached)
                if not self.aggregates:
                    yield self._assemble(usable, end, known, closes and is_last)
                    continue
                for values in self.aggregates.take(usable[0], known):
                    every = np.ones(len(values), bool)
                    yield self._assemble((values, every, every), end, known, False)

    def keep_waiting(self, batches: MicroBatches, values: dict[str, np.ndarray]) -> None:
        """Keep the events whose labels are still to come, with what the models saved of them."""

        def with_saved(rows: np.ndarray) -> Events:
            return batches.pool[rows].with_saved({n: own[rows] for n, own in batches.saved.items()})

        for name in (name for name in values if f"{name}/values" in batches.saved):
            batches.saved[f"{name}/values"][batches.first_new + batches.order] = values[name]
        if batches.matched:
            self.join.keep(with_saved(batches.first_new + np.flatnonzero(batches.matched.waits)))
        row, due, label, use = batches.later
        self.waiting.add(with_saved(row).replace(label_due=due, label=label, use=use))

    def _assemble(self, usable: _Usable, before: int, reached: int, closes: bool) -> MicroBatches:
        events, is_new, is_output = usable
        at_once = self._schema.job_kind.learns_at_once
        # Labels that are due before the limit are used now.
        limit = before if closes else int(events.batch_start.max(initial=BEFORE_ALL)) + at_once
        matched, waited = self._match(events, before, reached), self.waiting.release(limit)
        earlier = waited + (matched.earlier if matched else [])
        fields = (*LEARNED, "id") if matched else LEARNED
        pool = Events.concat([part.only(fields) for part in (*earlier, events)])
        first_new, count = len(pool) - len(events), sum(map(len, waited))
        # A key cannot go back: what comes too late for it is predicted or learned now.
        clocks = self._state["clock"][pool.slot]
        predicted_in = np.maximum(events.batch_start, clocks[first_new:])

        uses = np.concatenate([np.empty(0, np.int8), *(part.use for part in waited)])
        old = PendingLabels(np.arange(count), pool.label_due[:count], pool.label[:count], uses)
        new = (matched.pending if matched else self._own_labels(events)).shifted(count)
        new = self._downsampled(new._replace(due=np.maximum(new.due, clocks[new.row])), pool)
        pending = PendingLabels.concat([old, new])
        now = pending.take(pending.due < limit)
        order = tables.order([now.due, *(getattr(pool, n)[now.row] for n in self._ties), now.label])
        now = now if order is None else now.take(order)

        learn = now.take(now.use & LEARN > 0)
        plan = StepPlan.of(
            Examples(np.arange(first_new, len(pool)), events.slot, predicted_in, events.label),
            Examples(learn.row, pool.slot[learn.row], learn.due, learn.label),
        )
        next_starts = plan.batch_start + plan.steps.is_update * (not at_once)
        np.maximum.at(self._state["clock"], plan.steps.slot, next_starts)
        self._progress.learned += len(learn.row)
        self._progress.label_wait += float(
            (learn.due - pool.batch_start[learn.row]).sum(dtype=float)
        )
        saved, later = self._saved(earlier, len(events)), pending.take(pending.due >= limit)
        matched = matched and matched._replace(joined=matched.joined + count)
        features = pool.features(self._schema)
        singles = single_tokens(features, len(self._schema.token_columns))
        rest = plan, saved, predicted_in, is_new, is_output, now, later, matched
        return MicroBatches(events, pool, features, singles, *rest)

    def _without_repeats(self, events: Events) -> _Usable:
        events, verdicts = self._judge(self.repeats, events)
        usable, unserved = (verdicts == NEW) | (verdicts == BRINGS_LABEL), ~events.is_served
        is_new = verdicts[usable] == NEW
        if unserved.any() and not unserved.all():
            # A row may take the place of one with its id that was predicted on arrival.
            ids = combine(events.key_hash, events.id_hash)
            verdicts[unserved & (verdicts == NEW) & np.isin(ids, ids[~unserved])] = REPEAT
        self._count_skipped(events[unserved], verdicts[unserved])
        return events[usable], is_new, (unserved & (verdicts == NEW))[usable]

    def _judge(self, repeats: Repeats, events: Events) -> tuple[Events, np.ndarray]:
        """Give each row its key's slot, its final id and a verdict."""
        if not (slots := self.add_keys(events)).all():
            raise UsageError(f"--key has over {MAX_KEYS:,} values a shard; use it as a category")
        if self.series is not None and not self.series.add(events, slots).all():
            raise UsageError(f"--series has over {MAX_SERIES:,} values a shard; add a --key")
        labelled = ~np.isnan(events.label) & (events.label_due < AFTER_ALL)
        ids = combine(events.key_hash, events.id_hash) if self._schema.key else events.id_hash
        inputs = events.id_is_hash * self._progress.input
        verdicts, final = repeats.judge(ids, slots, events.time, labelled, events.id_hash, inputs)
        return events.replace(slot=slots, id_hash=final), verdicts

    def _count_skipped(self, events: Events, verdicts: np.ndarray) -> None:
        progress = self._progress
        progress.usable_in_input += len(verdicts)
        progress.repeats += int(((verdicts == REPEAT) | (verdicts == BRINGS_LABEL)).sum())
        if len(old := events.time[verdicts == TOO_OLD]):
            count, first, last = progress.too_old_in_input or [0, AFTER_ALL, BEFORE_ALL]
            span = [min(first, int(old.min())), max(last, int(old.max()))]
            progress.too_old_in_input = [count + len(old), *span]
            progress.too_old += len(old)

    def _own_labels(self, events: Events) -> PendingLabels:
        labels, progress = events.label, self._progress
        came = ~np.isnan(labels) & (events.label_due < AFTER_ALL)
        if self._schema.label_time:
            # By class. Of numbers, only zero is common enough to be left without a time.
            classes = labels if self._schema.classes else labels != 0
            soon = came & (events.label_due - events.batch_start < _NEVER)
            never = ~np.isnan(labels) & ~soon
            for counts, rows in ((progress.labels_came, soon), (progress.labels_never, never)):
                for label, count in enumerate(np.bincount(classes[rows].astype(int)).tolist()):
                    counts[str(label)] = counts.get(str(label), 0) + count
        parts = [PendingLabels.of(came, events.label_due, labels, LEARN)]
        if self._schema.learn_early:  # A positive is first learned as a negative, like every event.
            parts.append(PendingLabels.of(labels == 1, events.batch_start, 0.0, LEARN))
        return PendingLabels.concat(parts)

    def _downsampled(self, pending: PendingLabels, pool: Events) -> PendingLabels:
        if self._schema.downsample == 1:
            return pending
        draw = combine(self._schema.seed, pool.id_hash[pending.row]) % 2**32 / 2**32
        pending.use[(pending.label == 0) & (draw >= self._schema.downsample)] &= ~LEARN
        return pending.take(pending.use > 0)

    def _saved(self, earlier: list[Events], new: int) -> dict[str, np.ndarray]:
        """What the models saved of the events that waited, and then room for the new ones."""
        saved, count = {}, sum(map(len, earlier))
        for name, kind in self.saved_types.items():
            kept = (part.saved(name, kind) for part in earlier)
            if count > 2 * SLICE_ROWS:
                parts = itertools.chain(kept, [np.zeros(new, kind)])
                saved[name] = spilled_array(parts, count + new, kind)
            else:
                saved[name] = np.empty(count + new, kind)
                np.concatenate([saved[name][:0], *kept], out=saved[name][:count])
        return saved

    def _expires(self, reached: int) -> int:
        """A wait ends only once a later label has come, so silence never makes a negative."""
        progress = self._progress
        if progress.newest_label == BEFORE_ALL:
            return progress.expired
        heard = self._schema.clock.bounds(progress.newest_label)[0]
        return max(min(reached, heard), progress.expired)

    def _falls_due(self, before: int, reached: int, closes: bool) -> bool:
        """Whether there is work before that time even with no event to predict."""
        return (
            self.join.coming.starts_before(before)
            or self.join.pending.starts_before(self._expires(reached))
            or (closes and self.waiting.starts_before(before))
            or bool(self.aggregates and self.aggregates.is_due(reached))
        )

    def _match(self, events: Events, before: int, reached: int) -> Matched | None:
        if not self._schema.joins:
            return None
        progress, expires = self._progress, self._expires(reached)
        matched = self.join.match(events, before, progress.expired, expires)
        progress.expired = expires
        progress.awaited += len(events)
        progress.joined += len(matched.joined)
        return matched

    @functools.cached_property
    def _no_events(self) -> Events:
        flags = np.empty(0, bool)
        # With no id_type, a column of text here would turn the ids of waiting events into text.
        schema = self._schema.replace(id_type=self._schema.id_type or "integer")
        return Parser(schema).no_events().replace(came_late=flags, is_served=flags)
