"""The default model's inputs, in torch: from looked-up scales and counts to what its network reads.

`RobustScaler.looked_up` and `CategoryTable.looked_up` give the arguments as NumPy arrays. Tests
hold the fused forms, in robust_scaler.py and counts_fused.py, equal to these functions.
"""

import torch
from torch import Tensor

from fourier_beam.models.features.counts import (
    CODES_PER_UNIT,
    LARGEST_CODE,
    CountRules,
    KeyClocks,
    TokenCounts,
)
from fourier_beam.models.features.moment_scaler import CLIP, NumberScales
from fourier_beam.models.features.robust_scaler import REACH


def scaled_numbers(scales: NumberScales, numeric: Tensor) -> Tensor:
    """[B, 1 + 2N] float32: a one, then each feature's clipped z-score and a flag if it is unusable.

    `numeric` [B, N] is as it came, with NaN where missing. A missing or wild value scores 0.
    """
    width = torch.where(scales.high > scales.low, scales.high - scales.low, scales.high.abs())
    knows_range = (scales.closed_cycles > 0) & (width > 0)
    reach = torch.where(knows_range, REACH * width, torch.inf)
    is_usable = (numeric >= scales.low - reach) & (numeric <= scales.high + reach)

    inverse_deviation = torch.where(scales.variance > 0, 1 / scales.variance.sqrt(), 0.0)
    score = ((numeric - scales.mean) * inverse_deviation).clamp(-CLIP, CLIP)
    score = torch.where(is_usable, score, 0.0).float()
    pairs = torch.stack([score, (~is_usable).float()], dim=2)  # [B, N, 2]
    return torch.cat([score.new_ones(numeric.shape[0], 1), pairs.flatten(1)], dim=1)


def count_inputs(
    rules: CountRules,
    counts: TokenCounts,
    examples: Tensor,
    columns: Tensor,
    keys: KeyClocks,
    ticks: Tensor,
    means: Tensor,
) -> Tensor:
    """[B, C * INPUTS] float32: each column's newness, S volumes, S lifts and number of tokens.

    `examples` [T] and `columns` [T] say where each token is. `ticks` [B] has each example's
    micro-batch, and `means` [B, C * INPUTS] its key's means of the codes.
    """
    # An example that is later than its key's newest micro-batch opens the next one.
    clock = keys.clock + (ticks > keys.newest_tick).long()
    ticks_since_first = torch.maximum(ticks, keys.newest_tick) - keys.first_tick
    by_token = _token_inputs(rules, counts, clock[examples], ticks_since_first[examples])

    # A column's inputs are the mean of its tokens', and zero if it has none.
    cell_count = ticks.shape[0] * rules.columns
    cells = examples * rules.columns + columns  # [T]
    sums = by_token.new_zeros(cell_count, by_token.shape[1]).index_add(0, cells, by_token)
    ones = torch.ones_like(by_token[:, :1])
    lengths = by_token.new_zeros(cell_count, 1).index_add(0, cells, ones).clamp(min=1)
    sums = torch.cat([sums, lengths * doublings(lengths)], dim=1)  # [B * C, INPUTS]

    codes = (sums * (CODES_PER_UNIT / lengths)).round().clamp(-LARGEST_CODE, LARGEST_CODE)
    return codes.float().reshape(means.shape) - means


def _token_inputs(rules: CountRules, counts: TokenCounts, clock: Tensor, tick: Tensor) -> Tensor:
    """[T, 1 + 2S] float64: newness, volumes and lifts, at each token's `clock` and `tick` [T]."""
    age = torch.where(counts.first_seen > 0, clock - counts.first_seen, 0)
    key_age = clock.double().clamp(max=rules.old_age)
    category_age = (age + 1).double().clamp(max=rules.old_age)
    newness = doublings(key_age) - doublings(category_age)

    # The events of the present micro-batch do not count until it is over.
    idle = clock - counts.last_seen
    volume = counts.volume.double() + torch.where(idle > 0, counts.pending, 0.0)[:, None]
    volumes = doublings(1 + volume * _fading(rules, idle)) / 2

    # Labels are learned at the end of their micro-batch, so they are fresh in the next one.
    fading = _fading(rules, tick - counts.last_labelled - 1)
    observed = counts.observed * fading
    expected = counts.expected * fading
    if rules.lift_is_ratio:
        lifts = doublings(observed + rules.evidence) - doublings(expected + rules.evidence)
    else:
        lifts = observed / (expected + rules.evidence)
    return torch.cat([newness[:, None], volumes, 2 * lifts], dim=1)


def _fading(rules: CountRules, age: Tensor) -> Tensor:
    """[T, S] The share of a sum that is left after `age` [T] micro-batches."""
    age = age.double().clamp(min=0)
    return torch.exp(-age[:, None] / age.new_tensor(rules.time_scales))


def doublings(value: Tensor) -> Tensor:
    """log2 of a positive value in float32, exact at powers of two and linear between them."""
    value = value.float().double()
    exponent = value.log2().floor()
    return exponent + value / 2**exponent - 1
