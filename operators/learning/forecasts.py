"""The coming horizon of every series, from the newest labels."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from fourier_beam.models.cycles.clock import to_real, to_wall
from fourier_beam.models.cycles.durations import HOUR, parse_duration
from fourier_beam.models.errors import UsageError
from fourier_beam.models.features.batch import SLICE_ROWS
from fourier_beam.models.forecasting.fused.arrays import (
    DETAILS,
    FIRST_QUANTILE,
    MEAN,
    NEVER,
    NO_LABEL,
    SAVED_DETAILS,
    SURPRISE,
    as_records,
)
from fourier_beam.operators.events import tables
from fourier_beam.operators.events.columns import Columns
from fourier_beam.operators.learning import dating
from fourier_beam.operators.learning.future import Future, optional_features
from fourier_beam.operators.learning.series import Series
from fourier_beam.operators.learning.shard import Shard
from fourier_beam.operators.spec import Spec

COLUMNS = ("series", "time", "lead", "prediction")  # The first columns of a table of forecasts.


class Request(NamedTuple):
    """What a user asks for."""

    leads: int
    future: Columns | None = None
    future_name: str = "--future"  # For messages.
    total: bool = False  # Whether each series gets one row, for the sum over the leads.


class Answer(NamedTuple):
    table: pa.Table
    warnings: list[str]
    ended_series: int  # How many have ended so far. A few of them may have come back.


def lead_count(spec: Spec, horizon: str | None) -> int:
    """The micro-batches in the horizon that a user asks for, which by default is the model's."""
    if spec.horizon is None:
        raise UsageError("this model is no forecaster; train one with --horizon, or use predict")
    leads = spec.ticks_in(parse_duration(horizon or spec.horizon, "--horizon", takes_months=True))
    if not 0 < leads <= spec.horizon_ticks:
        raise UsageError(
            f"--horizon must be a whole number of micro-batches ({spec.micro_batch}), and at most "
            f"the {spec.horizon} that the run learned"
        )
    return leads


def coming_times(shards: Sequence[Shard], leads: int) -> np.ndarray:
    """The starts of the micro-batches after the newest label's. It is empty before any label."""
    spec = shards[0].spec
    newest_tick = max(int(_series_of(shard).queries.newest_ticks.max()) for shard in shards)
    if newest_tick == NEVER:
        return np.empty(0, np.int64)
    # The tick's end is found on the wall clock, since its hour may have come twice.
    wall_end = spec.clock.tick_wall(np.array([newest_tick + 1]))
    real_end = to_real(spec.timezone, wall_end)[0]
    return spec.clock.tick_starts(int(real_end), leads)


def _series_of(shard: Shard) -> Series:
    assert shard.buffer.series is not None
    return shard.buffer.series


def have_ended(shard: Shard, times: np.ndarray) -> np.ndarray:
    """A mask over a shard's entries, as of the micro-batch before the coming `times`."""
    spec = shard.spec
    newest_tick = int(spec.clock.tick(to_wall(spec.timezone, times[:1]))[0]) - 1
    has_ended = _series_of(shard).have_ended(now=newest_tick)
    if shard.buffer.aggregates and spec.aggregate != "mean":  # Its zeros count as labels.
        has_ended |= shard.buffer.aggregates.are_idle()
    has_ended[0] = False  # It is no series.
    return has_ended


