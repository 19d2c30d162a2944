"""Forecasts with the names and the types that the user's own data has, so that the two merge."""

import datetime
import warnings

import numpy as np
import pandas as pd
import pyarrow as pa
from pandas.tseries.api import guess_datetime_format

from fourier_beam.models.errors import UsageError
from fourier_beam.operators.events.columns import Columns
from fourier_beam.operators.events.frames import Data, columns_of
from fourier_beam.operators.events.keys import read_keys, read_series
from fourier_beam.operators.events.parser import Parser
from fourier_beam.operators.spec import Spec

_EPOCH_UNITS = ("s", "ms", "us", "ns")
_TRIED_ROWS = 100  # On which a way of writing the times must give the data's own values.


def in_form_of(spec: Spec, forecasts: pd.DataFrame, data: Data) -> pd.DataFrame:
    """The forecasts with the data's columns in the place of `key`, `series` and `time`."""
    columns = columns_of(data)
    if not columns.table.num_rows:
        raise UsageError("like has no rows; give the data that was learned")
    frame = _as_frame(data)
    named: dict[str, pd.Series] = {}
    if spec.key:
        named |= _name_columns(spec, "key", forecasts["key"], columns, frame)
    if spec.series_columns and columns.find(str(spec.series)) is None:
        named[str(spec.series)] = forecasts["series"]  # They are the names of its columns.
    elif spec.series:
        named |= _name_columns(spec, "series", forecasts["series"], columns, frame)
    time_name = _name_in(columns, spec.time)
    named[time_name] = _times_like(spec, forecasts["time"], columns, frame[time_name])
    numbers = forecasts.drop(columns=["key", "series", "time"], errors="ignore")
    return pd.concat([pd.DataFrame(named), numbers], axis=1)


def _as_frame(data: Data) -> pd.DataFrame:
    """With the columns that `columns_of` finds, by the same names."""
    if isinstance(data, pa.Table):
        return data.to_pandas()
    frame = pd.DataFrame(data).rename(columns=str)
    for level, name in enumerate(frame.index.names):
        name = f"__index_level_{level}__" if name is None else str(name)
        if name not in frame.columns:
            frame = frame.assign(**{name: frame.index.get_level_values(level)})
    return frame.reset_index(drop=True)


def _name_in(columns: Columns, name: str) -> str:
    place = columns.find(name)
    if place is None:
        raise UsageError(f"like needs the single column {name!r}; {columns.hint(name)}")
    return columns.names[place]


def _name_columns(
    spec: Spec, role: str, wanted: pd.Series, columns: Columns, frame: pd.DataFrame
) -> dict[str, pd.Series]:
    """Each forecast gets the values of the data's first row with its key, or its series."""
    names = [_name_in(columns, name) for name in columns.key_parts(getattr(spec, role))]
    texts, text_of_row = (read_keys if role == "key" else read_series)(columns, spec)
    of_rows = pd.Series(texts.take(text_of_row).to_pylist()).drop_duplicates()
    rows = wanted.map(pd.Series(of_rows.index, index=of_rows))
    if rows.isna().any():
        raise UsageError(
            f"like has no row of the {role} {wanted[rows.isna()].iloc[0]!r}; give the data that "
            "was learned"
        )
    return {name: frame[name].iloc[rows.astype(int)].reset_index(drop=True) for name in names}


def _times_like(spec: Spec, times: pd.Series, columns: Columns, given: pd.Series) -> pd.Series:
    """`times` are in the run's zone, and `given` is the data's own column."""
    walls = times.dt.tz_localize(None)
    if isinstance(given.dtype, pd.PeriodDtype):
        return walls.dt.to_period(given.dt.freq)
    if given.dtype.kind == "M":
        return (times if _has_zone(given) else walls).astype(given.dtype)

    # For any other type, find the way of writing that gives back the data's own values.
    known_rows = np.flatnonzero(given.notna())
    rows = known_rows[np.linspace(0, len(known_rows) - 1, _TRIED_ROWS).astype(int)]
    parsed = Parser(spec).read_times(Columns(columns.table.take(rows)), spec.time)
    read = pd.Series(pd.to_datetime(parsed.real(spec.timezone), unit="us", utc=True))
    read = read.dt.tz_convert(spec.timezone)
    examples = given.iloc[rows].tolist()
    for way in _ways_of_writing(examples):
        if _written(read, way).tolist() == examples:
            return _written(times, way).astype(given.dtype.name)
    raise UsageError(
        f"like: forecasts cannot be dated as {examples[0]!r} is; "
        f"learn from {spec.time} as datetimes"
    )


def _has_zone(times: pd.Series) -> bool:
    return getattr(pa.array(times[:1]).type, "tz", None) is not None


def _ways_of_writing(examples: list[object]) -> list[str]:
    """Each is "date", "digits" as in 20240131, a unit since 1970, or a format for strftime."""
    first = examples[0]
    if isinstance(first, datetime.date):
        return ["date"]
    if isinstance(first, str):
        with warnings.catch_warnings(action="ignore"):  # Of a day that can only come first.
            formats = [guess_datetime_format(first, day_first) for day_first in (False, True)]
        formats += ["%Y-%m-%dT%H:%M:%SZ", "%b %Y", "%B %Y", "%G-W%V"]
        return [written for written in formats if written]
    return ["digits", *_EPOCH_UNITS]


def _written(times: pd.Series, way: str) -> pd.Series:
    if way == "date":
        return times.dt.date
    if way == "digits":
        return times.dt.strftime("%Y%m%d").astype(int)
    if way in _EPOCH_UNITS:
        return times.dt.as_unit(way).astype("int64")
    return (times.dt.tz_convert("UTC") if way.endswith("Z") else times).dt.strftime(way)
