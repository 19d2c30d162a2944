"""Finding a table's columns by the names that a user typed."""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from typing import NamedTuple

import pyarrow as pa

from fourier_beam.models.comma_lists import split_list
from fourier_beam.models.config.feature_names import cross_name
from fourier_beam.models.config.flags import flag
from fourier_beam.models.errors import UsageError, nearest
from fourier_beam.operators.events import tables
from fourier_beam.operators.events.cells import as_text, is_list
from fourier_beam.operators.events.invisible import name_as_seen, similar_name
from fourier_beam.operators.events.plain_types import flattened
from fourier_beam.operators.events.records import MAX_COLUMNS, MAX_NESTING
from fourier_beam.operators.events.schema import Schema
from fourier_beam.operators.events.times import join_date_and_time, join_fields

# The name by which a first column with no name of its own can be asked for.
INDEX = "index"
_PANDAS_INDEX = "__index_level_0__"

# A role is a setting that names columns. These hold one text, and the others a list of names.
_SINGLE_ROLES = (
    "time",
    "target",
    "id",
    "key",
    "weight",
    "label_time",
    "timezone_column",
    "group",
    "baseline",
    "series",
)
_LIST_ROLES = ("numeric", "categorical", "text", "keep", "series_columns")
_OUTPUT_ROLES = ("keep", "group", "baseline")  # Only the metrics and the predictions read these.
_FURTHER_ROLES = (*_OUTPUT_ROLES, "cross")  # A column with only these is still free for another.


class NamedColumn(NamedTuple):
    role: str
    name: str


def require_limits(schema: pa.Schema, where: str) -> None:
    """Refuse a table that is too wide or too deeply nested. Nested fields count as columns."""
    column_count = 0
    types_at_level = schema.types
    for _ in range(MAX_NESTING + 1):
        inner_types = []
        for kind in types_at_level:
            if kind.num_fields:
                inner_types += [kind.field(i).type for i in range(kind.num_fields)]
            else:
                column_count += 1
        types_at_level = inner_types
    if types_at_level or column_count > MAX_COLUMNS:
        raise UsageError(
            f"{where} is over the limit of {MAX_COLUMNS:,} columns or {MAX_NESTING} levels; "
            "export fewer"
        )


