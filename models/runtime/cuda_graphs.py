"""CUDA graphs: all the GPU operations of a function, recorded once and launched by one call."""

import gc
import threading
from collections.abc import Callable
from typing import Any, ClassVar

import torch
from torch import Tensor

from fourier_beam.models.errors import log


class GraphedFunction:
    """A function that becomes a CUDA graph, if it is given a `memory_pool` for that.

    A graph records addresses. So the function takes no arguments, the tensors that it reads and
    writes must never move, and it must not read a value back to the host.

    The function is captured only on a thread that has already called it directly. That call loads
    the libraries and makes the thread's cuBLAS handle, neither of which a capture allows.
    """

    # Why this process uses no graphs, or None while it does.
    reason_given_up: ClassVar[str | None] = None

    def __init__(self, function: Callable[[], Tensor], memory_pool: Any) -> None:
        self._function = function
        self._memory_pool = memory_pool
        self._this_thread = threading.local()
        self._graph: Any = None

    @staticmethod
    def give_up(reason: str) -> None:
        """Capture no further graph in this process."""
        GraphedFunction.reason_given_up = reason
        log.warning("going on without CUDA graphs, which is slower, since %s", reason)

    def __call__(self) -> Tensor:
        """The function's result. The next call of any graph in the same pool may overwrite it."""
        if self._graph is None and self._can_capture():
            self._capture()
        if self._graph is None:
            self._this_thread.has_called = True
            return self._function()
        self._graph.replay()
        return self._result

    def _can_capture(self) -> bool:
        if self._memory_pool is None or GraphedFunction.reason_given_up:
            return False
        return getattr(self._this_thread, "has_called", False)

    def _capture(self) -> None:
        """A capture only records, so one that fails has changed no weight."""
        graph = torch.cuda.CUDAGraph()
        was_collecting = gc.isenabled()
        gc.disable()  # If the collector freed another graph, that would end the capture.
        try:
            graph.capture_begin(self._memory_pool, capture_error_mode="thread_local")
            try:
                self._result = self._function()
            finally:
                graph.capture_end()  # Without this, every later call on the stream would fail.
            self._graph = graph
        except RuntimeError as error:
            GraphedFunction.give_up(f"a capture failed: {str(error).splitlines()[0]}")
        finally:
            if was_collecting:
                gc.enable()
