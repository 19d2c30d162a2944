"""`Times`, which every reader of times returns."""

from datetime import UTC, datetime, timedelta
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from fourier_beam.models.cycles.clock import EARLIEST, LATEST, to_real
from fourier_beam.operators.events import cells, zones

WALL_EPOCH = datetime(1970, 1, 1)
EPOCH = WALL_EPOCH.replace(tzinfo=UTC)
MICROSECOND = timedelta(microseconds=1)


class Times(NamedTuple):
    """A column of times. Each array is [B]."""

    micros: np.ndarray  # Since 1970. A placeholder where the cell is missing or bad.
    zoned: np.ndarray  # Whether `micros` is real time. If not, it is the time on a wall clock.
    missing: np.ndarray
    bad: np.ndarray  # Whether the cell holds something that cannot be read as a time.

    def real(self, zone: str) -> np.ndarray:
        """Real times. Those that have no zone of their own are on the clock of this one."""
        if zone == "UTC" or self.zoned.all():
            return self.micros
        return np.where(self.zoned, self.micros, to_real(zone, self.micros))

    def take(self, rows: np.ndarray) -> "Times":
        return Times(self.micros[rows], self.zoned[rows], self.missing[rows], self.bad[rows])

    def or_else(self, fallback: "Times") -> "Times":
        """These times where they could be read, and elsewhere another reading of the same cells."""
        is_read = ~self.bad & ~self.missing
        return Times(
            micros=np.where(is_read, self.micros, fallback.micros),
            zoned=np.where(is_read, self.zoned, fallback.zoned),
            missing=np.where(is_read, self.missing, fallback.missing),
            bad=np.where(is_read, self.bad, fallback.bad),
        )


def is_out_of_range(micros: np.ndarray) -> np.ndarray:
    return (micros < EARLIEST) | (micros >= LATEST)


def in_named_zones(times: Times, zone_names: pa.Array, timezone: str) -> Times:
    """Turn each time that names a zone into real time. The arrays of `times` are changed in place.

    A time that has an offset needs no name. Any other with an unknown name is bad.
    """
    micros, zoned, _, bad = times
    bad |= is_out_of_range(micros)
    names, name_of_row = cells.distinct(zone_names)
    for index in np.unique(name_of_row[~zoned & ~bad]).tolist():
        name = names[index].as_py()
        if not name:
            continue
        in_zone = (name_of_row == index) & ~zoned & ~bad
        real = zones.real_times(micros[in_zone], name, timezone)
        if real is None:
            bad |= in_zone
        else:
            micros[in_zone] = real
            zoned[in_zone] = True
    return times
