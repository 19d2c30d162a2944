"""Learns the weights of the features' effect: shared ones, and each series' own.

It learns how a label departs from its usual when the feature terms depart from theirs. Both are
compared with the same series at the same part of a like day. So a feature gets no credit for the
daily cycle, nor for which series are large. A factor is learned by Poisson regression, with each
example linearised at the present weights, as in Newton's method.

Three things keep a feature that does not help from doing harm:

- An error far beyond the series' usual ones counts less, as in Huber's regression.
- Errors that follow each other count less, since a week of high prices is one event and not 168.
- The bends of a numeric feature are shrunk as far as the evidence for them is weak.
"""

from collections import defaultdict
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from fourier_beam.models.forecasting import tuning
from fourier_beam.models.forecasting.candidates import SEASONAL_TREND, TREND
from fourier_beam.models.forecasting.effects import (
    FIRST_SHAPE,
    RELATIVE,
    TERMS_A_NUMBER,
    FeatureCounts,
    UsualNumber,
)
from fourier_beam.models.forecasting.history import clipped, moved
from fourier_beam.models.forecasting.ridge import RidgeSums
from fourier_beam.models.forecasting.ticks import TickLengths


class EffectWeights(NamedTuple):
    """What all the series of a key share."""

    weights: np.ndarray  # [feature terms]
    means: np.ndarray  # [feature terms]


class Scale(NamedTuple):
    """How large a series is at the tick of an example."""

    level: float
    shift_spread: float  # Its spread where the effect is a shift, and else zero.
    # Weeks and months are compared with the ticks just before, since their own phases come too
    # seldom. This is then the tick's share of the level, and otherwise 1.
    seasonal_factor: float

    def adjusted(self, label: float) -> float:
        """Without the season. Both forms use it."""
        if self.shift_spread:
            return label - (self.seasonal_factor - 1) * self.level
        return label / self.seasonal_factor


@dataclass
class UsualFeatures:
    """The fading means of one series at one part of the day."""

    terms: np.ndarray  # [feature terms], NaN until a term has had a value.
    seen: int = 0
    label: float = 0.0
    factor: float = 0.0  # The mean of exp(effect), which is in `label` too.


@dataclass
class EffectErrors:
    """The regression's recent errors in one series. Both forms use `weigh_error` on it."""

    labels: float = 0.0
    spread: float = 0.0  # The mean absolute error.
    noise: float = 0.0  # The mean absolute change of the error from one label to the next.
    newest: float = 0.0


def weigh_error(errors: EffectErrors, error: float, lengths: TickLengths) -> float:
    """Count an error, and return the weight of its example."""
    errors.labels += 1
    limit = tuning.EFFECT_HUBER_SPREADS * errors.spread
    huber = 1.0
    if errors.labels > tuning.EFFECT_FIRST_LABELS and abs(error) > limit > 0:
        huber = limit / abs(error)
    calm_error = error * min(2 * huber, 1.0)  # The spread must be able to grow past the limit.
    rate = 1 / min(errors.labels, tuning.EFFECT_SPREAD_DAYS * lengths.summary_day)
    errors.spread += rate * (abs(calm_error) - errors.spread)
    errors.noise += rate * (abs(calm_error - errors.newest) - errors.noise)
    errors.newest = calm_error

    # If errors have the correlation r with the one before, each is worth (1 − r) / (1 + r).
    spread = errors.spread + tuning.TINY
    correlation = max(1 - (errors.noise / spread) ** 2 / 2, 0.0) if errors.spread else 0.0
    independence = (1 - correlation) / (1 + correlation)
    clarity = min(tuning.CLEAR_EFFECT_SPREAD / spread, 1.0) ** 2
    maturity = min(errors.labels / tuning.EFFECT_FIRST_LABELS, 1.0)
    return huber * independence * clarity * maturity


def refit_shapes(
    penalties: np.ndarray, squares: np.ndarray, weights: np.ndarray, numbers: int
) -> None:
    """Write the next penalty for each number's shape, by MacKay's rule. Both forms use it.

    `weights` were solved under `penalties`, and `squares` are their terms' sums of squares.
    """
    for number in range(numbers):
        first = number * TERMS_A_NUMBER + FIRST_SHAPE
        end = number * TERMS_A_NUMBER + RELATIVE
        fitted = float(tuning.FIRST_BEND_WEIGHTS)  # How many weights the examples have determined.
        squared_weights = tuning.FIRST_BEND_WEIGHTS * tuning.FIRST_BEND_SIZE**2
        least = tuning.LEAST_BEND_RIDGE
        for place in range(first, end):
            fitted += squares[place] / (squares[place] + penalties[place])
            squared_weights += weights[place] ** 2
            least += tuning.LEAST_BEND_SHARE * squares[place] / (end - first)
        penalties[first:end] = max(tuning.BEND_NOISE * fitted / squared_weights, least)


def believed_factor(factor: float, squared_losses: np.ndarray) -> float:
    """A seasonal factor, shrunk to 1 unless it has helped the series' trend. Both forms use it."""
    seasonal = squared_losses[SEASONAL_TREND]
    if not seasonal:
        return 1.0
    advantage = min(squared_losses[TREND] / seasonal, tuning.MOST_SEASONAL_ADVANTAGE)
    odds = advantage ** (tuning.SHARE_POWER / 2)
    return 1 + (factor - 1) * odds / (1 + odds)


def kept_of_own_sums(lengths: TickLengths) -> float:
    """From one standing to the next."""
    return np.exp(-lengths.weigh_every / lengths.weights_day / tuning.EFFECT_DAYS)


