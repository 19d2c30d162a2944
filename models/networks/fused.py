"""Predict, differentiate and update an F-MLP over a whole batch of micro-batches in one call."""

import functools
import threading
from typing import NamedTuple

import numpy as np

from fourier_beam.models.cycles.basis import Basis
from fourier_beam.models.features.batch import Batch, Steps
from fourier_beam.models.losses import POISSON, SQUARED
from fourier_beam.models.losses.fused import bounded_square, slopes, update_mean_square
from fourier_beam.models.networks.params import (
    ARRAYS,
    AVERAGING,
    LANES,
    RESIDUAL_WINDOW,
    SEEN,
    SQUARE,
    Params,
    padded,
)
from fourier_beam.models.runtime.jit import compiled, helper
from fourier_beam.models.runtime.simd import (
    CACHE_BYTES,
    fma,
    load,
    nearest,
    prefetch,
    sqrt,
    store,
    total,
    where_positive,
    zeros,
)
from fourier_beam.models.state import aligned

# The odd polynomial nearest to sin 2πx on [−½, ½], highest power first. It errs by under 1e-7.
_SINE = (-12.2688599, 41.2037436, -76.5796879, 81.5961388, -41.3414194, 6.28318279)
# Keeps fading sums of squares out of the denormal range, where some CPUs crawl.
TINY = 1e-24
_NO_AVERAGE = (np.zeros((0, 0), np.float32), np.zeros((0, 0), np.float32), np.zeros(0, np.int64))


class _Scratch(threading.local):
    """A thread's room for a gradient, and for each row's place in it. A step leaves both zero."""

    gradient, place = np.zeros(0, np.float32), np.zeros(0, np.int64)

    def of(self, numbers: int, rows: int) -> tuple[np.ndarray, np.ndarray]:
        if numbers > len(self.gradient):
            self.gradient = _floats(2 * numbers)
        if rows > len(self.place):
            self.place = np.zeros(2 * rows, np.int64)
        return self.gradient, self.place


_scratch = _Scratch()


def _floats(size: int) -> np.ndarray:
    return aligned(size, np.zeros((), np.float32))


class Sizes(NamedTuple):
    """Padded widths, and starts within a key's weights."""

    row: int
    first: int
    last: int
    wide: int
    terms: int
    head_terms: int
    outputs: int
    head: int
    level: int
    size: int
    top: int  # Where the last hidden layer starts among the units.


@functools.lru_cache(64)
def wave_table(basis: Basis) -> np.ndarray:
    """What `evaluate_basis` needs."""
    waves = np.zeros((len(basis.periods) + 3, padded(len(basis))), np.float32)
    waves[:, : len(basis)] = np.vstack([*basis.terms(), basis.sharpness()])
    return waves


def run_kernel(network: Params, examples: Batch) -> np.ndarray:
    shape, rule = network.shape, network.rule
    starts, terms = shape.starts(), padded(len(shape.basis))
    # The units are the first layer with the wide sums, then each later layer.
    units = np.cumsum([0, shape.row, *map(padded, shape.hidden[1:])])
    layers = [
        (starts[1 + i], units[i], shape.hidden[i], units[i + 1], padded(shape.hidden[i + 1]))
        for i in range(len(shape.hidden) - 1)
    ]
    sizes = Sizes(
        shape.row,
        shape.first,
        shape.blocks()["head"][-1],
        padded(shape.wide_terms),
        terms,
        shape.head_terms,
        shape.outputs,
        starts[-3],
        starts[-2],
        starts[-1],
        int(units[-2]),
    )
    rows, small = len(network["rows"]), (terms, shape.outputs * sizes.last, units[-1], units[-1])
    touched = min(rows, len(examples.rows))
    return _run(
        sizes,
        np.array(layers, np.int64).reshape(-1, 5),
        wave_table(shape.basis),
        shape.loss,
        shape.limit,
        np.array(shape.quantiles, float),
        (rule.adaptive, float(rule.prior), 1.0 - rule.forget, float(rule.clip)),
        (network.rates, network.row_rates, rule.paces(examples)),
        tuple(network[name] for name in ARRAYS),
        tuple(network[name] for name in AVERAGING) if rule.average else _NO_AVERAGE,
        (examples.steps, examples.event, examples.inputs, examples.target, examples.weight),
        (examples.phase, examples.offsets, examples.rows, examples.shares),
        (*_scratch.of(sizes.size + touched * sizes.row, rows), np.empty(touched, np.int64)),
        tuple(map(_floats, small)),
    )


