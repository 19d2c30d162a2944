"""What is kept of each series and of the pool, and what that makes usual at a tick.

Everything is kept by tick, and a tick's entries follow from its own label and earlier entries
alone. So a `View` can show a series exactly as it stood at an earlier origin.
"""

from collections import defaultdict
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from fourier_beam.models.forecasting import candidates, tuning
from fourier_beam.models.forecasting.candidates import (
    LAST_DAY,
    LAST_DAY_GROWN,
    LAST_SEASON,
    LAST_SEASON_GROWN,
)
from fourier_beam.models.forecasting.ticks import (
    ONE_WEEK,
    SCALES,
    TickCalendar,
    TickLengths,
    latest,
)


def _by_scale() -> np.ndarray:
    return np.zeros(SCALES)


@dataclass
class TickEntry:
    """A series' label at one tick, and the fading means of that tick's phase just after it."""

    label: float = 0.0
    count: float = 0.0  # The labels that the tick has had.
    clean: float = 0.0  # The label without the features' effect. All the means are of this.
    trust: float = 0.0  # The label's weight: 0 on a holiday, and under 1 near one.
    slow: float = 0.0  # The phase's mean over about six seasons.
    fast: float = 0.0  # The phase's mean over about three seasons.
    shape: float = 0.0  # The phase's mean of label / level, over about thirty seasons.
    seen: float = 0.0  # The summed trust of the labels in those means, up to 1 / SHAPE_RATE.
    departure: float = 0.0  # Of this tick's label, clipped and times its trust.
    daily: float = 0.0  # The mean departure at this time of day on like days.
    spread: float = 0.0  # The phase's mean absolute departure.
    newest: float = 0.0  # The phase's newest label that was believed, as `clean`.


@dataclass
class Summary:
    """A series as a whole, just after one tick."""

    age: float = 0.0  # The ticks since it began, or last started afresh.
    labels: float = 0.0  # The summed trust of its labels since then.
    mean_size: float = 0.0  # The mean absolute label.
    mean_pool_shape: float = 0.0  # The mean of the pool's shape at the ticks of those labels.
    spread: float = 0.0  # The mean absolute departure.
    recent_spread: float = 0.0  # The same with a short memory.
    noise: float = 0.0  # The mean absolute change of the departure from one tick to the next.
    year_ago: float = 0.0  # The mean departure of this past week a year ago, in levels.
    lowest: float = 0.0  # The lowest label, or zero if none was negative.
    repeat_share: float = 0.0  # The share of labels that equal the one before.
    odd_run: float = 0.0  # The labels in a row that repeated, were wild or had collapsed.
    stuck_evidence: float = 0.0  # The squared departures of a run of repeats, in spreads.
    off_share: float = 0.0  # The recent share of labels several times above or below the usual.
    # For the simple forecasts of candidates.py.
    simple_labels: float = 0.0  # The summed trust of the labels that these have had.
    last_value: float = 0.0
    recent_mean: float = 0.0
    long_mean: float = 0.0
    zero_share: float = 0.0  # The share of labels that are zero.
    trend_level: float = 0.0
    trend: float = 0.0  # For each tick.
    adjusted_level: float = 0.0  # These two are of the label divided by its seasonal factor.
    adjusted_trend: float = 0.0
    season_growth: float = 0.0  # The mean change of the label over one season.
    day_growth: float = 0.0
    departures: np.ndarray = field(default_factory=_by_scale)  # The mean departure, by scale.
    usuals: np.ndarray = field(default_factory=_by_scale)  # The mean absolute usual, by scale.

    @property
    def level(self) -> float:
        """The pool's shape corrects it for a series that has seen only quiet or busy hours."""
        if self.mean_pool_shape > 0:
            return self.mean_size / self.mean_pool_shape
        return self.mean_size


