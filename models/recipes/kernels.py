"""--model kernel: each coefficient of the series is a function in a kernel's Hilbert space."""

from dataclasses import replace

import numpy as np

from fourier_beam.models.config.schedules import Schedule
from fourier_beam.models.cycles.periods import few_harmonics
from fourier_beam.models.features.inputs import ModelInputs
from fourier_beam.models.kernel_methods import forms
from fourier_beam.models.losses import LOGISTIC, POISSON, SOFTMAX, SQUARED
from fourier_beam.models.networks.params import StepRule
from fourier_beam.models.recipes.builder import Builder

SIZES = {"nystrom": 128, "random": 1024, "exact": 20_000}
SCALE = 0.4
# The loss's curvature at most, or for counts a guess. With the kernel's diagonal it bounds a step.
CURVATURES = {LOGISTIC: 0.25, SOFTMAX: 0.5, SQUARED: 1.0, POISSON: 2.0}
# Theorem 9's rate is σ/λ, which no one knows. By default steps start to shrink at this cycle.
FULL_CYCLES = 16


class KernelModel:
    def __init__(self, _: str, build: Builder) -> None:
        settings, state = build.settings, build.state
        basis = build.basis(few_harmonics(settings.periods), SCALE)
        diagonal = 2 * np.square(basis.at(np.zeros((1, len(basis.periods))))).sum()
        most = 1 / (diagonal * CURVATURES[build.loss])
        schedule = Schedule("kernel")
        rule = build.rule(StepRule(FULL_CYCLES * most, False, schedule=schedule, most=most))
        self._width = (
            build.inputs - 1 + forms.TOKEN_WIDTH * bool(settings.categorical or settings.text)
        )
        self._reach = settings.kernel_width * max(len(settings.features), 1) ** 0.5
        size = settings.kernel_size or SIZES[settings.kernel_form]
        self._form: forms.Expansion | forms.Nystrom | forms.RandomFeatures
        if settings.kernel_form == "exact":
            self._network = build.linear("kernel", 1, basis, rule)
            self._form = forms.Expansion(self._network, self._width, size)
        else:
            if settings.kernel_form == "random":
                self._form = forms.RandomFeatures(state, self._width, size, settings.seed)
            else:
                self._form = forms.Nystrom(state, self._width, size)
            self._network = build.linear("kernel", 1 + self._form.size, basis, rule)
        self.saved_outputs: dict[str, np.dtype] = {}

    def run(self, inputs: ModelInputs) -> dict[str, np.ndarray]:
        examples = inputs.scaled
        tokens = (examples.offsets, inputs.events.hashes.copy(), examples.shares)
        points = forms.points(examples.inputs, examples.event, tokens, self._width, self._reach)
        if isinstance(self._form, forms.Expansion):
            return {"kernel": inputs.unscaled(self._form.run(examples, points))}
        # Tokens are in the points, so the network is given none.
        features, offsets = (
            self._form.inputs(examples.steps, points),
            np.zeros_like(examples.offsets),
        )
        return {
            "kernel": inputs.run(self._network, replace(examples, inputs=features, offsets=offsets))
        }
