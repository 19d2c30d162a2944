"""Pulling from subscriptions while the driver learns."""

import queue
import threading
import time
from collections import deque
from collections.abc import Sequence
from contextlib import suppress

from fourier_beam.operators.events.messages import Message
from fourier_beam.operators.sources import stopping
from fourier_beam.operators.sources.live.subscription import (
    MOST_PULLS,
    Pull,
    Subscription,
    are_enough,
)

_FIRST_PULL_SECONDS = 0.1
_STOP_SECONDS = 2.0


class Listener:
    """Pulls in threads, from the first `peek` or `take` on: from the subscription of events, and
    from any of labels.
    """

    def __init__(self, subscriptions: Sequence[Subscription]) -> None:
        self.subscriptions = subscriptions
        self.error: Exception | None = None  # Ends the job, once what has come is committed.
        self._pulls: queue.Queue[tuple[int, Pull]] = queue.Queue(MOST_PULLS)
        self._seen: deque[tuple[int, Pull]] = deque()  # By `peek`, and not yet taken.
        self._listened = [0.0] * len(subscriptions)
        self._closed = False
        self._stopped_at = 0.0
        self._threads = [
            threading.Thread(target=self._listen, args=(index,), daemon=True)
            for index in range(len(subscriptions))
        ]

    @property
    def ending(self) -> bool:
        return self._closed or bool(self.error) or stopping.requested.is_set()

    @property
    def ended(self) -> bool:
        """Whether nothing more will come. A pull that still waits is given up."""
        if not self.ending:
            return False
        self._stopped_at = self._stopped_at or time.monotonic()
        patience = time.monotonic() - self._stopped_at < _STOP_SECONDS
        return not (patience and self._pulling()) and self._pulls.empty() and not self._seen

    @property
    def listened(self) -> float:
        """For how many seconds every subscription has answered, by the pulls peeked at so far."""
        return min(self._listened)

    def _pulling(self) -> bool:
        return any(thread.is_alive() for thread in self._threads)

    def _listen(self, index: int) -> None:
        try:
            while not self.ending:
                if pull := self.subscriptions[index].pull():
                    self._pulls.put((index, pull))
        except Exception as error:
            self.error = error

    def take(self) -> list[tuple[int, Pull]]:
        """What has come, by the index of its subscription. Waits a moment for the first."""
        taken: list[tuple[int, Pull]] = []
        while self._seen and not _are_enough(taken):
            taken.append(self._seen.popleft())
        return self._fill(taken)

    def peek(self) -> list[list[Message]]:
        """Each subscription's messages since the last call. `take` will give them again."""
        messages: list[list[Message]] = [[] for _ in self.subscriptions]
        for index, pull in self._fill([]):
            self._listened[index] = pull.listened
            if pull.messages:
                self._seen.append((index, pull))
                messages[index] += pull.messages
        return messages

    def _fill(self, taken: list[tuple[int, Pull]]) -> list[tuple[int, Pull]]:
        """Add new pulls to these, until there are enough or no more have come."""
        for thread in self._threads:
            if thread.ident is None:
                thread.start()
        with suppress(queue.Empty):
            while not _are_enough(taken):
                taken.append(self._pulls.get(block=not taken, timeout=_FIRST_PULL_SECONDS))
        return taken

    def close(self) -> bool:
        """Returns whether every message is either acknowledged or free to be delivered."""
        self._closed = True
        pulling = self._pulling()
        for subscription in self.subscriptions:
            subscription.close()
        return not pulling and all(subscription.settled for subscription in self.subscriptions)


def _are_enough(taken: list[tuple[int, Pull]]) -> bool:
    return are_enough([pull for _, pull in taken])
