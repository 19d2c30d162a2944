"""The fused form's passes over one example: `pool` and `forward`, then `backward` and `spread`.

The first two compute `definition.fourier_mlp`, and the last two add its gradient to a sum. Loops go
a vector at a time. In them, k is an output, w a term of the basis, and i and j are units.
"""

import numpy as np

from fourier_beam.models.networks.fused_arguments import (
    Activations,
    GradientSums,
    KeyParameters,
    MlpBatch,
    MlpSizes,
)
from fourier_beam.models.networks.params import LANES
from fourier_beam.models.runtime.jit import helper
from fourier_beam.models.runtime.simd import fma, load, store, total, where_positive, zeros


@helper
def tokens_of(offsets: np.ndarray, event: int) -> range:
    """The event's tokens. They are unsigned, which spares Numba's check for a negative index."""
    return range(np.uint64(offsets[event]), np.uint64(offsets[event + 1]))


@helper
def pool(
    sizes: MlpSizes, parameters: KeyParameters, batch: MlpBatch, example: int, units: np.ndarray
) -> None:
    """Fill the first layer's units, from the example's inputs and the rows of its tokens."""
    width = sizes.row_width
    tokens = tokens_of(batch.offsets, batch.event[example])
    # Each addition to a sum waits for the one before, so two vectors are summed side by side. If
    # their number is odd, the last is both of its pair.
    for left in range(0, width, 2 * LANES):
        right = min(left + LANES, width - LANES)
        left_sums = zeros(units)
        right_sums = zeros(units)
        for i in range(batch.inputs.shape[1]):
            start = parameters.start + i * width
            value = batch.inputs[example, i]
            left_sums = fma(load(parameters.weights, start + left), value, left_sums)
            right_sums = fma(load(parameters.weights, start + right), value, right_sums)
        for token in tokens:
            start = batch.rows[token] * width
            share = batch.shares[token]
            left_sums = fma(load(parameters.rows, start + left), share, left_sums)
            right_sums = fma(load(parameters.rows, start + right), share, right_sums)
        # The hidden units pass through a ReLU, and the wide coefficients do not.
        if left < sizes.wide_start:
            left_sums = where_positive(left_sums, left_sums)
        if right < sizes.wide_start:
            right_sums = where_positive(right_sums, right_sums)
        store(units, left, left_sums)
        store(units, right, right_sums)


@helper
def forward(
    sizes: MlpSizes, layers: np.ndarray, parameters: KeyParameters, activations: Activations
) -> None:
    """From the first layer's units and the basis, fill the other units and the outputs."""
    for depth in range(len(layers)):
        _forward_layer(layers[depth], parameters, activations.units)
    for k in range(sizes.outputs):
        activations.outputs[k] = _output(sizes, parameters, k, activations)


@helper
def _forward_layer(layer: np.void, parameters: KeyParameters, units: np.ndarray) -> None:
    width = layer["width"]
    input_start = layer["input_start"]
    bias_start = parameters.start + layer["weights_start"]
    for j in range(0, width, LANES):
        sums = load(parameters.weights, bias_start + j)
        for i in range(layer["input_count"]):
            weights = load(parameters.weights, bias_start + (1 + i) * width + j)
            sums = fma(weights, units[input_start + i], sums)
        store(units, layer["output_start"] + j, where_positive(sums, sums))


@helper
def _output(sizes: MlpSizes, parameters: KeyParameters, k: int, activations: Activations) -> float:
    """Output k. It also fills that output's `heads_in_time`, which the backward pass needs."""
    weights = parameters.weights
    basis = activations.basis
    units = activations.units
    sums = zeros(units)

    level_start = parameters.start + sizes.level_start + k * sizes.terms
    for w in range(0, sizes.terms, LANES):
        sums = fma(load(weights, level_start + w), load(basis, w), sums)

    wide_start = sizes.wide_start + k * sizes.wide_terms
    for w in range(0, sizes.wide_terms, LANES):
        sums = fma(load(units, wide_start + w), load(basis, w), sums)

    # Σ_w basis_w × (head_w · hidden) is computed as (Σ_w basis_w × head_w) · hidden.
    width = sizes.last_hidden_width
    head_start = parameters.start + sizes.head_start + k * sizes.head_terms * width
    for j in range(0, width, LANES):
        start = head_start + j
        cosines = load(weights, start) * basis[0]
        sines = zeros(units)
        for w in range(1, sizes.head_terms, 2):
            cosines = fma(load(weights, start + w * width), basis[w], cosines)
            sines = fma(load(weights, start + (w + 1) * width), basis[w + 1], sines)
        head_in_time = cosines + sines
        store(activations.heads_in_time, k * width + j, head_in_time)
        sums = fma(head_in_time, load(units, sizes.last_hidden_start + j), sums)
    return total(sums)


