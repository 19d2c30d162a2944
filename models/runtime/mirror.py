"""Arrays of a State that stay on a device from one batch to the next."""

import functools

import numpy as np
from torch import Tensor

from fourier_beam.models.runtime.devices import Device
from fourier_beam.models.state import State


class Mirror:
    """Copies of some arrays on a device. They come back only when the host reads them.

    The host may add entries to the end of an array, but only the device may change an entry that
    it has been sent. A tensor has spare entries at its end, so that it seldom has to move.

    `names` maps each key of `tensors` to the array's name in the state.
    """

    def __init__(self, device: Device, state: State, names: dict[str, str]) -> None:
        self.tensors: dict[str, Tensor] = {}
        self._device = device
        self._state = state
        self._names = names
        self._entries_sent = dict.fromkeys(names, 0)

    def send_new_entries(self) -> bool:
        """Send what the host has added. Returns whether any tensor moved to make room for it."""
        has_moved = False
        for part, name in self._names.items():
            on_host = self._state.stale(name)
            sent = self._entries_sent[part]
            if len(on_host) <= sent:
                continue
            new_entries = self._device.put(on_host[sent:])
            if part not in self.tensors or len(on_host) > len(self.tensors[part]):
                self._enlarge(part, len(on_host), like=new_entries)
                has_moved = True
            self.tensors[part][sent : len(on_host)] = new_entries
            self._entries_sent[part] = len(on_host)
        return has_moved

    def mark_changed(self) -> None:
        """Have the state fetch each array from the device when it is next read."""
        for part, name in self._names.items():
            sent = self.tensors[part][: self._entries_sent[part]]
            # A method of this class would make a cycle with the state, which frees both late.
            self._state.lend(name, functools.partial(_fetch, self._device, sent))

    def _enlarge(self, part: str, entries: int, like: Tensor) -> None:
        next_power_of_two = 1 << (entries - 1).bit_length()
        larger = like.new_zeros(next_power_of_two, *like.shape[1:])
        if part in self.tensors:
            sent = self._entries_sent[part]
            larger[:sent] = self.tensors[part][:sent]
        self.tensors[part] = larger


def _fetch(device: Device, entries: Tensor, on_host: np.ndarray) -> None:
    with device.locked():
        on_host[: len(entries)] = device.get(entries)
