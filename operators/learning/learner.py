"""The learner for a script or a notebook, with no Beam."""

import os
import warnings
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from fourier_beam.models.config.flags import warn_of_months
from fourier_beam.models.cycles.clock import LATEST
from fourier_beam.models.errors import UsageError
from fourier_beam.operators.autodetect import conventions, infer
from fourier_beam.operators.autodetect.vector_lengths import VectorLengths
from fourier_beam.operators.checkpoints.folder import Folder
from fourier_beam.operators.checkpoints.store import Store
from fourier_beam.operators.events import rejects, strays, tables
from fourier_beam.operators.events.columns import Columns
from fourier_beam.operators.events.frames import Data, columns_of, like
from fourier_beam.operators.events.labels import NO_LABELS, newest_label, parse_labels
from fourier_beam.operators.events.parser import Parser
from fourier_beam.operators.events.rejects import Faults
from fourier_beam.operators.events.rows import Events, Labels
from fourier_beam.operators.events.strays import Strays
from fourier_beam.operators.events.wanted import wanted_by
from fourier_beam.operators.learning import forecasts
from fourier_beam.operators.learning.chunks import (
    Advance,
    Arrivals,
    Chunk,
    KnownLabels,
    OrderedEvents,
    RejectedRows,
)
from fourier_beam.operators.learning.driver import ShardDriver
from fourier_beam.operators.learning.input_forms import in_form_of
from fourier_beam.operators.learning.shard import Shard, load_shards, past_of
from fourier_beam.operators.learning.summary import (
    baseline_warning,
    correction_warning,
    one_sided_warning,
    summarise,
    too_old_warning,
    wild_warning,
)
from fourier_beam.operators.spec import Spec


class _Sifted(NamedTuple):
    """The events of one call, with the strays set aside."""

    events: Events
    strays: pa.Table  # As rejected rows.
    stray_time: int  # For `Progress.stray`.


