"""One forecast, as `PlainForecaster._forecast` of ../definition.py makes it."""

from typing import NamedTuple

import numpy as np

from fourier_beam.models.forecasting import newcomers, tuning
from fourier_beam.models.forecasting.candidates import CANDIDATES, FIRST_SIMPLE, SHARED
from fourier_beam.models.forecasting.fused import blending, errors, ridge, simple
from fourier_beam.models.forecasting.fused.arrays import (
    FIRST_QUANTILE,
    MEAN,
    PRIOR_VERSION,
    Constants,
    History,
    Record,
    Standings,
    Versions,
    Work,
)
from fourier_beam.models.forecasting.fused.effects import effect_of
from fourier_beam.models.forecasting.fused.formulas import size_terms_of_forecast, write_terms
from fourier_beam.models.forecasting.fused.ticks import between
from fourier_beam.models.forecasting.fused.view import (
    at_tick,
    clipped,
    newest_by,
    newest_of,
    view_of,
)
from fourier_beam.models.forecasting.ticks import TickCalendar
from fourier_beam.models.runtime.jit import helper, subroutine

first_size = helper(newcomers.first_size)
_young_size = helper(newcomers.young_size)


class Working(NamedTuple):
    """A forecast, beside what is in `Work`. The plain classes Working and Blend have the fields."""

    lead: int
    version: int
    age: float  # Of the series at the origin.
    usual: float
    factor: float
    shift: float
    is_blended: bool
    size_revision: float
    shared_size: float
    lowest: float
    zero_share: float
    mean: float
    centre: float
    size: float


@subroutine
def forecast(
    work: Work,
    constants: Constants,
    history: History,
    versions: Versions,
    standings: Standings,
    calendar: TickCalendar,
    origin: int,
) -> Working:
    """Write the terms, the centres and the shares. `work` must have the event's feature terms."""
    view = view_of(history, origin)
    summary = at_tick(history.summaries, view.newest)
    version = newest_by(versions.ticks, origin)
    standing = newest_by(standings.ticks, origin)
    lead = calendar.tick - origin

    effect = effect_of(
        work.feature_terms,
        versions.effect_weights[version],
        constants.own_places,
        standings.own_weights[standing],
        standings.term_means,
    )
    is_shift = versions.is_shift[version]
    log_factor = 0.0 if is_shift else effect
    factor = np.exp(log_factor)
    shift = tuning.SHIFT_SPREADS * effect * summary.spread if is_shift else 0.0

    category_shares = work.feature_terms[constants.first_category :]
    usual = write_terms(work, history, view, calendar, log_factor, category_shares).value
    farthest = tuning.FARTHEST_LEVELS * (abs(usual) + view.level)
    farthest += tuning.FARTHEST_SPREADS * summary.spread
    lowest = 0.0 if summary.lowest >= 0 else -np.inf
    newest = newest_of(versions.ticks)

    below, above, share_above = between(constants.leads, lead)
    shared_mean = 0.0
    shared_size = 0.0
    revised_size = 0.0
    for lead_index in range(below, above + 1):
        departure = ridge.dot(versions.mean_weights[version, lead_index], work.terms)
        mean = usual + clipped(departure, farthest)
        size_terms_of_forecast(work.named_size_terms[0], view.level, usual, mean)
        size = _error_size(work, versions, version, lead_index, summary, view.level, mean)
        share = share_above if lead_index == above else 1 - share_above
        shared_mean += share * max(factor * mean + shift, lowest)
        shared_size += share * np.sqrt(factor) * size
        if newest != version:
            size = _error_size(work, versions, newest, lead_index, summary, view.level, mean)
        revised_size += share * np.sqrt(factor) * size

    centres = work.centres
    simple.write_forecasts(centres, history, view, calendar.tick)
    centres[SHARED] = shared_mean
    for candidate in range(FIRST_SIMPLE, CANDIDATES):
        centres[candidate] = max(factor * centres[candidate] + shift, lowest)
    is_blended = summary.simple_labels > 0 and not calendar.is_holiday
    shares = work.shares[0]
    by_range = standings.shares[standing if is_blended else PRIOR_VERSION]
    blending.write_shares(shares, by_range, constants.range_middles, lead)
    return Working(
        lead=lead,
        version=version,
        age=np.float64(summary.age),
        usual=usual,
        factor=factor,
        shift=shift,
        is_blended=is_blended,
        size_revision=revised_size / shared_size,
        shared_size=shared_size,
        lowest=lowest,
        zero_share=np.float64(summary.zero_share),
        mean=blending.weighted(shares.of_mean, centres),
        centre=blending.weighted(shares.of_quantiles, centres),
        size=shared_size * blending.weighted(shares.of_quantiles, shares.size_ratios),
    )


@subroutine
def write_values(
    work: Work, constants: Constants, error_shares: np.ndarray, working: Working
) -> None:
    """Write the mean and the quantiles of the last forecast. `error_shares` are of all versions."""
    below, above, share_above = between(constants.leads, working.lead)
    kind = errors.kind_of(working.centre, working.size)
    work.values[MEAN] = working.mean
    for k in range(len(constants.levels)):
        level = constants.levels[k]
        error = share_above * errors.quantile(error_shares[working.version, above, kind], level)
        if below < above:
            lower = errors.quantile(error_shares[working.version, below, kind], level)
            error += (1 - share_above) * lower
        work.values[FIRST_QUANTILE + k] = blending.quantile(
            of_each=work.quantiles_of_each[k],
            centres=work.centres,
            shares=work.shares[0],
            level=level,
            shared_error=working.shared_size * error,
            lowest=working.lowest,
            zero_share=working.zero_share,
        )


@helper
def surprise_of(
    constants: Constants, error_shares: np.ndarray, working: Working, label: float
) -> float:
    """`error_shares` are of all versions."""
    _, above, _ = between(constants.leads, working.lead)
    shares = error_shares[working.version, above, errors.kind_of(working.centre, working.size)]
    return errors.surprise(shares, (label - working.centre) / working.size)


@helper
def _error_size(
    work: Work,
    versions: Versions,
    version: int,
    lead_index: int,
    summary: Record,
    level: float,
    mean: float,
) -> float:
    """The expected absolute error of a forecast, before the features' factor."""
    terms = work.named_size_terms[0]
    largest = abs(mean) + level + tuning.LARGEST_SIZE_SPREADS * terms.spread
    size = max(
        min(ridge.dot(versions.size_weights[version, lead_index], work.size_terms), largest),
        tuning.LEAST_SIZE_OF_NOISE * terms.noise,
        tuning.LEAST_SIZE_OF_LIKE_DAYS * terms.like_days_spread,
        tuning.LEAST_SIZE_OF_LEVEL * level,
        tuning.TINY,
    )
    typical_spread = versions.typical_spreads[version]
    if summary.labels >= tuning.NEWCOMER_LABELS or not typical_spread:
        return size
    weights = versions.newcomer_weights[version, lead_index]
    borrowed = first_size(work.newcomer_terms, weights, mean, typical_spread)
    return _young_size(size, borrowed, summary.labels, summary.spread)
