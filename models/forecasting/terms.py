"""The terms of the two regressions: of the departure from the usual, and of the error's size.

The main terms are crossed with daily harmonics, so they are the coefficients of a Fourier series.
"""

import numpy as np

from fourier_beam.models.cycles.calendar import days_at, phases
from fourier_beam.models.cycles.durations import DAY
from fourier_beam.models.cycles.zones import parse_origin
from fourier_beam.models.forecasting.history import (
    Constants,
    Rings,
    latest,
    like_day,
    sunday,
    usual,
    view_of,
    weekday,
    year_entry,
)
from fourier_beam.models.forecasting.layout import SCALES, Layout, Tuning
from fourier_beam.models.runtime.jit import helper, subroutine
from fourier_beam.models.settings import Problem

# The columns of a step's context. It starts with four daily waves, and ends with pairs of a wave of
# the month or the year, and the age in steps from which it is used.
HOLIDAY, EVE, AFTER, NEAR, TWIN, SAME_DATE, CALENDAR = range(4, 11)
_CALENDAR_HARMONICS = 4

# Where each group of terms starts.
_MAIN, _CROSSES, FLAGS = 10, 6, 6
_RECENT = _MAIN * (1 + _CROSSES)
_POOLED = _RECENT + 2 * SCALES - 2
PLAIN = _POOLED + SCALES  # Those before are all departures.
_YEAR = _POOLED + SCALES + 4
_HOLIDAYS = _YEAR + 5
_FEATURES = _HOLIDAYS + 14
WAVES = _FEATURES + 4 + FLAGS
SIZES = 12  # The terms of the error's size.


