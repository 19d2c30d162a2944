"""Streaming counts for each category, and the inputs that a network gets from them.

An event's inputs are fixed when it is predicted, from the events of earlier micro-batches and the
labels known by then. They are saved with it, a byte each, and learned from as they were.

Age and volume go by a key's own clock, which counts its micro-batches that had events. So a gap in
the stream, or a checkpoint that is a week old, does not make every category look idle.
"""

from typing import NamedTuple

import numpy as np

from fourier_beam.models.features.batch import Steps
from fourier_beam.models.losses import LOGISTIC, POISSON, SOFTMAX
from fourier_beam.models.runtime.jit import compiled, helper
from fourier_beam.models.runtime.simd import prefetch

SCALES = 3
# A category's entry fills a cache line. First come floats: for each time scale the fading sums of
# its events, its labels and the labels expected at the base rate; then its events of the present
# micro-batch, and its labels in all. The rest are integers: the clock when it was first and last
# seen, the micro-batch of its last label, its row or 0, and its key's slot.
VOLUME, OBSERVED, EXPECTED = 0, 3, 6
PENDING, LABELS, FIRST, LAST, LABELLED, ROW, SLOT = range(9, 16)
ENTRY = 16
# For each key: its clock, the first and the newest micro-batch that it predicted, its categories
# without and with a row, and the examples behind the means of its inputs.
CLOCK, ORIGIN, NEWEST, SMALL, FULL, EXAMPLES = range(6)
# For each column: how new the category is, its volumes, observed over expected, the list's length.
INPUTS = 2 + 2 * SCALES
FADING_AGES = 4096
_MEAN_WINDOW = 100_000


class Rules(NamedTuple):
    loss: int
    capacity: int  # Of a key: categories with a row, and as many without.
    old: float  # The age from which a category is no longer new.
    evidence: float  # In expected labels, that observed equals expected.
    in_turn: bool


class Counted(NamedTuple):
    """Per token of each example, and then per example."""

    entries: np.ndarray
    rows: np.ndarray
    inputs: np.ndarray


@helper
def _log2(value: float) -> float:
    """Exact at powers of two and linear between, so it has the same bits on every machine."""
    return (np.float32(value).view(np.int32) - (127 << 23)) / (1 << 23)


