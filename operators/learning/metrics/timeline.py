"""Sums over blocks of cycles. Blocks double in length as a run grows, so they stay few."""

from typing import NamedTuple

import numpy as np

from fourier_beam.models.state import Role, State

MOST_BLOCKS = 400


class Blocks(NamedTuple):
    """The blocks that have had events, in time order. Cycle n is in block n // `length`."""

    first_cycles: np.ndarray  # [blocks]: the earliest cycle that each has had.
    sums: np.ndarray  # [blocks, models, terms]
    length: int


def regroup(
    cycles: np.ndarray, sums: np.ndarray, length: int, most_blocks: int = MOST_BLOCKS
) -> Blocks:
    """Add up the sums of cycles by block. `length` is doubled until `most_blocks` are enough."""
    numbers = np.unique(cycles // length)
    while len(numbers) > most_blocks:
        length *= 2
        numbers = np.unique(cycles // length)
    block_of_cycle = np.searchsorted(numbers, cycles // length)

    first_cycles = (numbers + 1) * length  # Later than any cycle of the block.
    np.minimum.at(first_cycles, block_of_cycle, cycles)
    block_sums = np.zeros((len(numbers), *sums.shape[1:]))
    np.add.at(block_sums, block_of_cycle, sums)
    return Blocks(first_cycles, block_sums, length)


class _Arrays(NamedTuple):
    extent: np.ndarray  # The number of blocks in use, and their length in cycles.
    starts: np.ndarray  # [most blocks]
    sums: np.ndarray  # [most blocks, models, terms]


class Timeline:
    """Keeps the Blocks of a shard's closed cycles. `prefix` is as for OpenCycles."""

    def __init__(
        self,
        state: State,
        models: int,
        terms: int,
        prefix: str = "",
        most_blocks: int = MOST_BLOCKS,
    ) -> None:
        self._state = state
        self._most_blocks = most_blocks
        self._names = [f"{prefix}timeline/{field}" for field in _Arrays._fields]
        blanks = _Arrays(
            extent=np.array([0, 1]),
            starts=np.zeros(most_blocks, np.int64),
            sums=np.zeros((most_blocks, models, terms)),
        )
        for name, blank in zip(self._names, blanks, strict=True):
            state.declare(name, "shard", Role.STREAM, blank, optional=bool(prefix))

    def joined(self, cycles: np.ndarray, sums: np.ndarray) -> Blocks:
        """The blocks as they would be with these cycles added."""
        arrays = self._arrays()
        count, length = arrays.extent.tolist()
        all_cycles = np.concatenate([arrays.starts[:count], cycles])
        all_sums = np.concatenate([arrays.sums[:count], sums])
        return regroup(all_cycles, all_sums, length, self._most_blocks)

    def add(self, cycles: np.ndarray, sums: np.ndarray) -> None:
        if not len(cycles):
            return
        blocks = self.joined(cycles, sums)
        count = len(blocks.first_cycles)
        arrays = self._arrays()
        arrays.extent[:] = count, blocks.length
        arrays.starts[:count] = blocks.first_cycles
        arrays.sums[:count] = blocks.sums

    def _arrays(self) -> _Arrays:
        return _Arrays(*(self._state[name][0] for name in self._names))
