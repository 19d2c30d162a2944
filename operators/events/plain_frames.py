"""A pandas frame or an Arrow table as lists of the values that dicts would have."""

from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from fourier_beam.operators.events.plain_cells import NotPlainError

_PLAIN_DTYPES = "ibO"  # Signed integers, truth values, and Python's own values.
_PLAIN_ARROW_TYPES = (pa.string(), pa.large_string(), pa.float64(), pa.bool_(), pa.null())


def lists_of(data: Any) -> dict[str, list[Any]]:
    """By column. A type that Python has no equal of, such as float32, is not plain."""
    if isinstance(data, pd.DataFrame) and _has_bare_index(data):
        columns = {name: _of_series(series) for name, series in data.items()}
    elif isinstance(data, pa.Table):
        columns = dict(zip(data.column_names, map(_of_arrow, data.columns), strict=True))
    else:
        raise NotPlainError
    row_count, column_count = data.shape
    if not row_count or len(columns) < column_count:  # Two columns may have one name.
        raise NotPlainError
    return columns


def _has_bare_index(frame: pd.DataFrame) -> bool:
    """An index that has a name, or that holds times, is one more column."""
    return frame.index.dtype.kind == "i" and frame.index.name is None


def _of_series(series: pd.Series) -> list[Any]:
    dtype = series.dtype
    if isinstance(dtype, pd.StringDtype):
        return series.to_numpy(object, na_value=None).tolist()
    if isinstance(dtype, np.dtype) and (dtype.kind in _PLAIN_DTYPES or dtype == np.float64):
        return series.to_numpy().tolist()
    raise NotPlainError


def _of_arrow(column: pa.ChunkedArray) -> list[Any]:
    if column.type not in _PLAIN_ARROW_TYPES and not pa.types.is_signed_integer(column.type):
        raise NotPlainError
    if column.null_count:
        return column.to_pylist()
    return column.to_numpy().tolist()  # It is quicker, but would make floats of nulls.
