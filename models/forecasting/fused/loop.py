"""All the steps of a batch, for all keys, in one compiled loop."""

from typing import NamedTuple

import numpy as np

from fourier_beam.models.features.batch import Steps
from fourier_beam.models.features.hashing import mix
from fourier_beam.models.forecasting.fused import effects, learn, pool, scores, solve
from fourier_beam.models.forecasting.fused.arrays import (
    FIRST,
    LAST,
    NEVER,
    SAVED_LAST_SEASON,
    SAVED_SURPRISE,
    Constants,
    History,
    Priors,
    ShardArrays,
    Work,
    effects_of,
    history_of,
    sums_of,
    versions_of,
)
from fourier_beam.models.forecasting.fused.effects import EventFeatures
from fourier_beam.models.forecasting.fused.forecast import forecast
from fourier_beam.models.forecasting.fused.ticks import calendar_row
from fourier_beam.models.forecasting.fused.view import at_tick, can_forecast, last_season
from fourier_beam.models.forecasting.ticks import Calendar, TickCalendar
from fourier_beam.models.runtime.jit import helper, subroutine, uncounted

# In a large panel, about so many series of each tick train the weights and are scored by lead.
TRAINED_SERIES = 128
_LARGEST_LABEL = 1e30  # Sums of larger ones would not fit a float32.


class EventRows(NamedTuple):
    """The events of a batch. `numeric` and the tokens are as in Features."""

    series: np.ndarray  # [B]: the series' entry in the State.
    series_hash: np.ndarray  # [B]
    calendar_row: np.ndarray  # [B]: the row of its tick in the batch's Calendar.
    label: np.ndarray  # [B]: the label to be surprised by, or NaN.
    numeric: np.ndarray  # [B, N]
    offsets: np.ndarray  # [B + 1]
    hashes: np.ndarray  # [T]
    shares: np.ndarray  # [T]


class _Event(NamedTuple):
    """One row of EventRows, with the slot of its key."""

    slot: int
    series: int
    series_hash: int
    label: float
    calendar: TickCalendar
    features: EventFeatures


@uncounted
def run_steps(
    work: Work,
    constants: Constants,
    priors: Priors,
    arrays: ShardArrays,
    steps: Steps,
    example_events: np.ndarray,
    example_labels: np.ndarray,
    events: EventRows,
    calendar: Calendar,
    saved: np.ndarray,
    in_turn: bool,
) -> None:
    """Predict or learn the examples of each step.

    `saved` has a row for each event, which predicting writes and learning reads. Events that are
    predicted `in_turn` are forecast from a horizon before. Others get the newest origin.
    """
    for step in range(len(steps.slot)):
        slot = steps.slot[step]
        pool_ring = arrays.histories.pool[slot]
        pool_span = arrays.histories.pool_span[slot]
        # The pool's sums at this tick are taking labels, so its means from there on are stale.
        open_tick = NEVER
        for example in range(steps.start[step], steps.end[step]):
            row = example_events[example]
            event = _event_at(events, calendar, row, slot)
            history = history_of(constants, arrays.histories, slot, event.series)
            if not steps.is_update[step]:
                _predict(work, constants, arrays, history, event, saved[row], in_turn)
                continue
            tick = event.calendar.tick
            label = example_labels[example]
            _score_at_horizon(constants, arrays, history, event, saved[row], label)
            if _is_too_late(history, tick) or abs(label) > _LARGEST_LABEL:
                continue
            if tick != open_tick:
                if open_tick != NEVER:
                    pool.update_means(constants, pool_ring, pool_span, open_tick, pool_span[LAST])
                _solve_if_due(constants, priors, arrays, slot, tick)
                pool.update_means(constants, pool_ring, pool_span, tick, max(tick, pool_span[LAST]))
                open_tick = max(tick, pool_span[LAST] - constants.lengths.kept_origins + 1)
            _learn(work, constants, arrays, history, event, label)
        if open_tick != NEVER:
            pool.update_means(constants, pool_ring, pool_span, open_tick, pool_span[LAST])


@helper
def _event_at(events: EventRows, calendar: Calendar, row: int, slot: int) -> _Event:
    first_token = events.offsets[row]
    end_token = events.offsets[row + 1]
    return _Event(
        slot=slot,
        series=events.series[row],
        series_hash=events.series_hash[row],
        label=events.label[row],
        calendar=calendar_row(calendar, events.calendar_row[row]),
        features=EventFeatures(
            numbers=events.numeric[row],
            hashes=events.hashes[first_token:end_token],
            shares=events.shares[first_token:end_token],
        ),
    )


