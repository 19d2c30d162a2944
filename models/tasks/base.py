"""What every task has: a link, a loss, outputs and metrics."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from fourier_beam.models.losses import SQUARED

# Metrics are kept as sums that add up over events, keys and shards. These are their places.
# All but EVENTS and LABELLED are weighted. From COVERED on there is one per quantile.
WEIGHT, PREDICTED, OBSERVED, EVENTS, LABELLED, LOSS, SQUARED_ERROR, ABSOLUTE_ERROR, COVERED = range(
    9
)
VALUE_BINS = 4096

Scaled = tuple[np.ndarray, np.ndarray, np.ndarray | float]


@dataclass(frozen=True)
class Task:
    """All that differs from one --task to the next. The defaults are those of a regression.

    Networks give `outputs` numbers for an event. `link` turns them into `width` values, of which
    `point` is the prediction. A label is a number, or the index of a class, and NaN where missing.
    """

    classes: tuple[str, ...] = ()
    quantiles: tuple[float, ...] = ()
    learn_early: bool = False

    loss: ClassVar[int] = SQUARED  # What networks learn by.
    loss_name: ClassVar[str]  # What `losses` gives, in summary.json,
    loss_title: ClassVar[str]  # and in a sentence.
    headline: ClassVar[str] = ""  # The metric that is shown first, if not the loss.
    bounds: ClassVar[tuple[float, float]] = (-np.inf, np.inf)  # Of its values.
    scales_labels: ClassVar[bool] = True  # False where labels are classes.
    has_auc: ClassVar[bool] = False
    unreadable: ClassVar[str] = "is not a finite number"

    @property
    def outputs(self) -> int:
        return len(self.classes) or 1

    @property
    def width(self) -> int:
        return self.outputs + len(self.quantiles)

    def labels(self, numbers: np.ndarray) -> tuple[np.ndarray, dict[str, np.ndarray]]:
        """The labels that cells stand for, and by reason a mask of those to reject."""
        return numbers, {}

    def scaled(
        self, labels: np.ndarray, count: np.ndarray, mean: np.ndarray, deviation: np.ndarray
    ) -> Scaled:
        """What networks learn, and the centre and the scale that bring their outputs back."""
        return standardised(labels, mean, deviation), mean, deviation

    def sane(self, low: np.ndarray, high: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The least and the most to predict, if labels have had this range: that much again."""
        reach = np.where(high > low, high - low, np.inf)
        return np.where(low < 0, low - reach, np.maximum(low - reach, 0)), high + reach

    def link(self, outputs: np.ndarray) -> np.ndarray:
        return outputs

    def point(self, values: np.ndarray) -> np.ndarray:
        return values[:, 0]

    def is_made(self, values: np.ndarray) -> np.ndarray:
        """False where there was nothing to predict from. Such a row is null, and is not scored."""
        return np.ones(len(values), bool)

    def columns(self, values: np.ndarray) -> dict[str, np.ndarray]:
        """Those of predictions/ beside `prediction`."""
        return {}

    def losses(self, values: np.ndarray, labels: np.ndarray) -> np.ndarray:
        raise NotImplementedError

    def outcomes(self, values: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """What was predicted and what was observed, whose sums give the calibration."""
        return self.point(values), labels

    def terms(self, values: np.ndarray, labels: np.ndarray, weight: np.ndarray) -> np.ndarray:
        """[term, event] for the sums, less the two counts. A missing label is 0 with weight 0."""
        terms = np.empty((COVERED + len(self.quantiles), len(labels)))
        predicted, observed = self.outcomes(values, labels)
        error, terms[WEIGHT] = np.abs(predicted - observed), weight
        losses = self.losses(values, labels)
        for row, term in {
            PREDICTED: predicted,
            OBSERVED: observed,
            LOSS: losses,
            ABSOLUTE_ERROR: error,
        }.items():
            np.multiply(term, weight, out=terms[row])
        np.multiply(terms[ABSOLUTE_ERROR], error, out=terms[SQUARED_ERROR])
        return terms

    def metrics(self, sums: np.ndarray) -> dict[str, np.ndarray]:
        """Figures from sums[term, ...]; NaN where there was no label."""
        with np.errstate(divide="ignore", invalid="ignore"):
            mean = sums / sums[WEIGHT]
            ratio = np.where(sums[OBSERVED] != 0, sums[PREDICTED] / sums[OBSERVED], np.nan)
        counts = {"events": sums[EVENTS].astype(int), "labelled": sums[LABELLED].astype(int)}
        common = {"loss": mean[LOSS], self.loss_name: mean[LOSS], "calibration": ratio}
        return counts | common | self.own_metrics(mean)

    def own_metrics(self, mean: np.ndarray) -> dict[str, np.ndarray]:
        means = {"mean_prediction": mean[PREDICTED], "mean_label": mean[OBSERVED]}
        errors = {"rmse": np.sqrt(mean[SQUARED_ERROR]), "mae": mean[ABSOLUTE_ERROR]}
        return means | (errors if self.scales_labels else {})

    def bins(self, predicted: np.ndarray) -> np.ndarray:
        """Ordered bins: even in a probability's logit, else 32 to a doubling either side of 0."""
        half = VALUE_BINS // 2
        with np.errstate(divide="ignore"):
            if self.scales_labels:
                place = np.sign(predicted) * np.maximum((np.log2(np.abs(predicted)) + 20) * 32, 0)
            else:
                place = np.log(predicted / (1 - predicted)) * (half / 10)
        return np.clip(place + half, 0, VALUE_BINS - 1).astype(np.int64)


def standardised(values: np.ndarray, mean: np.ndarray | float, scale: np.ndarray) -> np.ndarray:
    """Zero where nothing has varied yet."""
    return np.divide(values - mean, scale, out=np.zeros(len(values)), where=scale > 0)
