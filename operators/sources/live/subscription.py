"""What a broker must give a live job."""

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np

from fourier_beam.operators.events.messages import Message

# How much is parsed at once.
MOST_MESSAGES = 5000
MOST_PULLS = 8
PULL_BYTES = 8 << 20


@dataclass(eq=False)
class Lease:
    """The job's hold on the messages of one pull."""

    done: bool = False  # Set once its messages are safe.
    until: float = math.inf  # Past this its messages are handed back.


class Places(NamedTuple):
    """Where a pull's messages lie, in a broker that has partitions. Those go by name."""

    partitions: list[str]  # Of each message,
    offsets: np.ndarray  # and its offset there.
    positions: dict[str, int]  # The offsets that come next.
    ends: dict[str, int] | None  # Those that were past the last message, if it has just asked.


class Pull(NamedTuple):
    """A short or empty one says nothing of what the broker still has."""

    messages: list[Message]
    lease: Lease
    now: int  # Real time.
    listened: float  # Seconds, so far, in which the broker was asked and answered.
    hidden_until: float  # Until then, on that clock, messages may be leased to no one living.
    places: Places | None = None  # From a broker that has offsets.

    @property
    def size(self) -> int:
        """The bytes of its messages."""
        return sum(len(message.data) for message in self.messages)


def are_enough(pulls: Collection[Pull]) -> bool:
    """Whether these pulls should be parsed now, with no more added to them."""
    return len(pulls) >= MOST_PULLS or sum(pull.size for pull in pulls) >= PULL_BYTES


class Subscription(Protocol):
    """Made from its name, whether a job that died may still hold leases on its messages, and the
    path of any file of the client's properties.

    Making one raises UsageError if a job could not work with it, and takes no message.
    """

    name: str

    @property
    def settled(self) -> bool:
        """Whether no lease is left, of this job or of one that died."""

    def seek(self, offsets: Mapping[str, int]) -> None:
        """Before the first pull: start at a checkpoint's offsets, if the broker has any."""

    def pause(self, partitions: Collection[str]) -> None:
        """From any thread: read only the other partitions, until the next call."""

    def pull(self) -> Pull | None:
        """What has come, after a moment at most. None while the broker does not answer.

        A lease is kept until it is marked `done`.
        """

    def close(self) -> None:
        """Acknowledge what is done, and hand the rest back."""
