"""A series' own calendar: months and weeks, closed days, its end, and an unfinished period."""

import itertools

import numpy as np
import pandas as pd
import pytest

from fourier_beam import Learner, Spec, UsageError
from fourier_beam.models.cycles.clock import to_wall
from tests.panels import (
    DAILY,
    DAYS,
    FORECASTING,
    MONTHLY,
    WEEKLY,
    forecaster,
    long,
    same,
    trained,
)

RNG = np.random.default_rng(0)
STEADY = long(DAYS[:300], RNG.normal(50, 2, (300, 3)))


def days_of(coming):
    return coming.time.dt.tz_localize(None).tolist()


@pytest.mark.parametrize(
    ("frequency", "changes"),
    [
        ("MS", {}),
        ("ME", {"timezone": "America/New_York"}),
        ("QS", {"micro_batch": "3mo"}),
        ("QE", {"micro_batch": "3mo", "horizon": "12mo"}),
        ("QS-FEB", {"micro_batch": "3mo", "origin": "2000-02-01", "timezone": "Asia/Tokyo"}),
        ("W-FRI", {"micro_batch": "1w", "timezone": "Europe/Berlin"}),
        ("W-SUN", {"micro_batch": "7d", "horizon": "52w"}),
    ],
)
def test_a_year_is_forecast_and_dated_as_the_rows_are(frequency, changes):
    times = pd.date_range("2014-01-01", "2023-12-30", freq=frequency)
    a_year = round(len(times) / 10)
    frame = long(times, 100 + 30 * np.sin(2 * np.pi * np.arange(len(times)) / a_year))
    coming = trained(frame[:-a_year], MONTHLY, **changes).forecast()
    assert days_of(coming) == list(times[-a_year:])
    np.testing.assert_allclose(coming.prediction, frame.y[-a_year:], rtol=0.02)


@pytest.mark.parametrize(
    ("rows", "following"),
    [
        (pd.date_range("2020-01", "2023-03", freq="MS") + pd.Timedelta("14D"), "2023-04-15"),
        (pd.date_range("2020-01", "2023-02", freq="MS") + pd.Timedelta("27D"), "2023-03-28"),
        (pd.date_range("2020-01", "2023-05", freq="BME"), "2023-05-31"),
        (pd.date_range("2020-01", "2023-01-31", freq="ME"), "2023-02-28"),
        (pd.date_range("2020-01", "2023-01-31", freq="D"), "2023-02-01"),
    ],
)
def test_other_days_of_the_month_are_kept(rows, following):
    coming = trained(long(rows, np.ones(len(rows))), MONTHLY).forecast()
    assert days_of(coming)[0] == pd.Timestamp(following)


def test_each_series_keeps_its_own_weekday_despite_one_odd_row():
    mondays = pd.date_range("2022-01-03", periods=30, freq="7D")
    frame = long(mondays, np.ones((30, 2)))
    frame["ts"] += pd.to_timedelta(4 * frame.shop - (frame.index == 59), "D")
    coming = trained(frame, WEEKLY).forecast()
    assert coming.groupby("series").time.agg(lambda t: set(t.dt.day_name())).tolist() == [
        {"Monday"},
        {"Friday"},
    ]


@pytest.mark.parametrize(
    ("micro_batch", "horizon", "leads"),
    [("1d", "1mo", 31), ("1d", "1y", 365), ("1w", "3mo", 13), ("1w", "1y", 52), ("3mo", "2y", 8)],
)
def test_a_horizon_of_months_goes_with_any_micro_batch(micro_batch, horizon, leads):
    settings = FORECASTING | MONTHLY | {"micro_batch": micro_batch, "horizon": horizon}
    assert Spec(**settings).horizon_ticks == leads


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"horizon": "30d"}, "as in --horizon 12mo"),
        ({"micro_batch": "3mo", "horizon": "4mo"}, "whole number"),
        ({"micro_batch": "5mo"}, "divide the year"),
        ({"period": "7d,1y"}, "goes with --period 1y"),
        ({"origin": "2020-01-15"}, "first of a month"),
        ({"horizon": None, "series": None}, "is for forecasts"),
        ({"micro_batch": "1w", "horizon": None, "series": None}, "or --period 52w"),
        ({"micro_batch": "1.5mo"}, "whole months"),
        ({"label_delay": "1mo"}, "not a duration"),
    ],
)
def test_settings_that_months_do_not_go_with_are_named(changes, words):
    with pytest.raises(UsageError, match=words):
        Spec(**FORECASTING | MONTHLY | changes)


@pytest.mark.parametrize("seed", range(4))
def test_months_tile_time_in_any_zone(seed):
    rng = np.random.default_rng(seed)
    zone = ["UTC", "America/Asuncion", "Pacific/Apia", "Europe/London"][seed]
    micro_batch = rng.choice(["1mo", "3mo"])
    clock = Spec(**FORECASTING | MONTHLY | {"timezone": zone, "micro_batch": micro_batch}).clock
    starts = clock.tick_starts(int(rng.integers(-(10**15), 10**15)), 400)
    assert (np.diff(clock.number(starts)) == 1).all()
    assert (pd.to_datetime(to_wall(zone, starts), unit="us").day == 1).all()
    for start, end in itertools.pairwise(starts.tolist()):
        assert clock.bounds(int(rng.integers(start, end))) == clock.bounds(end - 1) == (start, end)
        assert clock.start_of_number(clock.number(np.array([start]))[0]) == start


