"""The data that a program hands over: a pandas frame, an Arrow table or a list of dicts."""

from collections.abc import Mapping
from typing import Any, TypeVar

import numpy as np
import pandas as pd
import pyarrow as pa

from fourier_beam.models.errors import UsageError
from fourier_beam.operators.events import records
from fourier_beam.operators.events.columns import Columns
from fourier_beam.operators.events.plain_types import with_plain_types
from fourier_beam.operators.events.wanted import WantedFields

Data = TypeVar("Data", pa.Table, pd.DataFrame, list[dict[str, Any]])


def columns_of(data: Data, wanted: WantedFields | None = None) -> Columns:
    """Give the fields that are `wanted`, once the settings name them all."""
    try:
        if isinstance(data, pd.DataFrame):
            return Columns(with_plain_types(_from_pandas(data)))
        if isinstance(data, list | tuple) and all(isinstance(row, Mapping) for row in data):
            flat = [records.flat_record(row) for row in data]
            if wanted is None:
                return Columns(records.table_of(flat))
            return Columns(wanted.table_of([wanted.respelt(record) for record in flat]))
        return Columns(with_plain_types(pa.table(data)))
    except (TypeError, ValueError, OverflowError, pa.ArrowException) as error:
        raise UsageError(
            f"give a pandas frame, an Arrow table or a list of dicts; this {type(data).__name__} "
            f"cannot be read: {str(error)[:200]}"
        ) from None


def like(data: Data, table: pa.Table) -> Data:
    """A table in the form that `data` has."""
    if isinstance(data, list | tuple):
        return table.to_pylist()
    if isinstance(data, pd.DataFrame):
        return table.to_pandas()
    return table


def _from_pandas(frame: pd.DataFrame) -> pa.Table:
    columns = [(str(name), series) for name, series in frame.items()]
    column_names = {name for name, _ in columns}
    # A level of the index gives way to a column of the same name.
    levels = [(name, series) for name, series in _index_levels(frame) if name not in column_names]
    columns = levels + columns
    arrays = [_array(series) for _, series in columns]
    return pa.table(arrays, names=[name for name, _ in columns])


def _index_levels(frame: pd.DataFrame) -> list[tuple[str, pd.Series]]:
    """The index as named columns, if it has a name or holds times."""
    index = frame.index
    if not any(index.names) and not isinstance(index, pd.DatetimeIndex | pd.PeriodIndex):
        return []
    levels = []
    for level, name in enumerate(index.names):
        name = f"__index_level_{level}__" if name is None else str(name)
        levels.append((name, pd.Series(index.get_level_values(level))))
    return levels


def _array(series: pd.Series) -> pa.Array:
    """Arrow converts what it can, and the rest is read as the values of dicts are."""
    if isinstance(series.dtype, pd.SparseDtype):
        series = series.sparse.to_dense()
    elif _holds_periods(series):
        series = pd.Series(pd.PeriodIndex(series).to_timestamp())
    try:
        if series.dtype != object and not isinstance(series.array.dtype, pd.IntervalDtype):
            return pa.array(series, from_pandas=True)
        if all(isinstance(value, dict) for value in series.dropna()):
            return pa.array(_python_values(series))
        if all(map(_is_vector, series.dropna())):
            return pa.array(series, from_pandas=True)  # As text, they would take far longer.
    except (pa.ArrowException, TypeError, OverflowError):
        pass  # The cells are of several types, or of one that Arrow lacks.
    return _array_of_values(_python_values(series))


def _is_vector(value: Any) -> bool:
    """Whether a cell holds two or more floats."""
    if isinstance(value, np.ndarray):
        return value.ndim == 1 and len(value) > 1 and value.dtype.kind == "f"
    return type(value) is list and len(value) > 1 and set(map(type, value)) == {float}


def _holds_periods(series: pd.Series) -> bool:
    values = getattr(series.dtype, "categories", series)
    return isinstance(values.dtype, pd.PeriodDtype)


def _python_values(series: pd.Series) -> list[Any]:
    """With None for each kind of missing value."""
    return series.astype(object).where(series.notna(), None).tolist()


def _array_of_values(values: list[Any]) -> pa.Array:
    if any(isinstance(value, dict) for value in values):
        # This checks the limits on nesting, even if the dicts then become text.
        rows = [records.flat_record(value) if isinstance(value, dict) else {} for value in values]
        if all(value is None or isinstance(value, dict) for value in values):
            return records.table_of(rows).to_struct_array().combine_chunks()
    return records.column_of(values)
