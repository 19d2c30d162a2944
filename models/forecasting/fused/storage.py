"""The forecaster's arrays in a State: their stored names, their roles and their first values.

Checkpoints fix the stored names. `arrays_in` maps them to the names that the code uses.
"""

import numpy as np

from fourier_beam.models.forecasting import errors, newcomers, terms, tuning
from fourier_beam.models.forecasting.blending import SHARED_ALONE
from fourier_beam.models.forecasting.effects import FeatureCounts
from fourier_beam.models.forecasting.fused import arrays
from fourier_beam.models.forecasting.fused.arrays import NEVER, as_records
from fourier_beam.models.forecasting.ticks import TickLengths
from fourier_beam.models.state import Axis, Role, State

# A ring of the report's recent forecasts covers two seasons, within these bounds.
_TRACED_SEASONS = 2
_FEWEST_TRACED_TICKS = 56
_MOST_TRACED_TICKS = 700

STORED: dict[str, tuple[Axis, Role]] = {
    "forecast/slots": ("series", Role.STATISTIC),
    "forecast/origins": ("series", Role.STATISTIC),
    "forecast/year": ("series", Role.STATISTIC),
    "forecast/span": ("series", Role.STATISTIC),
    "forecast/usual_features": ("series", Role.OPTIMISER),
    "scores/series_scores": ("series", Role.STREAM),
    "scores/series_rivals": ("series", Role.STREAM),
    "scores/series_trace": ("series", Role.STREAM),
    "scores/traced_until": ("series", Role.STREAM),
    "forecast/lifetimes": ("series", Role.STATISTIC),
    "forecast/row_times": ("series", Role.STATISTIC),
    "forecast/standing_ticks": ("series", Role.PARAMETER),
    "forecast/standing_shares": ("series", Role.PARAMETER),
    "forecast/standing_weights": ("series", Role.PARAMETER),
    "forecast/term_means": ("series", Role.STATISTIC),
    "forecast/usual_numbers": ("series", Role.STATISTIC),
    "forecast/effect_errors": ("series", Role.OPTIMISER),
    "forecast/own_sums": ("series", Role.OPTIMISER),
    "forecast/own_weights": ("series", Role.OPTIMISER),
    "forecast/losses": ("series", Role.OPTIMISER),
    "forecast/trial": ("series", Role.OPTIMISER),
    "forecast/moments": ("series", Role.STATISTIC),
    "forecast/pool": ("slot", Role.STATISTIC),
    "forecast/pool_span": ("slot", Role.STATISTIC),
    "forecast/counts": ("slot", Role.STATISTIC),
    "forecast/sums": ("slot", Role.OPTIMISER),
    "forecast/size_sums": ("slot", Role.OPTIMISER),
    "forecast/newcomer_sums": ("slot", Role.OPTIMISER),
    "forecast/histograms": ("slot", Role.OPTIMISER),
    "forecast/total_histograms": ("slot", Role.STATISTIC),
    "forecast/key_moments": ("slot", Role.STATISTIC),
    "forecast/ratios": ("slot", Role.OPTIMISER),
    "scores/lead_scores": ("slot", Role.STREAM),
    "forecast/scales": ("slot", Role.STATISTIC),
    "forecast/samples": ("slot", Role.OPTIMISER),
    "forecast/tokens": ("slot", Role.STATISTIC),
    "forecast/effect_sums": ("slot", Role.OPTIMISER),
    "forecast/effect_means": ("slot", Role.OPTIMISER),
    "forecast/tags": ("slot", Role.PARAMETER),
    "forecast/mean_weights": ("slot", Role.PARAMETER),
    "forecast/size_weights": ("slot", Role.PARAMETER),
    "forecast/newcomer_weights": ("slot", Role.PARAMETER),
    "forecast/typical_spreads": ("slot", Role.PARAMETER),
    "forecast/shares": ("slot", Role.PARAMETER),
    "forecast/effect_weights": ("slot", Role.PARAMETER),
    "forecast/is_shift": ("slot", Role.PARAMETER),
}


