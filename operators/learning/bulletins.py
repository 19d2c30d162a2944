"""What one of our readers tells every shard of a pipeline about its own progress."""

from dataclasses import dataclass, field

from fourier_beam.models.cycles.clock import BEFORE_ALL

MILLISECOND = 1000
# Runners keep timestamps to the millisecond, and some fire a timer when the watermark only equals
# it. So an element has surely come once the watermark is two milliseconds past its timestamp.
MARGIN = 2 * MILLISECOND


@dataclass(frozen=True)
class Bulletin:
    """How far a reader has come in time, and what it has delivered so far.

    A bulletin goes round the user's own transforms, so it may overtake the events that it speaks
    of. A delivery is some messages that were read together. The names of the fields are stored in
    Beam's state and queues.
    """

    reader: str  # The name of the reader's subscription.
    life: str  # New whenever the subscription is opened. Deliveries are numbered within a life.
    time: int  # Micro-batches that start before it are complete.
    watermark: int  # What the reader gives the runner next. It lies in the micro-batch of `time`.
    delivery: int = 0  # The number of the newest delivery.
    # No element of the deliveries so far has a later timestamp. BEFORE_ALL if the bulletin cannot
    # overtake them.
    newest_timestamp: int = BEFORE_ALL
    # By partition, the first offset after those deliveries.
    offsets: dict[str, int] = field(default_factory=dict)
    # The messages of those deliveries that the broker reserves for the job. Zero if the chunks
    # carry their messages, and so count them.
    leased: int = 0
    settled: int = BEFORE_ALL  # Events from before this time are acknowledged.
    published: int | None = None  # When the oldest message since the last bulletin was published.
    is_idle: bool = False
    is_last: bool = False  # Whether the job stops after it.
