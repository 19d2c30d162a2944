"""The fused forms against their definitions in torch, through whole runs."""

import numpy as np
import pandas as pd
import pytest
import torch

from fourier_beam import Learner, UsageError
from tests.helpers import TASKS, assert_same, events, learn, spec

CASES = {
    **{f"default-{task}": settings for task, settings in TASKS.items()},
    "default-deep": {"hidden": "20,7", "text": "words", "categorical": "c,tags", "hash_bits": 4},
    "version-1": {"model": "default-1"},
    "fmlp": {"model": "fmlp"},
    "deep": {"model": "fmlp", "hidden": "20,7,33", **TASKS["multiclass"]},
    "sgd": {"model": "fmlp", "optimizer": "sgd", "harmonic_scale": 1, **TASKS["regression"]},
    "gaussian-averaged": {"model": "fmlp", "basis": "gaussian", "average": True, "hidden": "8,8"},
    "linear": {"model": "linear", "schedule": "sqrt", **TASKS["count"]},
    "keys-weights-waits": {"key": "shop", "shards": 1, "weight": "w", "label_time": "known"},
    "text": {"model": "pluralistic", "text": "words", "categorical": "c,tags", "downsample": 0.5},
}
LARGE_UPDATES = {
    "default": {},
    "default-regression": TASKS["regression"],
    "default-multiclass": TASKS["multiclass"],
    "fmlp-quantile": {"model": "fmlp", **TASKS["quantile"]},
    "linear-count": {"model": "linear", **TASKS["count"]},
}


def stream(size=300):
    frame = events(size, days=2)
    frame["words"] = frame.c + " " + frame.shop + " " + frame.c
    frame["tags"] = [list(shop[:3]) for shop in frame.shop]
    return frame


def arrays_of(learner):
    return learner._driver.shards[0].state.arrays()


def assert_back_ends_agree(frame, settings, rtol=1e-7):
    fused = Learner(spec(backend="kernel", **settings))
    in_torch = Learner(spec(backend="torch", **settings))
    predictions = fused.learn(frame)
    numbers = predictions.select_dtypes(float).drop(columns="label", errors="ignore")
    assert numbers.std().min() > 0.01
    pd.testing.assert_frame_equal(predictions, in_torch.learn(frame), rtol=2e-4, atol=2e-5)

    expected = arrays_of(in_torch)
    for name, array in arrays_of(fused).items():
        if name.endswith(("/weights", "/rows", "/factors", "/biases")):
            np.testing.assert_allclose(array, expected[name], rtol=rtol, atol=2e-4, err_msg=name)


@pytest.mark.parametrize("case", CASES)
def test_the_fused_form_agrees_with_autograd(case):
    assert_back_ends_agree(stream(), CASES[case])


@pytest.mark.parametrize("case", LARGE_UPDATES)
def test_they_agree_on_micro_batches_of_700_events(case):
    # Biases are stored with their sums of squares, which these updates take into the thousands.
    assert_back_ends_agree(stream(2800), {"micro_batch": "12h", **LARGE_UPDATES[case]}, rtol=2e-5)


def test_plain_sgd_is_algorithm_1():
    """One step from zero harmonics: each moves by −rate × the mean of slope × basis."""
    frame = pd.DataFrame({"id": [0, 1, 2], "ts": [0, 1800, 86_400], "y": [1, 0, None]})
    settings = {"model": "fmlp", "optimizer": "sgd", "learning_rate": 0.5, "harmonic_scale": 1}
    learner = Learner(spec(period="1d:1", numeric=(), categorical=(), **settings))
    slopes = learner.learn(frame).prediction[:2].to_numpy() - [1, 0]
    angles = 2 * np.pi * np.array([0, 1800]) / 86_400
    basis = np.array([np.ones(2), np.cos(angles), np.sin(angles)])
    expected = -0.5 * (slopes * basis).mean(axis=1)
    (network,) = learner._driver.shards[0].bank.networks
    level = network.shape.views(network["weights"][1])["level"][0, :3]
    np.testing.assert_allclose(level, expected, atol=1e-6)


def test_torch_gives_the_same_bits_however_the_input_is_cut():
    frame = stream()
    learner = Learner(spec(backend="torch", micro_batch="6h"))
    parts = [learner.learn(frame[start : start + 47]) for start in range(0, len(frame), 47)]
    assert_same(pd.concat(parts), learn(frame, backend="torch", micro_batch="6h"))


@pytest.mark.parametrize("backend", ["kernel", "torch"])
def test_a_non_finite_update_is_skipped_and_counted(backend):
    settings = {"model": "fmlp", "optimizer": "sgd", "learning_rate": 1e6, **TASKS["regression"]}
    learner = Learner(spec(backend=backend, **settings))
    assert np.isfinite(learner.learn(stream()).prediction).all()
    assert learner.summary()["skipped_updates"] > 10
    assert np.isfinite(arrays_of(learner)["fmlp/weights"]).all()


def test_a_checkpoint_moves_between_back_ends(tmp_path):
    frame = stream()
    learner = Learner(spec())
    learner.learn(frame[:200])
    learner.save(tmp_path)
    moved = Learner.load(tmp_path, backend="torch").learn(frame[200:])
    pd.testing.assert_frame_equal(moved, learner.learn(frame[200:]), rtol=2e-4)


def test_cuda_agrees_with_the_cpu_or_is_a_clear_error():
    if torch.cuda.is_available():
        pd.testing.assert_frame_equal(learn(stream(), device="cuda"), learn(stream()), rtol=2e-3)
    else:
        with pytest.raises(UsageError, match="no GPU"):
            learn(stream(), device="cuda")
