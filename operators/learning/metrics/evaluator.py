"""Running metrics in bounded memory: per key for its open cycle, and per shard for the whole run.

An event is scored when it is predicted, by the label in its row. A joined label is scored when it
is learned, towards the cycle in which that happens. Nothing here feeds a model.

`terms` are what each event adds to the sums. models/tasks/base.py names them.
"""

import numpy as np
import pyarrow as pa

from fourier_beam.models.cycles.calendar import phase_in
from fourier_beam.models.settings import Problem
from fourier_beam.models.state import Role, State
from fourier_beam.models.tasks.base import (
    CALIBRATION_TERMS,
    EVENTS,
    LABELLED,
    OBSERVED,
    PREDICTED,
    VALUE_BINS,
    WEIGHT,
)
from fourier_beam.operators.learning.metrics.cycles import CycleSums, OpenCycles
from fourier_beam.operators.learning.metrics.days import Days
from fourier_beam.operators.learning.metrics.groups import Groups
from fourier_beam.operators.learning.metrics.hours import Hours
from fourier_beam.operators.learning.metrics.sample import Sample
from fourier_beam.operators.learning.metrics.scored import Pool, Scored
from fourier_beam.operators.learning.metrics.segments import Segments
from fourier_beam.operators.learning.metrics.timeline import Blocks, Timeline
from fourier_beam.operators.scoring.predictions import TIMESTAMP

_FEWEST_PHASE_BINS = 7
_MOST_PHASE_BINS = 168
_MAIN_MODEL = 0  # Its place among the scored models.


