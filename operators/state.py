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
    stored: set[Segment] = field(default_factory=set)  # Those in use that are in the bag.
    dead: int = 0  # The bytes of the others in there.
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
        live = set(live_segments(shard))
        names = {segment.name for segment in live}
        dead = sum(len(data) for name, data in stored.items() if name not in names)
        return Resident(shard, version, live, dead)

    def put(self, resident: Resident) -> None:
        shard = resident.shard
        live = set(live_segments(shard))
        # A bag only grows, so it is written afresh once most of it is segments that are used up.
        resident.dead += sum(segment.size for segment in resident.stored - live)
        if resident.dead > sum(segment.size for segment in resident.stored & live):
            self._segments.clear()
            resident.stored, resident.dead = set(), 0
        for segment in live - resident.stored:
            self._segments.add(_deferred_segment(segment))
        resident.stored = live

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
