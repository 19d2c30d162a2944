"""The parser: a user's table in, events and rejected rows out.

An events table has these columns, and is all that the learner sees of its input.

    time, wall   real and wall-clock time, in microseconds since 1970
    batch, due   the micro-batch of the event, and the one in which its label is known
    rank         the id if it is a whole number, else its hash; without --id, the row's hash
    content      a hash of what is learned from the row, to break ties that ids leave
    label        NaN where missing; a class's index in a multiclass task
    numeric      the numeric features, by name, unscaled
    tokens       the hashed categories and words; `shares` has their weights
    weight, id, key, key_hash, keep:NAME    only where the settings call for them
    source, row, raw                        only from a live source
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fourier_beam.models.clock import AFTER_ALL, Clock, to_wall
from fourier_beam.models.parsing import cells, rejects, tokens
from fourier_beam.models.parsing.columns import Columns
from fourier_beam.models.parsing.hashing import combine, hash_numbers, hash_texts
from fourier_beam.models.parsing.rejects import Faults
from fourier_beam.models.parsing.times import Times, read_times
from fourier_beam.models.spec import Spec, is_timezone, plain_name

WHOLE_NUMBER = r"^(0|-?[1-9]\d{0,17})$"
# Squares of anything up to this size are summed in float64 without overflow.
LARGEST = 1e100

_Fields = dict[str, np.ndarray | pa.Array]


class Parsed(NamedTuple):
    events: pa.Table
    rejected: pa.Table


class Parser:
    """Applies settled settings to tables. Each row's result depends on that row alone."""

    def __init__(self, spec: Spec) -> None:
        self.spec = spec
        self.clock = Clock.of(spec)
        self.notation = cells.Notation(spec.decimal, tuple(spec.missing))

    def parse(
        self,
        table: pa.Table,
        source: str | Sequence[str] = "",
        rows: np.ndarray | None = None,
        raw: Sequence[str] | None = None,
    ) -> Parsed:
        """`rows` are the rows' places in `source`, which is one name or one for each row.

        With `raw`, the rows as they came, events keep their origin and can still be rejected later.
        """
        columns, faults = Columns(table), Faults(table.num_rows)
        fields = self._times(columns, faults)
        fields["label"] = self._labels(columns[self.spec.target], faults)
        fields |= self._features(columns, faults)
        fields |= self._identity(columns, fields, faults)
        fields |= {f"keep:{name}": cells.decoded(columns[name]) for name in self.spec.keep}
        clean = faults.clean
        if raw is None and clean.all():
            return Parsed(pa.table(fields), rejects.NONE)
        places = np.arange(table.num_rows) + 1 if rows is None else rows
        sources = pa.repeat(source, len(places)) if isinstance(source, str) else pa.array(source)
        if raw is None:
            bad = pa.array(rejects.as_json(table.filter(~clean)))
        else:
            texts = pa.array(raw, pa.string())
            fields |= {"source": sources, "row": places, "raw": texts}
            bad = texts.filter(~clean)
        rejected = [sources.filter(~clean), places[~clean], faults.reasons(), bad]
        return Parsed(pa.table(fields).filter(clean), pa.table(rejected, schema=rejects.SCHEMA))

    def read_times(self, columns: Columns, name: str) -> Times:
        return read_times(columns.times(name), self.spec.time_format, self.notation)

    def _times(self, columns: Columns, faults: Faults) -> _Fields:
        spec = self.spec
        unreadable = "is not a time from 1800 to 2249 in a known spelling; see --time-format"
        times = self.read_times(columns, spec.time)
        faults.add(times.missing, f"{spec.time} is missing")
        faults.add(times.bad, f"{spec.time} {unreadable}")
        time = times.real(spec.timezone)
        due = batch = self.clock.start(time)
        if spec.label_time:
            known = self.read_times(columns, spec.label_time)
            faults.add(known.bad, f"{spec.label_time} {unreadable}")
            due = self.clock.start(np.maximum(known.real(spec.timezone), time))
            due[known.missing] = AFTER_ALL
        elif delay := spec.micros("label_delay"):
            due = self.clock.start(time + delay)
        return {"time": time, "wall": self._wall(columns, time, faults), "batch": batch, "due": due}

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

    def _labels(self, column: pa.Array, faults: Faults) -> np.ndarray:
        task, name = self.spec.task, self.spec.target
        if task == "multiclass":
            texts, rows = cells.distinct(column)
            texts, classes = cells.canonical(texts), cells.canonical(pa.array(self.spec.classes))
            found = pc.index_in(texts, classes).cast(pa.float64()).to_numpy(zero_copy_only=False)
            unknown = np.isnan(found) & ~self.notation.is_missing(texts)
            faults.add(unknown[rows], f"{name} is not one of the --classes")
            return found[rows]
        labels, bad = self.notation.numbers(column)
        if task == "binary":
            bad = bad | ~(np.isnan(labels) | (labels == 0) | (np.abs(labels) == 1))
            faults.add(bad, f"{name} is not true/false, yes/no, 1/0 or 1/-1; see --task")
            return np.maximum(labels, 0)
        faults.add(bad, f"{name} is not a finite number")
        faults.add(np.abs(labels) > LARGEST, f"{name} is beyond {LARGEST:g}")
        if task == "count":
            faults.add(labels < 0, f"{name} is a negative count")
        return labels

    def _numbers(self, columns: Columns, name: str, faults: Faults) -> np.ndarray:
        values, bad = self.notation.numbers(columns[name])
        faults.add(bad, f"{name} is not a finite number")
        return np.clip(values, -LARGEST, LARGEST)

    def _features(self, columns: Columns, faults: Faults) -> _Fields:
        spec, size = self.spec, columns.table.num_rows
        names = sorted(spec.numeric or (), key=plain_name)
        numeric = np.zeros((size, max(len(names), 1)))
        for index, name in enumerate(names):
            numeric[:, index] = self._numbers(columns, name, faults)
        features = [
            tokens.categories(name, columns[name], tuple(spec.missing))
            for name in sorted(spec.categorical or (), key=plain_name)
        ]
        features += [tokens.words(n, columns[n]) for n in sorted(spec.text or (), key=plain_name)]
        offsets, hashes, shares = tokens.by_row(features, size)
        fields = {
            "numeric": pa.FixedSizeListArray.from_arrays(numeric.ravel(), numeric.shape[1]),
            "tokens": pa.LargeListArray.from_arrays(offsets, hashes),
            "shares": pa.LargeListArray.from_arrays(offsets, shares),
        }
        if spec.weight:
            weight = self._numbers(columns, spec.weight, faults)
            faults.add(weight < 0, f"{spec.weight} is a negative weight")
            fields["weight"] = np.nan_to_num(weight, nan=1.0)
        running = np.concatenate([[0], np.cumsum(hashes)])
        fields["content"] = running[offsets[1:]] - running[offsets[:-1]]
        for values in (*numeric.T, *([fields["weight"]] if spec.weight else [])):
            fields["content"] = combine(fields["content"], hash_numbers(values))
        return fields

    def _identity(self, columns: Columns, fields: _Fields, faults: Faults) -> _Fields:
        spec = self.spec
        content = combine(combine(fields["content"], hash_numbers(fields["label"])), fields["due"])
        # Of two rows with one id and time, the one with a label sorts first, and is the one kept.
        found: _Fields = {"content": (content & (2**62 - 1)) - 2**62 * ~np.isnan(fields["label"])}
        if spec.key:
            keys, rows = cells.distinct(columns[spec.key])
            found |= {"key": keys.take(rows), "key_hash": hash_texts(keys)[rows]}
        if spec.id:
            return found | self._ids(cells.decoded(columns[spec.id]), faults)
        rank = combine(combine(content, fields["time"]), found.get("key_hash", 0))
        for index in columns.unused(spec):
            rank += tokens.cell_hashes(columns.names[index], columns.at(index))
        return found | {"rank": rank}

    def _ids(self, column: pa.Array, faults: Faults) -> _Fields:
        spec = self.spec
        if pa.types.is_signed_integer(column.type) and spec.id_type != "text":
            faults.add(cells.mask(column.is_null()), f"{spec.id} is missing")
            return {"rank": column.cast(pa.int64()).fill_null(0)}
        texts = pc.utf8_trim_whitespace(cells.as_text(column)).fill_null("")
        faults.add(cells.mask(pc.equal(texts, "")), f"{spec.id} is missing")
        whole = cells.matches(texts, WHOLE_NUMBER)
        numbers = pc.if_else(whole, texts, "0").cast(pa.int64()).to_numpy()
        if spec.id_type == "integer":
            faults.add(~whole, f"{spec.id} is not a whole number; see --id-type")
            return {"rank": numbers}
        return {"rank": np.where(whole, numbers, hash_texts(texts)), "id": texts}
