"""The forward pass of one block: `definition.head_outputs`, with the weights in their flat vector.

`b` is an example's place in the block, and `base` is where the key's weights start.
"""

import numpy as np

from fourier_beam.models.features.table import FACTORS
from fourier_beam.models.networks.factors.fused.arguments import (
    BLOCK,
    Block,
    Constants,
    Examples,
    Sizes,
    Tokens,
)
from fourier_beam.models.networks.factors.fused.blocks import (
    Four,
    Rows,
    evenly_spaced,
    fma_each,
    for_all,
    masked,
    numbers,
    store_each,
    totals,
    vectors,
)
from fourier_beam.models.networks.factors.layout import BIAS_GATE, FACTOR_GATE, GATES
from fourier_beam.models.networks.factors.params import BIAS, BIAS_LANES, Arrays
from fourier_beam.models.networks.fused_basis import evaluate_basis
from fourier_beam.models.networks.params import LANES
from fourier_beam.models.runtime.jit import helper
from fourier_beam.models.runtime.simd import fma, load, load64, prefetch, store, zeros

_PREFETCH_TOKENS = 48


@helper
def bias_start(biases: np.ndarray, entry: int, row: int) -> int:
    """Where biases[entry, row] starts. `row` is BIAS or BIAS_SQUARES."""
    return (entry * 2 + row) * biases.shape[2]


@helper
def basis_rows(block: Block) -> Rows:
    starts = block.basis_starts
    return Rows(block.bases, (starts[0], starts[1], starts[2], starts[3]))


@helper
def choose_basis(
    waves: np.ndarray, phase: np.ndarray, event: int, previous: int, block: Block, b: int
) -> bool:
    """Neighbours often have one time, so an event may share the basis of the `previous` one.

    `block.bases` is a ring, which keeps an evaluation for as long as a block can need it. Returns
    whether this event needed a new one.
    """
    is_new = previous < 0
    for period in range(phase.shape[1]):
        is_new |= phase[event, period] != phase[previous, period]
    newest = block.newest_basis[0]
    if is_new:
        newest = (newest + 1) % BLOCK
        block.newest_basis[0] = newest
        terms = waves.shape[1]
        evaluate_basis(waves, phase, event, block.bases[newest * terms : (newest + 1) * terms])
    block.basis_starts[b] = newest * waves.shape[1]
    return is_new


@helper
def token_ahead(tokens: Tokens, t: int) -> np.uint64:
    """The token whose rows to prefetch while t is read. Many prefetches at once would stall."""
    return np.uint64(min(int(np.int64(t)) + _PREFETCH_TOKENS, len(tokens.rows) - 1))


@helper
def copy_inputs(
    constants: Constants, examples: Examples, example: int, block: Block, b: int
) -> None:
    """Put the counts and x in z."""
    sizes = constants.sizes
    start = b * sizes.unit_count
    scale = np.float32(constants.rule.count_scale)
    for i in range(sizes.count_inputs):
        block.units[np.uint64(start + i)] = examples.counts[example, i] * scale
    for i in range(examples.inputs.shape[1]):
        block.units[np.uint64(start + sizes.inputs_start + i)] = examples.inputs[example, i]


@helper
def pool(
    sizes: Sizes, arrays: Arrays, slot: int, tokens: Tokens, example: int, block: Block, b: int
) -> None:
    """Put e and m in z, and start each output at the sum of the categories' biases."""
    first = np.uint64(tokens.offsets[example])
    end = np.uint64(tokens.offsets[example + 1])
    sums = zeros(block.units)
    squares = zeros(block.units)
    for t in range(first, end):
        prefetch(arrays.factors, tokens.rows[token_ahead(tokens, t)] * FACTORS)
        gate = arrays.weights[slot, GATES * tokens.columns[t] + FACTOR_GATE]
        factors = load(arrays.factors, tokens.rows[t] * FACTORS) * (tokens.shares[t] * gate)
        sums = sums + factors
        squares = fma(factors, factors, squares)
    store(block.units, b * sizes.unit_count + sizes.sums_start, sums)
    store(block.units, b * sizes.unit_count + sizes.products_start, (sums * sums - squares) * 0.5)

    width = block.outputs.shape[1]
    for output in range(0, width, BIAS_LANES):
        pooled = zeros(block.outputs)
        for t in range(first, end):
            upcoming = tokens.entries[token_ahead(tokens, t)]
            prefetch(arrays.biases, bias_start(arrays.biases, upcoming, BIAS) + output)
            gate = arrays.weights[slot, GATES * tokens.columns[t] + BIAS_GATE]
            place = bias_start(arrays.biases, tokens.entries[t], BIAS) + output
            pooled = fma(load64(arrays.biases, place), tokens.shares[t] * gate, pooled)
        store(block.outputs, b * width + output, pooled)


