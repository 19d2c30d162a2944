"""Learning one label, as `PlainForecaster._learn_example` of ../definition.py does."""

import numpy as np

from fourier_beam.models.features.hashing import mix
from fourier_beam.models.forecasting import tuning
from fourier_beam.models.forecasting.effect_regression import Scale
from fourier_beam.models.forecasting.fused import (
    blending,
    effect_regression,
    effects,
    leads,
    pool,
    simple,
    trials,
)
from fourier_beam.models.forecasting.fused.absorb import absorb, extend_to
from fourier_beam.models.forecasting.fused.arrays import (
    EFFECT_WEIGHT,
    LAST,
    Constants,
    History,
    Key,
    Member,
    Record,
    Standings,
    Versions,
    Work,
)
from fourier_beam.models.forecasting.fused.events import Event
from fourier_beam.models.forecasting.fused.ticks import holiday_nearness
from fourier_beam.models.forecasting.fused.view import (
    at_tick,
    clipped,
    level_of,
    newest_of,
    oldest_of,
    view_of,
)
from fourier_beam.models.forecasting.ticks import FIRST_LEAD_RANGE, TickCalendar
from fourier_beam.models.runtime.jit import helper, subroutine

# In a large panel, about so many series of each tick train the weights and are scored by lead.
TRAINED_SERIES = 128


@subroutine
def learn(
    work: Work,
    constants: Constants,
    key: Key,
    history: History,
    member: Member,
    event: Event,
    label: float,
) -> None:
    """Put a label in the history, and train the shared weights and the series' own on it."""
    lengths = constants.lengths
    calendar = event.calendar
    tick = calendar.tick
    counts = key.counts[0]
    feature_terms = work.feature_terms
    is_newest = tick > history.span[LAST]
    if is_newest:
        counts.newest_series += 1
    series_count = int(max(counts.series, counts.newest_series, 1))
    if len(feature_terms):
        usual_numbers = member.own_effects.usual_numbers
        effects.meet(key.effects, counts, event.features, tick, lengths)
        effects.write_feature_terms(
            feature_terms, constants, key.effects, usual_numbers, event.features, calendar
        )
        effects.meet_in_series(usual_numbers, event.features.numbers, lengths)

    extend_to(history, tick)
    add_label(constants, history, key.versions, member.standings, calendar, feature_terms, label)
    is_believed = _absorb_from(history, calendar)
    weight = 0.0
    if is_believed:
        spread = at_tick(history.summaries, tick).spread
        weight = _count_label(counts, label, spread, series_count * lengths.season)

    is_sampled = mix(event.series_hash, tick) % series_count < TRAINED_SERIES
    if is_sampled:
        leads.train(work, constants, key, history, member, calendar, label, weight)
    if is_believed and is_newest:
        trials.train(work, constants, key, history, member, calendar, label)
    if len(feature_terms) and is_believed and not calendar.is_holiday:
        shared_weight = weight if is_sampled else 0.0
        _train_effects(work, constants, key, history, member, tick, label, shared_weight)

    standing_ticks = member.standings.ticks
    round_start = tick // lengths.weigh_every * lengths.weigh_every
    if standing_ticks[newest_of(standing_ticks)] < round_start:
        _make_standing(constants, key, member, tick, at_tick(history.summaries, tick).zero_share)


@subroutine
def add_label(
    constants: Constants,
    history: History,
    versions: Versions,
    standings: Standings,
    calendar: TickCalendar,
    feature_terms: np.ndarray,
    label: float,
) -> None:
    """Write a label into its tick's entry, as it came and without the features' effect."""
    version = newest_of(versions.ticks)
    effect = effects.effect_of(
        feature_terms,
        versions.effect_weights[version],
        constants.own_places,
        standings.own_weights[newest_of(standings.ticks)],
        standings.term_means,
    )
    if versions.is_shift[version]:
        spread = at_tick(history.summaries, calendar.tick - 1).spread
        clean = label - tuning.SHIFT_SPREADS * effect * spread
        trust = 1.0
    else:
        clean = label / np.exp(effect)
        trust = min(np.exp(effect), 1.0)  # Dividing by a small factor magnifies the noise.
    if calendar.is_holiday:
        trust = 0.0
    elif holiday_nearness(calendar):
        trust *= tuning.NEAR_HOLIDAY_TRUST

    # Several labels for one tick count as their mean.
    entry = at_tick(history.entries, calendar.tick)
    entry.count += 1
    entry.label += (label - entry.label) / entry.count
    entry.clean += (clean - entry.clean) / entry.count
    entry.trust = trust


