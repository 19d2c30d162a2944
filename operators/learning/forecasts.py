"""The coming horizon of every series, from the newest labels."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import pyarrow as pa

from fourier_beam.models.cycles.clock import BEFORE_ALL, to_real
from fourier_beam.models.cycles.durations import parse_duration
from fourier_beam.models.cycles.zones import parse_origin
from fourier_beam.models.errors import UsageError
from fourier_beam.models.features.batch import SLICE_ROWS, Features
from fourier_beam.models.features.hashing import combine
from fourier_beam.models.forecasting.fused.arrays import LAST, NEVER
from fourier_beam.operators.events import rejects, tables
from fourier_beam.operators.events.columns import Columns
from fourier_beam.operators.events.hashing import hash_texts
from fourier_beam.operators.events.parser import Parser
from fourier_beam.operators.events.rows import Events
from fourier_beam.operators.learning.shard import Shard
from fourier_beam.operators.spec import Spec

COLUMNS = ("series", "time", "lead", "prediction")  # The first columns of a table of forecasts.
_NAME_ROLES = ("key", "series")  # The settings whose columns name a series.
_FEATURE_FIELDS = ("numeric", "tokens", "shares", "token_columns")  # Of Events.


def lead_count(spec: Spec, horizon: str | None) -> int:
    """The micro-batches in the horizon that a user asks for, which by default is the model's."""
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
    """The starts of the micro-batches after the newest label's. It is empty before any label."""
    spec = shards[0].spec
    newest_tick = max(int(shard.state["forecast/pool_span"][:, LAST].max()) for shard in shards)
    if newest_tick == NEVER:
        return np.empty(0, np.int64)
    # The tick's end is found on the wall clock, since its hour may have come twice.
    wall_end = (newest_tick + 1) * spec.width + parse_origin(spec.origin)
    real_end = to_real(spec.timezone, np.array([wall_end]))[0]
    return spec.clock.tick_starts(int(real_end), leads)


class Future:
    """The features of the coming times. A row that names no series or key is for all of them.

    `where` names the input in messages.
    """

    def __init__(self, spec: Spec, columns: Columns, where: str) -> None:
        self._spec = _spec_of_future(spec, columns)
        columns.require(self._spec, where, labelled=False)
        self._events, rejected = Parser(self._spec, scoring=True).parse(columns.table)
        rejects.require_none(rejected)
        hashes = self._hashes_of(self._events)
        if not _rows_agree(hashes, self._events.features(self._spec)):
            series_column = f", and the column {spec.series}" if spec.series else ""
            raise UsageError(
                f"{where} gives one series different features in one micro-batch; "
                f"it needs one row for each{series_column}"
            )
        order = np.argsort(hashes, kind="stable")
        # Each has one entry more, for a search that runs past the end.
        self._sorted_hashes = np.append(hashes[order], BEFORE_ALL)
        self._sorted_rows = np.append(order, 0)
        self.lacking = 0  # The forecasts so far that had no row here.

    def _hashes_of(self, events: Events) -> np.ndarray:
        """A hash of each row's micro-batch, and of its key and series if the future has those."""
        hashes = self._spec.clock.tick_start(events.time)
        for role in _NAME_ROLES:
            if getattr(self._spec, role):
                hashes = combine(hashes, hash_texts(events.table[role].combine_chunks()))
        return hashes

    def filled_in(self, events: Events) -> Events:
        """Events whose features are all missing, with the features that the future has for them."""
        wanted = self._hashes_of(events)
        places = np.searchsorted(self._sorted_hashes[:-1], wanted)
        has_row = self._sorted_hashes[places] == wanted
        self.lacking += int((~has_row).sum())
        features = tables.concat(
            [self._events.only(_FEATURE_FIELDS).table, events.only(_FEATURE_FIELDS).table]
        )
        missing_row = len(features) - 1  # It is one of the events' own.
        rows = np.where(has_row, self._sorted_rows[places], missing_row)
        fields = {name: features[name].take(rows).combine_chunks() for name in _FEATURE_FIELDS}
        return events.replace(**fields)


def _spec_of_future(spec: Spec, columns: Columns) -> Spec:
    """The settings by which a future is parsed, without the columns that it need not have."""

    def has_all(names: Iterable[str]) -> bool:
        return all(columns.find(name) is not None for name in names)

    # A forecast's own `time` column will do, so that a forecast can be filled in and given back.
    uses_forecast_time = not has_all(columns.parts(spec.time)) and has_all(["time"])
    absent_roles: dict[str, None] = {}
    for role in _NAME_ROLES:
        names = getattr(spec, role)
        if not names or not has_all(columns.key_parts(names)):
            absent_roles[role] = None
    time = "time" if uses_forecast_time else spec.time
    return spec.replace(time=time, id=None, keep=(), series_columns=(), **absent_roles)


def _rows_agree(hashes: np.ndarray, features: Features) -> bool:
    """Whether all the rows that have one hash have the same features."""
    if not len(hashes):
        return True
    _, first_rows, group_of_row = np.unique(hashes, return_index=True, return_inverse=True)
    # NaN has many bit patterns, so an unlikely number stands for it.
    number_bits = np.nan_to_num(features.numeric, nan=-0.5).view(np.int64)
    token_sums = np.add.reduceat(np.append(features.hashes, 0), features.offsets[:-1])
    content = np.column_stack([number_bits, token_sums])
    return bool((content == content[first_rows[group_of_row]]).all())


def forecasts(shard: Shard, times: np.ndarray, future: Future | None = None) -> Iterator[pa.Table]:
    """A row for each series and time, in parts. With no `future`, the features are as usual."""
    if not len(times):
        return
    end_entry = shard.state.sizes["series"]
    series_a_part = max(SLICE_ROWS // len(times), 1)
    for first_entry in range(1, end_entry, series_a_part):
        entries = np.arange(first_entry, min(first_entry + series_a_part, end_entry))
        yield of_series(shard, entries, times, future)


def of_series(
    shard: Shard, entries: np.ndarray, times: np.ndarray, future: Future | None = None
) -> pa.Table:
    """The forecasts of the series with these entries. They are null where there is none."""
    spec = shard.spec
    series = shard.buffer.series
    assert series is not None
    row_entries = np.repeat(entries, len(times))
    row_times = np.tile(times, len(entries))
    events = series.events(row_entries, row_times, labels=np.full(len(row_times), np.nan))
    if future:
        events = future.filled_in(events)
    values = shard.bank.predict(events.features(spec))

    names = series.names(row_entries)
    columns = {
        "series": names["series"],
        "time": pa.array(row_times, pa.timestamp("us", spec.timezone)),
        "lead": np.tile(np.arange(1, len(times) + 1), len(entries)),
    }
    numbers = {"prediction": spec.objective.point(values), **spec.objective.columns(values)}
    del numbers["surprise"]
    is_missing = ~spec.objective.is_made(values)
    for name, column in numbers.items():
        columns[name] = pa.array(column, mask=is_missing)
    if spec.key:
        columns["key"] = names["key"]
    return pa.table(columns)


def forecast(shards: Sequence[Shard], leads: int, future: Future | None) -> pa.Table:
    """The whole table that a user asks for. The shards must have learned every label."""
    spec = shards[0].spec
    times = coming_times(shards, leads)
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
    order = ["key", "series", "lead"] if spec.key else ["series", "lead"]
    return table.sort_by([(name, "ascending") for name in order])


def lacking_warning(future: Future | None) -> str | None:
    if not (future and future.lacking):
        return None
    return f"{future.lacking:,} forecasts have no row in --future, and take the usual features"
