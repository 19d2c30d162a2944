"""Times out of a column of any type and spelling.

`reading.py` chooses how a column is read. Text goes to `spelt.py`, which knows the common
spellings, or to `custom.py` if --time-format is a format of strptime. `compact.py` reads numbers
such as 20240108. `joined.py` makes one column out of several, as for --time date+hour.
"""

from fourier_beam.operators.events.times.directives import require_whole_reading
from fourier_beam.operators.events.times.formats import (
    EPOCH_UNITS,
    NAMED_FORMATS,
    ORDERS,
    YEAR_LAST,
    epoch_unit,
    has_clock_column,
)
from fourier_beam.operators.events.times.joined import join_date_and_time, join_fields
from fourier_beam.operators.events.times.reading import read_times
from fourier_beam.operators.events.times.spelt import written_zones
from fourier_beam.operators.events.times.values import Times

__all__ = [
    "EPOCH_UNITS",
    "NAMED_FORMATS",
    "ORDERS",
    "YEAR_LAST",
    "Times",
    "epoch_unit",
    "has_clock_column",
    "join_date_and_time",
    "join_fields",
    "read_times",
    "require_whole_reading",
    "written_zones",
]
