"""What the fused form is given, and the memory that it works in.

O is the heads times the classes, padded to BIAS_LANES.
"""

import threading
from typing import NamedTuple

import numpy as np

from fourier_beam.models.features.batch import Steps
from fourier_beam.models.features.table import FACTORS, Piece
from fourier_beam.models.networks.factors.layout import Layer, Output
from fourier_beam.models.networks.factors.params import Arrays, FactorParams, OutputRules
from fourier_beam.models.networks.fused_basis import wave_table
from fourier_beam.models.networks.params import LANES
from fourier_beam.models.runtime.jit import compiled

BLOCK = 4  # The examples that go through the dense layers together.
_LAYER = np.dtype([(name, np.int64) for name in Layer._fields], align=True)
_OUTPUT = np.dtype([(name, np.int64) for name in Output._fields], align=True)


class Sizes(NamedTuple):
    """As in `WeightLayout`."""

    count_inputs: int
    inputs_start: int
    sums_start: int
    products_start: int
    head_units: int
    unit_count: int
    gate_count: int
    size: int
    classes: int


class Rule(NamedTuple):
    """As in `Trunk`."""

    loss: int
    limit: float
    memory: float  # 1 − forget
    count_scale: float
    factor_rate: float
    factor_prior: float
    factor_decay: float
    bias_prior: float
    least_gate: float


class Constants(NamedTuple):
    """All that never changes in a network."""

    sizes: Sizes
    rule: Rule
    layers: np.ndarray  # Records with the fields of `Layer`.
    sources: np.ndarray
    outputs: np.ndarray  # Records with the fields of `Output`.
    waves: np.ndarray  # For `evaluate_basis`.
    rates: np.ndarray
    priors: np.ndarray
    output_rules: OutputRules


def constants_of(network: FactorParams) -> Constants:
    layout = network.layout
    trunk = network.trunk
    return Constants(
        sizes=Sizes(**{name: getattr(layout, name) for name in Sizes._fields}),
        rule=Rule(
            loss=network.loss,
            limit=network.limit,
            memory=1 - trunk.forget,
            count_scale=trunk.count_scale,
            factor_rate=trunk.factor_rate,
            factor_prior=trunk.factor_prior,
            factor_decay=trunk.factor_decay,
            bias_prior=trunk.bias_prior,
            least_gate=trunk.least_gate,
        ),
        layers=np.array(layout.layers, _LAYER),
        sources=layout.sources,
        outputs=np.array(layout.outputs, _OUTPUT),
        waves=wave_table(network.basis),
        rates=network.rates,
        priors=network.priors,
        output_rules=network.output_rules,
    )


class Examples(NamedTuple):
    event: np.ndarray  # [B]
    phase: np.ndarray  # [event, period]
    inputs: np.ndarray  # [B, 1 + 2N]
    counts: np.ndarray  # [B, 8C]
    prior: np.ndarray  # [B, K]
    target: np.ndarray  # [B]
    weight: np.ndarray  # [B]

    @classmethod
    def of(cls, piece: Piece, prior: np.ndarray) -> "Examples":
        batch = piece.examples
        return cls(
            event=batch.event,
            phase=batch.phase,
            inputs=batch.inputs,
            counts=piece.counts,
            prior=prior,
            target=batch.target,
            weight=batch.weight,
        )


class Tokens(NamedTuple):
    offsets: np.ndarray  # [B + 1] Example b has the tokens from offsets[b] up to offsets[b + 1].
    columns: np.ndarray  # [T]
    shares: np.ndarray  # [T]
    entries: np.ndarray  # [T] In the table's biases.
    rows: np.ndarray  # [T] In its factors.

    @classmethod
    def of(cls, piece: Piece) -> "Tokens":
        batch = piece.examples
        return cls(
            offsets=batch.offsets,
            columns=piece.columns,
            shares=batch.shares,
            entries=piece.entries,
            rows=batch.rows,
        )


