"""How each series weighs the candidates of candidates.py, by its own recent losses.

    share of a candidate  ∝  (its loss / the shared model's loss) ^ −SHARE_POWER

The mean goes by squared error and the quantiles by pinball loss, each with shares of their own. On
sparse counts the best mean is far from the best median, so one set of shares would spoil both.

A ratio of losses is shrunk towards its mean over all the series of a key. So a new series starts
with what suits the others, and the shared model is not left on a few lucky labels. The first lead,
the near leads and the far ones each have their own losses: see `TickLengths.range_ends`.

A few times in a horizon a series turns its losses into a `Standing`. A forecast takes the newest
one that is no later than its origin.
"""

from typing import NamedTuple

import numpy as np

from fourier_beam.models.forecasting import candidates, tuning
from fourier_beam.models.forecasting.candidates import (
    CANDIDATES,
    LAST_DAY,
    LONG_MEAN,
    SHARED,
)
from fourier_beam.models.forecasting.ticks import TickLengths, between


class Shares(NamedTuple):
    """For one range of leads, or one lead. Each is [CANDIDATES]."""

    of_mean: np.ndarray
    of_quantiles: np.ndarray
    size_ratios: np.ndarray  # The size of a candidate's error, over that of the shared model's.


_ALL_TO_SHARED = np.eye(CANDIDATES)[SHARED]
SHARED_ALONE = Shares(_ALL_TO_SHARED, _ALL_TO_SHARED, np.ones(CANDIDATES))


class Standing(NamedTuple):
    """What one series had learned of itself just after a tick."""

    tick: float
    shares: list[Shares]  # By range of leads.
    own_weights: np.ndarray  # Of its features. See effect_regression.py.

    def shares_at(self, lengths: TickLengths, lead: int) -> Shares:
        below, above, share_above = between(lengths.range_middles, lead)
        pairs = zip(self.shares[below], self.shares[above], strict=True)
        return Shares(*(low + share_above * (high - low) for low, high in pairs))


class Blend(NamedTuple):
    """All the candidates' forecasts of one label."""

    centres: np.ndarray  # [CANDIDATES]
    shares: Shares
    shared_size: float  # The size of the shared model's error.
    lowest: float  # A series that has never been negative is not forecast negative.
    zero_share: float

    @property
    def mean(self) -> float:
        return self.shares.of_mean @ self.centres

    @property
    def centre(self) -> float:
        """What the errors that give the quantiles are measured from."""
        return self.shares.of_quantiles @ self.centres

    @property
    def size(self) -> float:
        return self.shared_size * (self.shares.of_quantiles @ self.shares.size_ratios)

    def quantiles_of_each(self, levels: np.ndarray, error_quantiles: np.ndarray) -> np.ndarray:
        """[CANDIDATES, levels]. `error_quantiles` are those of error / size."""
        sizes = self.shared_size * self.shares.size_ratios
        quantiles = self.centres[:, None] + sizes[:, None] * error_quantiles
        if self.lowest == 0 and self.zero_share > tuning.SPARSE_ZERO_SHARE:
            mean = self.centres[LONG_MEAN]
            sparse = [candidates.sparse_quantile(mean, self.zero_share, level) for level in levels]
            quantiles[LONG_MEAN] = sparse
        return np.maximum(quantiles, self.lowest)

    def quantiles(self, of_each: np.ndarray) -> np.ndarray:
        """A mean of quantiles would lie just above zero, and so miss every label of zero."""
        shares = self.shares.of_quantiles
        is_zero = shares @ (of_each == self.lowest) >= candidates.zero_vote(self.zero_share)
        return np.where(is_zero, 0.0, shares @ of_each)


class Losses:
    """The fading sums of one series in one range of leads."""

    def __init__(self) -> None:
        self.labels = 0.0
        self.sizes = 0.0  # That the shared model expected.
        self.squared = np.zeros(CANDIDATES)
        self.pinball = np.zeros(CANDIDATES)
        self.absolute = np.zeros(CANDIDATES)

    def add(self, blend: Blend, levels: np.ndarray, quantiles: np.ndarray, label: float) -> None:
        """`quantiles` are [CANDIDATES, levels]."""
        errors = label - blend.centres
        # One label that all the candidates miss by far would make their losses look alike.
        weight = 1.0
        if self.labels > tuning.OUTLYING_AFTER_LABELS and self.squared.min() > 0:
            far = tuning.OUTLYING_ERRORS * np.sqrt(self.squared.min() / self.labels)
            far /= candidates.busy_share(blend.zero_share)
            weight = far / max(np.abs(errors).min(), far)
        excess = quantiles - label
        self.labels += 1
        self.sizes += blend.shared_size
        self.squared += (weight * errors) ** 2
        self.absolute += weight * np.abs(errors)
        self.pinball += weight * (((excess > 0) - levels) * excess).sum(axis=1)

    def fade(self, kept: float) -> None:
        self.labels *= kept
        self.sizes *= kept
        self.squared *= kept
        self.pinball *= kept
        self.absolute *= kept

    def log_ratios(self) -> np.ndarray:
        """[3, CANDIDATES]: for the mean, for the quantiles and for the size, as in Shares."""
        tiny = tuning.TINY
        ratios = [
            np.sqrt((self.squared + tiny**2) / (self.squared[SHARED] + tiny**2)),
            (self.pinball + tiny) / (self.pinball[SHARED] + tiny),
            (self.absolute + tiny) / (self.sizes + tiny),
        ]
        return np.clip(np.log(ratios), -tuning.MOST_LOG_RATIO, tuning.MOST_LOG_RATIO)