@helper
def backward(
    sizes: MlpSizes,
    layers: np.ndarray,
    parameters: KeyParameters,
    activations: Activations,
    gradient: np.ndarray,
) -> None:
    """From the outputs' slopes, fill `unit_slopes`. Add the gradient of all but the first layer."""
    basis = activations.basis
    for k in range(sizes.outputs):
        slope = activations.slopes[k]
        _add_scaled(gradient, sizes.level_start + k * sizes.terms, basis, 0, sizes.terms, slope)
        wide_start = sizes.wide_start + k * sizes.wide_terms
        for w in range(0, sizes.wide_terms, LANES):
            store(activations.unit_slopes, wide_start + w, load(basis, w) * slope)
    _backward_head(sizes, activations, gradient)
    for depth in range(len(layers) - 1, -1, -1):
        _backward_layer(
            layers[depth], parameters, activations.units, activations.unit_slopes, gradient
        )


@helper
def _backward_head(sizes: MlpSizes, activations: Activations, gradient: np.ndarray) -> None:
    """Add the head's gradient, and fill the slopes of the last hidden layer."""
    width = sizes.last_hidden_width
    for j in range(0, width, LANES):
        hidden = load(activations.units, sizes.last_hidden_start + j)
        hidden_slopes = zeros(gradient)
        for k in range(sizes.outputs):
            slope = activations.slopes[k]
            head_in_time = load(activations.heads_in_time, k * width + j)
            hidden_slopes = fma(head_in_time, slope, hidden_slopes)
            scaled_hidden = hidden * slope
            position = sizes.head_start + k * sizes.head_terms * width + j
            for w in range(sizes.head_terms):
                summed = fma(scaled_hidden, activations.basis[w], load(gradient, position))
                store(gradient, position, summed)
                position += width
        before_relu = where_positive(hidden, hidden_slopes)
        store(activations.unit_slopes, sizes.last_hidden_start + j, before_relu)


@helper
def _backward_layer(
    layer: np.void,
    parameters: KeyParameters,
    units: np.ndarray,
    unit_slopes: np.ndarray,
    gradient: np.ndarray,
) -> None:
    """Add a hidden layer's gradient, and fill the slopes of the layer below it."""
    width = layer["width"]
    input_start = layer["input_start"]
    output_start = layer["output_start"]
    bias_start = layer["weights_start"]
    _add_scaled(gradient, bias_start, unit_slopes, output_start, width, 1.0)
    for i in range(layer["input_count"]):
        unit = units[input_start + i]
        sums = zeros(units)
        if unit > 0:  # Behind a ReLU that is off, both the gradient and the slope are zero.
            start = bias_start + (1 + i) * width
            _add_scaled(gradient, start, unit_slopes, output_start, width, unit)
            for j in range(0, width, LANES):
                weights = load(parameters.weights, parameters.start + start + j)
                sums = fma(weights, load(unit_slopes, output_start + j), sums)
        unit_slopes[input_start + i] = total(sums)


@helper
def spread(
    sizes: MlpSizes, batch: MlpBatch, example: int, unit_slopes: np.ndarray, gradient: GradientSums
) -> None:
    """The transpose of `pool`: add the gradient of the first layer and of the tokens' rows."""
    width = sizes.row_width
    sums = gradient.values
    tokens = tokens_of(batch.offsets, batch.event[example])
    for left in range(0, width, 2 * LANES):
        right = min(left + LANES, width - LANES)
        left_slopes = load(unit_slopes, left)
        right_slopes = load(unit_slopes, right)
        for i in range(batch.inputs.shape[1]):
            start = i * width
            value = batch.inputs[example, i]
            _add_pair(sums, start + left, start + right, left_slopes, right_slopes, value)
        for token in tokens:
            start = gradient.row_starts[np.uint64(batch.rows[token])]
            share = batch.shares[token]
            _add_pair(sums, start + left, start + right, left_slopes, right_slopes, share)


@helper
def _add_scaled(
    target: np.ndarray,
    target_start: int,
    source: np.ndarray,
    source_start: int,
    size: int,
    factor: float,
) -> None:
    """target[target_start:][:size] += factor × source[source_start:][:size]"""
    for j in range(0, size, LANES):
        summed = fma(load(source, source_start + j), factor, load(target, target_start + j))
        store(target, target_start + j, summed)


@helper
def _add_pair(
    target: np.ndarray,
    left: int,
    right: int,
    left_vector: np.ndarray,
    right_vector: np.ndarray,
    factor: float,
) -> None:
    """Add factor × a vector at each of two positions. Both are read first, so they may be equal."""
    left_sums = fma(left_vector, factor, load(target, left))
    right_sums = fma(right_vector, factor, load(target, right))
    store(target, left, left_sums)
    store(target, right, right_sums)
