"""The default model's faster forms against its one definition, and against its release."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

from fourier_beam import Learner, Scorer
from fourier_beam.models.exporting import weights, whole
from fourier_beam.models.mixing.in_torch import run_torch
from fourier_beam.models.mixing.mixer import Mixer
from fourier_beam.models.networks.factors import trainer
from fourier_beam.models.recipes.default import definition, tuning
from fourier_beam.models.settings import ModelSettings
from tests.helpers import TASKS, events, spec
from tests.released import default_paths

RELEASED = json.loads(Path(default_paths.__file__).with_name("default-paths.json").read_text())
RICH = {"categorical": "c,tags,user", "text": "words", "hidden": "20,7", "weight": "w"}


def stream(size, days):
    frame = events(size, days)
    frame["words"] = frame.c + " " + frame.shop + " " + frame.c
    frame["tags"] = [list(shop[:3]) for shop in frame.shop]
    frame["user"] = np.random.default_rng(0).zipf(1.3, size).astype(str)
    return frame


def arrays(learner):
    return learner._driver.shards[0].state.arrays()


@pytest.mark.parametrize(
    "settings",
    [*(TASKS[task] for task in ("binary", "multiclass", "regression", "count")), {"hash_bits": 4}],
    ids=["binary", "multiclass", "regression", "count", "evicting"],
)
def test_the_fused_form_learns_large_updates_as_autograd_does(settings, monkeypatch):
    frame = stream(3600, days=3)
    labels_by_update = frame.dropna(subset="y").groupby(frame.ts.dt.floor("12h")).size()
    assert labels_by_update.min() > 2 * tuning.TRUNK.step_examples

    fused = Learner(spec(backend="kernel", micro_batch="12h", **RICH, **settings))
    plain = Learner(spec(backend="torch", micro_batch="12h", **RICH, **settings))
    predictions = fused.learn(frame)
    monkeypatch.setattr(Mixer, "run", run_torch)
    pd.testing.assert_frame_equal(predictions, plain.learn(frame), rtol=1e-3, atol=2e-5)
    for name, array in arrays(fused).items():
        if name.startswith(("default/", "no-time/", "table/factors")):
            expected = arrays(plain)[name]
            if name.endswith(("/alpha", "/beta")):  # The fused form keeps half of each matrix.
                array, expected = array[:, :, -1], expected[:, :, -1]
            # Most seeds agree to 2e-5 of an array's largest value, and the worst of twelve to 5e-4.
            largest = np.abs(expected).max(initial=0)
            np.testing.assert_allclose(array, expected, rtol=0, atol=1e-3 * largest, err_msg=name)


@pytest.mark.parametrize("task", ["binary", "multiclass", "regression", "count"])
def test_a_scorer_gives_what_the_definitions_of_the_parts_give(task, tmp_path, monkeypatch):
    """For dicts a Scorer has a compiled call of its own. Some of these categories are unseen."""
    frame = stream(2000, days=6)
    learner = Learner(spec(key="shop", shards=1, **RICH, **TASKS[task]))
    learner.learn(frame[:1900])
    learner.save(tmp_path)
    rows = frame[1900:][["id", "ts", "shop", "x", "c", "tags", "user", "words"]]
    rows = json.loads(rows.assign(ts=rows.ts.astype(str)).to_json(orient="records"))

    calls = []
    heads = trainer.head_outputs
    monkeypatch.setattr(trainer, "head_outputs", lambda *given: calls.append(1) or heads(*given))
    fused = pd.DataFrame(Scorer.load(tmp_path).predict(rows))
    assert not calls
    monkeypatch.setattr(Mixer, "run", run_torch)
    plain = pd.DataFrame(Scorer.load(tmp_path, backend="torch").predict(rows))
    assert calls
    pd.testing.assert_frame_equal(fused, plain, rtol=1e-5, atol=1e-6)


def test_the_definition_reads_no_value_and_changes_no_argument(monkeypatch):
    """On the meta device tensors have shapes and no values, so a branch on the data fails.

    test_export.py holds the definition's values equal to a Scorer's.
    """
    arguments = []
    predict = definition.predict
    monkeypatch.setattr(
        definition, "predict", lambda *given: arguments.append(given) or predict(*given)
    )
    learner = Learner(spec(categorical="c,user", hidden="20,7"))
    learner.learn(stream(200, days=1))
    bank = learner._driver.shards[0].bank
    exported = weights.exported(bank, learner.spec.only(ModelSettings), 0, np.empty(0))
    times = torch.arange(5)
    entries = torch.arange(10).view(5, 2)
    whole.predict(exported.model, whole.Events(times, times, torch.ones(5, 1), entries, entries))
    parameters, batch = arguments[-1]

    tensors = torch.utils._pytree.tree_leaves((parameters, batch))
    tensors = [tensor for tensor in tensors if isinstance(tensor, torch.Tensor)]
    before = [tensor.clone() for tensor in tensors]
    output = predict(parameters, batch).output
    assert all(map(torch.equal, tensors, before))

    on_meta = torch.utils._pytree.tree_map_only(
        torch.Tensor, lambda tensor: tensor.to("meta"), (parameters, batch)
    )
    assert predict(*on_meta).output.shape == output.shape


@pytest.mark.parametrize("case", default_paths.CASES)
def test_large_micro_batches_eviction_and_wide_models_predict_as_released(case):
    # The last bits depend on the processor's vector width.
    np.testing.assert_allclose(default_paths.pinned(case), RELEASED[case], rtol=1e-4)
