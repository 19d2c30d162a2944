"""The warm-up, the rivals and what was published, each against sums taken from the predictions."""

import json

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from fourier_beam import Learner, Spec, UsageError
from fourier_beam.models.cycles.clock import AFTER_ALL
from fourier_beam.operators.events.labels import parse_labels
from fourier_beam.operators.events.parser import Parser
from fourier_beam.operators.learning.chunks import Advance, Arrivals
from fourier_beam.operators.learning.driver import ShardDriver
from fourier_beam.operators.learning.health import Health
from fourier_beam.operators.learning.metrics.gain import gain_over
from fourier_beam.operators.learning.shard import Shard
from fourier_beam.operators.learning.summary import summarise
from fourier_beam.pipelines.job_metrics import JobMetrics
from fourier_beam.pipelines.report.findings import of_rivals
from fourier_beam.pipelines.report.page import render
from tests.helpers import TASKS, assert_same, conversions, events, learn, spec, split
from tests.panels import FORECASTING, panel

FRAME = events(3000, days=10)
GUESSES = np.random.default_rng(1).random(len(FRAME))


def log_loss(predictions, labels, weights=None):
    return np.average(-np.log(np.abs(1 - labels - predictions)), weights=weights)


def learned(frame, labels=None, **settings):
    learner = Learner(spec(**settings))
    return learner.learn(frame, labels), learner.summary()


# The warm-up.


def test_the_warm_up_is_left_out_of_the_headline_but_not_of_the_totals():
    frame = FRAME.assign(amount=FRAME.amount + 1e6)
    rows, summary = learned(frame, key="shop", label_delay="1d", **TASKS["regression"])
    errors = (rows.prediction - rows.label) ** 2
    is_warm_up = rows.model_version == 0
    assert summary["warm_up"]["labelled"] == is_warm_up.sum() > 250
    assert summary["after_warm_up"]["default"]["loss"] == pytest.approx(errors[~is_warm_up].mean())
    assert summary["metrics"]["loss"] == pytest.approx(errors.mean())
    assert summary["periodic_gain"]["gain"] > 0.1


@pytest.mark.parametrize("early", [False, True])
@pytest.mark.parametrize(("base_rate", "first"), [(None, 0.01), (0.2, 0.2)])
def test_a_log_of_conversions_starts_low_or_at_its_base_rate(early, base_rate, first):
    clicks, labels, _ = conversions(600, days=3, rate=0.05)
    settings = {"label_time": "known", "label_timeout": "1d", "missing_label": "false"}
    rows, _ = learned(clicks, labels, learn_early=early, base_rate=base_rate, **settings)
    assert rows.prediction[rows.model_version == 0].to_numpy() == pytest.approx(first)


def test_a_costly_warm_up_names_the_base_rate(run):
    frame = FRAME.assign(y=GUESSES < 0.03)
    results = run(frame, "--label-delay", "2d")
    rate = f"{frame.y[: results.summary['warm_up']['labelled']].mean():.3g}"
    assert f"give --base-rate {rate}." in results.out
    assert results.summary["after_warm_up"]["default"]["calibration"] < 1.5
    assert "--base-rate" not in run(frame, "--label-delay", "2d", "--base-rate", rate).out


# The running mean.


@pytest.mark.parametrize("task", ["binary", "regression", "multiclass"])
def test_the_running_mean_knows_only_the_labels_that_the_model_knew(task):
    rows, summary = learned(FRAME, key="shop", label_delay="3h", **TASKS[task])
    rows = rows.dropna(subset="label").assign(batch=rows.time.dt.floor("h"))
    losses = []
    for (key, batch), due in rows[rows.model_version > 0].groupby(["key", "batch"]):
        known = rows.label[(rows.key == key) & (rows.batch + pd.Timedelta("3h") < batch)]
        if task == "regression":
            losses += list((due.label - known.mean()) ** 2)
        else:
            counts = due.label.map(known.value_counts()).fillna(0)
            losses += list(-np.log((counts + 0.5) / (len(known) + rows.label.nunique() / 2)))
    gain = summary["gains"]["running_mean"]
    assert gain["rival"]["loss"] == pytest.approx(np.mean(losses))
    assert gain["model"]["loss"] == pytest.approx(summary["after_warm_up"]["default"]["loss"])
    assert gain["gain"] == pytest.approx(1 - gain["model"]["loss"] / gain["rival"]["loss"])
    assert gain["verdict"] == "better"


