"""The fields that a job reads, among all that its rows of JSON or dicts may have.

Rows are gathered into tables by chance, as they come. So nothing that a row gives may depend on
how its neighbours spell a field, and no row may pay for the fields that its neighbours have.
"""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import pyarrow as pa

from fourier_beam.operators.events import rare_fields, records
from fourier_beam.operators.events.columns import Header, wanted_names
from fourier_beam.operators.events.invisible import name_as_seen
from fourier_beam.operators.events.labels import TIME_FIELD
from fourier_beam.operators.events.schema import Schema

_LONGEST_NAME = 1000  # A longer name is taken for no other spelling, and is not remembered.
_ROLES_BESIDE_THE_MODEL = frozenset(
    ("target", "id", "weight", "label_time", "group", "keep", "baseline", "series_columns")
)


def wanted_by(spec: Schema) -> "WantedFields":
    """Of events and of label records."""
    return WantedFields(wanted_names(spec) | {TIME_FIELD}, only_numeric(spec))


def needed_to_predict(spec: Schema) -> "WantedFields":
    """Only the fields on which a prediction's value depends."""
    names = {name for role, name in Header([]).named(spec) if role not in _ROLES_BESIDE_THE_MODEL}
    # One field may be named date+hour or shop,item in full.
    names.update(name for name in (spec.time, spec.key, spec.series) if name)
    return WantedFields(names, only_numeric(spec))


def only_numeric(spec: Schema) -> frozenset[str]:
    """The columns of --numeric that have no other role, as `records.table_of` takes them."""
    numeric = set(map(name_as_seen, spec.numeric or ()))
    others = {name_as_seen(name) for role, name in Header([]).named(spec) if role != "numeric"}
    return frozenset(numeric - others)


class WantedFields:
    """Made from the names in the settings. It takes flat records, and threads may share it."""

    def __init__(self, names: Collection[str], numeric: Collection[str] = ()) -> None:
        self.names = sorted(names)
        self.numeric = numeric  # Those of `only_numeric`.
        self._by_plain_name = {name_as_seen(name): name for name in self.names}
        # Names that have been met and are no other spelling of a wanted one.
        self._settled: set[Any] = set(names)

    def is_spelt_as_wanted(self, record: Mapping[Any, Any]) -> bool:
        """A quick test. It is false too for a name that `respelt` has yet to meet."""
        return record.keys() <= self._settled

    def respelt(self, record: Mapping[Any, Any]) -> Mapping[Any, Any]:
        """The record with each wanted field under the settings' spelling. An exact name wins.

        Raises ValueError, with a reason that is fit for rejected/, if two fields fit equally.
        """
        if self.is_spelt_as_wanted(record):
            return record
        respelt = {}
        for name, value in record.items():
            spelling = self._wanted_spelling(name)
            if spelling is None or spelling in record:
                respelt[name] = value
            elif spelling in respelt:
                raise ValueError(f"more than one field is named {spelling!r}; rename the others")
            else:
                respelt[spelling] = value
        return respelt

    def narrowed(self, record: Mapping[Any, Any]) -> dict[str, Any]:
        """As `respelt`, but without the fields that are not wanted."""
        record = self.respelt(record)
        return {name: record[name] for name in self.names if name in record}

    def table_of(self, respelt: Sequence[Mapping[Any, Any]]) -> pa.Table:
        """Loses no field, but where there would be many empty columns, rare ones share one."""
        if not records.is_sparse(respelt):
            return records.table_of(respelt, self.numeric)
        counts = Counter(name for record in respelt for name in record)
        common = {
            name for name, count in counts.items() if not records.is_rare(count, len(respelt))
        }
        return rare_fields.table_of(respelt, common.union(self.names), self.numeric)

    def _wanted_spelling(self, name: Any) -> str | None:
        if name in self._settled or len(str(name)) > _LONGEST_NAME:
            return None
        spelling = self._by_plain_name.get(name_as_seen(str(name)))
        if spelling is None and len(self._settled) < records.MAX_COLUMNS:
            self._settled.add(name)
        return spelling
