"""Slopes, schedules and averaging."""

import numpy as np
import pandas as pd
import pytest
import torch
from torch.nn import functional

from fourier_beam import Learner, UsageError
from fourier_beam.models.losses import LOGISTIC, POISSON, SOFTMAX, SQUARED
from fourier_beam.models.losses import definition as losses
from tests.helpers import events, spec

LOSSES = {
    LOGISTIC: lambda f, y: functional.binary_cross_entropy_with_logits(f[:, 0], y, reduction="sum"),
    SOFTMAX: lambda f, y: functional.cross_entropy(f, y.long(), reduction="sum"),
    SQUARED: lambda f, y: (f[:, 0] - y).square().sum() / 2,
    POISSON: lambda f, y: functional.poisson_nll_loss(f[:, 0], y, reduction="sum"),
}
# Three updates a day, on days 0, 1, 5 and 6. Days without an update do not count.
CYCLE = np.repeat(range(4), 3)
UPDATE = np.arange(12)
SCHEDULES = {
    "constant": np.ones(12),
    "horizon:15": np.full(12, 1 / 4),
    "sqrt": (CYCLE + 1) ** -0.5,
    "inverse": 1 / (CYCLE + 1),
    "kernel": (CYCLE + 0.5) / (CYCLE + 1) ** 2,
    "power:0.25": (UPDATE + 1) ** -0.25,
    "power:.5:100": np.full(12, 0.1),
}


@pytest.mark.parametrize("loss", LOSSES)
def test_slopes_are_the_gradients_of_the_losses(loss):
    """test_fmlp_definition.py holds the fused form's slopes equal to these."""
    draws = np.random.default_rng(0).normal(0, 3, (40, 3 if loss == SOFTMAX else 1))
    outputs = torch.tensor(draws, requires_grad=True)
    target = (torch.arange(40) % (2 if loss == LOGISTIC else 3)).double()
    (gradient,) = torch.autograd.grad(LOSSES[loss](outputs, target), outputs)
    torch.testing.assert_close(losses.slope(loss, outputs, target), gradient)


def test_the_pinball_slope_is_the_gradient_of_its_loss():
    outputs = torch.tensor(np.random.default_rng(0).normal(size=(40, 3)), requires_grad=True)
    target = torch.linspace(-1, 1, 40).double()
    levels = torch.tensor([0.1, 0.5, 0.8]).double()
    errors = target[:, None] - outputs
    loss = torch.maximum(levels * errors, (levels - 1) * errors).sum()
    (gradient,) = torch.autograd.grad(loss, outputs)
    torch.testing.assert_close(losses.pinball_slope(levels, outputs, target), gradient)


@pytest.mark.parametrize("backend", ["kernel", "torch"])
@pytest.mark.parametrize("schedule", SCHEDULES)
def test_each_update_has_the_rate_that_its_schedule_gives(schedule, backend):
    """The model is one constant logit, so its predictions show every update."""
    hours = [24 * day + hour for day in (0, 1, 5, 6) for hour in (0, 9, 23)] + [24 * 7]
    frame = pd.DataFrame({"id": range(13), "ts": 1_704_067_200 + 3600 * np.array(hours), "y": 1})
    settings = {"model": "linear", "optimizer": "sgd", "harmonic_scale": 1e-6, "backend": backend}
    learner = Learner(
        spec(numeric=(), categorical=(), schedule=schedule, learning_rate=0.5, **settings)
    )
    chances = learner.learn(frame).prediction.to_numpy()
    rates = np.diff(np.log(chances / (1 - chances))) / (1 - chances[:-1])
    np.testing.assert_allclose(rates, 0.5 * SCHEDULES[schedule], rtol=1e-4)


@pytest.mark.parametrize("text", ["power:1.5", "power:2", "power:-1", "horizon:0", "horizon", "x"])
def test_an_unknown_schedule_is_refused(text):
    with pytest.raises(UsageError, match="--schedule"):
        spec(schedule=text)


@pytest.mark.parametrize(
    "settings",
    [
        {"model": "linear"},
        {"model": "linear", "backend": "torch"},
        {"model": "kernel", "kernel_form": "nystrom"},
        {"model": "kernel", "kernel_form": "exact"},
    ],
    ids=lambda settings: "-".join(settings.values()),
)
def test_averaging_predicts_by_the_mean_of_all_iterates(settings):
    """These models are linear in their weights, so the mean's logit is the mean of the logits."""
    frame = events(60, days=1).dropna(subset="y")
    plain = Learner(spec(optimizer="sgd", numeric=(), average=False, **settings))
    averaged = Learner(spec(optimizer="sgd", numeric=(), average=True, **settings))

    def logits(learner):
        chances = learner.predict(frame[:20]).prediction.to_numpy()
        return np.log(chances / (1 - chances))

    iterates = []
    for _, batch in frame.groupby(frame.ts.dt.hour):
        plain.learn(batch)  # It is learned when the next begins, so the first iterate is the start.
        iterates.append(logits(plain))
    averaged.learn(frame)
    assert np.abs(iterates[-1] - np.mean(iterates, axis=0)).max() > 0.01
    np.testing.assert_allclose(logits(averaged), np.mean(iterates, axis=0), atol=1e-5)
