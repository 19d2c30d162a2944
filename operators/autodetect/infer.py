"""The settings that a user left open, chosen once from the data before anything is learned."""

import itertools
import re
from collections.abc import Collection, Iterable, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fourier_beam.models.config.flags import plain_name
from fourier_beam.models.errors import UsageError, log
from fourier_beam.models.settings import MAX_CLASSES, MAX_FEATURES
from fourier_beam.operators.autodetect import conventions, marks
from fourier_beam.operators.autodetect.label_counts import LabelCounts
from fourier_beam.operators.events import cells, misfits, nested, spaces
from fourier_beam.operators.events.columns import Columns
from fourier_beam.operators.events.invisible import name_as_seen, plain_text
from fourier_beam.operators.events.parser import NESTED_LABEL, WHOLE_NUMBER
from fourier_beam.operators.events.times import has_clock_column
from fourier_beam.operators.formats.reader import FROM_PATH
from fourier_beam.operators.spec import Spec

_CODE = re.compile(r"(^|[_.])(id|zip|zipcode|postcode|postalcode|code|sku)$")
_HUMP = re.compile(r"(?<=[a-z])(?=[A-Z])")  # As in storeId.
DURATION = r"(?i)(-?\d+ days?,? )?[+-]?\d+:\d\d(:\d\d([.,]\d+)?)?|p(\d+d)?t(\d+h)?(\d+m)?([\d.]+s)?"
_FEWEST_CELLS = 10  # To judge by.
_FEATURE_ROLES = ("numeric", "categorical", "text")


def notation_of(spec: Spec) -> cells.Notation:
    return cells.Notation(spec.decimal, tuple(spec.missing))


def settle_spelling(
    spec: Spec,
    samples: Sequence[Columns],
    times: Iterable[pa.Array],
    earlier: Spec | None = None,
    semicolons: bool = False,
) -> Spec:
    """`times` is the whole time column in parts, read only as far as needed."""
    names = [spec.time, *([spec.label_time] if spec.label_time and not spec.joins else [])]
    for sample, name in itertools.product(samples, names):
        if len(parts := sample.parts(name)) == 2 and has_clock_column(spec.time_format):
            conventions.require_clock(parts[1], sample[parts[1]])
            conventions.require_no_hour_25(parts[1], sample[parts[1]])
        if not (spec.time_format or "").endswith("-*"):
            conventions.require_no_ranges(parts[-1], sample[parts[-1]])
    if spec.time_format is None:
        firsts = [sample.times(name) for sample in samples for name in names]
        before = earlier.time_format if earlier else None
        spec = spec.replace(time_format=conventions.time_format(spec.time, firsts, times, before))
    else:
        conventions.require_known_format(spec.time, spec.time_format, samples[0].times(spec.time))
    if spec.decimal is None:
        numeric = [spec.target, *(spec.numeric or ())]
        numeric += [name for name in (spec.weight, spec.baseline) if name]
        names = [*numeric, *spec.series_columns]
        if spec.takes_all_columns or not spec.names_features:
            names += free_names(spec, samples)
        columns = {name: [sample[name] for sample in samples] for name in names}
        before = earlier.decimal if earlier else None
        spec = spec.replace(decimal=marks.decimal_mark(columns, before, semicolons))
    return _with_series_columns(spec, samples) if spec.takes_all_columns else spec


def _with_series_columns(spec: Spec, samples: Sequence[Columns]) -> Spec:
    """`all` stands for the columns of numbers that have no other role."""
    names, kept = [], set(map(plain_name, spec.keep))
    for name in (name for name in free_names(spec, samples) if plain_name(name) not in kept):
        column = sampled(samples, name)
        values, bad = notation_of(spec).numbers(filled(column[:1000], spec))
        if pa.types.is_temporal(column.type) or bad.sum() > len(values) / 5:
            log.warning("%s is not used as a series: it does not hold numbers", name)
        else:
            names.append(name)
    if not names:
        raise UsageError("--series-columns all: no column without another role holds numbers")
    return spec.replace(series_columns=names)