class Learner:
    """Predicts and learns under the rules of time, with the same results as a pipeline.

    Give it Arrow, pandas or a list of dicts, and it answers in kind. Settings that `spec` leaves
    open, such as the task and the features, are inferred from the first data that it learns from.

    >>> import pandas as pd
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
        self._driver: ShardDriver | None = None
        self._caught_up: ShardDriver | None = None  # See `_answering`.
        self._warned: set[object] = set()  # The checks that have warned, since each does so once.
        warn_of_months(spec)

    def learn(self, data: Data, labels: Data | None = None) -> Data:
        """Predict each event, then learn its label when it is due. Returns predictions by time.

        Rows may be in any order; successive calls should move forward in time. If a row is
        unusable, raises UsageError and changes nothing. With a `label_timeout` in the Spec, labels
        are joined from `labels`, which has their id, their target and the Spec's `label_time`
        column, by default named `label_time`. They are not joined if the first `data` comes without
        `labels`, and has the target and the `label_time` itself.
        """
        spec = self.spec
        columns = columns_of(data, wanted_by(spec) if self._driver else None)
        has_rows = columns.table.num_rows > 0
        # An empty table that has its columns can start a learner with little left to infer.
        can_start = has_rows or (spec.task and spec.names_features and columns.has(spec.time))
        if self._driver is None and labels is None and not can_start:
            return like(data, self._no_predictions())
        if labels is not None:
            spec = spec.replace(labels_in_rows=False)
            if not spec.joins:
                raise UsageError("to join labels, give the Spec an id and a label_timeout")
        if has_rows or self._driver is None:
            columns.require(spec, "the data")
        if self._driver is None:
            spec = _settled(spec, columns, has_label_records=labels is not None)
        parsed_events, label_records = _parse(spec, columns, labels)
        driver = self._driver_for(spec)
        sifted = _without_strays(spec, driver.shards, parsed_events)
        events = sifted.events
        driver.budget.require_room(driver.shards, events)

        # The checks have passed, and only from here on does anything change.
        self.spec = spec
        self._driver = driver
        self._caught_up = None
        for shard in driver.shards:
            shard.progress.unrestated_in_input = 0
            shard.progress.too_old_in_input = []
            shard.progress.stray = sifted.stray_time
        newest_so_far = max(shard.progress.newest_event for shard in driver.shards)
        latest_joinable = int(events.time.max(initial=newest_so_far)) + spec.micros("label_timeout")
        chunks: list[Chunk] = [
            RejectedRows(sifted.strays),
            KnownLabels(label_records, newest=newest_label(label_records, latest_joinable)),
            OrderedEvents(events),
        ]
        predictions = [report.predictions for report in driver.run(chunks) if report.predictions]
        self._warn(driver.shards, sifted.strays)
        if not predictions:
            predictions = [driver.scorer.score(events[:0])]  # No rows, but the right columns.
        return like(data, tables.concat(predictions).sort_by("time"))

    def predict(self, data: Data) -> Data:
        """Score rows by the model as it stands, in their own order. Learns nothing.

        The prediction is null for a key that has no model.
        """
        return self._answering().scorer.predict(data)

    def forecast(
        self,
        horizon: str | None = None,
        future: Data | None = None,
        *,
        total: bool = False,
        like: Data | None = None,
    ) -> pd.DataFrame:
        """For a Spec with a `horizon`: every series at every lead, after the newest label.

        `future` has the features of those times, where the model has any. With `total`, each series
        has one row, for its sum over the horizon. Give the data that was learned as `like` to get
        its own columns of time and series, with their types, so that the two merge. Learns nothing.

        >>> rides = [{"ts": 3600 * n, "rides": 100 + 50 * (n % 24 > 0)} for n in range(24 * 30)]
        >>> spec = Spec(time="ts", target="rides", period="1d", micro_batch="1h", horizon="1d")
        >>> learner = Learner(spec)
        >>> predictions = learner.learn(rides)
        >>> learner.forecast("2h").prediction.round(-1).tolist()
        [100.0, 150.0]
        >>> learner.forecast("2h", like=rides).ts.tolist()
        [2592000, 2595600]
        """
        request = forecasts.Request(
            leads=forecasts.lead_count(self.spec, horizon),
            future=None if future is None else columns_of(future),
            future_name="future",
            total=total,
        )
        driver = self._started()
        shards, _ = driver.completed()
        answer = forecasts.forecast(self.spec, shards, request)
        if (newest_event := driver.unfinished()) is not None:
            warnings.warn(forecasts.unfinished_warning(self.spec, newest_event), stacklevel=2)
        for warning in answer.warnings:
            warnings.warn(warning, stacklevel=2)
        frame = answer.table.to_pandas()
        return frame if like is None else in_form_of(self.spec, frame, like)

    def summary(self) -> dict[str, Any]:
        """What a run writes to summary.json."""
        return summarise(self.spec, self._answering().shards)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Add a checkpoint to a local folder, for `load`, `predict --checkpoint` or `--resume`."""
        store = Store(Folder(path))
        for report in self._started().checkpoint(after=max(store.numbers(), default=0)):
            assert report.checkpoint
            store.write(report.checkpoint)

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
        is_whole = not weights_only or learner.spec.job_kind.catches_up
        shards = load_shards(store, learner.spec, whole=is_whole)
        learner._driver = ShardDriver(shards)
        if any(shard.progress.finished for shard in shards):
            learner._driver.begin()  # The run's input has ended, so what comes next is another.
        return learner

    def _no_predictions(self) -> pa.Table:
        """Before any data. It has columns only if the settings say what those are."""
        if not self.spec.is_settled:
            return pa.table({})
        return self._driver_for(self.spec).scorer.score(Parser(self.spec).no_events())

    def _driver_for(self, spec: Spec) -> ShardDriver:
        """A driver under these settings, with all that has been learned so far."""
        if self._driver is None:
            return ShardDriver([Shard(spec, number) for number in range(spec.shard_count)])
        if spec == self.spec:
            return self._driver
        return ShardDriver([shard.under(spec) for shard in self._driver.shards])

    def _started(self) -> ShardDriver:
        """The driver. Before any `learn`, it has untrained models if the Spec says enough."""
        if self._driver is None and not self.spec.is_settled:
            raise UsageError("call learn first, or name the task and the features in the Spec")
        self._driver = self._driver_for(self.spec)
        return self._driver

    def _answering(self) -> ShardDriver:
        """The driver that answers questions. A forecaster's has learned its open labels."""
        driver = self._started()
        if not self.spec.job_kind.catches_up:
            return driver
        if self._caught_up is None or self._caught_up.spec != self.spec:
            shards, _ = driver.caught_up()
            self._caught_up = ShardDriver(shards)
        return self._caught_up

    def _warn(self, shards: list[Shard], stray_rows: pa.Table) -> None:
        messages = []
        for check_of_input in (too_old_warning, correction_warning):
            if message := check_of_input(self.spec, shards):
                messages.append(message)
        if stray_rows:
            example = stray_rows["raw"][0]
            messages.append(f"set aside {len(stray_rows)} rows {strays.REASON}: {example}")
        for check in (one_sided_warning, wild_warning, baseline_warning):
            if check in self._warned:
                continue
            if message := check(self.spec, shards):
                messages.append(message)
                self._warned.add(check)
        for message in messages:
            warnings.warn(message, stacklevel=3)


