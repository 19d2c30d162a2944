"""Quantiles around a model of the mean.

A second F-MLP learns, by the pinball loss, the quantiles of the errors that the mean really made.
Its slope is zero only where a level's coverage is right, so coverage corrects itself under drift.
"""

from dataclasses import replace
from statistics import NormalDist

import numpy as np

from fourier_beam.models.basis import Basis
from fourier_beam.models.parts.network import Network, Shape, StepRule, first_weights
from fourier_beam.models.parts.scalers import Scaler, standardised
from fourier_beam.models.state import State
from fourier_beam.models.visits import QUANTILE, Visits

RULE = StepRule(0.04, wide_rate=0.5, level_rate=4, forget=1e-3)


class Spread:
    def __init__(
        self,
        state: State,
        name: str,
        levels: tuple[float, ...],
        inputs: int,
        basis: Basis,
        device: str | None,
    ) -> None:
        terms = len(basis)
        shape = Shape(inputs, (16,), basis, terms, terms, len(levels), QUANTILE, levels)
        weights = first_weights(shape, [0], 0.125)
        shape.views(weights)["level"][:, 0] = [NormalDist().inv_cdf(level) for level in levels]
        self._network = Network(state, name, shape, RULE, weights, device)
        self._scaler = Scaler(state, f"{name}/errors")

    def run(
        self, visits: Visits, mean: np.ndarray, trained: np.ndarray, memo: np.ndarray
    ) -> np.ndarray:
        """Per visit: the mean, then the quantiles in order. `memo` keeps each predicted mean."""
        learn = visits.learning()
        memo[visits.event[~learn]] = np.where(trained, mean, np.nan)[~learn]
        errors = np.where(learn, visits.target - memo[visits.event], np.nan)
        _, bias, deviation = self._scaler.moments(visits.steps, errors)
        scale = np.hypot(bias, deviation)
        target = standardised(np.nan_to_num(errors), 0.0, scale)
        weight = np.where(np.isnan(errors) | (scale == 0), 0, visits.weight)
        spread = self._network.run(replace(visits, target=target, weight=weight))
        return np.column_stack([mean, np.sort(mean[:, None] + scale[:, None] * spread, axis=1)])