@helper
def hidden_forward(
    constants: Constants, weights: np.ndarray, base: int, block: Block, size: int
) -> None:
    """Put h in z, once `pool` has had the block's `size` examples."""
    sizes = constants.sizes
    for j in range(size * sizes.unit_count, BLOCK * sizes.unit_count, LANES):
        store(block.units, j, zeros(block.units))
    units = evenly_spaced(block.units, 0, sizes.unit_count)
    for depth in range(len(constants.layers)):
        _hidden_layer(constants, depth, weights, base, units)


@helper
def heads_forward(
    constants: Constants, weights: np.ndarray, base: int, block: Block, same_time: bool
) -> None:
    """Finish `block.outputs`, once z is whole.

    `same_time` says that the block before had these weights and the same time throughout, as the
    candidates of a request have. Then its `coefficients` still hold.
    """
    head_units = constants.sizes.head_units
    units = evenly_spaced(block.units, 0, constants.sizes.unit_count)
    basis = basis_rows(block)
    for output in range(len(constants.outputs)):
        coefficients = evenly_spaced(block.coefficients, output * BLOCK * head_units, head_units)
        series = _series(constants, output, weights, base, basis, units, coefficients, same_time)
        for b in range(BLOCK):
            block.outputs[b, output] += series[b]


@helper
def write_heads(
    constants: Constants, prior: np.ndarray, example: int, block: Block, b: int, heads: np.ndarray
) -> None:
    """Add the prior, and keep the outputs of a network that has diverged within bounds."""
    classes = constants.sizes.classes
    limit = constants.rule.limit
    for head in range(len(heads)):
        for k in range(classes):
            value = prior[example, k] + block.outputs[b, head * classes + k]
            heads[head, example, k] = 0.0 if np.isnan(value) else min(max(value, -limit), limit)


@helper
def _hidden_layer(
    constants: Constants, depth: int, weights: np.ndarray, base: int, units: Rows
) -> None:
    layer = constants.layers[depth]
    width = layer.width
    first = np.uint64(layer.first_source)
    end = np.uint64(layer.first_source + layer.source_count)
    # Two vectors at a time, since each sum waits for the one before. An odd last one is done twice.
    for left in range(0, width, 2 * LANES):
        right = min(left + LANES, width - LANES)
        left_sums = for_all(zeros(weights))
        right_sums = for_all(zeros(weights))
        row = base + layer.weights_start
        for source in range(first, end):
            values = numbers(units, constants.sources[source])
            left_sums = fma_each(for_all(load(weights, row + left)), values, left_sums)
            right_sums = fma_each(for_all(load(weights, row + right)), values, right_sums)
            row += width
        store_each(units, layer.units_start + left, masked(left_sums, left_sums))  # ReLU
        store_each(units, layer.units_start + right, masked(right_sums, right_sums))


@helper
def _series(
    constants: Constants,
    output: int,
    weights: np.ndarray,
    base: int,
    basis: Rows,
    units: Rows,
    coefficients: Rows,
    has_coefficients: bool,
) -> Four:
    """levels · basis + z · (constant + Σ_w basis_w × waves_w). `coefficients` gets the bracket."""
    layout = constants.outputs[output]
    first_wave_unit = layout.first_wave_unit
    end_unit = layout.end_unit
    wave_terms = layout.wave_terms
    levels = base + layout.levels_start
    constant = base + layout.constant_start - layout.first_unit
    waves = base + layout.waves_start - first_wave_unit

    sums = for_all(zeros(weights))
    for term in range(0, layout.level_terms, LANES):
        sums = fma_each(for_all(load(weights, levels + term)), vectors(basis, term), sums)
    if has_coefficients:
        for unit in range(layout.first_unit, end_unit, LANES):
            sums = fma_each(vectors(coefficients, unit), vectors(units, unit), sums)
        return totals(sums)
    for unit in range(layout.first_unit, end_unit, LANES):
        bracket = for_all(load(weights, constant + unit))
        if unit >= first_wave_unit:
            place = waves + unit
            for term in range(1, wave_terms + 1):
                bracket = fma_each(for_all(load(weights, place)), numbers(basis, term), bracket)
                place += end_unit - first_wave_unit
        store_each(coefficients, unit, bracket)
        sums = fma_each(bracket, vectors(units, unit), sums)
    return totals(sums)
