"""A shard's numbers: named arrays, stacked by key or by category, that grow on demand."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from enum import Enum, auto
from typing import Literal, NamedTuple, Protocol, get_args

import numpy as np

# What an array has one entry for:
#   slot      a key
#   row       a hash bucket of a key, in the networks that have a table of their own
#   category  a category of a key, in the default model's table
#   factors   such a category that has had two labels, and so has factors
#   series    a series of a forecaster
#   shard     the whole shard, so there is one entry
Axis = Literal["slot", "row", "category", "factors", "series", "shard"]
_CACHE_LINE_BYTES = 64


class Role(Enum):
    """What an array is for."""

    PARAMETER = auto()  # Fitted to the labels, and read by a prediction.
    STATISTIC = auto()  # Counted from the events, and read by a prediction.
    OPTIMISER = auto()  # Read by updates alone, such as Adagrad's sums of squares.
    STREAM = auto()  # About the stream and not the model: clocks, scores and the guard's norms.

    @property
    def is_read_by_predictions(self) -> bool:
        return self in (Role.PARAMETER, Role.STATISTIC)


class Removal(NamedTuple):
    """Drops some entries of an axis. The last ones fill the gaps, so that few have to move."""

    sources: np.ndarray
    targets: np.ndarray
    size: int  # Of the axis afterwards.

    @classmethod
    def of(cls, is_dropped: np.ndarray) -> "Removal":
        size = len(is_dropped) - int(np.count_nonzero(is_dropped))
        sources = size + np.flatnonzero(~is_dropped[size:])
        return cls(sources, targets=np.flatnonzero(is_dropped[:size]), size=size)


class Borrower(Protocol):
    """Keeps copies of some arrays on a device, and changes those. See `runtime.mirror.Mirror`."""

    def give_back(self, arrays: Mapping[str, np.ndarray]) -> None:
        """Bring those of the arrays that it has changed up to date."""

    def remove(self, name: str, on_host: np.ndarray, removal: Removal) -> None:
        """Do to its copy of an array what the host is about to."""


@dataclass
class _Declaration:
    axis: Axis
    role: Role
    blank: np.ndarray
    optional: bool


class State:
    """Every number that a shard has learned or counted. A checkpoint stores these arrays by name.

    The first dimension of an array is its axis, and all arrays of one axis have the same length.
    Entry 0 stands for whatever has not been added, and is never trained.

    Growth moves the arrays, so look them up by name for each use.
    """

    def __init__(self) -> None:
        self.sizes: dict[Axis, int] = dict.fromkeys(get_args(Axis), 1)
        self._declared: dict[str, _Declaration] = {}
        self._arrays: dict[str, np.ndarray] = {}  # Each may have spare entries at its end.
        self._borrowers: dict[str, Borrower] = {}
        self._entry_bytes: dict[Axis, int] = dict.fromkeys(self.sizes, 0)

    def declare(
        self, name: str, axis: Axis, role: Role, blank: np.ndarray, optional: bool = False
    ) -> None:
        """Add an array whose every new entry starts as `blank`.

        An `optional` one stays blank when it is restored from arrays that lack it.
        """
        self._declared[name] = _Declaration(axis, role, blank, optional)
        self._arrays[name] = aligned(self.sizes[axis], blank)
        self._arrays[name][:] = blank
        self._entry_bytes[axis] += blank.nbytes

    def role(self, name: str) -> Role:
        return self._declared[name].role

    def axis(self, name: str) -> Axis:
        return self._declared[name].axis

    def __getitem__(self, name: str) -> np.ndarray:
        array = self.stale(name)
        if name in self._borrowers:
            self._borrowers[name].give_back({name: array})
        return array

    def lend(self, names: Iterable[str], borrower: Borrower) -> None:
        """From now on a device has the newest entries of these arrays, which a read fetches."""
        self._borrowers |= dict.fromkeys(names, borrower)

    def stale(self, name: str) -> np.ndarray:
        """The array without what a device has done to it."""
        return self._arrays[name][: self.sizes[self._declared[name].axis]]

    def arrays(self) -> dict[str, np.ndarray]:
        arrays = {name: self.stale(name) for name in self._declared}
        for borrower in set(self._borrowers.values()):
            borrower.give_back(arrays)
        return arrays

    @property
    def nbytes(self) -> int:
        return sum(size * self._entry_bytes[axis] for axis, size in self.sizes.items())

    def entry_bytes(self, axis: Axis) -> int:
        """What one more key, or one more category, adds."""
        return self._entry_bytes[axis]

    def has_room(self, axis: Axis, size: int) -> bool:
        """Whether the axis can grow to that size without moving an array."""
        return all(size <= len(self._arrays[name]) for name in self._along(axis))

    def reserve(self, axis: Axis, size: int) -> None:
        """Make that room. It takes no memory until it is used."""
        used = self.sizes[axis]
        for name in self._along(axis):
            smaller = self._arrays[name]
            if size > len(smaller):
                self._arrays[name] = aligned(size + size // 2, self._declared[name].blank)
                self._arrays[name][:used] = smaller[:used]

    def grow(self, axis: Axis, size: int) -> None:
        used = self.sizes[axis]
        if size > used:
            self.reserve(axis, size)
            for name in self._along(axis):
                blank = _as_whole_entries(self._declared[name].blank[None])
                _as_whole_entries(self._arrays[name])[used:size] = blank
            self.sizes[axis] = size

    def remove(self, axis: Axis, removal: Removal) -> None:
        """Of an array that is lent, the device moves its own entries, and nothing comes back."""
        for name in self._along(axis):
            array = self.stale(name)
            if name in self._borrowers:
                self._borrowers[name].remove(name, array, removal)
            entries = _as_whole_entries(array)
            entries[removal.targets] = entries[removal.sources]
        self.sizes[axis] = removal.size

    def _along(self, axis: Axis) -> list[str]:
        return [name for name, declared in self._declared.items() if declared.axis == axis]

    def restore(self, arrays: Mapping[str, np.ndarray], only_to_predict: bool = False) -> None:
        """Raises ValueError unless every declared array fits, since compiled code checks no bounds.

        With `only_to_predict`, the arrays that no prediction reads are neither looked up nor
        filled, so they take no memory.
        """
        lengths: dict[Axis, int] = {"shard": 1}
        unread = []
        for name, declared in self._declared.items():
            is_wanted = declared.role.is_read_by_predictions or not only_to_predict
            if not is_wanted or (declared.optional and name not in arrays):
                unread.append(name)
                continue
            stored = arrays.get(name)
            if stored is None or not _fits(stored, declared, lengths.get(declared.axis)):
                raise ValueError(f"its array {name} does not fit its settings")
            lengths[declared.axis] = len(stored)
            self._arrays[name] = aligned(len(stored) + len(stored) // 2, declared.blank)
            self._arrays[name][: len(stored)] = stored
            if declared.role is Role.PARAMETER and declared.axis == "slot":
                # Slot 0 is never trained, so it has the first weights, wherever those came from.
                declared.blank = np.array(stored[0])
        self.sizes.update(lengths)
        for name in unread:
            declared = self._declared[name]
            self._arrays[name] = aligned(self.sizes[declared.axis], declared.blank)
            if declared.role.is_read_by_predictions or not only_to_predict:
                self._arrays[name][:] = declared.blank


def _fits(stored: np.ndarray, declared: _Declaration, length: int | None) -> bool:
    """`length` is that of the other arrays of its axis, if any has been read."""
    if stored.ndim == 0 or len(stored) == 0 or length not in (None, len(stored)):
        return False
    return stored.dtype == declared.blank.dtype and stored.shape[1:] == declared.blank.shape


def _as_whole_entries(array: np.ndarray) -> np.ndarray:
    """A view with one element for each entry, which NumPy copies several times faster."""
    if not array.size:
        return array
    rows = array.reshape(len(array), -1)
    return rows.view(np.dtype((np.void, rows[0].nbytes)))[:, 0]


def aligned(size: int, blank: np.ndarray) -> np.ndarray:
    """Zeroed entries that start on a cache line, so that no SIMD vector straddles two lines."""
    memory = np.zeros(size * blank.nbytes + _CACHE_LINE_BYTES, np.uint8)
    start = -memory.ctypes.data % _CACHE_LINE_BYTES
    return memory[start : start + size * blank.nbytes].view(blank.dtype).reshape(size, *blank.shape)
