"""--model kernel: each coefficient of the series is a function in a kernel's Hilbert space.

kernel_methods/definition.py has the equations.
"""

from dataclasses import replace

import numpy as np

from fourier_beam.models.config.schedules import Schedule
from fourier_beam.models.cycles.basis import Basis
from fourier_beam.models.cycles.periods import few_harmonics
from fourier_beam.models.features.inputs import ModelInputs
from fourier_beam.models.kernel_methods.definition import TOKEN_WIDTH
from fourier_beam.models.kernel_methods.exact import Expansion
from fourier_beam.models.kernel_methods.nystrom import Nystrom
from fourier_beam.models.kernel_methods.points import as_points
from fourier_beam.models.kernel_methods.random_features import RandomFeatures
from fourier_beam.models.losses import LOGISTIC, POISSON, SOFTMAX, SQUARED
from fourier_beam.models.networks.params import StepRule
from fourier_beam.models.recipes.builder import Builder

DEFAULT_SIZES = {"nystrom": 128, "random": 1024, "exact": 20_000}
HARMONIC_SCALE = 0.4
# The greatest curvature of each loss. That of counts has no limit, so theirs is a guess.
CURVATURES = {LOGISTIC: 0.25, SOFTMAX: 0.5, SQUARED: 1.0, POISSON: 2.0}
# The rate of the paper's Theorem 9 is σ/λ, which is unknown. So by default the rate stays at its
# limit for about this many cycles, and shrinks after that.
FULL_CYCLES = 16


def _step_rule(basis: Basis, loss: int) -> StepRule:
    """Plain descent, at a rate that never passes the one at which an update could overshoot."""
    terms = basis.at(np.zeros((1, len(basis.periods))))
    self_similarity = 2 * np.square(terms).sum()  # (1 + K(x, x)) × basis(t) · basis(t)
    limit = 1 / (self_similarity * CURVATURES[loss])
    return StepRule(FULL_CYCLES * limit, adaptive=False, schedule=Schedule("kernel"), most=limit)


class KernelModel:
    """Makes a point of each event, and learns on those in the form that --kernel-form names."""

    def __init__(self, name: str, build: Builder) -> None:
        settings = build.settings
        self.saved_outputs: dict[str, np.dtype] = {}
        self._width = build.inputs - 1  # A point has no constant.
        if settings.token_columns:
            self._width += TOKEN_WIDTH
        # Distances grow with the root of the number of features, so the kernel's reach does too.
        self._reach = settings.kernel_width * max(settings.feature_count, 1) ** 0.5

        basis = build.basis(few_harmonics(settings.periods), HARMONIC_SCALE)
        rule = build.rule(_step_rule(basis, build.loss))
        size = settings.kernel_size or DEFAULT_SIZES[settings.kernel_form]
        self._form: Expansion | Nystrom | RandomFeatures
        if settings.kernel_form == "exact":
            self._network = build.linear("kernel", 1, basis, rule)
            self._form = Expansion(self._network, self._width, size)
            return
        if settings.kernel_form == "random":
            self._form = RandomFeatures(build.state, self._width, size, settings.seed)
        else:
            self._form = Nystrom(build.state, self._width, size)
        self._network = build.linear("kernel", 1 + self._form.size, basis, rule)

    def run(self, inputs: ModelInputs) -> dict[str, np.ndarray]:
        examples = inputs.scaled
        points = as_points(
            inputs=examples.inputs,
            event=examples.event,
            offsets=examples.offsets,
            hashes=inputs.events.hashes.copy(),  # A read-only array would be compiled for anew.
            shares=examples.shares,
            width=self._width,
            reach=self._reach,
        )
        if isinstance(self._form, Expansion):
            return {"kernel": inputs.unscaled(self._form.run(examples, points))}
        features = self._form.inputs(examples.steps, points)
        no_tokens = np.zeros_like(examples.offsets)  # The tokens are in the points already.
        examples = replace(examples, inputs=features, offsets=no_tokens)
        return {"kernel": inputs.run(self._network, examples)}
