"""The arrays that the fused forecaster works on.

A group such as `Versions` serves twice. In `ShardArrays` each of its arrays has a first axis for
the key's slot, or for the series. The functions at the end take the part of one key or one series,
which has the shapes noted here. A single record is an array of one there, since Numba cannot return
a bare record within a tuple.
"""

import dataclasses
from typing import Any, NamedTuple

import numpy as np

from fourier_beam.models.forecasting import newcomers, totals
from fourier_beam.models.forecasting.candidates import CANDIDATES
from fourier_beam.models.forecasting.effect_regression import EffectErrors
from fourier_beam.models.forecasting.effects import UsualNumber
from fourier_beam.models.forecasting.terms import FIXED_TERMS, SIZE_TERMS, Term
from fourier_beam.models.forecasting.ticks import SCALES, TickLengths
from fourier_beam.models.runtime.jit import helper

# One element of an array of records, whose fields compiled code reaches as attributes.
Record = Any

NEVER = -(2**62)  # In place of a tick.
LARGEST_LABEL = 1e30  # Sums of larger ones would not fit a float32.
FIRST, LAST = range(2)  # In a span: the first and the last tick that a ring has had.


def _record(dtype: type, names: str, by_scale: str = "", by_candidate: str = "") -> np.dtype:
    """A record is stored as a row of numbers, so a change of its fields needs one in upgrade.py."""
    single_fields = [(name, dtype, ()) for name in names.split()]
    scale_fields = [(name, dtype, (SCALES,)) for name in by_scale.split()]
    candidate_fields = [(name, dtype, (CANDIDATES,)) for name in by_candidate.split()]
    return np.dtype([*single_fields, *scale_fields, *candidate_fields])


def _record_like(plain_class: type) -> np.dtype:
    return _record(float, " ".join(field.name for field in dataclasses.fields(plain_class)))


def _term_record(terms: tuple[Term, ...]) -> np.dtype:
    return np.dtype([(term.name, float, (len(term.each),) if term.each else ()) for term in terms])


def as_records(rows: np.ndarray, record: np.dtype) -> np.ndarray:
    """A view of the same memory in which the last axis has become the fields of a record."""
    return rows.view(record)[..., 0]


# The classes TickEntry, Summary and PoolEntry of ../history.py say what these fields hold.
TICK_ENTRY = _record(
    np.float32, "label count clean trust slow fast shape seen departure daily spread newest"
)
SUMMARY = _record(
    np.float32,
    "age labels mean_size mean_pool_shape spread recent_spread noise year_ago lowest "
    "repeat_share odd_run stuck_evidence off_share simple_labels last_value recent_mean long_mean "
    "zero_share trend_level trend adjusted_level adjusted_trend season_growth day_growth",
    by_scale="departures usuals",
)
POOL_ENTRY = _record(
    np.float32, "weight total departure usual slow fast seen", by_scale="departures usuals"
)
# Of a key: the tick of its last solve, the days of examples in its sums, its believed labels and
# the negative ones, the mean log spread of its series, the tick of the last sample of its
# features, and the series that had a label at the tick before its newest, and at its newest.
# lifetime.py has the last two.
COUNTS = _record(
    float,
    "solved_at days labels negative_labels mean_log_spread sampled_at series newest_series "
    "paused ended",
)
# Of a series. See lifetime.py.
LIFETIME = _record(float, "heard_at longest_silence")
# Of a numeric feature. It has no terms while `scale` is zero.
NUMBER_SCALE = _record(float, "centre scale samples")
# The classes Losses and Shares of ../blending.py say what these hold.
LOSSES = _record(float, "labels sizes", by_candidate="squared pinball absolute")
SHARES = _record(np.float32, "", by_candidate="of_mean of_quantiles size_ratios")
# As PoolRatios there: the summed weight of the series, and their weighted log ratios.
RATIOS = _record(float, "weight", by_candidate="squared pinball absolute")
USUAL_NUMBER = _record_like(UsualNumber)
EFFECT_ERRORS = _record_like(EffectErrors)
TRIAL = _record_like(totals.Trial)
MOMENTS = _record_like(totals.Moments)
# Sums over the scored forecasts. `size` is of the absolute labels, and "naive" is last season's.
# The baseline is a series' best simple forecast.
SCORE = _record(
    float,
    "labels size squared absolute naive_squared naive_absolute pinball covered width "
    "baseline_squared baseline_absolute",
)
# A series' errors at the horizon, for each simple forecast. Last season's label, just as it came,
# has the place of the shared model.
RIVALS = _record(float, "", by_candidate="squared absolute")
# One forecast at the horizon with its band, for the report.
TRACE_POINT = _record(np.float32, "label mean low high")
# What is saved of a predicted event beside its values. `size` is zero if there is no forecast.
DETAILS = _record(float, "size lowest", by_candidate="centres")
_WORK_SHARES = _record(float, "", by_candidate=" ".join(SHARES.names or ()))
MEAN_TERM_RECORD = _term_record(FIXED_TERMS)
SIZE_TERM_RECORD = _term_record(SIZE_TERMS)

