"""Running scales that set wild values aside, and forget the bad ones that get through.

A value is wild if it lies over three times the known range beyond that range: if values have run
from 0 to 10, anything above 40 is wild. An error code is one value, and a real jump is many, so
wild values are believed once eight different ones have come, or once they have come in three
cycles. What is believed, like the start of a stream, is on trial for eight cycles. If one of those
cycles has under an eighth of the deviation, that cycle's scale takes over.

This is the fused form. scalers_definition.py has the plain form of an update, and definition.py
that of the inputs.
"""

from typing import Any, NamedTuple

import numpy as np

from fourier_beam.models.features.batch import Steps
from fourier_beam.models.features.moment_scaler import CLIP, NumberScales
from fourier_beam.models.features.records import as_records, blank_record
from fourier_beam.models.runtime.jit import compiled, helper
from fourier_beam.models.state import Role, State

REACH = 3.0  # A value is wild if it is more than this many ranges outside the range.
ENOUGH_KINDS = 8  # Wild values are believed once this many different ones have come,
ENOUGH_CYCLES = 2.5  # or once the fading count of cycles in which they came is above this.
FAR = 1000.0  # A value this many ranges away is believed only if most of its cycle's are wild.
TRIAL_CYCLES = 8
NARROWER = 8.0  # During a trial, a cycle takes over if its deviation is this many times smaller.
FEWEST_VALUES = 16  # A cycle with fewer values is joined to the next.
MEMORY = 1 - 1 / 256  # Each cycle leaves this share of the count of values,
WILD_MEMORY = 0.95  # and this share of the counts of wild kinds and cycles.

_SUMMARY = np.dtype(
    [(field, np.float64) for field in ("count", "mean", "variance", "low", "high")], align=True
)
# What is known of one column of one key. It is stored as 19 float64s.
COLUMN = np.dtype(
    [
        ("overall", _SUMMARY),  # Of all values that were taken in.
        ("recent", _SUMMARY),  # Of those of the present cycle.
        ("cycle", np.float64),  # The cycle of the last update.
        ("closed_cycles", np.float64),  # Nothing is wild until a cycle has been closed.
        ("trial_start", np.float64),  # `closed_cycles` when the last trial began.
        ("wild_values", np.float64),  # Their number in the present cycle.
        ("wild_cycles", np.float64),  # The fading count of closed cycles that had any.
        ("wild_kinds", np.float64),  # The fading count of those unlike the next two fields.
        ("last_wild", np.float64),
        ("wild_before_last", np.float64),
        ("set_aside", np.float64),  # The number of wild values that were not taken in.
    ],
    align=True,
)
Summary = Any  # One record of _SUMMARY. It points into its array, so it can be written to.
Column = Any  # One record of COLUMN.


class Scales(NamedTuple):
    """One column's scales as they stand at each example. Every field is [B]."""

    count: np.ndarray  # type: ignore[assignment]
    mean: np.ndarray
    deviation: np.ndarray
    low: np.ndarray
    high: np.ndarray
    is_wild: np.ndarray  # Whether the example's own value is.

    def only(self, chosen: np.ndarray) -> "Scales":
        return Scales(*(field[chosen] for field in self))


@helper
def _width(summary: Summary) -> float:
    """The size of the range. If all values were the same, their size stands in for it."""
    return summary.high - summary.low if summary.high > summary.low else abs(summary.high)


@helper
def _bounds(column: Column) -> tuple[float, float]:
    """The least and the greatest value that is not wild."""
    reach = REACH * _width(column.overall)
    if not (column.closed_cycles > 0 and reach > 0):
        reach = np.inf
    return column.overall.low - reach, column.overall.high + reach


@helper
def _add(summary: Summary, value: float) -> None:
    """Welford's update."""
    count = summary.count
    gap = value - summary.mean
    share = 1 / (count + 1)
    summary.count = count + 1
    summary.mean += gap * share
    summary.variance = (1 - share) * (summary.variance + gap * gap * share)
    summary.low = min(summary.low, value) if count else value
    summary.high = max(summary.high, value) if count else value


@helper
def _fails_trial(column: Column) -> bool:
    """Whether the present cycle shows that bad values have inflated the overall variance."""
    recent = column.recent
    on_trial = column.closed_cycles <= column.trial_start + TRIAL_CYCLES
    if not on_trial or recent.count < FEWEST_VALUES:
        return False
    variance = recent.variance if recent.variance else recent.mean**2
    return 0 < NARROWER**2 * variance < column.overall.variance


@helper
def _close_cycle(column: Column) -> None:
    overall = column.overall
    recent = column.recent
    if _fails_trial(column):
        overall.count = recent.count
        overall.mean = recent.mean
        overall.variance = recent.variance
        overall.low = recent.low
        overall.high = recent.high
    overall.count *= MEMORY
    column.wild_kinds *= WILD_MEMORY
    column.wild_cycles *= WILD_MEMORY
    if column.wild_values > 0:
        column.wild_cycles += 1
    column.closed_cycles += 1
    column.wild_values = 0
    recent.count = 0
    recent.mean = 0
    recent.variance = 0


@helper
def _note_wild(column: Column, value: float) -> None:
    column.wild_values += 1
    if value != column.last_wild and value != column.wild_before_last:
        column.wild_kinds += 1
        column.wild_before_last = column.last_wild
        column.last_wild = value


@helper
def _believes(column: Column, value: float) -> bool:
    """Whether a wild value, which has been noted, is part of a real jump."""
    persists = column.wild_cycles + 1 > ENOUGH_CYCLES
    varies = column.wild_kinds >= ENOUGH_KINDS
    is_near = abs(value - column.overall.mean) < FAR * _width(column.overall)
    prevails = column.wild_values > max(column.recent.count, FEWEST_VALUES / 2)
    return (persists or varies) and (is_near or prevails)


