"""A lesson is one use of a label: an event, what it is taken to be, and when that is known."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

# What a lesson is for. A label in its event's own row was scored when the event was predicted.
LEARN, SCORE = 1, 2


class Lessons(NamedTuple):
    row: np.ndarray
    due: np.ndarray  # The micro-batch in which the label is known.
    label: np.ndarray
    role: np.ndarray

    @classmethod
    def of(
        cls, chosen: np.ndarray, due: np.ndarray, label: np.ndarray | float, role: np.ndarray | int
    ) -> "Lessons":
        """One for each row of a mask."""
        rows = np.flatnonzero(chosen)
        label, role = (np.broadcast_to(values, chosen.shape)[rows] for values in (label, role))
        return cls(rows, due[rows], label, role.astype(np.int8))

    @classmethod
    def concat(cls, parts: Sequence["Lessons"]) -> "Lessons":
        return cls(*map(np.concatenate, zip(*parts, strict=True)))

    def take(self, chosen: np.ndarray) -> "Lessons":
        return Lessons(*(values[chosen] for values in self))

    def shifted(self, rows: int) -> "Lessons":
        return self._replace(row=self.row + rows)
