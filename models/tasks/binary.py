"""--task binary: the probability of true."""

import numpy as np

from fourier_beam.models.losses import LOG_LIMIT, LOGISTIC
from fourier_beam.models.tasks.base import Task, entropy

SUREST = 0.99  # The highest probability under --learn-early, whose odds have no bound.


class Binary(Task):
    loss = LOGISTIC
    loss_name = "log_loss"
    loss_title = "log loss"
    bounds = (0.0, 1.0)
    scales_labels = False
    has_auc = True
    prediction_kind = "a probability from 0 to 1"
    unreadable = "is not true/false, yes/no, 1/0 or 1/-1; see --task"

    def labels(self, numbers: np.ndarray) -> tuple[np.ndarray, dict[str, np.ndarray]]:
        is_readable = np.isnan(numbers) | (numbers == 0) | (np.abs(numbers) == 1)
        return np.maximum(numbers, 0), {self.unreadable: ~is_readable}  # −1 is false too.

    def link(self, outputs: np.ndarray) -> np.ndarray:
        if self.learn_early:
            # The model learned every event as a negative, and each positive once more. So its odds
            # are the probability.
            return np.exp(np.clip(outputs, -LOG_LIMIT, np.log(SUREST)))
        return 1 / (1 + np.exp(-np.clip(outputs, -LOG_LIMIT, LOG_LIMIT)))

    def losses(self, values: np.ndarray, labels: np.ndarray) -> np.ndarray:
        probability_of_label = np.abs(1 - labels - values[:, 0])
        return -np.log(probability_of_label)

    def label_statistics(self, labels: np.ndarray) -> np.ndarray:
        return labels[None]

    def constant_loss(self, means: np.ndarray) -> float:
        (rate,) = means
        return entropy(np.array([1 - rate, rate]))
