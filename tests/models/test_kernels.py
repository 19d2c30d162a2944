"""--model kernel in its three forms."""

import numpy as np
import pytest
from scipy.special import expit, softmax

from fourier_beam import Learner, UsageError
from fourier_beam.models.features.batch import Steps
from fourier_beam.models.kernel_methods import definition, exact
from fourier_beam.models.kernel_methods.definition import NOVELTY, TOKEN_WIDTH
from fourier_beam.models.kernel_methods.nystrom import Nystrom
from fourier_beam.models.kernel_methods.points import as_points
from fourier_beam.models.kernel_methods.random_features import RandomFeatures
from fourier_beam.models.losses import LOGISTIC, POISSON, SOFTMAX, SQUARED
from fourier_beam.models.state import State
from tests.helpers import FLAGS, events, learn, spec

POINTS = np.random.default_rng(0).normal(size=(200, 2))
KERNEL = np.exp(-np.square(POINTS[:, None] - POINTS).sum(axis=2) / 2)
SLOPES = {
    SQUARED: lambda outputs, targets: outputs - targets[:, None],
    LOGISTIC: lambda outputs, targets: expit(outputs) - targets[:, None],
    POISSON: lambda outputs, targets: np.exp(outputs) - targets[:, None],
    SOFTMAX: lambda outputs, targets: softmax(outputs, axis=1) - np.eye(3)[targets.astype(int)],
}


def one_step(size, is_update):
    return Steps(*np.array([[0], [0], [size], [is_update]], np.int64))


def random_steps(random, count):
    """Predictions and updates of slots 1 and 2, each of up to 8 examples."""
    sizes = random.integers(1, 9, count)
    ends = sizes.cumsum()
    return Steps(random.integers(1, 3, count), ends - sizes, ends, random.integers(0, 2, count))


def test_points_are_as_defined():
    random = np.random.default_rng(1)
    inputs = random.normal(size=(6, 5)).astype(np.float32)
    event = np.array([0, 1, 2, 3, 2, 0])
    offsets = np.array([0, 1, 1, 4, 6])
    hashes = random.integers(-(2**63), 2**63, 6)
    shares = random.random(6).astype(np.float32)
    points = as_points(inputs, event, offsets, hashes, shares, 4 + TOKEN_WIDTH, 1.7)
    for example, point in enumerate(points):
        tokens = slice(offsets[event[example]], offsets[event[example] + 1])
        defined = definition.point(inputs[example, 1:], hashes[tokens], shares[tokens], 1.7)
        np.testing.assert_allclose(point, defined, atol=1e-12)
    without_tokens = as_points(inputs, event, offsets, hashes, shares, 4, 1.7)
    np.testing.assert_array_equal(without_tokens, points[:, :4])


def test_random_features_are_as_defined():
    state = State()
    inputs = RandomFeatures(state, 2, 50, seed=0).inputs(one_step(len(POINTS), False), POINTS)
    defined = definition.random_features(POINTS, state["kernel/frequencies"][0])
    assert (inputs[:, 0] == 1).all()
    np.testing.assert_allclose(inputs[:, 1:], defined, atol=1e-7)


@pytest.mark.parametrize("size", [10, 128])
def test_landmarks_are_chosen_and_used_as_defined(size):
    steps = random_steps(np.random.default_rng(1), 36)
    points = POINTS[: steps.end[-1]]
    state = State()
    fused = Nystrom(state, 2, size)
    state.grow("slot", 3)
    inputs = fused.inputs(steps, points)
    plain = {slot: definition.Landmarks(2, size) for slot in (1, 2)}
    for slot, start, end, is_update in zip(*steps, strict=True):
        for example in range(start, end):
            if is_update:
                plain[slot].offer(points[example])
            defined = [1, *plain[slot].features(points[example])]
            np.testing.assert_allclose(inputs[example], defined, atol=1e-6)
    counts = [len(landmarks.points) for landmarks in plain.values()]
    assert state["kernel/landmark_count"].tolist() == [0, *counts]