# A key's RATIOS: those that count, and those that its series have added at the newest tick.
SETTLED, NEWEST = range(2)
# The rows of a version's `effect_weights`, of a key's `Effects.means` and of `term_means`.
EFFECT_WEIGHT, EFFECT_MEAN = range(2)
TERM_MEAN, TERM_SEEN = range(2)
# A row of `usual_features` has the usual value of each feature term, and then these three.
USUAL_SEEN, USUAL_LABEL, USUAL_FACTOR = range(-3, 0)
USUAL_EXTRAS = 3
KEPT_ROW_TIMES = 5

# A forecast's values are its mean, each quantile, and the surprise.
MEAN = 0
FIRST_QUANTILE = 1
LAST_QUANTILE = -2
SURPRISE = -1
NO_LABEL = -1.0  # The surprise of a forecast without a label. Zero means that there is no forecast.
# What is saved of a predicted event is those values, and then last season's label.
SAVED_SURPRISE = -2
SAVED_LAST_SEASON = -1
SAVED_DETAILS = "forecast/details"  # The name under which its DETAILS are saved.


class Constants(NamedTuple):
    """What follows from the settings."""

    lengths: TickLengths
    scale_rates: np.ndarray  # [SCALES]
    leads: np.ndarray  # [leads]
    levels: np.ndarray  # [quantiles]
    are_departures: np.ndarray  # [terms]
    range_ends: np.ndarray  # [ranges of leads]
    range_middles: np.ndarray  # [ranges of leads]
    first_category: int  # Its place among the feature terms.
    own_places: np.ndarray  # [own terms]


class Priors(NamedTuple):
    """What a solve needs beside the first version's weights."""

    shrink_days: np.ndarray  # [terms]
    effect_penalties: np.ndarray  # [feature terms]
    error_counts: np.ndarray  # [ERROR_BINS]


class Histories(NamedTuple):
    """The arrays of `History`: the first four by series, and the pool's two by slot."""

    entries: np.ndarray
    summaries: np.ndarray
    year: np.ndarray
    span: np.ndarray
    pool: np.ndarray
    pool_span: np.ndarray


class History(NamedTuple):
    """One series and the pool of its key. A ring has tick t at position t modulo its length."""

    lengths: TickLengths
    rates: np.ndarray  # [SCALES]
    entries: np.ndarray  # [kept_ticks] of TICK_ENTRY
    summaries: np.ndarray  # [kept_summaries] of SUMMARY
    year: np.ndarray  # [kept_year_entries] of int8: a ring of the codes of past departures.
    span: np.ndarray  # [2]
    pool: np.ndarray  # [kept_ticks] of POOL_ENTRY
    pool_span: np.ndarray  # [2]


PRIOR_VERSION = 0


class Versions(NamedTuple):
    """A key's recent weights. PRIOR_VERSION never changes. A solve replaces the oldest other."""

    ticks: np.ndarray  # [versions]: each was solved from the labels before this tick.
    mean_weights: np.ndarray  # [versions, leads, terms]
    size_weights: np.ndarray  # [versions, leads, size terms]
    newcomer_weights: np.ndarray  # [versions, leads, newcomers.TERMS]
    typical_spreads: np.ndarray  # [versions]
    error_shares: np.ndarray  # [versions, leads, ERROR_KINDS, ERROR_BINS + 1]
    effect_weights: np.ndarray  # [versions, 2, feature terms]
    is_shift: np.ndarray  # [versions]


