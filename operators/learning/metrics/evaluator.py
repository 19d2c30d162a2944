"""Running metrics in bounded memory: per key for its open cycle, and per shard for the whole run.

An event is scored when it is predicted, by the label in its row. A joined label is scored when it
is learned, towards the cycle in which that is. Nothing here feeds a model.
"""

import numpy as np
import pyarrow as pa

from fourier_beam.models.cycles.calendar import phases
from fourier_beam.models.cycles.clock import BEFORE_ALL
from fourier_beam.models.runtime.jit import compiled
from fourier_beam.models.settings import Problem
from fourier_beam.models.state import Role, State
from fourier_beam.models.tasks.base import COVERED, EVENTS, LABELLED, VALUE_BINS, WEIGHT
from fourier_beam.operators.learning.metrics.days import Days
from fourier_beam.operators.learning.metrics.groups import Groups
from fourier_beam.operators.learning.metrics.hours import Hours
from fourier_beam.operators.learning.metrics.sample import Sample
from fourier_beam.operators.learning.metrics.scored import Pool, Scored
from fourier_beam.operators.learning.metrics.segments import Segments
from fourier_beam.operators.learning.metrics.timeline import Timeline
from fourier_beam.operators.scoring.predictions import TIMESTAMP

PHASE_BINS, CYCLE_BINS = 168, 256


@compiled
def area_under_curve(counts: np.ndarray) -> float:
    """From the negatives and the positives in ordered bins. Pairs within a bin count as ties."""
    below, positives, area = 0.0, 0.0, 0.0
    for place in range(counts.shape[1]):
        area += counts[1, place] * (below + counts[0, place] / 2)
        below += counts[0, place]
        positives += counts[1, place]
    return area / (below * positives) if below * positives > 0 else np.nan