@helper
def evaluate_basis(waves: np.ndarray, phase: np.ndarray, event: int, basis: np.ndarray) -> None:
    periods, terms = len(waves) - 3, len(basis)
    for k in range(0, terms, LANES):
        x = load(waves, periods * terms + k)
        for period in range(periods):
            x = fma(load(waves, period * terms + k), phase[event, period], x)
        x -= nearest(x)
        square = x * x
        y = fma(fma(fma(square, _SINE[0], _SINE[1]), square, _SINE[2]), square, _SINE[3])
        y = fma(fma(y, square, _SINE[4]), square, _SINE[5])
        store(basis, k, y * x * load(waves, (periods + 1) * terms + k))
    if waves[periods + 2, 1] > 0:
        for k in range(terms):
            size, sharpness = waves[periods + 1, k], waves[periods + 2, k]
            if sharpness > 0:
                basis[k] = size * np.exp(max(sharpness * (basis[k] / size - 1), -30.0))


@helper
def _forward(
    n: Sizes,
    layers: np.ndarray,
    weights: np.ndarray,
    base: int,
    table: np.ndarray,
    inputs: np.ndarray,
    example: int,
    tokens: tuple[np.ndarray, np.ndarray, int, int],
    units: np.ndarray,
) -> None:
    rows, shares, start, end = tokens
    # Two vectors at a time, since each sum waits for the one before. An odd last one is done twice.
    for j in range(0, n.row, 2 * LANES):
        k, sums, more = min(j + LANES, n.row - LANES), zeros(units), zeros(units)
        for i in range(inputs.shape[1]):
            at, value = base + i * n.row, inputs[example, i]
            sums = fma(load(weights, at + j), value, sums)
            more = fma(load(weights, at + k), value, more)
        for t in range(np.uint64(start), np.uint64(end)):
            at = rows[t] * n.row
            sums = fma(load(table, at + j), shares[t], sums)
            more = fma(load(table, at + k), shares[t], more)
        store(units, j, where_positive(sums, sums) if j < n.first else sums)
        store(units, k, where_positive(more, more) if k < n.first else more)
    for d in range(len(layers)):
        at, source, count, width = base + layers[d, 0], layers[d, 1], layers[d, 2], layers[d, 4]
        for j in range(0, width, LANES):
            sums = load(weights, at + j)
            for i in range(count):
                sums = fma(load(weights, at + (1 + i) * width + j), units[source + i], sums)
            store(units, layers[d, 3] + j, where_positive(sums, sums))


@helper
def _output(
    n: Sizes,
    weights: np.ndarray,
    base: int,
    c: int,
    basis: np.ndarray,
    units: np.ndarray,
    heads: np.ndarray,
) -> float:
    """Also leaves Σ_k basis_k × head_k in `heads`: the output's slope in the last hidden layer."""
    result = zeros(units)
    for k in range(0, n.terms, LANES):
        result = fma(load(weights, base + n.level + c * n.terms + k), load(basis, k), result)
    for k in range(0, n.wide, LANES):
        result = fma(load(units, n.first + c * n.wide + k), load(basis, k), result)
    for j in range(0, n.last, LANES):
        at = base + n.head + c * n.head_terms * n.last + j
        cosines, sines = load(weights, at) * basis[0], zeros(units)
        for k in range(1, n.head_terms, 2):
            cosines = fma(load(weights, at + k * n.last), basis[k], cosines)
            sines = fma(load(weights, at + (k + 1) * n.last), basis[k + 1], sines)
        store(heads, c * n.last + j, cosines + sines)
        result = fma(cosines + sines, load(units, n.top + j), result)
    return total(result)


@helper
def _add(target: np.ndarray, at: int, factor: float, source: np.ndarray, span: range) -> None:
    """target[at:] += factor × source[span]"""
    for j in range(span.start, span.stop, LANES):
        here = at + j - span.start
        store(target, here, fma(load(source, j), factor, load(target, here)))


