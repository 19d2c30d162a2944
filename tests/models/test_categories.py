"""The default model's table: interactions, counts, rows that come and go, priors and threads."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from benchmarks import clicks
from fourier_beam import Learner, Scorer, Spec, UsageError
from fourier_beam.models.runtime import threads
from tests.helpers import TASKS, assert_same, events, learn, spec


def log_loss(frame, predictions):
    return -np.log(np.abs(1 - frame.y.to_numpy() - np.asarray(predictions))).mean()


def predictions_for(stream, **more):
    columns = {"numeric": stream.numeric, "categorical": stream.categorical}
    learner = Learner(
        Spec(time="t", target="y", id="id", period="1d", micro_batch="5m", **columns | more)
    )
    results = learner.learn(stream.frame.rename_axis("id"))
    return results.sort_values("id").prediction.to_numpy()


def state(learner):
    return learner._driver.shards[0].state


@pytest.mark.parametrize("useless", [0, 2])
def test_it_learns_which_user_likes_which_item(useless):
    stream = clicks.planted(3, useless, 150_000, seed=5, values=60)
    late = slice(120_000, None)
    ours, additive, oracle = (
        log_loss(stream.frame[late], predictions[late])
        for predictions in (predictions_for(stream), clicks.additive(stream), stream.frame.oracle)
    )
    assert (additive - ours) / (additive - oracle) > 0.7


def test_who_likes_what_may_change_over_the_day():
    rng = np.random.default_rng(0)
    stream = clicks.planted(1, size=80_000, values=20)
    frame = stream.frame
    sides = rng.choice([-1, 1], (2, 20))
    logit = sides[0, frame.user] * sides[1, frame.item] * (1 + 2 * np.cos(frame.t.dt.hour / 3.82))
    frame = frame.assign(y=(rng.logistic(size=len(frame)) < logit).astype(float))
    chances = predictions_for(replace(stream, frame=frame))
    predicted_logit = np.log(chances / (1 - chances))
    assert np.corrcoef(predicted_logit[60_000:], logit[60_000:])[0, 1] > 0.95


def test_counts_gain_on_items_that_come_and_go():
    stream = clicks.news(seed=2, visits=15_000)
    new, old = (predictions_for(stream, model=name) for name in ("default", "default-1"))
    assert log_loss(stream.frame, new) < 0.985 * log_loss(stream.frame, old)


def test_a_new_ad_on_a_new_site_gets_the_base_rate():
    rng = np.random.default_rng(0)
    frame = events(200_000, days=7)[["id", "ts"]]
    ads = rng.integers(0, 200, len(frame))
    sites = rng.integers(0, 20, len(frame))
    learner = Learner(spec(numeric=(), categorical="ad,site", micro_batch="15m"))
    learner.learn(frame.assign(ad=ads, site=sites, y=rng.random(len(frame)) < 0.01))
    unseen = frame[::9000].assign(ts=frame.ts + pd.Timedelta("7D"), ad=-1, site=-1)
    assert learner.predict(unseen).prediction.between(0.007, 0.014).all()


@pytest.mark.parametrize(
    "more", [{}, {"downsample": 0.5}, TASKS["regression"], TASKS["count"], TASKS["quantile"]]
)
def test_the_base_rate_is_predicted_until_labels_come(more):
    results = learn(events(1500), label_delay="7d", base_rate=0.02, **more)
    np.testing.assert_allclose(results.prediction[results.model_version == 0], 0.02, rtol=1e-5)
    assert results.prediction[-200:].mean() == pytest.approx(results.label[-200:].mean(), rel=0.3)


@pytest.mark.parametrize(
    ("more", "words"),
    [
        ({"base_rate": 2}, "above 0 and below 1"),
        ({"model": "fmlp"}, "needs version 2 of the default"),
        (TASKS["multiclass"], "one number"),
    ],
)
def test_a_base_rate_that_cannot_apply_is_refused(more, words):
    with pytest.raises(UsageError, match=words):
        spec(**{"base_rate": 0.1} | more)


def churn(size):
    """Items that live for 400 events, each good or bad, beside an id that never comes again."""
    rng = np.random.default_rng(0)
    frame = events(size, days=10)[["id", "ts", "shop", "x"]]
    item = (frame.id + rng.integers(0, 400, size)) // 20
    chance = np.where(rng.random(item.max() + 1) < 0.5, 0.1, 0.9)[item]
    return frame.assign(c=item, visit=frame.id, y=(rng.random(size) < chance).astype(float))


def test_ever_new_ids_keep_the_accuracy_in_bounded_memory():
    frame = churn(60_000)
    losses = []
    sizes = []
    for bits in (8, 18):
        learner = Learner(spec(categorical="c,visit", micro_batch="5m", hash_bits=bits))
        results = learner.learn(frame).sort_values("id")
        losses.append(log_loss(frame[40_000:], results.prediction[40_000:]))
        sizes.append((state(learner).sizes["category"], state(learner).sizes["factors"]))
    assert losses[0] < 1.01 * losses[1] < 0.55
    assert sizes[0][0] < 2 * 2**8 + 100
    # An id that came once has no row.
    assert sizes[1] == (1 + len(frame) + frame.c.nunique(), 1 + (frame.c.value_counts() > 1).sum())
    assert learner._driver.shards[0].bank.category_bytes <= 400


@settings(max_examples=10)
@given(st.lists(st.integers(1, 2999), max_size=4), st.sampled_from(["0s", "9h"]), st.booleans())
def test_evictions_do_not_depend_on_where_a_run_is_resumed(tmp_path_factory, cuts, delay, keyed):
    frame = churn(3000)
    parts = []
    more = {"categorical": "c,visit", "hash_bits": 4, "label_delay": delay, "shards": 1}
    job = spec(key="shop" if keyed else None, **more)
    whole = Learner(job)
    learner = Learner(job)
    for first, last in zip([0, *sorted(cuts)], [*sorted(cuts), None], strict=True):
        parts.append(learner.learn(frame[first:last]))
        folder = tmp_path_factory.mktemp("model")
        learner.save(folder)
        learner = Learner.load(folder)
    assert_same(pd.concat(parts), whole.learn(frame))
    assert state(whole).sizes["category"] < 300


@pytest.mark.parametrize("task", ["binary", "count"])
def test_any_number_of_threads_gives_the_same_bits(monkeypatch, task):
    frame = churn(40_000).assign(visits=lambda frame: frame.y + 1)
    runs = []
    for count in (1, 2, 7):
        monkeypatch.setattr(threads, "core_count", lambda count=count: count)
        learner = Learner(spec(categorical="c,visit", hash_bits=12, **TASKS[task]))
        runs.append(pd.concat([learner.learn(frame), learner.predict(frame)], ignore_index=True))
    pd.testing.assert_frame_equal(runs[0], runs[1], check_exact=True)
    pd.testing.assert_frame_equal(runs[0], runs[2], check_exact=True)


def test_a_stale_checkpoint_does_not_take_its_categories_for_idle(tmp_path):
    frame = events(6000)
    learner = Learner(spec(**TASKS["regression"]))
    learner.learn(frame)
    learner.save(tmp_path)
    scorer = Scorer.load(tmp_path)

    def squared_error(weeks_later):
        later = frame.assign(ts=frame.ts + pd.Timedelta(weeks=weeks_later))
        return ((scorer.predict(later).prediction - frame.amount) ** 2).mean()

    assert squared_error(20) < 1.1 * squared_error(0)


def test_version_1_has_a_name_of_its_own(run):
    frame = events(600)
    assert_same(learn(frame, model="default-1"), learn(frame, recipes=(("default", 1),)))
    models = run(frame, "--compare", "default-1").summary["models"]
    assert list(models) == ["default", "default-1", "no-time", "no-time-1"]
