"""The default model as the bank runs it: a batch goes in pieces through stages, on threads."""

import functools
from collections.abc import Callable

import numpy as np

from fourier_beam.models.features.batch import Features
from fourier_beam.models.features.inputs import ModelInputs
from fourier_beam.models.features.preparation import Prepared
from fourier_beam.models.features.table import COUNTS, PIECE, Piece
from fourier_beam.models.networks.factors.fused.steps import FusedNetwork
from fourier_beam.models.recipes.builder import Builder
from fourier_beam.models.recipes.default.parts import LabelScales, build_parts
from fourier_beam.models.recipes.default.stages import Mixing, Outputs
from fourier_beam.models.runtime.threads import Stages
from fourier_beam.models.settings import NO_TIME


class Default:
    """Predicts as definition.py says, and learns.

    There are five stages: the table, the network, the periodic mixer, the timeless mixer and the
    blend. They work on different pieces at once. Each writes only its own arrays and takes its
    pieces in order, so any number of threads gives the same bits.
    """

    def __init__(self, _: str, build: Builder) -> None:
        self._settings = build.settings
        self.parts = build_parts(build)
        self._fused = FusedNetwork(self.parts.network)
        self.saved_outputs = {mixer.name: mixer.saved_type for mixer in self.parts.mixers}
        self.saved_outputs[COUNTS] = self.parts.table.saved_type

    def run(self, inputs: ModelInputs) -> dict[str, np.ndarray]:
        table, network, mixers = self.parts
        examples = inputs.scaled
        labels = LabelScales.of(inputs, network.loss)
        outputs = Outputs(np.empty_like(inputs.prior), np.empty_like(inputs.prior))
        is_fused = network.device is None
        learns = examples.steps.is_update.any()

        stages = Stages(parallel=is_fused and len(examples.event) > PIECE)
        saved_counts = inputs.saved_outputs[COUNTS]
        pieces = table.pieces(
            examples, inputs.events, inputs.prior, saved_counts, inputs.in_turn, stages.wait
        )
        try:
            for number, piece in enumerate(pieces):
                mixing = Mixing(mixers, piece, inputs, labels)
                store = functools.partial(_store, outputs, piece.places)
                if is_fused:
                    lane = 0 if learns else number  # With no update, pieces need no order.
                    self._submit(stages, lane, piece, mixing, store)
                else:
                    from fourier_beam.models.recipes.default.in_torch import run_piece

                    store(run_piece(self.parts, piece, mixing, inputs.saved_outputs))
        finally:
            stages.wait()
        return {"default": outputs.output, NO_TIME: outputs.timeless_output}

    def _submit(
        self,
        stages: Stages,
        lane: int,
        piece: Piece,
        mixing: Mixing,
        store: Callable[[Outputs], None],
    ) -> None:
        """Within one lane, each stage takes its pieces in order."""

        def run_network() -> np.ndarray:
            return mixing.experts(self._fused.run(piece, mixing.labels.prior))

        def run_blend(periodic: np.ndarray, timeless: np.ndarray) -> None:
            store(mixing.blend(mixing.examples, periodic, timeless))

        run_periodic = functools.partial(mixing.periodic, mixing.examples)
        run_timeless = functools.partial(mixing.timeless, mixing.examples)
        experts = stages.submit(("network", lane), run_network)
        periodic = stages.submit(("periodic", lane), run_periodic, experts)
        timeless = stages.submit(("timeless", lane), run_timeless, experts)
        stages.submit(("blend", lane), run_blend, periodic, timeless)

    def frozen(
        self, by_slot: Prepared, scales: np.ndarray
    ) -> Callable[[Features], np.ndarray] | None:
        """See `ModelBank.frozen`. There is such a form only where the fused form runs."""
        if self.parts.network.device is not None:
            return None
        from fourier_beam.models.recipes.default.frozen import FrozenDefault

        return FrozenDefault(self._settings, self.parts, by_slot, scales).predict


def _store(outputs: Outputs, places: np.ndarray, of_piece: Outputs) -> None:
    outputs.output[places] = of_piece.output
    outputs.timeless_output[places] = of_piece.timeless_output
