"""All that differs between a job that predicts events and one that forecasts series.

`Problem.job_kind` is one of the two. Code asks it for the one fact that it needs, and never tests
`horizon` to find out which kind of job it is in.
"""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class JobKind:
    name: Literal["events", "forecast"]
    # Whether each row belongs to a series, which has a history and scores of its own.
    has_series: bool
    takes_text: bool
    # Whether --holidays adds numeric features. A forecaster has terms of its own for them.
    holidays_are_features: bool
    # Whether a live job may predict an event as it arrives, and learn it later. A forecast is made
    # a horizon before its row comes, so nothing is gained by haste.
    predicts_on_arrival: bool
    # The labels of an input's last micro-batch wait, since the next input may have more of its
    # rows. This is whether answers come from a copy that has learned them, as forecasts must.
    # Such a model also takes more labels for a micro-batch that it has learned.
    catches_up: bool
    # Whether a prediction is a Fourier series in time, whose shape and gain can be reported.
    has_harmonics: bool
    # Whether the job writes the coming horizon of every series, to `forecasts`.
    writes_forecasts: bool
    # Why a row may have a null prediction. To fill in: `whose` (its, their) and the `key` column.
    no_prediction: str
    no_prediction_advice: str


EVENTS = JobKind(
    name="events",
    has_series=False,
    takes_text=True,
    holidays_are_features=True,
    predicts_on_arrival=True,
    catches_up=False,
    has_harmonics=True,
    writes_forecasts=False,
    no_prediction="no model has been trained for {whose} {key}",
    no_prediction_advice="; check how it is spelt",
)
FORECASTS = JobKind(
    name="forecast",
    has_series=True,
    takes_text=False,
    holidays_are_features=False,
    predicts_on_arrival=False,
    catches_up=True,
    has_harmonics=False,
    writes_forecasts=True,
    no_prediction=(
        "the series is unknown or has ended, it never has a row at that phase of the season, or "
        "the time is older than the newest labels"
    ),
    no_prediction_advice="",
)
