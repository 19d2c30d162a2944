"""The report's charts, from the shards of a run."""

import itertools
from collections.abc import Sequence
from datetime import datetime
from typing import Any

import numpy as np

from fourier_beam.models.cycles.durations import (
    DAY,
    HOUR,
    MONTH,
    SECOND,
    WEEK,
    YEAR,
    format_duration,
)
from fourier_beam.models.cycles.zones import MONDAY, parse_origin
from fourier_beam.models.tasks.base import WEIGHT
from fourier_beam.operators.events.alarms import sentence
from fourier_beam.operators.learning.shard import Shard
from fourier_beam.operators.learning.summary import history, summed
from fourier_beam.operators.spec import Spec
from fourier_beam.pipelines.report.charts import COLOURS, GREY, Chart, Series, Ticks
from fourier_beam.pipelines.report.shapes import PeriodShape
from fourier_beam.pipelines.report.words import headline_metric, local_time, wall_times

_POINTS, _GROUPS = 52, 12
_WEEKDAYS = ("Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun")
MONTHS = [(n / 4, name) for n, name in enumerate(("Jan", "Apr", "Jul", "Oct", "Jan"))]
_NAMES = {HOUR: "the hour", DAY: "the day", WEEK: "the week", MONTH: "the month", YEAR: "the year"}


def _micros(text: str) -> int:
    return round(datetime.fromisoformat(text).timestamp() * SECOND)


def timeline(spec: Spec, summary: dict[str, Any]) -> list[Chart]:
    """The last weeks in short intervals, with the alarms."""
    found = summary["timeline"]
    if not found["start"]:
        return []
    first, *rest = times = [_micros(text) for text in found["start"]]
    interval = rest[0] - first if rest else spec.width
    places = np.unique(np.linspace(0, len(times) - 1, 3).astype(int))
    ticks = [(place, local_time(spec, found["start"][place])) for place in places.tolist()]
    marks = [((_micros(a["start"]) - first) / interval, sentence(a)) for a in summary["alarms"]]

    def lines(*names: str) -> list[Series]:
        return [
            Series(name, np.arange(len(times)), np.array(found[name], float), colour)
            for name, colour in zip(names, (COLOURS[0], GREY), strict=False)
        ]

    note = f"In steps of {format_duration(interval)}. A red line is an alarm."
    what = "Confidence and accuracy" if spec.classes else f"The mean of {spec.target}"
    return [
        Chart("Loss of late", note, "", lines("loss"), ticks, marks),
        Chart(f"{what} of late", note, "", lines("predicted", "observed"), ticks, marks),
    ]


def loss_over_time(spec: Spec, shards: Sequence[Shard]) -> Chart:
    metric, label = headline_metric(spec)
    starts, sums = history(shards)
    firsts = np.arange(0, len(starts), -(-len(starts) // _POINTS))
    values = spec.objective.metrics(np.add.reduceat(sums, firsts).transpose(2, 1, 0))[metric]
    series = [
        Series(name, starts[firsts], values[index], colour, kind)
        for index, (name, (kind, colour)) in enumerate(
            zip(spec.scored_models, itertools.product(("line", "dashed"), COLOURS), strict=False)
        )
    ]
    marks = np.unique(np.linspace(starts[0], starts[firsts[-1]], 4).astype(np.int64))
    ticks = list(zip(marks.tolist(), wall_times(spec.clock, marks), strict=True))
    note = "Each event was predicted before its label was learned. Lower is better."
    return Chart(f"{label} over time", note, "", series, ticks)


def _name(length: int) -> str:
    return _NAMES.get(length, format_duration(length))


def _phase_ticks(spec: Spec, length: int) -> Ticks:
    origin = parse_origin(spec.origin)
    if length in (MONTH, YEAR):
        return MONTHS if length == YEAR else [(0, "first day"), (0.5, "middle"), (1, "last day")]
    if length == WEEK:
        return [((MONDAY - origin + n * DAY) % WEEK / WEEK, day) for n, day in enumerate(_WEEKDAYS)]
    if length == DAY:
        return [((hour * HOUR - origin) % DAY / DAY, f"{hour:02}:00") for hour in range(0, 24, 4)]
    return [(n / 4, format_duration(n * length // 4)) for n in range(5)]


def shape(spec: Spec, found: PeriodShape) -> Chart:
    phase = (np.arange(len(found.observed)) + 0.5) / len(found.observed)
    series = [
        Series("predicted at the time", phase, found.predicted, COLOURS[1], "dashed"),
        Series("observed", phase, found.observed, GREY, "dots"),
    ]
    what = f"The share of {spec.classes[0]} in" if spec.classes else "The mean of"
    note = f"{what} {spec.target}, on the {spec.timezone_column or spec.timezone} clock."
    if found.learned is not None:
        series.insert(0, Series("learned", phase, found.learned, COLOURS[0]))
        note += (
            " “Learned” is the newest model on one sample of events, so it shows time's own "
            "effect at today's level."
        )
    return Chart(
        f"The shape of {_name(found.length)}", note, "", series, _phase_ticks(spec, found.length)
    )


def energy(spec: Spec, length: int, energies: np.ndarray) -> Chart:
    harmonics = np.arange(1, len(energies) + 1)
    shares = 100 * energies / energies.sum() if energies.sum() > 1e-20 else np.zeros(len(energies))
    series, left = [], np.ones(len(energies), bool)
    dividing = [period.length for period in spec.periods if length % period.length == 0]
    for colour, shorter in zip(COLOURS, dividing, strict=False):
        own = left & (harmonics % (length // shorter) == 0)
        series.append(Series(f"of {_name(shorter)}", harmonics[own], shares[own], colour, "bars"))
        left &= ~own
    stride = length // dividing[0] if 1 < length // dividing[0] <= len(energies) else 1
    stride *= -(-len(energies) // (8 * stride))
    ticks = [(n, str(n)) for n in range(stride, len(energies) + 1, stride)]
    note = (
        "Per cent of the learned shape's variance. Tall bars at the right call for more harmonics."
    )
    return Chart("Energy per harmonic", note, f"turns in {_name(length)}", series, ticks)


def calibration(spec: Spec, shards: Sequence[Shard], metrics: dict[str, float | None]) -> Chart:
    if spec.quantiles:
        predicted = np.array(spec.quantiles)
        observed = np.array(
            [v for name, v in metrics.items() if name.startswith("coverage")], float
        )
        x_label, note = "quantile", "The share of labels at or below each quantile."
    else:
        sums = summed(shards, "scores/by_value")[0]
        groups = (
            (np.cumsum(sums[WEIGHT]) - sums[WEIGHT]) * _GROUPS // max(sums[WEIGHT].sum(), 1e-300)
        )
        grouped = np.array([np.bincount(groups.astype(int), row) for row in sums])
        predicted, observed = (grouped[1:] / np.where(grouped[0] > 0, grouped[0], np.nan))[
            :, grouped[0] > 0
        ]
        x_label = "confidence in the chosen class" if spec.classes else "predicted"
        outcome = "accuracy" if spec.classes else "mean label"
        note = f"The {outcome} in groups of events with similar predictions."
    ends = np.array([predicted.min(), predicted.max()]) if len(predicted) else np.array([0.0, 1.0])
    series = [
        Series("observed", predicted, observed, COLOURS[0], "dots"),
        Series("perfect", ends, ends, GREY, "dashed"),
    ]
    return Chart("Calibration", note, x_label, series)
