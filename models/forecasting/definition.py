"""The forecaster in plain NumPy. The compiled form in fused/ is tested against this one.

For one series, one tick and one origin:

    usual     = what the series' fading means expect at the tick        history.py
    terms     = about 120 numbers from its history and the calendar     terms.py, formulas.py
    factor    = exp(effect of the features that are known in advance)   effects.py
    mean      = factor × (usual + mean_weights[lead] · terms)
    size      = √factor × size_weights[lead] · size_terms
    quantile  = mean + size × that quantile of the past error / size    errors.py

A few leads have weights of their own, and a lead between two of them blends their forecasts.

To learn a label, the forecaster makes that tick's forecast again at each of those leads, and adds
the terms and the label to running sums. About once a day a ridge regression turns the sums into a
new `Version` of the weights. A forecast takes the newest version that is no later than its origin.
So no later label reaches it, through the history or through the weights.

This form takes at most one label for each series and tick, in the order of the ticks, and forgets
nothing. fused/__init__.py lists what the compiled form does beyond that.

>>> settings = Problem(period="7d", micro_batch="1d", horizon="7d")
>>> forecaster = PlainForecaster(settings)
>>> for tick in range(70):
...     forecaster.learn(tick, [Example("shop", 30.0 if tick % 7 == 0 else 10.0)])
>>> [round(forecaster.forecast("shop", tick, origin=69).mean) for tick in (70, 71)]
[30, 10]
"""

from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np

from fourier_beam.models.forecasting import errors, formulas, terms, tuning
from fourier_beam.models.forecasting.effects import (
    EffectRegression,
    EffectWeights,
    FeatureCounts,
    FeatureTerms,
    KnownFeatures,
)
from fourier_beam.models.forecasting.history import History, Pool, View, clipped, moved
from fourier_beam.models.forecasting.ridge import RidgeSums
from fourier_beam.models.forecasting.ticks import Calendar, TickCalendar, TickLengths, wave_ages
from fourier_beam.models.settings import Problem

NO_FEATURES = KnownFeatures(np.empty(0), {})


class Example(NamedTuple):
    series: Hashable
    label: float
    features: KnownFeatures = NO_FEATURES


class Forecast(NamedTuple):
    mean: float
    quantiles: np.ndarray  # One for each level of --quantiles.
    surprise: float  # The chance of a label at least as far out as the given one, or NaN.


class Version(NamedTuple):
    """The weights that were solved from the labels before one tick."""

    tick: float
    mean_weights: np.ndarray  # [leads, terms]
    size_weights: np.ndarray  # [leads, size terms]
    error_shares: np.ndarray  # [leads, ERROR_KINDS, ERROR_BINS + 1]
    effect_weights: EffectWeights
    is_shift: bool  # Whether the features shift a forecast. Otherwise they multiply it.


class LeadForecast(NamedTuple):
    """A forecast by the weights of one lead, with what it was made from."""

    mean: float
    size: float  # The expected absolute error.
    lowest: float  # A series that has never been negative is not forecast negative.
    error_shares: np.ndarray  # The distribution of error / size.
    usual: float
    factor: float
    shift: float
    terms: np.ndarray
    size_terms: np.ndarray


