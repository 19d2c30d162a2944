"""The forecaster's steps in one compiled loop.

Weights are solved about once a day, and a few versions are kept. A forecast takes the newest that
is no later than its origin, so no later label reaches it, through the history or the weights.
"""

from typing import NamedTuple

import numpy as np

from fourier_beam.models.features.batch import Steps
from fourier_beam.models.features.hashing import mix
from fourier_beam.models.forecasting import effects, errors, history, ridge, terms
from fourier_beam.models.forecasting.effects import Effects, Inputs
from fourier_beam.models.forecasting.history import FIRST, LAST, Constants, Rings
from fourier_beam.models.runtime.jit import compiled, helper, subroutine, uncounted

# The sums that are kept by lead and by series.
LABELS, SIZE, SQUARED, ABSOLUTE, NAIVE_SQUARED, NAIVE_ABSOLUTE, PINBALL, COVERED, WIDTH = range(9)
SCORES = 9
# A key's counts: the step of its last solve, the days in its sums, its labels and the negative
# ones, its series' mean log size, and the step of the last sample of the features.
SOLVED, DAYS, SEEN, NEGATIVE, LOG_SIZE, SAMPLED, SERIES, COUNTS = range(8)
# In a large panel, so many series of each step train the weights and are scored by lead.
TRAINED = 128
TRACED = 8  # The first series of a key, whose recent forecasts are kept for the report.
_STALE = 0.015  # The share of new days in the sums at which they are solved again.


class Arrays(NamedTuple):
    """By series, and from `pool` on by slot."""

    slots: np.ndarray
    origins: np.ndarray
    year: np.ndarray
    span: np.ndarray
    usual_features: np.ndarray
    series_scores: np.ndarray
    rank: np.ndarray  # Among its key's series, from 1.
    pool: np.ndarray
    pool_span: np.ndarray
    counts: np.ndarray
    sums: np.ndarray  # By lead.
    size_sums: np.ndarray
    histograms: np.ndarray
    lead_scores: np.ndarray
    trace: np.ndarray  # By rank and step: the step, the label, the forecast and its band.
    scales: np.ndarray
    samples: np.ndarray
    tokens: np.ndarray
    effect_sums: np.ndarray
    effect_means: np.ndarray
    # By version. The first has the priors, and never changes.
    tags: np.ndarray
    mean_weights: np.ndarray
    size_weights: np.ndarray
    shares: np.ndarray
    effect_weights: np.ndarray
    is_shift: np.ndarray


class Fixed(NamedTuple):
    levels: np.ndarray
    shrink_days: np.ndarray
    effect_penalties: np.ndarray
    error_prior: np.ndarray


class Rows(NamedTuple):
    """By event."""

    series: np.ndarray
    series_hash: np.ndarray
    step: np.ndarray
    context: np.ndarray  # Its row of the contexts.
    label: np.ndarray


class Work(NamedTuple):
    x: np.ndarray
    sizes: np.ndarray
    features: np.ndarray
    flags: np.ndarray
    values: np.ndarray  # A forecast: the mean, the quantiles and the surprise.


@helper
def _rings(a: Arrays, slot: int, series: int) -> Rings:
    return Rings(
        a.slots[series],
        a.origins[series],
        a.year[series],
        a.span[series],
        a.pool[slot],
        a.pool_span[slot],
    )


@helper
def _effects(a: Arrays, slot: int) -> Effects:
    return Effects(
        a.scales[slot], a.samples[slot], a.tokens[slot], a.effect_sums[slot], a.effect_means[slot]
    )


@helper
def _version(tags: np.ndarray, origin: int) -> int:
    found = 0
    for version in range(1, len(tags)):
        if tags[found] < tags[version] <= origin:
            found = version
    return found


@helper
def _is_known(c: Constants, rings: Rings, origin: int) -> bool:
    n, last = c.layout, rings.span[LAST]
    if origin < rings.span[FIRST] or origin <= last - n.origins or last == history.NEVER:
        return False
    return rings.origins[min(origin, last) % n.origins].labels > 0


