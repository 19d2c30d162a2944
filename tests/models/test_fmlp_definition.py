"""The F-MLP's definition against the paper's equations, and the fused form against it."""

import numpy as np
import pytest
import torch

from fourier_beam.models.config.schedules import Schedule
from fourier_beam.models.cycles.basis import Basis
from fourier_beam.models.cycles.durations import DAY
from fourier_beam.models.features.batch import Batch, Steps
from fourier_beam.models.losses import LOGISTIC, PINBALL, POISSON, SOFTMAX, SQUARED
from fourier_beam.models.networks import definition
from fourier_beam.models.networks.network import Network
from fourier_beam.models.networks.params import Shape, first_weights
from fourier_beam.models.networks.step_rule import StepRule
from fourier_beam.models.runtime.simd import CACHE_BYTES
from fourier_beam.models.state import State

LOSSES = {
    "logistic": LOGISTIC,
    "softmax": SOFTMAX,
    "squared": SQUARED,
    "poisson": POISSON,
    "pinball": PINBALL,
}
RULES = {
    # With this clip, some residuals are cut.
    "adagrad": StepRule(rate=0.02, wide_rate=0.5, level_rate=2, forget=0.01, clip=1.5),
    "sgd": StepRule(rate=0.2, adaptive=False),
    "averaged-sgd": StepRule(rate=0.2, adaptive=False, schedule=Schedule("sqrt"), average=True),
}
BASIS = Basis.of(((DAY, 10),), 0.3)  # Its 21 terms take two vectors.
# The events of each micro-batch. Predictions of more than 64 are cut into blocks, but no update is.
SIZES = [3, 257, 700, 40, 3000, 1]
KEYS = 2
ROWS_PER_KEY = 1500


def shape_for(loss):
    """It has every part, and no width that is a whole number of vectors."""
    return Shape(
        inputs=3,
        hidden=(20, 7),
        basis=BASIS,
        head_terms=9,
        wide_terms=5,
        outputs=3 if loss in (SOFTMAX, PINBALL) else 1,
        loss=loss,
        quantiles=(0.1, 0.5, 0.9) if loss == PINBALL else (),
    )


def new_network(loss, rule, device):
    shape = shape_for(loss)
    state = State()
    network = Network(state, "fmlp", shape, rule, first_weights(shape, [0], 0.5), device)
    state.grow("slot", 1 + KEYS)
    state.grow("row", 1 + KEYS * ROWS_PER_KEY)
    return network


def labels_for(loss, signal, random):
    if loss == LOGISTIC:
        return signal + random.logistic(size=len(signal)) > 0
    if loss == SOFTMAX:
        return np.digitize(signal + random.normal(size=len(signal)), [-1, 1])
    if loss == POISSON:
        return random.poisson(np.exp(signal / 2))
    return signal + random.normal(size=len(signal))