@dataclass
class PoolEntry:
    """All the series of a key at one tick, each in units of its own level."""

    # Weighted sums over the series that had a label.
    weight: float = 0.0
    total: float = 0.0  # Of their labels.
    departure: float = 0.0
    usual: float = 0.0
    # Fading means of the weighted means, as in TickEntry and Summary. `slow` is the pool's shape.
    slow: float = 0.0
    fast: float = 0.0
    seen: float = 0.0
    departures: np.ndarray = field(default_factory=_by_scale)
    usuals: np.ndarray = field(default_factory=_by_scale)


class Usual(NamedTuple):
    """What the fading means expect at a tick."""

    value: float  # The phase's slow mean, shrunk towards what like days and the pool say.
    slow: float  # The phase's slow mean, or `value` if the phase has had no label.
    like_days: float  # The mean at this time of day over like days.
    like_days_spread: float
    pool_shape: float  # The pool's mean at this phase, in levels.
    known: float  # From 0 to 1: whether any like day has been seen, by this series or another.


def moved(mean: float, value: float, rate: float) -> float:
    """A fading mean after one more value."""
    return mean + rate * (value - mean)


def clipped(value: float, limit: float) -> float:
    return min(max(value, -limit), limit)


class Pool:
    """The history of all the series of a key together. It lends its shape to a new series."""

    def __init__(self, lengths: TickLengths) -> None:
        self._season = lengths.season
        self._rates = lengths.scale_rates
        self.entries: defaultdict[int, PoolEntry] = defaultdict(PoolEntry)
        self.ticks: list[int] = []

    def open(self, tick: int) -> None:
        """Make entries up to a new tick. The ticks that it skips have no labels."""
        first = self.ticks[-1] + 1 if self.ticks else tick
        for new_tick in range(first, tick + 1):
            self.ticks.append(new_tick)
            self.update_means(new_tick)

    def add(self, tick: int, usual: float, departure: float, weight: float) -> None:
        """Count one series' label. `usual` and `departure` are in units of its level."""
        entry = self.entries[tick]
        entry.weight += weight
        entry.total += weight * (usual + departure)
        entry.departure += weight * departure
        entry.usual += weight * abs(usual)

    def update_means(self, tick: int) -> None:
        """Derive a tick's fading means from its sums."""
        entry = self.entries[tick]
        season_ago = self.entries[tick - self._season]
        trust = min(entry.weight, 1.0)
        entry.seen = min(season_ago.seen + trust, 1 / tuning.POOL_RATE)
        entry.slow = season_ago.slow
        entry.fast = season_ago.fast
        entry.departures = (1 - self._rates) * self.entries[tick - 1].departures
        entry.usuals = (1 - self._rates) * self.entries[tick - 1].usuals
        if not trust:
            return
        mean = entry.total / entry.weight
        rate = trust / entry.seen
        entry.slow = moved(entry.slow, mean, rate)
        entry.fast = moved(entry.fast, mean, max(rate, trust * tuning.FAST_RATE))
        entry.departures += self._rates * trust * entry.departure / entry.weight
        entry.usuals += self._rates * trust * entry.usual / entry.weight


