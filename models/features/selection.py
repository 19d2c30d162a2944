"""Some examples of a batch with their tokens, as the definitions in torch take them."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from fourier_beam.models.features.batch import Batch


class Selection(NamedTuple):
    """Places in the arrays of a Batch."""

    examples: np.ndarray  # [B]
    events: np.ndarray  # [B]
    lengths: np.ndarray  # [B] How many tokens each example has.
    tokens: np.ndarray  # [T]
    owners: np.ndarray  # [T] Which of the B examples each token belongs to.

    @classmethod
    def of(cls, batch: Batch, examples: np.ndarray) -> "Selection":
        events = batch.event[examples]
        bags = examples if batch.tokens_by_example else events
        ends = batch.offsets[bags + 1]
        lengths = ends - batch.offsets[bags]
        owners = np.repeat(np.arange(len(examples)), lengths)
        tokens = np.arange(len(owners)) + (ends - lengths.cumsum())[owners]
        return cls(examples, events, lengths, tokens, owners)


def padded_blocks(batch: Batch, start: int, end: int, size: int) -> Iterator[Selection]:
    """The examples from `start` up to `end`, in blocks of `size`, padded with the last one.

    torch picks its algorithms by shape. With one shape, an example's last bits do not depend on
    how many others are predicted with it.
    """
    for first in range(start, end, size):
        yield Selection.of(batch, np.minimum(np.arange(first, first + size), end - 1))
