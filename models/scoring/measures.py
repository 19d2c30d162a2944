"""Metrics as sums that add up over events, keys and shards, and the figures made from them."""

import numpy as np

from fourier_beam.models.jit import compiled
from fourier_beam.models.predictions import point, quantile_name
from fourier_beam.models.spec import Spec

# All but EVENTS and LABELLED are weighted. From COVERED on there is one per quantile.
# With classes, PREDICTED is the confidence in the chosen class, and OBSERVED its being right.
WEIGHT, PREDICTED, OBSERVED, EVENTS, LABELLED, LOSS, SQUARED, ABSOLUTE, COVERED = range(9)
RUN_BINS, CYCLE_BINS = 4096, 256
LOSS_NAMES = {
    "binary": "log_loss",
    "multiclass": "log_loss",
    "regression": "mse",
    "count": "poisson_deviance",
    "quantile": "pinball_loss",
}


def terms(
    spec: Spec, values: np.ndarray, label: np.ndarray, labelled: np.ndarray, weight: np.ndarray
) -> np.ndarray:
    """[term, event] for one model's predictions. A missing label is 0 with weight 0."""
    result = np.empty((COVERED + len(spec.quantiles or ()), len(label)))
    predicted, observed = point(spec, values), label
    if spec.task == "multiclass":
        predicted, observed = values.max(axis=1), predicted == label
        loss = -np.log(values[np.arange(len(label)), label.astype(int)])
    elif spec.task == "binary":
        loss = -np.log(np.abs(1 - label - predicted))
    elif spec.task == "count":
        loss = 2 * (label * np.log(np.maximum(label, 1e-300) / predicted) + predicted - label)
    elif spec.task == "quantile":
        excess = values[:, 1:].T - label
        result[COVERED:] = (excess >= 0) * weight
        loss = (((excess > 0) - np.array(spec.quantiles)[:, None]) * excess).mean(axis=0)
    else:
        loss = (predicted - label) ** 2
    error = np.abs(predicted - observed)
    result[WEIGHT], result[EVENTS], result[LABELLED] = weight, 1, labelled
    weighted = {PREDICTED: predicted, OBSERVED: observed, LOSS: loss, ABSOLUTE: error}
    for row, term in weighted.items():
        np.multiply(term, weight, out=result[row])
    np.multiply(result[ABSOLUTE], error, out=result[SQUARED])
    return result


def measures(spec: Spec, sums: np.ndarray) -> dict[str, np.ndarray]:
    """Figures from sums[term, ...]; NaN where there was no label."""
    with np.errstate(divide="ignore", invalid="ignore"):
        mean = sums / sums[WEIGHT]
        ratio = np.where(sums[OBSERVED] != 0, sums[PREDICTED] / sums[OBSERVED], np.nan)
    found = {
        "events": sums[EVENTS].astype(np.int64),
        "labelled": sums[LABELLED].astype(np.int64),
        "loss": mean[LOSS],
        LOSS_NAMES[str(spec.task)]: mean[LOSS],
        "calibration": ratio,
    }
    if spec.task == "multiclass":
        return found | {"accuracy": mean[OBSERVED]}
    found |= {"mean_prediction": mean[PREDICTED], "mean_label": mean[OBSERVED]}
    if spec.task != "binary":
        found |= {"rmse": np.sqrt(mean[SQUARED]), "mae": mean[ABSOLUTE]}
    for index, level in enumerate(spec.quantiles or ()):
        found[f"coverage_{quantile_name(level)}"] = mean[COVERED + index]
    return found


def bins(spec: Spec, predicted: np.ndarray) -> np.ndarray:
    """Ordered bins: even in the logit for a probability, else 32 to a doubling either side of 0."""
    half = RUN_BINS // 2
    with np.errstate(divide="ignore"):
        if spec.task in ("binary", "multiclass"):
            place = np.log(predicted / (1 - predicted)) * (half / 10)
        else:
            place = np.sign(predicted) * np.maximum((np.log2(np.abs(predicted)) + 20) * 32, 0)
    return np.clip(place + half, 0, RUN_BINS - 1).astype(np.int64)


@compiled
def area_under_curve(counts: np.ndarray) -> float:
    """From the negatives and the positives in ordered bins. Pairs within a bin count as ties."""
    below, positives, area = 0.0, 0.0, 0.0
    for place in range(counts.shape[1]):
        area += counts[1, place] * (below + counts[0, place] / 2)
        below += counts[0, place]
        positives += counts[1, place]
    return area / (below * positives) if below * positives > 0 else np.nan
