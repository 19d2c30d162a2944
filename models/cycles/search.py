"""From the lines of a spectrum to periods.

The strongest significant line is taken, and all that repeats with it is subtracted from the events,
which removes its harmonics and its echoes through uneven traffic. Lines that are harmonics of one
period are then merged into it, which makes it a root. A harmonic is reported as well only where it
towers over its neighbours, as the day does among the harmonics of the week.

A frequency is counted in `turns` over the whole series.
"""

import itertools
import statistics
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from scipy import optimize

from fourier_beam.models.cycles.durations import DAY, HOUR, MINUTE, SECOND, WEEK
from fourier_beam.models.cycles.spectrum import FEWEST_TURNS, Series, Spectrum

SIGNIFICANCE = 0.01
FEWEST_EVENTS = 50
_MOST_SERIES_SEARCHED = 16
_SAME_PERIOD = 0.01  # Two series share a period if its lengths differ by less than this share.

_MOST_LINES = 10
# A line with less than this share of the strongest one's power may be its leftover.
_FAINTEST = 0.002
_PEAK_PLACES = 5  # A line's top lies within so many places of the spectrum from where it rises.
_HARMONIC_TOLERANCE = 0.3  # In turns.

# Two lines merge into a period of which the first is at most this harmonic, and the second at most
# so many times as fast as the first.
_MOST_MERGED_HARMONIC = 31
_MOST_MERGED_RATIO = 12
# Two harmonics up to the fourth are no coincidence. Up to the 14th they are none if a third
# harmonic bears witness, by standing so high that noise would do so with only this chance.
_LOW_HARMONIC = 4
_MOST_WITNESSED_HARMONIC = 14
_WITNESS_CHANCE = 1e-5

# One of these harmonics towers if it has so many times the power of each of so many neighbours on
# either side, and this share of the power of the strongest harmonic.
_FIRST_TOWERING_HARMONIC = 5
_LAST_TOWERING_HARMONIC = 64
_TOWERING_RATIO = 3
_TOWERING_NEIGHBOURS = 3
_TOWERING_SHARE = 0.01
_SAME_AS_ROOT = 3  # A harmonic within so many turns of a root is that root.

_Roots = dict[float, float]  # By frequency, the p-value.


class Found(NamedTuple):
    seconds: float
    strength: float  # The share of the target's variance that repeats with this period.
    p_value: float


def find_periods(times: np.ndarray, values: np.ndarray) -> list[Found]:
    """The periods of one series, strongest first. `times` are microseconds on the wall clock."""
    low, high = np.quantile(values, [0.001, 0.999])
    if low < high:  # Outliers are pulled in, unless they are all that varies.
        values = np.clip(values, low, high)
    if len(np.unique(times)) < FEWEST_EVENTS or not values.std() > 0:
        return []
    series = Series.of(times, (values - values.mean()) / values.std())
    if series.size < FEWEST_EVENTS:
        return []

    spectrum = Spectrum.of(series)
    roots = _find_roots(series, spectrum)
    periods = []
    for root in roots:
        periods += _periods_of_root(root, roots, series, spectrum)
    return _strongest_first(periods)


def common_periods(times: np.ndarray, values: np.ndarray, series: np.ndarray) -> list[Found]:
    """The periods that a quarter of the longest series have, with their mean strengths.

    `series` names each event's series. Each is searched alone. If that finds nothing, as when they
    are too short, they are searched together, each on its own scale.
    """
    _, series_of_event, lengths = np.unique(series, return_inverse=True, return_counts=True)
    longest = np.argsort(-lengths, kind="stable")[:_MOST_SERIES_SEARCHED]
    searched = longest[lengths[longest] >= FEWEST_EVENTS]
    findings = []
    for number in searched:
        in_series = series_of_event == number
        findings += find_periods(times[in_series], values[in_series])

    common = [
        Found(
            seconds=statistics.median_low(period.seconds for period in alike),
            strength=sum(period.strength for period in alike) / len(searched),
            p_value=statistics.median(period.p_value for period in alike),
        )
        for alike in _grouped_by_length(findings)
        if len(alike) >= len(searched) / 4
    ]
    if common:
        return _strongest_first(common)

    centred = values - (np.bincount(series_of_event, values) / lengths)[series_of_event]
    deviations = np.sqrt(np.bincount(series_of_event, centred**2) / lengths)[series_of_event]
    return find_periods(times, centred / np.where(deviations > 0, deviations, 1))


