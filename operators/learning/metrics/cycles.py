"""Each key's sums for its open cycle, which closes when the key has an event of a later one."""

from typing import NamedTuple

import numpy as np

from fourier_beam.models.cycles.clock import BEFORE_ALL
from fourier_beam.models.runtime.jit import compiled
from fourier_beam.models.state import Role, State
from fourier_beam.models.tasks.base import VALUE_BINS, WEIGHT

_NEGATIVE, _POSITIVE = range(2)
_AUC_BINS = 256  # Every key has these, so they are coarser than VALUE_BINS.


class CycleSums(NamedTuple):
    """An entry for each of some cycles of some keys."""

    slot: np.ndarray
    cycle: np.ndarray
    sums: np.ndarray  # [entries, models, terms]
    auc: np.ndarray  # [entries, models], if the task has one


class _Arrays(NamedTuple):
    cycle: np.ndarray  # [slots]: BEFORE_ALL until the key has had an event.
    sums: np.ndarray  # [slots, models, terms]
    histograms: np.ndarray  # [slots, ranked models, class, _AUC_BINS]: weights, by prediction.


class OpenCycles:
    """A late event counts towards its key's open cycle, since its own has been written.

    `ranked_models` is the number of models if they are to have an AUC, and zero otherwise.
    `prefix` begins the names of the arrays, which then start blank where a checkpoint lacks them.
    """

    def __init__(
        self, state: State, models: int, terms: int, ranked_models: int = 0, prefix: str = ""
    ) -> None:
        self._state = state
        self._names = [(prefix or "scores/") + name for name in ("cycle", "sums", "counts")]
        blanks = _Arrays(
            cycle=np.array(BEFORE_ALL),
            sums=np.zeros((models, terms)),
            histograms=np.zeros((ranked_models, 2, _AUC_BINS)),
        )
        for name, blank in zip(self._names, blanks, strict=True):
            state.declare(name, "slot", Role.STREAM, blank, optional=bool(prefix))

    def add(
        self,
        slots: np.ndarray,
        cycles: np.ndarray,
        terms: np.ndarray,
        labels: np.ndarray,
        value_bins: np.ndarray | None = None,
    ) -> CycleSums:
        """Add B events, which are grouped by slot. Returns the cycles that they close.

        `terms` are [models, terms, B], and `value_bins` [ranked models, B] if there are any.
        """
        if value_bins is None:
            value_bins = np.empty((0, len(slots)), np.int64)
        classes = (labels == 1).astype(np.int8)
        auc_bins = value_bins // (VALUE_BINS // _AUC_BINS)
        return CycleSums(*_accumulate(self._arrays(), slots, cycles, terms, classes, auc_bins))

    def sums(self) -> tuple[np.ndarray, np.ndarray]:
        """The number and the sums of each cycle that is open."""
        arrays = self._arrays()
        is_open = arrays.cycle != BEFORE_ALL
        return arrays.cycle[is_open], arrays.sums[is_open]

    def read(self) -> CycleSums:
        """The cycles that are open, as they stand."""
        arrays = self._arrays()
        slots = np.flatnonzero(arrays.cycle != BEFORE_ALL)
        auc = [list(map(area_under_curve, arrays.histograms[slot])) for slot in slots]
        return CycleSums(slots, arrays.cycle[slots], arrays.sums[slots], np.array(auc))

    def start_as(self, other: "OpenCycles") -> None:
        """Take over the sums of another, which has the same models and terms."""
        self._arrays().cycle[:] = other._arrays().cycle
        self._arrays().sums[:] = other._arrays().sums

    def _arrays(self) -> _Arrays:
        return _Arrays(*(self._state[name] for name in self._names))


@compiled
def area_under_curve(histogram: np.ndarray) -> float:
    """From [2, bins]: the negatives and the positives in ordered bins. Pairs in one bin tie."""
    negatives = 0.0
    positives = 0.0
    area = 0.0
    for i in range(histogram.shape[1]):
        area += histogram[_POSITIVE, i] * (negatives + histogram[_NEGATIVE, i] / 2)
        negatives += histogram[_NEGATIVE, i]
        positives += histogram[_POSITIVE, i]
    pairs = negatives * positives
    return area / pairs if pairs > 0 else np.nan


@compiled
def _accumulate(
    arrays: _Arrays,
    slots: np.ndarray,
    cycles: np.ndarray,
    terms: np.ndarray,
    classes: np.ndarray,
    auc_bins: np.ndarray,
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Add the events in order. Returns the fields of the CycleSums that this closes."""
    models, term_count, _ = terms.shape
    ranked_models = len(auc_bins)
    most_closed = _count_runs(slots, cycles)
    closed_slots = np.empty(most_closed, np.int64)
    closed_cycles = np.empty(most_closed, np.int64)
    closed_sums = np.empty((most_closed, models, term_count))
    closed_auc = np.full((most_closed, models), np.nan)
    closed = 0
    open_cycle, sums, histograms = arrays.cycle, arrays.sums, arrays.histograms
    for i in range(len(slots)):
        slot = slots[i]
        if cycles[i] > open_cycle[slot]:
            if open_cycle[slot] != BEFORE_ALL:
                closed_slots[closed] = slot
                closed_cycles[closed] = open_cycle[slot]
                closed_sums[closed] = sums[slot]
                for model in range(ranked_models):
                    closed_auc[closed, model] = area_under_curve(histograms[slot, model])
                closed += 1
            open_cycle[slot] = cycles[i]
            sums[slot] = 0
            histograms[slot] = 0
        for model in range(models):
            for term in range(term_count):
                sums[slot, model, term] += terms[model, term, i]
        for model in range(ranked_models):
            histograms[slot, model, classes[i], auc_bins[model, i]] += terms[model, WEIGHT, i]
    return closed_slots[:closed], closed_cycles[:closed], closed_sums[:closed], closed_auc[:closed]


@compiled
def _count_runs(slots: np.ndarray, cycles: np.ndarray) -> int:
    """The runs of events that share a slot and a cycle. Each run closes one cycle at most."""
    runs = 0
    for i in range(len(slots)):
        if i == 0 or slots[i] != slots[i - 1] or cycles[i] != cycles[i - 1]:
            runs += 1
    return runs
