"""Sums over blocks of cycles. Blocks double in length as a run grows, so they stay few."""

import numpy as np

from fourier_beam.models.state import Role, State

BLOCKS = 400


def regroup(
    cycles: np.ndarray, sums: np.ndarray, length: int
) -> tuple[np.ndarray, np.ndarray, int]:
    """(first cycles, sums, length) of at most BLOCKS blocks of `length` cycles or a multiple."""
    while len(blocks := np.unique(cycles // length)) > BLOCKS:
        length *= 2
    places = np.searchsorted(blocks, cycles // length)
    starts, grouped = (blocks + 1) * length, np.zeros((len(blocks), *sums.shape[1:]))
    np.minimum.at(starts, places, cycles)
    np.add.at(grouped, places, sums)
    return starts, grouped, length


class Timeline:
    def __init__(self, state: State, shape: tuple[int, int]) -> None:
        self._state = state
        state.declare(
            "timeline/extent", "shard", Role.STREAM, np.array([0, 1])
        )  # Blocks, and their length.
        state.declare("timeline/starts", "shard", Role.STREAM, np.zeros(BLOCKS, np.int64))
        state.declare("timeline/sums", "shard", Role.STREAM, np.zeros((BLOCKS, *shape)))

    def joined(self, cycles: np.ndarray, sums: np.ndarray) -> tuple[np.ndarray, np.ndarray, int]:
        count, length = self._state["timeline/extent"][0].tolist()
        cycles = np.concatenate([self._state["timeline/starts"][0, :count], cycles])
        return regroup(
            cycles, np.concatenate([self._state["timeline/sums"][0, :count], sums]), length
        )

    def add(self, cycles: np.ndarray, sums: np.ndarray) -> None:
        if len(cycles):
            starts, grouped, length = self.joined(cycles, sums)
            self._state["timeline/extent"][0] = len(starts), length
            self._state["timeline/starts"][0, : len(starts)] = starts
            self._state["timeline/sums"][0, : len(starts)] = grouped
