"""From the elements of a user's PCollection to chunks of events."""

import random
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any

import apache_beam as beam
import numpy as np
import pyarrow as pa
from apache_beam.metrics import Metrics
from apache_beam.transforms.window import GlobalWindows
from apache_beam.utils.timestamp import Timestamp
from apache_beam.utils.windowed_value import WindowedValue

from fourier_beam.models.cycles.clock import EARLIEST, LATEST
from fourier_beam.models.errors import UsageError
from fourier_beam.operators.events import records, rejects, tables, wrappers
from fourier_beam.operators.events.absent import absent_fields
from fourier_beam.operators.events.columns import Columns, with_kept_text
from fourier_beam.operators.events.labels import read_labels, with_shards
from fourier_beam.operators.events.misfits import MisfitWatch
from fourier_beam.operators.events.parser import Parser
from fourier_beam.operators.events.plain_types import with_plain_types
from fourier_beam.operators.events.rejects import ELEMENTS, Faults
from fourier_beam.operators.events.rows import Receipts
from fourier_beam.operators.events.wanted import wanted_by
from fourier_beam.operators.learning.chunks import Arrivals
from fourier_beam.operators.spec import Spec
from fourier_beam.operators.transforms.counters import NAMESPACE
from fourier_beam.operators.transforms.routing import ROUTER, addressed, for_shards
from fourier_beam.operators.transforms.trainer import Keyed

# Single rows are parsed once there are so many, or once they have so many values.
_BUFFER_ROWS = 8192
_BUFFER_VALUES = 400_000


def record_of(element: Any) -> Mapping[str, Any]:
    """A dict, a Beam row, a named tuple or JSON text as flat fields. Else raises ValueError."""
    if isinstance(element, bytes | str):
        return records.decode_record(element)
    fields = element._asdict() if hasattr(element, "_asdict") else element
    if not isinstance(fields, Mapping):
        raise ValueError("not a dict, a Beam row, JSON text or an Arrow batch")
    fields = {k: v.to_rfc3339() if isinstance(v, Timestamp) else v for k, v in fields.items()}
    return records.flat_record(fields)


