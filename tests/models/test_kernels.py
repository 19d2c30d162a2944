"""--model kernel in its three forms."""

import numpy as np
import pytest

from fourier_beam import Learner, UsageError
from fourier_beam.models.features.batch import Steps
from fourier_beam.models.kernel_methods.forms import NOVELTY, Nystrom, RandomFeatures
from fourier_beam.models.state import State
from tests.helpers import FLAGS, events, learn, spec

POINTS = np.random.default_rng(0).normal(size=(200, 2))
KERNEL = np.exp(-np.square(POINTS[:, None] - POINTS).sum(axis=2) / 2)


def test_the_exact_form_is_the_kernel_embedding_of_the_gradient():
    """Equations 13 and 14, written out. With one value of x, 1 + K is 2."""
    frame, rate = events(80, days=3).dropna(subset="y").assign(c="only"), 0.1
    settings = {"period": "1d:1", "harmonic_scale": 1, "numeric": (), "learning_rate": rate}
    found = learn(frame, model="kernel", kernel_form="exact", **settings).sort_values("id")
    days = ((frame.ts - frame.ts.min().normalize()).dt.total_seconds() / 86_400).to_numpy()
    alike = 2 * (1 + np.cos(2 * np.pi * (days[:, None] - days)))
    sizes, expected = np.zeros(len(frame)), []
    for rows in frame.groupby(frame.ts.dt.floor("h")).indices.values():
        chances, k = 1 / (1 + np.exp(-alike[rows] @ sizes)), int(days[rows[0]])
        step = rate * (k + 0.5) / (k + 1) ** 2
        sizes[rows] = -step * (chances - frame.y.to_numpy()[rows]) / len(rows)
        expected += chances.tolist()
    np.testing.assert_allclose(found.prediction, expected, rtol=1e-6)


@pytest.mark.parametrize(("form", "error"), [("nystrom", NOVELTY), ("random", 0.05)])
def test_inner_products_of_the_features_are_the_kernel(form, error):
    made = Nystrom(State(), 2, 128) if form == "nystrom" else RandomFeatures(State(), 2, 1024, 0)
    made.inputs(Steps(*np.array([[0], [0], [len(POINTS)], [1]])), POINTS)
    features = made.inputs(Steps(*np.array([[0], [0], [len(POINTS)], [0]])), POINTS)[:, 1:]
    assert np.abs(features @ features.T - KERNEL).max() <= error


@pytest.mark.parametrize("form", ["nystrom", "random"])
def test_an_approximation_follows_the_exact_form_in_a_state_of_fixed_size(form):
    frame, learner = events(800, days=6), Learner(spec(model="kernel", kernel_form=form))
    found = learner.learn(frame).prediction
    exact = learn(frame, model="kernel", kernel_form="exact").prediction
    assert np.abs(found - exact).mean() < 0.05 * exact.std()

    def size():
        arrays = learner._driver.shards[0].state.arrays()
        return sum(array.nbytes for name, array in arrays.items() if name.startswith("kernel/"))

    before = size()
    learner.learn(events(800, days=6, seed=1, start="2024-03-11"))
    assert size() == before > 0


def test_the_exact_form_stops_at_its_limit_and_names_the_remedy(cli, tmp_path):
    events(300).to_csv(tmp_path / "in.csv", index=False)
    paths = ("--input", tmp_path / "in.csv", "--output", tmp_path / "out")
    status, _, errors = cli(
        "run", *paths, *FLAGS, "--model", "kernel", "--kernel-form", "exact", "--kernel-size", 100
    )
    assert status == 2
    assert "holds 100 events at most; raise --kernel-size" in errors.splitlines()[-1]


def test_too_many_features_are_refused():
    with pytest.raises(UsageError, match="--kernel-size"):
        spec(model="kernel", kernel_size=5000)
