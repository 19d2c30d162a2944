"""The network's arrays in the State, their first values, and each weight's learning rate."""

from typing import NamedTuple

import numpy as np

from fourier_beam.models.cycles.basis import Basis
from fourier_beam.models.features.counts import INPUTS
from fourier_beam.models.features.table import FACTORS
from fourier_beam.models.losses import LINEAR_LIMIT, LOG_LIMIT, SQUARED
from fourier_beam.models.networks.factors.hyperparameters import Head, Trunk
from fourier_beam.models.networks.factors.layout import Output, Places, WeightLayout
from fourier_beam.models.networks.factors.widths import WidthScales
from fourier_beam.models.state import Role, State

BIAS_LANES = 8  # A category's biases are padded to a multiple of this, and so fill cache lines.
BIAS, BIAS_SQUARES = range(2)  # The rows of a category's entry in `Arrays.biases`.
MEAN_SQUARE, SEEN = range(2)  # The columns of `Arrays.residuals`.


class Arrays(NamedTuple):
    """Views of the State. O is the heads times the classes, padded to BIAS_LANES."""

    weights: np.ndarray  # [slot, weight] As `WeightLayout` places them.
    weights_squares: np.ndarray  # [slot, weight] Adagrad's sums.
    residuals: np.ndarray  # [slot × H + head, 2] Their mean square and count, to clip them by.
    skipped: np.ndarray  # [slot] The steps that were not taken, since they were not finite.
    biases: np.ndarray  # [entry, 2, O] A category's biases, and Adagrad's sums for them.
    factors: np.ndarray  # [row, F]
    factors_squares: np.ndarray  # [row] One sum for all the factors of a row.


class OutputRules(NamedTuple):
    """[O] each, in float32. See `Head`."""

    trunk_shares: np.ndarray
    clips: np.ndarray
    bias_rates: np.ndarray


