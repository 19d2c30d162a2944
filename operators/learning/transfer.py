"""--init-from: a new run that starts from what a checkpoint has learned."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa

from fourier_beam.models.config.flags import plain_name
from fourier_beam.models.errors import UsageError, log
from fourier_beam.models.features.calendar import HOLIDAY_FEATURES
from fourier_beam.models.features.counts import INPUTS
from fourier_beam.models.features.table import COUNTS
from fourier_beam.models.networks.factors.params import FactorParams
from fourier_beam.models.networks.network import Network
from fourier_beam.models.recipes.default.parts import has_category_levels
from fourier_beam.models.recipes.default.tuning import MOST_COLUMNS_WITH_LEVELS
from fourier_beam.models.state import Role
from fourier_beam.operators.checkpoints.progress import Progress
from fourier_beam.operators.events import tables
from fourier_beam.operators.events.rows import Events
from fourier_beam.operators.events.tokens import RowTokens
from fourier_beam.operators.learning import series_scores
from fourier_beam.operators.learning.pending import LEARN
from fourier_beam.operators.learning.shard import Shard
from fourier_beam.operators.spec import Spec

MAY_CHANGE = ("time", "target", "keep", "downsample", "dedup_window", "label_delay", "label_time")
_GUARD_FOLLOWS = ("time", "keep", "dedup_window")  # After any other change, it starts afresh.
_FEATURES_BY_PLACE = {"kernel", "production", "forecast"}  # So their features cannot change.


class _Kept(NamedTuple):
    """The features of one kind that both runs have, and how many each run has."""

    old_places: np.ndarray
    new_places: np.ndarray
    old_count: int
    new_count: int

    @classmethod
    def of(cls, old_names: list[str], new_names: list[str]) -> "_Kept":
        old_place = {name: place for place, name in enumerate(old_names)}
        new_places = [place for place, name in enumerate(new_names) if name in old_place]
        return cls(
            old_places=np.array([old_place[new_names[place]] for place in new_places], np.int64),
            new_places=np.array(new_places, np.int64),
            old_count=len(old_names),
            new_count=len(new_names),
        )

    @property
    def changed(self) -> bool:
        """Whether any has come, gone or moved. A column moves if it turns from category to text."""
        all_stay = self.old_count == self.new_count == len(self.new_places)
        return not (all_stay and np.array_equal(self.old_places, self.new_places))

    def moved(self, rows: np.ndarray, width: int) -> np.ndarray:
        """For rows with `width` numbers for each feature. A new feature's are zero."""
        old = rows[:, : self.old_count * width].reshape(len(rows), self.old_count, width)
        new = np.zeros((len(rows), self.new_count, width), rows.dtype)
        new[:, self.new_places] = old[:, self.old_places]
        return new.reshape(len(rows), self.new_count * width)


class _Features(NamedTuple):
    parsed: _Kept  # The numeric features, as events have them.
    numeric: _Kept  # As models have them, with the flags for holidays.
    columns: _Kept  # The token columns.

    @classmethod
    def of(cls, old: Spec, new: Spec) -> "_Features":
        old_columns = [plain_name(name) for name in old.token_columns]
        new_columns = [plain_name(name) for name in new.token_columns]
        return cls(
            parsed=_Kept.of(_numbers(old), _numbers(new)),
            numeric=_Kept.of(_numbers_and_holidays(old), _numbers_and_holidays(new)),
            columns=_Kept.of(old_columns, new_columns),
        )


def _numbers(spec: Spec) -> list[str]:
    """A name for each of an event's numbers. A vector of another length is another feature."""
    names = []
    for column in spec.numeric_places:
        if length := spec.vectors.get(column):
            names += [f"{plain_name(column)}\0{item} of {length}" for item in range(length)]
        else:
            names.append(plain_name(column))
    return names


