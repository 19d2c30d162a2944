"""Version 1 of the default model: eight networks, two mixers and a blend of those.

Four networks are periodic, and four are the same without time. One mixer weighs all eight, and
another only those without time. Both also track drift. The model's output is a blend of the two.
"""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np

from fourier_beam.models.cycles.basis import Basis
from fourier_beam.models.cycles.periods import many_harmonics
from fourier_beam.models.features.inputs import ModelInputs
from fourier_beam.models.networks.network import Network
from fourier_beam.models.networks.params import Shape
from fourier_beam.models.networks.step_rule import StepRule
from fourier_beam.models.recipes.builder import Builder
from fourier_beam.models.runtime import threads
from fourier_beam.models.settings import COMPANIONS


class Expert(NamedTuple):
    """One of the networks. `scale` and `decay` shape its basis; see `Basis.of`."""

    is_deep: bool
    scale: float
    decay: float
    rule: StepRule


# No one learning rate suits all streams, so a slow and a fast network of each kind are mixed.
EXPERTS = {
    "slow": Expert(
        is_deep=True,
        scale=0.3,
        decay=0.25,
        rule=StepRule(rate=0.03, wide_rate=0.25, level_rate=8),
    ),
    "fast": Expert(
        is_deep=True,
        scale=0.15,
        decay=0.5,
        rule=StepRule(rate=0.3, wide_rate=0.5, forget=2.5e-5, clip=2.5),
    ),
    "wide-slow": Expert(
        is_deep=False,
        scale=0.2,
        decay=0.25,
        rule=StepRule(rate=0.1, level_rate=0.5, clip=2.5),
    ),
    "wide-fast": Expert(
        is_deep=False,
        scale=0.15,
        decay=0.2,
        rule=StepRule(rate=0.5, level_rate=0.5, prior=0.1, clip=2.5),
    ),
}
# The coefficients of so many frequencies depend on the features. With the constant that is 31
# terms, which fill two vectors.
FEATURE_WAVES = 15
LONG_PERIOD_SCALE = 0.5
# For a batch of up to so many examples, threads cost more than they save.
_MOST_EXAMPLES_ON_ONE_THREAD = 2000


class Default:
    """Gives the outputs of the model, and of its companion: the same learner without time."""

    def __init__(self, model: str, build: Builder) -> None:
        self._name = model
        self._companion = COMPANIONS[model]
        self._outputs = build.outputs
        self._networks = [
            *_experts(build, self._name, is_periodic=True),
            *_experts(build, self._companion, is_periodic=False),
        ]
        self._is_fused = all(network.device is None for network in self._networks)

        self._mixer_of_all = f"{model}/mixer"
        self._mixer_without_time = f"{self._companion}/mixer"
        self._blend = f"{model}/blend"
        count = len(EXPERTS)
        self._mixers = {
            self._mixer_of_all: build.mixer(
                self._mixer_of_all, experts=2 * count, leading=count, tracks=True
            ),
            self._mixer_without_time: build.mixer(
                self._mixer_without_time, experts=count, leading=count, tracks=True
            ),
            self._blend: build.mixer(self._blend, experts=2, leading=2, tracks=False),
        }
        self.saved_outputs: dict[str, np.dtype] = {
            name: mixer.saved_type for name, mixer in self._mixers.items()
        }

    def run(self, inputs: ModelInputs) -> dict[str, np.ndarray]:
        # Networks and mixers share no state, so running them on threads changes no bit.
        examples = len(inputs.raw.event)
        map_tasks: Callable[..., Iterable[Any]] = map
        if self._is_fused and examples > _MOST_EXAMPLES_ON_ONE_THREAD:
            map_tasks = threads.pool().map

        experts = np.empty((len(self._networks), examples, self._outputs))

        def run_expert(number: int) -> None:
            experts[number] = inputs.run(self._networks[number])

        def mix(name: str, outputs: np.ndarray) -> np.ndarray:
            return self._mixers[name].run(inputs.raw, outputs, inputs.saved_outputs[name])

        list(map_tasks(run_expert, range(len(experts))))
        with_time, without_time = map_tasks(
            mix,
            (self._mixer_of_all, self._mixer_without_time),
            (experts, experts[len(EXPERTS) :]),
        )
        blend = mix(self._blend, np.stack([with_time, without_time]))
        # The clip keeps the blend's weight between 0 and 1.
        lowest = np.minimum(with_time, without_time)
        highest = np.maximum(with_time, without_time)
        return {self._name: np.clip(blend, lowest, highest), self._companion: without_time}


def _experts(build: Builder, model: str, is_periodic: bool) -> list[Network]:
    networks = []
    for number, (name, expert) in enumerate(EXPERTS.items()):
        basis = _periodic_basis(build, expert) if is_periodic else build.no_time
        feature_terms = len(basis.first(FEATURE_WAVES))
        if build.settings.basis == "gaussian":  # No bump matters more than another.
            feature_terms = len(basis)
        shape = Shape(
            inputs=build.inputs,
            hidden=tuple(build.settings.hidden) if expert.is_deep else (),
            basis=basis,
            head_terms=feature_terms,
            wide_terms=feature_terms,
            outputs=build.outputs,
            loss=build.loss,
        )
        rule = build.rule(expert.rule, relative=expert.rule.rate / EXPERTS["fast"].rule.rate)
        networks.append(build.network(f"{model}/{name}", shape, rule, number))
    return networks


def _periodic_basis(build: Builder, expert: Expert) -> Basis:
    settings = build.settings
    harmonics = many_harmonics(settings.periods, settings.width)
    if settings.harmonic_scale or settings.basis == "gaussian":
        return build.basis(harmonics, expert.scale)
    return Basis.of(harmonics, expert.scale, expert.decay, LONG_PERIOD_SCALE)
