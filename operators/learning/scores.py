"""How good a run's predictions were, from the sums of its shards. docs/scores.md has the terms."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from fourier_beam.models.settings import COMPANIONS
from fourier_beam.models.tasks.base import LOSS, OBSERVED, WEIGHT, Task
from fourier_beam.operators.learning.insights import json_number
from fourier_beam.operators.learning.metrics.comparison import OURS, THEIRS, Comparison
from fourier_beam.operators.learning.metrics.cycles import area_under_curve
from fourier_beam.operators.learning.metrics.evaluator import BY_VALUE
from fourier_beam.operators.learning.metrics.gain import NO_EVIDENCE, gain_over, periodic_gain
from fourier_beam.operators.learning.metrics.history import over_shards
from fourier_beam.operators.learning.metrics.timeline import Blocks
from fourier_beam.operators.learning.shard import Shard
from fourier_beam.operators.spec import Spec

Figures = dict[str, Any]  # By the name of a metric.


def summed(shards: Sequence[Shard], name: str) -> np.ndarray:
    """The sum of an array of which each shard has one entry."""
    return np.sum([shard.state[name][0] for shard in shards], axis=0)


def history(shards: Sequence[Shard]) -> Blocks:
    """The blocks of cycles that have had events after the warm-up."""
    blocks = over_shards([shard.evaluator.history for shard in shards])
    has_scores = blocks.sums.any(axis=(1, 2))
    return Blocks(blocks.first_cycles[has_scores], blocks.sums[has_scores], blocks.length)


def whole_run_sums(shards: Sequence[Shard]) -> np.ndarray:
    """[models, terms], with the warm-up."""
    return history(shards).sums.sum(axis=0) + _warm_up_sums(shards)


def _warm_up_sums(shards: Sequence[Shard]) -> np.ndarray:
    return np.sum([shard.evaluator.warm_up.sums for shard in shards], axis=0)


def comparisons(shards: Sequence[Shard]) -> dict[str, list[Comparison]]:
    """For each rival that the run has, every shard's comparison with it."""
    evaluators = [shard.evaluator for shard in shards]
    by_rival = {}
    if not shards[0].spec.job_kind.has_series:
        by_rival["running_mean"] = [each.with_running_mean for each in evaluators]
    if shards[0].spec.baseline:
        by_rival["baseline"] = [each.baseline.comparison for each in evaluators if each.baseline]
    return by_rival


def blocks_of(by_shard: Sequence[Comparison]) -> Blocks:
    """They count hours of `Comparison.hours`, and their models are the two sides."""
    return over_shards([comparison.history for comparison in by_shard])


def scores(spec: Spec, shards: Sequence[Shard]) -> dict[str, Any]:
    """Their part of summary.json."""
    block_sums = history(shards).sums
    by_value = summed(shards, BY_VALUE)
    whole_by_value = by_value + sum(shard.evaluator.warm_up.by_value() for shard in shards)
    groups = np.sum([shard.evaluator.groups.sums for shard in shards], axis=0)
    warm_up_groups = np.sum([shard.evaluator.warm_up_groups.sums for shard in shards], axis=0)
    models = _models(spec, whole_run_sums(shards), whole_by_value, groups)
    return {
        "loss_name": spec.objective.loss_name,
        "gains": _gains(spec, shards),
        "after_warm_up": _models(spec, block_sums.sum(axis=0), by_value, groups - warm_up_groups),
        "warm_up": figures_of(spec.objective, _warm_up_sums(shards))[0],
        "published": _published(shards),
        "metrics": models[spec.model],
        "models": models,
        "periodic_gain": _periodic_gain(spec, block_sums),
    }