@pytest.mark.parametrize(
    "settings",
    [
        {"downsample": 0.3},
        {"label_time": "known", "missing_label": 0, "learn_early": True},
        {"weight": "w"},
    ],
    ids=["downsampled", "early", "weighted"],
)
def test_the_running_mean_is_unbiased_however_labels_are_learned(settings):
    frame = FRAME.assign(y=GUESSES < 0.3, w=FRAME.w / 1000, known=FRAME.ts + pd.Timedelta("30m"))
    _, summary = learned(frame, **settings)
    assert summary["gains"]["running_mean"]["rival"]["calibration"] == pytest.approx(1, abs=0.1)


@pytest.mark.parametrize("task", ["binary", "count", "multiclass"])
def test_labels_that_never_vary_get_no_verdict(task):
    learner = Learner(spec(**TASKS[task]))
    learner.learn(FRAME[:900].assign(y=0, visits=0, kind="low"))
    summary = learner.summary()
    assert summary["gains"]["running_mean"]["verdict"] == "no evidence"
    (finding,) = of_rivals(learner.spec, summary)
    assert finding.text.startswith("Every label is the same")


def test_one_heavy_stretch_settles_no_verdict():
    gain = gain_over(np.array([1.1] * 19 + [500]), np.array([1.0] * 19 + [1000]))
    assert gain["verdict"] == "no evidence"


def test_the_interval_holds_the_true_gain_about_as_often_as_it_says():
    theirs = np.random.default_rng(0).gamma(4, size=(400, 100))
    ours = 0.9 * theirs * np.random.default_rng(1).gamma(20, 1 / 20, theirs.shape)
    intervals = [gain_over(*pair)["interval"] for pair in zip(ours, theirs, strict=True)]
    assert 0.92 < np.mean([low < 0.1 < high for low, high in intervals]) < 0.98


# --baseline.


def test_a_baseline_changes_no_prediction_and_is_never_inferred_as_a_feature():
    frame = FRAME[["ts", "x", "c", "y"]].assign(old=FRAME.y.astype(str).where(GUESSES < 0.5, "?"))
    learner = Learner(spec(id=None, numeric=None, categorical=None, baseline="OLD"))
    with pytest.warns(UserWarning, match="OLD is empty or is not a probability from 0 to 1"):
        with_baseline = learner.learn(frame)
    assert learner.spec.features == ("x", "c")
    assert_same(with_baseline, learn(frame, id=None))


@pytest.mark.parametrize("joins", [False, True])
def test_a_baseline_is_compared_on_the_events_that_have_one(joins, tmp_path):
    frame = FRAME.assign(old=np.where(FRAME.id % 20 == 0, 1.7, GUESSES))
    settings = {"baseline": "old", "weight": "w", "keep": "old,w"}
    if joins:
        settings |= {"label_time": "known", "label_timeout": "1d"}
    clicks, labels = split(frame) if joins else (frame, None)
    learner = Learner(spec(**settings))
    first = learner.learn(clicks[:1500], labels)
    learner.save(tmp_path)
    learner = Learner.load(tmp_path)
    rows = pd.concat([first, learner.learn(clicks[1500:])]).set_index("id")
    rows = rows.assign(label=frame.y).dropna(subset="label").query("model_version > 0")
    if joins:  # The newest labels are not due yet.
        rows = rows[frame.known[rows.index] < frame.ts.max().floor("h")]

    gain = learner.summary()["gains"]["baseline"]
    assert gain["lacking"] == (rows.old > 1).sum()
    rows = rows[rows.old <= 1]
    assert gain["rival"]["loss"] == pytest.approx(log_loss(rows.old, rows.label, rows.w))
    assert gain["model"]["loss"] == pytest.approx(log_loss(rows.prediction, rows.label, rows.w))
    assert gain["rival"]["auc"] == pytest.approx(0.5, abs=0.05)
    assert gain["model"]["auc"] > 0.7
    assert gain["verdict"] == "better"


