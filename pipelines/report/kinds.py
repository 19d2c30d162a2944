"""What the report and the terminal say of a run on events, and what they say of a forecast.

`presentation_of` chooses between the two, so that nothing else asks which kind of job has run.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

from fourier_beam.models.cycles.durations import DAY, SECOND, YEAR
from fourier_beam.operators.learning.series_scores import MUCH_WORSE
from fourier_beam.operators.learning.shard import Shard
from fourier_beam.operators.spec import Spec
from fourier_beam.pipelines.report import figures, findings, forecasts, words
from fourier_beam.pipelines.report.charts import Chart
from fourier_beam.pipelines.report.findings import Finding
from fourier_beam.pipelines.report.series import series_choice
from fourier_beam.pipelines.report.shapes import period_shapes


class Presentation(ABC):
    """The sentences and charts of a run that has ended. `summary` is that of summary.json."""

    activity: str  # In the page's heading, before the name of the target.

    def __init__(self, spec: Spec, shards: Sequence[Shard], summary: dict[str, Any]) -> None:
        self.spec = spec
        self.shards = shards
        self.summary = summary

    @abstractmethod
    def findings(self) -> list[Finding]:
        """How the model did against its rivals, with the most telling first."""

    @abstractmethod
    def scope(self) -> str:
        """What the scores cover, and how far ahead of the newest labels the predictions were."""

    @abstractmethod
    def charts(self) -> list[Chart]:
        """In the order of the page. The run must have scored some labels."""

    @abstractmethod
    def series_tables(self) -> dict[str, Any]:
        """The template's `series_choice`, `worst_series`, `holidays` and `last_season`."""


class EventsPresentation(Presentation):
    """Its rivals are the running mean, --baseline, and the same model without time."""

    activity = "Predicting"

    def findings(self) -> list[Finding]:
        found = findings.of_rivals(self.spec, self.summary)
        for published in findings.of_published(self.spec, self.summary):
            if published.tone == "bad":  # The gains are then not what users got.
                found.insert(0, published)
            else:
                found.append(published)
        gain = self.summary["periodic_gain"]
        if gain["baseline"]:
            verdict = words.cycle_verdict(self.spec, self.summary)
            found.append(Finding("verdict", verdict, findings.tone_of(gain["verdict"])))
        return found

    def scope(self) -> str:
        nearest, furthest = self.summary["seconds_ahead"]
        if nearest:
            reach = f"{words.span(nearest)} to {words.span(furthest)}"
        else:
            reach = f"at most {words.span(furthest)}"
        average = ", on average" if self.spec.label_time else ""
        advice = self._day_ahead_advice() if nearest < DAY / SECOND else ""
        scope = (
            f"These scores are for predictions {reach} ahead of the newest labels{average}. "
            f"Predictions further ahead will be worse{advice}."
        )
        if not self.summary["periodic_gain"]["baseline"]:
            scope += " A verdict on the cycle needs --model default, or --compare online."
        return scope

    def _day_ahead_advice(self) -> str:
        """It names only flags that this run could take."""
        spec = self.spec
        if spec.label_time or spec.joins:  # Their labels bring their own times.
            return ""
        advice = ": to score a day-ahead use, run again with --label-delay 24h"
        if spec.objective.scales_labels:
            advice += ", or forecast with --horizon 24h"
        return advice

    def charts(self) -> list[Chart]:
        spec = self.spec
        shapes = period_shapes(spec, self.shards)
        charts = [
            *figures.gain_over_time(spec, self.shards),
            figures.loss_over_time(spec, self.shards),
            figures.calibration(spec, self.shards, self.summary["after_warm_up"][spec.model]),
            *figures.recent_loss(spec, self.shards, self.summary),
            *figures.recent_means(spec, self.shards, self.summary),
        ]
        charts += [figures.shape(spec, shape) for shape in shapes]
        for shape in shapes:
            if shape.energy is not None:
                charts.append(figures.energy(spec, shape.length, shape.energy))
        return charts

    def series_tables(self) -> dict[str, Any]:
        return {"series_choice": None, "worst_series": [], "holidays": [], "last_season": ""}


