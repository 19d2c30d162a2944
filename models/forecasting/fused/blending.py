"""How each series weighs its candidates. ../blending.py says what it means."""

import numpy as np

from fourier_beam.models.forecasting import blending, candidates, tuning
from fourier_beam.models.forecasting.candidates import (
    CANDIDATES,
    FIRST_SIMPLE,
    LAST_DAY,
    LONG_MEAN,
    SHARED,
)
from fourier_beam.models.forecasting.fused.arrays import NEWEST, SETTLED, Record
from fourier_beam.models.forecasting.fused.simple import busy_share
from fourier_beam.models.forecasting.fused.ticks import between
from fourier_beam.models.forecasting.fused.view import clipped
from fourier_beam.models.forecasting.ticks import TickLengths
from fourier_beam.models.runtime.jit import helper, subroutine

is_scored = helper(blending.is_scored)
distrust_jumps = helper(blending.distrust_jumps)
_prior_labels = helper(blending.prior_labels)
_kept_of_losses = helper(blending.kept_of_losses)
_kept_of_pool = helper(blending.kept_of_pool)
_zero_vote = helper(candidates.zero_vote)
_sparse_quantile = helper(candidates.sparse_quantile)


# Forecasting


@helper
def write_shares(shares: Record, by_range: np.ndarray, middles: np.ndarray, lead: int) -> None:
    """The shares at one lead, from those of a standing."""
    below, above, share_above = between(middles, lead)
    low = by_range[below]
    high = by_range[above]
    _write_between(shares.of_mean, low.of_mean, high.of_mean, share_above)
    _write_between(shares.of_quantiles, low.of_quantiles, high.of_quantiles, share_above)
    _write_between(shares.size_ratios, low.size_ratios, high.size_ratios, share_above)
    # In float32 they add up to one only within seven digits, which a label may have more of.
    _normalise(shares.of_mean)
    _normalise(shares.of_quantiles)


@helper
def _write_between(result: np.ndarray, low: np.ndarray, high: np.ndarray, share: float) -> None:
    for candidate in range(CANDIDATES):
        result[candidate] = (1 - share) * low[candidate] + share * high[candidate]


@helper
def _normalise(weights: np.ndarray) -> None:
    total = 0.0
    for candidate in range(CANDIDATES):
        total += weights[candidate]
    for candidate in range(CANDIDATES):
        weights[candidate] /= total


@helper
def weighted(shares: np.ndarray, values: np.ndarray) -> float:
    total = 0.0
    for candidate in range(CANDIDATES):
        total += shares[candidate] * values[candidate]
    return total


@helper
def quantile(
    of_each: np.ndarray,
    centres: np.ndarray,
    shares: Record,
    level: float,
    shared_error: float,
    lowest: float,
    zero_share: float,
) -> float:
    """The blend's quantile at one level. It writes each candidate's to `of_each`.

    `shared_error` is that quantile of the shared model's error.
    """
    for candidate in range(CANDIDATES):
        error = shares.size_ratios[candidate] * shared_error
        of_each[candidate] = max(centres[candidate] + error, lowest)
    if lowest == 0 and zero_share > tuning.SPARSE_ZERO_SHARE:
        of_each[LONG_MEAN] = _sparse_quantile(centres[LONG_MEAN], zero_share, level)
    votes_for_zero = 0.0
    for candidate in range(CANDIDATES):
        if of_each[candidate] == lowest:
            votes_for_zero += shares.of_quantiles[candidate]
    if votes_for_zero >= _zero_vote(zero_share):
        return 0.0
    return weighted(shares.of_quantiles, of_each)


# Learning


@subroutine
def add_losses(
    losses: Record,
    centres: np.ndarray,
    shared_size: float,
    zero_share: float,
    levels: np.ndarray,
    quantiles: np.ndarray,
    label: float,
) -> None:
    """`quantiles` are [levels, CANDIDATES]."""
    least_error = np.inf
    least_squared = np.inf
    for candidate in range(CANDIDATES):
        least_error = min(least_error, abs(label - centres[candidate]))
        least_squared = min(least_squared, losses.squared[candidate])
    weight = 1.0
    if losses.labels > tuning.OUTLYING_AFTER_LABELS and least_squared > 0:
        far = tuning.OUTLYING_ERRORS * np.sqrt(least_squared / losses.labels)
        far /= busy_share(zero_share)
        weight = far / max(least_error, far)
    losses.labels += 1
    losses.sizes += shared_size
    for candidate in range(CANDIDATES):
        error = weight * abs(label - centres[candidate])
        losses.squared[candidate] += error**2
        losses.absolute[candidate] += error
    for k in range(len(levels)):
        for candidate in range(CANDIDATES):
            excess = quantiles[k, candidate] - label
            losses.pinball[candidate] += weight * ((excess > 0) - levels[k]) * excess


