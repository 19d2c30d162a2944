"""Which shard of a cluster a label record goes to."""

from typing import NamedTuple

import numpy as np

from fourier_beam.operators.events.rows import ANY_SHARD, Labels

_MOST_IDS = 64_000_000  # Each takes ten bytes.
_LARGEST_MERGED_RUN = 4_000_000  # A run with more ids is not merged again.


class _Run(NamedTuple):
    """Some events, sorted by id."""

    ids: np.ndarray
    shards: np.ndarray  # The first entry of an id has ANY_SHARD if several shards have that id.
    newest: int  # The time of the newest of these events.


class Routes:
    """The shard of each recent event, by its id.

    It only saves work, so it need not outlive its process: a label whose id it does not know goes
    to every shard. So does one whose id several shards have.
    """

    def __init__(self) -> None:
        self._runs: list[_Run] = []  # Oldest first.

    def add(self, ids: np.ndarray, shards: np.ndarray, newest: int) -> None:
        """Note the shards of some events. `newest` is the time of the newest of them."""
        runs = self._runs
        # Runs double in size as they age, so that there are few to search.
        while runs and len(runs[-1].ids) <= min(2 * len(ids), _LARGEST_MERGED_RUN):
            previous = runs.pop()
            ids = np.append(previous.ids, ids)
            shards = np.append(previous.shards, shards)
            newest = max(newest, previous.newest)
        if len(ids):
            runs.append(_sorted_run(ids, shards, newest))
        while sum(len(run.ids) for run in runs) > _MOST_IDS:
            del runs[0]

    def forget(self, before: int) -> None:
        self._runs = [run for run in self._runs if run.newest >= before]

    def find(self, labels: Labels) -> Labels:
        """The labels with a `shard` each. One that its key has given a shard keeps that."""
        shards = self._shards_of(labels.id_hash)
        if labels.has("shard"):
            shards = np.where(labels.shard == ANY_SHARD, shards, labels.shard)
        return labels.replace(shard=shards)

    def _shards_of(self, ids: np.ndarray) -> np.ndarray:
        shards = np.full(len(ids), ANY_SHARD)
        is_known = np.zeros(len(ids), bool)
        for run in self._runs:
            places = np.minimum(np.searchsorted(run.ids, ids), len(run.ids) - 1)
            is_in_run = run.ids[places] == ids
            shards_in_run = run.shards[places]
            disagrees = is_in_run & is_known & (shards != shards_in_run)
            shards = np.where(is_in_run, shards_in_run, shards)
            shards[disagrees] = ANY_SHARD
            is_known |= is_in_run
        return shards


def _sorted_run(ids: np.ndarray, shards: np.ndarray, newest: int) -> _Run:
    order = np.argsort(ids, kind="stable")
    ids = ids[order]
    shards = shards[order].astype(np.int16)
    clashes_with_previous = (ids[1:] == ids[:-1]) & (shards[1:] != shards[:-1])
    shared_ids = ids[1:][clashes_with_previous]
    shards[np.searchsorted(ids, shared_ids)] = ANY_SHARD
    return _Run(ids=ids, shards=shards, newest=newest)


def by_shard(labels: Labels, count: int) -> list[Labels]:
    """The labels for each of `count` shards.

    Every shard also gets the newest label, which tells it how far the labels have come.
    """
    if not (labels.has("shard") and len(labels)):
        return [labels] * count
    shards = labels.shard.copy()
    shards[np.argmax(labels.time)] = ANY_SHARD
    is_for_all = shards == ANY_SHARD
    labels = Labels(labels.table.drop_columns("shard")).replace(is_routed=~is_for_all)
    return [labels[(shards == number) | is_for_all] for number in range(count)]
