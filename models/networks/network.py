"""A network that runs, in the fused form or in torch."""

import threading
from typing import Any

import numpy as np

from fourier_beam.models.features.batch import Batch
from fourier_beam.models.networks.params import Params

_first_use = threading.Lock()


class Network(Params):
    """Each back end is imported on first use, so that neither needs the other's library."""

    _trainer: Any = None  # The torch back end.
    _fused_network: Any = None  # What the fused form needs to know of the shape and the rule.

    def run(self, examples: Batch) -> np.ndarray:
        """Take the steps. Returns the outputs [B, K], each from before its own step's update."""
        if self.device is None:
            return self._run_fused(examples)
        return self._run_in_torch(examples)

    def _run_fused(self, examples: Batch) -> np.ndarray:
        from fourier_beam.models.networks import fused

        if self._fused_network is None:
            self._fused_network = fused.describe(self)
        return fused.run(self._fused_network, self, examples)

    def _run_in_torch(self, examples: Batch) -> np.ndarray:
        from fourier_beam.models.networks.trainer import Trainer

        with _first_use:
            if self._trainer is None:
                self._trainer = Trainer(self)
        return self._trainer.run(examples)
