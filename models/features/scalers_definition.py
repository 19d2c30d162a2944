"""How each of the two scalers takes in values, in plain Python, for one column of one key.

Tests hold the fused forms, in moment_scaler.py and robust_scaler.py, equal to these classes. Those
files explain the constants and the fields.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field, replace

from fourier_beam.models.features.moment_scaler import FEWEST_TO_LIMIT, LEAST_LIMIT
from fourier_beam.models.features.robust_scaler import (
    ENOUGH_CYCLES,
    ENOUGH_KINDS,
    FAR,
    FEWEST_VALUES,
    MEMORY,
    NARROWER,
    REACH,
    TRIAL_CYCLES,
    WILD_MEMORY,
)


@dataclass
class MomentColumn:
    """A mean and a variance that remember every value, and limit what any one can do."""

    count: float = 0
    mean: float = 0
    variance: float = 0

    def update(self, values: Iterable[float]) -> None:
        for value in values:
            if math.isnan(value):
                continue
            gap = value - self.mean
            if self.count >= FEWEST_TO_LIMIT and self.variance > 0:
                limit = math.sqrt(max(self.count, LEAST_LIMIT) * self.variance)
                gap = min(max(gap, -limit), limit)
            self.count += 1
            self.mean += gap / self.count
            self.variance = (1 - 1 / self.count) * (self.variance + gap**2 / self.count)


@dataclass
class Summary:
    """The moments and the range of some values."""

    count: float = 0
    mean: float = 0
    variance: float = 0
    low: float = 0
    high: float = 0

    @property
    def width(self) -> float:
        """The size of the range. If all values were the same, their size stands in for it."""
        return self.high - self.low if self.high > self.low else abs(self.high)

    def add(self, value: float) -> None:
        self.low = min(self.low, value) if self.count else value
        self.high = max(self.high, value) if self.count else value
        gap = value - self.mean
        self.count += 1
        self.mean += gap / self.count
        self.variance = (1 - 1 / self.count) * (self.variance + gap**2 / self.count)


@dataclass
class RobustColumn:
    """Scales that set wild values aside until those look like a real jump."""

    overall: Summary = field(default_factory=Summary)
    recent: Summary = field(default_factory=Summary)
    cycle: int = 0
    closed_cycles: int = 0
    trial_start: int = 0
    wild_values: int = 0
    wild_cycles: float = 0
    wild_kinds: float = 0
    last_wild: float = 0
    wild_before_last: float = 0
    set_aside: int = 0

    def bounds(self) -> tuple[float, float]:
        """The least and the greatest value that is not wild."""
        if self.closed_cycles == 0 or self.overall.width == 0:
            return -math.inf, math.inf
        reach = REACH * self.overall.width
        return self.overall.low - reach, self.overall.high + reach

    def update(self, cycle: int, values: Iterable[float]) -> None:
        """Take in the values of one update. All are judged by the bounds at its start."""
        if cycle != self.cycle and self.recent.count + self.wild_values >= FEWEST_VALUES:
            self._close_cycle()
        self.cycle = cycle
        low, high = self.bounds()
        for value in values:
            if math.isnan(value):
                continue
            if value < low or value > high:
                self._note_wild(value)
                if not self._believes(value):
                    self.set_aside += 1
                    continue
                self._accept_jump()
                low, high = -math.inf, math.inf  # The rest of the update is believed with it.
            elif value != 0 and self.overall.width == 0:
                # After nothing but zeros, any value may be a bad one.
                self.trial_start = self.closed_cycles
            self.overall.add(value)
            self.recent.add(value)

    def _note_wild(self, value: float) -> None:
        self.wild_values += 1
        if value not in (self.last_wild, self.wild_before_last):
            self.wild_kinds += 1
            self.wild_before_last = self.last_wild
            self.last_wild = value

    def _believes(self, value: float) -> bool:
        persists = self.wild_cycles + 1 > ENOUGH_CYCLES  # The present cycle counts as one.
        varies = self.wild_kinds >= ENOUGH_KINDS
        is_near = abs(value - self.overall.mean) < FAR * self.overall.width
        prevails = self.wild_values > max(self.recent.count, FEWEST_VALUES / 2)
        return (persists or varies) and (is_near or prevails)

    def _accept_jump(self) -> None:
        self.trial_start = self.closed_cycles
        self.wild_values = 0
        self.wild_cycles = 0
        self.wild_kinds = 0

    def _close_cycle(self) -> None:
        if self._fails_trial():
            self.overall = replace(self.recent)
        self.overall.count *= MEMORY
        self.wild_kinds *= WILD_MEMORY
        self.wild_cycles *= WILD_MEMORY
        if self.wild_values > 0:
            self.wild_cycles += 1
        self.wild_values = 0
        self.closed_cycles += 1
        self.recent = replace(self.recent, count=0, mean=0, variance=0)

    def _fails_trial(self) -> bool:
        """Whether the present cycle shows that bad values have inflated the overall variance."""
        on_trial = self.closed_cycles <= self.trial_start + TRIAL_CYCLES
        if not on_trial or self.recent.count < FEWEST_VALUES:
            return False
        deviation = math.sqrt(self.recent.variance) or abs(self.recent.mean)
        return 0 < NARROWER * deviation < math.sqrt(self.overall.variance)
