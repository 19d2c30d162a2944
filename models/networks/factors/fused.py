"""Predict, differentiate and update the shared F-MLP over many micro-batches in one call."""

import threading
from typing import Any, NamedTuple

import numpy as np

from fourier_beam.models.features.batch import Steps
from fourier_beam.models.features.table import FACTORS, Piece
from fourier_beam.models.losses import POISSON, SQUARED
from fourier_beam.models.losses.fused import bounded_square, slopes, update_mean_square
from fourier_beam.models.networks.factors import blocks
from fourier_beam.models.networks.factors.blocks import BLOCK, END
from fourier_beam.models.networks.factors.params import BIASES, FactorParams
from fourier_beam.models.networks.fused import TINY, evaluate_basis, is_finite, wave_table
from fourier_beam.models.networks.params import LANES, RESIDUAL_WINDOW
from fourier_beam.models.runtime.jit import compiled, helper
from fourier_beam.models.runtime.simd import (
    fma,
    load,
    load64,
    prefetch,
    rough_inverse_sqrt,
    sqrt,
    store,
    store64,
    total,
    zeros,
)
from fourier_beam.models.state import aligned

ARRAYS = ("weights", "weights_squares", "tally", "skipped", "biases", "factors", "factors_squares")
TRAINS, CLIP, BIAS_RATE = range(3)  # The rows of `FactorParams.rules`.


class Sizes(NamedTuple):
    """As in `Layout`."""

    counts: int
    x: int
    e: int
    m: int
    top: int
    units: int
    size: int
    classes: int
    gates: int


class Rule(NamedTuple):
    loss: int
    limit: float
    memory: float
    count_scale: float
    factor_rate: float
    factor_prior: float
    factor_decay: float
    bias_prior: float
    least_gate: float


class _Scratch(threading.local):
    """A thread's note of where each entry's gradient is. A step leaves it zero."""

    place = np.zeros(0, np.int32)

    def of(self, entries: int) -> np.ndarray:
        if entries > len(self.place):
            self.place = np.zeros(2 * entries, np.int32)
        return self.place


_scratch = _Scratch()


def fixed_arguments(network: FactorParams) -> tuple[Any, ...]:
    """The first of `run_steps`, which never change."""
    layout, trunk = network.layout, network.trunk
    numbers = {name: float(getattr(trunk, name)) for name in Rule._fields[3:]}
    return (
        Sizes(*(getattr(layout, name) for name in Sizes._fields)),
        Rule(network.loss, network.limit, 1 - trunk.forget, **numbers),
        (
            np.array(layout.layers),
            layout.sources,
            np.array(layout.outputs),
            wave_table(network.basis),
        ),
        (network.rates, network.priors, network.rules),
    )


def run_kernel(
    network: FactorParams, fixed: tuple[Any, ...], piece: Piece, prior: np.ndarray
) -> np.ndarray:
    layout, trunk, examples = network.layout, network.trunk, piece.examples
    steps, outputs = examples.steps.cut(trunk.step)[0], len(layout.outputs)
    tokens = examples.offsets[steps.end] - examples.offsets[steps.start]
    touched = int((tokens * steps.is_update).max()) + 1
    waves = wave_table(network.basis)
    sizes = (waves.shape[1], layout.units, layout.units, outputs * layout.top)
    return run_steps(
        *fixed,
        tuple(network[name] for name in ARRAYS),
        steps,
        (examples.event, examples.inputs, piece.counts, examples.target, examples.weight, prior),
        (
            examples.phase,
            examples.offsets,
            piece.entries,
            piece.columns,
            examples.rows,
            examples.shares,
        ),
        tuple(
            aligned(size, np.zeros((), np.float32))
            for size in (*(BLOCK * n for n in sizes), layout.size)
        ),
        (
            _scratch.of(len(network["biases"])),
            np.empty((touched, 2), np.int64),
            aligned(touched, np.zeros(FACTORS, np.float32)),
            np.zeros((touched, network.rules.shape[1])),
        ),
    )


@helper
def _add(target: np.ndarray, at: int, vector: np.ndarray, factor: float) -> None:
    store(target, at, fma(vector, factor, load(target, at)))


@helper
def _inverse_sqrt(vector: np.ndarray) -> np.ndarray:
    """Within 5e-6, in a quarter of the time of a root and a division."""
    estimate, half = rough_inverse_sqrt(vector), vector * -0.5
    estimate = estimate * fma(half * estimate, estimate, 1.5)
    return estimate * fma(half * estimate, estimate, 1.5)


