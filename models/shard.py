"""The learner itself: the models of one shard of keys under the rules of time. Arrow in, Arrow out.

The caller pushes events in any order and says how far time has come. Every runner, source and
notebook drives this one class.
"""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from fourier_beam.models.clock import AFTER_ALL, BEFORE_ALL
from fourier_beam.models.ensemble import Ensemble
from fourier_beam.models.errors import UsageError
from fourier_beam.models.parsing.hashing import combine
from fourier_beam.models.predictions import natural, prediction_table
from fourier_beam.models.scoring.scores import Scores
from fourier_beam.models.spec import Spec
from fourier_beam.models.state import State
from fourier_beam.models.stream import tables
from fourier_beam.models.stream.index import Index
from fourier_beam.models.stream.repeats import (
    BRINGS_LABEL,
    NEW,
    REPEAT,
    TOO_OLD,
    Repeats,
    numbered,
)
from fourier_beam.models.stream.schedule import Turns, schedule
from fourier_beam.models.stream.segments import Queue, Segment
from fourier_beam.models.stream.tables import column, with_column

MAX_KEYS = 1_000_000  # In one shard.
SAMPLE_SIZE = 128
# What learning needs of an event.
_WAITING = (
    *("time", "wall", "batch", "due", "rank", "content", "label", "weight"),
    *("numeric", "tokens", "shares", "slot"),
)


@dataclass
class Progress:
    """The part of a shard's state that is not arrays."""

    input: int = 1  # Counts the inputs that it was given: each resume with new data is one.
    frontier: int = BEFORE_ALL  # Micro-batches of this input that start before it are complete.
    finished: bool = False
    usable_in_input: int = 0
    rejected_in_input: int = 0
    reports: int = 0  # The number of the last part of its output.
    checkpoints: int = 0
    predicted: int = 0
    learned: int = 0
    late: int = 0
    repeats: int = 0
    too_old: int = 0
    too_old_in_input: list[int] = field(default_factory=list)  # Count, first time, last time.
    rejected: dict[str, int] = field(default_factory=dict)  # By reason.
    label_wait: float = 0.0  # Microseconds from event to label, summed over those learned.
    keys: list[str] = field(default_factory=lambda: [""])  # By slot. Slot 0 is never trained.


class Results(NamedTuple):
    predictions: pa.Table | None = None
    metrics: pa.Table | None = None
    too_old: pa.Table | None = None  # Events, for the caller to reject or to warn of.


def shard_numbers(spec: Spec, events: pa.Table) -> np.ndarray:
    if spec.shard_count == 1:
        return np.zeros(events.num_rows, np.int64)
    return column(events, "key_hash") % spec.shard_count


def by_shard(spec: Spec, events: pa.Table) -> list[pa.Table]:
    numbers = shard_numbers(spec, events)
    return [tables.select(events, numbers == number) for number in range(spec.shard_count)]