@helper
def _is_scored(c: Constants, rings: Rings, origin: int) -> bool:
    """Before a series has had a whole season, there is no baseline to compare with."""
    return origin - rings.span[FIRST] + 1 >= c.layout.season


@helper
def _last_season(c: Constants, rings: Rings, step: int, origin: int) -> float:
    """The newest label at this phase. Where that is missing, what is usual there."""
    n = c.layout
    view = history.view_of(n, rings, origin)
    at = history.latest(step, view.origin, n.season)
    slot = rings.slots[at % n.slots]
    if at >= rings.span[FIRST] and slot.count:
        return slot.label
    return history.usual(n, c.tuning, rings.slots, rings.pool, view, step)[0]


@subroutine
def _read_features(
    c: Constants,
    own: Effects,
    given: Inputs,
    event: int,
    step: int,
    context: np.ndarray,
    work: Work,
) -> None:
    rests = history.weekday(c.layout, step) > 4
    effects.fill(c.tuning, own, given, event, context, rests, work.features)
    for flag in range(len(work.flags)):
        value = work.features[len(work.features) - len(own.tokens) + flag]
        work.flags[flag] = 0.0 if np.isnan(value) else value


@subroutine
def _forecast(
    c: Constants,
    a: Arrays,
    levels: np.ndarray,
    work: Work,
    slot: int,
    series: int,
    step: int,
    origin: int,
    context: np.ndarray,
    label: float,
) -> tuple[float, float, float, float]:
    """Into `work.values`. Returns what is usual, the features' factor and shift, and the size."""
    rings, version = _rings(a, slot, series), _version(a.tags[slot], origin)
    view = history.view_of(c.layout, rings, origin)
    then, x, values = rings.origins[view.origin % c.layout.origins], work.x, work.values
    effect = effects.effect_of(a.effect_weights[slot, version], work.features)
    factor, shift = np.exp(effect), 0.0
    if a.is_shift[slot, version]:
        factor, shift, effect = 1.0, 4 * effect * then.spread, 0.0
    base = terms.fill(c, rings, step, origin, context, effect, work.flags, x, work.sizes)
    lowest = 0.0 if then.lowest >= 0 else -np.inf
    most = 3 * (abs(base) + view.level) + 10 * then.spread

    far, size = 0, 0.0
    while c.leads[far] < step - origin:
        far += 1
    share = 1.0
    if c.leads[far] > step - origin:
        share = np.log((step - origin) / c.leads[far - 1]) / np.log(c.leads[far] / c.leads[far - 1])
    values[:] = 0
    for lead in range(far - (share < 1), far + 1):
        part = share if lead == far else 1 - share
        mean = base + min(max(ridge.dot(a.mean_weights[slot, version, lead], x), -most), most)
        terms.finish_sizes(work.sizes, view.level, base, mean)
        size = ridge.dot(a.size_weights[slot, version, lead], work.sizes)
        size = min(size, abs(mean) + view.level + 3 * then.spread)
        size = max(size, 0.03 * then.noise, 0.1 * work.sizes[3], 1e-6 * view.level, 1e-30)
        mean, size = max(factor * mean + shift, lowest), size * np.sqrt(factor)
        shares = a.shares[slot, version, lead, errors.kind_of(mean, size)]
        values[0] += part * mean
        for k in range(len(levels)):
            values[1 + k] += part * max(mean + size * errors.quantile(shares, levels[k]), lowest)
        surprise = -1.0 if np.isnan(label) else errors.tail(shares, (label - mean) / size)
        values[-1] += part * surprise
    return base, factor, shift, size


@helper
def _score(
    sums: np.ndarray, levels: np.ndarray, values: np.ndarray, naive: float, y: float
) -> None:
    sums[LABELS] += 1
    sums[SIZE] += abs(y)
    sums[SQUARED] += (y - values[0]) ** 2
    sums[ABSOLUTE] += abs(y - values[0])
    sums[NAIVE_SQUARED] += (y - naive) ** 2
    sums[NAIVE_ABSOLUTE] += abs(y - naive)
    for k in range(len(levels)):
        sums[PINBALL] += ((values[1 + k] > y) - levels[k]) * (values[1 + k] - y) / len(levels)
    sums[COVERED] += values[1] <= y <= values[len(levels)]
    sums[WIDTH] += values[len(levels)] - values[1]


