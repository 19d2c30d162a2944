"""The report's charts, from the shards of a run."""

import itertools
from collections.abc import Sequence
from datetime import datetime
from typing import Any, NamedTuple

import numpy as np

from fourier_beam.models.cycles.clock import BEFORE_ALL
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
from fourier_beam.models.tasks.base import LOSS, OBSERVED, PREDICTED, WEIGHT
from fourier_beam.operators.learning import scores
from fourier_beam.operators.learning.metrics.comparison import OURS, THEIRS
from fourier_beam.operators.learning.metrics.evaluator import BY_VALUE
from fourier_beam.operators.learning.metrics.timeline import Blocks
from fourier_beam.operators.learning.shard import Shard
from fourier_beam.operators.learning.summary import iso
from fourier_beam.operators.spec import Spec
from fourier_beam.pipelines.report import words
from fourier_beam.pipelines.report.charts import COLOURS, GREY, Chart, Series, Ticks
from fourier_beam.pipelines.report.incidents import incidents_of
from fourier_beam.pipelines.report.shapes import PeriodShape

_MOST_POINTS = 52  # Of a line over the whole run.
_CALIBRATION_GROUPS = 12
_MOST_HARMONIC_TICKS = 8
_PUBLISHED = "as published"
_WEEKDAYS = ("Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun")
MONTHS = [(n / 4, name) for n, name in enumerate(("Jan", "Apr", "Jul", "Oct", "Jan"))]
_NAMES = {HOUR: "the hour", DAY: "the day", WEEK: "the week", MONTH: "the month", YEAR: "the year"}


# The whole run.


