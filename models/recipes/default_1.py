"""Version 1 of the default model: eight networks, two mixers and a blend of those."""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np

from fourier_beam.models.cycles.basis import Basis
from fourier_beam.models.cycles.periods import many_harmonics
from fourier_beam.models.features.inputs import ModelInputs
from fourier_beam.models.networks.network import Network
from fourier_beam.models.networks.params import Shape, StepRule
from fourier_beam.models.recipes.builder import Builder
from fourier_beam.models.runtime import threads
from fourier_beam.models.settings import COMPANIONS


class Expert(NamedTuple):
    """A network of the default model. `scale` and `decay` shape its basis; see `Basis.of`."""

    deep: bool
    scale: float
    decay: float
    rule: StepRule


# No one step size suits all streams, so a slow and a fast network of each kind are mixed.
EXPERTS = {
    "slow": Expert(True, 0.3, 0.25, StepRule(0.03, wide_rate=0.25, level_rate=8)),
    "fast": Expert(True, 0.15, 0.5, StepRule(0.3, wide_rate=0.5, forget=2.5e-5, clip=2.5)),
    "wide-slow": Expert(False, 0.2, 0.25, StepRule(0.1, level_rate=0.5, clip=2.5)),
    "wide-fast": Expert(False, 0.15, 0.2, StepRule(0.5, level_rate=0.5, prior=0.1, clip=2.5)),
}
# The frequencies whose coefficients depend on the features. With the constant: two vectors.
FEATURE_WAVES = 15
LONG_PERIOD_SCALE = 0.5


def _expert(build: Builder, name: str, expert: Expert, periodic: bool, number: int) -> Network:
    settings, basis = build.settings, build.no_time
    harmonics = many_harmonics(settings.periods, settings.width)
    if periodic and (settings.harmonic_scale or settings.basis == "gaussian"):
        basis = build.basis(harmonics, expert.scale)
    elif periodic:
        basis = Basis.of(harmonics, expert.scale, expert.decay, LONG_PERIOD_SCALE)
    # Bumps have no order of importance.
    terms = len(basis if settings.basis == "gaussian" else basis.first(FEATURE_WAVES))
    hidden = tuple(settings.hidden) if expert.deep else ()
    shape = Shape(build.inputs, hidden, basis, terms, terms, build.outputs, build.loss)
    rule = build.rule(expert.rule, expert.rule.rate / EXPERTS["fast"].rule.rate)
    return build.network(name, shape, rule, number)


class Default:
    """Periodic experts under a drift tracker, mixed with the same learner without time."""

    def __init__(self, model: str, build: Builder) -> None:
        self._names = model, no_time = model, COMPANIONS[model]
        self._networks = [
            _expert(build, f"{owner}/{name}", expert, owner == model, number)
            for owner in self._names
            for number, (name, expert) in enumerate(EXPERTS.items())
        ]
        self._parallel = all(network.device is None for network in self._networks)
        count = len(EXPERTS)
        self._mixers = {
            name: build.mixer(name, *sizes)
            for name, sizes in {
                f"{model}/mixer": (2 * count, count, True),
                f"{no_time}/mixer": (count, count, True),
                f"{model}/blend": (2, 2, False),
            }.items()
        }
        self.saved_outputs: dict[str, np.dtype] = {
            name: mixer.saved_type for name, mixer in self._mixers.items()
        }

    def run(self, inputs: ModelInputs) -> dict[str, np.ndarray]:
        def mix(name: str, experts: np.ndarray) -> np.ndarray:
            return self._mixers[name].run(inputs.raw, experts, inputs.saved_outputs[name])

        # Parts share no state, so threads change no bit. On less, they cost more than they save.
        each: Callable[..., Iterable[Any]] = map
        if self._parallel and len(inputs.raw.event) > 2000:
            each = threads.pool().map

        def fill(number: int) -> None:
            experts[number] = inputs.run(self._networks[number])

        shape = len(self._networks), len(inputs.raw.event), self._networks[0].shape.outputs
        experts = np.empty(shape)
        list(each(fill, range(len(experts))))
        *names, last = self._mixers
        both = np.stack(list(each(mix, names, (experts, experts[len(EXPERTS) :]))))
        # The blend's weight stays between 0 and 1.
        blend = np.clip(mix(last, both), np.minimum(*both), np.maximum(*both))
        return dict(zip(self._names, (blend, both[1]), strict=True))
