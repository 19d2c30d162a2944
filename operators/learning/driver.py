"""The one way of an event through the learner, whatever the source and the runner."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa

from fourier_beam.models.cycles.clock import AFTER_ALL, BEFORE_ALL
from fourier_beam.models.features.hashing import combine
from fourier_beam.models.features.plan import inverse
from fourier_beam.operators.checkpoints.encoding import Checkpoint
from fourier_beam.operators.events import rejects, strays, tables
from fourier_beam.operators.events.labels import newest_label
from fourier_beam.operators.events.messages import rejected_events
from fourier_beam.operators.events.rows import LEARNED, Rows
from fourier_beam.operators.learning.chunks import (
    Advance,
    Arrivals,
    Chunk,
    End,
    KnownLabels,
    OrderedEvents,
    Received,
    RejectedRows,
    Report,
    Stop,
)
from fourier_beam.operators.learning.forecasts import coming_times, forecasts, lead_count
from fourier_beam.operators.learning.memory import Budget, OverMemoryError, memory_limit
from fourier_beam.operators.learning.metrics.scored import Pool
from fourier_beam.operators.learning.policy import CheckpointPolicy, Position
from fourier_beam.operators.learning.redeliveries import RowReceipts
from fourier_beam.operators.learning.shard import Shard
from fourier_beam.operators.scoring.predictions import label_table, prediction_table
from fourier_beam.operators.scoring.scorer import Scorer

_Rows = TypeVar("_Rows", bound=Rows)
_NO_ROOM = "its key or series is new, and one more would pass --max-memory or a million a shard"
_ORIGIN = ("message", "source", "row", "raw")


class ShardDriver:
    """Takes chunks from a source, and gives reports for the sinks.

    `Learner`, a local job and every DoFn are thin wrappers around this class. It calls each shard's
    EventBuffer, Guard, ModelBank and Evaluator, and then the CheckpointPolicy. None of those calls
    it back or calls another; a shard's four share only its State and its index of keys.

    It drives the shards that it is given: all of a local job's, or one of a job on a cluster. They
    checkpoint together. If the source gives every shard the same chunks, say that they are
    `in_step`, and the files of separate drivers then make up whole checkpoints too.

    A chunk is taken as its reports are drawn, so draw them all.

    >>> import pyarrow as pa
    >>> from fourier_beam import Spec
    >>> from fourier_beam.operators.events.parser import Parser
    >>> spec = Spec(time="ts", target="y", period="1d", micro_batch="1h", task="binary", numeric=[])
    >>> events = Parser(spec).parse(pa.table({"ts": [0, 3600], "y": [1, 0]})).events
    >>> driver = ShardDriver([Shard(spec)])
    >>> first, last, *_ = driver.run([OrderedEvents(events), End()])
    >>> first.predictions["model_version"].to_pylist(), last.checkpoint.number
    ([0, 1], 1)
    """

    def __init__(
        self,
        shards: Sequence[Shard],
        policy: CheckpointPolicy | None = None,
        *,
        on_arrival: bool = False,
        in_step: bool = False,
        budget: Budget | None = None,
        row_receipts: bool = False,
    ) -> None:
        """With `on_arrival`, Arrivals are predicted at once, and learned in their turn.

        With `row_receipts`, rows that are delivered again are known without their messages.
        """
        self.row_receipts = row_receipts
        self.shards, self.spec, self.policy = list(shards), shards[0].spec, policy
        self.on_arrival = on_arrival and self.spec.job_kind.predicts_on_arrival
        self._in_step = in_step
        self.scorer = Scorer(self.spec, {shard.number: shard.bank for shard in shards})
        self.budget = budget or Budget(memory_limit(self.spec.max_memory))
        self.budget.shards.update(shards)

    def begin(self, number: int | None = None) -> None:
        """Start on the next input, or on the input of that number unless it has begun."""
        for progress in (shard.progress for shard in self.shards):
            if number != progress.input:
                progress.begin(number or progress.input + 1)

    def run(self, chunks: Iterable[Chunk]) -> Iterator[Report]:
        """Take a whole input. If memory runs short, checkpoint before raising."""
        try:
            for chunk in chunks:
                yield from self.take(chunk)
        except OverMemoryError:
            yield from self.take(Stop())
            raise

    def take(self, chunk: Chunk) -> Iterator[Report]:
        before = self._position()
        if isinstance(chunk, OrderedEvents):
            self.budget.require_room(self.shards, chunk.events)
        if isinstance(chunk, Stop | End):
            yield from self._finish(chunk)
            return
        for shard in self.shards:
            # A stream may go on after a drain has ended it. A file that has ended is only being
            # read again, for shards that lag.
            shard.progress.finished &= not isinstance(chunk, Arrivals | Advance)
            if not shard.progress.finished:
                watermark = shard.progress.watermark
                yield from self._take(shard, chunk)
                if self.spec.job_kind.writes_forecasts and isinstance(chunk, Advance):
                    yield from self._forecast(shard, watermark)
        if self.policy and self.policy.is_due(chunk, before, self._position()):
            yield from self.checkpoint()

    def checkpoint(self, after: int = 0) -> Iterator[Report]:
        """A report with a checkpoint for each shard. Their number is higher than `after`."""
        number = max(after, *(shard.progress.checkpoints for shard in self.shards)) + 1
        first, has_all = self.shards[0].progress, len(self.shards) == self.spec.shard_count
        place = combine(combine(first.input, first.finished), first.watermark + number * has_all)
        point = int(place[0]) % 2**52 + 1 if has_all or self._in_step else 0
        safe = self.policy.made() if self.policy else 0
        for shard in self.shards:
            shard.progress.checkpoints, shard.progress.point = number, point
            self._next_report(shard)
            shard.compact()
            made, is_last = Checkpoint.of(shard.snapshot()), shard is self.shards[-1]
            yield Report(shard.number, shard.progress.reports, checkpoint=made, safe=safe * is_last)

    def completed(self) -> tuple[list[Shard], list[Report]]:
        """The shards as they would be had every label come, and what they would report by then.

        Those that have anything open are copies, so the input can still go on.
        """
        shards, reports = [], list[Report]()
        newest = max(int(shard.state["newest"].max()) for shard in self.shards)
        for shard in self.shards:
            buffer = shard.buffer
            if len(buffer.held) or len(buffer.waiting) or buffer.aggregates:
                other = ShardDriver([shard := shard.copy()])
                if (last := max(newest, shard.progress.newest_event)) > BEFORE_ALL:
                    shard.progress.watermark = int(self.spec.clock.step_starts(last, 2)[1])
                reports += other._learn(shard, AFTER_ALL, closes=True)
            shards.append(shard)
        return shards, reports

    def _forecast(self, shard: Shard, earlier: int) -> Iterator[Report]:
        """Once in each cycle of a live job. `earlier` is the watermark before this chunk."""
        if (now := shard.progress.watermark) == earlier:
            return
        cycles = self.spec.clock.cycle(np.array([now if earlier == BEFORE_ALL else earlier, now]))
        if earlier == BEFORE_ALL or cycles[1] > cycles[0]:
            times = coming_times([shard], lead_count(self.spec, None))
            for table in forecasts(shard, times):
                first = pa.repeat(table["time"][0], len(table))
                yield from self._report(shard, forecasts=table.append_column("made_at", first))

    def _take(self, shard: Shard, chunk: Chunk) -> Iterator[Report]:
        progress = shard.progress
        match chunk:
            case OrderedEvents(events, watermark):
                events = events.in_shard(shard.number, self.spec.shard_count)
                if watermark is not None:
                    shard.buffer.hold(events[events.batch_start >= progress.watermark])
                    yield from self._take(shard, Advance(watermark, closes=False))
                elif len(events):
                    shard.buffer.hold(events)
                    yield from self._learn(shard, int(events.batch_start.max()) + 1)
            case Advance(watermark, closes):
                progress.watermark = max(progress.watermark, watermark)
                yield from self._learn(shard, progress.watermark, closes)
            case KnownLabels(labels, newest, earlier):
                had = 0 if earlier is None else max(progress.labels_in_input - earlier, 0)
                if labels.has("place"):
                    had = int(np.searchsorted(labels.place, progress.labels_in_input))
                shard.buffer.hold_labels(labels[had:], newest)
            case RejectedRows(rows, earlier) if shard.number == 0:
                had = 0 if earlier is None else max(progress.rejected_in_input - earlier, 0)
                yield from self._report(shard, rejected=rows[had:])
            case Arrivals():
                yield from self._take_arrivals(shard, chunk)
            case Received(offsets=offsets, settled=settled):
                for name, offset in offsets.items():
                    progress.offsets[name] = max(progress.offsets.get(name, 0), offset)
                if self.row_receipts:
                    RowReceipts(shard.buffer.receipts, progress).forget(settled)

    def _learn(self, shard: Shard, before: int, closes: bool = False) -> Iterator[Report]:
        """Predict and learn the micro-batches that start before a time."""
        spec, keys, guard = self.spec, shard.progress.keys, shard.guard
        for batches in shard.buffer.release(before, closes):
            self.budget.limit_categories(shard)
            plan, about_labels = guard.before(batches, keys) if guard else (batches.plan, None)
            shard.progress.count_withheld(len(batches.plan.event) - len(plan.event))
            values, versions = shard.bank.run(batches.features, plan, batches.saved)
            shard.buffer.keep_waiting(batches, values)
            unseen = shard.bank.unseen(batches.saved)
            raised = list(
                filter(None, [about_labels, guard and guard.after(batches, unseen, keys)])
            )
            alarms = tables.concat(raised).sort_by("start") if raised else None
            pool = Pool(batches.pool, batches.events, batches.categories, unseen)
            metrics = shard.evaluator.add(batches.scored(values), pool, keys)
            shard.evaluator.sample.offer(batches.events.only(LEARNED))

            shown, joined = batches.is_output, None
            rows, late = inverse(batches.order)[shown], batches.is_late[shown]
            predictions = prediction_table(
                spec, batches.events[shown], values[spec.model][rows], versions[rows], late
            )
            if matched := batches.matched:
                joined = label_table(spec, batches.pool[matched.joined], keys, matched.labels)
            yield from self._report(
                shard, predictions=predictions, metrics=metrics, labels=joined, alarms=alarms
            )

    def _take_arrivals(self, shard: Shard, chunk: Arrivals) -> Iterator[Report]:
        """A live row that is too old is rejected, not skipped: there is no file to find it in."""
        buffer, predictions, rejected = shard.buffer, None, [rejects.NONE]
        again = np.empty(0, np.int64)
        if chunk.messages is not None and chunk.offsets is not None:
            again = buffer.read_before(chunk.messages, chunk.offsets)
        elif chunk.messages:
            again = buffer.redelivered(chunk.messages)
        elif self.row_receipts:
            chunk = RowReceipts(buffer.receipts, shard.progress).without_redelivered(chunk)

        def fresh(rows: _Rows) -> _Rows:
            return rows[~np.isin(rows.message, again)] if len(again) else rows

        if chunk.rejected is not None and shard.number == 0:
            rejected.append(fresh(Rows(chunk.rejected)).table)
        if chunk.labels is not None:
            labels = fresh(chunk.labels)
            buffer.hold_labels(labels, newest_label(labels, AFTER_ALL))
        checks = {
            rejects.TOO_OLD: buffer.too_old,
            _NO_ROOM: lambda own: ~self.budget.admit(shard, own),
        }
        if far := chunk.strays:
            rejected.append(far[buffer.withdraw(far)].table)
            checks = {strays.REASON: lambda own: np.isin(own.time, far.time)} | checks
        if chunk.events and (
            events := fresh(chunk.events).in_shard(shard.number, self.spec.shard_count)
        ):
            for reason, check in checks.items():
                if (bad := check(events)).any():
                    origins = chunk.messages or chunk.origins
                    rejected.append(rejected_events(events[bad], origins, reason))
                    events = events[~bad]
            events = events.only(
                [name for name in events.table.column_names if name not in _ORIGIN]
            )
            if self.on_arrival:
                predictions = self.scorer.score(*buffer.hold_arrivals(events))
            else:
                buffer.hold(events)
        rows = tables.concat([part.select(rejects.SCHEMA.names) for part in rejected])
        yield from self._report(shard, predictions=predictions, rejected=rows)

    def _finish(self, chunk: Stop | End) -> Iterator[Report]:
        count = self.policy.at_stop if self.policy else 1
        if isinstance(chunk, End):
            count = not all(shard.progress.finished for shard in self.shards)
            for shard in (shard for shard in self.shards if not shard.progress.finished):
                yield from self._learn(shard, AFTER_ALL)
                shard.progress.finished, shard.progress.stray = True, chunk.stray
        for _ in range(count):
            yield from self.checkpoint()
        # These come after the checkpoint, so that a resumed run removes them and writes them whole.
        shards = self.shards
        if self.spec.aggregate and isinstance(chunk, End):
            shards, reports = self.completed()
            yield from (replace(report, number=report.number + 1) for report in reports)
        for shard in shards:
            if metrics := shard.evaluator.open_cycles(shard.progress.keys):
                yield Report(shard.number, shard.progress.reports + 1, metrics=metrics)

    def _report(self, shard: Shard, **found: Any) -> Iterator[Report]:
        """`found` are tables, by their names in a Report."""
        if predictions := found.get("predictions"):
            shard.progress.predicted += len(predictions)
            shard.progress.late += int(tables.column(predictions, "is_late").sum())
        if rejected := found.get("rejected"):
            shard.progress.count_rejected(rejected)
        if alarms := found.get("alarms"):
            shard.progress.count_alarms(alarms)
        if found := {name: table for name, table in found.items() if table}:
            yield Report(shard.number, self._next_report(shard), **found)

    def _next_report(self, shard: Shard) -> int:
        """With no policy there is no sink, and a checkpoint must not seem to cover more parts."""
        shard.progress.reports += bool(self.policy)
        return shard.progress.reports

    def _position(self) -> Position:
        return Position(
            min(shard.progress.watermark for shard in self.shards),
            sum(shard.progress.predicted for shard in self.shards),
            sum(shard.state.nbytes for shard in self.shards),
        )
