"""The effect of features that are known in advance, such as a promotion or the weather.

    effect = Σ weight × (feature term − its mean)

It multiplies a forecast by exp(effect), or shifts it where labels are often negative. It is also
taken out of each label before the history sees that, so a rainy day does not lower tomorrow's
forecast.

The feature terms are a broken line for each numeric feature, and then a place for each category.
The terms of a missing feature are NaN, which stands for their usual value.
"""

from collections import defaultdict
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from fourier_beam.models.forecasting import tuning
from fourier_beam.models.forecasting.history import clipped, moved
from fourier_beam.models.forecasting.ridge import RidgeSums
from fourier_beam.models.forecasting.terms import FLAGGED_CATEGORIES
from fourier_beam.models.forecasting.ticks import DAILY_COS, DAILY_SIN, TickCalendar, TickLengths
from fourier_beam.models.settings import Problem

# The places of a numeric feature's terms.
LINE, LINE_BY_DAILY_COS, LINE_BY_DAILY_SIN, LINE_AT_WEEKEND, FIRST_BEND = range(5)
TERMS_A_NUMBER = FIRST_BEND + tuning.BENDS


class FeatureCounts(NamedTuple):
    numbers: int  # The numeric features.
    category_places: int  # Once all are taken, further categories share them.

    @classmethod
    def of(cls, settings: Problem) -> "FeatureCounts":
        places = tuning.PLACES_A_COLUMN * len(settings.token_columns)
        return cls(settings.numeric_width, min(places, tuning.MOST_CATEGORY_PLACES))

    @property
    def terms(self) -> int:
        return self.numbers * TERMS_A_NUMBER + self.category_places

    def penalties(self) -> np.ndarray:
        """[feature terms]: the ridge's penalty for each."""
        of_number = [tuning.EFFECT_RIDGE] + [tuning.BEND_RIDGE] * (TERMS_A_NUMBER - 1)
        of_categories = [tuning.EFFECT_RIDGE] * self.category_places
        return np.array(of_number * self.numbers + of_categories, float)


class KnownFeatures(NamedTuple):
    """The features of one series at one tick."""

    numbers: np.ndarray  # [N], with NaN for what is missing.
    categories: Mapping[int, float]  # From each token's hash to its share.


class EffectWeights(NamedTuple):
    weights: np.ndarray  # [feature terms]
    means: np.ndarray  # [feature terms]

    def effect(self, terms: np.ndarray) -> float:
        return clipped(np.nansum(self.weights * (terms - self.means)), tuning.LARGEST_EFFECT)


@dataclass
class NumberScale:
    """The centre and scale of a numeric feature: the median and median gap of its first values."""

    samples: list[float] = field(default_factory=list)
    centre: float = 0.0
    scale: float = 0.0  # The feature has no terms while this is zero.

    def meet(self, value: float, takes_sample: bool) -> None:
        if np.isnan(value) or self.scale:
            return
        if len(self.samples) == tuning.SCALE_SAMPLES:
            # The samples were all alike, so the first value that differs sets the scale.
            self.scale = abs(value - self.centre) / 2
        elif takes_sample:
            self.samples.append(value)
            if len(self.samples) == tuning.SCALE_SAMPLES:
                self.centre = _lower_median(self.samples)
                gaps = [abs(sample - self.centre) for sample in self.samples]
                self.scale = _lower_median([gap for gap in gaps if gap > 0] or [0.0])


