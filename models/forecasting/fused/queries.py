"""What the forecaster's arrays say of many series at once, in NumPy."""

from typing import NamedTuple

import numpy as np

from fourier_beam.models.forecasting import errors, totals
from fourier_beam.models.forecasting.fused import storage
from fourier_beam.models.forecasting.fused.arrays import FIRST, LAST, NEVER, Constants
from fourier_beam.models.forecasting.fused.lifetime import is_too_long
from fourier_beam.models.forecasting.ticks import between
from fourier_beam.models.state import State


class Held(NamedTuple):
    """What some series hold at some ticks. Each is [B]."""

    label: np.ndarray  # The mean of the tick's labels, as float32. NaN if none is known.
    rows: np.ndarray  # How many labels it has had.
    usual_rows: np.ndarray  # The median of that over the series' recent ticks that had any.
    is_past: np.ndarray  # Whether the series has a label at this tick or a later one.
    can_rewrite: np.ndarray  # Whether it is past, and a label can still be put there.


class Queries:
    """`series` are entries in the State, and `slots` are those of their keys."""

    def __init__(self, state: State, constants: Constants) -> None:
        self._state = state
        self._constants = constants
        self.lengths = constants.lengths

    @property
    def newest_ticks(self) -> np.ndarray:
        """By slot, the tick of the key's newest label, or NEVER."""
        return self._state["forecast/pool_span"][:, LAST]

    @property
    def row_times(self) -> np.ndarray:
        """[series, KEPT_ROW_TIMES]: the wall times of the newest labels, newest first, or NEVER."""
        return self._state["forecast/row_times"]

    def have_ended(self, slots: np.ndarray, now: int = NEVER) -> np.ndarray:
        """A mask over all series. A key that is behind the tick `now` is silent up to that."""
        arrays = storage.arrays_in(self._state)
        next_ticks = np.maximum(self.newest_ticks[slots], now) + 1
        silence = next_ticks - arrays.counts["paused"][slots] - arrays.lifetimes["heard_at"]
        has_label = arrays.histories.span[:, LAST] != NEVER
        return has_label & is_too_long(self.lengths, silence, arrays.lifetimes["longest_silence"])

    @property
    def dropped_series(self) -> int:
        """How many have ended and are forgotten."""
        return int(storage.arrays_in(self._state).counts["ended"].sum())

    def count_dropped(self, slots: np.ndarray) -> None:
        np.add.at(storage.arrays_in(self._state).counts["ended"], slots, 1)

    def held(self, series: np.ndarray, ticks: np.ndarray) -> Held:
        histories = storage.arrays_in(self._state).histories
        lengths = self.lengths
        first = histories.span[series, FIRST]
        last = histories.span[series, LAST]
        is_past = ticks <= last
        is_kept = is_past & (ticks >= first) & (ticks > last - lengths.kept_ticks)
        entries = histories.entries[series, ticks % lengths.kept_ticks]
        count = np.where(is_kept, entries["count"], 0)
        # As `can_rewrite` of view.py.
        before = histories.summaries[series, (ticks - 1) % lengths.kept_summaries]
        has_summary = (ticks == first) | (before["labels"] > 0)
        is_recent = ticks >= last - lengths.restate_reach
        return Held(
            label=np.where(count > 0, entries["label"], np.float32(np.nan)),
            rows=count,
            usual_rows=_usual_rows(histories.entries, series),
            is_past=is_past,
            can_rewrite=is_kept & is_recent & has_summary,
        )

    def total_quantiles(
        self, series: np.ndarray, slots: np.ndarray, means: np.ndarray, details: np.ndarray
    ) -> np.ndarray:
        """[series, levels], for the sums of forecasts whose means and DETAILS are [series, leads].

        A lead with no forecast has a mean and a size of zero.
        """
        arrays = storage.arrays_in(self._state)
        constants = self._constants
        below, above, share_above = between(constants.leads, means.shape[1])
        error_quantiles = {}  # By slot: [ERROR_KINDS, levels].
        for slot in np.unique(slots).tolist():
            counts = arrays.sums.total_error_counts[slot]
            low, high = (self._error_quantiles(counts[lead]) for lead in (below, above))
            error_quantiles[slot] = low + share_above * (high - low)

        sizes = details["size"]
        lowest = np.where(sizes > 0, details["lowest"], 0.0).min(axis=1)
        own_moments = arrays.trials.moments[series].tolist()
        quantiles = np.empty((len(series), len(constants.levels)))
        for row, slot in enumerate(slots.tolist()):
            size = totals.size_of(
                own=totals.Moments(*own_moments[row]),
                of_key=totals.Moments(*arrays.sums.moments[slot].tolist()),
                horizon=self.lengths.horizon,
                size=sizes[row].sum(),
                squared_size=sizes[row] @ sizes[row],
            )
            mean = means[row].sum()
            quantiles[row] = mean + size * error_quantiles[slot][errors.kind_of(mean, size)]
        return np.maximum(quantiles, lowest[:, None])

    def _error_quantiles(self, counts: np.ndarray) -> np.ndarray:
        levels = self._constants.levels
        return np.array([errors.quantiles(errors.shares_of(of_kind), levels) for of_kind in counts])


def _usual_rows(entries: np.ndarray, series: np.ndarray) -> np.ndarray:
    distinct, place_of_row = np.unique(series, return_inverse=True)
    counts = np.sort(entries["count"][distinct], axis=1)
    with_labels = np.count_nonzero(counts, axis=1)
    middles = counts.shape[1] - 1 - with_labels // 2
    return counts[np.arange(len(distinct)), middles][place_of_row]