class Header:
    """Column names, matched exactly or else regardless of letter case and spacing."""

    def __init__(self, names: Sequence[str]) -> None:
        self.names = list(names)
        self._indices_by_plain_name: dict[str, list[int]] = {}
        for index, name in enumerate(self.names):
            self._indices_by_plain_name.setdefault(name_as_seen(name), []).append(index)

    def find(self, name: str) -> int | None:
        """The index of a column, or None. Raises UsageError if several columns fit equally."""
        candidates = self._indices_by_plain_name.get(name_as_seen(name))
        if not candidates:
            return self._unnamed_index() if name == INDEX else None
        if len(candidates) > 1:
            candidates = [index for index in candidates if self.names[index] == name]
            if len(candidates) != 1:
                raise UsageError(f"more than one column is named {name!r}; rename the others")
        return candidates[0]

    def _unnamed_index(self) -> int | None:
        """The column in which pandas has saved an index that has no name."""
        if _PANDAS_INDEX in self.names:
            return self.names.index(_PANDAS_INDEX)
        if len(self.names) > 1 and not is_named(self.names[0]):
            return 0
        return None

    def has(self, name: str) -> bool:
        """Whether any column fits. Unlike `find`, it accepts several columns of one name."""
        return name_as_seen(name) in self._indices_by_plain_name or self.find(name) is not None

    def has_twin(self, name: str) -> bool:
        """Whether several columns have this name, letter case and spacing aside."""
        return len(self._indices_by_plain_name.get(name_as_seen(name), ())) > 1

    def parts(self, name: str) -> list[str]:
        """The columns behind a time setting: one, or those of date+hour or year+month+day+hour."""
        if "+" not in name or self.find(name) is not None:
            return [name]
        # The second name may have a plus of its own, as in date+hour (UTC+1).
        date, clock = name.split("+", 1)
        if self.find(clock) is not None:
            return [date, clock]
        return name.split("+")

    def key_parts(self, name: str) -> list[str]:
        """The columns behind --key: one, or those of shop,item."""
        if self.find(name) is not None:
            return [name]
        return split_list(name) or [name]

    def named(self, spec: Schema) -> list[NamedColumn]:
        """Each column that the settings name, whether or not the header has it."""
        named: list[NamedColumn] = []
        for role in _SINGLE_ROLES:
            if setting := getattr(spec, role):
                named += [NamedColumn(role, name) for name in self._names_in(role, setting)]
        for role in _LIST_ROLES:
            if role == "series_columns" and spec.takes_all_columns:
                continue
            named += [NamedColumn(role, name) for name in getattr(spec, role) or ()]
        return named + [NamedColumn("cross", name) for name in spec.crossed_columns]

    def _names_in(self, role: str, setting: str) -> list[str]:
        if role in ("time", "label_time"):
            return self.parts(setting)
        if role in ("key", "series"):
            return self.key_parts(setting)
        return [setting]

    def require(self, spec: Schema, where: str, labelled: bool = True, cause: str = "") -> None:
        """Raise UsageError if a column that is needed is missing.

        Rows that are only scored are not `labelled`. `cause` is the explanation that the look of a
        file suggests, and replaces the usual hint.
        """
        optional = self._optional_roles(spec, labelled)
        for role, name in self.named(spec):
            if role in optional or self.find(name) is not None:
                continue
            hint = cause or self.hint(name)
            if role == "time" and not cause and self._unnamed_index() is not None:
                hint = f"its first column has no name, but is --time {INDEX}; else {hint}"
            if role == "cross" and not cause:
                hint = self._colon_hint(name) or hint
            raise UsageError(f"{flag(role)}: {where} has no column {name!r}; {hint}")

    def _colon_hint(self, name: str) -> str | None:
        """For a name that --cross may have cut out of a column's own."""
        for column in self.names:
            if ":" in column and name_as_seen(name) in map(name_as_seen, column.split(":")):
                return f"write the column {column!r} as '{cross_name([column])}'"
        return None

    def _optional_roles(self, spec: Schema, labelled: bool) -> set[str]:
        optional = set()
        if spec.joins or not labelled:
            optional |= {"target", "label_time"}
        if not labelled:
            optional |= {"weight", "id", "group", "baseline"}
        if spec.aggregate == "count":
            optional.add("target")
        if spec.series_columns:
            # Rows to score may have a row for each series in place of a column for each.
            is_long = not labelled and self.find(str(spec.series)) is not None
            optional |= {"series_columns"} if is_long else {"target", "series"}
        return optional

    def hint(self, name: str) -> str:
        """The end of a message about a name that no column has."""
        spellings = {name_as_seen(column): column for column in self.names if is_named(column)}
        if not spellings:
            return "it has no columns"
        if nested := self.nested(name):
            return f"did you mean {nested!r}?"
        if similar := similar_name(name, spellings.values()):
            return f"did you mean {similar!r}?"
        return nearest(name, spellings.values())

    def nested(self, name: str) -> str | None:
        """A column such as after.ts, which has this name inside a wrapper."""
        wrapper = self.wrapper([name])
        return None if wrapper is None else f"{wrapper}.{name}"

    def wrapper(self, names: Collection[str]) -> str | None:
        """The nested record that has the most of these names, if any has one."""
        plain_names = {name_as_seen(name) for name in names}
        counts: Counter[str] = Counter()
        for column in self.names:
            for dot in re.finditer(r"\.", column):
                if name_as_seen(column[dot.end() :]) in plain_names:
                    counts[column[: dot.start()]] += 1
        if not counts:
            return None
        best = max(counts, key=counts.__getitem__)
        # Change capture gives each row `before` its change and `after` it.
        return re.sub(r"\bbefore$", "after", best)

    def unused(self, spec: Schema) -> list[int]:
        """The columns that have a name, and no role but those of _FURTHER_ROLES."""
        used = {self.find(name) for role, name in self.named(spec) if role not in _FURTHER_ROLES}
        return [i for i, name in enumerate(self.names) if i not in used and is_named(name)]


def wanted_names(spec: Schema) -> set[str]:
    """Every name that a column of these settings may have, before any header is seen."""
    names = {name for _, name in Header([]).named(spec)}
    # One column may be named date+hour or shop,item in full.
    names.update(name for name in (spec.time, spec.label_time, spec.key, spec.series) if name)
    return names


def is_named(name: str) -> bool:
    """False for an empty name, and for those that pandas gives to a column that has none."""
    is_placeholder = name.startswith(("Unnamed: ", "__index_level_"))
    return not is_placeholder and any(character.isalnum() for character in name)


class Columns(Header):
    """A table's columns by name. A column that is absent reads as all missing."""

    def __init__(self, table: pa.Table) -> None:
        self.table = flattened(table)
        super().__init__(self.table.column_names)

    def at(self, index: int) -> pa.Array:
        return tables.as_array(self.table.column(index))

    def __getitem__(self, name: str) -> pa.Array:
        index = self.find(name)
        if index is None:
            return pa.nulls(self.table.num_rows, pa.string())
        return self.at(index)

    def times(self, name: str, time_format: str | None = None) -> pa.Array:
        """The column of a time setting. The columns of date+hour are joined into one."""
        parts = [self[part] for part in self.parts(name)]
        if len(parts) == 1:
            return parts[0]
        if len(parts) == 2:
            date, clock = parts
            return join_date_and_time(date, clock, time_format)
        return join_fields(parts)


def with_kept_text(table: pa.Table, names: Sequence[str]) -> pa.Table:
    """The table with these columns as text, since their type may change from one call to the next.

    A column of lists stays as it is.
    """
    columns = Columns(table)
    table = columns.table
    for name in names:
        index = columns.find(name)
        if index is None:
            continue
        column = columns.at(index)
        if not is_list(column):
            table = table.set_column(index, columns.names[index], as_text(column))
    return table