def _fewer(blocks: Blocks) -> Blocks:
    """Neighbouring blocks added up, so that there are at most _MOST_POINTS."""
    stride = -(-len(blocks.first_cycles) // _MOST_POINTS)
    firsts = np.arange(0, len(blocks.first_cycles), stride)
    sums = np.add.reduceat(blocks.sums, firsts)
    return Blocks(blocks.first_cycles[firsts], sums, blocks.length * stride)


def gain_over_time(spec: Spec, shards: Sequence[Shard]) -> list[Chart]:
    """No chart, if the model has been compared with no rival."""
    names = {"running_mean": "over a constant", "baseline": f"over {spec.baseline}"}
    lines = []
    for (rival, by_shard), colour in zip(scores.comparisons(shards).items(), COLOURS, strict=False):
        blocks = scores.blocks_of(by_shard)
        if not len(blocks.first_cycles):
            continue
        blocks = _fewer(blocks)
        losses = blocks.sums[..., LOSS]
        with np.errstate(divide="ignore", invalid="ignore"):
            gains = 100 * (1 - losses[:, OURS] / losses[:, THEIRS])
        times = by_shard[0].hours.starts(blocks.first_cycles)
        lines.append(Series(names[rival], times, gains, colour))
    if not lines:
        return []
    all_times = np.concatenate([line.x for line in lines])
    ends = np.array([all_times.min(), all_times.max()])
    lines.append(Series("", ends, np.zeros(2), GREY, "dashed"))
    marks = np.unique(np.linspace(ends.min(), ends.max(), 3).astype(np.int64)).tolist()
    ticks = [(mark, words.local_time(spec, iso(mark))) for mark in marks]
    note = "Per cent of the rival's loss that the model saves. Below zero, the rival is better."
    return [Chart("Gain over time", note, "", lines, ticks)]


def loss_over_time(spec: Spec, shards: Sequence[Shard]) -> Chart:
    metric, label = words.headline_metric(spec)
    blocks = _fewer(scores.history(shards))
    cycles = blocks.first_cycles
    by_model = spec.objective.metrics(blocks.sums.transpose(2, 1, 0))[metric]
    styles = itertools.product(("line", "dashed"), COLOURS)
    lines = [
        Series(name, cycles, values, colour, kind)
        for name, values, (kind, colour) in zip(spec.scored_models, by_model, styles, strict=False)
    ]
    marks = np.unique(np.linspace(cycles[0], cycles[-1], 4).astype(np.int64))
    ticks = list(zip(marks.tolist(), words.wall_times(spec.clock, marks), strict=True))
    note = "Each event was predicted before its label was learned. Lower is better."
    return Chart(f"{label} over time", note, "", lines, ticks)


def calibration(spec: Spec, shards: Sequence[Shard], metrics: dict[str, float | None]) -> Chart:
    if spec.quantiles:
        predicted = np.array(spec.quantiles)
        shares = [share for name, share in metrics.items() if name.startswith("coverage")]
        observed = np.array(shares, float)
        x_label = "quantile"
        note = "The share of labels at or below each quantile."
    else:
        predicted, observed = _in_equal_groups(scores.summed(shards, BY_VALUE)[0])
        x_label = "confidence in the chosen class" if spec.classes else "predicted"
        outcome = "accuracy" if spec.classes else "mean label"
        note = f"The {outcome} in groups of events with similar predictions."
    ends = np.array([predicted.min(), predicted.max()]) if len(predicted) else np.array([0.0, 1.0])
    series = [
        Series("observed", predicted, observed, COLOURS[0], "dots"),
        Series("perfect", ends, ends, GREY, "dashed"),
    ]
    return Chart("Calibration", note, x_label, series)


def _in_equal_groups(by_value: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The mean prediction and label of groups of neighbouring bins, each of about one weight."""
    by_value = by_value[:, by_value[WEIGHT] > 0]
    weights = by_value[WEIGHT]
    weight_before = np.cumsum(weights) - weights
    group_of_bin = (weight_before * _CALIBRATION_GROUPS // weights.sum()).astype(int)
    sums = np.array([np.bincount(group_of_bin, term) for term in by_value])
    sums = sums[:, sums[WEIGHT] > 0]
    return sums[PREDICTED] / sums[WEIGHT], sums[OBSERVED] / sums[WEIGHT]


# The last weeks, in short intervals and with the incidents.


class _Line(NamedTuple):
    figure: str  # In the timeline of summary.json.
    name: str
    colour: str


def recent_loss(spec: Spec, shards: Sequence[Shard], summary: dict[str, Any]) -> list[Chart]:
    lines = [_Line("loss", "loss", COLOURS[0]), _Line("published_loss", _PUBLISHED, COLOURS[2])]
    return _recent(f"Recent {spec.objective.loss_title}", lines, spec, shards, summary)


def recent_means(spec: Spec, shards: Sequence[Shard], summary: dict[str, Any]) -> list[Chart]:
    title = "Recent confidence and accuracy" if spec.classes else f"Recent mean of {spec.target}"
    lines = [
        _Line("predicted", "confidence" if spec.classes else "predicted", COLOURS[0]),
        _Line("published_predicted", _PUBLISHED, COLOURS[2]),
        _Line("observed", "accuracy" if spec.classes else "observed", GREY),
    ]
    return _recent(title, lines, spec, shards, summary)


def _recent(
    title: str, wanted: list[_Line], spec: Spec, shards: Sequence[Shard], summary: dict[str, Any]
) -> list[Chart]:
    """Those of the lines that the timeline has. No chart if that is empty."""
    timeline = summary["timeline"]
    starts = timeline["start"]
    if not starts:
        return []
    first = _micros(starts[0])
    interval = spec.width
    if len(starts) > 1 and not spec.months:
        interval = _micros(starts[1]) - first
    places = np.arange(len(starts))
    is_warm_up = first + places * interval <= _end_of_warm_up(shards, summary)
    lines = []
    for line in wanted:
        if line.figure in timeline:
            values = np.array(timeline[line.figure], float)
            values[is_warm_up] = np.nan
            lines.append(Series(line.name, places, values, line.colour))

    labelled_places = np.unique(np.linspace(0, len(starts) - 1, 3).astype(int)).tolist()
    ticks = [(place, words.local_time(spec, starts[place])) for place in labelled_places]
    marks = [
        ((_micros(incident.start) - first) / interval, incident.text)
        for incident in incidents_of(summary)
    ]
    note = f"In steps of {format_duration(interval)}. An upright line is an incident."
    return [Chart(title, note, "", lines, ticks, marks)]


def _end_of_warm_up(shards: Sequence[Shard], summary: dict[str, Any]) -> int:
    """The start of the interval in which the first key's warm-up ended. It would dwarf the rest."""
    if not summary["warm_up"]["labelled"]:
        return BEFORE_ALL
    by_shard = scores.comparisons(shards)["running_mean"]
    hours = scores.blocks_of(by_shard).first_cycles
    return int(by_shard[0].hours.starts(hours)[0]) if len(hours) else BEFORE_ALL


def _micros(text: str) -> int:
    return round(datetime.fromisoformat(text).timestamp() * SECOND)


# The periods.


def _name(length: int) -> str:
    return _NAMES.get(length, format_duration(length))


def _phase_ticks(spec: Spec, length: int) -> Ticks:
    origin = parse_origin(spec.origin)
    if length == YEAR:
        return MONTHS
    if length == MONTH:
        return [(0, "first day"), (0.5, "middle"), (1, "last day")]
    if length == WEEK:
        return [((MONDAY - origin + n * DAY) % WEEK / WEEK, day) for n, day in enumerate(_WEEKDAYS)]
    if length == DAY:
        return [((hour * HOUR - origin) % DAY / DAY, f"{hour:02}:00") for hour in range(0, 24, 4)]
    return [(n / 4, format_duration(n * length // 4)) for n in range(5)]


def shape(spec: Spec, period: PeriodShape) -> Chart:
    phase = (np.arange(len(period.observed)) + 0.5) / len(period.observed)
    series = [
        Series("predicted at the time", phase, period.predicted, COLOURS[1], "dashed"),
        Series("observed", phase, period.observed, GREY, "dots"),
    ]
    quantity = f"The share of “{spec.classes[0]}” in" if spec.classes else "The mean of"
    note = f"{quantity} {spec.target}, on the {spec.timezone_column or spec.timezone} clock."
    if period.learned is not None:
        series.insert(0, Series("learned", phase, period.learned, COLOURS[0]))
        note += (
            " “Learned” is time's own effect: the newest model on one sample of events, "
            "without drift and at the run's mean level."
        )
    title = f"The shape of {_name(period.length)}"
    return Chart(title, note, "", series, _phase_ticks(spec, period.length))


def energy(spec: Spec, length: int, energies: np.ndarray) -> Chart:
    """Each harmonic has the colour of the shortest period that it is a harmonic of."""
    harmonics = np.arange(1, len(energies) + 1)
    shares = np.zeros(len(energies))
    if energies.sum() > 1e-20:
        shares = 100 * energies / energies.sum()
    dividing_lengths = [period.length for period in spec.periods if length % period.length == 0]

    bars = []
    is_undrawn = np.ones(len(energies), bool)
    for colour, shorter in zip(COLOURS, dividing_lengths, strict=False):
        chosen = is_undrawn & (harmonics % (length // shorter) == 0)
        bars.append(
            Series(f"of {_name(shorter)}", harmonics[chosen], shares[chosen], colour, "bars")
        )
        is_undrawn &= ~chosen

    turns_of_shortest = length // dividing_lengths[0]
    stride = turns_of_shortest if turns_of_shortest <= len(energies) else 1
    stride *= -(-len(energies) // (_MOST_HARMONIC_TICKS * stride))
    ticks = [(n, str(n)) for n in range(stride, len(energies) + 1, stride)]
    note = (
        "Per cent of the learned shape's variance. Tall bars at the right call for more harmonics."
    )
    return Chart("Energy per harmonic", note, f"turns in {_name(length)}", bars, ticks)
