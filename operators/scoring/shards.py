"""The models of all the shards, as one."""

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, NamedTuple, cast

import numpy as np

from fourier_beam.models.bank import ModelBank
from fourier_beam.models.features.batch import SLICE_ROWS, Features
from fourier_beam.operators.events.rows import Events
from fourier_beam.operators.spec import Spec

if TYPE_CHECKING:
    from fourier_beam.models.recipes.forecast import Forecaster


class Outputs(NamedTuple):
    values: np.ndarray  # [B, width] As the task's link gives them.
    versions: np.ndarray  # [B] The updates that the key's model has made.


class ShardModels:
    """Gives each event to the bank of its key's shard. `banks` are by the shard's number.

    If they are frozen they will never change again, and a few rows take a quicker way.
    """

    def __init__(self, spec: Spec, banks: Mapping[int, ModelBank], is_frozen: bool) -> None:
        self._spec = spec
        self._banks = dict(banks)
        self._is_frozen = is_frozen
        self._quick_forms: dict[int, Callable[[Features], np.ndarray]] = {}
        self._known_slots: dict[int, int] = {}  # By the hash of a key.

    @property
    def updates(self) -> int:
        return sum(int(bank.state["updates"].sum()) for bank in self._banks.values())

    def lacks_model(self, versions: np.ndarray) -> np.ndarray | None:
        """A key that has learned nothing has no model, unless its network came trained."""
        if self._spec.key and not self._spec.base_weights:
            return versions == 0
        return None

    def beyond_horizon(self, events: Events, values: np.ndarray) -> np.ndarray:
        """A mask of the forecasts that look further ahead than the model has learned to."""
        spec = self._spec
        is_beyond = np.zeros(len(events), bool)
        if not spec.job_kind.has_series:
            return is_beyond
        origins = spec.clock.tick(events.wall) - spec.horizon_ticks
        shards = events.key_hash % spec.shard_count
        for number, bank in self._banks.items():
            in_shard = shards == number
            slots = bank.keys.find(events.key_hash[in_shard])
            newest_ticks = cast("Forecaster", bank.main_model).queries.newest_ticks[slots]
            is_beyond[in_shard] = origins[in_shard] > newest_ticks
        return is_beyond & spec.objective.is_made(values)

    def of_events(self, events: Events) -> Outputs:
        """For a parsed table of any size."""
        spec = self._spec
        outputs = self._blank_outputs(len(events))
        shards = events.key_hash % spec.shard_count
        for number, bank in self._banks.items():
            in_shard = np.flatnonzero(shards == number)
            for start in range(0, len(in_shard), SLICE_ROWS):
                rows = in_shard[start : start + SLICE_ROWS]
                part = events if len(rows) == len(events) else events[rows]
                slots = bank.keys.find(part.key_hash)
                outputs.values[rows] = bank.predict(part.features(spec)._replace(slot=slots))
                outputs.versions[rows] = bank.versions(slots)
        return outputs

    def of_features(self, features: Features, key_hashes: list[int]) -> Outputs:
        """For the rows of one request. It may write to `features.slot`."""
        shard_count = self._spec.shard_count
        first = key_hashes[0]
        if key_hashes.count(first) == len(key_hashes):
            features.slot.fill(self._slot_of(first))
            return self._of_shard(first % shard_count, features)
        hashes = np.array(key_hashes)
        shards = hashes % shard_count
        outputs = self._blank_outputs(len(hashes))
        for number in set(shards.tolist()):
            in_shard = shards == number
            part = features.only(in_shard)
            part.slot[:] = self._banks[number].keys.find(hashes[in_shard])
            outputs.values[in_shard], outputs.versions[in_shard] = self._of_shard(number, part)
        return outputs

    def _slot_of(self, key_hash: int) -> int:
        slot = self._known_slots.get(key_hash)
        if slot is None:
            bank = self._banks[key_hash % self._spec.shard_count]
            slot = int(bank.keys.find(np.array([key_hash]))[0])
            if slot and self._is_frozen:  # Slot 0 stands for every unknown key.
                self._known_slots[key_hash] = slot
        return slot

    def _of_shard(self, number: int, features: Features) -> Outputs:
        values = self._quick_form(number)(features)
        return Outputs(values, self._banks[number].versions(features.slot))

    def _quick_form(self, number: int) -> Callable[[Features], np.ndarray]:
        if not self._quick_forms:
            # All at once, so that a server's trial request leaves nothing to prepare later.
            self._quick_forms = {
                shard: bank.frozen() if self._is_frozen else bank.predict
                for shard, bank in self._banks.items()
            }
        return self._quick_forms[number]

    def _blank_outputs(self, size: int) -> Outputs:
        return Outputs(np.zeros((size, self._spec.objective.width)), np.zeros(size, np.int64))
