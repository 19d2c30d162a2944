"""Gathers alarms into incidents, since one event often trips several checks.

An incident belongs to one key, and is named by the time of its first alarm. Each key's alarms come
in time order however the stream is cut into calls, so its incidents do not depend on the cuts.
"""

from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from fourier_beam.operators.events import alarms

# These checks hear of an event only when its labels are known.
_KINDS_OF_LABELS = frozenset(alarms.KINDS) - {"event_volume", "missing", "unseen"}


class Reach(NamedTuple):
    """How far from an incident's start an alarm still joins it. Both are in microseconds."""

    patience: int
    label_delay: int


def place(raised: pa.Table, starts_by_key: dict[str, list[int]], reach: Reach) -> pa.Table:
    """Alarms of `alarms.SCHEMA`, in order and with the columns `incident` and `opens_incident`.

    `starts_by_key` has the incidents that an alarm may yet join, and is brought up to date.
    """
    raised = _causes_first(raised)
    times = raised["start"].cast(pa.int64()).to_pylist()
    keys = raised["key"].to_pylist()
    kinds = raised["kind"].to_pylist()

    incidents = []
    is_first = []
    for time, key, kind in zip(times, keys, kinds, strict=True):
        oldest = time - reach.label_delay - reach.patience
        starts = [start for start in starts_by_key.get(key, ()) if start >= oldest]
        joined = _incident_to_join(starts, time, kind, reach)
        if joined is None:
            starts.append(time)
        starts_by_key[key] = starts
        incidents.append(time if joined is None else joined)
        is_first.append(joined is None)

    placed = raised.append_column("incident", pa.array(incidents, raised["start"].type))
    return placed.append_column("opens_incident", pa.array(is_first, pa.bool_()))


def _causes_first(raised: pa.Table) -> pa.Table:
    """In time order, and at one time in the order of `alarms.KINDS`."""
    ranks = pc.index_in(raised["kind"], pa.array(alarms.KINDS))
    ranked = raised.append_column("rank", ranks)
    order = [(name, "ascending") for name in ("start", "key", "rank", "column")]
    return ranked.sort_by(order).drop_columns("rank")


def _incident_to_join(starts: list[int], time: int, kind: str, reach: Reach) -> int | None:
    """The start of an incident that was open at that time, or when the labels' events came."""
    moments = [time]
    if kind in _KINDS_OF_LABELS:
        moments.append(time - reach.label_delay)
    for moment in moments:
        for start in starts:
            if abs(moment - start) <= reach.patience:
                return start
    return None
