"""When a series has rows: whether it has ended, and at which phases it never has any.

Silence is measured on its key's clock, which is the tick less the key's `paused` ticks. When all
the series of a key fall silent together, that clock stops after one season. So an outage of the
whole feed ends no series. A series' `heard_at` is that clock at its newest label.
"""

from typing import Any

import numpy as np

from fourier_beam.models.forecasting import tuning
from fourier_beam.models.forecasting.fused.arrays import LAST, NEVER, History, Record
from fourier_beam.models.forecasting.fused.ticks import latest
from fourier_beam.models.forecasting.fused.view import at_tick, view_of
from fourier_beam.models.forecasting.ticks import TickLengths
from fourier_beam.models.runtime.jit import helper


def is_too_long(lengths: TickLengths, silence: Any, longest_silence: Any) -> Any:
    """Whether a series has ended if so many ticks pass from one label to the next.

    This is the one rule for an end. It takes numbers, or arrays of them.
    """
    is_long = silence > lengths.shortest_end
    return is_long & (silence > tuning.SILENT_TIMES * longest_silence)


_is_too_long = helper(is_too_long)


@helper
def pause_before(lengths: TickLengths, newest_label: int, tick: int) -> int:
    """The ticks for which a key's clock stops, if its next label is at this tick."""
    return max(tick - newest_label - lengths.season, 0) if newest_label != NEVER else 0


@helper
def has_ended(history: History, counts: Record, lifetime: Record, tick: int) -> bool:
    """Whether a label at this tick would come after the end of its series."""
    if history.span[LAST] == NEVER:
        return False
    paused = counts.paused + pause_before(history.lengths, history.pool_span[LAST], tick)
    silence = tick - paused - lifetime.heard_at
    return _is_too_long(history.lengths, silence, lifetime.longest_silence)


@helper
def hear(history: History, counts: Record, lifetime: Record, tick: int) -> None:
    """Note a label that is newer than any that the history has."""
    if history.span[LAST] != NEVER:
        lifetime.longest_silence = max(lifetime.longest_silence, tick - history.span[LAST])
    lifetime.heard_at = tick - counts.paused


@helper
def forget(learned: tuple[np.ndarray, ...], series: int) -> None:
    """Make a series as new as it would be if its memory had been freed. Entry 0 is always blank."""
    for rows in learned:
        for byte in range(rows.shape[1]):
            rows[series, byte] = rows[0, byte]


@helper
def is_closed(history: History, tick: int, origin: int) -> bool:
    """Whether the tick's phase has come often enough by the origin, and has never had a label."""
    season = history.lengths.season
    view = view_of(history, origin)
    times_passed = (latest(tick, origin, season) - view.born) // season + 1
    if times_passed < tuning.CLOSED_SEASONS:
        return False
    phase_tick = latest(tick, view.newest, season)
    phase = at_tick(history.entries, phase_tick)
    return phase_tick < view.born or not (phase.seen or phase.count)


@helper
def note_row_time(row_times: np.ndarray, wall: int) -> None:
    """The newest comes first."""
    for place in range(len(row_times) - 1, 0, -1):
        row_times[place] = row_times[place - 1]
    row_times[0] = wall