@helper
def _update_table(
    rule: Rule,
    rules: np.ndarray,
    table: tuple[np.ndarray, np.ndarray, np.ndarray],
    sparse: tuple[np.ndarray, ...],
    used: int,
) -> None:
    biases, factors, squares = table
    _, touched, factor_gradient, bias_gradient = sparse
    memory, width = np.float32(rule.memory), rules.shape[1]
    for i in range(1, used + 1):
        entry, row = touched[i, 0], touched[i, 1]
        prefetch(squares, touched[min(i + 8, used), 1])
        for o in range(0, width if entry else 0, BIASES):
            step, at = load(bias_gradient, i * width + o), entry * 2 * width + o
            summed = fma(load64(biases, at + width), memory, step * step)
            store64(biases, at + width, summed)
            step = step * load64(rules, BIAS_RATE * width + o) / sqrt(summed + rule.bias_prior)
            store64(biases, at, load64(biases, at) - step)
        if row:
            steps = load(factor_gradient, i * FACTORS)
            squares[row] = squares[row] * memory + total(steps * steps) / FACTORS
            rate = rule.factor_rate / np.sqrt(squares[row] + rule.factor_prior)
            _add(factors, row * FACTORS, steps, -rate)


@helper
def _evaluate(waves: np.ndarray, phase: np.ndarray, event: int, bases: np.ndarray, at: int) -> None:
    evaluate_basis(waves, phase, event, bases[at])


