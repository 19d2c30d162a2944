"""One check of one key: is a micro-batch's total what is usual at this phase of the cycle?

A check is given a `total` over a `size`: 3 clicks of 200 labels, or 200 events in 1 micro-batch.
What is usual comes from earlier cycles, by bin of phase. What is expected is that, moved by how the
stream has run of late. An alarm needs a large effect, that chance would not give, against both: so
neither a slow drift nor a return to the usual raises one.

Chance is sampling noise, and whatever more this check has been seen to vary by. Small micro-batches
are pooled for as long as that makes the evidence stronger, as in a CUSUM chart.
"""

from typing import NamedTuple

import numpy as np

from fourier_beam.models.runtime.jit import helper

# How a total varies: as a binomial, as a Poisson count, or as a sum with a known deviation.
SHARE, COUNT, MEAN = range(3)
# A check's rule. EFFECT is the least that is worth an alarm: in log odds, in logs or in deviations.
# A check with a RISE alarms only when a share rises by that part of the way to 1, or a mean by that
# part of itself. WEEK is its row among the weekly profiles, or -1.
FAMILY, EFFECT, RISE, WEEK = range(4)
QUIET, ALARMED, ADAPTING = range(3)

# A check's state. First its fading size and total, and what was usual when its bin began.
ALL_SIZE, ALL_TOTAL, BIN, USUAL, LOW, HIGH, BASIS = range(7)
# How the stream has run of late, from windows that each hold enough to tell.
OFFSET, WINDOW_SIZE, WINDOW_TOTAL, WINDOW_EXPECTED, EXCESS, WINDOWS, TYPICAL = range(7, 14)
# The pool, with what was expected of it and the nearest that would be usual.
POOL_SIZE, POOL_TOTAL, POOL_EXPECTED, POOL_EDGE = range(14, 18)
# The incident: when it began or was last felt, its distance from the usual, evidence of its end.
MODE, SINCE, LEVEL, RECOVERY = range(18, 22)
COLUMNS = 22

_MEMORY, _ADAPTING_MEMORY, _WEEK_MEMORY = 0.85, 0.5, 0.75  # For each visit of a bin.
_ENOUGH = 25.0  # Information in a window: so many expected events, or labels of the rarer class.
_FIRST_EXCESS, _FIRST_WINDOWS, _MOST_WINDOWS = 0.02, 8.0, 500.0
_RECOVERED = 4.0  # A log likelihood ratio.
_JUMP = 1.5
_TINY = 1e-9


class Moment(NamedTuple):
    """Times are counted in micro-batches."""

    now: int
    bin: int  # Counted from a time before all events.
    patience: int
    cycle: int
    threshold: float  # In standard deviations.


@helper
def _link(family: float, value: float, deviation: float) -> float:
    if family == MEAN:
        return value / deviation
    value = max(value, _TINY)
    return np.log(value if family == COUNT else value / max(1 - value, _TINY))


@helper
def _moved(family: float, value: float, offset: float, deviation: float) -> float:
    if family == MEAN or offset == 0:
        return value + offset * deviation
    grown = value * np.exp(offset)
    return grown if family == COUNT else grown / (grown + 1 - value)


@helper
def _observed(family: float, size: float, total: float, deviation: float) -> float:
    """On the link's scale, and finite for a total of zero."""
    half = 0.0 if family == MEAN else 0.5
    return _link(family, (total + half) / (size + 2 * half * (family == SHARE)), deviation)


@helper
def _deviance(family: float, size: float, total: float, expected: float, deviation: float) -> float:
    """The square of a z-score, which holds for small counts too."""
    if family == MEAN:
        return (total - expected) ** 2 / (size * deviation**2)
    expected = max(expected, _TINY)
    found = total * np.log(total / expected) if total > 0 else 0.0
    if family == COUNT:
        return 2 * (found + expected - total)
    rest = size - total
    return 2 * (found + (rest * np.log(rest / max(size - expected, _TINY)) if rest > 0 else 0.0))


@helper
def _information(family: float, size: float, expected: float) -> float:
    if family == MEAN:
        return size
    return expected if family == COUNT else expected * (1 - expected / size)


@helper
def _excess(own: np.ndarray) -> float:
    """The variance of a window beyond its sampling noise, on the link's scale."""
    first = _FIRST_EXCESS * _FIRST_WINDOWS
    return max(own[EXCESS] + first, 0.0) / (own[WINDOWS] + _FIRST_WINDOWS)


