"""The chunks that a shard has taken since its last full copy, from which it can be made again.

A replay depends on the journal alone. So an entry also has all else that decided what the driver
did, which another worker or an updated job might see differently.
"""

import json
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from fourier_beam.operators.chunks import ChunkCoder
from fourier_beam.operators.learning.chunks import Advance, Arrivals, Chunk, End, Received, Stop
from fourier_beam.operators.learning.driver import ShardDriver
from fourier_beam.operators.learning.memory import ShardBudget
from fourier_beam.operators.learning.shard import Shard
from fourier_beam.operators.parcels import pack, unpack
from fourier_beam.operators.spec import Spec

# The settings that an update of the job may change, and that bear on what a shard learns.
_SETTINGS = ("guard", "guard_patience", "holidays", "group", "baseline")


@dataclass(frozen=True)
class Compacted(Chunk):
    """A checkpoint was made here, which merged the small fragments of the shard's queues."""


_PLAIN_KINDS = {kind.__name__: kind for kind in (Advance, Received, Stop, End, Compacted)}


def entry(chunks: Iterable[Chunk], driver: ShardDriver) -> bytes:
    conditions = {
        "on_arrival": driver.on_arrival,
        "row_receipts": driver.row_receipts,
        "memory": driver.budget.limit,
        "settings": {name: getattr(driver.spec, name) for name in _SETTINGS},
    }
    parts = [json.dumps(conditions).encode()]
    for chunk in chunks:
        if isinstance(chunk, Arrivals):
            data = ChunkCoder().encode(chunk)
        else:
            data = json.dumps(vars(chunk)).encode()
        parts += [type(chunk).__name__.encode(), data]
    return pack(parts)


def replayed(load: Callable[[Spec], Shard], spec: Spec, entries: Sequence[bytes]) -> Shard:
    """The shard that `load` gives, moved on by the entries. Their reports have gone out already."""
    shard = load(_spec_of(_conditions(entries[0]), spec) if entries else spec)
    for data in entries:
        conditions = _conditions(data)
        shard = _under(shard, _spec_of(conditions, spec))
        _, *parts = unpack(data)
        driver = _driver(shard, conditions)
        for chunk in map(_chunk, parts[::2], parts[1::2]):
            if isinstance(chunk, Compacted):
                shard.compact()
            else:
                deque(driver.take(chunk), maxlen=0)
    return _under(shard, spec)


def _conditions(data: bytes) -> dict[str, Any]:
    """Entries of earlier releases have only `on_arrival`."""
    return dict(json.loads(unpack(data, most=1)[0]))


def _spec_of(conditions: dict[str, Any], spec: Spec) -> Spec:
    settings = conditions.get("settings", {})
    is_same = all(getattr(spec, name) == value for name, value in settings.items())
    return spec if is_same else spec.replace(**settings)


def _under(shard: Shard, spec: Spec) -> Shard:
    if all(getattr(shard.spec, name) == getattr(spec, name) for name in _SETTINGS):
        return shard
    return shard.under(spec.replace(recipes=shard.spec.recipes))


def _driver(shard: Shard, conditions: dict[str, Any]) -> ShardDriver:
    return ShardDriver(
        [shard],
        on_arrival=conditions["on_arrival"],
        row_receipts=conditions.get("row_receipts", False),
        budget=ShardBudget(conditions["memory"], shard) if "memory" in conditions else None,
    )


def _chunk(kind: bytes, data: bytes) -> Chunk:
    if kind == b"Arrivals":
        return ChunkCoder().decode(data)
    return _PLAIN_KINDS[kind.decode()](**json.loads(data))
