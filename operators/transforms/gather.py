"""Gathering small elements across bundles, since on Dataflow a bundle holds about one message."""

import struct
import time
from collections.abc import Iterator
from typing import Any

import apache_beam as beam
from apache_beam.transforms.timeutil import TimeDomain
from apache_beam.transforms.userstate import (
    BagStateSpec,
    ReadModifyWriteStateSpec,
    TimerSpec,
    on_timer,
)
from apache_beam.transforms.window import TimestampedValue
from apache_beam.utils.timestamp import Timestamp

from fourier_beam.operators.sources.live.subscription import MOST_MESSAGES, PULL_BYTES

WAIT_SECONDS = 0.25
# Of the values that wait: their count, their bytes, the earliest timestamp and the deadline.
_TOTALS = struct.Struct("<qqqd")
Keyed = tuple[int, bytes]
Gathered = tuple[int, list[bytes]]


def gathered(keyed: beam.PCollection, label: str) -> beam.PCollection:
    gather = beam.ParDo(Gather()).with_input_types(Keyed).with_output_types(Gathered)
    return keyed | label >> gather


class Gather(beam.DoFn):
    """Each key's values in lists, after WAIT_SECONDS at most.

    Beam's GroupIntoBatches would let the watermark pass a value that is older than the first of its
    batch. Here a timer holds it at the earliest, and a list has that timestamp.
    """

    VALUES = BagStateSpec("values", beam.coders.BytesCoder())
    TOTALS = ReadModifyWriteStateSpec("totals", beam.coders.BytesCoder())
    HOLD = TimerSpec("hold", TimeDomain.WATERMARK)
    WAIT = TimerSpec("wait", TimeDomain.REAL_TIME)
    _VALUES, _TOTALS = beam.DoFn.StateParam(VALUES), beam.DoFn.StateParam(TOTALS)
    _HOLD, _WAIT = beam.DoFn.TimerParam(HOLD), beam.DoFn.TimerParam(WAIT)

    def process(
        self,
        element: Keyed,
        timestamp: Timestamp = beam.DoFn.TimestampParam,
        values: Any = _VALUES,
        totals: Any = _TOTALS,
        hold: Any = _HOLD,
        wait: Any = _WAIT,
    ) -> Iterator[Any]:
        (key, value), found, own = element, totals.read(), timestamp.micros
        count, size, earliest, deadline = (
            _TOTALS.unpack(found) if found else (0, 0, own, time.time() + WAIT_SECONDS)
        )
        values.add(value)
        totals.write(_TOTALS.pack(count + 1, size + len(value), min(earliest, own), deadline))
        if count + 1 >= MOST_MESSAGES or size + len(value) >= PULL_BYTES:
            wait.clear()
            yield from self._release(key, values, totals)
        elif not found or own < earliest:
            hold.set(timestamp)
            wait.set(Timestamp(deadline))

    @on_timer(HOLD)
    def on_watermark(
        self,
        key: int = beam.DoFn.KeyParam,
        values: Any = _VALUES,
        totals: Any = _TOTALS,
        wait: Any = _WAIT,
    ) -> Iterator[Any]:
        wait.clear()
        yield from self._release(key, values, totals)

    @on_timer(WAIT)
    def on_real_time(
        self, key: int = beam.DoFn.KeyParam, values: Any = _VALUES, totals: Any = _TOTALS
    ) -> Iterator[Any]:
        yield from self._release(key, values, totals)

    def _release(self, key: int, values: Any, totals: Any) -> Iterator[Any]:
        if found := totals.read():
            waiting = list(values.read())
            values.clear()
            totals.clear()
            yield TimestampedValue((key, waiting), Timestamp(micros=_TOTALS.unpack(found)[2]))
