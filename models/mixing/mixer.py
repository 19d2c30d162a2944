"""A mixer that runs. It is a few dozen numbers, so it does that on the CPU, in the fused form."""

import functools

import numpy as np

from fourier_beam.models.features.batch import Batch
from fourier_beam.models.mixing.fused.arguments import Constants, constants_of
from fourier_beam.models.mixing.fused.steps import run_fused
from fourier_beam.models.mixing.params import MixerParams


class Mixer(MixerParams):
    @functools.cached_property
    def constants(self) -> Constants:
        return constants_of(self)

    def run(self, examples: Batch, experts: np.ndarray, saved: np.ndarray) -> np.ndarray:
        """Take the steps, on experts [E, B, K]. Gives the outputs, [B, K].

        `saved` has a `saved_type` for each event. Predicting an event fills that in, and learning
        it reads that. An example that is learned gets the slow mixture as its output, and only if
        the mixer tracks drift.
        """
        return run_fused(self.constants, self.arrays(), examples, experts, saved)
