"""The arrays that the fused forecaster works on.

A group such as `Versions` serves twice. In `ShardArrays` each of its arrays has a first axis for
the key's slot. The functions at the end take one key's part, which has the shapes noted here.
"""

from typing import Any, NamedTuple

import numpy as np

from fourier_beam.models.forecasting.terms import FIXED_TERMS, SIZE_TERMS, Term
from fourier_beam.models.forecasting.ticks import SCALES, TickLengths
from fourier_beam.models.runtime.jit import helper

# One element of an array of records, whose fields compiled code reaches as attributes.
Record = Any

NEVER = -(2**62)  # In place of a tick.
FIRST, LAST = range(2)  # In a span: the first and the last tick that a ring has had.


def _record(dtype: type, names: str, by_scale: str = "") -> np.dtype:
    """A record is stored as a row of numbers, so the order of its fields must never change."""
    single_fields = [(name, dtype, ()) for name in names.split()]
    scale_fields = [(name, dtype, (SCALES,)) for name in by_scale.split()]
    return np.dtype([*single_fields, *scale_fields])


def _term_record(terms: tuple[Term, ...]) -> np.dtype:
    return np.dtype([(term.name, float, (len(term.each),) if term.each else ()) for term in terms])


def as_records(rows: np.ndarray, record: np.dtype) -> np.ndarray:
    """A view of the same memory in which the last axis has become the fields of a record."""
    return rows.view(record)[..., 0]


# The classes TickEntry, Summary and PoolEntry of ../history.py say what these fields hold.
TICK_ENTRY = _record(
    np.float32, "label count clean trust slow fast shape seen departure daily spread"
)
SUMMARY = _record(
    np.float32,
    "age labels mean_size mean_pool_shape spread recent_spread noise year_ago lowest "
    "repeat_share odd_run stuck_evidence off_share",
    by_scale="departures usuals",
)
POOL_ENTRY = _record(
    np.float32, "weight total departure usual slow fast seen", by_scale="departures usuals"
)
# Of a key: the tick of its last solve, the days of examples in its sums, its believed labels and
# the negative ones, the mean log spread of its series, the tick of the last sample of its
# features, and how many series it has.
COUNTS = _record(float, "solved_at days labels negative_labels mean_log_spread sampled_at series")
# Of a numeric feature. It has no terms while `scale` is zero.
NUMBER_SCALE = _record(float, "centre scale samples")
# Sums over the scored forecasts. `size` is of the absolute labels, and "naive" is last season's.
SCORE = _record(
    float, "labels size squared absolute naive_squared naive_absolute pinball covered width"
)
# One forecast at the horizon with its band, for the report.
TRACE_POINT = _record(float, "tick label mean low high")
MEAN_TERM_RECORD = _term_record(FIXED_TERMS)
SIZE_TERM_RECORD = _term_record(SIZE_TERMS)

# The rows of a version's `effect_weights`, and of a key's `Effects.means`.
EFFECT_WEIGHT, EFFECT_MEAN = range(2)
TERM_MEAN, TERM_SEEN = range(2)
# A row of `usual_features` has the usual value of each feature term, and then these three.
USUAL_SEEN, USUAL_LABEL, USUAL_FACTOR = range(-3, 0)
USUAL_EXTRAS = 3

# A forecast's values are its mean, each quantile, and the surprise.
MEAN = 0
FIRST_QUANTILE = 1
LAST_QUANTILE = -2
SURPRISE = -1
NO_LABEL = -1.0  # The surprise of a forecast without a label. Zero means that there is no forecast.
# What is saved of a predicted event is those values, and then last season's label.
SAVED_SURPRISE = -2
SAVED_LAST_SEASON = -1


class Constants(NamedTuple):
    """What follows from the settings."""

    lengths: TickLengths
    scale_rates: np.ndarray  # [SCALES]
    leads: np.ndarray  # [leads]
    levels: np.ndarray  # [quantiles]
    are_departures: np.ndarray  # [terms]
    numbers: int  # The numeric features.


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
    summaries: np.ndarray  # [kept_origins] of SUMMARY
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
    error_shares: np.ndarray  # [versions, leads, ERROR_KINDS, ERROR_BINS + 1]
    effect_weights: np.ndarray  # [versions, 2, feature terms]
    is_shift: np.ndarray  # [versions]


class Sums(NamedTuple):
    """What a key's next version is solved from. ridge.py has the form of a regression's sums."""

    mean: np.ndarray  # [leads, terms, terms + 1]
    size: np.ndarray  # [leads, size terms, size terms + 1]
    error_counts: np.ndarray  # [leads, ERROR_KINDS, ERROR_BINS]


class Effects(NamedTuple):
    """What a key knows about its features."""

    scales: np.ndarray  # [N] of NUMBER_SCALE
    samples: np.ndarray  # [N, SCALE_SAMPLES]
    tokens: np.ndarray  # [category places]: the hash of the category in each, or 0 if it is free.
    sums: np.ndarray  # [feature terms, feature terms + 1]
    means: np.ndarray  # [2, feature terms]


class ShardArrays(NamedTuple):
    """All the forecaster's arrays of one shard. storage.py has their stored names."""

    histories: Histories
    versions: Versions
    sums: Sums
    effects: Effects
    counts: np.ndarray  # [slots] of COUNTS
    usual_features: np.ndarray  # [series, parts of the day, feature terms + USUAL_EXTRAS]
    ranks: np.ndarray  # [series]: its number among its key's series from 1, or 0 before a label.
    series_scores: np.ndarray  # [series] of SCORE
    lead_scores: np.ndarray  # [slots, leads] of SCORE
    traces: np.ndarray  # [slots, TRACED_SERIES, ticks] of TRACE_POINT, a ring for each rank.


class Work(NamedTuple):
    """Room for one forecast, since the fused loop may not allocate."""

    terms: np.ndarray  # [terms]
    named_terms: np.ndarray  # [1] of MEAN_TERM_RECORD, in the memory of `terms`.
    size_terms: np.ndarray  # [size terms]
    named_size_terms: np.ndarray  # [1] of SIZE_TERM_RECORD, in the memory of `size_terms`.
    feature_terms: np.ndarray  # [feature terms]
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
            feature_terms=np.zeros(feature_terms),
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
def versions_of(versions: Versions, slot: int) -> Versions:
    return Versions(
        ticks=versions.ticks[slot],
        mean_weights=versions.mean_weights[slot],
        size_weights=versions.size_weights[slot],
        error_shares=versions.error_shares[slot],
        effect_weights=versions.effect_weights[slot],
        is_shift=versions.is_shift[slot],
    )


@helper
def sums_of(sums: Sums, slot: int) -> Sums:
    return Sums(mean=sums.mean[slot], size=sums.size[slot], error_counts=sums.error_counts[slot])


@helper
def effects_of(effects: Effects, slot: int) -> Effects:
    return Effects(
        scales=effects.scales[slot],
        samples=effects.samples[slot],
        tokens=effects.tokens[slot],
        sums=effects.sums[slot],
        means=effects.means[slot],
    )
