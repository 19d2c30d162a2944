"""The basis in time: the constant, then a cosine and a sine per frequency, or Gaussian bumps."""

from dataclasses import dataclass, replace
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from fourier_beam.models.cycles.durations import CALENDAR

# Over its first turns a wave of the month or the year looks like drift, so it learns slowly.
CALENDAR_SCALE = 0.1

# Waves are put in order of rank. Harmonic n of the shortest period has rank n. The other waves have
# the rank of their harmonic, plus a delay.
_LOW_HARMONICS = 3
_LOW_HARMONIC_DELAY = 2
_HIGH_HARMONIC_DELAY = 12
_CALENDAR_DELAY = 1000

# A cosine is a sine that is shifted by this part of a turn.
_COSINE_SHIFT = 0.25


class Wave(NamedTuple):
    """Two terms of the basis: the cosine and the sine of one frequency, or two bumps."""

    period: int  # An index into Basis.periods.
    harmonic: int
    amplitude: float
    # Above zero, the pair is two opposite bumps exp(sharpness × (cos 2π(phase − centre) − 1)).
    sharpness: float = 0.0
    centre: float = 0.0


class Sines(NamedTuple):
    """The terms as sines: term k is amplitude[k] × sin 2π(phases @ turns[:, k] + shift[k])."""

    turns: np.ndarray  # [periods, W]
    shift: np.ndarray  # [W]
    amplitude: np.ndarray  # [W]


@dataclass(frozen=True)
class Basis:
    """W functions of the phases of some periods. Term 0 is 1, and each wave adds two terms."""

    periods: tuple[int, ...]  # Their lengths, shortest first.
    waves: tuple[Wave, ...] = ()

    @classmethod
    def of(
        cls,
        harmonics: tuple[tuple[int, int], ...],
        scale: float = 1.0,
        decay: float = 0.0,
        long_scale: float = 1.0,
    ) -> "Basis":
        """The union of the frequencies of (period, harmonics) pairs, shortest period first.

        A wave of n turns per shortest period has amplitude `scale` × max(n, 1)^−decay, times
        `long_scale` unless n is whole. The waves that usually matter most come first, so that a
        model can give the first few a richer coefficient function than the rest.
        """
        periods = tuple(length for length, _ in harmonics)
        # By its turns per shortest period, each wave with its rank.
        ranked: dict[Fraction, tuple[int, Wave]] = {}
        for index, (length, count) in enumerate(harmonics):
            for harmonic in range(1, count + 1):
                turns = Fraction(harmonic * periods[0], length)
                if turns in ranked:  # The week's seventh harmonic is the day's first.
                    continue
                amplitude = scale * max(float(turns), 1.0) ** -decay
                if turns.denominator == 1:
                    rank = int(turns)
                else:
                    is_low = harmonic <= _LOW_HARMONICS
                    rank = harmonic + (_LOW_HARMONIC_DELAY if is_low else _HIGH_HARMONIC_DELAY)
                    amplitude *= long_scale
                    if length in CALENDAR.values():
                        rank += _CALENDAR_DELAY
                        amplitude *= CALENDAR_SCALE
                ranked[turns] = rank, Wave(index, harmonic, amplitude)
        return cls(periods, tuple(wave for _, wave in sorted(ranked.values())))

    @classmethod
    def gaussian(cls, harmonics: tuple[tuple[int, int], ...], scale: float = 1.0) -> "Basis":
        """Periodic Gaussian kernels, two for each harmonic, one standard deviation apart."""
        waves = []
        for index, (_, count) in enumerate(harmonics):
            # The squares of bumps of height 1 add up to about √π, or 1.8, at any phase. This makes
            # them add up to `count`, as those of so many sines and cosines do.
            amplitude = scale * (count / 1.8) ** 0.5
            sharpness = (count / np.pi) ** 2
            for place in range(count):
                centre = place / (2 * count)
                waves.append(Wave(index, 1, amplitude, sharpness, centre))
        return cls(tuple(length for length, _ in harmonics), tuple(waves))

    def __len__(self) -> int:
        return 1 + 2 * len(self.waves)

    def first(self, waves: int) -> "Basis":
        return replace(self, waves=self.waves[:waves])

    def terms(self) -> Sines:
        # The constant is a cosine that never turns.
        turns = np.zeros((len(self.periods), len(self)))
        shift = np.full(len(self), _COSINE_SHIFT)
        amplitude = np.ones(len(self))
        for index, wave in enumerate(self.waves):
            pair = _terms_of_wave(index)
            turns[wave.period, pair] = wave.harmonic
            amplitude[pair] = wave.amplitude
            if wave.sharpness:  # The second bump is half a turn from the first.
                shift[pair] = _COSINE_SHIFT - wave.centre, _COSINE_SHIFT + 0.5 - wave.centre
            else:
                shift[pair] = _COSINE_SHIFT, 0
        return Sines(turns, shift, amplitude)

    def sharpness(self) -> np.ndarray:
        """[W]. Where it is not zero, a term's sine s is replaced by exp(sharpness × (s − 1))."""
        sharpness = np.zeros(len(self))
        for index, wave in enumerate(self.waves):
            sharpness[_terms_of_wave(index)] = wave.sharpness
        return sharpness

    def at(self, phase: np.ndarray) -> np.ndarray:
        """The terms [B, W] at `phase` [B, periods]."""
        terms = self.terms()
        sharpness = self.sharpness()
        turns = (phase[:, :, None] * terms.turns).sum(axis=1) + terms.shift
        sines = np.sin(2 * np.pi * turns)
        bumps = np.exp(sharpness * (sines - 1))
        return np.where(sharpness > 0, bumps, sines) * terms.amplitude


def _terms_of_wave(index: int) -> slice:
    first = 1 + 2 * index
    return slice(first, first + 2)