class PlainForecaster:
    """The series of one key. Each has its own history, and all share the weights."""

    def __init__(self, settings: Problem) -> None:
        self._settings = settings
        self._levels = np.array(settings.quantiles)
        self.lengths = TickLengths.of(settings)
        self._leads = self.lengths.leads
        waves = len(wave_ages(settings))
        self._shrink_days = terms.shrink_days(waves)
        self._are_departures = terms.are_departures(waves)

        self.pool = Pool(self.lengths)
        self.histories: dict[Hashable, History] = {}
        feature_counts = FeatureCounts.of(settings)
        self._feature_terms = FeatureTerms(feature_counts, self.lengths)
        self.effects = EffectRegression(feature_counts, self.lengths)

        self.mean_sums = [RidgeSums(len(self._shrink_days)) for _ in self._leads]
        self.size_sums = [RidgeSums(len(terms.SIZE_TERMS)) for _ in self._leads]
        self.error_counts = np.zeros((len(self._leads), tuning.ERROR_KINDS, tuning.ERROR_BINS))
        self._days = 0.0  # The days of examples in the sums. It fades with them.
        self._solved_at = 0
        self._labels = 0
        self._negative_labels = 0
        self._mean_log_spread = 0.0

        self._priors = Version(
            tick=-np.inf,
            mean_weights=terms.mean_priors(self.lengths, waves),
            size_weights=terms.size_priors(self.lengths),
            error_shares=np.apply_along_axis(errors.shares_of, -1, self.error_counts),
            effect_weights=self.effects.solve(),
            is_shift=False,
        )
        self.versions = [self._priors]

    # Forecasting

    def can_forecast(self, series: Hashable, origin: int) -> bool:
        """Whether the series had a label by the origin."""
        return series in self.histories and View(self.histories[series], origin).summary.labels > 0

    def forecast(
        self,
        series: Hashable,
        tick: int,
        origin: int,
        features: KnownFeatures = NO_FEATURES,
        label: float = np.nan,
    ) -> Forecast:
        """From the labels up to an origin within the horizon. `label` gives only the surprise."""
        view = View(self.histories[series], origin)
        calendar = self._calendar(tick)
        mean = 0.0
        quantiles = np.zeros(len(self._levels))
        surprise = 0.0
        for lead_index, share in self._blend(tick - origin).items():
            part = self._lead_forecast(view, calendar, features, lead_index)
            error_quantiles = errors.quantiles(part.error_shares, self._levels)
            mean += share * part.mean
            quantiles += share * np.maximum(part.mean + part.size * error_quantiles, part.lowest)
            surprise += share * errors.surprise(part.error_shares, (label - part.mean) / part.size)
        return Forecast(mean, quantiles, surprise)

    def _blend(self, lead: int) -> dict[int, float]:
        """The indices of the fitted leads that make up a lead, with their shares by log(lead)."""
        above = int(np.searchsorted(self._leads, lead))
        if self._leads[above] == lead:
            return {above: 1.0}
        below = above - 1
        share = np.log(lead / self._leads[below]) / np.log(self._leads[above] / self._leads[below])
        return {below: 1 - share, above: share}

    def _lead_forecast(
        self, view: View, calendar: TickCalendar, features: KnownFeatures, lead_index: int
    ) -> LeadForecast:
        version = self._version_at(view.origin)
        summary = view.summary

        effect = version.effect_weights.effect(self._feature_terms.of(calendar, features))
        log_factor = 0.0 if version.is_shift else effect
        factor = np.exp(log_factor)
        shift = tuning.SHIFT_SPREADS * effect * summary.spread if version.is_shift else 0.0

        categories = self._feature_terms.flagged(features)
        situation = formulas.Situation.of(view, calendar, log_factor, categories)
        usual = situation.usual.value
        mean_terms = formulas.mean_terms(situation)
        farthest = tuning.FARTHEST_LEVELS * (abs(usual) + view.level)
        farthest += tuning.FARTHEST_SPREADS * summary.spread
        clean_mean = usual + clipped(version.mean_weights[lead_index] @ mean_terms, farthest)

        size_terms = formulas.size_terms(situation, clean_mean)
        largest_size = abs(clean_mean) + view.level + tuning.LARGEST_SIZE_SPREADS * summary.spread
        clean_size = max(
            min(version.size_weights[lead_index] @ size_terms, largest_size),
            tuning.LEAST_SIZE_OF_NOISE * summary.noise,
            tuning.LEAST_SIZE_OF_LIKE_DAYS * situation.usual.like_days_spread,
            tuning.LEAST_SIZE_OF_LEVEL * view.level,
            tuning.TINY,
        )

        lowest = 0.0 if summary.lowest >= 0 else -np.inf
        mean = max(factor * clean_mean + shift, lowest)
        size = np.sqrt(factor) * clean_size  # The noise of a count grows with its square root.
        return LeadForecast(
            mean=mean,
            size=size,
            lowest=lowest,
            error_shares=version.error_shares[lead_index, errors.kind_of(mean, size)],
            usual=usual,
            factor=factor,
            shift=shift,
            terms=mean_terms,
            size_terms=size_terms,
        )

    def _version_at(self, origin: int) -> Version:
        return next(version for version in reversed(self.versions) if version.tick <= origin)

    def _calendar(self, tick: int) -> TickCalendar:
        return Calendar.of(self._settings, self.lengths, np.array([tick])).row(0)

    # Learning

    def learn(self, tick: int, examples: Sequence[Example]) -> None:
        """Take all the labels of one tick, which is later than any before."""
        if not self.histories:
            self._solved_at = tick
        if self._is_solve_due(tick):
            self._solve(tick)
        calendar = self._calendar(tick)
        self.pool.open(tick)
        for example in examples:
            self._learn_example(calendar, example)
        self.pool.update_means(tick)

    def _learn_example(self, calendar: TickCalendar, example: Example) -> None:
        tick = calendar.tick
        if example.series not in self.histories:
            self.histories[example.series] = History(self.lengths, self.pool, first_tick=tick)
        history = self.histories[example.series]
        self._feature_terms.meet(tick, example.features)
        if not self._absorb(history, calendar, example):
            return
        self._labels += 1
        if example.label < 0:
            self._negative_labels += 1
        weight = self._series_weight(history.summaries[tick].spread)
        for lead_index, lead in enumerate(self._leads):
            view = View(history, tick - lead)
            if weight and view.summary.labels > 0 and view.summary.spread > 0:
                forecast = self._lead_forecast(view, calendar, example.features, lead_index)
                self._train_lead(lead_index, view, forecast, example.label, weight)
        if not calendar.is_holiday:
            self._train_effects(View(history, tick), calendar, example, weight)

    def _absorb(self, history: History, calendar: TickCalendar, example: Example) -> bool:
        """Give the history a label without the features' effect. Returns whether it is believed."""
        history.extend_to(calendar.tick)
        version = self.versions[-1]
        effect = version.effect_weights.effect(self._feature_terms.of(calendar, example.features))
        if version.is_shift:
            spread = history.summaries[calendar.tick - 1].spread
            clean = example.label - tuning.SHIFT_SPREADS * effect * spread
            trust = 1.0
        else:
            clean = example.label / np.exp(effect)
            trust = min(np.exp(effect), 1.0)  # Dividing by a small factor magnifies the noise.
        if calendar.is_holiday:
            trust = 0.0
        elif calendar.is_eve or calendar.is_after or calendar.between_holidays:
            trust *= tuning.NEAR_HOLIDAY_TRUST
        return history.absorb(calendar, example.label, clean, trust)

    def _series_weight(self, spread: float) -> float:
        """A series with a larger spread than the key's others counts somewhat more."""
        if spread <= 0:
            return 0.0
        labels_a_season = len(self.histories) * self.lengths.season
        rate = max(1 / self._labels, tuning.LOG_SIZE_RATE / labels_a_season)
        self._mean_log_spread = moved(self._mean_log_spread, np.log(spread), rate)
        log_ratio = clipped(np.log(spread) - self._mean_log_spread, tuning.MOST_LOG_SIZE)
        return np.exp(tuning.SIZE_POWER * log_ratio)

    def _train_lead(
        self, lead_index: int, view: View, forecast: LeadForecast, label: float, weight: float
    ) -> None:
        """Add one example to a lead's histogram of errors, and to the sums of both regressions."""
        error = label - forecast.mean
        kind = errors.kind_of(forecast.mean, forecast.size)
        self.error_counts[lead_index, kind, int(errors.position_of(error / forecast.size))] += 1

        # The mean is learned in units of the series' spread, so series of all sizes are alike.
        least_unit = tuning.LEAST_UNIT_OF_USUAL * abs(forecast.usual)
        unit = max(view.summary.spread, least_unit, tuning.TINY)
        scaled_terms = forecast.factor * forecast.terms / unit
        target = (label - forecast.shift - forecast.factor * forecast.usual) / unit
        # What a young series has yet to learn would be taken for a rule.
        maturity = min(view.summary.age / (tuning.YOUNG_SEASONS * self.lengths.season), 1.0) ** 2
        largest_departure = np.abs(scaled_terms[self._are_departures]).max()
        huber = tuning.HUBER_SPREADS / max(abs(error) / unit, tuning.HUBER_SPREADS)
        leverage = tuning.LEVERAGE_SPREADS / max(largest_departure, tuning.LEVERAGE_SPREADS)
        weight *= maturity**2 * huber * leverage**2
        self.mean_sums[lead_index].add(scaled_terms, target, weight)

        # The size is learned in units of the size that was expected.
        scaled_size_terms = np.sqrt(forecast.factor) * forecast.size_terms / forecast.size
        size_target = min(abs(error) / forecast.size, tuning.MOST_ERROR_SIZES)
        self.size_sums[lead_index].add(scaled_size_terms, size_target, maturity)

    def _train_effects(
        self, view: View, calendar: TickCalendar, example: Example, weight: float
    ) -> None:
        version = self.versions[-1]
        clear_noise = tuning.CLEAR_NOISE_LEVELS * view.level
        if not version.is_shift and view.summary.noise > clear_noise:
            weight *= (clear_noise / view.summary.noise) ** 2
        self.effects.learn(
            self.effects.usual_at(example.series, calendar.tick),
            self._feature_terms.of(calendar, example.features),
            example.label,
            weights=version.effect_weights.weights,
            level=view.level,
            shift_spread=view.summary.spread if version.is_shift else 0.0,
            weight=weight,
        )

    # Solving

    def _is_solve_due(self, tick: int) -> bool:
        """At first once a day, and more seldom as a day becomes a smaller share of the sums."""
        lengths = self.lengths
        is_new_day = tick // lengths.solve_every > self._solved_at // lengths.solve_every
        stale_ticks = tuning.STALE_SHARE * self._days * (lengths.real_day or lengths.day)
        return is_new_day and tick - self._solved_at > stale_ticks

    def _solve(self, tick: int) -> None:
        """Make a new version from the labels before a tick, and then let the sums fade."""
        days = min((tick - self._solved_at) / self.lengths.weights_day, tuning.LONGEST_PAUSE_DAYS)
        self._solved_at = tick
        self._days += days
        mean_weights = []
        for sums, priors in zip(self.mean_sums, self._priors.mean_weights, strict=True):
            penalties = tuning.MEAN_RIDGE + self._shrink_days * sums.squares / self._days
            mean_weights.append(sums.solve(penalties, priors))
        size_weights = []
        for sums, priors in zip(self.size_sums, self._priors.size_weights, strict=True):
            penalties = tuning.SIZE_RIDGE + tuning.SIZE_SHRINK_DAYS * sums.squares / self._days
            size_weights.append(sums.solve(penalties, priors))
        version = Version(
            tick=tick,
            mean_weights=np.array(mean_weights),
            size_weights=np.array(size_weights),
            error_shares=np.apply_along_axis(errors.shares_of, -1, self.error_counts),
            effect_weights=self.effects.solve(),
            is_shift=self._negative_labels > tuning.SHIFT_NEGATIVE_SHARE * self._labels,
        )
        self.versions.append(version)
        self._fade(days)

    def _fade(self, days: float) -> None:
        kept = np.exp(-days / tuning.WEIGHTS_DAYS)
        self._days *= kept
        for sums in (*self.mean_sums, *self.size_sums):
            sums.fade(kept)
        self.effects.sums.fade(np.exp(-days / tuning.EFFECT_DAYS))
        has_enough = self.error_counts.sum(axis=-1) > tuning.FEWEST_ERRORS
        self.error_counts[has_enough] *= np.exp(-days / tuning.ERRORS_DAYS)