class History:
    """One series. It takes at most one label for each tick, in the order of the ticks."""

    def __init__(self, lengths: TickLengths, pool: Pool, first_tick: int) -> None:
        self.lengths = lengths
        self.rates = lengths.scale_rates
        self.pool = pool
        self.newest = first_tick - 1
        self.entries: defaultdict[int, TickEntry] = defaultdict(TickEntry)
        self.summaries: defaultdict[int, Summary] = defaultdict(Summary)
        self.year_codes: defaultdict[int, int] = defaultdict(int)  # By tick // lengths.year_entry.

    def extend_to(self, tick: int) -> None:
        """Make the entries up to a tick as they are with no label."""
        while self.newest < tick:
            self.newest += 1
            self._carry_over(self.newest)

    def _carry_over(self, tick: int) -> None:
        """A phase keeps its means of a season ago, and the recent departures fade."""
        before = self.summaries[tick - 1]
        season_ago = self.entries[tick - self.lengths.season]
        like_day = self.lengths.on_like_day(tick, tick - 1)
        self.entries[tick] = TickEntry(
            slow=season_ago.slow,
            fast=season_ago.fast,
            shape=season_ago.shape,
            spread=season_ago.spread,
            newest=season_ago.newest,
            seen=season_ago.seen if before.age >= self.lengths.season else 0.0,
            daily=self.entries[like_day].daily if before.age >= tick - like_day else 0.0,
        )
        self.summaries[tick] = replace(
            before,
            age=before.age + 1 if before.labels else before.age,
            departures=(1 - self.rates) * before.departures,
            usuals=(1 - self.rates) * before.usuals,
        )

    def absorb(self, calendar: TickCalendar, label: float, clean: float, trust: float) -> bool:
        """Take the label of the newest tick. Returns False if it is stuck or wild, and left out."""
        tick = calendar.tick
        entry = self.entries[tick]
        entry.label = label
        entry.count = 1
        entry.clean = clean
        entry.trust = trust
        before = View(self, tick - 1)
        usual = before.usual(tick)
        if self.summaries[tick].labels and not self._screen(tick, usual.value, before.level):
            return False
        if not self.summaries[tick].labels:
            # The series starts here, for the first time or afresh.
            self.summaries[tick] = Summary(age=1)
            entry.seen = 0.0
            entry.daily = 0.0
            usual = usual._replace(value=clean)
        summary = self.summaries[tick]
        summary.lowest = min(summary.lowest, label)
        if before.level > 0 and summary.labels > self.lengths.season and self.lengths.real_day:
            self._keep_for_a_year(tick, before)
        # A first day that is a holiday is better than none.
        is_first_day = summary.labels < min(self.lengths.real_day, tuning.FIRST_DAY_LABELS)
        if not summary.labels or (is_first_day and not trust):
            trust = 1.0
        if trust:
            self._update_simple(tick, before, trust)
            self._update_means(calendar, before, usual, trust)
        return True

    def _screen(self, tick: int, usual: float, level: float) -> bool:
        """Whether to believe a label. A series that stays odd gets no `labels`, to start afresh."""
        entry = self.entries[tick]
        summary = self.summaries[tick]
        previous = self.entries[tick - 1]
        size = abs(entry.clean - usual)
        repeats = previous.count > 0 and entry.label == previous.label
        wild_size = max(tuning.WILD_SPREADS * summary.spread, tuning.WILD_LEVELS * level)
        is_huge = size * candidates.busy_share(summary.zero_share) > wild_size
        is_wild = is_huge and level > 0 and summary.labels > tuning.WILD_AFTER_LABELS
        has_collapsed = 0 < abs(entry.label) < tuning.COLLAPSED_LEVELS * level
        summary.odd_run = summary.odd_run + 1 if repeats or is_wild or has_collapsed else 0
        if not repeats:
            summary.stuck_evidence = 0.0
        if summary.spread > 0:
            summary.stuck_evidence += min(size / summary.spread, tuning.STUCK_CLIP_SPREADS) ** 2
        is_stuck = (
            repeats
            and summary.stuck_evidence > tuning.STUCK_EVIDENCE
            and summary.repeat_share < tuning.STUCK_REPEAT_SHARE
            and summary.repeat_share**summary.odd_run < tuning.UNLIKELY_RUN
        )

        stuck_ticks = tuning.STUCK_SEASONS * max(self.lengths.season, tuning.SHORTEST_SEASON_TICKS)
        # If only believed repeats counted, a series that repeats by habit would never show it.
        if not (is_stuck or is_wild) or summary.odd_run <= tuning.COUNTED_REPEATS:
            rate = 1 / min(summary.labels + 1, stuck_ticks)
            summary.repeat_share = moved(summary.repeat_share, float(repeats), rate)
        patience = stuck_ticks if repeats else max(self.lengths.day, tuning.WILD_PATIENCE_TICKS)
        if summary.odd_run > patience and (is_stuck or is_wild or has_collapsed):
            summary.labels = 0.0
        elif is_stuck or is_wild:
            return False
        is_busy = level > 0 and usual > tuning.OFF_BUSY_LEVELS * level
        if is_busy and summary.lowest >= 0:
            self._count_if_off(summary, entry.clean / usual)
        return True

    def _count_if_off(self, summary: Summary, times_usual: float) -> None:
        # Zeros count, as not off. Otherwise each sale of a sparse item would suggest a new level.
        is_off = times_usual > 0 and not 1 / tuning.OFF_FACTOR < times_usual < tuning.OFF_FACTOR
        memory = tuning.OFF_SEASONS * max(self.lengths.season, tuning.OFF_SHORTEST_SEASON_TICKS)
        summary.off_share = moved(summary.off_share, float(is_off), 1 / memory)
        if summary.off_share >= tuning.MOST_OFF_SHARE:
            summary.labels = 0.0

    def _keep_for_a_year(self, tick: int, before: "View") -> None:
        """A holiday's departure is kept as one from a Sunday. Ticks of one entry are averaged."""
        entry = self.entries[tick]
        compared_tick = tick if entry.trust else self.lengths.on_sunday(tick)
        departure = (entry.clean - before.usual(compared_tick).value) / before.level
        code = round(tuning.YEAR_UNIT * np.arcsinh(tuning.YEAR_UNIT * departure))
        place, earlier_ticks = divmod(tick, self.lengths.year_entry)
        total = clipped(code, tuning.LARGEST_YEAR_CODE) + earlier_ticks * self.year_codes[place]
        self.year_codes[place] = round(total / (earlier_ticks + 1))

    def _update_simple(self, tick: int, before: "View", trust: float) -> None:
        """Move the state of the simple forecasts by a label that is believed."""
        entry = self.entries[tick]
        summary = self.summaries[tick]
        label = entry.clean
        factor = before.seasonal_factor(tick) if summary.labels else 1.0
        if not summary.simple_labels:
            candidates.start(summary, label, factor)
        candidates.update_means(summary, entry, trust)
        summary.trend_level, summary.trend = candidates.holt_step(
            summary.trend_level, summary.trend, label, trust * tuning.TREND_LEVEL_RATE
        )
        adjusted_rate = trust * min(factor, 1.0) * tuning.ADJUSTED_LEVEL_RATE
        summary.adjusted_level, summary.adjusted_trend = candidates.holt_step(
            summary.adjusted_level, summary.adjusted_trend, label / factor, adjusted_rate
        )

        day_ago = self.entries[tick - self.lengths.day]
        if day_ago.seen and summary.age > self.lengths.day:
            changes_seen = summary.simple_labels - self.lengths.day
            change = label - day_ago.newest
            summary.day_growth = candidates.grown(summary.day_growth, change, changes_seen, trust)
        if entry.seen:
            changes_seen = summary.simple_labels - self.lengths.season
            change = label - entry.newest
            growth = candidates.grown(summary.season_growth, change, changes_seen, trust)
            summary.season_growth = growth
        entry.newest = moved(entry.newest, label, trust if entry.seen else 1.0)

    def _update_means(
        self, calendar: TickCalendar, before: "View", usual: Usual, trust: float
    ) -> None:
        """Move the summary, the means of the phase and the pool by a label that is believed."""
        tick = calendar.tick
        entry = self.entries[tick]
        summary = self.summaries[tick]
        # Until the spread is known, and where most labels repeat, nothing is an outlier.
        spread = np.inf
        has_outliers = summary.repeat_share < tuning.UNCLIPPED_REPEAT_SHARE
        if summary.labels > self.lengths.season and has_outliers:
            spread = max(summary.spread, entry.spread, tuning.TINY)
        departure = entry.clean - usual.value
        calm_label = usual.value + clipped(departure, tuning.MEAN_CLIP_SPREADS * spread)
        departure = clipped(departure, tuning.RECENT_CLIP_SPREADS * spread)
        # A first Saturday departs from a guess, which tells nothing about the days to come.
        known_departure = usual.known * departure

        summary.labels += trust
        self._update_level(summary, calm_label, usual.pool_shape, trust)
        self._update_spreads(tick, departure, trust)
        summary.departures += self.rates * trust * known_departure
        summary.usuals += self.rates * trust * abs(usual.value)
        if calendar.twin:
            year_ago = before.year_departure(tick - calendar.twin)
            summary.year_ago = moved(summary.year_ago, year_ago, self.rates[ONE_WEEK])

        entry.seen = min(entry.seen + trust, 1 / tuning.SHAPE_RATE)
        even_rate = trust / entry.seen  # It gives the plain mean of the first few labels.
        slow_rate = max(even_rate, trust * tuning.SLOW_RATE)
        level = summary.level
        entry.slow = moved(entry.slow, calm_label, slow_rate)
        entry.fast = moved(entry.fast, calm_label, max(even_rate, trust * tuning.FAST_RATE))
        entry.shape = moved(entry.shape, calm_label / level if level > 0 else 0.0, even_rate)
        entry.spread = moved(entry.spread, abs(departure), slow_rate)
        entry.daily = moved(entry.daily, known_departure, trust * tuning.DAILY_RATE)
        entry.departure = trust * known_departure

        if level > 0:
            # A young series does not know its level yet, and a noisy one says little.
            maturity = min(summary.age / self.lengths.season, 1.0) ** 2
            noisiness = tuning.POOL_NOISE_FLOOR + (summary.spread / level) ** 2
            known_usual = usual.known * usual.value + (1 - usual.known) * calm_label
            weight = maturity * entry.trust / noisiness
            self.pool.add(tick, known_usual / level, known_departure / level, weight)

    def _update_level(
        self, summary: Summary, label: float, pool_shape: float, trust: float
    ) -> None:
        rate = self._summary_rate(summary, tuning.LEVEL_DAYS, trust)
        summary.mean_size = moved(summary.mean_size, abs(label), rate)
        summary.mean_pool_shape = moved(summary.mean_pool_shape, abs(pool_shape), rate)

    def _update_spreads(self, tick: int, departure: float, trust: float) -> None:
        summary = self.summaries[tick]
        rate = self._summary_rate(summary, tuning.SPREAD_DAYS, trust)
        if summary.labels < tuning.EARLY_SEASONS * self.lengths.season:
            rate = min(tuning.EARLY_SPEED * rate, 1.0)
        change = departure - self.entries[tick - 1].departure
        summary.spread = moved(summary.spread, abs(departure), rate)
        summary.noise = moved(summary.noise, abs(change), rate)
        recent_rate = self._summary_rate(summary, tuning.RECENT_SPREAD_DAYS, trust)
        summary.recent_spread = moved(summary.recent_spread, abs(departure), recent_rate)

    def _summary_rate(self, summary: Summary, days: float, trust: float) -> float:
        """A mean is even over the labels so far, until those are more than its memory holds."""
        return trust / min(summary.labels, days * self.lengths.summary_day)


