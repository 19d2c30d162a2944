"""The fields that the settings name and some elements lack, in words for a warning."""

import difflib

import pyarrow as pa

from fourier_beam.models.config.flags import plain_name
from fourier_beam.operators.events.columns import Header
from fourier_beam.operators.events.schema import Schema

_NO_FEATURE = "the model learns nothing from it"
_RESULTS = {
    "time": "they are rejected",
    "id": "they are rejected",
    "target": "nothing is learned",
    **dict.fromkeys(("numeric", "categorical", "text"), _NO_FEATURE),
}
_SCHEMA = pa.schema(
    {"kind": pa.string(), "elements": pa.int64(), "field": pa.string(), "warning": pa.string()}
)


def absent_fields(spec: Schema, header: Header, elements: int, of_labels: bool) -> pa.Table:
    """A row for each such field. The first row has none, so that the count is always there."""
    named = header.named(spec)
    spoken_for = {plain_name(name) for _, name in named}
    others = {plain_name(name): name for name in header.names}
    others = {plain: name for plain, name in others.items() if plain not in spoken_for}
    warnings: dict[str | None, str | None] = {None: None}
    for role, name in named:
        if not _is_expected(spec, role, of_labels) or header.has(name):
            continue
        close = difflib.get_close_matches(plain_name(name), others, n=1)
        hint = f"; did you mean {others[close[0]]!r}?" if close else ""
        result = _RESULTS.get(role, "it counts as missing")
        warnings[name] = f"the field {name!r} that the spec's {role} names, so {result}{hint}"
    kind = "labels" if of_labels else "events"
    rows = [
        {"kind": kind, "elements": elements, "field": name, "warning": warning}
        for name, warning in warnings.items()
    ]
    return pa.Table.from_pylist(rows, _SCHEMA)


def _is_expected(spec: Schema, role: str, of_labels: bool) -> bool:
    if of_labels:
        return role in ("id", "target")
    if role == "target":
        return not (spec.joins or spec.series_columns or spec.aggregate == "count")
    if role == "label_time":
        return not spec.joins
    return not (role == "series" and spec.series_columns)
