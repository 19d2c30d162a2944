"""A mixer that runs: in the fused form, or in torch."""

import functools
from typing import Any

import numpy as np

from fourier_beam.models.features.batch import Batch
from fourier_beam.models.mixing.fused.arguments import Constants, constants_of
from fourier_beam.models.mixing.fused.steps import run_fused
from fourier_beam.models.mixing.params import MixerParams
from fourier_beam.models.state import State


class Mixer(MixerParams):
    def __init__(self, state: State, name: str, *, in_torch: bool, **settings: Any) -> None:
        super().__init__(state, name, **settings)
        self._in_torch = in_torch

    @functools.cached_property
    def constants(self) -> Constants:
        return constants_of(self)

    def run(self, examples: Batch, experts: np.ndarray, saved: np.ndarray) -> np.ndarray:
        """Take the steps, on experts [E, B, K]. Gives the outputs, [B, K].

        `saved` has a `saved_type` for each event. Predicting an event fills that in, and learning
        it reads that. An example that is learned gets the slow mixture as its output, and only if
        the mixer tracks drift.
        """
        if not self._in_torch:
            return run_fused(self.constants, self.arrays(), examples, experts, saved)
        from fourier_beam.models.mixing.in_torch import run_torch  # torch takes seconds to import.

        return run_torch(self, examples, experts, saved)
