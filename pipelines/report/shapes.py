"""What a model has learned about each period, found by moving a sample of events through it."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.optimize import brentq
from scipy.special import expit, logit

from fourier_beam.models.cycles.clock import AFTER_ALL
from fourier_beam.models.cycles.periods import Period, few_harmonics, many_harmonics
from fourier_beam.models.cycles.zones import parse_origin
from fourier_beam.models.losses import LOG_LIMIT
from fourier_beam.models.settings import COMPANIONS
from fourier_beam.models.tasks.base import OBSERVED, PREDICTED, WEIGHT, Task
from fourier_beam.operators.events import sizes
from fourier_beam.operators.events.rows import Events
from fourier_beam.operators.learning.metrics.evaluator import BY_PHASE, phase_bins
from fourier_beam.operators.learning.scores import summed
from fourier_beam.operators.learning.shard import Shard
from fourier_beam.operators.spec import Spec

_SAMPLE = 96
_MOST_HARMONICS = 256


class PeriodShape(NamedTuple):
    length: int
    observed: np.ndarray  # The mean label in each bin of phase; NaN where there was none.
    predicted: np.ndarray  # The mean prediction, as it was made.
    # The final model on the same sample of events in every bin, without drift and at the level of
    # `observed`. None for a forecaster, and for a period of the calendar.
    learned: np.ndarray | None = None
    # Per harmonic from 1 on; None where a longer period includes them.
    energy: np.ndarray | None = None


def period_shapes(spec: Spec, shards: Sequence[Shard]) -> list[PeriodShape]:
    by_period = summed(shards, BY_PHASE)
    return [
        _shape(spec, shards, period, sums[:, :bins])
        for period, bins, sums in zip(spec.periods, phase_bins(spec), by_period, strict=True)
    ]


def _shape(spec: Spec, shards: Sequence[Shard], period: Period, sums: np.ndarray) -> PeriodShape:
    """`sums` are [CALIBRATION_TERMS, bins]."""
    length = period.length
    with np.errstate(invalid="ignore"):
        observed = sums[OBSERVED] / sums[WEIGHT]
        predicted = sums[PREDICTED] / sums[WEIGHT]
    if not spec.job_kind.has_harmonics or period.follows_calendar:
        return PeriodShape(length, observed, predicted)

    if spec.model in COMPANIONS:
        harmonics = many_harmonics(spec.periods, spec.width)
    else:
        harmonics = few_harmonics(spec.periods)
    highest = max(length // other * count for other, count in harmonics if length % other == 0)
    highest = min(highest, _MOST_HARMONICS)
    bins = len(observed)
    points_in_bin = -(-(2 * highest + 2) // bins)
    curves = _curves(shards, length, bins * points_in_bin)

    learned = curves.mean(axis=0).reshape(bins, points_in_bin).mean(axis=1)
    learned = _at_observed_level(spec.objective, learned, sums)
    learned[np.isnan(observed)] = np.nan
    if any(other > length and other % length == 0 for other, _ in harmonics):
        return PeriodShape(length, observed, predicted, learned)
    # By Parseval, these are the shares of the variance over the period.
    amplitudes = np.abs(np.fft.rfft(curves)[:, 1 : highest + 1]) / curves.shape[1]
    return PeriodShape(length, observed, predicted, learned, (2 * amplitudes**2).mean(axis=0))


def _at_observed_level(task: Task, curve: np.ndarray, sums: np.ndarray) -> np.ndarray:
    """The curve, moved on the task's own scale until its mean over the traffic is the labels'.

    The sample is small, and its old events may be of articles or ads that nobody clicks any more.
    So the newest model's level on it says nothing, and only its shape does.
    """
    weights = sums[WEIGHT]
    if not weights.any():
        return curve
    mean_label = sums[OBSERVED].sum() / weights.sum()
    lowest, highest = task.bounds
    if lowest < 0:
        return curve + mean_label - np.average(curve, weights=weights)
    if highest > 1:
        return curve * mean_label / np.average(curve, weights=weights)

    logits = logit(curve).clip(-LOG_LIMIT, LOG_LIMIT)
    mean_label = np.clip(mean_label, expit(-LOG_LIMIT), expit(LOG_LIMIT))

    def excess(shift: float) -> float:
        return np.average(expit(logits + shift), weights=weights) - mean_label

    return expit(logits + brentq(excess, -3 * LOG_LIMIT, 3 * LOG_LIMIT))


def _curves(shards: Sequence[Shard], length: int, points: int) -> np.ndarray:
    """[event, point]: each sampled event's value at the centres of `points` bins of phase."""
    curves = []
    for shard in shards:
        for kept in shard.evaluator.sample.parts():
            sample = kept[: max(_SAMPLE // len(shards), 4)]
            # Each event is copied for each point, so a few wide ones make a whole chunk.
            at_once = sizes.rows_that_fit(points * sample.table.nbytes / len(sample), len(sample))
            for start in range(0, len(sample), at_once):
                curves.append(_curves_of(shard, sample[start : start + at_once], length, points))
    return np.concatenate(curves) if curves else np.zeros((1, points))


def _curves_of(shard: Shard, sample: Events, length: int, points: int) -> np.ndarray:
    spec = shard.spec
    origin = parse_origin(spec.origin)
    longest = max(period.length for period in spec.periods if not period.follows_calendar)
    events = sample[np.repeat(np.arange(len(sample)), points)]
    # Each event keeps its own turn of the period, so longer periods average out.
    turn_starts = (events.wall - origin) % longest // length * length
    centres = (2 * np.arange(points) + 1) * length // (2 * points)
    wall = origin + turn_starts + np.tile(centres, len(sample))
    # Far in the future, all drift has faded.
    far_future = np.full(len(wall), AFTER_ALL)
    values = shard.bank.predict(events.replace(wall=wall, batch_start=far_future).features(spec))
    return values[:, 0].reshape(-1, points)
