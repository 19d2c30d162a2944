"""Whole runs on a GPU against the CPU."""

import pytest
import torch

pytest.importorskip("numba")
pd = pytest.importorskip("pandas")

from fourier_beam import Learner  # noqa: E402
from fourier_beam.models.networks.backends import device_sentence  # noqa: E402
from fourier_beam.models.settings import MODELS  # noqa: E402
from tests.helpers import TASKS, assert_same, events, learn, spec  # noqa: E402

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
FRAME = events(600, days=3).assign(words=lambda rows: rows.c + " " + rows.shop + " " + rows.c)
CASES = {
    **{model: {"model": model} for model in MODELS},
    **TASKS,
    "keys": {"key": "shop", "weight": "w", "label_time": "known", "text": "words"},
    "averaged": {"model": "fmlp", "average": True, "schedule": "sqrt", "basis": "gaussian"},
    "no-tokens": {"model": "fmlp", "categorical": (), "optimizer": "sgd"},
}


@pytest.mark.parametrize("case", CASES)
def test_it_agrees_with_the_cpu_and_resumes_to_the_bit(case, tmp_path):
    whole = learn(FRAME, device="cuda", **CASES[case])
    on_cpu = learn(FRAME, device="cpu", **CASES[case])
    pd.testing.assert_frame_equal(whole, on_cpu, rtol=2e-3, atol=2e-4)
    first = Learner(spec(device="cuda", **CASES[case]))
    before = first.learn(FRAME[:333])
    first.save(tmp_path)
    after = Learner.load(tmp_path, device="cuda").learn(FRAME[333:])
    assert_same(pd.concat([before, after]), whole)


@pytest.mark.parametrize(("saved_on", "loaded_on"), [("cpu", "cuda"), ("cuda", "cpu")])
def test_a_checkpoint_moves_between_devices(saved_on, loaded_on, tmp_path):
    learner = Learner(spec(device=saved_on))
    learner.learn(FRAME[:400])
    learner.save(tmp_path)
    moved = Learner.load(tmp_path, device=loaded_on).learn(FRAME[400:])
    pd.testing.assert_frame_equal(moved, learner.learn(FRAME[400:]), rtol=2e-3)


@pytest.mark.parametrize(("hidden", "device"), [("32", "cpu"), ("512,256", "cuda")])
def test_auto_goes_by_the_size_of_the_model(hidden, device):
    learner = Learner(spec(model="fmlp", hidden=hidden))
    learner.learn(FRAME[:50])
    networks = learner._driver.shards[0].bank.networks
    assert device_sentence(networks).startswith(f"Device: {device} (")
