"""Mixes the outputs of several models with weights learned online, and follows drift.

    slow = mean of the leading experts + α · (experts − that mean)
    out  = slow + β · (experts − slow, levels)

A level is a fading mean of the slow mixture's residuals, shrunk towards zero. There are three
kinds, each at eight time scales: over all events; in proportion to the output; and summed over the
event's categories. α and β are Bayesian regressions, updated by Newton steps.

They are trained on the experts and levels as these stood when the event was predicted, which are
saved with the event. So with labels a day late, they learn what to trust a day ahead.

A mixer is a few dozen numbers in float64, so it stays on the CPU when the networks are on a GPU.
"""

from dataclasses import dataclass

import numpy as np

from fourier_beam.models.state import Axis, Role, State

EXPERTS = 8  # At most.
SCALES = 8
LEVELS = 3 * SCALES
# A constant takes the place of the slowest relative level, and keeps the output calibrated.
INTERCEPT = 2 * SCALES - 1
# In micro-batches.
TIME_SCALES = np.array([1.0, 4, 16, 64, 256, 1024, 4096, 16384])
# The columns of its statistics, stored as "tally": updates, those since the last solve, then five
# figures about the residuals of α, from column ALPHA on, and five about those of β.
UPDATES, STALE, ALPHA, BETA = 0, 1, 2, 7
# Those five: their mean square and count; a fading sum of their slopes; and the fading totals of
# that sum's square and of what it would be were they independent. The ratio of the last two is
# how many events are worth one independent event, and the priors are that much stronger.
SQUARE, SEEN, RUN, RUN_SQUARE, INDEPENDENT = range(5)
RUN_MEMORY, DEPENDENCE_MEMORY = 0.95, 0.999
# The normal equations are solved after each of the first updates, and then at intervals.
SOLVE_FIRST, SOLVE_EVERY = 128, 16
# Added to their diagonal, as a share of it: the experts' deviations from their mean are collinear.
JITTER = 1e-9
# The places in an event's saved outputs, after the experts.
SLOW, READY = EXPERTS, EXPERTS + 1
ARRAYS = ("alpha", "beta", "tally", "sums", "ticks", "row_sums", "row_ticks")


@dataclass(frozen=True)
class Priors:
    """Standard deviations of the coefficients, and how the evidence for them is weighed."""

    alpha: float = 0.3
    expert: float = 0.05
    level: float = 0.2
    relative_level: float = 0.1
    category_level: float = 0.4
    shrink: float = 0.0625  # The evidence, in curvature, that a level is zero.
    category_shrink: float = 0.5
    forget: float = 5e-5  # Per update.
    clip: float = 10.0  # In root mean squares of the residuals.
    window: float = 1000.0  # Of that mean, in events.


class MixerParams:
    """For each event and output it saves the experts, `slow`, 1 if it is trained, the levels."""

    def __init__(
        self,
        state: State,
        name: str,
        *,
        experts: int,
        leading: int,
        outputs: int,
        loss: int,
        tracks: bool,
        priors: Priors,
        in_torch: bool,
        compact: bool = False,
    ) -> None:
        """A `compact` one has a CategoryTable's rows. Those and what it saves are float32."""
        self.experts, self.leading, self.outputs, self.loss = experts, leading, outputs, loss
        self.tracks, self.priors, self._in_torch = tracks, priors, in_torch
        number = np.float32 if compact else np.float64
        axis: Axis = "factors" if compact else "row"
        self.saved_type = np.dtype((number, (outputs, EXPERTS + 2 + LEVELS * tracks)))
        self._state, self._name = state, name
        size = EXPERTS + LEVELS * tracks
        # The rows of a regression: its curvature matrix, its right-hand side, its coefficients.
        state.declare(
            f"{name}/alpha", "slot", Role.PARAMETER, np.zeros((outputs, EXPERTS + 2, EXPERTS))
        )
        state.declare(
            f"{name}/beta", "slot", Role.PARAMETER, np.zeros((outputs * tracks, size + 2, size))
        )
        state.declare(f"{name}/tally", "slot", Role.STATISTIC, np.zeros(BETA + 5))
        # Fading sums of residuals and of curvatures, as of the micro-batch in `updated_at`.
        state.declare(
            f"{name}/sums", "slot", Role.STATISTIC, np.zeros((outputs * tracks, 4, SCALES))
        )
        state.declare(f"{name}/ticks", "slot", Role.STATISTIC, np.zeros((), np.int64))
        state.declare(
            f"{name}/row_sums",
            axis,
            Role.STATISTIC,
            np.zeros((outputs * tracks, 2, SCALES), number),
        )
        state.declare(f"{name}/row_ticks", axis, Role.STATISTIC, np.zeros((), np.int64))

    def __getitem__(self, part: str) -> np.ndarray:
        return self._state[f"{self._name}/{part}"]

    def precisions(self) -> tuple[np.ndarray, np.ndarray]:
        """The priors of α and of β."""
        priors = self.priors
        spreads = [priors.expert, priors.level, priors.relative_level, priors.category_level]
        return np.full(EXPERTS, priors.alpha**-2), np.repeat(spreads, SCALES) ** -2.0
