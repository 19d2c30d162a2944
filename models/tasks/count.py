"""--task count: the mean of a count, by a log link."""

import numpy as np

from fourier_beam.models.losses import LOG_LIMIT, POISSON
from fourier_beam.models.tasks.base import ScaledLabels, Task

# An output is a network's plus the logarithm of the usual count, so it may pass LOG_LIMIT.
LARGEST_LOG = 3 * LOG_LIMIT
_TINY = 1e-300  # Makes 0 × log 0 come out as zero.


class Count(Task):
    loss = POISSON
    loss_name = "poisson_deviance"
    loss_title = "Poisson deviance"
    bounds = (0.0, np.inf)
    prediction_kind = "a number from 0 up"

    def labels(self, numbers: np.ndarray) -> tuple[np.ndarray, dict[str, np.ndarray]]:
        return numbers, {"is a negative count": numbers < 0}

    def scaled(
        self, labels: np.ndarray, count: np.ndarray, mean: np.ndarray, deviation: np.ndarray
    ) -> ScaledLabels:
        """Networks learn each count as a multiple of the usual one."""
        usual = mean + 0.5 / np.maximum(count, 1)  # Half a count more keeps it above zero.
        return ScaledLabels(labels / usual, centre=np.log(usual), scale=1.0)

    def link(self, outputs: np.ndarray) -> np.ndarray:
        return np.exp(np.clip(outputs, -LOG_LIMIT, LARGEST_LOG))

    def losses(self, values: np.ndarray, labels: np.ndarray) -> np.ndarray:
        mean = values[:, 0]
        return 2 * (labels * np.log(np.maximum(labels, _TINY) / mean) + mean - labels)

    def label_statistics(self, labels: np.ndarray) -> np.ndarray:
        return np.stack([labels, labels * np.log(np.maximum(labels, _TINY))])

    def constant_loss(self, means: np.ndarray) -> float:
        mean, mean_times_log = means
        return 2 * (mean_times_log - mean * np.log(max(mean, _TINY)))
