"""Pads the steps of a Batch to a few fixed sizes, on the device and for many steps at once.

Nothing here reads a value back from the device: the host works out the sizes, and the device works
out where each step's examples and tokens lie. A trainer then gathers their values.

In the shapes, G is the number of steps in a group. B and T are a step's examples and tokens.
"""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from fourier_beam.models.features.batch import Batch
from fourier_beam.models.runtime.devices import CPU_BLOCK, GPU_BLOCK, Device

# The padded steps that are on the device at one time take about this much memory.
_STRETCH_BYTES = 256 << 20
# For that estimate: an example beside its inputs, and a token with its temporaries.
_EXAMPLE_BYTES = 32
_TOKEN_BYTES = 100
_FLOAT32_BYTES = 4
# Smaller updates are all padded to this many examples.
_SMALLEST_UPDATE = 32


class StepSize(NamedTuple):
    """All steps of one size have tensors of the same shapes, and so can share a CUDA graph."""

    is_update: bool
    examples: int  # B, with padding.
    tokens: int  # T, with padding. It is at least B.


class StepGroup(NamedTuple):
    """Where the examples and tokens of G steps of one size lie in their batch.

    An example that is padding is a copy of the last real one, with no tokens.
    """

    size: StepSize
    steps: Tensor  # [G] The step of the batch that each was cut from.
    examples: Tensor  # [G, B]
    is_real: Tensor  # [G, B] False for padding.
    # [G, B + 1] In step g, example b has the tokens bounds[g, b] to bounds[g, b + 1].
    bounds: Tensor
    token_examples: Tensor  # [G, T] From 0 to B − 1.
    token_places: Tensor  # [G, T] In an array from `put_by_token`.


class PlannedStep(NamedTuple):
    slot: int
    size: StepSize
    member: int  # Its place in the group of that size.


class Stretch(NamedTuple):
    """Consecutive steps, as many as may be on the device at one time."""

    groups: list[StepGroup]
    order: list[PlannedStep]


def put_by_token(device: Device, by_token: np.ndarray) -> Tensor:
    """The array on the device, after a zero that every token of the padding reads."""
    return pad(device.put(by_token), (1, 0))


class StepPadder:
    """Gives the steps of a batch as `stretches`.

    A prediction is cut into blocks of one size, and an update into steps of `most_to_learn`
    examples. `floats` is how many numbers the trainer will gather for each example. `columns` is
    the fewest tokens that an example usually has, so that such examples need no padding. With
    `has_tokens` false, the examples' tokens are left out.
    """

    def __init__(
        self,
        device: Device,
        examples: Batch,
        floats: int,
        *,
        most_to_learn: int | None = None,
        columns: int = 1,
        has_tokens: bool = True,
    ) -> None:
        self.example_count = len(examples.event)
        self._device = device
        self._example_bytes = _EXAMPLE_BYTES + _FLOAT32_BYTES * floats
        block = GPU_BLOCK if device.is_gpu else CPU_BLOCK
        most = np.where(examples.steps.is_update, most_to_learn or self.example_count, block)
        steps, original_step = examples.steps.cut(most)
        self._slots = steps.slot

        bags = examples.bags()
        first_tokens = examples.offsets[bags]
        tokens_before = np.zeros(self.example_count + 1, np.int64)
        if has_tokens:
            np.cumsum(examples.offsets[bags + 1] - first_tokens, out=tokens_before[1:])

        # For each step, the fields of its `StepSize`.
        self._is_update = steps.is_update > 0
        update_examples = _rounded_up(np.maximum(steps.end - steps.start, _SMALLEST_UPDATE))
        self._padded_examples = np.where(self._is_update, update_examples, block)
        cells = self._padded_examples * max(columns, 1)
        tokens = tokens_before[steps.end] - tokens_before[steps.start]
        self._padded_tokens = cells * _rounded_up(np.maximum(_ceiling_division(tokens, cells), 1))

        # The rest is on the device.
        self._spans = device.put(np.column_stack([original_step, steps.start, steps.end]))
        self._tokens_before = device.put(tokens_before)
        self._first_tokens = device.put(first_tokens)

    def stretches(self) -> Iterator[Stretch]:
        step_bytes = self._padded_examples * self._example_bytes
        step_bytes += self._padded_tokens * _TOKEN_BYTES
        stretch_of_step = np.cumsum(step_bytes) // _STRETCH_BYTES
        cuts = np.flatnonzero(np.diff(stretch_of_step)) + 1
        for steps in np.split(np.arange(len(step_bytes)), cuts):
            yield self._stretch(steps)

    def _stretch(self, steps: np.ndarray) -> Stretch:
        sizes = map(
            StepSize,
            self._is_update[steps].tolist(),
            self._padded_examples[steps].tolist(),
            self._padded_tokens[steps].tolist(),
        )
        steps_by_size: dict[StepSize, list[int]] = defaultdict(list)
        order = []
        for step, size in zip(steps, sizes, strict=True):
            order.append(PlannedStep(int(self._slots[step]), size, len(steps_by_size[size])))
            steps_by_size[size].append(step)
        groups = [self._group(size, members) for size, members in steps_by_size.items()]
        return Stretch(groups, order)

    def _arange(self, size: int) -> Tensor:
        return torch.arange(size, device=self._device.name)

    def _group(self, size: StepSize, members: list[int]) -> StepGroup:
        spans = self._spans[self._device.put(np.array(members))]
        original_step, start, end = spans.split(1, 1)  # Each [G, 1].
        positions = start + self._arange(size.examples)
        examples = positions.minimum(end - 1)
        bounds = self._tokens_before[(start + self._arange(size.examples + 1)).minimum(end)]
        bounds = bounds - bounds[:, :1]

        token_positions = self._arange(size.tokens).repeat(len(members), 1)
        following = torch.searchsorted(bounds, token_positions, right=True)
        token_examples = following.clamp(max=size.examples) - 1
        # From a token's position in its step to its position in the batch. Multiplying makes the
        # padding zero, where selecting by a mask would wait for the device.
        shift = (self._first_tokens[examples] - bounds[:, :-1]).gather(1, token_examples)
        is_real_token = token_positions < bounds[:, -1:]
        return StepGroup(
            size=size,
            steps=original_step[:, 0],
            examples=examples,
            is_real=positions < end,
            bounds=bounds,
            token_examples=token_examples,
            token_places=(1 + token_positions + shift) * is_real_token,
        )


def _ceiling_division(numerator: np.ndarray, denominator: np.ndarray | int) -> np.ndarray:
    return -(-numerator // denominator)


def _rounded_up(sizes: np.ndarray) -> np.ndarray:
    """Each size, rounded up to one of 0, 1, 2, 3, 4, 6, 8, 12, 16, 24, ..."""
    _, bit_length = np.frexp(np.maximum(sizes - 1, 0))
    unit = 2 ** np.maximum(bit_length.astype(np.int64) - 2, 0)
    return _ceiling_division(sizes, unit) * unit
