"""From a key's running sums to a new version of its weights."""

import numpy as np

from fourier_beam.models.forecasting import newcomers, totals, tuning
from fourier_beam.models.forecasting.fused import effect_regression, errors, ridge
from fourier_beam.models.forecasting.fused.arrays import (
    EFFECT_MEAN,
    EFFECT_WEIGHT,
    PRIOR_VERSION,
    TERM_MEAN,
    Effects,
    Priors,
    Record,
    Sums,
    Versions,
)
from fourier_beam.models.forecasting.fused.view import oldest_of
from fourier_beam.models.forecasting.ticks import TickLengths
from fourier_beam.models.runtime.jit import compiled, helper, subroutine

_fade_moments = helper(totals.fade)


@helper
def is_due(lengths: TickLengths, counts: Record, tick: int) -> bool:
    """At first once a day, and more seldom as a day becomes a smaller share of the sums."""
    is_new_day = tick // lengths.solve_every > counts.solved_at // lengths.solve_every
    day = lengths.weights_day if lengths.is_long else lengths.real_day or lengths.day
    return is_new_day and tick - counts.solved_at > tuning.STALE_SHARE * counts.days * day


@subroutine
def solve(
    lengths: TickLengths,
    priors: Priors,
    versions: Versions,
    sums: Sums,
    effects: Effects,
    counts: Record,
    tick: int,
) -> None:
    """Make a new version from the labels before a tick, and then let the sums fade."""
    days = min((tick - counts.solved_at) / lengths.weights_day, tuning.LONGEST_PAUSE_DAYS)
    counts.solved_at = tick
    counts.days += days
    version = oldest_of(versions.ticks)
    versions.ticks[version] = tick
    for lead_index in range(len(sums.mean)):
        _solve_lead(priors, versions, sums, version, lead_index, counts.days)
    if len(priors.effect_penalties):
        weights = versions.effect_weights[version, EFFECT_WEIGHT]
        effect_regression.solve_shared(effects, priors.effect_penalties, weights)
        for i in range(len(weights)):
            versions.effect_weights[version, EFFECT_MEAN, i] = effects.means[TERM_MEAN, i]
    is_shift = counts.negative_labels > tuning.SHIFT_NEGATIVE_SHARE * counts.labels
    versions.is_shift[version] = is_shift
    has_spread = counts.mean_log_spread != 0
    versions.typical_spreads[version] = np.exp(counts.mean_log_spread) if has_spread else 0.0

    kept = np.exp(-days / tuning.WEIGHTS_DAYS)
    counts.days *= kept
    kept_of_totals = np.exp(-days / tuning.TOTAL_DAYS)
    for lead_index in range(len(sums.mean)):
        ridge.fade(sums.mean[lead_index], kept)
        ridge.fade(sums.size[lead_index], kept)
        ridge.fade(sums.newcomer[lead_index], np.exp(-days / tuning.NEWCOMER_DAYS))
        _fade_errors(sums.error_counts[lead_index], np.exp(-days / tuning.ERRORS_DAYS))
        _fade_errors(sums.total_error_counts[lead_index], kept_of_totals)
    _fade_moments(sums.moments[0], kept_of_totals)
    ridge.fade(effects.sums, np.exp(-days / tuning.EFFECT_DAYS))


@compiled
def _solve_lead(
    priors: Priors, versions: Versions, sums: Sums, version: int, lead_index: int, days: float
) -> None:
    """`days` is how many days of examples the sums hold."""
    mean_sums = sums.mean[lead_index]
    penalties = np.empty(len(mean_sums))
    for i in range(len(mean_sums)):
        penalties[i] = tuning.MEAN_RIDGE + mean_sums[i, i] * priors.shrink_days[i] / days
    prior_weights = versions.mean_weights[PRIOR_VERSION, lead_index]
    ridge.solve(mean_sums, penalties, prior_weights, versions.mean_weights[version, lead_index])

    size_sums = sums.size[lead_index]
    penalties = np.empty(len(size_sums))
    for i in range(len(size_sums)):
        penalties[i] = tuning.SIZE_RIDGE + size_sums[i, i] * tuning.SIZE_SHRINK_DAYS / days
    prior_weights = versions.size_weights[PRIOR_VERSION, lead_index]
    ridge.solve(size_sums, penalties, prior_weights, versions.size_weights[version, lead_index])

    penalties = np.full(newcomers.TERMS, tuning.NEWCOMER_RIDGE)
    prior_weights = versions.newcomer_weights[PRIOR_VERSION, lead_index]
    weights = versions.newcomer_weights[version, lead_index]
    ridge.solve(sums.newcomer[lead_index], penalties, prior_weights, weights)

    for kind in range(tuning.ERROR_KINDS):
        shares = versions.error_shares[version, lead_index, kind]
        errors.write_shares(sums.error_counts[lead_index, kind], priors.error_counts, shares)


@helper
def _fade_errors(error_counts: np.ndarray, kept: float) -> None:
    """A histogram keeps enough errors to know its tails, however few series there are."""
    for kind in range(tuning.ERROR_KINDS):
        total = 0.0
        for count in error_counts[kind]:
            total += count
        if total > tuning.FEWEST_ERRORS:
            ridge.fade(error_counts[kind : kind + 1], kept)
