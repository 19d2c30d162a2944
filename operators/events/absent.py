"""Warnings about fields that the settings name and that some elements or messages lack."""

import pyarrow as pa

from fourier_beam.models.config.flags import flag
from fourier_beam.operators.events.columns import Header, NamedColumn
from fourier_beam.operators.events.invisible import name_as_seen, similar_name
from fourier_beam.operators.events.schema import Schema

_REJECTED = "they are rejected"
# By role, what follows from the absence of a field.
_CONSEQUENCES = {
    "time": _REJECTED,
    "id": _REJECTED,
    "target": "nothing is learned",
    "numeric": "the model learns nothing from it",
    "categorical": "the model learns nothing from it",
    "text": "the model learns nothing from it",
    "cross": "the model learns nothing from it",
}
_SCHEMA = pa.schema(
    {"kind": pa.string(), "elements": pa.int64(), "field": pa.string(), "warning": pa.string()}
)


def absent_fields(
    spec: Schema,
    header: Header,
    elements: int,
    of_labels: bool,
    *,
    is_rejected: bool = False,
    by_flags: bool = False,
) -> pa.Table:
    """A row for each absent field, with the end of a warning.

    The first row names no field. It carries the number of elements even if nothing is absent.
    `is_rejected` says that the elements are, whichever field they lack. `by_flags` says that the
    user gave flags, and no Spec.
    """
    kind = "labels" if of_labels else "events"
    rows = [{"kind": kind, "elements": elements, "field": None, "warning": None}]
    named = header.named(spec)
    for role, name in named:
        if role == "cross" and any(row["field"] == name for row in rows):
            continue  # It is a feature by itself too.
        if header.has(name) or not _is_expected(spec, role, of_labels):
            continue
        setting = flag(role) if by_flags else f"the spec's {role}"
        consequence = _REJECTED if is_rejected else _CONSEQUENCES.get(role, "it counts as missing")
        warning = f"the field {name!r} that {setting} names, so {consequence}"
        if likely := header.nested(name) or _similar(name, header, named):
            warning += f"; did you mean {likely!r}?"
        rows.append({"kind": kind, "elements": elements, "field": name, "warning": warning})
    return pa.Table.from_pylist(rows, _SCHEMA)


def _similar(name: str, header: Header, named: list[NamedColumn]) -> str | None:
    """A field that has no role, and nearly this name."""
    with_role = {name_as_seen(column.name) for column in named}
    without_role = [field for field in header.names if name_as_seen(field) not in with_role]
    return similar_name(name, without_role)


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
