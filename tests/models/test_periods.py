import json

import numpy as np
import pytest

from fourier_beam.models.cycles.search import find_periods
from tests.helpers import rides

DAY = 86_400  # In seconds, as all times here are.
WEEK = 7 * DAY


def times(rng, traffic, days=42, size=6000):
    if traffic == "regular":
        return np.arange(size) * 600
    seconds = np.sort(rng.integers(0, days * DAY, 4 * size))
    if traffic == "even":
        return seconds[::4]
    by_day = np.maximum(np.sin(2 * np.pi * seconds / DAY) + 0.5, 0)
    by_week = np.where(seconds % WEEK > 5 * DAY, 0.3, 1)
    rate = by_day * by_week
    return seconds[rng.random(len(seconds)) < rate / 2]


def periods_of(seconds, values):
    return [period.seconds for period in find_periods(seconds * 10**6, values)]


def walk(rng, seconds):
    return np.cumsum(rng.normal(size=len(seconds)) * np.sqrt(np.diff(seconds, prepend=0) / 3600))


def rush_hours(seconds):
    hour = seconds % DAY / 3600
    return np.exp(-(((hour - 8) / 1.2) ** 2)) + np.exp(-(((hour - 17.5) / 1.8) ** 2))


@pytest.mark.parametrize("traffic", ["regular", "even", "cycling"])
class TestAnyTraffic:
    def test_37_minutes_are_found_under_drift(self, traffic):
        rng = np.random.default_rng(1)
        seconds = times(rng, traffic)
        values = (
            0.4 * np.sin(2 * np.pi * seconds / 2220)
            + rng.normal(size=len(seconds))
            + walk(rng, seconds) / 20
        )
        assert periods_of(seconds, values) == [2220]

    def test_a_period_is_reported_once_whatever_its_harmonics(self, traffic):
        rng = np.random.default_rng(2)
        seconds = times(rng, traffic)
        noise = 0.3 * rng.normal(size=len(seconds))
        assert periods_of(seconds, rush_hours(seconds) + noise) == [DAY]
        assert periods_of(seconds, rush_hours(seconds) * (seconds % WEEK < 5 * DAY) + noise) == [
            DAY,
            WEEK,
        ]

    def test_noise_and_drift_have_no_period(self, traffic):
        for seed in range(4):
            rng = np.random.default_rng(seed)
            seconds = times(rng, traffic)
            assert periods_of(seconds, rng.normal(size=len(seconds))) == []
            assert periods_of(seconds, walk(rng, seconds)) == []
            assert (
                periods_of(seconds, (rng.normal(size=len(seconds)) > walk(rng, seconds) / 20) * 1.0)
                == []
            )


def test_a_constant_has_no_period():
    assert periods_of(np.arange(500) * 60, np.ones(500)) == []


def test_the_command_finds_the_day_and_the_week(cli, tmp_path):
    rides().to_csv(path := tmp_path / "rides.csv")
    flags = ("periods", "--input", path, "--time", "ts", "--target", "rentals")
    periods = json.loads(cli(*flags, "--json")[1])
    assert [period["seconds"] for period in periods] == [DAY, WEEK]
    assert periods[0]["strength"] > periods[1]["strength"] > 0.05
    assert all(period["p_value"] < 1e-6 for period in periods)
    assert "--period 1d --period 7d" in cli(*flags)[1]
