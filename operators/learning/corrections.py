"""Rows that bring another value for a time that their series already has, and --restate."""

import numpy as np

from fourier_beam.models.features.hashing import combine
from fourier_beam.models.forecasting.fused.arrays import LARGEST_LABEL
from fourier_beam.models.forecasting.fused.queries import Held
from fourier_beam.models.state import State
from fourier_beam.operators.checkpoints.progress import Progress
from fourier_beam.operators.events.rows import Events
from fourier_beam.operators.events.schema import Schema
from fourier_beam.operators.learning.series import Series
from fourier_beam.operators.queues.fragments import Queue


class Corrections:
    """Looks at released events before they are judged as new or as repeats.

    An input comes in time order. So only a row that is no newer than its key's newest can be a
    correction, and the rows that one input has for a micro-batch never correct each other.

    An earlier value is in its series' history, or among the labels that are `waiting`.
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

    def are_among(self, events: Events) -> bool:
        """Whether any event is for a time that its series has reached."""
        old = events[self._are_old(events)]
        return bool(self._held(old).is_past.any() or np.isfinite(self._waiting_labels(old)).any())

    def count(self, events: Events) -> None:
        """Without --restate, note the rows that look like corrections, for a warning."""
        old = events[self._are_old(events)]
        if not len(old):
            return
        held = self._held(old)
        # Where a micro-batch has several rows as a rule, each differs from their mean.
        has_one_value = (held.rows > 0) & (held.usual_rows == 1)
        differs = has_one_value & (held.label != _as_held(old.label))
        waiting_labels = self._waiting_labels(old)
        differs |= np.isfinite(waiting_labels) & (waiting_labels != old.label)
        self._progress.unrestated_in_input += int(differs.sum())

    def restate(self, events: Events, is_too_old: np.ndarray) -> Events:
        """Put corrections into the histories, and return the other events.

        The rows for one micro-batch of a series replace all its earlier rows. So they must be no
        fewer than those, or than it usually has: one reading must not replace a day's mean. A row
        that fills a gap is an ordinary late one, unless it `is_too_old` for that.
        """
        rows = np.flatnonzero(self._are_old(events))
        held = self._held(events[rows])
        is_correction = held.is_past & ((held.rows > 0) | is_too_old[rows] | ~held.can_rewrite)
        rows = rows[is_correction]
        held = Held(*(field[is_correction] for field in held))
        corrections = events[rows]

        cells = combine(corrections.series_hash, self._ticks(corrections))
        _, cell_of_row, rows_in_cell = np.unique(cells, return_inverse=True, return_counts=True)
        new_counts = rows_in_cell[cell_of_row]
        new_means = np.bincount(cell_of_row, corrections.label)[cell_of_row] / new_counts
        is_same = (new_counts == held.rows) & (_as_held(new_means) == held.label)
        is_whole = new_counts >= np.minimum(held.rows, held.usual_rows)
        is_restated = ~is_same & held.can_rewrite & is_whole
        self._series.restate(corrections[is_restated])

        progress = self._progress
        progress.usable_in_input += len(rows)
        progress.restated += int(is_restated.sum())
        progress.repeats += int((~is_restated).sum())
        progress.unrestated_in_input += int((~is_restated & ~is_same).sum())
        is_left = np.ones(len(events), bool)
        is_left[rows] = False
        return events[is_left]

    def _are_old(self, events: Events) -> np.ndarray:
        """A mask of the events with a label that are no newer than their key's newest."""
        entries = self._series.index.find(events.series_hash)
        key_newest = self._state["newest"][self._series.slots[entries]]
        has_label = np.abs(events.label) <= LARGEST_LABEL
        return (entries > 0) & has_label & (events.time <= key_newest)

    def _ticks(self, events: Events) -> np.ndarray:
        return self._schema.clock.tick(events.wall)

    def _held(self, events: Events) -> Held:
        entries = self._series.index.find(events.series_hash)
        return self._series.queries.held(entries, self._ticks(events))

    def _waiting_labels(self, events: Events) -> np.ndarray:
        """For each event, a label that waits for the same series and time, or NaN."""
        labels = np.full(len(events), np.nan)
        if not len(events):
            return labels
        wanted = combine(events.series_hash, events.time)
        for waiting in self._waiting.parts():
            cells = combine(waiting.series_hash, waiting.time)
            order = np.argsort(cells)
            places = order[np.searchsorted(cells, wanted, sorter=order) % len(cells)]
            labels = np.where(cells[places] == wanted, waiting.label[places], labels)
        return labels


def _as_held(labels: np.ndarray) -> np.ndarray:
    return labels.astype(np.float32)
