"""When a function becomes a CUDA graph, with a stand-in for one."""

import functools
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext

import pytest
import torch

from fourier_beam.models.runtime import cuda_graphs
from fourier_beam.models.runtime.cuda_graphs import GraphedFunction


@pytest.fixture
def graph_calls(monkeypatch):
    """The names of the methods that have been called on any CUDA graph."""
    names = []

    class Graph:
        def __getattr__(self, name):
            return lambda *_, **__: names.append(name)

    monkeypatch.setattr(torch.cuda, "CUDAGraph", Graph)
    monkeypatch.setattr(torch.cuda, "stream", nullcontext)
    monkeypatch.setattr(torch.cuda, "Stream", object)
    monkeypatch.setattr(torch.cuda, "graph_pool_handle", object)
    monkeypatch.setattr(cuda_graphs, "_shared", functools.cache(cuda_graphs._Shared))
    monkeypatch.setattr(GraphedFunction, "reason_given_up", None)
    return names


def test_a_step_is_captured_only_on_a_thread_that_has_run_it(graph_calls):
    threads = []
    step = GraphedFunction(lambda: threads.append(threading.get_ident()), is_allowed=True)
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

    first = GraphedFunction(function, is_allowed=True)
    second = GraphedFunction(function, is_allowed=True)
    assert [first(), first(), first()] == [7, 7, 7]
    assert [second(), second(), second()] == [7, 7, 7]
    assert graph_calls == ["capture_begin", "capture_end"]
    assert "not permitted" in GraphedFunction.reason_given_up


def test_the_first_graph_is_kept_so_that_the_memory_of_all_stays(graph_calls):
    graphs = []
    for _ in range(2):
        step = GraphedFunction(lambda: None, is_allowed=True)
        step()
        step()
        graphs.append(weakref.ref(step._graph))
    del step
    assert [graph() is not None for graph in graphs] == [True, False]
