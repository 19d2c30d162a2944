"""The parser: a user's table in, events and rejected rows out."""

import functools
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fourier_beam.models.cycles.clock import AFTER_ALL, to_wall
from fourier_beam.models.cycles.zones import is_timezone
from fourier_beam.models.errors import UsageError
from fourier_beam.models.features.hashing import combine
from fourier_beam.operators.events import (
    cells,
    names,
    nested,
    row_hashes,
    spaces,
    strays,
    tokens,
    wide,
)
from fourier_beam.operators.events.columns import Columns
from fourier_beam.operators.events.features import LARGEST, read_features
from fourier_beam.operators.events.hashing import hash_texts
from fourier_beam.operators.events.keys import read_keys, read_series
from fourier_beam.operators.events.rejects import Faults
from fourier_beam.operators.events.rows import Events
from fourier_beam.operators.events.schema import Schema
from fourier_beam.operators.events.times import Times, compact, read_times

WHOLE_NUMBER = r"^(0|-?[1-9]\d{0,17})$"  # As int64 would write it.
UNREADABLE_TIME = "is not a time from 1800 to 2249 in a known spelling; see --time-format"
NESTED_LABEL = "holds a list or an object; give each value a row of its own, with its time"

# Some fields of `Events`, by name.
_Fields = dict[str, np.ndarray | pa.Array]


class Parsed(NamedTuple):
    events: Events
    rejected: pa.Table


