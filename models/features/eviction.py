"""Which categories a key drops when it has too many, and how the table closes up behind them."""

import numpy as np

from fourier_beam.models.features.counts import KEPT_SHARE
from fourier_beam.models.features.counts_fused import Counts
from fourier_beam.models.features.index import Index
from fourier_beam.models.runtime.jit import compiled
from fourier_beam.models.state import Removal, State

# What an entry is to an eviction.
_UNSEEN, _OF_OTHER_KEY, _WITHOUT_ROW, _WITH_ROW = range(4)


def evict(state: State, counts: Counts, index: Index, slot: int) -> None:
    """Bring both sorts of a key's categories, with a row and without, within the capacity.

    Entries and rows move, so `counts` is out of date afterwards.
    """
    entries = counts.entries
    sorts, last_seen = _survey(entries, slot)
    # An entry that was added for a later step has not been seen yet. It will be added again.
    is_dropped = sorts == _UNSEEN
    for counter, sort in (("without_row", _WITHOUT_ROW), ("with_row", _WITH_ROW)):
        places = np.flatnonzero(sorts == sort)
        if len(places) > counts.rules.capacity:
            token_hashes = state["table/hashes"][places] ^ state["keys"][slot]
            surplus = len(places) - int(counts.rules.capacity * KEPT_SHARE)
            is_stale = _stalest(last_seen[places], token_hashes, surplus)
            is_dropped[places[is_stale]] = True
            places = places[~is_stale]
        counts.keys[counter][slot] = len(places)
    is_dropped[0] = False

    _drop_rows(state, entries, entries["row"][np.flatnonzero(is_dropped & (sorts == _WITH_ROW))])
    index.remove(is_dropped)


@compiled
def _survey(entries: np.ndarray, slot: int) -> tuple[np.ndarray, np.ndarray]:
    """Each entry's sort, and when it was last seen. Entries are large, so one pass reads both."""
    sorts = np.empty(len(entries), np.int8)
    last_seen = np.empty(len(entries), np.int32)
    for place in range(len(entries)):
        entry = entries[place]
        sort = _WITH_ROW if entry.row else _WITHOUT_ROW
        sort = sort if entry.slot == slot else _OF_OTHER_KEY
        sorts[place] = sort if entry.first_seen else _UNSEEN
        last_seen[place] = entry.last_seen
    return sorts, last_seen


def _stalest(last_seen: np.ndarray, token_hashes: np.ndarray, number: int) -> np.ndarray:
    """A mask of the `number` categories that were seen longest ago.

    The high half of the hash breaks ties, since a category's place in the table depends on other
    keys and on where the stream was cut.
    """
    tie_breaker = (token_hashes >> 32) & 0xFFFFFFFF
    rank = (last_seen.astype(np.int64) << 32) | tie_breaker
    return rank <= np.partition(rank, number - 1)[number - 1]


def _drop_rows(state: State, entries: np.ndarray, rows: np.ndarray) -> None:
    """Remove these rows, and tell the entries whose rows take their places."""
    if not len(rows):
        return
    is_dropped = np.zeros(state.sizes["factors"], bool)
    is_dropped[rows] = True
    removal = Removal.of(is_dropped)
    state.remove("factors", removal)
    new_rows = np.arange(len(is_dropped), dtype=np.int32)
    new_rows[removal.sources] = removal.targets
    entries["row"] = new_rows[entries["row"]]
