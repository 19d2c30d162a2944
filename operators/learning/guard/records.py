"""The guard's stored arrays, and the names of their fields.

A checkpoint holds plain arrays of numbers. Compiled code sees the last dimension of each as a
record, whose fields are those of a class below. So the order of the fields is a stored format.
The classes only describe records, and have no instances.
"""

from typing import NamedTuple

import numpy as np

from fourier_beam.models.state import Role, State
from fourier_beam.operators.learning.guard.sketches import WORDS

# The modes of a check.
QUIET = 0  # All is as usual.
ALARMED = 1  # An incident is open, and nothing that comes is taken for usual.
ADAPTING = 2  # The incident outlasted the patience. All is taken for usual, with no new alarm.

# The checks that follow the week as well as the cycle: their rows in `Arrays.weeks`.
EVENT_VOLUME_WEEK, LABEL_VOLUME_WEEK, LABEL_WEEK = range(3)
NO_WEEK = -1
_WEEKLY_CHECKS = 3
# A week is seven days. A stream with no day in it has weeks of seven of its own cycles.
_CYCLES_IN_WEEK = 7

# The rows of `Arrays.spreads`.
LABEL_SPREAD, LOSS_SPREAD = range(2)
_SPREADS = 2

# Sketches of values: in the open micro-batch, in the last few, in one of some hours ago, and in the
# one that will take its place. A check has the first two, and a grouping all four.
CURRENT, RECENT, PAST, NEXT_PAST = range(4)
_CHECK_SKETCHES = 2
_GROUPING_SKETCHES = 4


class CheckState:
    """What one check of one key has seen. checks.py explains the terms."""

    # Fading sums over every phase of the cycle.
    overall_size: float
    overall_total: float
    # The current bin, and what was usual for a unit of size when it began.
    bin: float
    usual: float
    usual_low: float  # The range of what is usual in this bin and its two neighbours.
    usual_high: float
    usual_size: float  # The size that `usual` rests on. It is zero on the first visit to a bin.
    # How far the stream has lately run from the usual, on the link's scale.
    offset: float
    # The open window: quiet micro-batches, gathered until they are enough to move `offset`.
    window_size: float
    window_total: float
    window_expected: float
    # Of the closed windows: the fading sum of their variance beyond sampling noise, their fading
    # count, and their mean information.
    excess_sum: float
    window_count: float
    typical_information: float
    # The pool: the newest micro-batches that together lie far from what was expected.
    pool_size: float  # Zero if the pool is empty, and then the other three mean nothing.
    pool_total: float
    pool_expected: float
    pool_edge: float  # The edge of the usual range, on the side where the total lies.
    # The incident.
    mode: float
    incident_tick: float  # When it began or, while ADAPTING, when it was last felt.
    incident_offset: float  # Its distance from the usual, on the link's scale.
    recovery: float  # The log likelihood ratio that it has ended.


class Burstiness:
    """What one check of one key knows of its bursts. burstiness.py and bars.py explain it."""

    # Fading sums over the micro-batches. Each row is paired with the others of its burst.
    rows: float
    bursts: float
    pairs: float
    # Of the totals, in units of one row's: their variance beyond sampling noise, and what that
    # would be if the rows of a burst were all alike.
    excess_variance: float
    pair_variance: float
    # For a check of volume: weighted sums of the variance beyond Poisson's, and of Poisson's.
    dispersion_sum: float
    dispersion_weight: float
    pool_bursts: float  # Those in the check's pool.
    # 1 or -1 if the pool has come close to an alarm, above or below the expected.
    close_call: float
    # Fading counts of the close calls and the narrow alarms.
    calls_above: float
    calls_below: float


class Grouping:
    """How well one way to group a key's rows explains them. groupings.py explains the terms."""

    things_per_row: float  # The mean over the micro-batches,
    batches: float  # and their number.
    familiar_rows: float  # Those of the open micro-batch whose value is in the PAST sketch.


class GroupedBatch:
    """The newest micro-batch that a key's groupings have had."""

    tick: int
    bin: int
    begins_bin: int  # 1 if the one before it was in another bin.
    rows: int
    past_bin: int  # The bin of the NEXT_PAST sketches.


class Streak:
    """The newest rows in which a key's label, or one of its columns, has had a single value."""

    value: int
    rows: int
    mode: int  # It is QUIET again when the value changes.
    incident_tick: int
    # Of the streaks that have ended. Zeros are apart, since they are often most of the labels.
    ended: int
    longest_of_zeros: int
    longest_of_others: int
    first_tick: int  # Of the key's first labels.


class ProfileBin:
    """Fading sums over the visits to one bin of the cycle, or of the week. Stored as float32."""

    size: float
    total: float


class Spread:
    """Running figures of a key's labels, or of its losses."""

    count: float
    mean: float
    variance: float
    lowest: float
    highest: float


