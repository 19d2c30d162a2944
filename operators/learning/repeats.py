"""Which rows are new events, which are repeats, and which are too old to tell."""

import copy
import functools
from collections.abc import Mapping

import numpy as np

from fourier_beam.models.cycles.clock import BEFORE_ALL
from fourier_beam.models.features.hashing import mix
from fourier_beam.models.features.index import Index
from fourier_beam.models.runtime.jit import compiled
from fourier_beam.models.state import Role, State
from fourier_beam.operators.learning.archive import Archive

NEW, REPEAT, BRINGS_LABEL, TOO_OLD = range(4)
# What is remembered of an id. Where ids are hashes of rows, COPIES counts the identical rows
# accepted, and MET those that came in input number INPUT.
SLOT, TIME, LABELLED, COPIES, INPUT, MET = range(6)
# Past this many, the recent ids go to the archive.
MOST_RECENT = 100_000
_POSITIVE = 2**63 - 1


@compiled
def _judge(
    recent: np.ndarray,
    newest: np.ndarray,
    rows: tuple[np.ndarray, ...],
    window: int,
    moves: bool,
) -> tuple[np.ndarray, np.ndarray]:
    entries, slots, times, labelled, id_hashes, hashed_inputs = rows
    verdicts, ids = np.full(len(entries), REPEAT, np.int8), id_hashes.copy()
    for i in range(len(entries)):
        entry, slot, hashed_input, twin = entries[i], slots[i], hashed_inputs[i], 0
        horizon = max(newest[slot], times[i]) - window
        if times[i] < horizon:
            verdicts[i] = TOO_OLD
            continue
        if not horizon <= recent[entry, TIME] <= times[i] + window:
            recent[entry, COPIES] = 0
        if hashed_input:
            twin = recent[entry, MET] if recent[entry, INPUT] == hashed_input else 0
            recent[entry, INPUT], recent[entry, MET] = hashed_input, twin + 1
            ids[i] = mix(id_hashes[i], twin) & _POSITIVE
        if twin >= recent[entry, COPIES]:
            verdicts[i] = NEW
            if moves:
                newest[slot] = max(newest[slot], times[i])
            recent[entry, SLOT], recent[entry, TIME] = slot, times[i]
            recent[entry, LABELLED], recent[entry, COPIES] = labelled[i], twin + 1
        elif labelled[i] and not recent[entry, LABELLED]:
            verdicts[i], recent[entry, LABELLED] = BRINGS_LABEL, 1
    return verdicts, ids


def _is_live(state: State, window: int, slots: np.ndarray, times: np.ndarray) -> np.ndarray:
    """Not a method: through one, the archive would make a cycle that keeps a dropped model."""
    return times >= state["newest"][slots] - window


class Repeats:
    """The ids within the window of each key's newest time. Older ones are dropped in batches."""

    def __init__(self, state: State, window: int) -> None:
        self._shard, self._window, self._moves = state, window, True
        self.archive = Archive(functools.partial(_is_live, state, window))
        state.declare("newest", "slot", Role.STREAM, np.array(BEFORE_ALL))
        self.restore({"recent/ids": np.zeros(1, np.int64), "recent/notes": np.zeros((1, 6), int)})

    def for_arrivals(self) -> "Repeats":
        """A copy for rows as they arrive. Those are in no order, so they do not move the window.

        It only reads the archive, so it grows until it is replaced.
        """
        other = copy.copy(self)
        other._moves = False
        other.restore(self.arrays())
        return other

    def __len__(self) -> int:
        return self._recent.sizes["row"]

    def too_old(self, slots: np.ndarray, times: np.ndarray) -> np.ndarray:
        return ~_is_live(self._shard, self._window, slots, times)

    def judge(
        self,
        ids: np.ndarray,
        slots: np.ndarray,
        times: np.ndarray,
        labelled: np.ndarray,
        id_hashes: np.ndarray,
        hashed_inputs: np.ndarray,
    ) -> tuple[np.ndarray, np.ndarray]:
        """A verdict for each row in time order, and its final id.

        `hashed_inputs` has the input's number for each id that is a hash of its row, and else zero.
        """
        known, entries = len(self), self._index.add(ids)
        if self.archive.entries:
            notes = self.archive.recall(self._recent["recent/ids"][known:])
            self._recent["recent/notes"][known:] = notes
        rows = (entries, slots, times, labelled, id_hashes, hashed_inputs)
        notes, newest = self._recent["recent/notes"], self._shard["newest"]
        result = _judge(notes, newest, rows, self._window, self._moves)
        if len(notes) > 2 * self._kept + 4096:
            live = self.arrays()
            if self._moves and len(live["recent/ids"]) > MOST_RECENT:
                self.archive.store(live["recent/ids"][1:], live["recent/notes"][1:])
                live = {name: array[:1] for name, array in live.items()}
            self.restore(live, room=len(ids))
        return result

    def arrays(self) -> dict[str, np.ndarray]:
        notes = self._recent["recent/notes"]
        horizons = self._shard["newest"][notes[:, SLOT]] - self._window
        live = (notes[:, COPIES] > 0) & (notes[:, TIME] >= horizons)
        live[0] = True
        return {name: array[live] for name, array in self._recent.arrays().items()}

    def restore(self, arrays: Mapping[str, np.ndarray], room: int = 0) -> None:
        self._recent = State()
        self._recent.declare("recent/notes", "row", Role.STREAM, np.zeros(6, np.int64))
        self._index = Index(self._recent, "row", "recent/ids")
        self._recent.restore(arrays)
        slots = self._recent["recent/notes"][:, SLOT]
        if not 0 <= slots.min() <= slots.max() < self._shard.sizes["slot"]:
            raise ValueError("its recent ids do not fit its keys")
        self._index.rebuild(room)
        self._kept = self._recent.sizes["row"]
