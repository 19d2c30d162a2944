"""The parts of learning one label. `PlainForecaster` of ../definition.py has each as a method."""

import numpy as np

from fourier_beam.models.forecasting import tuning
from fourier_beam.models.forecasting.fused import effects, errors, pool, ridge
from fourier_beam.models.forecasting.fused.absorb import absorb, extend_to
from fourier_beam.models.forecasting.fused.arrays import (
    EFFECT_WEIGHT,
    LAST,
    MEAN,
    Constants,
    Effects,
    History,
    Record,
    Sums,
    Versions,
    Work,
)
from fourier_beam.models.forecasting.fused.forecast import Ingredients, version_at
from fourier_beam.models.forecasting.fused.ticks import holiday_nearness
from fourier_beam.models.forecasting.fused.view import at_tick, clipped, level_of
from fourier_beam.models.forecasting.ticks import TickCalendar
from fourier_beam.models.runtime.jit import helper, subroutine


@subroutine
def absorb_label(
    history: History,
    versions: Versions,
    calendar: TickCalendar,
    feature_terms: np.ndarray,
    label: float,
) -> bool:
    """Give the history a label without the features' effect. Returns whether it is believed."""
    tick = calendar.tick
    extend_to(history, tick)
    version = version_at(versions.ticks, tick)
    effect = effects.effect_of(versions.effect_weights[version], feature_terms)
    if versions.is_shift[version]:
        clean = label - tuning.SHIFT_SPREADS * effect * at_tick(history.summaries, tick - 1).spread
        trust = 1.0
    else:
        clean = label / np.exp(effect)
        trust = min(np.exp(effect), 1.0)  # Dividing by a small factor magnifies the noise.
    if calendar.is_holiday:
        trust = 0.0
    elif holiday_nearness(calendar):
        trust *= tuning.NEAR_HOLIDAY_TRUST

    # Several labels for one tick count as their mean.
    entry = at_tick(history.entries, tick)
    entry.count += 1
    entry.label += (label - entry.label) / entry.count
    entry.clean += (clean - entry.clean) / entry.count
    entry.trust = trust
    absorbed = absorb(history, tick, calendar.twin)
    pool_has_tick = tick > history.pool_span[LAST] - history.lengths.kept_origins
    if absorbed.is_believed and entry.count == 1 and pool_has_tick:
        summary = at_tick(history.summaries, tick)
        pool_entry = at_tick(history.pool, tick)
        pool.add_label(pool_entry, summary, absorbed, entry.trust, history.lengths.season)

    # After a late label the later ticks are derived again. Their calendar is not at hand.
    no_twin = np.int64(0)
    for later_tick in range(tick + 1, history.span[LAST] + 1):
        absorb(history, later_tick, no_twin)
    return absorbed.is_believed


@helper
def count_label(counts: Record, label: float, spread: float, season: int) -> float:
    """Count a believed label for its key, and return its weight in the regressions.

    A series with a larger spread than the key's others counts somewhat more.
    """
    counts.labels += 1
    if label < 0:
        counts.negative_labels += 1
    if not spread > 0:
        return 0.0
    rate = max(1 / counts.labels, tuning.LOG_SIZE_RATE / (counts.series * season))
    counts.mean_log_spread += rate * (np.log(spread) - counts.mean_log_spread)
    log_ratio = clipped(np.log(spread) - counts.mean_log_spread, tuning.MOST_LOG_SIZE)
    return np.exp(tuning.SIZE_POWER * log_ratio)


@subroutine
def train_lead(
    work: Work,
    constants: Constants,
    sums: Sums,
    lead_index: int,
    forecast: Ingredients,
    label: float,
    weight: float,
    age: float,
) -> None:
    """Add the forecast in `work` to a lead's histogram and sums. Overwrites its terms.

    `age` is that of the series at the forecast's origin.
    """
    mean = work.values[MEAN]
    error = label - mean
    kind = errors.kind_of(mean, forecast.size)
    sums.error_counts[lead_index, kind, int(errors.position_of(error / forecast.size))] += 1

    # The mean is learned in units of the series' spread, so series of all sizes are alike.
    spread = work.named_size_terms[0].spread
    unit = max(spread, tuning.LEAST_UNIT_OF_USUAL * abs(forecast.usual), tuning.TINY)
    scaling = forecast.factor / unit
    largest_departure = 0.0
    for i in range(len(work.terms)):
        work.terms[i] *= scaling
        if constants.are_departures[i]:
            largest_departure = max(largest_departure, abs(work.terms[i]))
    target = (label - forecast.shift - forecast.factor * forecast.usual) / unit
    # What a young series has yet to learn would be taken for a rule.
    maturity = min(age / (tuning.YOUNG_SEASONS * constants.lengths.season), 1.0) ** 2
    huber = tuning.HUBER_SPREADS / max(abs(error) / unit, tuning.HUBER_SPREADS)
    leverage = tuning.LEVERAGE_SPREADS / max(largest_departure, tuning.LEVERAGE_SPREADS)
    weight *= maturity**2
    weight *= huber * leverage**2
    ridge.add(sums.mean[lead_index], work.terms, target, weight)

    # The size is learned in units of the size that was expected.
    clean_size = forecast.size / np.sqrt(forecast.factor)
    for i in range(len(work.size_terms)):
        work.size_terms[i] /= clean_size
    size_target = min(abs(error) / forecast.size, tuning.MOST_ERROR_SIZES)
    ridge.add(sums.size[lead_index], work.size_terms, size_target, maturity)


@helper
def train_effects(
    key_effects: Effects,
    versions: Versions,
    summary: Record,
    usual_features: np.ndarray,
    feature_terms: np.ndarray,
    tick: int,
    label: float,
    weight: float,
) -> None:
    """`summary` is the series' at the tick, and `usual_features` its row for this part of a day."""
    version = version_at(versions.ticks, tick)
    is_shift = versions.is_shift[version]
    level = level_of(summary)
    clear_noise = tuning.CLEAR_NOISE_LEVELS * level
    if not is_shift and summary.noise > clear_noise:
        weight *= (clear_noise / summary.noise) ** 2
    effects.learn(
        key_effects,
        usual_features,
        feature_terms,
        label,
        weights=versions.effect_weights[version, EFFECT_WEIGHT],
        level=level,
        shift_spread=summary.spread if is_shift else 0.0,
        weight=weight,
    )
