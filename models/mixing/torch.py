"""The mixer of `params`, a micro-batch at a time."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from fourier_beam.models.features.batch import Batch
from fourier_beam.models.losses import POISSON, SQUARED
from fourier_beam.models.losses import torch as losses
from fourier_beam.models.mixing import params
from fourier_beam.models.mixing.params import ALPHA, BETA, EXPERTS, SEEN, SQUARE, MixerParams
from fourier_beam.models.networks.padding import CPU_BLOCK


class Block(NamedTuple):
    """Some examples of one step. Token i belongs to example[owner[i]]."""

    slot: int
    learn: bool
    example: Tensor
    event: Tensor
    target: Tensor
    weight: Tensor
    batch_index: Tensor
    owner: Tensor
    rows: Tensor
    shares: Tensor


def _batches(examples: Batch) -> Iterator[Block]:
    """Predictions go in blocks of one size, as those of a network do."""
    bags = examples.bags()
    for slot, start, end, learn in np.column_stack(examples.steps).tolist():
        for first in [start] if learn else range(start, end, CPU_BLOCK):
            example = np.minimum(np.arange(first, end if learn else first + CPU_BLOCK), end - 1)
            event, bag = examples.event[example], bags[example]
            counts = examples.offsets[bag + 1] - examples.offsets[bag]
            owner = np.repeat(np.arange(len(event)), counts)
            token = np.arange(len(owner)) + (examples.offsets[bag + 1] - counts.cumsum())[owner]
            arrays = (
                *(
                    example,
                    event,
                    examples.target[example],
                    examples.weight[example],
                    examples.batch_index[event],
                ),
                *(owner, examples.rows[token], examples.shares[token]),
            )
            yield Block(slot, bool(learn), *map(torch.from_numpy, arrays))


class _Step:
    """Tensors are [event, output, ...]; a regression is [output, its rows, feature]."""

    def __init__(self, mixer: MixerParams, state: dict[str, Tensor], batch: Block) -> None:
        self.mixer, self.priors, self.state, self.batch = mixer, mixer.priors, state, batch
        self.alpha, self.beta, self.stats, self.sums = (
            state[name][batch.slot] for name in ("alpha", "beta", "tally", "sums")
        )
        self.experts = state["experts"][batch.example]
        mean = self._mean(self.experts)
        self.slow = mean + (self._deviations(self.experts, mean) * self.alpha[:, -1]).sum(-1)

    def _mean(self, experts: Tensor) -> Tensor:
        return experts[..., : self.mixer.leading].mean(-1)

    def _deviations(self, experts: Tensor, centre: Tensor) -> Tensor:
        return (experts - centre[..., None]) * self.state["present"]

    def _slopes(self, outputs: Tensor) -> tuple[Tensor, Tensor]:
        arguments = self.mixer.loss, outputs, self.batch.target
        return losses.slope(*arguments), losses.curvature(*arguments)

    def _fade(self, age: Tensor) -> Tensor:
        return torch.exp(-age.clamp(min=0)[..., None, None] / self.state["scales"])

    def predict(self) -> Tensor:
        ready = (self.stats[params.UPDATES] > 0).expand_as(self.slow)
        saved = [self.experts, self.slow[..., None], ready[..., None]]
        outputs = self.slow
        if self.mixer.tracks:
            saved.append(self._levels())
            features = torch.cat([self._deviations(self.experts, self.slow), saved[-1]], -1)
            outputs = outputs + (features * self.beta[:, -1]).sum(-1)
        self.state["saved"][self.batch.event] = torch.cat(saved, -1).to(self.state["saved"].dtype)
        return outputs

    def _levels(self) -> Tensor:
        batch, state, priors, slow = self.batch, self.state, self.priors, self.slow[..., None]
        fade = self._fade(batch.batch_index - state["ticks"][batch.slot] - 1)
        residual, evidence, scaled_residual, scaled_evidence = (
            self.sums[:, kind] * fade for kind in range(4)
        )
        level = residual / (evidence + priors.shrink)
        relative = scaled_residual * slow / (scaled_evidence + priors.shrink * slow**2 + 1e-200)
        fade = self._fade(batch.batch_index[batch.owner] - state["row_ticks"][batch.rows] - 1)
        residual, evidence = (state["row_sums"][batch.rows, :, kind] * fade for kind in range(2))
        excess = (residual - level[batch.owner] * evidence) / (evidence + priors.category_shrink)
        shares = batch.shares[:, None, None]
        pooled = torch.zeros_like(level).index_add(0, batch.owner, excess * shares)
        levels = torch.cat([level, relative, pooled], -1)
        regression = self.mixer.loss == SQUARED
        levels[..., params.INTERCEPT] = self.stats[BETA + SQUARE].sqrt() if regression else 1.0
        return levels

    def learn(self) -> Tensor:
        saved, stats = self.state["saved"][self.batch.event].double(), self.stats
        experts, ready = saved[..., :EXPERTS], saved[:, 0, params.READY] > 0
        if self.mixer.tracks:
            self._track()
            slow = saved[..., params.SLOW]
            features = torch.cat(
                [self._deviations(experts, slow), saved[..., params.READY + 1 :]], -1
            )
            self._regress(self.beta, stats[BETA:], slow, features, ready)
        mean = self._mean(experts)
        self._regress(self.alpha, stats[ALPHA:BETA], mean, self._deviations(experts, mean), ready)
        stats[[params.UPDATES, params.STALE]] += 1
        if stats[params.UPDATES] < params.SOLVE_FIRST or stats[params.STALE] >= params.SOLVE_EVERY:
            self._solve(self.alpha, stats[ALPHA:BETA], self.state["alpha_prior"])
            if self.mixer.tracks:
                self._solve(self.beta, stats[BETA:], self.state["beta_prior"])
            stats[params.STALE] = 0
        return self.slow

    def _regress(
        self, regression: Tensor, running: Tensor, origin: Tensor, features: Tensor, ready: Tensor
    ) -> None:
        """Add the batch's quadratic, taken at the present coefficients."""
        loss, priors = self.mixer.loss, self.priors
        change = (features * regression[:, -1]).sum(-1)
        slope, curvature = self._slopes(origin + change)
        weight, squares = self.batch.weight * ready, torch.zeros_like(self.batch.weight)
        if loss in (SQUARED, POISSON):
            squares = torch.where(curvature > 0, slope**2 / curvature, 0)[:, 0]
            dispersion = running[SQUARE].clamp(min=1) if loss == POISSON else running[SQUARE]
            huber = (priors.clip * (dispersion / squares).sqrt()).clamp(max=1)
            weight = torch.where(
                (running[SEEN] >= 8) & (dispersion > 0), weight * huber / dispersion, 0
            )
        pull = weight[:, None] * (curvature * change - slope)
        curvature = torch.where(pull.isfinite(), weight[:, None] * curvature, 0)
        regression[:, :-2] += torch.einsum("ec,eci,ecj->cij", curvature, features, features)
        regression[:, -2] += torch.einsum("ec,eci->ci", pull.nan_to_num(0, 0, 0), features)
        running[: params.RUN] = losses.updated_mean_square(
            running[: params.RUN], squares, ready, priors.window
        )
        pushes = (weight * slope[:, 0]).nan_to_num(0, 0, 0)
        running[params.RUN] = params.RUN_MEMORY * running[params.RUN] + pushes.sum()
        running[params.RUN_SQUARE :] *= params.DEPENDENCE_MEMORY
        running[params.RUN_SQUARE] += running[params.RUN] ** 2 * (1 - params.RUN_MEMORY**2)
        running[params.INDEPENDENT] += pushes.square().sum()

    def _solve(self, regression: Tensor, running: Tensor, prior: Tensor) -> None:
        dependence = (
            (running[params.RUN_SQUARE] / running[params.INDEPENDENT]).nan_to_num(1, 1).clamp(min=1)
        )
        prior = prior * dependence
        regression[:, :-1] *= (1 - self.priors.forget) ** self.stats[params.STALE]
        # The kernel keeps the lower triangle only, so that is all that may be read.
        lower = regression[:, :-2].tril()
        ridge = torch.diag_embed(lower.diagonal(dim1=1, dim2=2) * params.JITTER + prior)
        factor, failed = torch.linalg.cholesky_ex(lower + lower.tril(-1).mT + ridge)
        solution = torch.cholesky_solve(regression[:, -2, :, None], factor)[..., 0]
        sound = (failed == 0) & solution.isfinite().all(1)
        regression[:, -1] = torch.where(sound[:, None], solution, regression[:, -1])

    def _track(self) -> None:
        batch, state, stats, slow = self.batch, self.state, self.stats, self.slow
        slope, curvature = self._slopes(slow)
        if self.mixer.loss == SQUARED:
            bound = self.priors.clip * stats[ALPHA + SQUARE].sqrt()
            slope = torch.where(
                (stats[ALPHA + SEEN] >= 8) & (bound > 0), slope.clamp(-bound, bound), slope
            )
        terms = torch.stack([-slope, curvature], -1) * batch.weight[:, None, None]
        slot = torch.full_like(batch.batch_index, batch.slot)
        both = torch.cat([terms, terms * torch.stack([slow, slow**2], -1)], -1)
        self._add(state["sums"], state["ticks"], slot, batch.batch_index, both)
        shares = batch.shares.double()
        terms = terms[batch.owner] * torch.stack([shares, shares**2], -1)[:, None]
        self._add(
            state["row_sums"], state["row_ticks"], batch.rows, batch.batch_index[batch.owner], terms
        )

    def _add(
        self, sums: Tensor, updated_at: Tensor, rows: Tensor, batch_index: Tensor, terms: Tensor
    ) -> None:
        """Bring the rows' sums up to their newest micro-batch, and add the terms faded to it."""
        before = updated_at[rows]
        updated_at.scatter_reduce_(0, rows, batch_index, "amax")
        sums[rows] *= self._fade(updated_at[rows] - before)[:, None]
        faded = terms[..., None] * self._fade(updated_at[rows] - batch_index)[:, None]
        sums.index_add_(0, rows, faded.to(sums.dtype))


@torch.no_grad()
def run_torch(
    mixer: MixerParams, examples: Batch, experts: np.ndarray, saved: np.ndarray
) -> np.ndarray:
    result = np.zeros(experts.shape[1:])
    arrays = {part: mixer[part] for part in params.ARRAYS} | {
        "experts": np.pad(
            experts.transpose(1, 2, 0), [(0, 0), (0, 0), (0, EXPERTS - len(experts))]
        ),
        "present": np.arange(EXPERTS) < len(experts),
        "alpha_prior": mixer.precisions()[0],
        "beta_prior": mixer.precisions()[1],
        "scales": params.TIME_SCALES,
        "saved": saved,
        "result": result,
    }
    state = {name: torch.from_numpy(array) for name, array in arrays.items()}
    for batch in _batches(examples):
        step = _Step(mixer, state, batch)
        state["result"][batch.example] = step.learn() if batch.learn else step.predict()
    return result