class Sums(NamedTuple):
    """What a key's next version is solved from. ridge.py has the form of a regression's sums."""

    mean: np.ndarray  # [leads, terms, terms + 1]
    size: np.ndarray  # [leads, size terms, size terms + 1]
    newcomer: np.ndarray  # [leads, newcomers.TERMS, newcomers.TERMS + 1]
    error_counts: np.ndarray  # [leads, ERROR_KINDS, ERROR_BINS]
    total_error_counts: np.ndarray  # [leads, ERROR_KINDS, ERROR_BINS]
    moments: np.ndarray  # [1] of MOMENTS
    ratios: np.ndarray  # [2, ranges of leads] of RATIOS


class Effects(NamedTuple):
    """What a key knows about its features."""

    scales: np.ndarray  # [N] of NUMBER_SCALE
    samples: np.ndarray  # [N, SCALE_SAMPLES]
    tokens: np.ndarray  # [category places]: the hash of the category in each, or 0 if it is free.
    sums: np.ndarray  # [feature terms, feature terms + 1]
    means: np.ndarray  # [2, feature terms]


class Standings(NamedTuple):
    """What a forecast reads of a series beside its history. They are kept as `Versions` are."""

    ticks: np.ndarray  # [standings]: each was made just after this tick.
    shares: np.ndarray  # [standings, ranges of leads] of SHARES
    own_weights: np.ndarray  # [standings, own terms]
    term_means: np.ndarray  # [2, feature terms]. There is only the newest.


class OwnEffects(NamedTuple):
    """What a series knows of its features, as the class of ../effect_regression.py."""

    usual_numbers: np.ndarray  # [N] of USUAL_NUMBER
    usual_features: np.ndarray  # [parts of the day, feature terms + USUAL_EXTRAS]
    errors: np.ndarray  # [1] of EFFECT_ERRORS
    sums: np.ndarray  # [own terms, feature terms + 1]: their rows of XᵀX, and then Xᵀy.
    weights: np.ndarray  # [own terms]


class Trials(NamedTuple):
    """What a series has learned from its trial forecasts."""

    losses: np.ndarray  # [ranges of leads] of LOSSES
    trial: np.ndarray  # [1] of TRIAL
    moments: np.ndarray  # [1] of MOMENTS


class SeriesScores(NamedTuple):
    """A series' backtest at the horizon."""

    score: np.ndarray  # [1] of SCORE, without the baseline's sums.
    rivals: np.ndarray  # [1] of RIVALS
    trace: np.ndarray  # [traced ticks] of TRACE_POINT, a ring. NaN where there was no forecast.
    traced_until: np.ndarray  # [1]: the newest tick in that.


class ShardArrays(NamedTuple):
    """All the forecaster's arrays of one shard. storage.py has their stored names."""

    histories: Histories
    versions: Versions
    sums: Sums
    effects: Effects
    counts: np.ndarray  # [slots] of COUNTS
    lead_scores: np.ndarray  # [slots, leads] of SCORE
    standings: Standings
    own_effects: OwnEffects
    trials: Trials
    series_scores: SeriesScores
    lifetimes: np.ndarray  # [series] of LIFETIME
    row_times: np.ndarray  # [series, KEPT_ROW_TIMES]: the wall times of its last labels, or NEVER.


class Key(NamedTuple):
    """The part of ShardArrays that the series of one key share, beside the pool."""

    versions: Versions
    sums: Sums
    effects: Effects
    counts: np.ndarray  # [1] of COUNTS
    lead_scores: np.ndarray


class Member(NamedTuple):
    """The part of ShardArrays that one series learns, beside its history."""

    standings: Standings
    own_effects: OwnEffects
    trials: Trials