@subroutine
def _predict(
    work: Work,
    constants: Constants,
    arrays: ShardArrays,
    history: History,
    event: _Event,
    saved: np.ndarray,
    in_turn: bool,
) -> None:
    """Write the event's row of `saved`, which is all zeros if its series cannot be forecast."""
    tick = event.calendar.tick
    origin = tick - constants.lengths.horizon
    newest_label = history.pool_span[LAST]
    if not in_turn and tick > newest_label:
        origin = max(origin, newest_label)
    saved[:] = 0
    if not can_forecast(history, origin):
        return
    if len(work.feature_terms):
        key_effects = effects_of(arrays.effects, event.slot)
        effects.write_feature_terms(
            work.feature_terms, key_effects, event.features, constants.lengths, event.calendar
        )
    versions = versions_of(arrays.versions, event.slot)
    forecast(work, constants, history, versions, event.calendar, origin, event.label)
    for i in range(len(work.values)):
        saved[i] = work.values[i]
    saved[SAVED_LAST_SEASON] = last_season(history, tick, origin)


@helper
def _score_at_horizon(
    constants: Constants,
    arrays: ShardArrays,
    history: History,
    event: _Event,
    saved: np.ndarray,
    label: float,
) -> None:
    """Score the forecast that was saved when the event was predicted, if there was one."""
    if not saved[SAVED_SURPRISE]:
        return
    tick = event.calendar.tick
    values = saved[:SAVED_LAST_SEASON]
    rank = arrays.ranks[event.series]
    if 0 < rank <= scores.TRACED_SERIES:
        scores.add_to_trace(arrays.traces[event.slot, rank - 1], tick, values, label)
    if scores.has_baseline(history, tick - constants.lengths.horizon):
        score = arrays.series_scores[event.series]
        scores.add_score(score, constants.levels, values, saved[SAVED_LAST_SEASON], label)


@helper
def _is_too_late(history: History, tick: int) -> bool:
    """A label needs the summary of the tick before it, which the ring may have dropped."""
    oldest_summary = history.span[LAST] - history.lengths.kept_origins + 1
    return tick - 1 < oldest_summary or tick < history.span[FIRST]


@helper
def _solve_if_due(
    constants: Constants, priors: Priors, arrays: ShardArrays, slot: int, tick: int
) -> None:
    counts = arrays.counts[slot]
    newest_label = arrays.histories.pool_span[slot, LAST]
    if newest_label == NEVER:
        counts.solved_at = tick
    if solve.is_due(constants.lengths, counts, tick):
        solve.solve(
            constants.lengths,
            priors,
            versions_of(arrays.versions, slot),
            sums_of(arrays.sums, slot),
            effects_of(arrays.effects, slot),
            counts,
            max(tick, newest_label),
        )


@subroutine
def _learn(
    work: Work,
    constants: Constants,
    arrays: ShardArrays,
    history: History,
    event: _Event,
    label: float,
) -> None:
    """Put a label in the history, and train every lead and the features' effect on it."""
    lengths = constants.lengths
    calendar = event.calendar
    tick = calendar.tick
    counts = arrays.counts[event.slot]
    versions = versions_of(arrays.versions, event.slot)
    key_effects = effects_of(arrays.effects, event.slot)
    feature_terms = work.feature_terms
    if not arrays.ranks[event.series]:
        counts.series += 1
        arrays.ranks[event.series] = counts.series
    if len(feature_terms):
        effects.meet(key_effects, counts, event.features, tick, lengths.season)
        effects.write_feature_terms(feature_terms, key_effects, event.features, lengths, calendar)

    is_believed = learn.absorb_label(history, versions, calendar, feature_terms, label)
    summary = at_tick(history.summaries, tick)
    weight = 0.0
    if is_believed:
        weight = learn.count_label(counts, label, summary.spread, lengths.season)

    is_sampled = mix(event.series_hash, tick) % int(counts.series) < TRAINED_SERIES
    if is_sampled:
        _train_leads(work, constants, arrays, history, event, label, weight)
    if len(feature_terms) and is_believed and not calendar.is_holiday:
        learn.train_effects(
            key_effects,
            versions,
            summary,
            usual_features=arrays.usual_features[event.series, effects.day_part_of(lengths, tick)],
            feature_terms=feature_terms,
            tick=tick,
            label=label,
            weight=weight if is_sampled else 0.0,
        )


@helper
def _train_leads(
    work: Work,
    constants: Constants,
    arrays: ShardArrays,
    history: History,
    event: _Event,
    label: float,
    weight: float,
) -> None:
    """Forecast the event again at each fitted lead, to score that and to train on it."""
    tick = event.calendar.tick
    versions = versions_of(arrays.versions, event.slot)
    sums = sums_of(arrays.sums, event.slot)
    for lead_index in range(len(constants.leads)):
        origin = tick - constants.leads[lead_index]
        if not can_forecast(history, origin):
            continue
        ingredients = forecast(work, constants, history, versions, event.calendar, origin, np.nan)
        if scores.has_baseline(history, origin):
            score = arrays.lead_scores[event.slot, lead_index]
            baseline = last_season(history, tick, origin)
            scores.add_score(score, constants.levels, work.values, baseline, label)
        summary = at_tick(history.summaries, origin)
        if weight and summary.spread > 0:
            learn.train_lead(
                work, constants, sums, lead_index, ingredients, label, weight, summary.age
            )
