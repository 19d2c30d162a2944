"""--max-memory: how much more the models of a job may grow. Sizes are in bytes."""

import functools
import weakref
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np
import psutil

from fourier_beam.models.errors import UsageError, log
from fourier_beam.models.features.batch import SLICE_ROWS
from fourier_beam.models.settings import Problem
from fourier_beam.operators.events import sizes
from fourier_beam.operators.events.rows import Events
from fourier_beam.operators.learning.shard import Shard
from fourier_beam.operators.queues.fragments import MEMORY_BYTES
from fourier_beam.operators.spec import parse_size

# Python with Beam, Arrow and the compiled code, and the blocks of rows that are in flight.
PROCESS_BYTES = 600_000_000
_TORCH_BYTES = 500_000_000  # Its libraries, once a model has loaded them.
# A model is in memory once, and up to three times more while checkpoints are made or read.
MODEL_COPIES = 4
# While a micro-batch is sorted and learned: copies of its events, and bytes beside each event.
_EVENT_COPIES = 4
_WORK_BYTES = 350
_CELL_WORK_BYTES = 160  # For each feature of each event that the models take in one call.
_ID_BYTES = 33  # In a queue: an id that is kept to find repeats.

# Without --max-memory, a job may take this share of the machine or the container.
_DEFAULT_SHARE = 0.8
_CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")
# Under `ulimit -v`, the address space that threads and allocators reserve later and never fill.
_RESERVED_BYTES = 1_000_000_000


class OverMemoryError(UsageError):
    """Raised before anything has changed, so a checkpoint can still be made."""


class _Need(NamedTuple):
    """Memory for one purpose, with the words for a message about it."""

    size: int
    cause: str
    remedy: str


def size_text(size: float) -> str:
    return f"{size / 1e9:,.1f} GB" if size >= 1e9 else f"{size / 1e6:,.0f} MB"


def memory_limit(max_memory: str | None) -> int:
    return parse_size(max_memory) if max_memory else _allowed()


