"""Sentences and labels that the report and the terminal share."""

from datetime import datetime
from typing import Any
from zoneinfo import ZoneInfo

import numpy as np

from fourier_beam.models.cycles.clock import Clock
from fourier_beam.models.cycles.durations import DAY, MINUTE, SECOND, format_duration, months_in
from fourier_beam.operators.spec import Spec

# With no verdict, an interval that stays within this share of the loss rules out a useful cycle.
_MATTERS = 0.01
_LABELS = {
    "auc": "AUC",
    "group_auc": "AUC within a group",
    "accuracy": "Accuracy",
    "error_rate": "Error rate",
    "rmse": "RMSE",
    "mae": "MAE",
    "calibration": "Predicted ÷ observed",
}


def labels(spec: Spec) -> dict[str, str]:
    """By their names in summary.json, the metrics that are shown."""
    task = spec.objective
    return _LABELS | {task.loss_name: task.loss_title[0].upper() + task.loss_title[1:]}


def headline_metric(spec: Spec) -> tuple[str, str]:
    name = spec.objective.headline or spec.objective.loss_name
    return name, labels(spec)[name]


def wall_times(clock: Clock, cycles: np.ndarray) -> list[str]:
    walls = clock.cycle_wall(cycles).astype("datetime64[us]")
    unit = "s"
    if clock.period % DAY == 0 or months_in(clock.period):
        unit = "D"
    elif clock.period % MINUTE == 0:
        unit = "m"
    return [str(wall).replace("T", " ") for wall in walls.astype(f"datetime64[{unit}]")]


def local_time(spec: Spec, text: str) -> str:
    """A time of summary.json on the run's own clock."""
    return f"{datetime.fromisoformat(text).astimezone(ZoneInfo(spec.timezone)):%Y-%m-%d %H:%M}"


def number(value: float | None) -> str:
    if value is None:
        return "\N{EN DASH}"
    if abs(value) < 1000:
        return f"{value:#,.4g}"
    return f"{value:,.0f}"


def counted(count: int, noun: str) -> str:
    """As in "1 alarm" or "1,200 alarms"."""
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}s"


def last_season(summary: dict[str, Any]) -> str:
    """The name of a forecaster's rival."""
    season = summary["forecast"]["season"]
    names = {"7d": "last week's value", "1d": "the last day's value"}
    names |= dict.fromkeys(("12mo", "364d"), "last year's value")
    return names.get(season, f"the value of {season} before")


def cycle_verdict(spec: Spec, summary: dict[str, Any]) -> str:
    """Whether the cycle helps a run on events, by its loss against that of a model without time."""
    gain = summary["periodic_gain"]
    if gain["interval"] is None:
        return "There is too little data to tell whether the cycle helps: few cycles have labels."
    opening = _opening(gain["verdict"], largest_effect=max(map(abs, gain["interval"])))
    return f"{opening}: {spec.objective.loss_title} is {change(gain, 'without time')}."


def change(gain: dict[str, Any], other: str) -> str:
    """A gain of summary.json, as in "3.1% lower than `other` (95% interval 2.0% to 4.2%)"."""
    is_lower = gain["gain"] >= 0
    comparison = f"{'lower' if is_lower else 'higher'} than {other}"
    if gain["interval"] is None:
        return f"{abs(gain['gain']):,.1%} {comparison}"
    low, high = sorted(bound if is_lower else -bound for bound in gain["interval"])
    digits = _digits_that_part(low, high)
    interval = f"95% interval {low:,.{digits}%} to {high:,.{digits}%}"
    return f"{abs(gain['gain']):,.{digits}%} {comparison} ({interval})"


def _opening(verdict: str, largest_effect: float) -> str:
    if verdict != "no evidence":
        return f"The cycle {verdict}"  # It helps, or hurts.
    if largest_effect < _MATTERS:
        return "The cycle's effect on the loss is too small to matter"
    return "There is too little data to tell whether the cycle helps"


def _digits_that_part(low: float, high: float) -> int:
    """The fewest decimals, up to four, at which two percentages read differently."""
    for digits in (1, 2, 3):
        if f"{low:.{digits}%}" != f"{high:.{digits}%}":
            return digits
    return 4


def span(seconds: float) -> str:
    """A length of time: to the millisecond if it is short, and otherwise as in 3h 20m."""
    micros = round(seconds * SECOND)
    if micros < 10 * MINUTE:
        return format_duration(round(micros, -3))
    hours, minutes = divmod(round(micros / MINUTE), 60)
    return " ".join(f"{count}{unit}" for count, unit in ((hours, "h"), (minutes, "m")) if count)
