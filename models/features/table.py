"""The categories of a shard's keys, in bounded memory."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from fourier_beam.models.features.batch import Batch, Features, Steps
from fourier_beam.models.features.counts import (
    ENTRY,
    INPUTS,
    KEY,
    SCALES,
    VOLUMES,
    CountRules,
    KeyClocks,
    TokenCounts,
)
from fourier_beam.models.features.counts_fused import (
    Counted,
    Counts,
    ExamplesToCount,
    ScoringTable,
    count,
    fading_table,
)
from fourier_beam.models.features.eviction import evict
from fourier_beam.models.features.hashing import combine
from fourier_beam.models.features.index import NO_LIMIT, Index
from fourier_beam.models.features.records import as_records, blank_record
from fourier_beam.models.losses import LOGISTIC, POISSON, SOFTMAX
from fourier_beam.models.runtime.jit import compiled
from fourier_beam.models.settings import ModelSettings
from fourier_beam.models.state import Axis, Role, State

FACTORS = 16
COUNTS = "table/counts"  # The name under which an event's codes are saved.
LONGEST_STEP = 4096  # In examples. A longer step is taken as several.

# The time scales of the counts, and the age at which a category is old, in units of the geometric
# mean of the micro-batch and the shortest period. With 5m and 1d the time scales are 51 minutes,
# 7 hours and 2 days.
_TIME_SCALES = (0.6, 4.8, 38.4)
_OLD_AGE = 153.6
_EVIDENCE = 1.5

_FIRST_FACTORS_DEVIATION = 0.058
_RANDOM_BYTE_DEVIATION = 74


class Piece(NamedTuple):
    """Some steps with their examples, as a Batch whose tokens go by example."""

    examples: Batch
    places: np.ndarray  # [B] The places of its examples in the whole batch.
    entries: np.ndarray  # [T] Each token's entry. Entry 0 is blank and is never learned.
    columns: np.ndarray  # [T]
    counts: np.ndarray  # [B, C * INPUTS] The inputs from the categories' counts.
    sizes: dict[Axis, int]  # Of the State's axes. Later pieces may be adding to them already.


class LookedUpCategories(NamedTuple):
    """What the table has for some events. `definition.count_inputs` makes inputs of it."""

    entries: np.ndarray  # [T] Each token's entry, or 0 if it has none.
    rows: np.ndarray  # [T] Each token's row of factors, or 0 if it has none.
    examples: np.ndarray  # [T] Each token's event.
    columns: np.ndarray  # [T] As int64.
    counts: TokenCounts
    keys: KeyClocks
    means: np.ndarray  # [B, C * INPUTS] The means of the codes of each event's key.


class _Tokens(NamedTuple):
    """The tokens of some examples. The fields are as in `Features`."""

    offsets: np.ndarray
    hashes: np.ndarray
    shares: np.ndarray
    columns: np.ndarray


class _Outcomes(NamedTuple):
    observed: np.ndarray  # [B] The weighted label.
    expected: np.ndarray  # [B] What the base rate expects of that.


class CategoryTable:
    """Gives a key's category a small entry when it is first seen, and a row at its second label.

    An entry has the category's counts and biases. A row has its factors, and what the mixers keep.
    A key keeps 2^hash_bits categories with a row and as many without, and past that the quarter
    that was seen longest ago is dropped, as in Monolith (Liu et al., 2022). So a flood of ids that
    come once never costs a regular its row.

    An eviction happens between two of the key's micro-batches, and depends on that key's events
    alone. However the stream is cut into calls, the same categories go at the same point.

    Its arrays in the State are:

        table/hashes   [categories]         the token's hash, XOR its key's hash
        table/entries  [categories]         records of counts.ENTRY
        table/factors  [rows, F]            which the network learns
        table/keys     [slots]              records of counts.KEY
        table/means    [slots, C * INPUTS]  the mean of each code
    """

    def __init__(self, settings: ModelSettings, state: State) -> None:
        self._settings = settings
        self._state = state
        self.most_categories = NO_LIMIT  # Categories past this number are treated as unseen.
        self.columns = len(settings.token_columns)
        self.inputs = INPUTS * self.columns
        self.saved_type = np.dtype((np.int8, (max(self.inputs, 1),)))
        self.rules = _count_rules(settings)
        self._fading = fading_table(self.rules.time_scales)
        self._index = Index(state, "category", "table/hashes", hashed=True)
        state.declare("table/entries", "category", Role.STATISTIC, blank_record(ENTRY, np.int32))
        state.declare("table/factors", "factors", Role.PARAMETER, np.zeros(FACTORS, np.float32))
        state.declare("table/keys", "slot", Role.STATISTIC, blank_record(KEY, np.int64))
        state.declare("table/means", "slot", Role.STATISTIC, np.zeros(self.inputs, np.float32))

    def pieces(
        self,
        examples: Batch,
        events: Features,
        prior: np.ndarray,
        saved: np.ndarray,
        in_turn: bool,
        wait: Callable[[], None],
        size: int = LONGEST_STEP,
    ) -> Iterator[Piece]:
        """Count the examples, and give them in pieces of at most `size`.

        `prior` [B, K] has the outputs of a model that knows only the base rate, and `saved` has
        each event's codes. Events that are not `in_turn` are only scored, and leave no trace.
        Earlier pieces may still be in use on other threads, so `wait` is called before any array
        moves.
        """
        examples = _with_short_steps(examples)
        outcomes = self._outcomes(examples, prior)
        sizes = examples.steps.end - examples.steps.start
        ends = np.cumsum(sizes)
        first = 0
        while first < len(ends):
            examples_before = ends[first] - sizes[first]
            last = int(np.searchsorted(ends, examples_before + size, side="right"))
            chosen = np.arange(first, last)
            piece = self._piece(examples, chosen, events, outcomes, saved, in_turn, wait)
            if piece is not None:
                first += len(piece.examples.steps.slot)
                yield piece
            if first < last:
                wait()
                evict(self._state, self.counts(), self._index, examples.steps.slot[first])

    def looked_up(self, events: Features) -> LookedUpCategories:
        """Copies of what a prediction of these events reads, by which tests run the definition."""
        counts = self.counts()
        key_hashes = self._state["keys"][events.slot]
        places = self._index.find(self._keyed(key_hashes, events.offsets, events.hashes))
        entries = counts.entries[places]
        keys = counts.keys[events.slot]
        return LookedUpCategories(
            entries=places,
            rows=entries["row"].astype(np.int64),
            examples=events.event_of_token(),
            columns=events.columns.astype(np.int64),
            counts=TokenCounts(*(entries[field].copy() for field in TokenCounts._fields)),
            keys=KeyClocks(*(keys[field].copy() for field in KeyClocks._fields)),
            means=counts.means[events.slot],
        )

    def for_scoring(self) -> ScoringTable:
        """The first argument of `counts_fused.look_up`."""
        key_hashes = self._state["keys"]
        if not self._settings.key:
            key_hashes = np.zeros_like(key_hashes)
        return ScoringTable(self.counts(), self._index.table, key_hashes)

    def count_new(self, key_hashes: np.ndarray, events: Features) -> int:
        """The number of entries that these events would add. `key_hashes` has one per event."""
        return self._index.count_new(self._keyed(key_hashes, events.offsets, events.hashes))

    def unseen(self, saved: np.ndarray) -> np.ndarray:
        """[B, C] From events' saved codes, where the volume on the longest time scale was zero."""
        longest_volume = VOLUMES + SCALES - 1
        return saved[:, longest_volume : self.inputs : INPUTS] == 0

    def require_sound(self) -> None:
        """Raises ValueError if an entry points outside the arrays. No fused loop checks that."""
        entries = self.counts().entries
        sizes = self._state.sizes
        row_exists = (entries["row"] >= 0) & (entries["row"] < sizes["factors"])
        slot_exists = (entries["slot"] >= 0) & (entries["slot"] < sizes["slot"])
        first_is_blank = not self._state["table/entries"][0].any()
        if not (row_exists.all() and slot_exists.all() and first_is_blank):
            raise ValueError("its table of categories is malformed")

    def counts(self) -> Counts:
        """Views of the State, which are good until it next grows."""
        return Counts(
            rules=self.rules,
            fading=self._fading,
            entries=as_records(self._state["table/entries"], ENTRY),
            keys=as_records(self._state["table/keys"], KEY),
            means=self._state["table/means"],
        )

    def _piece(
        self,
        examples: Batch,
        chosen: np.ndarray,
        events: Features,
        outcomes: _Outcomes,
        saved: np.ndarray,
        in_turn: bool,
        wait: Callable[[], None],
    ) -> Piece | None:
        """Count the `chosen` steps, up to one whose key must evict. None if that is the first."""
        steps, places = _side_by_side(examples.steps.take(chosen))
        event = examples.event[places]
        tokens = _gather_tokens(event, events.offsets, events.hashes, events.shares, events.columns)
        hashes = self._keyed(self._state["keys"][events.slot[event]], tokens.offsets, tokens.hashes)
        entries = self._add_entries(hashes, wait) if in_turn else self._index.find(hashes)
        to_count = ExamplesToCount(
            steps=steps,
            step_ticks=examples.step_ticks[chosen],
            event=event,
            event_ticks=examples.event_ticks,
            observed=outcomes.observed[places],
            expected=outcomes.expected[places],
            offsets=tokens.offsets,
            columns=tokens.columns,
        )
        inputs = np.empty((len(event), self.inputs), np.float32)
        counted = Counted(entries=entries, rows=np.zeros_like(entries), inputs=inputs)
        next_row = self._state.sizes["factors"]
        steps_taken, row_count = count(self.counts(), to_count, in_turn, saved, counted, next_row)
        self._start_new_rows(row_count, counted.rows, tokens.hashes)
        if not steps_taken:
            return None

        chosen = chosen[:steps_taken]
        places = places[: steps.end[steps_taken - 1]]
        offsets = tokens.offsets[: len(places) + 1]
        counted_tokens = slice(offsets[-1])
        batch = replace(
            examples,
            steps=steps.take(np.arange(steps_taken)),
            step_ticks=examples.step_ticks[chosen],
            cycles=examples.cycles[chosen],
            event=examples.event[places],
            inputs=examples.inputs[places],
            target=examples.target[places],
            weight=examples.weight[places],
            offsets=offsets,
            rows=counted.rows[counted_tokens],
            shares=tokens.shares[counted_tokens],
            tokens_by_example=True,
        )
        return Piece(
            examples=batch,
            places=places,
            entries=entries[counted_tokens],
            columns=tokens.columns[counted_tokens],
            counts=inputs[: len(places)],
            sizes=dict(self._state.sizes),
        )

    def _keyed(self, key_hashes: np.ndarray, offsets: np.ndarray, hashes: np.ndarray) -> np.ndarray:
        """The hashes by which the index knows tokens, so that each key has entries of its own.

        An eviction undoes the XOR, so that a key drops the categories that it would drop alone.
        """
        if not self._settings.key:
            return hashes
        return np.repeat(key_hashes, np.diff(offsets)) ^ hashes

    def _outcomes(self, examples: Batch, prior: np.ndarray) -> _Outcomes:
        """Of several classes, only the first is counted."""
        weight = examples.weight
        label = examples.target
        loss = self._settings.objective.loss
        if loss == LOGISTIC:
            return _Outcomes(weight * label, weight / (1 + np.exp(-prior[:, 0])))
        if loss == SOFTMAX:
            return _Outcomes(weight * (label == 0), weight / np.exp(prior).sum(axis=1))
        return _Outcomes(weight * label, weight)

    def _add_entries(self, hashes: np.ndarray, wait: Callable[[], None]) -> np.ndarray:
        """Each token's entry. Room is made first, in case every token needs an entry and a row."""
        axes: tuple[Axis, ...] = ("category", "factors")
        for axis in axes:
            size = self._state.sizes[axis] + len(hashes)
            if not self._state.has_room(axis, size):
                wait()
                self._state.reserve(axis, size)
        return self._index.add(hashes, self.most_categories)

    def _start_new_rows(self, row_count: int, rows: np.ndarray, hashes: np.ndarray) -> None:
        """Grow the factors to `row_count`. `rows` and `hashes` are the tokens', each [T]."""
        first_new = self._state.sizes["factors"]
        if row_count <= first_new:
            return
        self._state.grow("factors", row_count)
        tokens = np.flatnonzero(rows >= first_new)
        row_hashes = np.empty(row_count - first_new, np.int64)
        row_hashes[rows[tokens] - first_new] = hashes[tokens]
        factors = self._state.stale("table/factors")  # No device has the new rows yet.
        factors[first_new:] = _first_factors(row_hashes, self._settings.seed)


