"""A few steps on the GPU against the same steps on the CPU, before any model trusts it."""

import functools
from typing import NamedTuple

import numpy as np
import torch

from fourier_beam.models.cycles.basis import Basis
from fourier_beam.models.cycles.durations import DAY
from fourier_beam.models.features.batch import Batch, Steps
from fourier_beam.models.losses import LOGISTIC
from fourier_beam.models.networks.network import Network
from fourier_beam.models.networks.params import Shape, StepRule, first_weights
from fourier_beam.models.runtime.devices import Replay
from fourier_beam.models.state import State

_BATCHES, _SIZE, _CATEGORIES = 6, 64, 20
_TOLERANCE = 2e-3  # In logits. Rounding gives a hundredth of this.


class Verdict(NamedTuple):
    is_present: bool
    is_usable: bool
    words: str


def _examples() -> Batch:
    """Each micro-batch is predicted and then learned."""
    random, size = np.random.default_rng(0), _BATCHES * _SIZE
    x, starts = random.normal(size=size), (np.arange(0, size, _SIZE)[:, None] + [0, size]).ravel()
    return Batch(
        steps=Steps(*np.array([np.ones_like(starts), starts, starts + _SIZE, starts >= size])),
        step_index=np.arange(len(starts)) // 2,
        cycles=np.zeros(len(starts), np.int64),
        event=np.tile(np.arange(size), 2),
        inputs=np.tile(np.column_stack([np.ones(size), x]).astype(np.float32), (2, 1)),
        target=np.tile(x + random.logistic(size=size) > 0, 2).astype(float),
        weight=np.ones(2 * size),
        phase=np.arange(size)[:, None] / size,
        batch_index=np.arange(size) // _SIZE,
        offsets=np.arange(size + 1),
        rows=random.integers(1, _CATEGORIES, size),
        shares=np.ones(size, np.float32),
    )


def _outputs(device: str) -> np.ndarray:
    basis, state = Basis.of(((DAY, 4),), 0.2), State()
    shape = Shape(2, (32, 16), basis, len(basis), 0, 1, LOGISTIC)
    network = Network(
        state, "check", shape, StepRule(0.05), first_weights(shape, [0], 0.125), device
    )
    state.grow("slot", 2)
    state.grow("row", _CATEGORIES)
    return network.run(_examples())


def _fault() -> str | None:
    try:
        gap = float(np.abs(_outputs("cuda") - _outputs("cpu")).max())
    except RuntimeError as error:
        return f"fails: {str(error).splitlines()[0]}"
    return None if gap <= _TOLERANCE else f"gives numbers that differ from the CPU's by {gap:.2g}"


@functools.cache
def gpu_verdict() -> Verdict:
    """Found once in a process."""
    if not torch.cuda.is_available():
        return Verdict(False, False, "torch finds no GPU here")
    if (fault := _fault()) and not Replay.given_up:
        Replay.give_up(f"with them the GPU {fault}")
        fault = _fault()
    if fault:
        return Verdict(True, False, f"the GPU {fault}")
    graphs = (
        f"without CUDA graphs, since {Replay.given_up}" if Replay.given_up else "with CUDA graphs"
    )
    return Verdict(True, True, f"the GPU agrees with the CPU, {graphs}")
