"""Which of the numeric columns hold vectors, and how long those are."""

from collections import Counter

import numpy as np
import pyarrow as pa

from fourier_beam.models.config.feature_names import length_entry
from fourier_beam.models.config.flags import plain_name
from fourier_beam.models.errors import log
from fourier_beam.operators.events import cells, misfits, vectors
from fourier_beam.operators.events.columns import Columns
from fourier_beam.operators.spec import Spec

_NUMBER = 0  # In place of a length, for a cell that is a single number.
_ENOUGH_CELLS = 32


class VectorLengths:
    """Shown parts of an input, it finds the commonest length in each column that is still open.

    A column is open unless --vector-length names it, or the `earlier` model has it already.
    """

    def __init__(self, spec: Spec, earlier: Spec | None = None) -> None:
        known = [*spec.vectors, *(earlier.numeric_places if earlier else ())]
        known_names = set(map(plain_name, known))
        self._notation = cells.Notation(spec.decimal, tuple(spec.missing))
        self._counts: dict[str, Counter[int]] = {
            name: Counter() for name in spec.numeric or () if plain_name(name) not in known_names
        }

    @property
    def unseen(self) -> list[str]:
        """The open columns that have had no value yet."""
        return [name for name, counts in self._counts.items() if not counts]

    def add(self, columns: Columns) -> None:
        for name, counts in self._counts.items():
            if counts.total() >= _ENOUGH_CELLS:
                continue
            column = columns[name]
            if not cells.is_list(column):
                column = column.filter(self._is_filled(column))
            column = misfits.first_cells(column)
            lengths = vectors.lengths(column)
            counts.update(lengths[lengths > 0].tolist())
            singles = self._notation.numbers(column.filter(lengths == 0)).values
            counts.update([_NUMBER] * np.count_nonzero(~np.isnan(singles)))

    def _is_filled(self, column: pa.Array) -> np.ndarray:
        values, bad = self._notation.numbers(column)
        return bad | ~np.isnan(values)

    def settled(self, spec: Spec) -> Spec:
        """`spec` with the lengths that were found."""
        entries = []
        for name, counts in self._counts.items():
            if not counts:
                continue
            ((length, count),) = counts.most_common(1)
            if length != _NUMBER:
                entries.append(length_entry(name, length))
            if count <= counts.total() / 2:
                log.warning(
                    "%s holds lists of many lengths, so most rows will be rejected; a vector has "
                    "one length, and a list of ids belongs in --categorical",
                    name,
                )
        return spec.replace(vector_length=[*spec.vector_length, *entries])
