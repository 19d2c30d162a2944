"""How the default model's network learns: Adagrad, on autograd's gradient of the definition.

No function here branches on a tensor's values, so a CUDA graph can hold them. trainer.py runs them,
and tests hold the fused form equal to that. Shapes are as in definition.py, with H heads.
"""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.utils import _pytree as pytree

from fourier_beam.models.losses import POISSON, SQUARED
from fourier_beam.models.losses import definition as losses
from fourier_beam.models.networks.definition import Labels
from fourier_beam.models.networks.factors.definition import Batch, Heads, Parameters, head_outputs
from fourier_beam.models.networks.factors.params import MEAN_SQUARE
from fourier_beam.models.networks.params import RESIDUAL_WINDOW

# Fading sums of squares stop at this, since subnormal numbers are slow on a CPU.
_LEAST_SQUARES = 1e-20


class Objective(NamedTuple):
    """See `hyperparameters.Head` and `Trunk`."""

    loss: int
    clips: Tensor  # [H]
    trunk_shares: Tensor  # [O]
    factor_decay: float


class Gradient(NamedTuple):
    """Of the sum of all heads' losses over the examples, and what was found on the way."""

    hidden: list[Tensor]  # In the order of `Hidden.parts`.
    heads: Heads
    # For each token, as in `Batch`.
    factors: Tensor
    biases: Tensor
    gates: Tensor
    outputs: Tensor  # [B, O]
    residuals: Tensor  # [H, 2] Their running mean square and count, with these examples added.


def gradient(
    objective: Objective,
    parameters: Parameters,
    batch: Batch,
    labels: Labels,
    prior: Tensor,
    residuals: Tensor,
) -> Gradient:
    """`prior` [B, K] is the base rate, which is added to each head."""
    parameters = pytree.tree_map(_leaf, parameters)
    batch = batch._replace(
        factors=_leaf(batch.factors), biases=_leaf(batch.biases), gates=_leaf(batch.gates)
    )
    with torch.enable_grad():
        outputs = head_outputs(parameters, batch)

    by_head = outputs.detach().double().unflatten(1, (len(residuals), -1)) + prior[:, None]
    slopes, residuals = _clipped_slopes(objective, by_head, labels, residuals)
    slopes = (slopes * labels.weight[:, None]).float()  # [B, O]

    # A head's own weights get all of its gradient, and the trunk only the head's share.
    of_heads = [batch.biases, *parameters.heads]
    by_biases, *by_heads = torch.autograd.grad(outputs, of_heads, slopes, retain_graph=True)
    trunk_slopes = slopes * objective.trunk_shares
    of_trunk = [batch.factors, batch.gates, *parameters.hidden.parts()]
    by_factors, by_gates, *by_hidden = torch.autograd.grad(outputs, of_trunk, trunk_slopes)

    # Factors decay as hard as the loss pulls them, so that a rare label is not outweighed.
    pull = trunk_slopes.abs().sum(1).index_select(0, batch.tokens.example) * batch.tokens.share
    decay = batch.factors.detach() * (objective.factor_decay * pull)[:, None]
    return Gradient(
        hidden=by_hidden,
        heads=Heads(*by_heads),
        factors=by_factors + decay,
        biases=by_biases,
        gates=by_gates,
        outputs=outputs.detach(),
        residuals=residuals,
    )


def _leaf(tensor: Tensor) -> Tensor:
    return tensor.detach().requires_grad_()


def _clipped_slopes(
    objective: Objective, outputs: Tensor, labels: Labels, residuals: Tensor
) -> tuple[Tensor, Tensor]:
    """From `outputs` [B, H, K] to the slope of each head's loss, [B, O], and the next `residuals`.

    A slope that is not finite stays as it is, so that its update is skipped.
    """
    examples, heads, _ = outputs.shape
    target = labels.target[:, None].expand(examples, heads).flatten()
    slopes = losses.slope(objective.loss, outputs.flatten(0, 1), target).reshape(examples, -1)
    if objective.loss not in (SQUARED, POISSON):  # The other losses' slopes lie between −1 and 1.
        return slopes, residuals
    limits = objective.clips * residuals[:, MEAN_SQUARE].sqrt()
    squares = slopes.square()
    is_counted = squares.isfinite() & labels.is_real[:, None]
    residuals = losses.updated_mean_square(residuals, squares, is_counted, RESIDUAL_WINDOW)
    return torch.where(slopes.isfinite(), slopes.clamp(-limits, limits), slopes), residuals


class Adagrad(NamedTuple):
    """s ← (1 − forget) s + g², and then w ← w − rate × g / √(s + prior)."""

    rates: Tensor | float
    priors: Tensor | float
    memory: Tensor  # [] 1 − forget, or 1 in a step that is skipped.
    taken: Tensor  # [] 1, or 0 in a step that is skipped.

    def move(self, weights: Tensor, squares: Tensor, slopes: Tensor) -> None:
        """Changes all three in place, which for a large network takes half the time."""
        self._begin(squares, slopes)
        squares.addcmul_(slopes, slopes)
        self._descend(weights, squares, slopes)

    def move_rows(self, rows: Tensor, squares: Tensor, slopes: Tensor) -> None:
        """As `move`, for rows [n, F] whose weights share one sum of squares, [n]."""
        self._begin(squares, slopes)
        squares.add_(slopes.square().mean(1))
        self._descend(rows, squares[:, None], slopes)

    def _begin(self, squares: Tensor, slopes: Tensor) -> None:
        slopes.mul_(self.taken).nan_to_num_()  # Zero times infinity is NaN.
        squares.mul_(self.memory).clamp_(min=_LEAST_SQUARES)

    def _descend(self, weights: Tensor, squares: Tensor, slopes: Tensor) -> None:
        weights.addcdiv_(slopes.mul_(self.rates), (squares + self.priors).sqrt_(), value=-1)
