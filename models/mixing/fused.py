"""The mixer of `params` over a whole batch. A vector holds all experts, or all scales."""

import functools
from typing import Any

import numpy as np

from fourier_beam.models.features.batch import UNFINISHED, Batch, Steps
from fourier_beam.models.losses import POISSON, SQUARED
from fourier_beam.models.losses.fused import bounded_square, slopes, update_mean_square
from fourier_beam.models.mixing import params
from fourier_beam.models.mixing.params import (
    ALPHA,
    BETA,
    EXPERTS,
    SCALES,
    SEEN,
    SQUARE,
    MixerParams,
)
from fourier_beam.models.runtime.jit import compiled, helper
from fourier_beam.models.runtime.simd import (
    CACHE_BYTES,
    fma,
    load,
    load64,
    prefetch,
    store,
    store64,
    total,
    zeros,
)

# Fading over an age of up to three base-256 digits is the product of an entry for each digit.
_FADING = np.exp(
    -np.multiply.outer(256.0 ** np.arange(3), np.arange(256))[..., None] / params.TIME_SCALES
)
_FADING[_FADING < 1e-40] = 0
_SAVED_LEVELS = params.READY + 1


def fixed_arguments(mixer: MixerParams) -> tuple[Any, ...]:
    """The first of `run_steps`, which never change."""
    priors, lanes = mixer.priors, np.arange(EXPERTS)
    return (
        mixer.loss,
        np.array([lanes < mixer.experts, (lanes < mixer.leading) / mixer.leading]),
        mixer.precisions(),
        (priors.shrink, priors.category_shrink, 1 - priors.forget, priors.clip, priors.window),
        _FADING,
    )


def run_kernel(
    mixer: MixerParams,
    fixed: tuple[Any, ...],
    examples: Batch,
    experts: np.ndarray,
    saved: np.ndarray,
) -> np.ndarray:
    result, step_sums = np.zeros(experts.shape[1:]), np.zeros(mixer["tally"].shape[1])
    run = functools.partial(
        run_steps,
        *fixed,
        tuple(mixer[part] for part in params.ARRAYS),
        (examples.event, examples.bags(), examples.target, examples.weight),
        (examples.batch_index, examples.offsets, examples.rows, examples.shares),
        experts,
        saved,
    )
    for steps in examples.slices():
        run(steps, step_sums, result)
    return result


@helper
def _fade(fading: np.ndarray, age: int) -> np.ndarray:
    age = min(max(age, 0), 2**24 - 1)
    factor = load(fading, (age & 255) * SCALES)
    if age > 255:
        factor *= load(fading, (256 + (age >> 8 & 255)) * SCALES)
        factor *= load(fading, (512 + (age >> 16)) * SCALES)
    return factor


@helper
def _apply(regression: np.ndarray, unit: int, features: np.ndarray, at: int) -> float:
    """coefficients · features[at:], for the regression of one key and output."""
    size = regression.shape[3]
    start, sums = (unit * (size + 2) + size + 1) * size, zeros(features)
    for j in range(0, size, SCALES):
        sums = fma(load(regression, start + j), load(features, at + j), sums)
    return total(sums)


@helper
def _accumulate(
    regression: np.ndarray, unit: int, features: np.ndarray, c: int, curvature: float, pull: float
) -> None:
    """Only blocks on or below the diagonal are kept."""
    size = regression.shape[3]
    start = unit * (size + 2) * size
    for j in range(0, size, SCALES):
        block = load(features, c * features.shape[1] + j)
        scaled = block * curvature
        for i in range(j, size):
            here = start + i * size + j
            store(regression, here, fma(scaled, features[c, i], load(regression, here)))
        here = start + size * size + j
        store(regression, here, fma(block, pull, load(regression, here)))


