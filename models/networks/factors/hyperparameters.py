"""What the network is configured by. `recipes/default/tuning.py` has the values.

Every weight learns by Adagrad: w -= rate × g / √(prior + the fading sum of g²).
"""

from dataclasses import dataclass

from fourier_beam.models.cycles.basis import Basis


@dataclass(frozen=True)
class Head:
    """One Fourier series. The rates after `rate` are multiples of it."""

    deep: bool  # If not, it reads only x, e and the biases.
    rate: float
    bias_rate: float  # Of the categories' biases.
    level_rate: float  # Of the weights that multiply no feature.
    input_rate: float  # Of the weights on x.
    factor_rate: float  # Of the weights on e and m.
    wave_rate: float  # A further factor, for the weights on the terms after the constant.
    prior: float
    waves: int  # How many frequencies have coefficients that depend on z.
    scale: float  # This and `decay` give each frequency its amplitude; see `Basis.of`.
    decay: float
    count_rate: float = 1.0  # Of the weights on the counts.
    trunk_share: float = 0.0  # The share of its gradient that trains the trunk.
    clip: float = 2.5  # The most that a residual counts for, in root mean squares.
    # None for a head without time. Its amplitudes only slow the learning of each term.
    basis: Basis | None = None


@dataclass(frozen=True)
class Trunk:
    """The parts that all heads share: the factors, the gates and the hidden layers."""

    rate: float  # Of the first half of each layer's units.
    fast_rate: float  # Of the second half.
    count_rate: float  # A factor on both, for the weights on the counts.
    count_scale: float  # A count is saved as a byte. Times this, it is an input.
    prior: float
    spread: float  # The size of the first layer's initial weights.
    head_spread: float  # The size of a deep head's initial weights on h.
    factor_rate: float
    factor_prior: float
    factor_decay: float  # Pulls the factors towards zero, in proportion to the residual.
    bias_prior: float
    gate_rate: float
    bias_gate_rate: float
    least_gate: float  # A gate at zero would never open again.
    forget: float  # The share of Adagrad's sums that fades with each step.
    step_examples: int  # A larger update is made in steps of so many examples.
