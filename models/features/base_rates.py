"""How common each class is, which is what a model predicts before it knows anything else."""

from typing import NamedTuple

import numpy as np

from fourier_beam.models.features.batch import Batch, Steps
from fourier_beam.models.runtime.jit import compiled
from fourier_beam.models.settings import ModelSettings
from fourier_beam.models.state import Role, State

_NAME = "labels/classes"
_MEMORY = 1 - 1e-4  # Each update leaves this share of the counts.
_EVEN_PRIOR = 0.5  # Without --base-rate, every class starts with this count.
_PRIOR_LABELS = 5.0  # With it, the rarer class starts with this one.
# What a log of conversions starts at without --base-rate. Only the rarer outcome is worth a record
# of its own, and the first labels may be a day away, so even odds would be far off for long.
_CONVERSION_RATE = 0.01


class Prior(NamedTuple):
    log_odds: np.ndarray  # [B, K] Of each output's class against the first class.
    is_trained: np.ndarray  # [B] Whether the example's key has learned any label.


class BaseRates:
    """Each key's fading, weighted count of the labels of each class, [slots, classes]."""

    def __init__(self, settings: ModelSettings, state: State) -> None:
        self._settings = settings
        self._state = state
        self._outputs = settings.objective.outputs
        self._classes = max(self._outputs, 2)  # A binary task has one output.
        state.declare(_NAME, "slot", Role.STATISTIC, np.zeros(self._classes))

    def run(self, examples: Batch) -> Prior:
        """Take the steps. An update first counts its labels."""
        prior = _log_odds(
            examples.steps,
            examples.target,
            examples.weight,
            self._first_counts(),
            self._state[_NAME],
            self._outputs,
        )
        if self._settings.silence_is_negative and self._settings.base_rate is None:
            prior.log_odds[~prior.is_trained] = np.log(self._odds(_CONVERSION_RATE))
        return prior

    def _odds(self, rate: float) -> float:
        # With --learn-early, every event is first learned as a negative.
        return rate if self._settings.objective.learn_early else rate / (1 - rate)

    def _first_counts(self) -> np.ndarray:
        rate = self._settings.base_rate
        if rate is None:
            return np.full(self._classes, _EVEN_PRIOR)
        shares = np.array([1, self._odds(rate)])
        return shares * (_PRIOR_LABELS / shares.min())


@compiled
def _log_odds(
    steps: Steps,
    labels: np.ndarray,
    weight: np.ndarray,
    first_counts: np.ndarray,
    counts_by_slot: np.ndarray,
    outputs: int,
) -> Prior:
    log_odds = np.empty((len(labels), outputs))
    is_trained = np.empty(len(labels), np.bool_)
    first_class = len(first_counts) - outputs  # The outputs stand for the last classes.
    for step in range(len(steps.slot)):
        start, end = steps.start[step], steps.end[step]
        counts = counts_by_slot[steps.slot[step]]
        if steps.is_update[step]:
            counts *= _MEMORY
            for example in range(start, end):
                counts[int(labels[example])] += weight[example]
        for output in range(outputs):
            label = first_class + output
            odds = (counts[label] + first_counts[label]) / (counts[0] + first_counts[0])
            log_odds[start:end, output] = np.log(odds)
        is_trained[start:end] = counts.sum() > 0
    return Prior(log_odds, is_trained)
