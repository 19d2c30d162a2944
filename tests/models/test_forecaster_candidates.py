"""Each series is never much worse than the obvious, and its bands hold from its first label."""

import numpy as np
import pandas as pd
import pytest

from tests.panels import (
    DAILY,
    DAYS,
    MONTHLY,
    WEEKLY,
    coverage_of,
    error_of,
    forecaster,
    long,
    panel,
    trained,
    week_shape,
)

YEAR = DAYS[:400]


@pytest.mark.parametrize("kind", ["walk", "line", "exact season", "growing season"])
def test_a_series_unlike_the_rest_follows_the_simple_forecast_that_suits_it(kind):
    rng = np.random.default_rng(0)
    days = np.arange(len(YEAR))
    pattern = rng.uniform(100, 900, 7)[days % 7]
    noise = rng.normal(size=len(days))
    odd = {
        "walk": 1000 + 20 * noise.cumsum(),
        "line": 100 + 10 * days + noise,
        "exact season": pattern + 0.1 * noise,
        "growing season": pattern + 5 * days + noise,
    }[kind]
    others = rng.poisson(50 * week_shape(YEAR), (len(YEAR), 40))
    rows = forecaster(**DAILY).learn(long(YEAR, np.column_stack([odd, others])))
    a_week_ago = pd.Series(odd).diff(7)
    obvious = min(np.sqrt((a_week_ago**2).mean()), a_week_ago.diff(7).std())
    assert error_of(rows[rows.series == "0"][200:]) < 1.15 * obvious


def test_the_summary_names_each_series_baseline_and_counts_those_that_it_wins():
    rng = np.random.default_rng(0)
    days = np.arange(len(YEAR))
    exact = 100 * week_shape(YEAR)[:, 0] + 5 * days
    seasonal = rng.poisson(500 * week_shape(YEAR), (len(YEAR), 6))
    steady = rng.poisson(5, len(days))
    learner = forecaster(**DAILY)
    rows = learner.learn(long(YEAR, np.column_stack([exact, steady, seasonal])))
    scores = learner.summary()["forecast"]
    by_name = {row["series"]: row for row in scores["worst_series"]}
    assert by_name["0"]["baseline"] == "last season plus growth"
    assert by_name["1"]["baseline"] == "long mean"

    worse = [name for name, row in by_name.items() if row["rmse"] > row["baseline_rmse"]]
    assert "0" in worse
    assert len(worse) == scores["series_worse_than_baseline"] <= 2
    assert scores["series_scored"] == 8
    assert scores["baseline_rmse"] < scores["last_season_rmse"]
    assert scores["mase"] == pytest.approx(np.mean([row["mase"] for row in by_name.values()]))
    assert scores["rmse"] == pytest.approx(error_of(rows[13 * 8 :]))


