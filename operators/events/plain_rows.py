"""A few dicts of ordinary values, read without Arrow, whose every call costs more than a row."""

import functools
import itertools
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from fourier_beam.models.config.flags import plain_name
from fourier_beam.models.cycles.clock import AFTER_ALL, to_real, to_wall
from fourier_beam.models.features.batch import Features
from fourier_beam.models.features.hashing import mix
from fourier_beam.models.runtime.jit import compiled
from fourier_beam.operators.events import records
from fourier_beam.operators.events.cells import Notation
from fourier_beam.operators.events.columns import Header
from fourier_beam.operators.events.hashing import hash_text
from fourier_beam.operators.events.parser import LARGEST
from fourier_beam.operators.events.plain_cells import Categories, NotPlainError, name_of, time_of
from fourier_beam.operators.events.schema import Schema
from fourier_beam.operators.events.times import NAMED_FORMATS
from fourier_beam.operators.events.tokens import RowTokens

Rows = Sequence[Mapping[str, Any]]
_NUMBERS = {int, float, bool, type(None)}
_SINGLE = _NUMBERS | {str}
_ABSENT = ""  # No field has this name, since a row that has it is not plain.
_key_hash = functools.lru_cache(65_536)(hash_text)


class PlainEvents(NamedTuple):
    """`features` have slot zero. The rest is what predictions/ shows of each row."""

    features: Features
    key_hashes: list[int]
    ids: list[Any]
    times: list[int]
    keys: list[str]
    labels: list[Any]
    kept: dict[str, list[Any]]


class _Fields(NamedTuple):
    """The names that rows really have for each role."""

    time: str
    target: str
    id: str
    keys: list[str]
    numbers: list[str]  # The features, and then any weight.
    categories: list[str]
    texts: list[str]
    keep: list[str]
    unused: list[tuple[str, Categories]]


