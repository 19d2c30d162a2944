"""The levels that follow drift: reading them for an example, and adding its residual to them."""

from typing import Any

import numpy as np

from fourier_beam.models.losses import SQUARED
from fourier_beam.models.losses.fused import slopes
from fourier_beam.models.mixing.fused.arguments import (
    DIGIT_VALUES,
    FEATURES,
    Constants,
    Examples,
    Work,
)
from fourier_beam.models.mixing.params import (
    ALPHA,
    BETA,
    EVIDENCE,
    EXPERTS,
    FEWEST_SEEN,
    INTERCEPT,
    MEAN_SQUARE,
    RELATIVE_EVIDENCE,
    RELATIVE_RESIDUAL,
    RESIDUAL,
    SCALES,
    SEEN,
    Arrays,
)
from fourier_beam.models.runtime.jit import helper
from fourier_beam.models.runtime.simd import fma, load, load64, prefetch, store, store64, zeros


@helper
def _start(sums: np.ndarray, entry: int, k: int, row: int) -> int:
    """Where the vector sums[entry, k, row] starts."""
    _, classes, rows, _ = sums.shape
    return ((entry * classes + k) * rows + row) * SCALES


@helper
def _fade(fading: np.ndarray, age: int) -> Any:
    """For each time scale, the share of a sum that is left after so many micro-batches."""
    age = min(max(age, 0), DIGIT_VALUES**3 - 1)
    share = load(fading, (age & 255) * SCALES)
    if age >= DIGIT_VALUES:
        share *= load(fading, (DIGIT_VALUES + (age >> 8 & 255)) * SCALES)
        share *= load(fading, (2 * DIGIT_VALUES + (age >> 16)) * SCALES)
    return share


@helper
def _tokens(constants: Constants, examples: Examples, example: int) -> range:
    """Those of an example that have levels."""
    if not constants.by_category:
        return range(0, 0)
    bag = examples.bag[example]
    return range(examples.offsets[bag], examples.offsets[bag + 1])


@helper
def prefetch_categories(arrays: Arrays, examples: Examples, example: int) -> None:
    bag = examples.bag[example]
    for t in range(examples.offsets[bag], examples.offsets[bag + 1]):
        row = examples.rows[t]
        prefetch(arrays.category_ticks, row)
        prefetch(arrays.category_sums, _start(arrays.category_sums, row, 0, RESIDUAL))
        prefetch(arrays.category_sums, _start(arrays.category_sums, row, 0, EVIDENCE))


@helper
def read_levels(
    constants: Constants,
    arrays: Arrays,
    slot: int,
    examples: Examples,
    example: int,
    k: int,
    work: Work,
) -> None:
    """Put the levels of class k in `work.features`, after the experts."""
    sums = arrays.sums
    slow = work.slow[k]
    tick = examples.ticks[examples.event[example]]

    fade = _fade(constants.fading, tick - arrays.ticks[slot] - 1)
    evidence = fma(load(sums, _start(sums, slot, k, EVIDENCE)), fade, constants.shrink)
    overall = load(sums, _start(sums, slot, k, RESIDUAL)) * fade / evidence
    shrink = constants.shrink * slow**2 + 1e-200
    evidence = fma(load(sums, _start(sums, slot, k, RELATIVE_EVIDENCE)), fade, shrink)
    relative = load(sums, _start(sums, slot, k, RELATIVE_RESIDUAL)) * fade * slow / evidence

    category_sums = arrays.category_sums
    by_category = zeros(sums)
    for t in _tokens(constants, examples, example):
        row = examples.rows[t]
        fade = _fade(constants.fading, tick - arrays.category_ticks[row] - 1)
        evidence = load64(category_sums, _start(category_sums, row, k, EVIDENCE)) * fade
        residual = load64(category_sums, _start(category_sums, row, k, RESIDUAL)) * fade
        excess = (residual - overall * evidence) / (evidence + constants.category_shrink)
        by_category = fma(excess, examples.shares[t], by_category)

    first = k * FEATURES + EXPERTS
    store(work.features, first, overall)
    store(work.features, first + SCALES, relative)
    store(work.features, first + 2 * SCALES, by_category)
    intercept = 1.0
    if constants.loss == SQUARED:
        intercept = np.sqrt(arrays.tally[slot, BETA + MEAN_SQUARE])
    work.features[k, EXPERTS + INTERCEPT] = intercept


@helper
def track_residual(
    constants: Constants, arrays: Arrays, slot: int, examples: Examples, example: int, work: Work
) -> None:
    """Add the residual of `work.slow` to the key's sums, and to those of the example's categories.

    Sums stand as of their newest micro-batch. So either they fade up to the example's, by `kept`,
    or an older example fades up to theirs, by `added`.
    """
    residual = work.slope
    curvature = work.curvature
    slopes(constants.loss, work.slow, examples.target[example], residual, curvature)
    bound = constants.clip * np.sqrt(arrays.tally[slot, ALPHA + MEAN_SQUARE])
    if constants.loss == SQUARED and arrays.tally[slot, ALPHA + SEEN] >= FEWEST_SEEN and bound > 0:
        residual[0] = min(max(residual[0], -bound), bound)
    for k in range(len(residual)):
        residual[k] *= -examples.weight[example]
        curvature[k] *= examples.weight[example]

    tick = examples.ticks[examples.event[example]]
    age = tick - arrays.ticks[slot]
    kept = _fade(constants.fading, age)
    added = _fade(constants.fading, -age)
    arrays.ticks[slot] += max(age, 0)
    sums = arrays.sums
    for k in range(len(residual)):
        slow = work.slow[k]
        _add(sums, _start(sums, slot, k, RESIDUAL), kept, added * residual[k])
        _add(sums, _start(sums, slot, k, EVIDENCE), kept, added * curvature[k])
        _add(sums, _start(sums, slot, k, RELATIVE_RESIDUAL), kept, added * (residual[k] * slow))
        _add(sums, _start(sums, slot, k, RELATIVE_EVIDENCE), kept, added * (curvature[k] * slow**2))

    category_sums = arrays.category_sums
    for t in _tokens(constants, examples, example):
        row = examples.rows[t]
        share = np.float64(examples.shares[t])
        age = tick - arrays.category_ticks[row]
        kept = _fade(constants.fading, age)
        added = _fade(constants.fading, -age)
        arrays.category_ticks[row] += max(age, 0)
        for k in range(len(residual)):
            new_residual = added * (residual[k] * share)
            new_evidence = added * (curvature[k] * share * share)
            _add(category_sums, _start(category_sums, row, k, RESIDUAL), kept, new_residual)
            _add(category_sums, _start(category_sums, row, k, EVIDENCE), kept, new_evidence)


@helper
def _add(sums: np.ndarray, start: int, kept: Any, term: Any) -> None:
    store64(sums, start, fma(load64(sums, start), kept, term))
