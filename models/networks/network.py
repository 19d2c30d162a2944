"""An F-MLP that runs: in the fused kernel, or in torch."""

import threading
from typing import Any

import numpy as np

from fourier_beam.models.features.batch import Batch
from fourier_beam.models.networks.params import Params

_first_use = threading.Lock()


class Network(Params):
    """Each back end is imported on first use, so that neither needs the other's library."""

    _trainer: Any = None

    def run(self, examples: Batch) -> np.ndarray:
        """Take the steps. Returns each example's outputs, from before its own step's update."""
        if self.device is None:
            from fourier_beam.models.networks.fused import run_kernel

            return run_kernel(self, examples)
        from fourier_beam.models.networks.torch import Trainer

        with _first_use:
            self._trainer = self._trainer or Trainer(self)
        return self._trainer.run(examples)
