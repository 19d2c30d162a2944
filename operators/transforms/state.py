"""A shard in Beam's state: a full copy now and then, and a journal of what it has taken since.

So a bundle commits its own chunks, however large the model is and however much of it they change.
A copy is written a few parcels to a bundle, into a second bag, and counts once it is whole. A
worker keeps the shard in memory, and reads the state only when it takes the shard over.
"""

import time
import uuid
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import apache_beam as beam
from apache_beam.transforms.userstate import BagStateSpec, ReadModifyWriteStateSpec

from fourier_beam.operators import parcels
from fourier_beam.operators.checkpoints.encoding import Checkpoint, restore
from fourier_beam.operators.learning.chunks import Chunk
from fourier_beam.operators.learning.driver import ShardDriver
from fourier_beam.operators.learning.shard import Shard
from fourier_beam.operators.queues.fragments import Fragment
from fourier_beam.operators.spec import Spec
from fourier_beam.operators.state import STATE_CODER
from fourier_beam.operators.storage import first_shard
from fourier_beam.operators.transforms import journal
from fourier_beam.operators.transforms.fragment_bags import FragmentBags
from fourier_beam.operators.transforms.notes import Notes

BUNDLE_BYTES = 16 << 20  # Of a copy, for each shard in one bundle.
# A copy is begun once the journal is as large as the last one, within these bounds. The upper one
# keeps a replay to about a minute, and an entry counts for more than its bytes for the same reason.
JOURNAL_BYTES, _ENTRY_BYTES = (2 << 20, 256 << 20), 30_000
_ENTRY = "journal/"
# A replay makes no report and no checkpoint, so these are noted as they were.
_NOTED = ("reports", "checkpoints", "point")


class Cells(NamedTuple):
    """The cells of a shard's state, or their declarations."""

    version: Any  # The Notes.
    model: Any  # Format 1 has the whole model here, until the next copy.
    parcels: Any  # This and `turn` take turns to hold the copy and its journal.
    fragments: Any  # This and `spare` take turns to hold the copy's fragments.
    spare: Any
    turn: Any
    outbox: Any


# Running jobs have the names in quotes in their graphs, so those must stay.
CELLS = Cells(
    version=ReadModifyWriteStateSpec("version", beam.coders.BytesCoder()),
    model=ReadModifyWriteStateSpec("model", STATE_CODER),
    parcels=BagStateSpec("pieces", STATE_CODER),
    fragments=BagStateSpec("segments", STATE_CODER),
    spare=BagStateSpec("spare", STATE_CODER),
    turn=BagStateSpec("turn", STATE_CODER),
    outbox=BagStateSpec("outbox", STATE_CODER),
)


@dataclass
class _Copy:
    """One that is being written."""

    left: list[parcels.Deferred]
    fragments: set[Fragment]
    room: int