@compiled
def run_steps(
    n: Sizes,
    rule: Rule,
    shape: tuple[np.ndarray, ...],
    step_sizes: tuple[np.ndarray, ...],
    state: tuple[np.ndarray, ...],
    steps: Steps,
    examples: tuple[np.ndarray, ...],
    events: tuple[np.ndarray, ...],
    vectors: tuple[np.ndarray, ...],
    sparse: tuple[np.ndarray, ...],
) -> np.ndarray:
    layers, sources, outputs, waves = shape
    rates, priors, rules = step_sizes
    weights, squares, stats, skipped, biases, factors, factor_squares = state
    event, inputs, counts, target, weight, prior = examples
    phase, offsets, entries, columns, rows, shares = events
    basis, z, deltas, coefficients, gradient = vectors
    # The gradients of the categories that a step touches, from place 1 on.
    place, touched, factor_gradient, bias_gradient = sparse
    heads, robust, evaluated = len(outputs) // n.classes, rule.loss in (SQUARED, POISSON), -1
    result = np.empty((heads, len(event), n.classes))
    values, slope, curvature = np.zeros(n.classes), np.zeros(n.classes), np.zeros(n.classes)
    width, units = rules.shape[1], (0, n.units, 2 * n.units, 3 * n.units)
    pooled, pulls = np.zeros((BLOCK, width)), np.zeros(BLOCK * width, np.float32)
    # The last few evaluations of the basis, and which of them each example of a block has.
    bases, newest, chosen = basis.reshape(BLOCK, -1), 0, np.zeros(BLOCK, np.int64)
    residuals, scale = np.zeros(heads), np.float32(rule.count_scale)

    for step in range(len(steps.slot)):
        slot, learn = steps.slot[step], steps.is_update[step]
        start, end = steps.start[step], steps.end[step]
        base, used = slot * n.size, 0
        for block in range(start, end, BLOCK):
            size = min(BLOCK, end - block)
            for b in range(size):
                example, at = block + b, b * n.units
                e, stale = event[example], evaluated < 0
                for period in range(len(waves) - 3):
                    stale |= phase[e, period] != phase[evaluated, period]
                if stale:
                    evaluated, newest = e, (newest + 1) % BLOCK
                    _evaluate(waves, phase, e, bases, newest)
                chosen[b] = newest * waves.shape[1]
                first, last = np.uint64(offsets[example]), np.uint64(offsets[example + 1])
                for t in range(last, np.uint64(offsets[min(example + 2, len(event))])):
                    prefetch(factors, rows[t] * FACTORS)
                    prefetch(biases, entries[t] * 2 * width)
                for i in range(n.counts):
                    z[np.uint64(at + i)] = counts[example, i] * scale
                for i in range(inputs.shape[1]):
                    z[np.uint64(at + n.x + i)] = inputs[example, i]
                sums = own_squares = zeros(z)
                for t in range(first, last):
                    prefetch(place, entries[t] * learn)
                    gate = weights[slot, 2 * columns[t]]
                    own = load(factors, rows[t] * FACTORS) * (shares[t] * gate)
                    sums, own_squares = sums + own, fma(own, own, own_squares)
                store(z, at + n.e, sums)
                store(z, at + n.m, (sums * sums - own_squares) * 0.5)
                for o in range(0, width, BIASES):
                    bias = zeros(pooled)
                    for t in range(first, last):
                        gate = shares[t] * weights[slot, 2 * columns[t] + 1]
                        bias = fma(load64(biases, entries[t] * 2 * width + o), gate, bias)
                    store(pooled, b * width + o, bias)
            for j in range(size * n.units, BLOCK * n.units, LANES):
                store(z, j, zeros(z))
            forward = (basis, (chosen[0], chosen[1], chosen[2], chosen[3])), (z, units)
            blocks.hidden(layers, sources, weights, base, (z, units))
            for o in range(len(outputs)):
                found = blocks.output(outputs, o, weights, base, forward, coefficients, n.top)
                for b in range(BLOCK):
                    pooled[b, o] += found[b]
                    pulls[b * width + o] = 0

            for b in range(size):
                example = block + b
                for head in range(heads):
                    for c in range(n.classes):
                        values[c] = value = prior[example, c] + pooled[b, head * n.classes + c]
                        bounded = min(max(value, -rule.limit), rule.limit)
                        result[head, example, c] = 0.0 if np.isnan(value) else bounded
                    if not learn:
                        continue
                    slopes(rule.loss, values, target[example], slope, curvature)
                    if robust and np.isfinite(slope[0]):
                        square, seen = stats[slot, 2 * head], stats[slot, 2 * head + 1]
                        residuals[head] += bounded_square(slope[0] ** 2, square, seen)
                        clip = rules[CLIP, head * n.classes] * np.sqrt(square)
                        slope[0] = min(max(slope[0], -clip), clip)
                    for c in range(n.classes):
                        pulls[b * width + head * n.classes + c] = slope[c] * weight[example]
            if not learn:
                continue

            for b in range(BLOCK):
                for j in range(n.e, n.units, LANES):
                    store(deltas, b * n.units + j, zeros(z))
            for o in range(len(outputs)):
                own_pulls = blocks.numbers((pulls, (0, width, 2 * width, 3 * width)), o)
                blocks.output_backward(outputs, o, own_pulls, forward, gradient)
                for b in range(size if rules[TRAINS, o] else 0):
                    for j in range(n.e, outputs[o, END], LANES):
                        own = load(coefficients, (o * BLOCK + b) * n.top + j)
                        _add(deltas, b * n.units + j, own, own_pulls[b] * rules[TRAINS, o])
            blocks.hidden_backward((layers, sources), weights, base, (z, units), deltas, gradient)
            for b in range(size):
                strength = np.float32(0)
                for o in range(len(outputs)):
                    strength += abs(pulls[b * width + o] * rules[TRAINS, o])
                by_product, decay = load(deltas, b * n.units + n.m), rule.factor_decay * strength
                sums = load(z, b * n.units + n.e)
                by_sum = fma(by_product, sums, load(deltas, b * n.units + n.e))
                for t in range(np.uint64(offsets[block + b]), np.uint64(offsets[block + b + 1])):
                    entry, share, gates = np.uint64(entries[t]), shares[t], 2 * columns[t]
                    if not place[entry]:
                        used += 1
                        place[entry], touched[used, 0] = used, entry
                    own_place, own = np.int64(place[entry]), load(factors, rows[t] * FACTORS)
                    touched[np.uint64(own_place), 1] = rows[t]
                    gate, bias_gate = weights[slot, gates], weights[slot, gates + 1]
                    pull = zeros(pooled)
                    for o in range(0, width, BIASES):
                        each, at = load64(pulls, b * width + o), own_place * width + o
                        _add(bias_gradient, at, each, share * bias_gate)
                        trained = each * load64(rules, TRAINS * width + o)
                        pull = fma(trained, load64(biases, entries[t] * 2 * width + o), pull)
                    gradient[gates + 1] += total(pull) * share
                    if rows[t]:
                        change = fma(own, by_product * (-share * gate), by_sum) * share
                        gradient[gates] += total(change * own)
                        change = fma(own, decay * share, change * gate)
                        _add(factor_gradient, own_place * FACTORS, change, 1.0)
        if not learn:
            continue

        if is_finite(gradient, n.size) and is_finite(factor_gradient, (used + 1) * FACTORS):
            for j in range(0, n.size, LANES):
                change = load(gradient, j)
                summed = fma(load(squares, base + j), rule.memory, fma(change, change, TINY))
                store(squares, base + j, summed)
                change = change * load(rates, j) * _inverse_sqrt(summed + load(priors, j))
                store(weights, base + j, load(weights, base + j) - change)
            for j in range(n.gates):
                weights[slot, j] = max(weights[slot, j], rule.least_gate)
            _update_table(rule, rules, (biases, factors, factor_squares), sparse, used)
            for head in range(heads if robust else 0):
                size = end - start
                update_mean_square(stats, slot, 2 * head, residuals[head], size, RESIDUAL_WINDOW)
        else:
            skipped[slot] += 1
        for j in range(0, n.size, LANES):
            store(gradient, j, zeros(z))
        for i in range(1, used + 1):
            place[touched[i, 0]] = 0
            store(factor_gradient, i * FACTORS, zeros(z))
            for o in range(0, width, BIASES):
                store(bias_gradient, i * width + o, zeros(pooled))
        for head in range(heads):
            residuals[head] = 0
    return result
