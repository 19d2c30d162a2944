"""What is counted of each category, and the inputs that a network gets from those counts.

This file names the data. definition.py says how counts become inputs, counts_definition.py says
how they move, and counts_fused.py does both in Numba.

An event's inputs are fixed when it is predicted, from the events of earlier micro-batches and the
labels known by then. They are saved with the event, a byte each, and are learned from as they were.

Time is measured in two ways. A tick is the number of a micro-batch on the time axis, and labels
fade by ticks. A key's clock counts only its micro-batches that had events, and age and volume go
by that. So a gap in the stream, or a checkpoint that is a week old, does not make every category
look idle.
"""

from typing import NamedTuple

import numpy as np

from fourier_beam.models.features.records import Array

# Every sum is kept at this many time scales, from short to long. Shapes call it S.
SCALES = 3

# A category's entry. It fills a cache line, and is stored as 16 int32s in "table/entries".
ENTRY = np.dtype(
    [
        ("volume", np.float32, SCALES),  # The fading sum of its events, without the pending ones.
        ("observed", np.float32, SCALES),  # The fading sum of its labels.
        ("expected", np.float32, SCALES),  # The same sum of what the base rate expected of them.
        ("pending", np.float32),  # Its events in the micro-batch `last_seen`.
        ("labels", np.float32),  # The number of its labels.
        ("first_seen", np.int32),  # On its key's clock. It is 0 until the category has been seen.
        ("last_seen", np.int32),  # On its key's clock.
        ("last_labelled", np.int32),  # In ticks since its key's first.
        ("row", np.int32),  # Its row of factors, or 0 if it has none.
        ("slot", np.int32),  # Its key's slot.
    ],
    align=True,
)

# What is counted of a key. It is stored as 6 int64s in "table/keys".
KEY = np.dtype(
    [
        ("clock", np.int64),  # The number of micro-batches in which it has predicted.
        ("first_tick", np.int64),  # The first of those,
        ("newest_tick", np.int64),  # and the newest.
        ("without_row", np.int64),  # The number of its categories that have no factors,
        ("with_row", np.int64),  # and of those that have.
        ("examples", np.int64),  # The number of examples behind the means of its inputs.
    ],
    align=True,
)

# The places of a column's inputs. Volumes and lifts have one place for each time scale.
NEWNESS = 0  # How much younger the category is than its key.
VOLUMES = 1  # How often it has come of late.
LIFTS = VOLUMES + SCALES  # How far its labels have been above the base rate.
LENGTH = LIFTS + SCALES  # How many tokens the event has in the column.
INPUTS = LENGTH + 1

# An input is rounded to a code, which is a whole number of eighths that fits in a byte.
CODES_PER_UNIT = 8
LARGEST_CODE = 127
# A network gets each code less its mean over about this many learned examples.
MEAN_WINDOW = 100_000
# An eviction leaves a key this share of its capacity.
KEPT_SHARE = 0.75


class CountRules(NamedTuple):
    """The settings of the counts. Ages and time scales are in micro-batches."""

    columns: int  # C, the number of token columns.
    capacity: int  # A key keeps this many categories with a row, and as many without.
    time_scales: tuple[float, ...]  # [S] A sum fades by exp(−age / time scale).
    old_age: float  # From this age on, a category is not new at all.
    evidence: float  # A lift is shrunk as if this many more labels had been just as expected.
    lift_is_ratio: bool  # True for classes and counts. For other numbers a lift is a mean.


class TokenCounts(NamedTuple):
    """The fields of ENTRY that a prediction reads, for each token. An unseen token's are zero."""

    volume: Array  # [T, S]
    observed: Array  # [T, S]
    expected: Array  # [T, S]
    pending: Array  # [T]
    first_seen: Array  # [T]
    last_seen: Array  # [T]
    last_labelled: Array  # [T]


class KeyClocks(NamedTuple):
    """The fields of KEY that a prediction reads, for each example's key."""

    clock: Array  # [B]
    first_tick: Array  # [B]
    newest_tick: Array  # [B]
