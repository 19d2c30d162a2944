"""--init-from: a new run that starts from what a checkpoint has learned."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa

from fourier_beam.models.bank import HOLIDAY_FEATURES
from fourier_beam.models.config.flags import plain_name
from fourier_beam.models.errors import UsageError
from fourier_beam.models.features.counts import INPUTS
from fourier_beam.models.features.table import COUNTS
from fourier_beam.models.networks.factors.network import FactorNetwork
from fourier_beam.models.networks.network import Network
from fourier_beam.operators.checkpoints.progress import Progress
from fourier_beam.operators.events import tables
from fourier_beam.operators.events.rows import Events
from fourier_beam.operators.events.tokens import RowTokens
from fourier_beam.operators.learning.pending import LEARN
from fourier_beam.operators.learning.shard import Shard
from fourier_beam.operators.spec import Spec

MAY_CHANGE = ("time", "target", "keep", "downsample", "dedup_window", "label_delay", "label_time")
_OWN_ARRAYS = ("scores/", "timeline/")
_GUARD_FOLLOWS = ("time", "keep", "dedup_window")  # After any other change, it starts afresh.
_COLUMNS = ("categorical", "text")


class _Kept(NamedTuple):
    """The features that both runs have: their places among the old run's, and among the new."""

    sources: np.ndarray
    places: np.ndarray
    before: int
    after: int

    @classmethod
    def of(cls, old: Spec, new: Spec, *roles: str, added: tuple[str, ...] = ()) -> "_Kept":
        before, after = (
            [name for role in roles for name in sorted(map(plain_name, getattr(spec, role) or ()))]
            + list(added * bool(spec.holidays and spec.job_kind.holidays_are_features))
            for spec in (old, new)
        )
        pairs = [(before.index(name), place) for place, name in enumerate(after) if name in before]
        sources, places = np.array(pairs, np.int64).reshape(-1, 2).T
        return cls(sources, places, len(before), len(after))

    @property
    def changed(self) -> bool:
        return not self.before == self.after == len(self.places)

    def moved(self, rows: np.ndarray, width: int) -> np.ndarray:
        """For rows with so many numbers for each feature. A new feature's are zero."""
        found = np.zeros((len(rows), self.after, width), rows.dtype)
        given = rows[:, : self.before * width].reshape(len(rows), self.before, width)
        found[:, self.places] = given[:, self.sources]
        return found.reshape(len(rows), self.after * width)


