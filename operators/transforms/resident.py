"""A shard on the worker that trains it: what it does with each element and each timer."""

import time
from dataclasses import dataclass, field, replace

from fourier_beam.models.cycles.clock import AFTER_ALL, BEFORE_ALL
from fourier_beam.models.cycles.durations import SECOND
from fourier_beam.operators.learning import backlog, id_types
from fourier_beam.operators.learning.chunks import (
    Advance,
    Arrivals,
    Chunk,
    End,
    Received,
    Report,
    Stop,
)
from fourier_beam.operators.learning.coverage import Coverage
from fourier_beam.operators.learning.driver import ShardDriver
from fourier_beam.operators.learning.health import Health
from fourier_beam.operators.learning.memory import ShardBudget, memory_limit
from fourier_beam.operators.learning.policy import AcknowledgingPolicy, CheckpointPolicy
from fourier_beam.operators.learning.timekeeper import Sources, Timekeeper
from fourier_beam.operators.learning.watches import FieldWatch, LatenessWatch
from fourier_beam.operators.spec import Limits, Spec
from fourier_beam.operators.transforms import journal
from fourier_beam.operators.transforms.counters import counted, report_health
from fourier_beam.operators.transforms.outbox import Outbox
from fourier_beam.operators.transforms.state import Cells, StoredShard

# Between the bundles of a copy, and between looks at a checkpoint that is owed, if nothing comes.
_COPY_SECONDS, _CHECKPOINT_SECONDS = 0.2, 1.0


@dataclass
class Training:
    """How a pipeline trains its shards."""

    spec: Spec
    cycles: int | None  # Between checkpoints.
    resume: str | None  # Where each shard's first state is.
    on_arrival: bool = False
    sources: Sources = field(default_factory=Sources)
    for_folder: bool = False  # If so, rows wait in an Outbox to make larger parts.
    row_receipts: bool = False  # See `redeliveries.py`.
    settles_ids: bool = False  # See `id_types.py`. `id_type` is that of the folder so far.
    id_type: str | None = None


