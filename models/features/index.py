"""A hash table from 64-bit values to the entries of one axis of a State."""

from typing import NamedTuple

import numpy as np

from fourier_beam.models.features.hashing import mix
from fourier_beam.models.runtime.jit import compiled, helper, read_only
from fourier_beam.models.runtime.simd import prefetch
from fourier_beam.models.state import Axis, Removal, Role, State

NO_LIMIT = 2**62

# The table has a power of two of buckets, each with these two numbers. Entry 0 marks an empty one.
_VALUE, _ENTRY = range(2)
_BUCKET_SIZE = 2
_PREFETCH_DISTANCE = 48  # In values.


class HashTable(NamedTuple):
    buckets: np.ndarray  # [2^n, 2] int64, by open addressing. About half are full at most.
    size: int  # The number of entries, with entry 0.


@helper
def _home(buckets: np.ndarray, value: int, hashed: bool) -> int:
    """The first bucket to try. Hashes of few bits are their own homes, and so share cache lines."""
    return (value if hashed else mix(value, 0)) & (len(buckets) - 1)


@helper
def _bucket_of(buckets: np.ndarray, value: int, hashed: bool) -> int:
    """The bucket that has the value, or else the empty one where it belongs."""
    bucket = _home(buckets, value, hashed)
    while buckets[bucket, _ENTRY] and buckets[bucket, _VALUE] != value:
        bucket = (bucket + 1) & (len(buckets) - 1)
    return bucket


@helper
def find_in_place(buckets: np.ndarray, values: np.ndarray, hashed: bool) -> None:
    """`Index.find`, for compiled code that has the `Index.table`. Entries replace the values."""
    for i in range(len(values)):
        upcoming = values[min(i + _PREFETCH_DISTANCE, len(values) - 1)]
        prefetch(buckets, _BUCKET_SIZE * _home(buckets, upcoming, hashed))
        values[i] = buckets[_bucket_of(buckets, values[i], hashed), _ENTRY]


@compiled
def _find_or_add(
    buckets: np.ndarray, values: np.ndarray, size: int, most: int, hashed: bool
) -> tuple[np.ndarray, int]:
    """Each value's entry, and the new `size`. New values are added while `size` is under `most`.

    If the buckets get half full it stops early, and gives fewer entries than there are values.
    """
    entries = np.empty(len(values), np.int64)
    for i in range(len(values)):
        upcoming = values[min(i + _PREFETCH_DISTANCE, len(values) - 1)]
        prefetch(buckets, _BUCKET_SIZE * _home(buckets, upcoming, hashed))
        bucket = _bucket_of(buckets, values[i], hashed)
        if size < most and not buckets[bucket, _ENTRY]:
            if 2 * size > len(buckets):
                return entries[:i], size
            buckets[bucket, _VALUE] = values[i]
            buckets[bucket, _ENTRY] = size
            size += 1
        entries[i] = buckets[bucket, _ENTRY]
    return entries, size


@compiled
def _renumber(buckets: np.ndarray, values: np.ndarray, entries: np.ndarray, hashed: bool) -> None:
    """Give values that are in the table these entries. Entry 0 takes a value out of it."""
    for i in range(len(values)):
        upcoming = values[min(i + _PREFETCH_DISTANCE, len(values) - 1)]
        prefetch(buckets, _BUCKET_SIZE * _home(buckets, upcoming, hashed))
        bucket = _bucket_of(buckets, values[i], hashed)
        buckets[bucket, _ENTRY] = entries[i]
        if not entries[i]:
            _close_gap(buckets, bucket, hashed)


@helper
def _close_gap(buckets: np.ndarray, gap: int, hashed: bool) -> None:
    """A search stops at an empty bucket, so the values that were placed past this one move back."""
    mask = len(buckets) - 1
    bucket = (gap + 1) & mask
    while buckets[bucket, _ENTRY]:
        distance_from_home = (bucket - _home(buckets, buckets[bucket, _VALUE], hashed)) & mask
        if distance_from_home >= (bucket - gap) & mask:
            buckets[gap, _VALUE] = buckets[bucket, _VALUE]
            buckets[gap, _ENTRY] = buckets[bucket, _ENTRY]
            buckets[bucket, _ENTRY] = 0
            gap = bucket
        bucket = (bucket + 1) & mask


class Index:
    """Gives each value an entry on an axis of a State. Entry 0 stands for all that were not added.

    The State has only the value of each entry, under `name`, and the hash table is built from that.
    Any number of threads may `find` at once.

    Values that are not `hashed` are mixed first, since they may follow a pattern, as ids with a
    timestamp in their high bits do.
    """

    def __init__(self, state: State, axis: Axis, name: str, hashed: bool = False) -> None:
        self._state = state
        self._axis = axis
        self._name = name
        self._hashed = hashed
        state.declare(name, axis, Role.STATISTIC, np.zeros((), np.int64))
        self.rebuild()

    def rebuild(self, room: int = 0) -> HashTable:
        """Build the hash table from the State, with `room` for that many more values."""
        values = read_only(self._state[self._name][1:])
        fewest_buckets = 4 * len(values) + 2 * room + 64
        buckets = np.zeros((1 << fewest_buckets.bit_length(), _BUCKET_SIZE), np.int64)
        _, size = _find_or_add(buckets, values, 1, NO_LIMIT, self._hashed)
        # One assignment replaces both, so that no thread sees a table that is half made.
        table = HashTable(buckets, size)
        self._table = table
        return table

    @property
    def table(self) -> np.ndarray:
        """The buckets, for `find_in_place`."""
        return self._current().buckets

    def find(self, values: np.ndarray) -> np.ndarray:
        """Each value's entry."""
        buckets, size = self._current()
        entries, _ = _find_or_add(buckets, read_only(values), size, 0, self._hashed)
        return entries

    def count_new(self, values: np.ndarray) -> int:
        """The number of entries that adding these values would make."""
        return len(np.unique(values[self.find(values) == 0]))

    def add(self, values: np.ndarray, most: int = NO_LIMIT) -> np.ndarray:
        """Each value's entry. A new value gets a blank one, while there are fewer than `most`."""
        buckets, old_size = self._current()
        entries, size = _find_or_add(buckets, read_only(values), old_size, most, self._hashed)
        if size > old_size:
            self._table = HashTable(buckets, size)
            self._state.grow(self._axis, size)
            new = np.flatnonzero(entries >= old_size)
            self._state[self._name][entries[new]] = values[new]
        if len(entries) == len(values):
            return entries
        self.rebuild()
        remaining = values[len(entries) :]
        return np.concatenate([entries, self.add(remaining, most)])

    def remove(self, is_dropped: np.ndarray) -> None:
        """Drop the entries of a mask from the axis. Others move into their places."""
        buckets, _ = self._current()
        values = self._state[self._name]
        removal = Removal.of(is_dropped)
        dropped = values[is_dropped]
        _renumber(buckets, dropped, np.zeros_like(dropped), self._hashed)
        _renumber(buckets, values[removal.sources], removal.targets, self._hashed)
        self._state.remove(self._axis, removal)
        self._table = HashTable(buckets, removal.size)

    def _current(self) -> HashTable:
        """The hash table, which is rebuilt if the State has been restored."""
        table = self._table
        if table.size != self._state.sizes[self._axis]:
            return self.rebuild()
        return table
