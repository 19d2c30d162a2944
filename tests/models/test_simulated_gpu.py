"""Whole runs with --device cuda, on a simulated GPU. `tests/gpu` has the real one."""

from collections import Counter

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import torch
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.utils import _pytree as pytree

from benchmarks import ad_log
from fourier_beam import Learner, Scorer, Spec, UsageError
from fourier_beam.models import bank, gpu_check
from fourier_beam.models.networks import backends
from fourier_beam.models.runtime.cuda_graphs import GraphedFunction
from fourier_beam.models.runtime.devices import Device
from fourier_beam.models.state import State
from tests.helpers import TASKS, assert_same, events, learn, spec
from tests.simulated_gpu import tensors_in

RICH = {"categorical": "c,tags,user", "text": "words", "hidden": "20,7", "micro_batch": "12h"}
CASES = {
    "evicting": {"hash_bits": 5, "weight": "w"},
    "keys": {"key": "shop", "shards": 1, "label_time": "known", **TASKS["regression"]},
    "multiclass": TASKS["multiclass"],
    "quantile": TASKS["quantile"],
    "no-tokens": {"categorical": (), "text": (), **TASKS["count"]},
    "fmlp": {"model": "fmlp", "average": True, "key": "shop", "shards": 1},
    "vector": {"model": "fmlp-vector"},
    "own-embedding": {"model": "production", "text": ()},
}


def stream(size=2400, days=3):
    frame = events(size, days)
    frame["words"] = frame.c + " " + frame.shop + " " + frame.c
    frame["tags"] = [list(shop[:3]) for shop in frame.shop]
    frame["user"] = np.random.default_rng(0).zipf(1.3, size).astype(str)
    return frame


@pytest.fixture
def gpu(simulated_gpu, monkeypatch):
    """One that is trusted unchecked, with short blocks of predictions, to save time."""
    monkeypatch.setattr(bank, "_gpu_fault", lambda _: None)
    monkeypatch.setattr("fourier_beam.models.networks.padding.GPU_BLOCK", 256)
    return simulated_gpu


@pytest.mark.parametrize("case", CASES)
def test_it_agrees_with_the_cpu_and_resumes_to_the_bit(gpu, case, tmp_path):
    frame = stream()
    settings = RICH | CASES[case]
    whole = learn(frame, device="cuda", **settings)
    assert bool(gpu.counts["launches"]) == (case != "own-embedding")
    on_cpu = learn(frame, device="cpu", **settings)
    pd.testing.assert_frame_equal(whole, on_cpu, rtol=2e-3, atol=2e-4)

    first = Learner(spec(device="cuda", **settings))
    before = [first.learn(frame[:700]), first.learn(frame[700:1333])]
    first.save(tmp_path)
    after = Learner.load(tmp_path, device="cuda").learn(frame[1333:])
    assert_same(pd.concat([*before, after]), learn(frame, device="cuda", **settings))
    assert_same(pd.concat([*before, first.learn(frame[1333:])]), whole)


