"""All the steps of a batch, for all keys, in one compiled loop."""

from typing import NamedTuple

import numpy as np

from fourier_beam.models.features.batch import Steps
from fourier_beam.models.forecasting.candidates import CANDIDATES
from fourier_beam.models.forecasting.fused import blending, effects, lifetime, pool, scores, solve
from fourier_beam.models.forecasting.fused.arrays import (
    LARGEST_LABEL,
    LAST,
    NEVER,
    NO_LABEL,
    SAVED_LAST_SEASON,
    SAVED_SURPRISE,
    Constants,
    History,
    Key,
    Member,
    Priors,
    Record,
    SeriesScores,
    ShardArrays,
    Work,
    history_of,
    key_of,
    member_of,
    scores_of,
)
from fourier_beam.models.forecasting.fused.events import Event, EventRows, event_at
from fourier_beam.models.forecasting.fused.forecast import forecast, surprise_of, write_values
from fourier_beam.models.forecasting.fused.learn import learn
from fourier_beam.models.forecasting.fused.view import (
    at_tick,
    can_forecast,
    can_rewrite,
    last_season,
)
from fourier_beam.models.forecasting.ticks import Calendar
from fourier_beam.models.runtime.jit import helper, subroutine, uncounted


class Saved(NamedTuple):
    """What predicting an event writes, and learning it reads. Each has a row for each event."""

    values: np.ndarray  # A forecast's values, and then last season's label.
    details: np.ndarray  # Of DETAILS.


@uncounted
def run_steps(
    work: Work,
    constants: Constants,
    priors: Priors,
    arrays: ShardArrays,
    learned_of_series: tuple[np.ndarray, ...],
    steps: Steps,
    example_events: np.ndarray,
    example_labels: np.ndarray,
    events: EventRows,
    calendar: Calendar,
    saved: Saved,
    in_turn: bool,
) -> None:
    """Predict or learn the examples of each step.

    Events that are predicted `in_turn` are forecast from a horizon before. Others get the newest
    origin.
    """
    for step in range(len(steps.slot)):
        slot = steps.slot[step]
        key = key_of(arrays, slot)
        counts = key.counts[0]
        pool_ring = arrays.histories.pool[slot]
        pool_span = arrays.histories.pool_span[slot]
        # The pool's sums at this tick are taking labels, so its means from there on are stale.
        open_tick = NEVER
        for example in range(steps.start[step], steps.end[step]):
            row = example_events[example]
            event = event_at(events, calendar, row)
            tick = event.calendar.tick
            history = history_of(constants, arrays.histories, slot, event.series)
            member = member_of(arrays, event.series)
            life = arrays.lifetimes[event.series]
            values = saved.values[row]
            details = saved.details[row]
            if not steps.is_update[step]:
                values[:] = 0
                details.size = 0
                origin = _origin_of(history, tick, in_turn)
                if _gets_forecast(history, counts, life, event, origin, in_turn):
                    _predict(work, constants, key, history, member, event, origin, values, details)
                continue

            label = example_labels[example]
            series_scores = scores_of(arrays.series_scores, event.series)
            _score_at_horizon(constants, series_scores, history, tick, values, details, label)
            if not can_rewrite(history, tick) or abs(label) > LARGEST_LABEL:
                continue
            if lifetime.has_ended(history, counts, life, tick):
                lifetime.forget(learned_of_series, event.series)
                counts.ended += 1
            if tick != open_tick:
                if open_tick != NEVER:
                    pool.update_means(constants, pool_ring, pool_span, open_tick, pool_span[LAST])
                _open_tick(constants, priors, key, pool_span[LAST], tick)
                newest_tick = max(tick, pool_span[LAST])
                open_tick = max(tick, newest_tick - constants.lengths.kept_summaries + 1)
                pool.update_means(constants, pool_ring, pool_span, open_tick, newest_tick)
            if tick > history.span[LAST]:
                lifetime.hear(history, counts, life, tick)
            lifetime.note_row_time(arrays.row_times[event.series], event.wall)
            learn(work, constants, key, history, member, event, label)
        if open_tick != NEVER:
            pool.update_means(constants, pool_ring, pool_span, open_tick, pool_span[LAST])