@pytest.mark.parametrize("repeats", [2, 4, 7])
def test_a_growing_series_that_repeats_each_value_is_not_taken_for_stuck(repeats):
    weeks = pd.date_range("2001-01-01", periods=840, freq="7D")
    steps = np.random.default_rng(0).normal(0.004 * repeats, 0.01, len(weeks) // repeats)
    values = np.repeat(1000 * np.exp(steps.cumsum()), repeats)
    learner = trained(long(weeks, values), WEEKLY)
    np.testing.assert_allclose(learner.forecast().prediction, values[-1], rtol=0.1)
    # The cause: a repeat was left out of the history, so half of the phases went stale.
    seen = learner._answering().shards[0].state["forecast/slots"][1, :, 8]
    assert np.count_nonzero(seen == 0) == 0


@pytest.mark.parametrize(("share", "size", "most"), [(0.1, 4, 3), (0.03, 30, 4)])
def test_steady_sparse_items_are_forecast_near_their_mean_with_a_median_of_zero(share, size, most):
    rng = np.random.default_rng(2)
    shape = (len(YEAR), 100)
    sales = rng.poisson(size, shape) * (rng.random(shape) < share)
    frame = long(YEAR, sales)
    coming = trained(frame).forecast(like=frame)
    ratios = coming.groupby("shop").prediction.mean() / sales.mean(axis=0)
    assert ratios.mean() == pytest.approx(1, abs=0.2)
    assert ratios.max() < most
    assert (coming["q0.5"] == 0).mean() > 0.98


@pytest.mark.parametrize("size", [20, 50, 2000])
def test_a_new_series_band_covers_from_its_first_label(size):
    rng = np.random.default_rng(0)
    levels = np.append(np.geomspace(10, 4000, 30), np.full(300, size))
    frame = long(YEAR, rng.poisson(levels * week_shape(YEAR)))
    starts = YEAR[np.append(np.zeros(30, int), rng.integers(300, 370, 300))]
    rows = forecaster(**DAILY).learn(frame[frame.ts >= starts[frame.shop]]).dropna()
    new = rows[rows.series.astype(int) >= 30]
    labels_known = new.groupby("series").cumcount() + 1
    for first, last in [(1, 1), (2, 3), (4, 8), (9, 20)]:
        assert 0.7 < coverage_of(new[labels_known.between(first, last)]) < 0.9, first


def test_a_series_whose_first_label_is_zero_has_a_band_too():
    frame = long(YEAR, np.random.default_rng(0).poisson(3, (len(YEAR), 20)))
    first = pd.DataFrame({"ts": YEAR[-1:], "shop": 99, "y": 0})
    assert trained(pd.concat([frame, first])).forecast().query("series == '99'")["q0.9"].min() > 1


def test_a_dip_is_a_surprise_however_long_the_horizon():
    frame = panel(days=140, sizes=(10**5,), drift=0.01)
    dips = frame.index[frame.ts.dt.hour == 14][60::16]
    frame.loc[dips, "y"] = frame.y[dips] * 75 // 100
    rows = forecaster(horizon="14d").learn(frame)
    assert (rows.label[dips] > rows["q0.1"][dips]).any()  # From the horizon, not all of them show.
    surprise = rows.surprise
    assert surprise[dips].max() < 0.01
    assert (surprise[1500:].drop(dips, errors="ignore") < 0.05).mean() < 0.08


@pytest.mark.parametrize("horizon", ["5d", "14d"])
def test_the_band_of_a_total_covers_noise_and_drift_alike(horizon):
    rng = np.random.default_rng(0)
    shape = (len(YEAR), 300)
    drift = np.exp(rng.normal(0, 0.03, shape).cumsum(axis=0) * (np.arange(300) % 2))
    frame = long(YEAR, rng.poisson(300 * week_shape(YEAR) * drift))
    learner = forecaster(**DAILY | {"horizon": "14d"})
    totals = []
    learned_until = YEAR[0]
    for start in YEAR[170:381:15]:
        learner.learn(frame[frame.ts.between(learned_until, start, inclusive="left")])
        learned_until = start
        coming = frame[frame.ts.between(start, start + pd.Timedelta(horizon.upper()), "left")]
        total = learner.forecast(horizon, total=True, like=frame).set_index("shop")
        totals.append(total.assign(label=coming.groupby("shop").y.sum()))
    for _, rows in pd.concat(totals).groupby(lambda shop: shop % 2):
        assert 0.75 < coverage_of(rows) < 0.85
    by_lead = learner.forecast(horizon, like=frame).groupby("shop").prediction.sum()
    np.testing.assert_allclose(total.prediction.sort_index(), by_lead)


@pytest.mark.parametrize("value", [0.0, 7.0, -3e25, 1e-25])
def test_a_constant_series_is_forecast_as_itself(value):
    coming = trained(long(YEAR[:100], np.full(100, value))).forecast()
    np.testing.assert_allclose(coming.prediction, value, rtol=1e-6)
    np.testing.assert_allclose(coming[["q0.1", "q0.9"]], value, rtol=0.01, atol=1e-28)


@pytest.mark.parametrize("months_known", [23, 35])
@pytest.mark.parametrize("first_year", ["2018", "2019"])
def test_a_december_peak_is_forecast_from_the_second_year_on(first_year, months_known):
    months = pd.date_range(first_year, periods=months_known, freq="MS")
    means = np.where(months.month == 12, 3000, 1000)[:, None]
    sales = np.random.default_rng(0).poisson(means, (months_known, 10))
    december = trained(long(months, sales), MONTHLY).forecast("1mo")
    np.testing.assert_allclose(december.prediction, 3000, rtol=0.07)
