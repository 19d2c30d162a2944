"""The named tuples that the fused form is given, and how each is made from a network or a batch.

Compiled code reaches into flat vectors by position, so most of these say where something starts.
"""

import threading
from typing import NamedTuple

import numpy as np

from fourier_beam.models.features.batch import Batch, Steps
from fourier_beam.models.networks.params import RESIDUALS, UPDATES, Params, Shape, padded
from fourier_beam.models.state import aligned

# What never changes in a network.


class MlpSizes(NamedTuple):
    """A `Shape` as plain numbers. All widths but `head_terms` are padded to whole vectors.

    An example's units lie in one vector: first a row (the first hidden layer, then the wide
    coefficients), and then each further hidden layer.
    """

    outputs: int  # K
    terms: int  # W
    head_terms: int
    wide_terms: int
    row_width: int
    wide_start: int  # Within a row, and so within the units.
    last_hidden_start: int  # Within the units.
    last_hidden_width: int
    unit_count: int
    head_start: int  # Within a key's weights, as is the next. The first layer's start at 0.
    level_start: int
    weight_count: int

    @classmethod
    def of(cls, shape: Shape) -> "MlpSizes":
        unit_bounds = _unit_bounds(shape)
        starts = shape.starts()
        return cls(
            outputs=shape.outputs,
            terms=padded(len(shape.basis)),
            head_terms=shape.head_terms,
            wide_terms=padded(shape.wide_terms),
            row_width=shape.row_width,
            wide_start=shape.wide_start,
            last_hidden_start=unit_bounds[-2],
            last_hidden_width=shape.last_hidden_width,
            unit_count=unit_bounds[-1],
            head_start=starts["head"],
            level_start=starts["level"],
            weight_count=shape.weight_count,
        )


# A hidden layer after the first.
_LAYER = np.dtype(
    [
        ("weights_start", np.int64),  # Within a key's weights: the bias, then a row for each input.
        ("input_start", np.int64),  # Within the units.
        ("input_count", np.int64),  # Not padded.
        ("output_start", np.int64),  # Within the units.
        ("width", np.int64),  # Padded.
    ]
)


def later_layers(shape: Shape) -> np.ndarray:
    """A record for each hidden layer after the first."""
    unit_bounds = _unit_bounds(shape)
    starts = shape.starts()
    layers = np.zeros(len(shape.hidden[1:]), _LAYER)
    for depth, layer in enumerate(layers):
        layer["weights_start"] = starts[f"layer{depth}"]
        layer["input_start"] = unit_bounds[depth]
        layer["input_count"] = shape.hidden[depth]
        layer["output_start"] = unit_bounds[depth + 1]
        layer["width"] = padded(shape.hidden[depth + 1])
    return layers


def _unit_bounds(shape: Shape) -> list[int]:
    """Where each layer starts among the units, and where the last ends."""
    return np.cumsum([0, shape.row_width, *map(padded, shape.hidden[1:])]).tolist()


class MlpRule(NamedTuple):
    """The loss and the `StepRule`, as plain numbers."""

    loss: int
    quantiles: np.ndarray  # [K] for the pinball loss, and otherwise empty.
    limit: float  # Of the outputs.
    is_adaptive: bool
    prior: float
    memory: float  # 1 − forget
    clips_residuals: bool
    clip: float
    averages: bool

    @classmethod
    def of(cls, network: Params) -> "MlpRule":
        shape = network.shape
        rule = network.rule
        return cls(
            loss=shape.loss,
            quantiles=np.array(shape.quantiles, float),
            limit=shape.limit,
            is_adaptive=rule.adaptive,
            prior=float(rule.prior),
            memory=1.0 - rule.forget,
            clips_residuals=rule.clips_residuals(shape.loss),
            clip=float(rule.clip),
            averages=bool(rule.average),
        )


class Mlp(NamedTuple):
    sizes: MlpSizes
    layers: np.ndarray  # From `later_layers`.
    waves: np.ndarray  # From `wave_table`.
    rule: MlpRule


# What it has learned. `Params` describes these arrays.

# Stand-ins for the arrays of averaging, of the same types, so that one compiled version serves all.
_NO_LAG = np.zeros((0, 0), np.float32)
_NO_UPDATES = np.zeros(0, np.int64)


class Trainable(NamedTuple):
    """The weights by key, or the embeddings by row, with what their updates need."""

    values: np.ndarray  # [entries, width]
    squares: np.ndarray  # [entries, width]
    lag: np.ndarray  # [entries, width] with averaging, and otherwise empty.
    rates: np.ndarray  # [width]


