"""CUDA graphs: all the GPU operations of a function, recorded once and launched by one call."""

import functools
import gc
import threading
from collections.abc import Callable
from typing import Any, ClassVar

import torch
from torch import Tensor

from fourier_beam.models.errors import log


class GraphedFunction:
    """A function that becomes a CUDA graph, if that `is_allowed`.

    A graph records addresses. So the function takes no arguments, the tensors that it reads and
    writes must never move, and it must not read a value back to the host.

    The function is captured only on a thread that has already called it directly. That call loads
    the libraries and makes the thread's cuBLAS handle, neither of which a capture allows.
    """

    # Why this process uses no graphs, or None while it does.
    reason_given_up: ClassVar[str | None] = None

    def __init__(self, function: Callable[[], Tensor], is_allowed: bool) -> None:
        self._function = function
        self._is_allowed = is_allowed
        self._this_thread = threading.local()
        self._graph: Any = None

    @staticmethod
    def give_up(reason: str) -> None:
        """Capture no further graph in this process."""
        GraphedFunction.reason_given_up = reason
        log.warning("going on without CUDA graphs, which is slower, since %s", reason)

    def __call__(self) -> Tensor:
        """The function's result. The next call of any graph may overwrite it."""
        if self._graph is None and self._can_capture():
            self._capture()
        if self._graph is None:
            self._this_thread.has_called = True
            return self._function()
        self._graph.replay()
        return self._result

    def _can_capture(self) -> bool:
        if not self._is_allowed or GraphedFunction.reason_given_up:
            return False
        return getattr(self._this_thread, "has_called", False)

    def _capture(self) -> None:
        """A capture only records, so one that fails has changed no weight."""
        graph = torch.cuda.CUDAGraph()
        shared = _shared()
        was_collecting = gc.isenabled()
        gc.disable()  # If the collector freed another graph, that would end the capture.
        try:
            with torch.cuda.stream(shared.stream):
                graph.capture_begin(shared.memory_pool, capture_error_mode="thread_local")
                try:
                    self._result = self._function()
                finally:
                    graph.capture_end()  # Without this, every later call on the stream would fail.
            self._graph = graph
            if shared.first_graph is None:
                shared.first_graph = graph
        except RuntimeError as error:
            GraphedFunction.give_up(f"a capture failed: {str(error).splitlines()[0]}")
        finally:
            if was_collecting:
                gc.enable()


class _Shared:
    """What all graphs of the process have in common. The device's lock lets one run at a time."""

    def __init__(self) -> None:
        # They are captured on a stream that does no work. When any thread frees pinned memory,
        # torch records an event on the stream that used it, and a capture would swallow that.
        self.stream = torch.cuda.Stream()
        # They all use that stream's cuBLAS workspace, which lies in the pool of some graph. So
        # there is one pool, and it is never freed: a pool lasts as long as any graph of its own.
        self.memory_pool = torch.cuda.graph_pool_handle()
        self.first_graph: Any = None


@functools.cache
def _shared() -> _Shared:
    return _Shared()
