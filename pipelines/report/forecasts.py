"""A forecaster's charts: its series, its error by lead, and what the calendar does."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fourier_beam.models.cycles.clock import to_wall
from fourier_beam.models.cycles.durations import DAY
from fourier_beam.models.cycles.zones import parse_origin
from fourier_beam.models.forecasting.fused.arrays import TRACE_POINT, as_records
from fourier_beam.models.forecasting.fused.scores import TRACED_SERIES
from fourier_beam.operators.learning import forecasts
from fourier_beam.operators.learning.driver import ShardDriver
from fourier_beam.operators.learning.metrics import days
from fourier_beam.operators.learning.scores import summed
from fourier_beam.operators.learning.shard import Shard
from fourier_beam.operators.spec import Spec
from fourier_beam.pipelines.report.charts import COLOURS, GREY, Chart, Series, Ticks
from fourier_beam.pipelines.report.figures import MONTHS
from fourier_beam.pipelines.report.words import last_season

_SHOWN_SERIES = 4
_MOST_LEADS = 700
_FEWEST_WEEKS = 26  # With labels, for a chart of the year.
_TIME_MARKS = 4
_MOST_DAYS_WITH_HOURS = 4  # The marks of a longer chart are dates alone.
_ACTUAL_COLOUR = "#1c2026"


class _Trace(NamedTuple):
    """The recent forecasts of one series at the horizon."""

    shard_number: int
    entry: int
    points: np.ndarray  # Of TRACE_POINT, in no order.


def series_charts(spec: Spec, shards: Sequence[Shard]) -> list[Chart]:
    """A chart for each of the largest series whose recent forecasts were kept."""
    traces = [trace for shard in shards for trace in _traces(shard)]
    if not traces:
        return []
    traces.sort(key=lambda trace: -np.abs(trace.points["label"]).mean())
    completed_shards = ShardDriver(shards).completed()[0]
    return [_series_chart(spec, completed_shards, trace) for trace in traces[:_SHOWN_SERIES]]


def _traces(shard: Shard) -> list[_Trace]:
    ranks = shard.state["forecast/rank"]
    slots = shard.state["series/slots"]
    rings = as_records(shard.state["scores/trace"], TRACE_POINT)
    traces = []
    for entry in np.flatnonzero((ranks > 0) & (ranks <= TRACED_SERIES)):
        ring = rings[slots[entry], ranks[entry] - 1]
        points = ring[~np.isnan(ring["tick"])]
        if len(points):
            # Where a tick had no label, the ring still has a point of an earlier turn.
            is_recent = points["tick"] > points["tick"].max() - len(ring)
            traces.append(_Trace(shard.number, int(entry), points[is_recent]))
    return traces


def _series_chart(spec: Spec, shards: Sequence[Shard], trace: _Trace) -> Chart:
    """Its x axis is in ticks."""
    shard = next(shard for shard in shards if shard.number == trace.shard_number)
    times = forecasts.coming_times(shards, min(forecasts.lead_count(spec, None), _MOST_LEADS))
    coming = forecasts.of_series(shard, np.array([trace.entry]), times)
    coming_ticks = (to_wall(spec.timezone, times) - parse_origin(spec.origin)) // spec.width
    quantile_names = [name for name in coming.column_names if name.startswith("q")]
    low = quantile_names[0]
    high = quantile_names[-1]

    # A tick without a point is NaN, which breaks the lines there.
    ticks = np.arange(trace.points["tick"].min(), trace.points["tick"].max() + 1)
    past = np.full(len(ticks), np.nan, TRACE_POINT)
    past[(trace.points["tick"] - ticks[0]).astype(int)] = trace.points

    lines = [
        Series("actual", ticks, past["label"], _ACTUAL_COLOUR, "thin"),
        Series(f"forecast {spec.horizon} ahead", ticks, past["mean"], COLOURS[0], "thin"),
        Series("coming", coming_ticks, _numbers(coming, "prediction"), COLOURS[1], "thin"),
        Series(f"{low} to {high}", ticks, past["low"], COLOURS[0], "band", past["high"]),
        Series("", coming_ticks, _numbers(coming, low), COLOURS[1], "band", _numbers(coming, high)),
    ]
    name = " ".join(coming[role][0].as_py() for role in ("key", "series") if getattr(spec, role))
    note = f"The last forecasts beside what came, and the next {spec.horizon}."
    if spec.features:
        note += " The coming ones take the features to be as usual."
    marks = _time_marks(spec, ticks[0], coming_ticks[-1])
    return Chart(name or spec.target, note, "", lines, marks)


def _numbers(table: pa.Table, name: str) -> np.ndarray:
    return pc.fill_null(table[name], np.nan).to_numpy()


def _time_marks(spec: Spec, first_tick: float, last_tick: float) -> Ticks:
    """A few labelled places on an axis of ticks, each at a whole day or minute."""
    origin = parse_origin(spec.origin)
    ticks = np.unique(np.linspace(first_tick, last_tick, _TIME_MARKS).astype(np.int64))
    is_long = (last_tick - first_tick) * spec.width > _MOST_DAYS_WITH_HOURS * DAY
    walls = (ticks * spec.width + origin).astype("datetime64[us]")
    rounded = walls.astype("datetime64[D]" if is_long else "datetime64[m]")
    places = (rounded.astype("datetime64[us]").astype(np.int64) - origin) / spec.width
    texts = [str(wall).replace("T", " ") for wall in rounded]
    return list(zip(places, texts, strict=True))


def lead_charts(spec: Spec, summary: dict[str, Any]) -> list[Chart]:
    """The error and the band's coverage at each fitted lead."""
    rows = [row for row in summary["forecast"]["by_lead"] if row["labelled"]]
    places = np.arange(len(rows))
    marks = [(place, row["ahead"]) for place, row in enumerate(rows)]

    def by_lead(figure: str) -> np.ndarray:
        return np.array([row[figure] for row in rows], float)

    errors = [
        Series("forecast", places, by_lead("rmse"), COLOURS[0]),
        Series(last_season(summary), places, by_lead("last_season_rmse"), GREY, "dashed"),
    ]
    levels = spec.quantiles or (0.0,)
    aim = np.full(len(rows), 100 * (levels[-1] - levels[0]))
    coverage = [
        Series("covered", places, 100 * by_lead("coverage"), COLOURS[0], "dots"),
        Series("aim", places, aim, GREY, "dashed"),
    ]
    coverage_note = "Per cent of the labels inside the band."
    return [
        Chart("RMSE by lead", "Lower is better.", "ahead", errors, marks),
        Chart("Coverage by lead", coverage_note, "ahead", coverage, marks),
    ]