@compiled
def _solve(c: Constants, a: Arrays, fixed: Fixed, slot: int, step: int) -> None:
    """A new version, from the labels before this step."""
    n, tuning, counts = c.layout, c.tuning, a.counts[slot]
    day = max(n.day, 4) if n.date != 1 else 1
    passed = min((step - counts[SOLVED]) / day, 30.0)
    counts[SOLVED], counts[DAYS] = step, counts[DAYS] + passed
    version = 1 + np.argmin(a.tags[slot, 1:])
    a.tags[slot, version] = step
    for lead in range(len(c.leads)):
        sums, size_sums = a.sums[slot, lead], a.size_sums[slot, lead]
        penalty = np.empty(len(sums))
        for i in range(len(sums)):
            penalty[i] = tuning.ridge + sums[i, i] * fixed.shrink_days[i] / counts[DAYS]
        ridge.solve(
            sums, penalty, a.mean_weights[slot, 0, lead], a.mean_weights[slot, version, lead]
        )
        for i in range(len(size_sums)):
            penalty[i] = 10 + size_sums[i, i] * 0.1 / counts[DAYS]
        weights = a.size_weights[slot]
        ridge.solve(size_sums, penalty, weights[0, lead], weights[version, lead])
        for kind in range(errors.KINDS):
            counted = a.histograms[slot, lead, kind]
            errors.cumulate(counted, fixed.error_prior, a.shares[slot, version, lead, kind])
    if len(fixed.effect_penalties):
        found = a.effect_weights[slot, version]
        ridge.solve(
            a.effect_sums[slot], fixed.effect_penalties, a.effect_weights[slot, 0, 0], found[0]
        )
        for i in range(found.shape[1]):
            found[1, i] = a.effect_means[slot, 0, i]
    a.is_shift[slot, version] = counts[NEGATIVE] > 0.02 * counts[SEEN]
    counts[DAYS] *= np.exp(-passed / tuning.weights_memory)
    _fade(a.sums[slot].ravel(), passed / tuning.weights_memory)
    _fade(a.size_sums[slot].ravel(), passed / tuning.weights_memory)
    _fade(a.effect_sums[slot].ravel(), passed / tuning.effect_memory)
    # A histogram keeps enough errors to know its tails, however few series there are.
    for counted in a.histograms[slot].reshape(-1, errors.BINS):
        _fade(counted, passed / tuning.errors_memory * (counted.sum() > 300))


@subroutine
def _fade(sums: np.ndarray, by: float) -> None:
    kept = np.exp(-by)
    for i in range(len(sums)):
        sums[i] *= kept


@subroutine
def _train(
    c: Constants,
    a: Arrays,
    work: Work,
    slot: int,
    lead: int,
    made: tuple[float, ...],
    y: float,
    weight: float,
    age: float,
) -> None:
    """From the forecast that is in `work`. `age` is the series' at its origin."""
    # What a young series has yet to learn would be taken for a rule.
    grown = min(age / (c.tuning.young_seasons * c.layout.season), 1.0) ** 2
    weight *= grown**2
    base, factor, shift, size = made
    x, sizes, mean, largest = work.x, work.sizes, work.values[0], 0.0
    a.histograms[
        slot, lead, errors.kind_of(mean, size), int(errors.place_of((y - mean) / size))
    ] += 1
    unit = max(sizes[0], 1e-5 * abs(base), 1e-30)
    for i in range(len(x)):
        x[i] *= factor / unit
        largest = max(largest, abs(x[i]) * (i < terms.PLAIN))
    error = abs(y - mean) / unit
    weight *= min(c.tuning.huber / max(error, 1e-9), 1.0) * min(30 / max(largest, 1e-9), 1.0) ** 2
    ridge.add(a.sums[slot, lead], x, (y - shift - factor * base) / unit, weight)
    for i in range(len(sizes)):
        sizes[i] /= size / np.sqrt(factor)
    ridge.add(a.size_sums[slot, lead], sizes, min(abs(y - mean) / size, 6.0), grown)