class Parser:
    """Applies settled settings to tables. Each row's result depends on that row alone.

    A bad cell raises nothing. Each reader notes it in the `Faults` that it is given, and returns a
    placeholder for that row. A row is rejected for the first fault that is noted.
    """

    def __init__(self, spec: Schema, latest: int = AFTER_ALL, scoring: bool = False) -> None:
        """Rows after `latest` are strays. When only `scoring`, a row needs no id or label."""
        self.spec = spec
        self.clock = spec.clock
        self.notation = cells.Notation(spec.decimal, tuple(spec.missing))
        self._latest = latest
        self._scoring = scoring

    def parse(
        self,
        table: pa.Table,
        source: str = "",
        rows: np.ndarray | None = None,
        numbered: bool = False,
    ) -> Parsed:
        """The events of the usable rows, and the other rows as rejected/ shows them.

        `rows` are the rows' numbers in `source`. If `numbered`, events keep them in `row`.
        """
        row_numbers = np.arange(table.num_rows) + 1 if rows is None else rows
        if self.spec.series_columns:
            table, wide_rows = wide.lengthened(self.spec, table)
            row_numbers = row_numbers[wide_rows]
        faults = Faults(table.num_rows)
        events = self.read_events(table, faults)
        if numbered:
            events = events.replace(row=row_numbers)
        return Parsed(events[faults.clean], faults.rejects(table, source, row_numbers))

    def no_events(self) -> Events:
        """An empty table with the columns that these settings give."""
        return self.parse(pa.table({})).events

    def read_events(self, table: pa.Table, faults: Faults) -> Events:
        """An event for each row. Those of the rows at fault hold placeholders."""
        spec = self.spec
        columns = Columns(table)

        time = self.read_event_times(columns, faults)
        faults.add(time > self._latest, strays.REASON)
        batch_start = self.clock.start(time)
        label_due = self._label_due(columns, time, batch_start, faults)
        wall = self._wall_times(columns, time, faults)

        label = self.read_labels(self._label_column(columns), faults)
        if spec.labels_in_rows and spec.missing_label is not None and not self._scoring:
            label = self._with_missing_label(label, label_due)
            label_due = self._end_of_wait(label, label_due, time, batch_start)

        features = read_features(spec, self.notation, columns, faults)
        content = row_hashes.content_hashes(features, label, label_due)

        fields: _Fields = {
            "time": time,
            "wall": wall,
            "batch_start": batch_start,
            "label_due": label_due,
            "label": label,
            **features.fields(),
            "content": row_hashes.labelled_first(content, label),
        }
        fields |= self._identity(columns, content, time, faults)
        fields |= self._fields_for_outputs(columns, time, np.asarray(fields["id_hash"]))
        events = Events.of(fields)
        if spec.baseline:
            return events.with_baseline(spec.baseline, self._read_baseline(columns[spec.baseline]))
        return events

    # Times.

    def read_times(self, columns: Columns, name: str) -> Times:
        """The times behind a setting such as --time, which may name several columns."""
        time_format = self.spec.time_format
        column = columns.times(name, time_format)
        return read_times(column, time_format, self.notation, self.spec.timezone)

    def read_event_times(self, columns: Columns, faults: Faults) -> np.ndarray:
        """The real time of each event."""
        spec = self.spec
        times = self.read_times(columns, spec.time)
        faults.add(times.missing, f"{spec.time} is missing")
        faults.add(times.bad, f"{spec.time} {UNREADABLE_TIME}")
        if spec.time_format is None and compact.days_in_seconds(times):
            compact.warn_of_days_in_seconds(spec.time)
        return times.real(spec.timezone)

    def _wall_times(self, columns: Columns, time: np.ndarray, faults: Faults) -> np.ndarray:
        """Each time on the clock of its row's zone, or else on that of --timezone."""
        wall = to_wall(self.spec.timezone, time)
        name = self.spec.timezone_column
        if not name:
            return wall
        zones, zone_of_row = cells.distinct(spaces.plain(columns[name]))
        for index, zone in enumerate(zones.to_pylist()):
            in_zone = zone_of_row == index
            if not zone or not in_zone.any():
                continue
            if is_timezone(zone):
                wall[in_zone] = to_wall(zone, time[in_zone])
            else:
                faults.add(in_zone, f"{name} is not a time zone such as America/New_York")
        return wall

    def _label_due(
        self, columns: Columns, time: np.ndarray, batch_start: np.ndarray, faults: Faults
    ) -> np.ndarray:
        """The micro-batch in which each row's label is known. AFTER_ALL if it never is."""
        spec = self.spec
        if not spec.label_time or spec.joins:
            delay = spec.micros("label_delay")
            return self.clock.start(time + delay) if delay else batch_start
        label_times = self.read_times(columns, spec.label_time)
        faults.add(label_times.bad, f"{spec.label_time} {UNREADABLE_TIME}")
        known_at = np.maximum(label_times.real(spec.timezone), time)
        timeout = spec.micros("label_timeout") or AFTER_ALL
        label_due = self.clock.start(known_at)
        label_due[label_times.missing | (known_at - time > timeout)] = AFTER_ALL
        return label_due

    # Labels.

    def _label_column(self, columns: Columns) -> pa.Array:
        size = columns.table.num_rows
        if self.spec.aggregate == "count" and not self._scoring:
            return pa.repeat(1.0, size)
        if self.spec.joins:
            # Where labels are joined, one in the event's own row is not known yet.
            return pa.nulls(size, pa.string())
        return columns[self.spec.target]

    def read_labels(self, column: pa.Array, faults: Faults) -> np.ndarray:
        """The target's column as numbers, with NaN where a label is missing."""
        task = self.spec.objective
        if task.classes:
            return self._read_classes(column, faults)
        name = self.spec.target
        numbers, bad = self.notation.numbers(column)
        labels, unfit_by_reason = task.labels(numbers)
        if bad.any():
            faults.add(bad & nested.looks_nested(column), f"{name} {NESTED_LABEL}")
        faults.add(bad, f"{name} {task.unreadable}")
        for reason, is_unfit in unfit_by_reason.items():
            faults.add(is_unfit, f"{name} {reason}")
        faults.add(np.abs(labels) > LARGEST, f"{name} is beyond {LARGEST:g}")
        return labels

    def _read_classes(self, column: pa.Array, faults: Faults) -> np.ndarray:
        """The index of each label among --classes."""
        texts, rows = cells.distinct(spaces.as_seen(self.spec, column))
        texts = cells.canonical(texts)
        classes = cells.canonical(spaces.as_seen(self.spec, pa.array(self.spec.classes)))
        indices = pc.index_in(texts, classes).cast(pa.float64()).to_numpy(zero_copy_only=False)
        is_unknown = np.isnan(indices) & ~self.notation.is_missing(texts)
        if is_unknown.any():
            is_nested = is_unknown[rows] & nested.looks_nested(column)
            faults.add(is_nested, f"{self.spec.target} {NESTED_LABEL}")
        faults.add(is_unknown[rows], f"{self.spec.target} is not one of the --classes")
        return indices[rows]

    @functools.cached_property
    def missing_label(self) -> float:
        """What --missing-label stands for, read as the target is. NaN without that flag."""
        spec = self.spec
        if spec.missing_label is None:
            return np.nan
        faults = Faults(1)
        label = self.read_labels(pa.array([spec.missing_label]), faults)[0]
        if np.isnan(label) or not faults.clean.all():
            raise UsageError(
                f"--missing-label: {spec.missing_label!r} is no label of a {spec.task} task"
            )
        if spec.learn_early and label != 0:
            raise UsageError("--learn-early needs --missing-label 0")
        return float(label)

    def _with_missing_label(self, label: np.ndarray, label_due: np.ndarray) -> np.ndarray:
        """--missing-label stands in for each label that did not come in time, as in a join."""
        came_in_time = (label_due < AFTER_ALL) & ~np.isnan(label)
        return np.where(came_in_time, label, self.missing_label)

    def _end_of_wait(
        self, label: np.ndarray, label_due: np.ndarray, time: np.ndarray, batch_start: np.ndarray
    ) -> np.ndarray:
        """`label_due` under --missing-label, as it would be in a join.

        Every event waits for the whole timeout, or else the labels that came would be learned
        before the silences. With --learn-early only a positive waits, until its label comes.
        """
        if self.spec.learn_early:
            return np.where(label == 1, label_due, batch_start)
        return self.clock.start(time + self.spec.micros("label_timeout"))

    # Keys, series and ids.

    def _identity(
        self, columns: Columns, content: np.ndarray, time: np.ndarray, faults: Faults
    ) -> _Fields:
        """The fields that tell one event from another. `content` is from `content_hashes`."""
        spec = self.spec
        fields: _Fields = {}
        key_hash: np.ndarray | int = 0
        if spec.key:
            keys = read_keys(columns, spec)
            key_hash = hash_texts(keys.texts)[keys.rows]
            fields["key"] = keys.texts.take(keys.rows)
            fields["key_hash"] = key_hash
        if spec.job_kind.has_series:
            series = read_series(columns, spec)
            series_hash = combine(key_hash, hash_texts(series.texts)[series.rows])
            fields["series"] = series.texts.take(series.rows)
            fields["series_hash"] = series_hash
            content = combine(content, series_hash)
        if spec.id:
            fields |= self._id_fields(cells.decoded(columns[spec.id]), faults)
        else:
            fields["id_hash"] = row_hashes.stand_in_ids(spec, columns, content, time, key_hash)
        fields["id_is_hash"] = np.full(len(time), not spec.id)
        return fields

    def _id_fields(self, column: pa.Array, faults: Faults) -> _Fields:
        """As `read_ids`, but a row that is only scored may lack its id, and is marked `no_id`."""
        if not self._scoring:
            return self.read_ids(column, faults)
        id_faults = Faults(len(column))
        fields = self.read_ids(column, id_faults)
        has_no_id = id_faults.having(self._id_is_missing)
        faults.include(id_faults, besides=has_no_id)
        if has_no_id.any():
            fields["no_id"] = has_no_id
        return fields

    @property
    def _id_is_missing(self) -> str:
        return f"{self.spec.id} is missing"

    def read_ids(self, column: pa.Array, faults: Faults) -> _Fields:
        """The field `id_hash`, and `id` if the ids are text. A whole number is its own hash."""
        id_type = self.spec.id_type
        if pa.types.is_signed_integer(column.type) and id_type != "text":
            faults.add(cells.mask(column.is_null()), self._id_is_missing)
            return {"id_hash": column.cast(pa.int64()).fill_null(0)}
        numbers = cells.plain_integers(column)
        if numbers is None:
            return self._read_any_ids(column, faults)
        if id_type == "integer":
            return {"id_hash": numbers}
        return {"id_hash": numbers, "id": column}

    def _read_any_ids(self, column: pa.Array, faults: Faults) -> _Fields:
        spec = self.spec
        texts = pc.utf8_trim_whitespace(cells.as_text(spaces.as_seen(spec, column))).fill_null("")
        faults.add(cells.mask(pc.equal(texts, "")), self._id_is_missing)
        if spec.id_type == "integer" or not spec.as_written:
            texts = cells.whole_numbers(texts)
        if spec.id_type == "integer":
            numbers, fits = _as_int64(texts)
            faults.add(~fits, f"{spec.id} is not a whole number; see --id-type")
            return {"id_hash": numbers}
        is_whole = cells.matches(texts, WHOLE_NUMBER)
        numbers = pc.if_else(is_whole, texts, "0").cast(pa.int64()).to_numpy()
        return {"id_hash": np.where(is_whole, numbers, hash_texts(texts)), "id": texts}

    # What only the metrics, the report and the predictions use.

    def _fields_for_outputs(
        self, columns: Columns, time: np.ndarray, id_hash: np.ndarray
    ) -> _Fields:
        spec = self.spec
        fields: _Fields = {}
        if spec.group:
            fields["group"] = tokens.cell_hashes(
                spec.group, spaces.as_seen(spec, columns[spec.group])
            )
        named_columns = [] if self._scoring else names.named_columns(spec)
        if named_columns:
            categories = [spaces.as_seen(spec, columns[name]) for name in named_columns]
            fields["names"] = names.of(categories, time, id_hash)
        for name in spec.keep:
            fields[f"keep:{name}"] = cells.decoded(columns[name])
        return fields

    def _read_baseline(self, column: pa.Array) -> np.ndarray:
        """NaN for a cell that is no prediction of this task.

        Its row is not rejected, since then the model would depend on --baseline.
        """
        task = self.spec.objective
        if task.classes:
            return self._read_classes(column, Faults(len(column)))
        numbers = self.notation.numbers(column).values
        lowest, highest = task.bounds
        fits = (lowest <= numbers) & (numbers <= highest) & (np.abs(numbers) <= LARGEST)
        return np.where(fits, numbers, np.nan)


def _as_int64(texts: pa.Array) -> tuple[np.ndarray, np.ndarray]:
    """The numbers, and a mask of the texts that a column of int64 could have been written as."""
    is_short = cells.matches(texts, WHOLE_NUMBER)
    is_long = cells.matches(texts, r"^-?[1-9]\d{18}$")
    is_in_range = cells.mask(pc.less_equal(pc.utf8_ltrim(texts, "-"), str(2**63 - 1)))
    fits = is_short | (is_long & is_in_range)
    return pc.if_else(fits, texts, "0").cast(pa.int64()).to_numpy(), fits
