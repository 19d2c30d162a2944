"""Which back end runs a network, and on which device."""

from collections.abc import Sequence

from fourier_beam.models.errors import UsageError
from fourier_beam.models.networks.factors.params import FactorParams
from fourier_beam.models.networks.params import Params
from fourier_beam.models.settings import ModelSettings

# From about this many weights, a GPU wins even on small micro-batches. The number is an estimate,
# which benchmarks/gpu.py would measure.
GPU_WEIGHTS = 50_000


def _gpu_fault() -> str | None:
    """Why no GPU can be used, or None if one can. Asking loads torch."""
    from fourier_beam.models.networks.gpu_check import gpu_verdict

    verdict = gpu_verdict()
    return None if verdict.is_usable else verdict.words


def torch_device(settings: ModelSettings, weights: int, fused: bool) -> str | None:
    """The torch device for a network of so many weights, or None if its fused form is to run it.

    `fused` says whether the network has a fused form.
    """
    if settings.device == "cuda":
        fault = _gpu_fault()
        if fault:
            raise UsageError(f"--device cuda: {fault}; use --device cpu")
        return "cuda"
    may_choose_gpu = settings.device == "auto" and settings.backend != "kernel"
    if may_choose_gpu and weights >= GPU_WEIGHTS and not _gpu_fault():
        return "cuda"
    if fused and settings.backend != "torch":
        return None
    return "cpu"


def device_sentence(networks: Sequence[Params | FactorParams]) -> str:
    """A line for the user that says what --device auto chose, and why."""
    if not networks:
        return "Device: cpu (a forecaster needs no GPU)"
    largest = max(networks, key=lambda network: len(network.rates))
    weights = len(largest.rates)
    device = largest.device or "cpu"
    reason = f"{weights:,} weights; auto takes a GPU from {GPU_WEIGHTS:,}"
    if isinstance(largest, FactorParams):
        reason = "auto takes no GPU for the default model"
    elif device == "cpu" and weights >= GPU_WEIGHTS:
        reason = _gpu_fault() or reason
    return f"Device: {device} ({reason})"