class OwnEffects:
    """What one series knows of its features."""

    def __init__(self, counts: FeatureCounts, lengths: TickLengths) -> None:
        self._lengths = lengths
        self.places = counts.own_places()
        self.usual_numbers = [UsualNumber() for _ in range(counts.numbers)]
        self.errors = EffectErrors()
        self.means = np.zeros(counts.terms)
        self.seen = np.zeros(counts.terms)
        # Only the rows of the own terms are used. They have the products with all the terms, so
        # what the shared weights explain can be taken off with those as they are at the time.
        self.sums = RidgeSums(counts.terms)
        self.weights = np.zeros(len(self.places))  # Added to the shared weights.
        self._usuals: defaultdict[tuple[int, bool], UsualFeatures] = defaultdict(
            lambda: UsualFeatures(np.full(counts.terms, np.nan))
        )

    def effect(self, shared: EffectWeights, own_weights: np.ndarray, terms: np.ndarray) -> float:
        weights = shared.weights.copy()
        weights[self.places] += own_weights
        trust = self.seen / (self.seen + tuning.CENTRE_PRIOR_LABELS)
        centres = shared.means + trust * (self.means - shared.means)
        return clipped(np.nansum(weights * (terms - centres)), tuning.LARGEST_EFFECT)

    def usual_at(self, tick: int) -> UsualFeatures:
        lengths = self._lengths
        if lengths.is_long:
            return self._usuals[0, False]
        part_of_day = tick % lengths.day * min(lengths.day, tuning.MOST_DAY_PARTS) // lengths.day
        return self._usuals[part_of_day, lengths.days > 1 and lengths.is_weekend(tick)]

    def solve(self, shared_weights: np.ndarray) -> None:
        """A few sweeps of Gauss and Seidel's method, from the last weights. Then the sums fade."""
        rows = self.sums.products[self.places]
        unexplained = self.sums.with_target[self.places] - rows @ shared_weights
        products = rows[:, self.places]
        for _ in range(tuning.OWN_SWEEPS):
            for own in range(len(self.places)):
                self.weights[own] = 0
                rest = unexplained[own] - products[own] @ self.weights
                self.weights[own] = rest / (products[own, own] + tuning.OWN_RIDGE)
        self.sums.fade(kept_of_own_sums(self._lengths))


class EffectRegression:
    """The regression that all the series of a key share."""

    def __init__(self, counts: FeatureCounts, lengths: TickLengths) -> None:
        self._counts = counts
        self._lengths = lengths
        self.sums = RidgeSums(counts.terms)
        self._means = np.zeros(counts.terms)
        self._seen = np.zeros(counts.terms)

    def solve(self) -> EffectWeights:
        penalties = self._counts.penalties()
        priors = np.zeros_like(penalties)
        weights = self.sums.solve(penalties, priors)
        for _ in range(tuning.BEND_ROUNDS):
            refit_shapes(penalties, self.sums.squares, weights, self._counts.numbers)
            weights = self.sums.solve(penalties, priors)
        return EffectWeights(weights, self._means.copy())

    def learn(
        self,
        own: OwnEffects,
        tick: int,
        terms: np.ndarray,
        label: float,
        *,
        shared_weights: np.ndarray,
        scale: Scale,
        weight: float,
    ) -> None:
        """`weight` is that of the series among those of its key."""
        label = scale.adjusted(label)
        is_given = ~np.isnan(terms)
        for means, seen in ((self._means, self._seen), (own.means, own.seen)):
            seen[is_given] += 1
            means[is_given] += (terms - means)[is_given] / seen[is_given]
        usual = own.usual_at(tick)
        usual.terms = np.where(np.isnan(usual.terms), terms, usual.terms)
        unusual = np.where(is_given, terms - usual.terms, 0.0)
        effect = float(shared_weights @ unusual + own.weights @ unusual[own.places])
        factor = np.exp(clipped(effect, tuning.LARGEST_EFFECT))

        if usual.seen >= tuning.USUAL_FEATURES_LABELS:
            error, information = error_of(label, usual.label, usual.factor, effect, scale)
            if information:
                own_weight = weigh_error(own.errors, error * np.sqrt(information), self._lengths)
                own_weight *= information
                own.sums.add(unusual, effect + error, own_weight)
                self.sums.add(unusual, effect + error, weight * own_weight)

        usual.seen += 1
        rate = max(1 / usual.seen, tuning.USUAL_FEATURES_RATE)
        usual.terms += rate * unusual
        usual.label = moved(usual.label, label, rate)
        usual.factor = moved(usual.factor, factor, rate)


def error_of(
    label: float, usual_label: float, usual_factor: float, effect: float, scale: Scale
) -> tuple[float, float]:
    """By how much the effect was too small, and how much the label tells. Both forms use it."""
    most = tuning.MOST_RELATIVE_ERROR
    if scale.shift_spread:
        unit = tuning.SHIFT_SPREADS * scale.shift_spread
        expected = usual_label + effect * unit
        return min(max((label - expected) / unit, -most), most), 1.0
    factor = np.exp(min(max(effect, -tuning.LARGEST_EFFECT), tuning.LARGEST_EFFECT))
    expected = usual_label / usual_factor * factor
    if not (expected > 0 and scale.level > 0):
        return 0.0, 0.0
    error = min(max(label / expected - 1, -1.0), most)
    return error, min(expected / scale.level, tuning.MOST_WEIGHT_LEVELS)
