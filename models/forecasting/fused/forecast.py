"""One forecast, as `PlainForecaster.forecast` of ../definition.py makes it."""

from typing import NamedTuple

import numpy as np

from fourier_beam.models.forecasting import tuning
from fourier_beam.models.forecasting.effects import TERMS_A_NUMBER
from fourier_beam.models.forecasting.fused import errors, ridge
from fourier_beam.models.forecasting.fused.arrays import (
    FIRST_QUANTILE,
    MEAN,
    NO_LABEL,
    PRIOR_VERSION,
    SURPRISE,
    Constants,
    History,
    Versions,
    Work,
)
from fourier_beam.models.forecasting.fused.effects import effect_of
from fourier_beam.models.forecasting.fused.formulas import size_terms_of_forecast, write_terms
from fourier_beam.models.forecasting.fused.view import at_tick, clipped, view_of
from fourier_beam.models.forecasting.ticks import TickCalendar
from fourier_beam.models.runtime.jit import helper, subroutine


class Ingredients(NamedTuple):
    """What training needs of a forecast at a fitted lead, beside its terms and values."""

    usual: float
    factor: float
    shift: float
    size: float  # The expected absolute error.


@helper
def version_at(version_ticks: np.ndarray, origin: int) -> int:
    """The newest version that is no later than the origin, or else the priors."""
    newest = PRIOR_VERSION
    for version in range(PRIOR_VERSION + 1, len(version_ticks)):
        if version_ticks[newest] < version_ticks[version] <= origin:
            newest = version
    return newest


@subroutine
def forecast(
    work: Work,
    constants: Constants,
    history: History,
    versions: Versions,
    calendar: TickCalendar,
    origin: int,
    label: float,
) -> Ingredients:
    """Write the terms and the values to `work`, which must have the event's feature terms.

    `label` gives only the surprise, and may be NaN.
    """
    view = view_of(history, origin)
    summary = at_tick(history.summaries, view.newest)
    version = version_at(versions.ticks, origin)

    effect = effect_of(versions.effect_weights[version], work.feature_terms)
    is_shift = versions.is_shift[version]
    log_factor = 0.0 if is_shift else effect
    factor = np.exp(log_factor)
    shift = tuning.SHIFT_SPREADS * effect * summary.spread if is_shift else 0.0

    category_shares = work.feature_terms[constants.numbers * TERMS_A_NUMBER :]
    usual = write_terms(work, history, view, calendar, log_factor, category_shares).value
    farthest = tuning.FARTHEST_LEVELS * (abs(usual) + view.level)
    farthest += tuning.FARTHEST_SPREADS * summary.spread
    lowest = 0.0 if summary.lowest >= 0 else -np.inf

    above, share_above = _blend(constants.leads, calendar.tick - origin)
    below = above - 1 if share_above < 1 else above
    work.values[:] = 0
    size = 0.0
    for lead_index in range(below, above + 1):
        departure = ridge.dot(versions.mean_weights[version, lead_index], work.terms)
        clean_mean = usual + clipped(departure, farthest)
        size_weights = versions.size_weights[version, lead_index]
        size = _error_size(work, size_weights, view.level, usual, clean_mean) * np.sqrt(factor)
        mean = max(factor * clean_mean + shift, lowest)
        error_shares = versions.error_shares[version, lead_index, errors.kind_of(mean, size)]

        share = share_above if lead_index == above else 1 - share_above
        work.values[MEAN] += share * mean
        for k in range(len(constants.levels)):
            quantile = mean + size * errors.quantile(error_shares, constants.levels[k])
            work.values[FIRST_QUANTILE + k] += share * max(quantile, lowest)
        if np.isnan(label):
            work.values[SURPRISE] += share * NO_LABEL
        else:
            work.values[SURPRISE] += share * errors.surprise(error_shares, (label - mean) / size)
    return Ingredients(usual=usual, factor=factor, shift=shift, size=size)


@helper
def _blend(leads: np.ndarray, lead: int) -> tuple[int, float]:
    """The index of the first fitted lead from this one on, and its share beside the one before."""
    above = 0
    while leads[above] < lead:
        above += 1
    if leads[above] == lead:
        return above, 1.0
    lead_below = leads[above - 1]
    return above, np.log(lead / lead_below) / np.log(leads[above] / lead_below)


@helper
def _error_size(work: Work, weights: np.ndarray, level: float, usual: float, mean: float) -> float:
    """The expected absolute error of a forecast, before the features' factor."""
    terms = work.named_size_terms[0]
    size_terms_of_forecast(terms, level, usual, mean)
    largest = abs(mean) + level + tuning.LARGEST_SIZE_SPREADS * terms.spread
    return max(
        min(ridge.dot(weights, work.size_terms), largest),
        tuning.LEAST_SIZE_OF_NOISE * terms.noise,
        tuning.LEAST_SIZE_OF_LIKE_DAYS * terms.like_days_spread,
        tuning.LEAST_SIZE_OF_LEVEL * level,
        tuning.TINY,
    )
