"""The main model's loss and calibration for each column's commonest categories."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from fourier_beam.models.runtime.jit import compiled, helper, read_only
from fourier_beam.models.settings import Problem
from fourier_beam.models.state import Role, State
from fourier_beam.models.tasks.base import LABELLED, WEIGHT
from fourier_beam.operators.events import names
from fourier_beam.operators.learning.metrics.running_mean import task_for_means
from fourier_beam.operators.learning.metrics.scored import BRIEF, Pool, Scored

# A column's table is set-associative: a category may have any of the places of one set.
_SETS = 16
_PLACES_IN_SET = 8
_SET_SHIFT = 8  # The token's bits from this one up choose the set.

# The fields of an entry: its category's token, and the events that this place has counted.
_TOKEN, _COUNT = range(2)
_NO_TOKEN = 0
# The bytes of a spelling: whether the name is known yet, and from the next byte on the name.
_HAS_NAME, _NAME = range(2)
_NO_ROW = -1
_NO_PLACE = -1
_TERMS = len(BRIEF)
_EVENTS_AT_ONCE = 512
# The label terms. From _STATISTICS on are the weighted `Task.label_statistics`.
_LABELS, _WEIGHT, _LOSS, _STATISTICS = range(4)
_ORIGIN_NAME = "scores/segment_origin"


class _Table(NamedTuple):
    entries: np.ndarray  # [C, places, fields]
    spellings: np.ndarray  # [C, places, bytes]
    sums: np.ndarray  # [C, places, BRIEF]
    known_and_new: np.ndarray  # [C, 2, BRIEF]: of the categories that the model knew, and the rest.
    labels: np.ndarray  # [C, places, label terms]: what the excess loss is worked out from.


# In a checkpoint, in the order of the fields above.
_STORED_NAMES = (
    "scores/segments",
    "scores/segment_names",
    "scores/segment_sums",
    "scores/known_and_new",
    "scores/segment_excess",
)


class Excess(NamedTuple):
    """Some labels, their weight, and by how much their loss exceeds that of their best constant.

    A checkpoint of an earlier release has no such sums, so they may cover only the newer labels.
    """

    labels: float
    weight: float
    loss: float


class Category(NamedTuple):
    column: str
    token: int
    name: str  # As one of its events spelt it.
    sums: np.ndarray  # [BRIEF]
    excess: Excess


class Segments:
    """Each column keeps sums for 128 categories, and for its known and its new ones.

    While there is room, a category is counted from its first event. After that it gets in only
    with an event that carries its name, and takes the place of the rarest category, as in
    Space-Saving (Metwally et al., 2005). Its sums then begin with that event.
    """

    def __init__(self, spec: Problem, state: State) -> None:
        self._state = state
        self._columns = names.named_columns(spec)
        self._has_keys = bool(spec.key)
        self._model = spec.model
        self._task = task_for_means(spec)
        if not self._columns:
            return
        columns = len(self._columns)
        places = _SETS * _PLACES_IN_SET
        statistics = len(self._task.label_statistics(np.empty(0)))
        blanks = _Table(
            entries=np.zeros((columns, places, 2), np.int64),
            spellings=np.zeros((columns, places, _NAME + names.MOST_BYTES), np.uint8),
            sums=np.zeros((columns, places, len(BRIEF))),
            known_and_new=np.zeros((columns, 2, len(BRIEF))),
            labels=np.zeros((columns, places, _STATISTICS + statistics)),
        )
        for name, blank in zip(_STORED_NAMES, blanks, strict=True):
            state.declare(name, "shard", Role.STREAM, blank, optional=True)
        state.declare(_ORIGIN_NAME, "shard", Role.STREAM, np.array(np.nan), optional=True)

    def add(self, scored: Scored, pool: Pool, terms: np.ndarray) -> None:
        """`terms` are [terms, B]."""
        if not self._columns:
            return
        if self._has_keys:
            # Keys share the table, and how the stream is cut must not decide which comes first.
            order = np.lexsort((pool.events.id_hash[scored.row], scored.time))
        else:
            order = np.arange(len(scored.row))
        row_has_names = np.zeros(len(pool.events), bool)
        row_has_names[pool.first_new :] = names.is_named(pool.new)

        table = self._table()
        naming_rows = _add_events(
            table,
            order,
            scored.row,
            row_has_names[scored.row] & scored.is_event,
            read_only(pool.categories),
            read_only(pool.unseen),
            np.ascontiguousarray(terms[BRIEF].T),
            self._label_terms(scored, terms, order),
        )

        columns, places = np.nonzero(naming_rows != _NO_ROW)
        if len(columns):
            new_rows = naming_rows[columns, places] - pool.first_new
            table.spellings[columns, places, _HAS_NAME] = 1
            table.spellings[columns, places, _NAME:] = names.read(pool.new, new_rows, columns)

    def categories(self) -> Iterator[Category]:
        """Those whose names are known."""
        for index, column in enumerate(self._columns):
            table = self._table()
            for place in np.flatnonzero(table.spellings[index, :, _HAS_NAME]):
                yield Category(
                    column=column,
                    token=int(table.entries[index, place, _TOKEN]),
                    name=names.text(table.spellings[index, place, _NAME:]),
                    sums=table.sums[index, place],
                    excess=self._excess(table.labels[index, place]),
                )

    def known_and_new(self) -> dict[str, np.ndarray]:
        """By column, [2, BRIEF]: the sums of its known categories, and of its new ones."""
        if not self._columns:
            return {}
        return dict(zip(self._columns, self._table().known_and_new, strict=True))

    def _label_terms(self, scored: Scored, terms: np.ndarray, order: np.ndarray) -> np.ndarray:
        """[B, label terms]."""
        is_counted = terms[LABELLED] > 0
        labels = np.where(is_counted, scored.label, 0.0)
        means = scored.values[self._model][:, : self._task.outputs]
        losses = self._task.losses(means, labels)
        lowest, _ = self._task.bounds
        if lowest < 0:
            labels = labels - self._origin(labels[order][is_counted[order]])
        weighted = terms[WEIGHT] * np.vstack([losses, self._task.label_statistics(labels)])
        return np.ascontiguousarray(np.vstack([terms[LABELLED], terms[WEIGHT], weighted]).T)

    def _origin(self, labels: np.ndarray) -> float:
        """The first label ever. Squares are taken around it, or large labels would round away."""
        origin = self._state[_ORIGIN_NAME]
        if np.isnan(origin[0]) and len(labels):
            origin[0] = labels[0]
        return float(np.nan_to_num(origin[0]))

    def _excess(self, sums: np.ndarray) -> Excess:
        weight = sums[_WEIGHT]
        if not weight:
            return Excess(labels=0.0, weight=0.0, loss=0.0)
        constant_loss = weight * self._task.constant_loss(sums[_STATISTICS:] / weight)
        return Excess(labels=sums[_LABELS], weight=weight, loss=sums[_LOSS] - constant_loss)

    def _table(self) -> _Table:
        return _Table(*(self._state[name][0] for name in _STORED_NAMES))


@compiled
def _add_events(
    table: _Table,
    order: np.ndarray,
    rows: np.ndarray,
    has_names: np.ndarray,
    categories: np.ndarray,
    unseen: np.ndarray,
    terms: np.ndarray,
    label_terms: np.ndarray,
) -> np.ndarray:
    """Add each event's `terms` [B, BRIEF] and `label_terms` to its category in every column.

    Events are taken in the given `order`. `rows` [B] index `categories` and `unseen`, which are the
    Pool's. Returns [C, places]: for each entry that lacks its name, a row that has it, or _NO_ROW.
    """
    naming_rows = np.full(table.entries.shape[:2], _NO_ROW)
    # One column's table fits in the nearest cache, and those of all columns do not.
    for first in range(0, len(order), _EVENTS_AT_ONCE):
        for column in range(len(table.entries)):
            for i in order[first : first + _EVENTS_AT_ONCE]:
                row = rows[i]
                if unseen.shape[1]:
                    _add_terms(table.known_and_new, column, int(unseen[row, column]), terms, i)
                place = _place_for(table, column, categories[row, column], has_names[i])
                if place == _NO_PLACE:
                    continue
                table.entries[column, place, _COUNT] += 1
                if has_names[i] and not table.spellings[column, place, _HAS_NAME]:
                    naming_rows[column, place] = row
                _add_terms(table.sums, column, place, terms, i)
                _add_label_terms(table.labels, column, place, label_terms, i)
    return naming_rows


@helper
def _add_terms(sums: np.ndarray, column: int, place: int, terms: np.ndarray, i: int) -> None:
    """Unsigned indices spare Numba's tests for negative ones."""
    for term in range(_TERMS):
        sums[np.uint64(column), np.uint64(place), term] += terms[np.uint64(i), term]


