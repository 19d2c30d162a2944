"""The coming horizon of every series, from the newest labels."""

from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa

from fourier_beam.models.cycles.clock import BEFORE_ALL, to_real
from fourier_beam.models.cycles.durations import parse_duration
from fourier_beam.models.cycles.zones import parse_origin
from fourier_beam.models.errors import UsageError
from fourier_beam.models.features.batch import SLICE_ROWS
from fourier_beam.models.features.hashing import combine
from fourier_beam.models.forecasting.history import LAST, NEVER
from fourier_beam.operators.events import rejects, tables
from fourier_beam.operators.events.columns import Columns
from fourier_beam.operators.events.hashing import hash_texts
from fourier_beam.operators.events.parser import Parser
from fourier_beam.operators.events.rows import Events
from fourier_beam.operators.learning.shard import Shard
from fourier_beam.operators.spec import Spec

COLUMNS = ("series", "time", "lead", "prediction")  # The first of a forecast's.


def lead_count(spec: Spec, horizon: str | None) -> int:
    """Of a forecast that the user asks for."""
    if spec.horizon is None:
        raise UsageError("this model is no forecaster; train one with --horizon, or use predict")
    span = parse_duration(horizon or spec.horizon, "--horizon")
    if not span or span % spec.width or span > spec.micros("horizon"):
        raise UsageError(
            f"--horizon must be a whole number of micro-batches ({spec.micro_batch}), and at most "
            f"the {spec.horizon} that the run learned"
        )
    return span // spec.width


def coming_times(shards: Sequence[Shard], leads: int) -> np.ndarray:
    """The micro-batches after that of the newest label. There are none before the first."""
    spec = shards[0].spec
    step = max(int(shard.state["forecast/pool_span"][:, LAST].max()) for shard in shards)
    if step == NEVER:
        return np.empty(0, np.int64)
    # The step's end on the wall clock, since its hour may have come twice.
    wall = np.array([(step + 1) * spec.width + parse_origin(spec.origin)])
    return spec.clock.step_starts(int(to_real(spec.timezone, wall)[0]), leads)


class Future:
    """The features of the coming times. A row that names no series or key is for all of them."""

    def __init__(self, spec: Spec, columns: Columns, where: str) -> None:
        def lacks(names: str | None) -> bool:
            return not names or None in map(columns.find, columns.key_parts(names))

        # A forecaster's own `time` column will do, so that a forecast can be filled in.
        time = "time" if None in map(columns.find, columns.parts(spec.time)) else spec.time
        time = spec.time if columns.find(time) is None else time
        roles = {name: None for name in ("key", "series") if lacks(getattr(spec, name))}
        unused = {"id": None, "keep": (), "series_columns": ()}
        self._spec = spec.replace(time=time, **roles, **unused)
        columns.require(self._spec, where, labelled=False)
        self._events, rejected = Parser(self._spec, scoring=True).parse(columns.table)
        rejects.require_none(rejected)
        self._hashes = self._hashes_of(self._events)
        self._order = np.argsort(self._hashes, kind="stable")
        _, first, same = np.unique(self._hashes, return_index=True, return_inverse=True)
        own = self._events.features(self._spec)
        tokens = np.add.reduceat(np.append(own.hashes, 0), own.offsets[:-1]) if len(same) else same
        content = np.column_stack([np.nan_to_num(own.numeric, nan=-0.5).view(np.int64), tokens])
        if (content != content[first[same]]).any():
            raise UsageError(
                f"{where} gives one series different features in one micro-batch; "
                f"it needs one row for each{f', and the column {spec.series}' * bool(spec.series)}"
            )
        self.lacking = 0  # The forecasts so far that had no row here.

    def _hashes_of(self, events: Events) -> np.ndarray:
        found = self._spec.clock.step_start(events.time)
        for name in (name for name in ("key", "series") if getattr(self._spec, name)):
            found = combine(found, hash_texts(events.table[name].combine_chunks()))
        return found

    def filled_in(self, events: Events) -> Events:
        wanted, known = self._hashes_of(events), np.append(self._hashes[self._order], BEFORE_ALL)
        places = np.searchsorted(known[:-1], wanted)
        found = known[places] == wanted
        self.lacking += int((~found).sum())
        names = ("numeric", "tokens", "shares", "token_columns")
        both = tables.concat([self._events.only(names).table, events.only(names).table])
        rows = np.where(found, np.append(self._order, 0)[places], len(both) - 1)
        return events.replace(**{name: both[name].take(rows).combine_chunks() for name in names})


def forecasts(shard: Shard, times: np.ndarray, future: Future | None = None) -> Iterator[pa.Table]:
    """By series and time, in parts. With no `future`, features are taken to be as usual."""
    count, step = shard.state.sizes["series"], max(SLICE_ROWS // max(len(times), 1), 1)
    for first in range(1, count * bool(len(times)), step):
        yield of_series(shard, np.arange(first, min(first + step, count)), times, future)


def of_series(
    shard: Shard, chosen: np.ndarray, times: np.ndarray, future: Future | None = None
) -> pa.Table:
    """For the series with these entries."""
    spec, series = shard.spec, shard.buffer.series
    assert series is not None
    entries, leads = np.repeat(chosen, len(times)), np.tile(np.arange(len(times)), len(chosen))
    events = series.events(entries, times[leads], np.full(len(leads), np.nan))
    values = shard.bank.predict((future.filled_in(events) if future else events).features(spec))
    lacking, names = ~spec.objective.is_made(values), series.names(entries)
    time = pa.array(times[leads], pa.timestamp("us", spec.timezone))
    found = {"series": names.pop("series"), "time": time, "lead": leads + 1}
    numbers = {"prediction": spec.objective.point(values), **spec.objective.columns(values)}
    del numbers["surprise"]
    return pa.table(found | {n: pa.array(v, mask=lacking) for n, v in numbers.items()} | names)


def forecast(shards: Sequence[Shard], leads: int, future: Future | None) -> pa.Table:
    """For a user who asks. The shards must have learned every label."""
    spec, times = shards[0].spec, coming_times(shards, leads)
    if not len(times):
        raise UsageError("the model has learned no label yet, so there is nothing to forecast from")
    first, last = pa.array(times[[0, -1]], pa.timestamp("us", spec.timezone)).to_pylist()
    span = f"from {first:%Y-%m-%d %H:%M} to {last:%Y-%m-%d %H:%M}"
    if spec.features and not future:
        raise UsageError(
            f"the model has the features {', '.join(spec.features)}; give their values {span} "
            "with --future"
        )
    table = tables.concat([part for shard in shards for part in forecasts(shard, times, future)])
    if future and future.lacking == len(table):
        raise UsageError(f"--future has no row for these series {span}")
    order = [*["key"] * bool(spec.key), "series", "lead"]
    return table.sort_by([(name, "ascending") for name in order])


def lacking_warning(future: Future | None) -> str | None:
    if not (future and future.lacking):
        return None
    return f"{future.lacking:,} forecasts have no row in --future, and take the usual features"
