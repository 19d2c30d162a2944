"""What the Evaluator is given."""

from typing import NamedTuple

import numpy as np

from fourier_beam.models.tasks.base import LABELLED, LOSS, OBSERVED, PREDICTED, WEIGHT
from fourier_beam.operators.events.rows import Events

# The terms that are kept by the hour and by fragment, in this order.
BRIEF = np.array([LABELLED, WEIGHT, PREDICTED, OBSERVED, LOSS])


class Scored(NamedTuple):
    """Predictions beside their labels, grouped by slot."""

    row: np.ndarray  # Of the Pool.
    slot: np.ndarray
    time: np.ndarray  # Which says the cycle that it counts towards.
    wall: np.ndarray
    label: np.ndarray
    weight: np.ndarray
    is_event: np.ndarray  # False for a joined label, whose event has been counted.
    values: dict[str, np.ndarray]  # By model.


class Pool(NamedTuple):
    """The events behind them. The last are `new`, and those have all their fields."""

    events: Events
    new: Events
    categories: np.ndarray  # By event and column: the token, or zero for a list of several.
    unseen: np.ndarray  # Likewise, and with no columns unless the model counts categories.


def brief_figures(sums: np.ndarray) -> dict[str, np.ndarray]:
    """From sums[..., BRIEF]. NaN where there was no label."""
    labelled, weight, predicted, observed, loss = np.moveaxis(sums, -1, 0)
    with np.errstate(divide="ignore", invalid="ignore"):
        return {
            "labelled": labelled.astype(int),
            "loss": loss / weight,
            "predicted": predicted / weight,
            "observed": observed / weight,
            "calibration": np.where(observed != 0, predicted / observed, np.nan),
        }
