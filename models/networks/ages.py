"""Each key's age, which a schedule of step sizes goes by."""

import numpy as np

from fourier_beam.models.cycles.clock import BEFORE_ALL
from fourier_beam.models.features.batch import Steps
from fourier_beam.models.runtime.jit import compiled
from fourier_beam.models.state import Role, State


@compiled
def _ages(steps: Steps, cycles: np.ndarray, ages: np.ndarray) -> np.ndarray:
    found = np.zeros((len(steps.slot), 2), np.int64)
    for step in range(len(steps.slot)):
        age = ages[steps.slot[step]]
        if steps.is_update[step]:
            age[1] += cycles[step] > age[0]
            age[0], age[2] = max(age[0], cycles[step]), age[2] + 1
            found[step, 0], found[step, 1] = age[1] - 1, age[2] - 1
    return found


class Ages:
    """Only cycles with an update count, so a gap in the stream does not shrink the steps."""

    def __init__(self, state: State) -> None:
        self._state = state
        state.declare(
            "ages", "slot", Role.OPTIMISER, np.array([BEFORE_ALL, 0, 0])
        )  # Last cycle, cycles, updates.

    def advance(self, steps: Steps, cycles: np.ndarray) -> np.ndarray:
        """`Batch.ages`, for steps that fall in these cycles."""
        return _ages(steps, cycles, self._state["ages"])
