"""How one key's counts move, in plain Python. A test holds the fused table equal to this.

In each micro-batch that has events, a key calls `open_micro_batch`, then `count_event` for each
event that it predicts, and then `count_label` for each label that has come. counts.py says what
the fields mean, and definition.py turns them into inputs.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field

import numpy as np

from fourier_beam.models.features.counts import (
    INPUTS,
    KEPT_SHARE,
    MEAN_WINDOW,
    SCALES,
    CountRules,
)


def _zero_sums() -> np.ndarray:
    return np.zeros(SCALES)


@dataclass
class Category:
    """The plain form of counts.ENTRY."""

    first_seen: int
    last_seen: int
    volume: np.ndarray = field(default_factory=_zero_sums)
    pending: int = 0
    observed: np.ndarray = field(default_factory=_zero_sums)
    expected: np.ndarray = field(default_factory=_zero_sums)
    labels: int = 0
    last_labelled: int = 0
    has_factors: bool = False


class KeyCounts:
    """The categories of one key, by their tokens' hashes, and the key's own clock."""

    def __init__(self, rules: CountRules) -> None:
        self.rules = rules
        self.categories: dict[int, Category] = {}
        self.clock = 0
        self.first_tick = 0
        self.newest_tick = 0
        self.examples = 0
        self.means = np.zeros(rules.columns * INPUTS)

    def open_micro_batch(self, tick: int) -> None:
        """Evict, and move the clock by one, however many ticks have gone by."""
        if tick <= self.newest_tick:
            return
        self._evict(has_factors=False)
        self._evict(has_factors=True)
        if self.clock == 0:
            self.first_tick = tick
        self.newest_tick = tick
        self.clock += 1

    def count_event(self, tokens: Iterable[int]) -> None:
        """An event is pending until its category comes in a later micro-batch."""
        for token in tokens:
            if token not in self.categories:
                self.categories[token] = Category(first_seen=self.clock, last_seen=self.clock)
            category = self.categories[token]
            if self.clock > category.last_seen:
                fading = self._fading(self.clock - category.last_seen)
                category.volume = (category.volume + category.pending) * fading
                category.pending = 0
                category.last_seen = self.clock
            category.pending += 1

    def count_label(
        self, tick: int, tokens: Iterable[int], observed: float, expected: float, codes: np.ndarray
    ) -> None:
        """`observed` is the weighted label, and `expected` is what the base rate expects of that.

        `codes` [C * INPUTS] are those that were saved when the event was predicted.
        """
        now = max(tick - self.first_tick, 0)
        for token in tokens:
            category = self.categories.get(token)
            if category is None:  # It was evicted while the label was on its way.
                continue
            fading = self._fading(max(now - category.last_labelled, 0))
            category.observed = category.observed * fading + observed
            category.expected = category.expected * fading + expected
            category.last_labelled = max(category.last_labelled, now)
            category.labels += 1
            category.has_factors = category.labels >= 2
        self.examples = min(self.examples + 1, MEAN_WINDOW)
        self.means += (codes - self.means) / self.examples

    def _fading(self, age: int) -> np.ndarray:
        """[S] The share of a sum that is left after `age` micro-batches."""
        return np.exp(-age / np.array(self.rules.time_scales))

    def _evict(self, has_factors: bool) -> None:
        """If there are too many categories of this sort, drop those that were seen longest ago."""
        ranks = {
            token: (category.last_seen, (token >> 32) & 0xFFFFFFFF)  # The hash breaks ties.
            for token, category in self.categories.items()
            if category.has_factors == has_factors
        }
        if len(ranks) <= self.rules.capacity:
            return
        surplus = len(ranks) - int(self.rules.capacity * KEPT_SHARE)
        highest_dropped = sorted(ranks.values())[surplus - 1]
        for token, rank in ranks.items():
            if rank <= highest_dropped:
                del self.categories[token]