@helper
def _backward(
    n: Sizes,
    layers: np.ndarray,
    weights: np.ndarray,
    base: int,
    slope: np.ndarray,
    forward: tuple[np.ndarray, np.ndarray, np.ndarray],
    deltas: np.ndarray,
    gradient: np.ndarray,
) -> None:
    """Add to the gradient down to the first layer, and leave that layer's slopes in `deltas`."""
    basis, units, heads = forward
    for c in range(n.outputs):
        _add(gradient, n.level + c * n.terms, slope[c], basis, range(n.terms))
        for k in range(0, n.wide, LANES):
            store(deltas, n.first + c * n.wide + k, load(basis, k) * slope[c])
    for j in range(0, n.last, LANES):
        hidden, delta = load(units, n.top + j), zeros(units)
        for c in range(n.outputs):
            delta = fma(load(heads, c * n.last + j), slope[c], delta)
            at, scaled = n.head + c * n.head_terms * n.last + j, hidden * slope[c]
            for k in range(n.head_terms):
                store(gradient, at, fma(scaled, basis[k], load(gradient, at)))
                at += n.last
        store(deltas, n.top + j, where_positive(hidden, delta))
    for d in range(len(layers) - 1, -1, -1):
        at, source, target, width = layers[d, 0], layers[d, 1], layers[d, 3], layers[d, 4]
        _add(gradient, at, 1.0, deltas, range(target, target + width))
        for i in range(layers[d, 2]):
            at, back = at + width, zeros(units)
            if units[source + i] > 0:
                _add(gradient, at, units[source + i], deltas, range(target, target + width))
                for j in range(0, width, LANES):
                    back = fma(load(weights, base + at + j), load(deltas, target + j), back)
            deltas[source + i] = total(back)


@helper
def _spread(
    n: Sizes,
    deltas: np.ndarray,
    inputs: np.ndarray,
    example: int,
    tokens: tuple[np.ndarray, np.ndarray, int, int],
    place: np.ndarray,
    gradient: np.ndarray,
) -> None:
    """Add the first layer's slopes to the gradient of its inputs, and of the example's rows."""
    rows, shares, start, end = tokens
    for j in range(0, n.row, 2 * LANES):
        k = min(j + LANES, n.row - LANES)
        one, other = load(deltas, j), load(deltas, k)
        for i in range(inputs.shape[1]):
            _add_pair(gradient, i * n.row + j, i * n.row + k, one, other, inputs[example, i])
        for t in range(np.uint64(start), np.uint64(end)):
            at = place[np.uint64(rows[t])]
            _add_pair(gradient, at + j, at + k, one, other, shares[t])


@helper
def _add_pair(
    target: np.ndarray, j: int, k: int, one: np.ndarray, other: np.ndarray, factor: float
) -> None:
    """Both are read first, so j may equal k."""
    one, other = fma(one, factor, load(target, j)), fma(other, factor, load(target, k))
    store(target, j, one)
    store(target, k, other)


@helper
def _fetch(array: np.ndarray, at: int, size: int) -> None:
    for j in range(at, at + size, LANES):
        prefetch(array, j)


@helper
def is_finite(gradient: np.ndarray, size: int) -> bool:
    """Of the squares, which the optimiser is about to add up."""
    even = odd = zeros(gradient)
    for j in range(0, size, LANES):
        part = load(gradient, j)
        even, odd = odd, fma(part, part, even)
    return np.isfinite(total(even + odd))


@helper
def _update(
    weights: np.ndarray,
    squares: np.ndarray,
    at: int,
    gradient: np.ndarray,
    start: int,
    rates: np.ndarray,
    rule: tuple[bool, float, float, float],
    lag: np.ndarray,
    counts: tuple[int, int, float],
) -> None:
    """Take the step, and clear the gradient. `counts`: its events, its number, and its pace."""
    adaptive, prior, memory, _ = rule
    count, number, pace = counts
    for j in range(0, len(rates), LANES):
        step = load(gradient, start + j)
        if adaptive:
            summed = fma(load(squares, at + j), memory, fma(step, step, TINY))
            store(squares, at + j, summed)
            step = step / sqrt(summed + prior)
        else:
            step = step / count
        step = step * (load(rates, j) * pace)
        store(weights, at + j, load(weights, at + j) - step)
        if number:
            store(lag, at + j, load(lag, at + j) - step * number)
        store(gradient, start + j, zeros(gradient))


@helper
def _average(weights: np.ndarray, lag: np.ndarray, at: int, count: int, mean: np.ndarray) -> None:
    """Row `at` of the mean of the iterates."""
    for j in range(at * weights.shape[1], (at + 1) * weights.shape[1], LANES):
        store(mean, j, load(weights, j) - load(lag, j) / (count + 1))


