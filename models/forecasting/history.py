"""What is kept of each series, and of a key's series together, in rings by step.

An entry is computed from its own label and from earlier entries alone. So a label that comes late,
or a second one for a step, is put in its place and the entries from there on are computed again.
"""

from typing import Any, NamedTuple

import numpy as np

from fourier_beam.models.forecasting.layout import SCALES, Layout, Tuning
from fourier_beam.models.runtime.jit import helper, subroutine


def _record(names: str, by_scale: str = "") -> np.dtype:
    fields: list[Any] = [(name, "f4") for name in names.split()]
    return np.dtype(fields + [(name, "f4", (SCALES,)) for name in by_scale.split()])


# A step's `label` is the mean of `count` labels, and `clean` is that less the features' effect.
# `trust` is below one around a holiday. The rest is for its phase of the season, as of that step:
# two fading means, a third that is relative to the level, and the labels `seen` in them.
SLOT = _record("label count clean trust slow fast shape seen departure daily spread")
# The level is size / pooled. `spread` is the mean absolute departure from the usual, `recent` the
# same of late, and `noise` that of its change in a step. A `run` is of labels that look wrong,
# and `off` the recent share of those that are several times above or below the usual.
ORIGIN = _record(
    "age labels size pooled spread recent noise year_ago lowest repeats run evidence off",
    "departures usuals",
)
# A step's sums over the series, each in units of its level, and what follows from them.
POOL = _record("weight total departure usual slow fast seen", "departures usuals")
FIRST, LAST = range(2)  # The steps that a ring has come from and to.
NEVER = -(2**62)

LARGEST = 1e30  # Sums of larger labels would not fit.
YEAR_UNIT = 20.0  # An entry of the year is asinh(departure / level × this) × this, in a byte.
_WILD_SPREADS, _WILD_LEVELS, _COLLAPSE = 30.0, 10.0, 1e-3
_STUCK_EVIDENCE, _STUCK_SEASONS = 40.0, 4
_OFF_FACTOR, _MOST_OFF = 4.0, 0.9  # That share is reached after a little over two seasons.
_POOL_PRIOR = 0.3  # The labels that the pool's mean over like days counts for.
_LONGEST_GAP = 100_000


class Rings(NamedTuple):
    """Of one series, and the pool of its key."""

    slots: np.ndarray
    origins: np.ndarray
    year: np.ndarray
    span: np.ndarray
    pool: np.ndarray
    pool_span: np.ndarray


class Constants(NamedTuple):
    layout: Layout
    tuning: Tuning
    rates: np.ndarray
    leads: np.ndarray
    year_values: np.ndarray  # What each byte of the year stands for.


class View(NamedTuple):
    """A series as of an origin."""

    origin: int  # No later than its newest label.
    born: int
    level: float
    pool_origin: int


@helper
def view_of(n: Layout, rings: Rings, origin: int) -> View:
    own = min(origin, rings.span[LAST])
    then = rings.origins[own % n.origins]
    level = then.size / then.pooled if then.pooled > 0 else then.size
    newest = rings.pool_span[LAST]
    pool_origin = max(min(origin, newest), newest - n.origins + 1)
    return View(own, own - int(then.age) + 1, np.float64(level), pool_origin)


@helper
def latest(step: int, origin: int, length: int) -> int:
    """The newest step up to the origin that is a multiple of `length` from this one."""
    return step + (origin - step) // length * length


@helper
def weekday(n: Layout, step: int) -> int:
    return (step + n.shift) // n.weekday % 7 if n.weekday else 0


@helper
def sunday(n: Layout, step: int) -> int:
    return step + (6 - weekday(n, step)) * n.weekday


@helper
def like_day(n: Layout, step: int, origin: int) -> int:
    """The newest step up to the origin at this time of a day of this kind: working, or weekend."""
    found, rests = latest(step, origin, n.day), weekday(n, step) > 4
    while n.days > 1 and (weekday(n, found) > 4) != rests:
        found -= n.day
    return found