def year_charts(spec: Spec, shards: Sequence[Shard]) -> list[Chart]:
    """The mean label and forecast by the week of the year, once there is half a year of them."""
    sums = summed(shards, "scores/by_week")
    if np.count_nonzero(sums[days.LABELS]) < _FEWEST_WEEKS:
        return []
    with np.errstate(invalid="ignore"):
        means = sums / sums[days.LABELS]
    phase = (np.arange(days.WEEKS) + 0.5) / days.WEEKS
    lines = [
        Series("forecast", phase, means[days.FORECAST], COLOURS[1], "dashed"),
        Series("observed", phase, means[days.OBSERVED], GREY, "dots"),
    ]
    note = f"The mean of {spec.target} by week."
    return [Chart("The shape of the year", note, "", lines, MONTHS)]


class HolidayRow(NamedTuple):
    """One kind of day. The two changes are from the labels of a season earlier, as in "−40%"."""

    kind: str
    labels: int
    observed_change: str
    forecast_change: str


def holiday_rows(shards: Sequence[Shard]) -> list[HolidayRow]:
    rows = []
    for kind, sums in zip(days.KINDS, summed(shards, "scores/by_day").T, strict=True):
        earlier = sums[days.EARLIER]
        if earlier > 0:
            row = HolidayRow(
                kind=kind,
                labels=int(sums[days.LABELS]),
                observed_change=f"{sums[days.OBSERVED] / earlier - 1:+.0%}",
                forecast_change=f"{sums[days.FORECAST] / earlier - 1:+.0%}",
            )
            rows.append(row)
    return rows
