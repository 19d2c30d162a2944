"""What summary.json says, gathered from the shards of a run."""

from collections import Counter
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from typing import Any

import numpy as np

from fourier_beam.models.config.flags import plain_name
from fourier_beam.models.cycles.durations import SECOND
from fourier_beam.models.settings import COMPANIONS
from fourier_beam.models.tasks.base import EVENTS, LABELLED, LOSS, OBSERVED, WEIGHT
from fourier_beam.operators.events import alarms
from fourier_beam.operators.learning import insights
from fourier_beam.operators.learning.backtest import backtest
from fourier_beam.operators.learning.metrics.evaluator import area_under_curve
from fourier_beam.operators.learning.metrics.gain import periodic_gain
from fourier_beam.operators.learning.metrics.timeline import regroup
from fourier_beam.operators.learning.shard import Shard
from fourier_beam.operators.spec import Spec

_FEWEST_LABELS = 10


def iso(micros: int) -> str:
    return (datetime(1970, 1, 1, tzinfo=UTC) + timedelta(microseconds=micros)).isoformat()


def history(shards: Sequence[Shard]) -> tuple[np.ndarray, np.ndarray]:
    """The first cycle of each block, and sums[block, model, term] over all keys."""
    starts, sums, lengths = zip(*(shard.evaluator.history() for shard in shards), strict=True)
    return regroup(np.concatenate(starts), np.concatenate(sums), max(lengths))[:2]


def summed(shards: Sequence[Shard], name: str) -> np.ndarray:
    return np.sum([shard.state[name][0] for shard in shards], axis=0)


def too_old_warning(spec: Spec, shards: Sequence[Shard]) -> str | None:
    """About the rows of the latest input that were skipped for their age."""
    if not (spans := [s.progress.too_old_in_input for s in shards if s.progress.too_old_in_input]):
        return None
    counts, firsts, lasts = zip(*spans, strict=True)
    return (
        f"skipped {sum(counts):,} rows from {iso(min(firsts))} to {iso(max(lasts))}: they are over "
        f"--dedup-window {spec.dedup_window} older than what the model has seen, "
        "so they cannot be told from repeats"
    )


def wild_values(spec: Spec, shards: Sequence[Shard]) -> dict[str, int]:
    """By column, the values that were too far from its others to be learned."""
    columns = {"features": sorted(spec.numeric or (), key=plain_name)}
    columns |= {"labels": [spec.target], "weights": [spec.weight or ""]}
    found: Counter[str] = Counter()
    for shard in shards:
        for role, counts in shard.bank.set_aside().items():
            found.update(dict(zip(columns[role], counts.tolist(), strict=True)))
    return dict(+found)


def wild_warning(spec: Spec, shards: Sequence[Shard]) -> str | None:
    """A heavy tail has a few wild values early on, and those do no harm."""
    counts = Counter(wild_values(spec, shards)).most_common(1)
    if not counts or counts[0][1] < _FEWEST_LABELS:
        return None
    return (
        f"{counts[0][1]:,} values of {counts[0][0]} were far outside its range, and were not "
        "learned; if they are an error code, give it to --missing"
    )


def one_sided_warning(spec: Spec, shards: Sequence[Shard]) -> str | None:
    """About labels that never come, if a model that learns only the others is sure to be biased."""
    if spec.missing_label is not None or not (spec.label_time or spec.joins):
        return None
    came, never = (
        sum((Counter(getattr(shard.progress, name)) for shard in shards), Counter())
        for name in ("labels_came", "labels_never")
    )
    if never.total() >= _FEWEST_LABELS:
        label, count = never.most_common(1)[0]
        # Where as many of that class do come, the class is merely common.
        share = came[label] / max(came.total(), 1)
        if count >= 0.95 * never.total() and count >= 0.1 * came.total() and share < 0.8:
            name = spec.classes[int(label)] if spec.classes else label
            if not spec.objective.scales_labels or label == "0":
                return (
                    f"{never.total():,} labels have no {spec.label_time} in time, so they are "
                    f"never learned, and {count / never.total():.0%} of them are {name}. That "
                    f"biases the model; give --missing-label {name} with a --label-timeout"
                )
    sums = history(shards)[1][:, 0].sum(axis=0)
    if spec.objective.has_auc and _FEWEST_LABELS <= sums[LABELLED] < 0.9 * sums[EVENTS]:  # noqa: SIM102
        if sums[OBSERVED] >= 0.99 * sums[WEIGHT]:
            return (
                "the labels that came are nearly all positive, and many events got none. If "
                "those are the negatives, give --missing-label 0 with a --label-timeout"
            )
    return None