@helper
def best_simple(losses: Record) -> int:
    """The simple forecast with the least squared error."""
    best = FIRST_SIMPLE
    for candidate in range(FIRST_SIMPLE + 1, CANDIDATES):
        if losses.squared[candidate] < losses.squared[best]:
            best = candidate
    return best


@subroutine
def open_tick(lengths: TickLengths, ratios: np.ndarray) -> None:
    """What a key's series have added to its RATIOS at the last tick now counts."""
    kept = _kept_of_pool(lengths)
    joining = 1 - tuning.POOL_RATIOS_KEPT
    for lead_range in range(ratios.shape[1]):
        settled = ratios[SETTLED, lead_range]
        newest = ratios[NEWEST, lead_range]
        settled.weight = kept * settled.weight + joining * newest.weight
        newest.weight = 0
        _join(settled.squared, newest.squared, kept, joining)
        _join(settled.pinball, newest.pinball, kept, joining)
        _join(settled.absolute, newest.absolute, kept, joining)


@helper
def _join(settled: np.ndarray, newest: np.ndarray, kept: float, joining: float) -> None:
    for candidate in range(CANDIDATES):
        settled[candidate] = kept * settled[candidate] + joining * newest[candidate]
        newest[candidate] = 0


@subroutine
def weigh(
    lengths: TickLengths, lead_range: int, losses: Record, ratios: np.ndarray, shares: Record
) -> None:
    """Write the shares that the losses give. Their ratios then join the key's, and they fade."""
    settled = ratios[SETTLED, lead_range]
    newest = ratios[NEWEST, lead_range]
    trust = losses.labels / (losses.labels + _prior_labels(lengths))
    pool_weight = settled.weight + tuning.FIRST_RATIO_SERIES
    tiny = tuning.TINY
    newest.weight += trust
    for candidate in range(CANDIDATES):
        first = 0.0 if candidate == SHARED else tuning.FIRST_RATIO_SERIES * tuning.FIRST_LOG_RATIO

        squared = (losses.squared[candidate] + tiny**2) / (losses.squared[SHARED] + tiny**2)
        of_pool = (settled.squared[candidate] + first) / pool_weight
        log_ratio = _shrunk(np.sqrt(squared), of_pool, trust, newest.squared, candidate)
        shares.of_mean[candidate] = _weight_of(lengths, candidate, log_ratio)

        pinball = (losses.pinball[candidate] + tiny) / (losses.pinball[SHARED] + tiny)
        of_pool = (settled.pinball[candidate] + first) / pool_weight
        log_ratio = _shrunk(pinball, of_pool, trust, newest.pinball, candidate)
        shares.of_quantiles[candidate] = _weight_of(lengths, candidate, log_ratio)

        absolute = (losses.absolute[candidate] + tiny) / (losses.sizes + tiny)
        of_pool = settled.absolute[candidate] / pool_weight
        log_ratio = _shrunk(absolute, of_pool, trust, newest.absolute, candidate)
        shares.size_ratios[candidate] = np.exp(log_ratio - settled.absolute[SHARED] / pool_weight)
    shares.of_mean[SHARED] = tuning.MEAN_ADVANTAGE**tuning.SHARE_POWER
    shares.of_quantiles[SHARED] = tuning.QUANTILE_ADVANTAGE**tuning.SHARE_POWER
    shares.size_ratios[SHARED] = 1
    _normalise(shares.of_mean)
    _normalise(shares.of_quantiles)
    _fade(losses, _kept_of_losses(lengths))


@helper
def _shrunk(
    ratio: float, of_pool: float, trust: float, pool_sums: np.ndarray, candidate: int
) -> float:
    """The log of a series' ratio, shrunk towards the pool's. It also joins the pool's sums."""
    own = clipped(np.log(ratio), tuning.MOST_LOG_RATIO)
    pool_sums[candidate] += trust * clipped(own, tuning.MOST_POOL_LOG_RATIO)
    return of_pool + trust * (own - of_pool)


@helper
def _weight_of(lengths: TickLengths, candidate: int, log_ratio: float) -> float:
    if candidate >= LAST_DAY and lengths.day == lengths.season:
        return 0.0
    return np.exp(-tuning.SHARE_POWER * log_ratio)


@helper
def _fade(losses: Record, kept: float) -> None:
    losses.labels *= kept
    losses.sizes *= kept
    for candidate in range(CANDIDATES):
        losses.squared[candidate] *= kept
        losses.pinball[candidate] *= kept
        losses.absolute[candidate] *= kept