def require_transferable(stored: Spec, wanted: Spec) -> None:
    # Events that already wait for a label must end their wait on the terms that it began on.
    waits = () if stored.joins and wanted.joins else ("label_timeout", "missing_label")
    # These take their features by place, and not by name.
    fixed = {"kernel", "production", "forecast"} & set(stored.trained_models)
    features = () if fixed else ("numeric", "categorical", "text", "holidays")
    if differences := stored.differences(wanted, (*MAY_CHANGE, *features, *waits)):
        raise UsageError(
            f"--init-from cannot change these: {'; '.join(differences)}. "
            "Give the earlier settings, or start without it"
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
    parsed, columns = (_Kept.of(old.spec, spec, *roles) for roles in (["numeric"], _COLUMNS))
    numeric = _Kept.of(old.spec, spec, "numeric", added=HOLIDAY_FEATURES)
    for axis, size in old.state.sizes.items():
        new.state.grow(axis, size)
    for name, array in old.state.arrays().items():
        if name in ("features/moments", "features/scales"):
            new.state[name][:, numeric.places] = array[:, numeric.sources]
        elif name == "table/means":
            new.state[name][:] = columns.moved(array, INPUTS)
        elif name.startswith("guard/"):
            if new.guard and not old.spec.differences(spec, _GUARD_FOLLOWS):
                new.state[name][:] = array
        elif not name.startswith(_OWN_ARRAYS) and array.shape == new.state[name].shape:
            new.state[name][:] = array
    for first, second in zip(old.bank.networks, new.bank.networks, strict=True):
        if isinstance(first, FactorNetwork) and isinstance(second, FactorNetwork):
            _move_shared(first, second, numeric, columns)
        elif isinstance(first, Network) and isinstance(second, Network) and numeric.changed:
            _move_inputs(first, second, numeric)
    new.buffer.repeats.restore(old.buffer.repeats.arrays())
    new.buffer.repeats.archive.entries = old.buffer.repeats.archive.entries
    names = ("held", "waiting", "receipts", *(("coming", "known", "pending") * spec.joins))
    for name in names:
        for rows in old.queues()[name].parts():
            if isinstance(rows, Events):
                rows = _with_columns_moved(rows, old.spec, columns)
                rows = _refitted(rows, spec, parsed, columns)
            new.queues()[name].add(rows)
    return new


def _inputs(columns: np.ndarray, count: int, inputs: int) -> np.ndarray:
    """The constant, the value and the missing flag of each column, and any inputs of time."""
    pairs = (1 + 2 * columns[:, None] + np.arange(2)).ravel()
    return np.concatenate([[0], pairs, np.arange(1 + 2 * count, inputs)])


def _move_shared(old: FactorNetwork, new: FactorNetwork, numeric: _Kept, columns: _Kept) -> None:
    sources = old.layout.places(columns.sources, _inputs(numeric.sources, numeric.before, 0))
    places = new.layout.places(columns.places, _inputs(numeric.places, numeric.after, 0))
    for part in ("weights", "weights_squares"):
        new[part][:] = 0
        new["weights"][:, : new.layout.gates] += part == "weights"
        new[part][:, places] = old[part][:, sources]


def _move_inputs(old: Network, new: Network, numeric: _Kept) -> None:
    sources = _inputs(numeric.sources, numeric.before, old.shape.inputs)
    places = _inputs(numeric.places, numeric.after, new.shape.inputs)
    for part in ("weights", "weights_squares", *["weights_lag"] * old.rule.average):
        for before, after in zip(old[part], new[part], strict=True):
            given, blocks = old.shape.views(before), new.shape.views(after)
            blocks["inputs"][:] = 0
            blocks.pop("inputs")[places] = given["inputs"][sources]
            for name, block in blocks.items():
                block[:] = given[name]


def _with_columns_moved(events: Events, old: Spec, columns: _Kept) -> Events:
    """Each token gets its column's new place. Those of a dropped column go."""
    features = events.features(old)
    new_place = np.full(columns.before, columns.after, np.uint16)
    new_place[columns.sources] = columns.places
    features = features._replace(columns=new_place[features.columns])
    event_of_token = np.repeat(np.arange(len(events)), np.diff(features.offsets))
    order = np.lexsort((features.columns, event_of_token))
    features = features.with_tokens(order[features.columns[order] < columns.after])
    tokens = RowTokens(features.offsets, features.hashes, features.shares, features.columns)
    return events.replace(**tokens.fields())


def _refitted(events: Events, spec: Spec, kept: _Kept, columns: _Kept) -> Events:
    """Labels that wait are the old run's to score. Here they are only learned."""
    numeric = np.full((len(events), max(len(spec.numeric or ()), 1)), np.nan)
    numeric[:, kept.places] = events.numeric[:, kept.sources]
    events = events.replace(numeric=tables.matrix(numeric))
    if columns.changed and events.has("names"):
        events = Events(events.table.drop_columns("names"))
    if columns.changed and events.has(f"memo:{COUNTS}"):
        counts = events.saved(COUNTS, np.dtype((np.int8, (max(INPUTS * columns.before, 1),))))
        counts = columns.moved(counts, INPUTS) if columns.after else counts[:, :1]
        events = events.with_saved({COUNTS: counts})
    if events.has("use"):
        events = events.replace(use=events.use & LEARN)
    if events.has("is_served"):
        for name in (f"keep:{name}" for name in spec.keep if not events.has(f"keep:{name}")):
            if not events.is_served.all():
                raise UsageError("--keep cannot grow yet: the checkpoint holds unpredicted events")
            events = events.replace(**{name: pa.nulls(len(events))})
    return events
