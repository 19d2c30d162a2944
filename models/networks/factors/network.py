"""The shared F-MLP as it runs: in the fused kernel, or in torch."""

import functools
from typing import Any

import numpy as np

from fourier_beam.models.features.table import Piece
from fourier_beam.models.networks.factors.params import FactorParams


class FactorNetwork(FactorParams):
    @functools.cached_property
    def fixed_arguments(self) -> tuple[Any, ...]:
        from fourier_beam.models.networks.factors.fused import fixed_arguments

        return fixed_arguments(self)

    def run(self, piece: Piece, prior: np.ndarray) -> np.ndarray:
        """Take the steps. Returns outputs[head, example, class], from before their own update."""
        if self.device is None:
            from fourier_beam.models.networks.factors.fused import run_kernel

            return run_kernel(self, self.fixed_arguments, piece, prior)
        from fourier_beam.models.networks.factors.torch import run_torch

        return run_torch(self, piece, prior)
