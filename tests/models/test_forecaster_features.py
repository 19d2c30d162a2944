"""Features that are known in advance help a forecaster, or do it no harm."""

import numpy as np
import pandas as pd
import pytest

from tests.panels import (
    DAILY,
    DAYS,
    MONTHLY,
    WEEKLY,
    error_of,
    forecaster,
    long,
    panel,
    trained,
    week_shape,
)


def lifts(learner, column, usual, changed):
    """By shop, the coming total with a feature changed, over that with it as usual."""
    no_features = pd.DataFrame({"ts": pd.date_range("2020", "2027"), column: None})
    with pytest.warns(UserWarning, match=column):
        times = pd.DatetimeIndex(learner.forecast(future=no_features).time.unique())

    def total(values):
        future = long(times, np.zeros((len(times), len(values))), **{column: values})
        return learner.forecast(future=future, like=future).groupby("shop").prediction.sum()

    return total(changed) / total(usual)


@pytest.mark.parametrize("role", ["numeric", "categorical"])
def test_each_series_learns_its_own_lift(role):
    rng = np.random.default_rng(0)
    true_lifts = np.repeat([3, 1, 0.5], 6)
    promo = (rng.random((len(DAYS), 18)) < 0.1) * 1
    frame = long(DAYS, rng.poisson(50 * week_shape() * true_lifts**promo), promo=promo)
    learned = lifts(trained(frame, **{role: "promo"}), "promo", [0] * 18, [1] * 18)
    np.testing.assert_allclose(learned, true_lifts, rtol=0.15)


def test_a_series_that_never_had_a_promotion_takes_the_shared_lift():
    rng = np.random.default_rng(0)
    promo = (rng.random((len(DAYS), 10)) < 0.1) * (np.arange(10) > 0)
    frame = long(DAYS, rng.poisson(50 * week_shape() * 2.0**promo), promo=promo)
    learned = lifts(trained(frame, numeric="promo"), "promo", [0] * 10, [1] * 10)
    assert learned[0] == pytest.approx(2, rel=0.1)


@pytest.mark.filterwarnings("ignore:future has price")
@pytest.mark.parametrize(("settings", "stride"), [(DAILY, 1), (WEEKLY, 7)])
def test_a_price_counts_relative_to_its_series_usual_one(settings, stride):
    """The dearest shop has never cut its price, so only the others can tell what that would do."""
    rng = np.random.default_rng(0)
    prices = np.geomspace(1, 100, 20)
    shares = np.repeat(rng.choice([1, 1, 1, 0.9, 0.8], (104, 20)), 7, axis=0)[::stride]
    shares[:, -1] = 1
    sales = rng.poisson(stride * 50 * week_shape()[::stride] / shares**2)
    learner = trained(long(DAYS[::stride], sales, price=prices * shares), settings, numeric="price")
    np.testing.assert_allclose(lifts(learner, "price", prices, 0.8 * prices), 1.56, rtol=0.1)


def error_ratio_after_spikes(seed):
    """With a feature that matters only in 15 hours of spikes, over without it."""
    rng = np.random.default_rng(seed)
    frame = panel(days=70, sizes=(2000,), seed=seed, drift=0.005)
    load = pd.Series(rng.normal(size=len(frame))).rolling(48, min_periods=1).mean()
    spikes = load[300:900].nlargest(15).index
    frame.loc[spikes, "y"] *= rng.integers(3, 12, 15)
    frame["load"] = 60 + 50 * load
    with_load, without = (forecaster(numeric=names).learn(frame) for names in ("load", ""))
    return error_of(with_load[-672:]) / error_of(without[-672:])


def test_spikes_do_not_make_a_weak_feature_harmful():
    """A single run lies between 0.8 and 1.1, so the tight bound is on the mean."""
    ratios = [error_ratio_after_spikes(seed) for seed in range(6)]
    assert np.mean(ratios) < 1.02
    assert max(ratios) < 1.15


def test_daily_data_gets_the_turn_of_the_month_with_no_flag():
    turn = np.where((DAYS.day <= 2) | DAYS.is_month_end, 1.15, 1)[:, None]
    sales = np.random.default_rng(0).poisson(500 * week_shape() * turn, (len(DAYS), 10))
    rows = forecaster(**DAILY).learn(long(DAYS, sales))[-3000:]
    first_days = rows[rows.time.dt.day == 1]
    assert first_days.prediction.sum() / first_days.label.sum() == pytest.approx(1, abs=0.035)


def test_a_holiday_counts_for_the_week_that_holds_it():
    rng = np.random.default_rng(0)
    mondays = pd.date_range("2018-01-01", periods=220, freq="7D")
    has_holiday = rng.random(220) < 0.15
    has_holiday[-8:] = np.arange(8) == 3
    thursdays = mondays[has_holiday] + pd.Timedelta("3D")
    sales = rng.poisson(1000 * np.where(has_holiday, 0.7, 1))
    coming = trained(long(mondays, sales)[:-8], WEEKLY, holidays=list(thursdays)).forecast()
    np.testing.assert_allclose(coming.prediction, np.where(has_holiday[-8:], 700, 1000), rtol=0.06)


def test_easter_moves_between_march_and_april_and_december_keeps_its_peak():
    months = pd.date_range("2004-01-01", "2024-12-01", freq="MS")
    easters = [pd.Timestamp(year, 1, 1) + pd.offsets.Easter() for year in range(2004, 2026)]
    christmases = [pd.Timestamp(year, 12, 25) for year in range(2004, 2026)]
    has_easter = months.isin([day.replace(day=1) for day in easters])
    means = 1000 * np.where(has_easter, 1.3, 1) * np.where(months.month == 12, 2, 1)
    sales = np.random.default_rng(0).poisson(means[:, None], (len(months), 5))
    learner = trained(long(months, sales)[:-60], MONTHLY, holidays=easters + christmases)
    assert has_easter[-10]  # In March, for the first time in eight years.
    np.testing.assert_allclose(learner.forecast().prediction[:12], means[-12:], rtol=0.08)
