"""The categories of a shard's keys, in bounded memory."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from fourier_beam.models.features import counts
from fourier_beam.models.features.batch import Batch, Features, Steps
from fourier_beam.models.features.counts import Counted, Rules
from fourier_beam.models.features.hashing import combine
from fourier_beam.models.features.index import Index
from fourier_beam.models.losses import LOGISTIC, SOFTMAX
from fourier_beam.models.runtime.jit import compiled
from fourier_beam.models.settings import ModelSettings
from fourier_beam.models.state import Axis, Role, State

FACTORS = 16
COUNTS = "table/counts"  # The name of what is saved of an event.
_FIRST_FACTORS = 0.058 / 74  # Their deviation, over that of a random byte.
# The time scales of the counts, and the age at which a category is old, in units of the geometric
# mean of the micro-batch and the shortest period. With 5m and 1d: 51 minutes, 7 hours and 2 days.
_TIME_SCALES, _OLD = (0.6, 4.8, 38.4), 153.6
_EVIDENCE = 1.5
# Examples that pass from one stage of the model to the next at once.
PIECE = 4096
_KEPT = 0.75  # Of a full table, by an eviction.


class Piece(NamedTuple):
    """Some steps with their examples, as a Batch whose tokens go by example."""

    examples: Batch
    places: np.ndarray  # Of its examples in the whole batch.
    entries: np.ndarray  # Per token, its category's entry. Entry 0 is blank and never learned.
    columns: np.ndarray  # Per token.
    counts: np.ndarray  # Per example, the inputs from its categories' counts.


@compiled
def _tokens(
    event: np.ndarray,
    offsets: np.ndarray,
    hashes: np.ndarray,
    shares: np.ndarray,
    columns: np.ndarray,
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """The offsets, hashes and shares of some events, one after another."""
    starts = np.zeros(len(event) + 1, np.int64)
    for i, e in enumerate(event):
        starts[i + 1] = starts[i] + offsets[e + 1] - offsets[e]
    own_hashes, own_shares = np.empty(starts[-1], np.int64), np.empty(starts[-1], np.float32)
    own_columns = np.empty(starts[-1], np.uint16)
    for i, e in enumerate(event):
        for t in range(starts[i + 1] - starts[i]):
            own_hashes[starts[i] + t] = hashes[offsets[e] + t]
            own_shares[starts[i] + t] = shares[offsets[e] + t]
            own_columns[starts[i] + t] = columns[offsets[e] + t]
    return starts, own_hashes, own_shares, own_columns


class CategoryTable:
    """Gives a key's category a small entry when it is first seen, and a row at its second label.

    An entry has the category's counts and biases. A row has its factors, and what the mixers keep.
    A key holds 2^hash_bits categories with a row and as many without, and past that the quarter
    that was seen longest ago is dropped, as in Monolith (Liu et al., 2022). So a flood of ids that
    come once never costs a regular its row.

    That happens between two of the key's micro-batches, and depends on its events alone. However
    the stream is cut into calls, the same categories go at the same point.
    """

    def __init__(self, settings: ModelSettings, state: State) -> None:
        self._settings, self._state = settings, state
        self.most = 2**62  # Further categories are treated as unseen.
        self.columns = len(settings.token_columns)
        self.inputs = counts.INPUTS * self.columns
        self.saved_type = np.dtype((np.int8, (max(self.inputs, 1),)))
        self._index = Index(state, "category", "table/hashes", hashed=True)
        state.declare("table/entries", "category", Role.STATISTIC, np.zeros(counts.ENTRY, np.int32))
        state.declare("table/factors", "factors", Role.PARAMETER, np.zeros(FACTORS, np.float32))
        state.declare("table/keys", "slot", Role.STATISTIC, np.zeros(counts.EXAMPLES + 1, np.int64))
        state.declare("table/means", "slot", Role.STATISTIC, np.zeros(self.inputs, np.float32))
        unit = np.sqrt(settings.periods[0].length / settings.width)
        scales = unit * np.array(_TIME_SCALES)
        ages = np.outer([1, counts.FADING_AGES], np.arange(counts.FADING_AGES))
        self._fading = np.exp(-np.minimum(ages[..., None] / scales, 40))
        self._rules = Rules(
            settings.objective.loss, 2**settings.hash_bits, _OLD * unit, _EVIDENCE, True
        )

    def count_new(self, key_hashes: np.ndarray, events: Features) -> int:
        return self._index.count_new(self._of_keys(key_hashes, events.offsets, events.hashes))

    def pieces(
        self,
        examples: Batch,
        events: Features,
        prior: np.ndarray,
        saved: np.ndarray,
        in_turn: bool,
        wait: Callable[[], None],
    ) -> Iterator[Piece]:
        """Count the examples, and give them in pieces. `wait` is called before any array moves."""
        steps, whole = examples.steps.cut(PIECE)
        observed, expected = self._outcomes(examples, prior)
        ends, first = np.cumsum(steps.end - steps.start), 0
        while first < len(ends):
            begun = ends[first] - (steps.end[first] - steps.start[first])
            chosen = np.arange(first, np.searchsorted(ends, begun + PIECE, side="right"))
            own, places = _packed(steps.take(chosen))
            event, step_index = examples.event[places], examples.step_index[whole[chosen]]
            offsets, hashes, shares, columns = _tokens(
                event, events.offsets, events.hashes, events.shares, events.columns
            )
            keyed = self._of_keys(self._state["keys"][events.slot[event]], offsets, hashes)
            entries = self._enter(keyed, wait) if in_turn else self._index.find(keyed)
            inputs = np.empty((len(event), self.inputs), np.float32)
            found = Counted(entries, np.zeros_like(entries), inputs)
            done, size = counts.count(
                self._rules._replace(in_turn=in_turn),
                self._fading,
                self.columns,
                tuple(self._state[f"table/{name}"] for name in ("entries", "keys", "means")),
                own,
                step_index,
                (event, examples.batch_index, observed[places], expected[places]),
                (offsets, columns),
                saved,
                found,
                self._state.sizes["factors"],
            )
            self._admit(size, found.rows, hashes)
            if done:
                places = places[: own.end[done - 1]]
                piece = replace(
                    examples,
                    steps=own.take(np.arange(done)),
                    step_index=step_index[:done],
                    cycles=examples.cycles[whole[chosen[:done]]],
                    offsets=offsets,
                    rows=found.rows,
                    shares=shares,
                    tokens_by_example=True,
                    **{
                        n: getattr(examples, n)[places]
                        for n in ("event", "inputs", "target", "weight")
                    },
                )
                yield Piece(piece, places, entries, columns, inputs)
            if done < len(chosen):
                wait()
                self._evict(own.slot[done])
            first += done

    def unseen(self, saved: np.ndarray) -> np.ndarray:
        """From the saved inputs: where the volume on the longest time scale is nil."""
        return saved[:, counts.SCALES : self.inputs : counts.INPUTS] == 0

    def require_sound(self) -> None:
        """Raises ValueError if an entry points outside the arrays. Kernels check no bounds."""
        entries, sizes = self._state["table/entries"], self._state.sizes
        rows, slots = entries[:, counts.ROW], entries[:, counts.SLOT]
        inside = (rows >= 0) & (rows < sizes["factors"]) & (slots >= 0) & (slots < sizes["slot"])
        if not inside.all() or entries[0].any():
            raise ValueError("its table of categories is malformed")

    def _of_keys(self, keys: np.ndarray, offsets: np.ndarray, hashes: np.ndarray) -> np.ndarray:
        """It can be undone, so that a key's model is the one that it would have alone."""
        return np.repeat(keys, np.diff(offsets)) ^ hashes if self._settings.key else hashes

    def _outcomes(self, examples: Batch, prior: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each label, and what the base rate expects of it. The first class stands for all."""
        weight, label, loss = examples.weight, examples.target, self._rules.loss
        if loss == LOGISTIC:
            return weight * label, weight / (1 + np.exp(-prior[:, 0]))
        if loss == SOFTMAX:
            return weight * (label == 0), weight / np.exp(prior).sum(axis=1)
        return weight * label, weight

    def _enter(self, hashes: np.ndarray, wait: Callable[[], None]) -> np.ndarray:
        state, axes = self._state, tuple[Axis, ...](("category", "factors"))
        for axis in axes:
            if not state.has_room(axis, size := state.sizes[axis] + len(hashes)):
                wait()
                state.reserve(axis, size)
        return self._index.add(hashes, self.most)

    def _admit(self, size: int, rows: np.ndarray, hashes: np.ndarray) -> None:
        """New rows start at small factors drawn from their hash, since zeros would stay zero."""
        if size > (before := self._state.sizes["factors"]):
            self._state.grow("factors", size)
            new = np.flatnonzero(rows >= before)
            own = np.empty(size - before, np.int64)
            own[rows[new] - before] = combine(self._settings.seed, hashes[new])
            draws = np.stack([own, combine(own, 1)], axis=1).astype("<i8").view(np.int8)
            self._state["table/factors"][before:] = (draws + 0.5) * _FIRST_FACTORS

    def _evict(self, slot: int) -> None:
        state, capacity = self._state, self._rules.capacity
        entries, hashes = state["table/entries"], state["table/hashes"]
        rows, kept = entries[:, counts.ROW].copy(), entries[:, counts.FIRST] > 0
        own = kept & (entries[:, counts.SLOT] == slot)
        for column, kind in ((counts.SMALL, rows == 0), (counts.FULL, rows > 0)):
            if len(places := np.flatnonzero(own & kind)) > capacity:
                # By when it was last seen and then by hash, so that its place does not count.
                ties = (hashes[places] ^ state["keys"][slot]) >> 32 & 0xFFFFFFFF
                order = entries[places, counts.LAST].astype(np.int64) << 32 | ties
                spare = len(places) - int(capacity * _KEPT)
                kept[places[order <= np.partition(order, spare - 1)[spare - 1]]] = False
            state["table/keys"][slot, column] = kept[places].sum()
        kept[0], used = True, np.zeros(state.sizes["factors"], bool)
        used[rows[kept]] = True
        entries[:, counts.ROW] = (np.cumsum(used) - 1)[rows]
        state.keep("category", kept)
        if not used.all():
            state.keep("factors", used)
        self._index.rebuild()


def _packed(steps: Steps) -> tuple[Steps, np.ndarray]:
    """The steps with their examples side by side, and where each of those was."""
    sizes = steps.end - steps.start
    ends = np.cumsum(sizes)
    places = np.arange(ends[-1]) + np.repeat(steps.end - ends, sizes)
    return steps._replace(start=ends - sizes, end=ends), places
