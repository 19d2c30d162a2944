"""Checkpoints of earlier releases open, and go on to the predictions that those releases made."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from fourier_beam import Learner, Scorer
from fourier_beam.operators.checkpoints.migrations import FORMAT_VERSION

COUNTS = ("events", "predicted", "learned")
ARCHIVES = [
    f"format-{n + 1}-{kind}" for n in range(FORMAT_VERSION) for kind in ("default", "keyed")
]


@pytest.fixture(params=[*ARCHIVES, "format-4-crossed"])
def folder(request, tmp_path):
    """A new format needs its archives: see released/freeze.py."""
    return unpacked(request.param, tmp_path)


def assert_as_released(folder, predictions, summary):
    expected, found = pd.read_csv(folder / "expected.csv"), predictions.sort_values("id")
    assert found.id.tolist() == expected.id.tolist()
    assert found.model_version.tolist() == expected.model_version.tolist()
    # The last bits depend on the processor's vector width.
    np.testing.assert_allclose(found.prediction, expected.prediction, atol=1e-4)
    released = json.loads((folder / "expected.json").read_text())
    assert [summary[name] for name in COUNTS] == [released[name] for name in COUNTS]
    assert summary["metrics"]["loss"] == pytest.approx(released["metrics"]["loss"], abs=1e-4)
    for rival, gain in released.get("gains", {}).items():
        assert summary["gains"][rival]["gain"] == pytest.approx(gain["gain"], abs=1e-3)
    # What came before the checkpoint is still in the headline.
    labelled = summary["after_warm_up"][summary["settings"]["model"]]["labelled"]
    assert labelled + summary["warm_up"]["labelled"] == released["metrics"]["labelled"]


def test_the_command_resumes_it(folder, run):
    labels = ["--label-input", folder / "labels.csv"] * (folder / "labels.csv").exists()
    results = run(folder / "next.csv", "--resume", *labels, base=(), output=folder)
    assert results.err == ""
    assert_as_released(folder, results.predictions, results.summary)


def test_the_library_loads_it_with_its_waiting_labels(folder):
    learner = Learner.load(folder)
    assert learner.summary()["predicted"] - learner.summary()["learned"] > 5
    events = pd.read_csv(folder / "next.csv", dtype={"shop": str, "c": str}, keep_default_na=False)
    labels = pd.read_csv(folder / "labels.csv") if learner.spec.joins else None
    assert_as_released(folder, learner.learn(events, labels), learner.summary())


def unpacked(name, tmp_path):
    shutil.unpack_archive(Path(__file__).parent / "released" / f"{name}.zip", tmp_path / "run")
    return tmp_path / "run"


def assert_goes_on_as_well(results, folder):
    """A stored forecaster takes up what was added since, so its later forecasts are its own."""
    released = json.loads((folder / "expected.json").read_text())
    assert results.err == ""
    assert [results.summary[name] for name in COUNTS] == [released[name] for name in COUNTS]
    scores = results.summary["forecast"]
    for name in ("series", "labelled", "last_season_rmse"):
        assert scores[name] == pytest.approx(released["forecast"][name], rel=0.02)
    assert scores["rmse"] < 1.02 * released["forecast"]["rmse"]


@pytest.mark.parametrize("archive", ["format-3-forecast", "format-4-forecast"])
def test_a_forecaster_goes_on(run, tmp_path, archive):
    folder = unpacked(archive, tmp_path)
    results = run(folder / "next.csv", "--resume", base=(), output=folder)
    first_row = pd.read_csv(folder / "expected.csv").iloc[0]
    (prediction,) = results.predictions.query("id == @first_row.id").prediction
    assert prediction == pytest.approx(first_row.prediction, abs=1e-4)
    assert_goes_on_as_well(results, folder)


@pytest.mark.parametrize("kind", ["daily", "weekly"])
@pytest.mark.parametrize("version", range(3, FORMAT_VERSION + 1))
def test_a_forecaster_with_features_forecasts_as_it_did_and_goes_on(
    run, cli, tmp_path, version, kind
):
    folder = unpacked(f"format-{version}-{kind}", tmp_path)
    released = pd.read_csv(folder / "coming.csv")
    future = pd.read_csv(folder / "next.csv")
    coming = Learner.load(folder).forecast(future=future)
    numbers = ["prediction", "q0.1", "q0.5", "q0.9"]
    np.testing.assert_allclose(coming[numbers], released[numbers], rtol=1e-5)
    served = Scorer.load(folder).predict(future[:6].sort_values(["shop", "ts"]))
    np.testing.assert_allclose(served.prediction, released.prediction, rtol=1e-5)

    assert cli("report", folder)[0] == 0
    assert (folder / "report.html").read_text().count("The coming values") == 3
    assert_goes_on_as_well(run(folder / "next.csv", "--resume", base=(), output=folder), folder)
