"""The stateful DoFns. They hand Beam's elements and timers to a `Resident`, and set its timers."""

import math
import time
import uuid
from collections import Counter
from collections.abc import Iterator
from typing import Any

import apache_beam as beam
from apache_beam.transforms.timeutil import TimeDomain
from apache_beam.transforms.userstate import TimerSpec, on_timer
from apache_beam.transforms.window import GlobalWindow
from apache_beam.utils.timestamp import Timestamp

import fourier_beam.operators.chunks  # noqa: F401  Registers the coder of Arrivals.
from fourier_beam.models.cycles.clock import LATEST
from fourier_beam.operators.learning.bulletins import MILLISECOND
from fourier_beam.operators.learning.chunks import Arrivals, End, Report, Stop
from fourier_beam.operators.transforms import state
from fourier_beam.operators.transforms.resident import Resident, Training
from fourier_beam.operators.transforms.state import CELLS, Cells
from fourier_beam.operators.transforms.worker_cache import WorkerCache

Keyed = tuple[int, Arrivals]  # With the number of its shard.
_VERSION, _MODEL, _PARCELS, _FRAGMENTS, _SPARE, _TURN, _OUTBOX = map(beam.DoFn.StateParam, CELLS)
_NEVER = Timestamp.from_rfc3339("2200-01-01T00:00:00Z")

residents = WorkerCache[Resident]()


class _Trainer(beam.DoFn):
    def __init__(self, training: Training) -> None:
        self.training = training
        self._owner = uuid.uuid4().hex

    def _resident(self, number: int, cells: Cells) -> Resident:
        """It is out of the cache until it is kept again."""
        resident = residents.take((self._owner, number))
        if resident and resident.stored.is_current(cells):
            return resident
        del resident  # Before another is loaded, since it may be large.
        return Resident(self.training, number, cells)

    def _keep(self, resident: Resident) -> None:
        if not resident.shard.progress.finished:
            residents.put((self._owner, resident.shard.number), resident)


