"""Writes alarms to the log, with one line for those of an incident that are raised together."""

import itertools
from typing import Any

import pyarrow as pa

from fourier_beam.models.errors import log
from fourier_beam.operators.events import alarms

_MOST_ON_FILES = 3  # Lines in a whole run.
_MOST_AT_ONCE = 10  # Lines for one micro-batch of a live job, which many keys may share.
_MOST_NAMED = 4  # Further checks in one line.


def log_live(raised: pa.Table) -> None:
    """Somebody may act on each incident, and on each check that joins it later."""
    for _, at_one_time in itertools.groupby(_by_incident(raised), lambda group: group[0]["start"]):
        groups = list(at_one_time)
        for group in groups[:_MOST_AT_ONCE]:
            log.warning("%s", _line(group))
        if len(groups) > _MOST_AT_ONCE:
            log.warning("and %d more keys, which are in alarms/", len(groups) - _MOST_AT_ONCE)


class BackfillLog:
    """A run on files tells of its first few incidents. They are history, and may be thousands."""

    def __init__(self) -> None:
        self._incidents = 0

    def write(self, raised: pa.Table) -> None:
        if self._incidents > _MOST_ON_FILES:
            return
        for group in _by_incident(raised):
            if not group[0]["opens_incident"]:
                continue
            self._incidents += 1
            if self._incidents > _MOST_ON_FILES:
                log.warning("later alarms are not logged; all are in alarms/")
                return
            log.warning("%s", _line(group))


def _by_incident(raised: pa.Table) -> list[list[dict[str, Any]]]:
    """The entries, grouped by their time and incident."""
    groups: dict[tuple[str, str, str], list[dict[str, Any]]] = {}
    for entry in alarms.entries(raised):
        groups.setdefault((entry["start"], entry["key"], entry["incident"]), []).append(entry)
    return list(groups.values())


def _line(group: list[dict[str, Any]]) -> str:
    first, *others = group
    line = f"alarm at {_to_the_second(first['start'])}"
    if first["incident"] != first["start"]:
        line += f", in the incident of {_to_the_second(first['incident'])}"
    line += f": {alarms.sentence(first)}"
    if not others:
        return line
    names = [alarms.subject(entry) for entry in others[:_MOST_NAMED]]
    if len(others) > _MOST_NAMED:
        names.append(f"and {len(others) - _MOST_NAMED} more")
    return f"{line}. Also unusual: {', '.join(names)}"


def _to_the_second(time: str) -> str:
    return time[: len("2024-01-01T00:00:00")] + "Z"
