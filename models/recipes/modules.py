"""The models that are torch modules, and so always run on torch: fmlp-vector and production."""

import functools
from dataclasses import replace
from typing import Any

import numpy as np
from torch import nn

from fourier_beam.models.cycles.basis import Basis
from fourier_beam.models.errors import UsageError, log
from fourier_beam.models.features.batch import Batch, Features
from fourier_beam.models.features.hashing import CODES
from fourier_beam.models.features.inputs import ModelInputs
from fourier_beam.models.networks.imported import import_network, load_weights
from fourier_beam.models.networks.modules import ModuleShape, VectorMLP, seeded
from fourier_beam.models.networks.network import Network
from fourier_beam.models.networks.production import InputWidths, Production, WideAndDeep
from fourier_beam.models.networks.step_rule import StepRule
from fourier_beam.models.recipes.builder import PLAIN_RULE, Builder
from fourier_beam.models.recipes.plain import Plain
from fourier_beam.models.settings import Problem
from fourier_beam.models.state import Role

# Weights that come trained get a lower learning rate.
TRAINED_RULE = replace(PLAIN_RULE, rate=0.01)
# Numeric features are clipped to this, so that they stay finite as float32.
_LARGEST_FEATURE = 1e30


def _network(
    build: Builder, name: str, module: nn.Module, basis: Basis, rule: StepRule, **options: Any
) -> Network:
    """A network with the module's weights and buffers. `options` are fields of `ModuleShape`."""
    shape = ModuleShape(
        inputs=build.inputs,
        hidden=(),
        basis=basis,
        head_terms=0,
        wide_terms=0,
        outputs=build.outputs,
        loss=build.loss,
        module=module,
        **options,
    )
    for part, buffer in shape.stored_buffers().items():
        build.state.declare(f"{name}/buffers/{part}", "shard", Role.STATISTIC, buffer.numpy())
    return build.adopt(name, shape, build.rule(rule), shape.first_weights(), fused=False)


def vector(_: str, build: Builder) -> Plain:
    """--model fmlp-vector: the F-MLP of the paper's Appendix H."""
    basis = build.smooth_basis()
    hidden = tuple(build.settings.hidden)
    with seeded(build.settings.seed):
        module = VectorMLP(build.inputs, hidden, basis, build.outputs)
    network = _network(build, "fmlp-vector", module, basis, PLAIN_RULE, embedding_width=hidden[0])
    return Plain("fmlp-vector", network)


class ProductionModel:
    """--model production: a base network, usually the user's own, with a Fourier layer added.

    The base takes its features by position, so it is given them in the order of the flags.
    """

    def __init__(self, _: str, build: Builder) -> None:
        settings = build.settings
        self.saved_outputs: dict[str, np.dtype] = {}
        self._numeric_positions = _numeric_positions(settings)
        self._categorical_positions = _categorical_positions(settings)
        # A trained network already gives the target's units.
        self._learns_scaled_labels = not settings.base_weights

        basis = build.smooth_basis()
        numeric = len(self._numeric_positions)
        widths = InputWidths(
            scaled=2 * numeric, numeric=numeric, categories=len(self._categorical_positions)
        )
        with seeded(settings.seed):
            module = Production(
                base=_base_network(build, widths),
                input_widths=widths,
                basis=basis,
                aligned_width=settings.hidden[-1],
                outputs=build.outputs,
                xi=settings.xi,
            )
        ignores_categories = widths.categories and "categories" not in module.argument_names
        if ignores_categories and not settings.compare:
            raise UsageError(
                "--base-network takes no `categories`, so it would ignore --categorical; "
                "name its features with --numeric alone"
            )
        self._network = _network(
            build,
            "production",
            module,
            basis,
            rule=TRAINED_RULE if settings.base_weights else PLAIN_RULE,
            allows_cuda_graphs=False,
            learns_scaled_labels=self._learns_scaled_labels,
        )

    def run(self, inputs: ModelInputs) -> dict[str, np.ndarray]:
        examples = inputs.scaled if self._learns_scaled_labels else inputs.raw
        examples = replace(examples, inputs=self._module_inputs(examples, inputs.events))
        outputs = self._network.run(examples)
        if self._learns_scaled_labels:
            outputs = inputs.unscaled(outputs)
        return {"production": outputs}

    def _module_inputs(self, examples: Batch, events: Features) -> np.ndarray:
        """For each example, the columns that `InputWidths` describes."""
        scaled_columns = [0]  # The constant.
        for position in self._numeric_positions:
            value_column = 1 + 2 * position
            scaled_columns += [value_column, value_column + 1]  # The value and its missing flag.

        numeric = np.nan_to_num(events.numeric[:, self._numeric_positions])
        numeric = numeric.clip(-_LARGEST_FEATURE, _LARGEST_FEATURE)
        # An event's first tokens are its categories, one for each column.
        tokens = examples.offsets[:-1, None] + np.array(self._categorical_positions, np.int64)
        codes = events.hashes[tokens] % CODES
        by_event = np.hstack([numeric, codes]).astype(np.float32)
        return np.hstack([examples.inputs[:, scaled_columns], by_event[examples.event]])


def _base_network(build: Builder, widths: InputWidths) -> nn.Module:
    settings = build.settings
    if settings.base_network:
        if settings.holidays:
            _warn_of_holidays(settings.base_network)
        base = import_network(
            settings.base_network,
            numeric=widths.numeric,
            categorical=widths.categories,
            outputs=build.outputs,
        )
    else:
        base = WideAndDeep(widths.numeric, build.outputs)
    if settings.base_weights and build.read:
        load_weights(base, build.read(settings.base_weights))
    return base


@functools.cache
def _warn_of_holidays(base_network: str) -> None:
    """Once, though each shard builds the network. Stored models depend on the columns' order."""
    log.warning(
        "with --holidays, %s gets three more numeric columns, and the columns are not in the order "
        "of --numeric. If it picks them by position, drop --holidays",
        base_network,
    )


def _numeric_positions(settings: Problem) -> list[int]:
    """Where each number is in an event, in the order of --numeric."""
    places = [settings.numeric_places[name] for name in settings.numeric or ()]
    return [position for place in places for position in range(place.start, place.stop)]


def _categorical_positions(settings: Problem) -> list[int]:
    """Where each token is in an event, in the order of --categorical and then of --cross."""
    names = [*(settings.categorical or ()), *settings.cross]
    return [settings.token_columns.index(name) for name in names]
