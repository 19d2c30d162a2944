"""From events and labels as they are given to what models learn from, and back."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from fourier_beam.models.features.batch import Batch, Steps
from fourier_beam.models.features.inputs import ModelInputs
from fourier_beam.models.features.plain_scaler import Scaler
from fourier_beam.models.features.robust_scaler import RobustScaler
from fourier_beam.models.runtime.jit import compiled
from fourier_beam.models.settings import ModelSettings
from fourier_beam.models.state import Role, State
from fourier_beam.models.tasks.base import standardised

# --base-rate counts for as much as so many labels of the rarer class.
_PRIOR_LABELS = 5.0
_RATE_MEMORY = 1 - 1e-4  # For each update.


class Scaled(NamedTuple):
    inputs: ModelInputs
    is_trained: np.ndarray  # Per example, where labels are numbers: whether one has been learned.
    # Per example, the least and the most that may be predicted. None for no limit.
    bounds: tuple[np.ndarray, np.ndarray] | None = None


class NoScaling:
    """For a model that scales its own inputs."""

    def __init__(self, settings: ModelSettings, state: State) -> None:
        pass

    def apply(self, given: ModelInputs) -> Scaled:
        return Scaled(given, np.empty(0, bool))


class Scaling:
    """For version 1 of every recipe: scales that remember all values."""

    def __init__(self, settings: ModelSettings, state: State) -> None:
        self._settings, self._task = settings, settings.objective
        self._features = Scaler(state, "features", len(settings.numeric or ()))
        self._labels, self._weights = Scaler(state, "labels"), Scaler(state, "weights")

    def apply(self, given: ModelInputs) -> Scaled:
        """Fill in the inputs and the weights of `given.raw`, and scale its labels."""
        raw, events, weight = given.raw, given.events, given.raw.weight
        if events.weight is not None:
            own = events.weight[raw.event]
            weight = standardised(own, 0.0, self._weights.moments(raw.steps, own)[1])
        inputs = self._features.inputs(raw.steps, raw.event, events.numeric)
        raw = replace(raw, inputs=inputs, weight=_upweighted(weight, raw, self._settings))
        if not self._task.scales_labels:
            return Scaled(replace(given, raw=raw, scaled=raw), np.empty(0, bool))
        count, mean, deviation = self._labels.moments(raw.steps, raw.target)
        target, centre, scale = self._task.scaled(raw.target, count, mean, deviation)
        scaled = replace(raw, target=target)
        return Scaled(replace(given, raw=raw, scaled=scaled, centre=centre, scale=scale), count > 0)


class RobustScaling:
    """For later versions. A wild label is not learned, and a wild feature or weight is missing."""

    def __init__(self, settings: ModelSettings, state: State) -> None:
        self._settings, self._task, self._state = settings, settings.objective, state
        self.features = RobustScaler(state, "features", len(settings.numeric or ()))
        self.labels, self.weights = RobustScaler(state, "labels"), RobustScaler(state, "weights")
        state.declare(
            "labels/classes", "slot", Role.STATISTIC, np.zeros(max(self._task.outputs, 2))
        )

    def apply(self, given: ModelInputs) -> Scaled:
        """As `Scaling.apply`. The examples to predict keep their places."""
        raw, events, weight, task = given.raw, given.events, given.raw.weight, self._task
        cycles = raw.cycles
        if events.weight is not None:
            own = self.weights.scales(raw.steps, cycles, weight := events.weight[raw.event])
            weight = np.where(own.is_wild, 1.0, standardised(weight, 0.0, own.mean))
        inputs = self.features.inputs(raw.steps, cycles, raw.event, events.numeric)
        raw = replace(raw, inputs=inputs, weight=_upweighted(weight, raw, self._settings))
        if not task.scales_labels:
            prior, is_trained = self._base_rates(raw)
            given = replace(given, raw=raw, scaled=raw, prior=prior, is_trained=is_trained)
            return Scaled(given, is_trained)

        labels = self.labels.scales(raw.steps, cycles, raw.target)
        if (wild := labels.is_wild & raw.learning()).any():
            raw, labels = raw.only(~wild), labels.only(~wild)
        count, mean, is_trained = labels.count, labels.mean, labels.count > 0
        if (start := self._settings.base_rate) is not None:
            count, mean = np.where(is_trained, count, np.inf), np.where(is_trained, mean, start)
        target, centre, scale = task.scaled(raw.target, count, mean, labels.deviation)
        scaled, prior = replace(raw, target=target), np.zeros((len(target), 1))
        given = replace(
            given,
            raw=raw,
            scaled=scaled,
            centre=centre,
            scale=scale,
            prior=prior,
            is_trained=is_trained,
        )
        return Scaled(given, is_trained, task.sane(labels.low, labels.high))

    def _base_rates(self, raw: Batch) -> tuple[np.ndarray, np.ndarray]:
        counts, rate = self._state["labels/classes"], self._settings.base_rate
        prior = np.full(counts.shape[1], 0.5)
        if rate is not None:
            prior = np.array([1 if self._task.learn_early else 1 - rate, rate])
            prior *= _PRIOR_LABELS / prior.min()
        return _log_odds(raw.steps, raw.target, raw.weight, prior, counts, self._task.outputs)


def _upweighted(weight: np.ndarray, examples: Batch, settings: ModelSettings) -> np.ndarray:
    """The negatives that --downsample kept stand for the others."""
    share = settings.downsample
    return np.where(examples.target == 0, weight / share, weight) if share < 1 else weight


@compiled
def _log_odds(
    steps: Steps,
    labels: np.ndarray,
    weight: np.ndarray,
    prior: np.ndarray,
    counts: np.ndarray,
    outputs: int,
) -> tuple[np.ndarray, np.ndarray]:
    """Per example: of the last `outputs` classes against the first, and whether any has come."""
    found, is_trained = np.empty((len(labels), outputs)), np.empty(len(labels), np.bool_)
    for step in range(len(steps.slot)):
        own, start, end = counts[steps.slot[step]], steps.start[step], steps.end[step]
        if steps.is_update[step]:
            own *= _RATE_MEMORY
            for example in range(start, end):
                own[int(labels[example])] += weight[example]
        for c in range(len(own) - outputs, len(own)):
            odds = (own[c] + prior[c]) / (own[0] + prior[0])
            found[start:end, c - len(own) + outputs] = np.log(odds)
        is_trained[start:end] = own.sum() > 0
    return found, is_trained