@compiled
def _accumulate(
    open_cycles: tuple[np.ndarray, np.ndarray, np.ndarray],
    slots: np.ndarray,
    cycles: np.ndarray,
    terms: np.ndarray,
    classes: tuple[np.ndarray, np.ndarray],
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Add terms[model, term, event] in order. Returns the cycles that this closes."""
    cycle, sums, counts = open_cycles
    positive, places = classes
    most = 0
    for i in range(len(slots)):
        most += i == 0 or slots[i] != slots[i - 1] or cycles[i] != cycles[i - 1]
    closed_slots, closed_cycles = np.empty(most, np.int64), np.empty(most, np.int64)
    closed, areas = np.empty((most, *sums.shape[1:])), np.full((most, len(terms)), np.nan)
    n = 0
    for i in range(len(slots)):
        slot = slots[i]
        if cycles[i] > cycle[slot]:
            if cycle[slot] != BEFORE_ALL:
                closed_slots[n], closed_cycles[n], closed[n] = slot, cycle[slot], sums[slot]
                for model in range(len(places)):
                    areas[n, model] = area_under_curve(counts[slot, model])
                n += 1
            cycle[slot], sums[slot], counts[slot] = cycles[i], 0, 0
        for model in range(len(terms)):
            for term in range(terms.shape[1]):
                sums[slot, model, term] += terms[model, term, i]
        for model in range(len(places)):
            counts[slot, model, positive[i], places[model, i]] += terms[model, WEIGHT, i]
    return closed_slots[:n], closed_cycles[:n], closed[:n], areas[:n]


def phase_bins(spec: Problem) -> list[int]:
    return [int(np.clip(period.length // spec.width, 7, PHASE_BINS)) for period in spec.periods]


class Evaluator:
    """Keeps the metrics of one shard, as sums in `state`, and a sample of its events.

    Sums add up over shards, so a run's figures are made from them only when they are asked for.
    A late event counts towards its key's open cycle, since its own has been written.
    """

    def __init__(self, spec: Problem, state: State) -> None:
        self._spec, self._state, self._clock = spec, state, spec.clock
        declared_by_others = frozenset(state.arrays())
        models, size = len(spec.scored_models), COVERED + len(spec.quantiles or ())
        self._ranked, self.sample = models * spec.objective.has_auc, Sample()
        state.declare("scores/cycle", "slot", Role.STREAM, np.array(BEFORE_ALL))
        state.declare("scores/sums", "slot", Role.STREAM, np.zeros((models, size)))
        state.declare("scores/counts", "slot", Role.STREAM, np.zeros((self._ranked, 2, CYCLE_BINS)))
        # Sums of weight, prediction and label: by the size of the prediction, and by phase.
        state.declare("scores/by_value", "shard", Role.STREAM, np.zeros((models, 3, VALUE_BINS)))
        state.declare(
            "scores/by_phase", "shard", Role.STREAM, np.zeros((len(spec.periods), 3, PHASE_BINS))
        )
        self._timeline = Timeline(state, (models, size))
        self.hours, self.segments = Hours(spec, state), Segments(spec, state)
        self._groups = Groups(spec, state)
        self._days = Days(spec, state) if spec.job_kind.has_series else None
        self.array_names = frozenset(state.arrays()) - declared_by_others

    def add(self, scored: Scored, pool: Pool, keys: list[str]) -> pa.Table:
        """Returns a row per model for each cycle that these close. `keys` are by slot."""
        spec, state, task = self._spec, self._state, self._spec.objective
        slots, values, labelled = scored.slot, scored.values, ~np.isnan(scored.label)
        if self._days:
            self._days.add(scored, labelled := labelled & task.is_made(values[spec.model]))
        label, weight = np.where(labelled, scored.label, 0), labelled * scored.weight
        all_terms = np.stack([task.terms(values[n], label, weight) for n in spec.scored_models])
        all_terms[:, EVENTS], all_terms[:, LABELLED] = scored.is_event, labelled
        places = np.empty((self._ranked, len(slots)), np.int64)
        for model, name in enumerate(spec.scored_models):
            place = task.bins(task.outcomes(values[name], label)[0])
            self._add_by_place(state["scores/by_value"][0, model], place, all_terms[model])
            if self._ranked:
                places[model] = place // (VALUE_BINS // CYCLE_BINS)
        self.hours.add(scored.time, all_terms[0])
        self.segments.add(scored, pool, all_terms[0])
        self._groups.add(scored, pool)
        # Classes have no mean: their shape over the cycle is that of the first class's share.
        shape = all_terms[0]
        if spec.classes:
            shape = weight * np.stack([labelled, values[spec.model][:, 0], label == 0])
        for index, (period, count) in enumerate(zip(spec.periods, phase_bins(spec), strict=True)):
            place = (scored.wall - self._clock.origin) % period.length * count // period.length
            if period.follows_calendar:
                place = (phases(scored.wall, 0, (period.length,))[:, 0] * count).astype(int)
            self._add_by_place(state["scores/by_phase"][0, index], place, shape)
        open_cycles = tuple(state[f"scores/{name}"] for name in ("cycle", "sums", "counts"))
        cycles, classes = self._clock.cycle(scored.time), ((label == 1).astype(np.int8), places)
        closed = _accumulate(open_cycles, slots, cycles, all_terms, classes)
        self._timeline.add(closed[1], closed[2])
        return self._table(keys, *closed)

    def _add_by_place(self, sums: np.ndarray, place: np.ndarray, terms: np.ndarray) -> None:
        for row in range(3):
            np.add.at(sums[row], place, terms[row])

    def open_cycles(self, keys: list[str]) -> pa.Table:
        """The rows of the cycles that are still open, as they stand."""
        state = self._state
        slots = np.flatnonzero(state["scores/cycle"] != BEFORE_ALL)
        areas = np.array([[area_under_curve(c) for c in state["scores/counts"][s]] for s in slots])
        return self._table(
            keys, slots, state["scores/cycle"][slots], state["scores/sums"][slots], areas
        )

    def history(self) -> tuple[np.ndarray, np.ndarray, int]:
        """The timeline's blocks with the open cycles added: first cycles, sums, cycles a block."""
        slots = self._state["scores/cycle"] != BEFORE_ALL
        cycles, sums = self._state["scores/cycle"][slots], self._state["scores/sums"][slots]
        return self._timeline.joined(cycles, sums)

    def _table(
        self,
        keys: list[str],
        slots: np.ndarray,
        cycles: np.ndarray,
        sums: np.ndarray,
        areas: np.ndarray,
    ) -> pa.Table:
        models = self._spec.scored_models
        columns = self._spec.objective.metrics(sums.reshape(-1, sums.shape[2]).T)
        if self._ranked:
            columns["auc"] = areas.ravel()
        key_names = pa.array([keys[slot] for slot in slots.tolist()], pa.string())
        each = np.repeat(np.arange(len(slots)), len(models))
        return pa.table(
            {
                "key": key_names.take(each),
                "cycle": cycles[each],
                "start": pa.array(self._clock.cycle_start(cycles)[each], TIMESTAMP),
                "model": pa.array(models).take(np.tile(np.arange(len(models)), len(slots))),
                **{name: pa.array(values, from_pandas=True) for name, values in columns.items()},
            }
        )
