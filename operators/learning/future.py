"""--future: the features of the coming times, and what in them is not like the history."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import pyarrow as pa

from fourier_beam.models.cycles.clock import BEFORE_ALL
from fourier_beam.models.errors import UsageError, nearest
from fourier_beam.models.features.batch import Features
from fourier_beam.models.features.hashing import combine
from fourier_beam.models.forecasting.fused.arrays import SCORE, as_records
from fourier_beam.operators.events import rejects, tables
from fourier_beam.operators.events.cells import as_text
from fourier_beam.operators.events.columns import Columns
from fourier_beam.operators.events.hashing import hash_texts
from fourier_beam.operators.events.parser import Parser
from fourier_beam.operators.events.rows import Events
from fourier_beam.operators.events.tokens import blank_hash, single_tokens
from fourier_beam.operators.learning import insights, series_scores
from fourier_beam.operators.learning.shard import Shard
from fourier_beam.operators.spec import Spec

_NAME_ROLES = ("key", "series")  # The settings whose columns name a series.
_FEATURE_FIELDS = ("numeric", "tokens", "shares", "token_columns")  # Of Events.
# A column of categories need not be given if it is empty in this share of the rows, or if it moves
# a forecast by less than this share of the mean absolute error.
_MOSTLY_EMPTY = 0.8
_LITTLE_EFFECT = 1 / 3
# A number is unlike the history if it lies so far outside the range that it had, in such ranges.
_FAR_OUTSIDE = 0.25
_FAR_TIMES = 2.0  # Or if it has always been positive in a series, and is so many times beyond that.
_MOST_EXAMPLES = 3


def optional_features(shards: Sequence[Shard]) -> list[str]:
    """The columns of categories that hardly matter to a forecast, such as one of remarks."""
    spec = shards[0].spec
    if not spec.categorical:
        return []
    samples = [part.features(spec) for shard in shards for part in shard.evaluator.sample.parts()]
    if not samples:
        return []
    columns = spec.token_columns
    tokens = np.concatenate([single_tokens(sample, len(columns)) for sample in samples])
    empty_shares = (tokens == [blank_hash(name) for name in columns]).mean(axis=0)
    importance = insights.feature_importance(spec, shards)
    totals = series_scores.totals([shard.state for shard in shards])
    score = as_records(totals.sums, SCORE)
    little = _LITTLE_EFFECT * score["absolute"] / max(score["labels"], 1)
    return [
        name
        for name, empty_share in zip(columns, empty_shares, strict=True)
        if name in spec.categorical and name not in spec.crossed_columns
        if empty_share >= _MOSTLY_EMPTY or importance[name] <= little
    ]


class Future:
    """The features of the coming times. A row that names no series or key is for all of them.

    `where` names the input in messages. It need not have the `optional` features.
    """

    def __init__(self, spec: Spec, columns: Columns, where: str, optional: Sequence[str]) -> None:
        self._where = where
        self.absent = [name for name in optional if columns.find(name) is None]
        table = columns.table
        for name in self.absent:
            table = table.append_column(name, pa.nulls(len(table), pa.string()))
        self._columns = Columns(table)
        self._spec = _spec_of_future(spec, self._columns)
        self._columns.require(self._spec, where, labelled=False)
        self._events, rejected = Parser(self._spec, scoring=True).parse(self._columns.table)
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
        self._misfits: dict[str, str] = {}  # By column, a value that is far from its series' own.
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

    def compare_with_series(self, shard: Shard, entries: np.ndarray, events: Events) -> None:
        """Note a price, say, that is far from all that its own series has had."""
        assert shard.known_values
        if not shard.known_values.is_whole:
            return
        lowest, highest = shard.known_values.ranges_of(entries)
        numbers = events.numeric[:, : lowest.shape[1]]
        is_far = (numbers < lowest / _FAR_TIMES) | (numbers > highest * _FAR_TIMES)
        is_far &= lowest > 0
        for name, places in self._spec.numeric_places.items():
            rows, items = np.nonzero(is_far[:, places])
            if len(rows) and name not in self._misfits:
                cell = rows[0], places.start + items[0]
                series = events.table["series"][rows[0]].as_py()
                whose = f"the series {series[:40]!r}" if series else "the history"
                self._misfits[name] = self._far_warning(
                    name, numbers[cell], whose, lowest[cell], highest[cell]
                )

    def _far_warning(self, name: str, value: float, whose: str, low: float, high: float) -> str:
        had = "no value" if np.isnan(low) else f"only values from {low:g} to {high:g}"
        return (
            f"{self._where} has {name} {value:g}, where {whose} had {had}, so its effect is a "
            "guess; check its unit, and its series"
        )

    def warnings(self, shards: Sequence[Shard]) -> list[str]:
        """About the forecasts so far that had no row, and about what the history never had."""
        messages = [
            *self._unknown_names(shards),
            *self._unknown_categories(shards),
            *self._unknown_numbers(shards),
        ]
        if self.lacking:
            messages.append(
                f"{self.lacking:,} forecasts have no row in {self._where}, and take the usual "
                "features"
            )
        return messages

    def _unknown_names(self, shards: Sequence[Shard]) -> Iterator[str]:
        for role in _NAME_ROLES:
            if not getattr(self._spec, role):
                continue
            known = set()
            for shard in shards:
                names = shard.progress.keys if role == "key" else shard.progress.series
                known.update(names[1:])  # Place 0 stands for an unknown one.
            given = self._events.table[role].unique().to_pylist()
            if unknown := [name for name in given if name not in known]:
                hint = nearest(unknown[0], known)
                yield (
                    f"{self._where} has values of {getattr(self._spec, role)} that the history "
                    "never had, or that have ended, so they get no forecast: "
                    f"{_examples(unknown)}" + (f"; {hint}" if hint.endswith("?") else "")
                )

    def _unknown_categories(self, shards: Sequence[Shard]) -> Iterator[str]:
        spec = self._spec
        features = self._events.features(spec)
        if not len(features.hashes):
            return
        is_known = np.zeros(len(features.hashes), bool)
        for shard in shards:
            assert shard.known_values
            is_known |= shard.known_values.has_tokens(features.hashes)
            is_known |= np.isin(features.hashes, shard.state["forecast/tokens"])
        event_of_token = features.event_of_token()
        for place, name in enumerate(spec.token_columns):
            rows = event_of_token[~is_known & (features.columns == place)]
            if len(rows) and name not in self.absent:
                parts = [self._texts(column, rows) for column in spec.crosses.get(name, (name,))]
                values = dict.fromkeys(map(":".join, zip(*parts, strict=True)))
                yield (
                    f"{self._where} has values of {name} that the history never had, so their "
                    f"effect is unknown: {_examples(list(values))}; check how they are spelt"
                )

    def _texts(self, column: str, rows: np.ndarray) -> list[str]:
        return as_text(self._columns[column].take(rows)).fill_null("").to_pylist()

    def _unknown_numbers(self, shards: Sequence[Shard]) -> Iterator[str]:
        by_shard = [shard.known_values for shard in shards if shard.known_values]
        are_whole = all(known.is_whole or not known.has_learned for known in by_shard)
        lowest = np.fmin.reduce([known.lowest for known in by_shard])
        highest = np.fmax.reduce([known.highest for known in by_shard])
        margin = _FAR_OUTSIDE * (highest - lowest)
        numbers = self._events.numeric[:, : len(lowest)]
        is_near = (numbers >= lowest - margin) & (numbers <= highest + margin)
        is_far = ~is_near & ~np.isnan(numbers) & are_whole
        for name, places in self._spec.numeric_places.items():
            rows, items = np.nonzero(is_far[:, places])
            if np.isnan(numbers[:, places]).all():
                yield f"{name} is empty in {self._where}, so it is taken to be as usual"
            elif len(rows):
                place = places.start + items[0]
                value = numbers[rows[0], place]
                yield self._far_warning(name, value, "the history", lowest[place], highest[place])
            elif name in self._misfits:
                yield self._misfits[name]


def _examples(texts: list[str]) -> str:
    shown = ", ".join(repr(text[:40]) for text in texts[:_MOST_EXAMPLES])
    return f"{shown} and more" if len(texts) > _MOST_EXAMPLES else shown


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
