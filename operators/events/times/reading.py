"""Reading a column of times in the cheapest way that its type and its cells allow."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fourier_beam.models.cycles.clock import EARLIEST, LATEST
from fourier_beam.models.cycles.durations import DAY, SECOND
from fourier_beam.operators.events import cells, spaces
from fourier_beam.operators.events.cells import Notation
from fourier_beam.operators.events.times.compact import read_compact
from fourier_beam.operators.events.times.custom import read_custom
from fourier_beam.operators.events.times.formats import (
    EPOCH_UNITS,
    ORDERS,
    epoch_unit,
    is_custom,
    takes_compact_dates,
)
from fourier_beam.operators.events.times.spelt import read_spelt
from fourier_beam.operators.events.times.values import Times, is_out_of_range

# An ending that Arrow takes for an offset, though no zone has it. It ends a range: 10:00-10:59.
_FALSE_OFFSET = r":\d\d[+-](1[5-9]|2\d|\d\d:?([125]\d|0[1-9]|3[1-9]|4[0-46-9])$)"
_TRUTH_WORDS = (*cells.TRUE_WORDS, *cells.FALSE_WORDS)  # They are numbers elsewhere, but no times.
_SPREADSHEET_DAY_OF_1970 = 25_569
_MICROS_PER_MILLI = 1000
_NANOS_PER_MICRO = 1000
# Among dates, a number that comes before this time in 1973 is a spreadsheet's day or a code.
_EARLIEST_AMONG_DATES = 10**8 * SECOND


def read_times(
    column: pa.Array, time_format: str | None, notation: Notation, timezone: str = "UTC"
) -> Times:
    """The times of a column of any type. `timezone` says what abbreviations such as CST mean."""
    column = spaces.plain(column)
    micros, zoned, missing, bad = _read(cells.decoded(column), time_format, notation, timezone)
    if notation.missing and cells.is_text(column):
        # A valid time may stand for a missing one, as 9999-12-31 does for "never".
        missing = missing | notation.is_missing(pc.utf8_lower(cells.as_text(column)))
    bad = ~missing & (bad | is_out_of_range(micros))
    is_unusable = missing | bad
    if is_unusable.any():
        # A placeholder near the other times keeps the zone's table of jumps short.
        placeholder = 0 if is_unusable.all() else micros[np.argmin(is_unusable)]
        micros = np.where(is_unusable, placeholder, micros)
    return Times(micros, zoned, missing, bad)


def _read(column: pa.Array, time_format: str | None, notation: Notation, timezone: str) -> Times:
    if pa.types.is_timestamp(column.type) or pa.types.is_date(column.type):
        return _read_timestamps(column)
    if cells.is_number(column) and not is_custom(time_format):
        return _read_numbers(column, time_format, notation)
    if time_format in EPOCH_UNITS:
        integers = cells.plain_integers(column)
        if integers is not None:
            return _read_numbers(pa.array(integers), time_format, notation)
    if cells.is_text(column) and not is_custom(time_format):
        timestamps = _cast_iso(column)
        if timestamps is not None:
            return _read_timestamps(timestamps)
    texts, rows = cells.distinct(column)
    return _read_texts(texts, time_format, notation, timezone).take(rows)


def _cast_iso(texts: pa.Array) -> pa.Array | None:
    """Arrow's own cast. It needs ISO 8601 throughout, with an offset in all cells or in none."""
    for timestamp_type in (pa.timestamp("us"), pa.timestamp("us", "UTC")):
        try:
            texts[:1].cast(timestamp_type)  # A cast that fails is slow, so one cell is tried first.
            if timestamp_type.tz and cells.matches(texts, _FALSE_OFFSET).any():
                return None
            return texts.cast(timestamp_type)
        except pa.ArrowInvalid:
            pass
    return None


def _read_texts(
    texts: pa.Array, time_format: str | None, notation: Notation, timezone: str
) -> Times:
    """Reads what `cells.distinct` gives. A custom format or a number wins over a spelling."""
    lowered = pc.utf8_lower(texts)
    times = read_spelt(lowered, time_format, timezone)
    if is_custom(time_format):
        times = read_custom(texts, str(time_format), timezone).or_else(times)
    elif times.bad[:-1].any():  # The last text stands for null, and is always bad.
        numbers = _read_numbers(texts, time_format, notation)
        is_truth_value = cells.mask(cells.among(lowered, _TRUTH_WORDS))
        times = numbers._replace(bad=numbers.bad | is_truth_value).or_else(times)
    return times._replace(missing=notation.is_missing(lowered))


def _read_timestamps(column: pa.Array) -> Times:
    zone = getattr(column.type, "tz", None)
    micros = column.cast(pa.timestamp("us", zone), safe=False).cast(pa.int64()).fill_null(0)
    return Times(
        micros=micros.to_numpy(),
        zoned=np.full(len(column), zone is not None),
        missing=cells.mask(column.is_null()),
        bad=np.zeros(len(column), bool),
    )


def _read_numbers(column: pa.Array, time_format: str | None, notation: Notation) -> Times:
    """A count of some unit since 1970, which is real time, or a spreadsheet's count of days.

    Unless the format names one of those, a number such as 202401080930 is a date.
    """
    values, bad = notation.numbers(column)
    missing = np.isnan(values) & ~bad
    values = np.nan_to_num(values)
    if time_format == "spreadsheet":
        # The fraction of a day is not exact to a microsecond, so it is rounded to a millisecond.
        millis = np.rint((values - _SPREADSHEET_DAY_OF_1970) * (DAY // _MICROS_PER_MILLI))
        micros = millis * _MICROS_PER_MILLI
    else:
        unit = EPOCH_UNITS.get(time_format or "") or epoch_unit(np.abs(values))
        micros = np.rint(values * (unit / _NANOS_PER_MICRO))
    if time_format in ORDERS:
        bad = bad | (~missing & (micros < _EARLIEST_AMONG_DATES))
    counts = Times(
        # What is out of range stays out of range, and fits in int64.
        micros=np.clip(micros, EARLIEST - 1, LATEST).astype(np.int64),
        zoned=np.full(len(values), time_format != "spreadsheet"),
        missing=missing,
        bad=bad,
    )
    if not takes_compact_dates(time_format):
        return counts
    dates = read_compact(values, takes_days=time_format in ORDERS)
    return counts if dates is None else dates.or_else(counts)
