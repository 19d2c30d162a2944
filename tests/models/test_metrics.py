import numpy as np
import pytest
from scipy import stats

from fourier_beam import Learner
from fourier_beam.operators.learning.metrics.gain import periodic_gain
from tests.helpers import TASKS, events, spec

FRAME = events(5000)


def auc(predictions):
    positive = predictions.prediction[predictions.label == 1]
    negative = predictions.prediction[predictions.label == 0]
    return stats.mannwhitneyu(positive, negative).statistic / len(positive) / len(negative)


def test_binary_metrics_match_the_predictions_overall_and_by_cycle(run):
    results = run(FRAME, "--key", "shop")
    scored = results.predictions.dropna(subset="label")
    scored["loss"] = -np.log(np.abs(1 - scored.label - scored.prediction))
    overall = results.summary["metrics"]
    assert overall["log_loss"] == pytest.approx(scored.loss.mean())
    assert overall["calibration"] == pytest.approx(scored.prediction.sum() / scored.label.sum())
    assert overall["auc"] == pytest.approx(auc(scored), abs=2e-4)

    assert len(results.metrics) == 4 * 12 * 2  # Shops, days and models.
    rows = results.metrics.query("model == 'default'").set_index(["key", "start"])
    for key_and_day, in_cycle in scored.groupby(["key", scored.time.dt.floor("D")]):
        assert rows.loc[key_and_day].log_loss == pytest.approx(in_cycle.loss.mean())
        assert rows.loc[key_and_day].auc == pytest.approx(auc(in_cycle), abs=0.03)


def test_regression_metrics_are_weighted():
    learner = Learner(spec(weight="w", **TASKS["regression"]))
    predictions = learner.learn(FRAME).sort_values("id")
    error = (predictions.prediction - predictions.label).to_numpy()
    metrics = learner.summary()["metrics"]
    assert metrics["rmse"] == pytest.approx(np.sqrt(np.average(error**2, weights=FRAME.w)))
    assert metrics["mae"] == pytest.approx(np.average(np.abs(error), weights=FRAME.w))


def test_the_history_stays_bounded_over_many_cycles():
    learner = Learner(spec(period="10m", micro_batch="5m"))
    learner.learn(FRAME)
    assert 200 <= len(learner._driver.shards[0].evaluator.history.blocks().first_cycles) <= 400
    assert learner.summary()["metrics"]["events"] == len(FRAME)


def test_the_interval_holds_the_true_gain_when_neighbouring_days_are_alike():
    rng = np.random.default_rng(0)
    covered = 0
    for _ in range(400):
        luck = np.convolve(rng.normal(size=369), np.ones(5) / 5, "valid")
        low, high = periodic_gain(9 + luck, np.full(365, 10.0))["interval"]
        covered += low < 0.1 < high
    assert 0.9 < covered / 400 < 0.98


@pytest.mark.parametrize(
    ("loss", "days", "verdict"), [(9, 30, "helps"), (11, 30, "hurts"), (9, 3, "no evidence")]
)
def test_verdicts(loss, days, verdict):
    noise = np.random.default_rng(0).normal(0, 0.1, days)
    assert periodic_gain(loss + noise, np.full(days, 10.0))["verdict"] == verdict
