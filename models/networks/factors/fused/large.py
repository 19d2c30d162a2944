"""The fused form of a large network, whose hidden layers go through torch's matrix routines.

Those need many examples at once. So a step takes each of its parts for all of its examples in turn,
where steps.py takes all parts for four examples. The other parts are the same helpers.

Torch may split a long sum among its threads, so the last bits can depend on how many it has.
"""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from fourier_beam.models.features.table import Piece
from fourier_beam.models.networks.factors.fused.arguments import (
    BLOCK,
    Block,
    Constants,
    Examples,
    Gradient,
    Tokens,
    new_block,
    new_gradient,
    zeros_by_entry,
)
from fourier_beam.models.networks.factors.fused.backward import (
    categories_backward,
    find_pulls,
    heads_backward,
)
from fourier_beam.models.networks.factors.fused.forward import (
    choose_basis,
    copy_inputs,
    heads_forward,
    pool,
    write_heads,
)
from fourier_beam.models.networks.factors.fused.update import update
from fourier_beam.models.networks.factors.layout import Hidden, WeightLayout
from fourier_beam.models.networks.factors.params import Arrays, FactorParams
from fourier_beam.models.runtime.devices import CPU_BLOCK
from fourier_beam.models.runtime.jit import helper, uncounted


class _Step(NamedTuple):
    slot: int
    start: int
    end: int
    is_update: int


class _Work(NamedTuple):
    """The arguments of `steps.run_steps`, with a block that has room for a whole step."""

    constants: Constants
    arrays: Arrays
    examples: Examples
    tokens: Tokens
    block: Block
    gradient: Gradient


def run_large(
    network: FactorParams, constants: Constants, piece: Piece, prior: np.ndarray
) -> np.ndarray:
    """As `FusedNetwork.run`."""
    layout = network.layout
    most = np.where(piece.examples.steps.is_update, network.trunk.step_examples, CPU_BLOCK)
    steps, _ = piece.examples.steps.cut(most)
    arrays = network.arrays()
    tokens = Tokens.of(piece)
    block = new_block(constants, max(network.trunk.step_examples, CPU_BLOCK))
    gradient = new_gradient(constants, steps, tokens, zeros_by_entry(arrays))
    work = _Work(constants, arrays, Examples.of(piece, prior), tokens, block, gradient)
    units = torch.from_numpy(block.units).view(-1, layout.unit_count)
    deltas = torch.from_numpy(block.deltas).view(-1, layout.unit_count)

    heads = np.empty((len(network.heads), *prior.shape))
    for step in map(_Step._make, np.column_stack(steps).tolist()):
        weights = layout.hidden_weights(torch.from_numpy(arrays.weights[step.slot]))
        size = step.end - step.start if step.is_update else CPU_BLOCK
        _pool(work, step)
        _hidden_forward(layout, weights, units[:size])
        _heads(work, step, heads)
        if step.is_update:
            slopes = layout.hidden_weights(torch.from_numpy(gradient.weights))
            _hidden_backward(layout, weights, units[:size], deltas[:size], slopes)
            _finish_update(work, step)
    return heads


class _Units(NamedTuple):
    """Views of z, or of its deltas, for B examples."""

    counts: Tensor
    inputs: Tensor
    sums: Tensor
    layers: list[Tensor]

    @classmethod
    def of(cls, layout: WeightLayout, units: Tensor) -> "_Units":
        return cls(
            counts=units[:, : layout.count_inputs],
            inputs=units.narrow(1, layout.inputs_start, layout.inputs),
            sums=units[:, layout.sums_start : layout.products_start],
            layers=[
                units.narrow(1, layer.units_start, width)
                for layer, width in zip(layout.layers, layout.hidden, strict=True)
            ],
        )


