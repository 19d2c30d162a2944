"""JSON Lines as a table: by Arrow's reader where all lines are alike, and else one by one."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.json

from fourier_beam.operators.events.cells import EXACT_FLOAT_LIMIT
from fourier_beam.operators.events.invisible import name_as_seen
from fourier_beam.operators.events.records import (
    MAX_COLUMNS,
    MAX_ROW_BYTES,
    VECTOR_TYPE,
    UnreadableError,
    decode_record,
    table_of,
)
from fourier_beam.operators.events.wanted import WantedFields

_SAMPLE_LINES = 48  # About so many lines tell Arrow the types of the fields.
_SAMPLE_BYTES = 256 << 10  # Or fewer, if they are as long as those with an embedding are.


class BrokenLine(NamedTuple):
    line: int  # Its index.
    reason: str


class Lines(NamedTuple):
    table: pa.Table
    line_of_row: np.ndarray  # Blank and broken lines have no row.
    broken: list[BrokenLine]


def read_lines(
    lines: Sequence[bytes], wanted: WantedFields | None = None, numeric: Collection[str] = ()
) -> Lines:
    """Fields that are not `wanted` may be left out, so that lines that all differ stay narrow.

    `numeric` is as for `table_of`.
    """
    if len(lines) > 2 * _SAMPLE_LINES:
        table = _read_by_arrow(lines, numeric)
        if table is not None and not _has_twin_names(table):
            return Lines(table, np.arange(len(lines)), broken=[])
    return _read_one_by_one(lines, wanted, numeric)


def _read_one_by_one(
    lines: Sequence[bytes], wanted: WantedFields | None, numeric: Collection[str]
) -> Lines:
    records = []
    line_of_row = []
    broken = []
    for index, line in enumerate(lines):
        if not line.strip():
            continue
        try:
            record = decode_record(line)
            records.append(wanted.narrowed(record) if wanted else record)
        except ValueError as error:
            broken.append(BrokenLine(index, str(error)))
            continue
        line_of_row.append(index)
    if wanted is None and _has_too_many_fields(records):
        raise UnreadableError(f"its lines have over {MAX_COLUMNS:,} different fields; export fewer")
    return Lines(table_of(records, numeric), np.array(line_of_row, np.int64), broken)


def _read_by_arrow(lines: Sequence[bytes], numeric: Collection[str]) -> pa.Table | None:
    """The table, or None wherever Arrow might not read the lines as Python does."""
    if not _look_like_objects(lines):
        return None
    try:
        text = b"\n".join(lines)
        step = max(len(lines) // _SAMPLE_LINES, len(text) // _SAMPLE_BYTES)
        sample = [decode_record(line) for line in lines[::step]]
        cell_count = len(set().union(*sample)) * len(lines)
        if _has_too_many_fields(sample) or cell_count > len(text):  # Most cells would be empty.
            return None
        # Arrow is given the types that the sample has, so that it guesses at none.
        parsing = pyarrow.json.ParseOptions(
            explicit_schema=table_of(sample, numeric).schema,
            newlines_in_values=False,
            unexpected_field_behavior="error",
        )
        reading = pyarrow.json.ReadOptions(use_threads=False, block_size=4 * MAX_ROW_BYTES)
        table = pyarrow.json.read_json(pa.BufferReader(text), reading, parsing).combine_chunks()
        table.validate(full=True)
    except (ValueError, pa.ArrowException):
        return None
    if table.num_rows != len(lines) or _may_have_lost_digits(table) or _has_short_vectors(table):
        return None
    return table


def _look_like_objects(lines: Sequence[bytes]) -> bool:
    """Whether every line is in braces, and within the limit of its length."""
    texts = pa.array(lines, pa.large_binary())
    is_in_braces = pc.and_(pc.starts_with(texts, "{"), pc.ends_with(texts, "}"))
    if not pc.all(is_in_braces).as_py():
        return False
    return pc.max(pc.binary_length(texts)).as_py() <= MAX_ROW_BYTES


def _may_have_lost_digits(table: pa.Table) -> bool:
    """Arrow rounds a large whole number, such as an id, if its column is one of floats."""
    magnitudes = [
        pc.max(pc.abs(column)).as_py() or 0
        for column in table.columns
        if column.type == pa.float64()
    ]
    is_exact = max(magnitudes, default=0) < EXACT_FLOAT_LIMIT
    return not is_exact


def _has_short_vectors(table: pa.Table) -> bool:
    """`table_of` takes an empty list for a missing value, and a list of one for a single value."""
    vectors = [column for column in table.columns if column.type == VECTOR_TYPE]
    return any(pc.any(pc.less(pc.list_value_length(column), 2)).as_py() for column in vectors)


def _has_twin_names(table: pa.Table) -> bool:
    """Whether the lines spell one field in two ways, such as `id` and `ID`."""
    return len({name_as_seen(name) for name in table.column_names}) < table.num_columns


def _has_too_many_fields(records: Sequence[Mapping[str, Any]]) -> bool:
    return len(set().union(*records)) > MAX_COLUMNS
