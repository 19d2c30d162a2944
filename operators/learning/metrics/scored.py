"""What the Evaluator is given, and the short list of terms that its finer parts keep."""

from typing import NamedTuple

import numpy as np

from fourier_beam.models.tasks.base import LABELLED, LOSS, OBSERVED, PREDICTED, WEIGHT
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


class Pool(NamedTuple):
    """The events behind those predictions."""

    events: Events
    new: Events  # The last rows of `events`, with all their fields.
    categories: np.ndarray  # [events, C]: the token, or zero for a list of several.
    unseen: np.ndarray  # [events, C], or [events, 0] unless the model counts categories.

    @property
    def first_new(self) -> int:
        return len(self.events) - len(self.new)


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