def contexts(settings: Problem, n: Layout, steps: np.ndarray) -> np.ndarray:
    """What the calendar says of each step."""
    origin = parse_origin(settings.origin)
    days, angle = days_at(settings.holidays, wall := steps * settings.width + origin), 2 * np.pi
    turn = angle * (steps % n.day) / n.day
    columns = [wave(k * turn) for k in (1, 2) for wave in (np.cos, np.sin)]
    columns += [*days[:4], days.twin * n.date, days.same_date * n.date]
    for length, given in (period for period in settings.periods if period.follows_calendar):
        turn = angle * phases(wall, origin, (length,))[:, 0]
        # Before a turn has been seen, it cannot be told from a trend.
        age = np.full(len(steps), max(length, 60 * DAY) // settings.width)
        for k in range(1, min(given or _CALENDAR_HARMONICS, 16) + 1):
            columns += [np.cos(k * turn), age, np.sin(k * turn), age]
    return np.column_stack(columns).astype(float)


def priors(n: Layout, tuning: Tuning, waves: int) -> tuple[np.ndarray, np.ndarray]:
    """By lead, the weights before any label; and by term, the days that it is shrunk by."""
    weights, days = np.zeros((len(n.leads), WAVES + waves)), np.full(WAVES + waves, 0.0)
    weights[:, 0], weights[:, 5], weights[:, 6] = 0.1, 0.3, 0.3
    weights[:, _RECENT + SCALES] = 0.6 * np.exp(-(n.leads - 1) / max(n.day / 6, 1))
    weights[:, _HOLIDAYS + 1], weights[:, _HOLIDAYS + 6] = 0.7, 0.5
    days[:_YEAR], days[_MAIN:_RECENT] = tuning.ridge_days, tuning.crossed_days
    days[_YEAR:WAVES], days[WAVES:] = tuning.rare_days, tuning.calendar_days
    days[_HOLIDAYS:_FEATURES] = tuning.holiday_days
    return weights, days


SIZE_PRIOR = np.array([0.3, 0.1, 0.1, 0.5, 0, 0, 0.3, 0, 0.5, 0.5, 0, 0])


@helper
def _slow(n: Layout, rings: Rings, origin: int, born: int, step: int, otherwise: float) -> float:
    at = latest(step, origin, n.season)
    slot = rings.slots[at % n.slots]
    return slot.slow if at >= born and slot.seen > 0 else otherwise


@helper
def _year_day(c: Constants, rings: Rings, origin: int, step: int) -> float:
    """The mean departure around a step of the last year."""
    n, total = c.layout, 0.0
    view, stride = view_of(n, rings, origin), max(n.date // 12, 1)
    for offset in range(-2, 3):
        total += year_entry(c, rings, view, step + offset * stride * (n.date > 1))
    return total / 5


@subroutine
def fill(
    c: Constants,
    rings: Rings,
    step: int,
    origin: int,
    context: np.ndarray,
    effect: float,
    flags: np.ndarray,
    x: np.ndarray,
    sizes: np.ndarray,
) -> float:
    """Write the terms to `x` and `sizes`, in the units of the labels. Returns what is usual.

    `effect` and `flags` are of the features. `finish_sizes` adds the sizes that need the forecast.
    """
    n, tuning = c.layout, c.tuning
    view = view_of(n, rings, origin)
    then, level, born = rings.origins[view.origin % n.origins], view.level, view.born
    base, own, like, spread, shape, _ = usual(n, tuning, rings.slots, rings.pool, view, step)
    at, size = latest(step, view.origin, n.season), abs(base)
    slot = rings.slots[at % n.slots]
    seen = slot.seen if at >= born else 0.0
    x[:] = 0
    if seen:
        x[0], x[5] = slot.fast - own, slot.shape * level - base if then.age > 2 * n.season else 0.0
        x[1] = slot.departure
    x[2], x[3] = own - base, like - own
    x[4] = _slow(n, rings, view.origin, born, step - 1, own) / 2 - own
    x[4] += _slow(n, rings, view.origin, born, step + 1, own) / 2
    if latest(step, view.origin, n.day) >= born:
        x[8] = rings.slots[latest(step, view.origin, n.day) % n.slots].departure
    if like_day(n, step, view.origin) >= born:
        x[9] = rings.slots[like_day(n, step, view.origin) % n.slots].daily

    pool, least = rings.pool[view.pool_origin % n.slots], tuning.ratio_prior
    for scale in range(SCALES):
        # A series that has fallen silent fades, as it will when its next label comes.
        gap, pool_gap = origin - view.origin, origin - view.pool_origin
        kept = (1 - c.rates[scale]) ** gap if gap else 1.0
        departure = then.departures[scale] * kept
        x[_RECENT + scale] = departure
        place = 6 if scale == 2 else 7 if scale == 4 else _RECENT + SCALES + scale
        place -= (scale == 3) + 2 * (scale == 5)
        x[place] = size * departure / (then.usuals[scale] * kept + least * level + 1e-30)
        kept = (1 - c.rates[scale]) ** pool_gap if pool_gap > 0 else 1.0
        x[_POOLED + scale] = size * pool.departures[scale] * kept
        x[_POOLED + scale] /= pool.usuals[scale] * kept + least
    together = rings.pool[latest(step, view.pool_origin, n.season) % n.slots]
    x[_POOLED + SCALES] = level * (together.fast - together.slow) * (together.seen > 0)
    x[_POOLED + SCALES + 1], x[_POOLED + SCALES + 2] = level * shape - base, then.spread
    x[_POOLED + SCALES + 3] = base - level

    # Small counts are mostly noise, and want more smoothing than large ones.
    noisy = then.noise / (then.noise + 0.3 * level + 1e-30) - 0.4
    rests = (weekday(n, step) > 4) - 2 / 7 if n.weekday else 0.0
    for cross in range(_CROSSES):
        factor = context[cross] if cross < 4 else rests if cross == 4 else 3 * noisy
        for term in range(_MAIN):
            x[_MAIN * (1 + cross) + term] = factor * x[term]

    holiday, twin, rest = context[HOLIDAY], int(context[TWIN]), 0.0
    if n.weekday and (len(flags) or holiday or context[EVE] or context[AFTER] or context[NEAR]):
        rest = usual(n, tuning, rings.slots, rings.pool, view, sunday(n, step))[0] - base
    if n.date and then.age > 340 * n.date:
        if twin and holiday:
            x[_HOLIDAYS + 6] = level * year_entry(c, rings, view, step - twin)
            if rests > 0 and weekday(n, step - twin) <= 4:  # Its commuters will stay at home.
                x[_HOLIDAYS + 6] = min(x[_HOLIDAYS + 6], 0.0)
            x[_HOLIDAYS + 7] = (base + rest) * (step - twin >= born)
        elif twin:
            x[_YEAR] = level * year_entry(c, rings, view, step - twin)
            x[_YEAR + 1] = level * _year_day(c, rings, origin, step - twin)
            x[_YEAR + 2] = size * then.year_ago
        dated = level * _year_day(c, rings, origin, step - int(context[SAME_DATE]))
        x[_YEAR + 3] = dated * (1 - holiday)
        x[_YEAR + 4] = level * year_entry(c, rings, view, step - int(context[SAME_DATE]))
        x[_YEAR + 4] *= max(context[EVE], context[AFTER], min(context[NEAR], 1))
    for kind in range(3):
        x[_HOLIDAYS + 2 * kind] = context[HOLIDAY + kind] * base
        x[_HOLIDAYS + 2 * kind + 1] = context[HOLIDAY + kind] * rest
    x[_HOLIDAYS + 8], x[_HOLIDAYS + 9] = context[NEAR] * base, context[NEAR] * rest
    for wave in range(2):
        x[_HOLIDAYS + 10 + wave] = holiday * base * context[wave]
        x[_HOLIDAYS + 12 + wave] = context[EVE] * base * context[wave]
        x[_FEATURES + 2 + wave] = effect * size * context[wave]
    x[_FEATURES], x[_FEATURES + 1] = effect * size, effect * size * rests
    for flag in range(len(flags)):
        x[_FEATURES + 4 + flag] = flags[flag] * rest * (1 - holiday)
    for wave in range(len(x) - WAVES):
        if then.age >= context[CALENDAR + 2 * wave + 1]:
            x[WAVES + wave] = size * context[CALENDAR + 2 * wave]

    sizes[0], sizes[1], sizes[2], sizes[3] = then.spread, then.recent, then.noise, spread
    sizes[4], sizes[5] = slot.spread if seen else spread, abs(x[8])
    sizes[6], sizes[7] = holiday * size, size * max(context[EVE], context[AFTER], context[NEAR])
    sizes[8] = (size + level) / (1 + then.labels / 4)
    sizes[9] = max(spread, then.spread) / (1 + seen) ** 2
    return base


@helper
def finish_sizes(sizes: np.ndarray, level: float, base: float, forecast: float) -> None:
    sizes[10] = abs(forecast - base)
    sizes[11] = sizes[0] * min(abs(forecast) / level, 10.0) ** 0.75 if level > 0 else 0.0
