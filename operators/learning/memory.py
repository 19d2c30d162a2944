"""--max-memory: how much more the models of a job may grow."""

import functools
import weakref
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil

from fourier_beam.models.errors import UsageError, log
from fourier_beam.models.features.batch import SLICE_ROWS
from fourier_beam.operators.events.rows import Events
from fourier_beam.operators.learning.shard import Shard
from fourier_beam.operators.queues.fragments import MEMORY_BYTES
from fourier_beam.operators.spec import parse_size

# Python with Beam, Arrow and the compiled kernel, and the blocks of rows that are in flight.
PROCESS_BYTES = 600_000_000
# A model is in memory once, and up to three times more while checkpoints are made or read.
MODEL_COPIES = 4
# While a micro-batch is sorted and learned: copies of its events, and bytes beside each event.
_EVENT_COPIES, _WORK_BYTES = 4, 350
_DEFAULT_SHARE = 0.8
_ROW_BYTES, _FEATURE_BYTES = 120, 12  # Of a parsed event, and of each of its features.
_ID_BYTES = 33
_CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")
# Under `ulimit -v`, the address space that threads and allocators reserve later and never fill.
_RESERVED_BYTES = 1_000_000_000


class OverMemoryError(UsageError):
    """Raised before anything has changed, so a checkpoint can still be made."""


def size_text(size: float) -> str:
    return f"{size / 1e9:,.1f} GB" if size >= 1e9 else f"{size / 1e6:,.0f} MB"


@functools.cache
def _allowed() -> int:
    """Most of what the machine, the container and `ulimit -v` allow."""
    limits, process = [psutil.virtual_memory().total], psutil.Process()
    for path in _CONTAINER_LIMITS:
        with suppress(OSError, ValueError):
            limits.append(int(Path(path).read_text()))
    allowed = int(_DEFAULT_SHARE * min(limits))
    if hasattr(psutil, "RLIMIT_AS") and (space := process.rlimit(psutil.RLIMIT_AS)[0]) > 0:
        free = space - process.memory_info().vms
        allowed = min(allowed, PROCESS_BYTES + max(free - _RESERVED_BYTES, free // 4))
    return allowed


def batch_bytes(rows: int, size: int) -> int:
    """To sort and learn a micro-batch of so many rows and bytes. Small ones count as nothing."""
    return (_EVENT_COPIES * size + _WORK_BYTES * rows) * (rows > SLICE_ROWS)


def batch_cause(rows: int) -> tuple[str, str]:
    return f"a micro-batch of {rows:,} events or more", "shorten --micro-batch"


def memory_limit(max_memory: str | None) -> int:
    return parse_size(max_memory) if max_memory else _allowed()


class Budget:
    """One for the shards that a driver drives. `limit` is in bytes."""

    def __init__(self, limit: int) -> None:
        self.limit = limit
        self._reserve = limit // 10  # New keys leave it for the categories of those that are in.
        self.shards: weakref.WeakSet[Shard] = weakref.WeakSet()
        self._warned = False

    def room(self) -> int:
        shards = list(self.shards)
        waiting = sum(queue.bytes_in_memory for s in shards for queue in s.queues().values())
        models = MODEL_COPIES * sum(shard.state.nbytes for shard in shards)
        return self.limit - PROCESS_BYTES - models - waiting

    def require_room(self, shards: Sequence[Shard], events: Events) -> None:
        """Raise OverMemoryError unless the shards can learn these events."""
        spec, state, room = shards[0].spec, shards[0].state, self.room()
        key = MODEL_COPIES * state.entry_bytes("slot")
        row = MODEL_COPIES * shards[0].bank.category_bytes
        rows = len(events)
        if rows > SLICE_ROWS:  # Only its largest micro-batch is in memory at once.
            rows = int(np.unique(events.batch_start, return_counts=True)[1].max())
        work = batch_bytes(rows, events.table.nbytes * rows // max(len(events), 1))
        tokens = len(events.features(spec).hashes)
        known = [index for shard in shards if (index := shard.bank.series)]
        hashes = np.unique(events.series_hash) if known else np.empty(0, np.int64)
        series = len(hashes) - sum(int((own.find(hashes) > 0).sum()) for own in known)
        history = series * MODEL_COPIES * state.entry_bytes("series")
        if work + history + len(events) * key * bool(spec.key) + tokens * row <= room:
            return
        keys = categories = 0
        for shard in shards:
            own = events.in_shard(shard.number, spec.shard_count)
            keys += shard.bank.keys.count_new(own.key_hash)
            categories += shard.bank.count_new_categories(own.key_hash, own.features(spec))
        needs = [
            (keys * key, f"{keys:,} more keys", "give the --key to --categorical"),
            (categories * row, f"{categories:,} more categories", "train with fewer --hash-bits"),
            (history, f"{series:,} more series", "shorten --horizon"),
            (work, *batch_cause(rows)),
        ]
        if (need := sum(size for size, _, _ in needs)) > max(room, 0):
            raise self.exceeded(need, *max(needs)[1:])

    def admit(self, shard: Shard, events: Events) -> np.ndarray:
        """Which events have a model, once new keys have got those that there is room for."""
        if not (shard.spec.key or shard.spec.series):
            return np.ones(len(events), bool)
        room, state = max(self.room() - self._reserve, 0), shard.state
        more = room // (MODEL_COPIES * state.entry_bytes("slot")) if shard.spec.key else 1
        found = (slots := shard.buffer.add_keys(events, state.sizes["slot"] + more)) > 0
        if (series := shard.buffer.series) is not None:
            more = room // (MODEL_COPIES * state.entry_bytes("series"))
            found[found] = series.add(events[found], slots[found], len(series) + more) > 0
        return found

    def limit_categories(self, shard: Shard) -> None:
        """A live job cannot stop, so at the limit it learns no more categories."""
        rows, size = shard.bank.categories, MODEL_COPIES * shard.bank.category_bytes or 1
        if rows >= shard.bank.most_categories and shard.bank.category_bytes and not self._warned:
            self._warned = True
            log.warning("--max-memory is reached, so new categories are no longer learned")
        shard.bank.most_categories = rows + max(self.room(), 0) // size

    def exceeded(self, need: int, cause: str, remedy: str) -> OverMemoryError:
        return OverMemoryError(
            f"{cause} would take the job to {size_text(self.limit - self.room() + need)}, over "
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
        self._has_refused = False

    def room(self) -> int:
        shard = self._shard
        buffer = shard.buffer
        held_row = _ROW_BYTES + _FEATURE_BYTES * len(shard.spec.features)
        waiting_row = held_row + sum(kind.itemsize for kind in buffer.saved_types.values())
        queues = [
            len(buffer.held) * held_row,
            len(buffer.waiting) * waiting_row,
            len(buffer.join.pending) * waiting_row,
            len(buffer.repeats.archive) * _ID_BYTES,
        ]
        unspilled = sum(min(size, MEMORY_BYTES) for size in queues)
        return self._share - MODEL_COPIES * shard.state.nbytes - unspilled

    def admit(self, shard: Shard, events: Events) -> np.ndarray:
        admitted = super().admit(shard, events)
        if not (admitted.all() or self._has_refused):
            self._has_refused = True
            log.warning(
                "shard %d has used its share of --max-memory, which is %s for each of %d shards, "
                "so events of new keys are rejected. If the shards are spread over several "
                "workers, give --max-memory the sum of what those may use",
                *(shard.number, size_text(max(self._share, 0)), shard.spec.shard_count),
            )
        return admitted
