"""The effect of features that are known in advance, such as a promotion or the weather.

    effect = Σ (shared weight + the series' own weight) × (feature term − its mean in the series)

It multiplies a forecast by exp(effect), or shifts it where labels are often negative. It is also
taken out of each label before the history sees that, so a rainy day does not lower tomorrow's
forecast. effect_regression.py learns the weights.

The feature terms are, in this order:

- for each numeric feature, a broken line, and its value relative to the series' usual one;
- with ticks longer than a day, the holidays in the tick and in the next;
- a place for each category.

The terms of a missing feature are NaN, which stands for their usual value.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from fourier_beam.models.forecasting import tuning
from fourier_beam.models.forecasting.history import clipped
from fourier_beam.models.forecasting.terms import FLAGGED_CATEGORIES
from fourier_beam.models.forecasting.ticks import (
    DAILY_COS,
    DAILY_SIN,
    HOLIDAY_COUNTS,
    TickCalendar,
    TickLengths,
)
from fourier_beam.models.settings import Problem

# The places of a numeric feature's terms.
LINE, LINE_BY_DAILY_COS, LINE_BY_DAILY_SIN, LINE_AT_WEEKEND, FIRST_BEND = range(5)
RELATIVE = FIRST_BEND + tuning.BENDS
TERMS_A_NUMBER = RELATIVE + 1
# The terms from here up to RELATIVE give the line its shape. They share one penalty.
FIRST_SHAPE = LINE + 1


class FeatureCounts(NamedTuple):
    numbers: int  # The numeric features.
    holiday_counts: int  # Only ticks that are longer than a day have these.
    category_places: int  # Once all are taken, further categories share them.

    @classmethod
    def of(cls, settings: Problem) -> "FeatureCounts":
        places = tuning.PLACES_A_COLUMN * len(settings.token_columns)
        return cls(
            numbers=settings.numeric_width,
            holiday_counts=HOLIDAY_COUNTS if TickLengths.of(settings).is_long else 0,
            category_places=min(places, tuning.MOST_CATEGORY_PLACES),
        )

    @property
    def first_category(self) -> int:
        return self.numbers * TERMS_A_NUMBER + self.holiday_counts

    @property
    def terms(self) -> int:
        return self.first_category + self.category_places

    def own_places(self) -> np.ndarray:
        """[own terms], rising: the feature terms for which each series has a weight of its own."""
        starts = np.arange(self.numbers) * TERMS_A_NUMBER
        own_categories = min(self.category_places, tuning.PLACES_A_COLUMN)
        others = np.arange(self.numbers * TERMS_A_NUMBER, self.first_category + own_categories)
        return np.sort(np.concatenate([starts + LINE, starts + RELATIVE, others]))

    def penalties(self) -> np.ndarray:
        """[feature terms]: the ridge's penalty for each, before those of the shapes are fitted."""
        of_number = np.full(TERMS_A_NUMBER, tuning.BEND_RIDGE)
        of_number[LINE] = tuning.LINE_RIDGE
        of_number[RELATIVE] = tuning.RELATIVE_TERM_RIDGE
        of_others = np.full(self.holiday_counts + self.category_places, tuning.CATEGORY_RIDGE)
        return np.concatenate([np.tile(of_number, self.numbers), of_others])


class KnownFeatures(NamedTuple):
    """The features of one series at one tick."""

    numbers: np.ndarray  # [N], with NaN for what is missing.
    categories: Mapping[int, float]  # From each token's hash to its share.


@dataclass
class UsualNumber:
    """A numeric feature in one series. Both forms use the two functions below on it."""

    mean: float = 0.0
    values: float = 0.0  # How many are in the mean.
    # A price can count relative to its usual value. A flag or a temperature, which reach 0, cannot.
    has_reached_zero: float = 0.0


def meet_usual(usual: UsualNumber, value: float, lengths: TickLengths) -> None:
    if np.isnan(value):
        return
    memory = tuning.USUAL_NUMBER_DAYS * lengths.real_day or tuning.USUAL_NUMBER_LONG_TICKS
    usual.values = min(usual.values + 1, memory)
    usual.mean += (value - usual.mean) / usual.values
    if value <= 0:
        usual.has_reached_zero = 1.0


def relative_term(usual: UsualNumber, value: float) -> float:
    if usual.has_reached_zero or not usual.values:
        return np.nan
    ratio = min(max(value / usual.mean, 1 / tuning.MOST_RELATIVE), tuning.MOST_RELATIVE)
    return tuning.RELATIVE_GAIN * np.log(ratio)


@dataclass
class NumberScale:
    """The centre and scale of a numeric feature: the median and median gap of its first values."""

    samples: list[float] = field(default_factory=list)
    centre: float = 0.0
    scale: float = 0.0  # The feature has no terms while this is zero.

    def meet(self, value: float, takes_sample: bool, needed: int) -> None:
        if np.isnan(value) or self.scale:
            return
        if len(self.samples) >= needed:
            # The samples were all alike, so the first value that differs sets the scale.
            self.scale = abs(value - self.centre) / 2
        elif takes_sample:
            self.samples.append(value)
            if len(self.samples) == needed:
                self.centre = _lower_median(self.samples)
                gaps = [abs(sample - self.centre) for sample in self.samples]
                self.scale = _lower_median([gap for gap in gaps if gap > 0] or [0.0])


def samples_needed(lengths: TickLengths) -> int:
    return tuning.LONG_TICK_SAMPLES if lengths.is_long else tuning.SCALE_SAMPLES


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

    def meet(self, tick: int, features: KnownFeatures, is_its_turn: bool) -> None:
        """Note the features of an example that is being learned.

        The series take turns to give the samples, since their prices, say, may lie far apart.
        """
        sample_every = max(self._lengths.season // tuning.SAMPLES_A_SEASON, 1)
        takes_sample = is_its_turn and abs(tick - self._sampled_at) >= sample_every
        if takes_sample:
            self._sampled_at = tick
        for scale, value in zip(self._scales, features.numbers, strict=True):
            scale.meet(value, takes_sample, samples_needed(self._lengths))
        for token in features.categories:
            if token not in self._tokens and len(self._tokens) < self._counts.category_places:
                self._tokens.append(token)

    def of(
        self, calendar: TickCalendar, features: KnownFeatures, usual_numbers: list[UsualNumber]
    ) -> np.ndarray:
        """[feature terms], for the series with these usual numbers."""
        of_numbers = [
            self._of_number(calendar, scale, usual, value)
            for scale, usual, value in zip(
                self._scales, usual_numbers, features.numbers, strict=True
            )
        ]
        of_holidays = calendar.holiday_counts[: self._counts.holiday_counts]
        of_categories = self._category_shares(features)
        if not features.categories:
            of_categories[:] = np.nan
        return np.concatenate([*of_numbers, of_holidays, of_categories])

    def flagged(self, features: KnownFeatures) -> np.ndarray:
        """[FLAGGED_CATEGORIES]: the share of each of the first categories that were met."""
        if not self._counts.category_places:
            return np.zeros(FLAGGED_CATEGORIES)
        return self._category_shares(features)[:FLAGGED_CATEGORIES]

    def _of_number(
        self, calendar: TickCalendar, scale: NumberScale, usual: UsualNumber, value: float
    ) -> np.ndarray:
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
        terms[FIRST_BEND:RELATIVE] = np.clip(line / tuning.BEND_WIDTH - starts, 0.0, 1.0)
        terms[RELATIVE] = relative_term(usual, value)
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