class Census:
    """What the labels and ids of the whole input say about the task and the type of id."""

    def __init__(self, spec: Spec) -> None:
        self._spec, self._notation = spec, notation_of(spec)
        self._label_counts = LabelCounts()
        self._labels = 0
        self._nested_labels = 0
        self._classes: dict[str, str] = {}
        self.has_whole_ids = True
        self._open_labels = spec.task is None or (spec.task == "multiclass" and not spec.classes)
        self._open_ids = spec.has_open_id_type

    @property
    def columns(self) -> list[str]:
        return [self._spec.target] * self._open_labels + [str(self._spec.id)] * self._open_ids

    def add(self, columns: Columns, dated: np.ndarray) -> None:
        """Rows that are not `dated`, such as a repeated header, are rejected and have no say."""
        if self._open_labels:
            self._add_labels(cells.decoded(columns[self._spec.target]).filter(dated))
        if self._open_ids and self.has_whole_ids:
            ids = cells.decoded(spaces.as_seen(self._spec, columns[str(self._spec.id)]))
            if not pa.types.is_signed_integer(ids.type) and cells.plain_integers(ids) is None:
                texts = pc.utf8_trim_whitespace(cells.as_text(ids)).fill_null("")
                texts = cells.whole_numbers(texts)
                other = ~cells.matches(texts, WHOLE_NUMBER) & cells.mask(pc.not_equal(texts, ""))
                self.has_whole_ids = not (other & dated).any()

    def _add_labels(self, column: pa.Array) -> None:
        is_nested = self._are_nested(column)
        self._nested_labels += int(is_nested.sum())
        self._labels += len(column) - column.null_count
        # Such a row is rejected, and must not make a class.
        column = spaces.as_seen(self._spec, column.filter(~is_nested))
        if pa.types.is_nested(column.type) or pa.types.is_float16(column.type):
            column = cells.as_text(column)  # Arrow finds no unique values in these.
        self._label_counts.add(self._notation.numbers(column))
        if len(self._classes) <= MAX_CLASSES:
            texts = cells.distinct(column.unique()[: 10 * MAX_CLASSES])[0]
            lowered = cells.canonical(texts)
            present = ~self._notation.is_missing(lowered)
            for text, name in zip(
                *(a.filter(present).to_pylist() for a in (lowered, texts)), strict=True
            ):
                name = text if name.lower() != text else name
                self._classes[text] = min(name, self._classes.get(text, name))

    def _are_nested(self, column: pa.Array) -> np.ndarray:
        """With --task multiclass, a text such as [0, 10] is the name of a class."""
        return nested.is_nested(column) if self._spec.task else nested.looks_nested(column)

    def settled(self) -> Spec:
        spec = self._spec
        if self._open_ids:
            spec = spec.replace(id_type="integer" if self.has_whole_ids else "text")
        if not self._open_labels:
            return spec
        if self._nested_labels > self._labels / 2:
            raise UsageError(f"--target: {spec.target} {NESTED_LABEL}")
        task = spec.task or self._task()
        if task != "multiclass":
            return spec.replace(task=task)
        durations = [name for name in self._classes.values() if re.fullmatch(DURATION, name)]
        if not spec.task and len(durations) > len(self._classes) / 2:
            raise UsageError(
                f"{spec.target} holds durations such as {durations[0]!r}; write them as numbers, "
                "such as seconds, or to take them as classes give --task multiclass"
            )
        if not 2 <= len(self._classes) <= MAX_CLASSES:
            found = "fewer than 2" if len(self._classes) < 2 else f"over {MAX_CLASSES}"
            example = next(iter(self._classes.values()), "")[:40]
            raise UsageError(
                f"{spec.target} has {found} distinct labels, such as {example!r}, read as classes; "
                "check --target, or give --task and --classes"
            )
        return spec.replace(task=task, classes=sorted(self._classes.values()))

    def _task(self) -> str:
        counts = self._label_counts
        if counts.are_mostly_words:
            return "multiclass"
        if not counts.numbers:
            raise UsageError(f"{self._spec.target} has no labels; check --target, or give --task")
        return counts.task_of_numbers


