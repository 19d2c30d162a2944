"""Which back end runs a network, and on which device. It goes by the hidden layers' weights."""

from collections.abc import Callable, Sequence

from fourier_beam.models.errors import UsageError
from fourier_beam.models.networks.factors.params import FactorParams
from fourier_beam.models.networks.params import Params
from fourier_beam.models.settings import ModelSettings

# From about this many weights, a GPU wins even on small micro-batches. The number is an estimate,
# which `make gpu` would measure.
GPU_WEIGHTS = 50_000
# From about this many, torch's matrix routines beat the fused form on a CPU; see `make large`.
TORCH_WEIGHTS = 200_000
# In torch, each number of a token's row costs an F-MLP about as much as so many weights save it.
_ROW_COST = 100

AnyNetwork = Params | FactorParams


def wants_gpu(settings: ModelSettings, network: AnyNetwork) -> bool:
    """Whether the network is to run on a GPU, if there is one that works."""
    if settings.device != "auto":
        return settings.device == "cuda"
    return settings.backend != "kernel" and network.hidden_weight_count >= GPU_WEIGHTS


def place(
    networks: Sequence[AnyNetwork], settings: ModelSettings, gpu_fault: Callable[[], str | None]
) -> str:
    """Set each network's `device`. Returns a line for the user that says what was chosen, and why.

    `gpu_fault` says why no GPU can be used, or gives None. It is called only if one is wanted.
    """
    if not networks:
        return "Device: cpu (a forecaster needs no GPU)"
    fault = None
    if any(wants_gpu(settings, network) for network in networks):
        fault = gpu_fault()
    if fault and settings.device == "cuda":
        raise no_gpu_error(fault)
    for network in networks:
        if wants_gpu(settings, network) and not fault:
            network.device = "cuda"
        elif settings.backend == "torch":
            network.device = "cpu"
        elif settings.backend == "auto" and network.hidden_weight_count >= TORCH_WEIGHTS:
            _give_matrix_routines(network, settings)
    largest = max(networks, key=lambda network: network.hidden_weight_count)
    return _sentence(largest, settings, fault)


def no_gpu_error(fault: str) -> UsageError:
    return UsageError(f"--device cuda: {fault}; use --device cpu")


def _give_matrix_routines(network: AnyNetwork, settings: ModelSettings) -> None:
    """The default model keeps its fused form around them. An F-MLP moves to torch as a whole."""
    if isinstance(network, FactorParams):
        network.is_large = True
        return
    row_numbers = len(settings.token_columns) * network.shape.row_width
    if not settings.text and _ROW_COST * row_numbers <= network.hidden_weight_count:
        network.device = "cpu"


def _backend_name(network: AnyNetwork) -> str:
    if isinstance(network, FactorParams) and network.is_large:
        return "kernel, with torch's matrix routines"
    return "torch" if network.device else "kernel"


def _sentence(network: AnyNetwork, settings: ModelSettings, fault: str | None) -> str:
    clauses = [f"back end: {_backend_name(network)}"]
    if not network.hidden_weight_count and not network.device:
        return f"Device: cpu ({clauses[0]}; the model has no hidden layer)"
    clauses.append(f"{network.hidden_weight_count:,} hidden weights")
    if fault:
        clauses.append(fault)
    elif settings.device == "auto" and settings.backend != "kernel":
        clauses.append(f"auto takes a GPU from {GPU_WEIGHTS:,}")
    if settings.backend == "auto" and network.device != "cuda":
        limit = "" if isinstance(network, FactorParams) else ", if events have few tokens"
        clauses.append(f"auto uses torch's matrix routines from {TORCH_WEIGHTS:,}{limit}")
    return f"Device: {network.device or 'cpu'} ({'; '.join(clauses)})"
