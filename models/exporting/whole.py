"""A model's whole prediction in torch, from an event's fields to the values that a Scorer gives.

It only looks rows up and calls the definitions. Each event has one token in each of its C columns.
"""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from fourier_beam.models.exporting.times import Clock, Times, read_times
from fourier_beam.models.features.counts import CountRules, KeyClocks, TokenCounts
from fourier_beam.models.features.definition import count_inputs, scaled_numbers
from fourier_beam.models.features.moment_scaler import NumberScales
from fourier_beam.models.features.pooling import Tokens
from fourier_beam.models.losses import LOG_LIMIT, LOGISTIC, POISSON, SOFTMAX
from fourier_beam.models.mixing import definition as mixing
from fourier_beam.models.networks import definition as fmlp
from fourier_beam.models.networks.factors import definition as factors
from fourier_beam.models.networks.layer import FourierLayer
from fourier_beam.models.networks.params import Shape, padded
from fourier_beam.models.recipes.default import definition as default
from fourier_beam.models.settings import ModelSettings
from fourier_beam.models.tasks.binary import SUREST
from fourier_beam.models.tasks.count import LARGEST_LOG


class Events(NamedTuple):
    time: Tensor  # [B]
    wall_time: Tensor  # [B]
    numeric: Tensor  # [B, N]
    # [B, C] each. Where a token is unknown they are 0.
    entries: Tensor  # Each token's entry in the default model's table.
    bucket_rows: Tensor  # Each token's row in an F-MLP's table.


class CategoryLevels(NamedTuple):
    """Of one mixer, by row."""

    sums: mixing.Sums
    ticks: Tensor


class DefaultTables(NamedTuple):
    counts: TokenCounts  # By entry, like the next two.
    rows: Tensor
    biases: Tensor
    factors: Tensor  # By row.
    periodic: CategoryLevels
    timeless: CategoryLevels


class DefaultModel(NamedTuple):
    parameters: default.Parameters
    tables: DefaultTables
    has_category_levels: bool
    gates: Tensor  # [C, 2]
    fourier_layer: FourierLayer  # Only its basis is used.
    count_rules: CountRules
    count_scale: float
    count_means: Tensor  # [1, 8C]
    key: KeyClocks  # [1] each.
    labels: default.LabelScale  # With B = 1.


class Fmlp(NamedTuple):
    """Its outputs, times `scale` and plus `centre`, are in the target's units."""

    shape: Shape
    parameters: dict[str, Tensor]
    table: Tensor  # [rows, R]
    fourier_layer: FourierLayer
    scale: Tensor  # []
    centre: Tensor  # [], or [K].


class Model(NamedTuple):
    settings: ModelSettings
    clock: Clock
    missing_codes: Tensor  # The numbers that stand for a missing one. There is at least one.
    scales: NumberScales
    mean: DefaultModel | Fmlp
    spread: Fmlp | None  # In a quantile task: how far each quantile lies from the mean.
    bounds: tuple[Tensor, Tensor] | None


def predict(model: Model, events: Events) -> Tensor:
    """[B, outputs] float32, as `output_names` names them. NaN for a day that the clock lacks."""
    settings = model.settings
    times = read_times(settings, model.clock, events.time, events.wall_time)
    numeric = events.numeric
    if numeric.shape[1]:
        is_missing = (numeric[:, :, None] == model.missing_codes).any(2)
        numeric = torch.where(is_missing, torch.nan, numeric)
    numeric = numeric.double()
    if times.holiday_flags is not None:
        numeric = torch.cat([numeric, times.holiday_flags], 1)
    if numeric.shape[1]:
        inputs = scaled_numbers(model.scales, numeric)
    else:
        inputs = torch.ones_like(events.time, dtype=torch.float32)[:, None]

    if isinstance(model.mean, DefaultModel):
        outputs = _default_outputs(model.mean, times, inputs, events.entries)
    else:
        outputs = _fmlp_outputs(model.mean, times, inputs, events.bucket_rows)
    values = _link(settings, outputs)
    if model.spread:
        quantiles = values + _fmlp_outputs(model.spread, times, inputs, events.bucket_rows)
        values = _with_quantiles(settings, values, quantiles.sort(dim=1).values)
    if model.bounds:
        values = values.clamp(*model.bounds)
    return torch.where(times.is_known[:, None], values.float(), torch.nan)