@helper
def _fade(fading: np.ndarray, age: int, scale: int) -> float:
    """fading[1] has the multiples of FADING_AGES."""
    age = min(max(age, 0), FADING_AGES**2 - 1)
    factor = fading[0, age % FADING_AGES, scale]
    return factor if age < FADING_AGES else factor * fading[1, age // FADING_AGES, scale]


@helper
def _describe(
    rules: Rules,
    fading: np.ndarray,
    sums: np.ndarray,
    notes: np.ndarray,
    entry: int,
    now: tuple[int, int],
    pooled: np.ndarray,
) -> None:
    """Add a category's figures, in doublings, to `pooled`."""
    clock, index = now
    age = clock - notes[entry, FIRST] if notes[entry, FIRST] else 0
    pooled[0] += _log2(min(clock, rules.old)) - _log2(min(age + 1, rules.old))
    idle, silent = clock - notes[entry, LAST], index - notes[entry, LABELLED] - 1
    for s in range(SCALES):
        volume = sums[entry, VOLUME + s] + (sums[entry, PENDING] if idle else 0)
        pooled[1 + s] += _log2(1 + volume * _fade(fading, idle, s)) / 2
        fade = _fade(fading, silent, s)
        observed, expected = sums[entry, OBSERVED + s] * fade, sums[entry, EXPECTED + s] * fade
        if rules.loss in (LOGISTIC, POISSON, SOFTMAX):
            ratio = _log2(observed + rules.evidence) - _log2(expected + rules.evidence)
        else:
            ratio = observed / (expected + rules.evidence)
        pooled[1 + SCALES + s] += 2 * ratio


@helper
def _see(fading: np.ndarray, sums: np.ndarray, notes: np.ndarray, entry: int, clock: int) -> None:
    idle = clock - notes[entry, LAST]
    if idle:
        for s in range(SCALES):
            volume = sums[entry, VOLUME + s] + sums[entry, PENDING]
            sums[entry, VOLUME + s] = volume * _fade(fading, idle, s)
        sums[entry, PENDING], notes[entry, LAST] = 0, clock
    sums[entry, PENDING] += 1


@helper
def _label(
    fading: np.ndarray,
    sums: np.ndarray,
    notes: np.ndarray,
    entry: int,
    index: int,
    label: tuple[float, float],
) -> None:
    for s in range(SCALES):
        fade = _fade(fading, index - notes[entry, LABELLED], s)
        sums[entry, OBSERVED + s] = sums[entry, OBSERVED + s] * fade + label[0]
        sums[entry, EXPECTED + s] = sums[entry, EXPECTED + s] * fade + label[1]
    notes[entry, LABELLED] = max(notes[entry, LABELLED], index)
    sums[entry, LABELS] += 1


@helper
def _index(keys: np.ndarray, slot: int, batch_index: int) -> int:
    """A micro-batch counted from the key's first, which fits in 32 bits."""
    return min(max(batch_index - keys[slot, ORIGIN], 0), 2**31 - 1)


@compiled
def count(
    rules: Rules,
    fading: np.ndarray,
    column_count: int,
    state: tuple[np.ndarray, ...],
    steps: Steps,
    step_index: np.ndarray,
    examples: tuple[np.ndarray, ...],
    tokens: tuple[np.ndarray, ...],
    saved: np.ndarray,
    result: Counted,
    next_row: int,
) -> tuple[int, int]:
    """Take the steps, up to one whose key must first evict. Gives their number and `next_row`."""
    notes, keys, means = state
    sums = notes.view(np.float32)
    event, batch_index, observed, expected = examples
    offsets, columns = tokens
    entries, rows, inputs = result
    pooled, width = np.zeros(INPUTS), column_count * INPUTS
    for step in range(len(steps.slot)):
        slot, start, end = steps.slot[step], steps.start[step], steps.end[step]
        learn = steps.is_update[step]
        if rules.in_turn and not learn and step_index[step] > keys[slot, NEWEST]:
            if max(keys[slot, SMALL], keys[slot, FULL]) > rules.capacity:
                return step, next_row
            keys[slot, ORIGIN] = keys[slot, ORIGIN] or step_index[step]
            keys[slot, CLOCK], keys[slot, NEWEST] = keys[slot, CLOCK] + 1, step_index[step]
        for example in range(start, end):
            e, t = event[example], offsets[example]
            for soon in range(offsets[example + 1], offsets[min(example + 2, end)]):
                prefetch(notes, entries[soon] * ENTRY)
            when = step_index[step] if rules.in_turn else max(batch_index[e], keys[slot, NEWEST])
            clock = keys[slot, CLOCK] + (not learn and when > keys[slot, NEWEST])
            index = _index(keys, slot, when)
            for column in range(column_count):
                length = 0
                while t < offsets[example + 1] and columns[t] == column:
                    t += 1
                    length += 1
                if learn:
                    continue
                for i in range(INPUTS):
                    pooled[i] = 0
                for own in range(t - length, t):
                    _describe(rules, fading, sums, notes, entries[own], (clock, index), pooled)
                length = max(length, 1)
                pooled[INPUTS - 1] = length * _log2(length)
                for i in range(INPUTS):
                    code = np.rint(pooled[i] * (8 / length))
                    saved[e, column * INPUTS + i] = min(max(code, -127), 127)
            for t in range(offsets[example], offsets[example + 1]):
                entry = entries[t]
                if learn and notes[entry, FIRST]:
                    if not notes[entry, ROW] and sums[entry, LABELS]:
                        notes[entry, ROW], next_row = next_row, next_row + 1
                        keys[slot, SMALL] -= 1
                        keys[slot, FULL] += 1
                    _label(
                        fading, sums, notes, entry, index, (observed[example], expected[example])
                    )
                elif learn:  # It was evicted while the label was on its way.
                    entries[t] = 0
                elif rules.in_turn and entry:
                    if not notes[entry, FIRST]:
                        notes[entry, FIRST], notes[entry, SLOT] = clock, slot
                        keys[slot, SMALL] += 1
                    _see(fading, sums, notes, entry, clock)
                rows[t] = notes[entry, ROW]
            if learn:
                keys[slot, EXAMPLES] = min(keys[slot, EXAMPLES] + 1, _MEAN_WINDOW)
                pace = np.float32(1 / keys[slot, EXAMPLES])
                for i in range(width):
                    means[slot, i] += (np.float32(saved[e, i]) - means[slot, i]) * pace
            for i in range(width):
                inputs[example, i] = np.float32(saved[e, i]) - means[slot, i]
    return len(steps.slot), next_row
