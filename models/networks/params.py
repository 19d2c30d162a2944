"""The parameters of one F-MLP: its shape, its step rule, and its arrays.

    f(x, t) = Σ_k basis_k(t) × (head_k · hidden(x) + wide_k · x + level_k)

`hidden` is an MLP over the numeric inputs and the pooled embeddings of the tokens, and `wide` is
linear in the same. They serve the first few terms of the basis; `level` serves all.
"""

import math
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np

from fourier_beam.models.config.schedules import Schedule
from fourier_beam.models.cycles.basis import Basis
from fourier_beam.models.features.batch import Batch
from fourier_beam.models.losses import LINEAR_LIMIT, LOG_LIMIT, PINBALL, SQUARED
from fourier_beam.models.state import Role, State

LANES = 16
# The columns of a network's statistics, stored as "tally": its residuals' mean square and count.
SQUARE, SEEN = range(2)
# Residuals are compared with the mean square of about this many before them.
RESIDUAL_WINDOW = 1000.0
ARRAYS = ("weights", "weights_squares", "rows", "rows_squares", "tally", "skipped")
# With averaging: each update times its number, summed, and their count. The mean of the iterates
# is then weights − lag / (count + 1), also for a row that most updates do not touch.
AVERAGING = ("weights_lag", "rows_lag", "count")


def padded(size: int) -> int:
    return -(-size // LANES) * LANES


@dataclass(frozen=True)
class StepRule:
    """Adagrad on the micro-batch's summed gradient, or plain SGD on its mean (Algorithm 1).

    Adagrad's sum of squares starts at `prior`, so that first steps follow the gradient's size, and
    loses the share `forget` each update, so that steps never vanish in a job that runs for years.
    A residual counts for at most `clip` times the recent root mean square. A `schedule` scales the
    rate, to `most` at most. With `average`, predictions are by the mean of all iterates so far.
    """

    rate: float
    adaptive: bool = True
    wide_rate: float = 1.0  # Relative to `rate`, as is the next.
    level_rate: float = 1.0
    prior: float = 0.4
    forget: float = 1e-4
    clip: float = 20.0
    schedule: Schedule | None = None
    most: float = np.inf
    average: bool = False

    def paces(self, examples: Batch) -> np.ndarray:
        """Per step, the factor on the rate."""
        if self.schedule is None:
            return np.ones(len(examples.steps.slot))
        assert examples.ages is not None
        return np.minimum(self.schedule.factors(*examples.ages.T), self.most / self.rate)


@dataclass(frozen=True)
class Shape:
    inputs: int
    hidden: tuple[int, ...]
    basis: Basis
    head_terms: int
    wide_terms: int
    outputs: int
    loss: int
    quantiles: tuple[float, ...] = ()

    @property
    def limit(self) -> float:
        """Outputs are clipped to this size."""
        return LINEAR_LIMIT if self.loss in (SQUARED, PINBALL) else LOG_LIMIT

    @property
    def first(self) -> int:
        """Where a row of the first layer, or a token's row, passes from hidden to wide."""
        return padded(self.hidden[0]) if self.hidden else 0

    @property
    def row(self) -> int:
        return self.first + self.outputs * padded(self.wide_terms)

    def blocks(self) -> dict[str, tuple[int, ...]]:
        """How a key's flat vector of weights is cut. Last axes are padded to whole vectors."""
        blocks: dict[str, tuple[int, ...]] = {"inputs": (self.inputs, self.row)}
        for depth, (before, after) in enumerate(pairwise(self.hidden)):
            blocks[f"layer{depth}"] = (1 + before, padded(after))  # The bias comes first.
        last = padded(self.hidden[-1]) if self.hidden else 0
        blocks["head"] = (self.outputs, self.head_terms, last)
        blocks["level"] = (self.outputs, padded(len(self.basis)))
        return blocks

    def starts(self) -> list[int]:
        """Where each block starts, and the total size."""
        return [0, *np.cumsum([math.prod(block) for block in self.blocks().values()]).tolist()]

    def views(self, flat: Any) -> dict[str, Any]:
        """The blocks of a flat array or tensor."""
        spans = pairwise(self.starts())
        return {
            name: flat[start:end].reshape(block)
            for (name, block), (start, end) in zip(self.blocks().items(), spans, strict=True)
        }

    def step_sizes(self, rule: StepRule) -> tuple[np.ndarray, np.ndarray]:
        """A rate for each of a key's weights and each place in a token's row; zero on padding."""
        row = np.zeros(self.row, np.float32)
        row[: self.hidden[0] if self.hidden else 0] = rule.rate
        wide = row[self.first :].reshape(self.outputs, padded(self.wide_terms))
        wide[:, : self.wide_terms] = rule.rate * rule.wide_rate
        flat = np.full(self.starts()[-1], rule.rate, np.float32)
        blocks = self.views(flat)
        blocks["inputs"][:] = row
        blocks["inputs"][0, self.first :] = 0  # The wide part of the constant input is `level`.
        blocks["level"][:] = rule.rate * rule.level_rate
        return flat, row


def first_weights(shape: Shape, seed: list[int], spread: float) -> np.ndarray:
    """Everything periodic starts at zero, as do embeddings: an unseen category adds nothing."""
    random = np.random.default_rng(seed)
    flat = np.zeros(shape.starts()[-1], np.float32)
    if shape.hidden:
        blocks, width = shape.views(flat), shape.hidden[0]
        draws = random.normal(size=(shape.inputs, width))
        blocks["inputs"][:, :width] = draws * spread * np.sqrt(2 / (1 + shape.inputs))
        for depth, (before, after) in enumerate(pairwise(shape.hidden)):
            draws = random.normal(size=(before, after))
            blocks[f"layer{depth}"][1:, :after] = draws * np.sqrt(2 / before)
        width = shape.hidden[-1]
        # As many units push each output up as down, so that none starts with a bias.
        for head in blocks["head"]:
            head[0, :width] = random.permutation(np.resize([1, -1], width)) / np.sqrt(width)
    return flat


class Params:
    """`device` is a torch device, or None for the fused kernel."""

    def __init__(
        self,
        state: State,
        name: str,
        shape: Shape,
        rule: StepRule,
        weights: np.ndarray,
        device: str | None,
    ) -> None:
        self.shape, self.rule, self.device = shape, rule, device
        self.rates, self.row_rates = shape.step_sizes(rule)
        self.state, self.name = state, name
        state.declare(f"{name}/weights", "slot", Role.PARAMETER, weights)
        state.declare(f"{name}/weights_squares", "slot", Role.OPTIMISER, np.zeros_like(weights))
        state.declare(f"{name}/rows", "row", Role.PARAMETER, np.zeros(shape.row, np.float32))
        state.declare(
            f"{name}/rows_squares", "row", Role.OPTIMISER, np.zeros(shape.row, np.float32)
        )
        state.declare(f"{name}/tally", "slot", Role.OPTIMISER, np.array([1.0, 1.0]))
        state.declare(f"{name}/skipped", "slot", Role.OPTIMISER, np.array(0))
        if rule.average:
            state.declare(f"{name}/weights_lag", "slot", Role.PARAMETER, np.zeros_like(weights))
            state.declare(
                f"{name}/rows_lag", "row", Role.PARAMETER, np.zeros(shape.row, np.float32)
            )
            state.declare(f"{name}/count", "slot", Role.STATISTIC, np.array(0))

    def __getitem__(self, part: str) -> np.ndarray:
        return self.state[f"{self.name}/{part}"]
