"""Warnings about fields that the settings name and that some elements of a PCollection lack."""

import difflib

import pyarrow as pa

from fourier_beam.models.config.flags import plain_name
from fourier_beam.operators.events.columns import Header
from fourier_beam.operators.events.schema import Schema

# By role, what follows from the absence of a field.
_CONSEQUENCES = {
    "time": "they are rejected",
    "id": "they are rejected",
    "target": "nothing is learned",
    "numeric": "the model learns nothing from it",
    "categorical": "the model learns nothing from it",
    "text": "the model learns nothing from it",
}
_SCHEMA = pa.schema(
    {"kind": pa.string(), "elements": pa.int64(), "field": pa.string(), "warning": pa.string()}
)


def absent_fields(spec: Schema, header: Header, elements: int, of_labels: bool) -> pa.Table:
    """A row for each absent field, with the end of a warning.

    The first row names no field. It carries the number of elements even if nothing is absent.
    """
    kind = "labels" if of_labels else "events"
    rows = [{"kind": kind, "elements": elements, "field": None, "warning": None}]
    for name, warning in _warnings_by_field(spec, header, of_labels).items():
        rows.append({"kind": kind, "elements": elements, "field": name, "warning": warning})
    return pa.Table.from_pylist(rows, _SCHEMA)


def _warnings_by_field(spec: Schema, header: Header, of_labels: bool) -> dict[str, str]:
    named = header.named(spec)
    with_role = {plain_name(name) for _, name in named}
    without_role = {
        plain_name(name): name for name in header.names if plain_name(name) not in with_role
    }
    warnings = {}
    for role, name in named:
        if not _is_expected(spec, role, of_labels) or header.has(name):
            continue
        similar = difflib.get_close_matches(plain_name(name), without_role, n=1)
        hint = f"; did you mean {without_role[similar[0]]!r}?" if similar else ""
        consequence = _CONSEQUENCES.get(role, "it counts as missing")
        warnings[name] = f"the field {name!r} that the spec's {role} names, so {consequence}{hint}"
    return warnings


def _is_expected(spec: Schema, role: str, of_labels: bool) -> bool:
    """Whether an element should have the field of this role."""
    if of_labels:
        return role in ("id", "target")
    if role == "target":
        return not (spec.joins or spec.series_columns or spec.aggregate == "count")
    if role == "label_time":
        return not spec.joins
    if role == "series":
        return not spec.series_columns
    return True
