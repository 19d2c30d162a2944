"""The Fourier layer, as a torch module."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from fourier_beam.models.cycles.basis import Basis
from fourier_beam.models.cycles.durations import MONTH, SECOND, YEAR
from fourier_beam.models.cycles.periods import few_harmonics, parse_periods
from fourier_beam.models.cycles.zones import parse_origin

# The exponent of a Gaussian bump stops here, far above the denormal numbers.
_LEAST_EXPONENT = -30


class FourierLayer(nn.Module):
    """A linear output layer whose weights repeat in time: f(x, t) = Σ_k basis_k(t) (W_k x + b_k).

    Only the constant term starts away from zero, so at first this is an ordinary linear layer.

    Args:
        in_features: The width of the layer below.
        periods: As for --period, such as `["1d:4", "7d:3"]`.
        out_features: The number of outputs.
        harmonic_scale: The amplitude of the harmonics. Below 1 they learn more slowly than the
            constant term, which keeps one unusual day out of the daily shape. The paper has 1.
        origin: As for --origin.
        shared: The vector-output layer of the paper's Appendix H. All outputs share the
            coefficients c_k(x), and output j is Σ_k V_jk basis_k(t) c_k(x). It has few enough
            weights to be a hidden layer.

    >>> head = FourierLayer(32, ["1d:4", "7d:3"])
    >>> head(torch.randn(5, 32), torch.tensor([0, 60, 3600, 7200, 86400])).shape
    torch.Size([5, 1])
    >>> hidden = FourierLayer(32, "1d:4", 64, shared=True)
    >>> hidden(torch.randn(2, 32), torch.tensor([0, 60])).shape
    torch.Size([2, 64])
    """

    # The basis of W terms, as `Basis.terms` and `Basis.sharpness` give it.
    turns: Tensor  # [periods, W]
    shift: Tensor  # [W]
    amplitude: Tensor  # [W]
    sharpness: Tensor  # [W]
    lengths: Tensor  # [periods], in microseconds.

    def __init__(
        self,
        in_features: int,
        periods: str | Sequence[str] | Basis,
        out_features: int = 1,
        *,
        harmonic_scale: float = 0.2,
        origin: str | None = None,
        shared: bool = False,
    ) -> None:
        super().__init__()
        basis = _as_basis(periods, harmonic_scale)
        # A user's `torch.save` of a whole network stores these three by name, so they keep theirs.
        self._origin = parse_origin(origin)
        self._is_regular = MONTH not in basis.periods and YEAR not in basis.periods
        self._bumps = bool(basis.sharpness().any())
        self._register_basis(basis)

        terms = len(basis)
        series = 1 if shared else out_features
        self.weight = nn.Parameter(torch.zeros(series, terms, in_features))
        self.bias = nn.Parameter(torch.zeros(series, terms))
        self.mix = nn.Parameter(torch.zeros(out_features, terms)) if shared else None  # V

        if in_features:
            bound = in_features**-0.5
            # A shared layer draws every term, since it is `mix` that starts the harmonics at zero.
            drawn = self.weight if shared else self.weight[:, 0]
            nn.init.uniform_(drawn, -bound, bound)
        if self.mix is not None:
            # Of each product V_jk c_k one factor must start away from zero, or neither would move.
            nn.init.ones_(self.bias[:, 1:])
            self.mix.data[0::2, 0] = 1
            self.mix.data[1::2, 0] = -1

    def _register_basis(self, basis: Basis) -> None:
        """As buffers, which move to a device with the layer but are not in its `state_dict`."""
        turns, shift, amplitude = basis.terms()
        arrays = {
            "turns": turns,
            "shift": shift,
            "amplitude": amplitude,
            "sharpness": basis.sharpness(),
        }
        for name, values in arrays.items():
            self.register_buffer(name, torch.tensor(values, dtype=torch.float32), persistent=False)
        self.register_buffer("lengths", torch.tensor(basis.periods), persistent=False)

    def forward(self, x: Tensor, time: Tensor | None = None, basis: Tensor | None = None) -> Tensor:
        """From `x` [B, in_features] to [B, out_features].

        `time` [B] is the wall clock's seconds since 1970, as int64 or float64. Layers that share
        their periods can be given the `basis` [B, W] instead, computed once.
        """
        if basis is None:
            if time is None:
                raise TypeError("FourierLayer needs each row's time")
            basis = self.basis(self.phase(time))
        terms = self.coefficients(x) * basis.unsqueeze(-2)
        if self.mix is None:
            return terms.sum(-1)
        return terms.squeeze(-2) @ self.mix.T

    def phase(self, time: Tensor) -> Tensor:
        """How far each time is through each period, from 0 to 1. Returns [B, periods]."""
        if not self._is_regular:
            raise TypeError("1mo and 1y have no fixed length; give the layer their basis")
        if not time.is_floating_point():
            microseconds = time.long() * SECOND
        elif time.dtype == torch.float64:
            microseconds = (time * SECOND).round().long()
        else:
            raise TypeError("give time as int64 or float64: today, float32 moves in 128 s steps")
        into_period = (microseconds.unsqueeze(-1) - self._origin) % self.lengths
        return into_period.double() / self.lengths

    def basis(self, phase: Tensor) -> Tensor:
        """The constant, then the cosine and the sine of each frequency. Returns [B, W]."""
        turns = (phase.unsqueeze(-1) * self.turns.double()).sum(-2) + self.shift
        terms = torch.sin(2 * math.pi * (turns % 1).to(self.weight.dtype))
        if self._bumps:
            terms = (self.sharpness * (terms - 1)).clamp(min=_LEAST_EXPONENT).exp()
        return terms * self.amplitude

    def coefficients(self, x: Tensor) -> Tensor:
        """The paper's b_0(x), b_1(x), a_1(x), ... Returns [B, K, W], or [B, 1, W] if shared."""
        flat = nn.functional.linear(x, self.weight.flatten(0, 1), self.bias.flatten())
        return flat.unflatten(-1, self.bias.shape)


def _as_basis(periods: str | Sequence[str] | Basis, harmonic_scale: float) -> Basis:
    if isinstance(periods, Basis):
        return periods
    texts = periods.split(",") if isinstance(periods, str) else periods
    return Basis.of(few_harmonics(parse_periods(texts)), harmonic_scale)
