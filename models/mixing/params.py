"""A mixer's settings, and its arrays in the State. definition.py has its equations.

Arrays have room for EXPERTS experts, so that one SIMD vector holds them all.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from fourier_beam.models.state import Axis, Role, State

EXPERTS = 8
TIME_SCALES = np.array([1.0, 4, 16, 64, 256, 1024, 4096, 16384])  # In micro-batches.
SCALES = len(TIME_SCALES)
LEVELS = 3 * SCALES  # Overall, relative, and by category.
INTERCEPT = 2 * SCALES - 1  # Its place among the levels.

# What is saved of an event, for each class: the experts, and from here on the slow mixture, 1 if
# the mixer had been updated by then, and the levels.
SAVED_SLOW, SAVED_IS_READY, SAVED_LEVELS = range(EXPERTS, EXPERTS + 3)

# A regression on n features is stored as [n + 2, n]: its curvature matrix, and these two rows.
RIGHT_SIDE, COEFFICIENTS = -2, -1
# The rows of `Arrays.sums`. `Arrays.category_sums` has the first two.
RESIDUAL, EVIDENCE, RELATIVE_RESIDUAL, RELATIVE_EVIDENCE = range(4)

# The columns of `Arrays.tally`: the updates, those since the last solve, and then where the
# figures of α's residuals start, and those of β's.
UPDATES, UNSOLVED, ALPHA, BETA = 0, 1, 2, 7
# Those figures. Errors come in runs, so several events may be worth just one that is independent.
# RUN_SQUARE ÷ INDEPENDENT says how many, and the priors are made that much stronger.
MEAN_SQUARE = 0
SEEN = 1  # The events behind that mean.
RUN = 2  # A fading sum of the loss's slopes.
RUN_SQUARE = 3  # A fading total of that sum's square.
INDEPENDENT = 4  # What that total would be, were the slopes independent.
FIGURES = 5
RUN_MEMORY = 0.95
DEPENDENCE_MEMORY = 0.999
FEWEST_SEEN = 8  # With fewer events, MEAN_SQUARE is not trusted.

# The normal equations are solved after each of the first updates, and then at intervals.
SOLVE_FIRST = 128
SOLVE_EVERY = 16
# Added to their diagonal, as a share of it: the experts' deviations from their mean are collinear.
JITTER = 1e-9


@dataclass(frozen=True)
class Priors:
    """How large the coefficients are expected to be, and how the evidence for them is weighed."""

    # Standard deviations: of α, of β on the experts, and of β on each kind of level.
    alpha: float = 0.3
    expert: float = 0.05
    level: float = 0.2
    relative_level: float = 0.1
    category_level: float = 0.4
    # The evidence, in curvature, that a level is zero.
    shrink: float = 0.0625
    category_shrink: float = 0.5
    forget: float = 5e-5  # The share of a regression's evidence that fades with each update.
    clip: float = 10.0  # The most that a residual counts for, in root mean squares.
    window: float = 1000.0  # Of that mean, in events.


class Arrays(NamedTuple):
    """Views of the State. Where drift is not tracked, K is 0 in `beta` and in both sums."""

    alpha: np.ndarray  # [slot, K, EXPERTS + 2, EXPERTS] A regression.
    beta: np.ndarray  # [slot, K, n + 2, n] A regression on n = EXPERTS + LEVELS features.
    tally: np.ndarray  # [slot, column]
    sums: np.ndarray  # [slot, K, 4, SCALES]
    ticks: np.ndarray  # [slot] The micro-batch as of which the sums stand.
    category_sums: np.ndarray  # [row, K, 2, SCALES]
    category_ticks: np.ndarray  # [row]


class MixerParams:
    """Mixes so many `experts`, of which the first `leading` make the mean that it starts from.

    A mixer that `tracks` also follows drift. A `compact` one keeps its sums for the rows of a
    CategoryTable; those sums and what it saves are float32. Without `by_category` it keeps no such
    sums, and its levels by category are zero.
    """

    def __init__(
        self,
        state: State,
        name: str,
        *,
        experts: int,
        leading: int,
        classes: int,
        loss: int,
        tracks: bool,
        priors: Priors,
        compact: bool,
        by_category: bool = True,
    ) -> None:
        self._state = state
        self.name = name
        self.experts = experts
        self.leading = leading
        self.loss = loss
        self.tracks = tracks
        self.priors = priors
        self.by_category = by_category

        number = np.float32 if compact else np.float64
        row_axis: Axis = "factors" if compact else "row"
        if not by_category:
            row_axis = "shard"  # That leaves only row 0, which is blank.
        levels = LEVELS if tracks else 0
        tracked_classes = classes if tracks else 0
        self.saved_type = np.dtype((number, (classes, SAVED_LEVELS + levels)))

        alpha = np.zeros((classes, EXPERTS + 2, EXPERTS))
        beta = np.zeros((tracked_classes, EXPERTS + levels + 2, EXPERTS + levels))
        sums = np.zeros((tracked_classes, 4, SCALES))
        category_sums = np.zeros((tracked_classes, 2, SCALES), number)
        state.declare(f"{name}/alpha", "slot", Role.PARAMETER, alpha)
        state.declare(f"{name}/beta", "slot", Role.PARAMETER, beta)
        state.declare(f"{name}/tally", "slot", Role.STATISTIC, np.zeros(BETA + FIGURES))
        state.declare(f"{name}/sums", "slot", Role.STATISTIC, sums)
        state.declare(f"{name}/ticks", "slot", Role.STATISTIC, np.zeros((), np.int64))
        state.declare(f"{name}/row_sums", row_axis, Role.STATISTIC, category_sums)
        state.declare(f"{name}/row_ticks", row_axis, Role.STATISTIC, np.zeros((), np.int64))

    def arrays(self) -> Arrays:
        """They are good until the State next grows."""
        state = self._state
        return Arrays(
            alpha=state[f"{self.name}/alpha"],
            beta=state[f"{self.name}/beta"],
            tally=state[f"{self.name}/tally"],
            sums=state[f"{self.name}/sums"],
            ticks=state[f"{self.name}/ticks"],
            category_sums=state[f"{self.name}/row_sums"],
            category_ticks=state[f"{self.name}/row_ticks"],
        )

    def alpha_precisions(self) -> np.ndarray:
        return np.full(EXPERTS, self.priors.alpha**-2)

    def beta_precisions(self) -> np.ndarray:
        priors = self.priors
        deviations = [priors.expert, priors.level, priors.relative_level, priors.category_level]
        return np.repeat(deviations, SCALES) ** -2.0
