"""Quantiles around a model of the mean.

A second F-MLP learns, by the pinball loss, the quantiles of the errors that the mean really made.
A shift per level then moves by whether the quantile, as it was predicted, covered the label. That
is still only where coverage is right, so coverage corrects itself under drift and delay.
"""

from dataclasses import replace
from statistics import NormalDist

import numpy as np

from fourier_beam.models.cycles.basis import Basis
from fourier_beam.models.features.batch import Batch, Steps
from fourier_beam.models.features.plain_scaler import Scaler
from fourier_beam.models.features.robust_scaler import RobustScaler
from fourier_beam.models.losses import PINBALL
from fourier_beam.models.networks.params import Shape, StepRule, first_weights
from fourier_beam.models.recipes.builder import Builder
from fourier_beam.models.runtime.jit import compiled
from fourier_beam.models.state import Role
from fourier_beam.models.tasks.base import standardised

RULE = StepRule(0.04, wide_rate=0.5, level_rate=4, forget=1e-3)
_SHIFT_RATE, _SHIFT_MEMORY = 0.03, 0.999


@compiled
def _shifted(
    examples: tuple[Steps, np.ndarray, np.ndarray, np.ndarray],
    quantiles: np.ndarray,
    scale: np.ndarray,
    levels: np.ndarray,
    shifts: np.ndarray,
    saved: np.ndarray,
) -> None:
    """Shift and order `quantiles` in place. shifts[slot] has the shifts, then Adagrad's squares."""
    steps, event, target, weight = examples
    for step in range(len(steps.slot)):
        slot, start, end = steps.slot[step], steps.start[step], steps.end[step]
        for c in range(len(levels)):
            slope = 0.0
            for example in range(start, end):
                if steps.is_update[step]:
                    covered = target[example] <= saved[event[example], 1 + c]
                    slope += weight[example] * (covered - levels[c])
                    continue
                value, place = quantiles[example, c] + scale[example] * shifts[slot, 0, c], c
                while place and quantiles[example, place - 1] > value:
                    quantiles[example, place], place = quantiles[example, place - 1], place - 1
                quantiles[example, place] = value
            if steps.is_update[step]:
                shifts[slot, 1, c] = shifts[slot, 1, c] * _SHIFT_MEMORY + slope * slope
                shifts[slot, 0, c] -= _SHIFT_RATE * slope / np.sqrt(shifts[slot, 1, c] + 1)
        for example in range(start, start if steps.is_update[step] else end):
            for c in range(len(levels)):
                saved[event[example], 1 + c] = quantiles[example, c]


class Spread:
    def __init__(self, build: Builder, name: str, basis: Basis, robust: bool) -> None:
        state, terms, levels = build.state, len(basis), tuple(build.settings.quantiles or ())
        shape = Shape(build.inputs, (16,), basis, terms, terms, len(levels), PINBALL, levels)
        weights = first_weights(shape, [0], 0.125)
        shape.views(weights)["level"][:, 0] = [NormalDist().inv_cdf(level) for level in levels]
        self.network = build.adopt(name, shape, RULE, weights, fused=True)
        self._scaler = (RobustScaler if robust else Scaler)(state, f"{name}/errors")
        self._state, self._shifts, self._levels = state, f"{name}/shifts", np.array(levels)
        state.declare(self._shifts, "slot", Role.PARAMETER, np.zeros((2, len(levels))))

    def run(
        self, examples: Batch, mean: np.ndarray, trained: np.ndarray, saved: np.ndarray
    ) -> np.ndarray:
        """Per example: the mean, then the quantiles in order. `saved` keeps them as predicted."""
        learn = examples.learning()
        saved[examples.event[~learn], 0] = np.where(trained, mean, np.nan)[~learn]
        errors = np.where(learn, examples.target - saved[examples.event, 0], np.nan)
        if isinstance(self._scaler, RobustScaler):
            _, bias, deviation, *_ = self._scaler.scales(examples.steps, examples.cycles, errors)
        else:
            _, bias, deviation = self._scaler.moments(examples.steps, errors)
        scale = np.hypot(bias, deviation)
        target = standardised(np.nan_to_num(errors), 0.0, scale)
        weight = np.where(np.isnan(errors) | (scale == 0), 0, examples.weight)
        spread = self.network.run(replace(examples, target=target, weight=weight))
        quantiles = mean[:, None] + scale[:, None] * spread
        arrays = (examples.steps, examples.event, examples.target, weight)
        _shifted(arrays, quantiles, scale, self._levels, self._state[self._shifts], saved)
        return np.column_stack([mean, quantiles])
