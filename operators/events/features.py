"""The parser's reading of features: numbers, tokens and weights."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from fourier_beam.models.config.flags import plain_name
from fourier_beam.models.settings import Problem
from fourier_beam.operators.events import cells, crosses, spaces, tokens, vectors
from fourier_beam.operators.events.cells import Notation
from fourier_beam.operators.events.columns import Columns
from fourier_beam.operators.events.rejects import Faults
from fourier_beam.operators.events.schema import Schema
from fourier_beam.operators.events.tokens import RowTokens, Tokens

# Squares of anything up to this size are summed in float64 without overflow.
LARGEST = 1e100
MISSING_WEIGHT = 1.0


class RowFeatures(NamedTuple):
    numeric: np.ndarray  # [N, B]. A job with no numeric feature has one that is always zero.
    tokens: RowTokens
    weight: np.ndarray | None  # [B]

    def fields(self) -> dict[str, np.ndarray | pa.Array]:
        """As the columns of an `Events` table."""
        numeric = pa.FixedSizeListArray.from_arrays(self.numeric.T.ravel(), len(self.numeric))
        fields = {"numeric": numeric, **self.tokens.fields()}
        if self.weight is not None:
            fields["weight"] = self.weight
        return fields


def in_model_order(names: Sequence[str] | None) -> list[str]:
    """A model has its features in the order of their names, however the user listed them."""
    return sorted(names or (), key=plain_name)


def read_features(
    spec: Schema, notation: Notation, columns: Columns, faults: Faults
) -> RowFeatures:
    numeric = np.zeros((max(spec.numeric_width, 1), columns.table.num_rows))
    for name, places in spec.numeric_places.items():
        if name in spec.vectors:
            numeric[places] = _read_vectors(notation, columns, name, spec.vectors[name], faults).T
        else:
            numeric[places] = _read_numbers(notation, columns, name, faults, may_be_vector=True)
    row_tokens = _read_tokens(spec, columns, faults)
    weight = None
    if spec.weight:
        weight = _read_numbers(notation, columns, spec.weight, faults)
        faults.add(weight < 0, f"{spec.weight} is a negative weight")
        weight = np.nan_to_num(weight, nan=MISSING_WEIGHT)
    return RowFeatures(numeric, row_tokens, weight)


def missing_numbers(problem: Problem, numeric: np.ndarray) -> np.ndarray:
    """[B, numeric columns]: which cells are missing. A vector is if all its numbers are.

    `numeric` is [B, N], as events have it.
    """
    is_missing = np.isnan(numeric[:, : problem.numeric_width])
    if not problem.vectors:
        return is_missing
    starts = [places.start for places in problem.numeric_places.values()]
    return np.logical_and.reduceat(is_missing, starts, axis=1)


def _read_numbers(
    notation: Notation, columns: Columns, name: str, faults: Faults, may_be_vector: bool = False
) -> np.ndarray:
    values, bad = notation.numbers(columns[name])
    if may_be_vector and bad.any():
        reason = f"{name} is not a finite number but a list; if all are, give --vector-length"
        faults.add(bad & (vectors.lengths(columns[name]) > 0), reason)
    faults.add(bad, f"{name} is not a finite number")
    return np.clip(values, -LARGEST, LARGEST)


def _read_vectors(
    notation: Notation, columns: Columns, name: str, length: int, faults: Faults
) -> np.ndarray:
    """[B, length]"""
    read = vectors.read(columns[name], length, notation)
    faults.add(read.has_other_length, f"{name} is not a vector of length {length}")
    faults.add(read.has_bad_item, f"{name} has an item that is not a finite number")
    return np.clip(read.values, -LARGEST, LARGEST)


def _read_tokens(spec: Schema, columns: Columns, faults: Faults) -> RowTokens:
    size = columns.table.num_rows
    by_column: dict[str, Tokens] = {}
    for name in in_model_order(spec.categorical):
        by_column[name] = _read_categories(spec, columns, name)
    by_column |= _read_crosses(spec, columns, by_column, faults)
    for name in in_model_order(spec.text):
        by_column[name] = tokens.words(name, spaces.as_seen(spec, columns[name]))
    for name, column_tokens in by_column.items():
        if len(column_tokens.rows) > tokens.MAX_ITEMS:
            is_too_long = np.bincount(column_tokens.rows, minlength=size) > tokens.MAX_ITEMS
            reason = f"{name} is over the limit of {tokens.MAX_ITEMS:,} items or words"
            faults.add(is_too_long, reason)
    return tokens.by_row(list(by_column.values()), size)


def _read_crosses(
    spec: Schema, columns: Columns, categorical: dict[str, Tokens], faults: Faults
) -> dict[str, Tokens]:
    """`categorical` has the tokens of the columns that have been read already."""
    known = dict(categorical)
    by_cross = {}
    for name, crossed in spec.crosses.items():
        for column in crossed:
            if column not in known:
                known[column] = _read_categories(spec, columns, column)
        parts = {column: known[column] for column in crossed}
        by_cross[name], is_too_long = crosses.cross(name, parts, columns.table.num_rows)
        faults.add(is_too_long, f"{name} is over the limit of {crosses.MAX_PAIRS:,} pairs")
    return by_cross


def _read_categories(spec: Schema, columns: Columns, name: str) -> Tokens:
    return tokens.categories(name, _as_categories(spec, columns[name]), tuple(spec.missing))


def _as_categories(spec: Schema, column: pa.Array) -> pa.Array:
    if "production" in spec.trained_models:
        return cells.as_text(column)  # A user's own network takes one code for a whole list.
    if pa.types.is_floating(column.type) and not spec.as_written:
        return cells.whole_numbers(cells.as_text(column))  # Arrow writes 10000000000 as 1e+10.
    return spaces.as_seen(spec, column)
