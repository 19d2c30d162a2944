"""JSON Lines as a table: by Arrow's reader where all lines are alike, and else one by one."""

import functools
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.json

from fourier_beam.models.config.flags import plain_name
from fourier_beam.operators.events.records import (
    MAX_COLUMNS,
    MAX_ROW_BYTES,
    UnreadableError,
    decode_record,
    table_of,
)

_SAMPLE = 48
_plain = functools.lru_cache(4096)(plain_name)


def read_lines(
    lines: Sequence[bytes], names: Collection[str] | None = None
) -> tuple[pa.Table, np.ndarray, list[tuple[int, str]]]:
    """The table, the index of each row's line, and the broken lines with reasons.

    With `names`, other fields may be left out, so lines that all differ do not widen the table.
    """
    if len(lines) > 2 * _SAMPLE and (table := _alike(lines)) is not None:
        plain = [_plain(name) for name in table.column_names]
        if len(set(plain)) == len(plain):
            return table, np.arange(len(lines)), []
    wanted = None if names is None else {_plain(name): name for name in names}
    found, kept, broken = [], [], []
    for index, line in enumerate(lines):
        if line.strip():
            try:
                found.append(_only(decode_record(line), wanted))
                kept.append(index)
            except ValueError as error:
                broken.append((index, str(error)))
    if wanted is None and len(set().union(*found)) > MAX_COLUMNS:
        raise UnreadableError(f"its lines have over {MAX_COLUMNS:,} different fields; export fewer")
    return table_of(found), np.array(kept, np.int64), broken


def _only(record: Mapping[str, Any], wanted: dict[str, str] | None) -> Mapping[str, Any]:
    if wanted is None:
        return record
    names = ((wanted.get(_plain(name[:1000])), name) for name in record)
    return {own: record[name] for own, name in names if own and (own == name or own not in record)}


def _alike(lines: Sequence[bytes]) -> pa.Table | None:
    """Arrow is given the types that a sample has, so that it guesses at none."""
    texts = pa.array(lines, pa.large_binary())
    whole = pc.and_(pc.starts_with(texts, "{"), pc.ends_with(texts, "}"))
    if not pc.all(whole).as_py() or pc.max(pc.binary_length(texts)).as_py() > MAX_ROW_BYTES:
        return None
    try:
        sample = [decode_record(line) for line in lines[:: len(lines) // _SAMPLE]]
        if len(set().union(*sample)) > MAX_COLUMNS:
            return None
        options = pyarrow.json.ParseOptions(table_of(sample).schema, False, "error")
        data = pa.BufferReader(b"\n".join(lines))
        reading = pyarrow.json.ReadOptions(use_threads=False, block_size=4 * MAX_ROW_BYTES)
        table = pyarrow.json.read_json(data, reading, options).combine_chunks()
        table.validate(full=True)
    except (ValueError, pa.ArrowException):
        return None
    # A whole number in a column of floats may have lost digits.
    floats = (pc.max(pc.abs(c)).as_py() or 0 for c in table.columns if c.type == pa.float64())
    return table if table.num_rows == len(lines) and max(floats, default=0) < 2**53 else None
