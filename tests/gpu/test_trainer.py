"""The torch back end on each device. `pytest --noconftest tests/gpu` needs no Beam."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from benchmarks.chunks import RULE, Eager, chunk, network
from fourier_beam.models.networks import padding
from fourier_beam.models.runtime.devices import Device

gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
devices = pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=gpu)])


def steps_of(examples, chosen):
    return replace(examples, steps=examples.steps.take(chosen))


def predictions(model, examples):
    """Takes the steps, and gives the outputs of those that predict."""
    outputs = model.run(examples)
    steps = examples.steps.take(examples.steps.is_update == 0)
    spans = zip(steps.start, steps.end, strict=True)
    return np.concatenate([outputs[start:end, 0] for start, end in spans])


@devices
@pytest.mark.parametrize("size", [7, 300, 2500])
def test_it_is_torchs_own_adagrad(device, size):
    ours = network(hidden=(20, 12), harmonics=5, device=device, rule=replace(RULE, rate=0.01))
    eager = Eager(ours, "cpu")
    examples = chunk(micro_batches=6, size=size)
    np.testing.assert_allclose(predictions(ours, examples), eager.run(examples), atol=2e-4)
    assert np.abs(ours["rows"]).max() > 1e-3
    np.testing.assert_allclose(ours["rows"][:, :20], eager.embedding.weight.detach(), atol=2e-4)


@devices
@pytest.mark.parametrize("average", [False, True])
def test_the_bits_depend_on_no_cut_and_no_growth(device, average, monkeypatch):
    examples = chunk(micro_batches=9, size=700)
    rule = replace(RULE, average=average)
    whole = network(hidden=(48,), harmonics=3, device=device, rule=rule)
    expected = predictions(whole, examples)

    monkeypatch.setattr(padding, "_STRETCH_BYTES", 1 << 18)
    parted = network(hidden=(48,), harmonics=3, device=device, rule=rule)
    parts = []
    for number, steps in enumerate(np.split(np.arange(18), [2, 12])):
        parts.append(predictions(parted, steps_of(examples, steps)))
        parted.state.grow("row", 300 * 10**number)
        parted.state.grow("slot", 3 + 2 * number)
    np.testing.assert_array_equal(np.concatenate(parts), expected)
    np.testing.assert_array_equal(parted["weights"][:2], whole["weights"])


@devices
def test_the_model_comes_back_only_when_it_is_read(device, monkeypatch):
    fetched_shapes = []
    real_download = Device.download

    def recorded(self, tensors):
        fetched_shapes.extend(tensor.shape for tensor in tensors)
        return real_download(self, tensors)

    monkeypatch.setattr(Device, "download", recorded)
    model = network(hidden=(32,), harmonics=3, device=device)
    examples = chunk(micro_batches=5, size=40)
    model.run(examples)
    model.run(examples)
    assert fetched_shapes == [(400, 1), (400, 1)]  # Only the outputs.
    assert not model.state.stale("fmlp/rows").any()
    assert model["rows"].any()


@pytest.mark.parametrize("adaptive", [False, True])
def test_no_operation_would_wait_for_a_gpu(adaptive):
    """A CUDA graph cannot hold an operation that reads a value back. The CPU runs the same ones."""
    names = set()

    class Recorder(TorchDispatchMode):
        def __torch_dispatch__(self, operation, _, arguments=(), keywords=None):
            names.add(operation.overloadpacket.__name__)
            return operation(*arguments, **keywords or {})

    rule = replace(RULE, adaptive=adaptive, average=True)
    model = network(hidden=(20, 12), harmonics=3, device="cpu", rule=rule)
    with Recorder():
        model.run(chunk(micro_batches=2, size=40))
    assert "addmm" in names
    assert not names & {"_local_scalar_dense", "is_nonzero", "nonzero", "masked_select", "_unique2"}


@devices
def test_models_on_several_threads_share_the_device(device):
    def learn(seed):
        model = network(hidden=(32,), harmonics=3, device=device)
        return predictions(model, chunk(micro_batches=8, size=100, seed=seed))

    with ThreadPoolExecutor(4) as threads:
        at_once = list(threads.map(learn, range(4)))
    in_turn = [learn(seed) for seed in range(4)]
    np.testing.assert_array_equal(at_once, in_turn)


@gpu
def test_a_chunk_is_a_graph_launch_for_each_step_and_one_wait():
    model = network(hidden=(32,), harmonics=3, device="cuda")
    examples = chunk(micro_batches=50, size=256)
    model.run(examples)
    with torch.profiler.profile() as profile:
        model.run(examples)
    calls = [event.name for event in profile.events()]
    assert calls.count("cudaGraphLaunch") == 100
    assert calls.count("cudaEventSynchronize") == 1
    assert "cudaStreamSynchronize" not in calls
    assert not [call for call in calls if "Pageable" in call]
