"""Where torch computes: transfers, state that stays there, and steps replayed as CUDA graphs."""

import functools
import gc
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor

from fourier_beam.models.errors import log
from fourier_beam.models.state import State


class Device:
    """The models of a process share one GPU and one stream on it, a batch at a time."""

    def __init__(self, name: str) -> None:
        self.name, self.is_gpu, self._lock = name, name == "cuda", threading.RLock()
        self._stream = torch.cuda.Stream() if self.is_gpu else None

    @staticmethod
    def named(name: str) -> "Device":
        return _gpu() if name == "cuda" else Device(name)

    @contextmanager
    def held(self) -> Iterator[None]:
        stream = torch.cuda.stream(self._stream) if self.is_gpu else nullcontext()
        with self._lock, stream, torch.no_grad():
            yield

    def put(self, array: np.ndarray) -> Tensor:
        """Through pinned memory, so that the host does not wait."""
        kind = getattr(torch, array.dtype.name)
        staged = torch.empty(array.shape, dtype=kind, pin_memory=self.is_gpu)
        staged.numpy()[...] = array
        return staged.to(self.name, non_blocking=True)

    def get(self, tensor: Tensor) -> np.ndarray:
        """The one call that waits for the device."""
        staged = torch.empty(tensor.shape, dtype=tensor.dtype, pin_memory=self.is_gpu)
        return staged.copy_(tensor).numpy()


_gpu = functools.cache(lambda: Device("cuda"))


class Mirror:
    """Arrays of a State, kept on a device. They come back only when the host reads them."""

    def __init__(self, device: Device, state: State, names: dict[str, str]) -> None:
        self._device, self._state, self._names = device, state, names
        self._sizes = dict.fromkeys(names, 0)
        self.tensors: dict[str, Tensor] = {}

    def grow(self) -> bool:
        """Send the entries that are new. Returns whether any tensor has moved."""
        moved = False
        for part, name in self._names.items():
            host, size = self._state.stale(name), self._sizes[part]
            if len(host) > size:
                new, old = self._device.put(host[size:]), self.tensors.get(part)
                if old is None or len(host) > len(old):
                    room = 1 << (len(host) - 1).bit_length()
                    self.tensors[part], moved = new.new_zeros(room, *new.shape[1:]), True
                    if old is not None:
                        self.tensors[part][:size] = old[:size]
                self.tensors[part][size : len(host)], self._sizes[part] = new, len(host)
        return moved

    def changed(self) -> None:
        for part, name in self._names.items():
            self._state.lend(name, functools.partial(self._fetch, part))

    def _fetch(self, part: str, host: np.ndarray) -> None:
        with self._device.held():
            size = self._sizes[part]
            host[:size] = self._device.get(self.tensors[part][:size])


class Replay:
    """A step whose tensors stay in place. With a `pool` of memory, it becomes a CUDA graph.

    It is captured only on a thread that has run it as it is. That loads the libraries and makes the
    thread's cuBLAS handle, neither of which a capture allows.
    """

    given_up: ClassVar[str | None] = None  # Why this process uses no graphs.

    def __init__(self, step: Callable[[], Tensor], pool: Any) -> None:
        self._step, self._pool, self._thread = step, pool, threading.local()
        self._graph: Any = None

    @staticmethod
    def give_up(reason: str) -> None:
        Replay.given_up = reason
        log.warning("going on without CUDA graphs, which is slower, since %s", reason)

    def __call__(self) -> Tensor:
        """The result is good until the next step of the pool."""
        uses_graphs = self._pool is not None and not Replay.given_up
        if uses_graphs and self._graph is None and getattr(self._thread, "has_run", False):
            self._capture()
        if self._graph is None:
            self._thread.has_run = True
            return self._step()
        self._graph.replay()
        return self._result

    def _capture(self) -> None:
        """A capture only records, so one that fails has changed no weight."""
        graph, collects = torch.cuda.CUDAGraph(), gc.isenabled()
        gc.disable()  # Freeing another graph would end the capture.
        try:
            graph.capture_begin(self._pool, capture_error_mode="thread_local")
            try:
                self._result = self._step()
            finally:
                graph.capture_end()  # Or else every later call on the stream would fail.
            self._graph = graph
        except RuntimeError as error:
            Replay.give_up(f"a capture failed: {str(error).splitlines()[0]}")
        finally:
            if collects:
                gc.enable()
