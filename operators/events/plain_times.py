"""The times of dicts, as `Parser` reads them from a column."""

from datetime import datetime
from typing import Any, NamedTuple

import numpy as np

from fourier_beam.models.cycles.clock import to_real, to_wall
from fourier_beam.operators.events import records
from fourier_beam.operators.events.cells import Notation
from fourier_beam.operators.events.plain_cells import NotPlainError, time_of
from fourier_beam.operators.events.plain_table import PlainTable, are_all_alike
from fourier_beam.operators.events.schema import Schema
from fourier_beam.operators.events.times import read_times
from fourier_beam.operators.events.times.formats import is_custom

_MOST_ONE_BY_ONE = 200  # Arrow reads more times sooner than Python does.


class RowTimes(NamedTuple):
    """Each is [B], in microseconds."""

    real: np.ndarray
    wall: np.ndarray  # On the local clock.
    batch_start: np.ndarray


class TimeReader:
    def __init__(self, spec: Schema, earliest: int) -> None:
        """A time before the `earliest` is not plain."""
        self._earliest = earliest
        self._spec = spec
        self._clock = spec.clock
        self._notation = Notation(spec.decimal, tuple(spec.missing))
        self._has_custom_format = is_custom(spec.time_format)

    def of_table(self, table: PlainTable, name: str, default: Any) -> RowTimes:
        """A row that has no time gets the `default`. A time that all rows have is read once."""
        values = table.values(name)
        if table.size > 1 and (table.is_shared(name) or are_all_alike(values)):
            once = self._of_values(values[:1], default)
            return RowTimes(*(field.repeat(table.size) for field in once))
        return self._of_values(values, default)

    def _of_values(self, values: list[Any], default: Any) -> RowTimes:
        if default is not None and set(map(type, values)) != {str}:
            values = [default if records.is_missing(value) else value for value in values]
        if len(values) > _MOST_ONE_BY_ONE:
            return self._by_arrow(values)
        try:
            return self._one_by_one(values)
        except NotPlainError:
            return self._by_arrow(values)

    def _one_by_one(self, values: list[Any]) -> RowTimes:
        spec = self._spec
        clock = self._clock
        if self._has_custom_format or (spec.missing and any(map(self._may_mean_missing, values))):
            raise NotPlainError
        readings = [time_of(value, spec.time_format) for value in values]
        times = [micros for micros, _ in readings]
        if clock.zone == "UTC" and not spec.months and min(times) >= self._earliest:
            # This is `clock.start`, which for a few times is slower.
            starts = [time - (time - clock.origin) % clock.width for time in times]
            real = np.array(times, np.int64)
            return RowTimes(real, real, np.array(starts, np.int64))
        is_zoned = [zoned for _, zoned in readings]
        return self._of_real(np.where(is_zoned, times, to_real(clock.zone, np.array(times))))

    def _may_mean_missing(self, time: Any) -> bool:
        return not isinstance(time, str | datetime) or str(time) in self._spec.missing

    def _by_arrow(self, values: list[Any]) -> RowTimes:
        spec = self._spec
        column = records.column_of(values)
        times = read_times(column, spec.time_format, self._notation, spec.timezone)
        if times.missing.any() or times.bad.any():
            raise NotPlainError
        # Arrow's array is read-only, for which Numba would compile its users once more.
        return self._of_real(times.real(spec.timezone).copy())

    def _of_real(self, real: np.ndarray) -> RowTimes:
        if real.min() < self._earliest:
            raise NotPlainError
        clock = self._clock
        return RowTimes(real, to_wall(clock.zone, real), clock.start(real))