def settle_features(spec: Spec, samples: Sequence[Columns], empty: Collection[str] = ()) -> Spec:
    """Give a role to each column that has none, unless the user has named features."""
    if spec.names_features:
        roles = {role: list(getattr(spec, role) or ()) for role in _FEATURE_ROLES}
    else:
        roles = _inferred_roles(spec, samples, empty)
    spec = spec.replace(**roles)
    watch = misfits.MisfitWatch(spec)
    for sample in samples:
        watch.hear(sample.table)
    return spec


def _inferred_roles(
    spec: Spec, samples: Sequence[Columns], empty: Collection[str]
) -> dict[str, list[str]]:
    roles: dict[str, list[str]] = {role: [] for role in _FEATURE_ROLES}
    crossed = set(map(name_as_seen, spec.crossed_columns))
    _warn_of_twins(spec, samples)
    for name in free_names(spec, samples):
        column = sampled(samples, name)
        role = "an empty column" if name in empty else _role(name, column, spec)
        if name_as_seen(name) in crossed and role == "numeric" and _is_whole(column, spec):
            role = "categorical"  # Such as a user's number.
        elif role == "numeric" and _typed_as_codes(name, samples):
            role = "categorical"
        elif role == "numeric" and (word := _turned_to_text(name, column, samples, spec)):
            role = "categorical"
            log.warning("%s is used as categories: one file has text there, such as %r", name, word)
        elif role == "categorical" and (word := _word_among_numbers(name, column, spec)):
            log.warning(
                "%s is used as categories: it has %r among its numbers. "
                "If that means missing, give it to --missing",
                name,
                word,
            )
        if role == "text" and not spec.job_kind.takes_text:
            log.warning("%s is not used: a forecaster takes no free text", name)
        elif role in roles:
            roles[role].append(name)
        elif role == "a vector":
            log.warning(
                "%s is not used: it looks like a vector. To use it, name it in --numeric, and "
                "name the other features too",
                name,
            )
        elif name_as_seen(name) not in crossed:
            log.warning("%s is not used: it looks like %s. Name features to use it", name, role)
        if sum(map(len, roles.values())) > MAX_FEATURES:
            raise UsageError(
                f"the columns are over the limit of {MAX_FEATURES:,} features; "
                "name fewer with --numeric, --categorical and --text"
            )
    return roles


def _is_whole(column: pa.Array, spec: Spec) -> bool:
    return not (notation_of(spec).numbers(column).values % 1 > 0).any()


def _typed_as_codes(name: str, samples: Sequence[Columns]) -> bool:
    """Whether digits are stored as text or as categories, in files that do have other types."""

    def says_so(sample: Columns, index: int) -> bool:
        field, column = sample.table.field(index), sample.at(index)
        if field.metadata == FROM_PATH or not (cells.is_text(column) or hasattr(column, "indices")):
            return False
        texts = cells.distinct(column)[0]
        typed = any(
            kind not in (pa.string(), pa.large_string(), pa.null())
            for kind in sample.table.schema.types
        )
        return typed and bool(cells.matches(texts, r"^(\d*|-1)$").all())

    places = [(sample, index) for sample in samples if (index := sample.find(name)) is not None]
    return all(says_so(*place) for place in places)


def _warn_of_twins(spec: Spec, samples: Sequence[Columns]) -> None:
    """Features go by their plain names, so of `T` and `t` only one can be used."""
    used = {name_as_seen(name): name for name in free_names(spec, samples)}
    names = [(sample, sample.names[i]) for sample in samples for i in sample.unused(spec)]
    twins = {name: used[name_as_seen(name)] for sample, name in names if sample.has_twin(name)}
    for name, other in twins.items():
        if name != other:
            log.warning("%s is not used: it is named like %s. Rename it to use it", name, other)


def _turned_to_text(name: str, column: pa.Array, samples: Sequence[Columns], spec: Spec) -> str:
    """A cell of a file in which whole numbers have become text, as codes do."""
    notation = notation_of(spec)
    if len(samples) > 1 and _is_whole(column, spec):
        for part in (cells.decoded(sample[name]) for sample in samples):
            values, bad = notation.numbers(part)
            if bad.sum() >= _FEWEST_CELLS and bad.sum() > np.isfinite(values).sum():
                return str(part.filter(bad)[0])[:40]
    return ""


