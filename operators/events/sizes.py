"""How many rows are handled at once, so that wide rows take no more memory than narrow ones.

A block of a file and a chunk of events have about CHUNK_ROWS rows or CHUNK_BYTES, whichever comes
first. Several of each are in memory at a time, and parsing or learning one copies it a few times.
"""

import math

import pyarrow as pa

from fourier_beam.models.settings import Problem

CHUNK_BYTES = 8 << 20
# However short a cell is in a file, it is parsed into a number or a hash of this size.
PARSED_CELL_BYTES = 8
_SLICE_BYTES = 64 << 20
# A parsed event without its features, and each of those.
_EVENT_BYTES = 120
_FEATURE_BYTES = 12


def event_bytes(spec: Problem) -> int:
    """An estimate for a parsed event, from the settings alone."""
    return _EVENT_BYTES + _FEATURE_BYTES * spec.feature_count


def slice_rows(spec: Problem, most_rows: int) -> int:
    """The new events that the models take in one call, however large their micro-batch is."""
    return min(_SLICE_BYTES // event_bytes(spec), most_rows)


def bytes_to_parse(cells: pa.Table | pa.RecordBatch) -> int:
    """The memory of a file's rows, as they were read and once they are parsed."""
    return int(cells.nbytes + PARSED_CELL_BYTES * cells.num_rows * cells.num_columns)


def rows_that_fit(row_bytes: float, most_rows: int) -> int:
    """The rows of this size that make a chunk. That is at least one."""
    return min(math.ceil(CHUNK_BYTES / max(row_bytes, 1)), most_rows)
