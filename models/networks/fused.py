"""The fused form of `definition.py`: all the steps of a batch in one call of compiled code.

Real micro-batches are small, so a call of torch for each would cost more than its arithmetic. Here
each example goes through the passes of `fused_passes.py` while its numbers are in the cache:

    predict   pool, forward
    learn     pool, forward, the loss's slopes, backward, spread; and after the last example, update
"""

import numpy as np

from fourier_beam.models.features.batch import Batch
from fourier_beam.models.losses import PINBALL
from fourier_beam.models.losses.fused import (
    bounded_square,
    pinball_slopes,
    slopes,
    update_mean_square,
)
from fourier_beam.models.networks.fused_arguments import (
    Activations,
    GradientSums,
    KeyParameters,
    Mlp,
    MlpArrays,
    MlpBatch,
    MlpRule,
    MlpSizes,
    Trainable,
    later_layers,
)
from fourier_beam.models.networks.fused_basis import evaluate_basis, period_count, wave_table
from fourier_beam.models.networks.fused_passes import backward, forward, pool, spread, tokens_of
from fourier_beam.models.networks.params import (
    LANES,
    MEAN_SQUARE,
    RESIDUAL_COUNT,
    RESIDUAL_WINDOW,
    Params,
)
from fourier_beam.models.runtime.jit import compiled, helper
from fourier_beam.models.runtime.simd import (
    CACHE_BYTES,
    fma,
    load,
    prefetch,
    sqrt,
    store,
    total,
    zeros,
)

# Added to fading sums of squares, it keeps them above the denormal numbers, where some CPUs crawl.
TINY = 1e-24
# An update of a large table asks for each row this many rows before it needs it.
_PREFETCH_ROWS_AHEAD = 8


def describe(network: Params) -> Mlp:
    """The argument of `run` that is the same for every batch."""
    shape = network.shape
    return Mlp(
        sizes=MlpSizes.of(shape),
        layers=later_layers(shape),
        waves=wave_table(shape.basis),
        rule=MlpRule.of(network),
    )


def run(mlp: Mlp, network: Params, examples: Batch) -> np.ndarray:
    """Take the steps. Returns the outputs [B, K], each from before its own step's update."""
    arrays = MlpArrays.of(network)
    batch = MlpBatch.of(examples, network.rule.paces(examples))
    gradient = GradientSums.of(mlp.sizes, len(arrays.rows.values), tokens=len(examples.rows))
    return _take_steps(mlp, arrays, batch, Activations.of(mlp.sizes), gradient)


@compiled
def _take_steps(
    mlp: Mlp, arrays: MlpArrays, batch: MlpBatch, activations: Activations, gradient: GradientSums
) -> np.ndarray:
    outputs = np.empty((len(batch.event), mlp.sizes.outputs))
    # With averaging, a prediction fills those entries of these that it needs.
    mean_weights = np.empty_like(arrays.weights.lag)
    mean_rows = np.empty_like(arrays.rows.lag)

    is_update = batch.steps.is_update
    for step in range(len(is_update)):
        if is_update[step]:
            _learn(mlp, arrays, batch, step, activations, gradient, outputs)
        else:
            _predict(mlp, arrays, batch, step, activations, mean_weights, mean_rows, outputs)
    return outputs


@helper
def _predict(
    mlp: Mlp,
    arrays: MlpArrays,
    batch: MlpBatch,
    step: int,
    activations: Activations,
    mean_weights: np.ndarray,
    mean_rows: np.ndarray,
    outputs: np.ndarray,
) -> None:
    """Fill the outputs of one step's examples."""
    sizes = mlp.sizes
    slot = batch.steps.slot[step]
    start = batch.steps.start[step]
    end = batch.steps.end[step]
    is_table_large = arrays.rows.values.nbytes > CACHE_BYTES

    key_start = slot * sizes.weight_count
    if mlp.rule.averages:
        updates = arrays.updates[slot]
        _mean_of_iterates(arrays.weights, slot, updates, mean_weights)
        for example in range(start, end):
            for token in tokens_of(batch.offsets, batch.event[example]):
                _mean_of_iterates(arrays.rows, batch.rows[token], updates, mean_rows)
        parameters = KeyParameters(mean_weights, key_start, mean_rows)
    else:
        parameters = KeyParameters(arrays.weights.values, key_start, arrays.rows.values)

    for example in range(start, end):
        _refresh_basis(mlp.waves, batch.phase, batch.event[example], activations)
        if is_table_large and example + 1 < end:
            for token in tokens_of(batch.offsets, batch.event[example + 1]):
                _prefetch_row(parameters.rows, batch.rows[token] * sizes.row_width, sizes.row_width)
        pool(sizes, parameters, batch, example, activations.units)
        forward(sizes, mlp.layers, parameters, activations)
        _write_outputs(activations.outputs, mlp.rule.limit, outputs, example)