def test_the_model_stays_on_the_device_through_growth_and_eviction(gpu, tmp_path, monkeypatch):
    """On the ad log, whose 5,000 events to a micro-batch make 20 steps."""
    log = pa.Table.from_pandas(ad_log.part(0, 45_000))
    learner = Learner(Spec(**ad_log.SETTINGS, hidden=(64, 32), hash_bits=14, device="cuda"))
    added = Counter()
    grow = State.grow

    def counting_grow(state, axis, size):
        added[axis] += size - state.sizes[axis]
        grow(state, axis, size)

    monkeypatch.setattr(State, "grow", counting_grow)
    for start in range(0, 45_000, 15_000):
        gpu.counts.clear()
        added_before = added["category"]
        learner.learn(log[start : start + 15_000])
        state = learner._driver.shards[0].state
        examples = 2 * 15_000 - 5_000 * (start == 0)
        assert gpu.counts["bytes fetched"] <= 6 * 4 * (examples + 5_000)  # The six heads' outputs.
        # An example has 235 inputs and 26 tokens, and a category has its biases and factors.
        new_categories = added["category"] - added_before
        assert gpu.counts["bytes sent"] < 1_600 * examples + 150 * new_categories
        assert gpu.counts["waits"] <= 4
    assert 2**15 < state.sizes["category"] < added["category"] / 2  # It has grown, and has evicted.

    # The weights and their sums were sent once. A category was sent only when it was new.
    weight_count = state.stale("default/network/weights").shape[1]
    assert sum(shape[1:] == (weight_count,) for shape in gpu.sent_shapes) == 2
    bias_shape = state.stale("default/network/biases").shape[1:]
    entries_sent = sum(shape[0] for shape in gpu.sent_shapes if shape[1:] == bias_shape)
    assert state.sizes["category"] < entries_sent <= 1 + added["category"]

    # Once the tables have stopped moving, a step is one launch and a few calls.
    assert gpu.counts["captures"] == 0
    assert gpu.counts["launches"] >= examples // 256
    assert gpu.counts["calls"] < 12 * gpu.counts["launches"]

    assert not state.stale("default/network/weights_squares").any()
    gpu.counts.clear()
    learner.save(tmp_path)
    assert gpu.counts["waits"] == 1
    assert state.stale("default/network/weights_squares").any()


def test_it_waits_at_most_12_times_in_30_000_events(gpu, tmp_path):
    learner = Learner(Spec(**ad_log.SETTINGS, device="cuda"))
    learner.learn(ad_log.part(0, 30_000))
    learner.save(tmp_path)
    assert 0 < gpu.counts["waits"] <= 12


@pytest.mark.parametrize("case", ["evicting", "keys", "multiclass", "fmlp"])
def test_torch_runs_every_captured_step_on_its_own_fake_cuda_tensors(gpu, case, monkeypatch):
    """Those have no values, so torch refuses any operation whose result's shape needs one.

    Autograd cannot start without a real GPU, so they run the operations that it was seen to make.
    """
    learn(stream(1200, days=2), device="cuda", **RICH | CASES[case])
    monkeypatch.undo()
    names = {step.function.__name__ for graph in gpu.graphs for step in graph.operations}
    assert "threshold_backward.default" in names
    for graph in gpu.graphs:
        with FakeTensorMode(), torch.no_grad():
            for function, arguments, keywords, result in graph.operations:
                fake_arguments, fake_keywords = pytree.tree_map(_as_fake, (arguments, keywords))
                fakes = tensors_in(function(*fake_arguments, **fake_keywords))
                assert fakes[0].is_cuda
                assert fakes[0].shape == tensors_in(result)[0].shape


def _as_fake(value):
    if isinstance(value, torch.device):
        return torch.device("cuda")
    if isinstance(value, torch.Tensor):
        return torch.empty_strided(value.shape, value.stride(), dtype=value.dtype, device="cuda")
    return value


@pytest.mark.parametrize(
    ("mistake", "complaint"),
    [
        (lambda tensor: tensor.sum().item(), "waits for the device"),
        (lambda tensor: tensor[tensor > 0], "waits for the device"),
        (lambda tensor: tensor + torch.ones(3), "mixes the host and the device"),
        (lambda tensor: tensor.index_add(0, tensor[:, 0].long(), tensor), "no fixed order"),
    ],
)
def test_the_simulation_refuses_what_a_gpu_would_get_wrong(gpu, mistake, complaint):
    device = Device.named("cuda")
    with device.locked(), pytest.raises(AssertionError, match=complaint):
        mistake(device.put(np.ones((3, 3))))


def test_a_recurrent_network_trains_without_cudnn_and_without_dropout(gpu):
    settings = {"base_network": "tests.networks:Recurrent", "categorical": (), "micro_batch": "12h"}
    on_gpu = learn(stream(600), device="cuda", **settings)
    assert gpu.counts["recurrent calls with cuDNN on"] == 0
    assert "recurrent calls with cuDNN on" in gpu.counts
    assert torch.backends.cudnn.enabled
    assert not torch.are_deterministic_algorithms_enabled()
    pd.testing.assert_frame_equal(on_gpu, learn(stream(600), **settings), rtol=1e-3)


