import numpy as np
import pandas as pd
import pytest
from scipy.signal import lfilter

from fourier_beam import Learner, Spec
from tests.helpers import TASKS, events, learn, rides, spec

ROUTE = {"numeric": "distance", "categorical": "carrier,origin,dest", "id": "id"}


def on_flights(frame, **settings):
    clock = {"time": "scheduled", "period": "1d,7d", "micro_batch": "15m"}
    learner = Learner(Spec(**{"target": "late"} | clock | ROUTE | settings))
    learner.learn(frame)
    return learner.summary()


@pytest.mark.parametrize(("delay", "target"), [("0s", 0.421), ("3h", 0.4645), ("24h", 0.514)])
def test_flights_meet_their_targets(flights, delay, target):
    """Version 2 has 0.4196, 0.4632 and 0.5128, and version 1 has 0.4248, 0.4637 and 0.5117."""
    summary = on_flights(flights, label_delay=delay)
    assert summary["metrics"]["log_loss"] <= target
    assert 0.98 <= summary["metrics"]["calibration"] <= 1.02
    assert summary["periodic_gain"]["verdict"] == "helps"


@pytest.mark.parametrize("delay", ["0s", "24h"])
def test_hourly_demand_is_learned_nearly_down_to_its_noise(delay):
    learner = Learner(
        Spec(time="ts", target="rentals", period="1d,7d", micro_batch="1h", label_delay=delay)
    )
    found = learner.learn(rides())[-1000:]
    assert np.sqrt(np.mean((found.prediction - found.label) ** 2)) < 1.2 * 20
    assert learner.summary()["periodic_gain"]["verdict"] == "helps"


@pytest.mark.parametrize("model", ["default", "fmlp"])
@pytest.mark.parametrize("share", [0.5, 0.1])
def test_probabilities_stay_right_when_negatives_are_down_sampled(flights, model, share):
    summary = on_flights(flights, downsample=share, label_delay="3h", model=model)
    positives, negatives = flights.late.sum(), (~flights.late).sum()
    assert summary["learned"] == pytest.approx(positives + share * negatives, rel=0.01)
    assert 0.98 <= summary["metrics"]["calibration"] <= 1.02


def test_shuffled_times_remove_the_gain_and_cost_nothing(flights):
    some = flights[:100_000]
    shuffled = some.assign(scheduled=some.scheduled.sample(frac=1, random_state=0).to_numpy())
    gain = on_flights(shuffled, label_delay="3h")["periodic_gain"]
    assert abs(gain["gain"]) < 0.005
    assert gain["verdict"] == "no evidence"


