"""Pads the steps of a Batch to a few fixed sizes, on the device and for many steps at once.

Taking a step then costs the host one copy and one call. Nothing here reads a value back from the
device: the host works out the sizes, and the device fills in the values.

In the shapes, G is the number of steps in a group. B and T are a step's examples and tokens.
"""

import math
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from fourier_beam.models.features.batch import Batch, Steps
from fourier_beam.models.networks.padded_step import PaddedStep, StepSize
from fourier_beam.models.runtime.devices import CPU_BLOCK, GPU_BLOCK, Device
from fourier_beam.models.runtime.packing import PackedRows

# The padded steps that are on the device at one time take about this much memory.
_STRETCH_BYTES = 256 << 20
# For that estimate: an example beside its inputs and basis, and a token with its temporaries.
_EXAMPLE_BYTES = 32
_TOKEN_BYTES = 100
_FLOAT32_BYTES = 4
# Smaller updates are all padded to this many examples.
_SMALLEST_UPDATE = 32
# A GPU adds up a bag in one thread, so the tokens that are padding go in many bags of this size.
_PADDING_BAG = 8


class StepGroup(NamedTuple):
    """Steps of one size."""

    packed: PackedRows  # A row of bytes for each step, with the fields of its `PaddedStep`.
    output_rows: Tensor  # [G, B]: each example's number in the batch. Padding is one past the last.

    def step_within(self, row_of_bytes: Tensor) -> PaddedStep:
        """A step whose tensors are views, and so show whichever row is copied to those bytes."""
        empty_fields = dict.fromkeys(PaddedStep._fields, row_of_bytes[:0])
        return PaddedStep(**(empty_fields | self.packed.views(row_of_bytes)))


class Stretch(NamedTuple):
    """Consecutive steps, as many as may be on the device at one time."""

    groups: dict[StepSize, StepGroup]
    order: list[tuple[StepSize, int]]  # For each step in turn: its group, and its row there.


