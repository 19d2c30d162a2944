"""Each key's age, by which a schedule lowers its learning rate."""

import numpy as np

from fourier_beam.models.cycles.clock import BEFORE_ALL
from fourier_beam.models.features.batch import Steps
from fourier_beam.models.runtime.jit import compiled
from fourier_beam.models.state import Role, State

# The columns of the stored array "ages".
_LAST_CYCLE = 0  # The latest cycle in which the key had an update.
_CYCLES = 1  # The number of cycles in which it had any.
_UPDATES = 2
# The columns of `Batch.ages`.
_EARLIER_CYCLES = 0
_EARLIER_UPDATES = 1


class Ages:
    """Only cycles with an update count, so a gap in the stream does not lower the rate."""

    def __init__(self, state: State) -> None:
        self._state = state
        state.declare("ages", "slot", Role.OPTIMISER, np.array([BEFORE_ALL, 0, 0]))

    def advance(self, steps: Steps, cycles: np.ndarray) -> np.ndarray:
        """Count the updates among `steps`, which fall in `cycles`, and return `Batch.ages`.

        That is [steps, 2]: for an update, its key's earlier cycles with updates, and its earlier
        updates. For a prediction both are zero.
        """
        return _advance(steps, cycles, self._state["ages"])


@compiled
def _advance(steps: Steps, cycles: np.ndarray, key_ages: np.ndarray) -> np.ndarray:
    step_ages = np.zeros((len(steps.slot), 2), np.int64)
    for step in range(len(steps.slot)):
        if not steps.is_update[step]:
            continue
        age = key_ages[steps.slot[step]]
        if cycles[step] > age[_LAST_CYCLE]:
            age[_LAST_CYCLE] = cycles[step]
            age[_CYCLES] += 1
        age[_UPDATES] += 1
        step_ages[step, _EARLIER_CYCLES] = age[_CYCLES] - 1
        step_ages[step, _EARLIER_UPDATES] = age[_UPDATES] - 1
    return step_ages
