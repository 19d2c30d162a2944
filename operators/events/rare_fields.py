"""One column for all the fields that few rows have and that no setting names.

If each of n rows had a field of its own, a column for each would make n × n cells. Such fields
cannot just be dropped: rejected/ shows them, and without --id they are part of a row's id.
"""

import json
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from fourier_beam.models.config.flags import plain_name
from fourier_beam.models.features.hashing import combine
from fourier_beam.operators.events import records, tokens
from fourier_beam.operators.events.hashing import hash_text, hash_texts

# Each cell is a JSON object. No column of a user's has both this name and this type.
_COLUMN = pa.field("\0", pa.large_binary())


class _Cell(NamedTuple):
    row: int
    column: str  # Its plain name.
    value: Any  # A scalar, or one item of a list.


def table_of(
    flat: Sequence[Mapping[Any, Any]], in_columns: Collection[Any], numeric: Collection[str] = ()
) -> pa.Table:
    """The fields that are named `in_columns` get a column each, and the others share the last.

    `numeric` is as for `records.table_of`.
    """
    common_parts = []
    rare_parts = []
    for record in flat:
        common = {}
        rare = {}
        for name, value in record.items():
            if name in in_columns:
                common[name] = value
            else:
                rare[records.plain_value(str(name))] = records.plain_value(value)
        common_parts.append(common)
        rare_parts.append(json.dumps(rare).encode())
    table = records.table_of(common_parts, numeric)
    return table.append_column(_COLUMN, pa.array(rare_parts, _COLUMN.type))


def split_off(table: pa.Table) -> tuple[pa.Table, list[dict[str, Any]]]:
    """The table without the shared column, and each row's fields in that, if it has one."""
    for index in table.schema.get_all_field_indices(_COLUMN.name):
        if table.field(index) == _COLUMN:
            by_row = [json.loads(cell) for cell in table[index].to_pylist()]
            return table.remove_column(index), by_row
    return table, []


def hash_sums(table: pa.Table, is_counted: Callable[[str], bool]) -> np.ndarray:
    """For each row, the sum of `tokens.cell_hashes` over its fields in the shared column.

    There may be as many fields as values, so all values of one type are hashed in one call.
    """
    _, by_row = split_off(table)
    by_type: dict[type, list[_Cell]] = defaultdict(list)
    for row, fields in enumerate(by_row):
        for name, value in fields.items():
            if is_counted(name):
                column = plain_name(name)
                for item in value if isinstance(value, list) else [value]:
                    by_type[type(item)].append(_Cell(row, column, item))
    sums = np.zeros(table.num_rows, np.int64)
    for cells in by_type.values():
        name_hashes = hash_texts(pa.array([cell.column for cell in cells]))
        value_hashes = tokens.value_hashes(records.column_of([cell.value for cell in cells]), ())
        is_blank = value_hashes == hash_text("")
        addends = np.where(is_blank, 0, combine(name_hashes, value_hashes))
        np.add.at(sums, [cell.row for cell in cells], addends)
    return sums
