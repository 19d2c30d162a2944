"""When to checkpoint while a job runs. A backfill only sets the number of cycles beforehand."""

import time
from typing import NamedTuple

import numpy as np

from fourier_beam.models.cycles.clock import BEFORE_ALL
from fourier_beam.models.cycles.durations import SECOND
from fourier_beam.operators.learning.chunks import Advance, Arrivals, Chunk, Received
from fourier_beam.operators.spec import Limits

# Writing this much of a checkpoint takes about a tenth of the time that an event takes to learn.
BYTES_PER_EVENT = 100
SMALL_BYTES = 1 << 20  # A model of this size is always cheap enough to write.

# Many unacknowledged messages bring a checkpoint forward. A larger model takes longer to write, so
# it waits for one message for each so many of its bytes, within these bounds.
_MODEL_BYTES_A_MESSAGE = 500
_FEWEST_UNACKNOWLEDGED = 8_000
_MOST_UNACKNOWLEDGED = 100_000
_MOST_UNACKNOWLEDGED_BYTES = 256 << 20
# A topic that falls idle is checkpointed at once so many times, and then once an interval.
_IDLE_CHECKPOINTS = 12
_SOONEST_SECONDS = 2.0
# A message is safe once so many checkpoints cover it, since the newest may be damaged.
_CHECKPOINTS_TO_BE_SAFE = 2


class Position(NamedTuple):
    """Where a driver's shards stand, before or after a chunk."""

    watermark: int
    events: int  # Predicted so far.
    model_bytes: int


