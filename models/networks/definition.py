"""The F-MLP of "Fourier Learning with Cyclical Data" (2022), and the streaming SGD that trains it.

The paper's equation 7 is a Fourier series in time whose coefficients depend on the features:

    f(x, t) = Σ_w coefficient_w(x) × basis_w(t)

    basis(t)         = 1, cos 2πt/T, sin 2πt/T, cos 4πt/T, sin 4πt/T, ...
    coefficient_w(x) = level_w + head_w · hidden(x) + wide_w · x

`hidden` is an MLP. The paper's F-MLP has the first two summands, and the linear model has the first
and the last. Each step of Algorithm 1 is `gradient` and then `update`.

These functions change no argument, and never branch on a tensor's values, so a CUDA graph can hold
them. `trainer.py` runs them, and a test holds `fused.py` equal to that.

Shapes: B examples, I dense inputs, R the width of the first layer, U units of the last hidden
layer, K outputs, W terms of the basis, and P weights. R, U and W include padding that is zero.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from fourier_beam.models.losses import PINBALL
from fourier_beam.models.losses import definition as losses
from fourier_beam.models.networks.params import MEAN_SQUARE, RESIDUAL_WINDOW, Shape
from fourier_beam.models.networks.step_rule import StepRule

# The prediction.


class Examples(NamedTuple):
    inputs: Tensor  # [B, I]: a one, then each numeric feature's scaled value and missing flag.
    embeddings: Tensor  # [B, R]: the sum of the rows of the example's tokens, each times its share.
    basis: Tensor  # [B, W]: the terms at the example's time.


def fourier_mlp(shape: Shape, parameters: dict[str, Tensor], examples: Examples) -> Tensor:
    """The outputs, [B, K].

    The parameters are:

        inputs         [I, R]                  The first layer: hidden units, then wide coefficients
        layer0, ...    [1 + fan in, fan out]   Each further hidden layer, with its bias in row 0
        head           [K, head terms, U]      From the last hidden layer to coefficients
        level          [K, W]                  The coefficients that depend on no feature
    """
    basis = examples.basis
    first_layer = torch.addmm(examples.embeddings, examples.inputs, parameters["inputs"])  # [B, R]
    outputs = basis @ parameters["level"].T  # [B, K]
    if shape.wide_terms:
        wide_coefficients = first_layer[:, shape.wide_start :]  # [B, K × wide terms]
        outputs = outputs + _series(shape, wide_coefficients, basis)
    if shape.hidden:
        hidden = _hidden_layers(shape, parameters, first_layer[:, : shape.wide_start])  # [B, U]
        head_coefficients = hidden @ parameters["head"].flatten(0, 1).T  # [B, K × head terms]
        outputs = outputs + _series(shape, head_coefficients, basis)
    return outputs


def _hidden_layers(shape: Shape, parameters: dict[str, Tensor], first_layer: Tensor) -> Tensor:
    hidden = first_layer.relu()
    for depth, fan_in in enumerate(shape.hidden[:-1]):
        bias, weight = parameters[f"layer{depth}"].split([1, fan_in])
        hidden = torch.addmm(bias, hidden[:, :fan_in], weight).relu()
    return hidden


def _series(shape: Shape, coefficients: Tensor, basis: Tensor) -> Tensor:
    """Σ_w coefficient_w × basis_w for each output, over as many terms as have a coefficient."""
    coefficients = coefficients.unflatten(1, (shape.outputs, -1))  # [B, K, terms]
    terms = coefficients.shape[2]
    return (coefficients * basis[:, None, :terms]).sum(-1)


# The gradient (the paper's equation 10).

# `fourier_mlp` for one shape, or any other network: from parameters and examples to outputs.
Forward = Callable[[dict[str, Tensor], Examples], Tensor]


class Objective(NamedTuple):
    loss: int
    quantiles: Tensor  # [K]: the levels of the pinball loss. Empty for the others.
    clip: float  # See `StepRule`.


class Labels(NamedTuple):
    target: Tensor  # [B]
    weight: Tensor  # [B]
    is_real: Tensor  # [B]: False for an example that is only padding. Its weight is zero.


class Gradient(NamedTuple):
    """The gradient of the weighted sum of the examples' losses, and what was found on the way."""

    by_parameter: list[Tensor]  # In the order and the shapes of the parameters.
    by_embeddings: Tensor  # [B, R]
    outputs: Tensor  # [B, K]
    residuals: Tensor | None  # The running (mean square, count), with these examples added.


