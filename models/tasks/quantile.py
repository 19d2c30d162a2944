"""--task quantile: the mean, and then a value for each level. `recipes.quantiles` learns those."""

import numpy as np

from fourier_beam.models.tasks.base import COVERED, Task

# The columns of an event's values.
_MEAN = 0
_FIRST_LEVEL = 1


class Quantile(Task):
    loss_name = "pinball_loss"
    loss_title = "pinball loss"

    def point(self, values: np.ndarray) -> np.ndarray:
        """The median if it is among the levels, and else the mean."""
        if 0.5 in self.quantiles:
            return values[:, _FIRST_LEVEL + self.quantiles.index(0.5)]
        return values[:, _MEAN]

    def columns(self, values: np.ndarray) -> dict[str, np.ndarray]:
        return dict(zip(self._level_names, self._by_level(values), strict=True))

    def losses(self, values: np.ndarray, labels: np.ndarray) -> np.ndarray:
        """The mean over the levels. At level q, too high costs 1 − q a unit, and too low q."""
        levels = np.array(self.quantiles)[:, None]
        excess = self._by_level(values) - labels
        slopes = np.where(excess > 0, 1 - levels, -levels)
        return (slopes * excess).mean(axis=0)

    def terms(self, values: np.ndarray, labels: np.ndarray, weight: np.ndarray) -> np.ndarray:
        terms = super().terms(values, labels, weight)
        is_covered = labels <= self._by_level(values)
        terms[COVERED:] = is_covered * weight
        return terms

    def task_metrics(self, means: np.ndarray) -> dict[str, np.ndarray]:
        figures = super().task_metrics(means)
        for name, coverage in zip(self._level_names, means[COVERED:], strict=True):
            figures[f"coverage_{name}"] = coverage
        return figures

    @property
    def _level_names(self) -> list[str]:
        return [f"q{level:g}" for level in self.quantiles]

    def _by_level(self, values: np.ndarray) -> np.ndarray:
        """[levels, B]."""
        return values[:, _FIRST_LEVEL : _FIRST_LEVEL + len(self.quantiles)].T
