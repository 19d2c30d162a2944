"""Which of a reader's deliveries a shard has had, and which of those its checkpoints cover.

The user's own transforms lie between the reader and the shard, and may drop, add or reorder events.
So the shard cannot count them. It goes by the watermark: a bulletin names the newest timestamp of
the deliveries so far, and once the watermark has passed that, all that is left of them has come.
"""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from fourier_beam.models.cycles.clock import AFTER_ALL, BEFORE_ALL
from fourier_beam.operators.checkpoints.covered import Deliveries
from fourier_beam.operators.learning.bulletins import MARGIN, Bulletin
from fourier_beam.operators.learning.chunks import Received

# Of each reader. A bulletin also speaks for those before it, so any but the newest can be dropped.
_MOST_AWAITED = 8


class _Receipt(NamedTuple):
    """Fields of a reader's newest bulletin whose deliveries have all come. Stored as a list."""

    life: str = ""
    delivery: int = 0
    leased: int = 0
    settled: int = BEFORE_ALL


@dataclass
class Coverage:
    """Follows each delivery from awaited to received to checkpointed, and so to safe."""

    awaited: list[Bulletin] = field(default_factory=list)  # Their deliveries may be on the way.
    received: dict[str, _Receipt] = field(default_factory=dict)  # By reader.
    checkpointed: Deliveries = field(default_factory=dict)  # What the newest checkpoint covers.

    def hear(self, bulletin: Bulletin) -> None:
        """Await a bulletin's deliveries, unless a later bulletin has overtaken it."""
        same_life = [awaited for awaited in self.awaited if awaited.life == bulletin.life]
        newest_awaited = max((awaited.delivery for awaited in same_life), default=0)
        if bulletin.delivery <= max(newest_awaited, self._last_receipt(bulletin).delivery):
            return
        # A reader takes a timestamp back if its event proves to be a stray.
        still_true = [
            awaited
            for awaited in same_life
            if awaited.newest_timestamp <= bulletin.newest_timestamp
        ]
        # Bulletins of this reader's earlier lives are dropped. Their deliveries were never
        # acknowledged, and come again in this life.
        other_readers = [awaited for awaited in self.awaited if awaited.reader != bulletin.reader]
        self.awaited = [*other_readers, *still_true[: _MOST_AWAITED - 1], bulletin]

    @property
    def needed_watermark(self) -> int | None:
        """The next watermark at which more deliveries will have come."""
        return min((bulletin.newest_timestamp + MARGIN for bulletin in self.awaited), default=None)

    def receive(self, watermark: int, readers: tuple[str, ...]) -> Received | None:
        """A chunk for the driver, if more deliveries have come by this watermark of the runner."""
        fulfilled = [bulletin for bulletin in self.awaited if _has_come(bulletin, watermark)]
        if not fulfilled:
            return None
        self.awaited = [bulletin for bulletin in self.awaited if not _has_come(bulletin, watermark)]
        offsets: dict[str, int] = {}
        newly_leased = 0
        for bulletin in fulfilled:
            offsets |= bulletin.offsets
            newly_leased += bulletin.leased - self._last_receipt(bulletin).leased
            self.received[bulletin.reader] = _Receipt(
                life=bulletin.life,
                delivery=bulletin.delivery,
                leased=bulletin.leased,
                settled=bulletin.settled,
            )
        receipts = [self.received.get(reader, _Receipt()) for reader in readers]
        settled = min((receipt.settled for receipt in receipts), default=AFTER_ALL)
        return Received(offsets=offsets, leased=newly_leased, settled=settled)

    def checkpoint(self) -> Deliveries:
        """Note a checkpoint. Returns the deliveries that are safe once it is written.

        They are those that the checkpoint before it covers too, since the newest may be damaged.
        """
        safe = self.checkpointed
        self.checkpointed = {receipt.life: receipt.delivery for receipt in self.received.values()}
        return safe

    def to_dict(self) -> dict[str, Any]:
        awaited = [dataclasses.asdict(bulletin) for bulletin in self.awaited]
        return {"awaited": awaited, "received": self.received, "checkpointed": self.checkpointed}

    @classmethod
    def of(cls, stored: Mapping[str, Any]) -> "Coverage":
        received = stored.get("received", {})
        return cls(
            awaited=[Bulletin(**fields) for fields in stored.get("awaited", [])],
            received={reader: _Receipt(*fields) for reader, fields in received.items()},
            checkpointed=stored.get("checkpointed", {}),
        )

    def _last_receipt(self, bulletin: Bulletin) -> _Receipt:
        """What has been received from the bulletin's reader in the bulletin's life."""
        receipt = self.received.get(bulletin.reader, _Receipt())
        return receipt if receipt.life == bulletin.life else _Receipt()


def _has_come(bulletin: Bulletin, watermark: int) -> bool:
    """Whether all the deliveries that a bulletin speaks of have reached the shard."""
    cannot_overtake = bulletin.newest_timestamp == BEFORE_ALL
    return cannot_overtake or bulletin.newest_timestamp + MARGIN <= watermark
