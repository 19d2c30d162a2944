"""The backward pass of one block, which adds its examples to the step's gradient.

It is written out by hand, and tested against autograd. `b` and `base` are as in forward.py.
"""

import numpy as np

from fourier_beam.models.features.table import FACTORS
from fourier_beam.models.losses import POISSON, SQUARED
from fourier_beam.models.losses.fused import bounded_square, slopes
from fourier_beam.models.networks.factors.fused.arguments import (
    BLOCK,
    Block,
    Constants,
    Examples,
    Gradient,
    Tokens,
)
from fourier_beam.models.networks.factors.fused.blocks import (
    Four,
    Rows,
    add_numbers,
    add_products,
    add_scaled,
    evenly_spaced,
    fma_each,
    for_all,
    masked,
    numbers,
    store_each,
    totals,
    vectors,
)
from fourier_beam.models.networks.factors.fused.forward import basis_rows, bias_start, token_ahead
from fourier_beam.models.networks.factors.layout import BIAS_GATE, FACTOR_GATE, GATES
from fourier_beam.models.networks.factors.params import BIAS, BIAS_LANES, MEAN_SQUARE, SEEN, Arrays
from fourier_beam.models.networks.params import LANES
from fourier_beam.models.runtime.jit import helper
from fourier_beam.models.runtime.simd import fma, load, load64, prefetch, total, zeros


@helper
def find_pulls(
    constants: Constants,
    residuals: np.ndarray,
    slot: int,
    examples: Examples,
    example: int,
    block: Block,
    b: int,
    gradient: Gradient,
) -> None:
    """Fill in an example's `block.pulls`. A residual with no bound of its own is clipped."""
    loss = constants.rule.loss
    classes = constants.sizes.classes
    heads = len(gradient.residual_squares)
    slope = block.slope
    for head in range(heads):
        output = head * classes
        for k in range(classes):
            block.values[k] = examples.prior[example, k] + block.outputs[b, output + k]
        slopes(loss, block.values, examples.target[example], slope, block.curvature)
        if loss in (SQUARED, POISSON) and np.isfinite(slope[0]):
            mean_square = residuals[slot * heads + head, MEAN_SQUARE]
            seen = residuals[slot * heads + head, SEEN]
            gradient.residual_squares[head] += bounded_square(slope[0] ** 2, mean_square, seen)
            clip = constants.output_rules.clips[output] * np.sqrt(mean_square)
            slope[0] = min(max(slope[0], -clip), clip)
        for k in range(classes):
            pull = slope[k] * examples.weight[example]
            block.pulls[b * block.outputs.shape[1] + output + k] = pull


@helper
def heads_backward(constants: Constants, block: Block, size: int, gradient: np.ndarray) -> None:
    """From the pulls of `size` examples to the heads' weights, and to `block.deltas`."""
    sizes = constants.sizes
    width = block.outputs.shape[1]
    for i in range(size * width, BLOCK * width):
        block.pulls[i] = 0
    units = evenly_spaced(block.units, 0, sizes.unit_count)
    deltas = evenly_spaced(block.deltas, 0, sizes.unit_count)
    for unit in range(sizes.sums_start, sizes.unit_count, LANES):
        store_each(deltas, unit, for_all(zeros(block.deltas)))

    basis = basis_rows(block)
    for output in range(len(constants.outputs)):
        pulls = numbers(evenly_spaced(block.pulls, 0, width), output)
        _series_backward(constants, output, pulls, basis, units, gradient)
        share = constants.output_rules.trunk_shares[output]
        if share:
            for b in range(size):
                _pass_to_trunk(constants, output, pulls[b] * share, block, b)


@helper
def hidden_backward(
    constants: Constants, weights: np.ndarray, base: int, block: Block, gradient: np.ndarray
) -> None:
    """From the deltas of h to the hidden layers' weights, and on to the deltas of e."""
    units = evenly_spaced(block.units, 0, constants.sizes.unit_count)
    deltas = evenly_spaced(block.deltas, 0, constants.sizes.unit_count)
    for depth in range(len(constants.layers) - 1, -1, -1):
        _layer_backward(constants, depth, weights, base, units, deltas, gradient)


@helper
def _series_backward(
    constants: Constants, output: int, pulls: Four, basis: Rows, units: Rows, gradient: np.ndarray
) -> None:
    layout = constants.outputs[output]
    first_wave_unit = layout.first_wave_unit
    end_unit = layout.end_unit
    wave_terms = layout.wave_terms
    levels = layout.levels_start
    constant = layout.constant_start - layout.first_unit
    waves = layout.waves_start - first_wave_unit

    for term in range(0, layout.level_terms, LANES):
        add_products(gradient, levels + term, vectors(basis, term), pulls)
    for unit in range(layout.first_unit, end_unit, LANES):
        values = vectors(units, unit)
        add_products(gradient, constant + unit, values, pulls)
        if unit >= first_wave_unit:
            pulled = fma_each(values, pulls, for_all(zeros(gradient)))
            place = waves + unit
            for term in range(1, wave_terms + 1):
                add_products(gradient, place, pulled, numbers(basis, term))
                place += end_unit - first_wave_unit


