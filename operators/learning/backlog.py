"""How far time may go in a replay, where Dataflow's watermark cannot be trusted.

That watermark jumps to near the present whenever the subscription is idle, and never goes back. So
while most events are far older than their messages, time also waits for the events themselves.
"""

from dataclasses import dataclass

import numpy as np

from fourier_beam.models.cycles.clock import AFTER_ALL
from fourier_beam.models.cycles.durations import HOUR

ROUND_SECONDS = 30.0


@dataclass
class BacklogLimit:
    """Time goes no further than `limit`: the oldest row of the last round that had any."""

    limit: int = AFTER_ALL
    # Of this round.
    oldest: int = AFTER_ALL
    replayed: int = 0
    fresh: int = 0

    @property
    def has_news(self) -> bool:
        return bool(self.replayed or self.fresh)

    def hear(self, times: np.ndarray, published: int, watermark: int) -> None:
        """Note the times of some rows. A replay that begins holds time at the shard's watermark."""
        is_old = times < published - HOUR
        if self.limit == AFTER_ALL and is_old.mean() > 0.5:
            self.limit = watermark
        if self.limit < AFTER_ALL:
            self.oldest = min(self.oldest, int(times.min()))
            self.replayed += int(is_old.sum())
            self.fresh += int((~is_old).sum())

    def end_round(self, lateness: int) -> None:
        if self.replayed > self.fresh:
            self.limit = max(self.limit, self.oldest - lateness)
        elif self.has_news:
            self.limit = AFTER_ALL
        self.oldest = AFTER_ALL
        self.replayed = self.fresh = 0
