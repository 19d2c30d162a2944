"""Where each weight lies in a key's flat vector, and each unit in the fused form's vector z.

Every part is padded to whole SIMD vectors. Checkpoints store the flat vector, so no place may move.

    z:        counts | x | e | m | the last hidden layer | the earlier ones, from last to first
    weights:  gates | each layer's matrix | for each head and class: constant, waves, levels
"""

from typing import Any, NamedTuple

import numpy as np

from fourier_beam.models.features.counts import INPUTS
from fourier_beam.models.features.table import FACTORS
from fourier_beam.models.networks.factors.hyperparameters import Head
from fourier_beam.models.networks.params import padded

# A column has two gates, side by side.
FACTOR_GATE, BIAS_GATE = range(2)
GATES = 2

# Of NumPy or of torch. It is no TypeVar, since torch 2.7 cannot map over a generic named tuple.
_Array = Any


class Layer(NamedTuple):
    """A hidden layer. Its matrix is [source, unit]."""

    weights_start: int
    # It reads the units of z that these entries of `WeightLayout.sources` name.
    first_source: int
    source_count: int
    units_start: int  # Of its own units, in z.
    width: int  # With its padding.


class Output(NamedTuple):
    """One class of one head."""

    # Where its three blocks of weights start.
    constant_start: int  # [unit] For term 0 of the basis.
    waves_start: int  # [term, unit] For terms 1 to `wave_terms`.
    levels_start: int  # [term]
    wave_terms: int
    level_terms: int  # With its padding.
    # The constant reads z from `first_unit` up to `end_unit`, and the waves from `first_wave_unit`.
    first_unit: int
    first_wave_unit: int
    end_unit: int


class OutputWeights(NamedTuple):
    """Views of the three blocks of an `Output`."""

    constant: np.ndarray
    waves: np.ndarray
    levels: np.ndarray


class Hidden(NamedTuple):
    """The weights of the hidden layers. U is the width of the first."""

    on_inputs: _Array  # [8C + 1 + 2N, U] From the counts and x to the first layer.
    on_sums: _Array  # [F, U] From e to the first layer.
    biases: tuple[_Array, ...]  # [width] for each later layer.
    matrices: tuple[_Array, ...]  # [the width before, width] for each later layer.

    def parts(self) -> list[_Array]:
        return [self.on_inputs, self.on_sums, *self.biases, *self.matrices]


class Places(NamedTuple):
    """For each weight that the definition reads, its place in the flat vector.

    A fixed zero has the place after the last. The last three are as in `definition.Heads`.
    """

    gates: np.ndarray  # [C, 2]
    hidden: Hidden
    constants: np.ndarray
    waves: np.ndarray
    levels: np.ndarray

    def flattened(self) -> np.ndarray:
        parts = [self.gates, *self.hidden.parts(), self.constants, self.waves, self.levels]
        return np.concatenate([part.ravel() for part in parts])


