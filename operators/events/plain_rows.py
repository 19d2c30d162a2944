"""A few dicts of ordinary values, read without Arrow.

One call of Arrow costs more than reading a whole row in Python, so a request with one row is
answered sooner this way. Whatever is not plain raises NotPlainError, and the caller then gives the
rows to `Parser`. So this code never has to word a fault, but must never differ from `Parser`.
"""

import functools
import itertools
import math
from collections.abc import Mapping, Sequence
from types import NoneType
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from fourier_beam.models.cycles.clock import to_real, to_wall
from fourier_beam.models.features.batch import Features
from fourier_beam.operators.events import records
from fourier_beam.operators.events.cells import Notation
from fourier_beam.operators.events.features import LARGEST
from fourier_beam.operators.events.hashing import hash_text
from fourier_beam.operators.events.plain_cells import NotPlainError, id_of, key_of, time_of
from fourier_beam.operators.events.plain_fields import FieldFinder, Fields
from fourier_beam.operators.events.plain_ids import StandInIds, unused_sums
from fourier_beam.operators.events.plain_tokens import any_tokens, one_token_each
from fourier_beam.operators.events.schema import Schema
from fourier_beam.operators.events.times.formats import is_custom

Rows = Sequence[Mapping[str, Any]]
_NUMBER_TYPES = {int, float, bool}
_INT64_LIMIT = 2**63
_key_hash = functools.lru_cache(65_536)(hash_text)


class PlainEvents(NamedTuple):
    """What a model needs of each row, and what predictions/ shows of it."""

    # Every slot is zero. In a job with --weight, `numeric` has the weight as one more column.
    features: Features
    key_hashes: list[int]
    ids: list[Any]
    times: list[int]
    keys: list[str]
    labels: list[Any]  # A number, the name of a class, or None.
    kept: dict[str, list[Any]]  # By the name in --keep.


class PlainRows:
    """Gives what `Parser` would when it scores, or raises NotPlainError. Threads may share it."""

    def __init__(self, spec: Schema) -> None:
        self._spec = spec
        self._clock = spec.clock
        self._find_fields = functools.lru_cache(64)(FieldFinder(spec).find)
        self._stand_in_ids = StandInIds(spec)
        self._missing_codes = None  # The numbers among --missing.
        if spec.missing:
            self._missing_codes = Notation().numbers(pa.array(spec.missing)).values
        self._settings_are_plain = not (
            spec.timezone_column
            or spec.job_kind.has_series
            or spec.float_keys
            or "production" in spec.trained_models
            or is_custom(spec.time_format)
        )

    def read(self, rows: Rows, keeps_text: bool = False) -> PlainEvents:
        """With `keeps_text`, kept values are as `with_kept_text` makes them."""
        if not self._settings_are_plain or set(map(type, rows)) != {dict}:
            raise NotPlainError
        value_types = {type(value) for row in rows for value in row.values()}
        if dict in value_types:
            rows = _flattened(rows)
        if len(rows) > 1 and records.is_sparse(rows):
            raise NotPlainError
        fields = self._find_fields(_field_names(rows))

        times, wall, batch_start = self._times([row.get(fields.time) for row in rows])
        if value_types <= records.SCALAR_TYPES and not self._spec.text:
            tokens = one_token_each(rows, fields.categorical)
        else:
            tokens = any_tokens(rows, fields.token_fields)
        features = Features(
            slot=np.zeros(len(rows), np.int64),
            wall=wall,
            batch_start=batch_start,
            numeric=self._numeric(rows, fields),
            weight=None,
            offsets=tokens.offsets,
            hashes=tokens.hashes,
            shares=tokens.shares,
            columns=tokens.columns,
        )

        keys, key_hashes = self._keys(rows, fields)
        labels, shown_labels = self._labels([row.get(fields.target) for row in rows])
        if self._spec.id:
            ids = self._ids([row.get(fields.id) for row in rows])
        else:
            unused = unused_sums(rows, fields.unused)
            ids = self._stand_in_ids.of(features, labels, times, key_hashes, unused)
        kept = {}
        for name, spelling in fields.keep.items():
            values = _kept([row.get(spelling) for row in rows])
            kept[name] = list(map(_kept_text, values)) if keeps_text else values
        return PlainEvents(
            features=features,
            key_hashes=key_hashes,
            ids=ids,
            times=times,
            keys=keys,
            labels=shown_labels,
            kept=kept,
        )

    def _times(self, values: list[Any]) -> tuple[list[int], np.ndarray, np.ndarray]:
        """The real times, those on the local clock, and the starts of their micro-batches."""
        spec = self._spec
        clock = self._clock
        readings = [time_of(value, spec.time_format) for value in values]
        if spec.missing and any(self._may_mean_missing(value) for value in values):
            raise NotPlainError
        times = [micros for micros, _ in readings]
        if clock.zone == "UTC":
            # This is `clock.start`, which for a few times is slower.
            starts = [time - (time - clock.origin) % clock.width for time in times]
            return times, np.array(times, np.int64), np.array(starts, np.int64)
        is_zoned = [zoned for _, zoned in readings]
        real = np.where(is_zoned, times, to_real(clock.zone, np.array(times)))
        return real.tolist(), to_wall(clock.zone, real), clock.start(real)

    def _may_mean_missing(self, time: Any) -> bool:
        return not isinstance(time, str) or time in self._spec.missing

    def _numeric(self, rows: Rows, fields: Fields) -> np.ndarray:
        """[B, N], and one more column for any weight."""
        values = [row.get(name) for row in rows for name in fields.numbers]
        numeric = self._numbers(values).reshape(len(rows), -1)
        if self._spec.weight and (numeric[:, -1] < 0).any():
            raise NotPlainError
        return numeric

    def _numbers(self, values: list[Any]) -> np.ndarray:
        """The values as floats, with NaN for those that are missing."""
        for value in values:
            if value is not None and (type(value) not in _NUMBER_TYPES or abs(value) > LARGEST):
                raise NotPlainError
        numbers = np.array(values, float)
        if self._missing_codes is not None:
            numbers[np.isin(numbers, self._missing_codes)] = np.nan
        return numbers

    def _keys(self, rows: Rows, fields: Fields) -> tuple[list[str], list[int]]:
        """Each row's key, and its hash."""
        if not self._spec.key:
            return [""] * len(rows), [0] * len(rows)
        keys = [key_of([row.get(name) for name in fields.keys]) for row in rows]
        return keys, list(map(_key_hash, keys))

    def _labels(self, values: list[Any]) -> tuple[list[float], list[Any]]:
        """The labels as numbers, and as predictions/ shows them."""
        if all(value is None for value in values):
            return [np.nan] * len(values), values
        task = self._spec.objective
        if task.classes:
            return [_class_index(value, task.classes) for value in values], values
        labels, unfit_by_reason = task.labels(self._numbers(values))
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


def _flattened(rows: Rows) -> Rows:
    try:
        return [records.flat_record(row) for row in rows]
    except ValueError:
        raise NotPlainError from None


def _field_names(rows: Rows) -> tuple[str, ...]:
    """The name of each field that any row has."""
    if len(rows) == 1:
        return tuple(rows[0])
    return tuple(dict.fromkeys(itertools.chain(*rows)))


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
    return values


def _kept_text(value: Any) -> str | None:
    if type(value) is float:
        raise NotPlainError  # Arrow has its own way to write one.
    if type(value) in (int, bool):
        return str(value).lower()
    return value