def test_a_weekend_that_never_had_a_row_gets_no_forecast_once_four_have_passed():
    frame = STEADY[(STEADY.ts.dt.day_of_week < 5) | (STEADY.shop == 0)]
    learner = trained(frame)
    coming = learner.forecast()
    is_closed = (coming.time.dt.day_of_week > 4) & (coming.series != "0")
    assert coming.prediction.isna().tolist() == is_closed.tolist()
    np.testing.assert_allclose(learner.forecast(total=True).prediction, [350, 250, 250], rtol=0.03)
    assert trained(frame[frame.ts < DAYS[25]]).forecast().prediction.notna().all()


def test_a_series_ends_after_ten_seasons_unless_it_is_used_to_long_silences():
    day = (STEADY.ts - DAYS[0]).dt.days
    is_silent = (STEADY.shop > 0) & (day >= 200) | (STEADY.shop == 2) & day.between(100, 160)
    frame = STEADY[~is_silent]
    assert set(trained(frame[day[~is_silent] < 269]).forecast().series) == {"0", "1", "2"}
    assert set(trained(frame[day[~is_silent] < 270]).forecast().series) == {"0", "2"}
    assert set(trained(frame, key="shop").forecast().series) == {"0", "2"}


def test_an_outage_of_the_whole_feed_ends_no_series():
    after = long(DAYS[600:606], np.full((6, 3), 50.0))[1:]  # One series is back a day later.
    rows = forecaster(**DAILY).learn(pd.concat([STEADY, after]))
    assert len(rows) == len(STEADY) + len(after)
    assert rows.prediction[len(STEADY) :].between(45, 55).all()


def replaced_daily(days):
    """Each day a shop opens, and it lasts ten days. Every ninth comes back 100 days later."""
    rows = [(day + age, day) for day in range(days) for age in range(10)]
    rows += [(day + 110 + age, day) for day in range(0, days, 9) for age in range(10)]
    day, shop = np.array(sorted(row for row in rows if row[0] < days)).T
    return pd.DataFrame({"ts": DAYS[day], "shop": shop, "y": 20.0 + (day * shop) % 7})


@pytest.mark.parametrize("more", [{}, {"aggregate": "sum"}, {"label_delay": "3d"}])
def test_ended_series_are_freed_and_that_changes_no_bit(more, tmp_path):
    frame = replaced_daily(720)
    whole = forecaster(**DAILY | more)
    expected = whole.learn(frame)
    learner = forecaster(**DAILY | more)
    parts = []
    sizes = []
    for _, month in frame.groupby(frame.ts.dt.to_period("M")):
        parts.append(learner.learn(month))
        sizes.append(learner._driver.shards[0].state.sizes["series"])
    same(pd.concat(parts), expected)
    assert max(sizes[-5:]) <= max(sizes[-7:-5]) + 2 < 200
    learner.save(tmp_path)
    pd.testing.assert_frame_equal(Learner.load(tmp_path).forecast(), whole.forecast())
    scores, whole_scores = (one.summary()["forecast"] for one in (learner, whole))
    assert scores["rmse"] == pytest.approx(whole_scores["rmse"])


def test_an_item_that_sells_every_90_days_is_kept_once_it_has_shown_that():
    sales = pd.DataFrame({"ts": DAYS[:360:90], "shop": 9, "y": 5.0})
    daily = long(DAYS[:355], np.ones(355))
    assert set(trained(pd.concat([daily, sales]), aggregate="sum").forecast().series) == {"0", "9"}


def sales_between(first_hour, last_hour):
    times = pd.date_range("2024-01-01", "2024-03-04", freq="10min", inclusive="left")
    return pd.DataFrame({"ts": times[(times.hour >= first_hour) & (times.hour < last_hour)]})


COUNTED = DAILY | {"aggregate": "count", "target": "", "series": None}


def test_an_unfinished_day_is_not_learned_as_a_whole_one():
    sales = sales_between(9, 18)
    is_before_noon = sales.ts < "2024-03-03 12:00"
    learner = trained(sales[is_before_noon], COUNTED)
    with pytest.warns(UserWarning, match="stop at 2024-03-03 11:50, well before the end"):
        coming = learner.forecast()
    assert days_of(coming)[0] == pd.Timestamp("2024-03-03")
    np.testing.assert_allclose(coming.prediction, 54, rtol=1e-3)

    learner.learn(sales[~is_before_noon])
    coming = learner.forecast()  # The evening after closing time is no gap.
    assert days_of(coming)[0] == pd.Timestamp("2024-03-04")
    np.testing.assert_allclose(coming.prediction, 54, rtol=1e-3)


@pytest.mark.filterwarnings("ignore:the events stop")
@pytest.mark.parametrize(
    ("settings", "last_day", "first_forecast"),
    [
        (WEEKLY, "2023-10-29", "2023-10-30"),
        (WEEKLY, "2023-10-28", "2023-10-23"),
        (MONTHLY, "2023-10-31", "2023-11-01"),
        (MONTHLY, "2023-10-30", "2023-10-01"),
    ],
)
def test_days_fill_a_week_or_a_month_only_with_its_last(settings, last_day, first_forecast):
    days = pd.date_range("2021-02-01", last_day)
    coming = trained(long(days, np.ones((len(days), 2))), settings, aggregate="sum").forecast()
    assert days_of(coming)[0] == pd.Timestamp(first_forecast)
