"""What is decided around a GPU, with stand-ins for CUDA. `tests/gpu` has the real one."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

from fourier_beam import UsageError
from fourier_beam.models.networks import gpu_check
from fourier_beam.models.networks.backends import GPU_WEIGHTS, torch_device
from fourier_beam.models.runtime.cuda_graphs import GraphedFunction
from tests.helpers import spec


@pytest.fixture
def graph_calls(monkeypatch):
    """The names of the methods that have been called on any CUDA graph."""
    names = []

    class Graph:
        def __getattr__(self, name):
            return lambda *_, **__: names.append(name)

    monkeypatch.setattr(torch.cuda, "CUDAGraph", Graph)
    monkeypatch.setattr(GraphedFunction, "reason_given_up", None)
    return names


def test_a_step_is_captured_only_on_a_thread_that_has_run_it(graph_calls):
    threads = []
    step = GraphedFunction(lambda: threads.append(threading.get_ident()), memory_pool=object())
    step()
    with ThreadPoolExecutor(1) as other:
        other.submit(step).result()
        assert not graph_calls
        other.submit(step).result()
    step()
    assert graph_calls == ["capture_begin", "capture_end", "replay", "replay"]
    assert threads[0] != threads[1] == threads[2]


def test_a_failed_capture_is_ended_and_the_steps_go_on_without_graphs(graph_calls):
    def function():
        if graph_calls[-1:] == ["capture_begin"]:
            raise RuntimeError("not permitted when capturing")
        return 7

    first = GraphedFunction(function, memory_pool=object())
    second = GraphedFunction(function, memory_pool=object())
    assert [first(), first(), first()] == [7, 7, 7]
    assert [second(), second(), second()] == [7, 7, 7]
    assert graph_calls == ["capture_begin", "capture_end"]
    assert "not permitted" in GraphedFunction.reason_given_up


@pytest.fixture
def gpu(monkeypatch, graph_calls):
    """Installs a GPU whose outputs are the CPU's, plus what `error` returns."""
    real_outputs = gpu_check._outputs

    def install(error):
        def outputs(device):
            if device == "cuda":
                return real_outputs("cpu") + error()
            return real_outputs("cpu")

        monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
        monkeypatch.setattr(gpu_check, "_outputs", outputs)
        gpu_check.gpu_verdict.cache_clear()

    yield install
    gpu_check.gpu_verdict.cache_clear()


@pytest.mark.parametrize("error", [0.01, float("nan")])
def test_with_other_numbers_auto_takes_the_cpu_and_cuda_stops(gpu, cli, error):
    gpu(lambda: error)
    assert torch_device(spec(), GPU_WEIGHTS, fused=True) is None
    with pytest.raises(UsageError, match="differ from the CPU's"):
        torch_device(spec(device="cuda"), 0, fused=True)
    status, _, _ = cli("doctor")
    assert status == 2


@pytest.mark.parametrize("graphs_work", [True, False])
def test_a_gpu_that_agrees_is_taken_with_or_without_graphs(gpu, cli, graphs_work):
    gpu(lambda: 0 if graphs_work or GraphedFunction.reason_given_up else 1)
    assert torch_device(spec(), GPU_WEIGHTS, fused=True) == "cuda"
    status, out, _ = cli("doctor")
    assert status == 0
    assert ("with CUDA graphs" in out) == graphs_work
