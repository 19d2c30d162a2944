"""What every recipe is given to build its networks and mixers, and what it must give back."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, Protocol

import numpy as np

from fourier_beam.models.config.schedules import Schedule
from fourier_beam.models.cycles.basis import Basis
from fourier_beam.models.cycles.periods import few_harmonics
from fourier_beam.models.features.index import Index
from fourier_beam.models.features.inputs import ModelInputs
from fourier_beam.models.features.table import CategoryTable
from fourier_beam.models.mixing.mixer import Mixer
from fourier_beam.models.mixing.params import Priors
from fourier_beam.models.networks.factors.params import FactorParams
from fourier_beam.models.networks.network import Network
from fourier_beam.models.networks.params import Shape, first_weights
from fourier_beam.models.networks.step_rule import StepRule
from fourier_beam.models.settings import ModelSettings
from fourier_beam.models.state import State

Weights = dict[str, Any]  # Tensors, by their names in a torch module.
Arrays = Mapping[str, np.ndarray]
FIRST_LAYER_SPREAD = 0.125

# The paper's F-MLP and its baselines share these.
PLAIN_RULE = StepRule(0.05, forget=1e-5)
PLAIN_SCALE = 0.2
SGD_RATE = 0.05


class Model(Protocol):
    saved_outputs: dict[str, np.dtype]  # The types of what it keeps until a label comes.

    def run(self, inputs: ModelInputs) -> dict[str, np.ndarray]:
        """Outputs per example, under the model's name and that of any companion."""


class Builder:
    """Makes networks for one task, with their state in a shard's.

    `read` opens a file. It is None where a checkpoint will bring the first weights.
    """

    def __init__(
        self, settings: ModelSettings, state: State, read: Callable[[str], Weights] | None
    ) -> None:
        self.settings = settings
        self.state = state
        self.read = read
        self.loss = settings.objective.loss
        self.outputs = settings.objective.outputs
        self.inputs = 1 + 2 * settings.numeric_width  # A one, and a score and a flag for each.
        # What the recipes have built, for the bank.
        self.networks: list[Network | FactorParams] = []
        self.table: CategoryTable | None = None
        self.series: Index | None = None
        # Each brings the arrays that an earlier release stored up to those that a model declares.
        self.upgrades: list[Callable[[Arrays], Arrays]] = []
        self.no_time = Basis(tuple(period.length for period in settings.periods))

    def basis(self, harmonics: tuple[tuple[int, int], ...], scale: float) -> Basis:
        """Of the kind that --basis names. --harmonic-scale replaces `scale`."""
        make = Basis.gaussian if self.settings.basis == "gaussian" else Basis.of
        return make(harmonics, self.settings.harmonic_scale or scale)

    def smooth_basis(self) -> Basis:
        return self.basis(few_harmonics(self.settings.periods), PLAIN_SCALE)

    def rule(self, rule: StepRule, relative: float = 1.0) -> StepRule:
        """`rule` as the user's settings change it; `relative` keeps the experts' rates apart."""
        settings = self.settings
        if settings.optimizer == "sgd" and rule.adaptive:
            rule = StepRule(SGD_RATE * relative, adaptive=False)
        if settings.learning_rate:
            rule = replace(rule, rate=settings.learning_rate * relative)
        schedule = Schedule.parse(settings.schedule) if settings.schedule else rule.schedule
        return replace(rule, schedule=schedule, average=settings.average)

    def plain(self, name: str, basis: Basis, widen: int = 1, more_inputs: int = 0) -> Network:
        """The paper's F-MLP. With the basis `no_time` it is an ordinary MLP."""
        hidden = tuple(width * widen for width in self.settings.hidden)
        inputs = self.inputs + more_inputs
        shape = Shape(
            inputs=inputs,
            hidden=hidden,
            basis=basis,
            head_terms=len(basis),
            wide_terms=0,
            outputs=self.outputs,
            loss=self.loss,
        )
        return self.network(name, shape, self.rule(PLAIN_RULE))

    def linear(self, name: str, inputs: int, basis: Basis, rule: StepRule) -> Network:
        """A series whose coefficients are linear in the inputs and the categories."""
        shape = Shape(
            inputs=inputs,
            hidden=(),
            basis=basis,
            head_terms=0,
            wide_terms=len(basis),
            outputs=self.outputs,
            loss=self.loss,
        )
        return self.network(name, shape, rule)

    def network(self, name: str, shape: Shape, rule: StepRule, number: int = 0) -> Network:
        """With random first weights. Networks with different numbers get different ones."""
        weights = first_weights(shape, [self.settings.seed, number], FIRST_LAYER_SPREAD)
        return self.adopt(name, shape, rule, weights, fused=True)

    def adopt(
        self, name: str, shape: Shape, rule: StepRule, weights: np.ndarray, fused: bool
    ) -> Network:
        """With these first weights. `fused` says whether Numba can run it.

        The bank chooses its device once all networks are built.
        """
        network = Network(self.state, name, shape, rule, weights, device=None if fused else "cpu")
        self.networks.append(network)
        return network

    def mixer(
        self,
        name: str,
        experts: int,
        leading: int,
        tracks: bool,
        priors: Priors | None = None,
        compact: bool = False,
        by_category: bool = True,
    ) -> Mixer:
        return Mixer(
            self.state,
            name,
            experts=experts,
            leading=leading,
            classes=self.outputs,
            loss=self.loss,
            tracks=tracks,
            priors=priors or Priors(),
            compact=compact,
            by_category=by_category,
        )
