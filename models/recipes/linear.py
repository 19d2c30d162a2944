"""--model linear: each coefficient of the Fourier series is linear in the features."""

from typing import NamedTuple

import numpy as np

from fourier_beam.models.cycles.periods import few_harmonics
from fourier_beam.models.features.inputs import ModelInputs
from fourier_beam.models.networks.network import Network
from fourier_beam.models.networks.step_rule import StepRule
from fourier_beam.models.recipes.builder import Builder, Model
from fourier_beam.models.recipes.plain import Plain


class Expert(NamedTuple):
    harmonic_scale: float
    rule: StepRule


# Noisy labels want a low learning rate, and exact labels a high one.
SLOW = Expert(harmonic_scale=0.2, rule=StepRule(rate=0.1, forget=1e-5))
FAST = Expert(harmonic_scale=0.4, rule=StepRule(rate=0.3, forget=1e-5))
_BLEND = "linear/blend"


def linear(_: str, build: Builder) -> Model:
    """With plain SGD it is one network, as in the paper."""
    if build.settings.optimizer == "sgd":
        return Plain("linear", _network(build, "linear", FAST))
    return SlowAndFast(build)


class SlowAndFast:
    """Two linear models, weighed online. Their weighted sum is a linear model too."""

    def __init__(self, build: Builder) -> None:
        self._slow = _network(build, "linear/slow", SLOW)
        self._fast = _network(build, "linear/fast", FAST)
        self._mixer = build.mixer(_BLEND, experts=2, leading=2, tracks=False)
        self.saved_outputs: dict[str, np.dtype] = {_BLEND: self._mixer.saved_type}

    def run(self, inputs: ModelInputs) -> dict[str, np.ndarray]:
        slow = inputs.run(self._slow)
        fast = inputs.run(self._fast)
        blend = self._mixer.run(inputs.raw, np.stack([slow, fast]), inputs.saved_outputs[_BLEND])
        # The clip keeps the blend's weight between 0 and 1.
        return {"linear": np.clip(blend, np.minimum(slow, fast), np.maximum(slow, fast))}


def _network(build: Builder, name: str, expert: Expert) -> Network:
    basis = build.basis(few_harmonics(build.settings.periods), expert.harmonic_scale)
    rule = build.rule(expert.rule, relative=expert.rule.rate / FAST.rule.rate)
    return build.linear(name, build.inputs, basis, rule)
