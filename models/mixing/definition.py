"""What a mixer predicts.

    slow   = mean + α · (experts − mean)          mean: that of the leading experts
    output = slow + β · (experts − slow, levels)

α learns which experts to trust in the long run. The second line follows drift, and a mixer that
does not track drift stops at the first.

A level is a fading mean of the slow mixture's residuals, shrunk towards zero. There are three
kinds, each at eight time scales: over all events, in proportion to the output, and by category.

Shapes: B examples, T tokens, K classes, E experts, and S = 8 time scales. All is float64.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from fourier_beam.models.features.pooling import Tokens, pool
from fourier_beam.models.mixing.params import Priors


class Weights(NamedTuple):
    """One key's α."""

    leading: int  # How many of the first experts make the mean.
    alpha: Tensor  # [K, E]


class Sums(NamedTuple):
    """Fading sums over the events that were learned. Their ratio is a mean residual."""

    residual: Tensor  # [..., K, S] Of the loss's slope, negated.
    evidence: Tensor  # [..., K, S] Of its curvature.


class Drift(NamedTuple):
    """One key's β, and the sums that its levels come from."""

    beta: Tensor  # [K, E + 3S]
    overall: Sums  # [K, S]
    relative: Sums  # [K, S] Each residual times the output, and each curvature times its square.
    tick: Tensor  # [] The micro-batch as of which those two stand.
    # [] Takes the place of the slowest relative level, and so keeps the output calibrated. It is
    # the residuals' root mean square in a regression, and else 1.
    intercept: Tensor
    time_scales: Tensor  # [S] In micro-batches.
    priors: Priors


class Batch(NamedTuple):
    tick: Tensor  # [B] The number of each example's micro-batch.
    tokens: Tokens  # In the default model, a category that has no factors yet has the share 0.
    category_sums: Sums  # [T, K, S] Looked up for each token.
    category_tick: Tensor  # [T] The micro-batch as of which they stand.


class Mixed(NamedTuple):
    """All but the output is saved with the event, to learn from when its label comes."""

    output: Tensor  # [B, K]
    experts: Tensor  # [B, K, E]
    slow: Tensor  # [B, K]
    levels: Tensor  # [B, K, 3S], or [B, K, 0] where drift is not tracked.


def weigh(weights: Weights, experts: Tensor) -> Mixed:
    """The slow mixture of experts [B, K, E]."""
    mean = experts[..., : weights.leading].mean(-1)
    slow = mean + ((experts - mean[..., None]) * weights.alpha).sum(-1)
    return Mixed(output=slow, experts=experts, slow=slow, levels=experts[..., :0])


def follow_drift(drift: Drift, mixed: Mixed, batch: Batch) -> Mixed:
    """Correct a slow mixture by how wrong it has been of late."""
    slow = mixed.slow[..., None]  # [B, K, 1]
    shrink = drift.priors.shrink
    tokens = batch.tokens

    fade = fading(batch.tick - drift.tick - 1, drift.time_scales)  # [B, 1, S]
    overall = drift.overall.residual * fade / (drift.overall.evidence * fade + shrink)
    evidence = drift.relative.evidence * fade + shrink * slow**2
    # The evidence is zero only where `slow` is, and there the level is to be 0 and not 0 / 0.
    evidence = torch.where(evidence > 0, evidence, 1.0)
    relative = drift.relative.residual * fade * slow / evidence  # [B, K, S]
    relative = torch.cat([relative[..., :-1], drift.intercept.expand_as(slow)], -1)

    # A category's level is what its residuals have beyond the overall level.
    fade = fading(batch.tick[tokens.example] - batch.category_tick - 1, drift.time_scales)
    evidence = batch.category_sums.evidence * fade  # [T, K, S]
    excess = batch.category_sums.residual * fade - overall[tokens.example] * evidence
    excess = excess / (evidence + drift.priors.category_shrink)
    by_category = pool(excess * tokens.share[:, None, None], tokens)  # [B, K, S]

    levels = torch.cat([overall, relative, by_category], -1)  # [B, K, 3S]
    features = torch.cat([mixed.experts - slow, levels], -1)
    return mixed._replace(output=mixed.slow + (features * drift.beta).sum(-1), levels=levels)


def fading(age: Tensor, time_scales: Tensor) -> Tensor:
    """[n] -> [n, 1, S]: the share of a sum that is left after so many micro-batches."""
    return torch.exp(-age.clamp(min=0)[:, None, None] / time_scales)
