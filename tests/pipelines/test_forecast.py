"""--horizon from the command line: files, calendars, aggregates and a live job."""

import numpy as np
import pandas as pd
import pytest

from benchmarks.commands import until
from fourier_beam import Learner
from tests.helpers import Results, flags
from tests.live import Topic
from tests.panels import DAILY, DAYS, FORECASTING, MONTHLY, by_series, forecaster, long, panel, same

FRAME, FLAGS = panel(), flags(FORECASTING)
NEXT = FRAME.ts.max() + pd.Timedelta("1h")


@pytest.fixture
def forecast(cli, tmp_path):
    def call(folder, *more, name="next.parquet"):
        status, _, err = cli("forecast", "--checkpoint", folder, "--output", tmp_path / name, *more)
        assert status == 0, err
        return (pd.read_csv if name.endswith("csv") else pd.read_parquet)(tmp_path / name)

    return call


def test_two_commands_give_the_next_day_of_every_series(run, forecast):
    results = run(FRAME, "--timezone", "Pacific/Auckland", base=FLAGS)
    found = forecast(results.folder)
    assert list(found) == ["series", "time", "lead", "prediction", "q0.1", "q0.5", "q0.9"]
    assert found.time[0] == NEXT.tz_localize("Pacific/Auckland")
    assert found.lead.tolist() == list(range(1, 25)) * 4
    library = forecaster(timezone="Pacific/Auckland")
    same(library.learn(FRAME), results.predictions)
    pd.testing.assert_frame_equal(library.forecast(), found)
    short = forecast(results.folder, "--horizon", "2h", name="next.csv")
    assert short.prediction.tolist() == pytest.approx(found.prediction[found.lead <= 2].tolist())
    assert f"1d ahead, RMSE is {results.summary['forecast']['rmse']:#.4g}" in results.out
    assert "than with last week's value. The 80% band covers" in results.out


def test_a_resumed_run_has_the_bits_of_a_whole_one(run):
    flags = ["--key", "region", "--holidays", "nz"]
    frame = FRAME.assign(region=FRAME.shop > "s1")
    first = run(frame[:1501], *flags, base=FLAGS)
    resumed = run(frame[1501:], "--resume", base=(), output=first.folder)
    same(resumed.predictions, run(frame, *flags, base=FLAGS).predictions)


def test_it_is_the_same_on_a_cluster(run, prism):
    frame = FRAME.assign(region=FRAME.shop > "s1")
    local, remote = (run(frame, "--key=region", *more, base=FLAGS) for more in ((), prism))
    same(remote.predictions, local.predictions)


def test_features_come_from_the_future_file(run, forecast, cli, tmp_path):
    frame = panel(days=70).assign(promo=lambda f: (f.ts.dt.day_of_year * 7 % 5 == 0) * 1)
    folder = run(frame.assign(y=frame.y * (1 + frame.promo)), "--numeric=promo", base=FLAGS).folder
    status, _, err = cli("forecast", "--checkpoint", folder, "--output", tmp_path / "a.csv")
    assert (status, "--future" in err) == (2, True)
    times, means = pd.date_range(frame.ts.max(), periods=25, freq="h")[1:], []
    for promo in (0, 1):
        pd.DataFrame({"TS": times, "Promo": promo}).to_csv(path := tmp_path / "f.csv", sep=";")
        means.append(forecast(folder, "--future", path).prediction.mean())
    assert means[1] / means[0] == pytest.approx(2, rel=0.1)


@pytest.mark.parametrize(
    ("more", "words"),
    [
        (["--horizon", "2d"], "at most the 1d"),
        (["--horizon", "90m"], "whole number"),
        (["--output", "mine.csv"], "not a forecast that fourier-beam wrote"),
        (["--output", "next.xlsx"], ".parquet or .csv"),
    ],
)
def test_mistakes_are_named(run, cli, tmp_path, monkeypatch, more, words):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "mine.csv").write_text("mine")
    folder = run(FRAME[:300], base=FLAGS).folder
    status, _, err = cli("forecast", "--checkpoint", folder, "--output", "a.csv", *more)
    assert (status, words in err, (tmp_path / "mine.csv").read_text()) == (2, True, "mine")


