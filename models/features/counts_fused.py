"""The counts of categories in Numba: one pass that updates them and gives the network's inputs.

Tests hold the inputs equal to definition.py, and the updates equal to counts_definition.py.
"""

from typing import Any, NamedTuple

import numpy as np

from fourier_beam.models.features.batch import Steps
from fourier_beam.models.features.counts import (
    CODES_PER_UNIT,
    INPUTS,
    LARGEST_CODE,
    MEAN_WINDOW,
    SCALES,
    CountRules,
)
from fourier_beam.models.features.index import find_in_place
from fourier_beam.models.runtime.jit import compiled, helper, uncounted
from fourier_beam.models.runtime.simd import (
    clamp,
    float32_bits,
    nearest,
    prefetch,
    store8,
    vector_of,
    zeros,
)

Entry = Any  # One record of counts.ENTRY. It points into its array, so it can be written to.
Key = Any  # One record of counts.KEY.

# Fading is looked up, by the two digits of an age in this base.
_AGE_BASE = 4096
_LOW_DIGIT, _HIGH_DIGIT = range(2)
_LARGEST_EXPONENT = 40  # Fading stops at exp(−40), which keeps the sums from being subnormal.
_PREFETCH_TOKENS = 64
_LARGEST_INT32 = 2**31 - 1
_FLOAT32_DOUBLING = 1 << 23  # What doubling a float32 adds to its bits.
# For each time scale.
_ZEROS = (0.0,) * SCALES
_HALVES = (0.5,) * SCALES
_ONES = (1.0,) * SCALES
_TWOS = (2.0,) * SCALES


class Counts(NamedTuple):
    """The counts of a shard. The last three arrays are views of its State."""

    rules: CountRules
    fading: np.ndarray  # From `fading_table`.
    entries: np.ndarray  # [categories] of counts.ENTRY. Entry 0 stays blank.
    keys: np.ndarray  # [slots] of counts.KEY.
    means: np.ndarray  # [slots, C * INPUTS] The mean of each code.


class ExamplesToCount(NamedTuple):
    """Some steps with their examples. Example b has the tokens offsets[b] to offsets[b + 1]."""

    steps: Steps
    step_ticks: np.ndarray  # [steps] The micro-batch in which each step is taken.
    event: np.ndarray  # [B] Each example's place in `event_ticks` and among the saved codes.
    event_ticks: np.ndarray  # [events] The micro-batch of each event.
    observed: np.ndarray  # [B] The weighted label.
    expected: np.ndarray  # [B] What the base rate expects of that.
    offsets: np.ndarray  # [B + 1]
    columns: np.ndarray  # [T] They rise within an example.


class Counted(NamedTuple):
    """What the table gives the network."""

    entries: np.ndarray  # [T] Each token's entry, or 0 if it has none.
    rows: np.ndarray  # [T] Each token's row of factors, or 0 if it has none.
    inputs: np.ndarray  # [B, C * INPUTS] float32


class ScoringTable(NamedTuple):
    """All that `look_up` reads. It is valid until the table next changes."""

    counts: Counts
    hash_table: np.ndarray  # `Index.table`, from a token's hash XOR its key's hash to its entry.
    key_hashes: np.ndarray  # [slots] They are zero if the job has no key.


class _Now(NamedTuple):
    clock: int  # The key's clock, with the present micro-batch counted.
    tick: int  # Since the key's first tick, so that it fits in an entry's 32 bits.


def fading_table(time_scales: tuple[float, ...]) -> np.ndarray:
    """[2, _AGE_BASE, S] exp(−age / time scale), for each value of the low and the high digit."""
    ages = np.outer([1, _AGE_BASE], np.arange(_AGE_BASE))
    return np.exp(-np.minimum(ages[..., None] / np.array(time_scales), _LARGEST_EXPONENT))