def warm_up(spec: Spec) -> None:
    """Load the code that a model of these settings runs, which takes a second or two."""
    spec = spec.replace(task=spec.task or "binary", shards=1, aggregate=None)
    blank_rows = pa.table({"": ["", ""]})
    events = Parser(spec).read_events(blank_rows, Faults(len(blank_rows)))
    driver = ShardDriver([Shard(spec)], on_arrival=True)
    list(driver.run([Arrivals(events), Advance(LATEST)]))


def _settled(spec: Spec, columns: Columns, has_label_records: bool) -> Spec:
    """The Spec with its open settings inferred from the first data."""
    if spec.joins and spec.label_time and not has_label_records:
        label_columns = [spec.target, *columns.parts(spec.label_time)]
        if all(columns.find(name) is not None for name in label_columns):
            spec = spec.replace(labels_in_rows=True)
    if warning := conventions.summer_time_warning(spec, [columns]):
        warnings.warn(warning, stacklevel=3)
    if spec.joins and not spec.task:
        raise UsageError("to join labels, name the task in the Spec")
    spec = infer.settle_spelling(spec, [columns], [columns.times(spec.time)])
    # An open id_type stays open, so that the type of the ids follows the data's own.
    census = infer.Census(spec.replace(id_type=spec.id_type or "text"))
    census.add(columns, np.ones(columns.table.num_rows, bool))
    spec = census.settled().replace(id_type=spec.id_type)
    lengths = VectorLengths(spec)
    lengths.add(columns)
    return infer.settle_features(lengths.settled(spec), [columns])


def _parse(spec: Spec, columns: Columns, labels: Data | None) -> tuple[Events, Labels]:
    """The events and the label records. Raises UsageError if any row is unusable."""
    parser = Parser(spec)
    events, rejected = parser.parse(columns.table)
    rejects.require_none(rejected)
    if labels is None:
        return events, NO_LABELS
    label_records, rejected = parse_labels(parser, columns_of(labels).table)
    rejects.require_none(rejected)
    return events, label_records


def _without_strays(spec: Spec, shards: list[Shard], events: Events) -> _Sifted:
    past = past_of(shards)
    judge = Strays(spec)
    judge.add(events.time)
    is_stray = events.time > judge.limit(past)
    return _Sifted(
        events=events[~is_stray],
        strays=rejects.by_id_and_time(events[is_stray], "the data", strays.REASON),
        stray_time=judge.remembered(past),
    )
