"""A few events, from which a report draws the learned shape."""

import numpy as np

from fourier_beam.models.features.hashing import combine
from fourier_beam.operators.events.rows import Events
from fourier_beam.operators.queues.fragments import Queue

SIZE = 128


class Sample(Queue[Events]):
    """The events with the lowest hashes, which are the same in whatever order they come."""

    def __init__(self) -> None:
        super().__init__(Events, "draw")

    def offer(self, events: Events) -> None:
        events, kept = events.replace(draw=combine(events.content, events.time)), self.parts()
        if len(self) == SIZE:
            events = events[events.draw < kept[0].draw[-1]]
        if len(events):
            events, self.entries = Events.concat([*kept, events]), []
            self.add(events[np.argsort(events.draw, kind="stable")[:SIZE]])