@subroutine
def usual(
    n: Layout, tuning: Tuning, slots: np.ndarray, pool: np.ndarray, view: View, step: int
) -> tuple[float, float, float, float, float, float]:
    """What is usual at a step: its own slow mean, shrunk towards what like days and series say.

    Also that mean, the mean and the spread over like days, the pool's shape, and from 0 to 1
    whether any like day is known.
    """
    total, pooled, spread, seen, shapes, shapes_seen = 0.0, 0.0, 0.0, 0.0, 1e-9, 1e-9
    own, own_seen, shape, shape_seen, today = 0.0, 0.0, 0.0, 0.0, weekday(n, step)
    unsure = 0.0  # Of `seen`, the part at which the pool knows little.
    at, pool_at = latest(step, view.origin, n.season), latest(step, view.pool_origin, n.season)
    for day in range(n.days):
        slot, together = slots[at % n.slots], pool[pool_at % n.slots]
        alike = (
            1.0 if ((today + day) % 7 > 4) == (today > 4) or not n.weekday else tuning.other_days
        )
        count = slot.seen if at >= view.born else 0.0
        if not day:
            own, own_seen, shape, shape_seen = slot.slow, count, together.slow, together.seen
        total, spread = total + alike * count * slot.slow, spread + alike * count * slot.spread
        sure = together.seen / (together.seen + _POOL_PRIOR)
        pooled, seen = pooled + alike * count * sure * together.slow, seen + alike * count
        unsure += alike * count * (1 - sure)
        shapes += alike * together.seen * together.slow
        shapes_seen += alike * together.seen
        at += n.day - n.season * (at + n.day > view.origin)
        pool_at += n.day - n.season * (pool_at + n.day > view.pool_origin)
    shape = (shape * shape_seen + _POOL_PRIOR * shapes / shapes_seen) / (shape_seen + _POOL_PRIOR)
    pooled += unsure * shapes / shapes_seen
    like = view.level * shape + (total - view.level * pooled) / (seen + 0.02)
    found = (own * own_seen + like * tuning.borrowed) / (own_seen + tuning.borrowed)
    known = min(max(seen, shapes_seen), 1.0) ** 3
    if not seen:
        return found, found, found, 0.0, shape, known
    return found, own if own_seen else found, total / seen, spread / seen, shape, known