class Work(NamedTuple):
    """Room for one forecast, since the fused loop may not allocate."""

    terms: np.ndarray  # [terms]
    named_terms: np.ndarray  # [1] of MEAN_TERM_RECORD, in the memory of `terms`.
    size_terms: np.ndarray  # [size terms]
    named_size_terms: np.ndarray  # [1] of SIZE_TERM_RECORD, in the memory of `size_terms`.
    newcomer_terms: np.ndarray  # [newcomers.TERMS]
    feature_terms: np.ndarray  # [feature terms]
    centres: np.ndarray  # [CANDIDATES]
    shares: np.ndarray  # [1] of SHARES, in float64.
    quantiles_of_each: np.ndarray  # [quantiles, CANDIDATES]
    values: np.ndarray  # [quantiles + 2]

    @classmethod
    def of(cls, terms: int, feature_terms: int, quantiles: int) -> "Work":
        mean_terms = np.zeros(terms)
        size_terms = np.zeros(len(SIZE_TERMS))
        fixed_terms = MEAN_TERM_RECORD.itemsize // mean_terms.itemsize
        return cls(
            terms=mean_terms,
            named_terms=mean_terms[:fixed_terms].view(MEAN_TERM_RECORD),
            size_terms=size_terms,
            named_size_terms=size_terms.view(SIZE_TERM_RECORD),
            newcomer_terms=np.zeros(newcomers.TERMS),
            feature_terms=np.zeros(feature_terms),
            centres=np.zeros(CANDIDATES),
            shares=np.zeros(1, _WORK_SHARES),
            quantiles_of_each=np.zeros((quantiles, CANDIDATES)),
            values=np.zeros(quantiles + 2),
        )


@helper
def history_of(constants: Constants, histories: Histories, slot: int, series: int) -> History:
    return History(
        lengths=constants.lengths,
        rates=constants.scale_rates,
        entries=histories.entries[series],
        summaries=histories.summaries[series],
        year=histories.year[series],
        span=histories.span[series],
        pool=histories.pool[slot],
        pool_span=histories.pool_span[slot],
    )


@helper
def key_of(arrays: ShardArrays, slot: int) -> Key:
    versions = arrays.versions
    sums = arrays.sums
    effects = arrays.effects
    return Key(
        versions=Versions(
            ticks=versions.ticks[slot],
            mean_weights=versions.mean_weights[slot],
            size_weights=versions.size_weights[slot],
            newcomer_weights=versions.newcomer_weights[slot],
            typical_spreads=versions.typical_spreads[slot],
            error_shares=versions.error_shares[slot],
            effect_weights=versions.effect_weights[slot],
            is_shift=versions.is_shift[slot],
        ),
        sums=Sums(
            mean=sums.mean[slot],
            size=sums.size[slot],
            newcomer=sums.newcomer[slot],
            error_counts=sums.error_counts[slot],
            total_error_counts=sums.total_error_counts[slot],
            moments=sums.moments[slot : slot + 1],
            ratios=sums.ratios[slot],
        ),
        effects=Effects(
            scales=effects.scales[slot],
            samples=effects.samples[slot],
            tokens=effects.tokens[slot],
            sums=effects.sums[slot],
            means=effects.means[slot],
        ),
        counts=arrays.counts[slot : slot + 1],
        lead_scores=arrays.lead_scores[slot],
    )


@helper
def member_of(arrays: ShardArrays, series: int) -> Member:
    standings = arrays.standings
    own = arrays.own_effects
    trials = arrays.trials
    return Member(
        standings=Standings(
            ticks=standings.ticks[series],
            shares=standings.shares[series],
            own_weights=standings.own_weights[series],
            term_means=standings.term_means[series],
        ),
        own_effects=OwnEffects(
            usual_numbers=own.usual_numbers[series],
            usual_features=own.usual_features[series],
            errors=own.errors[series : series + 1],
            sums=own.sums[series],
            weights=own.weights[series],
        ),
        trials=Trials(
            losses=trials.losses[series],
            trial=trials.trial[series : series + 1],
            moments=trials.moments[series : series + 1],
        ),
    )


@helper
def scores_of(scores: SeriesScores, series: int) -> SeriesScores:
    return SeriesScores(
        score=scores.score[series : series + 1],
        rivals=scores.rivals[series : series + 1],
        trace=scores.trace[series],
        traced_until=scores.traced_until[series],
    )