@functools.cache
def _allowed() -> int:
    """Most of what the machine, the container and `ulimit -v` allow."""
    limits = [psutil.virtual_memory().total]
    for path in _CONTAINER_LIMITS:
        with suppress(OSError, ValueError):
            limits.append(int(Path(path).read_text()))
    allowed = int(_DEFAULT_SHARE * min(limits))

    free = _free_address_space()
    if free is None:
        return allowed
    usable = max(free - _RESERVED_BYTES, free // 4)
    return min(allowed, PROCESS_BYTES + usable)


def _free_address_space() -> int | None:
    """What `ulimit -v` leaves to this process, if there is such a limit."""
    if not hasattr(psutil, "RLIMIT_AS"):
        return None
    process = psutil.Process()
    soft_limit, _ = process.rlimit(psutil.RLIMIT_AS)
    return soft_limit - process.memory_info().vms if soft_limit > 0 else None


def batch_bytes(spec: Problem, rows: int, size: int) -> int:
    """What it takes to sort and learn a micro-batch of so many rows and bytes."""
    if _is_small(rows, size):
        return 0
    cells_in_slice = spec.feature_count * min(rows, sizes.slice_rows(spec, SLICE_ROWS))
    return _EVENT_COPIES * size + _WORK_BYTES * rows + _CELL_WORK_BYTES * cells_in_slice


def _is_small(rows: int, size: int) -> bool:
    """Whether PROCESS_BYTES allows for so many events."""
    return rows <= SLICE_ROWS and size <= sizes.CHUNK_BYTES


def batch_cause(rows: int) -> tuple[str, str]:
    """The cause and the remedy for `Budget.exceeded`."""
    return f"a micro-batch of {rows:,} events or more", "shorten --micro-batch"


def _key_bytes(shard: Shard) -> int:
    return MODEL_COPIES * shard.state.entry_bytes("slot")


def _series_bytes(shard: Shard) -> int:
    return MODEL_COPIES * shard.state.entry_bytes("series")


def _category_bytes(shard: Shard) -> int:
    return MODEL_COPIES * shard.bank.category_bytes


def largest_batch(batch_starts: np.ndarray, size: int) -> tuple[int, int]:
    """The rows and the bytes of the largest micro-batch among events of `size` bytes in all."""
    _, batch_rows = np.unique(batch_starts, return_counts=True)
    rows = int(batch_rows.max(initial=0))
    return rows, size * rows // max(len(batch_starts), 1)


def _need_for_batches(spec: Problem, events: Events) -> _Need:
    rows = len(events)
    size = events.table.nbytes
    if not _is_small(rows, size):
        # Only one micro-batch is in memory at a time, so the largest counts.
        rows, size = largest_batch(events.batch_start, size)
    cause, remedy = batch_cause(rows)
    return _Need(batch_bytes(spec, rows, size), cause, remedy)


def _need_for_series(shards: Sequence[Shard], events: Events) -> _Need:
    indexes = [shard.bank.series for shard in shards if shard.bank.series]
    new_series = 0
    if indexes:
        hashes = np.unique(events.series_hash)
        known = sum(int((index.find(hashes) > 0).sum()) for index in indexes)
        new_series = len(hashes) - known
    size = new_series * _series_bytes(shards[0])
    return _Need(size, f"{new_series:,} more series", "shorten --horizon")


def _most_for_keys_and_categories(shard: Shard, events: Events) -> int:
    """A bound that is quick to find: as if every event's key, and every token, were new."""
    most = len(events.features(shard.spec).hashes) * _category_bytes(shard)
    if shard.spec.key:
        most += len(events) * _key_bytes(shard)
    return most


def _needs_for_keys_and_categories(shards: Sequence[Shard], events: Events) -> list[_Need]:
    spec = shards[0].spec
    new_keys = 0
    new_categories = 0
    for shard in shards:
        in_shard = events.in_shard(shard.number, spec.shard_count)
        features = in_shard.features(spec)
        new_keys += shard.bank.keys.count_new(in_shard.key_hash)
        new_categories += shard.bank.count_new_categories(in_shard.key_hash, features)
    return [
        _Need(
            size=new_keys * _key_bytes(shards[0]),
            cause=f"{new_keys:,} more keys",
            remedy="give the --key to --categorical",
        ),
        _Need(
            size=new_categories * _category_bytes(shards[0]),
            cause=f"{new_categories:,} more categories",
            remedy="train with fewer --hash-bits",
        ),
    ]


class Budget:
    """The memory of all the shards that one driver drives. The driver adds them to `shards`.

    `require_room` stops a job before events that would not fit. A live job cannot stop, so `admit`
    and `limit_categories` turn away the keys, series and categories that would not.
    """

    def __init__(self, limit: int) -> None:
        self.limit = limit
        self.shards: weakref.WeakSet[Shard] = weakref.WeakSet()
        # New keys leave this much for the categories of the keys that are already in.
        self._reserve = limit // 10
        self._has_warned_of_categories = False

    def room(self) -> int:
        """What is left. It is below zero if the job is over the limit."""
        shards = list(self.shards)
        used = PROCESS_BYTES
        if any(shard.bank.uses_torch for shard in shards):
            used += _TORCH_BYTES
        for shard in shards:
            used += MODEL_COPIES * shard.state.nbytes
            used += sum(queue.bytes_in_memory for queue in shard.queues().values())
        return self.limit - used

    def require_room(self, shards: Sequence[Shard], events: Events) -> None:
        """Raise OverMemoryError unless the shards can learn these events."""
        room = self.room()
        for_batches = _need_for_batches(shards[0].spec, events)
        for_series = _need_for_series(shards, events)
        most = for_batches.size + for_series.size + _most_for_keys_and_categories(shards[0], events)
        if most <= room:
            return
        needs = [for_batches, for_series, *_needs_for_keys_and_categories(shards, events)]
        total = sum(need.size for need in needs)
        if total > max(room, 0):
            largest = max(needs)
            raise self.exceeded(total, largest.cause, largest.remedy)

    def admit(self, shard: Shard, events: Events) -> np.ndarray:
        """Add the new keys and series that there is room for. Returns which events have a model."""
        if not (shard.spec.key or shard.spec.series):
            return np.ones(len(events), bool)
        room = max(self.room() - self._reserve, 0)
        # Without --key, all events have the same key, which always gets in.
        more_keys = room // _key_bytes(shard) if shard.spec.key else 1
        slots = shard.buffer.add_keys(events, shard.state.sizes["slot"] + more_keys)
        has_model = slots > 0

        series = shard.buffer.series
        if series is not None:
            most_series = len(series) + room // _series_bytes(shard)
            entries = series.add(events[has_model], slots[has_model], most_series)
            has_model[has_model] = entries > 0
        return has_model

    def limit_categories(self, shard: Shard) -> None:
        """Let the shard's models learn only as many more categories as there is room for."""
        bank = shard.bank
        is_full = bank.category_bytes > 0 and bank.categories >= bank.most_categories
        if is_full and not self._has_warned_of_categories:
            self._has_warned_of_categories = True
            log.warning("--max-memory is reached, so new categories are no longer learned")
        more_categories = max(self.room(), 0) // max(_category_bytes(shard), 1)
        bank.most_categories = bank.categories + more_categories

    def exceeded(self, need: int, cause: str, remedy: str) -> OverMemoryError:
        """The error for `need` more bytes that there is no room for."""
        used = self.limit - self.room()
        return OverMemoryError(
            f"{cause} would take the job to {size_text(used + need)}, over "
            f"--max-memory {size_text(self.limit)}; allow more and --resume, or {remedy}"
        )


class ShardBudget(Budget):
    """An equal share of the limit, for one shard of a pipeline.

    A runner may put any shards together on a worker, move them, and run a bundle again. So what a
    shard may take depends on that shard alone, and on nothing that a checkpoint's timing changes.
    """

    def __init__(self, limit: int, shard: Shard) -> None:
        super().__init__(limit)
        self._shard = shard
        self._share = (limit - PROCESS_BYTES) // shard.spec.shard_count
        self._reserve //= shard.spec.shard_count
        self._has_warned_of_keys = False

    def room(self) -> int:
        return self._share - MODEL_COPIES * self._shard.state.nbytes - self._queue_bytes()

    def _queue_bytes(self) -> int:
        """An estimate from the number of rows, since the true size depends on checkpoints."""
        buffer = self._shard.buffer
        held_row = sizes.event_bytes(self._shard.spec)
        waiting_row = held_row + sum(kind.itemsize for kind in buffer.saved_types.values())
        queue_sizes = [
            len(buffer.held) * held_row,
            len(buffer.waiting) * waiting_row,
            len(buffer.join.pending) * waiting_row,
            len(buffer.repeats.archive) * _ID_BYTES,
        ]
        # Past MEMORY_BYTES, a queue spills to the disk.
        return sum(min(size, MEMORY_BYTES) for size in queue_sizes)

    def admit(self, shard: Shard, events: Events) -> np.ndarray:
        has_model = super().admit(shard, events)
        if not has_model.all() and not self._has_warned_of_keys:
            self._has_warned_of_keys = True
            log.warning(
                "shard %d has used its share of --max-memory, which is %s for each of %d shards, "
                "so events of new keys are rejected. If the shards are spread over several "
                "workers, give --max-memory the sum of what those may use",
                shard.number,
                size_text(max(self._share, 0)),
                shard.spec.shard_count,
            )
        return has_model
