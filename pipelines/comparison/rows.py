"""A run's predictions and joined labels, as tables of hashes and numbers."""

import functools
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from fourier_beam.models.config.flags import plain_name
from fourier_beam.models.errors import UsageError
from fourier_beam.models.features.hashing import combine
from fourier_beam.models.tasks.base import Task
from fourier_beam.operators.events import cells
from fourier_beam.operators.events.features import MISSING_WEIGHT
from fourier_beam.operators.events.hashing import hash_texts
from fourier_beam.operators.events.parser import Parser
from fourier_beam.operators.events.rejects import Faults
from fourier_beam.operators.events.rows import CHUNK_ROWS
from fourier_beam.operators.events.schema import OUTPUT_COLUMNS
from fourier_beam.operators.sinks.parts import DATA_SETS
from fourier_beam.pipelines.comparison.runs import JoinProgress, PartFile, Run, share


class PartsMissingError(UsageError):
    """A folder lacks parts that it had, as it does for a moment while a live job merges them."""


class Terms(NamedTuple):
    """What two runs have in common, and so how their rows are read and matched."""

    task: Task  # The first run's. A label of either run is an index into its classes.
    by_id: bool
    same_key: bool
    same_series: bool
    is_weighted: bool

    @classmethod
    def of(cls, first: Run, second: Run) -> "Terms":
        by_id = first.has_ids and second.has_ids
        keeps_weights = [weight_column(run) is not None for run in (first, second)]
        # Without ids, a row of one run cannot lend its weight to a row of the other.
        has_weights = any(keeps_weights) if by_id else all(keeps_weights)
        return cls(
            task=first.spec.objective,
            by_id=by_id,
            same_key=share(first, second, "key"),
            same_series=share(first, second, "series"),
            is_weighted=share(first, second, "weight") and has_weights,
        )


def weight_column(run: Run) -> str | None:
    """The column of predictions/ to which --keep has copied the weights, if it has."""
    for name in run.spec.keep:
        if plain_name(name) == plain_name(run.spec.weight or ""):
            taken = (*OUTPUT_COLUMNS, *run.spec.objective.columns(_no_values(run.spec.objective)))
            return f"kept_{name}" if name in taken else name
    return None


def _no_values(task: Task) -> np.ndarray:
    return np.empty((0, task.width))


def value_columns(task: Task) -> list[str]:
    """The columns of predictions/ that `Task.losses` reads, in the order of a task's values."""
    further = [name for name in task.columns(_no_values(task)) if name != "surprise"]
    return further if task.classes else ["prediction", *further]


