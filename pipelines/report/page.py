"""The page itself. It has no script, and its policy lets it load nothing."""

import functools
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jinja2

from fourier_beam.operators.learning.shard import Shard
from fourier_beam.operators.spec import Spec
from fourier_beam.pipelines.report import charts, findings, words
from fourier_beam.pipelines.report.incidents import incidents_of
from fourier_beam.pipelines.report.kinds import presentation_of


class _ScoreTable(NamedTuple):
    name: str  # Its id on the page.
    note: str
    titles: dict[str, str]  # Of the columns, by the names of their metrics.
    rows: list[tuple[str, dict[str, Any]]]  # Who predicted, and the figures.


def render(spec: Spec, shards: Sequence[Shard], summary: dict[str, Any]) -> str:
    presentation = presentation_of(spec, shards, summary)
    has_scores = summary["after_warm_up"][spec.model]["labelled"]
    return _template().render(
        spec=spec,
        summary=summary,
        activity=presentation.activity,
        findings=presentation.findings(),
        scope=presentation.scope(),
        notes=findings.notes(spec, summary),
        score_tables=_score_tables(spec, summary),
        charts=presentation.charts() if has_scores else [],
        incidents=_incident_rows(spec, summary),
        number=words.number,
        box=charts,
        **presentation.series_tables(),
    )


@functools.cache
def _template() -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    return environment.get_template("page.html.jinja")


def _score_tables(spec: Spec, summary: dict[str, Any]) -> list[_ScoreTable]:
    """The rows of one table are scored on the same events."""
    rows = list(summary["after_warm_up"].items())
    labelled = summary["after_warm_up"][spec.model]["labelled"]
    constant = summary["gains"].get("running_mean")
    # A run that an earlier release began has compared only its later events.
    if constant and constant["rival"]["labelled"] == labelled:
        rows.append(("running mean", constant["rival"]))
    note = ""
    if "forecast" in summary:
        note = f"On all labels, with each series' first {summary['forecast']['season']}:"
    tables = [_score_table(spec, "models", note, rows)]

    baseline = summary["gains"].get("baseline")
    if baseline and baseline["rival"]["labelled"]:
        events = words.counted(baseline["rival"]["labelled"], "labelled event")
        rows = [(spec.model, baseline["model"]), (baseline["column"], baseline["rival"])]
        note = f"On the {events} that have a prediction in “{baseline['column']}”:"
        tables.append(_score_table(spec, "baseline-scores", note, rows))

    if published := summary["published"]:
        events = words.counted(published["labelled"], "labelled event")
        rows = [("as published", published), ("in order", published["in_order"])]
        note = f"On the {events} that were predicted on arrival, the warm-up included:"
        tables.append(_score_table(spec, "published-scores", note, rows))
    return tables


def _score_table(
    spec: Spec, name: str, note: str, rows: list[tuple[str, dict[str, Any]]]
) -> _ScoreTable:
    """It has the metrics of its first row."""
    labels = words.labels(spec)
    _, first_figures = rows[0]
    titles = {}
    for metric in first_figures:
        if metric.startswith("coverage"):
            titles[metric] = metric.replace("coverage_q", "Coverage of ")
        elif metric in labels and metric != "mse":  # RMSE says the same.
            titles[metric] = labels[metric]
    return _ScoreTable(name, note, titles, rows)


def _incident_rows(spec: Spec, summary: dict[str, Any]) -> list[tuple[str, str]]:
    """Each incident's time and words, newest first."""
    return [
        (words.local_time(spec, incident.start), incident.text)
        for incident in reversed(incidents_of(summary))
    ]