class Shard:
    def __init__(self, spec: Spec, number: int = 0) -> None:
        self.spec, self.number, self.progress = spec, number, Progress()
        self.state = State()
        self._slots = Index(self.state, "slot", "keys")
        # Per key: the first micro-batch that it can still take, and the updates that it has made.
        self.state.declare("clock", "slot", np.array(BEFORE_ALL))
        self.state.declare("updates", "slot", np.array(0))
        self.repeats = Repeats(self.state, spec.micros("dedup_window"))
        self.ensemble, self.scores = Ensemble(spec, self.state), Scores(spec, self.state)
        self.held, self.waiting = Queue("batch"), Queue("due")
        self.sample: Segment | None = None
        # Rows that ids leave tied are alike in all that is learned, so their order changes no bit.
        self._ties = ["time", "rank", "content"] if spec.id else ["time", "content"]
        self._order = self._ties if spec.id else [*self._ties, "rank"]

    def segments(self) -> dict[str, list[tuple[Segment, int]]]:
        """The events that it holds, each segment with the count of its rows already taken."""
        sample = [(self.sample, 0)] if self.sample else []
        return {"held": self.held.entries, "waiting": self.waiting.entries, "sample": sample}

    def begin(self, number: int) -> None:
        """Start on another input, whose time starts afresh."""
        progress = self.progress
        progress.input, progress.frontier, progress.finished = number, BEFORE_ALL, False
        progress.usable_in_input, progress.rejected_in_input, progress.too_old_in_input = 0, 0, []

    def push(self, events: pa.Table) -> None:
        """Hold events until their micro-batch is complete."""
        behind = column(events, "batch") < self.progress.frontier
        self.held.add(with_column(events, "behind", behind))

    def count_rejected(self, rejected: pa.Table) -> None:
        self.progress.rejected_in_input += rejected.num_rows
        for entry in rejected["reason"].value_counts().to_pylist():
            before = self.progress.rejected.get(entry["values"], 0)
            self.progress.rejected[entry["values"]] = before + entry["counts"]

    def advance(self, frontier: int) -> Results:
        """Run the micro-batches that start before `frontier`.

        The newest of them is predicted but stays open: its labels are learned when a later one
        is predicted. So wherever the input ends, more of that micro-batch can follow.
        """
        self.progress.frontier = max(self.progress.frontier, frontier)
        return self.release(self.progress.frontier)

    def release(self, before: int = AFTER_ALL) -> Results:
        """Like `advance`, without a promise that no more events will come for that time."""
        if not (released := self.held.release(before)):
            return Results()
        events = tables.sort(tables.concat(released).combine_chunks(), self._order)
        events, verdicts = self._judge(events)
        too_old = events.filter(verdicts == TOO_OLD) if (verdicts == TOO_OLD).any() else None
        usable = (verdicts == NEW) | (verdicts == BRINGS_LABEL)
        if not usable.any():
            return Results(too_old=too_old)
        return Results(*self._run(tables.select(events, usable), verdicts[usable] == NEW), too_old)

    def predict(self, events: pa.Table) -> pa.Table:
        """Score events by the models as they stand. Changes nothing."""
        slots = self._slots.find(self._key_hashes(events), grow=False)
        values = self.evaluate(with_column(events, "slot", slots))
        late = np.zeros(len(slots), bool)
        if not self.spec.id:
            events = with_column(events, "rank", numbered(column(events, "rank")))
        return prediction_table(self.spec, events, values, self.state["updates"][slots], late)

    def evaluate(self, events: pa.Table) -> np.ndarray:
        """The main model's values for events that have their slot."""
        size, nothing = events.num_rows, np.empty(0, np.int64)
        turns = Turns(np.arange(size), column(events, "slot"), np.zeros(size, np.int64))
        plan = schedule(turns, Turns(nothing, nothing, nothing))
        outputs = self.ensemble.run(events, plan.steps, plan.event, self._memos([], size))
        return natural(self.spec, outputs[self.spec.model])[_inverse(plan.event)]

    def _key_hashes(self, events: pa.Table) -> np.ndarray:
        return column(events, "key_hash") if self.spec.key else np.zeros(events.num_rows, np.int64)

    def _judge(self, events: pa.Table) -> tuple[pa.Table, np.ndarray]:
        """Give each row its key's slot, its final id and a verdict."""
        progress, key_hashes = self.progress, self._key_hashes(events)
        slots = self._slots.find(key_hashes, grow=True)
        if (count := self.state.sizes["slot"]) > MAX_KEYS:
            raise UsageError(f"--key has over {MAX_KEYS:,} values a shard; use it as a category")
        if count > len(progress.keys):
            new, first = np.unique(slots, return_index=True)
            first = first[new >= len(progress.keys)]
            progress.keys += events["key"].take(first).to_pylist() if self.spec.key else [""]
        times, ranks = column(events, "time"), column(events, "rank")
        labelled = ~np.isnan(column(events, "label")) & (column(events, "due") < AFTER_ALL)
        hashed_input = 0 if self.spec.id else progress.input
        ids = combine(key_hashes, ranks) if self.spec.key else ranks
        verdicts, ranks = self.repeats.judge(ids, slots, times, labelled, ranks, hashed_input)
        progress.usable_in_input += len(verdicts)
        progress.repeats += int(((verdicts == REPEAT) | (verdicts == BRINGS_LABEL)).sum())
        if len(old := times[verdicts == TOO_OLD]):
            count, first, last = progress.too_old_in_input or (0, AFTER_ALL, BEFORE_ALL)
            span = [min(first, int(old.min())), max(last, int(old.max()))]
            progress.too_old_in_input = [count + len(old), *span]
            progress.too_old += len(old)
        return with_column(with_column(events, "slot", slots), "rank", ranks), verdicts

    def _run(self, events: pa.Table, shown: np.ndarray) -> tuple[pa.Table, pa.Table]:
        """Predict the events and learn the labels that fall due. Only the `shown` are reported."""
        spec, state, size = self.spec, self.state, events.num_rows
        slots, batches = column(events, "slot"), column(events, "batch")
        # A key cannot go back: what comes too late for it takes its turn now.
        clocks, horizon = state["clock"][slots], int(batches.max())
        late = (batches < clocks) | column(events, "behind")
        dues = np.maximum(column(events, "due"), clocks)
        learnable = self._learnable(events)
        events = with_column(events, "due", dues)

        names = [name for name in _WAITING if name in events.column_names]
        earlier = self.waiting.release(horizon)
        pool = tables.concat([part.select(names) for part in (*earlier, events)]).combine_chunks()
        start = pool.num_rows - size
        memos = self._memos(earlier, size)
        due_now = np.flatnonzero(np.append(np.ones(start, bool), learnable & (dues < horizon)))
        order = tables.order([column(pool, name)[due_now] for name in ("due", *self._ties)])
        due_now = due_now if order is None else due_now[order]
        learn = Turns(due_now, column(pool, "slot")[due_now], column(pool, "due")[due_now])
        plan = schedule(Turns(start + np.arange(size), slots, np.maximum(batches, clocks)), learn)
        outputs = self.ensemble.run(pool, plan.steps, plan.event, memos)

        later = np.flatnonzero(learnable & (dues >= horizon))
        waiting = events.select(names).take(later)
        for name, memo in memos.items():
            waiting = waiting.append_column(f"memo:{name}", tables.matrix(memo[start + later]))
        self.waiting.add(waiting)

        rows = plan.event[:size] - start  # The events in the order of their visits.
        values = {name: natural(spec, output[:size]) for name, output in outputs.items()}
        visit = _inverse(rows)
        versions = state["updates"][slots] + plan.updates[visit]
        predictions = prediction_table(spec, events, values[spec.model][visit], versions, late)
        np.add.at(state["updates"], plan.steps[:, 0], plan.steps[:, 3])
        np.maximum.at(state["clock"], plan.steps[:, 0], plan.batch + plan.steps[:, 3])

        progress = self.progress
        progress.predicted += int(shown.sum())
        progress.late += int((late & shown).sum())
        progress.learned += len(due_now)
        progress.label_wait += float(
            (learn.batch - column(pool, "batch")[due_now]).sum(dtype=float)
        )
        self._keep_sample(events.select(names))
        if not shown.all():
            values = {name: value[shown[rows]] for name, value in values.items()}
            rows = rows[shown[rows]]
        scored = {name: column(events, name)[rows] for name in ("time", "wall", "label")}
        scored["weight"] = column(events, "weight")[rows] if spec.weight else np.ones(len(rows))
        metrics = self.scores.add(slots[rows], scored, values, progress.keys)
        return tables.select(predictions, shown), metrics

    def _learnable(self, events: pa.Table) -> np.ndarray:
        label = column(events, "label")
        learnable = ~np.isnan(label) & (column(events, "due") < AFTER_ALL)
        if self.spec.downsample < 1:
            draw = combine(self.spec.seed, column(events, "rank")) % 2**32 / 2**32
            learnable &= (label == 1) | (draw < self.spec.downsample)
        return learnable

    def _memos(self, earlier: list[pa.Table], new: int) -> dict[str, np.ndarray]:
        """Those of the events that waited, then room for the new ones."""
        memos, start = {}, sum(part.num_rows for part in earlier)
        for name, shape in self.ensemble.memos.items():
            memos[name] = np.empty((start + new, *shape))
            if earlier:
                kept = [column(part, f"memo:{name}").reshape(-1, *shape) for part in earlier]
                np.concatenate(kept, out=memos[name][:start])
        return memos

    def _keep_sample(self, events: pa.Table) -> None:
        """The events with the lowest hashes, from which a report draws the learned shape."""

        def draws(table: pa.Table) -> np.ndarray:
            return combine(column(table, "content"), column(table, "time"))

        if self.sample and self.sample.table.num_rows == SAMPLE_SIZE:
            if not (lower := draws(events) < draws(self.sample.table).max()).any():
                return
            events = events.filter(lower)
        if self.sample:
            events = tables.concat([self.sample.table, events])
        self.sample = Segment(events.take(np.argsort(draws(events), kind="stable")[:SAMPLE_SIZE]))


def predict_all(shards: list[Shard], events: pa.Table) -> pa.Table:
    """Each event by its own shard, in the order given."""
    spec = shards[0].spec
    parts = [shard.predict(own) for shard, own in zip(shards, by_shard(spec, events), strict=True)]
    places = _inverse(np.argsort(shard_numbers(spec, events), kind="stable"))
    return parts[0] if len(parts) == 1 else tables.concat(parts).take(places)


def _inverse(permutation: np.ndarray) -> np.ndarray:
    inverse = np.empty_like(permutation)
    inverse[permutation] = np.arange(len(permutation))
    return inverse
