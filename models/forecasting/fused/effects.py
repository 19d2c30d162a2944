"""The effect of the features. ../effects.py says what it is and how it is learned."""

from typing import NamedTuple

import numpy as np

from fourier_beam.models.forecasting import tuning
from fourier_beam.models.forecasting.effects import (
    FIRST_BEND,
    LINE,
    LINE_AT_WEEKEND,
    LINE_BY_DAILY_COS,
    LINE_BY_DAILY_SIN,
    TERMS_A_NUMBER,
)
from fourier_beam.models.forecasting.fused import ridge
from fourier_beam.models.forecasting.fused.arrays import (
    EFFECT_MEAN,
    EFFECT_WEIGHT,
    TERM_MEAN,
    TERM_SEEN,
    USUAL_FACTOR,
    USUAL_LABEL,
    USUAL_SEEN,
    Effects,
    Record,
)
from fourier_beam.models.forecasting.fused.ticks import is_weekend
from fourier_beam.models.forecasting.fused.view import clipped
from fourier_beam.models.forecasting.ticks import DAILY_COS, DAILY_SIN, TickCalendar, TickLengths
from fourier_beam.models.runtime.jit import helper, subroutine


class EventFeatures(NamedTuple):
    """The features of one event."""

    numbers: np.ndarray  # [N], with NaN for what is missing.
    hashes: np.ndarray  # [its tokens]
    shares: np.ndarray  # [its tokens]


@subroutine
def meet(effects: Effects, counts: Record, features: EventFeatures, tick: int, season: int) -> None:
    """Note an example's categories and, until their scales are set, its numbers."""
    takes_sample = abs(tick - counts.sampled_at) >= max(season // tuning.SAMPLES_A_SEASON, 1)
    if takes_sample:
        counts.sampled_at = tick
    for j in range(len(effects.scales)):
        _meet_number(effects.scales[j], effects.samples[j], features.numbers[j], takes_sample)
    for token in features.hashes:
        place = _place_of(effects.tokens, token)
        if not effects.tokens[place]:
            effects.tokens[place] = token


@helper
def _meet_number(scale: Record, samples: np.ndarray, value: float, takes_sample: bool) -> None:
    if np.isnan(value) or scale.scale:
        return
    if scale.samples == tuning.SCALE_SAMPLES:
        # The samples were all alike, so the first value that differs sets the scale.
        scale.scale = abs(value - scale.centre) / 2
    elif takes_sample:
        samples[int(scale.samples)] = value
        scale.samples += 1
        if scale.samples == tuning.SCALE_SAMPLES:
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
    effects: Effects,
    features: EventFeatures,
    lengths: TickLengths,
    calendar: TickCalendar,
) -> None:
    """The terms of what is missing are NaN, which stands for their usual value."""
    terms[:] = np.nan
    at_weekend = is_weekend(lengths, calendar.tick)
    for j in range(len(effects.scales)):
        value = features.numbers[j]
        scale = effects.scales[j]
        if scale.scale and not np.isnan(value):
            scaled = (value - scale.centre) / (tuning.LINEAR_SCALES * scale.scale)
            line = clipped(np.arcsinh(scaled), tuning.LARGEST_LINE)
            _write_line(terms[j * TERMS_A_NUMBER :], line, calendar.daily_waves, at_weekend)
    category_shares = terms[len(effects.scales) * TERMS_A_NUMBER :]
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
def effect_of(effect_weights: np.ndarray, terms: np.ndarray) -> float:
    """`effect_weights` is one version's."""
    total = 0.0
    for i in range(len(terms)):
        if not np.isnan(terms[i]):
            total += effect_weights[EFFECT_WEIGHT, i] * (terms[i] - effect_weights[EFFECT_MEAN, i])
    return clipped(total, tuning.LARGEST_EFFECT)


@helper
def day_part_of(lengths: TickLengths, tick: int) -> int:
    """The row of a series' `usual_features`. The weekend's rows follow the working days'."""
    parts = min(lengths.day, tuning.MOST_DAY_PARTS)
    part = tick % lengths.day * parts // lengths.day
    if lengths.days > 1 and is_weekend(lengths, tick):
        return parts + part
    return part


@subroutine
def learn(
    effects: Effects,
    usual: np.ndarray,
    terms: np.ndarray,
    label: float,
    weights: np.ndarray,
    level: float,
    shift_spread: float,
    weight: float,
) -> None:
    """Add an example to the sums, and move its row of `usual_features`. Overwrites `terms`.

    `shift_spread` is the series' spread where the effect is a shift, and else zero.
    """
    knows_usual = usual[USUAL_SEEN] >= tuning.USUAL_FEATURES_LABELS
    usual[USUAL_SEEN] += 1
    rate = max(1 / usual[USUAL_SEEN], tuning.USUAL_FEATURES_RATE)
    _subtract_usual(terms, usual, effects.means, rate)
    effect = 0.0
    for i in range(len(terms)):
        effect += weights[i] * terms[i]
    factor = np.exp(clipped(effect, tuning.LARGEST_EFFECT))
    if knows_usual and weight:
        if shift_spread:
            shift = clipped((label - usual[USUAL_LABEL]) / shift_spread, tuning.MOST_SHIFT_SPREADS)
            ridge.add(effects.sums, terms, shift / tuning.SHIFT_SPREADS, weight)
        elif usual[USUAL_LABEL] > 0 and level > 0:
            expected = usual[USUAL_LABEL] / usual[USUAL_FACTOR] * factor
            error = min(max(label / expected - 1, -1.0), tuning.MOST_RELATIVE_ERROR)
            poisson_weight = min(expected / level, tuning.MOST_WEIGHT_LEVELS)
            ridge.add(effects.sums, terms, effect + error, weight * poisson_weight)
    usual[USUAL_LABEL] += rate * (label - usual[USUAL_LABEL])
    usual[USUAL_FACTOR] += rate * (factor - usual[USUAL_FACTOR])


@helper
def _subtract_usual(terms: np.ndarray, usual: np.ndarray, means: np.ndarray, rate: float) -> None:
    """Turn each term into its difference from the usual, and move the usual and the key's mean."""
    for i in range(len(terms)):
        if np.isnan(terms[i]):
            terms[i] = 0
            continue
        means[TERM_SEEN, i] += 1
        means[TERM_MEAN, i] += (terms[i] - means[TERM_MEAN, i]) / means[TERM_SEEN, i]
        if np.isnan(usual[i]):
            usual[i] = terms[i]
        terms[i] -= usual[i]
        usual[i] += rate * terms[i]
