"""The checks that every model passes."""

import numpy as np
import pandas as pd
import pytest

from fourier_beam import Learner
from fourier_beam.models.spec import MODELS
from tests.helpers import TASKS, assert_same, events, learn, spec

FRAME = events(4000, days=20)
pytestmark = pytest.mark.parametrize("model", MODELS)


@pytest.mark.parametrize("task", TASKS)
def test_it_learns_and_resumes_to_the_bit(model, task, tmp_path):
    first = Learner(spec(model=model, **TASKS[task]))
    before = first.learn(FRAME[:200])
    first.save(tmp_path)
    second = Learner.load(tmp_path)
    assert_same(
        pd.concat([before, second.learn(FRAME[200:])]), learn(FRAME, model=model, **TASKS[task])
    )
    blind = Learner(
        spec(model="online", numeric=(), categorical=(), label_delay="1d", **TASKS[task])
    )
    blind.learn(FRAME)
    assert second.summary()["metrics"]["loss"] < 0.93 * blind.summary()["metrics"]["loss"]


def test_it_predicts_before_it_has_learned(model):
    assert Learner(spec(model=model)).predict(FRAME[:9]).prediction.between(0.3, 0.7).all()


def test_predicting_changes_nothing_and_matches_the_next_micro_batch(model):
    learner, cut = Learner(spec(model=model, key="shop", shards=1)), 2000
    before = learner.learn(FRAME[:cut])
    learner.predict(FRAME.assign(c="unseen", shop="new"))
    ahead = learner.predict(FRAME[cut : cut + 1].drop(columns="y"))
    after = learner.learn(FRAME[cut:])
    assert FRAME.ts[cut].floor("h") == FRAME.ts[cut - 1].floor("h")
    assert ahead.prediction[0] == after.set_index("id").prediction[cut]
    assert_same(pd.concat([before, after]), learn(FRAME, model=model, key="shop"))


def test_a_model_beside_it_changes_nothing(model):
    alone, beside = (
        Learner(spec(model=model)),
        Learner(spec(model="online", compare=[model, "fmlp"])),
    )
    alone.learn(FRAME)
    assert_same(beside.learn(FRAME), learn(FRAME, model="online"))
    assert beside.summary()["models"][model] == alone.summary()["metrics"]


def test_it_gains_from_the_cycle_exactly_if_it_sees_time(model):
    learner = Learner(spec(model=model, compare=["online"], label_delay="12h"))
    learner.learn(events(12_000, days=60))
    losses = learner.summary()["models"]
    assert (losses[model]["loss"] < 0.97 * losses["online"]["loss"]) == (
        not model.startswith("online")
    )


def test_awkward_features_do_it_little_harm(model):
    rng = np.random.default_rng(1)
    frame = FRAME.assign(
        epoch=1.7e18 + FRAME.id * 1e12,
        wakes=np.where(FRAME.id < 2000, 5.0, rng.normal(5e6, 1e6, len(FRAME))),
        empty=np.nan,
        x=FRAME.x.where(FRAME.id != 500, 1e300),
    )

    def loss(data, numeric):
        found = learn(data, model=model, numeric=numeric, **TASKS["regression"])[100:]
        return np.sqrt(np.mean((found.prediction - found.label) ** 2))

    assert loss(frame, "x,epoch,wakes,empty") < 1.15 * loss(FRAME, "x")
