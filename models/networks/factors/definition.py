"""What the default model's network computes.

It is an F-MLP: each head is a Fourier series in time whose coefficients are linear in the units z.

    e = Σ v                        v: the factors of each of the event's categories
    m = ½ (e² − Σ v²)              for each factor, the sum of v × v' over all pairs of categories
    h = MLP(counts, x, e)          x: the numeric inputs
    z = (counts, x, e, m, h)
    head = Σ bias + Σ_w basis_w(t) × (coefficients_w · z + level_w)

m is a factorisation machine's term, so an interaction too can vary over the cycle.

Shapes: B examples, T tokens, C token columns, F factors, Z units, and W terms of the basis, of
which the first V have coefficients that depend on z. O is the heads times the classes.
"""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import embedding, pad

from fourier_beam.models.features.pooling import Tokens, pool


class Parameters(NamedTuple):
    """One key's weights. Where a head does not read a unit or a term, its weight is a fixed zero.

    A linear head has weights only on x and e. A deep head has weights on all of z for term 0, and
    on e, m and h for the later terms. A head without time has only term 0.
    """

    # [C, 2] For each column, a gate on its factors and one on its biases. The gates of a column
    # that means nothing shrink, so that it adds little noise.
    gates: Tensor
    layers: tuple[Tensor, ...]  # [inputs, width] each. After the first, row 0 is the bias.
    coefficients: Tensor  # [O, V, Z]
    levels: Tensor  # [O, W]
    trunk_shares: Tensor  # [O] Fixed: the share of each head's gradient that reaches the trunk.


class Batch(NamedTuple):
    inputs: Tensor  # [B, 1 + 2N] x: a one, then each number's z-score and its flag for missing.
    # [B, 8C] For each column, how new and how common its category is, and how its labels compare
    # with the base rate: `features.definition.count_inputs`, times `Trunk.count_scale`.
    counts: Tensor
    basis: Tensor  # [B, W] A one, then a cosine and a sine of the time for each frequency.
    tokens: Tokens
    columns: Tensor  # [T] Each token's column.
    factors: Tensor  # [T, F] Looked up for each token. Zeros until its second label.
    biases: Tensor  # [T, O] Looked up for each token.


def head_outputs(parameters: Parameters, batch: Batch) -> Tensor:
    """[B, O]: how far each head is from the base rate, as a logit, a logarithm or a z-score."""
    tokens = batch.tokens
    factor_gate, bias_gate = embedding(batch.columns, parameters.gates).split(1, dim=1)  # [T, 1]

    factors = batch.factors * (tokens.share[:, None] * factor_gate)  # [T, F] v
    sums = pool(factors, tokens)  # [B, F] e
    products = (sums * sums - pool(factors * factors, tokens)) / 2  # [B, F] m
    hidden = _mlp(parameters.layers, torch.cat([batch.counts, batch.inputs, sums], 1))  # h
    units = torch.cat([batch.counts, batch.inputs, sums, products, hidden], 1)  # [B, Z] z

    units = _damp_gradient(units[:, None], parameters.trunk_shares[:, None])  # [B, O, Z]
    coefficients = torch.einsum("boz,ovz->bov", units, parameters.coefficients)  # [B, O, V]
    first_terms = batch.basis[:, None, : coefficients.shape[2]]  # [B, 1, V]
    by_features = (coefficients * first_terms).sum(2)  # [B, O]
    by_time = batch.basis @ parameters.levels.T  # [B, O]

    bias_gate = _damp_gradient(bias_gate, parameters.trunk_shares)  # [T, O]
    by_category = pool(batch.biases * (tokens.share[:, None] * bias_gate), tokens)  # [B, O]
    return by_category + by_features + by_time


def _mlp(layers: tuple[Tensor, ...], inputs: Tensor) -> Tensor:
    """The last layer's units. The first layer needs no bias, since x begins with a one."""
    hidden = (inputs @ layers[0]).relu()
    for layer in layers[1:]:
        hidden = (pad(hidden, (1, 0), value=1.0) @ layer).relu()
    return hidden


def _damp_gradient(values: Tensor, share: Tensor) -> Tensor:
    """The same values, which pass back only a share of their gradient. A prediction ignores it."""
    return values.detach() + share * (values - values.detach())