class NewestBatch:
    """Where a key's newest micro-batch lies in time."""

    tick: int  # Zero until the key has had one.
    bin: int
    is_open: int  # 1 until its totals have been judged.


def record_type(fields: type, number_type: type | None = None) -> np.dtype:
    """The dtype with a class's fields. They have their annotated types, or all `number_type`."""
    return np.dtype([(name, number_type or kind) for name, kind in fields.__annotations__.items()])


_CHECK_STATE = record_type(CheckState)
_BURSTINESS = record_type(Burstiness)
_GROUPING = record_type(Grouping)
_GROUPED_BATCH = record_type(GroupedBatch)
_STREAK = record_type(Streak)
_PROFILE_BIN = record_type(ProfileBin, np.float32)
_SPREAD = record_type(Spread)
_NEWEST_BATCH = record_type(NewestBatch)


class Arrays(NamedTuple):
    """Views of a State's arrays. They hold until the State grows."""

    checks: np.ndarray  # [slots, checks] of CheckState
    cycles: np.ndarray  # [slots, checks, bins of a cycle] of ProfileBin
    weeks: np.ndarray  # [slots, weekly checks, bins of a week] of ProfileBin
    spreads: np.ndarray  # [slots, 2] of Spread
    newest: np.ndarray  # [slots] of NewestBatch
    open_totals: np.ndarray  # [slots, checks of events]: the newest micro-batch's totals so far
    burstiness: np.ndarray  # [slots, checks] of Burstiness
    burst_values: np.ndarray  # [slots, checks of events, 2, WORDS]: the bursts that a check counts
    unseen_values: np.ndarray  # [slots, token columns, 2, WORDS]: the new categories
    groupings: np.ndarray  # [slots, groupings] of Grouping
    grouping_values: np.ndarray  # [slots, groupings, 4, WORDS]
    grouped: np.ndarray  # [slots] of GroupedBatch

    @classmethod
    def of(cls, state: State) -> "Arrays":
        return cls(
            checks=state["guard/checks"].view(_CHECK_STATE)[..., 0],
            cycles=state["guard/days"].view(_PROFILE_BIN)[..., 0],
            weeks=state["guard/weeks"].view(_PROFILE_BIN)[..., 0],
            spreads=state["guard/scales"].view(_SPREAD)[..., 0],
            newest=state["guard/clocks"].view(_NEWEST_BATCH)[..., 0],
            open_totals=state["guard/open"],
            burstiness=state["guard/burstiness"].view(_BURSTINESS)[..., 0],
            burst_values=state["guard/burst_values"],
            unseen_values=state["guard/unseen_values"],
            groupings=state["guard/groupings"].view(_GROUPING)[..., 0],
            grouping_values=state["guard/grouping_values"],
            grouped=state["guard/grouped"].view(_GROUPED_BATCH)[..., 0],
        )


def streaks_of(state: State) -> np.ndarray:
    """A view like those of `Arrays`: [slots, 1 + token columns] of Streak."""
    return state["guard/streaks"].view(_STREAK)[..., 0]


def declare_arrays(
    state: State, checks: int, event_checks: int, columns: int, bins: int
) -> frozenset[str]:
    """Declare the guard's arrays, for a cycle of so many bins. Returns their names."""
    groupings = 1 + columns  # By the request, or by a token column.
    week_bins = bins * _CYCLES_IN_WEEK
    blanks: dict[str, np.ndarray] = {
        "guard/checks": np.zeros((checks, _field_count(CheckState))),
        "guard/days": np.zeros((checks, bins, _field_count(ProfileBin)), np.float32),
        "guard/weeks": np.zeros((_WEEKLY_CHECKS, week_bins, _field_count(ProfileBin)), np.float32),
        "guard/scales": np.zeros((_SPREADS, _field_count(Spread))),
        "guard/open": np.zeros(event_checks),
        "guard/clocks": np.zeros(_field_count(NewestBatch), np.int64),
        "guard/burstiness": np.zeros((checks, _field_count(Burstiness))),
        "guard/burst_values": np.zeros((event_checks, _CHECK_SKETCHES, WORDS), np.int64),
        "guard/unseen_values": np.zeros((columns, _CHECK_SKETCHES, WORDS), np.int64),
        "guard/groupings": np.zeros((groupings, _field_count(Grouping))),
        "guard/grouping_values": np.zeros((groupings, _GROUPING_SKETCHES, WORDS), np.int64),
        "guard/grouped": np.zeros(_field_count(GroupedBatch), np.int64),
        "guard/streaks": np.zeros((1 + columns, _field_count(Streak)), np.int64),
    }
    for name, blank in blanks.items():
        state.declare(name, "slot", Role.STREAM, blank, optional=True)
    return frozenset(blanks)


def _field_count(fields: type) -> int:
    return len(fields.__annotations__)
