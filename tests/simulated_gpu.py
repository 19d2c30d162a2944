"""A GPU simulated on the CPU, so that whole runs with --device cuda have real numbers.

Tensors "on the device" are CPU tensors whose memory is marked. The simulation refuses what CUDA
would, or would get wrong without a word:

- an operation that mixes tensors of the host and of the device;
- a read of the device by anything but a copy to pinned memory;
- an operation that adds in no fixed order on a GPU.

A copy to the host arrives only when its event is waited for. A graph records operations with their
tensors, changes nothing while it is captured, and replays on the very same memory.
"""

import threading
import weakref
from collections import Counter
from contextlib import contextmanager, nullcontext
from typing import NamedTuple

import torch
from torch.overrides import TorchFunctionMode
from torch.utils import _pytree as pytree
from torch.utils._python_dispatch import TorchDispatchMode

from fourier_beam.models import gpu_check
from fourier_beam.models.runtime import cuda_graphs, devices

aten = torch.ops.aten
# On a GPU these wait for it, since the host needs a value or a shape.
WAITING = {
    *("_local_scalar_dense", "is_nonzero", "equal", "nonzero", "masked_select", "bincount"),
    *("_unique", "_unique2", "unique_dim", "unique_consecutive", "repeat_interleave"),
}
UNORDERED = {"embedding_dense_backward", "_embedding_bag_backward", "scatter_add", "put"}


class Operation(NamedTuple):
    function: torch._ops.OpOverload
    arguments: tuple
    keywords: dict
    result: object


def tensors_in(tree):
    return [leaf for leaf in pytree.tree_leaves(tree) if isinstance(leaf, torch.Tensor)]


def written_by(function, arguments, keywords):
    schema = function._schema.arguments
    by_name = dict(zip((argument.name for argument in schema), arguments, strict=False)) | keywords
    names = [each.name for each in schema if each.alias_info and each.alias_info.is_write]
    return tensors_in([by_name.get(name) for name in names])


class SimulatedGpu:
    """`counts` has the calls, launches, captures, waits, and the bytes sent and fetched."""

    def __init__(self):
        self.counts = Counter()
        self.sent_shapes = []
        self.graphs = []
        self.error = 0.0  # It is added to every product of matrices.
        self.rounds_outwards = False  # Whether such products are larger by one last digit.
        self._on_device = weakref.WeakSet()
        self._pinned = weakref.WeakSet()
        self._on_their_way = []
        self._capturing = None
        self._thread = threading.local()

    def install(self, monkeypatch):
        real_locked = devices.Device.locked

        @contextmanager
        def locked(device):
            with real_locked(device), self._modes() if device.is_gpu else nullcontext():
                yield

        monkeypatch.setattr(devices.Device, "locked", locked)
        monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
        monkeypatch.setattr(torch.cuda, "Stream", object)
        monkeypatch.setattr(torch.cuda, "stream", lambda _: nullcontext())
        monkeypatch.setattr(torch.cuda, "graph_pool_handle", object)
        monkeypatch.setattr(torch.cuda, "Event", lambda **_: _Event(self))
        monkeypatch.setattr(torch.cuda, "CUDAGraph", lambda: _Graph(self))
        monkeypatch.setattr(cuda_graphs.GraphedFunction, "reason_given_up", None)
        # `Module.to` parses its argument itself, and then assigns to each weight's `data`.
        monkeypatch.setattr(torch.nn.Module, "to", lambda module, name: self._moved(module, name))
        self.forget()

    @staticmethod
    def forget():
        for cached in (gpu_check.verdict, devices._shared_gpu, cuda_graphs._shared):
            cached.cache_clear()

    @contextmanager
    def _modes(self):
        """Torch's modes belong to a thread, and a device may be locked twice by one."""
        if getattr(self._thread, "is_inside", False):
            yield
            return
        self._thread.is_inside = True
        try:
            with _Placing(self), _Running(self):
                yield
        finally:
            self._thread.is_inside = False

    def _moved(self, module, name):
        if name == "cuda":
            for tensor in (*module.parameters(), *module.buffers()):
                self.mark(tensor)
        return module

    def mark(self, tree):
        self._on_device.update(tensor.untyped_storage() for tensor in tensors_in(tree))

    def holds(self, tensor):
        return tensor.untyped_storage() in self._on_device

    def send(self, tensor):
        assert not self._capturing, "a graph cannot hold a copy from the host"
        assert tensor.untyped_storage() in self._pinned, "a copy from unpinned memory waits"
        self.counts["bytes sent"] += tensor.nbytes
        self.sent_shapes.append(tuple(tensor.shape))
        copy = tensor.clone()
        self.mark(copy)
        return copy

    def fetch(self, target, source):
        assert target.untyped_storage() in self._pinned, "a copy to unpinned memory waits"
        self.counts["bytes fetched"] += source.nbytes
        self._on_their_way.append((target.numpy(), source.numpy().copy()))
        target.numpy().fill(77)
        return target

    def run(self, function, arguments, keywords, is_placed):
        """`is_placed` says that the operation makes a new tensor with device="cuda"."""
        given = [tensor for tensor in tensors_in((arguments, keywords)) if tensor.numel()]
        on_host = [tensor for tensor in given if not self.holds(tensor)]
        if not is_placed and len(on_host) == len(tensors_in((arguments, keywords))):
            return function(*arguments, **keywords)
        if function is aten.copy_.default and not self.holds(arguments[0]):
            return self.fetch(*arguments[:2])

        name = function.overloadpacket.__name__.removesuffix("_")
        written = written_by(function, arguments, keywords)
        assert all(tensor.ndim == 0 for tensor in on_host), f"{name} mixes the host and the device"
        assert name not in WAITING, f"{name} waits for the device"
        if name in ("index", "index_put"):
            masks = [index for index in tensors_in(arguments[1]) if index.dtype == torch.bool]
            assert not masks, "a mask as an index waits for the device"
        if not torch.are_deterministic_algorithms_enabled():
            assert name not in UNORDERED, f"{name} adds in no fixed order"
        if name == "index_add":
            _require_one_addend_each(*arguments[2:4])
        if name == "_cudnn_rnn" or name.startswith("mkldnn_rnn"):
            self.counts["recurrent calls with cuDNN on"] += torch.backends.cudnn.enabled

        if self._capturing:
            self._capturing.before += [(tensor, tensor.clone()) for tensor in written]
        result = function(*arguments, **keywords)
        if name == "mm" and self.error:
            result += self.error
        if name == "mm" and self.rounds_outwards:
            result.nextafter_(2 * result)
        self.mark(result)
        if self._capturing:
            self._capturing.operations.append(Operation(function, arguments, keywords, result))
        elif not function.is_view:
            self.counts["calls"] += 1
        return result


