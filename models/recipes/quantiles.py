"""Quantiles around a model of the mean.

    quantile_k = mean + scale × (network_k(x, t) + shift_k)

`scale` is the root mean square of the errors that the mean really made. The network is a second
F-MLP, which learns the quantiles of those errors by the pinball loss. Each level's shift falls when
the quantile, as it was predicted, covered the label, and rises when it did not. A shift is at rest
only where coverage is right, so coverage corrects itself under drift and delay.
"""

from dataclasses import replace
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from fourier_beam.models.cycles.basis import Basis
from fourier_beam.models.features.batch import Batch, Steps
from fourier_beam.models.features.moment_scaler import MomentScaler
from fourier_beam.models.features.robust_scaler import RobustScaler
from fourier_beam.models.losses import PINBALL
from fourier_beam.models.networks.params import Shape, first_weights
from fourier_beam.models.networks.step_rule import StepRule
from fourier_beam.models.recipes.builder import Builder
from fourier_beam.models.runtime.jit import compiled, helper
from fourier_beam.models.state import Role
from fourier_beam.models.tasks.base import standardised

RULE = StepRule(rate=0.04, wide_rate=0.5, level_rate=4, forget=1e-3)
_HIDDEN = (16,)
# The shifts learn by Adagrad, whose sum of squares keeps this share at each update.
_SHIFT_RATE = 0.03
_SHIFT_MEMORY = 0.999
# The rows of a key's stored "shifts", which has a column for each level.
_SHIFT = 0
_SQUARES = 1
# The columns of what is saved of an event: its predicted mean, and then its quantiles.
_MEAN = 0
_FIRST_QUANTILE = 1


class Spread:
    """Turns one model's means into K quantiles. `robust` chooses the scaler of its errors."""

    def __init__(self, build: Builder, name: str, basis: Basis, robust: bool) -> None:
        levels = tuple(build.settings.quantiles or ())
        shape = Shape(
            inputs=build.inputs,
            hidden=_HIDDEN,
            basis=basis,
            head_terms=len(basis),
            wide_terms=len(basis),
            outputs=len(levels),
            loss=PINBALL,
            quantiles=levels,
        )
        weights = first_weights(shape, seed=[0], spread=0.125)
        # The constant term starts at the quantiles of a normal distribution.
        shape.views(weights)["level"][:, 0] = [NormalDist().inv_cdf(level) for level in levels]
        self.network = build.adopt(name, shape, RULE, weights, fused=True)

        self._state = build.state
        self._levels = np.array(levels)
        scaler_class = RobustScaler if robust else MomentScaler
        self._scaler = scaler_class(self._state, f"{name}/errors")
        self._shifts_name = f"{name}/shifts"
        self._state.declare(self._shifts_name, "slot", Role.PARAMETER, np.zeros((2, len(levels))))

    def run(
        self, examples: Batch, mean: np.ndarray, trained: np.ndarray, saved: np.ndarray
    ) -> np.ndarray:
        """Returns [B, 1 + K]: each example's mean, and then its quantiles in rising order.

        `mean` and `trained` are [B]. The errors of a mean that was not yet `trained` are not
        learned. `saved` is [events, 1 + K]: predicting an event writes its row, and learning it
        reads that.
        """
        is_learned = examples.learning()
        is_predicted = ~is_learned
        trained_mean = np.where(trained, mean, np.nan)
        saved[examples.event[is_predicted], _MEAN] = trained_mean[is_predicted]
        errors = np.where(is_learned, examples.target - saved[examples.event, _MEAN], np.nan)

        scale = self._root_mean_square(examples, errors)
        scaled_errors = standardised(np.nan_to_num(errors), 0.0, scale)
        weight = np.where(np.isnan(errors) | (scale == 0), 0, examples.weight)
        spread = self.network.run(replace(examples, target=scaled_errors, weight=weight))

        quantiles = mean[:, None] + scale[:, None] * spread
        _apply_and_learn_shifts(
            _ShiftedExamples(examples.steps, examples.event, examples.target, weight, scale),
            self._levels,
            self._state[self._shifts_name],
            quantiles,
            saved,
        )
        return np.column_stack([mean, quantiles])

    def scale_and_shifts(self, slot: int) -> tuple[float, np.ndarray]:
        """A key's `scale` and its shift for each level, as they stand."""
        errors = self._scaler.looked_up(np.array(slot))
        scale = np.hypot(errors.mean[0], np.sqrt(errors.variance[0]))
        return scale, self._state[self._shifts_name][slot, _SHIFT]

    def _root_mean_square(self, examples: Batch, errors: np.ndarray) -> np.ndarray:
        """Of the key's errors, as it stands at each example. The scaler learns `errors` too."""
        if isinstance(self._scaler, RobustScaler):
            scales = self._scaler.scales(examples.steps, examples.cycles, errors)
            return np.hypot(scales.mean, scales.deviation)
        _, mean, deviation = self._scaler.moments(examples.steps, errors)
        return np.hypot(mean, deviation)


class _ShiftedExamples(NamedTuple):
    steps: Steps
    # The rest are [B].
    event: np.ndarray
    target: np.ndarray
    weight: np.ndarray
    scale: np.ndarray


@compiled
def _apply_and_learn_shifts(
    examples: _ShiftedExamples,
    levels: np.ndarray,
    shifts: np.ndarray,
    quantiles: np.ndarray,
    saved: np.ndarray,
) -> None:
    """Take the steps. A prediction changes `quantiles` [B, K] in place, and saves them."""
    steps = examples.steps
    for step in range(len(steps.slot)):
        if steps.is_update[step]:
            _learn_shifts(examples, step, levels, shifts, saved)
        else:
            _apply_shifts(examples, step, shifts, quantiles, saved)


@helper
def _apply_shifts(
    examples: _ShiftedExamples,
    step: int,
    shifts: np.ndarray,
    quantiles: np.ndarray,
    saved: np.ndarray,
) -> None:
    slot = examples.steps.slot[step]
    level_count = quantiles.shape[1]
    for example in range(examples.steps.start[step], examples.steps.end[step]):
        for k in range(level_count):
            shifted = quantiles[example, k] + examples.scale[example] * shifts[slot, _SHIFT, k]
            # An insertion sort, so that quantiles never cross.
            position = k
            while position > 0 and quantiles[example, position - 1] > shifted:
                quantiles[example, position] = quantiles[example, position - 1]
                position -= 1
            quantiles[example, position] = shifted
        for k in range(level_count):
            saved[examples.event[example], _FIRST_QUANTILE + k] = quantiles[example, k]


@helper
def _learn_shifts(
    examples: _ShiftedExamples, step: int, levels: np.ndarray, shifts: np.ndarray, saved: np.ndarray
) -> None:
    slot = examples.steps.slot[step]
    for k in range(len(levels)):
        slope = 0.0
        for example in range(examples.steps.start[step], examples.steps.end[step]):
            as_predicted = saved[examples.event[example], _FIRST_QUANTILE + k]
            coverage = 1.0 if examples.target[example] <= as_predicted else 0.0
            slope += examples.weight[example] * (coverage - levels[k])
        squares = shifts[slot, _SQUARES, k] * _SHIFT_MEMORY + slope * slope
        shifts[slot, _SQUARES, k] = squares
        shifts[slot, _SHIFT, k] -= _SHIFT_RATE * slope / np.sqrt(squares + 1)