def _count_rules(settings: ModelSettings) -> CountRules:
    unit = float(np.sqrt(settings.periods[0].length / settings.width))  # In micro-batches.
    return CountRules(
        columns=len(settings.token_columns),
        capacity=2**settings.hash_bits,
        time_scales=tuple(unit * scale for scale in _TIME_SCALES),
        old_age=_OLD_AGE * unit,
        evidence=_EVIDENCE,
        lift_is_ratio=settings.objective.loss in (LOGISTIC, POISSON, SOFTMAX),
    )


def _first_factors(hashes: np.ndarray, seed: int) -> np.ndarray:
    """[rows, F] Small factors, since zeros would stay zero. They are the bytes of two hashes."""
    first_half = combine(seed, hashes)
    second_half = combine(first_half, 1)
    random_bytes = np.stack([first_half, second_half], axis=1).astype("<i8").view(np.int8)
    return (random_bytes + 0.5) * (_FIRST_FACTORS_DEVIATION / _RANDOM_BYTE_DEVIATION)


def _with_short_steps(examples: Batch) -> Batch:
    """The same batch, with every step cut to fit in a piece."""
    steps, source = examples.steps.cut(LONGEST_STEP)
    return replace(
        examples,
        steps=steps,
        step_ticks=examples.step_ticks[source],
        cycles=examples.cycles[source],
    )


