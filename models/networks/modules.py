"""A torch module in the place of the F-MLP, under the same step rule and the same checkpoints."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor, nn
from torch.func import functional_call

from fourier_beam.models.cycles.basis import Basis
from fourier_beam.models.networks.definition import Examples, Forward
from fourier_beam.models.networks.layer import FourierLayer
from fourier_beam.models.networks.params import Params, Shape
from fourier_beam.models.networks.step_rule import StepRule

_generator_lock = threading.Lock()


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Seed torch's generator for drawing first weights, and then give the user's state back."""
    with _generator_lock, torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        yield


@dataclass(frozen=True, kw_only=True)
class ModuleShape(Shape):
    """The shape of a network whose parameters are those of a torch module.

    Attributes:
        module: Its `forward` takes the embeddings, the inputs and the basis of `Examples`, and
            gives [B, K]. Each key's weights are passed in for the module's own, which never change.
        embedding_width: The width of a token's row, or 0 if the module uses no embeddings of ours.
        allows_cuda_graphs: False for a user's code, which may read values back to the host.
        learns_scaled_labels: False if its outputs are in the target's own units.
    """

    module: nn.Module
    embedding_width: int = 0
    allows_cuda_graphs: bool = True
    learns_scaled_labels: bool = True

    @property
    def limit(self) -> float:
        if self.learns_scaled_labels:
            return super().limit
        return float(np.finfo(np.float32).max)

    @property
    def row_width(self) -> int:
        return self.embedding_width

    @property
    def hidden_weight_count(self) -> int:
        return self.weight_count

    def blocks(self) -> dict[str, tuple[int, ...]]:
        return {name: tuple(weight.shape) for name, weight in self.module.named_parameters()}

    def first_weights(self) -> np.ndarray:
        return nn.utils.parameters_to_vector(self.module.parameters()).detach().numpy()

    def row_rates(self, rule: StepRule) -> np.ndarray:
        return np.full(self.row_width, rule.rate, np.float32)

    def weight_rates(self, rule: StepRule) -> np.ndarray:
        """A parameter that the module has frozen gets a rate of zero."""
        rates = [
            np.full(parameter.numel(), rule.rate if parameter.requires_grad else 0.0, np.float32)
            for parameter in self.module.parameters()
        ]
        return np.concatenate(rates)

    def stored_buffers(self) -> dict[str, Tensor]:
        """The buffers that belong in a checkpoint, such as the statistics of a batch norm."""
        persistent = self.module.state_dict().keys()
        return {name: buffer for name, buffer in self.module.named_buffers() if name in persistent}

    def forward_on(self, network: Params, device: str) -> Forward:
        """Give the module the network's stored buffers, and move it to the device."""
        for name, buffer in self.stored_buffers().items():
            buffer.copy_(torch.as_tensor(network[f"buffers/{name}"][0]))
        # Without dropout or batch statistics, a prediction depends on its own event alone.
        module = self.module.to(device).eval()
        terms = len(self.basis)

        def forward(parameters: dict[str, Tensor], examples: Examples) -> Tensor:
            unpadded_basis = examples.basis[:, :terms]
            arguments = (examples.embeddings, examples.inputs, unpadded_basis)
            return functional_call(module, parameters, arguments)

        return forward

    @contextmanager
    def gpu_settings(self) -> Iterator[None]:
        """Torch's settings while the module runs on a GPU. They are those of the whole process.

        A journal's replay needs the same bits, which the backward pass of an `nn.Embedding` gives
        only in torch's deterministic mode. And cuDNN cannot differentiate a recurrent layer that is
        in evaluation mode, which torch's own kernels can.
        """
        was_deterministic = torch.are_deterministic_algorithms_enabled()
        only_warned = torch.is_deterministic_algorithms_warn_only_enabled()
        used_cudnn = torch.backends.cudnn.enabled
        if not (was_deterministic or self.allows_cuda_graphs):  # Our own modules have no need.
            torch.use_deterministic_algorithms(True, warn_only=True)
        if any(isinstance(layer, nn.RNNBase) for layer in self.module.modules()):
            torch.backends.cudnn.enabled = False
        try:
            yield
        finally:
            torch.backends.cudnn.enabled = used_cudnn
            torch.use_deterministic_algorithms(was_deterministic, warn_only=only_warned)


class VectorMLP(nn.Module):
    """An MLP whose every layer after the first is the Fourier layer of the paper's Appendix H."""

    FIRST_LAYER_SPREAD = 0.125  # Relative to He's initialisation.

    def __init__(self, inputs: int, hidden: tuple[int, ...], basis: Basis, outputs: int) -> None:
        super().__init__()
        if len(hidden) == 1:  # Repeat the layer, so that one hidden layer is a Fourier layer.
            hidden = (*hidden, *hidden)
        draws = torch.randn(inputs, hidden[0])
        self.inputs = nn.Parameter(draws * self.FIRST_LAYER_SPREAD * (2 / (1 + inputs)) ** 0.5)
        self.layers = nn.ModuleList(
            FourierLayer(fan_in, basis, fan_out, shared=True)
            for fan_in, fan_out in pairwise((*hidden, outputs))
        )

    def forward(self, embeddings: Tensor, inputs: Tensor, basis: Tensor) -> Tensor:
        units = torch.addmm(embeddings, inputs, self.inputs)
        for layer in self.layers:
            units = layer(units.relu(), basis=basis)
        return units
