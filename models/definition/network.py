"""The F-MLP of `parts.network` and its streaming SGD, by autograd."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.func import functional_call

from fourier_beam.models.definition.layer import FourierLayer
from fourier_beam.models.definition.losses import losses, updated_mean_square
from fourier_beam.models.definition.steps import Batch, OnDevice, batches
from fourier_beam.models.parts.network import (
    ARRAYS,
    RESIDUAL_WINDOW,
    SQUARE,
    Network,
    Shape,
    StepRule,
)
from fourier_beam.models.visits import COUNT, LINEAR_LIMIT, LOG_LIMIT, QUANTILE, REGRESSION, Visits


class FourierMLP(nn.Module):
    """The network as a function of one key's flat weights and the rows of a batch's tokens."""

    def __init__(self, shape: Shape) -> None:
        super().__init__()
        self.shape = shape
        # Building a layer draws its first weights; that must not move the user's generator.
        with torch.random.fork_rng(devices=[]):
            self.whole = FourierLayer(0, shape.basis, shape.outputs)
            basis = shape.basis.first(shape.head_terms // 2)
            self.head = FourierLayer(shape.hidden[-1] if shape.hidden else 0, basis, shape.outputs)

    def forward(self, weights: Tensor, tokens: Tensor, batch: Batch) -> Tensor:
        shape = self.shape
        blocks = shape.views(weights)
        sums = (batch.inputs @ blocks["inputs"]).index_add(
            0, batch.owner, tokens * batch.shares[:, None]
        )
        basis = self.whole.basis(batch.phase)
        outputs = (blocks["level"][:, : basis.shape[1]] * basis[:, None]).sum(-1)
        if shape.wide_terms:
            wide = sums[:, shape.first :].unflatten(1, (shape.outputs, -1))
            terms = slice(shape.wide_terms)
            outputs = outputs + (wide[..., terms] * basis[:, None, terms]).sum(-1)
        if shape.hidden:
            hidden = sums[:, : shape.hidden[0]].relu()
            for depth, width in enumerate(shape.hidden[1:]):
                layer = blocks[f"layer{depth}"][:, :width]
                hidden = torch.addmm(layer[0], hidden, layer[1:]).relu()
            # The head's bias stays zero: `level` is the bias of every term.
            head = {"weight": blocks["head"][..., : shape.hidden[-1]]}
            terms = slice(shape.head_terms)
            outputs = outputs + functional_call(self.head, head, hidden, {"basis": basis[:, terms]})
        return outputs


def _stepped(
    weights: Tensor, squares: Tensor, gradient: Tensor, rates: Tensor, rule: StepRule, count: int
) -> tuple[Tensor, Tensor]:
    if not rule.adaptive:
        return weights - rates * gradient / count, squares
    squares = squares * (1 - rule.forget) + gradient**2
    return weights - rates * gradient / (squares + rule.prior).sqrt(), squares


def _learn(model: FourierMLP, rule: StepRule, state: dict[str, Tensor], batch: Batch) -> Tensor:
    loss, tally = model.shape.loss, state["tally"][batch.slot]
    touched, tokens = batch.rows.unique(return_inverse=True)
    with torch.enable_grad():
        weights = state["weights"][batch.slot].clone().requires_grad_()
        rows = state["rows"][touched].requires_grad_()
        outputs = model(weights, rows.index_select(0, tokens), batch)
        exact = outputs.double()
        total = losses(loss, exact, batch.target, state["quantiles"]).sum()
        (slope,) = torch.autograd.grad(total, exact)
    running = tally
    if rule.adaptive and loss in (REGRESSION, COUNT):
        squares, clip = slope[:, 0] ** 2, rule.clip * tally[SQUARE].sqrt()
        running = updated_mean_square(running, squares, squares.isfinite(), RESIDUAL_WINDOW)
        slope = torch.where(slope.isfinite(), slope.clamp(-clip, clip), slope)
    slope = (slope * batch.weight[:, None]).float()
    gradients = torch.autograd.grad(outputs, (weights, rows), slope)

    finite = torch.stack([gradient.square().sum() for gradient in gradients]).sum().isfinite()
    parts = (("weights", batch.slot, "rates"), ("rows", touched, "row_rates"))
    for (name, at, rates), gradient in zip(parts, gradients, strict=True):
        arrays = state[name], state[f"{name}_squares"]
        after = _stepped(arrays[0][at], arrays[1][at], gradient, state[rates], rule, len(slope))
        for array, new in zip(arrays, after, strict=True):
            array[at] = torch.where(finite, new, array[at])
    tally[:] = torch.where(finite, running, tally)
    state["skipped"][batch.slot] += ~finite
    return outputs.detach()


@torch.no_grad()
def run_torch(network: Network, visits: Visits) -> np.ndarray:
    shape, device = network.shape, str(network.device)
    model = FourierMLP(shape).to(device)
    result = np.zeros((len(visits.event), shape.outputs))
    arrays = {part: network[part] for part in ARRAYS} | {
        "rates": network.rates,
        "row_rates": network.row_rates,
        "quantiles": np.array(shape.quantiles, float),
        "result": result,
    }
    with OnDevice(arrays, device) as state:
        for batch in batches(visits, device):
            if batch.learn:
                outputs = _learn(model, network.rule, state, batch)
            else:
                # A copy, so that its alignment and with it the order of sums is always the same.
                weights = state["weights"][batch.slot].clone()
                outputs = model(weights, state["rows"][batch.rows], batch)
            state["result"][batch.visit] = outputs.double()
    limit = LINEAR_LIMIT if shape.loss in (REGRESSION, QUANTILE) else LOG_LIMIT
    return np.clip(np.nan_to_num(result), -limit, limit)
