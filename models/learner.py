"""The learner for a script or a notebook, with no Beam."""

import os
import warnings
from typing import Any, TypeVar

import numpy as np
import pandas as pd
import pyarrow as pa

from fourier_beam.models.clock import LATEST
from fourier_beam.models.errors import UsageError
from fourier_beam.models.parsing import infer, records
from fourier_beam.models.parsing.columns import Columns
from fourier_beam.models.parsing.events import Parser
from fourier_beam.models.parsing.labels import NO_LABELS, newest_label, parse_labels
from fourier_beam.models.parsing.rejects import Faults
from fourier_beam.models.scoring.summary import summarise, too_old_warning
from fourier_beam.models.shard import CHUNK_ROWS, Shard, by_shard, predict_all
from fourier_beam.models.spec import Spec
from fourier_beam.models.storage.checkpoint import Checkpoint
from fourier_beam.models.storage.folder import Folder
from fourier_beam.models.storage.store import Store
from fourier_beam.models.stream import tables

Data = TypeVar("Data", pa.Table, pd.DataFrame)


class Learner:
    """Predicts and learns under the rules of time, with the same results as a pipeline.

    Give it Arrow or pandas, and it answers in kind. Settings that `spec` leaves open, such as the
    task and the features, are inferred from the first data that it learns from.

    >>> hours = pd.date_range("2024-01-01", periods=2000, freq="h")
    >>> events = pd.DataFrame({"ts": hours, "rides": 100 + 50 * (hours.hour > 12)})
    >>> learner = Learner(Spec(time="ts", target="rides", period="1d", micro_batch="1h"))
    >>> len(learner.learn(events))
    2000
    >>> tomorrow = pd.DataFrame({"ts": ["2024-03-25 04:00", "2024-03-25 18:00"]})
    >>> learner.predict(tomorrow).prediction.round(-1).tolist()
    [100.0, 150.0]
    """

    def __init__(self, spec: Spec) -> None:
        self.spec = spec
        self._shards: list[Shard] = []

    def learn(self, data: Data, labels: Data | None = None) -> Data:
        """Predict each event, then learn its label when it is due. Returns predictions by time.

        Rows may be in any order; successive calls should move forward in time. If a row is
        unusable, raises UsageError and changes nothing. With a `label_timeout` in the Spec, labels
        are not read from `data` but joined from `labels`, which has their id, target and time.
        """
        columns = _columns(data)
        columns.require(self.spec, "the data")
        spec = self.spec if self._shards else _settled(self.spec, columns)
        events = _events(spec, columns)
        known = NO_LABELS if labels is None else _labels(spec, _columns(labels))
        self._start(spec)
        seen = max(shard.progress.newest_event for shard in self._shards)
        reach = int(tables.column(events, "time").max(initial=seen)) + spec.micros("label_timeout")
        parts = [predict_all(self._shards, events[:0])]
        for shard, own in zip(self._shards, by_shard(spec, events), strict=True):
            shard.progress.too_old_in_input = []
            shard.push(own)
            shard.push_labels(known, newest_label(known, reach))
            batches: np.ndarray = np.sort(tables.column(own, "batch"))
            ends = [*batches[CHUNK_ROWS::CHUNK_ROWS].tolist(), *(batches[-1:] + 1).tolist()]
            parts += [p for end in ends if (p := shard.release(end).predictions) is not None]
        if warning := too_old_warning(spec, self._shards):
            warnings.warn(warning, stacklevel=2)
        return _like(data, tables.concat(parts).sort_by("time"))

    def predict(self, data: Data) -> Data:
        """Score rows by the model as it stands, in their own order. Learns nothing."""
        columns = _columns(data)
        columns.require(self.spec, "the data", labelled=False)
        return _like(data, predict_all(self._started(), _events(self.spec, columns)))

    def summary(self) -> dict[str, Any]:
        """What a run writes to summary.json."""
        return summarise(self.spec, self._started())

    def save(self, path: str | os.PathLike[str]) -> None:
        """Add a checkpoint to a local folder, for `load`, `predict --checkpoint` or `--resume`."""
        store = Store(Folder(path))
        for shard in self._started():
            shard.progress.checkpoints = (
                max([shard.progress.checkpoints, *store.numbers(shard.number)]) + 1
            )
            store.write(Checkpoint.of(shard))

    @classmethod
    def load(
        cls, path: str | os.PathLike[str], *, weights_only: bool = False, **settings: Any
    ) -> "Learner":
        """From a run's folder, a folder of `save`, or one checkpoint's JSON file.

        `settings` may change those that do not shape the model, such as `device`. With
        `weights_only`, labels that are still waiting are left out, which is enough to predict.
        """
        store = Store.at(os.fspath(path))
        learner = cls(store.spec().replace(**settings))
        learner._shards = store.load_all(learner.spec, whole=not weights_only)
        for shard in learner._shards:
            if shard.progress.finished:
                shard.progress.begin(shard.progress.input + 1)
        return learner

    def _start(self, spec: Spec) -> None:
        if not self._shards:
            self.spec, self._shards = spec, [Shard(spec, n) for n in range(spec.shard_count)]

    def _started(self) -> list[Shard]:
        if not self._shards and not self.spec.is_settled:
            raise UsageError("call learn first, or name the task and the features in the Spec")
        self._start(self.spec)
        return self._shards


def warm_up(spec: Spec) -> None:
    """Load the code that a model of these settings runs, which takes a second or two."""
    spec = spec.replace(task=spec.task or "binary")
    shard, events = Shard(spec), Parser(spec).read_events(pa.table({"": ["", ""]}), Faults(2))
    shard.serve(events)
    shard.advance(LATEST, closes=True)


def _columns(data: Data) -> Columns:
    if not isinstance(data, pd.DataFrame):
        return Columns(pa.table(data))
    frame = data.reset_index() if any(data.index.names) else data
    return Columns(
        pa.table([_array(cells) for _, cells in frame.items()], names=list(map(str, frame)))
    )


def _array(cells: pd.Series) -> pa.Array:
    if cells.dtype != object:
        return pa.array(cells, from_pandas=True)
    values = cells.where(cells.notna(), None).tolist()
    nested = all(value is None or isinstance(value, dict) for value in values)
    return pa.array(values) if nested else records.column_of(values)


def _like(data: Data, table: pa.Table) -> Data:
    return table.to_pandas() if isinstance(data, pd.DataFrame) else table


def _settled(spec: Spec, columns: Columns) -> Spec:
    if spec.joins and not spec.task:
        raise UsageError("to join labels, name the task in the Spec")
    spec = infer.settle_spelling(spec, [columns], [columns.times(spec.time)])
    census = infer.Census(spec.replace(id_type=spec.id_type or "text"))
    census.add(columns, np.ones(columns.table.num_rows, bool))
    # The type of the ids follows the data's own.
    return infer.settle_features(census.settled().replace(id_type=spec.id_type), [columns])


def _events(spec: Spec, columns: Columns) -> pa.Table:
    events, rejected = Parser(spec).parse(columns.table)
    _refuse(rejected)
    return events


def _labels(spec: Spec, columns: Columns) -> pa.Table:
    if not spec.joins:
        raise UsageError("to join labels, give the Spec a label_timeout")
    labels, rejected = parse_labels(Parser(spec), columns.table)
    _refuse(rejected)
    return labels


def _refuse(rejected: pa.Table) -> None:
    if rejected.num_rows:
        first = rejected[:1].to_pylist()[0]
        raise UsageError(
            f"{rejected.num_rows:,} rows are unusable, so none was taken. "
            f"Row {first['row']}: {first['reason']}: {first['raw'][:200]}"
        )
