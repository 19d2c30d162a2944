"""What follows the network, for one piece: steps 2 to 6 of the definition, a whole piece at a time.

Each function here takes all of the piece's steps, so the mixers learn in it as well as predict.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from fourier_beam.models.features.inputs import ModelInputs
from fourier_beam.models.features.table import Piece
from fourier_beam.models.losses import POISSON
from fourier_beam.models.mixing.mixer import Mixer
from fourier_beam.models.recipes.default.parts import LabelScales, Mixers
from fourier_beam.models.recipes.default.tuning import FIRST_TIMELESS_HEAD


class Outputs(NamedTuple):
    """[B, K] each, as in `definition.Prediction`."""

    output: np.ndarray
    timeless_output: np.ndarray


class Mixing:
    """The mixers' stages for one piece. Each stage writes only to its own mixer's arrays."""

    def __init__(
        self, mixers: Mixers[Mixer], piece: Piece, inputs: ModelInputs, labels: LabelScales
    ) -> None:
        """`inputs` and `labels` are those of the whole batch."""
        self._mixers = mixers
        self._saved = inputs.saved_outputs
        self.labels = labels.take(piece.places)
        examples = piece.examples
        if mixers.periodic.by_category:  # Only a category that has a row has levels.
            examples = replace(examples, shares=examples.shares * (examples.rows > 0))
        if mixers.blend.loss == POISSON:  # A count is mixed in its own units.
            examples = replace(examples, target=inputs.raw.target[piece.places])
        self._examples = examples

    def experts(self, heads: np.ndarray) -> np.ndarray:
        """[H, B, K], from the heads with the prior added."""
        labels = self.labels
        if not labels.is_trained.all():
            heads = np.where(labels.is_trained, heads, labels.prior)
        return heads + labels.shift

    def periodic(self, experts: np.ndarray) -> np.ndarray:
        return self._run(self._mixers.periodic, experts)

    def timeless(self, experts: np.ndarray) -> np.ndarray:
        return self._run(self._mixers.timeless, experts[FIRST_TIMELESS_HEAD:])

    def blend(self, periodic: np.ndarray, timeless: np.ndarray) -> Outputs:
        blended = self._run(self._mixers.blend, np.stack([periodic, timeless]))
        blended = np.clip(blended, np.minimum(periodic, timeless), np.maximum(periodic, timeless))
        return Outputs(
            output=blended * self.labels.scale + self.labels.centre,
            timeless_output=timeless * self.labels.scale + self.labels.centre,
        )

    def _run(self, mixer: Mixer, experts: np.ndarray) -> np.ndarray:
        return mixer.run(self._examples, experts, self._saved[mixer.name])
