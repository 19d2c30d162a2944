"""Numba's settings for every compiled loop.

Fast-math stays off: it would let the compiler reorder sums and drop the checks for NaN.
"""

from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from numba.core.caching import FunctionCache

Compiled = Callable[..., Any]


class _Cache(FunctionCache):
    """Numba reads a cache's index before it sees that the source has changed.

    After an upgrade that index may name a class that has moved. Then it is out of date too.
    """

    def load_overload(self, signature: Any, context: Any) -> Any:
        try:
            return super().load_overload(signature, context)
        except (ImportError, AttributeError):
            self.flush()
            return None


def _cached(function: Compiled, counts_references: bool) -> Compiled:
    dispatcher = numba.njit(nogil=True, error_model="numpy", _nrt=counts_references)(function)
    dispatcher._cache = _Cache(function)
    return dispatcher


def compiled(function: Compiled) -> Compiled:
    """A function that Python calls. It is compiled on first use, and cached on the disk."""
    return _cached(function, counts_references=True)


def read_only(array: np.ndarray) -> np.ndarray:
    """A contiguous view. Numba would compile anew for each layout, and for a writable array."""
    view = np.ascontiguousarray(array).view()
    view.flags.writeable = False
    return view


def helper(function: Compiled) -> Compiled:
    """A function that only compiled code calls, and that must not allocate.

    Without reference counts (`_nrt`), passing it an array costs no atomic operations. That option
    is private to Numba, which is why requirements.txt bounds its version.
    """
    return numba.njit(error_model="numpy", forceinline=True, _nrt=False)(function)


def subroutine(function: Compiled) -> Compiled:
    """A `helper` that is too large to be copied into each caller."""
    return numba.njit(error_model="numpy", _nrt=False)(function)


def uncounted(function: Compiled) -> Compiled:
    """A `compiled` function that must not allocate, and so may take arrays from a `helper`.

    With reference counts it would free those, since a helper counts none for what it returns.
    """
    return _cached(function, counts_references=False)
