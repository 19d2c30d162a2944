"""Bytes in temporary files, which the system pages in as needed and removes however a job ends."""

import ctypes
import mmap
import os
import tempfile
import weakref
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import pyarrow as pa

_spills: weakref.WeakSet["Spill"] = weakref.WeakSet()


class Spill:
    """Writes `parts`, which have `size` bytes in all, end to end into a file without a name.

    `buffer` maps that file into memory. It keeps no descriptor open, and the file lasts as long
    as it does.
    """

    def __init__(self, parts: Iterable[Any], size: int) -> None:
        descriptor, path = tempfile.mkstemp(prefix="fourier-beam-")
        with open(descriptor, "wb") as file:
            try:
                file.truncate(size)
                with pa.memory_map(path, "r+") as mapped:
                    self.buffer = mapped.read_buffer()
            finally:
                os.unlink(path)
            # On a full disk a write raises an error. A store through the mapping would be a signal.
            file.writelines(parts)
        _spills.add(self)

    def page_out(self) -> None:
        """Give back the memory that reading it took. The bytes stay in the file."""
        address = ctypes.c_void_p(self.buffer.address)
        size = ctypes.c_size_t(self.buffer.size)
        ctypes.CDLL(None).madvise(address, size, mmap.MADV_DONTNEED)


def page_out() -> None:
    """Give back the memory of every spill of this process."""
    for spill in list(_spills):
        spill.page_out()


def spilled_array(parts: Iterable[np.ndarray], size: int, dtype: np.dtype) -> np.ndarray:
    """A writable array of `size` entries, joined from parts without ever having all in memory."""

    def one_by_one() -> Iterator[np.ndarray]:
        for part in parts:
            yield np.ascontiguousarray(part)
            page_out()  # The part may have been read from another spill.

    spill = Spill(one_by_one(), size * dtype.itemsize)
    # Arrow offers the buffer as read-only, so the array is made from its address.
    memory: Any = (ctypes.c_char * spill.buffer.size).from_address(spill.buffer.address)
    memory.owner = spill  # The array keeps `memory` alive, and so the mapping.
    return np.frombuffer(memory, dtype)