def summarise(spec: Spec, shards: Sequence[Shard]) -> dict[str, Any]:
    def total(name: str) -> int:
        return sum(getattr(shard.progress, name) for shard in shards)

    reasons = sum((Counter(shard.progress.rejected) for shard in shards), Counter())
    counts, learned = [shard.progress.counts() for shard in shards], total("learned")
    sums = history(shards)[1]
    models = model_metrics(spec, sums.sum(axis=0), summed(shards, "scores/by_value"))
    for name, (groups, areas) in zip(models, summed(shards, "scores/groups"), strict=True):
        models[name] |= group_figures(groups, areas) if spec.group else {}
    # The newest label that a prediction can draw on is from the micro-batch before its own.
    ahead = total("label_wait") / learned if learned else spec.micros("label_delay")
    ahead = max(ahead, spec.micros("horizon") - spec.width)
    return {
        **{name: sum(own[name] for own in counts) for name in counts[0]},
        "waiting": sum(len(shard.buffer.waiting) for shard in shards),
        "held": sum(len(shard.buffer.held) for shard in shards),
        "redelivered": max(shard.progress.redelivered for shard in shards),
        **({"labels": _labels(shards)} if spec.joins else {}),
        "skipped_too_old": total("too_old"),
        "skipped_updates": sum(shard.bank.skipped_updates() for shard in shards),
        "wild_values": wild_values(spec, shards),
        "rejected_by_reason": dict(reasons.most_common()),
        "keys": sum(len(shard.progress.keys) - 1 for shard in shards),
        "seconds_ahead": [ahead / SECOND, (ahead + spec.width) / SECOND],
        "loss_name": spec.objective.loss_name,
        "metrics": models[spec.model],
        "models": models,
        "periodic_gain": _gain(spec, sums),
        "withheld": total("withheld"),
        **_alarms(shards),
        "feature_importance": insights.feature_importance(spec, shards),
        **insights.segments(shards),
        "timeline": _timeline(shards),
        **({"forecast": backtest(spec, shards)} if spec.job_kind.has_series else {}),
        "settings": spec.to_dict(),
    }


def group_figures(groups: float, areas: float) -> dict[str, Any]:
    return {"group_auc": float(areas / groups) if groups else None, "groups": int(groups)}


def _alarms(shards: Sequence[Shard]) -> dict[str, Any]:
    kinds = sum((Counter(shard.progress.alarms_by_kind) for shard in shards), Counter())
    kept = sorted((one for shard in shards for one in shard.progress.alarms), key=alarms.order)
    return {"alarms_by_kind": dict(sorted(kinds.items())), "alarms": kept[-alarms.MOST_KEPT :]}


def _timeline(shards: Sequence[Shard]) -> dict[str, list[Any]]:
    starts, figures = insights.last_hours(shards)
    found = {name: list(map(insights.json_number, own)) for name, own in figures.items()}
    return {"start": list(map(iso, starts.tolist())), **found}


def _labels(shards: Sequence[Shard]) -> dict[str, int]:
    received = max(shard.progress.labels for shard in shards)
    received += sum(shard.progress.labels_routed for shard in shards)
    joined = sum(shard.progress.joined for shard in shards)
    return {"received": received, "joined": joined, "unmatched": received - joined}


def model_metrics(spec: Spec, sums: np.ndarray, by_value: np.ndarray) -> dict[str, dict[str, Any]]:
    """For as many of the scored models as the sums have."""
    figures = spec.objective.metrics(sums.T)
    if spec.objective.has_auc:
        counts = np.stack([by_value[:, WEIGHT] - by_value[:, OBSERVED], by_value[:, OBSERVED]], 1)
        figures["auc"] = np.array([area_under_curve(model) for model in counts])
    return {
        model: {name: insights.json_number(own[index]) for name, own in figures.items()}
        for index, model in enumerate(spec.scored_models[: len(sums)])
    }


def _gain(spec: Spec, sums: np.ndarray) -> dict[str, Any]:
    """Needs a baseline: the default model brings its own, and others take --compare online."""
    names, baseline = spec.scored_models, COMPANIONS.get(spec.model, "online")
    if baseline not in names[1:] or not spec.job_kind.has_harmonics:
        return periodic_gain(np.empty(0), np.empty(0)) | {"baseline": None}
    losses = sums[:, :, LOSS]
    return periodic_gain(losses[:, 0], losses[:, names.index(baseline)]) | {"baseline": baseline}