class RunRows:
    """Reads one run a block at a time. Every table has these columns:

    own    a hash of the id, the time and the key, which tells the run's events apart
    label  as a number, or null

    Those of predictions also have:

    event       a hash of as much of that as both runs have. Without ids, many rows may share it.
    time        in microseconds
    silence     the label that the event has if labels/ has none for it, or null
    is_waiting  whether its wait for a label is still open, under --missing-label
    is_guess    whether its model had yet to learn a label
    weight      or null
    value_N     the task's values
    """

    def __init__(self, run: Run, terms: Terms) -> None:
        self._run = run
        self._terms = terms
        self._parser = Parser(run.spec)
        self._weight_column = weight_column(run) if terms.is_weighted else None
        self._value_columns = value_columns(run.spec.objective)
        # For each class of the terms, its index in this run.
        own_classes = [name.lower() for name in run.spec.classes or ()]
        self._class_order = [own_classes.index(name.lower()) for name in terms.task.classes]
        if self._class_order:
            self._value_columns = [self._value_columns[index] for index in self._class_order]

    def predictions(self) -> Iterator[pa.Table]:
        """Without the rows that have no prediction, or no id to be matched by."""
        names = ["id", "time", "key", "label", "model_version", *self._value_columns]
        if self._terms.same_series:
            names.append("series")
        if self._weight_column:
            names.append(self._weight_column)
        newer_rows: Counter[int] = Counter()  # By shard, those of the parts that have been read.
        for part in self._run.parts("predictions"):
            with self._opened(part) as file:
                newer_rows[part.shard] += file.metadata.num_rows
                rows_left = newer_rows[part.shard]
                for block in file.iter_batches(CHUNK_ROWS, columns=names):
                    places_from_end = rows_left - np.arange(len(block))
                    rows_left -= len(block)
                    table = self._of_predictions(block, part.shard, places_from_end)
                    is_usable = cells.mask(block[self._value_columns[0]].is_valid())
                    if self._terms.by_id:
                        is_usable = is_usable & cells.mask(block["id"].is_valid())
                    yield table.filter(is_usable)

    def labels(self) -> Iterator[pa.Table]:
        """Those that were joined."""
        count = 0
        for part in self._run.parts("labels"):
            with self._opened(part) as file:
                for block in file.iter_batches(CHUNK_ROWS, columns=["id", "time", "key", "label"]):
                    count += len(block)
                    yield pa.table({"own": _own_hashes(block), "label": self._labels(block)})
        expected = sum(shard.labels for shard in (self._run.progress or {}).values())
        if count < expected:
            raise PartsMissingError(
                f"{self._run.path}/labels has {count:,} of the {expected:,} labels that the run "
                "joined, so the others would pass for --missing-label; put its parts back"
            )

    @contextmanager
    def _opened(self, part: PartFile) -> Iterator[pq.ParquetFile]:
        path = f"{self._run.path}/{part.name}"
        first_columns = DATA_SETS[part.name.partition("/")[0]]
        try:
            with self._run.open_part(part) as source:
                file = pq.ParquetFile(source)
                if tuple(file.schema_arrow.names[: len(first_columns)]) != first_columns:
                    raise UsageError(f"{path} has other columns than a run writes; move it away")
                yield file
        except (OSError, pa.ArrowException) as error:
            if not self._run.folder.exists(part.name):
                raise PartsMissingError(f"{path} was removed while it was read") from None
            raise UsageError(f"{path} cannot be read: {error}") from None

    def _of_predictions(
        self, block: pa.RecordBatch, shard: int, places_from_end: np.ndarray
    ) -> pa.Table:
        """`places_from_end` counts the rows back from the shard's newest prediction, which is 1."""
        progress = self._run.progress_of(shard)
        has_waited = places_from_end <= progress.waiting_rows
        is_waiting = has_waited & self._is_wait_open(block, progress)
        silence = np.where(has_waited, self._missing_label, np.nan)
        columns = {
            "own": _own_hashes(block),
            "label": self._labels(block),
            "event": self._event_hashes(block),
            "time": _times(block),
            "silence": pa.array(silence, from_pandas=True),
            "is_waiting": is_waiting,
            "is_guess": pc.equal(block["model_version"], 0),
            "weight": self._weights(block),
        }
        for index, name in enumerate(self._value_columns):
            columns[f"value_{index}"] = block[name]
        return pa.table(columns)

    def _is_wait_open(self, block: pa.RecordBatch, progress: JoinProgress) -> np.ndarray:
        """By the rule of `Join`."""
        if self._run.progress is None:
            return np.zeros(len(block), bool)
        spec = self._run.spec
        deadlines = spec.clock.start(_times(block) + spec.micros("label_timeout"))
        is_open = deadlines >= progress.expired
        if len(progress.held_ids):
            id_hashes = self._parser.read_ids(block["id"], Faults(len(block)))["id_hash"]
            is_open |= np.isin(id_hashes, progress.held_ids)
        return is_open

    def _event_hashes(self, block: pa.RecordBatch) -> np.ndarray:
        hashes = _times(block)
        if self._terms.by_id:
            hashes = combine(hashes, _text_hashes(block["id"]))
        elif self._terms.same_series:
            hashes = combine(hashes, _text_hashes(block["series"]))
        if self._terms.same_key:
            hashes = combine(hashes, _text_hashes(block["key"]))
        return hashes

    def _labels(self, block: pa.RecordBatch) -> pa.Array:
        if not self._class_order:
            return block["label"]
        classes = self._run.spec.objective.classes
        names = pa.array([classes[index] for index in self._class_order])
        return pc.index_in(block["label"], names).cast(pa.float64())

    @functools.cached_property
    def _missing_label(self) -> float:
        label = self._parser.missing_label
        if self._class_order and not np.isnan(label):
            return float(self._class_order.index(int(label)))
        return label

    def _weights(self, block: pa.RecordBatch) -> pa.Array:
        if self._weight_column is None:
            return pa.nulls(len(block), pa.float64())
        weights = self._parser.notation.numbers(block[self._weight_column]).values
        return pa.array(np.nan_to_num(weights, nan=MISSING_WEIGHT))


def _times(block: pa.RecordBatch) -> np.ndarray:
    return block["time"].cast(pa.int64()).to_numpy()


def _text_hashes(column: pa.Array) -> np.ndarray:
    """One run may have its ids as integers, and the other as text."""
    return hash_texts(cells.as_text(column))


def _own_hashes(block: pa.RecordBatch) -> np.ndarray:
    with_id = combine(_times(block), _text_hashes(block["id"]))
    return combine(with_id, _text_hashes(block["key"]))
