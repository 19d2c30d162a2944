"""The coder of chunks on their way to the trainer.

Its name and module are in the graph of a running job, and its bytes in the job's queues, so an
update must keep all three.
"""

import dataclasses
import json
from typing import Any

import apache_beam as beam
import pyarrow as pa

from fourier_beam.operators.events import tables
from fourier_beam.operators.events.rows import Events, Labels, Receipts
from fourier_beam.operators.learning.bulletins import Bulletin
from fourier_beam.operators.learning.chunks import Arrivals
from fourier_beam.operators.parcels import pack, unpack

_KINDS: dict[str, Any] = {
    "events": Events,
    "labels": Labels,
    "messages": Receipts,
    "strays": Events,
    "origins": Receipts,
}
_RETIRED = {"reached"}  # Older journals have it. A bulletin has taken its place.


class ChunkCoder(beam.coders.Coder):
    """Arrow IPC. Beam's default would pickle the whole table behind a slice of it."""

    def encode(self, chunk: Arrivals) -> bytes:
        parts = _tables(chunk)
        fields = {"bulletin": dataclasses.asdict(chunk.bulletin)} if chunk.bulletin else {}
        header = json.dumps([fields, list(parts)]).encode()
        return pack([header, *map(tables.to_bytes, parts.values())])

    def decode(self, data: bytes) -> Arrivals:
        header, *bodies = unpack(data)
        fields, names = json.loads(header)
        parts: dict[str, Any] = {}
        for name, body in zip(names, bodies, strict=True):
            if name not in _RETIRED:
                table = tables.from_bytes(body)
                parts[name] = _KINDS[name](table) if name in _KINDS else table
        if "bulletin" in fields:
            parts["bulletin"] = Bulletin(**fields["bulletin"])
        return Arrivals(**parts)

    def estimate_size(self, chunk: Arrivals) -> int:
        return 200 + sum(table.nbytes for table in _tables(chunk).values())

    def to_type_hint(self) -> type:
        return Arrivals


def _tables(chunk: Arrivals) -> dict[str, pa.Table]:
    parts = {name: getattr(part, "table", part) for name, part in vars(chunk).items()}
    return {name: part for name, part in parts.items() if isinstance(part, pa.Table)}


beam.coders.registry.register_coder(Arrivals, ChunkCoder)