def phase_bins(spec: Problem) -> list[int]:
    """For each period, the bins that it is cut into: one for each micro-batch, within limits."""
    return [
        min(max(period.length // spec.width, _FEWEST_PHASE_BINS), _MOST_PHASE_BINS)
        for period in spec.periods
    ]


class Evaluator:
    """Keeps the metrics of one shard, as sums in `state`, and a sample of its events.

    Sums add up over shards, so a run's figures are made from them only when they are asked for.
    `array_names` lists the arrays of the evaluator and of its parts. These two it fills itself:

        scores/by_value  [models, CALIBRATION_TERMS, VALUE_BINS]  by the size of the prediction
        scores/by_phase  [periods, CALIBRATION_TERMS, bins]       by phase, of the main model
    """

    def __init__(self, spec: Problem, state: State) -> None:
        self._spec = spec
        self._state = state
        self._clock = spec.clock
        self._task = spec.objective
        self._phase_bins = phase_bins(spec)
        models = len(spec.scored_models)
        terms = self._task.term_count
        self._ranked_models = models if self._task.has_auc else 0

        declared_by_others = frozenset(state.arrays())
        self._open_cycles = OpenCycles(state, models, terms, self._ranked_models)
        by_value = np.zeros((models, CALIBRATION_TERMS, VALUE_BINS))
        by_phase = np.zeros((len(spec.periods), CALIBRATION_TERMS, _MOST_PHASE_BINS))
        state.declare("scores/by_value", "shard", Role.STREAM, by_value)
        state.declare("scores/by_phase", "shard", Role.STREAM, by_phase)
        self._timeline = Timeline(state, models, terms)
        self.hours = Hours(spec, state)
        self.segments = Segments(spec, state)
        self._groups = Groups(spec, state)
        self._days = Days(spec, state) if spec.job_kind.has_series else None
        self.array_names = frozenset(state.arrays()) - declared_by_others

        self.sample = Sample()

    def add(self, scored: Scored, pool: Pool, keys: list[str]) -> pa.Table:
        """Returns a row per model for each cycle that these close. `keys` are by slot."""
        is_labelled = ~np.isnan(scored.label)
        if self._days:
            is_labelled &= self._task.is_made(scored.values[self._spec.model])
            self._days.add(scored, is_labelled)
        labels = np.where(is_labelled, scored.label, 0)
        terms = self._terms(scored, labels, is_labelled)
        main_terms = terms[_MAIN_MODEL]

        value_bins = self._add_by_value(scored, labels, terms)
        self._add_by_phase(scored, labels, main_terms)
        self.hours.add(scored.time, main_terms)
        self.segments.add(scored, pool, main_terms)
        self._groups.add(scored, pool)

        closed = self._open_cycles.add(
            slots=scored.slot,
            cycles=self._clock.cycle(scored.time),
            terms=terms,
            labels=labels,
            value_bins=value_bins[: self._ranked_models],
        )
        self._timeline.add(closed.cycle, closed.sums)
        return self._table(closed, keys)

    def open_cycles(self, keys: list[str]) -> pa.Table:
        """The rows of the cycles that are still open, as they stand."""
        return self._table(self._open_cycles.read(), keys)

    def history(self) -> Blocks:
        """The timeline's blocks, with the open cycles added."""
        cycles, sums = self._open_cycles.sums()
        return self._timeline.joined(cycles, sums)

    def _terms(self, scored: Scored, labels: np.ndarray, is_labelled: np.ndarray) -> np.ndarray:
        """[models, terms, B]. An event with no label has the weight zero."""
        weights = np.where(is_labelled, scored.weight, 0.0)
        by_model = [
            self._task.terms(scored.values[name], labels, weights)
            for name in self._spec.scored_models
        ]
        terms = np.stack(by_model)
        terms[:, EVENTS] = scored.is_event
        terms[:, LABELLED] = is_labelled
        return terms

    def _add_by_value(self, scored: Scored, labels: np.ndarray, terms: np.ndarray) -> np.ndarray:
        """Returns [models, B]: the bin of each prediction."""
        value_bins = np.empty((len(terms), len(labels)), np.int64)
        for model, name in enumerate(self._spec.scored_models):
            predicted, _ = self._task.outcomes(scored.values[name], labels)
            value_bins[model] = self._task.bins(predicted)
            _add_by_bin(self._state["scores/by_value"][0, model], value_bins[model], terms[model])
        return value_bins

    def _add_by_phase(self, scored: Scored, labels: np.ndarray, terms: np.ndarray) -> None:
        if self._spec.classes:
            # Classes have no mean. Their shape over the cycle is that of the first class's share.
            weights = terms[WEIGHT]
            terms = terms[:CALIBRATION_TERMS].copy()
            terms[PREDICTED] = weights * scored.values[self._spec.model][:, 0]
            terms[OBSERVED] = weights * (labels == 0)
        for index, period in enumerate(self._spec.periods):
            bin_count = self._phase_bins[index]
            if period.follows_calendar:
                bins = (phase_in(period.length, scored.wall) * bin_count).astype(int)
            else:
                time_in_turn = (scored.wall - self._clock.origin) % period.length
                bins = time_in_turn * bin_count // period.length
            _add_by_bin(self._state["scores/by_phase"][0, index], bins, terms)

    def _table(self, cycles: CycleSums, keys: list[str]) -> pa.Table:
        """The rows of metrics/: one for each model in each of the cycles."""
        models = self._spec.scored_models
        entry_of_row = np.repeat(np.arange(len(cycles.slot)), len(models))
        model_of_row = np.tile(np.arange(len(models)), len(cycles.slot))
        key_names = pa.array([keys[slot] for slot in cycles.slot.tolist()], pa.string())
        starts = self._clock.cycle_start(cycles.cycle)
        columns = {
            "key": key_names.take(entry_of_row),
            "cycle": cycles.cycle[entry_of_row],
            "start": pa.array(starts[entry_of_row], TIMESTAMP),
            "model": pa.array(models).take(model_of_row),
        }
        figures = self._task.metrics(cycles.sums.reshape(-1, self._task.term_count).T)
        if self._task.has_auc:
            figures["auc"] = cycles.auc.ravel()
        for name, values in figures.items():
            columns[name] = pa.array(values, from_pandas=True)  # NaN becomes null.
        return pa.table(columns)


def _add_by_bin(sums: np.ndarray, bins: np.ndarray, terms: np.ndarray) -> None:
    """Add each event's terms of calibration to its bin of `sums` [CALIBRATION_TERMS, bins]."""
    for term in range(CALIBRATION_TERMS):
        np.add.at(sums[term], bins, terms[term])
