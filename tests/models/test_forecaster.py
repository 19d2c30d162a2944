"""The forecaster: its rules of time, its intervals, and what it makes of odd series."""

import numpy as np
import pandas as pd
import pytest

from fourier_beam import Learner, Scorer
from tests.helpers import events, learn
from tests.panels import by_series, forecaster, panel, same

FRAME = panel(days=84)
DAY = pd.Timedelta("1D")
SIZES = (100, 1000, 10**4, 10**5)
START = pd.Timestamp("2024-02-19")


def backtest(frame, **changes):
    rows = by_series(forecaster(**changes).learn(frame))
    return rows.assign(ts=rows.time.dt.tz_localize(None))


def rmse(rows, first, days, name=None):
    rows = rows[rows.ts.between(first, first + days * DAY, inclusive="left")]
    rows = rows[rows.series == name] if name else rows
    return np.sqrt(((rows.label - rows.prediction) ** 2).mean(skipna=False))


@pytest.mark.parametrize("horizon", ["1h", "5h", "1d", "7d"])
def test_a_forecast_uses_the_label_of_a_horizon_before_and_none_later(horizon):
    frame = FRAME.assign(x=np.sin(FRAME.index))
    cut = START + pd.Timedelta("13h")
    changed = frame.assign(y=frame.y.mask(frame.ts >= cut, 2 * frame.y))
    first = backtest(frame, horizon=horizon, numeric="x")
    second = backtest(changed, horizon=horizon, numeric="x")
    names = ["prediction", "q0.1", "q0.9"]
    differs = (first[names].fillna(0) != second[names].fillna(0)).any(axis=1)
    assert first.ts[differs].min() == cut + pd.Timedelta(horizon.replace("d", "D"))


def test_the_last_lead_of_a_forecast_is_the_backtest_s_row():
    learner = forecaster()
    learner.learn(FRAME[FRAME.ts <= START])
    last = learner.forecast().query("lead == 24")
    rows = backtest(FRAME)
    assert last.prediction.tolist() == by_series(rows[rows.ts == START + DAY]).prediction.tolist()


@pytest.mark.parametrize("seed", range(3))
def test_cuts_saves_and_the_order_of_rows_change_no_bit(seed, tmp_path):
    rng = np.random.default_rng(seed)
    learner = forecaster(holidays="NZ")
    parts = []
    frame = FRAME[rng.random(len(FRAME)) < 0.9]
    cuts = np.sort(frame.ts.searchsorted(rng.choice(frame.ts, 5)))
    for first, last in zip([0, *cuts], [*cuts, None], strict=True):
        parts.append(learner.learn(frame[first:last].sample(frac=1, random_state=seed)))
        learner.save(tmp_path)
        learner = Learner.load(tmp_path)
    same(pd.concat(parts), backtest(frame, holidays="NZ"))


@pytest.fixture(scope="module")
def wandering():
    """Three runs on series of four sizes, whose levels wander by 0.5% an hour and 6.5% a week."""
    runs = []
    for seed in range(3):
        learner = forecaster(horizon="7d")
        rows = learner.learn(panel(days=250, sizes=SIZES * 2, seed=seed, drift=0.005))
        runs.append((learner, rows.dropna(subset="prediction")))
    return runs


def size_of(rows):
    return rows.series.str.removeprefix("s").astype(int).map(dict(enumerate(SIZES * 2)))


def test_bands_widen_threefold_from_an_hour_to_a_week(wandering):
    """A single run widens between 2.9 and 3.5 times, so the bound is on the mean of the runs."""
    widenings = []
    for learner, _ in wandering:
        leads = pd.DataFrame(learner.summary()["forecast"]["by_lead"])
        assert leads.coverage.between(0.76, 0.84).all(), leads
        assert leads.band_width.is_monotonic_increasing, leads
        widenings.append(leads.band_width.iloc[-1] / leads.band_width.iloc[0])
    assert 3 < np.mean(widenings) < 3.6, widenings


