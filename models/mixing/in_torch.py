"""A mixer's steps in torch: its definition for a prediction, and `Update` for an update.

This says what the fused form computes, and tests run it in that one's place. Jobs never do.
"""

import numpy as np
import torch
from torch import Tensor

from fourier_beam.models.features.batch import Batch
from fourier_beam.models.features.selection import Selection, padded_blocks
from fourier_beam.models.mixing import tensors
from fourier_beam.models.mixing.definition import Mixed, follow_drift, weigh
from fourier_beam.models.mixing.learning import Update
from fourier_beam.models.mixing.params import MixerParams
from fourier_beam.models.runtime.devices import CPU_BLOCK


@torch.no_grad()
def run_torch(
    mixer: MixerParams, examples: Batch, experts: np.ndarray, saved: np.ndarray
) -> np.ndarray:
    """As `Mixer.run`."""
    outputs = np.zeros(experts.shape[1:])
    for slot, start, end, is_update in np.column_stack(examples.steps).tolist():
        if is_update:
            chosen = Selection.of(examples, np.arange(start, end))
            slow = _weighed(mixer, slot, experts, chosen).slow
            as_saved = torch.from_numpy(saved[chosen.events]).double()
            Update(mixer, slot, examples, chosen).apply(slow, as_saved)
            outputs[start:end] = slow.numpy()
            continue
        for chosen in padded_blocks(examples, start, end, CPU_BLOCK):
            mixed = _weighed(mixer, slot, experts, chosen)
            if mixer.tracks:
                drift = tensors.drift_of(mixer, slot, torch.from_numpy)
                batch = tensors.batch_of(mixer, examples, chosen, torch.from_numpy)
                mixed = follow_drift(drift, mixed, batch)
            saved[chosen.events] = tensors.to_save(mixer, slot, mixed, Tensor.numpy)
            outputs[chosen.examples] = mixed.output.numpy()
    return outputs


def _weighed(mixer: MixerParams, slot: int, experts: np.ndarray, chosen: Selection) -> Mixed:
    by_example = np.ascontiguousarray(experts[:, chosen.examples].transpose(1, 2, 0))
    return weigh(tensors.weights_of(mixer, slot, torch.from_numpy), torch.from_numpy(by_example))