@helper
def _surprise(
    own: np.ndarray, family: float, size: float, total: float, expected: float, deviation: float
) -> float:
    information = _information(family, size, expected)
    # Over several windows, part of the excess averages out.
    windows = max(information / max(own[TYPICAL], _ENOUGH), 1.0)
    noise = 1 + min(size / own[BASIS], 1.0) + _excess(own) * information / np.sqrt(windows)
    return _deviance(family, size, total, expected, deviation) / noise


@helper
def _enter(own: np.ndarray, rule: np.ndarray, day: np.ndarray, week: np.ndarray, at: int) -> None:
    """Fix what is usual for a bin. A bin with little in it leans on the rest of the cycle."""
    family, count, tiny = rule[FAMILY], len(day), 1e-3 * (rule[FAMILY] != MEAN)
    overall = (own[ALL_TOTAL] + tiny) / max(own[ALL_SIZE] + 2 * tiny, _TINY)
    lean = 0.05
    if family == SHARE:
        lean = min(2 / max(min(overall, 1 - overall), _TINY), 200.0)
    elif family == COUNT:
        lean = min(0.05 / overall, 1.0)
    low, high, has_week = np.inf, -np.inf, rule[WEEK] >= 0
    for near in range(at - 1, at + 2):
        size = day[near % count, 0]
        usual = (day[near % count, 1] + lean * overall) / (size + lean)
        low, high = min(low, usual), max(high, usual)
        if has_week:
            weight, place = 0.03 * size + lean, near % len(week)
            usual = (week[place, 1] + weight * usual) / (week[place, 0] + weight)
            low, high = min(low, usual), max(high, usual)
        if near == at:
            own[USUAL], own[BASIS] = usual, size + lean if size > 0 else 0.0
    if has_week and week[at % len(week), 0] == 0 and family == COUNT:
        low, high = low / 2, high * 2  # This may be the first weekend.
    own[BIN], own[LOW], own[HIGH] = at, low, high
    if own[MODE] != ALARMED:
        memory = _ADAPTING_MEMORY if own[MODE] == ADAPTING else _MEMORY
        for column in range(2):
            own[ALL_SIZE + column] *= 1 - (1 - memory) / count
            day[at % count, column] *= memory
            if has_week:
                week[at % len(week), column] *= min(memory, _WEEK_MEMORY)


@helper
def _close_window(own: np.ndarray, family: float, deviation: float) -> None:
    size, total, expected = own[WINDOW_SIZE], own[WINDOW_TOTAL], own[WINDOW_EXPECTED]
    information = _information(family, size, (total + expected) / 2)
    if information < _ENOUGH:
        return
    deviance, excess = _deviance(family, size, total, expected, deviation), _excess(own)
    gap = _observed(family, size, total, deviation) - _link(family, expected / size, deviation)
    own[OFFSET] = 0.95 * own[OFFSET] + 0.6 * gap * excess / (excess + 1 / information)
    kept = 1 - 1 / _MOST_WINDOWS
    own[EXCESS] = own[EXCESS] * kept + (deviance - 1) / information
    own[WINDOWS] = own[WINDOWS] * kept + 1
    own[TYPICAL] += (information - own[TYPICAL]) / own[WINDOWS]
    own[WINDOW_SIZE] = own[WINDOW_TOTAL] = own[WINDOW_EXPECTED] = 0


@helper
def _is_large(rule: np.ndarray, value: float, usual: float, deviation: float) -> bool:
    family = rule[FAMILY]
    if rule[RISE] and value - usual < rule[RISE] * (1 - usual if family == SHARE else usual):
        return False
    return abs(_link(family, value, deviation) - _link(family, usual, deviation)) >= rule[EFFECT]


