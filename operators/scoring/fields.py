"""The fields that a model takes, and how those of some rows differ from them."""

import functools
import gc
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from itertools import chain
from typing import Any, NamedTuple

from fourier_beam.operators.events import records
from fourier_beam.operators.events.columns import Header, wanted_names
from fourier_beam.operators.events.invisible import name_as_seen, similar_name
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
_READ = ("time", "timezone_column", "key", "series")  # The roles that change a prediction.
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
    """Of some flat records. A known field is spelt as in the settings."""

    known: dict[str, int]  # By field, the records that name it.
    nulls: dict[str, int]  # By feature, those of them in which it is null.
    unknown: dict[str, int]


class _Flat(NamedTuple):
    """Rows with their nested fields under names of the form outer.inner."""

    records: Sequence[_Record]
    places: Sequence[int]  # Among the rows, of which some may have been no record.


_NO_NAMES = _Names(known={}, nulls={}, unknown={})


class FieldCheck:
    """Compares the names in rows with a model's, as the parser matches them. Threads may share it.

    A model takes an absent feature for a missing value and ignores a field that it does not know.
    So a misspelt name gives a wrong prediction and no error, and only this check shows it.

    Every request pays for it, so it works on all the rows at once where they are alike.
    """

    def __init__(self, spec: Spec) -> None:
        self._features = spec.features
        self._feature_set = frozenset(spec.features)
        # Two settings may spell one column in two ways. The feature's spelling is then taken.
        names = (*sorted(wanted_names(spec)), *spec.features)
        self._by_plain_name = {name_as_seen(name): name for name in names}
        self.known = frozenset(self._by_plain_name.values())
        roles = Header([]).named(spec)
        self._time_and_keys = {self._plain_match(name) for role, name in roles if role in _READ}
        self._meanings: dict[Any, str | None] = {}  # By spelling, the known field, if any.
        features = listed([repr(name) for name in spec.features])
        self.warning = f"none of its fields is a feature of the model, which has {features}"

    def of(self, rows: Sequence[Any], context: _Record | None = None) -> Findings:
        """A row that is no record is passed over, since it gets a reason when it is scored."""
        flat = _flattened(rows)
        row_count = len(flat.records)
        own = self._names_in(flat)
        shared = self._names_in(_flattened([context])) if context and row_count else _NO_NAMES
        absent = self._absent_counts(own, row_count)

        missing = own.nulls
        for feature, count in absent.items():
            if feature not in shared.known or feature in shared.nulls:
                missing[feature] = missing.get(feature, 0) + count

        featureless = []
        all_name_a_feature = len(absent) < len(self._features)
        if self._features and not all_name_a_feature:
            shares_a_feature = not self._feature_set.isdisjoint(shared.known)
            for place, record in zip(flat.places, flat.records, strict=True):
                if (record or context) and self._is_featureless(record, shares_a_feature):
                    featureless.append(place)
        unknown = own.unknown | dict.fromkeys(shared.unknown, row_count)
        return Findings(missing=missing, unknown=unknown, featureless=featureless)

    def likely_mistake(self, row: Any, context: _Record | None) -> str | None:
        """For a caller with no metrics to count in: what seems misspelt in one row, if anything."""
        findings = self.of([row], context)
        for unknown in findings.unknown:
            if feature := _similar_name(unknown[:_LONGEST_SPELLING], tuple(findings.missing)):
                return f"the model ignores the unknown field {unknown!r}; did you mean {feature!r}?"
        return f"a candidate cannot be told apart: {self.warning}" if findings.featureless else None

    def _is_featureless(self, record: _Record, shares_a_feature: bool) -> bool:
        """Beside a context with features, a row may have only a time or a key of its own."""
        meanings = set(map(self._meaning, record))
        if not self._feature_set.isdisjoint(meanings):
            return False
        if None in meanings or not shares_a_feature:
            return True
        return bool(meanings) and self._time_and_keys.isdisjoint(meanings)

    def _absent_counts(self, names: _Names, row_count: int) -> dict[str, int]:
        """By feature, the rows that do not name it, if there are any."""
        named = names.known
        if row_count == 1 and named.keys() >= self._feature_set:
            return {}
        return {
            feature: row_count - named.get(feature, 0)
            for feature in self._features
            if named.get(feature, 0) < row_count
        }

    def _names_in(self, flat: _Flat) -> _Names:
        counts = _name_counts(flat.records)
        unknown = {}
        if not self.known.issuperset(counts):
            for spelling in [name for name in counts if name not in self.known]:
                count = counts.pop(spelling)
                field = self._meaning(spelling)
                if field is None:
                    unknown[str(spelling)] = count
                else:
                    counts[field] = counts.get(field, 0) + count
        return _Names(known=counts, nulls=self._null_counts(flat.records), unknown=unknown)

    def _null_counts(self, flat_records: Sequence[_Record]) -> dict[str, int]:
        nulls = [name for record in flat_records for name, value in record.items() if value is None]
        counts: dict[str, int] = {}
        for spelling in nulls:
            field = self._meaning(spelling)
            if field is not None and field in self._feature_set:
                counts[field] = counts.get(field, 0) + 1
        return counts

    def _plain_match(self, name: str) -> str | None:
        return self._by_plain_name.get(name_as_seen(name))

    def _meaning(self, spelling: Any) -> str | None:
        if spelling in self._meanings:
            return self._meanings[spelling]
        if len(str(spelling)) > _LONGEST_SPELLING:
            return None
        field = self._plain_match(str(spelling))
        if len(self._meanings) < _MOST_SPELLINGS:
            self._meanings[spelling] = field
        return field


@functools.lru_cache(maxsize=1000)
def _similar_name(spelling: str, names: tuple[str, ...]) -> str | None:
    """Cached, since the same unknown field comes with every call."""
    return similar_name(spelling, names)


def _name_counts(flat_records: Sequence[_Record]) -> dict[Any, int]:
    """By name, the records that have it. Most often, all have the same names."""
    if len(flat_records) == 1:
        return dict.fromkeys(flat_records[0], 1)
    names: set[Any] = set().union(*flat_records)
    if sum(map(len, flat_records)) == len(names) * len(flat_records):
        return dict.fromkeys(names, len(flat_records))
    return Counter(chain.from_iterable(flat_records))


def _flattened(rows: Sequence[Any]) -> _Flat:
    if set(map(type, rows)) == {dict} and not _has_nested_fields(rows):
        return _Flat(records=rows, places=range(len(rows)))
    return _flattened_one_by_one(rows)


def _has_nested_fields(rows: Sequence[dict[Any, Any]]) -> bool:
    """Python's collector tracks every dict that holds a container, so the others need no look."""
    values = chain.from_iterable(map(dict.values, filter(gc.is_tracked, rows)))
    return dict in set(map(type, values))


def _flattened_one_by_one(rows: Sequence[Any]) -> _Flat:
    by_place = {}
    for place, row in enumerate(rows):
        if isinstance(row, Mapping):
            with suppress(ValueError):
                by_place[place] = records.flat_record(row)
    return _Flat(records=list(by_place.values()), places=list(by_place))