class WeightLayout:
    def __init__(
        self, columns: int, inputs: int, hidden: tuple[int, ...], heads: list[Head], classes: int
    ) -> None:
        """`columns` is the number of token columns, and `inputs` the length of x."""
        self.count_inputs = INPUTS * columns
        self.inputs = inputs
        self.hidden = hidden
        self.classes = classes

        self.inputs_start = padded(self.count_inputs)
        self.sums_start = self.inputs_start + padded(inputs)
        self.products_start = self.sums_start + FACTORS
        self.hidden_start = self.products_start + FACTORS
        self.head_units = self.hidden_start + padded(hidden[-1])  # Heads read no unit past these.
        self.unit_count = self.hidden_start + sum(map(padded, hidden))

        self.size = 0  # Of the flat vector. It grows as the parts below take their places.
        self.gate_count = padded(GATES * max(columns, 1))
        self._take(self.gate_count)
        self.layers, self.sources = self._place_layers()
        self.heads_start = self.size
        self.outputs = [self._place_output(head) for head in heads for _ in range(classes)]

    def _take(self, size: int) -> int:
        """The start of so many further weights."""
        start = self.size
        self.size += size
        return start

    def _place_layers(self) -> tuple[list[Layer], np.ndarray]:
        """The layers, and the places in z of all that they read, one layer after another."""
        layers = []
        sources: list[int] = []
        reads = [
            *range(self.count_inputs),
            *range(self.inputs_start, self.inputs_start + self.inputs),
            *range(self.sums_start, self.products_start),
        ]
        units_start = self.unit_count
        for width in self.hidden:
            units_start -= padded(width)
            layers.append(
                Layer(
                    weights_start=self._take(len(reads) * padded(width)),
                    first_source=len(sources),
                    source_count=len(reads),
                    units_start=units_start,
                    width=padded(width),
                )
            )
            sources += reads
            # The next layer reads the one at the start of x, for its bias, and these units.
            reads = [self.inputs_start, *range(units_start, units_start + width)]
        return layers, np.array(sources)

    def _place_output(self, head: Head) -> Output:
        if head.deep:
            first_unit = 0
            first_wave_unit = self.sums_start
            end_unit = self.head_units
        else:
            first_unit = first_wave_unit = self.inputs_start
            end_unit = self.products_start
        wave_terms = level_terms = 0
        if head.basis:
            wave_terms = len(head.basis.first(head.waves)) - 1
            level_terms = padded(len(head.basis))
        return Output(
            constant_start=self._take(end_unit - first_unit),
            waves_start=self._take(wave_terms * (end_unit - first_wave_unit)),
            levels_start=self._take(level_terms),
            wave_terms=wave_terms,
            level_terms=level_terms,
            first_unit=first_unit,
            first_wave_unit=first_wave_unit,
            end_unit=end_unit,
        )

    def matrix(self, layer: Layer, flat: Any) -> Any:
        """A view of a layer's weights in a flat array or tensor, [source, unit]."""
        end = layer.weights_start + layer.source_count * layer.width
        return flat[layer.weights_start : end].reshape(-1, layer.width)

    def hidden_weights(self, flat: Any) -> Hidden:
        """Views of a flat array or tensor, without the padding."""
        first, *later = (
            self.matrix(layer, flat)[:, :width]
            for layer, width in zip(self.layers, self.hidden, strict=True)
        )
        return Hidden(
            on_inputs=first[:-FACTORS],
            on_sums=first[-FACTORS:],
            biases=tuple(matrix[0] for matrix in later),
            matrices=tuple(matrix[1:] for matrix in later),
        )

    def blocks(self, output: Output, flat: np.ndarray) -> OutputWeights:
        waves = flat[output.waves_start : output.levels_start]
        return OutputWeights(
            constant=flat[output.constant_start : output.waves_start],
            waves=waves.reshape(output.wave_terms, output.end_unit - output.first_wave_unit),
            levels=flat[output.levels_start : output.levels_start + output.level_terms],
        )

    def places(self, columns: np.ndarray, inputs: np.ndarray, terms: int) -> Places:
        """Of the network as it would be with only these token columns and these entries of x.

        `terms` is the length of the basis.
        """
        flat = np.arange(self.size)
        counts = (INPUTS * columns[:, None] + np.arange(INPUTS)).ravel()

        hidden = self.hidden_weights(flat)
        kept_inputs = np.concatenate([counts, self.count_inputs + inputs])

        periodic = [output for output in self.outputs if output.level_terms]
        most_terms = max(output.wave_terms for output in periodic)
        constants = np.full((len(self.outputs), self.head_units), self.size)
        waves = np.full((len(periodic), most_terms, self.head_units), self.size)
        levels = np.empty((len(periodic), padded(terms)), np.int64)
        for number, output in enumerate(self.outputs):
            blocks = self.blocks(output, flat)
            constants[number, output.first_unit : output.end_unit] = blocks.constant
            if number < len(periodic):
                wave_units = slice(output.first_wave_unit, output.end_unit)
                waves[number, : output.wave_terms, wave_units] = blocks.waves
                levels[number] = blocks.levels
        from_sums_on = np.arange(self.sums_start, self.hidden_start + self.hidden[-1])
        after_counts = np.concatenate([self.inputs_start + inputs, from_sums_on])

        return Places(
            gates=GATES * columns[:, None] + np.arange(GATES),
            hidden=hidden._replace(on_inputs=hidden.on_inputs[kept_inputs]),
            constants=constants[:, np.concatenate([counts, after_counts])],
            waves=waves[:, :, after_counts],
            levels=levels[:, :terms],
        )
