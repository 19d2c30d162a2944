"""What the trainers in torch share: arrays that stay on a device, and steps replayed there.

A step has fixed shapes, reads and writes tensors that do not move, and never reads a value back to
the host. So on a GPU each size of step is captured once as a CUDA graph, and taking a step then
costs the host two copies and one launch. A CPU runs the same code, without the graphs.
"""

import functools
import weakref
from collections.abc import Callable, Mapping
from typing import Generic, NamedTuple, TypeVar

import torch
from torch import Tensor

from fourier_beam.models.networks.padding import StepGroup, StepPadder, StepSize, Stretch
from fourier_beam.models.runtime.cuda_graphs import GraphedFunction
from fourier_beam.models.runtime.devices import Device
from fourier_beam.models.runtime.mirror import Mirror
from fourier_beam.models.runtime.packing import PackedRows
from fourier_beam.models.state import Axis, State

Step = TypeVar("Step")  # Named tuples of tensors: all that one step is given.


class _StepRunner(NamedTuple):
    """Takes any step of one size: copy the step's bytes to `input_bytes`, and call `run`."""

    input_bytes: Tensor
    run: GraphedFunction


class DeviceTrainer(Generic[Step]):
    """Runs one network for every key of its shard. A subclass says how to `predict` and `learn`.

    `names` gives the State's name for each of the network's arrays. Those methods find the arrays
    that go by key in `of_key`, which has the entry of the step's key, and the others in `tables`.
    They change both in place.
    """

    def __init__(
        self, device: Device, state: State, names: Mapping[str, str], allows_graphs: bool = True
    ) -> None:
        self.device = device
        self.of_key: dict[str, Tensor] = {}
        self.tables: dict[str, Tensor] = {}
        self._state = state
        self._names = names
        self._mirror = Mirror(device)
        self._uses_graphs = device.is_gpu and allows_graphs
        self._runners: dict[StepSize, _StepRunner] = {}
        self._slot: int | None = None  # Whose entries `of_key` has.
        self._key_has_learned = False
        with device.locked():
            for part, name in names.items():
                if state.axis(name) == "slot":
                    self.of_key[part] = device.put(state.stale(name)[0])

    def predict(self, step: Step) -> Tensor:
        """The outputs, [B, n]."""
        raise NotImplementedError

    def learn(self, step: Step) -> Tensor:
        """Make one update. Returns the outputs from before it."""
        raise NotImplementedError

    def send_new_entries(self, sizes: Mapping[Axis, int]) -> None:
        """Send the keys and categories that the host has added, up to these sizes of the axes."""
        state = self._state
        names = self._names.values()
        arrays = {name: state.stale(name)[: sizes[state.axis(name)]] for name in names}
        if not self._mirror.send_new_entries(arrays):
            return
        state.lend(names, self._mirror)
        for part, name in self._names.items():
            if part not in self.of_key:
                self.tables[part] = self._mirror.tensors[name]
        # The graphs hold the addresses that the tables had before they moved.
        self._runners.clear()

    def take_steps(
        self, padder: StepPadder, gather: Callable[[StepGroup], Step], width: int
    ) -> Tensor:
        """The outputs of every example, [B, width]. On a GPU, this only queues the work.

        `gather` gives the tensors of all the steps of a group, with G as their first axis.
        """
        # The examples that are only padding all write to one further row.
        outputs = torch.empty(padder.example_count + 1, width, device=self.device.name)
        for stretch in padder.stretches():
            self._take_stretch(stretch, gather, outputs)
        self._store_key()
        return outputs[:-1]

    def _take_stretch(
        self, stretch: Stretch, gather: Callable[[StepGroup], Step], outputs: Tensor
    ) -> None:
        packed = {group.size: PackedRows(gather(group)) for group in stretch.groups}
        outputs_by_size = {
            group.size: outputs.new_empty(*group.examples.shape, outputs.shape[1])
            for group in stretch.groups
        }
        for slot, size, member in stretch.order:
            self._load_key(slot)
            if size not in self._runners:
                self._runners[size] = self._new_runner(size, packed[size])
            runner = self._runners[size]
            runner.input_bytes.copy_(packed[size].bytes[member])
            outputs_by_size[size][member] = runner.run()
            self._key_has_learned |= size.is_update

        for group in stretch.groups:
            rows = torch.where(group.is_real, group.examples, len(outputs) - 1)
            outputs[rows] = outputs_by_size[group.size]

    def _new_runner(self, size: StepSize, packed: PackedRows[Step]) -> _StepRunner:
        input_bytes = torch.empty_like(packed.bytes[0])
        method = type(self).learn if size.is_update else type(self).predict
        trainer = weakref.proxy(self)  # It keeps the runner, and a cycle would free the shard late.
        function = functools.partial(method, trainer, packed.views(input_bytes))
        return _StepRunner(input_bytes, GraphedFunction(function, self._uses_graphs))

    def _load_key(self, slot: int) -> None:
        if slot == self._slot:
            return
        self._store_key()
        for part, entry in self.of_key.items():
            entry.copy_(self._mirror.tensors[self._names[part]][slot])
        self._slot = slot

    def _store_key(self) -> None:
        if not self._key_has_learned:
            return
        for part, entry in self.of_key.items():
            self._mirror.tensors[self._names[part]][self._slot] = entry
        self._mirror.mark_changed()
        self._key_has_learned = False
