"""A mixer that runs: in the fused kernel, or in torch."""

import functools
from typing import Any

import numpy as np

from fourier_beam.models.features.batch import Batch
from fourier_beam.models.mixing.params import MixerParams


class Mixer(MixerParams):
    @functools.cached_property
    def fixed_arguments(self) -> tuple[Any, ...]:
        from fourier_beam.models.mixing.fused import fixed_arguments

        return fixed_arguments(self)

    def run(self, examples: Batch, experts: np.ndarray, saved: np.ndarray) -> np.ndarray:
        """Outputs from experts[expert, example, output]. Predicting an event fills its `saved`."""
        if not self._in_torch:
            from fourier_beam.models.mixing.fused import run_kernel

            return run_kernel(self, self.fixed_arguments, examples, experts, saved)
        from fourier_beam.models.mixing.torch import run_torch

        return run_torch(self, examples, experts, saved)