@helper
def _add_label_terms(sums: np.ndarray, column: int, place: int, terms: np.ndarray, i: int) -> None:
    """As `_add_terms`, whose loop is quicker for having a fixed length."""
    for term in range(terms.shape[1]):
        sums[np.uint64(column), np.uint64(place), term] += terms[np.uint64(i), term]


@helper
def _place_for(table: _Table, column: int, token: int, has_name: bool) -> int:
    """The token's place, which it may have to take first. _NO_PLACE if it does not get in."""
    if token == _NO_TOKEN:
        return _NO_PLACE
    place = _find_place(table.entries, column, token)
    if place == _NO_PLACE:
        if not has_name:
            return _NO_PLACE
        place = _evict_rarest(table, column, token)
    table.entries[column, place, _TOKEN] = token
    return place


@helper
def _first_place(token: int) -> int:
    return (token >> _SET_SHIFT) % _SETS * _PLACES_IN_SET


@helper
def _find_place(entries: np.ndarray, column: int, token: int) -> int:
    """The token's place, or else the first free one of its set, or else _NO_PLACE.

    It looks at all places of the set, since a branch that cannot be foreseen costs more.
    """
    first = _first_place(token)
    found = _NO_PLACE
    for offset in range(_PLACES_IN_SET - 1, -1, -1):
        occupant = entries[np.uint64(column), np.uint64(first + offset), _TOKEN]
        found = first + offset if (occupant == token) | (occupant == _NO_TOKEN) else found
    return found


@helper
def _evict_rarest(table: _Table, column: int, token: int) -> int:
    """Clear the place of the token's set that has the lowest count. The newcomer inherits that."""
    first = _first_place(token)
    rarest = first
    for place in range(first + 1, first + _PLACES_IN_SET):
        if table.entries[column, place, _COUNT] < table.entries[column, rarest, _COUNT]:
            rarest = place
    for term in range(table.sums.shape[2]):
        table.sums[column, rarest, term] = 0
    for term in range(table.labels.shape[2]):
        table.labels[column, rarest, term] = 0
    table.spellings[column, rarest, _HAS_NAME] = 0
    return rarest