class Resident:
    """Made from Beam's state when a worker takes the shard over, and kept between its bundles.

    For each element or timer, call one of `take`, `pass_watermark`, `wake` and `end`, and then
    `commit`.
    """

    def __init__(self, training: Training, number: int, cells: Cells) -> None:
        spec = training.spec
        self._training = training
        self.stored = StoredShard(spec, number, training.resume, cells)
        self.shard = self.stored.shard
        self._notes = self.stored.notes
        self.policy = self._policy()
        self._driver = ShardDriver(
            [self.shard],
            self.policy,
            on_arrival=training.on_arrival,
            row_receipts=training.row_receipts,
            budget=ShardBudget(memory_limit(spec.max_memory), self.shard),
        )
        silence_is_a_label = spec.joins and spec.missing_label is not None
        self.time = Timekeeper(spec.clock, training.sources, silence_is_a_label)
        self.time.restore({"runner": self.shard.progress.runner_watermark} | self._notes.time)
        self._coverage = Coverage.of(self._notes.coverage)
        self._outbox = Outbox(number, cells.outbox)
        self._health = Health(self.shard, self.policy)
        self._fields = FieldWatch()
        self._lateness = LatenessWatch()

        # Since the last commit.
        self._taken: list[Chunk] = []
        self._reports: list[Report] = []
        self._closes_part = False
        self._rewind: Report | None = self._rewind_report()

    @property
    def was_just_loaded(self) -> bool:
        return self._rewind is not None

    def take(self, chunk: Arrivals) -> None:
        report_health(self.shard.number, self._health.note(chunk))
        if chunk.absent:
            self._fields.hear(chunk.absent)
        self._fields.warn_if_sure()
        if chunk.bulletin:
            self.time.hear_bulletin(chunk.bulletin)
            self._coverage.hear(chunk.bulletin)
        watermark = self.shard.progress.watermark
        if chunk.events and self._training.sources.has_others:
            self._lateness.hear(chunk.events, watermark)
        complete = self.time.hear_rows(chunk, watermark, time.time())
        if chunk.has_rows:
            self._run(self._with_id_type(replace(chunk, bulletin=None, absent=None)))
            if self._training.row_receipts and not self._training.sources.readers:
                # No bulletin will say which rows are acknowledged, so their number limits them.
                self._run(Received(offsets={}, leased=0, settled=AFTER_ALL))
        self._advance(complete)

    def pass_watermark(self, watermark: int) -> None:
        self._advance(self.time.hear_watermark(watermark))

    def wake(self, now: float) -> None:
        """Do the tasks that are due by this real time."""
        due = self._notes.due
        tasks = [task for task in due if due[task] <= now]
        for task in tasks:
            del due[task]
        self._closes_part = "part" in tasks
        if tasks:  # An Advance also lets the policy make a checkpoint.
            self._advance(self.time.end_round() if "round" in tasks else BEFORE_ALL)

    def end(self, chunk: End | Stop) -> None:
        self._fields.warn()
        self._lateness.warn()
        self._run(chunk)
        self._health.note(chunk)

    def commit(self, cells: Cells, allowance: float) -> tuple[list[Report], int]:
        """Write what has changed to Beam's state, with about so many bytes of a copy at most.

        Returns the reports, and the bytes of the copy that were written.
        """
        reports = self._through_outbox(cells) if self._training.for_folder else self._reports
        if self._rewind:
            reports.insert(0, self._rewind)
        copied = self.stored.record(self._taken, self._driver, cells, allowance)
        self._plan_tasks()
        self._notes.time = self.time.to_dict()
        self._notes.coverage = self._coverage.to_dict()
        self.stored.write_notes(cells)
        self._taken = []
        self._reports = []
        self._closes_part = False
        self._rewind = None
        return [replace(report, epoch=self.stored.epoch) for report in reports], copied

    def next_watermark(self) -> int | None:
        """The one that it waits for, if any but the end of the stream."""
        earliest_held = self.shard.buffer.held.earliest(self.time.open_from)
        return self.time.next_watermark(earliest_held, self._coverage.needed_watermark)

    @property
    def next_task(self) -> float | None:
        """The real time at which to `wake` it."""
        return min(self._notes.due.values(), default=None)

    def _policy(self) -> CheckpointPolicy:
        spec = self._training.spec
        # Until every shard has files, there is no whole checkpoint.
        lacks_files = self.stored.is_new and spec.shard_count > 1
        if not self._training.sources.readers:
            return CheckpointPolicy(spec.only(Limits), self._training.cycles, at_once=lacks_files)
        # A rewind may leave only checkpoints that are older than what has been acknowledged.
        return AcknowledgingPolicy(spec.only(Limits), at_once=lacks_files or not self.stored.is_new)

    def _rewind_report(self) -> Report:
        """The runner may have gone back to this state, so what was written after it is void."""
        progress = self.shard.progress
        waiting = self._outbox.reports
        written = waiting[0].number - 1 if waiting else progress.reports
        return Report(self.shard.number, written, rewind=progress.checkpoints, spared=self._base)

    @property
    def _base(self) -> int:
        return self._notes.base or 0

    def _with_id_type(self, chunk: Arrivals) -> Arrivals:
        if not (self._training.settles_ids and chunk.events):
            return chunk
        if not self._notes.id_type:
            self._notes.id_type = self._training.id_type or id_types.id_type_of(chunk.events)
        return id_types.with_id_type(chunk, self._notes.id_type)

    def _advance(self, complete: int) -> None:
        sources = self._training.sources
        if received := self._coverage.receive(self.time.runner, sources.readers):
            self._run(received)
        # Another source's watermark passes everything when its input ends, perhaps in the middle of
        # a micro-batch. So the newest stays open, unless predictions need the newest model.
        closes = self._training.on_arrival or not sources.has_others
        self._run(Advance(complete, closes=closes, idle=self.time.is_idle))

    def _run(self, chunk: Chunk) -> None:
        self._taken.append(chunk)
        for report in counted(self._driver, [chunk], is_live=True):
            if report.checkpoint:
                covers = self._coverage.checkpoint()
                checkpoint = replace(report.checkpoint, spared=self._base, covers=covers)
                report = replace(report, checkpoint=checkpoint)
                self._taken.append(journal.Compacted())
                # So that the next is due by then, even if no more comes.
                self._notes.due.pop("part", None)
            self._reports.append(report)

    def _through_outbox(self, cells: Cells) -> list[Report]:
        reports = list(self._outbox.passed(self._reports, cells.outbox))
        progress = self.shard.progress
        if self._outbox.reports and (self._closes_part or progress.finished):
            rows = self._outbox.emptied(cells.outbox)
            reports.append(Report(self.shard.number, progress.reports, for_folder=rows))
        return reports

    def _plan_tasks(self) -> None:
        due = self._notes.due
        if self.shard.progress.finished:
            due.clear()
            return
        waits = {}
        if self.policy.is_owed:
            waits["checkpoint"] = _CHECKPOINT_SECONDS
        elif self._outbox.reports:
            waits["part"] = self._training.spec.micros("checkpoint_interval") / SECOND
        if self.time.backlog.has_news:
            waits["round"] = backlog.ROUND_SECONDS
        if self.stored.is_copying:
            waits["copy"] = _COPY_SECONDS
        for task, seconds in waits.items():
            due.setdefault(task, time.time() + seconds)