def figures_of(task: Task, sums: np.ndarray, by_value: np.ndarray | None = None) -> list[Figures]:
    """For each model of `sums` [models, terms].

    An AUC needs `by_value` [models, CALIBRATION_TERMS, VALUE_BINS].
    """
    figures = task.metrics(sums.T)
    if task.has_auc and by_value is not None:
        positives = by_value[:, OBSERVED]
        negatives = by_value[:, WEIGHT] - positives
        histograms = np.stack([negatives, positives], axis=1)
        figures["auc"] = np.array([area_under_curve(histogram) for histogram in histograms])
    return [
        {name: json_number(by_model[model]) for name, by_model in figures.items()}
        for model in range(len(sums))
    ]


def group_figures(groups: float, areas: float) -> Figures:
    """From the number of groups that have both classes, and the sum of their AUCs."""
    return {"group_auc": float(areas / groups) if groups else None, "groups": int(groups)}


def gain_entry(task: Task, block_sums: np.ndarray, by_value: np.ndarray | None) -> dict[str, Any]:
    """An entry of `gains`, from a comparison's sums [blocks, sides, terms]."""
    sides = figures_of(task, block_sums.sum(axis=0), by_value)
    return {
        **gain_over(block_sums[:, OURS, LOSS], block_sums[:, THEIRS, LOSS]),
        "loss_name": task.loss_name,
        "model": sides[OURS],
        "rival": sides[THEIRS],
    }


def _models(
    spec: Spec, sums: np.ndarray, by_value: np.ndarray, group_sums: np.ndarray
) -> dict[str, Figures]:
    figures = figures_of(spec.objective, sums, by_value)
    models = dict(zip(spec.scored_models, figures, strict=True))
    if spec.group:
        for name, (groups, areas) in zip(models, group_sums, strict=True):
            models[name] |= group_figures(groups, areas)
    return models


def _gains(spec: Spec, shards: Sequence[Shard]) -> dict[str, dict[str, Any]]:
    baselines = [shard.evaluator.baseline for shard in shards if shard.evaluator.baseline]
    gains = {}
    for rival, by_shard in comparisons(shards).items():
        by_value = None
        if rival == "baseline":
            by_value = np.sum([baseline.by_value for baseline in baselines], axis=0)
        gains[rival] = gain_entry(by_shard[0].task, blocks_of(by_shard).sums, by_value)
    if (constant := gains.get("running_mean")) and labels_are_all_alike(spec, constant):
        # All that the model could beat is the running mean's half a label of caution.
        constant |= {"verdict": NO_EVIDENCE, "interval": None}
    if baselines:
        gains["baseline"]["column"] = spec.baseline
        gains["baseline"]["lacking"] = sum(baseline.lacking for baseline in baselines)
    return gains


def labels_are_all_alike(spec: Spec, running_mean_gain: dict[str, Any]) -> bool:
    """Whether every label that was compared is of one class, or is a count of zero."""
    rival = running_mean_gain["rival"]
    if spec.classes:
        return bool(rival["accuracy"] == 1)
    return rival["mean_label"] in spec.objective.bounds


def _published(shards: Sequence[Shard]) -> Figures | None:
    """None unless some labelled events were predicted on arrival."""
    by_shard = [shard.evaluator.published.comparison for shard in shards]
    sides = figures_of(by_shard[0].task, blocks_of(by_shard).sums.sum(axis=0))
    if not sides[THEIRS]["labelled"]:
        return None
    return sides[THEIRS] | {"in_order": sides[OURS]}


def _periodic_gain(spec: Spec, block_sums: np.ndarray) -> dict[str, Any]:
    """It needs a model without time. The default brings one, and others take --compare online."""
    timeless = COMPANIONS.get(spec.model, "online")
    if timeless not in spec.scored_models[1:] or not spec.job_kind.has_harmonics:
        return periodic_gain(np.empty(0), np.empty(0)) | {"baseline": None}
    losses = dict(zip(spec.scored_models, block_sums[:, :, LOSS].T, strict=True))
    return periodic_gain(losses[spec.model], losses[timeless]) | {"baseline": timeless}
