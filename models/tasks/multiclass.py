"""--task multiclass: a probability for each class, and the likeliest."""

import numpy as np

from fourier_beam.models.losses import LOG_LIMIT, SOFTMAX
from fourier_beam.models.tasks.base import OBSERVED, Task, entropy


class Multiclass(Task):
    loss = SOFTMAX
    loss_name = "log_loss"
    loss_title = "log loss"
    bounds = (0.0, 1.0)
    scales_labels = False
    prediction_kind = "one of the --classes"

    def link(self, outputs: np.ndarray) -> np.ndarray:
        odds = np.exp(np.maximum(outputs - outputs.max(axis=1, keepdims=True), -LOG_LIMIT))
        # `cumsum` always adds from left to right. The order of `sum` depends on the array's shape.
        total = odds.cumsum(axis=1)[:, -1:]
        return odds / total

    def point(self, values: np.ndarray) -> np.ndarray:
        return values.argmax(axis=1)

    def columns(self, values: np.ndarray) -> dict[str, np.ndarray]:
        return {f"p_{name}": values[:, index] for index, name in enumerate(self.classes)}

    def losses(self, values: np.ndarray, labels: np.ndarray) -> np.ndarray:
        probability_of_label = values[np.arange(len(labels)), labels.astype(int)]
        return -np.log(probability_of_label)

    def label_statistics(self, labels: np.ndarray) -> np.ndarray:
        return (labels == np.arange(self.outputs)[:, None]).astype(float)

    def constant_loss(self, means: np.ndarray) -> float:
        return entropy(means)

    def outcomes(self, values: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The confidence in the chosen class, and whether that was right."""
        return values.max(axis=1), self.point(values) == labels

    def task_metrics(self, means: np.ndarray) -> dict[str, np.ndarray]:
        return {"accuracy": means[OBSERVED]}
