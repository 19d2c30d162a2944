"""Writing a series' history, as the class History of ../history.py does.

A tick's entries follow from its own label and from earlier entries alone. So a label that comes
late, or a second one for a tick, is put in its place, and `absorb` is repeated from there on.
"""

from typing import NamedTuple

import numpy as np

from fourier_beam.models.forecasting import tuning
from fourier_beam.models.forecasting.fused import simple
from fourier_beam.models.forecasting.fused.arrays import FIRST, LAST, History, Record
from fourier_beam.models.forecasting.fused.screen import screen
from fourier_beam.models.forecasting.fused.ticks import on_like_day, on_sunday
from fourier_beam.models.forecasting.fused.view import (
    View,
    at_tick,
    clipped,
    level_of,
    usual_at,
    view_of,
    year_departure,
)
from fourier_beam.models.forecasting.ticks import ONE_WEEK, SCALES, TickLengths
from fourier_beam.models.runtime.jit import helper, subroutine

LONGEST_GAP = 100_000  # After so many ticks with no label a ring starts afresh.
_MOST_COUNTED = 2**23  # A float32 could not count much further in steps of one.


class Absorbed(NamedTuple):
    """What the pool needs to know of a label."""

    is_believed: bool
    usual: float
    departure: float


@subroutine
def extend_to(history: History, tick: int) -> None:
    """Make the entries up to a tick as they are with no label."""
    span = history.span
    if tick - span[LAST] > LONGEST_GAP:
        span[FIRST] = tick
        span[LAST] = tick - 1
        before = at_tick(history.summaries, tick - 1)
        before.age = 0
        before.labels = 0
    for new_tick in range(span[LAST] + 1, tick + 1):
        span[LAST] = new_tick
        entry = at_tick(history.entries, new_tick)
        entry.label = 0
        entry.count = 0
        entry.clean = 0
        entry.trust = 0
        if new_tick % history.lengths.year_entry == 0:
            history.year[new_tick // history.lengths.year_entry % len(history.year)] = 0
        _carry_over(history, new_tick)


@subroutine
def _carry_over(history: History, tick: int) -> None:
    """A phase keeps its means of a season ago, and the recent departures fade."""
    season = history.lengths.season
    history.summaries[tick % len(history.summaries)] = at_tick(history.summaries, tick - 1)
    summary = at_tick(history.summaries, tick)
    entry = at_tick(history.entries, tick)
    season_ago = at_tick(history.entries, tick - season)
    like_day = on_like_day(history.lengths, tick, tick - 1)
    entry.slow = season_ago.slow
    entry.fast = season_ago.fast
    entry.shape = season_ago.shape
    entry.spread = season_ago.spread
    entry.newest = season_ago.newest
    entry.seen = season_ago.seen if summary.age >= season else 0
    entry.daily = at_tick(history.entries, like_day).daily if summary.age >= tick - like_day else 0
    entry.departure = 0
    if summary.labels > 0:
        summary.age = min(summary.age + 1, _MOST_COUNTED)
    for scale in range(SCALES):
        summary.departures[scale] *= 1 - history.rates[scale]
        summary.usuals[scale] *= 1 - history.rates[scale]


@subroutine
def absorb(history: History, tick: int, twin: int) -> Absorbed:
    """Derive a tick's entries from the label in its entry. `twin` is as in TickCalendar."""
    lengths = history.lengths
    before = view_of(history, tick - 1)
    _carry_over(history, tick)
    entry = at_tick(history.entries, tick)
    previous = at_tick(history.entries, tick - 1)
    summary = at_tick(history.summaries, tick)
    if not entry.count:
        return Absorbed(False, 0.0, 0.0)
    usual = usual_at(lengths, history.entries, history.pool, before, tick)
    expected = usual.value
    departure = entry.clean - expected
    if summary.labels and not screen(lengths, summary, entry, previous, before.level, departure):
        return Absorbed(False, 0.0, 0.0)
    if not summary.labels:
        _start_afresh(summary, entry)
        expected = np.float64(entry.clean)
        departure = 0.0
    summary.lowest = min(summary.lowest, entry.label)
    if before.level > 0 and summary.labels > lengths.season and lengths.real_day:
        _keep_for_a_year(history, before, tick, departure)
    trust = _trust_in(entry, summary, lengths.real_day)
    if not trust:
        return Absorbed(True, expected, departure)

    simple.update(history, before, tick, trust)
    spread = _clipping_spread(summary, entry, lengths.season)
    calm_label = expected + clipped(departure, tuning.MEAN_CLIP_SPREADS * spread)
    departure = clipped(departure, tuning.RECENT_CLIP_SPREADS * spread)
    # A first Saturday departs from a guess, which tells nothing about the days to come.
    known_departure = departure * usual.known

    summary.labels = min(summary.labels + trust, _MOST_COUNTED)
    _update_level(lengths, summary, calm_label, usual.pool_shape, trust)
    _update_spreads(lengths, summary, departure, departure - previous.departure, trust)
    for scale in range(SCALES):
        summary.departures[scale] += history.rates[scale] * trust * known_departure
        summary.usuals[scale] += history.rates[scale] * trust * abs(expected)
    if twin:
        year_ago = year_departure(history, before, tick - twin)
        summary.year_ago += history.rates[ONE_WEEK] * (year_ago - summary.year_ago)
    _update_phase(entry, calm_label, abs(departure), level_of(summary), trust)
    entry.daily += trust * tuning.DAILY_RATE * (known_departure - entry.daily)
    entry.departure = trust * known_departure
    known_usual = expected * usual.known + calm_label * (1 - usual.known)
    return Absorbed(True, known_usual, known_departure)


@helper
def _start_afresh(summary: Record, entry: Record) -> None:
    summary.age = 1
    summary.mean_size = 0
    summary.mean_pool_shape = 0
    summary.spread = 0
    summary.recent_spread = 0
    summary.noise = 0
    summary.year_ago = 0
    summary.lowest = 0
    summary.repeat_share = 0
    summary.odd_run = 0
    summary.stuck_evidence = 0
    summary.off_share = 0
    summary.simple_labels = 0
    for scale in range(SCALES):
        summary.departures[scale] = 0
        summary.usuals[scale] = 0
    entry.seen = 0
    entry.daily = 0


@helper
def _keep_for_a_year(history: History, before: View, tick: int, departure: float) -> None:
    """A holiday's departure is kept as one from a Sunday. Ticks of one entry are averaged."""
    lengths = history.lengths
    entry = at_tick(history.entries, tick)
    if not entry.trust:
        sunday = usual_at(lengths, history.entries, history.pool, before, on_sunday(lengths, tick))
        departure = entry.clean - sunday.value
    code = round(np.arcsinh(departure / before.level * tuning.YEAR_UNIT) * tuning.YEAR_UNIT)
    code = min(max(code, -tuning.LARGEST_YEAR_CODE), tuning.LARGEST_YEAR_CODE)
    place = tick // lengths.year_entry % len(history.year)
    earlier_ticks = tick % lengths.year_entry
    total = code + earlier_ticks * int(history.year[place])
    history.year[place] = round(total / (earlier_ticks + 1))


@helper
def _trust_in(entry: Record, summary: Record, real_day: int) -> float:
    """A first day that is a holiday is better than none."""
    is_first_day = summary.labels < min(real_day, tuning.FIRST_DAY_LABELS)
    if not summary.labels or (is_first_day and not entry.trust):
        return 1.0
    return entry.trust


@helper
def _clipping_spread(summary: Record, entry: Record, season: int) -> float:
    """Until the spread is known, and where most labels repeat, nothing is an outlier."""
    if summary.labels > season and summary.repeat_share < tuning.UNCLIPPED_REPEAT_SHARE:
        return max(summary.spread, entry.spread, tuning.TINY)
    return np.inf


@helper
def _summary_rate(summary: Record, memory_ticks: float, trust: float) -> float:
    """A mean is even over the labels so far, until those are more than its memory holds."""
    return max(trust / summary.labels, trust / memory_ticks)


@helper
def _update_level(
    lengths: TickLengths, summary: Record, label: float, pool_shape: float, trust: float
) -> None:
    rate = _summary_rate(summary, tuning.LEVEL_DAYS * lengths.summary_day, trust)
    summary.mean_size += rate * (abs(label) - summary.mean_size)
    summary.mean_pool_shape += rate * (abs(pool_shape) - summary.mean_pool_shape)


@helper
def _update_spreads(
    lengths: TickLengths, summary: Record, departure: float, change: float, trust: float
) -> None:
    rate = _summary_rate(summary, tuning.SPREAD_DAYS * lengths.summary_day, trust)
    if summary.labels < tuning.EARLY_SEASONS * lengths.season:
        rate = min(tuning.EARLY_SPEED * rate, 1.0)
    summary.spread += rate * (abs(departure) - summary.spread)
    summary.noise += rate * (abs(change) - summary.noise)
    recent_rate = _summary_rate(summary, tuning.RECENT_SPREAD_DAYS * lengths.summary_day, trust)
    summary.recent_spread += recent_rate * (abs(departure) - summary.recent_spread)


@helper
def _update_phase(
    entry: Record, label: float, departure_size: float, level: float, trust: float
) -> None:
    entry.seen = min(entry.seen + trust, 1 / tuning.SHAPE_RATE)
    even_rate = trust / entry.seen  # It gives the plain mean of the first few labels.
    slow_rate = max(even_rate, trust * tuning.SLOW_RATE)
    entry.slow += slow_rate * (label - entry.slow)
    entry.fast += max(even_rate, trust * tuning.FAST_RATE) * (label - entry.fast)
    entry.spread += slow_rate * (departure_size - entry.spread)
    in_levels = label / level if level > 0 else 0.0
    entry.shape += even_rate * (in_levels - entry.shape)