@helper
def _solve(
    regression: np.ndarray,
    slot: int,
    precision: np.ndarray,
    strength: float,
    memory: float,
    work: np.ndarray,
) -> None:
    """Forget a little, then solve by Cholesky's method. A failure keeps the old coefficients."""
    size, stride = regression.shape[3], work.shape[1]
    for c in range(regression.shape[1]):
        start = (slot * regression.shape[1] + c) * (size + 2) * size
        for j in range(start, start + (size + 1) * size, SCALES):
            store(regression, j, load(regression, j) * memory)
        # work[j] is column j of the factor; its entry `size` is that of the right-hand side.
        for j in range(size):
            for i in range(j, size + 1):
                work[j, i] = regression[slot, c, i, j]
            work[j, j] = work[j, j] * (1 + params.JITTER) + precision[j] * strength
            for i in range(j - j % SCALES, size + 1, SCALES):
                column = load(work, j * stride + i)
                for k in range(j):
                    column = fma(load(work, k * stride + i), -work[k, j], column)
                store(work, j * stride + i, column)
            scale = 1 / np.sqrt(work[j, j])
            for i in range(j - j % SCALES, size + 1, SCALES):
                store(work, j * stride + i, load(work, j * stride + i) * scale)
            for i in range(j - j % SCALES, j):
                work[j, i] = 0
        finite = True
        for j in range(size - 1, -1, -1):
            value = work[j, size]
            for i in range(j + 1, size):
                value -= work[j, i] * work[size, i]
            work[size, j] = value / work[j, j]
            finite &= np.isfinite(work[size, j])
        for j in range(size if finite else 0):
            regression[slot, c, size + 1, j] = work[size, j]


@helper
def _learn(
    regression: np.ndarray,
    slot: int,
    loss: int,
    label: tuple[float, float, float],
    stats: np.ndarray,
    first: int,
    step: np.ndarray,
    scratch: tuple[np.ndarray, ...],
) -> None:
    """Add one event's quadratic to a regression, and its residual to the step's sums."""
    target, weight, clip = label
    mean_square, seen = stats[slot, first + SQUARE], stats[slot, first + SEEN]
    step[first + SEEN] += 1
    features, origins, outputs, slope, curvature = scratch
    channels, width = features.shape
    for c in range(channels):
        outputs[c] = origins[c] + _apply(regression, slot * channels + c, features, c * width)
    slopes(loss, outputs, target, slope, curvature)
    if loss in (SQUARED, POISSON):
        square = slope[0] * slope[0] / curvature[0] if curvature[0] > 0 else 0.0
        dispersion = max(mean_square, 1.0) if loss == POISSON else mean_square
        step[first + SQUARE] += bounded_square(square, mean_square, seen)
        if seen < 8 or not dispersion > 0:
            return
        weight /= dispersion
        if square > clip * clip * dispersion:
            weight *= clip * np.sqrt(dispersion / square)
    for c in range(channels):
        pull = weight * (curvature[c] * (outputs[c] - origins[c]) - slope[c])
        if np.isfinite(pull):
            unit = slot * channels + c
            _accumulate(regression, unit, features, c, weight * curvature[c], pull)
    if np.isfinite(weight * slope[0]):
        step[first + params.RUN] += weight * slope[0]
        step[first + params.INDEPENDENT] += (weight * slope[0]) ** 2


@helper
def _close_step(stats: np.ndarray, slot: int, first: int, step: np.ndarray, window: float) -> float:
    """Move the step's sums into the stats. Returns the dependence between events, at least 1."""
    squares, count = step[first + SQUARE], int(step[first + SEEN])
    update_mean_square(stats, slot, first + SQUARE, squares, count, window)
    run = params.RUN_MEMORY * stats[slot, first + params.RUN] + step[first + params.RUN]
    found = params.DEPENDENCE_MEMORY * stats[slot, first + params.RUN_SQUARE] + run * run * (
        1 - params.RUN_MEMORY**2
    )
    expected = (
        params.DEPENDENCE_MEMORY * stats[slot, first + params.INDEPENDENT]
        + step[first + params.INDEPENDENT]
    )
    stats[slot, first + params.RUN], stats[slot, first + params.RUN_SQUARE] = run, found
    stats[slot, first + params.INDEPENDENT] = expected
    for column in range(first, first + 5):
        step[column] = 0
    return found / expected if found > expected > 0 else 1.0


