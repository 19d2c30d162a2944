"""What the default model's network computes.

It is an F-MLP: each head is a Fourier series in time whose coefficients are linear in the units z.

    e = Σ v                        v: the factors of each of the event's categories
    m = ½ (e² − Σ v²)              for each factor, the sum of v × v' over all pairs of categories
    h = MLP(counts, x, e)          x: the numeric inputs
    z = (counts, x, e, m, h)
    head = Σ bias + Σ_w basis_w(t) × (coefficients_w · z + level_w)

m is a factorisation machine's term, so an interaction too can vary over the cycle.

Shapes: B examples, T tokens, C token columns, F factors, Z units, and W terms of the basis. After
the constant term, V of those have coefficients that depend on z. O is the heads times the classes,
and the first P of those know the time.
"""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from fourier_beam.models.features.pooling import Tokens, pool
from fourier_beam.models.networks.factors.layout import BIAS_GATE, FACTOR_GATE, Hidden


class Heads(NamedTuple):
    """Where a head does not read a unit or a term, its weight is a fixed zero.

    A linear head has weights only on x and e. A deep head has weights on all of z for term 0, and
    on e, m and h for the later terms.
    """

    constants: Tensor  # [O, Z] For term 0.
    waves: Tensor  # [P, V, Z − 8C] For the next V terms. None of them reads the counts.
    levels: Tensor  # [P, W]


class Parameters(NamedTuple):
    """One key's weights, apart from those that are looked up for each token."""

    hidden: Hidden
    heads: Heads


class Batch(NamedTuple):
    inputs: Tensor  # [B, 1 + 2N] x: a one, then each number's z-score and its flag for missing.
    # [B, 8C] For each column, how new and how common its category is, and how its labels compare
    # with the base rate: `features.definition.count_inputs`, times `Trunk.count_scale`.
    counts: Tensor
    basis: Tensor  # [B, W] A one, then a cosine and a sine of the time for each frequency.
    tokens: Tokens
    factors: Tensor  # [T, F] Looked up for each token. Zeros until its second label.
    biases: Tensor  # [T, O] Looked up for each token.
    # [T, 2] Looked up for each token's column: a gate on its factors and one on its biases. The
    # gates of a column that means nothing shrink, so that it adds little noise.
    gates: Tensor


def head_outputs(parameters: Parameters, batch: Batch) -> Tensor:
    """[B, O]: how far each head is from the base rate, as a logit, a logarithm or a z-score."""
    tokens = batch.tokens
    gates = batch.gates * tokens.share[:, None]

    factors = batch.factors * gates[:, FACTOR_GATE, None]  # [T, F] v
    sums = pool(factors, tokens)  # [B, F] e
    products = (sums * sums - pool(factors * factors, tokens)) / 2  # [B, F] m
    hidden = _mlp(parameters.hidden, torch.cat([batch.counts, batch.inputs], 1), sums)  # h
    units = torch.cat([batch.counts, batch.inputs, sums, products, hidden], 1)  # [B, Z] z

    heads = parameters.heads
    by_category = pool(batch.biases * gates[:, BIAS_GATE, None], tokens)  # [B, O]
    timeless = by_category + units @ heads.constants.T  # [B, O]
    by_time = _series(heads, units[:, batch.counts.shape[1] :], batch.basis)  # [B, P]
    return timeless + pad(by_time, (0, timeless.shape[1] - by_time.shape[1]))


def _mlp(weights: Hidden, inputs: Tensor, sums: Tensor) -> Tensor:
    """The last layer's units. The first layer needs no bias, since x begins with a one."""
    hidden = (inputs @ weights.on_inputs).addmm_(sums, weights.on_sums).relu_()
    for bias, matrix in zip(weights.biases, weights.matrices, strict=True):
        hidden = torch.addmm(bias, hidden, matrix).relu_()
    return hidden


def _series(heads: Heads, units: Tensor, basis: Tensor) -> Tensor:
    """[B, P]: the terms after the constant."""
    outputs, terms, _ = heads.waves.shape
    coefficients = (units @ heads.waves.flatten(0, 1).T).unflatten(1, (outputs, terms))  # [B, P, V]
    return (coefficients * basis[:, None, 1 : 1 + terms]).sum(2) + basis @ heads.levels.T