def test_a_name_is_no_formula_in_a_spreadsheet(run, forecast):
    folder = run(FRAME.replace({"s0": "=1+1", "s1": "-5"}), base=FLAGS).folder
    assert set(forecast(folder, name="a.csv").series) == {"'=1+1", "-5", "s2", "s3"}


@pytest.mark.parametrize("names", ["all", "S0,s1,s2,s3"])
def test_a_column_for_each_series_is_the_long_file(run, tmp_path, names):
    FRAME.pivot(index="ts", columns="shop", values="y").to_csv(path := tmp_path / "wide.csv")
    base = flags(FORECASTING | {"target": None, "series": None, "numeric": None})
    wide = run(path, "--series-columns", names, base=base).predictions
    long = run(FRAME, base=FLAGS).predictions
    wide["series"] = wide.series.str.lower()
    assert by_series(wide).prediction.tolist() == pytest.approx(
        by_series(long).prediction.tolist(), rel=1e-3, nan_ok=True
    )


@pytest.mark.parametrize("how", ["count", "sum", "mean"])
def test_raw_events_are_aggregated_however_they_are_cut(run, forecast, how):
    hours = panel(days=10, sizes=(1, 2))
    raw = hours.loc[hours.index.repeat(hours.y)].reset_index(drop=True)
    raw = raw.assign(ts=raw.ts + pd.to_timedelta(raw.index % 60, "m"), y=raw.index % 7)
    raw = raw.sort_values("ts", kind="stable")
    base = flags(FORECASTING | {"aggregate": how} | ({"target": None} if how == "count" else {}))
    whole = run(raw, base=base)
    grouped = raw.groupby(["shop", raw.ts.dt.floor("h")]).y.agg(how)
    found = whole.predictions.assign(time=lambda f: f.time.dt.tz_localize(None))
    labels = found.set_index(["series", "time"]).label.sort_index()
    assert labels[grouped.index].tolist() == pytest.approx(grouped.tolist())
    empty = labels.drop(grouped.index)
    assert (len(empty) > 0, empty.any()) == (how != "mean", False)
    cut = run(raw[333:], "--resume", base=(), output=run(raw[:333], base=base).folder)
    same(cut.predictions, whole.predictions)
    assert forecast(cut.folder).time[0] == raw.ts.max().ceil("h").tz_localize("UTC")
    assert whole.counts["events"] == len(raw)


@pytest.mark.parametrize(
    "text",
    [
        "2024-01-15\n2024-01-26\n",
        "Our closures\n\nName;Date\nFair;15/01/2024\nStock day;26/01/2024\n",
        "\ufeffdate,name\r\n2024-01-15,Fair\r\n2024-01-26,\r\n",
    ],
)
def test_a_file_of_holidays_is_read_as_users_save_it_and_is_kept(run, tmp_path, text):
    (path := tmp_path / "days.csv").write_text(text)
    results = run(FRAME, "--holidays", path, base=FLAGS)
    path.unlink()
    listed = Learner.load(results.folder).spec.holidays.split(",")
    assert [item[:10] for item in listed] == ["2024-01-15", "2024-01-26"]


@pytest.mark.parametrize(
    ("value", "words"),
    [("XX", "no country"), ("NZ-ZZZ", "AUK"), ("days.txt", "day first or month first")],
)
def test_holidays_that_cannot_be_read_are_named(cli, tmp_path, monkeypatch, value, words):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "days.txt").write_text("01/02/2024\n")
    FRAME.to_parquet("in.parquet")
    status, _, err = cli("run", "--input=in.parquet", "--output=out", *FLAGS, "--holidays", value)
    assert (status, words in err) == (2, True)


def test_periods_finds_those_that_series_share(cli, tmp_path):
    panel(sizes=(1, 10, 1000)).to_parquet(path := tmp_path / "in.parquet")
    for role in ("--series", "--key"):
        status, out, _ = cli("periods", "--input", path, "--time=ts", "--target=y", role, "shop")
        assert (status, "--period 1d" in out) == (0, True)