@helper
def _learn(
    mlp: Mlp,
    arrays: MlpArrays,
    batch: MlpBatch,
    step: int,
    activations: Activations,
    gradient: GradientSums,
    outputs: np.ndarray,
) -> None:
    """Fill the outputs of one step's examples, sum their gradients, and make one update."""
    sizes = mlp.sizes
    rule = mlp.rule
    slot = batch.steps.slot[step]
    start = batch.steps.start[step]
    end = batch.steps.end[step]
    is_table_large = arrays.rows.values.nbytes > CACHE_BYTES
    parameters = KeyParameters(arrays.weights.values, slot * sizes.weight_count, arrays.rows.values)
    mean_square = arrays.residuals[slot, MEAN_SQUARE]
    residual_count = arrays.residuals[slot, RESIDUAL_COUNT]
    residual_limit = rule.clip * np.sqrt(mean_square)

    touched_count = 0
    squared_residuals = 0.0
    for example in range(start, end):
        event = batch.event[example]
        _refresh_basis(mlp.waves, batch.phase, event, activations)
        if is_table_large and example + 1 < end:
            for token in tokens_of(batch.offsets, batch.event[example + 1]):
                _prefetch_row(parameters.rows, batch.rows[token] * sizes.row_width, sizes.row_width)
                prefetch(gradient.row_starts, batch.rows[token])
        for token in tokens_of(batch.offsets, event):
            row = np.uint64(batch.rows[token])
            touched_count = _touch_row(sizes, gradient, row, touched_count)
            if is_table_large:
                _prefetch_row(gradient.values, gradient.row_starts[row], sizes.row_width)

        pool(sizes, parameters, batch, example, activations.units)
        forward(sizes, mlp.layers, parameters, activations)
        _write_outputs(activations.outputs, rule.limit, outputs, example)

        _loss_slopes(rule, batch.target[example], activations)
        residual = activations.slopes[0]
        if rule.clips_residuals and np.isfinite(residual):
            squared_residuals += bounded_square(residual**2, mean_square, residual_count)
            activations.slopes[0] = min(max(residual, -residual_limit), residual_limit)
        for k in range(sizes.outputs):
            activations.slopes[k] *= batch.weight[example]

        backward(sizes, mlp.layers, parameters, activations, gradient.values)
        spread(sizes, batch, example, activations.unit_slopes, gradient)

    gradient_size = sizes.weight_count + touched_count * sizes.row_width
    if is_finite(gradient.values, gradient_size):
        _update(sizes, rule, arrays, slot, gradient, touched_count, end - start, batch.paces[step])
        if rule.clips_residuals:
            update_mean_square(
                arrays.residuals, slot, MEAN_SQUARE, squared_residuals, end - start, RESIDUAL_WINDOW
            )
    else:
        gradient.values[:gradient_size] = 0
        arrays.skipped[slot] += 1
    for i in range(touched_count):
        gradient.row_starts[gradient.touched_rows[i]] = 0


# The parts of a step, example by example.


@helper
def _refresh_basis(
    waves: np.ndarray, phase: np.ndarray, event: int, activations: Activations
) -> None:
    """Evaluate the basis for an event, unless it was last evaluated at the same time."""
    last_event = activations.basis_event[0]
    is_stale = last_event < 0
    for period in range(period_count(waves)):
        is_stale |= phase[event, period] != phase[last_event, period]
    if is_stale:
        evaluate_basis(waves, phase, event, activations.basis)
        activations.basis_event[0] = event