def _strongest_first(periods: list[Found]) -> list[Found]:
    return sorted(periods, key=lambda period: -period.strength)


def _grouped_by_length(periods: list[Found]) -> Iterable[list[Found]]:
    groups: dict[float, list[Found]] = {}  # By the length of the first member.
    for period in periods:
        near = (seconds for seconds in groups if abs(seconds / period.seconds - 1) < _SAME_PERIOD)
        groups.setdefault(next(near, period.seconds), []).append(period)
    return groups.values()


# The roots.


def _find_roots(series: Series, whole_spectrum: Spectrum) -> _Roots:
    """Frequencies of which none is a harmonic of another."""
    roots: _Roots = {}
    # What the roots so far leave unexplained, and its spectrum.
    rest = series
    spectrum = whole_spectrum
    least_power = 0.0
    for _ in range(_MOST_LINES):
        peak = _strongest_line(spectrum, roots, least_power)
        if peak is None:
            break
        if not least_power:
            least_power = _FAINTEST * spectrum.power[peak]
        roots[_refined(rest, spectrum.turns[peak])] = float(spectrum.p_value[peak])
        roots = _merged(roots, series, whole_spectrum)
        roots = {_rounded(series, turns): p_value for turns, p_value in roots.items()}
        rest = _without(series, roots)
        spectrum = Spectrum.of(rest)
    return roots


def _strongest_line(spectrum: Spectrum, roots: _Roots, least_power: float) -> int | None:
    """The place of the strongest significant line that belongs to none of the roots."""
    is_usable = (spectrum.p_value < SIGNIFICANCE) & (spectrum.power > least_power)
    for root in roots:
        # A cycle that waxes and wanes has side lines close to its harmonics.
        nearest_harmonic = np.maximum(np.rint(spectrum.turns / root), 1) * root
        is_usable &= np.abs(spectrum.turns - nearest_harmonic) > max(0.05 * root, 1.5)
    if not is_usable.any():
        return None
    power = np.where(is_usable, spectrum.power, 0)
    # Nearly regular events echo a line at higher frequencies, almost as strongly. So the slowest of
    # the strong lines is taken.
    rise = int(np.argmax(power > 0.8 * power.max()))
    return rise + int(np.argmax(power[rise : rise + _PEAK_PLACES]))


def _without(series: Series, roots: _Roots) -> Series:
    """The series less all that repeats with the roots."""
    for root in roots:
        repeating, _ = series.folded(root, series.less_drift(root))
        series = series._replace(values=series.values - repeating)
    return series


def _refined(series: Series, turns: float) -> float:
    """The frequency nearby that has the most power, which the spectrum is too coarse to show."""
    weighted = series.less_drift(turns) * series.counts
    angles = 2j * np.pi * series.bins / series.size
    best = optimize.minimize_scalar(
        lambda shift: -abs(weighted @ np.exp(angles * (turns + shift))),
        bounds=(-0.4, 0.4),
        options={"xatol": 1e-3},
    )
    return float(turns + best.x)


def _rounded(series: Series, turns: float) -> float:
    """The frequency of the roundest duration that the series cannot tell from this one."""
    tolerance = min(0.15, 0.02 * turns)
    for unit in (WEEK, DAY, HOUR, MINUTE, SECOND):
        length = round(series.span / turns / unit) * unit
        if length and abs(series.span / length - turns) < tolerance:
            return series.span / length
    return turns


def _merged(roots: _Roots, series: Series, spectrum: Spectrum) -> _Roots:
    """Replace any two roots that are harmonics of one frequency by it, until no such are left."""
    for first, second in itertools.permutations(roots, 2):
        parent = _week_as_parent(first, second, series) or _common_parent(first, second, spectrum)
        if parent:
            # A parent that is neither of the two rests on both, and so is as sure as the weaker.
            p_value = roots[first] if parent == first else max(roots[first], roots[second])
            others = {root: roots[root] for root in roots if root not in (first, second)}
            return _merged(others | {parent: p_value}, series, spectrum)
    return roots


def _is_harmonic(turns: float, parent: float) -> bool:
    nearest_harmonic = max(round(turns / parent), 1) * parent
    return abs(turns - nearest_harmonic) <= _HARMONIC_TOLERANCE


def _week_as_parent(first: float, second: float, series: Series) -> float | None:
    """The week's frequency, if the first is a harmonic of the day and the second only of the week.

    A short series fits several readings of a line beside the day's, and the week is likeliest.
    """
    day = series.span / DAY
    week = day / 7
    spans_nearly_two_weeks = day > 12
    is_only_weekly = _is_harmonic(second, week) and not _is_harmonic(second, day)
    are_low = max(first, second) <= _MOST_MERGED_RATIO * day
    if spans_nearly_two_weeks and _is_harmonic(first, day) and is_only_weekly and are_low:
        return week
    return None


