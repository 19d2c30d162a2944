"""A few events, from which a report draws the learned shape and the importance of features."""

import numpy as np

from fourier_beam.models.features.hashing import combine
from fourier_beam.operators.events.rows import Events
from fourier_beam.operators.queues.fragments import Queue

SIZE = 128


class Sample(Queue[Events]):
    """The SIZE events with the lowest hashes, which are the same in whatever order events come.

    They are in one fragment, sorted by that hash, which is their field `draw`.
    """

    def __init__(self) -> None:
        super().__init__(Events, "draw")

    def offer(self, events: Events) -> None:
        candidates = events.replace(draw=combine(events.content, events.time))
        kept = self.parts()
        if len(self) == SIZE:
            highest_draw = kept[0].draw[-1]
            candidates = candidates[candidates.draw < highest_draw]
        if len(candidates):
            candidates = Events.concat([*kept, candidates])
            lowest = np.argsort(candidates.draw, kind="stable")[:SIZE]
            self.entries = []
            self.add(candidates[lowest])