@subroutine
def _absorb(
    c: Constants,
    a: Arrays,
    work: Work,
    slot: int,
    series: int,
    step: int,
    context: np.ndarray,
    y: float,
) -> bool:
    """Put a label in the history. Returns whether it is sound."""
    n, rings = c.layout, _rings(a, slot, series)
    history.reach(c, rings, step)
    version, then = _version(a.tags[slot], step), rings.origins[(step - 1) % n.origins]
    effect = effects.effect_of(a.effect_weights[slot, version], work.features)
    clean, trust = y / np.exp(effect), min(np.exp(effect), 1.0)
    if a.is_shift[slot, version]:
        clean, trust = y - 4 * effect * then.spread, 1.0
    if context[terms.EVE] or context[terms.AFTER] or context[terms.NEAR]:
        trust *= c.tuning.near_trust
    own = rings.slots[step % n.slots]
    own.count += 1
    own.label += (y - own.label) / own.count
    own.clean += (clean - own.clean) / own.count
    own.trust = trust * (1 - context[terms.HOLIDAY])
    is_sound, usual, departure = history.absorb(c, rings, step, int(context[terms.TWIN]))
    level, now = history.view_of(n, rings, step).level, rings.origins[step % n.origins]
    if is_sound and level > 0 and own.count == 1 and step > rings.pool_span[LAST] - n.origins:
        # A young series does not know its level yet, and a noisy one says little.
        weight = min(now.age / n.season, 1.0) ** 2 * own.trust / (0.3 + (now.spread / level) ** 2)
        pool = rings.pool[step % n.slots]
        pool.weight += weight
        pool.total += weight * (usual + departure) / level
        pool.departure += weight * departure / level
        pool.usual += weight * abs(usual) / level
    for later in range(step + 1, rings.span[LAST] + 1):
        history.absorb(c, rings, later, 0)
    return is_sound


@subroutine
def _learn(
    c: Constants,
    a: Arrays,
    levels: np.ndarray,
    work: Work,
    slot: int,
    rows: Rows,
    event: int,
    context: np.ndarray,
    y: float,
) -> None:
    n, series, step, counts = c.layout, rows.series[event], rows.step[event], a.counts[slot]
    rings = _rings(a, slot, series)
    if not a.rank[series]:
        counts[SERIES] += 1
        a.rank[series] = counts[SERIES]
    is_sound = _absorb(c, a, work, slot, series, step, context, y)
    now, weight = rings.origins[step % n.origins], 0.0
    if is_sound:
        counts[SEEN], counts[NEGATIVE] = counts[SEEN] + 1, counts[NEGATIVE] + (y < 0)
    if is_sound and now.spread > 0:
        rate = max(1 / counts[SEEN], 0.1 / (counts[SERIES] * n.season))
        counts[LOG_SIZE] += rate * (np.log(now.spread) - counts[LOG_SIZE])
        weight = np.exp(
            c.tuning.size_power * min(max(np.log(now.spread) - counts[LOG_SIZE], -2), 2)
        )
    drawn = mix(rows.series_hash[event], step) % int(counts[SERIES]) < TRAINED
    for lead in range(len(c.leads) if drawn else 0):
        origin = step - c.leads[lead]
        if _is_known(c, rings, origin):
            made = _forecast(c, a, levels, work, slot, series, step, origin, context, np.nan)
            if _is_scored(c, rings, origin):
                naive = _last_season(c, rings, step, origin)
                _score(a.lead_scores[slot, lead], levels, work.values, naive, y)
            if weight and work.sizes[0] > 0:
                age = rings.origins[origin % n.origins].age
                _train(c, a, work, slot, lead, made, y, weight, age)
    if len(work.features) and is_sound and not context[terms.HOLIDAY]:
        version, level = _version(a.tags[slot], step), history.view_of(n, rings, step).level
        if not a.is_shift[slot, version] and now.noise > c.tuning.clear_noise * level:
            weight *= (c.tuning.clear_noise * level / now.noise) ** 2
        effects.learn(
            c.tuning,
            _effects(a, slot),
            a.usual_features[series, effects.phase_of(n, step)],
            a.effect_weights[slot, version, 0],
            work.features,
            y,
            level,
            now.spread * a.is_shift[slot, version],
            weight * drawn,
        )


