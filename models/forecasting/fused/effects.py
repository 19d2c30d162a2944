"""The terms of the features, and their effect. ../effects.py says what those are."""

from typing import NamedTuple

import numpy as np

from fourier_beam.models.forecasting import effects as plain_effects
from fourier_beam.models.forecasting import tuning
from fourier_beam.models.forecasting.effects import (
    FIRST_BEND,
    LINE,
    LINE_AT_WEEKEND,
    LINE_BY_DAILY_COS,
    LINE_BY_DAILY_SIN,
    RELATIVE,
    TERMS_A_NUMBER,
)
from fourier_beam.models.forecasting.fused.arrays import (
    EFFECT_MEAN,
    EFFECT_WEIGHT,
    TERM_MEAN,
    TERM_SEEN,
    Constants,
    Effects,
    Record,
)
from fourier_beam.models.forecasting.fused.ticks import is_weekend
from fourier_beam.models.forecasting.fused.view import clipped
from fourier_beam.models.forecasting.ticks import DAILY_COS, DAILY_SIN, TickCalendar, TickLengths
from fourier_beam.models.runtime.jit import helper, subroutine

_meet_usual = helper(plain_effects.meet_usual)
_samples_needed = helper(plain_effects.samples_needed)
_relative_term = helper(plain_effects.relative_term)


class EventFeatures(NamedTuple):
    """The features of one event."""

    numbers: np.ndarray  # [N], with NaN for what is missing.
    hashes: np.ndarray  # [its tokens]
    shares: np.ndarray  # [its tokens]


@subroutine
def meet(
    effects: Effects, counts: Record, features: EventFeatures, tick: int, lengths: TickLengths
) -> None:
    """Note an example's categories and, until their scales are set, its numbers."""
    sample_every = max(lengths.season // tuning.SAMPLES_A_SEASON, 1)
    is_its_turn = counts.newest_series == tick % max(counts.series, counts.newest_series, 1) + 1
    takes_sample = is_its_turn and abs(tick - counts.sampled_at) >= sample_every
    if takes_sample:
        counts.sampled_at = tick
    for j in range(len(effects.scales)):
        samples = effects.samples[j, : _samples_needed(lengths)]
        _meet_number(effects.scales[j], samples, features.numbers[j], takes_sample)
    for token in features.hashes:
        place = _place_of(effects.tokens, token)
        if not effects.tokens[place]:
            effects.tokens[place] = token


@helper
def meet_in_series(usual_numbers: np.ndarray, numbers: np.ndarray, lengths: TickLengths) -> None:
    for j in range(len(usual_numbers)):
        _meet_usual(usual_numbers[j], numbers[j], lengths)


@helper
def _meet_number(scale: Record, samples: np.ndarray, value: float, takes_sample: bool) -> None:
    if np.isnan(value) or scale.scale:
        return
    if scale.samples >= len(samples):
        # The samples were all alike, so the first value that differs sets the scale.
        scale.scale = abs(value - scale.centre) / 2
    elif takes_sample:
        samples[int(scale.samples)] = value
        scale.samples += 1
        if scale.samples == len(samples):
            scale.centre = _lower_median(samples)
            scale.scale = _median_gap(samples, scale.centre)


@helper
def _lower_median(values: np.ndarray) -> float:
    """The least value that half of them do not exceed. Sorting would allocate."""
    median = np.inf
    for value in values:
        no_larger = 0
        for other in values:
            if other <= value:
                no_larger += 1
        if 2 * no_larger >= len(values):
            median = min(median, value)
    return median


@helper
def _median_gap(values: np.ndarray, centre: float) -> float:
    """The lower median of the gaps to the centre that are above zero, or 0 if there are none."""
    median = 0.0
    for value in values:
        gap = abs(value - centre)
        gaps = 0
        no_larger = 0
        for other in values:
            if other != centre:
                gaps += 1
                if abs(other - centre) <= gap:
                    no_larger += 1
        if gap > 0 and 2 * no_larger >= gaps and (median == 0 or gap < median):
            median = gap
    return median


@helper
def _place_of(tokens: np.ndarray, token: int) -> int:
    """A category's own place, or else the first free one, or else one that it has to share."""
    for place in range(len(tokens)):
        if tokens[place] == token or not tokens[place]:
            return place
    return token % len(tokens)


@subroutine
def write_feature_terms(
    terms: np.ndarray,
    constants: Constants,
    effects: Effects,
    usual_numbers: np.ndarray,
    features: EventFeatures,
    calendar: TickCalendar,
) -> None:
    """The terms of what is missing are NaN, which stands for their usual value."""
    terms[:] = np.nan
    at_weekend = is_weekend(constants.lengths, calendar.tick)
    for j in range(len(effects.scales)):
        value = features.numbers[j]
        scale = effects.scales[j]
        if scale.scale and not np.isnan(value):
            scaled = (value - scale.centre) / (tuning.LINEAR_SCALES * scale.scale)
            line = clipped(np.arcsinh(scaled), tuning.LARGEST_LINE)
            _write_line(terms[j * TERMS_A_NUMBER :], line, calendar.daily_waves, at_weekend)
            terms[j * TERMS_A_NUMBER + RELATIVE] = _relative_term(usual_numbers[j], value)
    holiday_counts = terms[len(effects.scales) * TERMS_A_NUMBER : constants.first_category]
    for i in range(len(holiday_counts)):
        holiday_counts[i] = calendar.holiday_counts[i]
    category_shares = terms[constants.first_category :]
    if len(features.hashes):
        category_shares[:] = 0
    for i in range(len(features.hashes)):
        category_shares[_place_of(effects.tokens, features.hashes[i])] += abs(features.shares[i])


@helper
def _write_line(terms: np.ndarray, line: float, daily_waves: np.ndarray, at_weekend: bool) -> None:
    terms[LINE] = line
    terms[LINE_BY_DAILY_COS] = line * daily_waves[DAILY_COS]
    terms[LINE_BY_DAILY_SIN] = line * daily_waves[DAILY_SIN]
    terms[LINE_AT_WEEKEND] = line if at_weekend else 0.0
    for bend in range(tuning.BENDS):
        ramp = line / tuning.BEND_WIDTH + tuning.BENDS / 2 - bend
        terms[FIRST_BEND + bend] = min(max(ramp, 0.0), 1.0)


@helper
def effect_of(
    terms: np.ndarray,
    shared: np.ndarray,
    own_places: np.ndarray,
    own_weights: np.ndarray,
    own_means: np.ndarray,
) -> float:
    """`shared` are the `effect_weights` of one version."""
    total = 0.0
    own = 0
    for i in range(len(terms)):
        weight = shared[EFFECT_WEIGHT, i]
        if own < len(own_places) and own_places[own] == i:
            weight += own_weights[own]
            own += 1
        if not np.isnan(terms[i]):
            trust = own_means[TERM_SEEN, i] / (own_means[TERM_SEEN, i] + tuning.CENTRE_PRIOR_LABELS)
            centre = trust * own_means[TERM_MEAN, i] + (1 - trust) * shared[EFFECT_MEAN, i]
            total += weight * (terms[i] - centre)
    return clipped(total, tuning.LARGEST_EFFECT)