def _side_by_side(steps: Steps) -> tuple[Steps, np.ndarray]:
    """The steps with their examples numbered from 0, and the old number of each example."""
    sizes = steps.end - steps.start
    ends = np.cumsum(sizes)
    places = np.arange(ends[-1]) + np.repeat(steps.end - ends, sizes)
    return steps._replace(start=ends - sizes, end=ends), places


@compiled
def _gather_tokens(
    event: np.ndarray,
    offsets: np.ndarray,
    hashes: np.ndarray,
    shares: np.ndarray,
    columns: np.ndarray,
) -> _Tokens:
    """The tokens of each example's `event`, one example after another."""
    new_offsets = np.zeros(len(event) + 1, np.int64)
    for example in range(len(event)):
        length = offsets[event[example] + 1] - offsets[event[example]]
        new_offsets[example + 1] = new_offsets[example] + length
    new_hashes = np.empty(new_offsets[-1], np.int64)
    new_shares = np.empty(new_offsets[-1], np.float32)
    new_columns = np.empty(new_offsets[-1], np.uint16)
    for example in range(len(event)):
        source = offsets[event[example]]
        target = new_offsets[example]
        for t in range(new_offsets[example + 1] - target):
            new_hashes[target + t] = hashes[source + t]
            new_shares[target + t] = shares[source + t]
            new_columns[target + t] = columns[source + t]
    return _Tokens(new_offsets, new_hashes, new_shares, new_columns)
