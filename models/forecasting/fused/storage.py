"""The forecaster's arrays in a State: their stored names, their roles and their first values.

Checkpoints fix the stored names. `arrays_in` maps them to the names that the code uses.
"""

import numpy as np

from fourier_beam.models.forecasting import errors, terms, tuning
from fourier_beam.models.forecasting.effects import FeatureCounts
from fourier_beam.models.forecasting.fused import arrays
from fourier_beam.models.forecasting.fused.arrays import NEVER, as_records
from fourier_beam.models.forecasting.fused.scores import TRACED_SERIES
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
    "forecast/rank": ("series", Role.OPTIMISER),  # Updates count a key's series by it.
    "forecast/pool": ("slot", Role.STATISTIC),
    "forecast/pool_span": ("slot", Role.STATISTIC),
    "forecast/counts": ("slot", Role.OPTIMISER),
    "forecast/sums": ("slot", Role.OPTIMISER),
    "forecast/size_sums": ("slot", Role.OPTIMISER),
    "forecast/histograms": ("slot", Role.OPTIMISER),
    "scores/lead_scores": ("slot", Role.STREAM),
    "scores/trace": ("slot", Role.STREAM),
    "forecast/scales": ("slot", Role.STATISTIC),
    "forecast/samples": ("slot", Role.OPTIMISER),
    "forecast/tokens": ("slot", Role.STATISTIC),
    "forecast/effect_sums": ("slot", Role.OPTIMISER),
    "forecast/effect_means": ("slot", Role.OPTIMISER),
    "forecast/tags": ("slot", Role.PARAMETER),
    "forecast/mean_weights": ("slot", Role.PARAMETER),
    "forecast/size_weights": ("slot", Role.PARAMETER),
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
            error_shares=state["forecast/shares"],
            effect_weights=state["forecast/effect_weights"],
            is_shift=state["forecast/is_shift"],
        ),
        sums=arrays.Sums(
            mean=state["forecast/sums"],
            size=state["forecast/size_sums"],
            error_counts=state["forecast/histograms"],
        ),
        effects=arrays.Effects(
            scales=as_records(state["forecast/scales"], arrays.NUMBER_SCALE),
            samples=state["forecast/samples"],
            tokens=state["forecast/tokens"],
            sums=state["forecast/effect_sums"],
            means=state["forecast/effect_means"],
        ),
        counts=as_records(state["forecast/counts"], arrays.COUNTS),
        usual_features=state["forecast/usual_features"],
        ranks=state["forecast/rank"],
        series_scores=as_records(state["scores/series_scores"], arrays.SCORE),
        lead_scores=as_records(state["scores/lead_scores"], arrays.SCORE),
        traces=as_records(state["scores/trace"], arrays.TRACE_POINT),
    )


def declare(state: State, lengths: TickLengths, waves: int, features: FeatureCounts) -> None:
    """Add the arrays of a forecaster with so many waves of the calendar."""
    blanks = {
        **_blank_histories(lengths),
        **_blank_versions(lengths, waves, features),
        **_blank_sums(lengths, waves),
        **_blank_effects(lengths, features),
        **_blank_scores(lengths),
    }
    for name, (axis, role) in STORED.items():
        state.declare(name, axis, role, blanks[name])


def _zero_records(record: np.dtype, *shape: int) -> np.ndarray:
    """As they are stored, with a last axis for the numbers of a record."""
    return np.zeros((*shape, 1), record).view(record[0])


def _blank_histories(lengths: TickLengths) -> dict[str, np.ndarray]:
    return {
        "forecast/slots": _zero_records(arrays.TICK_ENTRY, lengths.kept_ticks),
        "forecast/origins": _zero_records(arrays.SUMMARY, lengths.kept_origins),
        "forecast/year": np.zeros(lengths.kept_year_entries, np.int8),
        "forecast/span": np.array([NEVER, NEVER]),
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
        "forecast/rank": np.array(0),
        "forecast/sums": np.zeros((leads, mean_terms, mean_terms + 1)),
        "forecast/size_sums": np.zeros((leads, size_terms, size_terms + 1)),
        "forecast/histograms": np.zeros((leads, tuning.ERROR_KINDS, tuning.ERROR_BINS)),
    }


def _blank_effects(lengths: TickLengths, features: FeatureCounts) -> dict[str, np.ndarray]:
    day_parts = min(lengths.day, tuning.MOST_DAY_PARTS) if features.terms else 0
    if lengths.weekday and lengths.days > 1:
        day_parts *= 2  # The weekend has its own.
    usual_features = np.zeros((day_parts, features.terms + arrays.USUAL_EXTRAS), np.float32)
    usual_features[:, : features.terms] = np.nan
    return {
        "forecast/usual_features": usual_features,
        "forecast/scales": _zero_records(arrays.NUMBER_SCALE, features.numbers),
        "forecast/samples": np.zeros((features.numbers, tuning.SCALE_SAMPLES)),
        "forecast/tokens": np.zeros(features.category_places, np.int64),
        "forecast/effect_sums": np.zeros((features.terms, features.terms + 1)),
        "forecast/effect_means": np.zeros((2, features.terms)),
    }


def _blank_scores(lengths: TickLengths) -> dict[str, np.ndarray]:
    ticks = min(max(_TRACED_SEASONS * lengths.season, _FEWEST_TRACED_TICKS), _MOST_TRACED_TICKS)
    trace = _zero_records(arrays.TRACE_POINT, TRACED_SERIES, ticks)
    return {
        "scores/series_scores": _zero_records(arrays.SCORE),
        "scores/lead_scores": _zero_records(arrays.SCORE, len(lengths.leads)),
        "scores/trace": np.full_like(trace, np.nan),
    }
