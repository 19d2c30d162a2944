"""The fields that a model takes, and how those of some rows differ from them."""

from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from itertools import chain
from types import NoneType
from typing import Any, NamedTuple

from fourier_beam.operators.events import records
from fourier_beam.operators.events.columns import Header, wanted_names
from fourier_beam.operators.events.invisible import name_as_seen
from fourier_beam.operators.spec import Spec

# By role, the kind of each field that is no feature, but that a prediction reads or copies.
_KINDS = {
    "time": "time",
    "timezone_column": "timezone",
    "key": "key",
    "series": "series",
    "id": "id",
    "keep": "keep",
}
_MOST_SPELLINGS = 10_000  # That are remembered.
_LONGEST_SPELLING = 1000
_MOST_NAMED = 10  # In one message.

_Record = Mapping[Any, Any]


def described_fields(spec: Spec) -> list[dict[str, Any]]:
    """The name and the kind of each field, and the length of each vector."""
    kinds = dict(spec.feature_kinds)
    for role, name in Header([]).named(spec):
        if role in _KINDS:
            kinds.setdefault(name, _KINDS[role])
    fields: list[dict[str, Any]] = []
    for name, kind in kinds.items():
        fields.append({"name": name, "kind": kind})
        if name in spec.vectors:
            fields[-1]["length"] = spec.vectors[name]
    return fields


def feature_changes(before: Spec, after: Spec) -> str:
    """The end of a sentence about the newer model. It is empty if they have the same features."""
    old = _feature_titles(before)
    new = _feature_titles(after)
    added = [title for title in new if title not in old]
    dropped = [title for title in old if title not in new]
    changes = []
    if added:
        changes.append(f"adds {listed(added)}")
    if dropped:
        changes.append(f"drops {listed(dropped)}")
    return " and ".join(changes)


def _feature_titles(spec: Spec) -> list[str]:
    titles = []
    for name, kind in spec.feature_kinds.items():
        length = f" of {spec.vectors[name]}" if name in spec.vectors else ""
        titles.append(f"{name!r} ({kind}{length})")
    return titles + [f"{name!r} (cross)" for name in spec.crosses]


def listed(titles: Sequence[str]) -> str:
    """The first few, and how many more there are."""
    shown = ", ".join(titles[:_MOST_NAMED])
    if len(titles) <= _MOST_NAMED:
        return shown
    return f"{shown} and {len(titles) - _MOST_NAMED:,} more"


class Findings(NamedTuple):
    """Of some rows, each with the fields of their context."""

    missing: dict[str, int]  # By feature, the rows in which it is absent or null.
    unknown: dict[str, int]  # By name, the rows that have this field, which no setting names.
    featureless: list[int]  # The places of the rows that have fields, but none of the features.


class _Names(NamedTuple):
    """Of some flat records. A feature is spelt as in the settings."""

    features: dict[str, int]  # By feature, the records that name it.
    nulls: dict[str, int]  # By feature, those of them in which it is null.
    unknown: dict[str, int]


_NO_NAMES = _Names(features={}, nulls={}, unknown={})


class FieldCheck:
    """Compares the names in rows with a model's, as the parser matches them. Threads may share it.

    A model takes an absent feature for a missing value and ignores a field that it does not know.
    So a misspelt name gives a wrong prediction and no error, and only this check shows it.
    """

    def __init__(self, spec: Spec) -> None:
        self.features = spec.features
        self.known = sorted(wanted_names(spec))
        self._is_feature = frozenset(self.features).__contains__
        self._by_plain_name = {name_as_seen(name): name for name in (*self.known, *self.features)}
        self._meanings: dict[Any, str | None] = {}  # By spelling, the known field, if any.
        features = listed([repr(name) for name in self.features])
        self.warning = f"none of its fields is a feature of the model, which has {features}"

    def of(self, rows: Sequence[Any], context: _Record | None = None) -> Findings:
        """A row that is no record is passed over, since it gets a reason when it is scored."""
        by_place = _flat_records(rows)
        row_count = len(by_place)
        own = self._names_in(list(by_place.values()))
        shared = _NO_NAMES
        if context and row_count:
            shared = self._names_in(list(_flat_records([context]).values()))

        missing = dict(own.nulls)
        for feature in self.features:
            absent_count = row_count - own.features.get(feature, 0)
            if absent_count > 0 and (feature not in shared.features or feature in shared.nulls):
                missing[feature] = missing.get(feature, 0) + absent_count

        featureless = []
        all_have_one = shared.features or row_count in own.features.values()
        if self.features and not all_have_one:
            featureless = [
                place
                for place, record in by_place.items()
                if (record or context) and not any(map(self._names_a_feature, record))
            ]
        unknown = own.unknown | dict.fromkeys(shared.unknown, row_count)
        return Findings(missing=missing, unknown=unknown, featureless=featureless)

    def _names_in(self, flat: list[_Record]) -> _Names:
        names = _Names(features={}, nulls={}, unknown={})
        for spelling, count in Counter(chain.from_iterable(flat)).items():
            field = self._meaning(spelling)
            if field is None:
                names.unknown[str(spelling)] = count
            elif self._is_feature(field):
                names.features[field] = names.features.get(field, 0) + count
        if NoneType in _value_types(flat):
            nulls = (name for record in flat for name, value in record.items() if value is None)
            for field in filter(self._is_feature, map(self._meaning, nulls)):
                names.nulls[str(field)] = names.nulls.get(str(field), 0) + 1
        return names

    def _names_a_feature(self, spelling: Any) -> bool:
        return self._is_feature(self._meaning(spelling))

    def _meaning(self, spelling: Any) -> str | None:
        if spelling in self._meanings:
            return self._meanings[spelling]
        if len(str(spelling)) > _LONGEST_SPELLING:
            return None
        field = self._by_plain_name.get(name_as_seen(str(spelling)))
        if len(self._meanings) < _MOST_SPELLINGS:
            self._meanings[spelling] = field
        return field


def _value_types(rows: Sequence[_Record]) -> set[type]:
    return set(map(type, chain.from_iterable([row.values() for row in rows])))


def _flat_records(rows: Sequence[Any]) -> dict[int, _Record]:
    """By place, with nested fields under names of the form outer.inner."""
    if set(map(type, rows)) == {dict} and dict not in _value_types(rows):
        return dict(enumerate(rows))
    by_place = {}
    for place, row in enumerate(rows):
        if isinstance(row, Mapping):
            with suppress(ValueError):
                by_place[place] = records.flat_record(row)
    return by_place
