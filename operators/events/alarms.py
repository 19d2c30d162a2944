"""Alarms as users see them: a row of alarms/, an entry of summary.json, and a sentence."""

from collections.abc import Mapping
from datetime import datetime
from typing import Any, NamedTuple

import pyarrow as pa

# An alarm as it is raised. incidents.py adds two columns before users see it.
SCHEMA = pa.schema(
    {
        "start": pa.timestamp("us", "UTC"),
        "key": pa.string(),
        "kind": pa.string(),
        "column": pa.string(),
        "observed": pa.float64(),
        "expected": pa.float64(),
        "held": pa.bool_(),  # Whether the guard withheld the labels.
    }
)
MOST_KEPT = 200  # The alarms in a shard's checkpoint, for summary.json and the report.


class _Wording(NamedTuple):
    quantity: str  # What is measured. The name of the column goes in the braces.
    number_format: str


# Causes come before their symptoms, so the first of several alarms says best what happened.
_WORDINGS = {
    "label_rate": _Wording("the rate of {}", ".2%"),
    "label_mean": _Wording("the mean of {}", ",.4g"),
    "label_zeros": _Wording("the share of zeros in {}", ".1%"),
    "label_range": _Wording("the share of {} far outside its range", ".1%"),
    "label_stuck": _Wording("the streak of one value in {}", ",.0f"),
    "event_volume": _Wording("the number of events in a micro-batch", ",.1f"),
    "label_volume": _Wording("the number of labels in a micro-batch", ",.1f"),
    "missing": _Wording("the share of missing values in {}", ".1%"),
    "unseen": _Wording("the share of unseen values in {}", ".1%"),
    "stuck": _Wording("the streak of one value in {}", ",.0f"),
    "loss": _Wording("the loss", ",.4g"),
    # What is expected here is the loss of the predictions that were made in order.
    "published_loss": _Wording("the loss of the published predictions", ",.4g"),
}
KINDS = tuple(_WORDINGS)


def entries(alarms: pa.Table) -> list[dict[str, Any]]:
    """The rows of a table of alarms, as JSON can hold them."""
    return [{name: _as_json(value) for name, value in row.items()} for row in alarms.to_pylist()]


def _as_json(value: Any) -> Any:
    return value.isoformat() if isinstance(value, datetime) else value


def with_incident(entry: dict[str, Any]) -> dict[str, Any]:
    """An entry with all its fields. An older checkpoint has an incident for each alarm."""
    if "incident" in entry:
        return entry
    return entry | {"incident": entry["start"], "opens_incident": True}


def is_entry(entry: Any) -> bool:
    """Whether something that was read from a checkpoint has the form that `entries` gives."""
    if not isinstance(entry, dict) or "start" not in entry:
        return False
    match with_incident(entry):
        case {
            "start": str(),
            "key": str(),
            "kind": str(kind),
            "column": str() | None,
            "observed": float(),
            "expected": float(),
            "held": bool(),
            "incident": str(),
            "opens_incident": bool(),
        }:
            return kind in KINDS
    return False


def subject(alarm: Mapping[str, Any]) -> str:
    """What one of the `entries` measures, in words."""
    return _WORDINGS[alarm["kind"]].quantity.format(alarm["column"])


def sentence(alarm: Mapping[str, Any]) -> str:
    """One of the `entries` in words, without its time."""
    wording = _WORDINGS[alarm["kind"]]
    measured = subject(alarm)
    if alarm["key"]:
        measured += f" for {alarm['key']!r}"
    observed = format(alarm["observed"], wording.number_format)
    expected = format(alarm["expected"], wording.number_format)
    ending = "; these labels are held back" if alarm["held"] else ""
    return f"{measured} is {observed}, where {expected} was expected{ending}"


def order(entry: Mapping[str, Any]) -> tuple[str, ...]:
    """The key by which entries are sorted."""
    return entry["start"], entry["key"], entry["kind"], entry["column"] or ""
