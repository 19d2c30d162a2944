"""--horizon: a forecast's values are its mean, a quantile for each level, and the surprise.

The surprise is −1 where there is no label. A row of zeros means that there is no forecast.
"""

import numpy as np

from fourier_beam.models.tasks.count import Count
from fourier_beam.models.tasks.quantile import Quantile

_MEAN = 0
_SURPRISE = -1


class Forecast(Quantile):
    headline = "rmse"

    @property
    def width(self) -> int:
        return super().width + 1  # For the surprise.

    def point(self, values: np.ndarray) -> np.ndarray:
        return values[:, _MEAN]

    def is_made(self, values: np.ndarray) -> np.ndarray:
        return values[:, _SURPRISE] != 0

    def columns(self, values: np.ndarray) -> dict[str, np.ndarray]:
        surprise = values[:, _SURPRISE]
        return super().columns(values) | {"surprise": np.where(surprise > 0, surprise, np.nan)}


class CountForecast(Forecast):
    """A forecast whose labels are checked as those of --task count are."""

    def labels(self, numbers: np.ndarray) -> tuple[np.ndarray, dict[str, np.ndarray]]:
        return Count().labels(numbers)