def forecasts(
    shard: Shard, times: np.ndarray, future: Future | None = None, total: bool = False
) -> Iterator[pa.Table]:
    """For each series that has not ended, in parts. With no `future`, the features are as usual."""
    if not len(times):
        return
    entries = np.flatnonzero(~have_ended(shard, times))[1:]
    series_a_part = max(SLICE_ROWS // len(times), 1)
    for first in range(0, len(entries), series_a_part):
        yield of_series(shard, entries[first : first + series_a_part], times, future, total)


def of_series(
    shard: Shard,
    entries: np.ndarray,
    times: np.ndarray,
    future: Future | None = None,
    total: bool = False,
) -> pa.Table:
    """The forecasts of the series with these entries. They are null where there is none.

    There is a row for each series and time. With `total`, each series has one, with the first time
    and the last lead.
    """
    spec = shard.spec
    series = _series_of(shard)
    row_entries = np.repeat(entries, len(times))
    no_labels = np.full(len(row_entries), np.nan)
    events = series.events(row_entries, np.tile(times, len(entries)), no_labels)
    if future:
        events = future.filled_in(events)
        future.compare_with_series(shard, row_entries, events)
    values, saved = shard.bank.predict_and_save(events.features(spec))
    dated = _dated(spec, series.queries.row_times[entries], times)
    if not total:
        leads = np.tile(np.arange(1, len(times) + 1), len(entries))
        return _table(spec, series.names(row_entries), dated.ravel(), leads, values)

    values = values.reshape(len(entries), len(times), -1)
    details = as_records(saved[SAVED_DETAILS], DETAILS).reshape(len(entries), len(times))
    means = values[:, :, MEAN]
    totals = np.empty_like(values[:, 0])
    totals[:, MEAN] = means.sum(axis=1)
    quantiles = series.queries.total_quantiles(entries, series.slots[entries], means, details)
    totals[:, FIRST_QUANTILE:SURPRISE] = quantiles
    totals[:, SURPRISE] = np.where(values[:, :, SURPRISE].any(axis=1), NO_LABEL, 0)
    last_leads = np.full(len(entries), len(times))
    return _table(spec, series.names(entries), dated[:, 0], last_leads, totals)


def _dated(spec: Spec, row_times: np.ndarray, times: np.ndarray) -> np.ndarray:
    """[series, times]: the real times at which the series' rows would be."""
    clock = spec.clock
    ticks = clock.tick(to_wall(spec.timezone, times))
    delays = dating.delays(clock, row_times, ticks)
    if spec.width <= HOUR:  # An hour may come twice on the wall clock.
        return times + delays
    return to_real(spec.timezone, clock.tick_wall(ticks) + delays)


def _table(
    spec: Spec, names: dict[str, pa.Array], times: np.ndarray, leads: np.ndarray, values: np.ndarray
) -> pa.Table:
    columns = {
        "series": names["series"],
        "time": pa.array(times, pa.timestamp("us", spec.timezone)),
        "lead": leads,
    }
    numbers = {"prediction": spec.objective.point(values), **spec.objective.columns(values)}
    del numbers["surprise"]
    is_missing = ~spec.objective.is_made(values)
    for name, column in numbers.items():
        columns[name] = pa.array(column, mask=is_missing)
    if spec.key:
        columns["key"] = names["key"]
    return pa.table(columns)


def forecast(spec: Spec, shards: Sequence[Shard], request: Request) -> Answer:
    """The shards must have learned every label. `spec` says how the future is spelt."""
    times = coming_times(shards, request.leads)
    if not len(times):
        raise UsageError("the model has learned no label yet, so there is nothing to forecast from")
    first, last = pa.array(times[[0, -1]], pa.timestamp("us", spec.timezone)).to_pylist()
    span = f"from {first:%Y-%m-%d %H:%M} to {last:%Y-%m-%d %H:%M}"
    optional = optional_features(shards)
    needed = [name for name in spec.features if name not in optional]
    future = None
    if request.future is not None:
        future = Future(spec, request.future, request.future_name, optional)
    elif needed:
        raise UsageError(
            f"the model has the features {', '.join(needed)}; give their values {span} "
            f"with {request.future_name}"
        )

    parts = [part for shard in shards for part in forecasts(shard, times, future, request.total)]
    if not parts:
        raise UsageError("every series has ended, so there is nothing to forecast")
    table = tables.concat(parts)
    forecast_count = len(table) * len(times) if request.total else len(table)
    if future and future.lacking == forecast_count:
        raise UsageError(f"{request.future_name} has no row for these series {span}")

    warnings = future.warnings(shards) if future else []
    if absent := future.absent if future else optional:
        warnings.append(
            f"the forecast goes without {', '.join(absent)}, which is mostly empty or hardly "
            f"matters; to use it, give it in {request.future_name}"
        )
    ended = sum(
        int(have_ended(shard, times).sum()) + _series_of(shard).queries.dropped_series
        for shard in shards
    )
    order = ["key", "series", "lead"] if spec.key else ["series", "lead"]
    return Answer(table.sort_by([(name, "ascending") for name in order]), warnings, ended)


def unfinished_warning(spec: Spec, newest_event: int) -> str:
    newest = pa.scalar(newest_event, pa.timestamp("us", spec.timezone)).as_py()
    return (
        f"the events stop at {newest:%Y-%m-%d %H:%M}, well before the end of their micro-batch. So "
        "that micro-batch is the first to be forecast, and is learned once the rest has come"
    )
