"""Takes a few steps on the GPU and the same steps on the CPU, before any model trusts the GPU."""

import functools
from typing import NamedTuple

import numpy as np
import torch

from fourier_beam.models.cycles.basis import Basis
from fourier_beam.models.cycles.durations import DAY
from fourier_beam.models.features.batch import Batch, Steps
from fourier_beam.models.losses import LOGISTIC
from fourier_beam.models.networks.network import Network
from fourier_beam.models.networks.params import Shape, first_weights
from fourier_beam.models.networks.step_rule import StepRule
from fourier_beam.models.runtime.cuda_graphs import GraphedFunction
from fourier_beam.models.state import State

_MICRO_BATCHES = 6
_MICRO_BATCH_EVENTS = 64
_TABLE_ROWS = 20
_TOLERANCE = 2e-3  # In logits. Rounding gives a hundredth of this.


class Verdict(NamedTuple):
    is_present: bool
    is_usable: bool
    words: str  # The finding, as a clause for the user.


@functools.cache
def gpu_verdict() -> Verdict:
    """Whether the GPU can be used. If it fails the check, it is tried without CUDA graphs."""
    if not torch.cuda.is_available():
        return Verdict(is_present=False, is_usable=False, words="torch finds no GPU here")

    fault = _fault()
    if fault and not GraphedFunction.reason_given_up:
        GraphedFunction.give_up(f"with them the GPU {fault}")
        fault = _fault()
    if fault:
        return Verdict(is_present=True, is_usable=False, words=f"the GPU {fault}")

    graphs = "with CUDA graphs"
    if GraphedFunction.reason_given_up:
        graphs = f"without CUDA graphs, since {GraphedFunction.reason_given_up}"
    return Verdict(is_present=True, is_usable=True, words=f"the GPU agrees with the CPU, {graphs}")


def _fault() -> str | None:
    """What the GPU does wrong, in words that follow "the GPU", or None."""
    try:
        gap = float(np.abs(_outputs("cuda") - _outputs("cpu")).max())
    except RuntimeError as error:
        return f"fails: {str(error).splitlines()[0]}"
    if gap <= _TOLERANCE:
        return None
    return f"gives numbers that differ from the CPU's by {gap:.2g}"


def _outputs(device: str) -> np.ndarray:
    """The outputs of a small new F-MLP while it learns `_examples`."""
    basis = Basis.of(((DAY, 4),), 0.2)
    shape = Shape(
        inputs=2,
        hidden=(32, 16),
        basis=basis,
        head_terms=len(basis),
        wide_terms=0,
        outputs=1,
        loss=LOGISTIC,
    )
    weights = first_weights(shape, seed=[0], spread=0.125)
    state = State()
    network = Network(state, "check", shape, StepRule(rate=0.05), weights, device)
    state.grow("slot", 2)
    state.grow("row", _TABLE_ROWS)
    return network.run(_examples())


def _examples() -> Batch:
    """Events of one key, with one number and one category. Each is predicted and then learned."""
    random = np.random.default_rng(0)
    events = _MICRO_BATCHES * _MICRO_BATCH_EVENTS
    feature = random.normal(size=events)
    labels = feature + random.logistic(size=events) > 0
    inputs = np.column_stack([np.ones(events), feature]).astype(np.float32)

    # The examples are all events to predict, and then all again to learn. The steps alternate.
    predict_starts = np.arange(0, events, _MICRO_BATCH_EVENTS)
    starts = np.column_stack([predict_starts, events + predict_starts]).ravel()
    steps = Steps(
        slot=np.ones_like(starts),
        start=starts,
        end=starts + _MICRO_BATCH_EVENTS,
        is_update=(starts >= events).astype(np.int64),
    )
    return Batch(
        steps=steps,
        step_ticks=np.arange(len(starts)) // 2,
        cycles=np.zeros(len(starts), np.int64),
        event=np.tile(np.arange(events), 2),
        inputs=np.tile(inputs, (2, 1)),
        target=np.tile(labels, 2).astype(float),
        weight=np.ones(2 * events),
        phase=np.arange(events)[:, None] / events,
        event_ticks=np.arange(events) // _MICRO_BATCH_EVENTS,
        offsets=np.arange(events + 1),
        rows=random.integers(1, _TABLE_ROWS, events),
        shares=np.ones(events, np.float32),
    )
