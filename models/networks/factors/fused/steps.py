"""The loop over a piece's steps: pool, forward and, in an update, backward and update."""

import threading

import numpy as np

from fourier_beam.models.features.batch import Steps
from fourier_beam.models.features.table import Piece
from fourier_beam.models.networks.factors.fused.arguments import (
    BLOCK,
    Block,
    Constants,
    Examples,
    Gradient,
    Tokens,
    constants_of,
    new_block,
    new_gradient,
)
from fourier_beam.models.networks.factors.fused.backward import (
    backward,
    categories_backward,
    find_pulls,
)
from fourier_beam.models.networks.factors.fused.forward import (
    choose_basis,
    copy_inputs,
    forward,
    pool,
    prefetch_categories,
)
from fourier_beam.models.networks.factors.fused.update import update
from fourier_beam.models.networks.factors.params import Arrays, FactorParams
from fourier_beam.models.runtime.jit import compiled, helper, subroutine
from fourier_beam.models.runtime.simd import prefetch


class _Zeros(threading.local):
    """A thread's `Gradient.place_of_entry`. Steps leave it zero, and it is too large to remake."""

    array = np.zeros(0, np.int32)

    def at_least(self, size: int) -> np.ndarray:
        if size > len(self.array):
            self.array = np.zeros(2 * size, np.int32)
        return self.array


_zeros = _Zeros()


class FusedNetwork:
    def __init__(self, network: FactorParams) -> None:
        self._network = network
        self.constants = constants_of(network)

    def run(self, piece: Piece, prior: np.ndarray) -> np.ndarray:
        """Take the piece's steps. Gives [H, B, K]: the prior [B, K] plus each head's output."""
        batch = piece.examples
        steps, _ = batch.steps.cut(self._network.trunk.step_examples)
        arrays = self._network.arrays()
        examples = Examples(
            event=batch.event,
            phase=batch.phase,
            inputs=batch.inputs,
            counts=piece.counts,
            prior=prior,
            target=batch.target,
            weight=batch.weight,
        )
        tokens = Tokens(
            offsets=batch.offsets,
            columns=piece.columns,
            shares=batch.shares,
            entries=piece.entries,
            rows=batch.rows,
        )
        zeros = _zeros.at_least(len(arrays.biases))
        return run_steps(self.constants, arrays, steps, examples, tokens, zeros)


@compiled
def run_steps(
    constants: Constants,
    arrays: Arrays,
    steps: Steps,
    examples: Examples,
    tokens: Tokens,
    zeros: np.ndarray,
) -> np.ndarray:
    """[H, B, K]. An example that is learned gets its outputs from before its own step."""
    classes = constants.sizes.classes
    heads = np.empty((len(constants.outputs) // classes, len(examples.event), classes))
    block = new_block(constants)
    gradient = new_gradient(constants, steps, tokens, zeros)
    _take_steps(constants, arrays, steps, examples, tokens, block, gradient, heads)
    return heads


@subroutine
def _take_steps(
    constants: Constants,
    arrays: Arrays,
    steps: Steps,
    examples: Examples,
    tokens: Tokens,
    block: Block,
    gradient: Gradient,
    heads: np.ndarray,
) -> None:
    previous_event = -1
    for step in range(len(steps.slot)):
        slot = steps.slot[step]
        learns = steps.is_update[step]
        base = slot * constants.sizes.size
        touched = 0
        for first in range(steps.start[step], steps.end[step], BLOCK):
            size = min(BLOCK, steps.end[step] - first)
            for b in range(size):
                example = first + b
                event = examples.event[example]
                choose_basis(constants.waves, examples.phase, event, previous_event, block, b)
                previous_event = event
                if example + 1 < len(examples.event):
                    prefetch_categories(arrays, tokens, example + 1)
                if learns:
                    _prefetch_places(gradient, tokens, example)
                copy_inputs(constants, examples, example, block, b)
                pool(constants.sizes, arrays, slot, tokens, example, block, b)
            forward(constants, arrays.weights, base, block, size)
            for b in range(size):
                _write_heads(constants, examples.prior, first + b, block, b, heads)
            if not learns:
                continue
            for b in range(size):
                find_pulls(
                    constants, arrays.residuals, slot, examples, first + b, block, b, gradient
                )
            backward(constants, arrays.weights, base, block, size, gradient.weights)
            for b in range(size):
                touched = categories_backward(
                    constants, arrays, slot, tokens, first + b, block, b, gradient, touched
                )
        if learns:
            update(constants, arrays, slot, gradient, touched, steps.end[step] - steps.start[step])


@helper
def _prefetch_places(gradient: Gradient, tokens: Tokens, example: int) -> None:
    for t in range(np.uint64(tokens.offsets[example]), np.uint64(tokens.offsets[example + 1])):
        prefetch(gradient.place_of_entry, tokens.entries[t])


@helper
def _write_heads(
    constants: Constants, prior: np.ndarray, example: int, block: Block, b: int, heads: np.ndarray
) -> None:
    """Add the prior, and keep the outputs of a network that has diverged within bounds."""
    classes = constants.sizes.classes
    limit = constants.rule.limit
    for head in range(len(heads)):
        for k in range(classes):
            value = prior[example, k] + block.outputs[b, head * classes + k]
            heads[head, example, k] = 0.0 if np.isnan(value) else min(max(value, -limit), limit)