def test_the_coming_band_widens_only_where_the_wandering_outweighs_the_noise(wandering):
    """Leads 1 and 145 are at the same hour of the day, when a small series counts about 40."""
    coming = pd.concat(learner.forecast() for learner, _ in wandering).reset_index()
    width = (coming["q0.9"] - coming["q0.1"]) / coming.prediction
    by_size = width.groupby([coming.lead, size_of(coming)]).mean()
    widening = by_size[145] / by_size[1]
    assert widening[10**5] > 2.5, widening
    assert widening[100] < 1.2, widening


def test_bands_cover_series_of_any_size(wandering):
    """A series has only 35 independent weeks, so chance moves its coverage by about 0.07.

    The tight bound is therefore on the six series of each size together.
    """
    rows = pd.concat((rows for _, rows in wandering), keys=range(3), names=["run", None])
    assert (rows["q0.1"] >= 0).all()
    assert (rows["q0.1"] <= rows["q0.5"]).all()
    assert (rows["q0.5"] <= rows["q0.9"]).all()
    is_covered = rows.label.between(rows["q0.1"], rows["q0.9"])
    by_size = is_covered.groupby(size_of(rows)).mean()
    assert by_size.between(0.75, 0.85).all(), by_size
    by_run_and_series = is_covered.groupby(["run", rows.series]).mean()
    assert by_run_and_series.between(0.65, 0.9).all(), by_run_and_series


