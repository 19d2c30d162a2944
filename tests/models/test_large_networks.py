"""The default model with wide layers, or on a wide log."""

import numpy as np
import pandas as pd
import pytest

from benchmarks import clicks, prequential
from benchmarks.prequential import learned
from fourier_beam import Learner, Scorer, UsageError
from fourier_beam.models.networks import backends
from tests.helpers import TASKS, assert_same, events, learn, spec

RICH = {"categorical": "c,user", "text": "words", "hidden": "40,20,7", "micro_batch": "12h"}
CASES = {
    "evicting": {"hash_bits": 5, "weight": "w"},
    "keys": {"key": "shop", "shards": 1, "label_time": "known", **TASKS["regression"]},
    "multiclass": {**TASKS["multiclass"], "hidden": "33"},
    "no-tokens": {"categorical": (), "text": (), **TASKS["count"]},
}


def stream(size=2400):
    frame = events(size, days=3)
    users = np.random.default_rng(0).zipf(1.3, size)
    return frame.assign(words=frame.c + " " + frame.shop, user=users)


def bank_of(learner):
    return learner._driver.shards[0].bank


@pytest.mark.parametrize("case", CASES)
def test_matrix_routines_agree_with_the_kernel_and_resume_to_the_bit(case, monkeypatch, tmp_path):
    monkeypatch.setattr(backends, "TORCH_WEIGHTS", 0)
    frame = stream()
    settings = RICH | CASES[case]
    whole = learn(frame, **settings)
    by_kernel = learn(frame, backend="kernel", **settings)
    pd.testing.assert_frame_equal(whole, by_kernel, rtol=2e-3, atol=2e-5)

    first = Learner(spec(**settings))
    before = [first.learn(frame[:701]), first.learn(frame[701:1333])]
    assert "with torch's matrix routines" in bank_of(first).device_sentence
    first.save(tmp_path)
    assert_same(pd.concat([*before, Learner.load(tmp_path).learn(frame[1333:])]), whole)


@pytest.mark.parametrize(
    ("settings", "backend"),
    [
        ({}, "kernel; "),
        ({"hidden": "512,512"}, "kernel, with torch's matrix routines; "),
        ({"hidden": "512,512", "backend": "kernel"}, "kernel; "),
        ({"hidden": "512,512", "model": "fmlp"}, "torch; "),
    ],
)
def test_a_run_says_what_it_chose(run, settings, backend):
    flags = [f"--{name}={value}" for name, value in settings.items()]
    assert f"Device: cpu (back end: {backend}" in run(events(30, days=1), *flags).out


def test_gpu_as_a_device_is_answered_with_cuda():
    with pytest.raises(UsageError, match="did you mean 'cuda'"):
        spec(device="gpu")


@pytest.mark.parametrize("backend", ["kernel", "auto", "torch"])
def test_an_update_that_is_not_finite_is_skipped_on_every_back_end(backend, monkeypatch):
    monkeypatch.setattr(backends, "TORCH_WEIGHTS", 0)
    learner = Learner(
        spec(backend=backend, hidden="8,8,8", learning_rate=1e6, **TASKS["regression"])
    )
    assert np.isfinite(learner.learn(events(300, days=2)).prediction).all()
    assert learner.summary()["skipped_updates"] > 10
    assert np.isfinite(bank_of(learner).state["default/network/weights"]).all()


def test_a_wide_network_loses_nothing_on_interactions_where_version_2_lost():
    stream = clicks.planted(size=100_000, values=100)

    def loss(**settings):
        return prequential.loss(stream, learned(stream, "default", **settings)[0])

    default_size = loss()
    assert loss(hidden="512") < 1.001 * default_size
    assert loss(hidden="512", recipes=(("default", 2),)) > 1.005 * default_size


def test_a_wide_network_gains_where_there_is_much_to_learn():
    stream = clicks.intricate(size=300_000)
    narrow, _ = learned(stream, "default")
    wide, _ = learned(stream, "default", hidden="256,128")
    assert prequential.loss(stream, wide) < 0.997 * prequential.loss(stream, narrow)


@pytest.mark.parametrize(("version", "keeps_levels"), [(2, True), (3, False)])
def test_a_wide_log_goes_on_with_the_version_that_it_began_with(version, keeps_levels, tmp_path):
    frame = events(900, days=3)
    columns = {f"id{number}": frame.id % (3 + number) for number in range(13)}
    frame = frame.assign(**columns)
    settings = {"categorical": list(columns), "hidden": "80", "recipes": (("default", version),)}
    first = Learner(spec(**settings))
    before = first.learn(frame[:500])
    first.save(tmp_path)
    loaded = Learner.load(tmp_path)
    assert_same(pd.concat([before, loaded.learn(frame[500:])]), learn(frame, **settings))
    assert bank_of(loaded).main_model.parts.mixers.periodic.by_category == keeps_levels

    rows = frame[500:520]
    by_dicts = Scorer.load(tmp_path).predict(rows.astype({"ts": str}).to_dict("records"))
    expected = first.predict(rows).prediction
    np.testing.assert_allclose([row["prediction"] for row in by_dicts], expected, rtol=1e-5)


def test_a_thirteenth_column_comes_with_a_warning(run):
    frame = events(200, days=3)
    frame = frame.assign(**{f"id{number}": frame.id % (3 + number) for number in range(13)})
    names = list(frame.filter(regex=r"id\d"))
    first = run(frame[:100], "--categorical", ",".join(names[:10])).folder
    for count, warns in ((11, False), (12, True)):
        columns = ",".join(["c", *names[:count]])
        later = run(frame[100:], "--init-from", first, "--categorical", columns, base=())
        assert ("its first predictions will move" in later.err) == warns
