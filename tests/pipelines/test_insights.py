"""What summary.json says of features, segments, hours and requests, against direct sums."""

import json

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

from fourier_beam import Learner
from tests.helpers import TASKS, events, spec

FRAME = events(6000, days=10).dropna(subset="y")


def log_loss(rows):
    return -np.log(np.abs(1 - rows.label - rows.prediction)).mean()


def auc(rows):
    gaps = rows.prediction[rows.label == 1].to_numpy()[:, None] - [rows.prediction[rows.label == 0]]
    return (1 + np.sign(gaps).mean()) / 2 if gaps.size else np.nan


def test_features_are_ranked_by_how_much_they_matter(run):
    found = run(FRAME, "--numeric", "w", "--categorical", "shop").summary["feature_importance"]
    assert set(list(found)[:2]) == {"x", "c"}
    assert max(found["w"], found["shop"]) < 0.3 * min(found["x"], found["c"])


def test_the_worst_segment_comes_first_and_new_categories_stand_apart(run):
    noise = np.random.default_rng(1).integers(0, 2, len(FRAME))
    frame = FRAME.assign(y=FRAME.y.mask(FRAME.c == "e", noise))
    frame["shop"] = frame.shop.mask(is_new := frame.id % 10 == 0, frame.id.astype(str))
    results = run(frame, "--categorical", "shop", "--keep", "c")
    worst, *_ = segments = results.summary["segments"]
    assert (worst["column"], worst["value"]) == ("c", "e")
    assert worst["loss"] == pytest.approx(log_loss(results.predictions.query("c == 'e'")), rel=0.03)
    assert worst["excess_loss"] > 0 > segments[-1]["excess_loss"]
    by_age = {(r["column"], r["value"]): r["labelled"] for r in results.summary["new_and_known"]}
    assert by_age["shop", "new"] == pytest.approx(is_new.sum(), abs=40)
    warm_up = results.summary["warm_up"]["labelled"]
    assert by_age["shop", "new"] + by_age["shop", "known"] == len(frame) - warm_up


@pytest.mark.parametrize("task", TASKS)
def test_a_segment_is_judged_against_its_own_best_constant(task):
    frame = events(6000, days=10)
    frame = frame.assign(c=frame.c.str.upper(), amount=1e9 + np.exp(frame.amount / 20))
    settings = TASKS[task] | ({"quantiles": "0.1,0.9"} if task == "quantile" else {})
    learner = Learner(spec(keep="c", **settings))
    rows = learner.learn(frame).dropna(subset="label").query("model_version > 0")
    segments = learner.summary()["segments"]
    assert {segment["value"] for segment in segments} == set("ABCDE")
    for segment in segments:
        of_segment = rows[rows.c == segment["value"]]
        loss = segment["loss"]
        if task == "quantile":  # With no median among the levels, `prediction` is the mean.
            loss = ((of_segment.prediction - of_segment.label) ** 2).mean()
        expected = loss - best_constant_loss(task, of_segment.label)
        assert segment["excess_loss"] == pytest.approx(expected, rel=1e-4)


def best_constant_loss(task, labels):
    if task in ("binary", "multiclass"):
        return stats.entropy(labels.value_counts())
    if task == "count":
        return 2 * special.rel_entr(labels, labels.mean()).mean()
    return labels.var(ddof=0)


def test_the_most_clicked_segment_is_not_the_worst_for_that():
    rng, frame = np.random.default_rng(0), events(20_000, days=10)
    # `a` is clicked most, and x tells when. The clicks on `e` are few, but x misleads about them.
    rates = np.select([frame.c == "a", frame.c == "e"], [0.5, 0.05], 0.1)
    rates = np.where(frame.c == "e", rates, rates * (1 + 0.8 * np.tanh(frame.x.fillna(0))))
    learner = Learner(spec(model="linear"))
    learner.learn(frame.assign(y=rng.random(len(frame)) < rates))
    segments = learner.summary()["segments"]
    assert max(segments, key=lambda row: row["loss"])["value"] == "a"
    assert (segments[0]["value"], segments[-1]["value"]) == ("e", "a")


def test_the_timeline_has_each_hour(run):
    results = run(FRAME)
    timeline = pd.DataFrame(results.summary["timeline"]).dropna(subset="loss")
    hours = results.predictions.groupby(results.predictions.time.dt.floor("h"))
    assert list(pd.to_datetime(timeline.start)) == list(hours.groups)
    np.testing.assert_allclose(timeline.loss, hours.apply(log_loss), rtol=1e-5)


def test_auc_within_a_request_in_a_run_and_in_predict(run, cli, tmp_path):
    frame = FRAME.assign(request=FRAME.ts.dt.floor("15min").astype(str))
    results = run(frame, "--group", "request", "--keep", "request")
    paths = ["--checkpoint", results.folder, "--input", tmp_path / "input-0.parquet"]
    status, out, _ = cli("predict", *paths, "--output", tmp_path / "scored")
    assert (status, f"On the {len(frame):,} rows with a label" in out) == (0, True)
    for folder in (results.folder, tmp_path / "scored"):
        metrics = json.loads((folder / "summary.json").read_text())["metrics"]
        rows = pd.read_parquet(folder / "predictions")
        areas = rows.groupby("request").apply(auc).dropna()
        assert (metrics["groups"], metrics["group_auc"]) == pytest.approx(
            (len(areas), areas.mean())
        )
        assert metrics["loss"] == pytest.approx(log_loss(rows), rel=1e-5)
    later = results.predictions.query("model_version > 0").groupby("request").apply(auc).dropna()
    assert results.summary["after_warm_up"]["default"]["groups"] == len(later) < len(areas)
