"""The parts of the default model, with their arrays declared in a shard's State."""

import functools
from dataclasses import replace
from typing import Generic, NamedTuple, TypeVar

import numpy as np

from fourier_beam.models.cycles.basis import Basis
from fourier_beam.models.cycles.periods import many_harmonics
from fourier_beam.models.features.inputs import ModelInputs
from fourier_beam.models.features.table import CategoryTable
from fourier_beam.models.losses import POISSON
from fourier_beam.models.mixing.mixer import Mixer
from fourier_beam.models.networks.factors.hyperparameters import Head
from fourier_beam.models.networks.factors.layout import WeightLayout
from fourier_beam.models.networks.factors.params import FactorParams
from fourier_beam.models.networks.factors.widths import WidthScales
from fourier_beam.models.recipes.builder import Builder
from fourier_beam.models.recipes.default import tuning
from fourier_beam.models.settings import ModelSettings

_Each = TypeVar("_Each")


class Mixers(NamedTuple, Generic[_Each]):
    """Something for each of the three mixers."""

    periodic: _Each
    timeless: _Each
    blend: _Each


class Parts(NamedTuple):
    table: CategoryTable
    network: FactorParams
    mixers: Mixers[Mixer]


class LabelScales(NamedTuple):
    """`definition.LabelScale`, in NumPy."""

    is_trained: np.ndarray
    prior: np.ndarray
    shift: np.ndarray
    scale: np.ndarray
    centre: np.ndarray

    @classmethod
    def of(cls, inputs: ModelInputs, loss: int) -> "LabelScales":
        """Mixers work in the scaled units, where a bad stretch of labels leaves no large sums.

        Counts are the exception, since how far to trust one depends on its size.
        """
        zeros = np.zeros((len(inputs.prior), 1))
        centre = zeros + np.reshape(inputs.centre, (-1, 1))
        return cls(
            is_trained=inputs.is_trained[:, None],
            prior=inputs.prior,
            shift=centre if loss == POISSON else zeros,
            scale=zeros + np.reshape(inputs.scale, (-1, 1)),
            centre=zeros if loss == POISSON else centre,
        )

    def take(self, examples: np.ndarray) -> "LabelScales":
        return LabelScales(*(field[examples] for field in self))


def has_category_levels(settings: ModelSettings) -> bool:
    """Whether the mixers follow each category's drift. Before version 3 they do on every log."""
    is_wide = len(settings.token_columns) > tuning.MOST_COLUMNS_WITH_LEVELS
    return settings.versions["default"] < 3 or not is_wide


def _width_scales(settings: ModelSettings) -> WidthScales:
    """Before version 3, the step sizes are the same at every width."""
    hidden = tuple(settings.hidden)
    return WidthScales.ones(hidden) if settings.versions["default"] < 3 else WidthScales.of(hidden)


def build_parts(build: Builder) -> Parts:
    table = CategoryTable(build.settings, build.state)
    network = _network(build, table.columns)
    build.table = table
    build.networks.append(network)

    mixer = functools.partial(
        build.mixer,
        priors=tuning.PRIORS,
        compact=True,
        by_category=has_category_levels(build.settings),
    )
    heads = len(tuning.HEADS)
    mixers = Mixers(
        periodic=mixer("default/mixer", experts=2 * heads, leading=heads, tracks=True),
        timeless=mixer("no-time/mixer", experts=heads, leading=heads, tracks=True),
        blend=mixer("default/blend", experts=2, leading=2, tracks=False),
    )
    return Parts(table, network, mixers)


def _network(build: Builder, columns: int) -> FactorParams:
    settings = build.settings
    pace = (settings.learning_rate or tuning.NOMINAL_RATE) / tuning.NOMINAL_RATE
    trunk = replace(
        tuning.TRUNK,
        rate=tuning.TRUNK.rate * pace,
        fast_rate=tuning.TRUNK.fast_rate * pace,
        factor_rate=tuning.TRUNK.factor_rate * pace,
    )
    periodic = [_with_basis(build, replace(head, rate=head.rate * pace)) for head in tuning.HEADS]
    timeless = [replace(head, basis=None, trunk_share=0.0) for head in periodic]
    heads = periodic + timeless

    # The heads' bases differ only in their amplitudes.
    basis = _basis(build, tuning.HEADS[-1])
    undamped = replace(basis, waves=tuple(wave._replace(amplitude=1.0) for wave in basis.waves))
    return FactorParams(
        build.state,
        "default/network",
        layout=WeightLayout(columns, build.inputs, tuple(settings.hidden), heads, build.outputs),
        heads=heads,
        trunk=trunk,
        scales=_width_scales(settings),
        basis=undamped,
        loss=build.loss,
        seed=settings.seed,
    )


def _with_basis(build: Builder, head: Head) -> Head:
    basis = _basis(build, head)
    if build.settings.basis == "gaussian":
        # Bumps have no order of importance, so every one of them depends on the features.
        return replace(head, basis=basis, waves=len(basis))
    return replace(head, basis=basis)


def _basis(build: Builder, head: Head) -> Basis:
    settings = build.settings
    harmonics = many_harmonics(settings.periods, settings.width)
    if settings.harmonic_scale or settings.basis == "gaussian":
        return build.basis(harmonics, head.scale)
    return Basis.of(harmonics, head.scale, head.decay, tuning.LONG_PERIOD_SCALE)
