"""Which categories a key drops when it has too many, and how the table closes up behind them."""

import numpy as np

from fourier_beam.models.features.counts import KEPT_SHARE
from fourier_beam.models.features.counts_fused import Counts
from fourier_beam.models.state import State


def evict(state: State, counts: Counts, slot: int) -> None:
    """Bring both sorts of a key's categories, with a row and without, within the capacity.

    Entries and rows move, so `counts` and the index of the entries are out of date afterwards.
    """
    entries = counts.entries
    # An entry that was added for a later step has not been seen yet. It will be added again.
    kept = entries["first_seen"] > 0
    of_key = kept & (entries["slot"] == slot)
    has_row = entries["row"] > 0
    for counter, of_sort in (("without_row", ~has_row), ("with_row", has_row)):
        places = np.flatnonzero(of_key & of_sort)
        if len(places) > counts.rules.capacity:
            token_hashes = state["table/hashes"][places] ^ state["keys"][slot]
            surplus = len(places) - int(counts.rules.capacity * KEPT_SHARE)
            is_dropped = _stalest(entries["last_seen"][places], token_hashes, surplus)
            kept[places[is_dropped]] = False
        counts.keys[counter][slot] = kept[places].sum()
    kept[0] = True
    _close_up(state, entries, kept)


def _stalest(last_seen: np.ndarray, token_hashes: np.ndarray, number: int) -> np.ndarray:
    """A mask of the `number` categories that were seen longest ago.

    The high half of the hash breaks ties, since a category's place in the table depends on other
    keys and on where the stream was cut.
    """
    tie_breaker = (token_hashes >> 32) & 0xFFFFFFFF
    rank = (last_seen.astype(np.int64) << 32) | tie_breaker
    return rank <= np.partition(rank, number - 1)[number - 1]


def _close_up(state: State, entries: np.ndarray, kept: np.ndarray) -> None:
    """Drop the entries that are not `kept`, with their rows, and renumber the other rows."""
    rows = entries["row"].copy()
    is_row_kept = np.zeros(state.sizes["factors"], bool)
    is_row_kept[rows[kept]] = True
    new_rows = np.cumsum(is_row_kept) - 1
    entries["row"] = new_rows[rows]
    state.keep("category", kept)
    if not is_row_kept.all():
        state.keep("factors", is_row_kept)