class StoredShard:
    """One shard, as it is made from Beam's state and written back to it.

    Every change gets a new random version. A bundle that is retried, or a job that has gone back,
    reads an older one, finds that this object `is_current` no more, and makes another.

    A shard with no state begins from the newest checkpoint at `resume`, or afresh.
    """

    def __init__(self, spec: Spec, number: int, resume: str | None, cells: Cells) -> None:
        # The clock is read first: a worker that can still read the state has no successor yet.
        self.epoch = time.time_ns()
        self._written: bytes | None = cells.version.read()
        self.notes = Notes.of(self._written)
        self.is_new = self.notes.base is None
        self._number = number
        self._resume = resume
        self._copy: _Copy | None = None
        self._fragments: set[Fragment] = set()  # Those of the copy that counts.

        named = parcels.joined(self._bag(cells, self.notes.turn).read())
        fragment_bags = [parcels.joined(bag.read()) for bag in (cells.fragments, cells.spare)]
        entries = [named.pop(name) for name in sorted(named) if name.startswith(_ENTRY)]

        def load(settings: Spec) -> Shard:
            if self.notes.has_copy:
                return self._load_copy(settings, named, fragment_bags, cells)
            return self._load_base(settings)

        self.shard = journal.replayed(load, spec, entries)
        vars(self.shard.progress).update(self.notes.progress)
        self._bags = FragmentBags.holding(self._fragments, fragment_bags, self.notes.fragment_bag)

    def is_current(self, cells: Cells) -> bool:
        return bool(self._written == cells.version.read())

    @property
    def is_copying(self) -> bool:
        return self._copy is not None

    def record(
        self, chunks: Sequence[Chunk], driver: ShardDriver, cells: Cells, allowance: float
    ) -> int:
        """Journal the chunks just taken, and write about so many bytes of a copy at most.

        Returns the bytes of the copy that were written.
        """
        notes = self.notes
        data = journal.entry(chunks, driver)
        notes.entries += 1
        notes.room -= len(data) + _ENTRY_BYTES
        entry = parcels.of(f"{_ENTRY}{notes.entries:015}", data)
        if self._copy:
            # The copy is of an earlier moment, so its own journal needs the entry too.
            self._copy.room -= len(data) + _ENTRY_BYTES
            self._add(entry, self._bag(cells, 1 - notes.turn))
        elif notes.room <= 0:
            self._begin_copy(cells)
        turn = notes.turn
        written = self._write_copy(cells, allowance)
        if notes.turn == turn:
            self._add(entry, self._bag(cells, turn))
        return written

    def write_notes(self, cells: Cells) -> None:
        notes = self.notes
        notes.version = uuid.uuid4().hex
        notes.fragment_bag = self._bags.current
        notes.progress = {name: getattr(self.shard.progress, name) for name in _NOTED}
        self._written = notes.to_bytes()
        cells.version.write(self._written)

    def _load_base(self, spec: Spec) -> Shard:
        """The job may have written newer checkpoints there since, so the notes say which."""
        shard = first_shard(spec, self._number, self._resume, self.notes.base)
        progress = shard.progress
        self.notes.base = progress.checkpoints
        progress.begin(progress.input + 1)
        # A reader that starts from the next checkpoint must still close what this one held.
        held_times = [int(events.time.max()) for events in shard.buffer.held.parts()]
        progress.newest_event = max([progress.newest_event, *held_times])
        return shard

    def _load_copy(
        self,
        spec: Spec,
        named: dict[str, bytes],
        fragment_bags: list[dict[str, bytes]],
        cells: Cells,
    ) -> Shard:
        if "header" in named:
            header = named.pop("header")
            tensors = named.pop("tensors")
        else:  # Formats 2 and 1.
            header, tensors, *rest = parcels.unpack(named.pop("", b"") or cells.model.read().data)
            if not self.notes.version:
                self.notes.fragment_bag = int(rest[0]) if rest else 0
        fragments = fragment_bags[0] | fragment_bags[1]
        shard = restore(header, tensors, fragments.__getitem__, Shard.restored, spec)
        queues = shard.queues().values()
        self._fragments = {fragment for queue in queues for fragment, _ in queue.entries}
        return shard

    def _begin_copy(self, cells: Cells) -> None:
        self._bag(cells, 1 - self.notes.turn).clear()
        whole = Checkpoint.of(self.shard.snapshot())
        left = parcels.of("header", whole.header) + parcels.of("tensors", whole.tensors)
        least, most = JOURNAL_BYTES
        self._copy = _Copy(left, set(whole.fragments), min(max(len(whole.tensors), least), most))

    def _write_copy(self, cells: Cells, allowance: float) -> int:
        copy = self._copy
        if not copy:
            return 0
        notes = self.notes
        fragment_bags = cells.fragments, cells.spare
        written = 0
        while copy.left and written < allowance:
            parcel = copy.left.pop()
            self._bag(cells, 1 - notes.turn).add(parcel)
            written += len(parcel.data)
        in_use = self._fragments | copy.fragments
        written += self._bags.store(in_use, fragment_bags, allowance - written)
        if copy.left or not self._bags.has(copy.fragments):
            return written

        self._bag(cells, notes.turn).clear()
        cells.model.clear()
        notes.has_copy = True
        notes.turn = 1 - notes.turn
        notes.room = copy.room
        self._fragments = copy.fragments
        self._copy = None
        return written + self._bags.store(copy.fragments, fragment_bags, allowance - written)

    @staticmethod
    def _bag(cells: Cells, turn: int) -> Any:
        return cells.turn if turn else cells.parcels

    @staticmethod
    def _add(entry: list[parcels.Deferred], bag: Any) -> None:
        for parcel in entry:
            bag.add(parcel)
