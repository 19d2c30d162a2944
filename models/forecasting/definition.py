"""The forecaster in plain NumPy. The compiled form in fused/ is tested against this one.

For one series, one tick and one origin:

    usual     = what the series' fading means expect at the tick        history.py
    terms     = about 130 numbers from its history and the calendar     terms.py, formulas.py
    factor    = exp(effect of the features that are known in advance)   effects.py
    shared    = factor × (usual + mean_weights[lead] · terms)
    size      = √factor × size_weights[lead] · size_terms               newcomers.py
    centres   = the shared forecast, and factor × each simple one       candidates.py
    mean      = the series' shares of the mean · centres                blending.py
    quantile  = its shares of the quantiles · (centres + their sizes × that quantile of the past
                error / size)                                           errors.py

A few leads have weights of their own, and a lead between two of them mixes their forecasts.

To learn a label, the forecaster makes that tick's forecast again at each of those leads, and adds
the terms and the label to running sums. About once a day a ridge regression turns the sums into a
new `Version` of the weights. A forecast takes the newest version that is no later than its origin.
So no later label reaches it, through the history or through the weights.

It also makes the forecast at the `spot_leads` and the `trial_lead` of ticks.py. All these
score the candidates, and the trials also give the band of a total (totals.py).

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

from fourier_beam.models.forecasting import (
    blending,
    errors,
    formulas,
    newcomers,
    terms,
    totals,
    tuning,
)
from fourier_beam.models.forecasting.blending import SHARED_ALONE, Blend, Losses, Standing
from fourier_beam.models.forecasting.candidates import SHARED, busy_share
from fourier_beam.models.forecasting.effect_regression import (
    EffectRegression,
    EffectWeights,
    OwnEffects,
    Scale,
    believed_factor,
)
from fourier_beam.models.forecasting.effects import (
    FeatureCounts,
    FeatureTerms,
    KnownFeatures,
    meet_usual,
)
from fourier_beam.models.forecasting.history import History, Pool, View, clipped, moved
from fourier_beam.models.forecasting.ridge import RidgeSums
from fourier_beam.models.forecasting.ticks import (
    FIRST_LEAD_RANGE,
    Calendar,
    TickCalendar,
    TickLengths,
    between,
    wave_ages,
)
from fourier_beam.models.settings import Problem

NO_FEATURES = KnownFeatures(np.empty(0), {})


class Example(NamedTuple):
    series: Hashable
    label: float
    features: KnownFeatures = NO_FEATURES


class Forecast(NamedTuple):
    mean: float
    quantiles: np.ndarray  # One for each level of --quantiles.


class Version(NamedTuple):
    """The weights that were solved from the labels before one tick."""

    tick: float
    mean_weights: np.ndarray  # [leads, terms]
    size_weights: np.ndarray  # [leads, size terms]
    newcomer_weights: np.ndarray  # [leads, newcomers.TERMS]
    typical_spread: float  # Of the key's series. Zero until one has a spread.
    error_shares: np.ndarray  # [leads, ERROR_KINDS, ERROR_BINS + 1]
    effect_weights: EffectWeights
    is_shift: bool  # Whether the features shift a forecast. Otherwise they multiply it.


class Working(NamedTuple):
    """One forecast, with all that it was made from."""

    view: View
    usual: float
    factor: float
    shift: float
    terms: np.ndarray
    size_terms: np.ndarray
    blend: Blend
    is_blended: bool  # On a holiday the shared model is alone, since only it knows of holidays.
    # The size by the newest weights, over that by those of the origin. Errors are learned in units
    # of the first, since the coming forecasts will have those weights.
    size_revision: float
    error_shares: np.ndarray  # The distribution of error / size, at the next fitted lead.
    quantiles_of_each: np.ndarray  # [CANDIDATES, levels]


class Member:
    """All that one series has of its own."""

    def __init__(self, history: History, feature_counts: FeatureCounts) -> None:
        self.history = history
        self.effects = OwnEffects(feature_counts, history.lengths)
        self.losses = [Losses() for _ in history.lengths.range_ends]
        first_shares = [SHARED_ALONE for _ in self.losses]
        self.standings = [Standing(-np.inf, first_shares, self.effects.weights.copy())]
        self.trial = totals.Trial()
        self.moments = totals.Moments()

    def standing_at(self, origin: int) -> Standing:
        return next(standing for standing in reversed(self.standings) if standing.tick <= origin)


class PlainForecaster:
    """The series of one key. Each has its own history and shares, and all share the weights."""

    def __init__(self, settings: Problem) -> None:
        self._settings = settings
        self._levels = np.array(settings.quantiles)
        self.lengths = TickLengths.of(settings)
        self._leads = self.lengths.leads
        waves = len(wave_ages(settings))
        self._shrink_days = terms.shrink_days(waves)
        self._are_departures = terms.are_departures(waves)

        self.pool = Pool(self.lengths)
        self._pool_ratios = [blending.PoolRatios() for _ in self.lengths.range_ends]
        self.members: dict[Hashable, Member] = {}
        self._feature_counts = FeatureCounts.of(settings)
        self._feature_terms = FeatureTerms(self._feature_counts, self.lengths)
        self.effects = EffectRegression(self._feature_counts, self.lengths)

        self.mean_sums = [RidgeSums(len(self._shrink_days)) for _ in self._leads]
        self.size_sums = [RidgeSums(len(terms.SIZE_TERMS)) for _ in self._leads]
        self.newcomer_sums = [RidgeSums(newcomers.TERMS) for _ in self._leads]
        self.error_counts = np.zeros((len(self._leads), tuning.ERROR_KINDS, tuning.ERROR_BINS))
        self.total_error_counts = np.zeros_like(self.error_counts)
        self.moments = totals.Moments()
        self._days = 0.0  # The days of examples in the sums. It fades with them.
        self._solved_at = 0
        self._labels = 0
        self._negative_labels = 0
        self._mean_log_spread = 0.0
        self._series_at_last_tick = 0
        self._series_at_this_tick = 0

        self._priors = Version(
            tick=-np.inf,
            mean_weights=terms.mean_priors(self.lengths, waves),
            size_weights=terms.size_priors(self.lengths),
            newcomer_weights=np.tile(tuning.NEWCOMER_PRIORS, (len(self._leads), 1)),
            typical_spread=0.0,
            error_shares=np.apply_along_axis(errors.shares_of, -1, self.error_counts),
            effect_weights=self.effects.solve(),
            is_shift=False,
        )
        self.versions = [self._priors]

    # Forecasting

    def can_forecast(self, series: Hashable, origin: int) -> bool:
        """Whether the series had a label by the origin."""
        if series not in self.members:
            return False
        return View(self.members[series].history, origin).summary.labels > 0

    def forecast(
        self, series: Hashable, tick: int, origin: int, features: KnownFeatures = NO_FEATURES
    ) -> Forecast:
        """From the labels up to an origin within the horizon."""
        working = self._forecast_anew(series, tick, origin, features)
        return Forecast(working.blend.mean, working.blend.quantiles(working.quantiles_of_each))

    def surprise(self, example: Example, tick: int) -> float:
        """The chance of a label at least as far out, by a forecast from the series' last label."""
        newest = self.members[example.series].history.newest
        origin = max(newest, tick - self.lengths.horizon)
        working = self._forecast_anew(example.series, tick, origin, example.features)
        error = (example.label - working.blend.centre) / working.blend.size
        return errors.surprise(working.error_shares, error)

    def total(self, series: Hashable, features: Sequence[KnownFeatures]) -> Forecast:
        """The sum over the ticks after the newest, which have these features."""
        origin = self.pool.ticks[-1]
        blends = [
            self._forecast_anew(series, origin + lead, origin, of_lead).blend
            for lead, of_lead in enumerate(features, start=1)
        ]
        mean = sum(blend.mean for blend in blends)
        sizes = np.array([blend.size for blend in blends])
        moments = self.members[series].moments
        size = totals.size_of(
            moments, self.moments, self.lengths.horizon, sizes.sum(), sizes @ sizes
        )
        shares = np.apply_along_axis(errors.shares_of, -1, self.total_error_counts)
        error_quantiles = self._error_quantiles(shares, len(blends), errors.kind_of(mean, size))
        return Forecast(mean, np.maximum(mean + size * error_quantiles, blends[0].lowest))

    def _forecast_anew(
        self, series: Hashable, tick: int, origin: int, features: KnownFeatures
    ) -> Working:
        member = self.members[series]
        calendar = self._calendar(tick)
        feature_terms = self._feature_terms.of(calendar, features, member.effects.usual_numbers)
        return self._forecast(member, calendar, origin, features, feature_terms)

    def _forecast(
        self,
        member: Member,
        calendar: TickCalendar,
        origin: int,
        features: KnownFeatures,
        feature_terms: np.ndarray,
    ) -> Working:
        view = View(member.history, origin)
        summary = view.summary
        version = self._version_at(origin)
        standing = member.standing_at(origin)
        lead = calendar.tick - origin

        effect = member.effects.effect(version.effect_weights, standing.own_weights, feature_terms)
        log_factor = 0.0 if version.is_shift else effect
        factor = np.exp(log_factor)
        shift = tuning.SHIFT_SPREADS * effect * summary.spread if version.is_shift else 0.0
        lowest = 0.0 if summary.lowest >= 0 else -np.inf

        categories = self._feature_terms.flagged(features)
        situation = formulas.Situation.of(view, calendar, log_factor, categories)
        mean_terms = formulas.mean_terms(situation)
        below, above, share_above = between(self._leads, lead)
        shared_mean = 0.0
        shared_size = 0.0
        revised_size = 0.0
        for lead_index, share in ((below, 1 - share_above), (above, share_above)):
            clean_mean = self._clean_mean(situation, version.mean_weights[lead_index] @ mean_terms)
            size_terms = formulas.size_terms(situation, clean_mean)
            clean_size = self._clean_size(situation, version, lead_index, size_terms, clean_mean)
            shared_mean += share * max(factor * clean_mean + shift, lowest)
            # The noise of a count grows with its square root.
            shared_size += share * np.sqrt(factor) * clean_size
            newest = self.versions[-1]
            revised = self._clean_size(situation, newest, lead_index, size_terms, clean_mean)
            revised_size += share * np.sqrt(factor) * revised

        centres = np.maximum(factor * view.simple_forecasts(calendar.tick) + shift, lowest)
        centres[SHARED] = shared_mean
        is_blended = summary.simple_labels > 0 and not calendar.is_holiday
        shares = standing.shares_at(self.lengths, lead) if is_blended else SHARED_ALONE
        blend = Blend(centres, shares, shared_size, lowest, summary.zero_share)
        kind = errors.kind_of(blend.centre, blend.size)
        error_quantiles = self._error_quantiles(version.error_shares, lead, kind)
        return Working(
            view=view,
            usual=situation.usual.value,
            factor=factor,
            shift=shift,
            terms=mean_terms,
            size_terms=size_terms,
            blend=blend,
            is_blended=is_blended,
            size_revision=revised_size / shared_size,
            error_shares=version.error_shares[above, kind],
            quantiles_of_each=blend.quantiles_of_each(self._levels, error_quantiles),
        )

    def _clean_mean(self, situation: formulas.Situation, departure: float) -> float:
        """The shared model's forecast before the features, which stays near the usual."""
        usual = situation.usual.value
        farthest = tuning.FARTHEST_LEVELS * (abs(usual) + situation.view.level)
        farthest += tuning.FARTHEST_SPREADS * situation.view.summary.spread
        return usual + clipped(departure, farthest)

    def _clean_size(
        self,
        situation: formulas.Situation,
        version: Version,
        lead_index: int,
        size_terms: np.ndarray,
        mean: float,
    ) -> float:
        """The expected absolute error of that forecast."""
        view = situation.view
        summary = view.summary
        largest = abs(mean) + view.level + tuning.LARGEST_SIZE_SPREADS * summary.spread
        size = max(
            min(version.size_weights[lead_index] @ size_terms, largest),
            tuning.LEAST_SIZE_OF_NOISE * summary.noise,
            tuning.LEAST_SIZE_OF_LIKE_DAYS * situation.usual.like_days_spread,
            tuning.LEAST_SIZE_OF_LEVEL * view.level,
            tuning.TINY,
        )
        if summary.labels >= tuning.NEWCOMER_LABELS or not version.typical_spread:
            return size
        weights = version.newcomer_weights[lead_index]
        unused_terms = np.zeros(newcomers.TERMS)
        borrowed = newcomers.first_size(unused_terms, weights, mean, version.typical_spread)
        return newcomers.young_size(size, borrowed, summary.labels, summary.spread)

    def _error_quantiles(self, error_shares: np.ndarray, lead: int, kind: int) -> np.ndarray:
        """From distributions by fitted lead and by kind."""
        below, above, share_above = between(self._leads, lead)
        low = errors.quantiles(error_shares[below, kind], self._levels)
        high = errors.quantiles(error_shares[above, kind], self._levels)
        return low + share_above * (high - low)

    def _version_at(self, origin: int) -> Version:
        return next(version for version in reversed(self.versions) if version.tick <= origin)

    def _calendar(self, tick: int) -> TickCalendar:
        return Calendar.of(self._settings, self.lengths, np.array([tick])).row(0)

    # Learning

    def learn(self, tick: int, examples: Sequence[Example]) -> None:
        """Take all the labels of one tick, which is later than any before."""
        if self.members:
            for ratios in self._pool_ratios:
                ratios.open_tick(self.lengths)
        else:
            self._solved_at = tick
        if self._is_solve_due(tick):
            self._solve(tick)
        self._series_at_last_tick = self._series_at_this_tick
        self._series_at_this_tick = 0
        calendar = self._calendar(tick)
        self.pool.open(tick)
        for example in examples:
            self._learn_example(calendar, example)
        self.pool.update_means(tick)

    def _learn_example(self, calendar: TickCalendar, example: Example) -> None:
        tick = calendar.tick
        if example.series not in self.members:
            history = History(self.lengths, self.pool, first_tick=tick)
            self.members[example.series] = Member(history, self._feature_counts)
        member = self.members[example.series]
        self._series_at_this_tick += 1
        series_count = max(self._series_at_last_tick, self._series_at_this_tick)
        is_its_turn = self._series_at_this_tick == tick % series_count + 1
        self._feature_terms.meet(tick, example.features, is_its_turn)
        usual_numbers = member.effects.usual_numbers
        feature_terms = self._feature_terms.of(calendar, example.features, usual_numbers)
        for usual, value in zip(usual_numbers, example.features.numbers, strict=True):
            meet_usual(usual, value, self.lengths)

        if self._absorb(member, calendar, example.label, feature_terms):
            self._train(member, calendar, example, feature_terms)
        weigh_every = self.lengths.weigh_every
        if member.standings[-1].tick < tick // weigh_every * weigh_every:
            self._make_standing(member, tick)

    def _absorb(
        self, member: Member, calendar: TickCalendar, label: float, feature_terms: np.ndarray
    ) -> bool:
        """Give the history a label without the features' effect. Returns whether it is believed."""
        history = member.history
        history.extend_to(calendar.tick)
        version = self.versions[-1]
        own_weights = member.standings[-1].own_weights
        effect = member.effects.effect(version.effect_weights, own_weights, feature_terms)
        if version.is_shift:
            spread = history.summaries[calendar.tick - 1].spread
            clean = label - tuning.SHIFT_SPREADS * effect * spread
            trust = 1.0
        else:
            clean = label / np.exp(effect)
            trust = min(np.exp(effect), 1.0)  # Dividing by a small factor magnifies the noise.
        if calendar.is_holiday:
            trust = 0.0
        elif calendar.is_eve or calendar.is_after or calendar.between_holidays:
            trust *= tuning.NEAR_HOLIDAY_TRUST
        return history.absorb(calendar, label, clean, trust)

    def _train(
        self, member: Member, calendar: TickCalendar, example: Example, feature_terms: np.ndarray
    ) -> None:
        """All that is learned from a believed label, beside the history."""
        tick = calendar.tick
        label = example.label
        self._labels += 1
        if label < 0:
            self._negative_labels += 1
        weight = self._series_weight(member.history.summaries[tick].spread)

        def forecast_at(lead: int) -> Working | None:
            if not self.can_forecast(example.series, tick - lead):
                return None
            return self._forecast(member, calendar, tick - lead, example.features, feature_terms)

        for lead_index, lead in enumerate(self._leads):
            if weight and (working := forecast_at(lead)):
                self._train_newcomers(lead_index, member.history, calendar)
                if working.view.summary.spread > 0:
                    self._train_lead(lead_index, working, label, weight)

        lead_in_trial = self.lengths.trial_lead(tick)
        for lead in dict.fromkeys([*self.lengths.spot_leads(tick), lead_in_trial]):
            if lead <= self.lengths.horizon and (working := forecast_at(lead)):
                self._score(member, working, lead, label)
                if lead == lead_in_trial:
                    self._add_to_trial(member, working, lead, label)

        if not calendar.is_holiday:
            self._train_effects(member, tick, feature_terms, label, weight)

    def _train_effects(
        self, member: Member, tick: int, feature_terms: np.ndarray, label: float, weight: float
    ) -> None:
        view = View(member.history, tick)
        version = self.versions[-1]
        factor = 1.0
        if self.lengths.is_long:
            own_factor = View(member.history, tick - 1).seasonal_factor(tick)
            factor = believed_factor(own_factor, member.losses[FIRST_LEAD_RANGE].squared)
        scale = Scale(
            level=view.level,
            shift_spread=view.summary.spread if version.is_shift else 0.0,
            seasonal_factor=factor,
        )
        self.effects.learn(
            member.effects,
            tick,
            feature_terms,
            label,
            shared_weights=version.effect_weights.weights,
            scale=scale,
            weight=weight,
        )

    def _series_weight(self, spread: float) -> float:
        """A series with a larger spread than the key's others counts somewhat more."""
        if spread <= 0:
            return 0.0
        series = max(self._series_at_last_tick, self._series_at_this_tick)
        rate = max(1 / self._labels, tuning.LOG_SIZE_RATE / (series * self.lengths.season))
        self._mean_log_spread = moved(self._mean_log_spread, np.log(spread), rate)
        log_ratio = clipped(np.log(spread) - self._mean_log_spread, tuning.MOST_LOG_SIZE)
        return np.exp(tuning.SIZE_POWER * log_ratio)

    def _train_lead(self, lead_index: int, working: Working, label: float, weight: float) -> None:
        """Add one example to a lead's histogram of errors, and to the sums of both regressions."""
        blend = working.blend
        summary = working.view.summary
        size = blend.size * working.size_revision
        errors.count(self.error_counts[lead_index], blend.centre, size, label - blend.centre)

        # The mean is learned in units of the series' spread, so series of all sizes are alike.
        error = label - blend.centres[SHARED]
        unit = max(summary.spread, tuning.LEAST_UNIT_OF_USUAL * abs(working.usual), tuning.TINY)
        scaled_terms = working.factor * working.terms / unit
        target = (label - working.shift - working.factor * working.usual) / unit
        # What a young series has yet to learn would be taken for a rule.
        maturity = min(summary.age / (tuning.YOUNG_SEASONS * self.lengths.season), 1.0) ** 2
        largest_departure = np.abs(scaled_terms[self._are_departures]).max()
        far = tuning.HUBER_SPREADS / busy_share(summary.zero_share)
        huber = far / max(abs(error) / unit, far)
        leverage = tuning.LEVERAGE_SPREADS / max(largest_departure, tuning.LEVERAGE_SPREADS)
        weight *= maturity**2 * huber * leverage**2
        self.mean_sums[lead_index].add(scaled_terms, target, weight)

        # The size is learned in units of the size that was expected.
        scaled_size_terms = np.sqrt(working.factor) * working.size_terms / blend.shared_size
        size_target = min(abs(error) / blend.shared_size, tuning.MOST_ERROR_SIZES)
        self.size_sums[lead_index].add(scaled_size_terms, size_target, maturity)

    def _train_newcomers(self, lead_index: int, history: History, calendar: TickCalendar) -> None:
        """Learn how far off this series would be if it had only the label at the origin."""
        origin = calendar.tick - self._leads[lead_index]
        first = history.entries[origin]
        if first.trust < tuning.NEWCOMER_LEAST_TRUST or calendar.is_holiday:
            return
        view = View(history, origin)
        shape_then = view.usual(origin).pool_shape
        forecast = newcomers.carried(first.clean, shape_then, view.usual(calendar.tick).pool_shape)
        version = self._version_at(origin)
        weights = version.newcomer_weights[lead_index]
        newcomer_terms = np.zeros(newcomers.TERMS)
        size = newcomers.first_size(newcomer_terms, weights, forecast, version.typical_spread)
        error = history.entries[calendar.tick].clean - forecast
        target = min(abs(error) / size, tuning.MOST_ERROR_SIZES)
        self.newcomer_sums[lead_index].add(newcomer_terms / size, target, 1.0)

    def _score(self, member: Member, working: Working, lead: int, label: float) -> None:
        if working.is_blended and blending.is_scored(self.lengths, working.view.summary.age):
            losses = member.losses[np.searchsorted(self.lengths.range_ends, lead)]
            losses.add(working.blend, self._levels, working.quantiles_of_each, label)

    def _add_to_trial(self, member: Member, working: Working, lead: int, label: float) -> None:
        if not blending.is_scored(self.lengths, working.view.summary.age):
            return
        trial = member.trial
        if trial.origin != working.view.origin:
            totals.start(trial, working.view.origin)
            totals.fade(member.moments, tuning.TOTAL_KEPT)
        blend = working.blend
        error = label - blend.mean
        lead_size = blend.size * working.size_revision
        scaled_error = totals.scaled(error, lead_size)
        totals.add_to_moments(member.moments, trial, scaled_error)
        totals.add_to_moments(self.moments, trial, scaled_error)
        totals.add_to_trial(trial, blend.mean, lead_size, error, scaled_error)
        if lead in self._leads:
            horizon = self.lengths.horizon
            size = totals.size_of(
                member.moments, self.moments, horizon, trial.size, trial.squared_size
            )
            counts = self.total_error_counts[np.searchsorted(self._leads, lead)]
            errors.count(counts, trial.forecast, size, trial.error)

    def _make_standing(self, member: Member, tick: int) -> None:
        member.effects.solve(self.versions[-1].effect_weights.weights)
        shares = [
            blending.weigh(self.lengths, losses, pool_ratios)
            for losses, pool_ratios in zip(member.losses, self._pool_ratios, strict=True)
        ]
        zero_share = member.history.summaries[tick].zero_share
        if zero_share > tuning.MOSTLY_ZERO:
            for of_range in shares:
                blending.distrust_jumps(of_range.of_mean, busy_share(zero_share))
        member.standings.append(Standing(tick, shares, member.effects.weights.copy()))

    # Solving

    def _is_solve_due(self, tick: int) -> bool:
        """At first once a day, and more seldom as a day becomes a smaller share of the sums."""
        lengths = self.lengths
        is_new_day = tick // lengths.solve_every > self._solved_at // lengths.solve_every
        day = lengths.weights_day if lengths.is_long else lengths.real_day or lengths.day
        return is_new_day and tick - self._solved_at > tuning.STALE_SHARE * self._days * day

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
        penalties = np.full(newcomers.TERMS, tuning.NEWCOMER_RIDGE)
        priors = np.array(tuning.NEWCOMER_PRIORS)
        newcomer_weights = [sums.solve(penalties, priors) for sums in self.newcomer_sums]
        version = Version(
            tick=tick,
            mean_weights=np.array(mean_weights),
            size_weights=np.array(size_weights),
            newcomer_weights=np.array(newcomer_weights),
            typical_spread=np.exp(self._mean_log_spread) if self._mean_log_spread else 0.0,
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
        for sums in self.newcomer_sums:
            sums.fade(np.exp(-days / tuning.NEWCOMER_DAYS))
        self.effects.sums.fade(np.exp(-days / tuning.EFFECT_DAYS))
        errors.fade(self.error_counts, np.exp(-days / tuning.ERRORS_DAYS))
        errors.fade(self.total_error_counts, np.exp(-days / tuning.TOTAL_DAYS))
        totals.fade(self.moments, np.exp(-days / tuning.TOTAL_DAYS))
