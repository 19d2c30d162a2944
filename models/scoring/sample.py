"""A few events, from which a report draws the learned shape."""

import numpy as np
import pyarrow as pa

from fourier_beam.models.parsing.hashing import combine
from fourier_beam.models.stream import tables
from fourier_beam.models.stream.segments import Queue
from fourier_beam.models.stream.tables import column, with_column

SIZE = 128


class Sample(Queue):
    """The events with the lowest hashes, which are the same in whatever order they come."""

    def __init__(self) -> None:
        super().__init__("draw")

    def offer(self, events: pa.Table) -> None:
        draws = combine(column(events, "content"), column(events, "time"))
        events, kept = with_column(events, "draw", draws), self.tables()
        if len(self) == SIZE:
            events = events.filter(draws < column(kept[0], "draw")[-1])
        if events.num_rows:
            events = tables.concat([*kept, events])
            self.entries = []
            self.add(events.take(np.argsort(column(events, "draw"), kind="stable")[:SIZE]))
