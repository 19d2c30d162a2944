"""How a mixer learns, in torch.

α and β are Bayesian regressions. An update adds the loss's quadratic approximation, taken at the
present coefficients, to their normal equations, and now and then those are solved.

They are fitted to the experts and levels as these stood when each event was predicted, which were
saved with it. So with labels that are a day late, they learn what to trust a day ahead.

A mixer is a few dozen numbers in float64, so it learns on the CPU, in place in the State's arrays.
"""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from fourier_beam.models.features.batch import Batch
from fourier_beam.models.features.selection import Selection
from fourier_beam.models.losses import POISSON, SQUARED
from fourier_beam.models.losses import definition as losses
from fourier_beam.models.mixing import params
from fourier_beam.models.mixing.definition import fading
from fourier_beam.models.mixing.params import (
    COEFFICIENTS,
    EXPERTS,
    FEWEST_SEEN,
    INDEPENDENT,
    MEAN_SQUARE,
    RIGHT_SIDE,
    RUN,
    RUN_SQUARE,
    SEEN,
    MixerParams,
)


class _Regression(NamedTuple):
    """α or β of one key, as views of the State."""

    equations: Tensor  # [K, n + 2, n]
    figures: Tensor  # [FIGURES] About its residuals.
    precisions: Tensor  # [n] Of its prior.


