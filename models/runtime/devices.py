"""The device on which torch computes, and the copies to it and back."""

import functools
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext

import numpy as np
import torch
from torch import Tensor

# torch picks its algorithms by shape. So examples are predicted in blocks of exactly this many, or
# the last bits of a prediction would depend on how many other events came with it.
CPU_BLOCK = 64
GPU_BLOCK = 2048


class Download:
    """Copies that are on their way to the host, behind all the work that was queued before them."""

    def __init__(self, tensors: Sequence[Tensor], is_from_gpu: bool) -> None:
        self._copies = []
        for tensor in tensors:
            copy = torch.empty(tensor.shape, dtype=tensor.dtype, pin_memory=is_from_gpu)
            self._copies.append(copy.copy_(tensor, non_blocking=True))
        self._arrival = None
        if is_from_gpu:
            self._arrival = torch.cuda.Event(blocking=True)  # A wait for it leaves the core free.
            self._arrival.record()

    def wait(self) -> list[np.ndarray]:
        """The copies. This is the only call that waits for the device, and it needs no lock."""
        if self._arrival is not None:
            self._arrival.synchronize()
        return [copy.numpy() for copy in self._copies]


class Device:
    """The CPU or the GPU, by torch's name for it.

    All models of a process share one GPU and one CUDA stream on it, and take turns by the batch.
    """

    def __init__(self, name: str) -> None:
        self.name = name
        self.is_gpu = name == "cuda"
        self._lock = threading.RLock()
        self._stream = torch.cuda.Stream() if self.is_gpu else None

    @staticmethod
    def named(name: str) -> "Device":
        """The process's one GPU for "cuda". Each CPU device is new, so its users never wait."""
        return _shared_gpu() if name == "cuda" else Device(name)

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Lock the device for this thread, select its stream, and turn autograd off."""
        stream = torch.cuda.stream(self._stream) if self.is_gpu else nullcontext()
        with self._lock, stream, torch.no_grad():
            yield

    def put(self, array: np.ndarray) -> Tensor:
        """Copy an array to the device. It goes through pinned memory, so the host does not wait."""
        dtype = getattr(torch, array.dtype.name)
        staged = torch.empty(array.shape, dtype=dtype, pin_memory=self.is_gpu)
        staged.numpy()[...] = array
        return staged.to(self.name, non_blocking=True)

    def download(self, tensors: Sequence[Tensor]) -> Download:
        """Start to copy tensors to the host."""
        return Download(tensors, self.is_gpu)


@functools.cache
def _shared_gpu() -> Device:
    return Device("cuda")