@helper
def _origin_of(history: History, tick: int, in_turn: bool) -> int:
    origin = tick - history.lengths.horizon
    newest_label = history.pool_span[LAST]
    if not in_turn and tick > newest_label:
        return max(origin, newest_label)
    return origin


@helper
def _gets_forecast(
    history: History, counts: Record, life: Record, event: Event, origin: int, in_turn: bool
) -> bool:
    tick = event.calendar.tick
    if not can_forecast(history, origin):
        return False
    now = tick if in_turn else min(tick, history.pool_span[LAST] + 1)
    if lifetime.has_ended(history, counts, life, now):
        return False
    # A row with a label shows that its phase is not closed after all.
    return not (np.isnan(event.label) and lifetime.is_closed(history, tick, origin))


@subroutine
def _predict(
    work: Work,
    constants: Constants,
    key: Key,
    history: History,
    member: Member,
    event: Event,
    origin: int,
    values: np.ndarray,
    details: Record,
) -> None:
    """Write the event's rows of `Saved`."""
    calendar = event.calendar
    versions = key.versions
    if len(work.feature_terms):
        usual_numbers = member.own_effects.usual_numbers
        effects.write_feature_terms(
            work.feature_terms, constants, key.effects, usual_numbers, event.features, calendar
        )
    working = forecast(work, constants, history, versions, member.standings, calendar, origin)
    write_values(work, constants, versions.error_shares, working)
    for i in range(len(work.values)):
        values[i] = work.values[i]
    season_ago = last_season(history, calendar.tick, origin)
    values[SAVED_LAST_SEASON] = season_ago
    details.size = working.size
    details.lowest = working.lowest
    has_simple = at_tick(history.summaries, min(origin, history.span[LAST])).simple_labels > 0
    for candidate in range(CANDIDATES):
        details.centres[candidate] = work.centres[candidate] if has_simple else season_ago

    values[SAVED_SURPRISE] = NO_LABEL
    if np.isnan(event.label):
        return
    # A forecast from the series' last label has the narrowest band, and so misses least.
    nearest_origin = min(history.span[LAST], calendar.tick - 1)
    if nearest_origin > origin:
        working = forecast(
            work, constants, history, versions, member.standings, calendar, nearest_origin
        )
    values[SAVED_SURPRISE] = surprise_of(constants, versions.error_shares, working, event.label)


@helper
def _score_at_horizon(
    constants: Constants,
    series_scores: SeriesScores,
    history: History,
    tick: int,
    saved_values: np.ndarray,
    details: Record,
    label: float,
) -> None:
    """Score the forecast that was saved when the event was predicted, if there was one."""
    if not saved_values[SAVED_SURPRISE]:
        return
    values = saved_values[:SAVED_LAST_SEASON]
    season_ago = saved_values[SAVED_LAST_SEASON]
    scores.add_to_trace(series_scores, tick, values, label)
    if scores.has_baseline(history, tick - constants.lengths.horizon):
        scores.add_score(series_scores.score[0], constants.levels, values, season_ago, label)
        scores.add_rivals(series_scores.rivals[0], details, season_ago, label)


@helper
def _open_tick(
    constants: Constants, priors: Priors, key: Key, newest_label: int, tick: int
) -> None:
    """Get a key ready for labels of a tick, which is late unless it is after `newest_label`."""
    lengths = constants.lengths
    counts = key.counts[0]
    if newest_label == NEVER:
        counts.solved_at = tick
    if tick > newest_label:
        counts.paused += lifetime.pause_before(lengths, newest_label, tick)
        counts.series = counts.newest_series
        counts.newest_series = 0
        blending.open_tick(lengths, key.sums.ratios)
    if solve.is_due(lengths, counts, tick):
        solve.solve(
            lengths, priors, key.versions, key.sums, key.effects, counts, max(tick, newest_label)
        )
