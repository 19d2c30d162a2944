"""Arrow tables as NumPy arrays and as bytes."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc


class FlatLists(NamedTuple):
    """List i has the values from offsets[i] up to offsets[i + 1]."""

    offsets: np.ndarray
    values: np.ndarray


def as_array(chunks: pa.ChunkedArray) -> pa.Array:
    """A table's column as one array. It is copied only if it has several chunks."""
    return chunks.chunk(0) if chunks.num_chunks == 1 else chunks.combine_chunks()


def column(table: pa.Table, name: str) -> np.ndarray:
    """A read-only array. It has two dimensions for a column of fixed-size lists."""
    array = as_array(table.column(name))
    if pa.types.is_fixed_size_list(array.type):
        return array.flatten().to_numpy().reshape(len(array), array.type.list_size)
    return array.to_numpy(zero_copy_only=False)


def matrix(values: np.ndarray) -> pa.Array:
    """An array of shape [B, ...] as a column of B fixed-size lists."""
    list_size = int(np.prod(values.shape[1:]))
    return pa.FixedSizeListArray.from_arrays(values.ravel(), list_size)


def matrix_or_zeros(table: pa.Table, name: str, shape: tuple[int, ...]) -> np.ndarray:
    """Undo `matrix`, giving [B, *shape]. Rows that were stored without the column read as zeros."""
    if name not in table.column_names:
        return np.zeros((table.num_rows, *shape))
    if not table[name].null_count:
        return column(table, name).reshape(-1, *shape)
    is_present = table[name].is_valid().to_numpy()
    present = table.select([name]).filter(is_present)
    values = np.zeros((table.num_rows, *shape))
    values[is_present] = column(present, name).reshape(-1, *shape)
    return values


def flat_lists(table: pa.Table, name: str) -> FlatLists:
    """A column of lists. A null list adds no values."""
    lists = as_array(table.column(name))
    offsets = lists.offsets.to_numpy()
    # The offsets of a slice begin wherever it was cut.
    return FlatLists(offsets - offsets[0], lists.flatten().to_numpy())


def with_column(table: pa.Table, name: str, values: np.ndarray | pa.Array) -> pa.Table:
    """The table with this column replaced, or added at the end."""
    if name in table.column_names:
        return table.set_column(table.column_names.index(name), name, [values])
    return table.append_column(name, [values])


def concat(tables: Sequence[pa.Table]) -> pa.Table:
    """A column that some of the tables lack is null in their rows."""
    return pa.concat_tables(tables, promote_options="permissive")


def order(keys: Sequence[np.ndarray]) -> np.ndarray | None:
    """The indices that sort by the first key, then the next. None if that is the present order."""
    if _is_sorted(keys):
        return None
    table = pa.table({str(i): key for i, key in enumerate(keys)})
    sort_keys = [(name, "ascending") for name in table.column_names]
    return pc.sort_indices(table, sort_keys).to_numpy().astype(np.int64)


def _is_sorted(keys: Sequence[np.ndarray]) -> bool:
    # For each row and the next, whether the keys so far are equal.
    is_tied = np.ones(max(len(keys[0]) - 1, 0), bool)
    for key in keys:
        if (is_tied & (key[1:] < key[:-1])).any():
            return False
        is_tied &= key[1:] == key[:-1]
    return True


def sort(table: pa.Table, names: Sequence[str]) -> pa.Table:
    indices = order([column(table, name) for name in names])
    return table if indices is None else table.take(indices)


def to_bytes(table: pa.Table, options: pa.ipc.IpcWriteOptions | None = None) -> bytes:
    """The table in Arrow's stream format."""
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, table.schema, options=options) as writer:
        writer.write_table(table)
    return sink.getvalue().to_pybytes()


def from_bytes(data: bytes | pa.Buffer) -> pa.Table:
    return pa.ipc.open_stream(data).read_all()
