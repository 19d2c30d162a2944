"""Alarms as users see them: a row of alarms/, an entry of summary.json, and a sentence."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import pyarrow as pa

from fourier_beam.models.errors import log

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
_MOST_LOGGED = 10  # Of the alarms that are raised at once.


class _Wording(NamedTuple):
    quantity: str  # What is measured. The name of the column goes in the braces.
    number_format: str


_WORDINGS = {
    "label_rate": _Wording("the rate of {}", ".2%"),
    "label_mean": _Wording("the mean of {}", ",.4g"),
    "label_zeros": _Wording("the share of zeros in {}", ".1%"),
    "label_range": _Wording("the share of {} far outside its range", ".1%"),
    "event_volume": _Wording("the number of events in a micro-batch", ",.1f"),
    "label_volume": _Wording("the number of labels in a micro-batch", ",.1f"),
    "missing": _Wording("the share of missing values in {}", ".1%"),
    "unseen": _Wording("the share of unseen values in {}", ".1%"),
    "loss": _Wording("the loss", ",.4g"),
}
KINDS = tuple(_WORDINGS)


def entries(alarms: pa.Table) -> list[dict[str, Any]]:
    """The rows of a table of alarms, as JSON can hold them."""
    return [row | {"start": row["start"].isoformat()} for row in alarms.to_pylist()]


def is_entry(entry: Any) -> bool:
    """Whether something that was read from a checkpoint has the form that `entries` gives."""
    match entry:
        case {
            "start": str(),
            "key": str(),
            "kind": str(kind),
            "column": str() | None,
            "observed": float(),
            "expected": float(),
            "held": bool(),
        }:
            return kind in KINDS
    return False


def sentence(alarm: Mapping[str, Any]) -> str:
    """One of the `entries` in words, without its time."""
    wording = _WORDINGS[alarm["kind"]]
    subject = wording.quantity.format(alarm["column"])
    if alarm["key"]:
        subject += f" for {alarm['key']!r}"
    observed = format(alarm["observed"], wording.number_format)
    expected = format(alarm["expected"], wording.number_format)
    ending = "; these labels are held back" if alarm["held"] else ""
    return f"{subject} is {observed}, where {expected} was expected{ending}"


def order(entry: Mapping[str, Any]) -> tuple[str, ...]:
    """The key by which entries are sorted."""
    return entry["start"], entry["key"], entry["kind"], entry["column"] or ""


def write_to_log(alarms: pa.Table) -> None:
    for entry in entries(alarms[:_MOST_LOGGED]):
        to_the_second = entry["start"][: len("2024-01-01T00:00:00")]
        log.warning("alarm at %sZ: %s", to_the_second, sentence(entry))
    if len(alarms) > _MOST_LOGGED:
        log.warning("and %d more alarms, which are in alarms/", len(alarms) - _MOST_LOGGED)
