"""The parser of rows that a trained model is to score."""

import numpy as np
import pyarrow as pa

from fourier_beam.models.cycles.clock import BEFORE_ALL
from fourier_beam.models.cycles.durations import DAY
from fourier_beam.operators.events import cells
from fourier_beam.operators.events.columns import Columns
from fourier_beam.operators.events.parser import Parser
from fourier_beam.operators.events.rejects import Faults
from fourier_beam.operators.events.schema import Schema
from fourier_beam.operators.events.times import Times, compact

_YEAR = 365 * DAY
_FIRST_SUSPECT = -DAY  # So that codes such as -1 count too.
_LONG_AFTER_1970 = 30 * _YEAR
_NUMBER_IN_1970 = (
    "is a number that would be a time in 1970, long before the model's data; "
    "check its unit, or write it in ISO 8601"
)


class ScoringParser(Parser):
    """Knows when the model's data ended, and so can tell a number that is no time of its stream.

    Read as a count since 1970, a zero, a month such as 202401, or seconds where milliseconds are
    due all fall in 1970. A job finds such a row far from its neighbours, but a request has none.
    And for such a model 20240108 can only be a date.
    """

    def __init__(self, spec: Schema, newest_event: int = BEFORE_ALL) -> None:
        super().__init__(spec, scoring=True)
        # No time from this one on is doubted.
        self.doubts_before = _YEAR if newest_event > _LONG_AFTER_1970 else BEFORE_ALL

    def read_times(self, columns: Columns, name: str) -> Times:
        times = super().read_times(columns, name)
        if self.spec.time_format is not None or self.doubts_before == BEFORE_ALL:
            return times
        dates = compact.days_in_seconds(times)
        if dates is None:
            return times
        is_number = self._is_number(columns, name)
        return dates._replace(bad=dates.bad | ~is_number).or_else(times)

    def read_event_times(self, columns: Columns, faults: Faults) -> np.ndarray:
        name = self.spec.time
        time = super().read_event_times(columns, faults)
        is_suspect = (time >= _FIRST_SUSPECT) & (time < self.doubts_before)
        if is_suspect.any():
            # Of all numbers, only a count of some unit is in real time.
            is_count = self._is_number(columns, name) & self.read_times(columns, name).zoned
            faults.add(is_suspect & is_count, f"{name} {_NUMBER_IN_1970}")
        return time

    def _is_number(self, columns: Columns, name: str) -> np.ndarray:
        column = cells.decoded(columns.times(name, self.spec.time_format))
        if pa.types.is_temporal(column.type):
            return np.zeros(len(column), bool)
        return ~np.isnan(self.notation.numbers(column).values)
