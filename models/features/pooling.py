"""The tokens of a batch as tensors, and sums over each example's tokens."""

from typing import NamedTuple

import torch
from torch import Tensor


class Tokens(NamedTuple):
    """The T categories and words of B examples. Those of one example lie side by side.

    Any tokens after those of the last example are padding, and have the share 0.
    """

    # [B] How many tokens each example has. Or one number, if that is the same for all.
    lengths: Tensor | int
    example: Tensor  # [T] The example that each token belongs to.
    share: Tensor  # [T] 1 for a category, 1/n in a list of n, and 1/√n in a text of n words.


def pool(values: Tensor, tokens: Tokens) -> Tensor:
    """[T, ...] -> [B, ...]: the sum over each example's tokens.

    `index_add` would do too, but on a GPU it adds in any order, and so changes the last bits.
    """
    if isinstance(tokens.lengths, int):  # ONNX has no sum over segments.
        return values.unflatten(0, (-1, tokens.lengths)).sum(1)
    if len(values) == 0:
        return values.new_zeros(len(tokens.lengths), *values.shape[1:])
    return torch.segment_reduce(values, "sum", lengths=tokens.lengths, unsafe=True)