@compiled
def _run(
    n: Sizes,
    layers: np.ndarray,
    waves: np.ndarray,
    loss: int,
    limit: float,
    quantiles: np.ndarray,
    rule: tuple[bool, float, float, float],
    step_sizes: tuple[np.ndarray, ...],
    state: tuple[np.ndarray, ...],
    averaging: tuple[np.ndarray, ...],
    examples: tuple[Steps, np.ndarray, np.ndarray, np.ndarray, np.ndarray],
    events: tuple[np.ndarray, ...],
    scratch: tuple[np.ndarray, ...],
    vectors: tuple[np.ndarray, ...],
) -> np.ndarray:
    rates, row_rates, paces = step_sizes
    lag, table_lag, counts = averaging
    mean, table_mean = np.empty_like(lag), np.empty_like(table_lag)
    weights, squares, table, table_squares, stats, skipped = state
    steps, event, inputs, target, weight = examples
    phase, offsets, rows, shares = events
    result = np.empty((len(event), n.outputs))
    robust = rule[0] and loss in (SQUARED, POISSON)

    basis, heads, units, deltas = vectors
    outputs, slope, curvature = np.zeros(n.outputs), np.zeros(n.outputs), np.zeros(n.outputs)
    # The gradient of the weights, then that of each row that the step touches.
    gradient, place, touched = scratch
    evaluated, far = -1, table.nbytes > CACHE_BYTES

    for step in range(len(steps.slot)):
        slot, learn = steps.slot[step], steps.is_update[step]
        start, end = steps.start[step], steps.end[step]
        base, used, residuals = slot * n.size, 0, 0.0
        clip = rule[3] * np.sqrt(stats[slot, SQUARE])
        own, own_table = weights, table
        if len(counts) and not learn:
            own, own_table = mean, table_mean
            _average(weights, lag, slot, counts[slot], mean)
            for example in range(start, end):
                for t in range(offsets[event[example]], offsets[event[example] + 1]):
                    _average(table, table_lag, rows[t], counts[slot], table_mean)
        for example in range(start, end):
            e = event[example]
            stale = evaluated < 0
            for period in range(len(waves) - 3):
                stale |= phase[e, period] != phase[evaluated, period]
            if stale:
                evaluate_basis(waves, phase, e, basis)
                evaluated = e
            if far and example + 1 < end:
                soon = event[example + 1]
                for t in range(np.uint64(offsets[soon]), np.uint64(offsets[soon + 1])):
                    _fetch(own_table, rows[t] * n.row, n.row)
                    if learn:
                        prefetch(place, rows[t])
            for t in range(np.uint64(offsets[e]), np.uint64(offsets[e + 1] if learn else 0)):
                row = np.uint64(rows[t])
                if place[row] == 0:
                    place[row], touched[used] = n.size + used * n.row, row
                    used += 1
                if far:
                    _fetch(gradient, place[row], n.row)
            tokens = (rows, shares, offsets[e], offsets[e + 1])
            _forward(n, layers, own, base, own_table, inputs, example, tokens, units)
            for c in range(n.outputs):
                outputs[c] = value = _output(n, own, base, c, basis, units, heads)
                result[example, c] = 0.0 if np.isnan(value) else min(max(value, -limit), limit)
            if not learn:
                continue

            slopes(loss, outputs, target[example], slope, curvature)
            for c in range(len(quantiles)):
                slope[c] = (target[example] < outputs[c]) - quantiles[c]
            if robust and np.isfinite(slope[0]):
                residuals += bounded_square(slope[0] ** 2, stats[slot, SQUARE], stats[slot, SEEN])
                slope[0] = min(max(slope[0], -clip), clip)
            for c in range(n.outputs):
                slope[c] *= weight[example]
            _backward(n, layers, weights, base, slope, (basis, units, heads), deltas, gradient)
            _spread(n, deltas, inputs, example, tokens, place, gradient)
        if not learn:
            continue

        if is_finite(gradient, n.size + used * n.row):
            if len(counts):
                counts[slot] += 1
            this = (end - start, counts[slot] if len(counts) else 0, paces[step])
            _update(weights, squares, base, gradient, 0, rates, rule, lag, this)
            for i in range(used):
                if far and i + 8 < used:
                    _fetch(table, touched[i + 8] * n.row, n.row)
                    _fetch(table_squares, touched[i + 8] * n.row, n.row)
                at, source = touched[i] * n.row, n.size + i * n.row
                _update(
                    table, table_squares, at, gradient, source, row_rates, rule, table_lag, this
                )
            if robust:
                update_mean_square(stats, slot, SQUARE, residuals, end - start, RESIDUAL_WINDOW)
        else:
            gradient[: n.size + used * n.row] = 0
            skipped[slot] += 1
        for i in range(used):
            place[touched[i]] = 0
    return result
