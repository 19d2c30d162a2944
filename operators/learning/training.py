"""What a shard does with released micro-batches: guard, predict and learn, keep, and score."""

import numpy as np
import pyarrow as pa

from fourier_beam.models.bank import Predicted
from fourier_beam.models.features.plan import inverse
from fourier_beam.operators.events import tables
from fourier_beam.operators.events.rows import LEARNED
from fourier_beam.operators.learning.batches import MicroBatches, Predictions
from fourier_beam.operators.learning.chunks import Outputs
from fourier_beam.operators.learning.metrics.evaluator import Evaluated
from fourier_beam.operators.learning.metrics.scored import Pool
from fourier_beam.operators.learning.shard import Shard
from fourier_beam.operators.scoring.predictions import label_table, prediction_table


def predict_and_learn(shard: Shard, batches: MicroBatches) -> Outputs:
    """Run the plan of the micro-batches, and put away the events whose labels are still to come."""
    key_names = shard.progress.keys

    # The guard sees the labels first, since it may take suspect updates out of the plan.
    plan = batches.plan
    label_alarms = None
    if shard.guard is not None:
        plan, label_alarms = shard.guard.before(batches, key_names)
        shard.progress.count_withheld(len(batches.plan.event) - len(plan.event))

    if shard.known_values and shard.bank.series and shard.spec.features:
        entries = shard.bank.series.find(batches.pool.series_hash)
        shard.known_values.add(batches.features, entries)
    predicted = shard.bank.run(batches.features, plan, batches.saved)
    running_mean = shard.evaluator.running_mean.run(plan, batches.pool.weight)
    predictions = Predictions(predicted.values, predicted.versions, running_mean)
    batches.save_predictions(predictions)
    shard.buffer.planner.keep_waiting(batches)

    unseen = shard.bank.unseen(batches.saved)
    event_alarms = None
    if shard.guard is not None:
        event_alarms = shard.guard.after(batches, unseen, key_names)

    evaluated = _evaluate(shard, batches, predictions, unseen)
    return Outputs(
        predictions=_prediction_table(shard, batches, predicted),
        metrics=evaluated.metrics,
        labels=_joined_labels(shard, batches),
        alarms=_together(label_alarms, event_alarms, evaluated.alarms),
    )


def _evaluate(
    shard: Shard, batches: MicroBatches, predictions: Predictions, unseen: np.ndarray
) -> Evaluated:
    pool = Pool(
        events=batches.pool, new=batches.events, categories=batches.categories, unseen=unseen
    )
    evaluated = shard.evaluator.add(batches.scored(predictions), pool, shard.progress.keys)
    shard.evaluator.sample.offer(batches.events.only(LEARNED))
    return evaluated


def _prediction_table(shard: Shard, batches: MicroBatches, predicted: Predicted) -> pa.Table:
    """The main model's predictions, put back from the plan's order into time order."""
    is_output = batches.is_output
    places_in_plan = inverse(batches.prediction_order)[is_output]
    values = predicted.values[shard.spec.model][places_in_plan]
    versions = predicted.versions[places_in_plan]
    is_late = batches.is_late[is_output]
    return prediction_table(shard.spec, batches.events[is_output], values, versions, is_late)


def _joined_labels(shard: Shard, batches: MicroBatches) -> pa.Table | None:
    matched = batches.matched
    if matched is None:
        return None
    events = batches.pool[matched.joined_rows]
    return label_table(shard.spec, events, shard.progress.keys, matched.joined_labels)


def _together(*alarms: pa.Table | None) -> pa.Table | None:
    raised = [table for table in alarms if table]
    return tables.concat(raised) if raised else None
