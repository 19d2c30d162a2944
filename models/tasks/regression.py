"""--task regression: the mean, in the target's units."""

import numpy as np

from fourier_beam.models.tasks.base import Task


class Regression(Task):
    loss_name = "mse"
    loss_title = "mean squared error"
    headline = "rmse"

    def losses(self, values: np.ndarray, labels: np.ndarray) -> np.ndarray:
        return (values[:, 0] - labels) ** 2