@helper
def _note(
    a: Arrays, levels: np.ndarray, slot: int, series: int, step: int, made: np.ndarray, y: float
) -> None:
    """Keep a forecast at the horizon for the report."""
    if 0 < a.rank[series] <= TRACED:
        kept = a.trace[slot, a.rank[series] - 1, step % a.trace.shape[2]]
        kept[0], kept[1], kept[2], kept[3], kept[4] = step, y, made[0], made[1], made[len(levels)]


def new_work(a: Arrays, levels: int) -> Work:
    sizes = (a.sums.shape[2], terms.SIZES, a.effect_sums.shape[1])
    return Work(*map(np.zeros, (*sizes, min(a.tokens.shape[1], terms.FLAGS), levels + 2)))


@uncounted
def run_steps(
    c: Constants,
    a: Arrays,
    fixed: Fixed,
    work: Work,
    steps: Steps,
    examples: tuple[np.ndarray, np.ndarray],
    rows: Rows,
    contexts: np.ndarray,
    given: Inputs,
    saved: np.ndarray,
    in_turn: bool,
) -> None:
    """`saved` gets each predicted event's values, and then last season's label.

    Events that are `in_turn` are forecast from a horizon before. Others get the newest origin.
    """
    n, levels, (events, labels) = c.layout, fixed.levels, examples
    for i in range(len(steps.slot)):
        slot = steps.slot[i]
        own, pool, span, counts = _effects(a, slot), a.pool[slot], a.pool_span[slot], a.counts[slot]
        open_step = history.NEVER
        for example in range(steps.start[i], steps.end[i]):
            event, y = events[example], labels[example]
            series, step, context = (
                rows.series[event],
                rows.step[event],
                contexts[rows.context[event]],
            )
            rings = _rings(a, slot, series)
            if not steps.is_update[i]:
                origin, saved[event] = step - n.horizon, 0
                if not in_turn and step > span[LAST]:
                    origin = max(origin, span[LAST])
                if _is_known(c, rings, origin):
                    _read_features(c, own, given, event, step, context, work)
                    _forecast(
                        c, a, levels, work, slot, series, step, origin, context, rows.label[event]
                    )
                    for k in range(len(work.values)):
                        saved[event, k] = work.values[k]
                    saved[event, -1] = _last_season(c, rings, step, origin)
                continue
            if saved[event, -2]:
                _note(a, levels, slot, series, step, saved[event], y)
                if _is_scored(c, rings, step - n.horizon):
                    _score(a.series_scores[series], levels, saved[event], saved[event, -1], y)
            is_late = step <= rings.span[LAST] - n.origins + 1 or step < rings.span[FIRST]
            if is_late or abs(y) > history.LARGEST:
                continue
            if step != open_step:
                if open_step != history.NEVER:
                    history.pool_to(c, pool, span, open_step, span[LAST])
                if span[LAST] == history.NEVER:
                    counts[SOLVED] = step
                is_due = step // n.solve_every > counts[SOLVED] // n.solve_every
                if is_due and step - counts[SOLVED] > _STALE * counts[DAYS] * (n.date or n.day):
                    _solve(c, a, fixed, slot, max(step, span[LAST]))
                history.pool_to(c, pool, span, step, max(step, span[LAST]))
                open_step = max(step, span[LAST] - n.origins + 1)
            if len(work.features):
                samples_now = abs(step - counts[SAMPLED]) >= max(n.season // 50, 1)
                effects.meet(own, given, event, samples_now)
                counts[SAMPLED] = step if samples_now else counts[SAMPLED]
                _read_features(c, own, given, event, step, context, work)
            _learn(c, a, levels, work, slot, rows, event, context, y)
        if open_step != history.NEVER:
            history.pool_to(c, pool, span, open_step, span[LAST])
