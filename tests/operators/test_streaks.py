"""A label or a category that is stuck at one value is caught, even on a thin and bursty log."""

import functools

import numpy as np
import pandas as pd
import pytest

from benchmarks.bursty import ratings
from fourier_beam import Learner, Spec

FAULT = pd.Timestamp("2024-01-29")


@functools.cache
def rated():
    return ratings(weeks=5, seed=15).frame


def stuck(column, value):
    """The ratings, with one value in a column from FAULT on."""
    return rated().assign(**{column: rated()[column].mask(rated().t >= FAULT, value)})


def learned(frame, **changes):
    """The summary."""
    settings = {"micro_batch": "5m", "task": "binary", "categorical": ("user", "film")} | changes
    learner = Learner(Spec(time="t", target="y", period="1d", **settings))
    learner.learn(frame)
    return learner.summary()


def of_kind(summary, kind):
    return [alarm for alarm in summary["alarms"] if alarm["kind"] == kind]


def test_a_known_category_in_every_row_is_caught_once():
    summary = learned(stuck("film", rated().film[0]), guard="hold")
    (alarm,) = of_kind(summary, "stuck")
    assert (alarm["column"], alarm["held"]) == ("film", False)
    assert 30 < alarm["observed"] < 100
    assert summary["withheld"] == 0


def long_zeros(*lengths):
    """A label each ten minutes, and every twentieth is 1, but for zeros of those lengths."""
    usual = np.tile([0] * 19 + [1], 60)
    labels = np.concatenate([part for rows in lengths for part in (usual, np.zeros(rows), [1])])
    times = pd.date_range("2024-01-01", periods=len(labels), freq="10min")
    return pd.DataFrame({"t": times, "y": labels})


def test_a_streak_must_be_twice_the_longest_and_a_fault_only_doubles_that():
    summary = learned(long_zeros(30, 60, 130, 250), categorical=())
    # The longest goes from 19 to 30 and 60. The fault of 130 counts as the 120 that were allowed.
    figures = [(alarm["observed"], alarm["expected"]) for alarm in of_kind(summary, "label_stuck")]
    assert figures == [(121, 60), (241, 120)]


@pytest.mark.parametrize(("zeros", "withheld"), [(45, 7), (90, 36)])
def test_stuck_labels_are_withheld_until_they_change_or_outlast_the_patience(zeros, withheld):
    summary = learned(long_zeros(zeros), categorical=(), guard="hold")
    assert [alarm["kind"] for alarm in summary["alarms"] if alarm["held"]] == ["label_stuck"]
    assert summary["withheld"] == withheld
