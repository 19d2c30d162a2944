"""Whole runs on a GPU against the CPU."""

import pytest
import torch

pytest.importorskip("numba")
pd = pytest.importorskip("pandas")

from benchmarks import ad_log  # noqa: E402
from fourier_beam import Learner, Spec  # noqa: E402
from fourier_beam.models.bank import gpu_verdict  # noqa: E402
from fourier_beam.models.settings import MODELS, ModelSettings  # noqa: E402
from tests.helpers import TASKS, assert_same, events, learn, spec  # noqa: E402

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
FRAME = events(600, days=3).assign(words=lambda rows: rows.c + " " + rows.shop + " " + rows.c)
CASES = {
    **{model: {"model": model} for model in MODELS},
    **TASKS,
    "keys": {"key": "shop", "weight": "w", "label_time": "known", "text": "words"},
    "averaged": {"model": "fmlp", "average": True, "schedule": "sqrt", "basis": "gaussian"},
    "large-evicting": {"hidden": "1024,512,256", "text": "words", "hash_bits": 2},
    "recurrent": {"base_network": "tests.networks:Recurrent", "categorical": ()},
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


@pytest.mark.parametrize("model", ["default", "fmlp"])
@pytest.mark.parametrize(("hidden", "device"), [("32", "cpu"), ("512,256", "cuda")])
def test_auto_goes_by_the_size_of_the_network(model, hidden, device):
    learner = Learner(spec(model=model, hidden=hidden))
    learner.learn(FRAME[:50])
    assert learner._driver.shards[0].bank.device_sentence.startswith(f"Device: {device} (")


@pytest.mark.parametrize("model", ["default", "fmlp"])
def test_the_check_at_the_start_passes_with_graphs(model):
    settings = spec(model=model, hidden="512,256", device="cuda").only(ModelSettings)
    assert gpu_verdict(settings).words == "the GPU agrees with the CPU, with CUDA graphs"


def test_on_the_ad_log_a_step_is_a_graph_launch_and_the_host_seldom_waits():
    """The first events capture the graphs. The table then grows, and evicts."""
    log = ad_log.part(0, 60_000)
    learner = Learner(Spec(**ad_log.SETTINGS, hidden=(1024, 512, 256), hash_bits=15, device="cuda"))
    learner.learn(log[:30_000])
    with torch.profiler.profile() as profile:
        learner.learn(log[30_000:])
    calls = [event.name for event in profile.events()]
    assert calls.count("cudaGraphLaunch") >= 30_000 // 256
    assert 0 < calls.count("cudaEventSynchronize") + calls.count("cudaStreamSynchronize") <= 12
    assert not [call for call in calls if "Pageable" in call]


def test_on_the_ad_log_a_resume_repeats_the_bits(tmp_path):
    """Common categories come hundreds of times in a step, so an unordered sum would show."""
    log = ad_log.part(0, 40_000)
    settings = Spec(**ad_log.SETTINGS, hidden=(256, 128), hash_bits=15, device="cuda")
    first = Learner(settings)
    before = first.learn(log[:22_222])
    first.save(tmp_path)
    after = Learner.load(tmp_path, device="cuda").learn(log[22_222:])
    assert_same(pd.concat([before, after]), Learner(settings).learn(log))
