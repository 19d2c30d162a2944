"""The models that are torch modules, and so always run on torch."""

from dataclasses import replace

import numpy as np
from torch import nn

from fourier_beam.models.config.flags import plain_name
from fourier_beam.models.cycles.basis import Basis
from fourier_beam.models.errors import UsageError
from fourier_beam.models.features.hashing import CODES
from fourier_beam.models.features.inputs import ModelInputs
from fourier_beam.models.networks.imported import import_network, load_weights
from fourier_beam.models.networks.modules import ModuleShape, VectorMLP, seeded
from fourier_beam.models.networks.network import Network
from fourier_beam.models.networks.params import StepRule
from fourier_beam.models.networks.production import Production, WideAndDeep
from fourier_beam.models.recipes.builder import PLAIN_RULE, Builder
from fourier_beam.models.recipes.plain import Plain
from fourier_beam.models.state import Role

# Trained weights are moved gently.
TRAINED_RULE = replace(PLAIN_RULE, rate=0.01)


def _network(
    build: Builder, name: str, module: nn.Module, basis: Basis, rule: StepRule, **how: int
) -> Network:
    sizes = (build.inputs, (), basis, 0, 0, build.outputs, build.loss)
    shape = ModuleShape(*sizes, module=module, **how)  # type: ignore[arg-type]
    for part, values in shape.buffers().items():
        build.state.declare(f"{name}/buffers/{part}", "shard", Role.STATISTIC, values)
    return build.adopt(name, shape, build.rule(rule), shape.first_weights(), fused=False)


def vector(_: str, build: Builder) -> Plain:
    basis, hidden = build.smooth_basis(), tuple(build.settings.hidden)
    with seeded(build.settings.seed):
        module = VectorMLP(build.inputs, hidden, basis, build.outputs)
    network = _network(build, "fmlp-vector", module, basis, PLAIN_RULE, embeds=hidden[0])
    return Plain("fmlp-vector", network)


def _places(names: tuple[str, ...]) -> list[int]:
    """Where events keep each of these features."""
    return [sorted(names, key=plain_name).index(name) for name in names]


class ProductionModel:
    """A network gets its features in the order of the flags, since it takes them by place."""

    def __init__(self, _: str, build: Builder) -> None:
        settings, basis = build.settings, build.smooth_basis()
        self._numeric = _places(tuple(settings.numeric or ()))
        self._categorical = _places(tuple(settings.categorical or ()))
        numeric, categorical = len(self._numeric), len(self._categorical)
        sizes = {"numeric": numeric, "categorical": categorical, "outputs": build.outputs}
        with seeded(settings.seed):
            if settings.base_network:
                base = import_network(settings.base_network, **sizes)
            else:
                base = WideAndDeep(numeric, build.outputs)
            if settings.base_weights and build.read:
                load_weights(base, build.read(settings.base_weights))
            columns = (2 * numeric, numeric, categorical)
            module = Production(
                base, columns, basis, settings.hidden[-1], build.outputs, settings.xi
            )
        if categorical and "categories" not in module.arguments and not settings.compare:
            raise UsageError(
                "--base-network takes no `categories`, so it would ignore --categorical; "
                "name its features with --numeric alone"
            )
        # A trained network already gives the target's units.
        self._scaled = not settings.base_weights
        rule, how = PLAIN_RULE if self._scaled else TRAINED_RULE, {"scaled": self._scaled}
        self._network = _network(build, "production", module, basis, rule, replays=False, **how)
        self.saved_outputs: dict[str, np.dtype] = {}

    def run(self, inputs: ModelInputs) -> dict[str, np.ndarray]:
        examples = inputs.scaled if self._scaled else inputs.raw
        scaled = [0, *(1 + 2 * place + flag for place in self._numeric for flag in (0, 1))]
        numeric = np.nan_to_num(inputs.events.numeric[:, self._numeric]).clip(-1e30, 1e30)
        firsts = examples.offsets[:-1, None] + np.array(self._categorical, np.int64)
        raw = np.hstack([numeric, inputs.events.hashes[firsts] % CODES]).astype(np.float32)
        examples = replace(
            examples, inputs=np.hstack([examples.inputs[:, scaled], raw[examples.event]])
        )
        outputs = self._network.run(examples)
        return {"production": inputs.unscaled(outputs) if self._scaled else outputs}
