"""With --aggregate: whether an input has stopped before the end of its last micro-batch.

A micro-batch's tail is the time from its last event to its end. A shop that closes at six has a
tail of six hours each day, and rows that are dated by the day give each week a tail of a day. The
last micro-batch is unfinished if its tail is clearly longer than those of the ones before it.
"""

from collections.abc import Sequence

import numpy as np

from fourier_beam.models.cycles.clock import BEFORE_ALL, to_wall
from fourier_beam.models.forecasting.ticks import TickLengths
from fourier_beam.models.settings import Problem
from fourier_beam.models.state import Role, State

_COMPARED = 8  # The earlier tails, which are at the same phase of the season if it has had
_FEWEST_AT_PHASE = 4  # so many.
_FEWEST = 2  # With fewer, the micro-batch counts as finished.
_TOLERANCE = 0.02  # Of a micro-batch's length.
_LAST_TIMES = "aggregate/last_times"


class Tails:
    """Keeps the wall time of the last event of each recent micro-batch, in a ring by tick."""

    def __init__(self, settings: Problem, state: State) -> None:
        self._state = state
        self.clock = settings.clock
        self.season = TickLengths.of(settings).season
        blank = np.full(_COMPARED * self.season + 1, BEFORE_ALL)
        state.declare(_LAST_TIMES, "shard", Role.STREAM, blank, optional=True)

    @property
    def last_times(self) -> np.ndarray:
        return self._state[_LAST_TIMES][0]

    def add(self, times: np.ndarray) -> None:
        walls = to_wall(self.clock.zone, times)
        np.maximum.at(self.last_times, self.clock.tick(walls) % len(self.last_times), walls)


def is_unfinished(by_shard: Sequence[Tails], newest_event: int) -> bool:
    """Whether more events would usually follow the newest one in its micro-batch."""
    clock = by_shard[0].clock
    season = by_shard[0].season
    newest_wall = to_wall(clock.zone, np.array([newest_event]))
    last_times = np.max([tails.last_times for tails in by_shard], axis=0)
    last_times = np.sort(last_times[last_times > BEFORE_ALL])
    ticks = clock.tick(last_times)
    tails = clock.tick_wall(ticks + 1) - last_times

    newest_tick = clock.tick(newest_wall)
    is_earlier = ticks < newest_tick
    at_phase = tails[is_earlier & ((newest_tick - ticks) % season == 0)]
    compared = (at_phase if len(at_phase) >= _FEWEST_AT_PHASE else tails[is_earlier])[-_COMPARED:]
    if len(compared) < _FEWEST:
        return False
    # Tails that vary by chance get as much room again as they have varied.
    longest = compared.max() + np.ptp(compared) + _TOLERANCE * clock.width
    return bool(clock.tick_wall(newest_tick + 1) - newest_wall > longest)
