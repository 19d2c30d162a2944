"""Running metrics in bounded memory: per key for its open cycle, and per shard for the whole run.

An event is scored when it is predicted, by the label in its row. A joined label is scored when it
is learned, towards the cycle in which that happens. Nothing here feeds a model.

A prediction is of the warm-up if its key's model had learned no label yet. It says nothing about
the model, and with a long wait for labels it would swamp all else. So its sums are kept apart.
The rows of metrics/, the last hours and what was published include it, and all else leaves it out.

`terms` are what each event adds to the sums. models/tasks/base.py names them.
"""

from typing import NamedTuple

import numpy as np
import pyarrow as pa

from fourier_beam.models.cycles.calendar import phase_in
from fourier_beam.models.settings import Problem
from fourier_beam.models.state import Role, State
from fourier_beam.models.tasks.base import (
    CALIBRATION_TERMS,
    OBSERVED,
    PREDICTED,
    VALUE_BINS,
    WEIGHT,
)
from fourier_beam.operators.events import alarms, tables
from fourier_beam.operators.learning.metrics import baseline
from fourier_beam.operators.learning.metrics.comparison import Comparison
from fourier_beam.operators.learning.metrics.cycle_rows import CycleRows
from fourier_beam.operators.learning.metrics.cycles import OpenCycles
from fourier_beam.operators.learning.metrics.days import Days
from fourier_beam.operators.learning.metrics.groups import Groups
from fourier_beam.operators.learning.metrics.history import History
from fourier_beam.operators.learning.metrics.hours import Hours
from fourier_beam.operators.learning.metrics.published import Published
from fourier_beam.operators.learning.metrics.running_mean import RunningMean, task_for_means
from fourier_beam.operators.learning.metrics.sample import Sample
from fourier_beam.operators.learning.metrics.scored import Pool, Scored, add_by_bin, terms_of
from fourier_beam.operators.learning.metrics.segments import Segments
from fourier_beam.operators.learning.metrics.timeline import Timeline
from fourier_beam.operators.learning.metrics.warm_up import WarmUp
from fourier_beam.operators.spec import GuardSettings

BY_VALUE = "scores/by_value"
BY_PHASE = "scores/by_phase"

_FEWEST_PHASE_BINS = 7
_MOST_PHASE_BINS = 168
_MAIN_MODEL = 0  # Its place among the scored models.


