"""What a model is given for each batch."""

from dataclasses import dataclass, field
from typing import Protocol

import numpy as np

from fourier_beam.models.features.batch import Batch, Features


class _Network(Protocol):
    def run(self, examples: Batch) -> np.ndarray: ...


@dataclass(frozen=True)
class ModelInputs:
    """A batch in two units, and what models need beside it.

    Networks learn the labels of `scaled`. Their outputs times `scale`, plus `centre`, are in the
    units of `raw`.
    """

    raw: Batch
    scaled: Batch
    centre: np.ndarray | float  # [B], or one for all examples.
    scale: np.ndarray | float  # Likewise.
    events: Features
    saved_outputs: dict[str, np.ndarray]  # What models keep of each event until its label comes.
    in_turn: bool  # False where events are only scored, which must leave no trace.
    # Only RobustPreparation fills in these two.
    # [B, K] The outputs of a model that knows only the base rate.
    prior: np.ndarray = field(default_factory=lambda: np.empty((0, 0)))
    # [B] Whether the example's key has learned any label.
    is_trained: np.ndarray = field(default_factory=lambda: np.empty(0, bool))

    def run(self, network: _Network, examples: Batch | None = None) -> np.ndarray:
        """[B, K] A network's outputs in raw units, for `scaled` or for a variant of it."""
        return self.unscaled(network.run(examples or self.scaled))

    def unscaled(self, outputs: np.ndarray) -> np.ndarray:
        """Bring `outputs` [B, K] to raw units, in place."""
        outputs *= np.reshape(self.scale, (-1, 1))
        outputs += np.reshape(self.centre, (-1, 1))
        return outputs