@pytest.mark.parametrize("average", [False, True])
@pytest.mark.parametrize("loss", SLOPES)
def test_the_exact_form_is_as_defined_and_skips_an_unsound_update(loss, average):
    random = np.random.default_rng(1)
    steps = random_steps(random, 36)
    size = steps.end[-1]
    output_count = 3 if loss == SOFTMAX else 1
    unsound = np.flatnonzero(steps.is_update)[4]
    examples = exact.KernelExamples(
        steps=steps,
        rates=random.uniform(0.02, 0.1, len(steps.slot)),
        event=random.permutation(size),
        points=POINTS[:size],
        basis=random.normal(size=(size, 3)),
        target=random.integers(0, 2 if loss == LOGISTIC else 3, size).astype(float),
        weight=random.uniform(0.5, 2, size),
    )
    examples.weight[steps.start[unsound]] = 1e30
    terms = exact.StoredTerms(
        points=np.zeros((3, size, 2)),
        basis=np.zeros((3, size, 3)),
        coefficients=np.zeros((3, size, output_count)),
        update_numbers=np.zeros((3, size), np.int64),
        counts=np.zeros(3, np.int64),
    )
    skipped = np.zeros(3, np.int64)
    outputs = exact.run_steps(terms, examples, loss, average, skipped)
    assert skipped[steps.slot[unsound]] == skipped.sum() == 1

    plain = {slot: definition.ExactModel(output_count, SLOPES[loss]) for slot in (1, 2)}
    for rate, slot, start, end, is_update in zip(examples.rates, *steps, strict=True):
        span = slice(start, end)
        points = examples.points[span]
        basis = examples.basis[examples.event[span]]
        defined = plain[slot].predict(points, basis, average and not is_update)
        np.testing.assert_allclose(outputs[span], defined, atol=1e-12)
        if is_update:
            plain[slot].update(points, basis, examples.target[span], examples.weight[span], rate)


def test_the_exact_form_is_the_kernel_embedding_of_the_gradient():
    """Equations 13 and 14, written out. With one value of x, 1 + K is 2."""
    frame = events(80, days=3).dropna(subset="y").assign(c="only")
    rate = 0.1
    settings = {"period": "1d:1", "harmonic_scale": 1, "numeric": (), "learning_rate": rate}
    results = learn(frame, model="kernel", kernel_form="exact", **settings).sort_values("id")
    days = ((frame.ts - frame.ts.min().normalize()).dt.total_seconds() / 86_400).to_numpy()
    similarity = 2 * (1 + np.cos(2 * np.pi * (days[:, None] - days)))
    coefficients = np.zeros(len(frame))
    expected = []
    for rows in frame.groupby(frame.ts.dt.floor("h")).indices.values():
        chances = expit(similarity[rows] @ coefficients)
        cycle = int(days[rows[0]])
        scheduled_rate = rate * (cycle + 0.5) / (cycle + 1) ** 2
        coefficients[rows] = -scheduled_rate * (chances - frame.y.to_numpy()[rows]) / len(rows)
        expected += chances.tolist()
    np.testing.assert_allclose(results.prediction, expected, rtol=1e-6)


@pytest.mark.parametrize(("form", "error"), [("nystrom", NOVELTY), ("random", 0.05)])
def test_inner_products_of_the_features_are_the_kernel(form, error):
    fused = Nystrom(State(), 2, 128) if form == "nystrom" else RandomFeatures(State(), 2, 1024, 0)
    fused.inputs(one_step(len(POINTS), is_update=True), POINTS)
    features = fused.inputs(one_step(len(POINTS), is_update=False), POINTS)[:, 1:]
    assert np.abs(features @ features.T - KERNEL).max() <= error


@pytest.mark.parametrize("form", ["nystrom", "random"])
def test_an_approximation_follows_the_exact_form_in_a_state_of_fixed_size(form):
    frame = events(800, days=6)
    learner = Learner(spec(model="kernel", kernel_form=form))
    predictions = learner.learn(frame).prediction
    expected = learn(frame, model="kernel", kernel_form="exact").prediction
    assert np.abs(predictions - expected).mean() < 0.05 * expected.std()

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
