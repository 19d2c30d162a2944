"""The first thing that happens to a released event: it gets its key's slot, or is skipped."""

from typing import NamedTuple

import numpy as np

from fourier_beam.models.cycles.clock import AFTER_ALL, BEFORE_ALL
from fourier_beam.models.errors import UsageError, log
from fourier_beam.models.features.hashing import combine
from fourier_beam.models.features.index import Index
from fourier_beam.models.state import State
from fourier_beam.operators.checkpoints.progress import Progress
from fourier_beam.operators.events.rows import Events
from fourier_beam.operators.events.schema import Schema
from fourier_beam.operators.learning.repeats import (
    BRINGS_LABEL,
    HAS_OTHER_LABEL,
    MOST_RECENT,
    NEW,
    REPEAT,
    TOO_OLD,
    Candidates,
    Repeats,
    label_codes,
)
from fourier_beam.operators.learning.series import MAX_SERIES, Series
from fourier_beam.operators.queues.fragments import Queue

MAX_KEYS = 1_000_000  # In one shard.


class Usable(NamedTuple):
    """The events that go on to the models, in time order and with their slots."""

    events: Events
    is_new: np.ndarray  # [B] False for a repeat that only brings the label that the first lacked.
    is_output: np.ndarray  # [B] Whether it is new, and was not predicted on arrival.


class Intake:
    """Gives events their slots and final ids, and drops and counts the repeats.

    `repeats` judges events in time order, as they are released, and decides what is learned. Events
    that are predicted on arrival are judged once before that, by a copy, so that no id is served
    twice. That copy is no part of a checkpoint: it is rebuilt from `repeats` and the held events.
    """

    def __init__(
        self, schema: Schema, state: State, keys: Index, progress: Progress, series: Series | None
    ) -> None:
        self._schema = schema
        self._state = state
        self._keys = keys
        self._progress = progress
        self._series = series
        self.repeats = Repeats(state, schema.micros("dedup_window"))
        self._arrived: Repeats | None = None

    def add_keys(self, events: Events, most: int = MAX_KEYS) -> np.ndarray:
        """Each event's slot, or zero for a new key once there are `most`."""
        slots = self._keys.add(events.key_hash, min(most, MAX_KEYS))
        key_names = self._progress.keys  # By slot.
        if self._state.sizes["slot"] <= len(key_names):
            return slots
        if self._schema.key:
            distinct_slots, first_rows = np.unique(slots, return_index=True)
            rows_of_new_keys = first_rows[distinct_slots >= len(key_names)]
            key_names += events.table["key"].take(rows_of_new_keys).to_pylist()
        else:
            key_names.append("")
        return slots

    def too_old(self, events: Events) -> np.ndarray:
        """A mask of the events that are too far behind their key to be told from repeats."""
        return self.repeats.too_old(self._keys.find(events.key_hash), events.time)

    def without_repeats(self, events: Events) -> Usable:
        """Judge released events, which are in time order."""
        events, verdicts = self._judge(self.repeats, events)
        self._count_other_labels(events, verdicts == HAS_OTHER_LABEL)
        is_new = verdicts == NEW
        is_usable = is_new | (verdicts == BRINGS_LABEL)

        # Served events were counted and predicted when they arrived.
        is_unserved = ~events.is_served
        if is_unserved.any() and not is_unserved.all():
            # An unserved row may sort ahead of a served one with its id, and so be the one that is
            # learned. That id has had its prediction, so for the output this row is the repeat.
            ids = combine(events.key_hash, events.id_hash)
            id_was_served = np.isin(ids, ids[~is_unserved])
            verdicts[is_unserved & is_new & id_was_served] = REPEAT
        self._count_skipped(events.time[is_unserved], verdicts[is_unserved])

        is_output = is_unserved & (verdicts == NEW)
        return Usable(events[is_usable], is_new=is_new[is_usable], is_output=is_output[is_usable])

    def on_arrival(self, events: Events, held: Queue[Events]) -> tuple[Events, np.ndarray]:
        """Judge events as they arrive. Returns them all with slots, and a mask of the new ones."""
        events, verdicts = self._judge(self._arrived_ids(held), events)
        self._count_skipped(events.time, verdicts)
        return events, verdicts == NEW

    def _arrived_ids(self, held: Queue[Events]) -> Repeats:
        """The ids that have been released or are held.

        The copy never archives its ids, so it is rebuilt once it is far larger than it need be.
        """
        needed = len(held) + len(self.repeats)
        if self._arrived is None or len(self._arrived) > 2 * needed + MOST_RECENT:
            self._arrived = self.repeats.for_arrivals()
            for events in held.parts():
                self._judge(self._arrived, events)
        return self._arrived

    def _judge(self, repeats: Repeats, events: Events) -> tuple[Events, np.ndarray]:
        """The events with their slots and final ids, and a verdict for each."""
        slots = self.add_keys(events)
        if not slots.all():
            raise UsageError(f"--key has over {MAX_KEYS:,} values a shard; use it as a category")
        if self._series is not None and not self._series.add(events, slots).all():
            raise UsageError(f"--series has over {MAX_SERIES:,} values a shard; add a --key")

        candidates = Candidates(
            slot=slots,
            time=events.time,
            label_code=label_codes(np.where(events.label_due < AFTER_ALL, events.label, np.nan)),
            id_hash=events.id_hash,
            input_if_hashed=np.where(events.id_is_hash, self._progress.input, 0),
        )
        ids = candidates.id_hash
        if self._schema.key:  # Two keys may use the same id.
            ids = combine(events.key_hash, ids)
        verdicts, final_ids = repeats.judge(ids, candidates)
        if self._schema.restate:
            # The rows for times that their series have reached are gone by now. So these are no
            # repeats, but come from a series that reports late.
            verdicts[(verdicts == TOO_OLD) & ~np.isnan(events.label)] = NEW
        return events.replace(slot=slots, id_hash=final_ids), verdicts

    def _count_other_labels(self, events: Events, has_other_label: np.ndarray) -> None:
        """Warns the first time."""
        rows = np.flatnonzero(has_other_label)
        # A forecaster has a warning of its own, which names --restate.
        if len(rows) and not self._progress.other_labels and self._series is None:
            first = events[rows[:1]]
            log.warning(
                "%s %r came again with another %s. Of the rows with one id, only the earliest is "
                "learned, and of those with one time, the one with the highest label. A row that "
                "is late changes nothing, so send labels that change to --label-input. "
                "summary.json counts such repeats as skipped_other_label",
                self._schema.id,
                first.table["id"][0].as_py() if first.has("id") else int(first.id_hash[0]),
                self._schema.target,
            )
        self._progress.other_labels += len(rows)

    def _count_skipped(self, times: np.ndarray, verdicts: np.ndarray) -> None:
        progress = self._progress
        progress.usable_in_input += len(verdicts)
        progress.repeats += int(((verdicts != NEW) & (verdicts != TOO_OLD)).sum())
        old_times = times[verdicts == TOO_OLD]
        if len(old_times):
            count, first_time, last_time = progress.too_old_in_input or [0, AFTER_ALL, BEFORE_ALL]
            progress.too_old_in_input = [
                count + len(old_times),
                min(first_time, int(old_times.min())),
                max(last_time, int(old_times.max())),
            ]
            progress.too_old += len(old_times)