class View:
    """A series and its pool as they stood at an origin. It shows nothing later."""

    def __init__(self, history: History, origin: int) -> None:
        self._history = history
        self.lengths = history.lengths
        self.rates = history.rates
        self.origin = origin
        # A series or a pool that has fallen silent has no entries after its last label.
        self.newest = min(origin, history.newest)
        self.pool_newest = min(origin, history.pool.ticks[-1])
        self.summary = history.summaries[self.newest]
        self.pool_summary = history.pool.entries[self.pool_newest]
        self.level = self.summary.level
        self.born = self.newest - int(self.summary.age) + 1

    def entry(self, tick: int) -> TickEntry:
        """It is blank before the series began, or last started afresh."""
        if tick < self.newest - self.lengths.season:
            raise LookupError("the fused form keeps only one season before a view's newest tick")
        return self._history.entries[tick] if tick >= self.born else TickEntry()

    def phase(self, tick: int) -> TickEntry:
        """The newest entry at the phase of a tick."""
        return self.entry(latest(tick, self.newest, self.lengths.season))

    def pool_phase(self, tick: int) -> PoolEntry:
        return self._history.pool.entries[latest(tick, self.pool_newest, self.lengths.season)]

    def seasonal_factor(self, tick: int) -> float:
        phase = self.phase(tick)
        return candidates.seasonal_factor(phase.seen, phase.shape)

    def simple_forecasts(self, tick: int) -> np.ndarray:
        """[CANDIDATES], with zero in the place of the shared model."""
        summary = self.summary
        lengths = self.lengths
        lead = min(tick - self.newest, lengths.horizon)
        centres = np.zeros(candidates.CANDIDATES)
        candidates.write_levels(centres, summary, self.seasonal_factor(tick), lead)
        periods = (
            (LAST_SEASON, LAST_SEASON_GROWN, lengths.season, summary.season_growth),
            (LAST_DAY, LAST_DAY_GROWN, lengths.day, summary.day_growth),
        )
        for repeated, grown, period, growth in periods:
            entry = self.entry(latest(tick, self.newest, period))
            if entry.seen:
                centres[repeated] = entry.newest
                centres[grown] = entry.newest + growth * np.ceil(lead / period)
            else:
                centres[repeated] = summary.last_value
                centres[grown] = summary.last_value
        return centres

    def year_departure(self, tick: int) -> float:
        """The departure at a tick of the past year, in units of the level then. 0 if unknown."""
        if tick < self.born or tick + self.lengths.year_entry > self.newest:
            return 0.0
        code = self._history.year_codes[tick // self.lengths.year_entry]
        return np.sinh(code / tuning.YEAR_UNIT) / tuning.YEAR_UNIT

    def usual(self, tick: int) -> Usual:
        """A phase gets one label a season, so it borrows from like days and from the pool.

        The vectors have an entry for this time of day on each day of the season, today first.
        """
        lengths = self.lengths
        ticks = [tick + day * lengths.day for day in range(lengths.days)]
        is_like = [lengths.is_weekend(other) == lengths.is_weekend(tick) for other in ticks]
        likeness = np.where(is_like, 1.0, tuning.UNLIKE_DAY_WEIGHT)
        phases = [self.phase(other) for other in ticks]
        slow = np.array([phase.slow for phase in phases])
        weights = likeness * [phase.seen for phase in phases]
        seen = weights.sum()
        pool_shapes, pool_seen = self._pool_shapes(ticks, likeness)

        # The pool's shape at this series' level, plus how the series differs from it on like days.
        offset = weights @ (slow - self.level * pool_shapes) / (seen + tuning.OFFSET_PRIOR_LABELS)
        borrowed = self.level * pool_shapes[0] + offset
        today = phases[0]
        value = moved(borrowed, today.slow, today.seen / (today.seen + tuning.BORROWED_LABELS))
        return Usual(
            value=value,
            slow=today.slow if today.seen else value,
            like_days=weights @ slow / seen if seen else value,
            like_days_spread=weights @ [phase.spread for phase in phases] / seen if seen else 0.0,
            pool_shape=pool_shapes[0],
            known=min(max(seen, pool_seen), 1.0) ** 3,
        )

    def _pool_shapes(self, ticks: list[int], likeness: np.ndarray) -> tuple[np.ndarray, float]:
        """The pool's shape at each tick, shrunk to its mean over like days; and the labels seen."""
        phases = [self.pool_phase(tick) for tick in ticks]
        slow = np.array([phase.slow for phase in phases])
        seen = np.array([phase.seen for phase in phases])
        all_seen = likeness @ seen + tuning.FLAT_PRIOR_LABELS
        like_days = (likeness @ (seen * slow) + tuning.FLAT_PRIOR_LABELS) / all_seen
        certainty = seen / (seen + tuning.POOL_PRIOR_LABELS)
        return certainty * slow + (1 - certainty) * like_days, all_seen