@helper
def _take_in(column: Column, cycle: int, values: np.ndarray, places: np.ndarray) -> None:
    """Make one update from `values[places]`."""
    if cycle != column.cycle and column.recent.count + column.wild_values >= FEWEST_VALUES:
        _close_cycle(column)
    column.cycle = cycle
    low, high = _bounds(column)
    for i in range(len(places)):
        value = values[places[i]]
        if np.isnan(value):
            continue
        if not low <= value <= high:
            _note_wild(column, value)
            if not _believes(column, value):
                column.set_aside += 1
                continue
            column.trial_start = column.closed_cycles
            column.wild_kinds = 0
            column.wild_cycles = 0
            column.wild_values = 0
            low, high = -np.inf, np.inf
        elif value and not _width(column.overall):
            # After nothing but zeros, any value may be a bad one.
            column.trial_start = column.closed_cycles
        _add(column.overall, value)
        _add(column.recent, value)


@compiled
def scaled_features(
    steps: Steps, cycles: np.ndarray, event: np.ndarray, numeric: np.ndarray, columns: np.ndarray
) -> np.ndarray:
    """[B, 1 + 2N] float32: a one, then each feature's clipped z-score and a flag if it is unusable.

    Example b has the values `numeric[event[b]]`. `columns` [slots, N] has records of COLUMN, as
    `RobustScaler.columns` gives them. An update first takes its values in, and only an update reads
    its entry of `cycles` [steps].
    """
    feature_count = columns.shape[1]
    inputs = np.zeros((len(event), 1 + 2 * feature_count), np.float32)
    inputs[:, 0] = 1
    for step in range(len(steps.slot)):
        start, end = steps.start[step], steps.end[step]
        for feature in range(feature_count):
            column = columns[steps.slot[step], feature]
            if steps.is_update[step]:
                _take_in(column, cycles[step], numeric[:, feature], event[start:end])
            low, high = _bounds(column)
            mean = column.overall.mean
            variance = column.overall.variance
            inverse_deviation = 1 / np.sqrt(variance) if variance > 0 else 0.0
            score_place = 1 + 2 * feature
            flag_place = score_place + 1
            for example in range(start, end):
                value = numeric[event[example], feature]
                if low <= value <= high:
                    score = (value - mean) * inverse_deviation
                    inputs[example, score_place] = min(max(score, -CLIP), CLIP)
                else:
                    inputs[example, flag_place] = 1
    return inputs


@compiled
def _scales(steps: Steps, cycles: np.ndarray, values: np.ndarray, columns: np.ndarray) -> Scales:
    size = len(values)
    examples = np.arange(size)
    scales = Scales(
        count=np.zeros(size),
        mean=np.zeros(size),
        deviation=np.zeros(size),
        low=np.zeros(size),
        high=np.zeros(size),
        is_wild=np.zeros(size, np.bool_),
    )
    for step in range(len(steps.slot)):
        start, end = steps.start[step], steps.end[step]
        column = columns[steps.slot[step], 0]
        if steps.is_update[step]:
            _take_in(column, cycles[step], values, examples[start:end])
        _write_scales(column, values, start, end, scales)
    return scales


@helper
def _write_scales(column: Column, values: np.ndarray, start: int, end: int, scales: Scales) -> None:
    overall = column.overall
    deviation = np.sqrt(overall.variance)
    low, high = _bounds(column)
    for example in range(start, end):
        scales.count[example] = overall.count
        scales.mean[example] = overall.mean
        scales.deviation[example] = deviation
        scales.low[example] = overall.low
        scales.high[example] = overall.high
        scales.is_wild[example] = values[example] < low or values[example] > high


class RobustScaler:
    """The means, variances and ranges of some columns, for each key. Only updates move them.

    In its methods, `cycles` has the cycle of each step.
    """

    def __init__(self, state: State, name: str, columns: int = 1) -> None:
        self._state = state
        self._name = f"{name}/scales"
        blank = np.tile(blank_record(COLUMN, np.float64), (columns, 1))
        state.declare(self._name, "slot", Role.STATISTIC, blank)

    @property
    def columns(self) -> np.ndarray:
        """[slots, N] records of COLUMN. It is a view, which is valid until a key is added."""
        return as_records(self._state[self._name], COLUMN)

    def inputs(
        self, steps: Steps, cycles: np.ndarray, event: np.ndarray, numeric: np.ndarray
    ) -> np.ndarray:
        """Take the steps, and give a network's inputs. See `scaled_features`."""
        return scaled_features(steps, cycles, event, numeric, self.columns)

    def scales(self, steps: Steps, cycles: np.ndarray, values: np.ndarray) -> Scales:
        """Take the steps, for a scaler of one column. `values` is [B]."""
        return _scales(steps, cycles, values, self.columns)

    def looked_up(self, slots: np.ndarray) -> NumberScales:
        """Copies of what a prediction reads, for events of these slots."""
        columns = self.columns
        return NumberScales(
            mean=columns["overall"]["mean"][slots],
            variance=columns["overall"]["variance"][slots],
            low=columns["overall"]["low"][slots],
            high=columns["overall"]["high"][slots],
            closed_cycles=columns["closed_cycles"][slots],
        )

    def set_aside(self) -> np.ndarray:
        """[N] The number of wild values that were not learned, over all keys."""
        return self.columns["set_aside"].sum(axis=0).astype(int)
