"""Synthetic batches for one network, and the eager torch loop that a user would write for them.

Needs only torch and NumPy.
"""

import numpy as np
import torch
from torch import Tensor, nn

from fourier_beam.models.cycles.basis import Basis
from fourier_beam.models.cycles.durations import DAY
from fourier_beam.models.features.batch import Batch, Steps
from fourier_beam.models.losses import LOGISTIC
from fourier_beam.models.networks.layer import FourierLayer
from fourier_beam.models.networks.network import Network
from fourier_beam.models.networks.params import Shape, first_weights
from fourier_beam.models.networks.step_rule import StepRule
from fourier_beam.models.state import State

# As in the flights: one number, and three categories of these sizes.
CATEGORIES = (16, 3, 105)
RULE = StepRule(rate=0.05, forget=0.0)
MICRO_BATCHES_IN_PERIOD = 96


def network(
    hidden: tuple[int, ...], harmonics: int, device: str | None, rule: StepRule = RULE
) -> Network:
    """A new F-MLP for the events of `chunk`, on a torch device or, for None, in the fused form."""
    basis = Basis.of(((28 * DAY, harmonics),), 0.2)
    shape = Shape(
        inputs=3,
        hidden=hidden,
        basis=basis,
        head_terms=len(basis),
        wide_terms=0,
        outputs=1,
        loss=LOGISTIC,
    )
    state = State()
    fmlp = Network(state, "fmlp", shape, rule, first_weights(shape, seed=[0], spread=0.125), device)
    state.grow("slot", 2)
    state.grow("row", 1 + sum(CATEGORIES))
    return fmlp


def chunk(micro_batches: int, size: int, seed: int = 0) -> Batch:
    """Micro-batches of `size` events of one key. Each is predicted and then learned."""
    random = np.random.default_rng(seed)
    events = micro_batches * size
    feature = random.normal(size=events)
    phase = np.arange(events) / (MICRO_BATCHES_IN_PERIOD * size) % 1
    first_rows = 1 + np.cumsum([0, *CATEGORIES[:-1]])
    rows = first_rows + random.integers(CATEGORIES, size=(events, len(CATEGORIES)))
    logits = feature + np.sin(2 * np.pi * phase) + np.cos(rows).sum(axis=1)
    labels = logits + random.logistic(size=events) > 0
    is_missing = np.zeros(events)
    inputs = np.column_stack([np.ones(events), feature, is_missing]).astype(np.float32)

    # The examples are all events to predict, and then all again to learn. The steps alternate.
    predict_starts = np.arange(micro_batches) * size
    starts = np.column_stack([predict_starts, events + predict_starts]).ravel()
    steps = Steps(
        slot=np.ones_like(starts),
        start=starts,
        end=starts + size,
        is_update=(starts >= events).astype(np.int64),
    )
    return Batch(
        steps=steps,
        step_ticks=np.arange(len(starts)) // 2,
        cycles=np.zeros(len(starts), np.int64),
        event=np.tile(np.arange(events), 2),
        inputs=np.tile(inputs, (2, 1)),
        target=np.tile(labels, 2).astype(float),
        weight=np.ones(2 * events),
        phase=phase[:, None],
        event_ticks=np.arange(events) // size,
        offsets=np.arange(events + 1) * len(CATEGORIES),
        rows=rows.ravel(),
        shares=np.ones(rows.size, np.float32),
    )


class Eager(nn.Module):
    """The same model and first weights in torch's own layers, under torch's own Adagrad."""

    def __init__(self, like: Network, device: str) -> None:
        super().__init__()
        self.device = device
        hidden = like.shape.hidden
        blocks = like.shape.views(torch.tensor(like["weights"][0]))

        blank_table = torch.zeros(len(like["rows"]), hidden[0])
        self.embedding = nn.Embedding.from_pretrained(blank_table, freeze=False)
        self.first = nn.Parameter(blocks["inputs"][:, : hidden[0]].clone())
        self.layers = nn.ModuleList(map(nn.Linear, hidden, hidden[1:]))
        for depth, layer in enumerate(self.layers):
            block = blocks[f"layer{depth}"][:, : hidden[depth + 1]]
            layer.load_state_dict({"bias": block[0], "weight": block[1:].T})
        self.head = FourierLayer(hidden[-1], like.shape.basis)
        self.head.weight.data.copy_(blocks["head"][..., : hidden[-1]])

        self.to(device)
        self.optimiser = torch.optim.Adagrad(
            self.parameters(), like.rule.rate, initial_accumulator_value=like.rule.prior, eps=0
        )

    def forward(self, inputs: Tensor, rows: Tensor, basis: Tensor) -> Tensor:
        units = (inputs @ self.first + self.embedding(rows).sum(1)).relu()
        for layer in self.layers:
            units = layer(units).relu()
        return self.head(units, basis=basis)[:, 0]

    def run(self, examples: Batch) -> np.ndarray:
        """The predictions for a `chunk`. This too sends it at once, and waits only at its end."""
        events = len(examples.phase)
        inputs = self._sent(examples.inputs[:events])
        rows = self._sent(examples.rows.reshape(events, -1))
        target = self._sent(examples.target[:events]).float()
        basis = self.head.basis(self._sent(examples.phase))

        steps = examples.steps.take(examples.steps.is_update == 0)
        predictions = []
        for span in map(slice, steps.start.tolist(), steps.end.tolist()):
            micro_batch = (inputs[span], rows[span], basis[span])
            with torch.no_grad():
                predictions.append(self(*micro_batch))
            self.optimiser.zero_grad()
            loss = nn.functional.binary_cross_entropy_with_logits(
                self(*micro_batch), target[span], reduction="sum"
            )
            loss.backward()
            self.optimiser.step()
        return torch.cat(predictions).cpu().numpy()

    def _sent(self, array: np.ndarray) -> Tensor:
        return torch.from_numpy(array).to(self.device)