def _hidden_forward(layout: WeightLayout, weights: Hidden, units: Tensor) -> None:
    """The MLP of the definition, with each layer written to its place in z."""
    counts, inputs, sums, layers = _Units.of(layout, units)
    torch.mm(torch.cat([counts, inputs], 1), weights.on_inputs, out=layers[0])
    layers[0].addmm_(sums, weights.on_sums).relu_()
    for depth, (bias, matrix) in enumerate(zip(weights.biases, weights.matrices, strict=True)):
        torch.addmm(bias, layers[depth], matrix, out=layers[depth + 1]).relu_()


def _hidden_backward(
    layout: WeightLayout,
    weights: Hidden,
    units: Tensor,
    deltas: Tensor,
    slopes: Hidden,
) -> None:
    """From the deltas of h to the `slopes` of the hidden weights, and on to the deltas of e."""
    counts, inputs, sums, layers = _Units.of(layout, units)
    by_unit = _Units.of(layout, deltas)
    for depth in reversed(range(len(weights.matrices))):
        delta = by_unit.layers[depth + 1].mul_(layers[depth + 1].sign())  # Through the ReLU.
        torch.sum(delta, 0, out=slopes.biases[depth])
        torch.mm(layers[depth].T, delta, out=slopes.matrices[depth])
        torch.mm(delta, weights.matrices[depth].T, out=by_unit.layers[depth])
    delta = by_unit.layers[0].mul_(layers[0].sign())
    torch.mm(torch.cat([counts, inputs], 1).T, delta, out=slopes.on_inputs)
    torch.mm(sums.T, delta, out=slopes.on_sums)
    by_unit.sums.addmm_(delta, weights.on_sums.T)


@uncounted
def _pool(work: _Work, step: _Step) -> None:
    """Fill in z up to h. In the rest of the last four examples it is zero, as in steps.py."""
    constants, arrays, examples, tokens, block, _ = work
    size = step.end - step.start
    for b in range(size):
        copy_inputs(constants, examples, step.start + b, block, b)
        pool(constants.sizes, arrays, step.slot, tokens, step.start + b, block, b)
    unit_count = constants.sizes.unit_count
    for j in range(size * unit_count, (size + -size % BLOCK) * unit_count):
        block.units[j] = 0


@uncounted
def _heads(work: _Work, step: _Step, heads: np.ndarray) -> None:
    """The heads' forward pass and, in an update, their backward pass."""
    constants, arrays, examples, _, whole_block, gradient = work
    previous_event = -1
    for first in range(step.start, step.end, BLOCK):
        block = _from_example(constants, whole_block, first - step.start)
        size = min(BLOCK, step.end - first)
        for b in range(size):
            event = examples.event[first + b]
            choose_basis(constants.waves, examples.phase, event, previous_event, block, b)
            previous_event = event
        base = step.slot * constants.sizes.size
        heads_forward(constants, arrays.weights, base, block, same_time=False)
        for b in range(size):
            write_heads(constants, examples.prior, first + b, block, b, heads)
        if not step.is_update:
            continue
        for b in range(size):
            find_pulls(
                constants, arrays.residuals, step.slot, examples, first + b, block, b, gradient
            )
        heads_backward(constants, block, size, gradient.weights)


@helper
def _from_example(constants: Constants, block: Block, b: int) -> Block:
    """The same memory, with example b as the first."""
    first_unit = b * constants.sizes.unit_count
    return Block(
        units=block.units[first_unit:],
        bases=block.bases,
        newest_basis=block.newest_basis,
        basis_starts=block.basis_starts,
        coefficients=block.coefficients,
        outputs=block.outputs[b:],
        pulls=block.pulls[b * block.outputs.shape[1] :],
        deltas=block.deltas[first_unit:],
        values=block.values,
        slope=block.slope,
        curvature=block.curvature,
    )


@uncounted
def _finish_update(work: _Work, step: _Step) -> None:
    constants, arrays, _, tokens, block, gradient = work
    size = step.end - step.start
    touched = 0
    for b in range(size):
        touched = categories_backward(
            constants, arrays, step.slot, tokens, step.start + b, block, b, gradient, touched
        )
    update(constants, arrays, step.slot, gradient, touched, size)
