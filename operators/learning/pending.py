"""Labels that wait for their turn to be learned or scored."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

# The uses of a label, as bits. Only a joined label has SCORE: one that came in its event's own row
# is scored at once, when the event is predicted.
LEARN = 1
SCORE = 2


class PendingLabels(NamedTuple):
    """Arrays with one entry for each label.

    An event may have several labels: --learn-early learns a conversion as a negative first.
    """

    row: np.ndarray  # Its event's row in the pool of MicroBatches.
    due: np.ndarray  # The micro-batch in which it is known, and so is used.
    label: np.ndarray
    use: np.ndarray  # LEARN, SCORE or both.

    @classmethod
    def of(cls, chosen: np.ndarray, due: np.ndarray, label: np.ndarray | float, use: int) -> Self:
        """A label for each event that the mask `chosen` picks. `due` and `label` are by event."""
        rows = np.flatnonzero(chosen)
        return cls(
            row=rows,
            due=due[rows],
            label=np.broadcast_to(label, chosen.shape)[rows],
            use=np.full(len(rows), use, np.int8),
        )

    @classmethod
    def concat(cls, parts: Sequence["PendingLabels"]) -> Self:
        return cls(*(np.concatenate(field) for field in zip(*parts, strict=True)))

    def take(self, chosen: np.ndarray) -> "PendingLabels":
        """By a mask or by indices."""
        return PendingLabels(*(field[chosen] for field in self))

    def for_use(self, use: int) -> "PendingLabels":
        return self.take((self.use & use) > 0)

    def shifted(self, rows: int) -> Self:
        """The same labels, once so many rows are put before their events."""
        return self._replace(row=self.row + rows)
