"""Scores a choice among classes that comes with no probabilities, such as a user's --baseline."""

import numpy as np

from fourier_beam.models.tasks.multiclass import Multiclass


class ChosenClass(Multiclass):
    loss_name = "error_rate"
    loss_title = "error rate"

    def losses(self, values: np.ndarray, labels: np.ndarray) -> np.ndarray:
        return (self.point(values) != labels).astype(float)

    def metrics(self, sums: np.ndarray) -> dict[str, np.ndarray]:
        figures = super().metrics(sums)
        del figures["calibration"]  # A bare choice says nothing of its confidence.
        return figures
