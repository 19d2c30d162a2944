"""A periodogram of irregular events, with each frequency judged against its neighbours.

Drift puts power at low frequencies, and traffic that cycles copies that power to its own
frequency. So each band is computed with slower changes removed, and noise is measured locally.

A frequency is counted in `turns` over the whole series.
"""

from typing import NamedTuple

import numpy as np
from scipy import fft, ndimage, signal

from fourier_beam.models.cycles.durations import DAY, WEEK

FEWEST_TURNS = 4

# The size of the grid.
_MOST_BINS = 2**19
_MOST_BINS_PER_EVENT = 16
_FEWEST_DRIFT_BINS = 16  # In the running mean that is taken for drift.
# A folded series has one phase for so many bins with events, within limits.
_BINS_PER_PHASE = 20
_FEWEST_PHASES = 8
_MOST_PHASES = 512

_OVERSAMPLING = 4  # Frequencies in the spectrum for each whole number of turns.
_BAND_RATIO = 4.0  # Of a band's highest frequency to its lowest.
_MOST_NOISE_REACH = 100  # Noise is measured over at most so many turns on either side.
# To make a p-value, a chance is multiplied by so many trials for each whole number of turns that is
# searched. For the day and the week it is multiplied by a flat number.
_TRIALS_PER_TURN = 5
_TRIALS_IF_EXPECTED = 10


class Series(NamedTuple):
    """Events on a regular grid. The arrays have an entry for each bin that has any."""

    bins: np.ndarray  # Their numbers, in order, from zero.
    counts: np.ndarray
    values: np.ndarray  # The mean of each bin's events.
    bin_width: int  # In microseconds.

    @classmethod
    def of(cls, times: np.ndarray, values: np.ndarray) -> "Series":
        times = times - times.min()
        span = int(times.max())
        resolution = int(np.gcd.reduce(times))
        finest = max(span / _MOST_BINS, span / len(times) / _MOST_BINS_PER_EVENT)
        bin_width = resolution * max(int(np.ceil(finest / resolution)), 1)

        gaps = np.diff(np.unique(times))
        short_gap, typical_gap, long_gap = np.quantile(gaps, [0.1, 0.5, 0.8])
        is_regular = short_gap > 0.9 * long_gap
        if is_regular and typical_gap > bin_width:
            # Between readings that are regular but for jitter, there are only echoes to find. So
            # each reading gets a bin, and lies in its middle.
            bin_width = int(typical_gap)
            times = times + bin_width // 2

        bins, bin_of_event, counts = np.unique(
            times // bin_width, return_inverse=True, return_counts=True
        )
        means = np.bincount(bin_of_event, values) / counts
        return cls(bins, counts.astype(float), means, bin_width)

    @property
    def size(self) -> int:
        """The number of bins, with the empty ones."""
        return int(self.bins[-1]) + 1

    @property
    def span(self) -> int:
        """In microseconds."""
        return self.size * self.bin_width

    def less_drift(self, turns: float) -> np.ndarray:
        """The values less their running mean over about two periods of that frequency."""
        window = max(int(2 * len(self.bins) / turns), _FEWEST_DRIFT_BINS)
        if window % 2 == 0:
            window += 1  # An odd window has a middle.
        sums = ndimage.uniform_filter1d(self.values * self.counts, window)
        counts = ndimage.uniform_filter1d(self.counts, window)
        return self.values - sums / counts

    def folded(self, turns: float, values: np.ndarray) -> tuple[np.ndarray, int]:
        """The mean of `values` at each bin's phase, and the number of phases that have any."""
        phases = min(max(len(self.bins) // _BINS_PER_PHASE, _FEWEST_PHASES), _MOST_PHASES)
        share_of_turn = self.bins * (turns / self.size) % 1
        phase_of_bin = (share_of_turn * phases + 0.5).astype(int) % phases
        counts = np.bincount(phase_of_bin, self.counts)
        means = np.bincount(phase_of_bin, values * self.counts) / np.maximum(counts, 1)
        return means[phase_of_bin], int((counts > 0).sum())


class Spectrum(NamedTuple):
    """Each array has an entry for each frequency. Those rise evenly from FEWEST_TURNS."""

    turns: np.ndarray
    power: np.ndarray
    chance: np.ndarray  # That noise stands this high at a frequency chosen beforehand.
    p_value: np.ndarray  # That it does anywhere in the search.

    @classmethod
    def of(cls, series: Series) -> "Spectrum":
        most_turns = series.size / 2
        band_count = int(np.ceil(np.log(most_turns / FEWEST_TURNS) / np.log(_BAND_RATIO)))
        lowest_turns = FEWEST_TURNS * _BAND_RATIO ** np.arange(band_count)
        bands = [_band(series, lowest, band_count) for lowest in lowest_turns]
        spectrum = cls(*map(np.concatenate, zip(*bands, strict=True)))

        # The day and the week are asked about beforehand, so they do not pay for the whole search.
        for length in (DAY, WEEK):
            turns = series.span / length
            if FEWEST_TURNS <= turns <= spectrum.turns[-1]:
                place = spectrum.at(turns)
                if_expected = _TRIALS_IF_EXPECTED * spectrum.chance[place]
                spectrum.p_value[place] = min(spectrum.p_value[place], if_expected)
        return spectrum

    def at(self, turns: np.ndarray | float) -> np.ndarray:
        """The places of the frequencies nearest to `turns`."""
        half_spacing = (self.turns[1] - self.turns[0]) / 2
        return np.minimum(np.searchsorted(self.turns, turns - half_spacing), len(self.turns) - 1)


def _band(series: Series, lowest: float, band_count: int) -> Spectrum:
    """The part of the spectrum from `lowest` turns up to _BAND_RATIO times that."""
    grid = np.zeros(series.size)
    grid[series.bins] = series.less_drift(lowest) * series.counts
    length = fft.next_fast_len(series.size * _OVERSAMPLING, real=True)
    frequency, power = signal.periodogram(grid, nfft=length, detrend=False)
    turns = frequency * series.size
    highest = _BAND_RATIO * lowest
    band = slice(*np.searchsorted(turns, [lowest, highest]))

    # The noise at a frequency is judged by its neighbours, a whole turn apart. The power of noise
    # is exponential, so its mean is its median over log 2.
    reach = int(min(1.5 * lowest, _MOST_NOISE_REACH))
    first, last = np.searchsorted(turns, [max(lowest - reach, 1), highest + reach])
    neighbours = slice(first, last, _OVERSAMPLING)
    noise = ndimage.median_filter(power[neighbours], 2 * reach + 1, mode="mirror") / np.log(2)
    never_zero = noise + 1e-300
    ratio = power[band] / np.interp(turns[band], turns[neighbours], never_zero)

    # The ratio is an F statistic. A median has about half the degrees of freedom of a mean, and
    # gaps in the events make neighbouring frequencies alike, which costs some more.
    freedom = 0.6 * reach
    chance = np.exp(-freedom * np.log1p(ratio / freedom))
    trials = _TRIALS_PER_TURN * band_count * len(ratio) / _OVERSAMPLING
    return Spectrum(turns[band], power[band], chance, p_value=np.minimum(chance * trials, 1))
