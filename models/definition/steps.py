"""The steps of a chunk as tensors on a device."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from fourier_beam.models.visits import Visits


class Batch(NamedTuple):
    """Some visits of one step. Token i belongs to visit[owner[i]]."""

    slot: int
    learn: bool
    visit: Tensor
    event: Tensor
    inputs: Tensor
    target: Tensor
    weight: Tensor
    phase: Tensor
    tick: Tensor
    owner: Tensor
    rows: Tensor
    shares: Tensor


def batches(visits: Visits, device: str) -> Iterator[Batch]:
    """A batch per update. Predictions go in blocks of one size, padded with their last visit.

    torch picks its algorithms by shape, so without the padding an event's prediction would depend,
    in its last bits, on how many others were predicted with it.
    """
    block = 64 if device == "cpu" else 4096
    for slot, start, end, learn in visits.steps.tolist():
        for first in [start] if learn else range(start, end, block):
            stop = end if learn else first + block
            visit = np.minimum(np.arange(first, stop), end - 1)
            event = visits.event[visit]
            counts = visits.offsets[event + 1] - visits.offsets[event]
            owner = np.repeat(np.arange(len(event)), counts)
            token = np.arange(len(owner)) + (visits.offsets[event + 1] - counts.cumsum())[owner]
            arrays = (
                *(visit, event, visits.inputs[visit], visits.target[visit], visits.weight[visit]),
                *(visits.phase[event], visits.tick[event]),
                *(owner, visits.rows[token], visits.shares[token]),
            )
            tensors = (torch.from_numpy(array).to(device) for array in arrays)
            yield Batch(slot, bool(learn), *tensors)


class OnDevice:
    """Arrays as tensors for the length of a `with` block. On the CPU they share their memory."""

    def __init__(self, arrays: dict[str, np.ndarray], device: str) -> None:
        self._hosts = {name: torch.from_numpy(array) for name, array in arrays.items()}
        self._tensors = {name: host.to(device) for name, host in self._hosts.items()}

    def __enter__(self) -> dict[str, Tensor]:
        return self._tensors

    def __exit__(self, *_: object) -> None:
        for name, host in self._hosts.items():
            if self._tensors[name] is not host:
                host.copy_(self._tensors[name])
