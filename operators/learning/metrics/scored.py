"""What the Evaluator is given, and the short list of terms that its finer parts keep."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fourier_beam.models.tasks.base import (
    CALIBRATION_TERMS,
    EVENTS,
    LABELLED,
    LOSS,
    OBSERVED,
    PREDICTED,
    WEIGHT,
    Task,
)
from fourier_beam.operators.events.rows import Events

# The terms that are kept by the hour and by segment, in this order.
BRIEF = np.array([LABELLED, WEIGHT, PREDICTED, OBSERVED, LOSS])


class Scored(NamedTuple):
    """B predictions beside their labels, grouped by slot. Each array has an entry for each."""

    row: np.ndarray  # The event's row in the Pool.
    slot: np.ndarray
    time: np.ndarray  # The real time that decides which cycle it counts towards.
    wall: np.ndarray  # The event's wall time, which gives its phase.
    label: np.ndarray  # NaN where there is none.
    weight: np.ndarray
    is_event: np.ndarray  # False for a joined label, whose event has been counted before.
    values: dict[str, np.ndarray]  # By model: [B, Task.width].
    version: np.ndarray  # The prediction's `model_version`. NaN if an earlier release made it.
    running_mean: np.ndarray  # [B, Task.outputs] when it was predicted. NaN if there was none.

    def take(self, chosen: np.ndarray) -> "Scored":
        """The predictions of a mask."""
        if chosen.all():
            return self
        arrays = self._asdict()
        values = {model: values[chosen] for model, values in arrays.pop("values").items()}
        return Scored(values=values, **{name: array[chosen] for name, array in arrays.items()})


class Pool(NamedTuple):
    """The events behind those predictions."""

    events: Events
    new: Events  # The last rows of `events`, with all their fields.
    categories: np.ndarray  # [events, C]: the token, or zero for a list of several.
    unseen: np.ndarray  # [events, C], or [events, 0] unless the model counts categories.

    @property
    def first_new(self) -> int:
        return len(self.events) - len(self.new)


def terms_of(task: Task, scored: Scored, values_by_model: Sequence[np.ndarray]) -> np.ndarray:
    """[models, terms, B]. An event with no label has the weight zero."""
    is_labelled = ~np.isnan(scored.label)
    labels = np.where(is_labelled, scored.label, 0)
    weights = np.where(is_labelled, scored.weight, 0.0)
    terms = np.stack([task.terms(values, labels, weights) for values in values_by_model])
    terms[:, EVENTS] = scored.is_event
    terms[:, LABELLED] = is_labelled
    return terms


def add_by_bin(sums: np.ndarray, bins: np.ndarray, terms: np.ndarray) -> None:
    """Add each event's terms of calibration to its bin of `sums` [CALIBRATION_TERMS, bins]."""
    for term in range(CALIBRATION_TERMS):
        np.add.at(sums[term], bins, terms[term])


def brief_figures(sums: np.ndarray) -> dict[str, np.ndarray]:
    """Figures from sums whose last dimension has the BRIEF terms. NaN where there was no label."""
    labelled, weight, predicted, observed, loss = np.moveaxis(sums, -1, 0)
    with np.errstate(divide="ignore", invalid="ignore"):
        return {
            "labelled": labelled.astype(int),
            "loss": loss / weight,
            "predicted": predicted / weight,
            "observed": observed / weight,
            "calibration": np.where(observed != 0, predicted / observed, np.nan),
        }