def with_features(frame):
    heat = np.sin(frame.index)
    kind = (frame.index // 7 % 3).astype(str)
    return frame.assign(heat=heat, kind=kind, y=(frame.y * np.exp(0.2 * heat)).round())


FEATURES = {"numeric": "heat", "categorical": "kind", "holidays": "2024-01-15,2024-02-06"}


def pinned_run(case):
    match case:
        case "hourly":
            return panel(days=60, drift=0.005), {"horizon": "3d"}
        case "features":
            return with_features(panel(days=45)), FEATURES
        case "wide":  # Only a sample of the series trains the weights.
            return panel(days=16, sizes=range(5, 305)), {}
        case "daily":  # Each tick has 24 labels, and the last weeks look a year back.
            daily = {"period": "7d,1y", "micro_batch": "1d", "horizon": "14d"}
            return panel(days=420, drift=0.002), daily | {"holidays": "2024-02-06,2025-02-06"}


PINNED_COLUMNS = ["prediction", "q0.1", "q0.9", "surprise"]
# The means of those columns over the backtest, and then the backtest's last row.
PINNED = {
    "hourly": [
        [319.350286, 259.434031, 368.703765, 0.479457104],
        [670.878548, 626.583967, 714.264383, 0.24559391],
    ],
    "features": [
        [304.828132, 237.095834, 368.749586, 0.486699544],
        [663.826186, 604.882585, 715.780071, 0.0941095332],
    ],
    "wide": [
        [146.054544, 68.6179057, 202.519976, 0.467360419],
        [59.5432312, 22.2756544, 67.5210783, 0.778442169],
    ],
    "daily": [
        [308.396163, 53.7909431, 594.225556, 0.501375297],
        [673.75666, 0.0, 1477.68913, 0.760110867],
    ],
}


@pytest.mark.parametrize("case", PINNED)
def test_the_forecasts_are_as_pinned(case):
    """A change to both forms of the forecaster passes every other test, but not this one."""
    frame, settings = pinned_run(case)
    rows = backtest(frame, **settings).sort_values(["series", "time", "label"])[PINNED_COLUMNS]
    figures = [rows.mean().tolist(), rows.iloc[-1].tolist()]
    np.testing.assert_allclose(figures, PINNED[case], rtol=1e-6, err_msg=f"They are {figures}")


def test_a_scorer_has_every_array_that_a_forecast_reads(tmp_path):
    frame = with_features(panel(days=37))
    learner = forecaster(**FEATURES)
    learner.learn(frame[:-96])
    learner.save(tmp_path)
    expected = learner.predict(frame[-96:])
    assert expected.prediction.notna().all()
    pd.testing.assert_frame_equal(Scorer.load(tmp_path).predict(frame[-96:]), expected)


def test_a_new_series_borrows_the_shape_of_the_others():
    new = backtest(FRAME[(FRAME.shop != "s2") | (FRAME.ts >= START)])
    old = backtest(FRAME)
    assert rmse(new, START + 2 * DAY, 5, "s2") < 2 * rmse(old, START + 2 * DAY, 5, "s2")
    assert rmse(new, START + 7 * DAY, 7, "s2") < 1.3 * rmse(old, START + 7 * DAY, 7, "s2")


@pytest.mark.parametrize("value", [0, 77, 4294967295])
def test_a_dead_sensor_is_flagged_and_does_not_spoil_the_week_after(value):
    dead = (FRAME.shop == "s3") & FRAME.ts.between(START, START + 14 * DAY, inclusive="left")
    rows = backtest(FRAME.assign(y=FRAME.y.mask(dead, value)))
    clean = backtest(FRAME)
    noons = rows[(rows.series == "s3") & (rows.ts.dt.hour == 12)].set_index("ts").surprise
    assert noons[START : START + 14 * DAY].max() < 0.01
    assert (clean.surprise[-2000:] < 0.05).mean() == pytest.approx(0.05, abs=0.025)
    assert rmse(rows, START + 14 * DAY, 7) < 1.2 * rmse(clean, START + 14 * DAY, 7)


@pytest.mark.parametrize("factor", [0.001, 3, 1000])
def test_a_lasting_change_of_level_is_followed(factor):
    frame = panel(days=140, sizes=(10**6,))
    rows = backtest(frame.assign(y=frame.y.mask(frame.ts >= START, (frame.y * factor).round())))
    assert rmse(rows, START + 70 * DAY, 14) < 0.1 * factor * 10**6


def test_closed_days_and_missing_hours_are_fine():
    rng = np.random.default_rng(0)
    frame = FRAME[(FRAME.ts.dt.day_of_week < 6) & (rng.random(len(FRAME)) < 0.8)]
    assert rmse(backtest(frame), START, 35) < 1.2 * rmse(backtest(FRAME), START, 35)


def test_labels_may_be_negative():
    frame = FRAME.assign(y=FRAME.y - 500.0)
    assert rmse(backtest(frame, task="regression"), START, 35) < 1.3 * rmse(
        backtest(FRAME), START, 35
    )


def test_a_holiday_is_forecast_as_one_and_the_year_does_no_harm():
    frame = panel(days=400)
    days = pd.to_datetime(["2024-02-06", "2024-04-25", "2024-06-03", "2024-10-28", "2024-12-25"])
    frame["y"] = frame.y.mask(frame.ts.dt.normalize().isin(days), frame.y // 4)
    listed = ",".join(days.strftime("%F"))
    plain = backtest(frame)
    known = backtest(frame, holidays=listed)
    assert rmse(known, days[-1], 1) < 0.2 * rmse(plain, days[-1], 1)
    yearly = backtest(frame, holidays=listed, period="1d,7d,1mo,1y")
    assert rmse(yearly, START, 350) < 1.01 * rmse(known, START, 350)


def test_a_model_of_events_knows_holidays_and_the_calendar_too():
    frame = events(40_000, days=300)
    days = pd.date_range("2024-03-13", periods=12, freq="23D")
    rests = frame.ts.dt.normalize().isin(days)
    frame["amount"] -= 30 * rests

    def errors(**more):
        rows = learn(frame, task="regression", target="amount", label_delay="1d", **more)
        return (rows.sort_values("id").prediction.to_numpy() - frame.amount)[20_000:] ** 2

    plain = errors()
    listed = ",".join(days.strftime("%F"))
    assert errors(holidays=listed)[rests].mean() < 0.25 * plain[rests].mean()
    assert errors(period="1d,7d,1mo,1y").mean() < 1.02 * plain.mean()


def test_a_series_may_begin_on_holidays():
    rows = backtest(FRAME, holidays="2024-01-01,2024-01-02")
    assert rmse(rows, pd.Timestamp("2024-01-03"), 2) < 2 * rmse(rows, START, 2)
