"""A forecaster's part of summary.json: its errors by lead and by series."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from fourier_beam.models.cycles.durations import format_duration
from fourier_beam.models.forecasting.fused.arrays import SCORE, as_records
from fourier_beam.models.forecasting.ticks import TickLengths
from fourier_beam.operators.learning.insights import json_number
from fourier_beam.operators.learning.shard import Shard
from fourier_beam.operators.spec import Spec

_MOST_SERIES = 50


def backtest(spec: Spec, shards: Sequence[Shard]) -> dict[str, Any]:
    """MASE is the mean, over the series, of the absolute error over that of last season's value."""
    lengths = TickLengths.of(spec)
    # The last axis of each holds the sums of a SCORE.
    by_lead = np.concatenate([shard.state["scores/lead_scores"] for shard in shards]).sum(axis=0)
    by_series = np.concatenate([shard.state["scores/series_scores"] for shard in shards])
    names = [name for shard in shards for name in _series_names(spec, shard)]
    mase = _figures(by_series)["mase"]
    mase = mase[np.isfinite(mase)]
    worst = np.argsort(-as_records(by_series, SCORE)["squared"], kind="stable")[:_MOST_SERIES]
    return {
        "season": format_duration(lengths.season * spec.width),
        "series": len(names) - len(shards),  # Each shard's entry 0 is no series.
        **_row(by_series.sum(axis=0)),
        "mase": float(mase.mean()) if len(mase) else None,
        "by_lead": [
            {"lead": lead, "ahead": format_duration(lead * spec.width), **_row(sums)}
            for lead, sums in zip(lengths.leads.tolist(), by_lead, strict=True)
        ],
        "worst_series": [names[i] | _row(by_series[i]) for i in worst if by_series[i].any()],
    }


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
            "last_season_rmse": np.sqrt(score["naive_squared"] / labels),
            "mae": score["absolute"] / labels,
            "wape": score["absolute"] / score["size"],
            "mase": score["absolute"] / score["naive_absolute"],
            "pinball_loss": score["pinball"] / labels,
            "coverage": score["covered"] / labels,
            "band_width": score["width"] / labels,
        }
