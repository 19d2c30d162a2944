"""The losses that are minimised, and the running size of residuals."""

import torch
from torch import Tensor
from torch.nn import functional

from fourier_beam.models.visits import BINARY, COUNT, LOG_LIMIT, MULTICLASS, REGRESSION


def losses(loss: int, outputs: Tensor, target: Tensor, quantiles: Tensor) -> Tensor:
    """One per event. Outputs are logits, log-means, or in the target's own units."""
    first = outputs[:, 0]
    if loss == BINARY:
        return functional.binary_cross_entropy_with_logits(first, target, reduction="none")
    if loss == MULTICLASS:
        return functional.cross_entropy(outputs, target.long(), reduction="none")
    if loss == REGRESSION:
        return (first - target) ** 2 / 2
    if loss == COUNT:
        capped = first - (first.detach() - LOG_LIMIT).clamp(min=0)
        return capped.exp() - target * first
    excess = outputs - target[:, None]
    return (((excess > 0).to(excess.dtype) - quantiles) * excess).sum(1)


def slopes(loss: int, outputs: Tensor, target: Tensor) -> tuple[Tensor, Tensor]:
    """The loss's slope in each output, and a curvature for Newton steps.

    The curvature is the mean of the true one and an estimate of it from the label. Where the model
    is sure and wrong the true one vanishes, and a step by it alone would fly off.
    """
    if loss == REGRESSION:
        return outputs - target[:, None], torch.ones_like(outputs)
    if loss == COUNT:
        mean = outputs.clamp(max=LOG_LIMIT).exp()
        return mean - target[:, None], (mean + target[:, None]) / 2
    if loss == BINARY:
        chance, truth = outputs.sigmoid(), target[:, None]
    else:
        chance, truth = outputs.softmax(1), functional.one_hot(target.long(), outputs.shape[1])
    return chance - truth, (chance * (1 - chance) + (chance - truth) ** 2) / 2


def updated_mean_square(running: Tensor, squares: Tensor, counted: Tensor, window: float) -> Tensor:
    """The next (mean square, count). One event at most doubles the mean."""
    mean, seen = running
    most = seen.clamp(min=64) * mean
    squares = torch.where((seen >= 8) & (most > 0), squares.minimum(most), squares)
    total, count = torch.where(counted, squares, 0).sum(), counted.sum()
    seen = (seen + count).clamp(max=window)
    mean = mean + (total / count - mean) * (count / seen).clamp(max=1)
    return torch.where((count > 0) & total.isfinite(), torch.stack([mean, seen]), running)