class Block(NamedTuple):
    """What the forward pass leaves of BLOCK examples, for the backward pass."""

    units: np.ndarray  # [BLOCK × unit] z
    bases: np.ndarray  # [BLOCK × W] The last few evaluations of the basis.
    newest_basis: np.ndarray  # [1] Which of them is the last.
    basis_starts: np.ndarray  # [BLOCK] Where each example's basis starts in `bases`.
    coefficients: np.ndarray  # [output × BLOCK × head unit] Each output's slope in each unit.
    outputs: np.ndarray  # [BLOCK, O] Less the prior.
    pulls: np.ndarray  # [BLOCK × O] The weighted slope of the loss in each output.
    deltas: np.ndarray  # [BLOCK × unit] The slope of the loss in each unit.
    # [K] each, for one head of one example.
    values: np.ndarray
    slope: np.ndarray
    curvature: np.ndarray


class Gradient(NamedTuple):
    """Of one step, and all zeros between steps.

    The categories that the step touches get places from 1 on, as they come.
    """

    weights: np.ndarray  # As the flat vector.
    residual_squares: np.ndarray  # [H] Summed over the examples.
    place_of_entry: np.ndarray  # [entry] Or 0.
    entries: np.ndarray  # [place]
    rows: np.ndarray  # [place]
    factors: np.ndarray  # [place × F]
    biases: np.ndarray  # [place, O]


class _Zeros(threading.local):
    array = np.zeros(0, np.int32)


_zeros = _Zeros()


def zeros_by_entry(arrays: Arrays) -> np.ndarray:
    """This thread's `Gradient.place_of_entry`. Steps leave it zero, and it is large to remake."""
    if len(arrays.biases) > len(_zeros.array):
        _zeros.array = np.zeros(2 * len(arrays.biases), np.int32)
    return _zeros.array


@compiled
def _aligned_zeros(size: int) -> np.ndarray:
    """float32 that starts on a cache line, so that no vector straddles two lines."""
    memory = np.zeros(size + LANES, np.float32)
    start = -np.int64(memory.ctypes.data // memory.itemsize) % LANES
    return memory[start : start + size]


@compiled
def new_block(constants: Constants, size: int) -> Block:
    """With units, outputs, pulls and deltas for `size` examples, which is a multiple of BLOCK."""
    sizes = constants.sizes
    terms = constants.waves.shape[1]
    width = len(constants.output_rules.clips)
    return Block(
        units=_aligned_zeros(size * sizes.unit_count),
        bases=_aligned_zeros(BLOCK * terms),
        newest_basis=np.zeros(1, np.int64),
        basis_starts=np.zeros(BLOCK, np.int64),
        coefficients=_aligned_zeros(len(constants.outputs) * BLOCK * sizes.head_units),
        outputs=np.zeros((size, width)),
        pulls=np.zeros(size * width, np.float32),
        deltas=_aligned_zeros(size * sizes.unit_count),
        values=np.zeros(sizes.classes),
        slope=np.zeros(sizes.classes),
        curvature=np.zeros(sizes.classes),
    )


@compiled
def new_gradient(constants: Constants, steps: Steps, tokens: Tokens, zeros: np.ndarray) -> Gradient:
    """With room for the largest update among the steps. `zeros` has an int32 for each entry."""
    places = 0
    for step in range(len(steps.slot)):
        if steps.is_update[step]:
            count = tokens.offsets[steps.end[step]] - tokens.offsets[steps.start[step]]
            places = max(places, count + 1)
    return Gradient(
        weights=_aligned_zeros(constants.sizes.size if places else 0),
        residual_squares=np.zeros(len(constants.outputs) // constants.sizes.classes),
        place_of_entry=zeros,
        entries=np.empty(places, np.int64),
        rows=np.empty(places, np.int64),
        factors=_aligned_zeros(places * FACTORS),
        biases=np.zeros((places, len(constants.output_rules.clips))),
    )
