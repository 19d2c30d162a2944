"""Sums of terms over the whole run, by stretch of time and in bounded memory."""

from collections.abc import Sequence

import numpy as np

from fourier_beam.operators.learning.metrics.cycles import OpenCycles
from fourier_beam.operators.learning.metrics.scored import Scored
from fourier_beam.operators.learning.metrics.timeline import Blocks, Timeline, regroup


class History:
    """Each key's sums for its open cycle, and the shard's for blocks of closed ones.

    A "cycle" is any numbered stretch of time.
    """

    def __init__(self, open_cycles: OpenCycles, timeline: Timeline) -> None:
        self.open_cycles = open_cycles
        self._timeline = timeline

    def add(self, scored: Scored, cycles: np.ndarray, terms: np.ndarray) -> None:
        """`terms` are [models, terms, B]."""
        closed = self.open_cycles.add(scored.slot, cycles, terms, scored.label)
        self._timeline.add(closed.cycle, closed.sums)

    def blocks(self) -> Blocks:
        """The timeline's blocks, with the open cycles added."""
        cycles, sums = self.open_cycles.sums()
        return self._timeline.joined(cycles, sums)


def over_shards(histories: Sequence[History]) -> Blocks:
    """One history for each shard, added up."""
    by_shard = [history.blocks() for history in histories]
    return regroup(
        cycles=np.concatenate([blocks.first_cycles for blocks in by_shard]),
        sums=np.concatenate([blocks.sums for blocks in by_shard]),
        length=max(blocks.length for blocks in by_shard),
    )