@pytest.mark.parametrize(
    ("settings", "loss_name"),
    [
        (TASKS["count"], "poisson_deviance"),
        (TASKS["multiclass"], "error_rate"),
        (TASKS["quantile"], "pinball_loss"),
        (TASKS["quantile"] | {"quantiles": "0.9"}, "pinball_loss"),
        (TASKS["quantile"] | {"quantiles": "0.2,0.8"}, "mse"),
    ],
)
def test_a_perfect_baseline_wins_in_every_task(settings, loss_name):
    frame = FRAME[:1000].assign(old=FRAME[settings["target"]])
    _, summary = learned(frame, baseline="old", **settings)
    gain = summary["gains"]["baseline"]
    assert (gain["verdict"], gain["loss_name"]) == ("worse", loss_name)
    assert gain["rival"]["loss"] == pytest.approx(0, abs=1e-5)


@pytest.mark.parametrize("old", [100 * GUESSES**8, GUESSES.round()], ids=["per cent", "decisions"])
@pytest.mark.filterwarnings("ignore:--baseline")
def test_a_win_over_a_column_on_another_scale_is_doubted(old):
    learner = Learner(spec(baseline="old"))
    learner.learn(FRAME.assign(old=old))
    finding, _ = of_rivals(learner.spec, learner.summary())
    assert finding.tone == "neutral"
    assert "check that it is on the labels' scale" in finding.text


def test_a_forecaster_meets_its_baseline_by_squared_error():
    frame = panel(days=40)
    learner = Learner(Spec(**FORECASTING, baseline="old"))
    learner.learn(frame.assign(old=frame[FORECASTING["target"]] + 3))
    assert learner.summary()["gains"]["baseline"]["rival"]["rmse"] == pytest.approx(3)


@pytest.mark.parametrize(("column", "words"), [("x", "also be a feature"), ("Y", "the --target")])
def test_a_baseline_has_no_other_role(column, words):
    with pytest.raises(UsageError, match=words):
        spec(baseline=column)


def test_a_resumed_run_may_take_another_baseline_and_predict_scores_it(run, cli, tmp_path):
    frame = FRAME.assign(old=GUESSES, other=0.5)
    folder = run(frame[:1500], "--baseline", "old").folder
    results = run(frame[1500:], "--resume", "--baseline", "other", output=folder)
    assert results.summary["gains"]["baseline"]["rival"]["loss"] == pytest.approx(np.log(2))
    by_day = results.metrics.query("model == 'baseline'")
    assert by_day.labelled.iloc[0] == results.metrics.query("model == 'default'").labelled.iloc[0]
    assert by_day.loss.iloc[0] > 0.8
    assert by_day.loss.iloc[-1] == pytest.approx(np.log(2))

    paths = ["--checkpoint", folder, "--input", tmp_path / "input-0.parquet"]
    status, out, _ = cli("predict", *paths, "--output", tmp_path / "scored", "--baseline", "old")
    gain = json.loads((tmp_path / "scored" / "summary.json").read_text())["gains"]["baseline"]
    rows = frame[:1500].dropna(subset="y")
    assert gain["rival"]["loss"] == pytest.approx(log_loss(rows.old, rows.y))
    assert status == 0
    assert f"  old: Log loss {gain['rival']['loss']:.4g}" in out


