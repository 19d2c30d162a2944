"""The loop over a piece's steps: pool, forward and, in an update, backward and update."""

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
    zeros_by_entry,
)
from fourier_beam.models.networks.factors.fused.backward import (
    categories_backward,
    find_pulls,
    heads_backward,
    hidden_backward,
)
from fourier_beam.models.networks.factors.fused.forward import (
    choose_basis,
    copy_inputs,
    heads_forward,
    hidden_forward,
    pool,
    write_heads,
)
from fourier_beam.models.networks.factors.fused.update import update
from fourier_beam.models.networks.factors.params import Arrays, FactorParams
from fourier_beam.models.runtime.jit import compiled, subroutine


class FusedNetwork:
    def __init__(self, network: FactorParams) -> None:
        self._network = network
        self.constants = constants_of(network)

    def run(self, piece: Piece, prior: np.ndarray) -> np.ndarray:
        """Take the piece's steps. Gives [H, B, K]: the prior [B, K] plus each head's output."""
        steps, _ = piece.examples.steps.cut(self._network.trunk.step_examples)
        arrays = self._network.arrays()
        examples = Examples.of(piece, prior)
        zeros = zeros_by_entry(arrays)
        return run_steps(self.constants, arrays, steps, examples, Tokens.of(piece), zeros)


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
    block = new_block(constants, BLOCK)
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
        time_start = steps.start[step]  # The first of the examples that have the present time.
        for first in range(steps.start[step], steps.end[step], BLOCK):
            size = min(BLOCK, steps.end[step] - first)
            for b in range(size):
                example = first + b
                event = examples.event[example]
                if choose_basis(constants.waves, examples.phase, event, previous_event, block, b):
                    time_start = example
                previous_event = event
                copy_inputs(constants, examples, example, block, b)
                pool(constants.sizes, arrays, slot, tokens, example, block, b)
            hidden_forward(constants, arrays.weights, base, block, size)
            same_time = time_start <= first - BLOCK
            heads_forward(constants, arrays.weights, base, block, same_time)
            for b in range(size):
                write_heads(constants, examples.prior, first + b, block, b, heads)
            if not learns:
                continue
            for b in range(size):
                find_pulls(
                    constants, arrays.residuals, slot, examples, first + b, block, b, gradient
                )
            heads_backward(constants, block, size, gradient.weights)
            hidden_backward(constants, arrays.weights, base, block, gradient.weights)
            for b in range(size):
                touched = categories_backward(
                    constants, arrays, slot, tokens, first + b, block, b, gradient, touched
                )
        if learns:
            update(constants, arrays, slot, gradient, touched, steps.end[step] - steps.start[step])