def arrays_in(state: State) -> arrays.ShardArrays:
    """Views of the State's arrays. They are good until it grows."""
    return arrays.ShardArrays(
        histories=arrays.Histories(
            entries=as_records(state["forecast/slots"], arrays.TICK_ENTRY),
            summaries=as_records(state["forecast/origins"], arrays.SUMMARY),
            year=state["forecast/year"],
            span=state["forecast/span"],
            pool=as_records(state["forecast/pool"], arrays.POOL_ENTRY),
            pool_span=state["forecast/pool_span"],
        ),
        versions=arrays.Versions(
            ticks=state["forecast/tags"],
            mean_weights=state["forecast/mean_weights"],
            size_weights=state["forecast/size_weights"],
            newcomer_weights=state["forecast/newcomer_weights"],
            typical_spreads=state["forecast/typical_spreads"],
            error_shares=state["forecast/shares"],
            effect_weights=state["forecast/effect_weights"],
            is_shift=state["forecast/is_shift"],
        ),
        sums=arrays.Sums(
            mean=state["forecast/sums"],
            size=state["forecast/size_sums"],
            newcomer=state["forecast/newcomer_sums"],
            error_counts=state["forecast/histograms"],
            total_error_counts=state["forecast/total_histograms"],
            moments=as_records(state["forecast/key_moments"], arrays.MOMENTS),
            ratios=as_records(state["forecast/ratios"], arrays.RATIOS),
        ),
        effects=arrays.Effects(
            scales=as_records(state["forecast/scales"], arrays.NUMBER_SCALE),
            samples=state["forecast/samples"],
            tokens=state["forecast/tokens"],
            sums=state["forecast/effect_sums"],
            means=state["forecast/effect_means"],
        ),
        counts=as_records(state["forecast/counts"], arrays.COUNTS),
        lead_scores=as_records(state["scores/lead_scores"], arrays.SCORE),
        standings=arrays.Standings(
            ticks=state["forecast/standing_ticks"],
            shares=as_records(state["forecast/standing_shares"], arrays.SHARES),
            own_weights=state["forecast/standing_weights"],
            term_means=state["forecast/term_means"],
        ),
        own_effects=arrays.OwnEffects(
            usual_numbers=as_records(state["forecast/usual_numbers"], arrays.USUAL_NUMBER),
            usual_features=state["forecast/usual_features"],
            errors=as_records(state["forecast/effect_errors"], arrays.EFFECT_ERRORS),
            sums=state["forecast/own_sums"],
            weights=state["forecast/own_weights"],
        ),
        trials=arrays.Trials(
            losses=as_records(state["forecast/losses"], arrays.LOSSES),
            trial=as_records(state["forecast/trial"], arrays.TRIAL),
            moments=as_records(state["forecast/moments"], arrays.MOMENTS),
        ),
        series_scores=arrays.SeriesScores(
            score=as_records(state["scores/series_scores"], arrays.SCORE),
            rivals=as_records(state["scores/series_rivals"], arrays.RIVALS),
            trace=as_records(state["scores/series_trace"], arrays.TRACE_POINT),
            traced_until=state["scores/traced_until"],
        ),
        lifetimes=as_records(state["forecast/lifetimes"], arrays.LIFETIME),
        row_times=state["forecast/row_times"],
    )


def learned_of_series(state: State) -> tuple[np.ndarray, ...]:
    """All that the series have learned, as views of bytes with a row for each series."""
    views = []
    for name, (axis, role) in STORED.items():
        if axis == "series" and role is not Role.STREAM:
            array = state[name]
            views.append(array.reshape(len(array), array[0].size).view(np.uint8))
    return tuple(views)


def blanks_of(lengths: TickLengths, waves: int, features: FeatureCounts) -> dict[str, np.ndarray]:
    """One entry of each array, for a forecaster with so many waves of the calendar."""
    return {
        **_blank_histories(lengths),
        **_blank_versions(lengths, waves, features),
        **_blank_sums(lengths, waves),
        **_blank_effects(lengths, features),
        **_blank_standings(lengths, features),
        **_blank_scores(lengths),
    }


def declare(state: State, blanks: dict[str, np.ndarray]) -> None:
    for name, (axis, role) in STORED.items():
        state.declare(name, axis, role, blanks[name])


def _zero_records(record: np.dtype, *shape: int) -> np.ndarray:
    """As they are stored, with a last axis for the numbers of a record."""
    return np.zeros((*shape, 1), record).view(record[0].base)


def _blank_histories(lengths: TickLengths) -> dict[str, np.ndarray]:
    return {
        "forecast/slots": _zero_records(arrays.TICK_ENTRY, lengths.kept_ticks),
        "forecast/origins": _zero_records(arrays.SUMMARY, lengths.kept_summaries),
        "forecast/year": np.zeros(lengths.kept_year_entries, np.int8),
        "forecast/span": np.array([NEVER, NEVER]),
        "forecast/lifetimes": _zero_records(arrays.LIFETIME),
        "forecast/row_times": np.full(arrays.KEPT_ROW_TIMES, NEVER),
        "forecast/pool": _zero_records(arrays.POOL_ENTRY, lengths.kept_ticks),
        "forecast/pool_span": np.array([NEVER, NEVER]),
    }