class ForecastPresentation(Presentation):
    """Its rivals are each series' best simple forecast, and --baseline."""

    activity = "Forecasting"

    def findings(self) -> list[Finding]:
        return [*findings.of_rivals(self.spec, self.summary), *self._own_findings()]

    def _own_findings(self) -> list[Finding]:
        scores = self.summary["forecast"]
        if not scores["labelled"]:
            text = f"There is too little data to score a forecast {self.spec.horizon} ahead."
            return [Finding("verdict", text, "neutral")]
        is_behind = scores["rmse"] > MUCH_WORSE * scores["baseline_rmse"] > 0
        own = [Finding("verdict", self._verdict(), "bad" if is_behind else "neutral")]
        if scores["series_scored"] > 1:
            text = (
                f"That baseline has a lower RMSE on {scores['series_worse_than_baseline']:,} of "
                f"{scores['series_scored']:,} scored series. On "
                f"{scores['series_much_worse_than_baseline']:,} ours is over {MUCH_WORSE - 1:.0%} "
                "higher."
            )
            own.append(Finding("series-lost", text, "neutral"))
        return own

    def _verdict(self) -> str:
        scores = self.summary["forecast"]
        rmse = scores["rmse"]
        verdict = (
            f"{self.spec.horizon} ahead, RMSE is {words.number(rmse)}: "
            f"{_beside(rmse, scores['baseline_rmse'])} the best simple forecast of each series, "
            f"and {_beside(rmse, scores['last_season_rmse'])} {words.last_season(self.summary)}."
        )
        levels = self.spec.quantiles or ()
        if len(levels) > 1:
            verdict += f" The {levels[-1] - levels[0]:.0%} band covers {scores['coverage']:.0%}."
        return verdict

    def scope(self) -> str:
        scores = self.summary["forecast"]
        wape = "\N{EN DASH}" if scores["wape"] is None else f"{scores['wape']:.1%}"
        mase = words.number(scores["mase"])
        return (
            f"Over {scores['series']:,} series, WAPE is {wape} and MASE {mase}. "
            f"These figures leave out each series' first {scores['season']}. "
            f"Each forecast used only labels that were at least {self.spec.horizon} older."
        )

    def charts(self) -> list[Chart]:
        spec = self.spec
        charts = []
        if self.summary["forecast"]["labelled"]:
            charts += forecasts.lead_charts(spec, self.summary)
        charts.append(figures.loss_over_time(spec, self.shards))
        charts += figures.gain_over_time(spec, self.shards)
        charts += figures.recent_means(spec, self.shards, self.summary)
        for shape in period_shapes(spec, self.shards):
            if shape.length != YEAR:  # The year has a chart of its own, by week.
                charts.append(figures.shape(spec, shape))
        return charts + forecasts.year_charts(spec, self.shards)

    def series_tables(self) -> dict[str, Any]:
        # A week or a month is no holiday as a whole.
        has_holidays = self.spec.holidays and self.spec.width <= DAY
        return {
            "series_choice": series_choice(self.spec, self.shards),
            "worst_series": self.summary["forecast"]["worst_series"],
            "holidays": forecasts.holiday_rows(self.shards) if has_holidays else [],
            "last_season": words.last_season(self.summary),
        }


def _beside(error: float, of_rival: float) -> str:
    """As in "12% lower than with"."""
    if not of_rival:
        return "against 0 with"
    change = error / of_rival - 1
    return f"{abs(change):.0%} {'higher' if change > 0 else 'lower'} than with"


_BY_JOB_KIND: dict[str, type[Presentation]] = {
    "events": EventsPresentation,
    "forecast": ForecastPresentation,
}


def presentation_of(spec: Spec, shards: Sequence[Shard], summary: dict[str, Any]) -> Presentation:
    return _BY_JOB_KIND[spec.job_kind.name](spec, shards, summary)
