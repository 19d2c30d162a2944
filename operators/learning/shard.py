"""All that is kept of one group of keys, and its way into and out of a checkpoint."""

import copy
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from fourier_beam.models.bank import ModelBank
from fourier_beam.models.cycles.clock import AFTER_ALL
from fourier_beam.models.settings import ModelSettings
from fourier_beam.operators.checkpoints.encoding import Snapshot
from fourier_beam.operators.checkpoints.folder import Folder
from fourier_beam.operators.checkpoints.progress import Progress
from fourier_beam.operators.checkpoints.store import Store
from fourier_beam.operators.checkpoints.weights import weights_reader
from fourier_beam.operators.events.schema import Schema
from fourier_beam.operators.events.strays import Past
from fourier_beam.operators.learning.buffer import EventBuffer
from fourier_beam.operators.learning.guard.guard import Guard
from fourier_beam.operators.learning.known_values import KnownValues
from fourier_beam.operators.learning.metrics.evaluator import Evaluator
from fourier_beam.operators.learning.series import Series
from fourier_beam.operators.learning.soundness import check_queues
from fourier_beam.operators.queues.fragments import Queue
from fourier_beam.operators.queues.spill import page_out
from fourier_beam.operators.spec import GuardSettings, Spec

if TYPE_CHECKING:
    from fourier_beam.models.recipes.forecast import Forecaster


class Shard:
    """The four parts that the driver calls for a group of keys: buffer, guard, bank and evaluator.

    Their arrays share one `state`, and their counts one `progress`. Nothing in a shard refers back
    to it, so its memory is freed as soon as it is dropped, with no garbage collection.

    `read` gives the bytes of a file of first weights. It is None if a checkpoint will bring them.
    """

    def __init__(
        self,
        spec: Spec,
        number: int = 0,
        read: Callable[[str], bytes] | None = Folder.read_anywhere,
        progress: Progress | None = None,
    ) -> None:
        self.spec = spec
        self.number = number
        self.progress = progress or Progress()

        read_weights = weights_reader(read) if read else None
        self.bank = ModelBank(spec.only(ModelSettings), read_weights, free_memory=page_out)
        self.state = self.bank.state

        schema = spec.only(Schema)
        series = None
        if self.bank.series is not None:
            forecaster = cast("Forecaster", self.bank.main_model)
            series = Series(schema, self.state, self.bank.series, forecaster, self.progress)
        self.buffer = EventBuffer(
            schema=schema,
            state=self.state,
            keys=self.bank.keys,
            saved_types=self.bank.saved_types,
            progress=self.progress,
            series=series,
        )

        self.known_values = KnownValues(schema, self.state) if series is not None else None
        self.guard: Guard | None = None
        if spec.guard != "off":
            self.guard = Guard(spec.only(GuardSettings), self.state, self.bank.counts_categories)
        self.evaluator = Evaluator(
            spec.only(GuardSettings), self.state, starts_trained=bool(spec.base_weights)
        )

    def queues(self) -> dict[str, Queue[Any]]:
        """The rows that it keeps, by the name that a checkpoint knows them by."""
        buffer = self.buffer
        return {
            "held": buffer.held,
            "waiting": buffer.waiting,
            "receipts": buffer.receipts,
            "coming": buffer.join.coming,
            "known": buffer.join.known,
            "pending": buffer.join.pending,
            "ids": buffer.repeats.archive,
            "sample": self.evaluator.sample,
        }

    def snapshot(self) -> Snapshot:
        """All that a checkpoint has. It shares the shard's arrays, so use it before they change."""
        return Snapshot(
            spec=self.spec,
            shard=self.number,
            progress=self.progress,
            arrays=self.state.arrays() | self.buffer.repeats.arrays(),
            queues={name: list(queue.entries) for name, queue in self.queues().items()},
        )

    @classmethod
    def restored(cls, snapshot: Snapshot) -> "Shard":
        """Raises ValueError if the snapshot does not fit its own settings."""
        shard = cls(snapshot.spec, snapshot.shard, read=None, progress=snapshot.progress)
        shard.bank.restore(snapshot.arrays)
        snapshot.require_names(shard.state)
        shard.evaluator.restored_from(frozenset(snapshot.arrays))
        shard.buffer.repeats.restore(snapshot.arrays)
        queues = shard.queues()
        if snapshot.queues:  # It has none if only the weights were read.
            for name, queue in queues.items():
                for fragment, cursor in snapshot.queues[name]:
                    queue.append(fragment, cursor)
                queue.earliest(0)  # Fails if a fragment lacks the column that orders it.
        check_queues(snapshot.spec, queues, shard.state.sizes["slot"], shard.buffer.saved_types)
        return shard

    def compact(self) -> None:
        """Merge the small fragments of its queues, so that a checkpoint has few files."""
        for queue in self.queues().values():
            queue.merge()

    def under(self, spec: Spec) -> "Shard":
        """This shard with settings that a resumed run may change. Use only the one returned."""
        return self.restored(self.snapshot()._replace(spec=spec))

    def copy(self) -> "Shard":
        """A shard that can move on without changing this one."""
        return self.restored(self.snapshot()._replace(progress=copy.deepcopy(self.progress)))


def load_shards(store: Store, spec: Spec, whole: bool = True) -> list[Shard]:
    """Every shard of the newest checkpoint, and a fresh one for any that it lacks.

    Unless they are `whole`, the rows that wait are left out.
    """
    stored = store.load_all(spec, Shard.restored, whole)
    return [
        stored.get(number) or Shard(spec, number, store.folder.read_anywhere)
        for number in range(spec.shard_count)
    ]


def past_of(shards: Sequence[Shard]) -> Past:
    """What the shards have seen of their stream, by which strays are judged."""
    if not shards:
        return Past()
    cycles = np.concatenate([shard.evaluator.history.blocks().first_cycles for shard in shards])
    return Past(
        first=int(shards[0].spec.clock.cycle_start(cycles).min(initial=AFTER_ALL)),
        newest=int(max(shard.state["newest"].max() for shard in shards)),
        events=sum(shard.progress.predicted for shard in shards),
        stray=min(shard.progress.stray for shard in shards),
    )
