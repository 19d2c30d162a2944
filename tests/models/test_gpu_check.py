"""What is decided around a GPU, with stand-ins for CUDA. `tests/gpu` has the real one."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

from fourier_beam import UsageError
from fourier_beam.models.networks import gpu_check
from fourier_beam.models.networks.backends import GPU_WEIGHTS, torch_device
from fourier_beam.models.runtime.devices import Replay
from tests.helpers import spec


@pytest.fixture
def calls(monkeypatch):
    found = []

    class Graph:
        def __getattr__(self, name):
            return lambda *_, **__: found.append(name)

    monkeypatch.setattr(torch.cuda, "CUDAGraph", Graph)
    monkeypatch.setattr(Replay, "given_up", None)
    return found


def test_a_step_is_captured_only_on_a_thread_that_has_run_it(calls):
    threads = []
    step = Replay(lambda: threads.append(threading.get_ident()), pool=object())
    step()
    with ThreadPoolExecutor(1) as other:
        other.submit(step).result()
        assert not calls
        other.submit(step).result()
    step()
    assert calls == ["capture_begin", "capture_end", "replay", "replay"]
    assert threads[0] != threads[1] == threads[2]


def test_a_failed_capture_is_ended_and_the_steps_go_on_without_graphs(calls):
    def step():
        if calls[-1:] == ["capture_begin"]:
            raise RuntimeError("not permitted when capturing")
        return 7

    assert [replay() for replay in [Replay(step, object())] * 3 + [Replay(step, object())] * 3] == [
        7
    ] * 6
    assert calls == ["capture_begin", "capture_end"]
    assert "not permitted" in Replay.given_up


@pytest.fixture
def gpu(monkeypatch, calls):
    """A GPU that is the CPU, plus what `error` returns."""
    outputs = gpu_check._outputs

    def use(error):
        monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
        monkeypatch.setattr(
            gpu_check, "_outputs", lambda on: outputs("cpu") + (error() if on == "cuda" else 0)
        )
        gpu_check.gpu_verdict.cache_clear()

    yield use
    gpu_check.gpu_verdict.cache_clear()


@pytest.mark.parametrize("error", [0.01, float("nan")])
def test_with_other_numbers_auto_takes_the_cpu_and_cuda_stops(gpu, cli, error):
    gpu(lambda: error)
    assert torch_device(spec(), GPU_WEIGHTS, fused=True) is None
    with pytest.raises(UsageError, match="differ from the CPU's"):
        torch_device(spec(device="cuda"), 0, fused=True)
    assert cli("doctor")[0] == 2


@pytest.mark.parametrize("graphs_work", [True, False])
def test_a_gpu_that_agrees_is_taken_with_or_without_graphs(gpu, cli, graphs_work):
    gpu(lambda: 0 if graphs_work or Replay.given_up else 1)
    assert torch_device(spec(), GPU_WEIGHTS, fused=True) == "cuda"
    status, out, _ = cli("doctor")
    assert (status, "with CUDA graphs" in out) == (0, graphs_work)