@helper
def _prefetch_row(array: np.ndarray, start: int, width: int) -> None:
    for j in range(start, start + width, LANES):
        prefetch(array, j)


@helper
def _touch_row(sizes: MlpSizes, gradient: GradientSums, row: int, touched_count: int) -> int:
    """Give a row a position in the gradient, if it has none. Returns the new count of rows."""
    if gradient.row_starts[row] == 0:
        gradient.row_starts[row] = sizes.weight_count + touched_count * sizes.row_width
        gradient.touched_rows[touched_count] = row
        touched_count += 1
    return touched_count


@helper
def _write_outputs(unlimited: np.ndarray, limit: float, outputs: np.ndarray, example: int) -> None:
    for k in range(len(unlimited)):
        value = unlimited[k]
        outputs[example, k] = 0.0 if np.isnan(value) else min(max(value, -limit), limit)


@helper
def _loss_slopes(rule: MlpRule, target: float, activations: Activations) -> None:
    if rule.loss == PINBALL:
        pinball_slopes(rule.quantiles, activations.outputs, target, activations.slopes)
    else:
        slopes(rule.loss, activations.outputs, target, activations.slopes, activations.curvatures)


# The update.


@helper
def is_finite(gradient: np.ndarray, size: int) -> bool:
    """Whether the squares of `gradient[:size]`, which Adagrad will add up, have a finite sum."""
    # Two sums take turns, so that an addition need not wait for the one before.
    older_sums = zeros(gradient)
    newer_sums = zeros(gradient)
    for j in range(0, size, LANES):
        values = load(gradient, j)
        older_sums, newer_sums = newer_sums, fma(values, values, older_sums)
    return np.isfinite(total(older_sums + newer_sums))


@helper
def _update(
    sizes: MlpSizes,
    rule: MlpRule,
    arrays: MlpArrays,
    slot: int,
    gradient: GradientSums,
    touched_count: int,
    example_count: int,
    pace: float,
) -> None:
    """Move the key's weights and each touched row, and clear their gradient."""
    number = 0
    if rule.averages:
        arrays.updates[slot] += 1
        number = arrays.updates[slot]
    _descend(rule, arrays.weights, slot, gradient.values, 0, example_count, pace, number)

    width = sizes.row_width
    is_table_large = arrays.rows.values.nbytes > CACHE_BYTES
    for i in range(touched_count):
        if is_table_large and i + _PREFETCH_ROWS_AHEAD < touched_count:
            coming_start = gradient.touched_rows[i + _PREFETCH_ROWS_AHEAD] * width
            _prefetch_row(arrays.rows.values, coming_start, width)
            _prefetch_row(arrays.rows.squares, coming_start, width)
        row = gradient.touched_rows[i]
        row_start = sizes.weight_count + i * width
        _descend(rule, arrays.rows, row, gradient.values, row_start, example_count, pace, number)


@helper
def _descend(
    rule: MlpRule,
    trainable: Trainable,
    entry: int,
    gradient: np.ndarray,
    gradient_start: int,
    example_count: int,
    pace: float,
    update_number: int,
) -> None:
    """`definition.update`, for one key's weights or for one row. It clears their gradient."""
    width = len(trainable.rates)
    for j in range(0, width, LANES):
        position = entry * width + j
        summed = load(gradient, gradient_start + j)
        if rule.is_adaptive:
            squares = fma(load(trainable.squares, position), rule.memory, fma(summed, summed, TINY))
            store(trainable.squares, position, squares)
            direction = summed / sqrt(squares + rule.prior)
        else:
            direction = summed / example_count
        descent = direction * (load(trainable.rates, j) * pace)
        store(trainable.values, position, load(trainable.values, position) - descent)
        if rule.averages:
            store(trainable.lag, position, load(trainable.lag, position) - descent * update_number)
        store(gradient, gradient_start + j, zeros(gradient))


@helper
def _mean_of_iterates(trainable: Trainable, entry: int, updates: int, means: np.ndarray) -> None:
    """Fill `means[entry]` as `definition.mean_of_iterates` does."""
    width = len(trainable.rates)
    for j in range(entry * width, (entry + 1) * width, LANES):
        store(means, j, load(trainable.values, j) - load(trainable.lag, j) / (updates + 1))
