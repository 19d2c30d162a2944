"""The default model as the bank runs it: a batch goes in pieces through stages, on threads."""

import functools
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import TYPE_CHECKING

import numpy as np

from fourier_beam.models.features.inputs import ModelInputs
from fourier_beam.models.features.preparation import Prepared
from fourier_beam.models.features.table import COUNTS, LONGEST_STEP, Piece
from fourier_beam.models.networks.factors.fused.steps import FusedNetwork
from fourier_beam.models.recipes.builder import Builder
from fourier_beam.models.recipes.default.parts import LabelScales, build_parts
from fourier_beam.models.recipes.default.stages import Mixing, Outputs
from fourier_beam.models.runtime.threads import Stages
from fourier_beam.models.settings import NO_TIME

if TYPE_CHECKING:
    from fourier_beam.models.networks.factors.trainer import FactorTrainer

# The most examples in a piece. The fused form's pieces fit in a core's cache. Torch's are larger,
# since the host waits for the device once for each.
_FUSED_PIECE = LONGEST_STEP
_TORCH_PIECE = 4 * LONGEST_STEP

_first_use = threading.Lock()


class Default:
    """Predicts as definition.py says, and learns.

    There are five stages: the table, the network, the periodic mixer, the timeless mixer and the
    blend. They work on different pieces at once. Each writes only its own arrays and takes its
    pieces in order, so any number of our threads gives the same bits. Only the network may be on a
    GPU.
    """

    def __init__(self, _: str, build: Builder) -> None:
        self._settings = build.settings
        self.parts = build_parts(build)
        self._fused = FusedNetwork(self.parts.network)
        self._trainer: FactorTrainer | None = None
        self.saved_outputs = {mixer.name: mixer.saved_type for mixer in self.parts.mixers}
        self.saved_outputs[COUNTS] = self.parts.table.saved_type

    def run(self, inputs: ModelInputs) -> dict[str, np.ndarray]:
        table, network, mixers = self.parts
        examples = inputs.scaled
        labels = LabelScales.of(inputs, network.loss)
        outputs = Outputs(np.empty_like(inputs.prior), np.empty_like(inputs.prior))
        learns = examples.steps.is_update.any()

        piece_size = _TORCH_PIECE if network.device else _FUSED_PIECE
        stages = Stages(parallel=len(examples.event) > piece_size)
        pieces = table.pieces(
            examples,
            inputs.events,
            inputs.prior,
            saved=inputs.saved_outputs[COUNTS],
            in_turn=inputs.in_turn,
            wait=stages.wait,
            size=piece_size,
        )
        try:
            for number, piece in enumerate(pieces):
                lane = 0 if learns else number  # With no update, pieces need no order.
                mixing = Mixing(mixers, piece, inputs, labels)
                experts = self._submit_network(stages, lane, piece, mixing)
                store = functools.partial(_store, outputs, piece.places)
                _submit_mixers(stages, lane, mixing, experts, store)
        finally:
            stages.wait()
        return {"default": outputs.output, NO_TIME: outputs.timeless_output}

    def _submit_network(
        self, stages: Stages, lane: int, piece: Piece, mixing: Mixing
    ) -> Future[np.ndarray]:
        """The piece's experts. Within one lane, each stage takes its pieces in order."""
        prior = mixing.labels.prior
        if self.parts.network.device is None:
            run = self._fused.run
            if self.parts.network.is_large:
                from fourier_beam.models.networks.factors.fused.large import run_large

                run = functools.partial(run_large, self.parts.network, self._fused.constants)
            return stages.submit(("network", lane), lambda: mixing.experts(run(piece, prior)))
        # The wait is a stage of its own, so that the next piece is queued while the device works.
        start = functools.partial(self._torch_trainer().start, piece, prior)
        started = stages.submit(("network", lane), start)
        return stages.submit(("wait", lane), lambda heads: mixing.experts(heads()), started)

    def _torch_trainer(self) -> "FactorTrainer":
        from fourier_beam.models.networks.factors.trainer import FactorTrainer  # It loads torch.

        with _first_use:
            if self._trainer is None:
                self._trainer = FactorTrainer(self.parts.network)
        return self._trainer

    def frozen(self, by_slot: Prepared, scales: np.ndarray) -> Callable[..., np.ndarray] | None:
        """See `ModelBank.frozen`. There is such a form only where the fused form runs."""
        if self.parts.network.device is not None:
            return None
        from fourier_beam.models.recipes.default.frozen import FrozenDefault

        return FrozenDefault(self._settings, self.parts, by_slot, scales).predict


def _submit_mixers(
    stages: Stages,
    lane: int,
    mixing: Mixing,
    experts: Future[np.ndarray],
    store: Callable[[Outputs], None],
) -> None:
    def run_blend(periodic: np.ndarray, timeless: np.ndarray) -> None:
        store(mixing.blend(periodic, timeless))

    periodic = stages.submit(("periodic", lane), mixing.periodic, experts)
    timeless = stages.submit(("timeless", lane), mixing.timeless, experts)
    stages.submit(("blend", lane), run_blend, periodic, timeless)


def _store(outputs: Outputs, places: np.ndarray, of_piece: Outputs) -> None:
    outputs.output[places] = of_piece.output
    outputs.timeless_output[places] = of_piece.timeless_output
