"""A trained model that only predicts."""

import os
import warnings
from collections.abc import Callable, Mapping, Sequence, Sized
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa

from fourier_beam.models.bank import ModelBank
from fourier_beam.models.cycles.clock import BEFORE_ALL
from fourier_beam.models.errors import UsageError
from fourier_beam.models.settings import ModelSettings
from fourier_beam.operators.checkpoints.encoding import Snapshot
from fourier_beam.operators.checkpoints.store import Store
from fourier_beam.operators.checkpoints.weights import weights_reader
from fourier_beam.operators.events.columns import Columns
from fourier_beam.operators.events.frames import Data, columns_of, like
from fourier_beam.operators.events.rows import Events
from fourier_beam.operators.events.schema import Schema
from fourier_beam.operators.events.wanted import needed_to_predict, wanted_by
from fourier_beam.operators.scoring.context import Context
from fourier_beam.operators.scoring.fields import FieldCheck
from fourier_beam.operators.scoring.open_labels import with_open_labels
from fourier_beam.operators.scoring.parser import ScoringParser
from fourier_beam.operators.scoring.ranking import PREDICTION, Order, Ranking, Scores
from fourier_beam.operators.scoring.rows import NOT_PLAIN, RowScorer
from fourier_beam.operators.scoring.shards import ShardModels
from fourier_beam.operators.scoring.tables import Records, TableScorer, horizon_warning
from fourier_beam.operators.spec import Spec

_MOST_PLAIN_ROWS = 10_000

Row = dict[str, Any]
SharedFields = Mapping[str, Any] | None