def _common_parent(first: float, second: float, spectrum: Spectrum) -> float | None:
    """A frequency of which both are low harmonics, where that is no coincidence."""
    for first_harmonic in range(1, _MOST_MERGED_HARMONIC + 1):
        parent = first / first_harmonic
        second_harmonic = round(second / parent)
        is_too_slow = parent < FEWEST_TURNS - 0.5
        are_far_apart = second_harmonic > _MOST_MERGED_RATIO * first_harmonic
        if is_too_slow or are_far_apart or not _is_harmonic(second, parent):
            continue
        harmonics = (first_harmonic, second_harmonic)
        if 1 in harmonics or max(harmonics) <= _LOW_HARMONIC:
            return parent
        if first_harmonic <= _MOST_WITNESSED_HARMONIC and _has_witness(
            spectrum, parent, *harmonics
        ):
            return parent
    return None


def _has_witness(
    spectrum: Spectrum, parent: float, first_harmonic: int, second_harmonic: int
) -> bool:
    """Whether the parent has a clear harmonic that neither of the two lines explains."""
    others = [
        harmonic
        for harmonic in range(1, 3 * first_harmonic)
        if harmonic % first_harmonic and harmonic % second_harmonic
    ]
    chances = spectrum.chance[spectrum.at(parent * np.array(others))]
    return bool((chances < _WITNESS_CHANCE).any())


# The periods of each root.


def _periods_of_root(root: float, roots: _Roots, series: Series, spectrum: Spectrum) -> list[Found]:
    """The root, any harmonic that towers in it, any that towers in that, and so on."""
    family = [root]
    while child := _towering_harmonic(spectrum, family[-1]):
        if any(abs(child - other) <= _SAME_AS_ROOT for other in roots):
            break
        family.append(child)

    # What repeats daily repeats weekly too. So a period's strength is what it adds to shorter ones.
    periods = []
    explained_by_shorter = 0.0
    for turns in reversed(family):
        explained = _explained_share(series, turns)
        p_value = roots[root] if turns == root else float(spectrum.p_value[spectrum.at(turns)])
        seconds = round(series.size / turns * series.bin_width / SECOND, 3)
        periods.append(Found(seconds, max(explained - explained_by_shorter, 0.0), p_value))
        explained_by_shorter = max(explained, explained_by_shorter)
    return periods


def _towering_harmonic(spectrum: Spectrum, turns: float) -> float | None:
    """The frequency of a harmonic that is a cycle in its own right."""
    last = int(min(spectrum.turns[-1] / turns, _LAST_TOWERING_HARMONIC))
    places = spectrum.at(turns * np.arange(last + 1))
    power = spectrum.power[places]  # By harmonic.
    power[0] = 0  # There is no such harmonic.
    candidates = range(_FIRST_TOWERING_HARMONIC, last + 1)
    for harmonic in sorted(candidates, key=lambda harmonic: -power[harmonic]):
        below = power[harmonic - _TOWERING_NEIGHBOURS : harmonic]
        above = power[harmonic + 1 : harmonic + 1 + _TOWERING_NEIGHBOURS]
        least = max(_TOWERING_RATIO * max(*below, *above), _TOWERING_SHARE * power.max())
        if power[harmonic] > least and spectrum.p_value[places[harmonic]] < SIGNIFICANCE:
            return turns * _fundamental(power, harmonic)
    return None


def _fundamental(power: np.ndarray, harmonic: int) -> int:
    """The lowest divisor of a harmonic that is a peak of `power` too, or else the harmonic itself.

    A day with two rush hours may have a second harmonic that outdoes its first.
    """
    for lower in range(_FIRST_TOWERING_HARMONIC, harmonic):
        if harmonic % lower == 0 and power[lower] > max(power[lower - 1], power[lower + 1]):
            return lower
    return harmonic


def _explained_share(series: Series, turns: float) -> float:
    """The share of the variance that the mean at each phase explains, less what noise would."""
    values = series.less_drift(turns)
    means, phases = series.folded(turns, values)
    by_chance = phases * np.mean(series.counts * (values - means) ** 2)
    return float(np.clip((series.counts @ means**2 - by_chance) / series.counts.sum(), 0, 1))
