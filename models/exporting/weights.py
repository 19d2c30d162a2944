"""Takes all that a prediction reads out of a bank that has no key, as `whole.Model`."""

from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.utils import _pytree as pytree

from fourier_beam.models.bank import ModelBank
from fourier_beam.models.exporting import whole
from fourier_beam.models.exporting.times import clock_around
from fourier_beam.models.features.counts import KeyClocks, TokenCounts
from fourier_beam.models.features.inputs import ModelInputs
from fourier_beam.models.features.moment_scaler import NumberScales
from fourier_beam.models.mixing import definition as mixing
from fourier_beam.models.mixing import tensors
from fourier_beam.models.mixing.mixer import Mixer
from fourier_beam.models.mixing.params import EVIDENCE, RESIDUAL
from fourier_beam.models.networks.definition import mean_of_iterates
from fourier_beam.models.networks.factors import definition as factors
from fourier_beam.models.networks.factors.params import BIAS
from fourier_beam.models.networks.layer import FourierLayer
from fourier_beam.models.networks.network import Network
from fourier_beam.models.networks.params import UPDATES
from fourier_beam.models.recipes.default import definition as default
from fourier_beam.models.recipes.default.parts import LabelScales, Parts
from fourier_beam.models.recipes.default.recipe import Default
from fourier_beam.models.recipes.plain import Plain
from fourier_beam.models.settings import ModelSettings


class Exported(NamedTuple):
    model: whole.Model
    # The token of each entry of the default's table, and the bucket of each row of an F-MLP's.
    # Both leave out entry 0, which stands for all that are unknown.
    tokens: np.ndarray
    buckets: np.ndarray


def exported(
    bank: ModelBank, settings: ModelSettings, newest: int, missing_codes: np.ndarray
) -> Exported:
    """`newest` is the time of the newest event that it has had."""
    slot = bank.state.sizes["slot"] - 1  # That is slot 0 until an event has come.
    by_slot, scaler = bank.scaling()
    recipe = bank.main_model
    tokens = np.empty(0, np.int64)
    mean: whole.DefaultModel | whole.Fmlp
    if isinstance(recipe, Default):
        mean = _default(recipe.parts, slot, by_slot.inputs)
        tokens = bank.state["table/hashes"][1:]
    else:
        assert isinstance(recipe, Plain)
        scale = np.broadcast_to(by_slot.inputs.scale, slot + 1)[slot]
        centre = np.broadcast_to(by_slot.inputs.centre, slot + 1)[slot]
        mean = _fmlp(recipe.network, slot, scale, centre)

    spread = None
    if quantiles := bank.spreads.get(settings.model):
        scale, shifts = quantiles.scale_and_shifts(slot)
        spread = _fmlp(quantiles.network, slot, scale, centre=scale * shifts)
    bounds = None
    if by_slot.bounds:
        least, most = by_slot.bounds
        bounds = _tensor(least[slot]), _tensor(most[slot])

    model = whole.Model(
        settings=settings,
        clock=clock_around(settings, newest),
        missing_codes=torch.tensor([*missing_codes, np.inf, -np.inf], dtype=torch.float32),
        scales=NumberScales(*map(_tensor, scaler.looked_up(np.array(slot)))),
        mean=mean,
        spread=spread,
        bounds=bounds,
    )
    return Exported(model, tokens, buckets=bank.state["categories"][1:])


def _tensor(array: Any) -> Tensor:
    return torch.from_numpy(np.array(array, order="C"))


def _default_parameters(parts: Parts, slot: int) -> tuple[default.Parameters, Tensor]:
    """One key's parameters, and the gates of its columns."""
    network = parts.network
    mixers = parts.mixers
    flat = np.append(network["weights"][slot], np.float32(0))  # With the fixed zero.
    weights = pytree.tree_map(lambda places: _tensor(flat[places]), network.places())
    heads = factors.Heads(weights.constants, weights.waves, weights.levels)
    parameters = default.Parameters(
        network=factors.Parameters(weights.hidden, heads),
        head_limit=network.limit,
        periodic_weights=tensors.weights_of(mixers.periodic, slot, _tensor),
        periodic_drift=tensors.drift_of(mixers.periodic, slot, _tensor),
        timeless_weights=tensors.weights_of(mixers.timeless, slot, _tensor),
        timeless_drift=tensors.drift_of(mixers.timeless, slot, _tensor),
        blend_weights=tensors.weights_of(mixers.blend, slot, _tensor),
    )
    return parameters, weights.gates


def _default(parts: Parts, slot: int, by_slot: ModelInputs) -> whole.DefaultModel:
    table = parts.table
    network = parts.network
    mixers = parts.mixers
    counts = table.counts()
    only_slot = np.array([slot])
    parameters, gates = _default_parameters(parts, slot)
    labels = LabelScales.of(by_slot, network.loss).take(only_slot)
    return whole.DefaultModel(
        parameters=parameters,
        tables=whole.DefaultTables(
            counts=TokenCounts(*(_tensor(counts.entries[name]) for name in TokenCounts._fields)),
            rows=_tensor(counts.entries["row"]),
            biases=_tensor(network["biases"][:, BIAS, : len(network.layout.outputs)]),
            factors=_tensor(network.state["table/factors"]),
            periodic=_category_levels(mixers.periodic),
            timeless=_category_levels(mixers.timeless),
        ),
        has_category_levels=mixers.periodic.by_category,
        gates=gates,
        fourier_layer=FourierLayer(0, network.basis),
        count_rules=table.rules,
        count_scale=network.trunk.count_scale,
        count_means=_tensor(counts.means[only_slot]),
        key=KeyClocks(*(_tensor(counts.keys[name][only_slot]) for name in KeyClocks._fields)),
        labels=default.LabelScale(*map(_tensor, labels)),
    )


def _category_levels(mixer: Mixer) -> whole.CategoryLevels:
    arrays = mixer.arrays()
    residual = _tensor(arrays.category_sums[:, :, RESIDUAL])
    evidence = _tensor(arrays.category_sums[:, :, EVIDENCE])
    return whole.CategoryLevels(mixing.Sums(residual, evidence), _tensor(arrays.category_ticks))


def _fmlp(network: Network, slot: int, scale: float, centre: float | np.ndarray) -> whole.Fmlp:
    weights = _tensor(network["weights"][slot])
    table = _tensor(network["rows"])
    if network.rule.average:
        updates = _tensor(network[UPDATES][slot])
        weights = mean_of_iterates(weights, _tensor(network["weights_lag"][slot]), updates)
        table = mean_of_iterates(table, _tensor(network["rows_lag"]), updates)
    return whole.Fmlp(
        shape=network.shape,
        parameters={name: view.clone() for name, view in network.shape.views(weights).items()},
        table=table,
        fourier_layer=FourierLayer(0, network.shape.basis),
        scale=_tensor(np.float64(scale)),
        centre=_tensor(np.float64(centre)),
    )
