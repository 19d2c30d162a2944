"""One piece in torch: `definition.predict` for each prediction, and autograd for each update.

What the piece needs of the network goes to the device with it, and comes back after it. The mixers'
arrays stay on the CPU, where they learn.
"""

from dataclasses import replace

import numpy as np

from fourier_beam.models.features.selection import Selection, padded_blocks
from fourier_beam.models.features.table import Piece
from fourier_beam.models.mixing import tensors
from fourier_beam.models.networks.factors.autograd import PieceTrainer
from fourier_beam.models.recipes.default import definition
from fourier_beam.models.recipes.default.parts import Mixers, Parts
from fourier_beam.models.recipes.default.stages import Mixing, Outputs
from fourier_beam.models.runtime.devices import CPU_BLOCK, GPU_BLOCK, Device


def run_piece(parts: Parts, piece: Piece, mixing: Mixing, saved: dict[str, np.ndarray]) -> Outputs:
    """Take the piece's steps. `saved` is as in `ModelBank.run`."""
    device = Device.named(str(parts.network.device))
    with device.locked():
        run = _PieceRun(parts, piece, mixing, device)
        steps = piece.examples.steps
        for step in range(len(steps.slot)):
            if steps.is_update[step]:
                run.learn(step)
            else:
                run.predict(step, saved)
        if steps.is_update.any():
            run.trainer.write_back()
    return run.outputs


class _PieceRun:
    def __init__(self, parts: Parts, piece: Piece, mixing: Mixing, device: Device) -> None:
        self._parts = parts
        self._mixing = mixing
        self._device = device
        self.trainer = PieceTrainer(parts.network, piece, device)
        prior = mixing.labels.prior
        self._heads = np.zeros((len(parts.network.heads), *prior.shape))
        self.outputs = Outputs(np.empty_like(prior), np.empty_like(prior))

    def _span(self, step: int) -> tuple[int, int, int]:
        """A step's slot, and where its examples start and end."""
        steps = self._mixing.examples.steps
        return int(steps.slot[step]), int(steps.start[step]), int(steps.end[step])

    def predict(self, step: int, saved: dict[str, np.ndarray]) -> None:
        slot, start, end = self._span(step)
        get = self._device.get
        parameters = self._parameters(slot)
        size = GPU_BLOCK if self._device.is_gpu else CPU_BLOCK
        for chosen in padded_blocks(self._mixing.examples, start, end, size):
            prediction = definition.predict(parameters, self._batch(chosen))
            self.outputs.output[chosen.examples] = get(prediction.output)
            self.outputs.timeless_output[chosen.examples] = get(prediction.timeless_output)
            for mixer, mixed in zip(self._parts.mixers, prediction.mixed, strict=True):
                saved[mixer.name][chosen.events] = tensors.to_save(mixer, slot, mixed, get)

    def _parameters(self, slot: int) -> definition.Parameters:
        put = self._device.put
        mixers = self._parts.mixers
        return definition.Parameters(
            network=self.trainer.parameters(slot),
            head_limit=self._parts.network.limit,
            weights=Mixers(*(tensors.weights_of(mixer, slot, put) for mixer in mixers)),
            periodic_drift=tensors.drift_of(mixers.periodic, slot, put),
            timeless_drift=tensors.drift_of(mixers.timeless, slot, put),
        )

    def _batch(self, chosen: Selection) -> definition.Batch:
        put = self._device.put
        mixers = self._parts.mixers
        examples = self._mixing.examples
        return definition.Batch(
            network=self.trainer.batch(chosen),
            periodic=tensors.batch_of(mixers.periodic, examples, chosen, put),
            timeless=tensors.batch_of(mixers.timeless, examples, chosen, put),
            labels=definition.LabelScale(*map(put, self._mixing.labels.take(chosen.examples))),
        )

    def learn(self, step: int) -> None:
        """The network learns in steps of 256 examples. Then the mixers learn from all of them."""
        slot, start, end = self._span(step)
        network = self._parts.network
        mixing = self._mixing
        for first in range(start, end, network.trunk.step_examples):
            examples = np.arange(first, min(first + network.trunk.step_examples, end))
            prior = self._device.put(mixing.labels.prior[examples])
            heads = self.trainer.learn(slot, Selection.of(mixing.examples, examples), prior)
            heads = heads.nan_to_num().clamp(-network.limit, network.limit)
            self._heads[:, examples] = self._device.get(heads.transpose(0, 1))

        this_step = replace(mixing.examples, steps=mixing.examples.steps.take(np.array([step])))
        experts = mixing.experts(self._heads)
        periodic = mixing.periodic(this_step, experts)
        timeless = mixing.timeless(this_step, experts)
        outputs = mixing.blend(this_step, periodic, timeless)
        self.outputs.output[start:end] = outputs.output[start:end]
        self.outputs.timeless_output[start:end] = outputs.timeless_output[start:end]
