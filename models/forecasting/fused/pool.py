"""Writing the history of all the series of a key together, as Pool of ../history.py does."""

import numpy as np

from fourier_beam.models.forecasting import tuning
from fourier_beam.models.forecasting.fused.absorb import LONGEST_GAP, Absorbed
from fourier_beam.models.forecasting.fused.arrays import FIRST, LAST, Constants, History, Record
from fourier_beam.models.forecasting.fused.view import at_tick, level_of
from fourier_beam.models.forecasting.ticks import SCALES
from fourier_beam.models.runtime.jit import helper, subroutine

_ROUNDING = 1e-3  # With less than this share of a label's weight left, a tick has no labels.


@helper
def has_tick(history: History, tick: int) -> bool:
    """Whether the pool's ring has a tick and all that its means are derived from."""
    return tick > history.pool_span[LAST] - history.lengths.kept_summaries


@helper
def add_label(
    entry: Record, summary: Record, absorbed: Absorbed, trust: float, season: int
) -> None:
    """Count a series' label in its tick's sums, or with a negative `trust` take it out again.

    `summary` is the series' just after the label.
    """
    level = level_of(summary)
    if level > 0:
        # A young series does not know its level yet, and a noisy one says little.
        maturity = min(summary.age / season, 1.0) ** 2
        weight = maturity * trust / (tuning.POOL_NOISE_FLOOR + (summary.spread / level) ** 2)
        entry.weight += weight
        entry.total += weight * (absorbed.usual + absorbed.departure) / level
        entry.departure += weight * absorbed.departure / level
        entry.usual += weight * abs(absorbed.usual) / level
        if entry.weight < _ROUNDING * -weight:
            _empty(entry)


@helper
def _empty(entry: Record) -> None:
    entry.weight = 0
    entry.total = 0
    entry.departure = 0
    entry.usual = 0


@subroutine
def update_means(
    constants: Constants, pool: np.ndarray, span: np.ndarray, first: int, last: int
) -> None:
    """Derive the fading means of the ticks `first` to `last`, and extend the ring to the last."""
    season = constants.lengths.season
    if last - span[LAST] > LONGEST_GAP:
        span[FIRST] = last
        span[LAST] = last - 1
    for tick in range(max(min(first, span[LAST] + 1), span[FIRST]), last + 1):
        entry = at_tick(pool, tick)
        if tick > span[LAST]:
            span[LAST] = tick
            _empty(entry)
        _update_phase(entry, at_tick(pool, tick - season), tick - season >= span[FIRST])
        _update_recent(entry, at_tick(pool, tick - 1), constants.scale_rates)


@helper
def _update_phase(entry: Record, season_ago: Record, knows_season_ago: bool) -> None:
    trust = min(entry.weight, 1.0)
    seen_before = season_ago.seen if knows_season_ago else 0.0
    entry.seen = min(seen_before + trust, 1 / tuning.POOL_RATE)
    entry.slow = season_ago.slow
    entry.fast = season_ago.fast
    if trust:
        mean = entry.total / entry.weight
        rate = trust / entry.seen
        entry.slow += rate * (mean - entry.slow)
        entry.fast += max(rate, trust * tuning.FAST_RATE) * (mean - entry.fast)


@helper
def _update_recent(entry: Record, previous: Record, rates: np.ndarray) -> None:
    # It turns a sum into a mean, and shrinks that if the weights add up to less than one.
    share = min(entry.weight, 1.0) / entry.weight if entry.weight else 0.0
    for scale in range(SCALES):
        rate = rates[scale]
        entry.departures[scale] = (1 - rate) * previous.departures[scale]
        entry.departures[scale] += rate * share * entry.departure
        entry.usuals[scale] = (1 - rate) * previous.usuals[scale] + rate * share * entry.usual