class Update:
    """One update of one key's mixer, from the `chosen` examples."""

    def __init__(self, mixer: MixerParams, slot: int, examples: Batch, chosen: Selection) -> None:
        self._mixer = mixer
        self._slot = slot
        self._examples = examples
        self._chosen = chosen
        self._arrays = mixer.arrays()
        self._target = torch.from_numpy(examples.target[chosen.examples])
        self._weight = torch.from_numpy(examples.weight[chosen.examples])
        self._tally = torch.from_numpy(self._arrays.tally[slot])
        self._alpha = self._regression(self._arrays.alpha, params.ALPHA, mixer.alpha_precisions())
        self._beta = self._regression(self._arrays.beta, params.BETA, mixer.beta_precisions())

    def _regression(self, equations: np.ndarray, first: int, precisions: np.ndarray) -> _Regression:
        return _Regression(
            equations=torch.from_numpy(equations[self._slot]),
            figures=self._tally[first : first + params.FIGURES],
            precisions=torch.from_numpy(precisions),
        )

    def apply(self, slow: Tensor, saved: Tensor) -> None:
        """`slow` is [B, K], as it is now. `saved` is what was saved when each was predicted."""
        experts = saved[..., :EXPERTS]
        is_ready = saved[:, 0, params.SAVED_IS_READY] > 0
        is_expert = torch.arange(EXPERTS) < self._mixer.experts
        if self._mixer.tracks:
            self._track_residuals(slow)
            saved_slow = saved[..., params.SAVED_SLOW]
            deviations = (experts - saved_slow[..., None]) * is_expert
            features = torch.cat([deviations, saved[..., params.SAVED_LEVELS :]], -1)
            self._add_evidence(self._beta, saved_slow, features, is_ready)
        mean = experts[..., : self._mixer.leading].mean(-1)
        self._add_evidence(self._alpha, mean, (experts - mean[..., None]) * is_expert, is_ready)

        tally = self._tally
        tally[params.UPDATES] += 1
        tally[params.UNSOLVED] += 1
        is_young = tally[params.UPDATES] < params.SOLVE_FIRST
        if is_young or tally[params.UNSOLVED] >= params.SOLVE_EVERY:
            self._solve(self._alpha)
            if self._mixer.tracks:
                self._solve(self._beta)
            tally[params.UNSOLVED] = 0

    def _add_evidence(
        self, regression: _Regression, origin: Tensor, features: Tensor, is_ready: Tensor
    ) -> None:
        """For the model origin [B, K] + coefficients · features [B, K, n]."""
        loss = self._mixer.loss
        equations, figures, _ = regression
        change = (features * equations[:, COEFFICIENTS]).sum(-1)
        slope = losses.slope(loss, origin + change, self._target)
        curvature = losses.curvature(loss, origin + change, self._target)

        weight = self._weight * is_ready
        squares = torch.zeros_like(weight)
        if loss in (SQUARED, POISSON):
            squares = torch.where(curvature > 0, slope**2 / curvature, 0)[:, 0]
            weight = self._robust_weight(weight, squares, figures)

        pull = weight[:, None] * (curvature * change - slope)
        curvature = torch.where(pull.isfinite(), weight[:, None] * curvature, 0)
        equations[:, :RIGHT_SIDE] += torch.einsum("bk,bki,bkj->kij", curvature, features, features)
        equations[:, RIGHT_SIDE] += torch.einsum("bk,bki->ki", pull.nan_to_num(0, 0, 0), features)

        figures[[MEAN_SQUARE, SEEN]] = losses.updated_mean_square(
            figures[[MEAN_SQUARE, SEEN]], squares, is_ready, self._mixer.priors.window
        )
        slopes = (weight * slope[:, 0]).nan_to_num(0, 0, 0)
        figures[RUN] = params.RUN_MEMORY * figures[RUN] + slopes.sum()
        figures[[RUN_SQUARE, INDEPENDENT]] *= params.DEPENDENCE_MEMORY
        figures[RUN_SQUARE] += figures[RUN] ** 2 * (1 - params.RUN_MEMORY**2)
        figures[INDEPENDENT] += slopes.square().sum()

    def _robust_weight(self, weight: Tensor, squares: Tensor, figures: Tensor) -> Tensor:
        """An event counts less where residuals are large in general, and where its own is huge."""
        dispersion = figures[MEAN_SQUARE]
        if self._mixer.loss == POISSON:
            dispersion = dispersion.clamp(min=1)
        huber = (self._mixer.priors.clip * (dispersion / squares).sqrt()).clamp(max=1)
        is_known = (figures[SEEN] >= FEWEST_SEEN) & (dispersion > 0)
        return torch.where(is_known, weight * huber / dispersion, 0)

    def _solve(self, regression: _Regression) -> None:
        """Forget a little, then solve by Cholesky's method. A failure keeps the coefficients."""
        equations, figures, precisions = regression
        dependence = (figures[RUN_SQUARE] / figures[INDEPENDENT]).nan_to_num(1, 1).clamp(min=1)
        memory = (1 - self._mixer.priors.forget) ** self._tally[params.UNSOLVED]
        equations[:, :COEFFICIENTS] *= memory

        lower = equations[:, :RIGHT_SIDE].tril()  # The fused form keeps no more than this.
        ridge = lower.diagonal(dim1=1, dim2=2) * params.JITTER + precisions * dependence
        matrix = lower + lower.tril(-1).mT + torch.diag_embed(ridge)
        factor, failure = torch.linalg.cholesky_ex(matrix)
        solution = torch.cholesky_solve(equations[:, RIGHT_SIDE, :, None], factor)[..., 0]
        is_solved = (failure == 0) & solution.isfinite().all(1)
        equations[is_solved, COEFFICIENTS] = solution[is_solved]

    def _track_residuals(self, slow: Tensor) -> None:
        """Add the slow mixture's residuals to the sums that the levels come from."""
        loss = self._mixer.loss
        slope = losses.slope(loss, slow, self._target)
        curvature = losses.curvature(loss, slow, self._target)
        figures = self._alpha.figures
        bound = self._mixer.priors.clip * figures[MEAN_SQUARE].sqrt()
        if loss == SQUARED and figures[SEEN] >= FEWEST_SEEN and bound > 0:
            slope = slope.clamp(-bound, bound)
        terms = torch.stack([-slope, curvature], -1) * self._weight[:, None, None]  # [B, K, 2]

        examples = self._examples
        chosen = self._chosen
        ticks = torch.from_numpy(examples.event_ticks[chosen.events])
        relative_terms = terms * torch.stack([slow, slow**2], -1)
        _add_faded(
            self._arrays.sums,
            self._arrays.ticks,
            places=torch.full_like(ticks, self._slot),
            ticks=ticks,
            terms=torch.cat([terms, relative_terms], -1),
        )
        if not self._mixer.by_category:
            return
        shares = torch.from_numpy(examples.shares[chosen.tokens]).double()
        _add_faded(
            self._arrays.category_sums,
            self._arrays.category_ticks,
            places=torch.from_numpy(examples.rows[chosen.tokens]),
            ticks=ticks[chosen.owners],
            terms=terms[chosen.owners] * torch.stack([shares, shares**2], -1)[:, None],
        )


def _add_faded(
    sums_array: np.ndarray, ticks_array: np.ndarray, places: Tensor, ticks: Tensor, terms: Tensor
) -> None:
    """Bring the sums at these places up to their newest tick, and add the terms faded to it."""
    sums = torch.from_numpy(sums_array)
    newest = torch.from_numpy(ticks_array)
    time_scales = torch.from_numpy(params.TIME_SCALES)
    before = newest[places]
    newest.scatter_reduce_(0, places, ticks, "amax")
    sums[places] *= fading(newest[places] - before, time_scales)[:, None]
    faded = terms[..., None] * fading(newest[places] - ticks, time_scales)[:, None]
    sums.index_add_(0, places, faded.to(sums.dtype))
