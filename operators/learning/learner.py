"""The learner for a script or a notebook, with no Beam."""

import os
import warnings
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from fourier_beam.models.config.flags import warn_of_months
from fourier_beam.models.cycles.clock import LATEST
from fourier_beam.models.errors import UsageError
from fourier_beam.operators.autodetect import conventions, infer
from fourier_beam.operators.checkpoints.folder import Folder
from fourier_beam.operators.checkpoints.store import Store
from fourier_beam.operators.events import rejects, strays, tables
from fourier_beam.operators.events.columns import Columns
from fourier_beam.operators.events.frames import Data, columns_of, like
from fourier_beam.operators.events.labels import NO_LABELS, newest_label, parse_labels
from fourier_beam.operators.events.parser import Parser
from fourier_beam.operators.events.rejects import Faults
from fourier_beam.operators.events.strays import Strays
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
from fourier_beam.operators.learning.shard import Shard, load_shards, past_of
from fourier_beam.operators.learning.summary import (
    one_sided_warning,
    summarise,
    too_old_warning,
    wild_warning,
)
from fourier_beam.operators.spec import Spec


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
        self._warned: set[object] = set()  # The checks that have warned, since each does so once.
        warn_of_months(spec)

    def learn(self, data: Data, labels: Data | None = None) -> Data:
        """Predict each event, then learn its label when it is due. Returns predictions by time.

        Rows may be in any order; successive calls should move forward in time. If a row is
        unusable, raises UsageError and changes nothing. With a `label_timeout` in the Spec, labels
        are joined from `labels`, which has their id, target and time, unless the first `data`
        comes without it and has the target and the `label_time` itself.
        """
        columns, spec = columns_of(data), self.spec
        if labels is not None and not (spec := spec.replace(labels_in_rows=False)).joins:
            raise UsageError("to join labels, give the Spec an id and a label_timeout")
        columns.require(spec, "the data")
        spec = spec if self._driver else _settled(spec, columns, labels is None)
        parser, known = Parser(spec), NO_LABELS
        events, rejected = parser.parse(columns.table)
        rejects.require_none(rejected)
        if labels is not None:
            known, rejected = parse_labels(parser, columns_of(labels).table)
            rejects.require_none(rejected)
        driver = self._driver_for(spec)
        found, past = Strays(spec), past_of(driver.shards)
        found.add(events.time)
        far = events.time > found.limit(past)
        events, rejected = (
            events[~far],
            rejects.by_id_and_time(events[far], "the data", strays.REASON),
        )
        driver.budget.require_room(driver.shards, events)

        self.spec, self._driver = spec, driver
        for shard in driver.shards:
            shard.progress.too_old_in_input, shard.progress.stray = [], found.remembered(past)
        seen = max(shard.progress.newest_event for shard in driver.shards)
        reach = int(events.time.max(initial=seen)) + spec.micros("label_timeout")
        chunks: tuple[Chunk, ...] = (
            RejectedRows(rejected),
            KnownLabels(known, newest_label(known, reach)),
            OrderedEvents(events),
        )
        parts: list[pa.Table] = [
            report.predictions for report in driver.run(chunks) if report.predictions
        ]
        self._warn(driver.shards, rejected)
        parts = parts or [driver.scorer.score(events[:0])]
        return like(data, tables.concat(parts).sort_by("time"))

    def predict(self, data: Data) -> Data:
        """Score rows by the model as it stands, in their own order. Learns nothing.

        The prediction is null for a key that has no model.
        """
        return self._started().scorer.predict(data)

    def forecast(self, horizon: str | None = None, future: Data | None = None) -> pd.DataFrame:
        """For a Spec with a `horizon`: every series at every lead, after the newest label.

        `future` has the features of those times, where the model has any. Learns nothing.

        >>> rides = [{"ts": 3600 * n, "rides": 100 + 50 * (n % 24 > 0)} for n in range(24 * 30)]
        >>> spec = Spec(time="ts", target="rides", period="1d", micro_batch="1h", horizon="1d")
        >>> _ = (learner := Learner(spec)).learn(rides)
        >>> learner.forecast("2h").prediction.round(-1).tolist()
        [100.0, 150.0]
        """
        leads, driver = forecasts.lead_count(self.spec, horizon), self._started()
        known = (
            None if future is None else forecasts.Future(self.spec, columns_of(future), "future")
        )
        table = forecasts.forecast(driver.completed()[0], leads, known)
        if warning := forecasts.lacking_warning(known):
            warnings.warn(warning, stacklevel=2)
        return table.to_pandas()

    def summary(self) -> dict[str, Any]:
        """What a run writes to summary.json."""
        return summarise(self.spec, self._started().shards)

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
        learner._driver = ShardDriver(load_shards(store, learner.spec, whole=not weights_only))
        if any(shard.progress.finished for shard in learner._driver.shards):
            learner._driver.begin()
        return learner

    def _driver_for(self, spec: Spec) -> ShardDriver:
        if not self._driver:
            return ShardDriver([Shard(spec, number) for number in range(spec.shard_count)])
        if spec == self.spec:
            return self._driver
        snapshots = (shard.snapshot()._replace(spec=spec) for shard in self._driver.shards)
        return ShardDriver(list(map(Shard.restored, snapshots)))

    def _started(self) -> ShardDriver:
        if not self._driver and not self.spec.is_settled:
            raise UsageError("call learn first, or name the task and the features in the Spec")
        self._driver = self._driver_for(self.spec)
        return self._driver

    def _warn(self, shards: list[Shard], far: pa.Table) -> None:
        lines = [too_old_warning(self.spec, shards)]
        if far:
            lines.append(f"set aside {len(far)} rows {strays.REASON}: {far['raw'][0]}")
        for check in [own for own in (one_sided_warning, wild_warning) if own not in self._warned]:
            if line := check(self.spec, shards):
                lines.append(line)
                self._warned.add(check)
        for line in filter(None, lines):
            warnings.warn(line, stacklevel=3)


def warm_up(spec: Spec) -> None:
    """Load the code that a model of these settings runs, which takes a second or two."""
    spec = spec.replace(task=spec.task or "binary", shards=1, aggregate=None)
    events = Parser(spec).read_events(pa.table({"": ["", ""]}), Faults(2))
    list(ShardDriver([Shard(spec)], on_arrival=True).run([Arrivals(events), Advance(LATEST)]))


def _settled(spec: Spec, columns: Columns, alone: bool) -> Spec:
    """`alone` says that no labels came beside these events."""
    own = [spec.target, *columns.parts(spec.label_time or "")]
    if spec.joins and spec.label_time and alone and None not in map(columns.find, own):
        spec = spec.replace(labels_in_rows=True)
    if warning := conventions.summer_time_warning(spec, [columns]):
        warnings.warn(warning, stacklevel=3)
    if spec.joins and not spec.task:
        raise UsageError("to join labels, name the task in the Spec")
    spec = infer.settle_spelling(spec, [columns], [columns.times(spec.time)])
    census = infer.Census(spec.replace(id_type=spec.id_type or "text"))
    census.add(columns, np.ones(columns.table.num_rows, bool))
    # The type of the ids follows the data's own.
    return infer.settle_features(census.settled().replace(id_type=spec.id_type), [columns])
