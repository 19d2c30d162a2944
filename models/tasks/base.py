"""What every task has: a link, a loss, outputs and metrics."""

from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import numpy as np

from fourier_beam.models.losses import SQUARED

# Metrics are kept as sums that add up over events, keys and shards. What an event adds to each sum
# is one of its terms, and these are their places. All but EVENTS and LABELLED are weighted.
WEIGHT = 0
PREDICTED = 1
OBSERVED = 2
EVENTS = 3
LABELLED = 4
LOSS = 5
SQUARED_ERROR = 6
ABSOLUTE_ERROR = 7
COVERED = 8  # From here on there is one for each quantile: whether the label was at or below it.
# The first three terms are all that calibration needs.
CALIBRATION_TERMS = 3

# Predictions are sorted into so many bins, for the AUC and the chart of calibration.
VALUE_BINS = 4096
_LARGEST_LOGIT = 10  # The bins of probabilities reach this far either side of zero.
_BINS_IN_DOUBLING = 32
_SMALLEST_POWER = -20  # Numbers whose size is below 2 to this power share the bin of zero.


class ScaledLabels(NamedTuple):
    """What networks learn. An output of theirs, times `scale` plus `centre`, goes to the link."""

    target: np.ndarray
    centre: np.ndarray
    scale: np.ndarray | float