class Scorer:
    """Scores rows by a checkpoint, and learns nothing.

    It never changes once it is loaded, so any number of threads may share it. To follow a running
    job, load a new one and swap it in. For a built-in model it imports neither Beam nor torch.

    >>> import tempfile
    >>> from fourier_beam import Learner, Spec
    >>> learner = Learner(Spec(time="ts", target="y", period="1d", micro_batch="1h", key="shop"))
    >>> _ = learner.learn([{"ts": 3600 * n, "shop": "a", "y": 7} for n in range(99)])
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     learner.save(folder)
    ...     scorer = Scorer.load(folder)
    >>> scorer.predict([{"ts": "1970-01-09T20:00", "shop": "a"}])[0]["prediction"]
    7.0
    """

    __slots__ = (
        "_field_check",
        "_model_id",
        "_models",
        "_needed",
        "_newest_event",
        "_rows",
        "_spec",
        "_tables",
        "_wanted",
    )

    def __init__(
        self,
        spec: Spec,
        banks: Mapping[int, ModelBank],
        is_frozen: bool = False,
        model_id: str | None = None,
        newest_event: int = BEFORE_ALL,
    ) -> None:
        """Use `load` to make one.

        `banks` are by the number of their shard, and are frozen if they will never learn again.
        `newest_event` is the time at which their data ended.
        """
        self._spec = spec
        self._model_id = model_id
        self._newest_event = newest_event
        self._wanted = wanted_by(spec)
        self._field_check = FieldCheck(spec)
        self._needed = needed_to_predict(spec)
        self._models = ShardModels(spec, banks, is_frozen)
        parser = self.parser(spec)
        # Plain dicts take the first way, which is quick. All else takes the second.
        self._rows = RowScorer(spec, self._models, earliest=parser.doubts_before)
        self._tables = TableScorer(spec, self._models, self._wanted, parser)

    @property
    def version(self) -> int:
        """The updates that its models have made, in all."""
        return self._models.updates

    @property
    def model_id(self) -> str | None:
        """Names the checkpoint that it was loaded from, and no other. `serve` gives the same."""
        return self._model_id

    @property
    def spec(self) -> Spec:
        return self._spec

    @classmethod
    def load(cls, path: str | os.PathLike[str], **settings: Any) -> "Scorer":
        """From a run's local folder, a folder of `Learner.save`, or one checkpoint's JSON file.

        `settings` may change those that do not shape the model, such as `keep` or `time_format`.
        It computes on the CPU, by compiled code, unless they name a `device` or a `backend`.
        """
        store = Store.at(os.fspath(path))
        return scorer_of(store, for_requests(store.spec(), **settings))

    def predict(self, data: Data, context: SharedFields = None) -> Data:
        """For a list of dicts, pandas or Arrow: the columns of predictions/, in the same form.

        Rows need the time and the features; a dict may leave out those that are missing. `context`
        has fields that all rows share, and a row's own field wins over the context's.

        The prediction is null for a key that has no model. An unusable row raises UsageError.
        """
        shared = Context(self._spec, self._wanted, context)
        if type(data) is list:
            rows = self._of_plain_rows(data, shared)
            if rows is not None:
                if self._spec.key:
                    self._warn_of_nulls(sum(row[PREDICTION] is None for row in rows))
                return rows
        predictions, beyond_horizon = self._tables.predict(self._columns(data, shared).table)
        self._warn_of_horizon(beyond_horizon)
        self._warn_of_nulls(predictions[PREDICTION].null_count)
        return like(data, predictions)

    def rank(
        self, context: SharedFields, candidates: Data, top_k: int | None = 10, by: str = PREDICTION
    ) -> list[Row]:
        """The `top_k` candidates with the highest predictions, as {"index", "prediction"}.

        Each prediction is that of `predict(candidates, context)`, and `index` is the candidate's
        place, from 0. Equal candidates keep their order. With no time given, all are scored for
        the present moment. `top_k=None` ranks them all.

        `by` may name another column to rank by, such as `q0.9`, and entries then have it too. A
        multiclass model needs one, such as `p_bought`.

        A candidate whose key has no model comes last, with a null prediction and a `reason`, and
        gives a warning. An unusable candidate raises UsageError.
        """
        order = Order(self._spec.objective, top_k, by)
        shared = Context(self._spec, self._needed, context, dates_rows=True)
        scores = self._scores(candidates, shared)
        if scores.faults:
            count = len(scores.faults)
            first = min(scores.faults)
            unusable = "1 candidate is" if count == 1 else f"{count:,} candidates are"
            raise UsageError(
                f"{unusable} unusable, so none was ranked. Index {first}: {scores.faults[first]}"
            )
        self._warn_of_nulls(len(scores.without_model))
        self._warn_of_horizon(len(scores.beyond_horizon))
        # Candidates are spelt alike as a rule, so the first stands for them all.
        if isinstance(candidates, list | tuple) and candidates:
            mistake = self._field_check.likely_mistake(candidates[0], context)
            if mistake:
                warnings.warn(mistake, stacklevel=2)
        return order.of(scores.values, self._reasons(scores)).best

    def answer(
        self, rows: list[Any], context: SharedFields = None, dates_rows: bool = False
    ) -> list[Row]:
        """For the product's servers: as `predict`, but a row with no prediction has a `reason`.

        With `dates_rows`, the rows that have no time are scored for the present moment. Only a
        fault of the context raises UsageError.
        """
        shared = Context(self._spec, self._wanted, context, dates_rows)
        shared.require_limit(len(rows))
        # A kept column is text here, as in a live job, since its type may change between calls.
        answers = self._of_plain_rows(rows, shared, keeps_text=True)
        if answers is None:
            records, faults = _records(rows, shared.merged)
            by_place = self._tables.answers(records, faults)
            for place, reason in faults.items():
                by_place[place] = {PREDICTION: None, "reason": reason}
            answers = [by_place[place] for place in range(len(rows))]
        for answer in answers:
            if answer[PREDICTION] is None:
                answer.setdefault("reason", self._no_model_reason)
        return answers

    def answer_ranking(
        self, context: SharedFields, candidates: list[Any], top_k: Any = 10, by: Any = PREDICTION
    ) -> Ranking:
        """For the product's servers: as `rank`, but an unusable candidate gets a `reason` too.

        Only a fault of the context, of `top_k` or of `by` raises UsageError.
        """
        order = Order(self._spec.objective, top_k, by)
        shared = Context(self._spec, self._needed, context, dates_rows=True)
        shared.require_limit(len(candidates))
        scores = self._scores(candidates, shared)
        ranking = order.of(scores.values, self._reasons(scores))
        beyond_horizon = set(scores.beyond_horizon)
        for entry in ranking.best:
            if entry["index"] in beyond_horizon:
                entry["warning"] = horizon_warning(self._spec)
        return ranking

    def score(self, events: Events, late: np.ndarray | None = None) -> pa.Table:
        """For the product's own stages, which have parsed the rows already.

        With the mask `late`, the events are a job's own, scored on arrival: they have their final
        ids, and a new key gets the untrained model, as it does in a backtest.
        """
        predictions, _ = self._tables.score(events, late)
        return predictions

    def score_with_values(
        self, events: Events, late: np.ndarray | None = None
    ) -> tuple[pa.Table, np.ndarray]:
        """As `score`, and the task's values that its table is made from."""
        return self._tables.score(events, late)

    def parser(self, spec: Spec) -> ScoringParser:
        """For the product's own stages: it reads rows for `score`, as `spec` spells them."""
        return ScoringParser(spec, self._newest_event)

    def _of_plain_rows(
        self, rows: list[Any], context: Context, keeps_text: bool = False
    ) -> list[Row] | None:
        """None unless the rows are plain."""
        if len(rows) > _MOST_PLAIN_ROWS:
            return None
        try:
            return self._rows.predict(rows, context, keeps_text)
        except NOT_PLAIN:
            return None

    def _columns(self, data: Data, context: Context) -> Columns:
        if not isinstance(data, list | tuple):
            columns = context.merged_columns(columns_of(data))
            columns.require(self._spec, "the data", labelled=False)
            return columns
        if context.adds_nothing:
            return columns_of(data, self._wanted)
        records, faults = _records(data, context.merged)
        if faults:
            first = min(faults)
            raise UsageError(f"row {first + 1} is unusable, so none was taken: {faults[first]}")
        return columns_of(list(records.values()), self._wanted)

    def _scores(self, candidates: Data, context: Context) -> Scores:
        """Fields on which no prediction depends, such as a label, are not read."""
        needed = self._needed
        if isinstance(candidates, Sized) and len(candidates) <= _MOST_PLAIN_ROWS:
            with suppress(*NOT_PLAIN):
                return self._rows.scores(candidates, context)
        if isinstance(candidates, list | tuple):
            records, faults = _records(candidates, lambda row: needed.narrowed(context.merged(row)))
            return self._tables.scores_of_records(records, faults)
        columns = context.merged_columns(columns_of(candidates))
        columns.require(self._spec.replace(keep=()), "the data", labelled=False)
        found = map(columns.find, needed.names)
        places = sorted({place for place in found if place is not None})
        return self._tables.scores_of_table(columns.table.select(places))

    def _reasons(self, scores: Scores) -> dict[int, str]:
        if not scores.without_model:
            return scores.faults
        return scores.faults | dict.fromkeys(scores.without_model, self._no_model_reason)

    @property
    def _no_model_reason(self) -> str:
        return self._spec.job_kind.no_prediction.format(whose="its", key=self._spec.key)

    def _warn_of_horizon(self, count: int) -> None:
        if count:
            warnings.warn(f"for {count:,} rows, {horizon_warning(self._spec)}", stacklevel=3)

    def _warn_of_nulls(self, count: int) -> None:
        if count:
            warnings.warn(no_model_warning(self._spec, count), stacklevel=3)


