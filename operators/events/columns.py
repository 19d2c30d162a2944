"""Finding a table's columns by the names that a user typed."""

import difflib
import json
from collections.abc import Sequence

import pandas as pd
import pyarrow as pa

from fourier_beam.models.config.flags import flag, plain_name, split_list
from fourier_beam.models.errors import UsageError, nearest
from fourier_beam.operators.events.cells import as_text, is_list
from fourier_beam.operators.events.records import MAX_COLUMNS, MAX_NESTING
from fourier_beam.operators.events.schema import Schema
from fourier_beam.operators.events.times import join_date_and_time, join_fields

# The name by which a first column with no name of its own can be asked for.
INDEX = "index"

ROLES = (
    *("time", "target", "id", "key", "weight", "label_time", "timezone_column", "group"),
    "series",
)
LISTS = ("numeric", "categorical", "text", "keep", "series_columns")


def require_limits(schema: pa.Schema, where: str) -> None:
    """Nested fields count as columns."""
    kinds, columns = schema.types, 0
    for _ in range(MAX_NESTING + 1):
        columns += sum(not kind.num_fields for kind in kinds)
        kinds = [kind.field(i).type for kind in kinds for i in range(kind.num_fields)]
    if kinds or columns > MAX_COLUMNS:
        raise UsageError(
            f"{where} is over the limit of {MAX_COLUMNS:,} columns or {MAX_NESTING} levels; "
            "export fewer"
        )


def flattened(table: pa.Table) -> pa.Table:
    """Nested fields as columns named outer.inner."""
    while any(pa.types.is_struct(field.type) for field in table.schema):
        table = table.flatten()
    return table


def with_plain_types(table: pa.Table) -> pa.Table:
    """pandas stores a Period as a count of its own unit. Here it is the time of its start."""
    for index, field in enumerate(table.schema):
        notes, column = field.metadata or {}, table.column(index)
        if getattr(field.type, "extension_name", "") == "pandas.period":
            unit, column = field.type.freq, column.combine_chunks().storage
        elif notes.get(b"ARROW:extension:name") == b"pandas.period":
            unit = json.loads(notes[b"ARROW:extension:metadata"])["freq"]
        else:
            continue
        periods = pd.PeriodIndex.from_ordinals(column.fill_null(pd.NaT.value).to_numpy(), freq=unit)
        table = table.set_column(index, field.name, pa.array(periods.to_timestamp()))
    return table


class Header:
    """Column names, matched exactly or else regardless of letter case and spacing."""

    def __init__(self, names: Sequence[str]) -> None:
        self.names = list(names)
        self._plain: dict[str, list[int]] = {}
        for index, name in enumerate(self.names):
            self._plain.setdefault(plain_name(name), []).append(index)

    def find(self, name: str) -> int | None:
        found = self._plain.get(plain_name(name), [])
        if not found and name == INDEX:
            return self._unnamed_index()
        if len(found) > 1:
            found = [index for index in found if self.names[index] == name]
            if len(found) != 1:
                raise UsageError(f"more than one column is named {name!r}; rename the others")
        return found[0] if found else None

    def _unnamed_index(self) -> int | None:
        if "__index_level_0__" in self.names:
            return self.names.index("__index_level_0__")
        return 0 if len(self.names) > 1 and not is_named(self.names[0]) else None

    def has(self, name: str) -> bool:
        """Unlike `find`, it does not mind several columns of one name."""
        return plain_name(name) in self._plain or self.find(name) is not None

    def has_twin(self, name: str) -> bool:
        return len(self._plain.get(plain_name(name), ())) > 1

    def parts(self, name: str) -> list[str]:
        """The columns behind a time setting: one, or those of date+hour or year+month+day+hour."""
        if "+" not in name or self.find(name) is not None:
            return [name]
        pair = name.split("+", 1)
        return pair if self.find(pair[1]) is not None else name.split("+")

    def key_parts(self, name: str) -> list[str]:
        """The columns behind --key: one, or those of shop,item."""
        return [name] if self.find(name) is not None else split_list(name) or [name]

    def named(self, spec: Schema) -> list[tuple[str, str]]:
        """(setting, column) for each column that the settings name."""
        pairs = [(role, name) for role in LISTS for name in getattr(spec, role) or ()]
        if spec.takes_all_columns:
            pairs.pop()
        for role in reversed(ROLES):
            if name := getattr(spec, role):
                names = self.parts(name) if role.endswith("time") else [name]
                names = self.key_parts(name) if role in ("key", "series") else names
                pairs[:0] = [(role, part) for part in names]
        return pairs

    def require(self, spec: Schema, where: str, labelled: bool = True, cause: str = "") -> None:
        """`cause` is what the layout of a file suggests, should a column be missing."""
        optional = {"target", "label_time"} if spec.joins or not labelled else set()
        optional |= set() if labelled else {"weight", "id", "group"}
        optional |= {"target"} if spec.aggregate == "count" else set()
        if spec.series_columns:
            is_long = not labelled and self.find(str(spec.series)) is not None
            optional |= {"series_columns"} if is_long else {"target", "series"}
        for role, name in self.named(spec):
            if role not in optional and self.find(name) is None:
                hint = cause or self.hint(name)
                if role == "time" and not cause and self._unnamed_index() is not None:
                    hint = f"its first column has no name, but is --time {INDEX}; else {hint}"
                raise UsageError(f"{flag(role)}: {where} has no column {name!r}; {hint}")

    def hint(self, name: str) -> str:
        """The end of a message about a name that no column has."""
        spelt = {plain_name(own): own for own in self.names if is_named(own)}
        if close := difflib.get_close_matches(plain_name(name), spelt, n=1):
            return f"did you mean {spelt[close[0]]!r}?"
        return nearest(name, spelt.values()) if spelt else "it has no columns"

    def unused(self, spec: Schema) -> list[int]:
        """The columns with no role. Unnamed ones, such as a saved pandas index, do not count."""
        used = {self.find(name) for role, name in self.named(spec) if role not in ("keep", "group")}
        return [i for i, name in enumerate(self.names) if i not in used and is_named(name)]


def wanted_names(spec: Schema) -> set[str]:
    """Every name that a column of these settings may have, before any header is seen."""
    return {name for _, name in Header([]).named(spec)} | {spec.time, spec.key or spec.time}


def is_named(name: str) -> bool:
    placeholder = name.startswith(("Unnamed: ", "__index_level_"))
    return not placeholder and any(character.isalnum() for character in name)


class Columns(Header):
    """A table's columns by name. One that is absent reads as all missing."""

    def __init__(self, table: pa.Table) -> None:
        self.table = flattened(table)
        super().__init__(self.table.column_names)

    def at(self, index: int) -> pa.Array:
        column = self.table.column(index)
        return column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()

    def __getitem__(self, name: str) -> pa.Array:
        index = self.find(name)
        return pa.nulls(self.table.num_rows, pa.string()) if index is None else self.at(index)

    def times(self, name: str, time_format: str | None = None) -> pa.Array:
        parts = [self[part] for part in self.parts(name)]
        if len(parts) > 2:
            return join_fields(parts)
        return parts[0] if len(parts) == 1 else join_date_and_time(parts[0], parts[1], time_format)


def with_kept_text(table: pa.Table, names: Sequence[str]) -> pa.Table:
    """Those of `names` that are single values as text, for columns whose type may yet change."""
    columns = Columns(table)
    table = columns.table
    for index in map(columns.find, names):
        if index is not None and not is_list(columns.at(index)):
            table = table.set_column(index, columns.names[index], as_text(columns.at(index)))
    return table