class StepPadder:
    """Sends a batch to the device, and gives its steps as `stretches`.

    An update stays one step, whatever its size. A prediction is cut into blocks of one size.

    `paces` has a number for each step, `basis` is [events, W], and `table` is the network's table
    of rows, of which only the shape is used.
    """

    def __init__(
        self, device: Device, examples: Batch, paces: np.ndarray, basis: Tensor, table: Tensor
    ) -> None:
        self._device = device
        self._table_rows, row_width = table.shape
        block = GPU_BLOCK if device.is_gpu else CPU_BLOCK
        steps, original_step = _cut_predictions(examples.steps, block)

        # The number of tokens before each example. A network without embeddings takes no tokens.
        tokens_before = np.zeros(len(examples.event) + 1, np.int64)
        if row_width:
            np.cumsum(np.diff(examples.offsets)[examples.event], out=tokens_before[1:])

        # For each step, the fields of its `StepSize`.
        self._is_update = steps.is_update > 0
        update_examples = _rounded_up(np.maximum(steps.end - steps.start, _SMALLEST_UPDATE))
        self._padded_examples = np.where(self._is_update, update_examples, block)
        tokens = tokens_before[steps.end] - tokens_before[steps.start]
        tokens_per_example = _rounded_up(_ceiling_division(tokens, self._padded_examples))
        self._padded_tokens = self._padded_examples * tokens_per_example

        # The rest is on the device.
        self._slot_start_end = device.put(np.column_stack([steps.slot, steps.start, steps.end]))
        self._paces = device.put(paces[original_step])
        self._tokens_before = device.put(tokens_before)
        self._event = device.put(examples.event)
        self._inputs = device.put(examples.inputs)
        self._target = device.put(examples.target)
        self._weight = device.put(examples.weight)
        self._offsets = device.put(examples.offsets)
        self._rows = device.put(examples.rows)
        self._shares = device.put(examples.shares)
        self._basis = basis

    def stretches(self) -> Iterator[Stretch]:
        floats_per_example = self._inputs.shape[1] + self._basis.shape[1]
        example_bytes = _EXAMPLE_BYTES + _FLOAT32_BYTES * floats_per_example
        step_bytes = self._padded_examples * example_bytes + self._padded_tokens * _TOKEN_BYTES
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
            order.append((size, len(steps_by_size[size])))
            steps_by_size[size].append(step)
        groups = {size: self._group(size, members) for size, members in steps_by_size.items()}
        return Stretch(groups, order)

    def _arange(self, size: int) -> Tensor:
        return torch.arange(size, device=self._device.name)

    def _group(self, size: StepSize, members: list[int]) -> StepGroup:
        steps = self._device.put(np.array(members))  # [G]
        slot, start, end = self._slot_start_end[steps].split(1, 1)  # Each [G, 1].
        positions = start + self._arange(size.examples)  # [G, B]
        is_real = positions < end
        example = positions.minimum(end - 1)
        event = self._event[example]

        fields = {"slot": slot, "inputs": self._inputs[example], "basis": self._basis[event]}
        if size.is_update:
            fields["pace"] = self._paces[steps, None]
            fields["example_count"] = end - start
            fields["is_real"] = is_real
            fields["target"] = self._target[example]
            fields["weight"] = self._weight[example] * is_real
        if size.tokens:
            bounds = self._tokens_before[(start + self._arange(size.examples + 1)).minimum(end)]
            fields |= self._token_fields(size, event, bounds - bounds[:, :1])

        output_rows = torch.where(is_real, positions, len(self._event))
        return StepGroup(PackedRows(fields), output_rows)

    def _token_fields(self, size: StepSize, event: Tensor, bounds: Tensor) -> dict[str, Tensor]:
        """Within step g, example b has the tokens from bounds[g, b] to bounds[g, b + 1]."""
        example_starts = bounds[:, :-1]  # [G, B]
        real_tokens = bounds[:, -1:]  # [G, 1]
        positions = self._arange(size.tokens).repeat(len(event), 1)  # [G, T]
        is_real = positions < real_tokens
        example = torch.searchsorted(bounds, positions, right=True).clamp(max=size.examples) - 1

        # From a token's position in its step to its position in the batch. Multiplying by `is_real`
        # makes the padding zero, where selecting by a mask would wait for the device.
        shift = (self._offsets[event] - example_starts).gather(1, example)
        token = (positions + shift) * is_real
        rows = self._rows[token] * is_real
        shares = self._shares[token] * is_real

        padding_starts = (real_tokens + positions[:, ::_PADDING_BAG]).clamp(max=size.tokens)
        fields = {
            "token_rows": rows,
            "token_shares": shares,
            "bag_starts": torch.cat([example_starts, padding_starts], 1),
        }
        if size.is_update:
            fields |= self._fields_by_row(rows, example, shares, positions)
        return fields

    def _fields_by_row(
        self, rows: Tensor, example: Tensor, shares: Tensor, positions: Tensor
    ) -> dict[str, Tensor]:
        """The fields that `PaddedStep.spread` reads. Every argument is [G, T]."""
        tokens = positions.shape[1]
        run_length = math.isqrt(tokens)
        most_rows = min(tokens, self._table_rows)
        most_runs = most_rows + tokens // run_length

        # Sort the tokens by row, and number the distinct rows 0, 1, 2, ...: that is a row's rank.
        sorted_rows, order = rows.sort(dim=1, stable=True)
        is_first_of_row = sorted_rows.diff(dim=1, prepend=sorted_rows[:, :1] - 1) > 0
        rank_of_token = is_first_of_row.cumsum(1) - 1
        ranks = positions[:, :most_rows].contiguous()
        row_starts = torch.searchsorted(rank_of_token, ranks)  # T for a rank that no row has.

        # Start a run at each row's first token, and after every `run_length` more.
        position_in_row = positions - row_starts.gather(1, rank_of_token)
        run_of_token = (position_in_row % run_length == 0).cumsum(1) - 1
        run_numbers = positions[:, :most_runs].contiguous()

        # Each rank that no row has stands for row 0, and takes one of the empty runs at the end.
        is_real_row = row_starts < tokens
        last_run = run_of_token[:, -1:]
        last_rank = rank_of_token[:, -1:]
        empty_runs = (last_run + ranks - last_rank).clamp(max=run_numbers.shape[1])
        row_starts = row_starts.clamp(max=tokens - 1)
        return {
            "sorted_examples": example.gather(1, order),
            "sorted_shares": shares.gather(1, order),
            "run_starts": torch.searchsorted(run_of_token, run_numbers),
            "run_numbers": run_numbers,
            "first_runs": torch.where(is_real_row, run_of_token.gather(1, row_starts), empty_runs),
            "touched_rows": sorted_rows.gather(1, row_starts) * is_real_row,
        }


def _cut_predictions(steps: Steps, block: int) -> tuple[Steps, np.ndarray]:
    """The steps with each prediction cut into blocks, and for each the step that it came from."""
    blocks = np.where(steps.is_update, 1, _ceiling_division(steps.end - steps.start, block))
    original_step = np.repeat(np.arange(len(blocks)), blocks)
    first_block = blocks.cumsum() - blocks
    block_in_step = np.arange(len(original_step)) - first_block[original_step]

    repeated = steps.take(original_step)
    start = repeated.start + block_in_step * block
    end = np.where(repeated.is_update, repeated.end, np.minimum(repeated.end, start + block))
    return repeated._replace(start=start, end=end), original_step


def _ceiling_division(numerator: np.ndarray, denominator: np.ndarray | int) -> np.ndarray:
    return -(-numerator // denominator)


def _rounded_up(sizes: np.ndarray) -> np.ndarray:
    """Each size, rounded up to one of 0, 1, 2, 3, 4, 6, 8, 12, 16, 24, ..."""
    _, bit_length = np.frexp(np.maximum(sizes - 1, 0))
    unit = 2 ** np.maximum(bit_length.astype(np.int64) - 2, 0)
    return _ceiling_division(sizes, unit) * unit
