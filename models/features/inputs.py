"""What a model is given for each batch."""

from dataclasses import dataclass, field
from typing import Protocol

import numpy as np

from fourier_beam.models.features.batch import Batch, Features


class _Network(Protocol):
    def run(self, examples: Batch) -> np.ndarray: ...


@dataclass(frozen=True)
class ModelInputs:
    """A batch, and what models need beside them.

    Networks learn `scaled`; times `scale` plus `centre`, their outputs are in the units of `raw`.
    """

    raw: Batch
    scaled: Batch
    centre: np.ndarray | float
    scale: np.ndarray | float
    events: Features
    saved_outputs: dict[str, np.ndarray]
    in_turn: bool  # False where events are only scored, which must leave no trace.
    # From RobustScaling, per example: the output of a model that knows only the base rate, and
    # whether any label has been learned.
    prior: np.ndarray = field(default_factory=lambda: np.empty((0, 0)))
    is_trained: np.ndarray = field(default_factory=lambda: np.empty(0, bool))

    def run(self, network: _Network, examples: Batch | None = None) -> np.ndarray:
        return self.unscaled(network.run(examples or self.scaled))

    def unscaled(self, outputs: np.ndarray) -> np.ndarray:
        outputs *= np.reshape(self.scale, (-1, 1))
        outputs += np.reshape(self.centre, (-1, 1))
        return outputs