@helper
def year_entry(c: Constants, rings: Rings, view: View, step: int) -> float:
    """A past departure, in units of the level then. 0 where it is not known."""
    n = c.layout
    if step < view.born or step + n.year_step > view.origin:
        return 0.0
    return c.year_values[rings.year[step // n.year_step % n.year]]


@subroutine
def reach(c: Constants, rings: Rings, step: int) -> None:
    """Extend a series' rings to a step, with no labels."""
    n, span = c.layout, rings.span
    if step - span[LAST] > _LONGEST_GAP:
        span[FIRST], span[LAST] = step, step - 1
        before = rings.origins[span[LAST] % n.origins]
        before.age, before.labels = 0, 0
    while span[LAST] < step:
        span[LAST] += 1
        slot = rings.slots[span[LAST] % n.slots]
        slot.label, slot.count, slot.clean, slot.trust = 0, 0, 0, 0
        if not span[LAST] % n.year_step:
            rings.year[span[LAST] // n.year_step % n.year] = 0
        _carry(c, rings, span[LAST])


@subroutine
def _carry(c: Constants, rings: Rings, step: int) -> None:
    """A step's entries as they are with no label."""
    n = c.layout
    rings.origins[step % n.origins] = rings.origins[(step - 1) % n.origins]
    now, slot = rings.origins[step % n.origins], rings.slots[step % n.slots]
    before, is_known = rings.slots[(step - n.season) % n.slots], now.age >= n.season
    slot.slow, slot.fast, slot.shape = before.slow, before.fast, before.shape
    slot.seen, slot.spread, slot.departure = before.seen * is_known, before.spread, 0
    yesterday = like_day(n, step, step - 1)
    slot.daily = rings.slots[yesterday % n.slots].daily if step - yesterday <= now.age else 0
    now.age = min(now.age + (now.labels > 0), 2**23)
    for scale in range(SCALES):
        now.departures[scale] *= 1 - c.rates[scale]
        now.usuals[scale] *= 1 - c.rates[scale]


@subroutine
def _is_sound(c: Constants, rings: Rings, step: int, level: float, departure: float) -> bool:
    """False for a label that is stuck or wild. If those last, the series starts afresh."""
    n = c.layout
    now, slot = rings.origins[step % n.origins], rings.slots[step % n.slots]
    before, size = rings.slots[(step - 1) % n.slots], abs(departure)
    repeats = slot.label == before.label and before.count > 0
    is_wild = now.labels > 3 and level > 0 and size > _WILD_SPREADS * now.spread
    is_wild = is_wild and size > _WILD_LEVELS * level
    has_collapsed = slot.label != 0 and abs(slot.label) < _COLLAPSE * level
    goes_on = repeats or is_wild or has_collapsed
    now.run = now.run + 1 if goes_on else 0
    evidence = min(size / now.spread, 5.0) ** 2 if now.spread > 0 else 0.0
    now.evidence = now.evidence + evidence if repeats else evidence
    is_stuck = repeats and now.evidence > _STUCK_EVIDENCE and now.repeats < 0.8
    patience = _STUCK_SEASONS * max(n.season, 7) if repeats else max(n.day, 3)
    if now.run > patience and (is_stuck or is_wild or has_collapsed):
        now.labels = 0
    elif is_stuck or is_wild:
        return False
    expected = slot.clean - departure
    if now.lowest >= 0 and level > 0 and expected > 0.8 * level and slot.clean > 0:
        is_off = not 1 / _OFF_FACTOR < slot.clean / expected < _OFF_FACTOR
        now.off += (is_off - now.off) / (0.5 * max(n.season, 14))
        now.labels *= now.off < _MOST_OFF
    now.repeats += (repeats - now.repeats) / min(now.labels + 1, 4 * max(n.season, 7))
    return True


@subroutine
def absorb(c: Constants, rings: Rings, step: int, twin: int) -> tuple[bool, float, float]:
    """Compute a step's entries from its label. `twin` is the steps back to its like a year ago.

    Returns whether the label is sound, and what was usual and the departure from that.
    """
    n, tuning = c.layout, c.tuning
    view = view_of(n, rings, step - 1)
    _carry(c, rings, step)
    now, slot = rings.origins[step % n.origins], rings.slots[step % n.slots]
    if not slot.count:
        return False, 0.0, 0.0
    expected, _, _, _, shape, known = usual(n, tuning, rings.slots, rings.pool, view, step)
    value = np.float64(slot.clean)
    if now.labels and not _is_sound(c, rings, step, view.level, value - expected):
        return False, 0.0, 0.0
    if not now.labels:
        now.age, now.spread, now.recent, now.noise, now.year_ago = 1, 0, 0, 0, 0
        now.size, now.pooled, now.lowest, now.run, now.evidence, now.repeats = 0, 0, 0, 0, 0, 0
        slot.seen, slot.daily, now.off, expected = 0, 0, 0, value
        for scale in range(SCALES):
            now.departures[scale], now.usuals[scale] = 0, 0
    # A first day that is a holiday is better than none.
    is_first = not now.labels or (now.labels < min(n.date, 24) and not slot.trust)
    departure, trust = value - expected, 1.0 if is_first else slot.trust
    now.lowest = min(now.lowest, slot.label)
    if view.level > 0 and now.labels > n.season and n.date:
        like = sunday(n, step) if not slot.trust else step
        ratio = (value - usual(n, tuning, rings.slots, rings.pool, view, like)[0]) / view.level
        code = min(max(round(np.arcsinh(ratio * YEAR_UNIT) * YEAR_UNIT), -127), 127)
        place, part = step // n.year_step % n.year, step % n.year_step
        rings.year[place] = round((code + part * int(rings.year[place])) / (part + 1))
    if not trust:
        return True, expected, departure

    # Until the spread is known, and where most labels are as usual, nothing is an outlier.
    spread = now.spread if now.labels > n.season and now.repeats < 0.5 else np.inf
    spread = max(spread, slot.spread, 1e-30)
    calm = expected + min(max(departure, -tuning.clip * spread), tuning.clip * spread)
    departure = min(max(departure, -tuning.recent_clip * spread), tuning.recent_clip * spread)
    now.labels = min(now.labels + trust, 2**23)
    day = max(n.day, 4) if n.date != 1 else 2
    rate = max(trust / now.labels, trust / (tuning.level_memory * day))
    now.size += rate * (abs(calm) - now.size)
    now.pooled += rate * (abs(shape) - now.pooled)
    rate = max(trust / now.labels, trust / (tuning.spread_memory * day))
    if now.labels < 2 * n.season:  # The first days' departures are from a guess, and are large.
        rate = min(2 * rate, 1.0)
    now.spread += rate * (abs(departure) - now.spread)
    now.noise += rate * (abs(departure - rings.slots[(step - 1) % n.slots].departure) - now.noise)
    rate = max(trust / now.labels, trust / (tuning.recent_memory * day))
    now.recent += rate * (abs(departure) - now.recent)
    size, departure = abs(departure), departure * known  # A first Saturday tells nothing of Monday.
    if twin:
        now.year_ago += c.rates[4] * (year_entry(c, rings, view, step - twin) - now.year_ago)
    for scale in range(SCALES):
        now.departures[scale] += c.rates[scale] * trust * departure
        now.usuals[scale] += c.rates[scale] * trust * abs(expected)

    slot.seen = min(slot.seen + trust, 1 / tuning.shape)
    slot.departure, first = trust * departure, trust / slot.seen
    level = now.size / now.pooled if now.pooled > 0 else now.size
    slot.slow += max(first, trust * tuning.slow) * (calm - slot.slow)
    slot.fast += max(first, trust * tuning.fast) * (calm - slot.fast)
    slot.spread += max(first, trust * tuning.slow) * (size - slot.spread)
    slot.shape += first * ((calm / level if level > 0 else 0.0) - slot.shape)
    slot.daily += trust * tuning.daily * (departure - slot.daily)
    return True, expected * known + calm * (1 - known), departure


@subroutine
def pool_to(c: Constants, pool: np.ndarray, span: np.ndarray, first: int, last: int) -> None:
    """Compute the pool's entries for these steps, extending its ring as needed."""
    n, tuning = c.layout, c.tuning
    if last - span[LAST] > _LONGEST_GAP:
        span[FIRST], span[LAST] = last, last - 1
    for step in range(max(min(first, span[LAST] + 1), span[FIRST]), last + 1):
        now, before = pool[step % n.slots], pool[(step - 1) % n.slots]
        if step > span[LAST]:
            now.weight, now.total, now.departure, now.usual, span[LAST] = 0, 0, 0, 0, step
        earlier, trust = pool[(step - n.season) % n.slots], min(now.weight, 1.0)
        now.slow, now.fast = earlier.slow, earlier.fast
        now.seen = min(earlier.seen * (step - n.season >= span[FIRST]) + trust, 1 / tuning.pooled)
        share = trust / now.weight if trust else 0.0
        if trust:
            mean, rate = now.total / now.weight, trust / now.seen
            now.slow += rate * (mean - now.slow)
            now.fast += max(rate, trust * tuning.fast) * (mean - now.fast)
        for scale in range(SCALES):
            rate = c.rates[scale]
            now.departures[scale] = (1 - rate) * before.departures[scale]
            now.departures[scale] += rate * share * now.departure
            now.usuals[scale] = (1 - rate) * before.usuals[scale] + rate * share * now.usual