def test_a_live_job_forecasts_in_each_cycle(start, forecast):
    topic, out, frame = Topic(), Topic(), panel(days=9)
    topic.send(frame[: 4 * 24 * 8], rows=50)
    job = start(topic, "--output-topic", out.name, "--output-batch=100", base=FLAGS)
    job.reaches("learned", 4 * 24 * 8)
    topic.send(frame[4 * 24 * 8 :], rows=50)
    job.reaches("learned", len(frame)).stop()
    written = pd.read_parquet(job.folder / "forecasts")
    last = written[written.made_at == written.made_at.max()].drop(columns="made_at")
    pd.testing.assert_frame_equal(by_series(last), by_series(forecast(job.folder)))
    assert written.made_at.nunique() >= 2
    until(lambda: sum("lead" in row for row in out.rows()) >= len(written))
    same(Results(job.folder).predictions, forecaster().learn(frame))


def test_a_planner_s_month(run, forecast, cli, tmp_path):
    """Months as a spreadsheet has them, a product that has ended, a total and a correction."""
    months = pd.date_range("2004-01-01", "2023-12-31", freq="ME")
    frame = long(months, np.outer(100 + 5 * months.month, [1, 10, 3]))
    frame = frame[(frame.shop < 2) | (frame.ts < "2010")]
    wrong = frame.assign(y=frame.y.mask(frame.ts == months[-2], 0))
    results = run(wrong, base=flags(FORECASTING | MONTHLY))
    assert "alarm at 2023-11-01T00:00:00Z: the share of zeros" in results.err
    assert "than with last year's value" in results.out

    corrections = frame[frame.ts == months[-2]]
    unflagged = run(corrections, "--resume", base=(), output=results.folder)
    assert "give them again with --restate" in unflagged.err
    restated = run(corrections, "--resume", "--restate", base=(), output=results.folder)
    assert (restated.err, restated.summary["restated"]) == ("", 2)

    coming = forecast(results.folder, name="next.csv")
    assert coming.time[:2].str[:10].tolist() == ["2024-01-31", "2024-02-29"]
    assert coming.prediction[:12].tolist() == pytest.approx(list(range(105, 165, 5)), rel=0.03)
    path = tmp_path / "next.csv"
    command = ["forecast", "--checkpoint", results.folder, "--output", path]
    _, out, _ = cli(*command, "--total", "--horizon", "3mo")
    assert "the totals of 2 series over 3 leads" in out
    assert "1 series has ended so far" in out
    assert pd.read_csv(path).prediction.tolist() == pytest.approx([330, 3300], rel=0.03)


def test_restate_needs_a_run_to_correct(cli, tmp_path):
    FRAME[:99].to_parquet(path := tmp_path / "in.parquet")
    status, _, err = cli("run", "--input", path, "--output", tmp_path / "out", *FLAGS, "--restate")
    assert (status, "give --resume" in err) == (2, True)


def test_a_cut_within_a_day_of_many_series_changes_no_bit(run):
    frame = long(DAYS[:60], np.random.default_rng(0).poisson(30, (60, 20)))
    base = flags(FORECASTING | DAILY)
    first = run(frame[:807], base=base)
    assert first.summary["learned"] == 807
    resumed = run(frame[807:], "--resume", base=(), output=first.folder)
    same(resumed.predictions, run(frame, base=base).predictions)


def test_months_are_the_same_on_a_cluster(run, prism):
    months = pd.date_range("2015-01-01", periods=60, freq="MS")
    frame = long(months, np.random.default_rng(0).poisson(30, (60, 4)))
    base = flags(FORECASTING | MONTHLY | {"key": "shop", "timezone": "Europe/Berlin"})
    local, remote = (run(frame, *more, base=base) for more in ((), prism))
    same(remote.predictions, local.predictions)


@pytest.mark.parametrize(
    ("step", "settings", "words"),
    [("MS", DAILY, "about 31d apart"), ("D", MONTHLY, "for their sum, give --aggregate sum")],
)
def test_rows_that_do_not_fit_the_micro_batch_are_warned_of(run, step, settings, words):
    times = pd.date_range("2020-01-01", "2023-12-31", freq=step)
    assert words in run(long(times, np.ones(len(times))), base=flags(FORECASTING | settings)).err
