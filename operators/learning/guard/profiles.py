"""What is usual for a check in each bin of the cycle, and of the week."""

from typing import NamedTuple

import numpy as np

from fourier_beam.models.runtime.jit import helper
from fourier_beam.operators.learning.guard.families import COUNT, MEAN, SHARE, TINY
from fourier_beam.operators.learning.guard.records import ADAPTING, NO_WEEK, CheckState, ProfileBin
from fourier_beam.operators.learning.guard.rules import Measurement, Rule

# The share of a bin's sums that is kept at each visit.
_MEMORY = 0.85
_ADAPTING_MEMORY = 0.5
_WEEK_MEMORY = 0.75
# A bin of the week leans on the cycle's bin with this share of that bin's size.
_CYCLE_WEIGHT_IN_WEEK = 0.03
# Keeps an overall share or count away from zero.
_PSEUDO_COUNT = 1e-3


class Profiles(NamedTuple):
    """A check's ProfileBin for each bin of the cycle, and of the week if its rule has one."""

    cycle: np.ndarray
    week: np.ndarray


@helper
def fix_usual(check: CheckState, rule: Rule, profiles: Profiles, new_bin: int) -> None:
    """Work out what is usual in a bin that begins.

    A bin with little in it leans on the whole cycle, and a bin of the week leans on that of the
    cycle.
    """
    has_week = rule.week != NO_WEEK
    overall = _overall_rate(check, rule.family)
    prior_size = _prior_size(rule.family, overall)
    low = np.inf
    high = -np.inf
    for near_bin in range(new_bin - 1, new_bin + 2):
        of_cycle = profiles.cycle[near_bin % len(profiles.cycle)]
        usual = _shrunk_rate(of_cycle, overall, prior_size)
        low = min(low, usual)
        high = max(high, usual)
        if has_week:
            of_week = profiles.week[near_bin % len(profiles.week)]
            usual = _shrunk_rate(of_week, usual, _CYCLE_WEIGHT_IN_WEEK * of_cycle.size + prior_size)
            low = min(low, usual)
            high = max(high, usual)
        if near_bin == new_bin:
            check.usual = usual
            check.usual_size = of_cycle.size + prior_size if of_cycle.size > 0 else 0.0

    if has_week and rule.family == COUNT and profiles.week[new_bin % len(profiles.week)].size == 0:
        # This may be the first weekend, so the volume is allowed to halve or double.
        low /= 2
        high *= 2
    check.bin = new_bin
    check.usual_low = low
    check.usual_high = high


@helper
def _overall_rate(check: CheckState, family: int) -> float:
    pseudo_count = 0.0 if family == MEAN else _PSEUDO_COUNT
    return (check.overall_total + pseudo_count) / max(check.overall_size + 2 * pseudo_count, TINY)


@helper
def _prior_size(family: int, overall: float) -> float:
    """The size with which the overall rate counts in each bin."""
    if family == SHARE:  # Enough to expect two of the rarer outcome, up to 200 labels.
        return min(2 / max(min(overall, 1 - overall), TINY), 200.0)
    if family == COUNT:  # Enough to expect a twentieth of an event, up to one micro-batch.
        return min(0.05 / overall, 1.0)
    return 0.05  # A twentieth of a value.


@helper
def _shrunk_rate(sums: ProfileBin, prior_rate: float, prior_size: float) -> float:
    return (sums.total + prior_size * prior_rate) / (sums.size + prior_size)


@helper
def fade_profiles(check: CheckState, rule: Rule, profiles: Profiles, new_bin: int) -> None:
    memory = _ADAPTING_MEMORY if check.mode == ADAPTING else _MEMORY
    # The overall sums fade at every bin, and so by about `memory` in a cycle.
    overall_memory = 1 - (1 - memory) / len(profiles.cycle)
    check.overall_size *= overall_memory
    check.overall_total *= overall_memory
    _fade_bin(profiles.cycle[new_bin % len(profiles.cycle)], memory)
    if rule.week != NO_WEEK:
        _fade_bin(profiles.week[new_bin % len(profiles.week)], min(memory, _WEEK_MEMORY))


@helper
def _fade_bin(sums: ProfileBin, memory: float) -> None:
    sums.size *= memory
    sums.total *= memory


@helper
def add_to_profiles(
    check: CheckState, rule: Rule, profiles: Profiles, current_bin: int, measurement: Measurement
) -> None:
    check.overall_size += measurement.size
    check.overall_total += measurement.total
    _add_to_bin(profiles.cycle[current_bin % len(profiles.cycle)], measurement)
    if rule.week != NO_WEEK:
        _add_to_bin(profiles.week[current_bin % len(profiles.week)], measurement)


@helper
def _add_to_bin(sums: ProfileBin, measurement: Measurement) -> None:
    sums.size += measurement.size
    sums.total += measurement.total