def batch_for(loss):
    """Keys take turns at a micro-batch, which is predicted and then learned."""
    random = np.random.default_rng(0)
    sizes = np.repeat(SIZES, KEYS)
    slots = np.tile(1 + np.arange(KEYS), len(SIZES))
    micro_batch = np.repeat(np.arange(len(SIZES)), KEYS)
    events = sizes.sum()

    features = random.normal(size=(events, 2))
    inputs = np.column_stack([np.ones(events), features]).astype(np.float32)
    phase = random.integers(0, 24, (events, 1)) / 24
    labels = labels_for(loss, features[:, 0] * np.sin(2 * np.pi * phase[:, 0]) + 0.5, random)

    # An event has up to four tokens. A few rows are common, and most are rare.
    token_counts = random.integers(0, 5, events)
    slot_of_token = np.repeat(np.repeat(slots, sizes), token_counts)
    row_within_key = random.zipf(1.3, len(slot_of_token)) % ROWS_PER_KEY

    predict_starts = sizes.cumsum() - sizes
    starts = np.column_stack([predict_starts, events + predict_starts]).ravel()
    steps = Steps(
        slot=slots.repeat(2),
        start=starts,
        end=starts + sizes.repeat(2),
        is_update=np.tile([0, 1], len(sizes)),
    )
    return Batch(
        steps=steps,
        step_ticks=micro_batch.repeat(2),
        cycles=micro_batch.repeat(2),
        ages=np.column_stack([micro_batch, micro_batch]).repeat(2, axis=0),
        event=np.tile(np.arange(events), 2),
        inputs=np.tile(inputs, (2, 1)),
        target=np.tile(labels, 2).astype(float),
        weight=np.tile(random.choice([0, 0.5, 1, 2], events), 2),
        phase=phase,
        event_ticks=np.repeat(micro_batch, sizes),
        offsets=np.append(0, token_counts.cumsum()),
        rows=1 + (slot_of_token - 1) * ROWS_PER_KEY + row_within_key,
        shares=random.uniform(0.2, 1, len(slot_of_token)).astype(np.float32),
    )


def test_the_definition_is_equation_7():
    """f(x, t) = b_0(x) + Σ_n a_n(x) sin 2πnt/T + b_n(x) cos 2πnt/T, with a and b from one MLP."""
    basis = Basis.of(((DAY, 2),))
    shape = Shape(
        inputs=2, hidden=(16,), basis=basis, head_terms=5, wide_terms=0, outputs=1, loss=SQUARED
    )
    random = np.random.default_rng(0)
    weights = random.normal(size=shape.weight_count)
    inputs = np.array([1.0, 0.7])
    phase = 0.3

    blocks = shape.views(weights)
    hidden = np.maximum(inputs @ blocks["inputs"], 0)
    b0, b1, a1, b2, a2 = blocks["head"][0] @ hidden + blocks["level"][0, :5]
    angle = 2 * np.pi * phase
    expected = b0 + a1 * np.sin(angle) + b1 * np.cos(angle)
    expected += a2 * np.sin(2 * angle) + b2 * np.cos(2 * angle)

    examples = definition.Examples(
        inputs=torch.tensor(inputs[None]),
        embeddings=torch.zeros(1, 16).double(),
        basis=torch.tensor(np.pad(basis.at(np.array([[phase]])), [(0, 0), (0, 11)])),
    )
    outputs = definition.fourier_mlp(shape, shape.views(torch.tensor(weights)), examples)
    assert outputs.item() == pytest.approx(expected)


@pytest.mark.parametrize("rule", RULES)
@pytest.mark.parametrize("loss", LOSSES)
def test_the_fused_form_equals_the_definition(loss, rule):
    fused = new_network(LOSSES[loss], RULES[rule], device=None)
    in_torch = new_network(LOSSES[loss], RULES[rule], device="cpu")
    assert fused["rows"].nbytes > CACHE_BYTES  # So the fused form prefetches.
    examples = batch_for(LOSSES[loss])

    np.testing.assert_allclose(fused.run(examples), in_torch.run(examples), atol=1e-4)
    assert np.abs(fused["weights"][1] - fused["weights"][0]).max() > 0.01
    assert fused["rows"].any()
    assert not fused["skipped"].any()
    for name in fused.stored_names:
        np.testing.assert_allclose(fused[name], in_torch[name], rtol=1e-3, atol=1e-4, err_msg=name)


@pytest.mark.parametrize("name", ["fourier_mlp", "gradient", "update", "mean_of_iterates"])
def test_the_torch_back_end_runs_the_definition_itself(name, monkeypatch):
    def refuse(*_, **__):
        raise NotImplementedError(name)

    monkeypatch.setattr(definition, name, refuse)
    network = new_network(LOGISTIC, RULES["averaged-sgd"], device="cpu")
    with pytest.raises(NotImplementedError, match=name):
        network.run(batch_for(LOGISTIC))
