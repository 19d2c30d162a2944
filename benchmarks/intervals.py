"""How often the 95% interval of `compare` holds the true difference, on made-up streams.

    python -m benchmarks.intervals

Each stream has two weeks of differences between two models' losses, whose true mean is zero. The
interval is shown beside one that takes the rows to be independent.
"""

import argparse
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.signal import lfilter

from fourier_beam.pipelines.comparison.interval import LossSums

HOUR = 3600
DAYS = 14
SPAN = DAYS * 24 * HOUR
ROWS = 20_000


class Stream(NamedTuple):
    time: np.ndarray  # In seconds.
    difference: np.ndarray


def independent(rng: np.random.Generator) -> Stream:
    return Stream(rng.integers(0, SPAN, ROWS), rng.normal(size=ROWS))


def rare_positives(rng: np.random.Generator) -> Stream:
    """One row in 200 has nearly all of the difference."""
    return Stream(rng.integers(0, SPAN, ROWS), (rng.random(ROWS) < 0.005) - 0.005)


def requests(rng: np.random.Generator) -> Stream:
    """A dozen rows share a time, and half of their variance."""
    return _in_groups(rng, np.full(ROWS // 12, 12), seconds_apart=0)


def sittings(rng: np.random.Generator) -> Stream:
    """Most users bring a few rows, and some bring thousands within an hour."""
    sizes = np.minimum(rng.pareto(1.1, ROWS // 25) * 4 + 1, ROWS // 4).astype(int)
    return _in_groups(rng, sizes, seconds_apart=1)


def _in_groups(rng: np.random.Generator, sizes: np.ndarray, seconds_apart: int) -> Stream:
    group = np.repeat(np.arange(len(sizes)), sizes)
    place_in_group = np.arange(len(group)) - (np.cumsum(sizes) - sizes)[group]
    time = rng.integers(0, SPAN, len(sizes))[group] + seconds_apart * place_in_group
    return Stream(time, rng.normal(size=len(sizes))[group] + rng.normal(size=len(group)))


def _drifting(rng: np.random.Generator, time: np.ndarray, hours: float) -> Stream:
    """One model is ahead for about so many hours at a time, and then the other."""
    kept = np.exp(-1 / hours)
    shocks = rng.normal(size=2 * SPAN // HOUR) * np.sqrt(1 - kept**2)
    by_hour = lfilter([1], [1, -kept], shocks)[SPAN // HOUR :]
    return Stream(time, 0.3 * by_hour[time // HOUR] + rng.normal(size=len(time)))


def errors_of_hours(rng: np.random.Generator) -> Stream:
    return _drifting(rng, rng.integers(0, SPAN, ROWS), hours=3)


def errors_of_a_day(rng: np.random.Generator) -> Stream:
    return _drifting(rng, rng.integers(0, SPAN, ROWS), hours=24)


def bursts(rng: np.random.Generator) -> Stream:
    """Errors that last for hours, where a few hours have much of the traffic."""
    traffic = rng.lognormal(sigma=2, size=SPAN // HOUR)
    hours = rng.choice(len(traffic), ROWS, p=traffic / traffic.sum())
    return _drifting(rng, hours * HOUR + rng.integers(0, HOUR, ROWS), hours=3)


STREAMS: dict[str, Callable[[np.random.Generator], Stream]] = {
    "independent rows": independent,
    "rare positives": rare_positives,
    "requests of 12 rows": requests,
    "long sittings": sittings,
    "errors that last 3 hours": errors_of_hours,
    "errors that last a day": errors_of_a_day,
    "bursts of traffic": bursts,
}


class Coverage(NamedTuple):
    ours: float
    by_rows: float
    width: float  # Of our interval, over that of an interval that knows the true variance.


def coverage(make: Callable[[np.random.Generator], Stream], trials: int) -> Coverage:
    rng = np.random.default_rng(0)
    means, margins, margins_by_rows = np.empty((3, trials))
    for trial in range(trials):
        time, difference = make(rng)
        order = np.argsort(time)
        sums = LossSums(len(time))
        losses = np.array([difference[order], np.zeros(len(time))])
        sums.add(time[order], np.ones(len(time)), losses)
        interval = sums.difference().interval
        assert interval
        means[trial] = difference.mean()
        margins[trial] = (interval[1] - interval[0]) / 2
        margins_by_rows[trial] = 1.96 * difference.std() / np.sqrt(len(time))
    return Coverage(
        ours=float(np.mean(np.abs(means) <= margins)),
        by_rows=float(np.mean(np.abs(means) <= margins_by_rows)),
        width=float(margins.mean() / (1.96 * means.std())),
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=2000)
    trials = parser.parse_args().trials
    print(
        "| Stream | `compare` | If rows were independent | Width ÷ the ideal |\n|---|---|---|---|"
    )
    for name, make in STREAMS.items():
        result = coverage(make, trials)
        print(f"| {name} | {result.ours:.1%} | {result.by_rows:.1%} | {result.width:.2f} |")


if __name__ == "__main__":
    main()
