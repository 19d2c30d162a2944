"""The series that a reader can choose among: each with its past forecasts and its coming ones."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fourier_beam.models.cycles.clock import to_wall
from fourier_beam.models.cycles.durations import DAY
from fourier_beam.models.forecasting.fused.arrays import NEVER, SCORE, TRACE_POINT, as_records
from fourier_beam.operators.learning import forecasts
from fourier_beam.operators.learning.driver import ShardDriver
from fourier_beam.operators.learning.series_scores import SeriesScores
from fourier_beam.operators.learning.shard import Shard
from fourier_beam.operators.spec import Spec
from fourier_beam.pipelines.report import words
from fourier_beam.pipelines.report.charts import COLOURS, Chart, Series, Ticks

_SHOWN = 8  # Of the largest series, and of the worst.
_MOST_DRAWN_LEADS = 700
_MOST_LISTED_LEADS = 168
_TIME_MARKS = 4
_MOST_DAYS_WITH_HOURS = 4  # The marks of a longer chart are dates alone.
_ACTUAL_COLOUR = "#1c2026"


class ShownSeries(NamedTuple):
    name: str
    chart: Chart
    titles: list[str]  # Of the columns of the coming values.
    coming: list[list[str]]  # Their rows, and then one for their total.


class SeriesChoice(NamedTuple):
    shown: list[ShownSeries]
    groups: dict[str, list[int]]  # By title, the places of its series in `shown`.


class _Place(NamedTuple):
    shard: int  # Its place among the shards.
    entry: int


def series_choice(spec: Spec, shards: Sequence[Shard]) -> SeriesChoice:
    """The largest series, and those whose squared error is furthest above their baseline's."""
    shards, _ = ShardDriver(shards).completed()
    times = forecasts.coming_times(shards, min(spec.horizon_ticks, _MOST_DRAWN_LEADS))
    if not len(times):
        return SeriesChoice([], {})
    places: list[_Place] = []
    sizes = []
    scores = []
    for number, shard in enumerate(shards):
        is_traced = shard.state["scores/traced_until"][:, 0] != NEVER
        entries = np.flatnonzero(is_traced & ~forecasts.have_ended(shard, times))
        places += [_Place(number, entry) for entry in entries.tolist()]
        labels = as_records(shard.state["scores/series_trace"], TRACE_POINT)["label"][entries]
        sizes.append(np.nanmean(np.abs(labels), axis=1))
        scores.append(as_records(SeriesScores.of(shard.state).sums, SCORE)[entries])
    score = np.concatenate(scores)
    excess = score["squared"] - score["baseline_squared"]

    ranked = {"The largest": _highest(np.concatenate(sizes))}
    if len(places) > _SHOWN:
        ranked["The largest errors"] = _highest(score["squared"])
        ranked["Furthest behind their baseline"] = [i for i in _highest(excess) if excess[i] > 0]
    chosen = list(dict.fromkeys(i for group in ranked.values() for i in group))
    return SeriesChoice(
        shown=[_shown(spec, shards[places[i].shard], places[i].entry, times) for i in chosen],
        groups={title: list(map(chosen.index, group)) for title, group in ranked.items() if group},
    )


def _highest(figures: np.ndarray) -> list[int]:
    return np.argsort(-figures, kind="stable")[:_SHOWN].tolist()


def _shown(spec: Spec, shard: Shard, entry: int, times: np.ndarray) -> ShownSeries:
    entries = np.array([entry])
    coming = forecasts.of_series(shard, entries, times)
    roles = [role for role in ("key", "series") if getattr(spec, role)]
    name = " ".join(coming[role][0].as_py() for role in roles) or spec.target
    quantile_names = [column for column in coming.column_names if column.startswith("q")]
    chart = _chart(spec, shard, entry, name, coming, quantile_names)

    columns = ["prediction", *quantile_names]
    listed = coming.slice(0, _MOST_LISTED_LEADS).to_pylist()
    time_format = "%a %Y-%m-%d" if spec.width >= DAY else "%a %Y-%m-%d %H:%M"
    if spec.months:
        time_format = "%b %Y"
    rows = [
        [format(row["time"], time_format), *(words.number(row[column]) for column in columns)]
        for row in listed
    ]
    if len(listed) > 1:
        (total,) = forecasts.of_series(shard, entries, times[: len(listed)], total=True).to_pylist()
        rows.append(["In all", *(words.number(total[column]) for column in columns)])
    return ShownSeries(name, chart, ["Time", "Forecast", *quantile_names], rows)


def _chart(
    spec: Spec, shard: Shard, entry: int, name: str, coming: pa.Table, quantile_names: list[str]
) -> Chart:
    """Its x axis is in ticks."""
    ring = as_records(shard.state["scores/series_trace"], TRACE_POINT)[entry]
    newest = int(shard.state["scores/traced_until"][entry, 0])
    ticks = np.arange(newest - len(ring) + 1, newest + 1)
    # From the first point on. A tick without one is NaN, which breaks the lines there.
    ticks = ticks[np.isfinite(ring["label"][ticks % len(ring)]).argmax() :]
    past = {field: ring[field][ticks % len(ring)].astype(float) for field in ring.dtype.names}

    coming_times = coming["time"].cast(pa.int64()).to_numpy()
    coming_ticks = spec.clock.tick(to_wall(spec.timezone, coming_times))
    low = quantile_names[0]
    high = quantile_names[-1]
    lines = [
        Series("actual", ticks, past["label"], _ACTUAL_COLOUR, "thin"),
        Series(f"forecast {spec.horizon} ahead", ticks, past["mean"], COLOURS[0], "thin"),
        Series("coming", coming_ticks, _numbers(coming, "prediction"), COLOURS[1], "thin"),
        Series(f"{low} to {high}", ticks, past["low"], COLOURS[0], "band", past["high"]),
        Series("", coming_ticks, _numbers(coming, low), COLOURS[1], "band", _numbers(coming, high)),
    ]
    note = f"The last forecasts beside what came, and the next {spec.horizon}."
    if spec.features:
        note += " The coming ones take the features to be as usual."
    return Chart(name, note, "", lines, _time_marks(spec, ticks[0], coming_ticks[-1]))


def _numbers(table: pa.Table, name: str) -> np.ndarray:
    return pc.fill_null(table[name], np.nan).to_numpy()


def _time_marks(spec: Spec, first_tick: int, last_tick: int) -> Ticks:
    """A few labelled places on an axis of ticks, each at a whole day or minute."""
    ticks = np.unique(np.linspace(first_tick, last_tick, _TIME_MARKS).astype(np.int64))
    is_long = (last_tick - first_tick) * spec.width > _MOST_DAYS_WITH_HOURS * DAY
    walls = spec.clock.tick_wall(ticks).astype("datetime64[us]")
    rounded = walls.astype("datetime64[D]" if is_long else "datetime64[m]")
    places = ticks - (walls - rounded).astype(np.int64) / spec.width
    texts = [str(wall).replace("T", " ") for wall in rounded]
    return list(zip(places, texts, strict=True))
