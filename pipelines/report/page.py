"""The page itself. It has no script, and its policy lets it load nothing."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jinja2

from fourier_beam.operators.events.alarms import sentence
from fourier_beam.operators.learning.shard import Shard
from fourier_beam.operators.spec import Spec
from fourier_beam.pipelines.report import charts, words
from fourier_beam.pipelines.report.kinds import presentation_of


def render(spec: Spec, shards: Sequence[Shard], summary: dict[str, Any]) -> str:
    presentation = presentation_of(spec, shards, summary)
    has_scores = summary["metrics"]["labelled"]
    return _template().render(
        spec=spec,
        summary=summary,
        activity=presentation.activity,
        verdict=presentation.verdict(),
        scope=presentation.scope(),
        columns=_metric_titles(spec, summary),
        charts=presentation.charts() if has_scores else [],
        alarms=_alarm_rows(spec, summary),
        number=words.number,
        box=charts,
        **presentation.series_tables(),
    )


def _template() -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    return environment.get_template("page.html.jinja")


def _metric_titles(spec: Spec, summary: dict[str, Any]) -> dict[str, str]:
    """The columns of the table of models, by the names of their metrics."""
    labels = words.labels(spec)
    titles = {}
    for name in summary["metrics"]:
        if name.startswith("coverage"):
            titles[name] = name.replace("coverage_q", "Coverage of ")
        elif name in labels and name != "mse":  # RMSE says the same.
            titles[name] = labels[name]
    return titles


def _alarm_rows(spec: Spec, summary: dict[str, Any]) -> list[tuple[str, str]]:
    """Each alarm's time and sentence, newest first."""
    return [
        (words.local_time(spec, alarm["start"]), sentence(alarm))
        for alarm in reversed(summary["alarms"])
    ]
