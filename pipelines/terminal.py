"""What a job shows: its choices, its progress and its result."""

import shlex
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn
from rich.table import Table

from fourier_beam.models.config.flags import flag, flag_text
from fourier_beam.models.errors import log
from fourier_beam.models.tasks.base import EVENTS
from fourier_beam.operators.events.parser import UNREADABLE_TIME
from fourier_beam.operators.learning import scores
from fourier_beam.operators.learning.chunks import Report
from fourier_beam.operators.learning.shard import Shard
from fourier_beam.operators.learning.summary import (
    baseline_warning,
    correction_warning,
    one_sided_warning,
    wild_warning,
)
from fourier_beam.operators.spec import Spec
from fourier_beam.pipelines.report import findings
from fourier_beam.pipelines.report.kinds import presentation_of
from fourier_beam.pipelines.report.words import counted, headline_metric, wall_times

_TABLE_ROWS = 6
_INFERRED = ("task", "classes", "numeric", "categorical", "text", "time_format", "label_time")


def _console(stderr: bool = False) -> Console:
    """Users' text is never read as markup."""
    return Console(stderr=stderr, markup=False, highlight=False, emoji=False, soft_wrap=True)


def show_inferred(given: Spec, settled: Spec) -> None:
    names = list(_INFERRED)
    if settled.decimal == "comma":
        names.append("decimal")
    words = []
    for name in names:
        if getattr(given, name) is None and (value := getattr(settled, name)):
            words += [flag(name), flag_text(value)]
    if settled.vector_length != given.vector_length:
        words += ["--vector-length", flag_text(settled.vector_length)]
    if not (given.names_features or settled.numeric or settled.categorical or settled.text):
        words += ["--numeric", ""]
    if words:
        line = " ".join(shlex.join(words).split())  # Any space in a name matches any other.
        shown = (c if c.isprintable() else repr(c)[1:-1] for c in line)
        print("Inferred:", "".join(shown), flush=True)


@contextmanager
def progress(rows: int) -> Iterator[Callable[[Report], None]]:
    """A bar, on a terminal only. It follows the reports that are given to the function yielded."""
    console = _console(stderr=True)
    columns = (
        TextColumn("{task.description}"),
        BarColumn(),
        MofNCompleteColumn(),
        TimeElapsedColumn(),
    )
    with Progress(
        *columns, console=console, transient=True, disable=not console.is_terminal
    ) as bar:
        task = bar.add_task("Starting (a first run compiles the model)", total=rows)

        def watch(report: Report) -> None:
            if report.predictions is not None:
                day = f"{report.predictions['time'][-1].as_py():%Y-%m-%d}"
                bar.update(task, advance=report.predictions.num_rows, description=f"Learning {day}")

        yield watch


def _main_reason(summary: Mapping[str, Any], unreadable_time: str | None) -> str:
    reason = str(next(iter(summary["rejected_by_reason"])))
    shown = unreadable_time and reason.endswith(UNREADABLE_TIME)
    return f"{reason} (one is {unreadable_time!r})" if shown else reason


def nothing_usable(summary: Mapping[str, Any], path: str, unreadable_time: str | None) -> str:
    if not summary["rejected"]:
        return "--input has a header but no rows"
    count, reason = (
        max(summary["rejected_by_reason"].values()),
        _main_reason(summary, unreadable_time),
    )
    return f"no row is usable; in {count:,} of them: {reason}. They are in {path}/rejected"


def some_rejected(count: int, summary: Mapping[str, Any], unreadable_time: str | None) -> str:
    reason = _main_reason(summary, unreadable_time)
    return f"rejected {count:,} rows, most often: {reason}. See rejected/"


def show_result(spec: Spec, shards: Sequence[Shard], summary: dict[str, Any], path: str) -> None:
    if summary["after_warm_up"][spec.model]["labelled"]:
        _show_losses(spec, shards)
    console = _console()
    counts = (
        "predicted",
        "learned",
        "skipped",
        "rejected",
        "late",
        *(name for name in ("held", "withheld") if summary[name]),
    )
    console.print(", ".join(f"{summary[name]:,} {name}" for name in counts))
    if labels := summary.get("labels"):
        console.print(f"{labels['joined']:,} of {labels['received']:,} labels met their event")
    if (area := summary["metrics"].get("group_auc")) is not None:
        console.print(f"AUC within each {spec.group} is {area:.4f}")
    if alarms := sum(summary["alarms_by_kind"].values()):
        incidents = counted(summary["incidents"], "incident")
        console.print(f"{incidents}, with {counted(alarms, 'alarm')}: see {path}/alarms")
    if spec.restate:
        console.print(f"--restate has replaced {counted(summary['restated'], 'value')} so far.")
    if note := findings.notes(spec, summary):
        console.print(note)
    for finding in presentation_of(spec, shards, summary).findings():
        console.print(finding.text)
    for check in (one_sided_warning, wild_warning, baseline_warning, correction_warning):
        if warning := check(spec, shards):
            log.warning("%s", warning)
    console.print(f"The results are in {path}; open report.html there.")


def _show_losses(spec: Spec, shards: Sequence[Shard]) -> None:
    metric, label = headline_metric(spec)
    cycles, sums, _ = scores.history(shards)
    table = Table(box=None, pad_edge=False)
    for title in ("from", "events", *spec.scored_models):
        table.add_column(title, justify="left" if title == "from" else "right")

    def add_row(title: str, part: np.ndarray) -> None:
        values = spec.objective.metrics(part.sum(axis=0).T)[metric]
        table.add_row(title, f"{part[:, 0, EVENTS].sum():,.0f}", *(f"{v:.5g}" for v in values))

    for blocks in np.array_split(np.arange(len(cycles)), min(_TABLE_ROWS, len(cycles))):
        add_row(wall_times(spec.clock, cycles[blocks[:1]])[0], sums[blocks])
    add_row("all", sums)
    console = _console()
    console.print(f"{label} of {spec.target}, predicted before it was learned:")
    console.print(table, width=max(console.width, 30 + 15 * len(spec.scored_models)), crop=False)
