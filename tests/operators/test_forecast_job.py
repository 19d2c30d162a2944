"""A planner's daily job: resuming, corrections, the future's features, and a notebook's types."""

import warnings

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from fourier_beam import Learner, Scorer, Spec, UsageError
from fourier_beam.operators.events.parser import Parser
from fourier_beam.operators.learning import buffer
from fourier_beam.operators.learning.chunks import Advance, Arrivals
from fourier_beam.operators.learning.driver import ShardDriver
from fourier_beam.operators.learning.shard import Shard
from tests.panels import (
    DAILY,
    DAYS,
    FORECASTING,
    MONTHLY,
    by_series,
    forecaster,
    long,
    panel,
    same,
    trained,
    week_shape,
)

RNG = np.random.default_rng(0)
YEAR = DAYS[:364]
NEXT_WEEK = DAYS[364:371]
PROMO = (RNG.random((364, 12)) < 0.2) * 1
SALES = long(YEAR, RNG.normal(100 * week_shape(YEAR) * (1 + PROMO / 2), 4), promo=PROMO)
PLAIN = SALES.assign(y=SALES.y / (1 + SALES.promo / 2)).drop(columns="promo")
FUTURE = long(NEXT_WEEK, np.zeros((7, 12)), promo=0).drop(columns="y")


def resumed(learner, folder, **settings):
    learner.save(folder)
    return Learner.load(folder, **settings)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("more", [{}, {"label_delay": "2d"}, {"key": "promo", "numeric": ""}])
def test_a_cut_at_any_row_changes_no_bit(seed, more, tmp_path):
    rng = np.random.default_rng(seed)
    twice = SALES.sample(200, random_state=seed).assign(y=90.0)
    frame = pd.concat([SALES, twice]).sample(frac=1, random_state=seed).sort_values("ts")
    settings = DAILY | {"numeric": "promo"} | more
    learner = forecaster(**settings)
    parts = []
    cuts = np.sort(rng.integers(0, len(frame), 4))
    for first, last in zip([0, *cuts], [*cuts, None], strict=True):
        with warnings.catch_warnings(action="ignore"):  # A cut may part the two rows of a day.
            parts.append(learner.learn(frame[first:last]))
        learner = resumed(learner, tmp_path)
    order = ["time", "series", "label"]
    expected = forecaster(**settings).learn(frame)
    same(pd.concat(parts).sort_values(order), expected.sort_values(order))


def test_every_way_of_asking_knows_the_last_day(tmp_path):
    learner = trained(PLAIN.assign(y=PLAIN.y.mask(PLAIN.ts == YEAR[-1], 130)))
    learner.save(tmp_path)
    expected = learner.forecast(like=PLAIN)
    rows = expected[["ts", "shop"]]
    for asked in (learner, Scorer.load(tmp_path), Learner.load(tmp_path, weights_only=True)):
        assert asked.predict(rows).prediction.tolist() == expected.prediction.tolist()
    assert learner.summary()["learned"] == len(PLAIN)


@pytest.mark.parametrize("days", [[-1], [-3, -2, -1], [-30, -9]])
@pytest.mark.parametrize("shops", [1, 12])
def test_restated_rows_give_the_forecast_of_the_right_ones(days, shops, tmp_path):
    right = SALES[SALES.shop < shops]
    is_wrong = right.ts.isin(YEAR[days])
    wrong = right.assign(y=right.y.mask(is_wrong, 2 * right.y))
    future = FUTURE[FUTURE.shop < shops]
    expected, before = (
        trained(frame, numeric="promo").forecast(future=future) for frame in (right, wrong)
    )
    learner = resumed(trained(wrong, numeric="promo"), tmp_path, restate=True)
    assert learner.learn(right[right.ts >= YEAR[-31]]).empty
    after = learner.forecast(future=future)
    np.testing.assert_allclose(after.prediction, expected.prediction, rtol=0.03)
    left, at_first = (np.abs(one.prediction - expected.prediction).sum() for one in (after, before))
    assert left < 0.5 * at_first
    summary = learner.summary()
    assert (summary["restated"], summary["skipped"]) == (is_wrong.sum(), 31 * shops)
    assert not resumed(learner, tmp_path).spec.restate