@helper
def _pool_is_unusual(
    own: np.ndarray,
    rule: np.ndarray,
    batch: tuple[float, float, float],
    deviation: float,
    threshold: float,
) -> bool:
    family, (size, total, expected) = rule[FAMILY], batch
    edge = size * (own[HIGH] if total > expected else own[LOW])
    gap, pooled_gap = total - expected, own[POOL_TOTAL] - own[POOL_EXPECTED]
    # The pool goes on while it lies far from what was expected, and gains by its earlier part.
    surprise = _surprise(own, family, size, total, expected, deviation)
    if own[POOL_SIZE] > 0 and pooled_gap * (pooled_gap + gap) > 0:
        all_size, all_total = own[POOL_SIZE] + size, own[POOL_TOTAL] + total
        all_expected = own[POOL_EXPECTED] + expected
        pooled = _surprise(own, family, all_size, all_total, all_expected, deviation)
        if pooled > surprise:
            edge = own[POOL_EDGE] + size * (own[HIGH] if pooled_gap > 0 else own[LOW])
            size, total, expected, surprise = all_size, all_total, all_expected, pooled
    if not _is_large(rule, total / size, expected / size, deviation):
        own[POOL_SIZE] = 0
        return False
    own[POOL_SIZE], own[POOL_TOTAL], own[POOL_EXPECTED], own[POOL_EDGE] = (
        size,
        total,
        expected,
        edge,
    )
    if family == MEAN and rule[RISE] and expected > 0:
        # Losses are skewed: a few rare labels in a row make a large sum. So count it in such jumps.
        jump = _JUMP * deviation**2 * size / expected
        surprise = min(surprise, _deviance(COUNT, size, total / jump, expected / jump, 1.0))
    return (
        surprise > threshold**2
        and (total - edge) * (total - expected) > 0
        and _is_large(rule, total / size, edge / size, deviation)
        and _surprise(own, family, size, total, edge, deviation) > (0.6 * threshold) ** 2
    )


@helper
def _has_recovered(
    own: np.ndarray, family: float, batch: tuple[float, float, float], deviation: float
) -> bool:
    size, total, expected = batch
    bad = size * _moved(family, own[USUAL], own[LEVEL], deviation)
    gain = _deviance(family, size, total, bad, deviation)
    gain -= _deviance(family, size, total, expected, deviation)
    own[RECOVERY] = max(own[RECOVERY] + gain / 2, 0.0)
    return own[RECOVERY] > _RECOVERED


@helper
def judge(
    own: np.ndarray,
    rule: np.ndarray,
    profiles: tuple[np.ndarray, np.ndarray],
    moment: Moment,
    size: float,
    total: float,
    deviation: float,
) -> bool:
    """Take in a micro-batch. Returns whether an incident begins: the pool then has its figures.

    `profiles` have a size and a total for each bin of the cycle, and of the week. While the MODE is
    ALARMED, nothing is taken for usual. Past the patience it is ADAPTING: all is taken for usual,
    and no alarm is raised until a whole cycle would have had none.
    """
    family, (day, week) = rule[FAMILY], profiles
    if own[MODE] == ALARMED and moment.now - own[SINCE] >= moment.patience:
        own[MODE], own[SINCE] = ADAPTING, moment.now
    if own[BIN] != moment.bin:
        _enter(own, rule, day, week, moment.bin)
    if own[BASIS] > 0 and deviation > 0:
        expected = size * _moved(family, own[USUAL], own[OFFSET], deviation)
        batch = size, total, expected
        if own[MODE] == ALARMED and _has_recovered(own, family, batch, deviation):
            own[MODE], own[POOL_SIZE] = QUIET, 0
        if own[MODE] == ALARMED:
            return False
        is_idle = rule[RISE] > 0 and total <= expected and own[POOL_SIZE] == 0
        if not is_idle and _pool_is_unusual(own, rule, batch, deviation, moment.threshold):
            own[SINCE] = moment.now
            if own[MODE] == QUIET:
                level = _observed(family, own[POOL_SIZE], own[POOL_TOTAL], deviation)
                level -= _link(family, own[POOL_EXPECTED] / own[POOL_SIZE], deviation)
                own[MODE], own[LEVEL], own[RECOVERY] = ALARMED, level + own[OFFSET], 0
                return True
            own[POOL_SIZE] = 0
        elif own[MODE] == ADAPTING and moment.now - own[SINCE] > moment.cycle:
            own[MODE] = QUIET
        if own[MODE] == QUIET:
            own[WINDOW_SIZE] += size
            own[WINDOW_TOTAL] += total
            own[WINDOW_EXPECTED] += expected
            _close_window(own, family, deviation)
    elif own[MODE] == ALARMED:
        return False
    own[ALL_SIZE] += size
    own[ALL_TOTAL] += total
    day[moment.bin % len(day), 0] += size
    day[moment.bin % len(day), 1] += total
    if rule[WEEK] >= 0:
        week[moment.bin % len(week), 0] += size
        week[moment.bin % len(week), 1] += total
    return False
