"""Beam windows on the learner's own clock."""

from collections.abc import Iterable
from typing import Any

import apache_beam as beam
from apache_beam.transforms.window import FixedWindows, IntervalWindow, NonMergingWindowFn, WindowFn
from apache_beam.utils.timestamp import Duration, Timestamp

from fourier_beam.models.cycles.clock import EARLIEST, LATEST, MonthClock
from fourier_beam.models.errors import UsageError
from fourier_beam.operators.spec import Spec


class CycleWindows(NonMergingWindowFn):
    """One window per micro-batch of `spec`, across daylight saving too.

    >>> spec = Spec(time="ts", target="y", period="1d", micro_batch="6h", timezone="Europe/Paris")
    >>> windowed = beam.WindowInto(CycleWindows(spec))
    """

    def __init__(self, spec: Spec) -> None:
        self._clock = spec.clock

    def assign(self, context: WindowFn.AssignContext) -> Iterable[IntervalWindow]:
        if not EARLIEST <= context.timestamp.micros < LATEST:
            raise UsageError(
                "CycleWindows needs event timestamps; use beam.window.TimestampedValue"
            )
        start, end = self._clock.bounds(context.timestamp.micros)
        return [IntervalWindow(Timestamp(micros=start), Timestamp(micros=end))]

    def get_window_coder(self) -> beam.coders.Coder:
        return beam.coders.coders.IntervalWindowCoder()

    def to_runner_api_parameter(self, context: Any) -> Any:
        """In UTC these are Beam's fixed windows. Flink runs those, and no WindowFn in Python."""
        clock = self._clock
        if clock.zone != "UTC" or isinstance(clock, MonthClock):
            return super().to_runner_api_parameter(context)
        size, offset = Duration(micros=clock.width), Timestamp(micros=clock.origin % clock.width)
        return FixedWindows(size, offset).to_runner_api_parameter(context)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, CycleWindows) and vars(self._clock) == vars(other._clock)

    def __hash__(self) -> int:
        return hash(tuple(vars(self._clock).values()))
