"""What summary.json says, gathered from the shards of a run, and the warnings that go with it."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from datetime import UTC, datetime, timedelta
from typing import Any

from fourier_beam.models.cycles.durations import SECOND, format_duration
from fourier_beam.models.forecasting.ticks import TickLengths
from fourier_beam.models.tasks.base import EVENTS, LABELLED, OBSERVED, WEIGHT
from fourier_beam.operators.events import alarms
from fourier_beam.operators.learning import breakdowns, insights, scores
from fourier_beam.operators.learning.backtest import backtest
from fourier_beam.operators.learning.shard import Shard
from fourier_beam.operators.spec import Spec

_FEWEST_TO_WARN = 10  # Labels, or wild values.
_PUBLISHED = (
    "loss",
    "predicted",
    "calibration",
)  # The timeline also has these as published.


def iso(micros: int) -> str:
    return (datetime(1970, 1, 1, tzinfo=UTC) + timedelta(microseconds=micros)).isoformat()


def iso_seconds(micros: int) -> str:
    """As in 2024-01-09T12:00:00Z."""
    return iso(micros)[: len("2024-01-09T12:00:00")] + "Z"


def _added_counts(parts: Iterable[Mapping[str, int]]) -> Counter[str]:
    """The sum for each name. Names that come to zero are left out."""
    return sum(map(Counter, parts), Counter())


# The summary.


def summarise(spec: Spec, shards: Sequence[Shard]) -> dict[str, Any]:
    """All of summary.json that the shards know. docs/reference.md explains the entries."""
    rejected = _added_counts(shard.progress.rejected for shard in shards)

    summary: dict[str, Any] = _event_counts(shards)
    if spec.joins:
        summary["labels"] = _label_counts(shards)
    summary |= {
        "skipped_too_old": sum(shard.progress.too_old for shard in shards),
        "skipped_other_label": sum(shard.progress.other_labels for shard in shards),
        "skipped_tombstones": sum(shard.progress.tombstones for shard in shards),
        "restated": sum(shard.progress.restated for shard in shards),
        "skipped_updates": sum(shard.bank.skipped_updates() for shard in shards),
        "wild_values": wild_values(spec, shards),
        "rejected_by_reason": dict(rejected.most_common()),
        # Slot 0 belongs to no key.
        "keys": sum(len(shard.progress.keys) - 1 for shard in shards),
        "seconds_ahead": _seconds_ahead(spec, shards),
        **scores.scores(spec, shards),
        "withheld": sum(shard.progress.withheld for shard in shards),
        **_alarms(shards),
        "feature_importance": insights.feature_importance(spec, shards),
        "segments": breakdowns.worst_segments(shards),
        "new_and_known": breakdowns.new_and_known(shards),
        "timeline": _timeline(shards),
    }
    if spec.job_kind.has_series:
        summary["forecast"] = backtest(spec, shards)
    summary["settings"] = spec.to_dict()
    return summary


def _event_counts(shards: Sequence[Shard]) -> dict[str, int]:
    by_shard = [shard.progress.counts() for shard in shards]
    return {
        **{name: sum(counts[name] for counts in by_shard) for name in by_shard[0]},
        "waiting": sum(len(shard.buffer.waiting) for shard in shards),
        "held": sum(len(shard.buffer.held) for shard in shards),
        # Every shard hears of every message, and so counts the same redeliveries.
        "redelivered": max(shard.progress.redelivered for shard in shards),
    }


def _label_counts(shards: Sequence[Shard]) -> dict[str, int]:
    given_to_all = max(shard.progress.labels for shard in shards)
    routed_to_one = sum(shard.progress.labels_routed for shard in shards)
    received = given_to_all + routed_to_one
    joined = sum(shard.progress.joined for shard in shards)
    return {"received": received, "joined": joined, "unmatched": received - joined}


def _seconds_ahead(spec: Spec, shards: Sequence[Shard]) -> list[float]:
    """The least and the most by which a prediction is ahead of the newest label that it can use."""
    learned = sum(shard.progress.learned for shard in shards)
    if learned:
        label_wait = sum(shard.progress.label_wait for shard in shards) / learned
    else:
        label_wait = spec.micros("label_delay")
    least = max(label_wait, (spec.horizon_ticks - 1) * spec.width)
    # Labels are learned between micro-batches, so a micro-batch's end is a whole width further.
    return [least / SECOND, (least + spec.width) / SECOND]


def _alarms(shards: Sequence[Shard]) -> dict[str, Any]:
    by_kind = _added_counts(shard.progress.alarms_by_kind for shard in shards)
    entries = [entry for shard in shards for entry in shard.progress.alarms]
    entries.sort(key=alarms.order)
    return {
        "incidents": sum(shard.progress.incidents for shard in shards),
        "alarms_by_kind": dict(sorted(by_kind.items())),
        "alarms": entries[-alarms.MOST_KEPT :],
    }


def _timeline(shards: Sequence[Shard]) -> dict[str, list[Any]]:
    hours = breakdowns.last_hours(shards)
    figures = hours.figures
    if hours.published["labelled"].any():
        figures = figures | {f"published_{name}": hours.published[name] for name in _PUBLISHED}
    timeline: dict[str, list[Any]] = {"start": [iso(start) for start in hours.starts.tolist()]}
    for name, by_hour in figures.items():
        timeline[name] = [insights.json_number(figure) for figure in by_hour]
    return timeline


def wild_values(spec: Spec, shards: Sequence[Shard]) -> dict[str, int]:
    """By column, the number of values that were too far from its others to be learned."""
    column_of_number = []
    for name in spec.numeric_places:
        column_of_number += [name] * spec.vectors.get(name, 1)
    columns_by_role = {
        "features": column_of_number,
        "labels": [spec.target],
        "weights": [spec.weight or ""],
    }
    totals: Counter[str] = Counter()
    for shard in shards:
        for role, counts in shard.bank.set_aside().items():
            for column, count in zip(columns_by_role[role], counts.tolist(), strict=True):
                totals[column] += count
    return {column: count for column, count in totals.items() if count > 0}


# Warnings. Each function returns None if there is nothing to warn of.


def too_old_warning(spec: Spec, shards: Sequence[Shard]) -> str | None:
    """About the rows of the latest input that were skipped for their age."""
    spans = [shard.progress.too_old_in_input for shard in shards if shard.progress.too_old_in_input]
    if not spans:
        return None
    counts, firsts, lasts = zip(*spans, strict=True)
    remedy = ""
    if spec.job_kind.has_series and not (spec.restate or spec.aggregate):
        remedy = ". If they are corrections, give --restate"
    return (
        f"skipped {sum(counts):,} rows from {iso(min(firsts))} to {iso(max(lasts))}: they are over "
        f"--dedup-window {spec.dedup_window} older than what the model has seen, "
        f"so they cannot be told from repeats{remedy}"
    )


def correction_warning(spec: Spec, shards: Sequence[Shard]) -> str | None:
    """About the rows of the latest input that bring another value for a time, and are not taken."""
    count = sum(shard.progress.unrestated_in_input for shard in shards)
    if not count:
        return None
    if spec.restate:
        reach = format_duration(TickLengths.of(spec).restate_reach * spec.width)
        return (
            f"--restate left out {count:,} rows. It reaches back {reach} from a series' newest "
            "label, and where a micro-batch had several rows it needs them all again. To correct "
            "these, run again on all the rows, with --overwrite"
        )
    return (
        f"{count:,} rows have another {spec.target} than their series already has for that time. "
        "None replaced it: one that is not counted as skipped was averaged with it. If they are "
        "corrections, give them again with --restate"
    )


def wild_warning(spec: Spec, shards: Sequence[Shard]) -> str | None:
    """About the column with the most wild values."""
    counts = wild_values(spec, shards)
    if not counts:
        return None
    column = max(counts, key=counts.__getitem__)
    if counts[column] < _FEWEST_TO_WARN:  # A heavy tail has a few early on, and those do no harm.
        return None
    return (
        f"{counts[column]:,} values of {column} were far outside its range, and were not "
        "learned; if they are an error code, give it to --missing"
    )


def baseline_warning(spec: Spec, shards: Sequence[Shard]) -> str | None:
    """About a --baseline column that has no prediction for a tenth of the labelled events."""
    baselines = [shard.evaluator.baseline for shard in shards if shard.evaluator.baseline]
    if not baselines:
        return None
    lacking = sum(baseline.lacking for baseline in baselines)
    blocks = scores.blocks_of([baseline.comparison for baseline in baselines])
    return lacking_baseline_warning(spec, lacking, compared=blocks.sums[:, 0, LABELLED].sum())


def lacking_baseline_warning(spec: Spec, lacking: int, compared: float) -> str | None:
    if lacking <= 0.1 * (lacking + compared):
        return None
    return (
        f"--baseline: for {lacking:,} labelled events, {spec.baseline} is empty or is not "
        f"{spec.objective.prediction_kind}, so they are not compared"
    )


def one_sided_warning(spec: Spec, shards: Sequence[Shard]) -> str | None:
    """About labels that never come, if a model that learns only the others is sure to be biased."""
    if spec.missing_label is not None or not (spec.label_time or spec.joins):
        return None
    return _unlearned_class_warning(spec, shards) or _only_positives_warning(spec, shards)


def _unlearned_class_warning(spec: Spec, shards: Sequence[Shard]) -> str | None:
    """About labels that are in their rows with no time, and nearly all have one value."""
    came = _added_counts(shard.progress.labels_came for shard in shards)
    never = _added_counts(shard.progress.labels_never for shard in shards)
    if never.total() < _FEWEST_TO_WARN:
        return None
    ((label, count),) = never.most_common(1)
    is_nearly_all = count >= 0.95 * never.total()
    is_enough_to_bias = count >= 0.1 * came.total()
    # If most of the labels that do come have that value too, it is merely a common one.
    is_merely_common = came[label] / max(came.total(), 1) >= 0.8
    is_class_or_zero = not spec.objective.scales_labels or label == "0"
    if not (is_nearly_all and is_enough_to_bias and is_class_or_zero) or is_merely_common:
        return None
    name = spec.classes[int(label)] if spec.classes else label
    return (
        f"{never.total():,} labels have no {spec.label_time} in time, so they are "
        f"never learned, and {count / never.total():.0%} of them are {name}. That "
        f"biases the model; give --missing-label {name} with a --label-timeout"
    )


def _only_positives_warning(spec: Spec, shards: Sequence[Shard]) -> str | None:
    """About a binary task whose negatives seem to have no label at all."""
    if not spec.objective.has_auc:
        return None
    sums = scores.whole_run_sums(shards)[0]  # Of the main model.
    many_have_none = _FEWEST_TO_WARN <= sums[LABELLED] < 0.9 * sums[EVENTS]
    are_nearly_all_positive = sums[OBSERVED] >= 0.99 * sums[WEIGHT]
    if not (many_have_none and are_nearly_all_positive):
        return None
    return (
        "the labels that came are nearly all positive, and many events got none. If "
        "those are the negatives, give --missing-label 0 with a --label-timeout"
    )