def test_events_that_waited_under_another_baseline_are_not_compared(tmp_path):
    clicks, labels = split(FRAME.assign(old=GUESSES, other=0.5))
    learner = Learner(spec(baseline="old", label_time="known", label_timeout="1d"))
    learner.learn(clicks[:1500], labels)
    learner.save(tmp_path)
    learner = Learner.load(tmp_path, baseline="other")
    learner.learn(clicks[1500:1700])
    gain = learner.summary()["gains"]["baseline"]
    assert gain["rival"]["loss"] == pytest.approx(np.log(2))
    assert gain["lacking"] == 0


# What was published.


def live(frame, backlog, labels=None, **settings):
    """A job that predicts on arrival. It reads the hours of `backlog` before time moves on."""
    shard = Shard(spec(**settings))
    driver, parser = ShardDriver([shard], on_arrival=True), Parser(shard.spec)
    chunks = []
    if labels is not None:
        records, _ = parse_labels(parser, pa.table(labels))
        chunks.append(Arrivals(labels=records))
    for number, (hour, rows) in enumerate(frame.groupby(frame.ts.dt.floor("h"))):
        if number not in backlog:
            chunks.append(Advance(hour.value // 1000, closes=True))
        # Some rows come twice, and are published once.
        chunks.append(Arrivals(parser.parse(pa.table(pd.concat([rows, rows[:2]]))).events))
    chunks.append(Advance(AFTER_ALL, closes=True))
    published = [report.predictions for report in driver.run(chunks) if report.predictions]
    return pa.concat_tables(published).to_pandas().set_index("id"), driver


def drifting():
    """The category that is clicked changes each day."""
    frame = events(12_000, days=6)
    is_in_fashion = frame.c.map("abcde".index) == frame.ts.dt.day % 5
    rates = np.where(is_in_fashion, 0.6, 0.05)
    return frame.assign(y=1.0 * (np.random.default_rng(2).random(len(frame)) < rates))


@pytest.mark.parametrize("joins", [False, True])
def test_a_backlog_shows_in_what_was_published_and_raises_one_alarm(joins):
    frame = drifting().assign(known=lambda rows: rows.ts)
    settings = {"label_time": "known", "label_timeout": "1h"} if joins else {}
    clicks, labels = split(frame) if joins else (frame, None)
    rows, driver = live(clicks, range(70, 95), labels, **settings)
    summary = summarise(driver.spec, driver.shards)

    published, labels = summary["published"], frame.y[rows.index]
    assert published["loss"] == pytest.approx(log_loss(rows.prediction, labels))
    assert published["calibration"] == pytest.approx(rows.prediction.sum() / labels.sum())
    assert published["in_order"]["loss"] == pytest.approx(summary["metrics"]["loss"])
    assert published["loss"] > 1.1 * summary["metrics"]["loss"]
    (alarm,) = (alarm for alarm in summary["alarms"] if alarm["kind"] == "published_loss")
    assert alarm["start"].startswith("2024-03-07")
    assert alarm["observed"] > 1.1 * alarm["expected"]
    page = render(driver.spec, driver.shards, summary)
    assert page.index("What was published is worse") < page.index("The model beats")


def test_a_job_that_keeps_up_publishes_what_it_scores():
    _, driver = live(drifting()[:4000], backlog=())
    summary = summarise(driver.spec, driver.shards)
    assert summary["published"]["loss"] == pytest.approx(summary["metrics"]["loss"])
    assert "published_loss" not in summary["alarms_by_kind"]
    assert learned(FRAME[:100])[1]["published"] is None


def test_prometheus_has_what_was_published():
    _, driver = live(drifting()[:7000], backlog=range(70, 95))
    exporter = JobMetrics()
    exporter.read(driver, [Health(driver.shards[0], None)], None)
    values = {
        (sample.name.removeprefix("fourier_beam_"), *sample.labels.values()): sample.value
        for family in exporter.collect()
        for sample in family.samples
    }
    assert values["published_loss",] > 1.1 * values["loss",]
    assert values["incidents", "published_loss"] == values["alarms_total", "published_loss"] == 1
    assert 0 < values["gain", "running_mean"] < 1
