"""From events and labels as they came to what models learn from.

Each class here prepares a whole batch: its features, its weights and its labels. It does so with
scalers of one kind, from moment_scaler.py or robust_scaler.py, which know only columns of numbers.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from fourier_beam.models.features.base_rates import BaseRates
from fourier_beam.models.features.batch import Batch
from fourier_beam.models.features.inputs import ModelInputs
from fourier_beam.models.features.moment_scaler import MomentScaler
from fourier_beam.models.features.robust_scaler import RobustScaler
from fourier_beam.models.settings import ModelSettings
from fourier_beam.models.state import State
from fourier_beam.models.tasks.base import standardised


class Prepared(NamedTuple):
    """A batch that is ready for the models."""

    inputs: ModelInputs
    # [B] Whether the example's key has learned a label. It may be empty unless labels are scaled.
    is_trained: np.ndarray
    # The least and the most that may be predicted, each [B]. None for no limit.
    bounds: tuple[np.ndarray, np.ndarray] | None = None


class NoPreparation:
    """Leaves a batch as it is, for a model that scales its own inputs."""

    def __init__(self, settings: ModelSettings, state: State) -> None:
        pass

    def apply(self, inputs: ModelInputs) -> Prepared:
        return Prepared(inputs, is_trained=np.empty(0, bool))


class MomentPreparation:
    """Prepares a batch for version 1 of any recipe, with scales that remember every value."""

    def __init__(self, settings: ModelSettings, state: State) -> None:
        self._settings = settings
        self._task = settings.objective
        self.features = MomentScaler(state, "features", settings.numeric_width)
        self._labels = MomentScaler(state, "labels")
        self._weights = MomentScaler(state, "weights")

    def apply(self, inputs: ModelInputs) -> Prepared:
        """Fill in the network's inputs and the weights of `inputs.raw`, and scale its labels."""
        raw = inputs.raw
        raw = replace(
            raw,
            inputs=self.features.inputs(raw.steps, raw.event, inputs.events.numeric),
            weight=_upweighted(self._relative_weights(inputs), raw, self._settings),
        )
        if not self._task.scales_labels:
            return Prepared(replace(inputs, raw=raw, scaled=raw), is_trained=np.empty(0, bool))

        count, mean, deviation = self._labels.moments(raw.steps, raw.target)
        target, centre, scale = self._task.scaled(raw.target, count, mean, deviation)
        scaled = replace(raw, target=target)
        inputs = replace(inputs, raw=raw, scaled=scaled, centre=centre, scale=scale)
        return Prepared(inputs, is_trained=count > 0)

    def _relative_weights(self, inputs: ModelInputs) -> np.ndarray:
        """[B] Each weight over its key's mean weight."""
        raw = inputs.raw
        if inputs.events.weight is None:
            return raw.weight
        weight = inputs.events.weight[raw.event]
        return standardised(weight, 0.0, self._weights.moments(raw.steps, weight).mean)


class RobustPreparation:
    """Prepares a batch for the later versions of the recipes, with scales that resist bad values.

    A wild label is not learned, and a wild feature or weight counts as missing.
    """

    def __init__(self, settings: ModelSettings, state: State) -> None:
        self._settings = settings
        self._task = settings.objective
        self.features = RobustScaler(state, "features", settings.numeric_width)
        self.labels = RobustScaler(state, "labels")
        self.weights = RobustScaler(state, "weights")
        self._base_rates = BaseRates(settings, state)

    def apply(self, inputs: ModelInputs) -> Prepared:
        """Fill in the network's inputs and the weights of `inputs.raw`, and scale its labels.

        Examples with a wild label are dropped. Those to predict come first, and keep their places.
        """
        raw = inputs.raw
        raw = replace(
            raw,
            inputs=self.features.inputs(raw.steps, raw.cycles, raw.event, inputs.events.numeric),
            weight=_upweighted(self._relative_weights(inputs), raw, self._settings),
        )
        if self._task.scales_labels:
            return self._with_scaled_labels(inputs, raw)
        prior, is_trained = self._base_rates.run(raw)
        inputs = replace(inputs, raw=raw, scaled=raw, prior=prior, is_trained=is_trained)
        return Prepared(inputs, is_trained)

    def _relative_weights(self, inputs: ModelInputs) -> np.ndarray:
        """[B] Each weight over its key's mean weight, or 1 if it is wild."""
        raw = inputs.raw
        if inputs.events.weight is None:
            return raw.weight
        weight = inputs.events.weight[raw.event]
        scales = self.weights.scales(raw.steps, raw.cycles, weight)
        return np.where(scales.is_wild, 1.0, standardised(weight, 0.0, scales.mean))

    def _with_scaled_labels(self, inputs: ModelInputs, raw: Batch) -> Prepared:
        scales = self.labels.scales(raw.steps, raw.cycles, raw.target)
        is_dropped = scales.is_wild & raw.learning()
        if is_dropped.any():
            raw = raw.only(~is_dropped)
            scales = scales.only(~is_dropped)

        is_trained = scales.count > 0
        count = scales.count
        mean = scales.mean
        if self._settings.base_rate is not None:
            # Until a label comes, --base-rate is the mean, and is taken as certain.
            count = np.where(is_trained, count, np.inf)
            mean = np.where(is_trained, mean, self._settings.base_rate)
        target, centre, scale = self._task.scaled(raw.target, count, mean, scales.deviation)
        inputs = replace(
            inputs,
            raw=raw,
            scaled=replace(raw, target=target),
            centre=centre,
            scale=scale,
            prior=np.zeros((len(target), 1)),  # In scaled units, the base rate is zero.
            is_trained=is_trained,
        )
        return Prepared(
            inputs, is_trained, bounds=self._task.prediction_range(scales.low, scales.high)
        )


def _upweighted(weight: np.ndarray, examples: Batch, settings: ModelSettings) -> np.ndarray:
    """Raise the weights of the negatives that --downsample kept, which stand for the others."""
    if settings.downsample < 1:
        return np.where(examples.target == 0, weight / settings.downsample, weight)
    return weight
