"""A look over the input before the launch, to settle the open settings and learn its order."""

import hashlib
import itertools
import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from fourier_beam.models.comma_lists import split_list
from fourier_beam.models.config.flags import plain_name
from fourier_beam.models.cycles.clock import AFTER_ALL, BEFORE_ALL
from fourier_beam.models.errors import UsageError
from fourier_beam.operators.autodetect import conventions, infer
from fourier_beam.operators.autodetect.sparse import Sparse
from fourier_beam.operators.autodetect.vector_lengths import VectorLengths
from fourier_beam.operators.events import sizes, tables, wide
from fourier_beam.operators.events.columns import Columns, Header, wanted_names, with_kept_text
from fourier_beam.operators.events.keys import Keys, read_keys
from fourier_beam.operators.events.parser import Parsed, Parser
from fourier_beam.operators.events.strays import Past, Strays
from fourier_beam.operators.events.times.directives import names_only_a_week
from fourier_beam.operators.events.wanted import only_numeric
from fourier_beam.operators.formats.delimited import require_one_order
from fourier_beam.operators.formats.reader import ONE_OBJECT_A_LINE, Reader
from fourier_beam.operators.learning.intake import MAX_KEYS
from fourier_beam.operators.sources.ahead import ahead
from fourier_beam.operators.sources.files.paths import find_files, partitions
from fourier_beam.operators.sources.ordering import MOST_HELD, most_held_bytes
from fourier_beam.operators.spec import Spec

# The samples of all files together, unless that leaves a file fewer than its fewest rows.
_SAMPLE_ROWS = 100_000
_SAMPLE_BYTES = 32 << 20
_MEASURED_ROWS = 256
_FEWEST_SAMPLE_ROWS = 20
_LAYOUT = (
    "If the file has no header, add a first row of names. "
    "If its dates are columns, unpivot it to a row for each time"
)


class Span(NamedTuple):
    """A block of rows: the number of the last, their count, their first and last micro-batch."""

    end: int
    rows: int
    first: int
    last: int


@dataclass(frozen=True)
class Files:
    """Open files whose headers fit the settings."""

    readers: list[Reader]
    samples: list[Columns]
    as_text: list[str]  # The kept columns whose type is not the same in every file.

    @classmethod
    def open(
        cls,
        patterns: Sequence[str],
        spec: Spec,
        encoding: str,
        labelled: bool = True,
        flag: str = "--input",
        required: Spec | None = None,
    ) -> "Files":
        """Each file must have the columns of the settings, or else only the `required` ones'."""
        wanted = wanted_names(spec)
        numeric = only_numeric(spec)
        found = find_files(patterns, flag)
        readers = [
            replace(Reader.of(file, wanted, encoding), partition=partition, numeric=numeric)
            for file, partition in zip(found, partitions(found, patterns, wanted), strict=True)
        ]
        if not (readers := [reader for reader in readers if reader.format != "empty"]):
            raise UsageError(f"{flag}: {patterns[0]} is empty")
        samples = []
        for reader in readers:
            columns = _first_columns(reader, required or spec, labelled)
            samples.append(_sample(columns.table, len(readers)))
        loose = any(reader.format == "json" for reader in readers)
        as_text = [n for n in spec.keep if loose or len({part[n].type for part in samples}) > 1]
        return cls(readers, samples, as_text)

    def scan(self, reader: Reader, names: list[str]) -> Iterator[tuple[Columns, np.ndarray]]:
        parts = [
            part
            for name in names
            for part in {name, *name.split("+"), *name.split("+", 1), *split_list(name)}
        ]
        return ((Columns(block.table), block.rows) for block in reader.blocks(parts))

    def settle_spelling(self, spec: Spec, earlier: Spec | None) -> Spec:
        scans = (self.scan(reader, [spec.time]) for reader in self.readers)
        times = (columns.times(spec.time) for scan in scans for columns, _ in scan)
        semicolons = any(r.dialect and r.dialect.separator == ";" for r in self.readers)
        return infer.settle_spelling(spec, self.samples, times, earlier, semicolons)

    def unreadable_time(self, spec: Spec) -> str | None:
        """An example among the first rows."""
        for sample, name in itertools.product(self.samples, (spec.time, spec.label_time)):
            if name and (bad := Parser(spec).read_times(sample, name).bad).any():
                return str(sample.times(name, spec.time_format)[int(bad.argmax())])[:60]
        return None