class StatefulTrainer(_Trainer):
    """For any unbounded PCollection. One timer follows the watermark, and one real time.

    The first is set for the last millisecond before the watermark that the shard waits for. As it
    holds the output's watermark, it keeps the windows of a held micro-batch open downstream. With
    our own readers it leaps ahead of those, so `holds_output` has a third timer hold them.
    """

    TIMER = TimerSpec("micro_batch_end", TimeDomain.WATERMARK)
    CLOCK = TimerSpec("real_time", TimeDomain.REAL_TIME)
    _TIMER, _CLOCK = beam.DoFn.TimerParam(TIMER), beam.DoFn.TimerParam(CLOCK)

    def __init__(self, training: Training, holds_output: bool = False) -> None:
        super().__init__(training)
        self._holds_output = holds_output and not training.sources.has_others

    def start_bundle(self) -> None:
        self._copied: Counter[int] = Counter()  # Bytes, by shard.
        self._begun: set[int] = set()  # The shards that had no state before this bundle.

    def process(
        self,
        element: Keyed,
        version: Any = _VERSION,
        model: Any = _MODEL,
        parcels: Any = _PARCELS,
        fragments: Any = _FRAGMENTS,
        spare: Any = _SPARE,
        turn: Any = _TURN,
        outbox: Any = _OUTBOX,
        timer: Any = _TIMER,
        clock: Any = _CLOCK,
    ) -> Iterator[Report]:
        cells = Cells(version, model, parcels, fragments, spare, turn, outbox)
        number, chunk = element
        resident = self._resident(number, cells)
        if chunk.bulletin and not resident.time.readers:
            self._hold_output(clock)
        resident.take(chunk)
        yield from self._commit(resident, cells, timer, clock)

    # With --runtime_type_check, Beam cannot find a callback whose name starts with an underscore.
    @on_timer(TIMER)
    def on_watermark(
        self,
        number: int = beam.DoFn.KeyParam,
        fired: Timestamp = beam.DoFn.TimestampParam,
        version: Any = _VERSION,
        model: Any = _MODEL,
        parcels: Any = _PARCELS,
        fragments: Any = _FRAGMENTS,
        spare: Any = _SPARE,
        turn: Any = _TURN,
        outbox: Any = _OUTBOX,
        timer: Any = _TIMER,
        clock: Any = _CLOCK,
    ) -> Iterator[Report]:
        cells = Cells(version, model, parcels, fragments, spare, turn, outbox)
        resident = self._resident(number, cells)
        if resident.shard.progress.finished:
            return
        if fired.micros > 2 * LATEST:
            resident.end(End())
        else:
            resident.pass_watermark(fired.micros + MILLISECOND)
            self._hold_output(clock)
        yield from self._commit(resident, cells, timer, clock)

    @on_timer(CLOCK)
    def on_real_time(
        self,
        number: int = beam.DoFn.KeyParam,
        version: Any = _VERSION,
        model: Any = _MODEL,
        parcels: Any = _PARCELS,
        fragments: Any = _FRAGMENTS,
        spare: Any = _SPARE,
        turn: Any = _TURN,
        outbox: Any = _OUTBOX,
        timer: Any = _TIMER,
        clock: Any = _CLOCK,
    ) -> Iterator[Report]:
        cells = Cells(version, model, parcels, fragments, spare, turn, outbox)
        resident = self._resident(number, cells)
        if resident.shard.progress.finished:
            return
        # The runner's clock counts, should this worker's be behind it.
        resident.wake(max(time.time(), resident.next_task or 0.0))
        yield from self._commit(resident, cells, timer, clock, is_clock_set=False)

    def _resident(self, number: int, cells: Cells) -> Resident:
        resident = super()._resident(number, cells)
        if resident.was_just_loaded and resident.stored.is_new:
            self._begun.add(number)
        # Were a shard's first bundle retried, it would begin from a checkpoint made in that bundle.
        resident.policy.is_paused = bool(self.training.resume) and number in self._begun
        return resident

    def _commit(
        self, resident: Resident, cells: Cells, timer: Any, clock: Any, is_clock_set: bool = True
    ) -> list[Report]:
        number = resident.shard.number
        clock_set_for = resident.next_task if is_clock_set else None
        if not resident.shard.progress.finished:
            self._set_timer(resident, timer)
        reports, copied = resident.commit(cells, state.BUNDLE_BYTES - self._copied[number])
        self._copied[number] += copied
        if resident.shard.progress.finished:
            # At the end of its input, Flink would wait for ever for these to fire.
            clock.clear()
            if self._holds_output:
                clock.clear(dynamic_timer_tag="hold")
        elif resident.next_task not in (None, clock_set_for):
            clock.set(Timestamp(resident.next_task))
        self._keep(resident)
        return reports

    def _set_timer(self, resident: Resident, timer: Any) -> None:
        watermark = resident.next_watermark()
        end = GlobalWindow().max_timestamp()
        if watermark is not None:
            timer.set(Timestamp(micros=watermark - MILLISECOND))
        elif self.training.sources.has_others:
            timer.set(end)
        if resident.was_just_loaded and not self.training.sources.has_others:
            # Prism keeps each setting of a timer until its time comes, so this one is set once.
            timer.set(end, dynamic_timer_tag="end")

    def _hold_output(self, clock: Any) -> None:
        """A timer of real time holds the watermark at the element or timer that it is set by."""
        if self._holds_output:
            clock.set(_NEVER, dynamic_timer_tag="hold")


class FusedTrainer(_Trainer):
    """For FnApiRunner, which follows no watermark, but runs one reader and this in one bundle.

    Elements then come in order, so a bulletin stands for the timers: it brings the watermark, and
    the reader sends one every second.
    """

    def process(
        self,
        element: Keyed,
        version: Any = _VERSION,
        model: Any = _MODEL,
        parcels: Any = _PARCELS,
        fragments: Any = _FRAGMENTS,
        spare: Any = _SPARE,
        turn: Any = _TURN,
        outbox: Any = _OUTBOX,
    ) -> Iterator[Report]:
        cells = Cells(version, model, parcels, fragments, spare, turn, outbox)
        number, chunk = element
        resident = self._resident(number, cells)
        resident.take(chunk)
        if chunk.bulletin:
            resident.pass_watermark(chunk.bulletin.watermark)
            resident.wake(time.time())
        is_last = chunk.bulletin and chunk.bulletin.is_last
        if is_last:
            resident.end(Stop())
        reports, _ = resident.commit(cells, math.inf)
        if not is_last:
            self._keep(resident)
        yield from reports
