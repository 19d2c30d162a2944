"""--model linear: each coefficient of the series is linear in the features."""

import numpy as np

from fourier_beam.models.cycles.periods import few_harmonics
from fourier_beam.models.features.inputs import ModelInputs
from fourier_beam.models.networks.network import Network
from fourier_beam.models.networks.params import StepRule
from fourier_beam.models.recipes.builder import Builder, Model
from fourier_beam.models.recipes.plain import Plain

# The scale of the harmonics, and the rule. Exact labels want long steps, and noisy ones short.
PACES = {
    "slow": (0.2, StepRule(0.1, forget=1e-5)),
    "fast": (0.4, StepRule(0.3, forget=1e-5)),
}


def _network(build: Builder, name: str, scale: float, rule: StepRule) -> Network:
    basis = build.basis(few_harmonics(build.settings.periods), scale)
    rule = build.rule(rule, relative=rule.rate / PACES["fast"][1].rate)
    return build.linear(name, build.inputs, basis, rule)


class TwoPaces:
    """A slow and a fast model, weighed online. Their weighted sum is a linear model too."""

    def __init__(self, build: Builder) -> None:
        self._networks = [_network(build, f"linear/{name}", *pace) for name, pace in PACES.items()]
        self._mixer = build.mixer("linear/blend", len(PACES), len(PACES), tracks=False)
        self.saved_outputs: dict[str, np.dtype] = {"linear/blend": self._mixer.saved_type}

    def run(self, inputs: ModelInputs) -> dict[str, np.ndarray]:
        both = np.stack([inputs.run(network) for network in self._networks])
        blend = self._mixer.run(inputs.raw, both, inputs.saved_outputs["linear/blend"])
        return {"linear": np.clip(blend, np.minimum(*both), np.maximum(*both))}


def linear(_: str, build: Builder) -> Model:
    """With plain SGD it is one model, as in the paper."""
    if build.settings.optimizer == "sgd":
        return Plain("linear", _network(build, "linear", *PACES["fast"]))
    return TwoPaces(build)
