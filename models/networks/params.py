"""The parameters of one F-MLP: their shape, their first values, and the arrays that store them.

`definition.py` shows what each parameter does.
"""

import math
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np

from fourier_beam.models.cycles.basis import Basis
from fourier_beam.models.losses import LINEAR_LIMIT, LOG_LIMIT, PINBALL, SQUARED
from fourier_beam.models.networks.step_rule import StepRule
from fourier_beam.models.state import Axis, Role, State

# The float32 numbers in one SIMD vector.
LANES = 16

# The stored name of each key's running size of residuals, and its two columns.
RESIDUALS = "tally"
MEAN_SQUARE = 0
RESIDUAL_COUNT = 1
# A residual is compared with the mean square of about this many before it.
RESIDUAL_WINDOW = 1000.0
# The stored name of each key's number of updates, which only an averaging network counts.
UPDATES = "count"


def padded(size: int) -> int:
    """The size, rounded up to whole vectors."""
    return -(-size // LANES) * LANES


@dataclass(frozen=True)
class Shape:
    """The sizes of an F-MLP, and where each parameter lies in a key's flat vector of weights.

    Widths are padded to whole vectors. The padding is zero, and no update moves it.

    Attributes:
        inputs: The number of dense inputs. The first is always one.
        hidden: The width of each hidden layer. A linear model has none.
        basis: The W terms in time.
        head_terms: How many of the first terms get a coefficient from the last hidden layer.
        wide_terms: How many of the first terms get a coefficient that is linear in the features.
        outputs: K.
        loss: One of the numbers in `models.losses`.
        quantiles: For the pinball loss, the level of each output.
    """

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
        """Outputs are clipped to plus or minus this."""
        return LINEAR_LIMIT if self.loss in (SQUARED, PINBALL) else LOG_LIMIT

    @property
    def row_width(self) -> int:
        """The width of the first layer, and so of a token's row in the table of embeddings.

        A row has the first hidden layer's units, and then each output's wide coefficients.
        """
        return self.wide_start + self.outputs * padded(self.wide_terms)

    @property
    def wide_start(self) -> int:
        """Where the wide coefficients start in a row."""
        return padded(self.hidden[0]) if self.hidden else 0

    @property
    def last_hidden_width(self) -> int:
        return padded(self.hidden[-1]) if self.hidden else 0

    def blocks(self) -> dict[str, tuple[int, ...]]:
        """The name and the shape of each parameter, in their order in the flat vector."""
        blocks: dict[str, tuple[int, ...]] = {"inputs": (self.inputs, self.row_width)}
        for depth, (fan_in, fan_out) in enumerate(pairwise(self.hidden)):
            blocks[f"layer{depth}"] = (1 + fan_in, padded(fan_out))  # Row 0 is the bias.
        blocks["head"] = (self.outputs, self.head_terms, self.last_hidden_width)
        blocks["level"] = (self.outputs, padded(len(self.basis)))
        return blocks

    @property
    def weight_count(self) -> int:
        """The length of the flat vector."""
        return sum(math.prod(block) for block in self.blocks().values())

    @property
    def hidden_weight_count(self) -> int:
        """The weights of the hidden layers, by which a back end is chosen."""
        return sum(math.prod(pair) for pair in pairwise((self.inputs, *self.hidden)))

    def starts(self) -> dict[str, int]:
        """Where each parameter starts in the flat vector."""
        starts = {}
        position = 0
        for name, block in self.blocks().items():
            starts[name] = position
            position += math.prod(block)
        return starts

    def views(self, flat: Any) -> dict[str, Any]:
        """Each parameter by name, as a view of a flat array or tensor."""
        starts = self.starts()
        return {
            name: flat[starts[name] : starts[name] + math.prod(block)].reshape(block)
            for name, block in self.blocks().items()
        }

    def row_rates(self, rule: StepRule) -> np.ndarray:
        """The learning rate of each position in a row. It is zero on the padding."""
        rates = np.zeros(self.row_width, np.float32)
        if self.hidden:
            rates[: self.hidden[0]] = rule.rate
        wide = rates[self.wide_start :].reshape(self.outputs, padded(self.wide_terms))
        wide[:, : self.wide_terms] = rule.rate * rule.wide_rate
        return rates

    def weight_rates(self, rule: StepRule) -> np.ndarray:
        """The learning rate of each weight in the flat vector."""
        rates = np.full(self.weight_count, rule.rate, np.float32)
        blocks = self.views(rates)
        blocks["inputs"][:] = self.row_rates(rule)
        # The wide coefficients of the constant input stay zero, since `level` does their job.
        blocks["inputs"][0, self.wide_start :] = 0
        blocks["level"][:] = rule.rate * rule.level_rate
        return rates


def first_weights(shape: Shape, seed: list[int], spread: float) -> np.ndarray:
    """A flat vector of weights in which everything periodic is zero, so the F-MLP starts as an MLP.

    The hidden layers get He's initialisation, the first of them times `spread`.
    """
    flat = np.zeros(shape.weight_count, np.float32)
    if not shape.hidden:
        return flat
    random = np.random.default_rng(seed)
    blocks = shape.views(flat)

    first_width = shape.hidden[0]
    draws = random.normal(size=(shape.inputs, first_width))
    blocks["inputs"][:, :first_width] = draws * spread * np.sqrt(2 / (1 + shape.inputs))

    for depth, (fan_in, fan_out) in enumerate(pairwise(shape.hidden)):
        draws = random.normal(size=(fan_in, fan_out))
        blocks[f"layer{depth}"][1:, :fan_out] = draws * np.sqrt(2 / fan_in)

    # In the constant term, as many units push an output up as down, so it starts without a bias.
    last_width = shape.hidden[-1]
    for head in blocks["head"]:
        signs = random.permutation(np.resize([1, -1], last_width))
        head[0, :last_width] = signs / np.sqrt(last_width)
    return flat


class Params:
    """One network's arrays in a shard's state, for all its keys. `network["rows"]` looks one up.

        weights           [slots, weight_count]  Each key's flat vector
        rows              [rows, row_width]      The embedding of each token. A new row is zero, so
                                                 an unseen category adds nothing.
        weights_squares   as `weights`           Adagrad's sums of squared gradients
        rows_squares      as `rows`
        RESIDUALS         [slots, 2]             The residuals' running mean square and count
        skipped           [slots]                Updates dropped for a gradient that was not finite

    With averaging there are also:

        weights_lag       as `weights`           The sum over updates of number × change
        rows_lag          as `rows`
        UPDATES           [slots]                The number of updates

    The mean of the iterates is weights − lag / (updates + 1). Unlike a running mean, this needs no
    work on the rows that an update does not touch.

    `device` is the name of a torch device, or None for the fused form. It may be set until the
    first step.
    """

    def __init__(
        self,
        state: State,
        name: str,
        shape: Shape,
        rule: StepRule,
        weights: np.ndarray,
        device: str | None,
    ) -> None:
        self.state = state
        self.name = name
        self.shape = shape
        self.rule = rule
        self.device = device
        self.rates = shape.weight_rates(rule)
        self.row_rates = shape.row_rates(rule)
        self.stored_names: dict[str, str] = {}  # For each of the arrays above, its name in `state`.

        blank_row = np.zeros(shape.row_width, np.float32)
        self._declare("weights", "slot", Role.PARAMETER, weights)
        self._declare("weights_squares", "slot", Role.OPTIMISER, np.zeros_like(weights))
        self._declare("rows", "row", Role.PARAMETER, blank_row)
        self._declare("rows_squares", "row", Role.OPTIMISER, blank_row)
        self._declare(RESIDUALS, "slot", Role.OPTIMISER, np.array([1.0, 1.0]))
        self._declare("skipped", "slot", Role.OPTIMISER, np.array(0))
        if rule.average:
            self._declare("weights_lag", "slot", Role.PARAMETER, np.zeros_like(weights))
            self._declare("rows_lag", "row", Role.PARAMETER, blank_row)
            self._declare(UPDATES, "slot", Role.STATISTIC, np.array(0))

    @property
    def hidden_weight_count(self) -> int:
        return self.shape.hidden_weight_count

    def _declare(self, part: str, axis: Axis, role: Role, blank: np.ndarray) -> None:
        self.stored_names[part] = f"{self.name}/{part}"
        self.state.declare(self.stored_names[part], axis, role, blank)

    def __getitem__(self, part: str) -> np.ndarray:
        return self.state[f"{self.name}/{part}"]
