"""Arrow's rarer types as the plain ones that hold the same values."""

import json

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from fourier_beam.operators.events.cells import as_text

# Polars keeps text as views, which few of Arrow's functions take.
_INSTEAD_OF_VIEWS = {pa.string_view(): pa.large_string(), pa.binary_view(): pa.large_binary()}
_PERIOD = "pandas.period"


def flattened(table: pa.Table) -> pa.Table:
    """Nested fields as columns named outer.inner."""
    while any(pa.types.is_struct(field.type) for field in table.schema):
        table = table.flatten()
    return table


def with_plain_types(table: pa.Table) -> pa.Table:
    """Nested fields as columns, views and runs written out, and pandas Periods as their starts."""
    for index, field in enumerate(table.schema):
        if _is_packed(field.type):
            # A column with no chunk needs an empty one, to get its new type from.
            chunks = table.column(index).chunks or [pa.nulls(0, field.type)]
            column = pa.chunked_array(map(_unpacked, chunks))
            table = table.set_column(index, field.with_type(column.type), column)
    return _with_period_starts(flattened(table))


def _is_packed(kind: pa.DataType) -> bool:
    """Whether the type has views, runs or a dictionary of Periods, at any depth."""
    if isinstance(kind, pa.RunEndEncodedType | pa.ListViewType | pa.LargeListViewType):
        return True
    if isinstance(kind, pa.BaseExtensionType):
        return _is_packed(kind.storage_type)
    if isinstance(kind, pa.DictionaryType):
        return _is_period(kind.value_type) or _is_packed(kind.value_type)
    if pa.types.is_string_view(kind) or pa.types.is_binary_view(kind):
        return True
    return any(_is_packed(kind.field(index).type) for index in range(kind.num_fields))


def _unpacked(array: pa.Array) -> pa.Array:
    """The same values, in a type that is not packed."""
    kind = array.type
    if not _is_packed(kind):
        return array
    if isinstance(kind, pa.RunEndEncodedType):
        return _unpacked_runs(array)
    if isinstance(kind, pa.DictionaryType):
        return _unpacked(array.dictionary).take(array.indices)
    if isinstance(kind, pa.BaseExtensionType):
        return _unpacked(array.storage)
    if isinstance(kind, pa.StructType):
        return _unpacked_structs(array)
    if isinstance(kind, pa.MapType):
        return _unpacked_maps(array)
    if isinstance(kind, pa.UnionType):
        return as_text(array)  # A union is only ever read as text.
    if kind in _INSTEAD_OF_VIEWS:
        return array.cast(_INSTEAD_OF_VIEWS[kind])
    return _unpacked_lists(array)


def _unpacked_runs(runs: pa.RunEndEncodedArray) -> pa.Array:
    """Each run's value once for each of its rows. Arrow's own decoder lacks many types."""
    rows = runs.offset + np.arange(len(runs))
    run_of_row = np.searchsorted(runs.run_ends.to_numpy(), rows, side="right")
    return _unpacked(runs.values).take(run_of_row)


def _unpacked_structs(structs: pa.StructArray) -> pa.StructArray:
    children = [_unpacked(structs.field(index)) for index in range(structs.type.num_fields)]
    fields = [
        field.with_type(child.type) for field, child in zip(structs.type, children, strict=True)
    ]
    return pa.StructArray.from_arrays(children, fields=fields, mask=structs.is_null())


def _unpacked_maps(maps: pa.MapArray) -> pa.MapArray:
    offsets = maps.offsets.to_numpy()  # Arrow refuses its own sliced offsets beside a mask.
    keys = _unpacked(maps.keys)
    items = _unpacked(maps.items)
    return pa.MapArray.from_arrays(offsets, keys, items, mask=maps.is_null())


def _unpacked_lists(lists: pa.Array) -> pa.LargeListArray:
    """Lists of any kind as large lists. Arrow's own cast garbles views that are out of order."""
    lengths = pc.list_value_length(lists).fill_null(0).to_numpy()
    offsets = np.concatenate([[0], np.cumsum(lengths)])
    items = _unpacked(lists.flatten())
    return pa.LargeListArray.from_arrays(offsets, items, mask=lists.is_null())


def _is_period(kind: pa.DataType) -> bool:
    return getattr(kind, "extension_name", "") == _PERIOD


def _with_period_starts(table: pa.Table) -> pa.Table:
    """Replace each pandas Period, which is stored as a count of its unit, by its start."""
    for index, field in enumerate(table.schema):
        metadata = field.metadata or {}
        ordinals = table.column(index)
        if _is_period(field.type):
            unit = field.type.freq
            ordinals = ordinals.combine_chunks().storage
        elif metadata.get(b"ARROW:extension:name") == _PERIOD.encode():
            # pandas registers its types with Arrow only once it has used one.
            unit = json.loads(metadata[b"ARROW:extension:metadata"])["freq"]
        else:
            continue
        ordinals = ordinals.fill_null(pd.NaT.value).to_numpy()
        starts = pd.PeriodIndex.from_ordinals(ordinals, freq=unit).to_timestamp()
        table = table.set_column(index, field.name, pa.array(starts))
    return table
