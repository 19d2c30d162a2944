"""How far time may go in a backlog of old events, where Dataflow's watermark cannot be trusted.

That watermark jumps to near the present whenever the subscription is idle, and never goes back. So
while most events are far older than their messages, time also waits for the events themselves.
"""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from fourier_beam.models.cycles.clock import AFTER_ALL
from fourier_beam.models.cycles.durations import HOUR

ROUND_SECONDS = 30.0  # Of real time. The limit moves once in each round.
_OLD_AGE = HOUR  # A row is old if its time is this long before its message was published.


@dataclass
class BacklogLimit:
    """Keeps time from passing the oldest row of the last round that had any rows."""

    limit: int = AFTER_ALL  # AFTER_ALL while there is no backlog.
    # The rest is about the round that is under way.
    oldest_time: int = AFTER_ALL
    old_rows: int = 0
    fresh_rows: int = 0

    @property
    def has_news(self) -> bool:
        """Whether this round has had rows, so that its end may move the limit."""
        return self.old_rows > 0 or self.fresh_rows > 0

    def hear(self, times: np.ndarray, published: int, watermark: int) -> None:
        """Note the times of some rows. A new backlog stops time at the shard's `watermark`."""
        is_old = times < published - _OLD_AGE
        if self.limit == AFTER_ALL and is_old.mean() > 0.5:
            self.limit = watermark
        if self.limit < AFTER_ALL:
            self.oldest_time = min(self.oldest_time, int(times.min()))
            self.old_rows += int(is_old.sum())
            self.fresh_rows += int((~is_old).sum())

    def end_round(self, lateness: int) -> None:
        """Move the limit on if most rows were old, and lift it if they were not."""
        if self.old_rows > self.fresh_rows:
            self.limit = max(self.limit, self.oldest_time - lateness)
        elif self.has_news:
            self.limit = AFTER_ALL
        self.oldest_time = AFTER_ALL
        self.old_rows = 0
        self.fresh_rows = 0

    def to_dict(self) -> dict[str, int]:
        return {key: getattr(self, field) for key, field in _FIELDS_BY_KEY.items()}

    @classmethod
    def of(cls, stored: Mapping[str, int]) -> "BacklogLimit":
        return cls(**{_FIELDS_BY_KEY[key]: value for key, value in stored.items()})


# The keys under which Beam's state has the fields.
_FIELDS_BY_KEY = {
    "limit": "limit",
    "oldest": "oldest_time",
    "replayed": "old_rows",
    "fresh": "fresh_rows",
}
