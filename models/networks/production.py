"""The production form of the paper's §6: a Fourier layer added to a user's own network."""

import copy
import inspect
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import NamedTuple

import torch
from torch import Tensor, nn

from fourier_beam.models.cycles.basis import Basis
from fourier_beam.models.errors import UsageError
from fourier_beam.models.networks.layer import FourierLayer

# The base network is tried on so many rows of zeros, to find its heads.
_TRIAL_ROWS = 3


class InputWidths(NamedTuple):
    """The inputs of `Production` are a one, and then these three parts in this order.

    The names are also those by which a base network's `forward` asks for each part.
    """

    scaled: int  # For each numeric feature, its scaled value and its missing flag.
    numeric: int  # The numeric features as they came.
    categories: int  # A code for each categorical feature.


class WideAndDeep(nn.Module):
    """The base network of --model production where the user brings none."""

    BUCKETS = 4096
    EMBEDDING_WIDTH = 8
    HIDDEN_WIDTH = 32

    def __init__(self, numeric: int, outputs: int) -> None:
        super().__init__()
        self.embedding = nn.Embedding(self.BUCKETS, self.EMBEDDING_WIDTH)
        nn.init.zeros_(self.embedding.weight)
        inputs = 2 * numeric + self.EMBEDDING_WIDTH
        self.wide = nn.Linear(inputs, outputs)
        self.deep = nn.Sequential(
            nn.Linear(inputs, self.HIDDEN_WIDTH), nn.ReLU(), nn.Linear(self.HIDDEN_WIDTH, outputs)
        )

    def forward(self, scaled: Tensor, categories: Tensor) -> Tensor:
        embedded = self.embedding(categories % self.BUCKETS).sum(1)
        features = torch.cat([scaled, embedded], 1)
        return self.wide(features) + self.deep(features)


class Production(nn.Module):
    """ξ × base + (1 − ξ) × Fourier(Σ_q align_q(h_q)), with h_q each last hidden layer.

    Each sub-network q of the base ends in a linear layer with the task's outputs: its head. The
    constant term of the Fourier side holds a copy of each head, and whatever else the base adds.
    The rest of that side starts at zero. So both sides start as the base, to the bit.

    `aligned_width` is the width that every `align_q` gives.
    """

    def __init__(
        self,
        base: nn.Module,
        input_widths: InputWidths,
        basis: Basis,
        aligned_width: int,
        outputs: int,
        xi: float,
    ) -> None:
        super().__init__()
        self.base = base.float().eval()
        self.argument_names = _argument_names(base)
        self._input_widths = input_widths
        self._outputs = outputs
        self._xi = xi
        self._heads = self._find_heads()
        self.copies = nn.ModuleList(copy.deepcopy(head).requires_grad_() for head in self._heads)
        self.align = nn.ModuleList(nn.LazyLinear(aligned_width, bias=False) for _ in self._heads)
        for align, head in zip(self.align, self._heads, strict=True):
            hidden_width = head.get_parameter("weight").shape[1]
            align(torch.zeros(1, hidden_width))  # A lazy layer draws its weights on its first call.
        self.fourier = FourierLayer(aligned_width, basis, outputs)
        nn.init.zeros_(self.fourier.weight)

    def forward(self, _embeddings: Tensor, inputs: Tensor, basis: Tensor) -> Tensor:
        with _recording_calls(self._heads) as calls:
            base_outputs = self._call_base(inputs)
        head_calls = [calls[head][0] for head in self._heads]
        aligned = sum(align(call.input) for align, call in zip(self.align, head_calls, strict=True))
        copies_less_heads = sum(
            head_copy(call.input) - call.output
            for head_copy, call in zip(self.copies, head_calls, strict=True)
        )
        fourier_less_base = self.fourier(aligned, basis=basis) + copies_less_heads
        return base_outputs + (1 - self._xi) * fourier_less_base

    def _call_base(self, inputs: Tensor) -> Tensor:
        scaled, numeric, codes = inputs[:, 1:].split(tuple(self._input_widths), 1)
        parts = {"scaled": scaled, "numeric": numeric, "categories": codes.long()}
        outputs = self.base(**{name: parts[part] for part, name in self.argument_names.items()})
        return outputs.reshape(len(inputs), self._outputs)

    def _find_heads(self) -> list[nn.Module]:
        """The linear layers of K outputs that the base calls exactly once, on a row per example."""
        widths = self._input_widths
        layers = list(self.base.modules())
        if isinstance(layers[-1], nn.Sigmoid | nn.Softmax):
            raise UsageError(
                "--base-network must give logits; leave out its last sigmoid or softmax"
            )
        candidates = [
            layer
            for layer in layers
            if isinstance(layer, nn.Linear) and layer.out_features == self._outputs
        ]
        try:
            with _recording_calls(candidates) as calls, torch.no_grad():
                self._call_base(torch.zeros(_TRIAL_ROWS, 1 + sum(widths)))
        except Exception as error:
            raise UsageError(
                f"--base-network must take {widths.numeric} numeric and {widths.categories} "
                f"categorical features to {self._outputs} outputs, but fails: {error}"
            ) from None
        heads = [
            layer
            for layer, layer_calls in calls.items()
            if len(layer_calls) == 1 and layer_calls[0].output.shape[:-1] == (_TRIAL_ROWS,)
        ]
        if not heads:
            raise UsageError(
                f"--base-network must end in a torch.nn.Linear of {self._outputs} outputs"
            )
        return heads


def _argument_names(network: nn.Module) -> dict[str, str]:
    """For each part of the inputs that the network's `forward` takes, the name of its parameter.

    A parameter that is named after a part gets that part. Other required parameters get `numeric`
    and then `categories`.
    """
    parts_by_name = []
    other_required = []
    for name, parameter in inspect.signature(network.forward).parameters.items():
        is_required = parameter.default is parameter.empty
        if name in InputWidths._fields:
            parts_by_name.append(name)
        elif is_required and parameter.kind is parameter.POSITIONAL_OR_KEYWORD:
            other_required.append(name)
    parts_left = [part for part in ("numeric", "categories") if part not in parts_by_name]
    names_by_position = dict(zip(parts_left, other_required, strict=False))
    return names_by_position | {part: part for part in parts_by_name}


class _Call(NamedTuple):
    input: Tensor
    output: Tensor


@contextmanager
def _recording_calls(layers: Sequence[nn.Module]) -> Iterator[dict[nn.Module, list[_Call]]]:
    """Gives a list for each of these linear layers, and adds to it whenever the layer is called."""
    calls: dict[nn.Module, list[_Call]] = {layer: [] for layer in layers}

    def record(
        layer: nn.Module, positional: tuple[Tensor], keywords: dict[str, Tensor], output: Tensor
    ) -> None:
        layer_input = positional[0] if positional else keywords["input"]
        # The base may go on to change the output in place.
        calls[layer].append(_Call(layer_input, output.clone()))

    with ExitStack() as hooks:
        for layer in layers:
            hooks.enter_context(layer.register_forward_hook(record, with_kwargs=True))
        yield calls
