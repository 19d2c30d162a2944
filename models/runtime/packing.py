"""Several tensors packed into rows of bytes, so that one copy moves a row of all of them."""

from typing import NamedTuple

import torch
from torch import Tensor

# Each field starts at a multiple of this, as a tensor of its own would on a GPU.
_ALIGNMENT_BYTES = 256


class _Field(NamedTuple):
    span: slice  # Its bytes within a row.
    dtype: torch.dtype
    shape: torch.Size  # Within a row.


def _aligned(position: int) -> int:
    return -(-position // _ALIGNMENT_BYTES) * _ALIGNMENT_BYTES


class PackedRows:
    """Tensors of one length and on one device. `bytes[i]` holds entry i of each of them."""

    def __init__(self, tensors: dict[str, Tensor]) -> None:
        self._fields: dict[str, _Field] = {}
        row_bytes = 0
        for name, tensor in tensors.items():
            end = row_bytes + tensor[0].nbytes
            self._fields[name] = _Field(slice(row_bytes, end), tensor.dtype, tensor.shape[1:])
            row_bytes = _aligned(end)

        first = next(iter(tensors.values()))
        self.bytes = first.new_empty(len(first), row_bytes, dtype=torch.uint8)
        for name, view in self.views(self.bytes).items():
            view.copy_(tensors[name])

    def views(self, data: Tensor) -> dict[str, Tensor]:
        """The tensors within `data`, which is one row of bytes or several. Nothing is copied."""
        return {
            name: data[..., field.span].view(field.dtype).unflatten(-1, field.shape)
            for name, field in self._fields.items()
        }
