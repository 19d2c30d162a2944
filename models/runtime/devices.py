"""The device on which torch computes, and the copies to it and back."""

import functools
import threading
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

import numpy as np
import torch
from torch import Tensor

# torch picks its algorithms by shape. So examples are predicted in blocks of exactly this many, or
# the last bits of a prediction would depend on how many other events came with it.
CPU_BLOCK = 64
GPU_BLOCK = 2048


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

    def get(self, tensor: Tensor) -> np.ndarray:
        """Copy a tensor to the host. This is the only call that waits for the device."""
        staged = torch.empty(tensor.shape, dtype=tensor.dtype, pin_memory=self.is_gpu)
        return staged.copy_(tensor).numpy()


@functools.cache
def _shared_gpu() -> Device:
    return Device("cuda")
