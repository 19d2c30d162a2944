"""Columns that are read as categories or words, though their cells are neither.

Such a column raises no error, and the model learns next to nothing from it.
"""

from collections.abc import Iterator
from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fourier_beam.models.errors import log
from fourier_beam.operators.events import cells, vectors
from fourier_beam.operators.events.columns import Columns
from fourier_beam.operators.events.plain_types import with_plain_types
from fourier_beam.operators.events.schema import Schema

_CELLS = 64  # A column is judged by so many of its first cells that hold anything.
_FEWEST_AMOUNTS = 32  # Fewer distinct numbers, such as the sizes of shoes, may well be categories.
_TABLES = 16  # A column with no value in so many tables is not waited for any longer.


class MisfitWatch:
    """Shown the first tables of an input, it warns once of each such column."""

    def __init__(self, spec: Schema) -> None:
        self._unjudged = [*(spec.categorical or ()), *(spec.text or ())]
        self._crossed = spec.crossed_columns
        self._unjudged += [name for name in self._crossed if name not in self._unjudged]
        self._tables = 0

    def hear(self, table: pa.Table) -> None:
        self._tables += 1
        if not self._unjudged or self._tables > _TABLES:
            return
        columns = Columns(table)
        for name in list(self._unjudged):
            if columns.has_twin(name):
                continue
            # A message may hold any of Arrow's types, and a warning is not worth a job's end.
            with suppress(pa.ArrowException, OverflowError, ValueError):
                self._judge(name, columns[name])

    def _judge(self, name: str, column: pa.Array) -> None:
        plain = with_plain_types(pa.table({name: column}))
        first = first_cells(Columns(plain).at(0))
        if len(first):
            self._unjudged.remove(name)
            for warning in self._warnings(name, first):
                log.warning("%s", warning)

    def _warnings(self, name: str, column: pa.Array) -> Iterator[str]:
        if holds_float_vectors(column):
            yield (
                f"{name} holds vectors of numbers, but is read as categories or words, so the "
                "model learns little from it; give it to --numeric"
            )
        elif holds_lists_of_objects(column):
            yield (
                f"{name} holds lists of objects, and is read by their whole text; to learn from "
                "a field of them, such as their id, send a list of that field"
            )
        elif name in self._crossed and _holds_amounts(column):
            yield (
                f"--cross takes each distinct value of {name} for a category; to cross an amount, "
                "round it to a few values first"
            )


def first_cells(column: pa.Array) -> pa.Array:
    """Enough of those that are neither null nor empty to judge a column by."""
    if pa.types.is_union(column.type):
        return pa.nulls(0)
    column = cells.decoded(column)
    if cells.is_list(column):
        return column.filter(pc.greater(pc.list_value_length(column), 0))[:_CELLS]
    if cells.is_text(column):
        return column.filter(pc.not_equal(column, ""))[:_CELLS]
    return column.drop_null()[:_CELLS]


def holds_float_vectors(column: pa.Array) -> bool:
    """Whether most cells are lists, and most of their items other than zero have a fraction."""
    if np.count_nonzero(vectors.lengths(column)) <= len(column) / 2:
        return False
    numbers = np.concatenate(
        [cells.Notation().numbers(part).values for part in vectors.items(column)]
    )
    numbers = numbers[numbers != 0]
    return bool(np.count_nonzero(numbers % 1 > 0) > len(numbers) / 2)


def holds_lists_of_objects(column: pa.Array) -> bool:
    if not cells.is_list(column):
        return cells.is_text(column) and _most_match(column, r"(?s)^\s*\[\s*\{.*\}\s*\]\s*$")
    items = column.flatten()
    if cells.is_text(items):  # The objects of JSON and of dicts have become text.
        return _most_match(items, r"(?s)^\{.*\}$")
    return pa.types.is_struct(items.type) or pa.types.is_map(items.type)


def _most_match(texts: pa.Array, pattern: str) -> bool:
    return bool(cells.matches(texts, pattern).sum() > len(texts) / 2)


def _holds_amounts(column: pa.Array) -> bool:
    numbers = cells.Notation().numbers(column).values
    return len(np.unique(numbers[numbers % 1 > 0])) >= _FEWEST_AMOUNTS