# The choice of a device, and the check before it.


def sentence(**settings):
    learner = Learner(spec(**settings))
    learner.learn(events(3))
    return learner._driver.shards[0].bank.device_sentence


@pytest.mark.parametrize("model", ["default", "fmlp"])
def test_auto_goes_by_the_size_of_the_network(gpu, model):
    assert sentence(model=model).startswith("Device: cpu (back end: kernel; ")
    assert sentence(model=model, hidden="256,256").startswith("Device: cuda (back end: torch; ")
    assert sentence(model=model, hidden="256,256", backend="kernel").startswith("Device: cpu")


def test_the_check_trains_the_jobs_own_model(simulated_gpu, monkeypatch):
    tried = []
    predictions = gpu_check._predictions

    def recorded(settings, new_bank):
        tried.append((settings.device, settings.model, settings.hidden, settings.task))
        return predictions(settings, new_bank)

    monkeypatch.setattr(gpu_check, "_predictions", recorded)
    assert sentence(hidden="300,200", **TASKS["count"]).startswith("Device: cuda")
    assert tried == [(device, "default", (300, 200), "count") for device in ("cpu", "auto", "auto")]
    assert simulated_gpu.counts["launches"]


def test_the_check_gives_a_network_no_index_outside_its_vocabulary(simulated_gpu):
    frame = events(200, days=2)
    frame["x"] = frame.ts.dt.hour
    settings = {"base_network": "tests.networks:Vocabulary", "categorical": ()}
    on_gpu = learn(frame, device="cuda", **settings)
    pd.testing.assert_frame_equal(on_gpu, learn(frame, device="cpu", **settings), rtol=1e-3)


def test_rounding_passes_the_check_in_a_model_whose_predictions_explode(simulated_gpu):
    """As those of this one do, on the check's events."""
    simulated_gpu.rounds_outwards = True
    settings = {"model": "fmlp-vector", "hidden": "1024,512,256", **TASKS["count"]}
    assert sentence(device="cuda", **settings).startswith("Device: cuda")
    assert not GraphedFunction.reason_given_up


@pytest.mark.parametrize("error", [0.05, float("nan")])
def test_with_other_numbers_auto_takes_the_cpu_and_cuda_stops(
    simulated_gpu, cli, error, monkeypatch
):
    monkeypatch.setattr(backends, "GPU_WEIGHTS", 1)
    simulated_gpu.error = error
    assert "Device: cpu (back end: kernel; " in sentence()
    assert "differ from the CPU's" in sentence()
    with pytest.raises(UsageError, match="differ from the CPU's"):
        sentence(device="cuda")
    status, _, _ = cli("doctor")
    assert status == 2


@pytest.mark.parametrize("graphs_work", [True, False])
def test_a_gpu_that_agrees_is_taken_with_or_without_graphs(
    simulated_gpu, cli, graphs_work, monkeypatch
):
    if not graphs_work:
        monkeypatch.setattr("tests.simulated_gpu._Graph.replay", lambda _: None)
    status, out, _ = cli("doctor")
    assert status == 0
    assert ("with CUDA graphs" in out) == graphs_work


def test_what_serves_takes_a_gpu_only_when_asked(gpu, tmp_path):
    from fourier_beam import FourierModelHandler
    from fourier_beam.pipelines.server.model import open_model

    learner = Learner(spec(model="fmlp", hidden="256,256", device="cpu", micro_batch="1d"))
    learner.learn(events(200))
    learner.save(tmp_path)
    row = [{"ts": "2024-04-01", "x": 1, "c": "a"}]
    expected = Scorer.load(tmp_path).predict(row)[0]["prediction"]
    open_model(str(tmp_path), "cpu")
    FourierModelHandler(str(tmp_path)).load_model()
    assert not gpu.counts
    on_gpu = open_model(str(tmp_path), "cuda").scorer.predict(row)[0]["prediction"]
    assert gpu.counts["waits"]
    assert on_gpu == pytest.approx(expected, rel=1e-5)