def _lower_median(values: list[float]) -> float:
    return sorted(values)[(len(values) - 1) // 2]


class FeatureTerms:
    """Turns features into their terms, by the scales and the categories that it has met."""

    def __init__(self, counts: FeatureCounts, lengths: TickLengths) -> None:
        self._counts = counts
        self._lengths = lengths
        self._scales = [NumberScale() for _ in range(counts.numbers)]
        self._tokens: list[int] = []
        self._sampled_at = 0

    def meet(self, tick: int, features: KnownFeatures) -> None:
        """Note the features of an example that is being learned."""
        sample_every = max(self._lengths.season // tuning.SAMPLES_A_SEASON, 1)
        takes_sample = abs(tick - self._sampled_at) >= sample_every
        if takes_sample:
            self._sampled_at = tick
        for scale, value in zip(self._scales, features.numbers, strict=True):
            scale.meet(value, takes_sample)
        for token in features.categories:
            if token not in self._tokens and len(self._tokens) < self._counts.category_places:
                self._tokens.append(token)

    def of(self, calendar: TickCalendar, features: KnownFeatures) -> np.ndarray:
        """[feature terms]"""
        of_numbers = [
            self._of_number(calendar, scale, value)
            for scale, value in zip(self._scales, features.numbers, strict=True)
        ]
        of_categories = self._category_shares(features)
        if not features.categories:
            of_categories[:] = np.nan
        return np.concatenate([*of_numbers, of_categories])

    def flagged(self, features: KnownFeatures) -> np.ndarray:
        """[FLAGGED_CATEGORIES]: the share of each of the first categories that were met."""
        if not self._counts.category_places:
            return np.zeros(FLAGGED_CATEGORIES)
        return self._category_shares(features)[:FLAGGED_CATEGORIES]

    def _of_number(self, calendar: TickCalendar, scale: NumberScale, value: float) -> np.ndarray:
        terms = np.full(TERMS_A_NUMBER, np.nan)
        if np.isnan(value) or not scale.scale:
            return terms
        scaled = (value - scale.centre) / (tuning.LINEAR_SCALES * scale.scale)
        line = clipped(np.arcsinh(scaled), tuning.LARGEST_LINE)
        terms[LINE] = line
        terms[LINE_BY_DAILY_COS] = line * calendar.daily_waves[DAILY_COS]
        terms[LINE_BY_DAILY_SIN] = line * calendar.daily_waves[DAILY_SIN]
        terms[LINE_AT_WEEKEND] = line if self._lengths.is_weekend(calendar.tick) else 0.0
        # Each bend is a ramp from 0 to 1 over its own stretch of the line.
        starts = np.arange(tuning.BENDS) - tuning.BENDS / 2
        terms[FIRST_BEND:] = np.clip(line / tuning.BEND_WIDTH - starts, 0.0, 1.0)
        return terms

    def _category_shares(self, features: KnownFeatures) -> np.ndarray:
        shares = np.zeros(self._counts.category_places)
        for token, share in features.categories.items():
            if token in self._tokens:
                place = self._tokens.index(token)
            elif len(self._tokens) < len(shares):
                place = len(self._tokens)  # The place that it would get if it were learned now.
            else:
                place = token % len(shares)
            shares[place] += abs(share)
        return shares


@dataclass
class UsualFeatures:
    """The fading means of one series at one part of the day."""

    terms: np.ndarray  # [feature terms], NaN until a term has had a value.
    seen: int = 0
    label: float = 0.0
    factor: float = 0.0  # The mean of exp(effect), which is in `label` too.


class EffectRegression:
    """Learns how a label departs from its usual when the feature terms depart from theirs.

    Both are compared with the same series at the same part of a like day. So a feature gets no
    credit for the daily cycle, nor for which series are large. A factor is learned by Poisson
    regression, with each example linearised at the present weights, as in Newton's method.
    """

    def __init__(self, counts: FeatureCounts, lengths: TickLengths) -> None:
        self._lengths = lengths
        self._penalties = counts.penalties()
        self.sums = RidgeSums(counts.terms)
        self._means = np.zeros(counts.terms)
        self._seen = np.zeros(counts.terms)
        self._usuals: defaultdict[Hashable, UsualFeatures] = defaultdict(
            lambda: UsualFeatures(np.full(counts.terms, np.nan))
        )

    def solve(self) -> EffectWeights:
        weights = self.sums.solve(self._penalties, np.zeros_like(self._penalties))
        return EffectWeights(weights, self._means.copy())

    def usual_at(self, series: Hashable, tick: int) -> UsualFeatures:
        day = self._lengths.day
        part_of_day = tick % day * min(day, tuning.MOST_DAY_PARTS) // day
        is_weekend = self._lengths.days > 1 and self._lengths.is_weekend(tick)
        return self._usuals[series, part_of_day, is_weekend]

    def learn(
        self,
        usual: UsualFeatures,
        terms: np.ndarray,
        label: float,
        *,
        weights: np.ndarray,
        level: float,
        shift_spread: float,
        weight: float,
    ) -> None:
        """`shift_spread` is the series' spread where the effect is a shift, and else zero."""
        is_given = ~np.isnan(terms)
        self._seen[is_given] += 1
        self._means[is_given] += (terms - self._means)[is_given] / self._seen[is_given]
        usual.terms = np.where(np.isnan(usual.terms), terms, usual.terms)
        unusual = np.where(is_given, terms - usual.terms, 0.0)
        effect = float(weights @ unusual)
        factor = np.exp(clipped(effect, tuning.LARGEST_EFFECT))

        knows_usual = usual.seen >= tuning.USUAL_FEATURES_LABELS
        if knows_usual and shift_spread:
            shift = clipped((label - usual.label) / shift_spread, tuning.MOST_SHIFT_SPREADS)
            self.sums.add(unusual, shift / tuning.SHIFT_SPREADS, weight)
        elif knows_usual and usual.label > 0 and level > 0:
            expected = usual.label / usual.factor * factor
            error = min(max(label / expected - 1, -1.0), tuning.MOST_RELATIVE_ERROR)
            poisson_weight = min(expected / level, tuning.MOST_WEIGHT_LEVELS)
            self.sums.add(unusual, effect + error, weight * poisson_weight)

        usual.seen += 1
        rate = max(1 / usual.seen, tuning.USUAL_FEATURES_RATE)
        usual.terms += rate * unusual
        usual.label = moved(usual.label, label, rate)
        usual.factor = moved(usual.factor, factor, rate)