@helper
def _track(
    sums: np.ndarray, at: int, old: np.ndarray, new: np.ndarray, residual: float, curvature: float
) -> None:
    store64(sums, at, fma(load64(sums, at), old, new * residual))
    store64(sums, at + SCALES, fma(load64(sums, at + SCALES), old, new * curvature))


@compiled
def run_steps(
    loss: int,
    masks: np.ndarray,
    precisions: tuple[np.ndarray, np.ndarray],
    priors: tuple[float, ...],
    fading: np.ndarray,
    state: tuple[np.ndarray, ...],
    examples: tuple[np.ndarray, ...],
    events: tuple[np.ndarray, ...],
    experts: np.ndarray,
    saved: np.ndarray,
    steps: Steps,
    step_sums: np.ndarray,
    result: np.ndarray,
) -> None:
    shrink, category_shrink, memory, clip, window = priors
    alpha, beta, stats, sums, updated_at, row_sums, row_updated_at = state
    event, bags, target, weight = examples
    batch_index, offsets, rows, shares = events
    channels, note, width = saved.shape[1], saved.shape[2], EXPERTS + params.LEVELS
    tracks = beta.shape[1] > 0
    present, leading = load(masks, 0), load(masks, EXPERTS)
    current, slow = np.zeros(EXPERTS), np.zeros(channels)
    features, origins = np.zeros((channels, width)), np.zeros(channels)
    slope, curvature = np.zeros(channels), np.zeros(channels)
    scratch = (features, origins, np.zeros(channels), slope, curvature)

    work = np.zeros((width + 1, width + SCALES))

    for step in range(len(steps.slot)):
        slot, learn = steps.slot[step], steps.is_update[step]
        for example in range(steps.start[step], steps.end[step]):
            e, bag = event[example], bags[example]
            if tracks and row_sums.nbytes > CACHE_BYTES and example + 1 < steps.end[step]:
                for t in range(offsets[bags[example + 1]], offsets[bags[example + 1] + 1]):
                    prefetch(row_updated_at, rows[t])
                    prefetch(row_sums, rows[t] * channels * 2 * SCALES)
                    prefetch(row_sums, (rows[t] * channels * 2 + 1) * SCALES)
            for c in range(channels if tracks or not learn else 0):
                for expert in range(len(experts)):
                    current[expert] = experts[expert, example, c]
                outputs = load(current, 0)
                mean = total(outputs * leading)
                store(features, 0, (outputs - mean) * present)
                result[example, c] = slow[c] = mean + _apply(
                    alpha, slot * channels + c, features, 0
                )
                if learn:
                    continue
                at = (e * channels + c) * note
                store64(saved, at, outputs)
                saved[e, c, params.SLOW], saved[e, c, params.READY] = (
                    slow[c],
                    stats[slot, params.UPDATES] > 0,
                )
                if not tracks:
                    continue

                own = (slot * channels + c) * 4 * SCALES
                fade = _fade(fading, batch_index[e] - updated_at[slot] - 1)
                level = load(sums, own) * fade / fma(load(sums, own + SCALES), fade, shrink)
                evidence = fma(load(sums, own + 3 * SCALES), fade, shrink * slow[c] ** 2 + 1e-200)
                relative = load(sums, own + 2 * SCALES) * fade * slow[c] / evidence
                pooled = zeros(sums)
                for t in range(offsets[bag], offsets[bag + 1]):
                    own = (rows[t] * channels + c) * 2 * SCALES
                    fade = _fade(fading, batch_index[e] - row_updated_at[rows[t]] - 1)
                    evidence = load64(row_sums, own + SCALES) * fade
                    excess = load64(row_sums, own) * fade - level * evidence
                    pooled = fma(excess / (evidence + category_shrink), shares[t], pooled)
                store(features, 0, (outputs - slow[c]) * present)
                for kind, vector in enumerate((level, relative, pooled)):
                    store64(saved, at + _SAVED_LEVELS + kind * SCALES, vector)
                    store(features, EXPERTS + kind * SCALES, vector)
                unit = np.sqrt(stats[slot, BETA + SQUARE]) if loss == SQUARED else 1.0
                saved[e, c, _SAVED_LEVELS + params.INTERCEPT] = features[
                    0, EXPERTS + params.INTERCEPT
                ] = unit
                result[example, c] += _apply(beta, slot * channels + c, features, 0)
            if not learn:
                continue

            if saved[e, 0, params.READY]:
                label = (target[example], weight[example], clip)
                for c in range(channels):
                    outputs = load64(saved, (e * channels + c) * note)
                    origins[c] = total(outputs * leading)
                    store(features, c * width, (outputs - origins[c]) * present)
                _learn(alpha, slot, loss, label, stats, ALPHA, step_sums, scratch)
                if tracks:
                    for c in range(channels):
                        at, origins[c] = (e * channels + c) * note, saved[e, c, params.SLOW]
                        store(features, c * width, (load64(saved, at) - origins[c]) * present)
                        for j in range(0, params.LEVELS, SCALES):
                            vector = load64(saved, at + _SAVED_LEVELS + j)
                            store(features, c * width + EXPERTS + j, vector)
                    _learn(beta, slot, loss, label, stats, BETA, step_sums, scratch)
            if not tracks:
                continue

            slopes(loss, slow, target[example], slope, curvature)
            bound = clip * np.sqrt(stats[slot, ALPHA + SQUARE])
            if loss == SQUARED and stats[slot, ALPHA + SEEN] >= 8 and bound > 0:
                slope[0] = min(max(slope[0], -bound), bound)
            old, new = (
                _fade(fading, batch_index[e] - updated_at[slot]),
                _fade(fading, updated_at[slot] - batch_index[e]),
            )
            updated_at[slot] = max(updated_at[slot], batch_index[e])
            for c in range(channels):
                slope[c] *= -weight[example]
                curvature[c] *= weight[example]
                own = (slot * channels + c) * 4 * SCALES
                _track(sums, own, old, new, slope[c], curvature[c])
                own += 2 * SCALES
                _track(sums, own, old, new, slope[c] * slow[c], curvature[c] * slow[c] ** 2)
            for t in range(offsets[bag], offsets[bag + 1]):
                age, share = batch_index[e] - row_updated_at[rows[t]], np.float64(shares[t])
                old, new = _fade(fading, age), _fade(fading, -age)
                row_updated_at[rows[t]] += max(age, 0)
                for c in range(channels):
                    own = (rows[t] * channels + c) * 2 * SCALES
                    _track(row_sums, own, old, new, slope[c] * share, curvature[c] * share * share)
        if not learn or learn == UNFINISHED:
            continue
        alpha_dependence = _close_step(stats, slot, ALPHA, step_sums, window)
        beta_dependence = _close_step(stats, slot, BETA, step_sums, window)
        stats[slot, params.UPDATES] += 1
        stats[slot, params.STALE] += 1
        if (
            stats[slot, params.UPDATES] < params.SOLVE_FIRST
            or stats[slot, params.STALE] >= params.SOLVE_EVERY
        ):
            kept = memory ** stats[slot, params.STALE]
            _solve(alpha, slot, precisions[0], alpha_dependence, kept, work)
            _solve(beta, slot, precisions[1], beta_dependence, kept, work)
            stats[slot, params.STALE] = 0
