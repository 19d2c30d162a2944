"""The coder of a shard in Beam's state.

Its name and module are in the graph of a running job, and an update must keep them.
"""

import apache_beam as beam

from fourier_beam.operators.parcels import Deferred


class _DeferredCoder(beam.coders.Coder):
    def encode(self, value: Deferred) -> bytes:
        return value.data

    def decode(self, data: bytes) -> Deferred:
        return Deferred(lambda: data)


STATE_CODER = _DeferredCoder()