def _word_among_numbers(name: str, column: pa.Array, spec: Spec) -> str:
    """A cell that may be an unknown spelling of missing, too common to be rejected as a stray."""
    if not cells.is_text(column):
        return ""
    texts = filled(column.unique(), spec)
    bad = notation_of(spec).numbers(texts).bad
    if 0 < bad.sum() <= 3 and (~bad).sum() >= _FEWEST_CELLS and not _is_code(name, texts):
        return str(texts.filter(bad)[0])[:40]
    return ""


def time_columns(spec: Spec, samples: Sequence[Columns]) -> list[str]:
    """Of those with no role."""
    names = free_names(spec, samples)
    return [name for name in names if _role(name, sampled(samples, name), spec) == "a time"]


def free_names(spec: Spec, samples: Sequence[Columns]) -> list[str]:
    names = (sample.names[index] for sample in samples for index in sample.unused(spec))
    found = {name_as_seen(name): plain_text(name).strip() for name in names}
    never_features = {name_as_seen(name) for name in (spec.group, spec.baseline) if name}
    return [name for plain, name in found.items() if plain not in never_features]


def sampled(samples: Sequence[Columns], name: str) -> pa.Array:
    """A column of all the samples. Where some have it as lists, of the first of those."""
    parts = [cells.decoded(sample[name]) for sample in samples]
    if lists := [part for part in parts if cells.is_list(part)]:
        return lists[0]
    if len({part.type for part in parts}) > 1:
        parts = [cells.as_text(part) for part in parts]
    return pa.concat_arrays(parts)


def filled(column: pa.Array, spec: Spec) -> pa.Array:
    """The cells that are not missing, as trimmed text in lower case."""
    notation = notation_of(spec)
    texts = pc.utf8_lower(pc.utf8_trim_whitespace(cells.as_text(spaces.plain(column))))
    texts = texts.filter(~notation.is_missing(texts))
    if spec.missing:  # A code may be spelt otherwise, as -200 is in -200.0.
        values, bad = notation.numbers(texts)
        texts = texts.filter(bad | ~np.isnan(values))
    return texts


def _is_code(name: str, texts: pa.Array) -> bool:
    by_name = _CODE.search(plain_name(_HUMP.sub("_", name)))
    return bool(by_name or cells.matches(texts, r"^0\d+$").any())


def _role(name: str, column: pa.Array, spec: Spec) -> str:
    """By the cells as they are written, so that a CSV and a Parquet file of them agree."""
    if misfits.holds_float_vectors(misfits.first_cells(column)):
        return "a vector"
    if cells.is_list(column):
        return "categorical"
    if pa.types.is_temporal(column.type):
        return "a time"
    notation = notation_of(spec)
    if not len(texts := filled(column, spec)):
        return "numeric" if cells.is_number(column) else "categorical"
    truths = cells.mask(cells.among(texts, (*cells.TRUE_WORDS, *cells.FALSE_WORDS)))
    numbers = notation.numbers(texts).values
    readable = ~np.isnan(numbers) & ~truths
    unique = len(texts) >= 100 and len(texts.unique()) == len(texts)
    if readable.mean() > 0.8:
        numbers = numbers[readable]
        whole = (numbers % 1 == 0).all()
        if unique and whole and (np.ptp(numbers) < len(numbers) or plain_name(name) == "id"):
            return "an id"
        return "categorical" if whole and _is_code(name, texts) else "numeric"
    if cells.matches(texts, r"^\d{1,4}[-/.]\d{1,2}[-/.]\d{2,4}([ t]\d.*)?$").mean() > 0.8:
        return "a time"
    words = pc.count_substring(texts, " ").to_numpy().mean() + 1
    if words >= 3 and len(texts.unique()) > len(texts) / 5:
        return "text"
    return "an id" if unique else "categorical"