def test_restating_puts_the_history_and_the_pool_right_and_can_be_undone(tmp_path):
    frame = panel(days=30, sizes=(200, 500, 900))
    right = trained(frame, {})._answering().shards[0].state
    learner = resumed(trained(frame, {}), tmp_path, restate=True)
    rows = frame[-3 * 60 : -3 * 10]
    learner.learn(rows.assign(y=rows.y // 2))
    state = learner._answering().shards[0].state
    assert not np.allclose(state["forecast/pool"], right["forecast/pool"], atol=0.01)
    learner.learn(rows)
    state = learner._answering().shards[0].state
    for name in ("forecast/slots", "forecast/origins", "forecast/pool"):
        np.testing.assert_allclose(state[name], right[name], rtol=1e-3, atol=1e-3)


def test_corrections_and_new_days_come_in_one_input(tmp_path):
    first = PLAIN[PLAIN.ts < YEAR[-2]]
    first = first.assign(y=first.y.mask(first.ts == YEAR[-4], 0))
    first = first[(first.ts != YEAR[-6]) | (first.shop != 3)]  # A row that never came.
    learner = resumed(trained(first), tmp_path, restate=True)
    rows = learner.learn(PLAIN[PLAIN.ts >= YEAR[-7]])
    assert set(rows.time.dt.tz_localize(None)) == set(YEAR[-2:])
    assert learner.summary()["restated"] == 13
    expected = trained(PLAIN).forecast().prediction
    np.testing.assert_allclose(learner.forecast().prediction, expected, rtol=0.02)


@pytest.mark.parametrize("day", [-1, -2, -5])
def test_without_the_flag_a_correction_is_warned_of(day, tmp_path):
    learner = resumed(trained(PLAIN), tmp_path)
    with pytest.warns(UserWarning, match="--restate") as warned:
        learner.learn(PLAIN[PLAIN.ts == YEAR[day]].assign(y=1.0))
    assert any("12 rows have another y" in str(one.message) for one in warned)

    # Whether it was averaged or skipped, following that advice puts it right.
    learner = resumed(learner, tmp_path, restate=True)
    learner.learn(PLAIN[PLAIN.ts == YEAR[day]])
    expected = trained(PLAIN).forecast().prediction
    np.testing.assert_allclose(learner.forecast().prediction, expected, rtol=0.02)


def test_rows_that_only_come_again_are_no_corrections(tmp_path):
    learner = resumed(trained(PLAIN), tmp_path)
    with warnings.catch_warnings(action="error"):
        learner.learn(PLAIN[PLAIN.ts >= YEAR[-2]])


@pytest.mark.parametrize("rows_a_day", [1, 24])
def test_files_that_overlap_without_a_change_give_the_bits_of_one(rows_a_day, tmp_path):
    times = pd.date_range("2024-01-01", periods=50 * rows_a_day, freq=f"{24 // rows_a_day}h")
    frame = long(times, np.random.default_rng(0).normal(100, 9, (len(times), 5)))
    cut = len(frame) * 4 // 5 + 7
    learner = forecaster(**DAILY)
    first = learner.learn(frame[:cut])
    learner = resumed(learner, tmp_path, restate=True)
    second = learner.learn(frame[frame.ts >= "2024-02-01"])
    assert learner.summary()["restated"] == 0
    same(pd.concat([first, second]), forecaster(**DAILY).learn(frame))


def test_restate_takes_a_series_that_reports_late_and_a_new_one_with_a_past(tmp_path):
    is_late = ((PLAIN.shop == 0) & (PLAIN.ts >= YEAR[-15])) | (PLAIN.shop == 1)
    learner = resumed(trained(PLAIN[~is_late]), tmp_path, restate=True)
    assert len(learner.learn(PLAIN[is_late])) == is_late.sum()
    expected = trained(PLAIN).forecast().prediction
    np.testing.assert_allclose(learner.forecast().prediction, expected, rtol=0.04)


def test_a_micro_batch_is_restated_whole_however_it_is_sliced(tmp_path, monkeypatch):
    monkeypatch.setattr(buffer, "SLICE_ROWS", 50)
    frame = long(pd.date_range("2024-01-01", periods=24 * 9, freq="h"), np.full((24 * 9, 5), 7.0))
    learner = resumed(trained(frame), tmp_path, restate=True)
    learner.learn(frame[-240:-120].assign(y=8.0))
    assert learner.summary()["restated"] == 120


def test_a_stream_that_closes_no_micro_batch_still_forecasts_from_its_newest_label():
    spec = Spec(**FORECASTING | DAILY)
    events = Parser(spec).parse(pa.table(PLAIN)).events
    watermark = pd.Timestamp(NEXT_WEEK[0]).value // 1000
    reports = ShardDriver([Shard(spec)]).run([Arrivals(events), Advance(watermark, closes=False)])
    (coming,) = (report.forecasts.to_pandas() for report in reports if report.forecasts)
    same_series = ["series", "time", "lead", "prediction"]
    expected = trained(PLAIN).forecast()[same_series]
    pd.testing.assert_frame_equal(by_series(coming)[same_series], expected)


def test_what_cannot_be_restated_is_left_alone_and_counted(tmp_path):
    """One day is out of reach, and the other has only one of its two readings."""
    twice = pd.concat([PLAIN, PLAIN.assign(ts=PLAIN.ts + pd.Timedelta("12h"))])
    learner = resumed(trained(twice), tmp_path, restate=True)
    before = learner.forecast()
    with pytest.warns(UserWarning, match="left out 24 rows. It reaches back 30d"):
        learner.learn(PLAIN[PLAIN.ts.isin(YEAR[[-32, -3]])].assign(y=1.0))
    pd.testing.assert_frame_equal(learner.forecast(), before)


@pytest.mark.parametrize(
    "more", [{"horizon": None, "series": None}, {"aggregate": "sum"}, {"label_delay": "1d"}]
)
def test_restate_is_refused_where_it_could_not_work(more):
    with pytest.raises(UsageError, match="--restate"):
        Spec(**FORECASTING | {"restate": True} | more)


@pytest.mark.parametrize(
    ("role", "changes", "words"),
    [
        ("categorical", {"promo": "Yes"}, "values of promo that the history never had.*'Yes'"),
        ("numeric", {"promo": 100}, "promo 100, where the history had only values from 0 to 1"),
        ("numeric", {"shop": FUTURE.shop.replace(3, 33)}, "values of shop.*'33'"),
        ("numeric", {"promo": None}, "promo is empty in future"),
    ],
)
def test_what_the_history_never_had_is_warned_of(role, changes, words):
    learner = trained(SALES, **{role: "promo"})
    with warnings.catch_warnings(action="error"):
        learner.forecast(future=FUTURE)
    with pytest.warns(UserWarning, match="future") as warned:
        learner.forecast(future=FUTURE.assign(**changes))
    assert pd.Series([str(one.message) for one in warned]).str.contains(words).any()


@pytest.mark.parametrize("remarks", [[""] * 30 + ["stock take", "late van"], ["ok", "seen", "OK?"]])
def test_a_column_of_remarks_need_not_be_given(remarks):
    remarks = np.random.default_rng(1).choice(remarks, len(SALES))
    learner = trained(PLAIN.assign(remarks=remarks), numeric=None)
    assert learner.spec.features == ("remarks",)
    with pytest.warns(UserWarning, match="goes without remarks"):
        coming = learner.forecast()
    np.testing.assert_allclose(coming.prediction, trained(PLAIN).forecast().prediction, rtol=0.02)

    learner = trained(SALES.assign(remarks=remarks), categorical="promo,remarks")
    with pytest.raises(UsageError, match="the features promo;"):
        learner.forecast()
    with pytest.warns(UserWarning, match="goes without remarks"):
        with_promo = learner.forecast(future=FUTURE.assign(promo=1))
    np.testing.assert_allclose(with_promo.prediction, 1.5 * coming.prediction, rtol=0.05)


@pytest.mark.parametrize("price", [0, 15])
def test_a_price_that_only_another_series_could_have_is_warned_of(price):
    learner = trained(PLAIN.assign(price=2 + 3 * PLAIN.shop), numeric="price")
    future = FUTURE.assign(price=(2 + 3 * FUTURE.shop).mask(FUTURE.shop == 0, price))
    with pytest.warns(UserWarning, match="the series '0' had only values from 2 to 2"):
        learner.forecast(future=future)


def test_a_forecast_beyond_the_horizon_says_so(tmp_path):
    trained(PLAIN).save(tmp_path)
    scorer = Scorer.load(tmp_path)
    rows = [{"ts": str(day), "shop": 1} for day in DAYS[370:372]]
    within, beyond = scorer.answer(rows)
    assert "warning" not in within
    assert "more than the horizon of 7d" in beyond["warning"]
    warned = {
        entry["index"] for entry in scorer.answer_ranking(None, rows).best if "warning" in entry
    }
    assert warned == {1}
    with pytest.warns(UserWarning, match="for 1 rows, the time is more than the horizon"):
        scorer.predict(rows)


FORMS = {
    "naive": lambda times: times.astype("datetime64[s]"),
    "zoned": lambda times: times.dt.tz_localize("Europe/Berlin").dt.tz_convert("UTC"),
    "arrow": lambda times: times.dt.tz_localize("Europe/Berlin").astype(
        "timestamp[us, tz=Europe/Berlin][pyarrow]"
    ),
    "date": lambda times: times.dt.date,
    "period": lambda times: times.dt.to_period("D"),
    "text": lambda times: times.dt.strftime("%Y-%m-%d"),
    "day first": lambda times: times.dt.strftime("%d/%m/%Y"),
    "digits": lambda times: times.dt.strftime("%Y%m%d").astype(int),
}


@pytest.mark.parametrize("form", FORMS)
def test_forecasts_merge_with_the_data_that_they_are_like(form):
    frame = PLAIN[PLAIN.ts < YEAR[60]]
    frame = frame.assign(Day=FORMS[form](frame.ts), item=pd.Categorical(frame.shop % 2))
    frame = frame.assign(shop=frame.shop // 2).drop(columns="ts")
    past = frame[: -7 * 12]
    learner = trained(past, time="day", series="shop,item", timezone="Europe/Berlin")
    coming = learner.forecast(like=past)
    assert list(coming) == ["shop", "item", "Day", "lead", "prediction", "q0.1", "q0.5", "q0.9"]
    assert coming.dtypes[:3].tolist() == past.dtypes[["shop", "item", "Day"]].tolist()
    merged = frame.merge(coming)
    assert len(merged) == 7 * 12
    np.testing.assert_allclose(merged.prediction, merged.y, rtol=0.2)


def test_like_takes_an_index_of_months_and_a_table_and_names_what_it_lacks():
    months = pd.period_range("2020-01", periods=30, freq="M", name="ts")
    frame = pd.DataFrame({"y": 5.0}, index=months)
    coming = trained(frame, MONTHLY, series=None).forecast(like=frame)
    assert coming.ts.tolist() == list(pd.period_range("2022-07", periods=12, freq="M"))
    learner = trained(PLAIN)
    assert learner.forecast(like=pa.table(PLAIN)).shop.dtype == np.int64
    with pytest.raises(UsageError, match="no row of the series '1'"):
        learner.forecast(like=PLAIN[:1])
