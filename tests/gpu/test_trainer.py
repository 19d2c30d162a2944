"""The torch back end on each device. `pytest --noconftest tests/gpu` needs no Beam."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
import torch

from benchmarks.chunks import RULE, Eager, chunk, network
from fourier_beam.models.networks import padding
from fourier_beam.models.networks.gpu_check import gpu_verdict
from fourier_beam.models.runtime.devices import Device

gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
devices = pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=gpu)])


def steps_of(examples, chosen):
    return replace(examples, steps=examples.steps.take(chosen))


def predictions(model, examples):
    outputs = model.run(examples)
    return np.concatenate(
        [outputs[start:end, 0] for _, start, end, _ in np.column_stack(examples.steps)[::2]]
    )


@devices
@pytest.mark.parametrize("size", [7, 300, 2500])
def test_it_is_torchs_own_adagrad(device, size):
    ours, examples = network((20, 12), 5, device, replace(RULE, rate=0.01)), chunk(6, size)
    eager = Eager(ours, "cpu")
    np.testing.assert_allclose(predictions(ours, examples), eager.run(examples), atol=2e-4)
    assert np.abs(ours["rows"]).max() > 1e-3
    np.testing.assert_allclose(ours["rows"][:, :20], eager.embedding.weight.detach(), atol=2e-4)


@devices
@pytest.mark.parametrize("average", [False, True])
def test_the_bits_depend_on_no_cut_and_no_growth(device, average, monkeypatch):
    examples, rule = chunk(9, 700), replace(RULE, average=average)
    whole, parted = (network((48,), 3, device, rule) for _ in range(2))
    expected, found = predictions(whole, examples), []
    monkeypatch.setattr(padding, "_LAID_OUT_BYTES", 1 << 18)
    for number, part in enumerate(np.split(np.arange(18), [2, 12])):
        found.append(predictions(parted, steps_of(examples, part)))
        parted.state.grow("row", 300 * 10**number)
        parted.state.grow("slot", 3 + 2 * number)
    np.testing.assert_array_equal(np.concatenate(found), expected)
    np.testing.assert_array_equal(parted["weights"][:2], whole["weights"])


@devices
def test_the_model_comes_back_only_when_it_is_read(device, monkeypatch):
    model, examples, fetched, get = network((32,), 3, device), chunk(5, 40), [], Device.get
    monkeypatch.setattr(Device, "get", lambda *call: fetched.append(call[1].shape) or get(*call))
    model.run(examples)
    model.run(examples)
    assert fetched == [(400, 1)] * 2
    assert not model.state.stale("fmlp/rows").any()
    assert model["rows"].any()


@devices
def test_models_on_several_threads_share_the_device(device):
    def learn(seed):
        return predictions(network((32,), 3, device), chunk(8, 100, seed))

    with ThreadPoolExecutor(4) as threads:
        np.testing.assert_array_equal(
            list(threads.map(learn, range(4))), list(map(learn, range(4)))
        )


@gpu
def test_a_chunk_is_replayed_graphs_and_one_wait():
    model, examples = network((32,), 3, "cuda"), chunk(50, 256)
    model.run(examples)
    with torch.profiler.profile() as profile:
        model.run(examples)
    calls = [event.name for event in profile.events()]
    assert calls.count("cudaGraphLaunch") == 100
    assert calls.count("cudaStreamSynchronize") == 1
    assert not [call for call in calls if "Pageable" in call]


@gpu
def test_the_check_at_the_start_passes_with_graphs():
    assert gpu_verdict().words == "the GPU agrees with the CPU, with CUDA graphs"
