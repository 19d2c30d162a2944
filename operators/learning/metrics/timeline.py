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


def regroup(cycles: np.ndarray, sums: np.ndarray, length: int) -> Blocks:
    """Add up the sums of cycles by block. `length` is doubled until MOST_BLOCKS are enough."""
    numbers = np.unique(cycles // length)
    while len(numbers) > MOST_BLOCKS:
        length *= 2
        numbers = np.unique(cycles // length)
    block_of_cycle = np.searchsorted(numbers, cycles // length)

    first_cycles = (numbers + 1) * length  # Later than any cycle of the block.
    np.minimum.at(first_cycles, block_of_cycle, cycles)
    block_sums = np.zeros((len(numbers), *sums.shape[1:]))
    np.add.at(block_sums, block_of_cycle, sums)
    return Blocks(first_cycles, block_sums, length)


class Timeline:
    """Keeps the Blocks of a shard's closed cycles.

    `timeline/extent` has the number of blocks in use, and their length in cycles.
    """

    def __init__(self, state: State, models: int, terms: int) -> None:
        self._state = state
        state.declare("timeline/extent", "shard", Role.STREAM, np.array([0, 1]))
        state.declare("timeline/starts", "shard", Role.STREAM, np.zeros(MOST_BLOCKS, np.int64))
        state.declare("timeline/sums", "shard", Role.STREAM, np.zeros((MOST_BLOCKS, models, terms)))

    def joined(self, cycles: np.ndarray, sums: np.ndarray) -> Blocks:
        """The blocks as they would be with these cycles added."""
        count, length = self._state["timeline/extent"][0].tolist()
        all_cycles = np.concatenate([self._state["timeline/starts"][0, :count], cycles])
        all_sums = np.concatenate([self._state["timeline/sums"][0, :count], sums])
        return regroup(all_cycles, all_sums, length)

    def add(self, cycles: np.ndarray, sums: np.ndarray) -> None:
        if not len(cycles):
            return
        blocks = self.joined(cycles, sums)
        count = len(blocks.first_cycles)
        self._state["timeline/extent"][0] = count, blocks.length
        self._state["timeline/starts"][0, :count] = blocks.first_cycles
        self._state["timeline/sums"][0, :count] = blocks.sums
