"""The definition of each loss's slope and curvature, and of the running size of residuals.

`outputs` is [B, K] and `target` is [B]. An output is a logit, the logarithm of a mean, or a value
in the target's units.
"""

import torch
from torch import Tensor

from fourier_beam.models.losses import (
    BOUNDED_FROM_COUNT,
    LEAST_BOUND,
    LOG_LIMIT,
    LOGISTIC,
    POISSON,
    SQUARED,
)


def slope(loss: int, outputs: Tensor, target: Tensor) -> Tensor:
    """The derivative of the loss in each output, [B, K]. For PINBALL, see `pinball_slope`."""
    if loss == SQUARED:
        return outputs - target[:, None]
    if loss == POISSON:
        return outputs.clamp(max=LOG_LIMIT).exp() - target[:, None]
    if loss == LOGISTIC:
        return outputs.sigmoid() - target[:, None]
    classes = torch.arange(outputs.shape[1], device=outputs.device)
    return outputs.softmax(1) - (target[:, None] == classes).to(outputs.dtype)


def pinball_slope(levels: Tensor, outputs: Tensor, target: Tensor) -> Tensor:
    """The derivative of the pinball loss, [B, K], where output k is the quantile at `levels[k]`."""
    return (outputs > target[:, None]).double() - levels


def curvature(loss: int, outputs: Tensor, target: Tensor) -> Tensor:
    """For Newton's method, [B, K]: the mean of the second derivative and its estimate by the label.

    Where the model is sure and wrong, the second derivative vanishes. An update that divided by it
    alone would be far too large.
    """
    if loss == SQUARED:
        return torch.ones_like(outputs)
    if loss == POISSON:
        return (outputs.clamp(max=LOG_LIMIT).exp() + target[:, None]) / 2
    probability = outputs.sigmoid() if loss == LOGISTIC else outputs.softmax(1)
    return (probability * (1 - probability) + slope(loss, outputs, target) ** 2) / 2


def updated_mean_square(running: Tensor, squares: Tensor, counted: Tensor, window: float) -> Tensor:
    """`running`, which is (mean square, count), after those of `squares` [B] that are `counted`.

    The count stops at `window`, and from then on older residuals fade. Nothing changes if no square
    is counted, or if their sum is not finite. For n means, the shapes are [n, 2] and [B, n].
    """
    mean_square, count = running.unbind(-1)
    bound = count.clamp(min=LEAST_BOUND) * mean_square
    is_bounded = (count >= BOUNDED_FROM_COUNT) & (bound > 0)
    squares = torch.where(is_bounded, squares.minimum(bound), squares)

    added_sum = torch.where(counted, squares, 0).sum(0)
    added_count = counted.sum(0)
    new_count = (count + added_count).clamp(max=window)
    share = (added_count / new_count).clamp(max=1)
    new_mean_square = mean_square + (added_sum / added_count - mean_square) * share

    is_usable = (added_count > 0) & added_sum.isfinite()
    return torch.where(is_usable[..., None], torch.stack([new_mean_square, new_count], -1), running)
