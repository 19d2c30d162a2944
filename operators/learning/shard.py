"""All that is kept of one group of keys, and its way into and out of a checkpoint."""

import copy
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from fourier_beam.models.bank import ModelBank
from fourier_beam.models.cycles.clock import AFTER_ALL
from fourier_beam.models.settings import ModelSettings, Problem
from fourier_beam.operators.checkpoints.encoding import Snapshot
from fourier_beam.operators.checkpoints.folder import Folder
from fourier_beam.operators.checkpoints.progress import Progress
from fourier_beam.operators.checkpoints.store import Store
from fourier_beam.operators.checkpoints.weights import weights_reader
from fourier_beam.operators.events.schema import Schema
from fourier_beam.operators.events.strays import Past
from fourier_beam.operators.learning.buffer import EventBuffer
from fourier_beam.operators.learning.guard.guard import Guard
from fourier_beam.operators.learning.metrics.evaluator import Evaluator
from fourier_beam.operators.learning.series import Series
from fourier_beam.operators.learning.soundness import check_queues
from fourier_beam.operators.queues.fragments import Queue
from fourier_beam.operators.queues.spill import page_out
from fourier_beam.operators.spec import GuardSettings, Spec


class Shard:
    """The parts that the driver calls for a group of keys. Their arrays share one State.

    `read` gives the bytes of a file of first weights. It is None if a checkpoint will bring them.
    """

    def __init__(
        self,
        spec: Spec,
        number: int = 0,
        read: Callable[[str], bytes] | None = Folder.read_anywhere,
        progress: Progress | None = None,
    ) -> None:
        self.spec, self.number, self.progress = spec, number, progress or Progress()
        self.bank = bank = ModelBank(
            spec.only(ModelSettings), weights_reader(read) if read else None, page_out
        )
        self.state = bank.state
        schema = spec.only(Schema)
        series = Series(schema, self.state, bank.series, self.progress) if bank.series else None
        self.buffer = EventBuffer(
            schema, self.state, bank.keys, bank.saved_types, self.progress, series
        )
        self.guard: Guard | None = None
        if spec.guard != "off":
            self.guard = Guard(spec.only(GuardSettings), self.state, bank.counts_categories)
        self.evaluator = Evaluator(spec.only(Problem), self.state)

    def queues(self) -> dict[str, Queue[Any]]:
        """The rows that it keeps, by the name that a checkpoint knows them by."""
        buffer, join = self.buffer, self.buffer.join
        return {
            **{"held": buffer.held, "waiting": buffer.waiting, "receipts": buffer.receipts},
            **{"coming": join.coming, "known": join.known, "pending": join.pending},
            **{"ids": buffer.repeats.archive, "sample": self.evaluator.sample},
        }

    def snapshot(self) -> Snapshot:
        """It shares the shard's arrays, so use it before the shard moves on."""
        arrays = self.state.arrays() | self.buffer.repeats.arrays()
        queues = {name: list(queue.entries) for name, queue in self.queues().items()}
        return Snapshot(self.spec, self.number, self.progress, arrays, queues)

    @classmethod
    def restored(cls, snapshot: Snapshot) -> "Shard":
        """Raises ValueError if the snapshot does not fit its own settings."""
        shard = cls(snapshot.spec, snapshot.shard, None, snapshot.progress)
        shard.bank.restore(snapshot.arrays)
        snapshot.require_names(shard.state)
        shard.buffer.repeats.restore(snapshot.arrays)
        for name, queue in shard.queues().items() if snapshot.queues else ():
            for fragment, used in snapshot.queues[name]:
                queue.append(fragment, used)
            queue.earliest(0)  # Fails if a fragment lacks the column that orders it.
        slots = shard.state.sizes["slot"]
        check_queues(snapshot.spec, shard.queues(), slots, shard.buffer.saved_types)
        return shard

    def compact(self) -> None:
        """Merge the small fragments of its queues, so that a checkpoint has few files."""
        for queue in self.queues().values():
            queue.merge()

    def under(self, spec: Spec) -> "Shard":
        """This shard with settings that a resumed run may change. Use only the one returned."""
        return self.restored(self.snapshot()._replace(spec=spec))

    def copy(self) -> "Shard":
        return self.restored(self.snapshot()._replace(progress=copy.deepcopy(self.progress)))


def load_shards(store: Store, spec: Spec, whole: bool = True) -> list[Shard]:
    found, read = store.load_all(spec, Shard.restored, whole), store.folder.read_anywhere
    return [found.get(number) or Shard(spec, number, read) for number in range(spec.shard_count)]


def past_of(shards: Sequence[Shard]) -> Past:
    if not shards:
        return Past()
    cycles = np.concatenate([shard.evaluator.history()[0] for shard in shards])
    return Past(
        int(shards[0].spec.clock.cycle_start(cycles).min(initial=AFTER_ALL)),
        int(max(shard.state["newest"].max() for shard in shards)),
        sum(shard.progress.predicted for shard in shards),
        min(shard.progress.stray for shard in shards),
    )
