"""The small part of a shard's Beam state, which is written with every change."""

import json
from dataclasses import dataclass, field
from typing import Any

# The fields that Beam's state has under other names.
_STORED_NAMES = {"fragment_bag": "segment_bag"}
_FIELD_NAMES = {stored: name for name, stored in _STORED_NAMES.items()}


@dataclass
class Notes:
    version: str = ""  # Random, and new with every change.
    # The number of the checkpoint that the shard began from, or zero if it began afresh. None
    # until it has begun.
    base: int | None = None
    has_copy: bool = False  # Until it has, the journal starts from that checkpoint.
    turn: int = 0  # Which of the two bags has the copy and its journal.
    fragment_bag: int = 0  # Which of the two bags of fragments takes new ones.
    entries: int = 0  # Ever written to the journal.
    room: int = 0  # The bytes of journal after which the next copy is begun.
    progress: dict[str, int] = field(default_factory=dict)  # What a replay cannot tell.
    due: dict[str, float] = field(default_factory=dict)  # By task, its real time.
    time: dict[str, Any] = field(default_factory=dict)  # The Timekeeper's.
    coverage: dict[str, Any] = field(default_factory=dict)
    id_type: str | None = None  # For an output folder, where the settings name none.

    def to_bytes(self) -> bytes:
        stored = {_STORED_NAMES.get(name, name): value for name, value in vars(self).items()}
        return json.dumps(stored).encode()

    @classmethod
    def of(cls, data: bytes | None) -> "Notes":
        if not data:
            return cls()
        if len(data) == 16:  # Formats 1 and 2 had only a random version, and no journal.
            return cls(base=0, has_copy=True)
        fields = {_FIELD_NAMES.get(name, name): value for name, value in json.loads(data).items()}
        if "base" not in fields:
            fields = _migrated(fields)
        return cls(**fields)


def _migrated(fields: dict[str, Any]) -> dict[str, Any]:
    """From the first release of format 3, which made no checkpoint until it had a copy."""
    unconfirmed, confirmed_at = fields.pop("unconfirmed")
    time = {
        "replay": fields.pop("replay"),
        "unconfirmed": unconfirmed,
        "confirmed_at": confirmed_at,
    }
    # Each reader's first bulletin tells these anew.
    fields.pop("reached", None)
    fields.pop("awaited", None)
    base = 0 if fields["has_copy"] else fields["progress"]["checkpoints"]
    return fields | {"base": base, "time": time}
