"""From an event's two times to its phases, its tick and its flags for holidays, in torch.

ONNX has no calendar. So what follows the real one is tabulated by day, by the functions that
training uses, for some years either side of the model's newest event.
"""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from fourier_beam.models.cycles.calendar import as_on_sunday, days_at, phase_in
from fourier_beam.models.cycles.clock import EARLIEST, LATEST, spans_near
from fourier_beam.models.cycles.durations import DAY, WEEK
from fourier_beam.models.features.calendar import HOLIDAY_FEATURES
from fourier_beam.models.settings import ModelSettings

_REACH_DAYS = 3660  # Ten years.
_SPARE_DAYS = 400  # A day's holidays are worked out from those of the year before.


class Days(NamedTuple):
    """A row for each of D days on the wall clock."""

    first: Tensor  # [] The number of the first, since 1970.
    last: Tensor  # []
    flags: Tensor  # [D, 3], or [D, 0] without --holidays.
    phases: Tensor  # [D, periods] At the start of the day.
    turns_a_day: Tensor  # [D, periods]


class Spans(NamedTuple):
    """`clock.Spans` of --timezone. Each is [S]."""

    starts: Tensor
    offsets: Tensor


class Clock(NamedTuple):
    spans: Spans
    days: Days | None  # Only with --holidays, or a period of a month or a year.


class Times(NamedTuple):
    phase: Tensor  # [B, periods] In turns.
    tick: Tensor  # [B]
    holiday_flags: Tensor | None  # [B, 3]
    is_known: Tensor  # [B] False beyond the table of days.


def clock_around(settings: ModelSettings, newest: int) -> Clock:
    """For times near `newest`."""
    first = max(newest // DAY - _REACH_DAYS, EARLIEST // DAY + _SPARE_DAYS)
    last = min(newest // DAY + _REACH_DAYS, LATEST // DAY)
    midnights = np.arange(first, last + 1) * DAY
    days = None
    if settings.holidays or any(period.follows_calendar for period in settings.periods):
        days = _days(settings, midnights)
    spans = spans_near(settings.timezone, midnights)
    return Clock(Spans(torch.tensor(spans.starts), torch.tensor(spans.offsets)), days)


def _days(settings: ModelSettings, midnights: np.ndarray) -> Days:
    flags = np.zeros((len(midnights), 0))
    if settings.holidays:
        flags = np.column_stack(days_at(settings.holidays, midnights)[: len(HOLIDAY_FEATURES)])
    origin = settings.clock.origin
    phases = []
    turns_a_day = []
    for period in settings.periods:
        starts = midnights
        if settings.holidays and period.length == WEEK:  # A holiday has Sunday's place.
            starts = np.where(flags[:, 0] > 0, as_on_sunday(midnights), midnights)
        phases.append(phase_in(period.length, starts, origin))
        if period.follows_calendar:
            turns_a_day.append(2 * (phase_in(period.length, starts + DAY // 2) - phases[-1]))
        else:
            turns_a_day.append(np.full(len(midnights), DAY / period.length))
    return Days(
        first=torch.tensor(midnights[0] // DAY),
        last=torch.tensor(midnights[-1] // DAY),
        flags=torch.tensor(flags, dtype=torch.float64),
        phases=torch.tensor(np.column_stack(phases)),
        turns_a_day=torch.tensor(np.column_stack(turns_a_day)),
    )


def read_times(settings: ModelSettings, clock: Clock, time: Tensor, wall_time: Tensor) -> Times:
    """Both times are [B], in microseconds."""
    origin = settings.clock.origin
    width = settings.width
    # As `Clock.start`: a micro-batch starts at the last multiple of the width, or the last jump.
    # That goes by --timezone, whereas `wall_time` may be in a zone of the event's own.
    span = (time[:, None] >= clock.spans.starts).long().sum(1) - 1
    multiple = time - (time + clock.spans.offsets[span] - origin) % width
    last_jump = clock.spans.starts[span]
    start = torch.where(multiple > last_jump, multiple, last_jump)
    tick = (start - EARLIEST) // width

    days = clock.days
    if days is None:
        lengths = torch.tensor([period.length for period in settings.periods])
        phase = ((wall_time[:, None] - origin) % lengths).double() / lengths.double()
        return Times(phase, tick, None, is_known=torch.ones_like(time, dtype=torch.bool))

    day = wall_time // DAY
    is_known = (day >= days.first) & (day <= days.last)
    row = (day - days.first) * is_known
    share_of_day = (wall_time % DAY).double() / torch.tensor(DAY, dtype=torch.float64)
    phase = days.phases[row] + days.turns_a_day[row] * share_of_day[:, None]
    return Times(phase, tick, days.flags[row] if settings.holidays else None, is_known)
