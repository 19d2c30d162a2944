"""--series-columns: from a wide table to a long one.

A wide table has a column for each series. A long table has a row for each series and time, with the
name of the series in one column and its value in another.
"""

import numpy as np
import pyarrow as pa

from fourier_beam.operators.events import cells
from fourier_beam.operators.events.columns import Columns
from fourier_beam.operators.events.rows import CHUNK_ROWS
from fourier_beam.operators.events.schema import Schema

_MOST_LONG_ROWS = 2 * CHUNK_ROWS


def lengthened(spec: Schema, table: pa.Table) -> tuple[pa.Table, np.ndarray]:
    """The long table, and for each of its rows the row of the wide one that it came from.

    A table that has none of the series' columns is long already, and stays as it is.
    """
    columns = Columns(table)
    size = table.num_rows
    index_of_series = {}
    for name in spec.series_columns:
        index = columns.find(name)
        if index is not None:
            index_of_series[name] = index
    if not index_of_series:
        return table, np.arange(size)

    series_count = len(index_of_series)
    wide_rows, series = np.divmod(np.arange(size * series_count), series_count)
    values = _end_to_end([columns.at(index) for index in index_of_series.values()])
    labels = values.take(series * size + wide_rows)
    names = pa.DictionaryArray.from_arrays(series.astype(np.int32), list(index_of_series))

    replaced = {columns.find(spec.target), columns.find(str(spec.series))}
    replaced.update(index_of_series.values())
    shared = columns.table.select([i for i in range(len(columns.names)) if i not in replaced])
    # The placeholder keeps the number of rows if no other column is left.
    long = shared.append_column(spec.target, pa.nulls(size)).take(wide_rows)
    long = long.set_column(long.num_columns - 1, spec.target, labels)
    return long.append_column(str(spec.series), names), wide_rows


def _end_to_end(columns: list[pa.Array]) -> pa.Array:
    """The columns in one array: of floats if all hold numbers, and otherwise of text."""
    columns = [cells.decoded(column) for column in columns]
    if all(cells.is_number(column) for column in columns):
        return pa.concat_arrays([column.cast(pa.float64(), safe=False) for column in columns])
    return pa.concat_arrays([cells.as_text(column) for column in columns])


def cuts(spec: Schema, rows: int) -> list[slice]:
    """Slices of a block of so many rows, each of a bounded size once it is long. At least one."""
    if spec.series_columns:
        rows_per_cut = max(_MOST_LONG_ROWS // len(spec.series_columns), 1)
    else:
        rows_per_cut = rows + 1
    return [slice(start, start + rows_per_cut) for start in range(0, max(rows, 1), rows_per_cut)]
