"""Rows that bring another value for a time that their series already has, and --restate."""

from typing import NamedTuple

import numpy as np

from fourier_beam.models.cycles.clock import BEFORE_ALL
from fourier_beam.models.features.hashing import combine
from fourier_beam.models.forecasting.fused.arrays import LARGEST_LABEL
from fourier_beam.models.forecasting.fused.queries import Held
from fourier_beam.models.state import State
from fourier_beam.operators.checkpoints.progress import Progress
from fourier_beam.operators.events.rows import Events
from fourier_beam.operators.events.schema import Schema
from fourier_beam.operators.learning.series import Series
from fourier_beam.operators.queues.fragments import Queue

# A held label is a running mean in float32, so the same rows give it only within rounding.
_ROUNDING = 2e-6
_WAITING_FIELDS = ("series_hash", "time", "wall", "label")


class Sorted(NamedTuple):
    """What --restate makes of some events."""

    others: Events  # Those that take the usual way.
    changed: Events  # Those that are to replace what their series have.


class Corrections:
    """Looks at released events before they are judged as new or as repeats.

    An input comes in time order. So only a row that is no newer than its key's newest can be a
    correction, and the rows that one input has for a micro-batch never correct each other. Give it
    whole micro-batches.

    A cell is one series at one tick. Its earlier value is in the series' history, or among the
    labels that are `waiting`.
    """

    def __init__(
        self,
        schema: Schema,
        state: State,
        series: Series,
        waiting: Queue[Events],
        progress: Progress,
    ) -> None:
        self._schema = schema
        self._state = state
        self._series = series
        self._waiting = waiting
        self._progress = progress

    def count(self, events: Events) -> None:
        """Without --restate, note the rows that look like corrections, for a warning."""
        old = events[self._are_old(events)]
        if not len(old):
            return
        held = self._held(old)
        # Where a micro-batch has several rows as a rule, each differs from their mean.
        has_one_value = (held.rows > 0) & (held.usual_rows <= 1)
        differs = has_one_value & ~_are_alike(held.label, old.label)
        self._progress.unrestated_in_input += int(differs.sum())

    def sort_out(self, events: Events, is_too_old: np.ndarray) -> Sorted:
        """With --restate, take out and count the rows for times that their series have reached.

        A row that only fills a gap is an ordinary late one, unless it `is_too_old` for that.
        """
        old_rows = np.flatnonzero(self._are_old(events))
        held = self._held(events[old_rows])
        fills_gap = (held.rows == 0) & held.can_rewrite & ~is_too_old[old_rows]
        is_taken_out = np.zeros(len(events), bool)
        is_taken_out[old_rows] = held.is_past & ~fills_gap
        return Sorted(others=events[~is_taken_out], changed=self._changed(events[is_taken_out]))

    def _changed(self, events: Events) -> Events:
        """Those that change their cell and can do so. It counts them all.

        A cell's rows replace all its earlier ones. So they must be no fewer than those, or than it
        usually has: one reading must not replace a day's mean.
        """
        held = self._held(events)
        _, cell_of_row, rows_by_cell = np.unique(
            self._cells(events), return_inverse=True, return_counts=True
        )
        new_rows = rows_by_cell[cell_of_row]
        new_means = np.bincount(cell_of_row, events.label)[cell_of_row] / new_rows
        is_same = (new_rows == held.rows) & _are_alike(held.label, new_means)
        is_whole = new_rows >= np.minimum(held.rows, held.usual_rows)
        is_changed = ~is_same & held.can_rewrite & is_whole

        progress = self._progress
        progress.usable_in_input += len(events)
        progress.restated += int(is_changed.sum())
        progress.repeats += int((~is_changed).sum())
        progress.unrestated_in_input += int((~is_changed & ~is_same).sum())
        return events[is_changed]

    def _are_old(self, events: Events) -> np.ndarray:
        """A mask of the events with a label that are no newer than their key's newest."""
        entries = self._series.index.find(events.series_hash)
        key_newest = self._state["newest"][self._series.slots[entries]]
        has_label = np.abs(events.label) <= LARGEST_LABEL
        return (entries > 0) & has_label & (events.time <= key_newest)

    def _cells(self, events: Events) -> np.ndarray:
        return combine(events.series_hash, self._schema.clock.tick(events.wall))

    def _held(self, events: Events) -> Held:
        """What each event's cell would hold once the waiting labels were learned."""
        entries = self._series.index.find(events.series_hash)
        held = self._series.queries.held(entries, self._schema.clock.tick(events.wall))
        parts = self._waiting.parts()
        if not (parts and len(events)):
            return held
        waiting = Events.concat([part.only(_WAITING_FIELDS) for part in parts])
        cells, cell_of_row = np.unique(self._cells(waiting), return_inverse=True)
        newest_times = np.full(len(cells), BEFORE_ALL)
        np.maximum.at(newest_times, cell_of_row, waiting.time)

        wanted = self._cells(events)
        places = np.searchsorted(cells, wanted) % len(cells)
        # A later row of a cell is one more for it, and no correction.
        waits = (cells[places] == wanted) & (events.time <= newest_times[places])
        rows = held.rows + np.where(waits, np.bincount(cell_of_row)[places], 0)
        sums = held.rows * np.nan_to_num(held.label.astype(float))
        sums += np.where(waits, np.bincount(cell_of_row, waiting.label)[places], 0.0)
        return held._replace(
            label=np.where(waits, sums / np.maximum(rows, 1), held.label),
            rows=rows,
            is_past=held.is_past | waits,
            can_rewrite=held.can_rewrite | (waits & ~held.is_past),
        )


def _are_alike(held_labels: np.ndarray, labels: np.ndarray) -> np.ndarray:
    return np.isclose(held_labels, labels, rtol=_ROUNDING, atol=0)