def phase_bins(spec: Problem) -> list[int]:
    """For each period, the bins that it is cut into: one for each micro-batch, within limits."""
    return [
        min(max(period.length // spec.width, _FEWEST_PHASE_BINS), _MOST_PHASE_BINS)
        for period in spec.periods
    ]


class Evaluated(NamedTuple):
    metrics: pa.Table  # A row for each model in each cycle that has ended.
    alarms: pa.Table | None


class Evaluator:
    """Keeps the metrics of one shard, as sums in `state`, and a sample of its events.

    Sums add up over shards, so a run's figures are made from them only when they are asked for.
    `array_names` lists the arrays of the evaluator and of its parts. These it fills itself:

        BY_VALUE  [models, CALIBRATION_TERMS, VALUE_BINS]  by the size of the prediction
        BY_PHASE  [periods, CALIBRATION_TERMS, bins]       by phase, of the main model

    A model that `starts_trained` has no warm-up.
    """

    def __init__(self, spec: GuardSettings, state: State, starts_trained: bool) -> None:
        self._spec = spec
        self._state = state
        self._clock = spec.clock
        self._task = spec.objective
        self._phase_bins = phase_bins(spec)
        self._rows = CycleRows(spec)
        # A forecaster makes no forecast until it has something to go by.
        self._has_warm_up = not (starts_trained or spec.job_kind.has_series)
        models = len(spec.scored_models)
        terms = self._task.term_count
        self._ranked_models = models if self._task.has_auc else 0

        declared_by_others = frozenset(state.arrays())
        self._open_cycles = OpenCycles(state, models, terms, self._ranked_models)
        self.history = History(
            OpenCycles(state, models, terms, prefix="scores/after_warm_up/"),
            Timeline(state, models, terms),
        )
        self.warm_up = WarmUp(state, models, terms)
        by_value = np.zeros((models, CALIBRATION_TERMS, VALUE_BINS))
        by_phase = np.zeros((len(spec.periods), CALIBRATION_TERMS, _MOST_PHASE_BINS))
        state.declare(BY_VALUE, "shard", Role.STREAM, by_value)
        state.declare(BY_PHASE, "shard", Role.STREAM, by_phase)
        self.hours = Hours(spec, state)
        self.segments = Segments(spec, state)
        self.groups = Groups(spec, state, "scores/groups")
        self.warm_up_groups = Groups(spec, state, "scores/warm_up/groups")
        self._days = Days(spec, state) if spec.job_kind.has_series else None

        self.running_mean = RunningMean(spec, state)
        self.with_running_mean = Comparison("running_mean", task_for_means(spec), spec, state)
        self.baseline = baseline.Baseline(spec, state) if spec.baseline else None
        self.published = Published(spec, state)
        self.array_names = frozenset(state.arrays()) - declared_by_others

        self.sample = Sample()

    def restored_from(self, array_names: frozenset[str]) -> None:
        """Call it once `state` is restored. A checkpoint may have kept no warm-up apart."""
        if not self.warm_up.is_among(array_names):
            self.history.open_cycles.start_as(self._open_cycles)

    def add(self, scored: Scored, pool: Pool, keys: list[str]) -> Evaluated:
        """`keys` are by slot."""
        is_made = self._task.is_made(scored.values[self._spec.model])
        scored = scored._replace(label=np.where(is_made, scored.label, np.nan))
        is_labelled = ~np.isnan(scored.label)
        is_warm_up = (scored.version == 0) & self._has_warm_up
        terms = terms_of(self._task, scored, self._values(scored))

        value_bins = self._value_bins(scored)
        self.hours.add(scored.time, terms[_MAIN_MODEL])
        self.groups.add(scored, pool)
        if self._days:
            self._days.add(scored, is_labelled)
        closed = self._open_cycles.add(
            slots=scored.slot,
            cycles=self._clock.cycle(scored.time),
            terms=terms,
            labels=scored.label,
            value_bins=value_bins[: self._ranked_models],
        )
        rows = [self._rows.of_models(closed, keys)]

        if is_warm_up.any():
            self.warm_up.add(terms[..., is_warm_up], value_bins[:, is_warm_up])
            self.warm_up_groups.add(scored.take(is_warm_up), pool)
            terms[..., is_warm_up] = 0
        self._add_after_warm_up(scored, pool, terms, value_bins)

        labelled = scored.take(is_labelled)
        is_compared = ~is_warm_up[is_labelled]
        self._add_running_mean(labelled.take(is_compared))
        if self.baseline:
            closed = self.baseline.add(labelled, is_compared, pool.events)
            rows.append(self._rows.of_other(baseline.NAME, self.baseline.task, closed, keys))
        raised = self._add_published(labelled, pool)
        return Evaluated(tables.concat(rows), raised)

    def open_cycles(self, keys: list[str]) -> pa.Table:
        """The rows of the cycles that are still open, as they stand."""
        rows = [self._rows.of_models(self._open_cycles.read(), keys)]
        if self.baseline:
            cycles = self.baseline.open_cycles()
            rows.append(self._rows.of_other(baseline.NAME, self.baseline.task, cycles, keys))
        return tables.concat(rows)

    def _values(self, scored: Scored) -> list[np.ndarray]:
        return [scored.values[name] for name in self._spec.scored_models]

    def _add_after_warm_up(
        self, scored: Scored, pool: Pool, terms: np.ndarray, value_bins: np.ndarray
    ) -> None:
        """The warm-up's `terms` are zero."""
        self.history.add(scored, self._clock.cycle(scored.time), terms)
        for model, sums in enumerate(self._state[BY_VALUE][0]):
            add_by_bin(sums, value_bins[model], terms[model])
        self._add_by_phase(scored, terms[_MAIN_MODEL])
        self.segments.add(scored, pool, terms[_MAIN_MODEL])

    def _add_running_mean(self, scored: Scored) -> None:
        if self._spec.job_kind.has_series:  # A forecaster's rival is last season's value.
            return
        scored = scored.take(~np.isnan(scored.running_mean[:, 0]))
        means = scored.values[self._spec.model][:, : self._task.outputs]
        self.with_running_mean.add(scored, ours=means, theirs=scored.running_mean)

    def _add_published(self, scored: Scored, pool: Pool) -> pa.Table | None:
        if not pool.events.has("published"):
            return None
        published = pool.events.published(self._task.width)[scored.row]
        partings = self.published.add(scored, published, self._spec.micros("guard_patience"))
        if not partings or self._spec.guard == "off":
            return None
        rows = [
            {
                "start": parting.batch_start,
                "key": "",
                "kind": "published_loss",
                "column": self._spec.target,
                "observed": parting.published_loss,
                "expected": parting.in_order_loss,
                "held": False,
            }
            for parting in partings
        ]
        return pa.Table.from_pylist(rows, alarms.SCHEMA)

    def _value_bins(self, scored: Scored) -> np.ndarray:
        """[models, B]: the bin of each prediction."""
        bins_by_model = []
        for values in self._values(scored):
            predicted, _ = self._task.outcomes(values, scored.label)
            bins_by_model.append(self._task.bins(predicted))
        return np.stack(bins_by_model)

    def _add_by_phase(self, scored: Scored, terms: np.ndarray) -> None:
        if self._spec.classes:
            # Classes have no mean. Their shape over the cycle is that of the first class's share.
            weights = terms[WEIGHT]
            terms = terms[:CALIBRATION_TERMS].copy()
            terms[PREDICTED] = weights * scored.values[self._spec.model][:, 0]
            terms[OBSERVED] = weights * (scored.label == 0)
        for index, period in enumerate(self._spec.periods):
            bin_count = self._phase_bins[index]
            if period.follows_calendar:
                bins = (phase_in(period.length, scored.wall) * bin_count).astype(int)
            else:
                time_in_turn = (scored.wall - self._clock.origin) % period.length
                bins = time_in_turn * bin_count // period.length
            add_by_bin(self._state[BY_PHASE][0, index], bins, terms)
