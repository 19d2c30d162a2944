"""The loop over a batch's steps, which predicts or learns one example at a time."""

import numpy as np

from fourier_beam.models.features.batch import UNFINISHED, Batch, Steps
from fourier_beam.models.mixing.fused import levels, regression
from fourier_beam.models.mixing.fused.arguments import FEATURES, Constants, Examples, Work, new_work
from fourier_beam.models.mixing.params import (
    ALPHA,
    BETA,
    EXPERTS,
    LEVELS,
    SAVED_IS_READY,
    SAVED_LEVELS,
    SAVED_SLOW,
    SCALES,
    SOLVE_EVERY,
    SOLVE_FIRST,
    UNSOLVED,
    UPDATES,
    Arrays,
)
from fourier_beam.models.runtime.jit import compiled, helper, subroutine
from fourier_beam.models.runtime.simd import CACHE_BYTES, load, load64, store, store64, total


def run_fused(
    constants: Constants, arrays: Arrays, batch: Batch, experts: np.ndarray, saved: np.ndarray
) -> np.ndarray:
    """As `Mixer.run`."""
    examples = Examples(
        event=batch.event,
        bag=batch.bags(),
        target=batch.target,
        weight=batch.weight,
        ticks=batch.event_ticks,
        offsets=batch.offsets,
        rows=batch.rows,
        shares=batch.shares,
    )
    outputs = np.zeros(experts.shape[1:])
    step_sums = np.zeros(arrays.tally.shape[1])  # It outlasts a slice, as a large update does.
    for steps in batch.slices():
        run_steps(constants, arrays, steps, examples, experts, saved, step_sums, outputs)
    return outputs


@compiled
def run_steps(
    constants: Constants,
    arrays: Arrays,
    steps: Steps,
    examples: Examples,
    experts: np.ndarray,
    saved: np.ndarray,
    step_sums: np.ndarray,
    outputs: np.ndarray,
) -> None:
    """`experts` is [E, B, K] and `saved` is [event, K, what is saved]. Fills `outputs`, [B, K]."""
    work = new_work(outputs.shape[1])
    _take_steps(constants, arrays, steps, examples, experts, saved, step_sums, outputs, work)


@subroutine
def _take_steps(
    constants: Constants,
    arrays: Arrays,
    steps: Steps,
    examples: Examples,
    experts: np.ndarray,
    saved: np.ndarray,
    step_sums: np.ndarray,
    outputs: np.ndarray,
    work: Work,
) -> None:
    prefetches = constants.tracks and arrays.category_sums.nbytes > CACHE_BYTES
    for step in range(len(steps.slot)):
        slot = steps.slot[step]
        learns = steps.is_update[step]
        for example in range(steps.start[step], steps.end[step]):
            if prefetches and example + 1 < steps.end[step]:
                levels.prefetch_categories(arrays, examples, example + 1)
            if not learns:
                _predict(constants, arrays, slot, examples, example, experts, saved, outputs, work)
                continue
            if saved[examples.event[example], 0, SAVED_IS_READY]:
                _learn(constants, arrays, slot, examples, example, saved, work, step_sums)
            if constants.tracks:
                for k in range(outputs.shape[1]):
                    _weigh(constants, arrays.alpha, slot, experts, example, k, work)
                    outputs[example, k] = work.slow[k]
                levels.track_residual(constants, arrays, slot, examples, example, work)
        if learns and learns != UNFINISHED:
            _end_update(constants, arrays, slot, step_sums, work)


@helper
def _saved_start(saved: np.ndarray, event: int, k: int) -> int:
    return (event * saved.shape[1] + k) * saved.shape[2]


