"""The end of a step: Adagrad moves the weights by the gradient, which is then cleared."""

from typing import Any

import numpy as np

from fourier_beam.models.features.table import FACTORS
from fourier_beam.models.losses import POISSON, SQUARED
from fourier_beam.models.losses.fused import update_mean_square
from fourier_beam.models.networks.factors.fused.arguments import Constants, Gradient
from fourier_beam.models.networks.factors.fused.blocks import add_scaled
from fourier_beam.models.networks.factors.fused.forward import bias_start
from fourier_beam.models.networks.factors.params import (
    BIAS,
    BIAS_LANES,
    BIAS_SQUARES,
    MEAN_SQUARE,
    Arrays,
)
from fourier_beam.models.networks.fused import TINY, is_finite
from fourier_beam.models.networks.params import LANES, RESIDUAL_WINDOW
from fourier_beam.models.runtime.jit import helper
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

_PREFETCHED_PLACES = 8  # How far ahead a row's sum of squares is asked for.


@helper
def update(
    constants: Constants, arrays: Arrays, slot: int, gradient: Gradient, touched: int, examples: int
) -> None:
    """After so many `examples`, which gave places to `touched` categories."""
    dense_is_finite = is_finite(gradient.weights, constants.sizes.size)
    if dense_is_finite and is_finite(gradient.factors, (touched + 1) * FACTORS):
        _update_weights(constants, arrays, slot, gradient.weights)
        for place in range(1, touched + 1):
            prefetch(
                arrays.factors_squares, gradient.rows[min(place + _PREFETCHED_PLACES, touched)]
            )
            _update_category(constants, arrays, gradient, place)
        if constants.rule.loss in (SQUARED, POISSON):
            heads = len(gradient.residual_squares)
            for head in range(heads):
                squares = gradient.residual_squares[head]
                row = slot * heads + head
                update_mean_square(
                    arrays.residuals, row, MEAN_SQUARE, squares, examples, RESIDUAL_WINDOW
                )
    else:
        arrays.skipped[slot] += 1
    _clear(gradient, touched)


@helper
def _inverse_sqrt(vector: Any) -> Any:
    """By two of Newton's steps: within 5e-6, in a quarter of the time of a root and a division."""
    half = vector * -0.5
    estimate = rough_inverse_sqrt(vector)
    estimate = estimate * fma(half * estimate, estimate, 1.5)
    return estimate * fma(half * estimate, estimate, 1.5)


@helper
def _update_weights(constants: Constants, arrays: Arrays, slot: int, gradient: np.ndarray) -> None:
    base = slot * constants.sizes.size
    for j in range(0, constants.sizes.size, LANES):
        slope = load(gradient, j)
        squares = load(arrays.weights_squares, base + j)
        squares = fma(squares, constants.rule.memory, fma(slope, slope, TINY))
        store(arrays.weights_squares, base + j, squares)
        scale = _inverse_sqrt(squares + load(constants.priors, j))
        change = slope * load(constants.rates, j) * scale
        store(arrays.weights, base + j, load(arrays.weights, base + j) - change)
    for gate in range(constants.sizes.gate_count):
        arrays.weights[slot, gate] = max(arrays.weights[slot, gate], constants.rule.least_gate)


@helper
def _update_category(constants: Constants, arrays: Arrays, gradient: Gradient, place: int) -> None:
    """Entry 0 and row 0 stand for what has none, and are never learned."""
    rule = constants.rule
    memory = np.float32(rule.memory)
    entry = gradient.entries[place]
    if entry:
        width = gradient.biases.shape[1]
        biases_start = bias_start(arrays.biases, entry, BIAS)
        squares_start = bias_start(arrays.biases, entry, BIAS_SQUARES)
        for output in range(0, width, BIAS_LANES):
            slope = load(gradient.biases, place * width + output)
            squares = fma(load64(arrays.biases, squares_start + output), memory, slope * slope)
            store64(arrays.biases, squares_start + output, squares)
            rates = load64(constants.output_rules.bias_rates, output)
            change = slope * rates / sqrt(squares + rule.bias_prior)
            biases = load64(arrays.biases, biases_start + output)
            store64(arrays.biases, biases_start + output, biases - change)
    row = gradient.rows[place]
    if row:
        slopes = load(gradient.factors, place * FACTORS)
        mean_square = total(slopes * slopes) / FACTORS
        arrays.factors_squares[row] = arrays.factors_squares[row] * memory + mean_square
        rate = rule.factor_rate / np.sqrt(arrays.factors_squares[row] + rule.factor_prior)
        add_scaled(arrays.factors, row * FACTORS, slopes, -rate)


@helper
def _clear(gradient: Gradient, touched: int) -> None:
    for j in range(0, len(gradient.weights), LANES):
        store(gradient.weights, j, zeros(gradient.weights))
    width = gradient.biases.shape[1]
    for place in range(1, touched + 1):
        gradient.place_of_entry[gradient.entries[place]] = 0
        store(gradient.factors, place * FACTORS, zeros(gradient.factors))
        for output in range(0, width, BIAS_LANES):
            store(gradient.biases, place * width + output, zeros(gradient.biases))
    for head in range(len(gradient.residual_squares)):
        gradient.residual_squares[head] = 0
