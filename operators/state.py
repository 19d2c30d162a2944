"""A shard in Beam's state, with a copy in this process that spares decoding it for each bundle."""

import time
import uuid
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import apache_beam as beam
from apache_beam.transforms.userstate import BagStateSpec, ReadModifyWriteStateSpec

from fourier_beam.models.shard import Shard
from fourier_beam.models.spec import Spec
from fourier_beam.models.storage.checkpoint import Checkpoint, live_segments, restore
from fourier_beam.models.stream.segments import Segment
from fourier_beam.operators.chunks import pack, unpack
from fourier_beam.operators.health import Health


class _Deferred:
    """Bytes made when the runner commits the bundle: once, however often state is written."""

    def __init__(self, make: Callable[[], bytes]) -> None:
        self._make = make

    @cached_property
    def data(self) -> bytes:
        return self._make()


class _DeferredCoder(beam.coders.Coder):
    def encode(self, value: _Deferred) -> bytes:
        return value.data

    def decode(self, data: bytes) -> _Deferred:
        return _Deferred(lambda: data)


VERSION = ReadModifyWriteStateSpec("version", beam.coders.BytesCoder())
MODEL = ReadModifyWriteStateSpec("model", _DeferredCoder())
SEGMENTS = BagStateSpec("segments", _DeferredCoder())


@dataclass
class Resident:
    shard: Shard
    version: bytes = b""
    stored: dict[str, int] = field(default_factory=dict)  # Bytes of each segment in the bag.
    checkpointed_at: float = field(default_factory=time.monotonic)
    health: Health = field(default_factory=Health)


# Some runners make a new DoFn for every bundle, so this cannot live on one.
_residents: dict[tuple[str, int], Resident] = {}


class ShardState:
    """Every change gets a new random version. A retried bundle reads the old one, finds that the
    copy in this process does not match it, and starts again from what was committed.
    """

    def __init__(self, owner: str, number: int, version: Any, model: Any, segments: Any) -> None:
        self._key, self._version, self._model, self._segments = (
            (owner, number),
            version,
            model,
            segments,
        )

    def take(self, spec: Spec, first: Callable[[], Shard]) -> Resident:
        """The shard, out of the cache until put back: a failure leaves no half-changed copy."""
        resident, version = _residents.pop(self._key, None), self._version.read()
        if not version:
            return Resident(first())
        if resident and resident.version == version:
            return resident
        pairs = (unpack(entry.data) for entry in self._segments.read())
        stored = {name.decode(): data for name, data in pairs}
        header, tensors = unpack(self._model.read().data)
        shard = restore(header, tensors, stored.__getitem__, spec)
        return Resident(shard, version, {name: len(data) for name, data in stored.items()})

    def put(self, resident: Resident) -> None:
        shard = resident.shard
        live = {segment.name: segment for segment in live_segments(shard)}
        # A bag only grows, so it is written afresh once most of it is segments that are used up.
        dead = sum(size for name, size in resident.stored.items() if name not in live)
        if 2 * dead > sum(resident.stored.values()):
            self._segments.clear()
            resident.stored.clear()
        for name in live.keys() - resident.stored.keys():
            self._segments.add(_deferred_segment(live[name]))
            resident.stored[name] = live[name].size

        def encode() -> bytes:
            checkpoint = Checkpoint.of(shard)
            return pack([checkpoint.header, checkpoint.tensors])

        resident.version = uuid.uuid4().bytes
        self._model.write(_Deferred(encode))
        self._version.write(resident.version)
        if not shard.progress.finished:
            _residents[self._key] = resident


def _deferred_segment(segment: Segment) -> _Deferred:
    return _Deferred(lambda: pack([segment.name.encode(), segment.to_bytes()]))
