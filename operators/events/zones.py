"""Zones that a time names in words: UTC, EDT, Europe/Paris."""

import functools
from datetime import datetime, timedelta
from zoneinfo import ZoneInfo

import numpy as np

from fourier_beam.models.cycles.clock import to_real
from fourier_beam.models.cycles.durations import DAY, HOUR, SECOND
from fourier_beam.models.cycles.zones import zone_names

# CST, IST, BST and others are left out. They have several meanings, so only --timezone tells.
_HOURS_AHEAD_OF_UTC = {
    **{"z": 0, "ut": 0, "utc": 0, "gmt": 0, "wet": 0, "west": 1, "cet": 1, "cest": 2, "mez": 1},
    **{"mesz": 2, "eet": 2, "eest": 3, "jst": 9, "kst": 9, "hkt": 8, "sgt": 8, "awst": 8},
    **{"aest": 10, "aedt": 11, "nzst": 12, "nzdt": 13, "est": -5, "edt": -4, "mst": -7},
    **{"mdt": -6, "pst": -8, "pdt": -7, "akst": -9, "akdt": -8, "hst": -10},
}
_SUMMER_ENDINGS = ("dt", "cest", "eest", "west", "mesz")
# A zone is looked at so many days from a date, to meet both its seasons. The earlier entries win.
_DAYS_AROUND = (0, -1, 1, -182, 182)
_RECENT_DAY = 19_737  # 15 January 2024, in days since 1970.


@functools.lru_cache(65_536)
def _offsets(zone: str, day: int = _RECENT_DAY) -> dict[str, int]:
    """A zone's offsets in microseconds, by abbreviation, around a day that is counted from 1970.

    The day matters because an abbreviation may change its meaning, as MSK did in 2014.
    """
    first_noon = datetime(1970, 1, 1, 12, tzinfo=ZoneInfo(zone))
    offsets: dict[str, int] = {}
    for distance in _DAYS_AROUND:
        noon = first_noon + timedelta(days=day + distance)
        offset = noon.utcoffset()
        if offset is not None:
            offsets.setdefault(str(noon.tzname()).lower(), int(offset.total_seconds()) * SECOND)
    return offsets


def has_summer_time(name: str) -> bool:
    """Whether a name or an abbreviation, in any letter case, shows that the clocks change."""
    name = name.lower()
    if name in _HOURS_AHEAD_OF_UTC:
        return name.endswith(_SUMMER_ENDINGS)
    if name not in zone_names():
        return False
    return len(set(_offsets(zone_names()[name]).values())) > 1


def real_times(wall: np.ndarray, name: str, timezone: str) -> np.ndarray | None:
    """The real times of `wall`, on the clock that `name` stands for. None if the name is unknown.

    `name` is in lower case. It is tried as an abbreviation of the job's `timezone`, then as an
    abbreviation with one meaning, and then as the name of a zone.
    """
    days, day_of_row = np.unique(wall // DAY, return_inverse=True)
    recent_offset = _offsets(timezone).get(name)
    offsets = [_offsets(timezone, day).get(name, recent_offset) for day in days.tolist()]
    if None not in offsets:
        return wall - np.array(offsets)[day_of_row]
    if name in _HOURS_AHEAD_OF_UTC:
        return wall - _HOURS_AHEAD_OF_UTC[name] * HOUR
    if name in zone_names():
        return to_real(zone_names()[name], wall)
    return None
