"""Dicts of ordinary values, read without making a table of them.

One call of Arrow costs more than reading a whole row in Python, so a request is answered sooner
this way. A few rows are read one by one. More are read by column, and then the fields that they
share are read once.

Whatever is not plain raises NotPlainError, and the caller then gives the rows to `Parser`. So this
code never has to word a fault, but must never differ from `Parser`.
"""

import functools
import math
from collections.abc import Sequence
from types import NoneType
from typing import Any, NamedTuple

import numpy as np

from fourier_beam.models.features.batch import Features
from fourier_beam.operators.events import records
from fourier_beam.operators.events.hashing import hash_text
from fourier_beam.operators.events.plain_cells import NotPlainError, id_of, key_of
from fourier_beam.operators.events.plain_columns import ColumnTokenizer
from fourier_beam.operators.events.plain_fields import FieldFinder, Fields
from fourier_beam.operators.events.plain_ids import StandInIds, unused_sums
from fourier_beam.operators.events.plain_numbers import NumberReader
from fourier_beam.operators.events.plain_table import FewRows, PlainTable
from fourier_beam.operators.events.plain_times import TimeReader
from fourier_beam.operators.events.plain_tokens import tokens_of_few
from fourier_beam.operators.events.schema import Schema

_INT64_LIMIT = 2**63
_key_hash = functools.lru_cache(65_536)(hash_text)


class PlainEvents(NamedTuple):
    """What a model needs of each row, and where the rest is to be found."""

    # Every slot is zero. In a job with --weight, `numeric` has the weight as one more column.
    features: Features
    keys: list[str]
    key_hashes: list[int]
    times: np.ndarray  # In real time.
    table: PlainTable
    fields: Fields


class Shown(NamedTuple):
    """What predictions/ shows of each row, beside its time and its key."""

    ids: list[Any]
    labels: list[Any]  # A number, the name of a class, or None.
    kept: dict[str, list[Any]]  # By the name in --keep.


class PlainRows:
    """Gives what `Parser` would when it scores, or raises NotPlainError. Threads may share it."""

    def __init__(self, spec: Schema, earliest: int) -> None:
        """A time before the `earliest` is not plain."""
        self._spec = spec
        self._find_fields = functools.lru_cache(64)(FieldFinder(spec).find)
        self._times = TimeReader(spec, earliest)
        self._numbers = NumberReader(spec.missing)
        self._tokenizer = ColumnTokenizer(spec)
        self._stand_in_ids = StandInIds(spec)
        self._settings_are_plain = not (
            spec.timezone_column
            or spec.job_kind.has_series
            or spec.float_keys
            or "production" in spec.trained_models
        )

    def read(self, table: PlainTable, default_time: Any = None) -> PlainEvents:
        """A row that has no time gets the `default_time`, if there is one."""
        if not self._settings_are_plain:
            raise NotPlainError
        fields = self._find_fields(table.names)
        if isinstance(table, FewRows):
            tokens = tokens_of_few(table, fields.tokens)
        else:
            tokens = self._tokenizer.tokens(table, fields.tokens)
        times = self._times.of_table(table, fields.time, default_time)
        numeric = self._numbers.of_table(table, fields.numbers)
        if self._spec.weight and (numeric[:, -1] < 0).any():
            raise NotPlainError
        features = Features(
            slot=np.zeros(table.size, np.int64),
            wall=times.wall,
            batch_start=times.batch_start,
            numeric=numeric,
            weight=None,
            offsets=tokens.offsets,
            hashes=tokens.hashes,
            shares=tokens.shares,
            columns=tokens.columns,
        )
        keys, key_hashes = self._keys(table, fields)
        return PlainEvents(features, keys, key_hashes, times.real, table, fields)

    def shown(self, events: PlainEvents, keeps_text: bool = False) -> Shown:
        """With `keeps_text`, kept values are as `with_kept_text` makes them."""
        table = events.table
        fields = events.fields
        labels, shown_labels = self._labels(table.values(fields.target))
        if self._spec.id:
            ids = self._ids(table.values(fields.id))
        else:
            unused = unused_sums(table, fields.unused)
            ids = self._stand_in_ids.of(
                events.features, labels, events.times, events.key_hashes, unused
            )
        kept = {}
        for name, spelling in fields.keep.items():
            values = _kept(table.values(spelling))
            kept[name] = list(map(_kept_text, values)) if keeps_text else values
        return Shown(ids, shown_labels, kept)

    def _keys(self, table: PlainTable, fields: Fields) -> tuple[list[str], list[int]]:
        """Each row's key, and its hash."""
        if not self._spec.key:
            return [""] * table.size, [0] * table.size
        by_row = zip(*map(table.values, fields.keys), strict=True)
        if all(map(table.is_shared, fields.keys)):
            key = key_of(next(by_row))
            return [key] * table.size, [_key_hash(key)] * table.size
        keys = list(map(key_of, by_row))
        return keys, list(map(_key_hash, keys))

    def _labels(self, values: list[Any]) -> tuple[list[float], list[Any]]:
        """The labels as numbers, and as predictions/ shows them."""
        if set(map(type, values)) == {NoneType}:
            return [np.nan] * len(values), values
        task = self._spec.objective
        if task.classes:
            return [_class_index(value, task.classes) for value in values], values
        labels, unfit_by_reason = task.labels(self._numbers.of_values(values))
        if any(is_unfit.any() for is_unfit in unfit_by_reason.values()):
            raise NotPlainError
        numbers = labels.tolist()
        return numbers, [None if math.isnan(number) else number for number in numbers]

    def _ids(self, values: list[Any]) -> list[Any]:
        """The ids as predictions/ shows them: all as integers, or all as text."""
        id_type = self._spec.id_type
        if id_type != "text" and _fit_int64(values):
            return values
        if id_type == "integer":
            raise NotPlainError
        return [None if value is None else id_of(value) for value in values]


def _class_index(value: Any, classes: Sequence[str]) -> float:
    if value is None:
        return np.nan
    if type(value) is not str or value not in classes:
        raise NotPlainError
    return float(classes.index(value))


def _fit_int64(values: list[Any]) -> bool:
    return all(
        value is None or (type(value) is int and abs(value) < _INT64_LIMIT) for value in values
    )


def _kept(values: list[Any]) -> list[Any]:
    """The values of a kept field, if they would come out of an Arrow column as they went in."""
    types = set(map(type, values)) - {NoneType}
    if len(types) > 1 or not types <= records.SCALAR_TYPES:
        raise NotPlainError
    if types == {int} and not _fit_int64(values):
        raise NotPlainError
    if types == {str}:
        "".join(filter(None, values)).encode()  # It raises UnicodeError for a lone surrogate.
    return values


def _kept_text(value: Any) -> str | None:
    if type(value) is float:
        raise NotPlainError  # Arrow has its own way to write one.
    if type(value) in (int, bool):
        return str(value).lower()
    return value
