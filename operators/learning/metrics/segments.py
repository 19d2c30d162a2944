"""The main model's loss and calibration for each column's commonest categories."""

from collections.abc import Iterator

import numpy as np

from fourier_beam.models.runtime.jit import compiled
from fourier_beam.models.settings import Problem
from fourier_beam.models.state import Role, State
from fourier_beam.operators.events import names
from fourier_beam.operators.learning.metrics.scored import BRIEF, Pool, Scored

_SETS, _WAYS = 16, 8
_TOKEN, _WEIGHT = range(2)  # An entry's category, and its claim to stay.


@compiled
def _add(
    table: tuple[np.ndarray, ...],
    order: np.ndarray,
    rows: np.ndarray,
    named: np.ndarray,
    pool: tuple[np.ndarray, np.ndarray],
    terms: np.ndarray,
) -> np.ndarray:
    """Returns, for each entry that lacks its name, a row that has it, or -1."""
    (entries, spelt, sums, by_age), (categories, unseen) = table, pool
    sources = np.full(entries.shape[:2], -1)
    for i in order:
        row = rows[i]
        for column in range(len(entries)):
            if unseen.shape[1]:
                for term in range(terms.shape[1]):
                    by_age[column, int(unseen[row, column]), term] += terms[i, term]
            token = categories[row, column]
            if not token:
                continue
            first = (token >> 8) % _SETS * _WAYS
            place = first
            while place < first + _WAYS - 1 and entries[column, place, _TOKEN] not in (token, 0):
                place += 1
            if entries[column, place, _TOKEN] != token:
                if entries[column, place, _TOKEN]:
                    if not named[i]:
                        continue
                    place = first + np.argmin(entries[column, first : first + _WAYS, _WEIGHT])
                    sums[column, place], spelt[column, place, 0] = 0, 0
                entries[column, place, _TOKEN] = token
            entries[column, place, _WEIGHT] += 1
            if named[i] and not spelt[column, place, 0]:
                sources[column, place] = row
            for term in range(terms.shape[1]):
                sums[column, place, term] += terms[i, term]
    return sources


class Segments:
    """Each column keeps sums for 128 categories, and for its known and its new ones.

    While there is room a category is counted from its first event. After that one gets in when an
    event that carries its name has it, in place of the rarest, as in Space-Saving (Metwally et al.,
    2005). Its sums then begin there.
    """

    def __init__(self, spec: Problem, state: State) -> None:
        self._columns, self._state, self._keyed = names.named_columns(spec), state, bool(spec.key)
        shape = len(self._columns), _SETS * _WAYS
        self._blanks: dict[str, np.ndarray] = {
            "scores/segments": np.zeros((*shape, 2), np.int64),
            "scores/segment_names": np.zeros((*shape, 1 + names.MOST_BYTES), np.uint8),
            "scores/segment_sums": np.zeros((*shape, len(BRIEF))),
            "scores/known_and_new": np.zeros((len(self._columns), 2, len(BRIEF))),
        }
        for name, blank in self._blanks.items() if self._columns else ():
            state.declare(name, "shard", Role.STREAM, blank, optional=True)

    def add(self, scored: Scored, pool: Pool, terms: np.ndarray) -> None:
        if not self._columns:
            return
        first_new, named = len(pool.events) - len(pool.new), np.zeros(len(pool.events), bool)
        named[first_new:] = names.is_named(pool.new)
        order = np.arange(len(scored.row))
        if self._keyed:  # Keys share the table, and a call must not decide which comes first.
            order = np.lexsort((pool.events.id_hash[scored.row], scored.time))
        table = tuple(self._state[name][0] for name in self._blanks)
        given = tuple(np.array(own, order="C") for own in (pool.categories, pool.unseen))
        brief = np.ascontiguousarray(terms[BRIEF].T)
        sources = _add(table, order, scored.row, named[scored.row] & scored.is_event, given, brief)
        columns, places = np.nonzero(sources >= 0)
        if len(columns):
            table[1][columns, places, 0] = 1
            table[1][columns, places, 1:] = names.read(
                pool.new, sources[columns, places] - first_new, columns
            )

    def read(self) -> Iterator[tuple[str, str | bool, np.ndarray]]:
        """A column, a category or whether the categories are new, and the sums."""
        for index, column in enumerate(self._columns):
            _, spelt, sums, by_age = (self._state[name][0, index] for name in self._blanks)
            for place in np.flatnonzero(spelt[:, 0]):
                yield column, names.text(spelt[place, 1:]), sums[place]
            yield from ((column, bool(is_new), own) for is_new, own in enumerate(by_age))
