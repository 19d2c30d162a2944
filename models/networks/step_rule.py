"""The settings of a network's updates. `definition.update` has the arithmetic."""

from dataclasses import dataclass

import numpy as np

from fourier_beam.models.config.schedules import Schedule
from fourier_beam.models.features.batch import Batch
from fourier_beam.models.losses import POISSON, SQUARED


@dataclass(frozen=True)
class StepRule:
    """Adagrad on an update's summed gradient, or plain SGD on its mean (the paper's Algorithm 1).

    Attributes:
        rate: The learning rate.
        adaptive: True for Adagrad, and False for plain SGD.
        wide_rate: The learning rate of the wide part, as a multiple of `rate`.
        level_rate: The learning rate of the level, as a multiple of `rate`.
        prior: What is added to Adagrad's sum of squares. It makes the first updates small where
            their gradients are small.
        forget: The share of that sum that each update drops, so that a job still learns after
            years.
        clip: With Adagrad, a residual counts for at most this many times the recent root mean
            square of residuals.
        schedule: How the learning rate falls with a key's age. None keeps it constant.
        most: The largest learning rate that the schedule may give.
        average: Whether to predict by the mean of all iterates so far, and not by the last.
    """

    rate: float
    adaptive: bool = True
    wide_rate: float = 1.0
    level_rate: float = 1.0
    prior: float = 0.4
    forget: float = 1e-4
    clip: float = 20.0
    schedule: Schedule | None = None
    most: float = np.inf
    average: bool = False

    def paces(self, examples: Batch) -> np.ndarray:
        """For each step, its pace: the factor by which the schedule multiplies the rate."""
        if self.schedule is None:
            return np.ones(len(examples.steps.slot))
        assert examples.ages is not None
        earlier_cycles, earlier_updates = examples.ages.T
        factors = self.schedule.factors(earlier_cycles, earlier_updates)
        return np.minimum(factors, self.most / self.rate)

    def clips_residuals(self, loss: int) -> bool:
        """Whether `clip` applies. The slopes of the other losses are between −1 and 1."""
        return self.adaptive and loss in (SQUARED, POISSON)