def test_drift_without_a_cycle_is_rarely_called_a_cycle_and_costs_little():
    gains = []
    for seed in range(40):
        rng, frame = np.random.default_rng(seed), events(6000, days=(30, 90)[seed % 2], seed=seed)
        drift = lfilter([1], [1, -(1, 0.99, 0.9)[seed % 3]], rng.normal(size=90 * 24))
        level = (drift / drift.std())[(frame.ts - frame.ts[0]) // pd.Timedelta("1h")]
        frame["amount"] = level + frame.x.fillna(0) + 0.5 * rng.normal(size=len(frame))
        delay = ("0s", "0s", "6h", "24h", "24h")[seed % 5]
        learner = Learner(spec(label_delay=delay, **TASKS["regression"]))
        learner.learn(frame)
        gains.append(learner.summary()["periodic_gain"])
    assert sum(gain["verdict"] == "helps" for gain in gains) <= 2
    assert np.mean([gain["gain"] for gain in gains]) > -0.01
    assert min(gain["gain"] for gain in gains) > -0.1


def test_quantiles_cover_what_they_claim_and_never_cross(flights):
    frame = flights.assign(minutes=(flights.landed - flights.scheduled).dt.total_seconds() / 60)
    clock = {"time": "scheduled", "period": "1d,7d", "micro_batch": "15m", "label_delay": "3h"}
    learner = Learner(Spec(target="minutes", quantiles=[0.9, 0.1, 0.5], **clock, **ROUTE))
    found = learner.learn(frame[:120_000]).dropna(subset="label")
    assert (found["q0.1"] <= found["q0.5"]).all()
    assert (found["q0.5"] <= found["q0.9"]).all()
    assert found.prediction.equals(found["q0.5"])
    for level in (0.1, 0.5, 0.9):
        covered = (found.label <= found[f"q{level}"]).mean()
        assert covered == pytest.approx(level, abs=0.015)
        assert learner.summary()["metrics"][f"coverage_q{level}"] == pytest.approx(covered)


@pytest.mark.parametrize("scale", [0.01, 1, 5000])
def test_counts_are_positive_and_calibrated_at_any_size(scale):
    frame = events(30_000, days=30)
    mean = scale * np.exp(np.sin(2 * np.pi * frame.ts.dt.hour / 24) + frame.x.fillna(0) / 2)
    frame["visits"] = np.random.default_rng(0).poisson(mean)
    found = learn(frame, **TASKS["count"]).sort_values("id")[10_000:]
    assert (found.prediction > 0).all()
    assert found.prediction.sum() == pytest.approx(found.label.sum(), rel=0.08)
    assert np.corrcoef(np.log(found.prediction), np.log(mean[10_000:]))[0, 1] > 0.7


def test_classes_get_probabilities_that_sum_to_one():
    found = learn(events(4000), **TASKS["multiclass"])
    chances = found[["p_high", "p_low", "p_mid"]]
    np.testing.assert_allclose(chances.sum(axis=1), 1)
    assert (chances.idxmax(axis=1).str[2:] == found.prediction).all()
    assert (found.prediction == found.label)[2000:].mean() > 0.65


def test_weights_tilt_the_model_whatever_their_unit():
    frame = events(8000).assign(y=np.arange(8000) % 2)
    frame["w"] = 1 + 3 * frame.y
    found = learn(frame, weight="w").prediction
    assert found[4000:].mean() == pytest.approx(0.8, abs=0.02)
    np.testing.assert_allclose(learn(frame.assign(w=frame.w * 1024), weight="w").prediction, found)


def test_the_target_s_unit_and_origin_do_not_matter():
    frame = events(3000)
    plain = learn(frame, **TASKS["regression"])[50:]
    moved = learn(frame.assign(amount=frame.amount * 1e-3 + 1e6), **TASKS["regression"])[50:]
    errors = [(found.prediction - found.label).std() for found in (plain, moved)]
    assert errors[1] * 1e3 == pytest.approx(errors[0], rel=0.02)


def test_one_wild_label_is_soon_forgotten():
    frame = events(4000)
    wild = frame.assign(amount=frame.amount.where(frame.id != 1500, 1e12))
    errors = [
        (f.prediction - f.label)[1600:].std()
        for f in (learn(x, **TASKS["regression"]) for x in (frame, wild))
    ]
    assert errors[1] < 1.2 * errors[0]


def test_a_rare_large_value_is_not_taken_for_an_outlier():
    frame = events(60_000, days=60)
    frame["amount"] = 50.0 * (np.random.default_rng(0).random(len(frame)) < 0.01)
    found = learn(frame, **TASKS["regression"])[20_000:]
    assert found.prediction.mean() == pytest.approx(found.label.mean(), rel=0.15)


def test_a_million_categories_fit_in_the_capped_table():
    size = 1_000_000
    frame = pd.DataFrame(
        {"ts": np.arange(size) + 10**9, "c": np.arange(size), "y": np.arange(size) % 2}
    )
    learner = Learner(spec(id=None, numeric=(), model="fmlp", hash_bits=12))
    learner.learn(frame)
    assert len(learner._driver.shards[0].state["fmlp/rows"]) == 2**12 + 1


def test_lists_and_words_are_learned():
    rng, frame = np.random.default_rng(0), events(4000)
    tags = [list(rng.choice(list("abcdef"), rng.integers(0, 4), replace=False)) for _ in frame.id]
    frame = frame.assign(tags=tags, y=["a" in some for some in tags])
    frame["words"] = [" and ".join(some).upper() + "!" for some in tags]
    for features in ({"categorical": "tags"}, {"categorical": (), "text": "words"}):
        found = learn(frame, **features)[2000:]
        assert ((found.prediction > 0.5) == found.label).mean() > 0.98
