"""Arrays of a State that stay on a device from one batch to the next."""

from collections.abc import Mapping

import numpy as np
from torch import Tensor

from fourier_beam.models.runtime.devices import Device
from fourier_beam.models.state import Removal


class Mirror:
    """Copies of some arrays on a device, by their names in the State, which has lent them.

    The host may add entries to the end of an array, but only the device may change an entry that
    it has been sent. Those come back only when the host reads the array. A tensor has spare entries
    at its end, so that it seldom has to move.
    """

    def __init__(self, device: Device) -> None:
        self.tensors: dict[str, Tensor] = {}
        self._device = device
        self._entries_sent: dict[str, int] = {}
        self._changed: set[str] = set()

    def send_new_entries(self, arrays: Mapping[str, np.ndarray]) -> bool:
        """Send what the host has added. Returns whether any tensor moved to make room for it."""
        has_moved = False
        for name, on_host in arrays.items():
            sent = self._entries_sent.get(name, 0)
            if len(on_host) <= sent:
                continue
            new_entries = self._device.put(on_host[sent:])
            if name not in self.tensors or len(on_host) > len(self.tensors[name]):
                self._enlarge(name, len(on_host), like=new_entries)
                has_moved = True
            self.tensors[name][sent : len(on_host)] = new_entries
            self._entries_sent[name] = len(on_host)
        return has_moved

    def mark_changed(self) -> None:
        """Have each array come back when it is next read."""
        self._changed = set(self.tensors)

    def give_back(self, arrays: Mapping[str, np.ndarray]) -> None:
        """Write to these arrays what the device has changed. It waits once for all of them."""
        with self._device.locked():
            names = [name for name in arrays if name in self._changed]
            if not names:
                return
            sent = [self.tensors[name][: self._entries_sent[name]] for name in names]
            for name, entries in zip(names, self._device.download(sent).wait(), strict=True):
                arrays[name][: len(entries)] = entries
                self._changed.remove(name)

    def remove(self, name: str, on_host: np.ndarray, removal: Removal) -> None:
        """Move the entries that the host is about to move in `on_host`."""
        with self._device.locked():
            # The tensor must not move, so entries that it has not been sent go straight to a gap.
            sent = self._entries_sent[name]
            tensor = self.tensors[name]
            put = self._device.put
            has_target = removal.targets < sent
            sources = removal.sources[has_target]
            targets = removal.targets[has_target]
            has_source = sources < sent
            moved = tensor.index_select(0, put(sources[has_source]))
            tensor.index_copy_(0, put(targets[has_source]), moved)
            tensor.index_copy_(0, put(targets[~has_source]), put(on_host[sources[~has_source]]))
            self._entries_sent[name] = min(sent, removal.size)

    def _enlarge(self, name: str, entries: int, like: Tensor) -> None:
        next_power_of_two = 1 << (entries - 1).bit_length()
        larger = like.new_zeros(next_power_of_two, *like.shape[1:])
        if name in self.tensors:
            sent = self._entries_sent[name]
            larger[:sent] = self.tensors[name][:sent]
        self.tensors[name] = larger
