"""When a job in this process checkpoints, and which messages that makes safe to acknowledge."""

import threading
import time

from fourier_beam.models.durations import SECOND
from fourier_beam.models.spec import Spec
from fourier_beam.operators.chunks import Report
from fourier_beam.operators.pubsub.client import emulator
from fourier_beam.operators.pubsub.subscription import Lease, Pull

# Leases cost the broker and the job, so this many bring the checkpoints that end them forward.
# The test server walks all its leased messages every 10 ms, so it gets fewer.
MOST_MESSAGES, MOST_ON_EMULATOR, MOST_BYTES = 100_000, 8_000, 256 << 20
# A topic that falls idle brings it forward too: so many times at once, then once an interval.
_IDLE_COMMITS = 12
_SOONEST_SECONDS = 2.0


class Commits:
    """A message is safe once two checkpoints of every shard cover it: the newest may be damaged."""

    def __init__(self, spec: Spec) -> None:
        self._interval = spec.micros("checkpoint_interval") / SECOND
        self._began = self._last = time.monotonic()
        self._owed, self._messages, self._bytes = 0, 0, 0
        self._most = MOST_ON_EMULATOR if emulator() else MOST_MESSAGES
        self._spare, self._hurried = float(_IDLE_COMMITS), False
        self._leases: list[list[Lease]] = [[]]  # By the first checkpoint that covers them.
        self._written, self._lock = [0] * spec.shard_count, threading.Lock()

    def cover(self, pull: Pull) -> None:
        if pull.messages:
            with self._lock:
                self._leases[-1].append(pull.lease)
            self._owed = 2
            self._messages += len(pull.messages)
            self._bytes += sum(len(message.data) for message in pull.messages)

    def changed(self) -> None:
        self._owed = max(self._owed, 1)

    def is_due(self, idle: bool) -> bool:
        now = time.monotonic()
        # The first ones come sooner, so that a job that keeps crashing still gets somewhere.
        wait = min(self._interval, max(_SOONEST_SECONDS, (self._last - self._began) / 2))
        return bool(self._owed) and (
            now - self._last >= wait
            or self._hurried
            or self._is_full()
            or (idle and self._spare >= 1)
        )

    def _is_full(self) -> bool:
        return self._messages >= self._most or self._bytes >= MOST_BYTES

    def begin(self, idle: bool) -> None:
        """Note that the shards have been told to checkpoint."""
        now, self._hurried = time.monotonic(), self._is_full()
        earned = (now - self._last) / max(self._interval, _SOONEST_SECONDS)
        self._spare = min(max(self._spare - idle, 0) + earned, _IDLE_COMMITS)
        self._last, self._owed, self._messages, self._bytes = now, max(self._owed - 1, 0), 0, 0
        with self._lock:
            self._leases.append([])

    def written(self, report: Report) -> None:
        """Call it once a report is on the disk."""
        self._written[report.shard] += report.checkpoint is not None
        if min(self._written) >= 2:
            self._written = [count - 1 for count in self._written]
            with self._lock:
                for lease in self._leases.pop(0):
                    lease.done = True