def _numbers_and_holidays(spec: Spec) -> list[str]:
    if spec.holidays and spec.job_kind.holidays_are_features:
        return [*_numbers(spec), *HOLIDAY_FEATURES]
    return _numbers(spec)


def require_transferable(stored: Spec, wanted: Spec) -> None:
    free = list(MAY_CHANGE)
    # Events that already wait for a label must end their wait on the terms that it began on.
    if not (stored.joins and wanted.joins):
        free += ["label_timeout", "missing_label"]
    if _FEATURES_BY_PLACE.isdisjoint(stored.trained_models):
        free += ["numeric", "vector_length", "categorical", "text", "cross", "holidays"]
    if differences := stored.differences(wanted, free):
        raise UsageError(
            f"--init-from cannot change these: {'; '.join(differences)}. "
            "Give the earlier settings, or start without it"
        )
    has_default = "default" in stored.trained_models
    if has_default and has_category_levels(stored) and not has_category_levels(wanted):
        log.warning(
            "--init-from: with over %d categorical and text columns, the model no longer follows "
            "each category's drift in its mixers, so its first predictions will move",
            MOST_COLUMNS_WITH_LEVELS,
        )


def transferred(old: Shard, spec: Spec) -> Shard:
    """The models and their place in the stream, with no counts or scores. New features add zero."""
    past = old.progress
    progress = Progress(
        input=past.input,
        finished=True,
        checkpoints=1,
        point=1,
        keys=past.keys,
        series=past.series,
        offsets=past.offsets,
        newest_label=past.newest_label,
        expired=past.expired,
    )
    new = Shard(spec, old.number, None, progress)
    features = _Features.of(old.spec, spec)
    _copy_arrays(old, new, features)
    for before, after in zip(old.bank.networks, new.bank.networks, strict=True):
        if isinstance(before, FactorParams) and isinstance(after, FactorParams):
            _move_default_weights(before, after, features)
        elif (
            isinstance(before, Network) and isinstance(after, Network) and features.numeric.changed
        ):
            _move_input_weights(before, after, features.numeric)
    _copy_queues(old, new, features)
    return new


def _copy_arrays(old: Shard, new: Shard, features: _Features) -> None:
    """All but the scores, and the weights whose shape has changed."""
    for axis, size in old.state.sizes.items():
        new.state.grow(axis, size)
    left_behind = set(old.evaluator.array_names)
    guard_follows = new.guard and not old.spec.differences(new.spec, _GUARD_FOLLOWS)
    if old.guard and not guard_follows:
        left_behind |= old.guard.array_names
    # What a bank keeps about the stream is a forecaster's scores.
    left_behind |= series_scores.ARRAY_NAMES
    left_behind |= {name for name in old.bank.array_names if old.state.role(name) is Role.STREAM}

    numeric = features.numeric
    for name, array in old.state.arrays().items():
        if name in left_behind:
            continue
        if name in ("features/moments", "features/scales"):
            new.state[name][:, numeric.new_places] = array[:, numeric.old_places]
        elif name == "table/means":
            new.state[name][:] = features.columns.moved(array, INPUTS)
        elif array.shape == new.state[name].shape:
            new.state[name][:] = array


def _input_places(numbers: np.ndarray, number_count: int, input_count: int) -> np.ndarray:
    """In a network's inputs: the one, these numbers' scores and flags, and any inputs of time."""
    scores_and_flags = (1 + 2 * numbers[:, None] + np.arange(2)).ravel()
    return np.concatenate([[0], scores_and_flags, np.arange(1 + 2 * number_count, input_count)])


