"""Several tensors packed into rows of bytes, so that one copy moves a row of all of them."""

from typing import Generic, NamedTuple, TypeVar

import torch
from torch import Tensor
from torch.utils import _pytree as pytree

# Each field starts at a multiple of this, as a tensor of its own would on a GPU.
_ALIGNMENT_BYTES = 256

_Tensors = TypeVar("_Tensors")  # Named tuples of tensors, to any depth. A field may be None.


class _Field(NamedTuple):
    span: slice  # Its bytes within a row.
    dtype: torch.dtype
    shape: torch.Size  # Within a row.


def _aligned(position: int) -> int:
    return -(-position // _ALIGNMENT_BYTES) * _ALIGNMENT_BYTES


class PackedRows(Generic[_Tensors]):
    """Tensors of one length and on one device. `bytes[i]` holds entry i of each of them."""

    def __init__(self, tensors: _Tensors) -> None:
        leaves, self._structure = pytree.tree_flatten(tensors)
        self._fields: list[_Field | None] = []
        row_bytes = 0
        for tensor in leaves:
            if tensor is None:
                self._fields.append(None)
                continue
            end = row_bytes + tensor[0].nbytes
            self._fields.append(_Field(slice(row_bytes, end), tensor.dtype, tensor.shape[1:]))
            row_bytes = _aligned(end)

        first = leaves[0]
        self.bytes = first.new_empty(len(first), row_bytes, dtype=torch.uint8)
        for tensor, field in zip(leaves, self._fields, strict=True):
            if field:
                _view(self.bytes, field).copy_(tensor)

    def views(self, row_of_bytes: Tensor) -> _Tensors:
        """The tensors within one row. They show whichever row is later copied to those bytes."""
        leaves = [_view(row_of_bytes, field) if field else None for field in self._fields]
        return pytree.tree_unflatten(leaves, self._structure)


def _view(data: Tensor, field: _Field) -> Tensor:
    return data[..., field.span].view(field.dtype).unflatten(-1, field.shape)
