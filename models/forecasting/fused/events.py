"""The events of a batch, as the fused form takes them."""

from typing import NamedTuple

import numpy as np

from fourier_beam.models.forecasting.fused.effects import EventFeatures
from fourier_beam.models.forecasting.fused.ticks import calendar_row
from fourier_beam.models.forecasting.ticks import Calendar, TickCalendar
from fourier_beam.models.runtime.jit import helper


class EventRows(NamedTuple):
    """B events. `numeric` and the tokens are as in Features."""

    series: np.ndarray  # [B]: the series' entry in the State.
    series_hash: np.ndarray  # [B]
    wall: np.ndarray  # [B]
    calendar_row: np.ndarray  # [B]: the row of its tick in the batch's Calendar.
    label: np.ndarray  # [B]: the label in its own row, or NaN.
    numeric: np.ndarray  # [B, N]
    offsets: np.ndarray  # [B + 1]
    hashes: np.ndarray  # [T]
    shares: np.ndarray  # [T]


class Event(NamedTuple):
    """One row of EventRows."""

    series: int
    series_hash: int
    wall: int
    label: float
    calendar: TickCalendar
    features: EventFeatures


@helper
def event_at(events: EventRows, calendar: Calendar, row: int) -> Event:
    first_token = events.offsets[row]
    end_token = events.offsets[row + 1]
    return Event(
        series=events.series[row],
        series_hash=events.series_hash[row],
        wall=events.wall[row],
        label=events.label[row],
        calendar=calendar_row(calendar, events.calendar_row[row]),
        features=EventFeatures(
            numbers=events.numeric[row],
            hashes=events.hashes[first_token:end_token],
            shares=events.shares[first_token:end_token],
        ),
    )
