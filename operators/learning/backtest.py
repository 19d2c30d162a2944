"""A forecaster's part of summary.json: its errors by lead and by series."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from fourier_beam.models.cycles.durations import DAY, format_duration
from fourier_beam.models.forecasting.candidates import LAST_SEASON, NAMES, SHARED
from fourier_beam.models.forecasting.fused.arrays import SCORE, as_records
from fourier_beam.models.forecasting.ticks import TickLengths
from fourier_beam.operators.learning import series_scores
from fourier_beam.operators.learning.insights import json_number
from fourier_beam.operators.learning.series_scores import SeriesScores
from fourier_beam.operators.learning.shard import Shard
from fourier_beam.operators.spec import Spec

_MOST_SERIES = 50


def backtest(spec: Spec, shards: Sequence[Shard]) -> dict[str, Any]:
    """MASE is the mean, over the series, of the absolute error over that of its baseline."""
    lengths = TickLengths.of(spec)
    # The last axis of each holds the sums of a SCORE.
    by_lead = np.concatenate([shard.state["scores/lead_scores"] for shard in shards]).sum(axis=0)
    totals = series_scores.totals([shard.state for shard in shards])
    tally = totals.tally
    return {
        "season": format_duration(lengths.season * spec.width),
        "series": int(tally.series),
        **_row(totals.sums),
        "mase": tally.mase / tally.with_mase if tally.with_mase else None,
        "series_scored": int(tally.scored),
        "series_worse_than_baseline": int(tally.worse),
        "series_much_worse_than_baseline": int(tally.much_worse),
        "by_lead": [
            {"lead": lead, "ahead": format_duration(lead * spec.width), **_row(sums)}
            for lead, sums in zip(lengths.leads.tolist(), by_lead, strict=True)
        ],
        "worst_series": _worst_series(spec, shards),
    }


def _worst_series(spec: Spec, shards: Sequence[Shard]) -> list[dict[str, Any]]:
    """By their share of the squared error."""
    by_shard = [SeriesScores.of(shard.state) for shard in shards]
    sums = np.concatenate([scores.sums for scores in by_shard])
    baselines = np.concatenate([scores.baselines for scores in by_shard])
    names = [name for shard in shards for name in _series_names(spec, shard)]
    worst = np.argsort(-as_records(sums, SCORE)["squared"], kind="stable")[:_MOST_SERIES]
    return [
        {**names[place], **_row(sums[place]), "baseline": baseline_name(spec, baselines[place])}
        for place in worst
        if sums[place].any()
    ]


def baseline_name(spec: Spec, rival: int) -> str:
    """Last season's label has the place of the shared model."""
    name = NAMES[LAST_SEASON if rival == SHARED else rival]
    day = TickLengths.of(spec).day * spec.width
    return name if day == DAY else name.replace("last day", f"last {format_duration(day)}")


def _series_names(spec: Spec, shard: Shard) -> list[dict[str, str]]:
    """For each entry of a shard, its series and, in a run with keys, its key."""
    names = []
    for series, slot in zip(shard.progress.series, shard.state["series/slots"], strict=True):
        name = {"series": series}
        if spec.key:
            name["key"] = shard.progress.keys[slot]
        names.append(name)
    return names


def _row(sums: np.ndarray) -> dict[str, Any]:
    figures = {name: json_number(value) for name, value in _figures(sums).items()}
    return {"labelled": int(as_records(sums, SCORE)["labels"]), **figures}


def _figures(sums: np.ndarray) -> dict[str, Any]:
    """A figure is NaN or infinite where its divisor is zero."""
    score = as_records(sums, SCORE)
    labels = score["labels"]
    with np.errstate(divide="ignore", invalid="ignore"):
        return {
            "rmse": np.sqrt(score["squared"] / labels),
            "baseline_rmse": np.sqrt(score["baseline_squared"] / labels),
            "last_season_rmse": np.sqrt(score["naive_squared"] / labels),
            "mae": score["absolute"] / labels,
            "wape": score["absolute"] / score["size"],
            "mase": score["absolute"] / score["baseline_absolute"],
            "pinball_loss": score["pinball"] / labels,
            "coverage": score["covered"] / labels,
            "band_width": score["width"] / labels,
        }