@helper
def _weigh(
    constants: Constants,
    alpha: np.ndarray,
    slot: int,
    experts: np.ndarray,
    example: int,
    k: int,
    work: Work,
) -> None:
    """Fill in `work.experts`, and `work.slow` of class k."""
    for expert in range(len(experts)):
        work.experts[expert] = experts[expert, example, k]
    values = load(work.experts, 0)
    mean = total(values * load(constants.mean_weights, 0))
    store(work.features, k * FEATURES, (values - mean) * load(constants.is_expert, 0))
    work.slow[k] = mean + regression.apply(alpha, slot, k, work.features)


@helper
def _predict(
    constants: Constants,
    arrays: Arrays,
    slot: int,
    examples: Examples,
    example: int,
    experts: np.ndarray,
    saved: np.ndarray,
    outputs: np.ndarray,
    work: Work,
) -> None:
    event = examples.event[example]
    for k in range(outputs.shape[1]):
        _weigh(constants, arrays.alpha, slot, experts, example, k, work)
        slow = work.slow[k]
        values = load(work.experts, 0)
        start = _saved_start(saved, event, k)
        store64(saved, start, values)
        saved[event, k, SAVED_SLOW] = slow
        saved[event, k, SAVED_IS_READY] = arrays.tally[slot, UPDATES] > 0
        outputs[example, k] = slow
        if constants.tracks:
            store(work.features, k * FEATURES, (values - slow) * load(constants.is_expert, 0))
            levels.read_levels(constants, arrays, slot, examples, example, k, work)
            for j in range(0, LEVELS, SCALES):
                level = load(work.features, k * FEATURES + EXPERTS + j)
                store64(saved, start + SAVED_LEVELS + j, level)
            outputs[example, k] += regression.apply(arrays.beta, slot, k, work.features)


@helper
def _learn(
    constants: Constants,
    arrays: Arrays,
    slot: int,
    examples: Examples,
    example: int,
    saved: np.ndarray,
    work: Work,
    step_sums: np.ndarray,
) -> None:
    """Add an event to both regressions, with the experts and the levels that were saved of it."""
    event = examples.event[example]
    target = examples.target[example]
    weight = examples.weight[example]
    is_expert = load(constants.is_expert, 0)
    for k in range(saved.shape[1]):
        values = load64(saved, _saved_start(saved, event, k))
        work.origins[k] = total(values * load(constants.mean_weights, 0))
        store(work.features, k * FEATURES, (values - work.origins[k]) * is_expert)
    regression.add_evidence(
        constants, arrays.alpha, arrays.tally, slot, ALPHA, target, weight, work, step_sums
    )
    if not constants.tracks:
        return
    for k in range(saved.shape[1]):
        start = _saved_start(saved, event, k)
        work.origins[k] = saved[event, k, SAVED_SLOW]
        store(work.features, k * FEATURES, (load64(saved, start) - work.origins[k]) * is_expert)
        for j in range(0, LEVELS, SCALES):
            level = load64(saved, start + SAVED_LEVELS + j)
            store(work.features, k * FEATURES + EXPERTS + j, level)
    regression.add_evidence(
        constants, arrays.beta, arrays.tally, slot, BETA, target, weight, work, step_sums
    )


@helper
def _end_update(
    constants: Constants, arrays: Arrays, slot: int, step_sums: np.ndarray, work: Work
) -> None:
    tally = arrays.tally
    alpha_dependence = regression.close_step(tally, slot, ALPHA, step_sums, constants.window)
    beta_dependence = regression.close_step(tally, slot, BETA, step_sums, constants.window)
    tally[slot, UPDATES] += 1
    tally[slot, UNSOLVED] += 1
    if tally[slot, UPDATES] < SOLVE_FIRST or tally[slot, UNSOLVED] >= SOLVE_EVERY:
        memory = constants.memory ** tally[slot, UNSOLVED]
        regression.solve(
            arrays.alpha, slot, constants.alpha_precisions, alpha_dependence, memory, work.factor
        )
        regression.solve(
            arrays.beta, slot, constants.beta_precisions, beta_dependence, memory, work.factor
        )
        tally[slot, UNSOLVED] = 0
