"""The default model's one configuration, for all streams. A released value never changes."""

from fourier_beam.models.mixing.params import Priors
from fourier_beam.models.networks.factors.hyperparameters import Head, Trunk

# No one learning rate suits all streams, so there is a deep head, and a fast and a slow linear one.
HEADS = (
    Head(
        deep=True,
        rate=0.042,
        bias_rate=2.6,
        level_rate=6.0,
        input_rate=1.1,
        count_rate=0.55,
        factor_rate=0.34,
        wave_rate=2.2,
        trunk_share=1.0,
        prior=0.57,
        clip=3.1,
        waves=7,
        scale=0.33,
        decay=0.26,
    ),
    Head(
        deep=False,
        rate=0.26,
        bias_rate=1.2,
        level_rate=0.4,
        input_rate=1.25,
        factor_rate=0.55,
        wave_rate=1.3,
        trunk_share=0.15,
        prior=0.06,
        waves=15,
        scale=0.17,
        decay=0.15,
    ),
    Head(
        deep=False,
        rate=0.031,
        bias_rate=1.7,
        level_rate=1.0,
        input_rate=0.85,
        factor_rate=0.87,
        wave_rate=0.13,
        prior=0.1,
        waves=7,
        scale=2.2,
        decay=0.9,
    ),
)
FIRST_TIMELESS_HEAD = len(HEADS)  # Each of them has a twin without time, from this place on.
TRUNK = Trunk(
    rate=0.041,
    fast_rate=0.1,
    count_rate=0.51,
    count_scale=0.11,
    prior=0.4,
    spread=0.13,
    head_spread=0.85,
    factor_rate=0.081,
    factor_prior=0.0036,
    factor_decay=0.0063,
    bias_prior=0.34,
    gate_rate=0.062,
    bias_gate_rate=0.056,
    least_gate=0.093,
    forget=7.8e-5,
    step_examples=256,
)
PRIORS = Priors(
    alpha=0.29,
    level=0.63,
    relative_level=0.087,
    category_level=0.32,
    shrink=0.035,
    category_shrink=0.34,
)
# From version 3 on, a log with more token columns keeps no levels by category. They would take an
# eighth of the time and two fifths of the memory, and the counts' lifts say nearly the same.
MOST_COLUMNS_WITH_LEVELS = 12
LONG_PERIOD_SCALE = 0.5  # The amplitude of the week's frequencies, relative to the day's.
# With --learning-rate R, every rate above is multiplied by R over this.
NOMINAL_RATE = 0.3
