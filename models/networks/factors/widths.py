"""How the step sizes and the first weights shrink as the hidden layers widen.

Adagrad moves every weight by about its rate. So a sum over n units moves by up to n times as much,
and at rates that suit a narrow network, a wide one learns noise. The powers were fitted on click
logs; `benchmarks.accuracy --only widths` measures the outcome.
"""

from dataclasses import dataclass


@dataclass(frozen=True)
class WidthScales:
    """Factors on the values in `Trunk` and `Head`. All are 1 for the default width."""

    layer_rates: tuple[float, ...]  # For each hidden layer.
    # Of the first layer's weights on e. Through them, a wide layer would shake the factors before
    # those have found any interaction.
    sums_rate: float = 1.0
    sums_spread: float = 1.0
    # Of a deep head's weights on h.
    head_rate: float = 1.0
    head_spread: float = 1.0

    @classmethod
    def of(cls, hidden: tuple[int, ...]) -> "WidthScales":
        first_rate = _shrinking(hidden[0], past=64, power=1 / 3)
        later_rates = [_shrinking(fan_in, past=64, power=1) for fan_in in hidden[:-1]]
        return cls(
            layer_rates=(first_rate, *later_rates),
            sums_rate=_shrinking(hidden[0], past=32, power=1 / 4),
            sums_spread=_shrinking(hidden[0], past=32, power=1),
            head_rate=_shrinking(hidden[-1], past=32, power=1 / 2),
            head_spread=_shrinking(hidden[-1], past=32, power=1 / 4),
        )

    @classmethod
    def ones(cls, hidden: tuple[int, ...]) -> "WidthScales":
        return cls(layer_rates=(1.0,) * len(hidden))


def _shrinking(width: int, past: int, power: float) -> float:
    return min(1.0, past / width) ** power
