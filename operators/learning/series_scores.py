"""Each series' errors at the horizon beside those of its baseline, and their sums over series.

A series' baseline is the simple forecast with the least squared error on that series.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fourier_beam.models.forecasting.fused.arrays import RIVALS, SCORE, as_records
from fourier_beam.models.state import Role, State

MUCH_WORSE = 1.1  # Times the baseline's RMSE.
_ROUNDING = 1e-6  # Of a series' mean label. An RMSE that is higher by less than this is no worse.
_DROPPED_SCORE = "scores/dropped_score"
_DROPPED_TALLY = "scores/dropped_tally"
ARRAY_NAMES = {_DROPPED_SCORE, _DROPPED_TALLY}


class Tally(NamedTuple):
    """Counts of series."""

    series: float
    scored: float
    worse: float  # Than their baseline, by RMSE.
    much_worse: float
    with_mase: float
    mase: float  # The sum over those.


class Totals(NamedTuple):
    """Over all the series that some shards have ever had."""

    sums: np.ndarray  # The fields of a SCORE.
    tally: Tally


class SeriesScores(NamedTuple):
    sums: np.ndarray  # [series, fields of SCORE], with the baseline's.
    baselines: np.ndarray  # [series]: the place of each one's baseline in RIVALS.

    @classmethod
    def of(cls, state: State) -> "SeriesScores":
        """By entry."""
        sums = state["scores/series_scores"].copy()
        rivals = as_records(state["scores/series_rivals"], RIVALS)
        baselines = rivals["squared"].argmin(axis=1)
        every_series = np.arange(len(sums))
        score = as_records(sums, SCORE)
        score["baseline_squared"] = rivals["squared"][every_series, baselines]
        score["baseline_absolute"] = rivals["absolute"][every_series, baselines]
        return cls(sums, baselines)


def declare(state: State) -> None:
    """The sums of the series that have ended and were dropped."""
    blank_score = np.zeros(1, SCORE).view(float)
    state.declare(_DROPPED_SCORE, "shard", Role.STREAM, blank_score, optional=True)
    state.declare(_DROPPED_TALLY, "shard", Role.STREAM, np.zeros(len(Tally._fields)), optional=True)


def keep_of_dropped(state: State, is_dropped: np.ndarray) -> None:
    sums = SeriesScores.of(state).sums[is_dropped]
    state[_DROPPED_SCORE][0] += sums.sum(axis=0)
    state[_DROPPED_TALLY][0] += _tally(sums)


def totals(states: Sequence[State]) -> Totals:
    sums = []
    tallies = []
    for state in states:
        by_series = SeriesScores.of(state).sums[1:]  # Entry 0 is no series.
        sums.append(state[_DROPPED_SCORE][0] + by_series.sum(axis=0))
        tallies.append(state[_DROPPED_TALLY][0] + _tally(by_series))
    return Totals(sums=np.sum(sums, axis=0), tally=Tally(*np.sum(tallies, axis=0).tolist()))


def _tally(sums: np.ndarray) -> Tally:
    score = as_records(sums, SCORE)
    score = score[score["labels"] > 0]
    rounding = _ROUNDING * score["size"] / score["labels"]
    rmse = np.sqrt(score["squared"] / score["labels"])
    baseline_rmse = np.sqrt(score["baseline_squared"] / score["labels"])
    with_mase = score[score["baseline_absolute"] > 0]
    return Tally(
        series=len(sums),
        scored=len(score),
        worse=(rmse > baseline_rmse + rounding).sum(),
        much_worse=(rmse > MUCH_WORSE * baseline_rmse + rounding).sum(),
        with_mase=len(with_mase),
        mase=(with_mase["absolute"] / with_mase["baseline_absolute"]).sum(),
    )