def _records(
    rows: Sequence[Any], read: Callable[[Any], Mapping[str, Any]]
) -> tuple[Records, dict[int, str]]:
    """By place, the rows that can be read, and the fault of each other one."""
    records: Records = {}
    faults = {}
    for place, row in enumerate(rows):
        try:
            records[place] = read(row)
        except ValueError as error:
            faults[place] = str(error)
    return records, faults


def for_requests(spec: Spec, **settings: Any) -> Spec:
    """A checkpoint's settings with these changes, for scoring a few rows at a time.

    The fused form is the quickest at that for a network of any size, so it is the default.
    """
    if settings.get("device", "cpu") == "cpu":
        settings = {"device": "cpu", "backend": "kernel"} | settings
    return spec.replace(**settings)


def scorer_of(store: Store, spec: Spec) -> Scorer:
    """A shard that has no files gets a model that has learned nothing."""
    if spec.job_kind.catches_up:
        # The events that wait have the columns that the run kept.
        as_stored = spec.replace(keep=store.spec().keep)
        loaded = store.load_to_predict(as_stored, _caught_up_bank_of, whole=True)
    else:
        loaded = store.load_to_predict(spec, bank_of)
    banks = dict(loaded.shards)
    for number in range(spec.shard_count):
        if number not in banks:
            read_weights = weights_reader(store.folder.read_anywhere)
            banks[number] = ModelBank(spec.only(ModelSettings), read_weights)
    newest = [header["progress"]["newest_event"] for header in loaded.headers.values()]
    newest_event = max(newest, default=BEFORE_ALL)
    return Scorer(spec, banks, is_frozen=True, model_id=loaded.model_id, newest_event=newest_event)


def no_model_warning(schema: Schema, rows: int) -> str:
    cause = schema.job_kind.no_prediction.format(whose="their", key=schema.key)
    return f"{rows:,} rows have a null prediction: {cause}{schema.job_kind.no_prediction_advice}"


def _caught_up_bank_of(snapshot: Snapshot) -> ModelBank:
    return bank_of(with_open_labels(snapshot))


def bank_of(snapshot: Snapshot) -> ModelBank:
    """With only the arrays that a prediction reads."""
    bank = ModelBank(snapshot.spec.only(ModelSettings))
    bank.restore(snapshot.arrays, only_to_predict=True)
    snapshot.require_names(bank.state)
    return bank
