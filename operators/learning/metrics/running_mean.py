"""The simplest rival of a model: each key's mean of the labels that it has been given so far."""

import numpy as np

from fourier_beam.models.features.batch import Steps
from fourier_beam.models.features.plan import StepPlan
from fourier_beam.models.runtime.jit import compiled
from fourier_beam.models.settings import Problem
from fourier_beam.models.state import Role, State
from fourier_beam.models.tasks.base import Task
from fourier_beam.models.tasks.binary import SUREST
from fourier_beam.models.tasks.regression import Regression

_NAME = "scores/running_mean"
# The places of a key's sums. From _FIRST_TOTAL on are the weighted labels, or each class's weight.
_LABELS, _WEIGHT, _FIRST_TOTAL = range(3)


def task_for_means(spec: Problem) -> Task:
    """The task that scores it. A mean has no quantiles, so it meets the model's own mean."""
    return Regression() if spec.quantiles else spec.objective


class RunningMean:
    """Follows the plan that the models run, so it knows a label exactly when they do."""

    def __init__(self, spec: Problem, state: State) -> None:
        self._state = state
        self._task = spec.objective
        self._downsample = spec.downsample
        blank = np.zeros(_FIRST_TOTAL + self._task.outputs)
        state.declare(_NAME, "slot", Role.STREAM, blank, optional=True)

    def run(self, plan: StepPlan, event_weights: np.ndarray | None) -> np.ndarray:
        """Take the plan's steps. Returns [B, Task.outputs] for the examples that it predicts.

        That is NaN where the key has had no label yet.
        """
        weights = np.ones(len(plan.event)) if event_weights is None else event_weights[plan.event]
        if self._downsample < 1:
            weights = np.where(plan.label == 0, weights / self._downsample, weights)
        has_classes = bool(self._task.classes)
        by_step = _sums_by_step(plan.steps, plan.label, weights, has_classes, self._state[_NAME])

        predicts = plan.steps.is_update == 0
        with np.errstate(divide="ignore", invalid="ignore"):
            means = self._means(by_step[predicts])
        sizes = plan.steps.end - plan.steps.start
        return np.repeat(means, sizes[predicts], axis=0)

    def _means(self, sums: np.ndarray) -> np.ndarray:
        task = self._task
        weight = sums[:, [_WEIGHT]]
        totals = sums[:, _FIRST_TOTAL:]
        if task.bounds[0] < 0:
            return totals / weight
        # Half a label more of each class, or half a count, keeps the loss finite.
        half_label = 0.5 * weight / sums[:, [_LABELS]]
        if task.scales_labels:
            return (totals + half_label) / weight
        if task.learn_early:  # Every event was given as a negative, and a positive once more.
            return np.minimum((totals + half_label) / (weight - totals + half_label), SUREST)
        classes = max(task.outputs, 2)
        return (totals + half_label) / (weight + classes * half_label)


@compiled
def _sums_by_step(
    steps: Steps,
    labels: np.ndarray,
    weights: np.ndarray,
    has_classes: bool,
    sums_by_slot: np.ndarray,
) -> np.ndarray:
    """Add each update's labels to its key's sums. Returns the key's sums after each step."""
    by_step = np.empty((len(steps.slot), sums_by_slot.shape[1]))
    for step in range(len(steps.slot)):
        sums = sums_by_slot[steps.slot[step]]
        if steps.is_update[step]:
            for example in range(steps.start[step], steps.end[step]):
                sums[_LABELS] += 1
                sums[_WEIGHT] += weights[example]
                if has_classes:
                    sums[_FIRST_TOTAL + int(labels[example])] += weights[example]
                else:
                    sums[_FIRST_TOTAL] += weights[example] * labels[example]
        by_step[step] = sums
    return by_step
