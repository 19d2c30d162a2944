"""A file of any supported format as blocks of rows."""

import codecs
import functools
import io
import itertools
import os
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import BinaryIO, NamedTuple, Protocol

import numpy as np
import pyarrow as pa

from fourier_beam.models.errors import UsageError
from fourier_beam.operators.events import rejects, sizes
from fourier_beam.operators.events.columns import Header
from fourier_beam.operators.events.lines import read_lines
from fourier_beam.operators.events.records import MAX_COLUMNS, MAX_ROW_BYTES, UnreadableError
from fourier_beam.operators.formats.delimited import (
    Dialect,
    find_dialect,
    headless_dialect,
    read_delimited,
)
from fourier_beam.operators.formats.typed import read_orc, read_parquet

# Marks a column that comes from the names of folders, and so has no type of its own.
FROM_PATH = {b"fourier_beam": b"partition"}
_JSON_ROWS = 8192
_JSON_GROWTH = 4  # Python's objects take several times the bytes of the text that they come from.
_CODECS = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd"}
_OTHER_FORMATS = {
    b"PK\x03\x04": "a workbook or a zip archive; save it as CSV, or unpack it",
    b"\xd0\xcf\x11\xe0": "a workbook; save it as CSV",
    b"\x1f\x8b": "gzipped; end its name with .gz",
    b"\x28\xb5\x2f\xfd": "compressed by zstd; end its name with .zst",
    b"\xfd7zXZ": "compressed by xz; unpack it",
    b"Obj\x01": "an Avro file; save it as Parquet",
    b"SQLite format": "an SQLite database; export its table as CSV or Parquet",
    b"\x80\x04\x95": "a pickle, which is never opened; save it as Parquet",
    b"\x80\x05\x95": "a pickle, which is never opened; save it as Parquet",
    b"\x89HDF": "an HDF5 file; save it as Parquet",
    b"\x04\x22\x4d\x18": "compressed by LZ4; unpack it",
    b"ARROW1": "a Feather or Arrow file; save it as Parquet",
    b"\xff\xff\xff\xff": "an Arrow IPC stream; save it as Parquet",
}
ONE_OBJECT_A_LINE = (
    "write one object a line (JSON Lines), as to_json(orient='records', lines=True) does"
)
_LONG_ROW = f"a row is over the limit of {MAX_ROW_BYTES >> 20} MiB"
_Broken = list[tuple[int, str, str]]
_Blocks = Iterator[tuple[pa.Table, np.ndarray, _Broken]]


class File(Protocol):
    """What a reader needs of a file, wherever that is kept."""

    @property
    def path(self) -> str: ...

    def open(self) -> pa.NativeFile:
        """Its bytes from the start, `decompressed`."""


class Block(NamedTuple):
    table: pa.Table
    rows: np.ndarray  # Each row's number in the file.
    broken: pa.Table  # Rejected rows that could not even be split into cells.


