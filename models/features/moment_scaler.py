"""Running means and variances that remember every value, for version 1 of the recipes.

This is the fused form. scalers_definition.py has the plain form of an update.
"""

from typing import Any, NamedTuple

import numpy as np

from fourier_beam.models.features.batch import Steps
from fourier_beam.models.features.records import Array, as_records, blank_record
from fourier_beam.models.runtime.jit import compiled, helper
from fourier_beam.models.state import Role, State

CLIP = 4.0  # A scaled feature goes no further than this many standard deviations.
FEWEST_TO_LIMIT = 8  # Once this many values have come, the effect of one more is limited:
LEAST_LIMIT = 64.0  # its squared gap counts for at most max(count, this) variances.

# What is known of one column of one key. It is stored as 3 float64s.
MOMENTS = np.dtype([(field, np.float64) for field in ("count", "mean", "variance")], align=True)
Column = Any  # One record of MOMENTS. It points into its array, so it can be written to.


class Moments(NamedTuple):
    """One column's moments as they stand at each example. Every field is [B]."""

    count: np.ndarray  # type: ignore[assignment]
    mean: np.ndarray
    deviation: np.ndarray


class NumberScales(NamedTuple):
    """What a prediction reads of a scaler. Each is [B, N], or [N] for a single key."""

    mean: Array
    variance: Array
    # Only robust_scaler.py knows these, by which it finds wild values.
    low: Array
    high: Array
    closed_cycles: Array


@helper
def _take_in(column: Column, value: float) -> None:
    """Welford's update, in which one value at most doubles the variance once 64 have come.

    So a wild value does little harm, yet a heavy tail is measured in full once the count is large.
    """
    if np.isnan(value):
        return
    gap = value - column.mean
    largest_square = max(column.count, LEAST_LIMIT) * column.variance
    if column.count >= FEWEST_TO_LIMIT and 0 < largest_square < gap * gap:
        gap = np.copysign(np.sqrt(largest_square), gap)
    column.count += 1
    share = 1 / column.count
    column.mean += gap * share
    column.variance = (1 - share) * (column.variance + gap * gap * share)


@compiled
def _scaled_features(
    steps: Steps, event: np.ndarray, numeric: np.ndarray, columns: np.ndarray
) -> np.ndarray:
    feature_count = columns.shape[1]
    inputs = np.zeros((len(event), 1 + 2 * feature_count), np.float32)
    inverse_deviation = np.empty(feature_count)
    for step in range(len(steps.slot)):
        slot = steps.slot[step]
        start, end = steps.start[step], steps.end[step]
        if steps.is_update[step]:
            for example in range(start, end):
                for feature in range(feature_count):
                    _take_in(columns[slot, feature], numeric[event[example], feature])
        for feature in range(feature_count):
            variance = columns[slot, feature].variance
            inverse_deviation[feature] = 1 / np.sqrt(variance) if variance > 0 else 0.0
        for example in range(start, end):
            inputs[example, 0] = 1
            for feature in range(feature_count):
                value = numeric[event[example], feature]
                score_place = 1 + 2 * feature
                flag_place = score_place + 1
                if np.isnan(value):
                    inputs[example, flag_place] = 1
                else:
                    score = (value - columns[slot, feature].mean) * inverse_deviation[feature]
                    inputs[example, score_place] = min(max(score, -CLIP), CLIP)
    return inputs


@compiled
def _moments(steps: Steps, values: np.ndarray, columns: np.ndarray) -> Moments:
    counts = np.empty(len(values))
    means = np.empty(len(values))
    deviations = np.empty(len(values))
    for step in range(len(steps.slot)):
        start, end = steps.start[step], steps.end[step]
        column = columns[steps.slot[step], 0]
        if steps.is_update[step]:
            for example in range(start, end):
                _take_in(column, values[example])
        deviation = np.sqrt(column.variance)
        for example in range(start, end):
            counts[example] = column.count
            means[example] = column.mean
            deviations[example] = deviation
    return Moments(counts, means, deviations)


class MomentScaler:
    """The means and variances of some columns, for each key. Only updates move them.

    An update first takes its values in, so its own examples are scaled by the new moments.
    """

    def __init__(self, state: State, name: str, columns: int = 1) -> None:
        self._state = state
        self._name = f"{name}/moments"
        blank = np.tile(blank_record(MOMENTS, np.float64), (columns, 1))
        state.declare(self._name, "slot", Role.STATISTIC, blank)

    @property
    def columns(self) -> np.ndarray:
        """[slots, N] records of MOMENTS. It is a view, which is valid until a key is added."""
        return as_records(self._state[self._name], MOMENTS)

    def inputs(self, steps: Steps, event: np.ndarray, numeric: np.ndarray) -> np.ndarray:
        """[B, 1 + 2N] float32: a one, then each feature's clipped z-score and its missing flag.

        Example b has the values `numeric[event[b]]`.
        """
        return _scaled_features(steps, event, numeric, self.columns)

    def moments(self, steps: Steps, values: np.ndarray) -> Moments:
        """Take the steps, for a scaler of one column. `values` is [B]."""
        return _moments(steps, values, self.columns)

    def looked_up(self, slots: np.ndarray) -> NumberScales:
        """Copies of what a prediction reads, for events of these slots. No value is wild."""
        columns = self.columns
        mean = columns["mean"][slots]
        unknown = np.zeros_like(mean)
        variance = columns["variance"][slots]
        return NumberScales(mean, variance, low=unknown, high=unknown, closed_cycles=unknown)
