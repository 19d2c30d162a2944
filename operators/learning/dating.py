"""Forecasts are dated as their series' rows are: on Fridays, say, or at the ends of months."""

import numpy as np

from fourier_beam.models.cycles.clock import Clock, MonthClock, month_of, month_start
from fourier_beam.models.cycles.durations import DAY
from fourier_beam.models.forecasting.fused.arrays import NEVER

# In a micro-batch of months, a row's place is its month's number within that, times this, plus a
# time within the month.
_MONTH_ROOM = 32 * DAY
_LAST_DAY = 30 * DAY  # The start of the 31st, which stands for the last day of any month.
_LAST_DAYS = 4 * DAY  # The last working day of a month is among so many last days.


def delays(clock: Clock, row_times: np.ndarray, ticks: np.ndarray) -> np.ndarray:
    """[series, ticks]: how long after the start of each tick a series' row would be dated.

    `row_times` are [series, rows]: the wall times of their newest rows, or NEVER. Most of a series'
    rows must agree. If they do not, as where readings are averaged, the delay is zero.
    """
    is_known = row_times != NEVER
    row_times = np.where(is_known, row_times, 0)
    if isinstance(clock, MonthClock):
        return _delays_in_months(clock, row_times, is_known, ticks)
    places = row_times - clock.tick_wall(clock.tick(row_times))
    place, _ = _most_common(places, is_known)
    return np.repeat(place[:, None], len(ticks), axis=1)


def _most_common(places: np.ndarray, is_known: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each series, the place of over half of its rows and their number, or two zeros."""
    are_alike = (places[:, :, None] == places[:, None, :]) & is_known[:, None, :]
    votes = np.where(is_known, are_alike.sum(axis=2), 0)
    every_series = np.arange(len(places))
    best = votes.argmax(axis=1)
    best_places = places[every_series, best]
    best_votes = votes[every_series, best]
    has_majority = 2 * best_votes > is_known.sum(axis=1)
    return np.where(has_majority, best_places, 0), np.where(has_majority, best_votes, 0)


def _delays_in_months(
    clock: Clock, row_times: np.ndarray, is_known: np.ndarray, ticks: np.ndarray
) -> np.ndarray:
    """Rows are on one day of their months, or at their ends. A short month has its last day."""
    months = month_of(row_times)
    month_places = (months - month_of(clock.tick_wall(clock.tick(row_times)))) * _MONTH_ROOM
    from_start, start_votes = _most_common(month_places + row_times - month_start(months), is_known)
    time_left = month_start(months + 1) - row_times
    # The last day stands for the last working day too.
    last_day = month_places + _LAST_DAY + row_times % DAY
    at_end, end_votes = _most_common(last_day, is_known)
    is_near_end = (time_left <= _LAST_DAYS) | ~is_known
    is_last_day = (time_left <= DAY) | ~is_known
    is_at_end = is_near_end.all(axis=1) & (is_last_day.all(axis=1) | (end_votes > start_votes))
    place = np.where(is_at_end, at_end, from_start)[:, None]

    starts = clock.tick_wall(ticks)
    month = month_of(starts) + place // _MONTH_ROOM
    start_of_last_day = month_start(month + 1) - DAY
    day = np.minimum(month_start(month) + place % _MONTH_ROOM // DAY * DAY, start_of_last_day)
    return day + place % DAY - starts
