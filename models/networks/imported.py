"""Makes a user's network from its import path, and loads its trained weights."""

import inspect
import pkgutil
import sys

from torch import Tensor, nn

from fourier_beam.models.errors import UsageError

_LONGEST_CAUSE = 300  # The characters of torch's own message that are shown.


def import_network(path: str, **sizes: int) -> nn.Module:
    """Call the class or function that `path` names, with those of `sizes` that it asks for."""
    # A checkpoint names this path, and must not be a way to call just anything.
    module_name, _, _ = path.partition(":")
    package_name, _, _ = module_name.partition(".")
    if package_name in sys.stdlib_module_names:
        raise UsageError(f"--base-network: {path} is in Python's own library; rename your module")
    try:
        factory = pkgutil.resolve_name(path)
        wanted = inspect.signature(factory).parameters
        network = factory(**{name: size for name, size in sizes.items() if name in wanted})
    except Exception as error:
        raise UsageError(
            f"--base-network: cannot make {path}: {error}. Give module:Class, importable here"
        ) from None
    if not isinstance(network, nn.Module):
        raise UsageError(f"--base-network: {path} does not give a torch.nn.Module")
    return network


def load_weights(network: nn.Module, weights: dict[str, Tensor]) -> None:
    """Raises UsageError unless `weights` are exactly those that the network has."""
    try:
        network.load_state_dict(_under_every_name(network, weights))
    except RuntimeError as error:
        cause = " ".join(str(error).split())[:_LONGEST_CAUSE]
        raise UsageError(f"--base-weights does not fit --base-network: {cause}") from None


def _under_every_name(network: nn.Module, weights: dict[str, Tensor]) -> dict[str, Tensor]:
    """A file holds a weight that layers share under only one of its names. Add the others."""
    tensor_ids = {name: id(tensor) for name, tensor in network.state_dict(keep_vars=True).items()}
    values_by_id = {tensor_ids[name]: weights[name] for name in weights if name in tensor_ids}
    shared = {
        name: values_by_id[tensor_id]
        for name, tensor_id in tensor_ids.items()
        if tensor_id in values_by_id
    }
    return shared | weights