class FactorParams:
    """`basis` has the frequencies of every head, at amplitude 1.

    Under Adagrad, to damp a term by an amplitude a is the same as to scale its rate by a and its
    prior by 1/a². So the heads share one evaluation of the basis.

    `device` is a torch device, or None for the fused form. It may be set until the first step.
    """

    def __init__(
        self,
        state: State,
        name: str,
        *,
        layout: WeightLayout,
        heads: list[Head],
        trunk: Trunk,
        scales: WidthScales,
        basis: Basis,
        loss: int,
        seed: int,
    ) -> None:
        self.state = state
        self.name = name
        self.layout = layout
        self.heads = heads
        self.trunk = trunk
        self._scales = scales
        self.basis = basis
        self.loss = loss
        self.device: str | None = None
        self.is_large = False  # Whether the fused form leaves the hidden layers to torch.
        self.limit = LINEAR_LIMIT if loss == SQUARED else LOG_LIMIT  # Of a head's output.

        # Adagrad's rate and prior for each place of the flat vector.
        self.rates = np.zeros(layout.size, np.float32)
        self.priors = np.full(layout.size, trunk.prior, np.float32)
        self._set_trunk_rates()
        for head, output in self._outputs():
            self._set_head_rates(head, output)
        self.output_rules = OutputRules(
            trunk_shares=self._by_output([head.trunk_share for head in heads]),
            clips=self._by_output([head.clip for head in heads]),
            bias_rates=self._by_output([head.rate * head.bias_rate for head in heads]),
        )

        no_weights = np.zeros(layout.size, np.float32)
        no_biases = np.zeros((2, len(self.output_rules.clips)), np.float32)
        state.declare(f"{name}/weights", "slot", Role.PARAMETER, self._first_weights(seed))
        state.declare(f"{name}/weights_squares", "slot", Role.OPTIMISER, no_weights)
        state.declare(f"{name}/tally", "slot", Role.OPTIMISER, np.ones(2 * len(heads)))
        state.declare(f"{name}/skipped", "slot", Role.OPTIMISER, np.array(0))
        state.declare(f"{name}/biases", "category", Role.PARAMETER, no_biases)
        state.declare(
            f"{name}/factors_squares", "factors", Role.OPTIMISER, np.zeros((), np.float32)
        )

    def __getitem__(self, part: str) -> np.ndarray:
        return self.state[f"{self.name}/{part}"]

    def arrays(self) -> Arrays:
        """They are good until the State next grows."""
        return Arrays(
            weights=self["weights"],
            weights_squares=self["weights_squares"],
            residuals=self["tally"].reshape(-1, 2),
            skipped=self["skipped"],
            biases=self["biases"],
            factors=self.state["table/factors"],
            factors_squares=self["factors_squares"],
        )

    @property
    def stored_names(self) -> dict[str, str]:
        """For each array that learning changes, its name in the State."""
        parts = ["weights", "weights_squares", "tally", "skipped", "biases", "factors_squares"]
        return {part: f"{self.name}/{part}" for part in parts} | {"factors": "table/factors"}

    @property
    def hidden_weight_count(self) -> int:
        return self.layout.heads_start - self.layout.gate_count

    def places(self) -> Places:
        """Of all the weights that the definition reads."""
        columns = np.arange(self.layout.count_inputs // INPUTS)
        return self.layout.places(columns, np.arange(self.layout.inputs), len(self.basis))

    def _outputs(self) -> list[tuple[Head, Output]]:
        heads = [head for head in self.heads for _ in range(self.layout.classes)]
        return list(zip(heads, self.layout.outputs, strict=True))

    def _by_output(self, by_head: list[float]) -> np.ndarray:
        values = np.repeat(np.array(by_head, np.float32), self.layout.classes)
        return np.pad(values, (0, -len(values) % BIAS_LANES))

    def _set_trunk_rates(self) -> None:
        layout = self.layout
        trunk = self.trunk
        gate_rates = [trunk.gate_rate, trunk.bias_gate_rate]
        self.rates[: layout.gate_count] = np.resize(gate_rates, layout.gate_count)
        by_layer = zip(layout.layers, layout.hidden, self._scales.layer_rates, strict=True)
        for layer, width, scale in by_layer:
            rates = layout.matrix(layer, self.rates)
            rates[:, : width // 2] = trunk.rate * scale
            rates[:, width // 2 : width] = trunk.fast_rate * scale
        first_layer = layout.hidden_weights(self.rates)
        first_layer.on_inputs[: layout.count_inputs] *= trunk.count_rate
        first_layer.on_sums[:] *= self._scales.sums_rate

    def _set_head_rates(self, head: Head, output: Output) -> None:
        layout = self.layout
        rates = layout.blocks(output, self.rates)
        priors = layout.blocks(output, self.priors)

        by_unit = np.full(layout.head_units, head.rate)
        by_unit[: layout.inputs_start] *= head.count_rate
        by_unit[layout.inputs_start : layout.sums_start] *= head.input_rate
        by_unit[layout.sums_start : layout.hidden_start] *= head.factor_rate
        by_unit[layout.hidden_start :] *= self._scales.head_rate
        by_unit[layout.inputs_start] = head.rate * head.level_rate  # x begins with a one.
        rates.constant[:] = by_unit[output.first_unit : output.end_unit]
        priors.constant[:] = head.prior
        if not head.basis:
            return

        # Two kinds of weight would repeat others, and stay at zero: a wave's on the one in x,
        # which is that term's level, and the level of term 0, which is the constant's on that one.
        by_unit[layout.inputs_start] = 0
        amplitudes = head.basis.terms().amplitude[1:]
        rates.levels[1 : len(head.basis)] = amplitudes * head.rate * head.level_rate
        priors.levels[1 : len(head.basis)] = head.prior / amplitudes**2
        by_term = amplitudes[: output.wave_terms, None]
        rates.waves[:] = (
            by_term * by_unit[output.first_wave_unit : output.end_unit] * head.wave_rate
        )
        priors.waves[:] = head.prior / by_term**2

    def _first_weights(self, seed: int) -> np.ndarray:
        """The gates start open, and everything periodic starts at zero."""
        layout = self.layout
        random = np.random.default_rng(seed)
        flat = np.zeros(layout.size, np.float32)
        flat[: layout.gate_count] = 1

        for depth, (layer, width) in enumerate(zip(layout.layers, layout.hidden, strict=True)):
            matrix = layout.matrix(layer, flat)[:, :width]
            if depth == 0:
                drawn = matrix[layout.count_inputs :]  # The weights on the counts start at zero.
                deviation = self.trunk.spread * np.sqrt(2 / (1 + layout.inputs))
            else:
                drawn = matrix[1:]  # So does the bias.
                deviation = np.sqrt(2 / len(drawn))
            drawn[:] = random.normal(size=drawn.shape) * deviation
        layout.hidden_weights(flat).on_sums[:] *= self._scales.sums_spread

        # As many hidden units push each class up as down, so that none starts with a bias.
        width = layout.hidden[-1]
        head_spread = self.trunk.head_spread * self._scales.head_spread
        hidden_signs = [
            random.permutation(np.resize([1, -1], width)) for _ in range(layout.classes)
        ]
        product_signs = random.choice([1, -1], (layout.classes, FACTORS))
        if layout.classes == 1:
            product_signs[:] = 1  # A factorisation machine.
        for number, (head, output) in enumerate(self._outputs()):
            if head.deep:
                k = number % layout.classes
                constant = layout.blocks(output, flat).constant
                on_hidden = hidden_signs[k] / np.sqrt(width) * head_spread
                constant[layout.hidden_start : layout.hidden_start + width] = on_hidden
                constant[layout.products_start : layout.hidden_start] = product_signs[k]
        return flat
