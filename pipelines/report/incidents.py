"""The alarms of summary.json, gathered by incident."""

from collections import defaultdict
from typing import Any, NamedTuple

from fourier_beam.operators.events import alarms

_MOST_OTHERS_NAMED = 5


class Incident(NamedTuple):
    start: str  # In ISO 8601.
    text: str


def incidents_of(summary: dict[str, Any]) -> list[Incident]:
    """Oldest first."""
    entries_by_incident = defaultdict(list)
    for entry in summary["alarms"]:
        entries_by_incident[entry["incident"], entry["key"]].append(entry)
    return [
        Incident(start, _text(entries))
        for (start, _), entries in sorted(entries_by_incident.items())
    ]


def _text(entries: list[dict[str, Any]]) -> str:
    first, *others = sorted(entries, key=lambda entry: not entry["opens_incident"])
    _, *subjects = dict.fromkeys(map(alarms.subject, [first, *others]))
    if not subjects:
        return alarms.sentence(first)
    named = ", ".join(subjects[:_MOST_OTHERS_NAMED])
    if len(subjects) > _MOST_OTHERS_NAMED:
        named += f" and {len(subjects) - _MOST_OTHERS_NAMED} more"
    return f"{alarms.sentence(first)}. Also unusual: {named}"
