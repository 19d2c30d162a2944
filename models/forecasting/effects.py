"""The effect of features that are known in advance, such as a promotion or the weather.

It is a factor exp(g), or a shift where labels are often negative. It is taken out of each label
before the history sees that, so a rainy day does not lower tomorrow's forecast. g is a sum of
broken lines and of categories. It is learned by a Poisson regression of how a label departs from
its series' usual at that phase, on how the features depart from theirs.
"""

from typing import NamedTuple

import numpy as np

from fourier_beam.models.forecasting import ridge
from fourier_beam.models.forecasting.history import weekday
from fourier_beam.models.forecasting.layout import Layout, Tuning
from fourier_beam.models.runtime.jit import compiled, helper, subroutine

_KNOTS, _KNOT_GAP = 12, 0.4
PER_NUMBER = 4 + _KNOTS  # The line, its crosses with the time, and its bends.
PER_COLUMN, MOST_TOKENS = 24, 96
SAMPLES = 28  # Of a feature's first values, from which its scale is set for good.
_CENTRE, _SCALE, _TAKEN, SCALE_COLUMNS = range(4)
# A phase of a series has the usual value of each term, and then these.
_SEEN, _LABEL, _FACTOR, USUAL_COLUMNS = -3, -2, -1, 3
_MOST_BINS, LIMIT = 24, 4.0


class Inputs(NamedTuple):
    numeric: np.ndarray
    offsets: np.ndarray
    hashes: np.ndarray
    shares: np.ndarray


class Effects(NamedTuple):
    """Of one key."""

    scales: np.ndarray  # By feature.
    samples: np.ndarray
    tokens: np.ndarray  # The categories that have a term. Once it is full, later ones share.
    sums: np.ndarray
    means: np.ndarray  # Of the terms, with their counts in a second row.


def phase_count(n: Layout) -> int:
    return min(n.day, _MOST_BINS) * (2 if n.weekday and n.days > 1 else 1)


def penalties(tuning: Tuning, numbers: int, tokens: int) -> np.ndarray:
    own = [tuning.effect_ridge] + [tuning.bend_ridge] * (PER_NUMBER - 1)
    return np.array(own * numbers + [tuning.effect_ridge] * tokens, float)


@helper
def phase_of(n: Layout, step: int) -> int:
    bins = min(n.day, _MOST_BINS)
    return step % n.day * bins // n.day + bins * (n.days > 1 and weekday(n, step) > 4)


@compiled
def meet(own: Effects, given: Inputs, event: int, samples_now: bool) -> None:
    """Note an event's categories and, until their scales are set, its numbers."""
    for j in range(len(own.scales)):
        value, scale = given.numeric[event, j], own.scales[j]
        if np.isnan(value) or scale[_SCALE]:
            continue
        if scale[_TAKEN] == SAMPLES:  # They were all alike.
            scale[_SCALE] = abs(value - scale[_CENTRE]) / 2
        elif samples_now:
            own.samples[j, int(scale[_TAKEN])] = value
            scale[_TAKEN] += 1
            if scale[_TAKEN] == SAMPLES:
                scale[_CENTRE] = _median(own.samples[j])
                gaps = np.abs(own.samples[j] - scale[_CENTRE])
                scale[_SCALE] = _median(gaps[gaps > 0]) if gaps.max() else 0.0
    for t in range(given.offsets[event], given.offsets[event + 1]):
        place = _place(own.tokens, given.hashes[t])
        if not own.tokens[place]:
            own.tokens[place] = given.hashes[t]


@helper
def _median(values: np.ndarray) -> float:
    found = np.inf
    for value in values:
        below = 0
        for other in values:
            below += other <= value
        if 2 * below >= len(values):
            found = min(found, value)
    return found


@helper
def _place(tokens: np.ndarray, token: int) -> int:
    for place in range(len(tokens)):
        if tokens[place] == token or not tokens[place]:
            return place
    return token % len(tokens)


@subroutine
def fill(
    tuning: Tuning,
    own: Effects,
    given: Inputs,
    event: int,
    waves: np.ndarray,
    rests: bool,
    x: np.ndarray,
) -> None:
    """The terms of what is missing are NaN, which stands for their usual value."""
    x[:] = np.nan
    for j in range(len(own.scales)):
        value, scale, at = given.numeric[event, j], own.scales[j], j * PER_NUMBER
        if scale[_SCALE] and not np.isnan(value):
            line = np.arcsinh((value - scale[_CENTRE]) / (tuning.knot_reach * scale[_SCALE]))
            x[at] = line = min(max(line, -LIMIT), LIMIT)
            x[at + 1], x[at + 2], x[at + 3] = line * waves[0], line * waves[1], line * rests
            for knot in range(_KNOTS):
                x[at + 4 + knot] = min(max(line / _KNOT_GAP + _KNOTS / 2 - knot, 0.0), 1.0)
    first = len(own.scales) * PER_NUMBER
    if given.offsets[event] < given.offsets[event + 1]:
        x[first:] = 0
    for t in range(given.offsets[event], given.offsets[event + 1]):
        x[first + _place(own.tokens, given.hashes[t])] += abs(given.shares[t])


@helper
def effect_of(version: np.ndarray, x: np.ndarray) -> float:
    """g, by a version's two rows: the weights, and the means of the terms."""
    total = 0.0
    for i in range(len(x)):
        if not np.isnan(x[i]):
            total += version[0, i] * (x[i] - version[1, i])
    return min(max(total, -LIMIT), LIMIT)


@subroutine
def learn(
    tuning: Tuning,
    own: Effects,
    usual: np.ndarray,
    weights: np.ndarray,
    x: np.ndarray,
    label: float,
    level: float,
    spread: float,
    weight: float,
) -> None:
    """One step of Newton's method. `spread` is 0 unless the effect is a shift. Overwrites `x`."""
    usual[_SEEN] += 1
    rate, effect = max(1 / usual[_SEEN], tuning.usual_features), 0.0
    for i in range(len(x)):
        if np.isnan(x[i]):
            x[i] = 0
            continue
        own.means[1, i] += 1
        own.means[0, i] += (x[i] - own.means[0, i]) / own.means[1, i]
        if np.isnan(usual[i]):
            usual[i] = x[i]
        x[i] -= usual[i]
        usual[i] += rate * x[i]
        effect += weights[i] * x[i]
    factor = np.exp(min(max(effect, -LIMIT), LIMIT))
    if usual[_SEEN] > 2 and weight:
        if spread:
            ridge.add(
                own.sums, x, min(max((label - usual[_LABEL]) / spread, -9.0), 9.0) / 4, weight
            )
        elif usual[_LABEL] > 0 and level > 0:
            expected = usual[_LABEL] / usual[_FACTOR] * factor
            error = min(max(label / expected - 1, -1.0), 4.0)
            ridge.add(own.sums, x, effect + error, weight * min(expected / level, 5.0))
    usual[_LABEL] += rate * (label - usual[_LABEL])
    usual[_FACTOR] += rate * (factor - usual[_FACTOR])
