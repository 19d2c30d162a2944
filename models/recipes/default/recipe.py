"""Version 2 of the default model: heads on one table of categories, two mixers and a blend."""

import functools
from dataclasses import replace

import numpy as np

from fourier_beam.models.cycles.basis import Basis
from fourier_beam.models.cycles.periods import many_harmonics
from fourier_beam.models.features.batch import Batch
from fourier_beam.models.features.inputs import ModelInputs
from fourier_beam.models.features.table import COUNTS, PIECE, CategoryTable, Piece
from fourier_beam.models.losses import POISSON
from fourier_beam.models.mixing.params import Priors
from fourier_beam.models.networks.backends import torch_device
from fourier_beam.models.networks.factors.network import FactorNetwork
from fourier_beam.models.networks.factors.params import Head, Layout, Trunk
from fourier_beam.models.recipes.builder import Builder
from fourier_beam.models.runtime import threads
from fourier_beam.models.settings import NO_TIME

# No one step size suits all streams: a deep head, and a fast and a slow one that are linear.
# Each has a twin without time.
HEADS = (
    Head(
        deep=True,
        rate=0.042,
        bias_rate=2.6,
        level_rate=6.0,
        wide_rate=1.1,
        count_rate=0.55,
        factor_rate=0.34,
        wave_rate=2.2,
        trains=1.0,
        prior=0.57,
        clip=3.1,
        waves=7,
        scale=0.33,
        decay=0.26,
    ),
    Head(
        deep=False,
        rate=0.26,
        bias_rate=1.2,
        level_rate=0.4,
        wide_rate=1.25,
        factor_rate=0.55,
        wave_rate=1.3,
        trains=0.15,
        prior=0.06,
        waves=15,
        scale=0.17,
        decay=0.15,
    ),
    Head(
        deep=False,
        rate=0.031,
        bias_rate=1.7,
        level_rate=1.0,
        wide_rate=0.85,
        factor_rate=0.87,
        wave_rate=0.13,
        prior=0.1,
        waves=7,
        scale=2.2,
        decay=0.9,
    ),
)
TRUNK = Trunk(
    rate=0.041,
    fast_rate=0.1,
    count_rate=0.51,
    count_scale=0.11,
    prior=0.4,
    spread=0.13,
    head_start=0.85,
    factor_rate=0.081,
    factor_prior=0.0036,
    factor_decay=0.0063,
    bias_prior=0.34,
    gate_rate=0.062,
    bias_gate_rate=0.056,
    least_gate=0.093,
    forget=7.8e-5,
    step=256,
)
PRIORS = Priors(
    alpha=0.29,
    level=0.63,
    relative_level=0.087,
    category_level=0.32,
    shrink=0.035,
    category_shrink=0.34,
)
LONG_PERIOD_SCALE = 0.5
# The rate that --learning-rate sets. The others keep their ratios to it.
_NOMINAL_RATE = 0.3


def _network(build: Builder, columns: int) -> FactorNetwork:
    settings = build.settings
    harmonics = many_harmonics(settings.periods, settings.width)
    pace, heads = (settings.learning_rate or _NOMINAL_RATE) / _NOMINAL_RATE, []
    for head in HEADS:
        basis = Basis.of(harmonics, head.scale, head.decay, LONG_PERIOD_SCALE)
        if settings.harmonic_scale or settings.basis == "gaussian":
            basis = build.basis(harmonics, head.scale)
        # Bumps have no order of importance.
        waves = len(basis) if settings.basis == "gaussian" else head.waves
        heads.append(replace(head, rate=head.rate * pace, basis=basis, waves=waves))
    heads += [replace(head, basis=None, trains=0.0) for head in heads]
    rates = {name: getattr(TRUNK, name) * pace for name in ("rate", "fast_rate", "factor_rate")}
    trunk = replace(TRUNK, **rates)
    layout = Layout(columns, build.inputs, tuple(settings.hidden), heads, build.outputs)
    unit = replace(basis, waves=tuple(wave._replace(amplitude=1.0) for wave in basis.waves))
    # No size is known at which a GPU would beat the kernel, so --device auto never takes one.
    device = torch_device(settings, 0, fused=True)
    return FactorNetwork(
        build.state,
        "default/network",
        layout,
        heads,
        trunk,
        unit,
        build.loss,
        settings.seed,
        device,
    )


class Default:
    """Periodic heads under a drift tracker, mixed with the same heads without time.

    A batch goes in pieces through five stages, which work on different pieces at once: the table,
    the network, the two mixers and the blend. Each stage alone writes its own arrays.
    """

    def __init__(self, _: str, build: Builder) -> None:
        self._table = build.table = CategoryTable(build.settings, build.state)
        self._network, count = _network(build, self._table.columns), len(HEADS)
        build.networks.append(self._network)
        self._mixers = {
            name: build.mixer(name, *sizes, PRIORS, compact=True)
            for name, sizes in {
                "default/mixer": (2 * count, count, True),
                "no-time/mixer": (count, count, True),
                "default/blend": (2, 2, False),
            }.items()
        }
        self.saved_outputs = {name: mixer.saved_type for name, mixer in self._mixers.items()}
        self.saved_outputs[COUNTS] = self._table.saved_type

    def run(self, inputs: ModelInputs) -> dict[str, np.ndarray]:
        examples, saved = inputs.scaled, inputs.saved_outputs
        # Mixers work in the scaled units, where a bad stretch of labels leaves no large sums. But
        # how far to trust a count depends on its size.
        in_counts = self._network.loss == POISSON
        outputs = np.empty((2, len(examples.event), self._network.layout.classes))

        def experts(piece: Piece) -> tuple[Batch, np.ndarray]:
            own, prior = piece.examples, inputs.prior[piece.places]
            found = self._network.run(piece, prior)
            if not (is_trained := inputs.is_trained[piece.places]).all():
                found[:, ~is_trained] = prior[~is_trained]
            if in_counts:
                found += np.asarray(inputs.centre)[piece.places, None]
                own = replace(own, target=inputs.raw.target[piece.places])
            return replace(own, shares=own.shares * (own.rows > 0)), found

        def mix(name: str, first: int, given: tuple[Batch, np.ndarray]) -> np.ndarray:
            return self._mixers[name].run(given[0], given[1][first:], saved[name])

        def blend(piece: Piece, given: tuple[Batch, np.ndarray], *both: np.ndarray) -> None:
            blended = mix("default/blend", 0, (given[0], np.stack(both)))
            # The blend's weight stays between 0 and 1.
            outputs[0, piece.places] = np.clip(blended, np.minimum(*both), np.maximum(*both))
            outputs[1, piece.places] = both[1]

        large = len(examples.event) > PIECE and self._network.device is None
        stages, learns = threads.Stages(large), examples.steps.is_update.any()
        pieces = self._table.pieces(
            examples,
            inputs.events,
            inputs.prior,
            saved[COUNTS],
            inputs.in_turn,
            stages.wait,
        )
        try:
            for number, piece in enumerate(pieces):
                lane = 0 if learns else number  # With no update, pieces need no order.
                given = stages.submit(("network", lane), functools.partial(experts, piece))
                both = [
                    stages.submit((name, lane), functools.partial(mix, name, first), given)
                    for name, first in (("default/mixer", 0), ("no-time/mixer", len(HEADS)))
                ]
                stages.submit(("blend", lane), functools.partial(blend, piece), given, *both)
        finally:
            stages.wait()
        found = outputs if in_counts else map(inputs.unscaled, outputs)
        return dict(zip(("default", NO_TIME), found, strict=True))