class PlainRows:
    """Gives what `Parser` would when it scores, or raises NotPlainError. Threads may share it."""

    def __init__(self, spec: Schema) -> None:
        self._spec, self._clock, missing = spec, spec.clock, tuple(spec.missing)
        self._names = [
            sorted(own or (), key=plain_name) for own in (spec.numeric, spec.categorical, spec.text)
        ]
        self._categories = [Categories(name, missing) for name in self._names[1]]
        self._words = [Categories(name, ()) for name in self._names[2]]
        self._codes = Notation().numbers(pa.array(missing)).values if missing else None
        self._delay, self._fields = (
            spec.micros("label_delay"),
            functools.lru_cache(64)(self._fields_of),
        )
        self._is_possible = not (
            spec.timezone_column
            or spec.job_kind.has_series
            or spec.float_keys
            or "production" in spec.trained_models
            or spec.time_format not in (None, *NAMED_FORMATS)
        )

    def read(self, rows: Rows) -> PlainEvents:
        if not (self._is_possible and rows and all(type(row) is dict for row in rows)):
            raise NotPlainError
        kinds = {type(value) for row in rows for value in row.values()}
        if dict in kinds:
            rows = self._flat(rows)
        spec, names = (
            self._spec,
            rows[0] if len(rows) == 1 else dict.fromkeys(itertools.chain(*rows)),
        )
        fields = self._fields(tuple(names))
        times, wall, batch_start = self._times([row.get(fields.time) for row in rows])
        numbers = self._numbers(
            [row.get(name) for row in rows for name in fields.numbers], len(rows)
        )
        tokens = self._tokens(rows, fields, kinds <= _SINGLE)
        features = Features(
            np.zeros(len(rows), np.int64), wall, batch_start, numbers, None, *tokens
        )
        if spec.weight and (numbers[:, -1] < 0).any():
            raise NotPlainError
        keys, key_hashes = [""] * len(rows), [0] * len(rows)
        if spec.key:
            keys = [",".join(name_of(row.get(name)) for name in fields.keys) for row in rows]
            key_hashes = list(map(_key_hash, keys))
        labels, shown = self._labels([row.get(fields.target) for row in rows])
        if spec.id:
            ids = self._ids([row.get(fields.id) for row in rows])
        else:
            ids = self._row_hashes(rows, fields, features, (labels, times, key_hashes))
        kept = {
            n: _kept([row.get(own) for row in rows])
            for n, own in zip(spec.keep, fields.keep, strict=True)
        }
        return PlainEvents(features, key_hashes, ids, times, keys, shown, kept)

    def _flat(self, rows: Rows) -> Rows:
        try:
            return [records.flat_record(row) for row in rows]
        except ValueError:
            raise NotPlainError from None

    def _fields_of(self, names: tuple[str, ...]) -> _Fields:
        if len(names) > records.MAX_COLUMNS or not all(
            type(name) is str and name for name in names
        ):
            raise NotPlainError
        spec, header = self._spec, Header(names)

        def find(name: str | None) -> str:
            return _ABSENT if name is None or (at := header.find(name)) is None else names[at]

        known = not spec.joins and any(map(find, header.parts(spec.label_time or "")))
        if len(header.parts(spec.time)) > 1 or (spec.label_time and known):
            raise NotPlainError
        numeric, categorical, text = ([find(name) for name in own] for own in self._names)
        return _Fields(
            find(spec.time),
            find(None if spec.joins else spec.target),
            find(spec.id),
            [find(name) for name in header.key_parts(spec.key or "")],
            (numeric or [_ABSENT]) + [find(spec.weight)] * bool(spec.weight),
            categorical,
            text,
            [find(name) for name in spec.keep],
            []
            if spec.id
            else [(names[at], Categories(names[at], ())) for at in header.unused(spec)],
        )

    def _times(self, values: list[Any]) -> tuple[list[int], np.ndarray, np.ndarray]:
        clock, spelling = self._clock, self._spec.time_format
        found = [time_of(value, spelling) for value in values]
        times = [micros for micros, _ in found]
        if self._codes is not None and not all(
            isinstance(v, str) and v not in self._spec.missing for v in values
        ):
            raise NotPlainError
        if clock.zone == "UTC":
            starts = [time - (time - clock.origin) % clock.width for time in times]
            return times, np.array(times), np.array(starts)
        real = np.where([zoned for _, zoned in found], times, to_real(clock.zone, np.array(times)))
        return real.tolist(), to_wall(clock.zone, real), clock.start(real)

    def _numbers(self, values: list[Any], rows: int) -> np.ndarray:
        if not all(v is None or (type(v) in _NUMBERS and not abs(v) > LARGEST) for v in values):
            raise NotPlainError
        numbers = np.array(values, float).reshape(rows, -1)
        if self._codes is not None:
            numbers[np.isin(numbers, self._codes)] = np.nan
        return numbers

    def _tokens(self, rows: Rows, fields: _Fields, single: bool) -> RowTokens:
        categories = list(zip(fields.categories, self._categories, strict=True))
        if single and not fields.texts:
            count = len(categories)
            hashes = [known[row.get(name)] for row in rows for name, known in categories]
            offsets = [count * row for row in range(len(rows) + 1)]
            shares = [1.0] * len(hashes)
            columns = list(range(count)) * len(rows)
        else:
            readers = [(name, known.of_cell, 1.0) for name, known in categories]
            texts = zip(fields.texts, self._words, strict=True)
            readers += [(name, known.of_words, 0.5) for name, known in texts]
            offsets, hashes, shares, columns = [0], [], [], []
            for row in rows:
                for column, (name, read, power) in enumerate(readers):
                    cell = read(row.get(name))
                    hashes += cell
                    shares += [len(cell) ** -power] * len(cell)
                    columns += [column] * len(cell)
                offsets.append(len(hashes))
        return RowTokens(
            offsets=np.array(offsets),
            hashes=np.array(hashes, np.int64),
            shares=np.array(shares, np.float32),
            columns=np.array(columns, np.uint16),
        )

    def _labels(self, values: list[Any]) -> tuple[list[float], list[Any]]:
        """As numbers, and as they are shown."""
        task = self._spec.objective
        if all(value is None for value in values):
            return [np.nan] * len(values), values
        if task.classes:
            if not all(
                value is None or (type(value) is str and value in task.classes) for value in values
            ):
                raise NotPlainError
            return [np.nan if v is None else float(task.classes.index(v)) for v in values], values
        labels, faults = task.labels(self._numbers(values, 1)[0])
        if any(rows.any() for rows in faults.values()):
            raise NotPlainError
        return (numbers := labels.tolist()), [None if n != n else n for n in numbers]

    def _ids(self, values: list[Any]) -> list[Any]:
        kind = self._spec.id_type
        if kind != "text" and all(v is None or (type(v) is int and abs(v) < 2**63) for v in values):
            return values
        if kind == "integer":
            raise NotPlainError
        return [None if value is None else name_of(value) for value in values]

    def _row_hashes(
        self, rows: Rows, fields: _Fields, features: Features, parts: tuple[list[Any], ...]
    ) -> list[int]:
        spec, (labels, times, key_hashes) = self._spec, parts
        due = features.batch_start
        if spec.label_time:
            due = np.full(len(rows), AFTER_ALL)
        elif self._delay:
            due = self._clock.start(np.array(times) + self._delay)
        unused = [
            sum(
                h
                for name, own in fields.unused
                for h in own.of_cell(row.get(name))
                if h != own[None]
            )
            % 2**64
            for row in rows
        ]
        numbers = features.numeric
        if spec.weight or not spec.numeric:
            numbers = numbers.copy()
            numbers[:, 0] = numbers[:, 0] if spec.numeric else 0
            numbers[np.isnan(numbers[:, -1]) & bool(spec.weight), -1] = 1
        others = np.array([times, key_hashes]), np.array(unused, np.uint64).view(np.int64)
        hashes = _hash_rows(
            features.offsets, features.hashes, numbers, np.array(labels), due, *others
        )
        copies: Counter[int] = Counter()
        ids = []
        for own in hashes.tolist():
            ids.append(_numbered(own, copies[own]))
            copies[own] += 1
        return ids


def _kept(values: list[Any]) -> list[Any]:
    kinds = set(map(type, values)) - {type(None)}
    if (
        len(kinds) > 1
        or not kinds <= _SINGLE
        or (kinds == {int} and not all(abs(v or 0) < 2**63 for v in values))
    ):
        raise NotPlainError
    return values


@compiled
def _numbered(id_hash: int, copy: int) -> int:
    return mix(id_hash, copy) & (2**63 - 1)


@compiled
def _hash_rows(
    offsets: np.ndarray,
    hashes: np.ndarray,
    numbers: np.ndarray,
    labels: np.ndarray,
    due: np.ndarray,
    times_and_keys: np.ndarray,
    unused: np.ndarray,
) -> np.ndarray:
    """As `Parser` does for rows that have no id."""
    found = np.empty(len(labels), np.int64)
    for i in range(len(labels)):
        own = 0
        for t in range(offsets[i], offsets[i + 1]):
            own += hashes[t]
        for j in range(numbers.shape[1] + 1):
            value = numbers[i, j] if j < numbers.shape[1] else labels[i]
            own = mix(own, -1 if np.isnan(value) else np.float64(value + 0.0).view(np.int64))
        found[i] = (
            mix(mix(mix(own, due[i]), times_and_keys[0, i]), times_and_keys[1, i]) + unused[i]
        )
    return found
