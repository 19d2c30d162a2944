"""A table from 64-bit hashes to the entries of one axis of a State."""

import numpy as np

from fourier_beam.models.features.hashing import mix
from fourier_beam.models.runtime.jit import compiled, helper, read_only
from fourier_beam.models.runtime.simd import prefetch
from fourier_beam.models.state import Axis, Role, State

_NO_LIMIT = 2**62


@helper
def _home(value: int, mask: int, hashed: bool) -> int:
    """A hash of few bits is its own place, so all of those lie close together in the cache."""
    return (value if hashed else mix(value, 0)) & mask


@compiled
def _find(
    table: np.ndarray, values: np.ndarray, size: int, most: int, hashed: bool
) -> tuple[np.ndarray, int]:
    """Open addressing over (value, entry) pairs. Stops early if the table gets half full."""
    entries, mask = np.empty(len(values), np.int64), len(table) - 1
    for i in range(len(values)):
        prefetch(table, 2 * _home(values[min(i + 16, len(values) - 1)], mask, hashed))
        at = _home(values[i], mask, hashed)
        while table[at, 1] and table[at, 0] != values[i]:
            at = (at + 1) & mask
        if size < most and not table[at, 1]:
            if 2 * size > len(table):
                return entries[:i], size
            table[at, 0], table[at, 1] = values[i], size
            size += 1
        entries[i] = table[at, 1]
    return entries, size


@helper
def entry_of(table: np.ndarray, value: int, hashed: bool) -> int:
    """As `Index.find`, for compiled code that has its `table`."""
    at = _home(value, len(table) - 1, hashed)
    while table[at, 1] and table[at, 0] != value:
        at = (at + 1) & (len(table) - 1)
    return table[at, 1]


class Index:
    """Entry 0 stands for every value not yet added. Only the values by entry are state.

    Any number of threads may `find` at once. Values that are not `hashed` may follow a pattern, as
    ids with a timestamp in their high bits do.
    """

    def __init__(self, state: State, axis: Axis, name: str, hashed: bool = False) -> None:
        self._state, self._axis, self._name, self._hashed = state, axis, name, hashed
        state.declare(name, axis, Role.STATISTIC, np.zeros((), np.int64))
        self.rebuild()

    def rebuild(self, room: int = 0) -> tuple[np.ndarray, int]:
        """The table and its size are replaced as one, so no thread sees one that is half made."""
        known = read_only(self._state[self._name][1:])
        table = np.zeros((1 << (4 * len(known) + 2 * room + 64).bit_length(), 2), np.int64)
        self._built = built = table, _find(table, known, 1, _NO_LIMIT, self._hashed)[1]
        return built

    def _current(self) -> tuple[np.ndarray, int]:
        built = self._built
        return built if built[1] == self._state.sizes[self._axis] else self.rebuild()

    @property
    def table(self) -> np.ndarray:
        return self._current()[0]

    def find(self, values: np.ndarray) -> np.ndarray:
        """Each value's entry."""
        table, size = self._current()
        return _find(table, read_only(values), size, 0, self._hashed)[0]

    def count_new(self, values: np.ndarray) -> int:
        return len(np.unique(values[self.find(values) == 0]))

    def add(self, values: np.ndarray, most: int = _NO_LIMIT) -> np.ndarray:
        """Each value's entry. A new value gets a blank one, while there are fewer than `most`."""
        table, before = self._current()
        entries, size = _find(table, read_only(values), before, most, self._hashed)
        self._built = table, size
        if size > before:
            self._state.grow(self._axis, size)
            new = np.flatnonzero(entries >= before)
            self._state[self._name][entries[new]] = values[new]
        if len(entries) == len(values):
            return entries
        self.rebuild()
        return np.concatenate([entries, self.add(values[len(entries) :], most)])