class MlpArrays(NamedTuple):
    weights: Trainable
    rows: Trainable
    residuals: np.ndarray  # [slots, 2]
    skipped: np.ndarray  # [slots]
    updates: np.ndarray  # [slots] with averaging, and otherwise empty.

    @classmethod
    def of(cls, network: Params) -> "MlpArrays":
        averages = network.rule.average
        return cls(
            weights=Trainable(
                values=network["weights"],
                squares=network["weights_squares"],
                lag=network["weights_lag"] if averages else _NO_LAG,
                rates=network.rates,
            ),
            rows=Trainable(
                values=network["rows"],
                squares=network["rows_squares"],
                lag=network["rows_lag"] if averages else _NO_LAG,
                rates=network.row_rates,
            ),
            residuals=network[RESIDUALS],
            skipped=network["skipped"],
            updates=network[UPDATES] if averages else _NO_UPDATES,
        )


class KeyParameters(NamedTuple):
    """What one key predicts by: its last iterate, or the mean of its iterates."""

    weights: np.ndarray  # Of all keys.
    start: int  # Where this key's start in them.
    rows: np.ndarray


# What it is given in one call.


class MlpBatch(NamedTuple):
    """The fields of a `Batch` that the fused form reads, and each step's pace."""

    steps: Steps
    paces: np.ndarray
    event: np.ndarray
    inputs: np.ndarray
    target: np.ndarray
    weight: np.ndarray
    phase: np.ndarray
    offsets: np.ndarray
    rows: np.ndarray
    shares: np.ndarray

    @classmethod
    def of(cls, examples: Batch, paces: np.ndarray) -> "MlpBatch":
        return cls(
            steps=examples.steps,
            paces=paces,
            event=examples.event,
            inputs=examples.inputs,
            target=examples.target,
            weight=examples.weight,
            phase=examples.phase,
            offsets=examples.offsets,
            rows=examples.rows,
            shares=examples.shares,
        )


# Its room to work in.


class Activations(NamedTuple):
    """What the forward and the backward pass compute for one example."""

    basis: np.ndarray  # [W]
    basis_event: np.ndarray  # [1]: the event that `basis` was evaluated for, or −1.
    units: np.ndarray  # [unit_count], after the ReLU where there is one.
    heads_in_time: np.ndarray  # [K × last_hidden_width]: Σ_w basis_w × head_w.
    outputs: np.ndarray  # [K], not yet limited.
    slopes: np.ndarray  # [K]: the derivative of the weighted loss in each output.
    curvatures: np.ndarray  # [K]. The losses write them, and a network does not read them.
    unit_slopes: np.ndarray  # [unit_count]: the derivative in each unit, before its ReLU.

    @classmethod
    def of(cls, sizes: MlpSizes) -> "Activations":
        return cls(
            basis=_aligned_floats(sizes.terms),
            basis_event=np.array([-1]),
            units=_aligned_floats(sizes.unit_count),
            heads_in_time=_aligned_floats(sizes.outputs * sizes.last_hidden_width),
            outputs=np.zeros(sizes.outputs),
            slopes=np.zeros(sizes.outputs),
            curvatures=np.zeros(sizes.outputs),
            unit_slopes=_aligned_floats(sizes.unit_count),
        )


class GradientSums(NamedTuple):
    """The gradient of one update. `values` and `row_starts` are all zero between updates."""

    values: np.ndarray  # For the key's weights, and then for each of `touched_rows`.
    row_starts: np.ndarray  # For each row of the table, its start in `values`, or 0 if it has none.
    touched_rows: np.ndarray  # The rows of the update's tokens, in the order of their first use.

    @classmethod
    def of(cls, sizes: MlpSizes, table_rows: int, tokens: int) -> "GradientSums":
        most_touched = min(table_rows, tokens)
        _kept.reserve(sizes.weight_count + most_touched * sizes.row_width, table_rows)
        return cls(_kept.values, _kept.row_starts, np.empty(most_touched, np.int64))


class _KeptZeros(threading.local):
    """A thread's memory for `GradientSums`. It is kept, since clearing it for each call is slow."""

    values = np.zeros(0, np.float32)
    row_starts = np.zeros(0, np.int64)

    def reserve(self, value_count: int, table_rows: int) -> None:
        if value_count > len(self.values):
            self.values = _aligned_floats(2 * value_count)
        if table_rows > len(self.row_starts):
            self.row_starts = np.zeros(2 * table_rows, np.int64)


_kept = _KeptZeros()


def _aligned_floats(size: int) -> np.ndarray:
    return aligned(size, np.zeros((), np.float32))