def _blank_versions(
    lengths: TickLengths, waves: int, features: FeatureCounts
) -> dict[str, np.ndarray]:
    """Every version starts as the priors."""
    shares = errors.shares_of(np.zeros(tuning.ERROR_BINS)).astype(np.float32)
    priors = {
        "forecast/tags": np.array(NEVER),
        "forecast/mean_weights": terms.mean_priors(lengths, waves),
        "forecast/size_weights": terms.size_priors(lengths),
        "forecast/newcomer_weights": np.tile(tuning.NEWCOMER_PRIORS, (len(lengths.leads), 1)),
        "forecast/typical_spreads": np.array(0.0),
        "forecast/shares": np.tile(shares, (len(lengths.leads), tuning.ERROR_KINDS, 1)),
        "forecast/effect_weights": np.zeros((2, features.terms)),
        "forecast/is_shift": np.array(0, np.int8),
    }
    return {name: np.stack([prior] * lengths.kept_versions) for name, prior in priors.items()}


def _blank_sums(lengths: TickLengths, waves: int) -> dict[str, np.ndarray]:
    leads = len(lengths.leads)
    mean_terms = len(terms.mean_places(waves))
    size_terms = len(terms.SIZE_TERMS)
    return {
        "forecast/counts": _zero_records(arrays.COUNTS),
        "forecast/sums": np.zeros((leads, mean_terms, mean_terms + 1)),
        "forecast/size_sums": np.zeros((leads, size_terms, size_terms + 1)),
        "forecast/newcomer_sums": np.zeros((leads, newcomers.TERMS, newcomers.TERMS + 1)),
        "forecast/histograms": np.zeros((leads, tuning.ERROR_KINDS, tuning.ERROR_BINS)),
        "forecast/total_histograms": np.zeros((leads, tuning.ERROR_KINDS, tuning.ERROR_BINS)),
        "forecast/key_moments": _zero_records(arrays.MOMENTS),
        "forecast/ratios": _zero_records(arrays.RATIOS, 2, len(lengths.range_ends)),
    }


def _blank_effects(lengths: TickLengths, features: FeatureCounts) -> dict[str, np.ndarray]:
    day_parts = min(lengths.day, tuning.MOST_DAY_PARTS) if features.terms else 0
    if lengths.weekday and lengths.days > 1:
        day_parts *= 2  # The weekend has its own.
    if lengths.is_long:
        day_parts = 1
    own_terms = len(features.own_places())
    usual_features = np.zeros((day_parts, features.terms + arrays.USUAL_EXTRAS), np.float32)
    usual_features[:, : features.terms] = np.nan
    return {
        "forecast/usual_features": usual_features,
        "forecast/usual_numbers": _zero_records(arrays.USUAL_NUMBER, features.numbers),
        "forecast/term_means": np.zeros((2, features.terms)),
        "forecast/effect_errors": _zero_records(arrays.EFFECT_ERRORS),
        "forecast/own_sums": np.zeros((own_terms, features.terms + 1), np.float32),
        "forecast/own_weights": np.zeros(own_terms),
        "forecast/scales": _zero_records(arrays.NUMBER_SCALE, features.numbers),
        "forecast/samples": np.zeros((features.numbers, tuning.SCALE_SAMPLES)),
        "forecast/tokens": np.zeros(features.category_places, np.int64),
        "forecast/effect_sums": np.zeros((features.terms, features.terms + 1)),
        "forecast/effect_means": np.zeros((2, features.terms)),
    }


def _blank_standings(lengths: TickLengths, features: FeatureCounts) -> dict[str, np.ndarray]:
    """Every standing starts with the shared model alone."""
    standings = lengths.kept_standings
    ranges = len(lengths.range_ends)
    shares = np.concatenate(SHARED_ALONE).astype(np.float32)
    return {
        "forecast/standing_ticks": np.full(standings, NEVER),
        "forecast/standing_shares": np.tile(shares, (standings, ranges, 1)),
        "forecast/standing_weights": np.zeros((standings, len(features.own_places())), np.float32),
        "forecast/losses": _zero_records(arrays.LOSSES, ranges),
        "forecast/trial": _zero_records(arrays.TRIAL),
        "forecast/moments": _zero_records(arrays.MOMENTS),
    }


def _blank_scores(lengths: TickLengths) -> dict[str, np.ndarray]:
    ticks = min(max(_TRACED_SEASONS * lengths.season, _FEWEST_TRACED_TICKS), _MOST_TRACED_TICKS)
    return {
        "scores/series_scores": _zero_records(arrays.SCORE),
        "scores/series_rivals": _zero_records(arrays.RIVALS),
        "scores/series_trace": np.full_like(_zero_records(arrays.TRACE_POINT, ticks), np.nan),
        "scores/traced_until": np.array([NEVER]),
        "scores/lead_scores": _zero_records(arrays.SCORE, len(lengths.leads)),
    }
