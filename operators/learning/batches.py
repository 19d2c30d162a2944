"""Micro-batches as the buffer releases them: what to predict, to learn and to score."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from fourier_beam.models.features.batch import Features
from fourier_beam.models.features.plan import StepPlan
from fourier_beam.operators.events.rows import Events
from fourier_beam.operators.learning.join import Matched
from fourier_beam.operators.learning.metrics.scored import Scored
from fourier_beam.operators.learning.pending import SCORE, PendingLabels

PREDICTION_SUFFIX = "/values"
# What else is saved of an event whose label is joined. The first is one more than the prediction's
# `model_version`, since it reads as zero for an event that an earlier release saved.
SAVED_VERSION = "scores/version"
SAVED_RUNNING_MEAN = "scores/running_mean"


def prediction_name(model: str) -> str:
    """The name under which a model's prediction of an event is saved."""
    return model + PREDICTION_SUFFIX


class Predictions(NamedTuple):
    """The predictions of a plan, in its order, and what they are judged against."""

    values: dict[str, np.ndarray]  # By model: [B, Task.width].
    versions: np.ndarray  # [B]
    running_mean: np.ndarray  # [B, Task.outputs]


@dataclass(frozen=True)
class MicroBatches:
    """The work of one call of the models, which may span many micro-batches and keys.

    `pool` has first the events that were predicted earlier and whose labels matter now, and then
    the B new `events`. A row number in the plan, in `saved`, in the labels or in `matched` is a row
    of the pool.
    """

    events: Events  # To predict, in time order. They have all their fields.
    pool: Events  # With only the fields that learning needs.
    features: Features  # Of the pool.
    categories: np.ndarray  # [pool, C], as `single_tokens` gives them.
    plan: StepPlan
    # By name, [pool, ...]: what the models keep of an event from its prediction to its update. The
    # rows of earlier events come filled. Those of new events are written as they are predicted.
    saved: dict[str, np.ndarray]
    predicted_in: np.ndarray  # [B] The event's own micro-batch, or a later one if it is late.
    is_new: np.ndarray  # [B] False for a repeat that only brings the label that the first lacked.
    is_output: np.ndarray  # [B] Whether it is new, and was not predicted on arrival.
    due_labels: PendingLabels  # Learned or scored now.
    later_labels: PendingLabels  # Due after this plan, so their events must wait.
    matched: Matched | None  # None unless labels are joined.

    @property
    def first_new(self) -> int:
        """The row of the pool at which `events` begin."""
        return len(self.pool) - len(self.events)

    @property
    def prediction_order(self) -> np.ndarray:
        """[B] The indices of `events` in the order in which the plan predicts them: key by key."""
        return self.plan.event[: len(self.events)] - self.first_new

    @property
    def is_late(self) -> np.ndarray:
        return (self.predicted_in > self.events.batch_start) | self.events.came_late

    def save_predictions(self, predictions: Predictions) -> None:
        """Put into `saved` all that it has room for."""
        arrays = {prediction_name(model): values for model, values in predictions.values.items()}
        arrays[SAVED_VERSION] = predictions.versions[:, None] + 1
        arrays[SAVED_RUNNING_MEAN] = predictions.running_mean
        rows = self.first_new + self.prediction_order
        for name in arrays.keys() & self.saved.keys():
            self.saved[name][rows] = arrays[name]

    def with_saved(self, rows: np.ndarray) -> Events:
        """Those rows of the pool, with what was saved of them as more columns."""
        return self.pool[rows].with_saved({name: array[rows] for name, array in self.saved.items()})

    def scored(self, predictions: Predictions) -> Scored:
        """What the evaluator scores: the new events, and the joined labels that are due.

        They are grouped by key, and in time order within a key.
        """
        order = self.prediction_order
        is_new = self.is_new[order]
        joined = self.due_labels.for_use(SCORE)
        if not len(joined.row):
            rows = self.first_new + order
            times = self.pool.time[rows]
            labels = self.pool.label[rows]
            is_event = np.ones(len(rows), bool)
            scored = self._scored(rows, times, labels, is_event, predictions)
            return scored.take(is_new)

        # A joined label counts at the time when it is due, against the saved prediction.
        order = order[is_new]
        new_rows = self.first_new + order
        rows = np.append(new_rows, joined.row)
        batch_starts = np.append(self.predicted_in[order], joined.due)
        by_key_and_time = np.lexsort((batch_starts, self.pool.slot[rows]))
        rows = rows[by_key_and_time]
        times = np.append(self.pool.time[new_rows], joined.due)[by_key_and_time]
        labels = np.append(self.pool.label[new_rows], joined.label)[by_key_and_time]
        is_event = by_key_and_time < len(order)
        return self._scored(rows, times, labels, is_event, self._as_saved(rows, predictions))

    def _as_saved(self, rows: np.ndarray, predictions: Predictions) -> Predictions:
        """For those rows of the pool, with the models of `predictions`."""
        saved_versions = self.saved[SAVED_VERSION][rows]
        is_known = saved_versions > 0
        return Predictions(
            values={
                model: self.saved[prediction_name(model)][rows] for model in predictions.values
            },
            versions=np.where(is_known, saved_versions - 1, np.nan)[:, 0],
            running_mean=np.where(is_known, self.saved[SAVED_RUNNING_MEAN][rows], np.nan),
        )

    def _scored(
        self,
        rows: np.ndarray,
        times: np.ndarray,
        labels: np.ndarray,
        is_event: np.ndarray,
        predictions: Predictions,
    ) -> Scored:
        weights = self.pool.weight
        return Scored(
            row=rows,
            slot=self.pool.slot[rows],
            time=times,
            wall=self.pool.wall[rows],
            label=labels,
            weight=np.ones(len(rows)) if weights is None else weights[rows],
            is_event=is_event,
            values=predictions.values,
            version=predictions.versions,
            running_mean=predictions.running_mean,
        )