def gradient(
    forward: Forward,
    objective: Objective,
    parameters: dict[str, Tensor],
    examples: Examples,
    labels: Labels,
    residuals: Tensor | None,
) -> Gradient:
    """`residuals` is their running (mean square, count), or None if they are not to be clipped."""
    parameters = {name: values.detach().requires_grad_() for name, values in parameters.items()}
    embeddings = examples.embeddings.detach().requires_grad_()
    with torch.enable_grad():
        outputs = forward(parameters, examples._replace(embeddings=embeddings))

    slopes = _loss_slopes(objective, outputs.detach().double(), labels.target)  # [B, K]
    if residuals is not None:
        slopes, residuals = _clipped(slopes, labels.is_real, residuals, objective.clip)
    slopes = (slopes * labels.weight[:, None]).float()

    *by_parameter, by_embeddings = torch.autograd.grad(
        outputs, [*parameters.values(), embeddings], slopes, materialize_grads=True
    )
    return Gradient(by_parameter, by_embeddings, outputs.detach(), residuals)


def _loss_slopes(objective: Objective, outputs: Tensor, target: Tensor) -> Tensor:
    if objective.loss == PINBALL:
        return losses.pinball_slope(objective.quantiles, outputs, target)
    return losses.slope(objective.loss, outputs, target)


def _clipped(
    slopes: Tensor, is_real: Tensor, residuals: Tensor, clip: float
) -> tuple[Tensor, Tensor]:
    """The slopes [B, 1], which are residuals, cut to their usual size. Also the next `residuals`.

    A slope that is not finite stays as it is, so that its update is skipped.
    """
    limit = clip * residuals[MEAN_SQUARE].sqrt()
    squares = slopes[:, 0] ** 2
    is_counted = squares.isfinite() & is_real
    residuals = losses.updated_mean_square(residuals, squares, is_counted, RESIDUAL_WINDOW)
    return torch.where(slopes.isfinite(), slopes.clamp(-limit, limit), slopes), residuals


# The update (the paper's equation 9).


class Iterate(NamedTuple):
    """A key's weights, followed by the rows of the tokens in the update. Each field is [P]."""

    weights: Tensor
    squares: Tensor  # Adagrad's sums of squared gradients.
    lag: Tensor | None = None  # With averaging: the sum over updates of number × change.


def update(
    rule: StepRule,
    before: Iterate,
    summed_gradient: Tensor,  # [P]
    rates: Tensor,  # [P]: each weight's learning rate.
    pace: Tensor,  # The schedule's factor on the rates, as float64.
    example_count: Tensor,
    earlier_updates: Tensor | None,  # Needed only with averaging.
) -> tuple[Iterate, Tensor]:
    """The next iterate, and whether the gradient was finite. If it was not, nothing moves."""
    squared_gradient = summed_gradient.square()
    if rule.adaptive:
        # Adagrad: s ← (1 − forget) s + g², and θ ← θ − η g / √(s + prior).
        squares = torch.add(squared_gradient, before.squares, alpha=1 - rule.forget)
        descent = summed_gradient * (rates * pace.float()) / (squares + rule.prior).sqrt()
    else:
        # Plain SGD, as published: θ ← θ − η g / B.
        squares = before.squares
        descent = summed_gradient * (rates * (pace / example_count).float())

    is_finite = squared_gradient.sum() < math.inf
    after = Iterate(
        weights=torch.where(is_finite, before.weights - descent, before.weights),
        squares=torch.where(is_finite, squares, before.squares),
    )
    if before.lag is not None and earlier_updates is not None:
        lag = before.lag - descent * (earlier_updates + 1)
        after = after._replace(lag=torch.where(is_finite, lag, before.lag))
    return after, is_finite


def mean_of_iterates(last: Tensor, lag: Tensor, updates: Tensor) -> Tensor:
    """What an averaging network predicts by: the mean of its first weights and all later ones."""
    return last - lag / (updates + 1)