def output_names(settings: ModelSettings) -> list[str]:
    """The columns of a Scorer's result that the outputs stand for."""
    if settings.task == "multiclass":
        return [f"p_{name}" for name in settings.classes or ()]
    return ["prediction", *(f"q{level:g}" for level in settings.quantiles or ())]


def _default_outputs(model: DefaultModel, times: Times, inputs: Tensor, entries: Tensor) -> Tensor:
    tables = model.tables
    size, column_count = entries.shape
    gates = model.gates
    if not column_count:  # ONNX is poor at empty tensors, so each event gets one unknown token.
        entries = torch.zeros_like(times.tick)[:, None]
        gates = torch.zeros(1, 2)
    width = entries.shape[1]
    examples = torch.arange(size)[:, None].expand(size, width).flatten()
    columns = torch.arange(width).expand(size, width).flatten()
    entries = entries.flatten()
    rows = tables.rows[entries].long()
    tokens = Tokens(width, examples, share=torch.ones_like(entries, dtype=torch.float32))

    counts = inputs[:, :0]
    if column_count:
        counts = count_inputs(
            model.count_rules,
            counts=TokenCounts(*(field[entries] for field in tables.counts)),
            examples=examples,
            columns=columns,
            keys=model.key,
            ticks=times.tick,
            means=model.count_means.expand(size, -1),
        )
    network = factors.Batch(
        inputs=inputs,
        counts=counts * model.count_scale,
        basis=model.fourier_layer.basis(times.phase),
        tokens=tokens,
        factors=tables.factors[rows],
        biases=tables.biases[entries],
        gates=gates[columns],
    )

    # Only a category that has a row has levels. Row 0 of those is blank.
    level_rows = rows if model.has_category_levels else torch.zeros_like(rows)

    def to_mix(levels: CategoryLevels) -> mixing.Batch:
        return mixing.Batch(
            tick=times.tick,
            tokens=tokens._replace(share=(level_rows > 0).float()),
            category_sums=mixing.Sums(*(sums[level_rows] for sums in levels.sums)),
            category_tick=levels.ticks[level_rows],
        )

    batch = default.Batch(network, to_mix(tables.periodic), to_mix(tables.timeless), model.labels)
    return default.predict(model.parameters, batch).output


def _fmlp_outputs(network: Fmlp, times: Times, inputs: Tensor, rows: Tensor) -> Tensor:
    shape = network.shape
    embeddings = inputs.new_zeros(inputs.shape[0], shape.row_width)
    if rows.shape[1]:
        embeddings = network.table[rows].sum(1)
    terms = len(shape.basis)
    basis = pad(network.fourier_layer.basis(times.phase), (0, padded(terms) - terms))
    outputs = fmlp.fourier_mlp(shape, network.parameters, fmlp.Examples(inputs, embeddings, basis))
    return outputs.double().clamp(-shape.limit, shape.limit) * network.scale + network.centre


def _link(settings: ModelSettings, outputs: Tensor) -> Tensor:
    """As `Task.link`."""
    loss = settings.objective.loss
    if loss == LOGISTIC and settings.learn_early:
        return outputs.clamp(min=-LOG_LIMIT).exp().clamp(max=SUREST)
    if loss == LOGISTIC:
        return 1 / (1 + (-outputs.clamp(-LOG_LIMIT, LOG_LIMIT)).exp())
    if loss == SOFTMAX:
        return outputs.softmax(1)
    if loss == POISSON:
        return outputs.clamp(-LOG_LIMIT, LARGEST_LOG).exp()
    return outputs


def _with_quantiles(settings: ModelSettings, mean: Tensor, quantiles: Tensor) -> Tensor:
    """The prediction is the median if that is among the levels, and else the mean."""
    levels = list(settings.quantiles or ())
    point = quantiles[:, levels.index(0.5), None] if 0.5 in levels else mean
    return torch.cat([point, quantiles], 1)
