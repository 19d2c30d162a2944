"""The parser: a user's table in, events and rejected rows out."""

import functools
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fourier_beam.models.config.flags import plain_name
from fourier_beam.models.cycles.clock import AFTER_ALL, to_wall
from fourier_beam.models.cycles.zones import is_timezone
from fourier_beam.models.errors import UsageError
from fourier_beam.models.features.hashing import combine
from fourier_beam.operators.events import cells, names, strays, tokens, wide
from fourier_beam.operators.events.columns import Columns
from fourier_beam.operators.events.hashing import hash_numbers, hash_texts
from fourier_beam.operators.events.keys import read_keys, read_series
from fourier_beam.operators.events.rejects import Faults
from fourier_beam.operators.events.rows import Events
from fourier_beam.operators.events.schema import Schema
from fourier_beam.operators.events.times import Times, read_times

WHOLE_NUMBER = r"^(0|-?[1-9]\d{0,17})$"
# Squares of anything up to this size are summed in float64 without overflow.
LARGEST = 1e100
UNREADABLE_TIME = "is not a time from 1800 to 2249 in a known spelling; see --time-format"

_Fields = dict[str, np.ndarray | pa.Array]


class Parsed(NamedTuple):
    events: Events
    rejected: pa.Table


class Parser:
    """Applies settled settings to tables. Each row's result depends on that row alone."""

    def __init__(self, spec: Schema, latest: int = AFTER_ALL, scoring: bool = False) -> None:
        """Rows after `latest` are strays. When only `scoring`, a row needs no id or label."""
        self.spec, self._latest, self._scoring = spec, latest, scoring
        self.clock = spec.clock
        self.notation = cells.Notation(spec.decimal, tuple(spec.missing))

    def parse(
        self,
        table: pa.Table,
        source: str = "",
        rows: np.ndarray | None = None,
        numbered: bool = False,
    ) -> Parsed:
        """`rows` are the rows' places in `source`. Events that are `numbered` keep theirs."""
        places = np.arange(table.num_rows) + 1 if rows is None else rows
        if self.spec.series_columns:
            table, wide_rows = wide.lengthened(self.spec, table)
            places = places[wide_rows]
        events = self.read_events(table, faults := Faults(table.num_rows))
        if numbered:
            events = events.replace(row=places)
        return Parsed(events[faults.clean], faults.rejects(table, source, places))

    def no_events(self) -> Events:
        return self.parse(pa.table({})).events

    def read_events(self, table: pa.Table, faults: Faults) -> Events:
        """An event for each row. Those of rows at fault hold placeholders."""
        spec, columns = self.spec, Columns(table)
        fields = self._times(columns, faults)
        # Where labels are joined, one in the event's own row is not known yet.
        labels = pa.nulls(table.num_rows, pa.string()) if spec.joins else columns[spec.target]
        if spec.aggregate == "count" and not self._scoring:
            labels = pa.repeat(1.0, table.num_rows)
        fields["label"] = self.read_labels(labels, faults)
        if spec.labels_in_rows and spec.missing_label is not None and not self._scoring:
            fields |= self._when_waits_end(fields)
        fields |= self._features(columns, faults)
        fields |= self._identity(columns, fields, faults)
        fields["id_is_hash"] = np.full(table.num_rows, not spec.id)
        if spec.group:
            fields["group"] = tokens.cell_hashes(spec.group, columns[spec.group])
        if not self._scoring and (named := names.named_columns(spec)):
            id_hash = np.asarray(fields["id_hash"])
            fields["names"] = names.of([columns[name] for name in named], fields["time"], id_hash)
        return Events.of(fields | {f"keep:{n}": cells.decoded(columns[n]) for n in spec.keep})

    @functools.cached_property
    def missing_label(self) -> float:
        """What --missing-label stands for, read as the target is. NaN without it."""
        if (spec := self.spec).missing_label is None:
            return np.nan
        value = self.read_labels(pa.array([spec.missing_label]), faults := Faults(1))[0]
        if np.isnan(value) or not faults.clean.all():
            raise UsageError(
                f"--missing-label: {spec.missing_label!r} is no label of a {spec.task} task"
            )
        if spec.learn_early and value:
            raise UsageError("--learn-early needs --missing-label 0")
        return float(value)

    def _when_waits_end(self, fields: _Fields) -> _Fields:
        """Labels in the events' own rows, on the terms of those that are joined."""
        came = (fields["label_due"] < AFTER_ALL) & ~np.isnan(fields["label"])
        label = np.where(came, fields["label"], self.missing_label)
        if self.spec.learn_early:
            return {
                "label": label,
                "label_due": np.where(label == 1, fields["label_due"], fields["batch_start"]),
            }
        ends = fields["time"] + self.spec.micros("label_timeout")
        return {"label": label, "label_due": self.clock.start(ends)}

    def read_times(self, columns: Columns, name: str) -> Times:
        spelling = self.spec.time_format
        return read_times(
            columns.times(name, spelling), spelling, self.notation, self.spec.timezone
        )

    def read_event_times(self, columns: Columns, faults: Faults) -> np.ndarray:
        spec = self.spec
        times = self.read_times(columns, spec.time)
        faults.add(times.missing, f"{spec.time} is missing")
        faults.add(times.bad, f"{spec.time} {UNREADABLE_TIME}")
        return times.real(spec.timezone)

    def _times(self, columns: Columns, faults: Faults) -> _Fields:
        spec = self.spec
        time = self.read_event_times(columns, faults)
        faults.add(time > self._latest, strays.REASON)
        due = batch = self.clock.start(time)
        if spec.label_time and not spec.joins:
            known = self.read_times(columns, spec.label_time)
            faults.add(known.bad, f"{spec.label_time} {UNREADABLE_TIME}")
            due = self.clock.start(when := np.maximum(known.real(spec.timezone), time))
            due[known.missing | (when - time > (spec.micros("label_timeout") or AFTER_ALL))] = (
                AFTER_ALL
            )
        elif delay := spec.micros("label_delay"):
            due = self.clock.start(time + delay)
        return {
            "time": time,
            "wall": self._wall(columns, time, faults),
            "batch_start": batch,
            "label_due": due,
        }

    def _wall(self, columns: Columns, time: np.ndarray, faults: Faults) -> np.ndarray:
        wall = to_wall(self.spec.timezone, time)
        if name := self.spec.timezone_column:
            zones, rows = cells.distinct(columns[name])
            for index, zone in enumerate(zones.to_pylist()):
                if zone and (here := rows == index).any():
                    if is_timezone(zone):
                        wall[here] = to_wall(zone, time[here])
                    else:
                        faults.add(here, f"{name} is not a time zone such as America/New_York")
        return wall

    def read_labels(self, column: pa.Array, faults: Faults) -> np.ndarray:
        task, name = self.spec.objective, self.spec.target
        if task.classes:
            texts, rows = cells.distinct(column)
            texts, classes = cells.canonical(texts), cells.canonical(pa.array(self.spec.classes))
            found = pc.index_in(texts, classes).cast(pa.float64()).to_numpy(zero_copy_only=False)
            unknown = np.isnan(found) & ~self.notation.is_missing(texts)
            faults.add(unknown[rows], f"{name} is not one of the --classes")
            return found[rows]
        numbers, bad = self.notation.numbers(column)
        labels, others = task.labels(numbers)
        faults.add(bad, f"{name} {task.unreadable}")
        for reason, rows in others.items():
            faults.add(rows, f"{name} {reason}")
        faults.add(np.abs(labels) > LARGEST, f"{name} is beyond {LARGEST:g}")
        return labels

    def _numbers(self, columns: Columns, name: str, faults: Faults) -> np.ndarray:
        values, bad = self.notation.numbers(columns[name])
        faults.add(bad, f"{name} is not a finite number")
        return np.clip(values, -LARGEST, LARGEST)

    def _features(self, columns: Columns, faults: Faults) -> _Fields:
        spec, size = self.spec, columns.table.num_rows
        numeric = np.zeros((len(spec.numeric or ()) or 1, size))
        for index, name in enumerate(sorted(spec.numeric or (), key=plain_name)):
            numeric[index] = self._numbers(columns, name, faults)
        features = {
            name: tokens.categories(name, self._categories(columns[name]), tuple(spec.missing))
            for name in sorted(spec.categorical or (), key=plain_name)
        }
        features |= {
            n: tokens.words(n, columns[n]) for n in sorted(spec.text or (), key=plain_name)
        }
        for name, own in features.items():
            if len(own.rows) > tokens.MAX_ITEMS:
                long = np.bincount(own.rows, minlength=size) > tokens.MAX_ITEMS
                faults.add(long, f"{name} is over the limit of {tokens.MAX_ITEMS:,} items or words")
        row_tokens = tokens.by_row(list(features.values()), size)
        offsets, hashes = row_tokens.offsets, row_tokens.hashes
        fields = {
            "numeric": pa.FixedSizeListArray.from_arrays(numeric.T.ravel(), len(numeric)),
            **row_tokens.fields(),
        }
        if spec.weight:
            weight = self._numbers(columns, spec.weight, faults)
            faults.add(weight < 0, f"{spec.weight} is a negative weight")
            fields["weight"] = np.nan_to_num(weight, nan=1.0)
        running = np.zeros(len(hashes) + 1, np.int64)
        np.cumsum(hashes, out=running[1:])
        fields["content"] = running[offsets[1:]] - running[offsets[:-1]]
        for values in (*numeric, *([fields["weight"]] if spec.weight else [])):
            fields["content"] = combine(fields["content"], hash_numbers(values))
        return fields

    def _categories(self, column: pa.Array) -> pa.Array:
        if "production" in self.spec.trained_models:
            return cells.as_text(column)  # A torch network takes one code for a whole list.
        if pa.types.is_floating(column.type) and not self.spec.as_written:
            return cells.whole_numbers(cells.as_text(column))  # Arrow writes 1e+10.
        return column

    def _identity(self, columns: Columns, fields: _Fields, faults: Faults) -> _Fields:
        spec = self.spec
        content = combine(
            combine(fields["content"], hash_numbers(fields["label"])), fields["label_due"]
        )
        # Of two rows with one id and time, the one with a label sorts first, and is the one kept.
        found: _Fields = {"content": (content & (2**62 - 1)) - 2**62 * ~np.isnan(fields["label"])}
        if spec.key:
            keys, rows = read_keys(columns, spec)
            found |= {"key": keys.take(rows), "key_hash": hash_texts(keys)[rows]}
        if spec.job_kind.has_series:
            series, rows = read_series(columns, spec)
            hashes = combine(found.get("key_hash", 0), hash_texts(series)[rows])
            found |= {"series": series.take(rows), "series_hash": hashes}
            content = combine(content, hashes)
        if spec.id:
            own = Faults(columns.table.num_rows)
            found |= self.read_ids(cells.decoded(columns[spec.id]), own)
            missing = own.having(f"{spec.id} is missing") & self._scoring
            faults.include(own, besides=missing)
            return found | ({"no_id": missing} if missing.any() else {})
        id_hash = combine(combine(content, fields["time"]), found.get("key_hash", 0))
        for index in columns.unused(spec):
            id_hash += tokens.cell_hashes(columns.names[index], columns.at(index))
        return found | {"id_hash": id_hash}

    def read_ids(self, column: pa.Array, faults: Faults) -> _Fields:
        spec = self.spec
        if pa.types.is_signed_integer(column.type) and spec.id_type != "text":
            faults.add(cells.mask(column.is_null()), f"{spec.id} is missing")
            return {"id_hash": column.cast(pa.int64()).fill_null(0)}
        if (numbers := cells.plain_integers(column)) is not None:
            return {"id_hash": numbers} | ({} if spec.id_type == "integer" else {"id": column})
        texts = pc.utf8_trim_whitespace(cells.as_text(column)).fill_null("")
        faults.add(cells.mask(pc.equal(texts, "")), f"{spec.id} is missing")
        if spec.id_type == "integer" or not spec.as_written:
            texts = cells.whole_numbers(texts)
        whole = cells.matches(texts, WHOLE_NUMBER)
        numbers = pc.if_else(whole, texts, "0").cast(pa.int64()).to_numpy()
        if spec.id_type == "integer":
            faults.add(~whole, f"{spec.id} is not a whole number; see --id-type")
            return {"id_hash": numbers}
        return {"id_hash": np.where(whole, numbers, hash_texts(texts)), "id": texts}