class PoolRatios:
    """The fading mean of `Losses.log_ratios` over the series of a key, in one range of leads.

    What the series add at one tick counts from the next, so their order does not matter.
    """

    def __init__(self) -> None:
        self._weight = 0.0
        self._sums = np.zeros((3, CANDIDATES))
        self._new_weight = 0.0
        self._new_sums = np.zeros((3, CANDIDATES))

    def add(self, log_ratios: np.ndarray, weight: float) -> None:
        limit = tuning.MOST_POOL_LOG_RATIO
        self._new_weight += weight
        self._new_sums += weight * np.clip(log_ratios, -limit, limit)

    def open_tick(self, lengths: TickLengths) -> None:
        kept = kept_of_pool(lengths)
        joining = 1 - tuning.POOL_RATIOS_KEPT  # So each series has a weight of about one.
        self._weight = kept * self._weight + joining * self._new_weight
        self._sums = kept * self._sums + joining * self._new_sums
        self._new_weight = 0.0
        self._new_sums = np.zeros((3, CANDIDATES))

    def means(self) -> np.ndarray:
        first_of_losses = tuning.FIRST_LOG_RATIO * (1 - _ALL_TO_SHARED)
        first = np.array([first_of_losses, first_of_losses, np.zeros(CANDIDATES)])
        first_weight = tuning.FIRST_RATIO_SERIES
        return (self._sums + first_weight * first) / (self._weight + first_weight)


def prior_labels(lengths: TickLengths) -> float:
    """As how many of a series' own labels the pool's ratios count."""
    return max(lengths.horizon, tuning.FEWEST_POOL_PRIOR_LABELS)


def kept_of_losses(lengths: TickLengths) -> float:
    """From one standing to the next."""
    longest = max(lengths.horizon, lengths.season, tuning.SHORTEST_LOSS_TICKS)
    return np.exp(-lengths.weigh_every / (tuning.LOSS_MEMORIES * longest))


def kept_of_pool(lengths: TickLengths) -> float:
    """From one tick with labels to the next."""
    return tuning.POOL_RATIOS_KEPT ** (1 / lengths.weigh_every)


def is_scored(lengths: TickLengths, age: float) -> bool:
    """Whether a forecast from a series of this age says anything of its candidates."""
    return age >= min(tuning.SCORED_AGE_SEASONS * lengths.season, tuning.MOST_UNSCORED_TICKS)


def weigh(lengths: TickLengths, losses: Losses, pool: PoolRatios) -> Shares:
    """The shares that a series' losses give. Its ratios then join the pool's, and they fade."""
    own = losses.log_ratios()
    of_pool = pool.means()
    trust = losses.labels / (losses.labels + prior_labels(lengths))
    for_mean, for_quantiles, for_size = of_pool + trust * (own - of_pool)
    # The histogram of the errors already makes up for what the shared sizes miss in all series.
    _, _, pool_sizes = of_pool
    size_ratios = np.exp(for_size - pool_sizes[SHARED])
    size_ratios[SHARED] = 1.0

    pool.add(own, trust)
    losses.fade(kept_of_losses(lengths))
    return Shares(
        of_mean=_shares(lengths, for_mean, tuning.MEAN_ADVANTAGE),
        of_quantiles=_shares(lengths, for_quantiles, tuning.QUANTILE_ADVANTAGE),
        size_ratios=size_ratios,
    )


def distrust_jumps(of_mean: np.ndarray, busy_share: float) -> None:
    """For a series that is mostly zero, shrink the shares of the mean that jump after a sale.

    Its losses hold few sales, so such a candidate often looks good by luck. Both forms use this.
    """
    for candidate in range(CANDIDATES):
        if candidate not in (SHARED, LONG_MEAN):
            of_mean[candidate] *= busy_share
    total = 0.0
    for share in of_mean:
        total += share
    for candidate in range(CANDIDATES):
        of_mean[candidate] /= total


def _shares(lengths: TickLengths, log_ratios: np.ndarray, advantage: float) -> np.ndarray:
    weights = np.exp(-tuning.SHARE_POWER * log_ratios)
    weights[SHARED] *= advantage**tuning.SHARE_POWER
    if lengths.day == lengths.season:
        weights[LAST_DAY:] = 0  # They would only repeat the two of the season.
    return weights / weights.sum()