def _move_default_weights(old: FactorParams, new: FactorParams, features: _Features) -> None:
    """A new feature's weights are zero, and a new column's gates are open."""
    _, numeric, columns = features
    old_inputs = _input_places(numeric.old_places, numeric.old_count, old.layout.inputs)
    new_inputs = _input_places(numeric.new_places, numeric.new_count, new.layout.inputs)
    old_places = old.layout.places(columns.old_places, old_inputs, len(old.basis)).flattened()
    new_places = new.layout.places(columns.new_places, new_inputs, len(new.basis)).flattened()
    is_weight = new_places < new.layout.size

    new["weights"][:] = 0
    new["weights"][:, : new.layout.gate_count] = 1
    new["weights_squares"][:] = 0
    for part in ("weights", "weights_squares"):
        new[part][:, new_places[is_weight]] = old[part][:, old_places[is_weight]]


def _move_input_weights(old: Network, new: Network, numeric: _Kept) -> None:
    old_places = _input_places(numeric.old_places, numeric.old_count, old.shape.inputs)
    new_places = _input_places(numeric.new_places, numeric.new_count, new.shape.inputs)
    parts = ["weights", "weights_squares"]
    if old.rule.average:
        parts.append("weights_lag")
    for part in parts:
        for old_flat, new_flat in zip(old[part], new[part], strict=True):
            old_blocks = old.shape.views(old_flat)
            for name, block in new.shape.views(new_flat).items():
                if name == "inputs":
                    block[:] = 0
                    block[new_places] = old_blocks[name][old_places]
                else:
                    block[:] = old_blocks[name]


def _copy_queues(old: Shard, new: Shard, features: _Features) -> None:
    """The ids that have been seen, and the events and labels that wait."""
    new.buffer.repeats.restore(old.buffer.repeats.arrays())
    new.buffer.repeats.archive.entries = old.buffer.repeats.archive.entries
    names = ["held", "waiting", "receipts"]
    if new.spec.joins:
        names += ["coming", "known", "pending"]
    for name in names:
        for rows in old.queues()[name].parts():
            if isinstance(rows, Events):
                rows = _with_numbers_moved(rows, features.parsed)
                rows = _with_columns_moved(rows, old.spec, features.columns)
                rows = _for_new_outputs(rows, new.spec)
            new.queues()[name].add(rows)


def _with_numbers_moved(events: Events, numbers: _Kept) -> Events:
    """A new numeric feature is missing."""
    numeric = np.full((len(events), max(numbers.new_count, 1)), np.nan)
    numeric[:, numbers.new_places] = events.numeric[:, numbers.old_places]
    return events.replace(numeric=tables.matrix(numeric))


def _with_columns_moved(events: Events, old: Spec, columns: _Kept) -> Events:
    """Each token and each saved count gets its column's new place. A dropped column's go."""
    features = events.features(old)
    new_place = np.full(columns.old_count, columns.new_count, np.uint16)
    new_place[columns.old_places] = columns.new_places
    features = features._replace(columns=new_place[features.columns])
    order = np.lexsort((features.columns, features.event_of_token()))
    features = features.with_tokens(order[features.columns[order] < columns.new_count])
    tokens = RowTokens(features.offsets, features.hashes, features.shares, features.columns)
    events = events.replace(**tokens.fields())

    if not columns.changed:
        return events
    if events.has("names"):
        events = Events(events.table.drop_columns("names"))
    if events.has(f"memo:{COUNTS}"):
        counts = events.saved(COUNTS, np.dtype((np.int8, (max(INPUTS * columns.old_count, 1),))))
        counts = columns.moved(counts, INPUTS) if columns.new_count else counts[:, :1]
        events = events.with_saved({COUNTS: counts})
    return events


def _for_new_outputs(events: Events, spec: Spec) -> Events:
    """The old run scored the events that wait for a label, so the new run only learns them."""
    if events.has("use"):
        events = events.replace(use=events.use & LEARN)
    if not events.has("is_served"):
        return events
    for name in spec.keep:
        if events.has(f"keep:{name}"):
            continue
        if not events.is_served.all():
            raise UsageError("--keep cannot grow yet: the checkpoint holds unpredicted events")
        events = events.replace(**{f"keep:{name}": pa.nulls(len(events))})
    return events