@helper
def _absorb_from(history: History, calendar: TickCalendar) -> bool:
    """Derive the entries from a tick that has a new label. Returns whether that is believed."""
    tick = calendar.tick
    entry = at_tick(history.entries, tick)
    absorbed = absorb(history, tick, calendar.twin)
    if absorbed.is_believed and entry.count == 1 and pool.has_tick(history, tick):
        summary = at_tick(history.summaries, tick)
        pool_entry = at_tick(history.pool, tick)
        pool.add_label(pool_entry, summary, absorbed, entry.trust, history.lengths.season)

    # After a late label the later ticks are derived again. Their calendar is not at hand.
    no_twin = np.int64(0)
    for later_tick in range(tick + 1, history.span[LAST] + 1):
        absorb(history, later_tick, no_twin)
    return absorbed.is_believed


@helper
def _count_label(counts: Record, label: float, spread: float, labels_a_season: int) -> float:
    """Count a believed label for its key, and return its weight in the regressions.

    A series with a larger spread than the key's others counts somewhat more.
    """
    counts.labels += 1
    if label < 0:
        counts.negative_labels += 1
    if not spread > 0:
        return 0.0
    rate = max(1 / counts.labels, tuning.LOG_SIZE_RATE / labels_a_season)
    counts.mean_log_spread += rate * (np.log(spread) - counts.mean_log_spread)
    log_ratio = clipped(np.log(spread) - counts.mean_log_spread, tuning.MOST_LOG_SIZE)
    return np.exp(tuning.SIZE_POWER * log_ratio)


@helper
def _train_effects(
    work: Work,
    constants: Constants,
    key: Key,
    history: History,
    member: Member,
    tick: int,
    label: float,
    weight: float,
) -> None:
    factor = 1.0
    if constants.lengths.is_long:
        own_factor = simple.factor_at(history, view_of(history, tick - 1), tick)
        losses = member.trials.losses[FIRST_LEAD_RANGE]
        factor = effect_regression.believed_factor(own_factor, losses.squared)
    summary = at_tick(history.summaries, tick)
    version = newest_of(key.versions.ticks)
    scale = Scale(
        level=level_of(summary),
        shift_spread=np.float64(summary.spread) if key.versions.is_shift[version] else 0.0,
        seasonal_factor=factor,
    )
    effect_regression.add_to_means(key.effects.means, work.feature_terms)
    effect_regression.add_to_means(member.standings.term_means, work.feature_terms)
    effect_regression.learn(
        constants,
        key.effects.sums,
        member.own_effects,
        tick,
        work.feature_terms,
        label,
        shared_weights=key.versions.effect_weights[version, EFFECT_WEIGHT],
        scale=scale,
        weight=weight,
    )


@helper
def _make_standing(
    constants: Constants, key: Key, member: Member, tick: int, zero_share: float
) -> None:
    standings = member.standings
    place = oldest_of(standings.ticks)
    standings.ticks[place] = tick
    own = member.own_effects
    shared_weights = key.versions.effect_weights[newest_of(key.versions.ticks), EFFECT_WEIGHT]
    effect_regression.solve_own(constants, own, shared_weights)
    for i in range(len(own.weights)):
        standings.own_weights[place, i] = own.weights[i]
    for lead_range in range(len(member.trials.losses)):
        losses = member.trials.losses[lead_range]
        shares = standings.shares[place, lead_range]
        blending.weigh(constants.lengths, lead_range, losses, key.sums.ratios, shares)
        if zero_share > tuning.MOSTLY_ZERO:
            blending.distrust_jumps(shares.of_mean, simple.busy_share(zero_share))
