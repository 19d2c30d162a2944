"""A forecaster's charts of all its series: the error by lead, and what the calendar does."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from fourier_beam.operators.learning.metrics import days
from fourier_beam.operators.learning.scores import summed
from fourier_beam.operators.learning.shard import Shard
from fourier_beam.operators.spec import Spec
from fourier_beam.pipelines.report.charts import COLOURS, GREY, Chart, Series
from fourier_beam.pipelines.report.figures import MONTHS
from fourier_beam.pipelines.report.words import last_season

_FEWEST_WEEKS = 26  # With labels, for a chart of the year.


def lead_charts(spec: Spec, summary: dict[str, Any]) -> list[Chart]:
    """The error and the band's coverage at each fitted lead."""
    rows = [row for row in summary["forecast"]["by_lead"] if row["labelled"]]
    places = np.arange(len(rows))
    marks = [(place, row["ahead"]) for place, row in enumerate(rows)]

    def by_lead(figure: str) -> np.ndarray:
        return np.array([row[figure] for row in rows], float)

    errors = [
        Series("forecast", places, by_lead("rmse"), COLOURS[0]),
        Series(
            "simple forecast that was best before",
            places,
            by_lead("baseline_rmse"),
            COLOURS[1],
            "dashed",
        ),
        Series(last_season(summary), places, by_lead("last_season_rmse"), GREY, "dashed"),
    ]
    levels = spec.quantiles or (0.0,)
    aim = np.full(len(rows), 100 * (levels[-1] - levels[0]))
    coverage = [
        Series("covered", places, 100 * by_lead("coverage"), COLOURS[0], "dots"),
        Series("aim", places, aim, GREY, "dashed"),
    ]
    coverage_note = "Per cent of the labels inside the band."
    return [
        Chart("RMSE by lead", "Lower is better.", "ahead", errors, marks),
        Chart("Coverage by lead", coverage_note, "ahead", coverage, marks),
    ]


def year_charts(spec: Spec, shards: Sequence[Shard]) -> list[Chart]:
    """The mean label and forecast by the week of the year, once there is half a year of them."""
    sums = summed(shards, "scores/by_week")
    # Months and quarters fill only some of the weeks.
    if np.count_nonzero(sums[days.LABELS]) < min(_FEWEST_WEEKS, spec.ticks_a_year or _FEWEST_WEEKS):
        return []
    with np.errstate(invalid="ignore"):
        means = sums / sums[days.LABELS]
    phase = (np.arange(days.WEEKS) + 0.5) / days.WEEKS
    if spec.months:
        has_labels = sums[days.LABELS] > 0
        phase = phase[has_labels]
        means = means[:, has_labels]
    lines = [
        Series("forecast", phase, means[days.FORECAST], COLOURS[1], "dashed"),
        Series("observed", phase, means[days.OBSERVED], GREY, "dots"),
    ]
    note = f"The mean of {spec.target} by {'micro-batch' if spec.months else 'week'}."
    return [Chart("The shape of the year", note, "", lines, MONTHS)]


class HolidayRow(NamedTuple):
    """One kind of day. The two changes are from the labels of a season earlier, as in "−40%"."""

    kind: str
    labels: int
    observed_change: str
    forecast_change: str


def holiday_rows(shards: Sequence[Shard]) -> list[HolidayRow]:
    rows = []
    for kind, sums in zip(days.KINDS, summed(shards, "scores/by_day").T, strict=True):
        earlier = sums[days.EARLIER]
        if earlier > 0:
            row = HolidayRow(
                kind=kind,
                labels=int(sums[days.LABELS]),
                observed_change=f"{sums[days.OBSERVED] / earlier - 1:+.0%}",
                forecast_change=f"{sums[days.FORECAST] / earlier - 1:+.0%}",
            )
            rows.append(row)
    return rows
