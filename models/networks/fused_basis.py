"""The basis in time, for compiled code. `Basis.at` is its plain form."""

import functools

import numpy as np

from fourier_beam.models.cycles.basis import Basis
from fourier_beam.models.networks.params import LANES, padded
from fourier_beam.models.runtime.jit import helper
from fourier_beam.models.runtime.simd import fma, load, nearest, store

# A wave table has a row for each period, and then these rows.
_SHIFT = 0
_AMPLITUDE = 1
_SHARPNESS = 2
_ROWS_AFTER_PERIODS = 3
# The odd polynomial nearest to sin 2πx on [−½, ½], highest power first. It errs by under 1e-7.
_SINE = (-12.2688599, 41.2037436, -76.5796879, 81.5961388, -41.3414194, 6.28318279)
# The exponent of a Gaussian bump stops here, far above the denormal numbers.
_LEAST_EXPONENT = -30.0


@functools.lru_cache(64)
def wave_table(basis: Basis) -> np.ndarray:
    """The basis as one array, [periods + 3, W], with W padded to whole vectors.

    Its rows are each term's turns per period, and then its shift, amplitude and sharpness.
    """
    turns, shift, amplitude = basis.terms()
    waves = np.zeros((len(basis.periods) + _ROWS_AFTER_PERIODS, padded(len(basis))), np.float32)
    waves[:, : len(basis)] = np.vstack([turns, shift, amplitude, basis.sharpness()])
    return waves


@helper
def period_count(waves: np.ndarray) -> int:
    return len(waves) - _ROWS_AFTER_PERIODS


@helper
def evaluate_basis(waves: np.ndarray, phase: np.ndarray, event: int, basis: np.ndarray) -> None:
    """Fill `basis` [W] with the terms at `phase[event]`. `waves` is a `wave_table`."""
    periods = period_count(waves)
    terms = len(basis)
    for w in range(0, terms, LANES):
        turns = load(waves, (periods + _SHIFT) * terms + w)
        for period in range(periods):
            turns = fma(load(waves, period * terms + w), phase[event, period], turns)
        amplitude = load(waves, (periods + _AMPLITUDE) * terms + w)
        store(basis, w, _sine_of_turns(turns) * amplitude)

    # Term 0 is the constant. The other terms are either all waves or all Gaussian bumps.
    if waves[periods + _SHARPNESS, 1] > 0:
        _sharpen_to_bumps(waves, basis)


@helper
def _sine_of_turns(turns: np.ndarray) -> np.ndarray:
    """sin 2πx of a vector, by Horner's rule."""
    x = turns - nearest(turns)
    square = x * x
    polynomial = fma(square, _SINE[0], _SINE[1])
    polynomial = fma(polynomial, square, _SINE[2])
    polynomial = fma(polynomial, square, _SINE[3])
    polynomial = fma(polynomial, square, _SINE[4])
    polynomial = fma(polynomial, square, _SINE[5])
    return polynomial * x


@helper
def _sharpen_to_bumps(waves: np.ndarray, basis: np.ndarray) -> None:
    """Replace each term's sine s by exp(sharpness × (s − 1))."""
    periods = period_count(waves)
    for w in range(len(basis)):
        amplitude = waves[periods + _AMPLITUDE, w]
        sharpness = waves[periods + _SHARPNESS, w]
        if sharpness > 0:
            sine = basis[w] / amplitude
            basis[w] = amplitude * np.exp(max(sharpness * (sine - 1), _LEAST_EXPONENT))