@helper
def _pass_to_trunk(constants: Constants, output: int, pull: float, block: Block, b: int) -> None:
    """The counts and x are not learned, so the deltas begin at e."""
    sizes = constants.sizes
    coefficients = (output * BLOCK + b) * sizes.head_units
    for unit in range(sizes.sums_start, constants.outputs[output].end_unit, LANES):
        slope = load(block.coefficients, coefficients + unit)
        add_scaled(block.deltas, b * sizes.unit_count + unit, slope, pull)


@helper
def _layer_backward(
    constants: Constants,
    depth: int,
    weights: np.ndarray,
    base: int,
    units: Rows,
    deltas: Rows,
    gradient: np.ndarray,
) -> None:
    layer = constants.layers[depth]
    width = layer.width
    first = layer.first_source
    count = layer.source_count
    units_start = layer.units_start
    weights_start = layer.weights_start

    for j in range(0, width, LANES):
        through_relu = masked(vectors(units, units_start + j), vectors(deltas, units_start + j))
        store_each(deltas, units_start + j, through_relu)
        place = weights_start + j
        for source in range(np.uint64(first), np.uint64(first + count)):
            add_products(gradient, place, through_relu, numbers(units, constants.sources[source]))
            place += width

    # Of the first layer's sources only e is learned, and of a later one's all but the bias's one.
    first_learned = count - FACTORS if depth == 0 else 1
    for i in range(first_learned, count):
        row = base + weights_start + i * width
        sums = for_all(zeros(weights))
        for j in range(0, width, LANES):
            sums = fma_each(for_all(load(weights, row + j)), vectors(deltas, units_start + j), sums)
        add_numbers(deltas, constants.sources[first + i], totals(sums))


@helper
def categories_backward(
    constants: Constants,
    arrays: Arrays,
    slot: int,
    tokens: Tokens,
    example: int,
    block: Block,
    b: int,
    gradient: Gradient,
    touched: int,
) -> int:
    """From an example's pulls and deltas to its categories' biases and factors, and to the gates.

    `touched` counts the categories that have a place in the gradient. Gives the new count.
    """
    sizes = constants.sizes
    width = block.outputs.shape[1]
    trunk_shares = constants.output_rules.trunk_shares
    strength = np.float32(0)
    for output in range(len(constants.outputs)):
        strength += abs(block.pulls[b * width + output] * trunk_shares[output])
    decay = constants.rule.factor_decay * strength

    # The slope in a token's gated factors v is δe + δm × (e − v). All but the last part is shared.
    start = b * sizes.unit_count
    by_product = load(block.deltas, start + sizes.products_start)
    sums = load(block.units, start + sizes.sums_start)
    shared_slope = fma(by_product, sums, load(block.deltas, start + sizes.sums_start))

    for t in range(np.uint64(tokens.offsets[example]), np.uint64(tokens.offsets[example + 1])):
        prefetch(gradient.place_of_entry, tokens.entries[token_ahead(tokens, t)])
        entry = tokens.entries[t]
        row = tokens.rows[t]
        share = tokens.shares[t]
        gates = GATES * tokens.columns[t]
        place = gradient.place_of_entry[np.uint64(entry)]
        if place == 0:
            touched += 1
            place = touched
            gradient.place_of_entry[np.uint64(entry)] = place
            gradient.entries[np.uint64(place)] = entry
        gradient.rows[np.uint64(place)] = row

        bias_gate = arrays.weights[slot, gates + BIAS_GATE]
        by_bias_gate = zeros(block.outputs)
        for output in range(0, width, BIAS_LANES):
            pulls = load64(block.pulls, b * width + output)
            add_scaled(gradient.biases, place * width + output, pulls, share * bias_gate)
            biases = load64(arrays.biases, bias_start(arrays.biases, entry, BIAS) + output)
            by_bias_gate = fma(pulls * load64(trunk_shares, output), biases, by_bias_gate)
        gradient.weights[gates + BIAS_GATE] += total(by_bias_gate) * share

        if row:
            gate = arrays.weights[slot, gates + FACTOR_GATE]
            factors = load(arrays.factors, row * FACTORS)
            slope = fma(factors, by_product * (-share * gate), shared_slope) * share
            gradient.weights[gates + FACTOR_GATE] += total(slope * factors)
            by_factors = fma(factors, decay * share, slope * gate)
            add_scaled(gradient.factors, place * FACTORS, by_factors, 1.0)
    return touched