class ParseElements(beam.DoFn):
    """Single rows are gathered within a bundle. A `live` chunk keeps its rows for rejected/.

    With `labels`, the elements are label records. A table that `is_loose` has only the columns and
    the types that its own rows have, so it is read as dicts are.
    """

    def __init__(
        self, spec: Spec, live: bool, labels: bool = False, is_loose: bool = False
    ) -> None:
        self._spec = spec
        self._live = live
        self._labels = labels
        self._is_loose = is_loose
        self._wanted = wanted_by(spec)
        self._opens_envelopes = wrappers.opens_envelopes(self._wanted.names)
        self._misfits = MisfitWatch(spec)
        self._has_greeted = False
        self._has_seen_all_fields = False

    def start_bundle(self) -> None:
        self._records: list[Mapping[str, Any]] = []
        self._timestamps: list[int] = []
        self._value_count = 0

    def process(
        self, element: Any, timestamp: Timestamp = beam.DoFn.TimestampParam
    ) -> Iterable[Any]:
        """The usual element is a flat dict, and makes no generator."""
        is_usual = self._has_greeted and type(element) is dict and records.is_flat(element)
        if not (is_usual and self._wanted.is_spelt_as_wanted(element)):
            return self._process_any(element, timestamp.micros)
        # It is copied, since a transform may fill the same dict anew.
        is_full = self._gather(element.copy(), timestamp.micros)
        return self._flush() if is_full else ()

    def _gather(self, record: Mapping[str, Any], timestamp: int) -> bool:
        """Returns whether it is time to parse."""
        self._records.append(record)
        self._timestamps.append(timestamp)
        self._value_count += len(record)
        return len(self._records) >= _BUFFER_ROWS or self._value_count >= _BUFFER_VALUES

    def _process_any(self, element: Any, timestamp: int) -> Iterator[Any]:
        if not self._has_greeted and self._spec.shard_count > 1:
            # A checkpoint needs files from every shard, also from one that gets no event.
            yield from ((shard, Arrivals()) for shard in range(self._spec.shard_count))
        self._has_greeted = True
        if isinstance(element, pa.Table | pa.RecordBatch):
            yield from self._of_batch(pa.table(element), timestamp)
            return
        try:
            rows = _rows_of(element, self._opens_envelopes)
        except ValueError as error:
            yield _rejected(element, 1, error)
            return
        if rows is None:
            Metrics.counter(NAMESPACE, "tombstones").inc()
            return
        for number, row in enumerate(rows, 1):
            try:
                record = self._wanted.respelt(record_of(row))
            except ValueError as error:
                yield _rejected(row, number, error)
                continue
            if self._gather(record, timestamp):
                yield from self._flush()

    def finish_bundle(self) -> Iterator[WindowedValue]:
        return self._flush()

    def _flush(self) -> Iterator[WindowedValue]:
        gathered = self._records
        timestamps = np.array(self._timestamps)
        self.start_bundle()
        if gathered:
            earliest = Timestamp(micros=int(timestamps.min()))
            table = self._wanted.table_of(gathered)
            for keyed in self._of_table(table, timestamps, is_loose=True):
                yield GlobalWindows.windowed_value(keyed, earliest)

    def _of_batch(self, table: pa.Table, timestamp: int) -> Iterator[Keyed]:
        try:
            table = with_plain_types(table)
        except (ValueError, OverflowError, pa.ArrowException) as error:
            yield 0, Arrivals(rejected=_all_rejected(table, f"the batch cannot be read: {error}"))
            return
        if not (self._labels or self._is_loose):
            try:
                Columns(table).require(self._spec, "the batch", labelled=False)
            except UsageError as error:
                absent = self._absent(table, is_rejected=True)
                yield 0, Arrivals(rejected=_all_rejected(table, str(error)), absent=absent)
                return
        yield from self._of_table(table, np.full(len(table), timestamp), self._is_loose)

    def _of_table(self, table: pa.Table, timestamps: np.ndarray, is_loose: bool) -> Iterator[Keyed]:
        if self._labels:
            chunk = self._parse_labels(table, timestamps)
        else:
            typed = with_kept_text(table, self._spec.keep) if is_loose else table
            chunk = Arrivals(*Parser(self._spec).parse(typed, ELEMENTS, numbered=self._live))
            self._misfits.hear(table)
        chunk = replace(chunk, absent=self._absent(table))
        if not self._live:
            yield from for_shards(self._spec, chunk)
            return
        for shard, part in addressed(self._spec, chunk, self._labels):
            yield shard, _with_origins(part, table) if part.events and shard != ROUTER else part

    def _parse_labels(self, table: pa.Table, timestamps: np.ndarray) -> Arrivals:
        """A record with no time of its own is known at its element's, if that has a real one."""
        are_real = ((timestamps > EARLIEST) & (timestamps < LATEST)).all()
        faults = Faults(len(table))
        labels = read_labels(Parser(self._spec), table, faults, timestamps if are_real else None)
        usable = with_shards(self._spec, labels, table)[faults.clean & ~np.isnan(labels.label)]
        rejected = faults.rejects(table, ELEMENTS, np.arange(len(table)) + 1)
        return Arrivals(rejected=rejected, labels=usable)

    def _absent(self, table: pa.Table, is_rejected: bool = False) -> pa.Table | None:
        """Once a table has had every field, there is nothing more to tell."""
        if self._has_seen_all_fields or not len(table):
            return None
        header = Columns(table)
        absent = absent_fields(
            self._spec, header, len(table), self._labels, is_rejected=is_rejected
        )
        self._has_seen_all_fields = len(absent) == 1
        return absent


def _all_rejected(table: pa.Table, reason: str) -> pa.Table:
    numbers = np.arange(len(table)) + 1
    return rejects.rejects(ELEMENTS, numbers, [reason] * len(table), rejects.as_json(table))


def _rejected(row: Any, number: int, error: ValueError) -> Keyed:
    return 0, Arrivals(rejected=rejects.rejects(ELEMENTS, [number], [str(error)], [repr(row)]))


def _rows_of(element: Any, opens_envelopes: bool) -> list[Any] | None:
    """Text may have any form that a message of JSON has. None for a tombstone."""
    if not isinstance(element, bytes | str):
        return [element]
    data = element if isinstance(element, bytes) else element.encode(errors="surrogatepass")
    rows = wrappers.json_rows(data, opens_envelopes)
    if rows == [wrappers.TOMBSTONE]:
        return None
    return [element] if rows == [data] else [row for row in rows if row.strip()]


def _with_origins(chunk: Arrivals, table: pa.Table) -> Arrivals:
    """Its shard may yet reject an event. Few ever are, so their rows stay Arrow until then."""
    events = chunk.events
    assert events
    places, numbers = np.unique(events.row - 1, return_inverse=True)
    rows = table if len(places) == len(table) else table.take(places)
    name = random.getrandbits(63)  # Chunks may be merged.
    data = pa.array([tables.to_bytes(rows)], pa.large_binary())
    origins = Receipts.of({"message": [name], "source": [ELEMENTS], "data": data})
    events = events.replace(message=np.full(len(events), name), row=numbers + 1)
    return replace(chunk, events=events, origins=origins)