@dataclass(frozen=True)
class Task:
    """All that differs from one --task to the next. The defaults are those of a regression.

    Networks give `outputs` numbers for an event. `link` turns them into its `values` [B, width],
    from which `point` takes the prediction. A label is a number, or the index of a class, and is
    NaN where it is missing.
    """

    classes: tuple[str, ...] = ()
    quantiles: tuple[float, ...] = ()
    learn_early: bool = False

    loss: ClassVar[int] = SQUARED  # What networks learn by.
    loss_name: ClassVar[str]  # What summary.json calls the result of `losses`.
    loss_title: ClassVar[str]  # What a sentence calls it.
    headline: ClassVar[str] = ""  # The metric that is shown first, if not the loss.
    bounds: ClassVar[tuple[float, float]] = (-np.inf, np.inf)  # Of its values.
    scales_labels: ClassVar[bool] = True  # False where labels are classes.
    has_auc: ClassVar[bool] = False
    prediction_kind: ClassVar[str] = "a number"  # What a user's own prediction has to be.
    unreadable: ClassVar[str] = "is not a finite number"  # Why a cell is no label.

    @property
    def outputs(self) -> int:
        return len(self.classes) or 1

    @property
    def width(self) -> int:
        return self.outputs + len(self.quantiles)

    @property
    def term_count(self) -> int:
        return COVERED + len(self.quantiles)

    def labels(self, numbers: np.ndarray) -> tuple[np.ndarray, dict[str, np.ndarray]]:
        """The labels that cells stand for, and by reason a mask of those to reject."""
        return numbers, {}

    def scaled(
        self, labels: np.ndarray, count: np.ndarray, mean: np.ndarray, deviation: np.ndarray
    ) -> ScaledLabels:
        """`count`, `mean` and `deviation` describe the labels that each one's key has had."""
        return ScaledLabels(standardised(labels, mean, deviation), centre=mean, scale=deviation)

    def prediction_range(self, low: np.ndarray, high: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The least and the most to predict, if labels have run from `low` to `high`.

        That is the labels' range again on either side, but not below zero unless a label was.
        """
        reach = np.where(high > low, high - low, np.inf)
        least = np.where(low < 0, low - reach, np.maximum(low - reach, 0))
        return least, high + reach

    def link(self, outputs: np.ndarray) -> np.ndarray:
        return outputs

    def point(self, values: np.ndarray) -> np.ndarray:
        return values[:, 0]

    def is_made(self, values: np.ndarray) -> np.ndarray:
        """False where there was nothing to predict from. Such a row is null, and is not scored."""
        return np.ones(len(values), bool)

    def columns(self, values: np.ndarray) -> dict[str, np.ndarray]:
        """The columns of predictions/ that this task has beside `prediction`."""
        return {}

    def losses(self, values: np.ndarray, labels: np.ndarray) -> np.ndarray:
        """Each event's loss, as metrics report it."""
        raise NotImplementedError

    def label_statistics(self, labels: np.ndarray) -> np.ndarray:
        """[statistics, B], from whose means `constant_loss` is worked out."""
        return np.stack([labels, labels**2])

    def constant_loss(self, means: np.ndarray) -> float:
        """The mean loss of the best single prediction for some labels."""
        mean, mean_square = means
        return max(mean_square - mean**2, 0.0)

    def outcomes(self, values: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """What was predicted and what was observed, whose sums give the calibration."""
        return self.point(values), labels

    def terms(self, values: np.ndarray, labels: np.ndarray, weight: np.ndarray) -> np.ndarray:
        """[term_count, B]. The caller fills in the rows EVENTS and LABELLED.

        Give an event that has no label the label 0 and the weight 0.
        """
        predicted, observed = self.outcomes(values, labels)
        error = np.abs(predicted - observed)
        terms = np.empty((self.term_count, len(labels)))
        terms[WEIGHT] = weight
        np.multiply(predicted, weight, out=terms[PREDICTED])
        np.multiply(observed, weight, out=terms[OBSERVED])
        np.multiply(self.losses(values, labels), weight, out=terms[LOSS])
        np.multiply(error, weight, out=terms[ABSOLUTE_ERROR])
        np.multiply(error, terms[ABSOLUTE_ERROR], out=terms[SQUARED_ERROR])
        return terms

    def metrics(self, sums: np.ndarray) -> dict[str, np.ndarray]:
        """Figures from `sums` [term_count, ...]. They are NaN where there was no label."""
        with np.errstate(divide="ignore", invalid="ignore"):
            means = sums / sums[WEIGHT]
            calibration = np.where(sums[OBSERVED] != 0, sums[PREDICTED] / sums[OBSERVED], np.nan)
        return {
            "events": sums[EVENTS].astype(int),
            "labelled": sums[LABELLED].astype(int),
            "loss": means[LOSS],
            self.loss_name: means[LOSS],
            "calibration": calibration,
            **self.task_metrics(means),
        }

    def task_metrics(self, means: np.ndarray) -> dict[str, np.ndarray]:
        """The figures that depend on the task, from the weighted mean of each term."""
        figures = {"mean_prediction": means[PREDICTED], "mean_label": means[OBSERVED]}
        if self.scales_labels:
            figures["rmse"] = np.sqrt(means[SQUARED_ERROR])
            figures["mae"] = means[ABSOLUTE_ERROR]
        return figures

    def bins(self, predicted: np.ndarray) -> np.ndarray:
        """Each prediction's place among VALUE_BINS ordered bins.

        They are even in the logit of a probability, and in the logarithm of a number's size.
        """
        middle = VALUE_BINS // 2
        with np.errstate(divide="ignore"):
            if self.scales_labels:
                doublings = np.log2(np.abs(predicted)) - _SMALLEST_POWER
                from_middle = np.sign(predicted) * np.maximum(doublings * _BINS_IN_DOUBLING, 0)
            else:
                logits = np.log(predicted / (1 - predicted))
                from_middle = logits * (middle / _LARGEST_LOGIT)
        return np.clip(from_middle + middle, 0, VALUE_BINS - 1).astype(np.int64)


def standardised(values: np.ndarray, mean: np.ndarray | float, scale: np.ndarray) -> np.ndarray:
    """(values − mean) / scale, and zero where nothing has varied yet."""
    return np.divide(values - mean, scale, out=np.zeros(len(values)), where=scale > 0)


def entropy(shares: np.ndarray) -> float:
    """The log loss of predicting each class at its share."""
    shares = shares[shares > 0]
    return float(-(shares * np.log(shares)).sum())
