"""The one way of an event through the learner, whatever the source and the runner.

An event is predicted first, and learned only when its label is known, which may be days later.
This is its way. A micro-batch is named by the time of its start.

1. The event is parsed (`events/parser.py`). Its `batch_start` is its own micro-batch. If its row
   has its label, `label_due` is the micro-batch in which that label is known: the one that holds
   the event's time plus --label-delay, or the time in its --label-time column. With --label-input
   the event has no label yet. Label records come apart, by `EventBuffer.hold_labels`.
2. It is held. `ShardDriver.take` gives it to `EventBuffer.hold` (`buffer.py`), where it stays
   until its micro-batch is complete.
3. It is planned. `EventBuffer.release` drops repeats, and `Planner.plan` (`planner.py`) makes
   `MicroBatches`. Their plan predicts the new events, and learns the labels that have fallen due.
4. It is predicted. `predict_and_learn` (`training.py`) gives the plan to `ModelBank.run`. As the
   models predict the event, they write into `MicroBatches.saved` what they will need to learn it,
   such as the outputs that their mixers were given. The prediction goes out in a `Report`.
5. It waits. `Planner.keep_waiting` stores the event's features, with its row of `saved` as more
   columns, in one of two queues. Both are part of every checkpoint.
   - If it is settled when and with which label it will be learned, as under --label-delay and
     --label-time, it goes to `Planner.waiting`, in the order of `label_due`.
   - If it waits for a record of --label-input, it goes to `Join.pending` (`join.py`).
6. It comes back, in a later call of `Planner.plan`. That takes the events whose `label_due` has
   come out of `waiting`. It also asks `Join.match` for the pending events that a new label record
   names by id, or whose --label-timeout has run out. The join gives each label a due micro-batch,
   and one that is not due yet moves on to `waiting`. The events that come back stand before the
   new ones in `MicroBatches.pool`, and their stored columns fill their rows of `saved` again.
7. It is learned. The plan has an update for each key and each micro-batch in which labels are
   due, right after the prediction of that micro-batch. So a label moves the next micro-batch's
   predictions, and no earlier ones. The update runs the event's features through the weights as
   they are by then, at the phase of the event's own time, and reads its row of `saved`.
   --downsample leaves out some negatives, and --guard hold may take an update out of the plan.

One plan may span many micro-batches. A label that falls due within it skips steps 5 and 6.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa

from fourier_beam.models.cycles.clock import AFTER_ALL, BEFORE_ALL
from fourier_beam.models.features.hashing import combine
from fourier_beam.operators.checkpoints.encoding import Checkpoint
from fourier_beam.operators.events import tables
from fourier_beam.operators.events.incidents import Reach
from fourier_beam.operators.learning import tails
from fourier_beam.operators.learning.arrivals import screen_arrivals
from fourier_beam.operators.learning.chunks import (
    Advance,
    Arrivals,
    Chunk,
    End,
    KnownLabels,
    OrderedEvents,
    Outputs,
    Received,
    RejectedRows,
    Report,
    Stop,
)
from fourier_beam.operators.learning.forecasts import coming_times, forecasts
from fourier_beam.operators.learning.memory import Budget, OverMemoryError, memory_limit
from fourier_beam.operators.learning.policy import CheckpointPolicy, Position
from fourier_beam.operators.learning.redeliveries import RowReceipts
from fourier_beam.operators.learning.shard import Shard
from fourier_beam.operators.learning.training import predict_and_learn
from fourier_beam.operators.scoring.scorer import Scorer

# A checkpoint's point is a number in JSON, so it must be exact as a float.
_POINTS = 2**52


class ShardDriver:
    """Takes chunks from a source, and gives reports for the sinks.

    `Learner`, a local job and every DoFn are thin wrappers around this class. It calls each shard's
    EventBuffer, Guard, ModelBank and Evaluator, and then the CheckpointPolicy. None of those calls
    it back or calls another; a shard's four share only its State and its index of keys.

    It drives the shards that it is given: all of a local job's, or one of a job on a cluster. They
    checkpoint together.

    Its methods are generators. A chunk is taken only as its reports are drawn, so draw them all.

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
        shares_points: bool = False,
        budget: Budget | None = None,
        row_receipts: bool = False,
    ) -> None:
        """Without a `policy`, there is a checkpoint only when one is asked for or the job ends.

        With `on_arrival`, the events of Arrivals are predicted at once, and learned in their turn.

        Say `shares_points` if the source gives the same chunks to the drivers of all shards. The
        files of those separate drivers then make up whole checkpoints.

        With `row_receipts`, a row that is delivered again is recognised without its message.
        """
        self.shards = list(shards)
        self.spec = shards[0].spec
        self.policy = policy
        self.on_arrival = on_arrival and self.spec.job_kind.predicts_on_arrival
        self.row_receipts = row_receipts
        self._shares_points = shares_points
        self.scorer = Scorer(self.spec, {shard.number: shard.bank for shard in shards})
        self.budget = budget or Budget(memory_limit(self.spec.max_memory))
        self.budget.shards.update(shards)

    def begin(self, number: int | None = None) -> None:
        """Start on the next input, or on the input of that number unless it has begun."""
        for shard in self.shards:
            progress = shard.progress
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
        """Give a chunk to each shard, and then checkpoint if the policy says so."""
        if isinstance(chunk, Stop):
            yield from self._stop()
            return
        if isinstance(chunk, End):
            yield from self._end(chunk)
            return
        position_before = self._position()
        if isinstance(chunk, OrderedEvents):
            self.budget.require_room(self.shards, chunk.events)
        for shard in self.shards:
            # A stream may go on after a drain has ended it. A file that has ended is only being
            # read again, for shards that lag.
            if isinstance(chunk, Arrivals | Advance):
                shard.progress.finished = False
            if not shard.progress.finished:
                yield from self._take_in_shard(shard, chunk)
        if self.policy and self.policy.is_due(chunk, position_before, self._position()):
            yield from self.checkpoint()

    def checkpoint(self, after: int = 0) -> Iterator[Report]:
        """A report with a checkpoint for each shard. Their number is higher than `after`."""
        number = max(after, *(shard.progress.checkpoints for shard in self.shards)) + 1
        point = self._checkpoint_point(number)
        safe_arrivals = self.policy.note_checkpoint() if self.policy else 0
        for shard in self.shards:
            shard.progress.checkpoints = number
            shard.progress.point = point
            report_number = self._next_report_number(shard)
            shard.compact()
            checkpoint = Checkpoint.of(shard.snapshot())
            # Messages may be acknowledged only once the last shard's files are written too.
            safe = safe_arrivals if shard is self.shards[-1] else 0
            yield Report(shard.number, report_number, checkpoint=checkpoint, safe=safe)

    def completed(self) -> tuple[list[Shard], list[Report]]:
        """The shards as they would be had every label come, and what they would report by then.

        Shards that have anything open are copied first, so the input can still go on. With
        --aggregate, a last micro-batch that is `unfinished` gets no value.
        """
        shards: list[Shard] = []
        reports: list[Report] = []
        newest = self._newest_event
        is_unfinished = self.unfinished() is not None
        for shard in self.shards:
            if shard.buffer.has_open_work:
                shard = shard.copy()
                if newest > BEFORE_ALL:
                    start, next_start = self.spec.clock.tick_starts(newest, 2).tolist()
                    shard.progress.watermark = start if is_unfinished else next_start
                # A driver of its own keeps the copy out of this driver's budget and numbering.
                reports += ShardDriver([shard])._learn(shard, AFTER_ALL, closes=True)
            shards.append(shard)
        return shards, reports

    def unfinished(self) -> int | None:
        """With --aggregate, the time of the newest event if its micro-batch seems to lack more."""
        aggregates = [shard.buffer.aggregates for shard in self.shards]
        by_shard = [of_shard.tails for of_shard in aggregates if of_shard]
        newest = self._newest_event
        if by_shard and newest > BEFORE_ALL and tails.is_unfinished(by_shard, newest):
            return newest
        return None

    def caught_up(self, in_place: bool = False) -> tuple[list[Shard], list[Report]]:
        """The shards that answers are to come from, and what they report on the way.

        A forecaster's have learned the labels that wait in their open micro-batch. They are copies,
        unless the caller will not go on with these and says `in_place`.

        Summaries and single predictions take these. The coming forecasts take `completed`, which
        also learns the labels that are not due yet. A Scorer has no driver, and catches up by
        `scoring/open_labels.py`.
        """
        shards: list[Shard] = []
        reports: list[Report] = []
        for shard in self.shards:
            if self.spec.job_kind.catches_up and shard.buffer.has_open_labels:
                shard = shard if in_place else shard.copy()
                reports += ShardDriver([shard])._learn_open_labels(shard)
            shards.append(shard)
        return shards, reports

    @property
    def _newest_event(self) -> int:
        """Whether it has been released or is still held."""
        released = max(int(shard.state["newest"].max()) for shard in self.shards)
        return max(released, *(shard.progress.newest_event for shard in self.shards))

    def _take_in_shard(self, shard: Shard, chunk: Chunk) -> Iterator[Report]:
        match chunk:
            case OrderedEvents():
                yield from self._take_ordered_events(shard, chunk)
            case Arrivals():
                yield from self._take_arrivals(shard, chunk)
            case Advance():
                watermark_before = shard.progress.watermark
                yield from self._advance(shard, chunk.watermark, chunk.closes)
                if self.spec.job_kind.catches_up:  # A stream has no next input to wait for.
                    yield from self._learn_open_labels(shard)
                if self.spec.job_kind.writes_forecasts:
                    yield from self._forecast(shard, watermark_before)
            case KnownLabels():
                unread = chunk.unread(shard.progress.labels_in_input)
                shard.buffer.hold_labels(unread, chunk.newest)
            case RejectedRows() if shard.number == 0:  # One shard reports them for all.
                rejected = chunk.unread(shard.progress.rejected_in_input)
                yield from self._report(shard, Outputs(rejected=rejected))
            case Received():
                self._take_received(shard, chunk)

    def _take_ordered_events(self, shard: Shard, chunk: OrderedEvents) -> Iterator[Report]:
        events = chunk.events.in_shard(shard.number, self.spec.shard_count)
        if chunk.watermark is not None:
            # A resumed job reads its input again, and has had all that is behind its watermark.
            shard.buffer.hold(events[events.batch_start >= shard.progress.watermark])
            yield from self._advance(shard, chunk.watermark, closes=False)
        elif len(events):
            shard.buffer.hold(events)
            yield from self._learn(shard, before=int(events.batch_start.max()) + 1)

    def _take_arrivals(self, shard: Shard, chunk: Arrivals) -> Iterator[Report]:
        events, rejected = screen_arrivals(shard, chunk, self.budget, self.row_receipts)
        predictions = None
        if events is not None and self.on_arrival:
            arrived = shard.buffer.judge_arrivals(events)
            predictions, values = self.scorer.score_with_values(arrived.new, arrived.is_late)
            shard.buffer.hold_served(arrived, values)
        elif events is not None:
            shard.buffer.hold(events)
        yield from self._report(shard, Outputs(predictions=predictions, rejected=rejected))

    def _take_received(self, shard: Shard, chunk: Received) -> None:
        next_offsets = shard.progress.offsets
        for partition, offset in chunk.offsets.items():
            next_offsets[partition] = max(next_offsets.get(partition, 0), offset)
        if self.row_receipts:
            RowReceipts(shard.buffer.receipts, shard.progress).forget(chunk.settled)

    def _advance(self, shard: Shard, watermark: int, closes: bool) -> Iterator[Report]:
        shard.progress.watermark = max(shard.progress.watermark, watermark)
        yield from self._learn(shard, shard.progress.watermark, closes)

    def _learn(self, shard: Shard, before: int, closes: bool = False) -> Iterator[Report]:
        """Predict the micro-batches that start before a time, and learn the labels that are due."""
        for batches in shard.buffer.release(before, closes):
            self.budget.limit_categories(shard)
            yield from self._report(shard, predict_and_learn(shard, batches))

    def _learn_open_labels(self, shard: Shard) -> Iterator[Report]:
        for batches in shard.buffer.close_open_labels():
            yield from self._report(shard, predict_and_learn(shard, batches))

    def _forecast(self, shard: Shard, watermark_before: int) -> Iterator[Report]:
        """A live job forecasts when its time first moves, and then once in each cycle.

        A year of weeks or months would be too long to wait, so it then does in each micro-batch.
        """
        watermark = shard.progress.watermark
        if watermark == watermark_before:
            return
        if watermark_before != BEFORE_ALL and not self.spec.ticks_a_year:
            cycle_before, cycle = self.spec.clock.cycle(np.array([watermark_before, watermark]))
            if cycle <= cycle_before:
                return
        times = coming_times([shard], self.spec.horizon_ticks)
        for table in forecasts(shard, times):
            first_time = pa.scalar(int(times[0]), table["time"].type)
            dated = table.append_column("made_at", pa.repeat(first_time, len(table)))
            yield from self._report(shard, Outputs(forecasts=dated))

    def _stop(self) -> Iterator[Report]:
        for _ in range(self.policy.checkpoints_at_stop if self.policy else 1):
            yield from self.checkpoint()
        yield from _open_cycles(self.shards)

    def _end(self, chunk: End) -> Iterator[Report]:
        unfinished = [shard for shard in self.shards if not shard.progress.finished]
        for shard in unfinished:
            yield from self._learn(shard, before=AFTER_ALL)
            shard.progress.finished = True
            shard.progress.stray = chunk.stray
        if unfinished:
            yield from self.checkpoint()

        # The rest is provisional, since another input may follow. It is numbered after the
        # checkpoint, so that a resumed run removes it and writes it whole.
        shards, reports = self.completed() if self.spec.aggregate else self.caught_up()
        for report in reports:
            yield replace(report, number=report.number + 1)
        yield from _open_cycles(shards)

    def _report(self, shard: Shard, outputs: Outputs) -> Iterator[Report]:
        """Count the outputs, and give them as the shard's next report unless all are empty."""
        progress = shard.progress
        if outputs.predictions:
            progress.predicted += len(outputs.predictions)
            progress.late += int(tables.column(outputs.predictions, "is_late").sum())
        if outputs.rejected:
            progress.count_rejected(outputs.rejected)
        if outputs.alarms:
            reach = Reach(
                patience=self.spec.micros("guard_patience"),
                label_delay=self.spec.micros("label_delay"),
            )
            outputs = outputs._replace(alarms=progress.take_alarms(outputs.alarms, reach))
        with_rows = {name: table for name, table in outputs._asdict().items() if table}
        if with_rows:
            yield Report(shard.number, self._next_report_number(shard), **with_rows)

    def _next_report_number(self, shard: Shard) -> int:
        # With no policy there is no sink, and a checkpoint must not seem to cover more parts.
        if self.policy:
            shard.progress.reports += 1
        return shard.progress.reports

    def _checkpoint_point(self, number: int) -> int:
        """What marks the files of several shards as one checkpoint. Zero if they are not one.

        It is a hash of the place in the input, which drivers that are in step agree on.
        """
        has_all_shards = len(self.shards) == self.spec.shard_count
        if not (has_all_shards or self._shares_points):
            return 0
        progress = self.shards[0].progress
        place = progress.watermark
        if has_all_shards:  # Such a driver may checkpoint twice at one watermark.
            place += number
        hashed = combine(combine(progress.input, progress.finished), place)
        return int(hashed[0]) % _POINTS + 1

    def _position(self) -> Position:
        return Position(
            watermark=min(shard.progress.watermark for shard in self.shards),
            events=sum(shard.progress.predicted for shard in self.shards),
            model_bytes=sum(shard.state.nbytes for shard in self.shards),
        )


def _open_cycles(shards: Sequence[Shard]) -> Iterator[Report]:
    """The metrics of cycles that have not ended, numbered so that no checkpoint covers them."""
    for shard in shards:
        metrics = shard.evaluator.open_cycles(shard.progress.keys)
        if metrics:
            yield Report(shard.number, shard.progress.reports + 1, metrics=metrics)
