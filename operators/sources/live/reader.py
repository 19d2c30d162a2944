"""Reading a subscription in turns for a pipeline, and saying how far that has come."""

import math
import time
import uuid
from collections.abc import Iterator

from fourier_beam.models.cycles.clock import BEFORE_ALL, Clock
from fourier_beam.models.cycles.durations import SECOND
from fourier_beam.models.errors import log
from fourier_beam.operators.learning.bulletins import MARGIN, Bulletin
from fourier_beam.operators.learning.chunks import Arrivals
from fourier_beam.operators.sources.live.ledger import Ledger
from fourier_beam.operators.sources.live.subscription import (
    MOST_MESSAGES,
    PULL_BYTES,
    Pull,
    Subscription,
    are_enough,
)
from fourier_beam.operators.sources.live.watermark import EventTime

# Between two bulletins, unless a micro-batch has ended. Each makes work for every shard.
_BULLETIN_SECONDS = 0.5
_CREEP_PAUSE_SECONDS = 1.0  # For each second that the watermark has crept already.
_LONGEST_CREEP_PAUSE_SECONDS = 60.0
_STUCK_SECONDS = 600.0


class Reader:
    """One life of a subscription in a pipeline. `event_time` follows it by the rules of time.

    Parse each list of pulls of a `turn`, and have the reader `hear` the result. At the end of the
    turn, send any `bulletin` to every shard, and then give the runner its watermark.
    """

    def __init__(self, subscription: Subscription, event_time: EventTime, clock: Clock) -> None:
        self.subscription = subscription
        self.event_time = event_time
        self.life = uuid.uuid4().hex
        self.ledger = Ledger()
        self._clock = clock
        self._newest_timestamp = BEFORE_ALL
        self._leased = 0
        self._published: int | None = None
        self._last: Bulletin | None = None
        self._last_at = 0.0
        self._moved_at = 0.0  # When the watermark last did.
        self._warned_at = -math.inf

    def turn(self, seconds: float) -> Iterator[list[Pull]]:
        """What has come. A backlog is read on for so many seconds."""
        stop = time.monotonic() + seconds
        is_behind = False
        while pulls := self._some_pulls():
            yield pulls
            is_behind = is_behind or _is_large(pulls[0])
            has_messages = any(pull.messages for pull in pulls)
            if not (is_behind and has_messages) or time.monotonic() >= stop:
                return

    def hear(self, pulls: list[Pull], chunk: Arrivals) -> Arrivals:
        """Returns the chunk with any strays and offsets."""
        time_before = self.event_time.time
        chunk = self.event_time.hear(pulls, chunk)
        self.subscription.pause(self.event_time.ahead)
        if chunk.messages:
            self.ledger.add([pull.lease for pull in pulls], time_before)
            if self._published is None:
                self._published = int(chunk.messages.published.min())
        return chunk

    def note_unordered(self, timestamp: int, leased: int = 0) -> None:
        """Elements up to this timestamp have gone by a way that a bulletin may overtake.

        `leased` counts their messages that the broker holds, if the shards cannot see those.
        """
        self._newest_timestamp = max(self._newest_timestamp, timestamp)
        self._leased += leased

    def bulletin(self, watermark: int, at_least_every: float = float("inf")) -> Bulletin | None:
        """None if there is no news worth sending. `watermark` is the one that the runner has."""
        event_time = self.event_time
        # An event may since have proved to be a stray, which the watermark would never reach.
        self._newest_timestamp = min(self._newest_timestamp, max(event_time.newest, watermark))
        self._warn_if_stuck()
        bulletin = Bulletin(
            reader=self.subscription.name,
            life=self.life,
            time=event_time.time,
            watermark=self._next_watermark(watermark),
            delivery=self.ledger.count,
            newest_timestamp=self._newest_timestamp,
            offsets=event_time.offsets if self._newest_timestamp > BEFORE_ALL else {},
            leased=self._leased,
            settled=self.ledger.settled(event_time.time),
            published=self._published,
            is_idle=event_time.idle,
        )
        silence = time.monotonic() - self._last_at
        if silence < at_least_every and not self._is_news(bulletin, silence):
            return None
        if bulletin.watermark > watermark:
            self._moved_at = time.monotonic()
        self._last = bulletin
        self._last_at = time.monotonic()
        self._published = None
        return bulletin

    def _warn_if_stuck(self) -> None:
        waited = self.ledger.longest_wait
        if waited > _STUCK_SECONDS and time.monotonic() - self._warned_at > _STUCK_SECONDS:
            self._warned_at = time.monotonic()
            log.warning(
                "messages of %s have waited %d minutes to be acknowledged. That needs time to pass "
                "their events, in any labels too, and then two checkpoints in the folder",
                self.subscription.name,
                waited // 60,
            )

    def _is_news(self, bulletin: Bulletin, silence: float) -> bool:
        last = self._last
        if last is None or bulletin.time > last.time or bulletin.is_idle != last.is_idle:
            return True
        is_awaited = last.watermark < last.newest_timestamp + MARGIN
        helps = is_awaited and bulletin.watermark > last.watermark
        return silence >= _BULLETIN_SECONDS and (helps or bulletin.delivery > last.delivery)

    def _next_watermark(self, watermark: int) -> int:
        """A whole second, since Flink drops the rest. It stays in the open micro-batch.

        Elements are given no earlier timestamp, so were it to leave that, a shard could close the
        micro-batch while some of its events are on their way.
        """
        exact = self.event_time.exact_time
        # The next second, so that the windows that end at `exact` close downstream.
        following = max(watermark, _whole_second(exact) + SECOND)
        # Late events have the watermark as their timestamp. Shards can tell that those have come
        # only if it creeps on.
        needs_a_second = following < self._newest_timestamp + MARGIN <= following + SECOND
        if needs_a_second and self._may_creep(following):
            following += SECOND
        _, batch_end = self._clock.bounds(max(exact, watermark))
        return max(watermark, min(following, _whole_second(batch_end - 1)))

    def _may_creep(self, watermark: int) -> bool:
        """It does so ever more seldom, since a micro-batch has few seconds."""
        seconds_crept = (watermark - _whole_second(self.event_time.exact_time)) // SECOND - 1
        pause = min(seconds_crept * _CREEP_PAUSE_SECONDS, _LONGEST_CREEP_PAUSE_SECONDS)
        return time.monotonic() - self._moved_at >= pause

    def _some_pulls(self) -> list[Pull]:
        """Those of one delivery. Each pull waits a moment, so a small one is the last."""
        pulls: list[Pull] = []
        while pull := self.subscription.pull():
            pulls.append(pull)
            if are_enough(pulls) or not _is_large(pull):
                break
        return pulls


def _whole_second(micros: int) -> int:
    return micros // SECOND * SECOND


def _is_large(pull: Pull) -> bool:
    """Whether more is likely to wait behind it."""
    return len(pull.messages) >= MOST_MESSAGES // 5 or pull.size >= PULL_BYTES // 8
