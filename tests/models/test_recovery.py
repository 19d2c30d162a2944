"""Bad values are forgotten, real changes are followed, and predictions stay in a sane range."""

import functools

import numpy as np
import pytest

from benchmarks.recovery import CODE, FAULTS, TARGETS, later_loss, spoilt, stream
from fourier_beam import Learner, Spec

FRAME = stream(24)
MODELS = ("default", "fmlp", "linear")
pytestmark = pytest.mark.filterwarnings("ignore:.*far outside its range")


@functools.cache
def clean(task, model):
    return later_loss(FRAME, task, model)


def learner(**more):
    settings = {"time": "t", "target": "amount", "numeric": "x", "categorical": "shop"}
    return Learner(Spec(period="1d", micro_batch="15m", **settings | more))


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("task", TARGETS)
def test_a_week_after_six_hours_of_an_error_code_the_loss_is_within_a_tenth(task, model):
    for fault in FAULTS:
        assert later_loss(spoilt(FRAME, task, fault), task, model) < 1.1 * clean(task, model), fault


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("column", ["amount", "x", "w"])
@pytest.mark.parametrize(("first", "last", "value"), [(0, 0.01, 1e12), (13.5, 14.5, -9999.0)])
def test_an_error_code_at_the_start_or_for_a_day_is_forgotten(model, column, first, last, value):
    value = abs(value) if column == "w" else value
    frame = FRAME.assign(**{column: FRAME[column].mask(FRAME.day.between(first, last), value)})
    assert later_loss(frame, "regression", model) < 1.1 * clean("regression", model)


@pytest.mark.parametrize(
    ("task", "bound", "median_bound"),
    [("regression", 1.33, 1.35), ("count", 1.38, 1.7), ("quantile", 1.15, 1.15)],
)
def test_six_hours_in_the_wrong_unit_cost_a_bounded_share_a_week_later(task, bound, median_bound):
    """Unlike an error code, such values are many and varied, so they are believed and learned.

    What is left of them depends on the first weights. The loss over that of a clean stream is:

                    seed 0   median of seeds 0 to 4   range of seeds 0 to 11
        regression  1.29     1.31                     1.27 to 1.38
        count       1.33     1.61                     1.33 to 2.61
        quantile    1.12     1.13                     1.11 to 1.15
    """
    wrong = FRAME[TARGETS[task]] * np.where(FRAME.day.between(14.4, 14.65), 1000, 1)
    frame = FRAME.assign(**{TARGETS[task]: wrong})
    ratios = []
    for seed in range(5):
        clean = later_loss(FRAME, task, "default", seed)
        ratios.append(later_loss(frame, task, "default", seed) / clean)
    assert ratios[0] < bound
    assert np.median(ratios) < median_bound


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("factor", [3, 1000, 0.001])
def test_a_lasting_jump_is_followed(model, factor):
    frame = FRAME.assign(amount=FRAME.amount * np.where(FRAME.day < 12, 1, factor))
    results = learner(model=model).learn(frame)[-1000:]
    jump = abs(results.label.mean() - FRAME.amount.mean())
    assert (results.prediction - results.label).abs().mean() < 0.1 * jump


def test_a_constant_that_lasts_is_believed():
    results = learner().learn(FRAME.assign(amount=FRAME.amount.where(FRAME.day < 12, 5000)))
    assert results.prediction[-500:].median() == pytest.approx(5000, rel=0.01)


def test_values_that_are_set_aside_are_counted_and_warned_of(run):
    frame = spoilt(FRAME, "regression", "label")
    model = learner()
    with pytest.warns(UserWarning, match="121 values of amount .* --missing"):
        results = model.learn(frame)
    assert model.summary()["wild_values"] == {"amount": (frame.amount == CODE).sum()}
    assert results.prediction.between(0, 200).all()
    flags = ("--time", "t", "--target", "amount", "--period", "1d", "--micro-batch", "15m")
    assert "121 values of amount" in run(frame, "--numeric", "x", base=flags).err


@pytest.mark.parametrize("model", MODELS)
def test_a_target_that_was_never_negative_is_not_predicted_so(model):
    frame = FRAME.assign(amount=(FRAME.amount - 105).clip(lower=0))
    results = learner(model=model, task="quantile").learn(frame)
    assert results[["q0.1", "q0.5", "q0.9"]].min(axis=None) == 0
    assert learner(model=model, task="regression").learn(frame).prediction.min() == 0
    lower = frame.assign(amount=frame.amount - 5)
    assert learner(model=model, task="regression").learn(lower).prediction.min() < -4
