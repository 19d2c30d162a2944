"""The part of a shard's state that is not arrays."""

from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa

from fourier_beam.models.cycles.clock import AFTER_ALL, BEFORE_ALL
from fourier_beam.operators.events import alarms
from fourier_beam.operators.events.incidents import Reach, place


@dataclass
class Progress:
    input: int = 1  # Counts the inputs that it was given: each resume with new data is one.
    watermark: int = BEFORE_ALL  # Micro-batches of this input that start before it are complete.
    runner_watermark: int = BEFORE_ALL  # Only read, from the Beam state of earlier releases.
    newest_event: int = BEFORE_ALL  # In this input.
    newest_label: int = BEFORE_ALL
    expired: int = BEFORE_ALL  # Waits for a label that end before this micro-batch are over.
    finished: bool = False
    usable_in_input: int = 0
    rejected_in_input: int = 0
    labels_in_input: int = 0
    reports: int = 0  # The number of the last part of its output.
    checkpoints: int = 0
    # The same in every shard's files of one checkpoint. Zero if shards checkpoint on their own.
    point: int = 0
    stray: int = AFTER_ALL  # The time of the last input, if all of that was set aside as too new.
    withdrawn: int = 0  # Events that were predicted on arrival, and then rejected.
    # By label, the rows whose --label-time came in time and those whose did not.
    labels_came: dict[str, int] = field(default_factory=dict)
    labels_never: dict[str, int] = field(default_factory=dict)
    predicted: int = 0
    learned: int = 0
    late: int = 0
    repeats: int = 0
    other_labels: int = 0  # Repeats whose label was not that of the row that was kept.
    tombstones: int = 0
    redelivered: int = 0  # Messages, or rows where their messages are not known.
    labels: int = 0  # Those that every shard was given,
    labels_routed: int = 0  # and those that came to this one alone.
    awaited: int = 0  # Events that began to wait for a label.
    joined: int = 0
    too_old: int = 0
    too_old_in_input: list[int] = field(default_factory=list)  # Count, first time, last time.
    rejected: dict[str, int] = field(default_factory=dict)  # By reason.
    label_wait: float = 0.0  # Microseconds from event to label, summed over those learned.
    keys: list[str] = field(default_factory=lambda: [""])  # By slot. Slot 0 is never trained.
    withheld: int = 0  # Labels that --guard hold kept out of the models.
    alarms_by_kind: dict[str, int] = field(default_factory=dict)
    alarms: list[dict[str, Any]] = field(default_factory=list)  # The newest.
    further_alarms: int = 0  # Those that joined an incident, and so opened none.
    # By key, the starts of the incidents that an alarm may yet join.
    incident_starts: dict[str, list[int]] = field(default_factory=dict)
    series: list[str] = field(default_factory=lambda: [""])  # A forecaster's, by entry.
    aggregated: int = 0  # Events that --aggregate has taken.
    restated: int = 0  # Rows that --restate has put in the place of earlier ones.
    # Rows of this input with another value for a time than their series has, which is not replaced.
    unrestated_in_input: int = 0
    offsets: dict[str, int] = field(default_factory=dict)  # By partition, the next to read.

    def __post_init__(self) -> None:
        self.alarms = [alarms.with_incident(entry) for entry in self.alarms]

    @property
    def incidents(self) -> int:
        """How many have begun."""
        return sum(self.alarms_by_kind.values()) - self.further_alarms

    def count_withheld(self, labels: int) -> None:
        self.learned -= labels
        self.withheld += labels

    def take_alarms(self, raised: pa.Table, reach: Reach) -> pa.Table:
        """Count alarms, and return them as users see them: each with its incident."""
        placed = place(raised, self.incident_starts, reach)
        new = alarms.entries(placed)
        for entry in new:
            self.alarms_by_kind[entry["kind"]] = self.alarms_by_kind.get(entry["kind"], 0) + 1
            if not entry["opens_incident"]:
                self.further_alarms += 1
        self.alarms = sorted(self.alarms + new, key=alarms.order)[-alarms.MOST_KEPT :]
        return placed

    def count_rejected(self, rejected: pa.Table) -> None:
        self.rejected_in_input += rejected.num_rows
        for entry in rejected["reason"].value_counts().to_pylist():
            self.rejected[entry["values"]] = self.rejected.get(entry["values"], 0) + entry["counts"]

    def counts(self) -> dict[str, int]:
        """Every row of the input is predicted (or aggregated), skipped or rejected."""
        skipped = self.repeats + self.too_old + self.tombstones + self.restated
        rejected = sum(self.rejected.values())
        return {
            "events": (self.aggregated or self.predicted) + skipped + rejected - self.withdrawn,
            "predicted": self.predicted,
            "learned": self.learned,
            "skipped": skipped,
            "rejected": rejected,
            "late": self.late,
        }

    def begin(self, number: int) -> None:
        """Start on another input, whose time starts afresh."""
        self.input, self.finished, self.too_old_in_input = number, False, []
        self.watermark = self.runner_watermark = self.newest_event = BEFORE_ALL
        self.usable_in_input = self.rejected_in_input = self.labels_in_input = 0
        self.unrestated_in_input = 0
