"""The dense layers of the shared F-MLP, on four examples at a time.

A weight is then loaded once for all four, which matters since the weights outgrow the nearest
cache. `places` are where each example starts in a flat array. An example's result does not depend
on its neighbours.
"""

from typing import Any

import numpy as np

from fourier_beam.models.features.table import FACTORS
from fourier_beam.models.networks.params import LANES
from fourier_beam.models.runtime.jit import helper
from fourier_beam.models.runtime.simd import fma, load, store, total, where_positive, zeros

BLOCK = 4
# The columns of the tables of layers and of outputs: the fields of `Layer` and of `Output`.
WEIGHTS, FIRST, COUNT, TARGET, WIDTH = range(5)
CONSTANT, START, END, WAVES, TERMS, WAVE_START, WAVE_END, LEVEL, LEVELS = range(9)
Four = tuple[Any, Any, Any, Any]
Placed = tuple[np.ndarray, Four]  # An array and its places.


@helper
def numbers(placed: Placed, k: int) -> Four:
    array, (a, b, c, d) = placed
    one, two = array[np.uint64(a + k)], array[np.uint64(b + k)]
    return one, two, array[np.uint64(c + k)], array[np.uint64(d + k)]


@helper
def _vectors(placed: Placed, k: int) -> Four:
    array, (a, b, c, d) = placed
    return load(array, a + k), load(array, b + k), load(array, c + k), load(array, d + k)


@helper
def _same(value: Any) -> Four:
    return value, value, value, value


@helper
def _each(a: Four, b: Four, c: Four) -> Four:
    one, two = fma(a[0], b[0], c[0]), fma(a[1], b[1], c[1])
    return one, two, fma(a[2], b[2], c[2]), fma(a[3], b[3], c[3])


@helper
def _add_all(target: np.ndarray, at: int, a: Four, b: Four) -> None:
    summed = fma(a[1], b[1], fma(a[0], b[0], load(target, at)))
    store(target, at, fma(a[3], b[3], fma(a[2], b[2], summed)))


@helper
def _put(placed: Placed, k: int, signs: Four, values: Four) -> None:
    """The values, where their signs are positive."""
    array, (a, b, c, d) = placed
    store(array, a + k, where_positive(signs[0], values[0]))
    store(array, b + k, where_positive(signs[1], values[1]))
    store(array, c + k, where_positive(signs[2], values[2]))
    store(array, d + k, where_positive(signs[3], values[3]))


@helper
def hidden(
    layers: np.ndarray, sources: np.ndarray, weights: np.ndarray, base: int, z: Placed
) -> None:
    for d in range(len(layers)):
        width, first, count = layers[d, WIDTH], layers[d, FIRST], layers[d, COUNT]
        # An odd last vector is done twice.
        for j in range(0, width, 2 * LANES):
            k, at = min(j + LANES, width - LANES), base + layers[d, WEIGHTS]
            one = other = _same(zeros(weights))
            for i in range(np.uint64(first), np.uint64(first + count)):
                values = numbers(z, sources[i])
                one = _each(_same(load(weights, at + j)), values, one)
                other = _each(_same(load(weights, at + k)), values, other)
                at += width
            _put(z, layers[d, TARGET] + j, one, one)
            _put(z, layers[d, TARGET] + k, other, other)


@helper
def output(
    outputs: np.ndarray,
    o: int,
    weights: np.ndarray,
    base: int,
    forward: tuple[Placed, Placed],
    coefficients: np.ndarray,
    top: int,
) -> Four:
    """Also leaves the output's slope in each unit of z in coefficients[o, example]."""
    basis, z = forward
    start, first, end = outputs[o, START], outputs[o, WAVE_START], outputs[o, END]
    constant, level = base + outputs[o, CONSTANT] - start, base + outputs[o, LEVEL]
    waves, terms = base + outputs[o, WAVES] - first, outputs[o, TERMS]
    result = _same(zeros(weights))
    for k in range(0, outputs[o, LEVELS], LANES):
        result = _each(_same(load(weights, level + k)), _vectors(basis, k), result)
    for j in range(start, end, LANES):
        own, at = _same(load(weights, constant + j)), waves + j
        for k in range(1, terms + 1 if j >= first else 0):
            own = _each(_same(load(weights, at)), numbers(basis, k), own)
            at += end - first
        at = o * BLOCK * top + j
        store(coefficients, at, own[0])
        store(coefficients, at + top, own[1])
        store(coefficients, at + 2 * top, own[2])
        store(coefficients, at + 3 * top, own[3])
        result = _each(own, _vectors(z, j), result)
    return total(result[0]), total(result[1]), total(result[2]), total(result[3])


@helper
def output_backward(
    outputs: np.ndarray, o: int, slopes: Four, forward: tuple[Placed, Placed], gradient: np.ndarray
) -> None:
    basis, z = forward
    start, first, end = outputs[o, START], outputs[o, WAVE_START], outputs[o, END]
    constant, level = outputs[o, CONSTANT] - start, outputs[o, LEVEL]
    waves, terms = outputs[o, WAVES] - first, outputs[o, TERMS]
    for k in range(0, outputs[o, LEVELS], LANES):
        _add_all(gradient, level + k, _vectors(basis, k), slopes)
    for j in range(start, end, LANES):
        units, at = _vectors(z, j), waves + j
        _add_all(gradient, constant + j, units, slopes)
        scaled = _each(units, slopes, _same(zeros(gradient)))
        for k in range(1, terms + 1 if j >= first else 0):
            _add_all(gradient, at, scaled, numbers(basis, k))
            at += end - first


@helper
def hidden_backward(
    shape: tuple[np.ndarray, np.ndarray],
    weights: np.ndarray,
    base: int,
    z: Placed,
    deltas: np.ndarray,
    gradient: np.ndarray,
) -> None:
    """Add to the layers' gradient, and take `deltas`, which have the places of z, back to e."""
    (layers, sources), placed = shape, (deltas, z[1])
    for d in range(len(layers) - 1, -1, -1):
        width, first, count = layers[d, WIDTH], layers[d, FIRST], layers[d, COUNT]
        target = layers[d, TARGET]
        for j in range(0, width, LANES):
            _put(placed, target + j, _vectors(z, target + j), _vectors(placed, target + j))
            own, at = _vectors(placed, target + j), layers[d, WEIGHTS] + j
            for i in range(np.uint64(first), np.uint64(first + count)):
                _add_all(gradient, at, own, numbers(z, sources[i]))
                at += width
        for i in range(1 if d else count - FACTORS, count):
            back, at = _same(zeros(weights)), base + layers[d, WEIGHTS] + i * width
            for j in range(0, width, LANES):
                back = _each(_same(load(weights, at + j)), _vectors(placed, target + j), back)
            one, two, three, four = z[1]
            deltas[np.uint64(one + sources[first + i])] += total(back[0])
            deltas[np.uint64(two + sources[first + i])] += total(back[1])
            deltas[np.uint64(three + sources[first + i])] += total(back[2])
            deltas[np.uint64(four + sources[first + i])] += total(back[3])
