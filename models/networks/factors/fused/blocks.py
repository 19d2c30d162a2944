"""Vector arithmetic on the four examples of a block at once.

A weight is then loaded once for all four, which matters since the weights outgrow the nearest
cache. An example's result does not depend on its neighbours.
"""

from typing import Any, NamedTuple

import numpy as np

from fourier_beam.models.runtime.jit import helper
from fourier_beam.models.runtime.simd import fma, load, store, total, where_positive

Four = tuple[Any, Any, Any, Any]  # A number or a vector for each example.


class Rows(NamedTuple):
    """An array, and where each example's row starts in it."""

    array: np.ndarray
    starts: Four


@helper
def evenly_spaced(array: np.ndarray, first: int, stride: int) -> Rows:
    return Rows(array, (first, first + stride, first + 2 * stride, first + 3 * stride))


@helper
def numbers(rows: Rows, i: int) -> Four:
    """Entry i of each row. An unsigned index spares the test for a negative one."""
    return (
        rows.array[np.uint64(rows.starts[0] + i)],
        rows.array[np.uint64(rows.starts[1] + i)],
        rows.array[np.uint64(rows.starts[2] + i)],
        rows.array[np.uint64(rows.starts[3] + i)],
    )


@helper
def vectors(rows: Rows, i: int) -> Four:
    """The vector from entry i of each row."""
    return (
        load(rows.array, rows.starts[0] + i),
        load(rows.array, rows.starts[1] + i),
        load(rows.array, rows.starts[2] + i),
        load(rows.array, rows.starts[3] + i),
    )


@helper
def for_all(value: Any) -> Four:
    return value, value, value, value


@helper
def fma_each(a: Four, b: Four, c: Four) -> Four:
    """a × b + c, for each example."""
    return (
        fma(a[0], b[0], c[0]),
        fma(a[1], b[1], c[1]),
        fma(a[2], b[2], c[2]),
        fma(a[3], b[3], c[3]),
    )


@helper
def totals(values: Four) -> Four:
    """The sum of each example's vector."""
    return total(values[0]), total(values[1]), total(values[2]), total(values[3])


@helper
def masked(tests: Four, values: Four) -> Four:
    """The values where the tests are positive, and zero elsewhere."""
    return (
        where_positive(tests[0], values[0]),
        where_positive(tests[1], values[1]),
        where_positive(tests[2], values[2]),
        where_positive(tests[3], values[3]),
    )


@helper
def store_each(rows: Rows, i: int, values: Four) -> None:
    store(rows.array, rows.starts[0] + i, values[0])
    store(rows.array, rows.starts[1] + i, values[1])
    store(rows.array, rows.starts[2] + i, values[2])
    store(rows.array, rows.starts[3] + i, values[3])


@helper
def add_numbers(rows: Rows, i: int, values: Four) -> None:
    rows.array[np.uint64(rows.starts[0] + i)] += values[0]
    rows.array[np.uint64(rows.starts[1] + i)] += values[1]
    rows.array[np.uint64(rows.starts[2] + i)] += values[2]
    rows.array[np.uint64(rows.starts[3] + i)] += values[3]


@helper
def add_products(target: np.ndarray, place: int, a: Four, b: Four) -> None:
    """Add a × b of all four examples to one vector of `target`."""
    summed = fma(a[0], b[0], load(target, place))
    summed = fma(a[1], b[1], summed)
    summed = fma(a[2], b[2], summed)
    store(target, place, fma(a[3], b[3], summed))


@helper
def add_scaled(target: np.ndarray, place: int, vector: Any, factor: float) -> None:
    """Add vector × factor to one vector of `target`."""
    store(target, place, fma(vector, factor, load(target, place)))
