"""Which back end computes, and where."""

from fourier_beam.models.errors import UsageError
from fourier_beam.models.spec import Spec


def torch_device(spec: Spec) -> str | None:
    """The torch device, or None for the fused kernel. Only `cuda` imports torch to find out."""
    if spec.device == "cuda":
        import torch

        if not torch.cuda.is_available():
            raise UsageError("--device cuda: torch finds no GPU here; use --device cpu")
        return "cuda"
    return "cpu" if spec.backend == "torch" else None
