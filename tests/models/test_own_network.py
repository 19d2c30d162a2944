"""The production form around a user's own network."""

import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from safetensors.torch import save_model

from examples import wide_and_deep
from fourier_beam import Learner, UsageError, category_codes
from fourier_beam.models.recipes import modules
from tests import networks
from tests.helpers import TASKS, assert_same, events, learn, spec
from tests.test_manual import blocks, commands

FRAME = events(512, days=4).fillna({"x": 0})
NUMERIC = torch.tensor(FRAME[["x", "w"]].to_numpy(), dtype=torch.float32)
CATEGORIES = torch.tensor(category_codes(FRAME, ["shop", "c"]))


@pytest.fixture
def trained(tmp_path):
    """Makes a network whose batch statistics have moved, and the settings that name it."""

    def call(outputs=1):
        torch.manual_seed(0)
        network = networks.Towers(2, outputs)
        network(NUMERIC, CATEGORIES)
        weights = str(tmp_path / "towers.safetensors")
        save_model(network.eval(), weights)
        # The features are out of alphabetical order, and the network must get them in this one.
        features = {"numeric": "x,w", "categorical": "shop,c", "micro_batch": "12h"}
        return network, {
            "base_network": "tests.networks:Towers",
            "base_weights": weights,
            **features,
        }

    return call


def weights_of(learner):
    (network,) = learner._driver.shards[0].bank.networks
    return network.shape.views(network["weights"][-1].copy())


@pytest.mark.parametrize("task", ["regression", "binary", "count", "multiclass"])
def test_at_first_it_predicts_exactly_what_the_trained_network_did(trained, task):
    network, settings = trained(3 if task == "multiclass" else 1)
    predicted = Learner(spec(**settings, **TASKS[task])).predict(FRAME)
    outputs = network(NUMERIC, CATEGORIES).detach().double()
    if task == "regression":
        np.testing.assert_array_equal(predicted.prediction, outputs[:, 0])
    elif task == "multiclass":
        np.testing.assert_allclose(predicted.filter(like="p_"), outputs.softmax(1), rtol=1e-12)
    else:
        expected = outputs.sigmoid() if task == "binary" else outputs.exp()
        np.testing.assert_allclose(predicted.prediction, expected[:, 0], rtol=1e-12)


@pytest.mark.parametrize("xi", [1, 0.5])
def test_time_matters_unless_xi_is_one_and_frozen_layers_stay(trained, xi):
    network, settings = trained()
    learner = Learner(spec(**settings, xi=xi))
    learner.learn(FRAME)
    now, later = (
        learner.predict(FRAME.assign(ts=FRAME.ts + pd.Timedelta(hours=hours))).prediction
        for hours in (0, 12)
    )
    assert now.equals(later) == (xi == 1)
    weights = weights_of(learner)
    assert np.array_equal(weights["base.body.1.bias"], network.body[1].bias)
    assert not np.array_equal(weights["base.deep.weight"], network.deep.weight.detach())


def test_a_checkpoint_needs_no_file_of_weights_and_a_new_key_starts_from_them(trained, tmp_path):
    _, settings = trained()
    settings |= {"key": "kind", "shards": 1}
    frame = FRAME.assign(kind=np.where(FRAME.id < 300, "old", "new"))
    whole = learn(frame, **settings)
    learner = Learner(spec(**settings))
    before = learner.learn(frame[:200])
    learner.save(tmp_path / "model")
    Path(settings["base_weights"]).unlink()
    after = Learner.load(tmp_path / "model").learn(frame[200:])
    assert_same(pd.concat([before, after]), whole)


def test_shared_weights_and_optional_arguments(tmp_path):
    network = networks.Tied()
    weights = str(tmp_path / "tied.safetensors")
    save_model(network, weights)
    settings = {"numeric": "x,w", "categorical": (), **TASKS["regression"]}
    learner = Learner(spec(base_network="tests.networks:Tied", base_weights=weights, **settings))
    np.testing.assert_array_equal(learner.predict(FRAME).prediction, network(NUMERIC).detach())
    learner.learn(FRAME[:30])
    assert learner.summary()["skipped_updates"] == 0


def test_weights_are_never_unpickled(trained, tmp_path):
    class Marker:
        def __reduce__(self):
            return Path.touch, (tmp_path / "unpickled",)

    _, settings = trained()
    torch.save(Marker(), settings["base_weights"])
    with pytest.raises(UsageError, match="not a safetensors file"):
        learn(FRAME, **settings)
    assert not (tmp_path / "unpickled").exists()


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"base_network": "nowhere:Net"}, "cannot make nowhere:Net"),
        ({"base_network": "collections:OrderedDict"}, "Python's own library"),
        ({"base_network": "tests.helpers:spec"}, "does not give a torch.nn.Module"),
        ({"base_network": "tests.networks:squashed"}, "must give logits"),
        ({"base_network": "tests.networks:headless"}, "must end in a torch.nn.Linear"),
        ({"base_network": "tests.networks:Tied"}, "must take 1 numeric"),
        ({"base_network": "tests.networks:numeric_only"}, "would ignore --categorical"),
        ({"base_network": "tests.networks:Scaled", "base_weights": "absent"}, "cannot read it"),
        ({"base_network": "tests.networks:Scaled", "model": "fmlp"}, "needs --model production"),
        ({"base_weights": "weights.safetensors"}, "needs the --base-network"),
    ],
)
def test_a_mistake_is_named(changes, message):
    with pytest.raises(UsageError, match=message):
        learn(FRAME, **changes)


def test_holidays_are_warned_of_once_since_they_move_the_columns(caplog):
    modules._warn_of_holidays.cache_clear()
    settings = {"base_network": "tests.networks:Scaled", "key": "shop", "shards": 2}
    learn(FRAME[:50], **settings)
    assert "--holidays" not in caplog.text
    learn(FRAME[:50], **settings, holidays="DE")
    assert caplog.text.count("with --holidays, tests.networks:Scaled gets three more") == 1


def test_weights_of_another_network_are_refused(trained):
    _, settings = trained()
    with pytest.raises(UsageError, match="does not fit"):
        learn(FRAME, **settings | {"base_network": "tests.networks:Scaled"})


def test_the_wide_and_deep_example_gains_from_its_fourier_layer(tmp_path):
    metrics = wide_and_deep.compare(tmp_path, cycles=1, size=10_000)
    assert metrics[0.5]["loss"] < metrics[1.0]["loss"]


def test_the_page_runs(cli, tmp_path, monkeypatch):
    module, script = blocks("own-model", "python")
    (command,) = commands("own-model")
    (tmp_path / "shop.py").write_text(module)
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    names = {}
    try:
        exec(script, names)
        status, _, errors = cli(*command)
    finally:
        sys.modules.pop("shop", None)
    assert status == 0, errors
    first = pd.read_parquet("out/predictions").query("model_version == 0").sort_values("id")
    expected = names["network"](names["numeric"], names["categories"]).sigmoid().detach()
    assert len(first) > 1
    np.testing.assert_allclose(first.prediction, expected[first.id.tolist(), 0], rtol=1e-6)