@dataclass(frozen=True)
class Reader:
    file: File
    format: str  # parquet, orc, json, csv or empty.
    encoding: str
    dialect: Dialect | None = None
    partition: dict[str, str | None] = field(default_factory=dict)  # Columns from its path.
    numeric: Collection[str] = ()  # The fields of JSON that are only read as numbers or vectors.

    @classmethod
    def of(cls, file: File, wanted: set[str] | None, encoding: str) -> "Reader":
        """`wanted` are names that the header should have.

        With None, delimited text need have no header, and each of its lines is read as a row.
        """
        with _explained(file, encoding), file.open() as stream:
            start = stream.read(MAX_ROW_BYTES)
            if start.startswith(b"PAR1"):
                return cls(file, "parquet", encoding)
            if start.startswith(b"ORC") and min(start[3:32], default=0) < ord("\t"):
                return cls(file, "orc", encoding)
            for magic, cause in _OTHER_FORMATS.items():
                if start.startswith(magic):
                    raise UsageError(f"{file.path} is {cause}")
            head = codecs.getincrementaldecoder(encoding)().decode(start).lstrip("\ufeff")
            if "\0" in head[:4]:
                raise UnicodeError
        if not head.strip():
            return cls(file, "empty", encoding)
        if head.lstrip().startswith("[") and head.lstrip("[ \t\r\n").startswith("{"):
            raise UsageError(f"{file.path} is a JSON array; {ONE_OBJECT_A_LINE}")
        name = file.path.lower()
        if head.lstrip().startswith("{") or ".jsonl" in name[-10:] or ".ndjson" in name[-11:]:
            return cls(file, "json", encoding)
        dialect = headless_dialect(head) if wanted is None else find_dialect(head, wanted)
        if len(dialect.names) > MAX_COLUMNS:
            raise UsageError(f"{file.path} has over {MAX_COLUMNS:,} columns; export fewer")
        if dialect.lines and "\n" not in head and "\r" not in head:
            long = len(start) == MAX_ROW_BYTES
            raise UsageError(f"{file.path}: {_LONG_ROW}" if long else f"{file.path} has no rows")
        return cls(file, "csv", encoding, dialect)

    def blocks(
        self, only: list[str] | None = None, categories: Collection[str] = ()
    ) -> Iterator[Block]:
        """With `only`, other columns may be left out. `categories` may come dictionary-encoded."""
        parquet = functools.partial(self._parquet, categories=categories)
        readers: dict[str, Callable[[pa.NativeFile, list[str] | None], _Blocks]] = {
            "parquet": parquet,
            "orc": self._orc,
            "json": self._json,
            "csv": self._csv,
        }
        with _explained(self.file, self.encoding), self.file.open() as stream:
            for table, rows, broken in readers[self.format](stream, only):
                for name, value in self.partition.items():
                    if Header(table.column_names).find(name) is None:
                        values = pa.repeat(pa.scalar(value, pa.string()), len(rows))
                        table = _with(
                            table, pa.field(name, pa.string(), metadata=FROM_PATH), values
                        )
                places, reasons, raw = zip(*broken, strict=True) if broken else ((), (), ())
                yield Block(table, rows, rejects.rejects(self.file.path, places, reasons, raw))

    def _csv(self, stream: pa.NativeFile, only: list[str] | None) -> _Blocks:
        assert self.dialect
        return read_delimited(stream, self.dialect, self.encoding, only)

    def _parquet(
        self, stream: pa.NativeFile, only: list[str] | None, categories: Collection[str]
    ) -> _Blocks:
        return _numbered(read_parquet(_seekable(stream), self.file.path, only, categories))

    def _orc(self, stream: pa.NativeFile, only: list[str] | None) -> _Blocks:
        return _numbered(read_orc(_seekable(stream), self.file.path, only))

    def _json(self, stream: pa.NativeFile, only: list[str] | None) -> _Blocks:
        lines = _cut_lines(io.TextIOWrapper(io.BufferedReader(stream), self.encoding))
        first = 1
        while texts := _some_lines(lines):
            encoded = [text.encode() for text in texts]
            table, kept, bad = read_lines(encoded, numeric=self.numeric)
            yield table, first + kept, [(first + at, reason, texts[at]) for at, reason in bad]
            first += len(texts)


def decompressed(raw: pa.NativeFile | BinaryIO, path: str) -> pa.NativeFile:
    """The stream itself, unless the file's name says that it is compressed."""
    codec = _CODECS.get(os.path.splitext(path)[1].lower())
    return pa.input_stream(raw, compression=codec)


def _with(table: pa.Table, column: pa.Field, values: pa.Array) -> pa.Table:
    return pa.table([*table.columns, values], schema=table.schema.append(column))


def _seekable(stream: pa.NativeFile) -> pa.NativeFile:
    return stream if stream.seekable() else pa.BufferReader(stream.read())


def _numbered(tables: Iterator[pa.Table]) -> _Blocks:
    first = 1
    for table in tables:
        yield table, np.arange(first, first + table.num_rows), []
        first += table.num_rows


def _some_lines(lines: Iterator[str]) -> list[str]:
    """The lines of the next block."""
    taken = []
    room = sizes.CHUNK_BYTES // _JSON_GROWTH
    for line in itertools.islice(lines, _JSON_ROWS):
        taken.append(line.strip("\ufeff \t\r\n"))
        room -= len(line)
        if room <= 0:
            break
    return taken


def _cut_lines(text: io.TextIOWrapper) -> Iterator[str]:
    """Of a line that is far over the limit, only enough is kept to show that it is."""
    most = 2 * MAX_ROW_BYTES
    while line := text.readline(most):
        rest = line
        while len(rest) == most and not rest.endswith("\n"):
            rest = text.readline(most)
        yield line


@contextmanager
def _explained(file: File, encoding: str) -> Iterator[None]:
    """Turn a reader's complaint into a message that names the file and the remedy."""
    try:
        yield
    except (UnicodeError, pa.ArrowException, OSError, UnreadableError) as error:
        cause = " ".join(str(error).split())[:200]
        if isinstance(error, UnicodeError) or "invalid UTF8" in cause:
            wide = "utf-16-le" if encoding == "utf-16" else "utf-16"  # That one needs no mark.
            cause = f"it is not {encoding} text; give its --encoding, such as cp1252 or {wide}"
        elif "straddl" in cause:
            cause = f"a quote is left open, or {_LONG_ROW}"
        raise UsageError(f"cannot read {file.path}: {cause}") from None
