"""A stored model goes on with the recipe that built it, and new runs get the newest."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from fourier_beam import Learner, Scorer, UsageError
from fourier_beam.models.config import catalog
from fourier_beam.models.recipes import plain
from fourier_beam.models.settings import ModelSettings
from fourier_beam.operators.events.schema import Schema
from tests.helpers import TASKS, assert_same, events, learn, spec

FRAME = events(600, days=4)
# What each recipe predicted when it was released. A new version adds a line, and none changes.
RELEASED = json.loads((Path(__file__).parents[1] / "released" / "recipes.json").read_text())
# The forecaster keeps one recipe and migrates its stored models, which test_released.py checks.
VERSIONS = [
    (name, n + 1)
    for name, recipes in catalog.RECIPES.items()
    for n in range(len(recipes))
    if name != "forecast"
]


@pytest.mark.parametrize(("name", "version"), VERSIONS)
def test_a_released_recipe_computes_what_it_did(name, version):
    for task, expected in RELEASED[f"{name}-{version}"].items():
        found = learn(FRAME, recipes=((name, version),), model=name, **TASKS[task])
        np.testing.assert_allclose(
            found.sort_values("id").prediction[199::200], expected, rtol=1e-3
        )


def test_a_newer_recipe_serves_new_runs_alone(run, monkeypatch):
    first, expected = run(FRAME[:300], "--model", "online").folder, learn(FRAME, model="online")
    monkeypatch.setitem(catalog.RECIPES, "online", ["plain:plain", "plain:wider"])
    monkeypatch.setattr(plain, "wider", wider, raising=False)
    assert not np.allclose(learn(FRAME, model="online").prediction, expected.prediction)
    assert_same(run(FRAME[300:], "--init-from", first, base=()).predictions, expected[300:])
    assert_same(pd.concat([expected[:300], Learner.load(first).learn(FRAME[300:])]), expected)
    assert_same(run(FRAME[300:], "--resume", output=first).predictions, expected)

    newer = run(FRAME, "--model", "online").folder
    header = json.loads(max(newer.glob("checkpoints/*.json")).read_text())
    assert header["recipes"] == {"online": 2}
    monkeypatch.undo()
    with pytest.raises(UsageError, match="version 2 of --model online; upgrade"):
        Scorer.load(newer)


def wider(name, build):
    return plain.Plain(name, build.plain(name, build.no_time, widen=2))


def test_each_layer_is_handed_only_its_own_settings():
    settings = spec(hidden=4, dedup_window="2d")
    assert (settings.only(ModelSettings).hidden, settings.only(Schema).dedup_window) == ((4,), "2d")
    assert not hasattr(settings.only(ModelSettings), "dedup_window")
    assert not hasattr(settings.only(Schema), "hidden")