def _require_one_addend_each(index, addends):
    places = index[addends.flatten(1).ne(0).any(1)]
    assert len(places.unique()) == len(places), "index_add adds in no fixed order"


class _Placing(TorchFunctionMode):
    """Turns each request for "cuda" or for pinned memory into one for marked memory."""

    def __init__(self, gpu):
        super().__init__()
        self._gpu = gpu

    def __torch_function__(self, function, _, arguments=(), keywords=None):
        gpu = self._gpu
        keywords = dict(keywords or {})
        if function is torch.Tensor.to and arguments[1:2] == ("cuda",):
            return gpu.send(arguments[0])
        if function == torch.Tensor.device.__get__ and gpu.holds(arguments[0]):
            return torch.device("cuda")
        if function is torch.Tensor.numpy:
            assert not gpu.holds(arguments[0]), "NumPy cannot read the device"
        if keywords.pop("pin_memory", False):
            pinned = function(*arguments, **keywords)
            gpu._pinned.add(pinned.untyped_storage())
            return pinned
        if str(keywords.get("device")) != "cuda":
            return function(*arguments, **keywords)
        gpu._thread.is_placing = True
        try:
            return function(*arguments, **keywords | {"device": "cpu"})
        finally:
            gpu._thread.is_placing = False


class _Running(TorchDispatchMode):
    def __init__(self, gpu):
        super().__init__()
        self._gpu = gpu

    def __torch_dispatch__(self, function, _, arguments=(), keywords=None):
        thread = self._gpu._thread
        # Autograd and torch's own composite operations make tensors beside those that they get.
        is_new = not tensors_in((arguments, keywords))
        is_inner = torch._C._current_graph_task_id() >= 0 or function is aten.scalar_tensor.default
        is_placed = is_new and (getattr(thread, "is_placing", False) or is_inner)
        with torch._C.DisableTorchFunction():
            return self._gpu.run(function, arguments, keywords or {}, is_placed)


class _Event:
    def __init__(self, gpu):
        self._gpu = gpu

    def record(self):
        self._copies = self._gpu._on_their_way
        self._gpu._on_their_way = []

    def synchronize(self):
        self._gpu.counts["waits"] += 1
        for target, values in self._copies:
            target[...] = values


class _Graph:
    def __init__(self, gpu):
        self._gpu = gpu
        self.operations = []
        self.before = []

    def capture_begin(self, *_, **__):
        self._gpu._capturing = self

    def capture_end(self):
        self._gpu._capturing = None
        self._gpu.counts["captures"] += 1
        self._gpu.graphs.append(self)
        with _unobserved():
            for tensor, values in reversed(self.before):
                tensor.data.copy_(values)
        self.before = []

    def replay(self):
        self._gpu.counts["launches"] += 1
        with _unobserved():
            for function, arguments, keywords, result in self.operations:
                if function.is_view:
                    continue
                fresh = function(*arguments, **keywords)
                if not written_by(function, arguments, keywords):
                    for old, new in zip(tensors_in(result), tensors_in(fresh), strict=True):
                        old.data.copy_(new)


@contextmanager
def _unobserved():
    with torch._C.DisableTorchFunction(), torch._C._DisableTorchDispatch():
        yield