class CheckpointPolicy:
    """Asks for a checkpoint every so many `cycles` and, if `timed`, every --checkpoint-interval.

    With `sparing`, a large model passes over cycles until it has learned enough to repay the write.
    With `at_once`, the first chunk is checkpointed whatever it holds.

    The driver asks `is_due` after each chunk, and calls `note_checkpoint` when it makes one.
    """

    checkpoints_at_stop = 1
    is_paused = False  # While its owner has this set, no checkpoint is due.

    def __init__(
        self,
        limits: Limits,
        cycles: int | None = None,
        timed: bool = True,
        sparing: bool = False,
        at_once: bool = False,
    ) -> None:
        self._interval_seconds = limits.micros("checkpoint_interval") / SECOND if timed else np.inf
        self._clock = limits.clock
        self._cycles = limits.checkpoint_cycles or cycles
        self._is_sparing = sparing and not limits.checkpoint_cycles
        self._is_due_at_once = at_once
        self._began_at = time.monotonic()
        self._checkpointed_at = self._began_at
        self._events_since_checkpoint = 0

    @property
    def age(self) -> float:
        """Seconds since the last checkpoint."""
        return time.monotonic() - self._checkpointed_at

    @property
    def is_owed(self) -> bool:
        """Whether a checkpoint will fall due even if nothing more comes."""
        return self._is_due_at_once

    def is_due(self, chunk: Chunk, before: Position, now: Position) -> bool:
        """Note a chunk that has been taken, and say whether to checkpoint after it."""
        self._events_since_checkpoint += now.events - before.events
        if self.is_paused:
            return False
        if self._is_due_at_once or self.age >= self._interval_seconds:
            return True
        repaid_bytes = SMALL_BYTES + BYTES_PER_EVENT * self._events_since_checkpoint
        if self._is_sparing and now.model_bytes > repaid_bytes:
            return False
        return self._ends_cycles(before, now)

    def note_checkpoint(self) -> int:
        """Returns the checkpoint's `Report.safe`."""
        self._checkpointed_at = time.monotonic()
        self._events_since_checkpoint = 0
        self._is_due_at_once = False
        return 0

    def _ends_cycles(self, before: Position, now: Position) -> bool:
        """Whether the watermark has just crossed a multiple of the number of cycles."""
        if not self._cycles or before.watermark in (now.watermark, BEFORE_ALL):
            return False
        cycle_before, cycle_now = self._clock.cycle(np.array([before.watermark, now.watermark]))
        return bool(cycle_now // self._cycles > cycle_before // self._cycles)


class AcknowledgingPolicy(CheckpointPolicy):
    """For a broker whose messages only our checkpoints make safe.

    A message may be acknowledged once two checkpoints cover it. Until then it costs the broker and
    the job memory, so many such messages bring those two checkpoints forward. So does silence.
    """

    checkpoints_at_stop = _CHECKPOINTS_TO_BE_SAFE

    def __init__(self, limits: Limits, at_once: bool = False) -> None:
        super().__init__(limits)
        self._checkpoints_owed = _CHECKPOINTS_TO_BE_SAFE if at_once else 0
        self._is_hurried = at_once  # Whether the next one that is owed is due at once.
        self._is_idle = False
        # A checkpoint of an idle topic uses up one of these, and each interval earns one back.
        self._idle_allowance = float(_IDLE_CHECKPOINTS)
        self._message_limit = _FEWEST_UNACKNOWLEDGED
        self._messages_since_checkpoint = 0
        self._bytes_since_checkpoint = 0
        self._arrivals_taken = 0  # The chunks that came with messages.
        self._arrivals_checkpointed = 0

    @property
    def is_owed(self) -> bool:
        return self._checkpoints_owed > 0

    def is_due(self, chunk: Chunk, before: Position, now: Position) -> bool:
        if isinstance(chunk, Arrivals | Received):
            self._note_messages(chunk, now.model_bytes)
        if now.watermark > before.watermark:
            self._checkpoints_owed = max(self._checkpoints_owed, 1)
        self._is_idle = isinstance(chunk, Advance) and chunk.idle
        if self.is_paused:
            return False
        if self.is_owed and (self._is_pressing() or self.age >= self._wait_seconds()):
            return True
        return self._ends_cycles(before, now)

    def note_checkpoint(self) -> int:
        if self._is_idle:
            self._idle_allowance = max(self._idle_allowance - 1, 0)
        earned = self.age / max(self._interval_seconds, _SOONEST_SECONDS)
        self._idle_allowance = min(self._idle_allowance + earned, _IDLE_CHECKPOINTS)

        # If too many messages brought this checkpoint on, they need their second one at once.
        self._is_hurried = self._has_too_many_messages()
        self._checkpoints_owed = max(self._checkpoints_owed - 1, 0)
        self._messages_since_checkpoint = 0
        self._bytes_since_checkpoint = 0

        covered_twice = self._arrivals_checkpointed
        self._arrivals_checkpointed = self._arrivals_taken
        super().note_checkpoint()
        return covered_twice

    def _note_messages(self, chunk: Arrivals | Received, model_bytes: int) -> None:
        self._checkpoints_owed = _CHECKPOINTS_TO_BE_SAFE
        by_size = model_bytes // _MODEL_BYTES_A_MESSAGE
        self._message_limit = min(max(by_size, _FEWEST_UNACKNOWLEDGED), _MOST_UNACKNOWLEDGED)
        if isinstance(chunk, Received):
            self._messages_since_checkpoint += chunk.leased
        elif chunk.messages is not None:
            self._arrivals_taken += 1
            if chunk.offsets is None:  # A broker with offsets reserves nothing for the job.
                self._messages_since_checkpoint += len(chunk.messages)
                self._bytes_since_checkpoint += chunk.messages.table["data"].nbytes

    def _is_pressing(self) -> bool:
        if self._is_hurried or self._has_too_many_messages():
            return True
        return self._is_idle and self._idle_allowance >= 1

    def _wait_seconds(self) -> float:
        """The first checkpoints come sooner, so that a job that keeps crashing gets somewhere."""
        uptime = self._checkpointed_at - self._began_at
        return min(self._interval_seconds, max(_SOONEST_SECONDS, uptime / 2))

    def _has_too_many_messages(self) -> bool:
        return (
            self._messages_since_checkpoint >= self._message_limit
            or self._bytes_since_checkpoint >= _MOST_UNACKNOWLEDGED_BYTES
        )