@helper
def _fade(fading: np.ndarray, age: int, scale: int) -> float:
    age = min(max(age, 0), _AGE_BASE**2 - 1)
    factor = fading[_LOW_DIGIT, age % _AGE_BASE, scale]
    if age < _AGE_BASE:
        return factor
    return factor * fading[_HIGH_DIGIT, age // _AGE_BASE, scale]


@helper
def _doublings(above: Any, below: Any) -> Any:
    """log2(above / below) of two vectors.

    Each logarithm is exact at powers of two and linear between, so it has the same bits on every
    machine.
    """
    return (float32_bits(above) - float32_bits(below)) * (1 / _FLOAT32_DOUBLING)


@helper
def _now(key: Key, tick: int) -> _Now:
    clock = key.clock + 1 if tick > key.newest_tick else key.clock
    return _Now(clock, min(max(tick - key.first_tick, 0), _LARGEST_INT32))


# From counts to inputs


@helper
def _faded(fading: np.ndarray, sums: Any, age: int) -> tuple[float, float, float]:
    """`sums` has a number for each of the three time scales."""
    return (
        sums[0] * _fade(fading, age, 0),
        sums[1] * _fade(fading, age, 1),
        sums[2] * _fade(fading, age, 2),
    )


@helper
def _column_vector(newness: float, volumes: Any, lifts: Any, length: float) -> Any:
    """A number for each of a column's INPUTS, in their places."""
    return vector_of((newness, *volumes, *lifts, length))


@helper
def _token_inputs(counts: Counts, entry: Entry, now: _Now) -> Any:
    """A vector of a token's newness, volumes and lifts. Nearly all are logarithms of ratios."""
    rules = counts.rules
    age = now.clock - entry.first_seen if entry.first_seen else 0
    key_age = min(now.clock, rules.old_age)
    category_age = min(age + 1, rules.old_age)

    # The events of the present micro-batch do not count until it is over.
    idle = now.clock - entry.last_seen
    pending = entry.pending if idle else 0.0
    events = (entry.volume[0] + pending, entry.volume[1] + pending, entry.volume[2] + pending)
    volumes = _faded(counts.fading, events, idle)

    unlabelled = now.tick - entry.last_labelled - 1
    observed = _faded(counts.fading, entry.observed, unlabelled)
    expected = _faded(counts.fading, entry.expected, unlabelled)

    evidence = (rules.evidence, rules.evidence, rules.evidence)
    offsets = _column_vector(0.0, _ONES, evidence, 1.0)
    above = _column_vector(key_age, volumes, observed, 0.0)
    below = _column_vector(category_age, _ZEROS, expected, 0.0) + offsets
    doublings = _doublings(above + offsets, below)
    if rules.lift_is_ratio:
        return doublings * _column_vector(1.0, _HALVES, _TWOS, 0.0)
    lifts = above / below * _column_vector(0.0, _ZEROS, _TWOS, 0.0)
    return doublings * _column_vector(1.0, _HALVES, _ZEROS, 0.0) + lifts


@helper
def _encode(
    counts: Counts, token_entries: np.ndarray, columns: np.ndarray, now: _Now, codes: np.ndarray
) -> None:
    """Write the C * INPUTS codes of one example, from the entries and columns of its tokens."""
    t = 0
    for column in range(counts.rules.columns):
        sums = zeros(counts.fading)
        length = 0
        while t < len(columns) and columns[t] == column:
            sums += _token_inputs(counts, counts.entries[token_entries[t]], now)
            length += 1
            t += 1
        scale = float(CODES_PER_UNIT)
        if length > 1:  # Then the inputs are the means of its tokens'.
            lengths = _column_vector(1.0, _ONES, _ONES, length)
            sums += _doublings(lengths, _column_vector(1.0, _ONES, _ONES, 1.0)) * length
            scale /= length
        store8(codes, column * INPUTS, clamp(nearest(sums * scale), -LARGEST_CODE, LARGEST_CODE))


@helper
def _centre(codes: np.ndarray, means: np.ndarray, inputs: np.ndarray) -> None:
    for i in range(len(means)):
        inputs[i] = np.float32(codes[i]) - means[i]


# How counts move


@helper
def _open_micro_batch(key: Key, tick: int) -> None:
    if not key.first_tick:
        key.first_tick = tick
    key.newest_tick = tick
    key.clock += 1


@helper
def _count_event(counts: Counts, entry: Entry, slot: int, now: _Now) -> None:
    if not entry.first_seen:
        entry.first_seen = now.clock
        entry.slot = slot
        counts.keys[slot].without_row += 1
    idle = now.clock - entry.last_seen
    if idle:
        for scale in range(SCALES):
            volume = entry.volume[scale] + entry.pending
            entry.volume[scale] = volume * _fade(counts.fading, idle, scale)
        entry.pending = 0
        entry.last_seen = now.clock
    entry.pending += 1


@helper
def _count_label(counts: Counts, entry: Entry, now: _Now, observed: float, expected: float) -> None:
    for scale in range(SCALES):
        fade = _fade(counts.fading, now.tick - entry.last_labelled, scale)
        entry.observed[scale] = entry.observed[scale] * fade + observed
        entry.expected[scale] = entry.expected[scale] * fade + expected
    entry.last_labelled = max(entry.last_labelled, now.tick)
    entry.labels += 1


@helper
def _give_row(key: Key, entry: Entry, row: int) -> None:
    entry.row = row
    key.without_row -= 1
    key.with_row += 1


@helper
def _move_means(key: Key, codes: np.ndarray, means: np.ndarray) -> None:
    key.examples = min(key.examples + 1, MEAN_WINDOW)
    share = np.float32(1 / key.examples)
    for i in range(len(means)):
        means[i] += (np.float32(codes[i]) - means[i]) * share


# Steps


@helper
def _prefetch_ahead(counts: Counts, token_entries: np.ndarray, t: int) -> None:
    """One entry for each token that is counted, since the core waits if many are asked at once."""
    prefetch(counts.entries, token_entries[min(t + _PREFETCH_TOKENS, len(token_entries) - 1)])


@helper
def _tick(examples: ExamplesToCount, step: int, example: int, key: Key, in_turn: bool) -> int:
    """An event that is only scored is taken to be in its key's newest micro-batch, or later."""
    if in_turn:
        return examples.step_ticks[step]
    return max(examples.event_ticks[examples.event[example]], key.newest_tick)


@helper
def _predict_step(
    counts: Counts,
    examples: ExamplesToCount,
    step: int,
    in_turn: bool,
    saved: np.ndarray,
    result: Counted,
) -> None:
    """Fix each example's codes, and then count it towards the volume of its categories."""
    slot = examples.steps.slot[step]
    end = examples.steps.end[step]
    key = counts.keys[slot]
    for example in range(examples.steps.start[step], end):
        now = _now(key, _tick(examples, step, example, key, in_turn))
        first, last = examples.offsets[example], examples.offsets[example + 1]
        codes = saved[examples.event[example]]
        _encode(counts, result.entries[first:last], examples.columns[first:last], now, codes)
        for t in range(first, last):
            _prefetch_ahead(counts, result.entries, t)
            entry = counts.entries[result.entries[t]]
            if in_turn and result.entries[t]:
                _count_event(counts, entry, slot, now)
            result.rows[t] = entry.row
        _centre(codes, counts.means[slot], result.inputs[example])


@helper
def _update_step(
    counts: Counts,
    examples: ExamplesToCount,
    step: int,
    in_turn: bool,
    saved: np.ndarray,
    result: Counted,
    next_row: int,
) -> int:
    """Count each example's label. Its inputs come from its saved codes. Returns `next_row`."""
    slot = examples.steps.slot[step]
    end = examples.steps.end[step]
    key = counts.keys[slot]
    for example in range(examples.steps.start[step], end):
        now = _now(key, _tick(examples, step, example, key, in_turn))
        for t in range(examples.offsets[example], examples.offsets[example + 1]):
            _prefetch_ahead(counts, result.entries, t)
            entry = counts.entries[result.entries[t]]
            if entry.first_seen:
                if entry.labels and not entry.row:
                    _give_row(key, entry, next_row)
                    next_row += 1
                observed = examples.observed[example]
                _count_label(counts, entry, now, observed, examples.expected[example])
            else:  # The category was evicted while the label was on its way.
                result.entries[t] = 0
            result.rows[t] = entry.row
        codes = saved[examples.event[example]]
        _move_means(key, codes, counts.means[slot])
        _centre(codes, counts.means[slot], result.inputs[example])
    return next_row


@uncounted
def count(
    counts: Counts,
    examples: ExamplesToCount,
    in_turn: bool,
    saved: np.ndarray,
    result: Counted,
    next_row: int,
) -> tuple[int, int]:
    """Take the steps, but stop before a micro-batch whose key must first evict.

    `result` comes with its entries, and gets its rows and inputs. `saved` [events, C * INPUTS] has
    the codes: predicting an event writes them, and learning it reads them. A prediction that is not
    `in_turn` changes no count. Categories that earn a row get `next_row` and those after it.

    Returns the number of steps that were taken, and the next row that is free.
    """
    steps = examples.steps
    for step in range(len(steps.slot)):
        if steps.is_update[step]:
            next_row = _update_step(counts, examples, step, in_turn, saved, result, next_row)
            continue
        key = counts.keys[steps.slot[step]]
        if in_turn and examples.step_ticks[step] > key.newest_tick:
            if max(key.without_row, key.with_row) > counts.rules.capacity:
                return step, next_row
            _open_micro_batch(key, examples.step_ticks[step])
        _predict_step(counts, examples, step, in_turn, saved, result)
    return len(steps.slot), next_row


@compiled
def look_up(
    table: ScoringTable,
    steps: Steps,
    slot: np.ndarray,
    event_ticks: np.ndarray,
    offsets: np.ndarray,
    hashes: np.ndarray,
    columns: np.ndarray,
) -> Counted:
    """What `CategoryTable.pieces` gives for events that are only scored. It changes nothing.

    Example b is event b, and `steps` must predict each of them. `event_ticks` [B] has the events'
    ticks, and the other arrays are as in `Features`.
    """
    size = len(slot)
    width = table.counts.rules.columns * INPUTS
    entries = np.empty(len(hashes), np.int64)
    for event in range(size):
        key_hash = table.key_hashes[slot[event]]
        for t in range(np.uint64(offsets[event]), np.uint64(offsets[event + 1])):
            entries[t] = hashes[t] ^ key_hash
    find_in_place(table.hash_table, entries, True)
    no_labels = np.empty(0)
    examples = ExamplesToCount(
        steps=steps,
        step_ticks=np.empty(0, np.int64),  # Only steps that are in turn read theirs.
        event=np.arange(size),
        event_ticks=event_ticks,
        observed=no_labels,
        expected=no_labels,
        offsets=offsets,
        columns=columns,
    )
    result = Counted(entries, np.zeros_like(entries), np.empty((size, width), np.float32))
    count(table.counts, examples, False, np.empty((size, width), np.int8), result, 0)
    return result