def _sample(block: pa.Table, file_count: int) -> Columns:
    """A copy of one file's first rows, so that the rest of its block is freed."""
    rows_of_all_files = min(_SAMPLE_ROWS, int(_SAMPLE_BYTES / _row_bytes(block)))
    rows = max(rows_of_all_files // file_count, _FEWEST_SAMPLE_ROWS)
    return Columns(block.take(np.arange(min(rows, block.num_rows))))


def _row_bytes(table: pa.Table) -> float:
    return max(table.nbytes, 1) / max(table.num_rows, 1)


def _first_columns(reader: Reader, spec: Spec, labelled: bool) -> Columns:
    """The first rows. A field of JSON Lines need not be in them, if some later row has it."""
    first, names, reasons = None, set(), list[str]()
    for block in reader.blocks():
        first = first or Columns(block.table)
        names.update(block.table.column_names)
        reasons = reasons or block.broken["reason"][:1].to_pylist()
        header = Header(sorted(names)) if reader.format == "json" else first
        if all(header.find(name) is not None for _, name in header.named(spec)) or header is first:
            break
    assert first
    if reader.format == "json" and not any(names - set(reader.partition)):
        cause = f" (the first is {reasons[0]})" if reasons else ""
        raise UsageError(
            f"{reader.file.path} has no line that is a usable JSON object{cause}; "
            f"{ONE_OBJECT_A_LINE}"
        )
    doubt = ""
    if reader.dialect:  # Columns with no name are not read, but may be what the user meant.
        header, doubt = Header([*reader.dialect.names, *reader.partition]), reader.dialect.doubt
    if reader.format == "json" and first.table.num_rows == 1:
        doubt = f"it is a single JSON object; {ONE_OBJECT_A_LINE}"
    try:
        header.require(spec, reader.file.path, labelled, doubt)
    except UsageError as error:
        lacks_time = not all(map(header.has, header.parts(spec.time)))
        has_remedy = bool(doubt) or str(error).endswith("?")
        if lacks_time and not has_remedy:
            raise UsageError(f"{error}. {_LAYOUT}") from None
        raise
    return first


def fingerprint_of(readers: Sequence[Reader], spec: Spec) -> str:
    """The same only for the same files, unchanged and read in the same way."""
    spelling = [spec.time_format, spec.decimal, spec.missing]
    files = [[reader.file, reader.encoding] for reader in readers]
    return hashlib.sha256(json.dumps([files, spelling]).encode()).hexdigest()


def parsed_blocks(
    reader: Reader, parser: Parser, as_text: list[str]
) -> Iterator[tuple[Parsed, int]]:
    """Events and rejected rows, with the number of the last row read."""
    end = 0
    # A kept column goes to the outputs, where it must have its own type.
    kept = set(map(plain_name, parser.spec.keep))
    categories = [name for name in parser.spec.categorical or () if plain_name(name) not in kept]
    for block in reader.blocks(categories=categories):
        table = with_kept_text(block.table, as_text)
        for cut in wide.cuts(parser.spec, len(block.rows)):
            events, rejected = parser.parse(table[cut], reader.file.path, rows := block.rows[cut])
            if reader.format == "csv" and rejected.num_rows:
                at_fault = np.isin(block.rows, tables.column(rejected, "row"))
                require_one_order(block.table.filter(at_fault), reader.file.path)
            end, broken = (
                int(rows[-1]) if len(rows) else end,
                block.broken[: 0 if cut.start else None],
            )
            yield Parsed(events, tables.concat([broken, rejected])), end


def _require_no_week(spec: Spec, parts: list[str]) -> None:
    """Of a --time that cannot be read. Without a format, the second of two columns is a clock."""
    if len(parts) == 2 and not spec.time_format and "week" in plain_name(parts[1]):
        raise UsageError(
            f"--time {spec.time}: for ISO weeks give --time-format '%G %V', or '%Y %W' if week 1 "
            "starts on the first Monday"
        )


def _event_bytes(spec: Spec, samples: Sequence[Columns]) -> int:
    """By the first rows, since texts, lists and kept columns may have any length."""
    events = Parser(spec).parse(samples[0].table[:_MEASURED_ROWS]).events
    return max(sizes.event_bytes(spec), events.table.nbytes // max(len(events), 1))


@dataclass(frozen=True)
class Survey:
    spec: Spec  # With nothing left open.
    readers: list[Reader]  # By their earliest event.
    spans: list[list[Span]]
    as_text: list[str]
    keys: int  # The distinct values of --key.
    strays: Strays
    unreadable_time: str | None  # An example.
    event_bytes: int  # An estimate for one parsed event.
    latest: int = AFTER_ALL  # Later events are strays.

    @classmethod
    def of(cls, files: Files, spec: Spec, earlier: Spec | None = None) -> "Survey":
        spec = files.settle_spelling(spec, earlier)
        each = len(spec.series_columns) or 1
        census, parser, found = infer.Census(spec), Parser(spec), []
        sparse, keys = Sparse(spec, files.samples), Keys(MAX_KEYS * spec.shard_count)
        strays, unreadable = Strays(spec), files.unreadable_time(spec)
        if unreadable:
            _require_no_week(spec, files.samples[0].parts(spec.time))
        lengths = VectorLengths(spec, earlier)
        for sample in files.samples:
            lengths.add(sample)
        names = [spec.time, *census.columns, *([spec.key] if spec.key else [])]
        for reader in files.readers:
            spans = []
            still_empty = [*sparse.empty, *lengths.unseen]
            for columns, rows in ahead(files.scan(reader, [*names, *still_empty]), 2):
                sparse.add(columns, rows)
                lengths.add(columns)
                if spec.key:
                    keys.add(*read_keys(columns, spec))
                times = parser.read_times(columns, spec.time)
                census.add(columns, dated := ~times.missing & ~times.bad)
                if not unreadable and times.bad.any():
                    unreadable = str(columns.times(spec.time)[int(times.bad.argmax())])[:60]
                    parts = columns.parts(spec.time)
                    if len(parts) == 2 and not names_only_a_week(spec.time_format):
                        conventions.require_no_hour_25(parts[1], columns[parts[1]])
                strays.add((real := times.real(spec.timezone))[dated])
                for cut in (cut for cut in wide.cuts(spec, len(rows)) if dated[cut].any()):
                    ends = np.array([real[cut].min(), real[cut].max()])
                    first, last = parser.clock.start(ends).tolist()
                    spans.append(Span(int(rows[cut][-1]), len(rows[cut]) * each, first, last))
            found.append((min((span.first for span in spans), default=AFTER_ALL), reader, spans))
        found.sort(key=lambda entry: entry[0])
        if found[0][2]:
            spec = sparse.settle_features(census.settled())
        else:
            # With no readable time there is nothing to infer from. Any task will reject every row.
            if spec.task in (None, "multiclass") and not spec.classes:
                spec = spec.replace(task="binary")
            spec = infer.settle_features(spec, files.samples)
        spec = lengths.settled(spec)
        readers, places = [entry[1] for entry in found], [entry[2] for entry in found]
        return cls(
            spec=spec,
            readers=readers,
            spans=places,
            as_text=files.as_text,
            keys=len(keys),
            strays=strays,
            unreadable_time=unreadable,
            event_bytes=_event_bytes(spec, files.samples),
        )

    def after(self, past: Past) -> "Survey":
        """Less the strays, for a model that has seen so much."""
        if (latest := self.strays.limit(past)) == AFTER_ALL:
            return self
        end = self.spec.clock.bounds(latest)[0]
        spans = [
            [span._replace(first=min(span.first, end), last=min(span.last, end)) for span in own]
            for own in self.spans
        ]
        return replace(self, spans=spans, latest=latest)

    def _all(self) -> np.ndarray:
        return np.array([span for spans in self.spans for span in spans], np.int64).reshape(-1, 4)

    @property
    def rows(self) -> int:
        return int(self._all()[:, 1].sum())

    @property
    def first(self) -> int:
        """The micro-batch of the first event."""
        return int(self._all()[:, 2].min(initial=AFTER_ALL))

    @property
    def last(self) -> int:
        """The micro-batch of the last event."""
        return int(self._all()[:, 3].max(initial=BEFORE_ALL))

    @property
    def cycles(self) -> int:
        """From the first event to the last."""
        if not len(spans := self._all()):
            return 0
        first, last = self.spec.clock.cycle(np.array([spans[:, 2].min(), spans[:, 3].max()]))
        return int(last - first + 1)

    @property
    def fingerprint(self) -> str:
        return fingerprint_of(self.readers, self.spec)

    def watermarks(self) -> np.ndarray:
        """Before each block and after the last: the earliest micro-batch that is still to come."""
        return np.minimum.accumulate(np.append(self._all()[:, 2], AFTER_ALL)[::-1])[::-1]

    @property
    def streams(self) -> bool:
        """Whether the files are so near to time order that they need no sort."""
        _, rows, _, lasts = self._all().T
        # A block's events are held until the watermark has passed the last of them.
        leaves = np.searchsorted(self.watermarks(), lasts, side="right")
        change = np.append(rows, [0, 0])
        np.subtract.at(change, leaves, rows)
        held = int(np.cumsum(change).max())
        return held <= MOST_HELD and held * self.event_bytes <= most_held_bytes(self.spec)
