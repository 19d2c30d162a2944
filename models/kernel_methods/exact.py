"""The fused form of `definition.ExactModel`."""

from typing import NamedTuple

import numpy as np

from fourier_beam.models.errors import UsageError
from fourier_beam.models.features.batch import Batch, Steps
from fourier_beam.models.kernel_methods.definition import LARGEST_COEFFICIENT
from fourier_beam.models.kernel_methods.points import kernel
from fourier_beam.models.losses.fused import slopes
from fourier_beam.models.networks.network import Network
from fourier_beam.models.runtime.jit import compiled, helper
from fourier_beam.models.state import Role


class StoredTerms(NamedTuple):
    """The terms of every key. Of a key's `size` places, the first `counts[slot]` are in use."""

    points: np.ndarray  # [slots, size, width]
    basis: np.ndarray  # [slots, size, W]
    coefficients: np.ndarray  # [slots, size, K]
    update_numbers: np.ndarray  # [slots, size] The update that added the term, counted from 1.
    counts: np.ndarray  # [slots]


# The name under which each field of StoredTerms is stored, and its role.
_STORED_AS = {
    "points": ("centres", Role.STATISTIC),
    "basis": ("times", Role.STATISTIC),
    "coefficients": ("sizes", Role.PARAMETER),
    "update_numbers": ("numbers", Role.STATISTIC),
    "counts": ("terms", Role.STATISTIC),
}


class KernelExamples(NamedTuple):
    """The examples of a `Batch`, as the exact form reads them."""

    steps: Steps
    rates: np.ndarray  # [steps] The learning rate.
    event: np.ndarray  # [B]
    points: np.ndarray  # [B, width]
    basis: np.ndarray  # [events, W]
    target: np.ndarray  # [B]
    weight: np.ndarray  # [B]


class Expansion:
    """The exact form, which has a term for every event that it has learned, up to `size` a key.

    It takes the place of a linear network, whose basis, step rule and count of skips it uses.
    """

    def __init__(self, network: Network, width: int, size: int) -> None:
        self._network = network
        self._size = size
        blank = StoredTerms(
            points=np.zeros((size, width)),
            basis=np.zeros((size, len(network.shape.basis))),
            coefficients=np.zeros((size, network.shape.outputs)),
            update_numbers=np.zeros(size, np.int64),
            counts=np.array(0),
        )
        for field, (name, role) in _STORED_AS.items():
            network.state.declare(f"{network.name}/{name}", "slot", role, getattr(blank, field))

    def run(self, examples: Batch, points: np.ndarray) -> np.ndarray:
        """Take the steps. Returns each example's outputs [B, K], from before its own update."""
        network = self._network
        shape = network.shape
        rule = network.rule
        terms = StoredTerms(**{field: network[name] for field, (name, _) in _STORED_AS.items()})
        self._require_room(terms.counts, examples.steps)
        kernel_examples = KernelExamples(
            steps=examples.steps,
            rates=rule.rate * rule.paces(examples),
            event=examples.event,
            points=points,
            basis=shape.basis.at(examples.phase),
            target=examples.target,
            weight=examples.weight,
        )
        outputs = run_steps(terms, kernel_examples, shape.loss, rule.average, network["skipped"])
        return np.nan_to_num(outputs).clip(-shape.limit, shape.limit)

    def _require_room(self, counts: np.ndarray, steps: Steps) -> None:
        updates = steps.take(steps.is_update > 0)
        counts_after = counts.copy()
        np.add.at(counts_after, updates.slot, updates.end - updates.start)
        if counts_after.max() > self._size:
            raise UsageError(
                f"the exact kernel holds {self._size:,} events at most; "
                "raise --kernel-size, or give --kernel-form nystrom"
            )


@helper
def _update_count(terms: StoredTerms, slot: int) -> int:
    count = terms.counts[slot]
    return terms.update_numbers[slot, count - 1] if count else 0


@helper
def _predict(
    terms: StoredTerms, examples: KernelExamples, step: int, average: bool, outputs: np.ndarray
) -> None:
    """Add the key's terms to the `outputs` of the step's examples."""
    slot = examples.steps.slot[step]
    iterates = _update_count(terms, slot) + 1
    for example in range(examples.steps.start[step], examples.steps.end[step]):
        basis = examples.basis[examples.event[example]]
        for i in range(terms.counts[slot]):
            similarity = 0.0
            for k in range(len(basis)):
                similarity += terms.basis[slot, i, k] * basis[k]
            similarity *= 1 + kernel(terms.points[slot, i], examples.points[example])
            if average:  # The term of update n is in every iterate but the first n.
                similarity *= 1 - terms.update_numbers[slot, i] / iterates
            for output in range(outputs.shape[1]):
                outputs[example, output] += similarity * terms.coefficients[slot, i, output]


@helper
def _add_terms(
    terms: StoredTerms, examples: KernelExamples, step: int, loss_slopes: np.ndarray
) -> bool:
    """Add a term for each example of an update, unless one is unsound. Returns whether it did."""
    slot = examples.steps.slot[step]
    start, end = examples.steps.start[step], examples.steps.end[step]
    update_number = _update_count(terms, slot) + 1
    is_sound = True
    for example in range(start, end):
        place = terms.counts[slot] + example - start
        terms.update_numbers[slot, place] = update_number
        for j in range(examples.points.shape[1]):
            terms.points[slot, place, j] = examples.points[example, j]
        for k in range(examples.basis.shape[1]):
            terms.basis[slot, place, k] = examples.basis[examples.event[example], k]
        pull = -examples.rates[step] * examples.weight[example]
        for output in range(loss_slopes.shape[1]):
            coefficient = pull * loss_slopes[example, output] / (end - start)
            terms.coefficients[slot, place, output] = coefficient
            if not abs(coefficient) < LARGEST_COEFFICIENT:
                is_sound = False
    if is_sound:
        terms.counts[slot] += end - start
    return is_sound


@compiled
def run_steps(
    terms: StoredTerms, examples: KernelExamples, loss: int, average: bool, skipped: np.ndarray
) -> np.ndarray:
    """[B, K] outputs. `skipped` [slots] counts unsound updates. The terms must have room."""
    steps = examples.steps
    output_count = terms.coefficients.shape[2]
    outputs = np.zeros((len(examples.event), output_count))
    loss_slopes = np.zeros_like(outputs)
    curvature = np.zeros(output_count)  # `slopes` writes it, and plain descent has no use for it.
    for step in range(len(steps.slot)):
        is_update = steps.is_update[step] > 0
        # An update goes on from the newest iterate, even where predictions are by the average.
        _predict(terms, examples, step, average and not is_update, outputs)
        if not is_update:
            continue
        for example in range(steps.start[step], steps.end[step]):
            target = examples.target[example]
            slopes(loss, outputs[example], target, loss_slopes[example], curvature)
        if not _add_terms(terms, examples, step, loss_slopes):
            skipped[steps.slot[step]] += 1
    return outputs
