"""Trains a job's own models for a few steps on the GPU and on the CPU, before it trusts the GPU."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch

from fourier_beam.models.errors import log
from fourier_beam.models.features.batch import Features
from fourier_beam.models.features.hashing import combine
from fourier_beam.models.features.plan import Examples, StepPlan
from fourier_beam.models.runtime.cuda_graphs import GraphedFunction
from fourier_beam.models.settings import ModelSettings

NO_GPU = "torch finds no GPU here"

_MICRO_BATCHES = 6
_MICRO_BATCH_EVENTS = 64
# With more categories in a column than a key may keep, the trial also evicts some.
_CATEGORIES = 40
_HASH_BITS = 5
_TOLERANCE = 2e-3  # In predictions of labels that are 0 or 1, or as a share of larger ones.

NewBank = Callable[[ModelSettings], Any]  # Makes a `ModelBank` that takes the GPU unchecked.


class Verdict(NamedTuple):
    is_present: bool
    is_usable: bool
    words: str  # The finding, as a clause for the user.


@functools.cache
def verdict(settings: ModelSettings, new_bank: NewBank) -> Verdict:
    """Whether the GPU can run these models. If it fails, it is tried without CUDA graphs."""
    if not torch.cuda.is_available():
        return Verdict(is_present=False, is_usable=False, words=NO_GPU)

    # A step size that makes a model diverge would make any two devices differ.
    settings = settings.replace(hash_bits=_HASH_BITS, learning_rate=None, base_rate=None)
    fault = _fault(settings, new_bank)
    if fault and not GraphedFunction.reason_given_up:
        GraphedFunction.give_up(f"with them the GPU {fault}")
        fault = _fault(settings, new_bank)
    if fault:
        return Verdict(is_present=True, is_usable=False, words=f"the GPU {fault}")

    graphs = "with CUDA graphs"
    if GraphedFunction.reason_given_up:
        graphs = f"without CUDA graphs, since {GraphedFunction.reason_given_up}"
    return Verdict(is_present=True, is_usable=True, words=f"the GPU agrees with the CPU, {graphs}")


def _fault(settings: ModelSettings, new_bank: NewBank) -> str | None:
    """What the GPU does wrong, in words that follow "the GPU", or None."""
    on_cpu = _predictions(settings.replace(device="cpu", backend="torch"), new_bank)
    try:
        on_gpu = _predictions(settings, new_bank)
        again = _predictions(settings, new_bank)
    except RuntimeError as error:
        return f"fails: {str(error).splitlines()[0]}"
    # Where a model's predictions explode, so does their rounding.
    scales = np.abs(on_cpu).max(axis=1, keepdims=True).clip(min=1)
    gap = float((np.abs(on_gpu - on_cpu) / scales).max())
    if not gap <= _TOLERANCE:
        return f"gives numbers that differ from the CPU's by {gap:.2g}"
    if not np.array_equal(on_gpu, again):
        log.warning("on this GPU the model's last digits vary, so a resume will not repeat them")
    return None


def _predictions(settings: ModelSettings, new_bank: NewBank) -> np.ndarray:
    """What new models predict while they learn made-up events of one key.

    There is a row for each model and micro-batch.
    """
    bank = new_bank(settings)
    (slot,) = bank.keys.add(np.ones(1, np.int64))
    events, labels = _events(settings, slot)
    examples = Examples(np.arange(len(labels)), events.slot, events.batch_start, labels)
    saved = {name: np.zeros(len(labels), kind) for name, kind in bank.saved_types.items()}
    values = bank.run(events, StepPlan.of(predict=examples, learn=examples), saved).values
    return np.concatenate([by_model.reshape(_MICRO_BATCHES, -1) for by_model in values.values()])


def _events(settings: ModelSettings, slot: int) -> tuple[Features, np.ndarray]:
    """Each has a value in every column, and a label of 0 or 1, which every task takes."""
    random = np.random.default_rng(0)
    size = _MICRO_BATCHES * _MICRO_BATCH_EVENTS
    column_count = len(settings.token_columns)
    # A user's network may take a number as an index, so the numbers are 0 or 1 too.
    numeric = random.choice([0.0, 1.0], size=(size, max(settings.numeric_width, 1)))
    labels = 2 * numeric[:, 0] + random.logistic(size=size) > 1
    columns = np.tile(np.arange(column_count, dtype=np.uint16), size)
    times = np.arange(size) // _MICRO_BATCH_EVENTS * settings.width
    events = Features(
        slot=np.full(size, slot),
        wall=times,
        batch_start=times,
        numeric=numeric,
        weight=None,
        offsets=np.arange(size + 1) * column_count,
        hashes=combine(columns, random.integers(_CATEGORIES, size=len(columns))),
        shares=np.ones(len(columns), np.float32),
        columns=columns,
    )
    return events, labels.astype(float)
