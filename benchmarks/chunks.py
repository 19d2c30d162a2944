"""Made chunks for one network, and the eager torch loop that a user would write for them.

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
from fourier_beam.models.networks.params import Shape, StepRule, first_weights
from fourier_beam.models.state import State

# As in the flights: one number, and three categories of these sizes.
CATEGORIES = (16, 3, 105)
RULE = StepRule(0.05, forget=0.0)


def network(
    hidden: tuple[int, ...], harmonics: int, device: str | None, rule: StepRule = RULE
) -> Network:
    basis, state = Basis.of(((28 * DAY, harmonics),), 0.2), State()
    shape = Shape(3, hidden, basis, len(basis), 0, 1, LOGISTIC)
    made = Network(state, "fmlp", shape, rule, first_weights(shape, [0], 0.125), device)
    state.grow("slot", 2)
    state.grow("row", 1 + sum(CATEGORIES))
    return made


def chunk(batches: int, size: int, seed: int = 0) -> Batch:
    """Each micro-batch is predicted and then learned."""
    random, events = np.random.default_rng(seed), batches * size
    x, phase = random.normal(size=events), np.arange(events) / (96 * size) % 1
    firsts = 1 + np.cumsum([0, *CATEGORIES[:-1]])
    rows = firsts + random.integers(CATEGORIES, size=(events, len(CATEGORIES)))
    logits = x + np.sin(2 * np.pi * phase) + np.cos(rows).sum(axis=1)
    starts = (np.arange(batches)[:, None] * size + [0, events]).ravel()
    return Batch(
        steps=Steps(*np.array([np.ones_like(starts), starts, starts + size, starts >= events])),
        step_index=np.arange(len(starts)) // 2,
        cycles=np.zeros(len(starts), np.int64),
        event=np.tile(np.arange(events), 2),
        inputs=np.tile(np.column_stack([np.ones(events), x, 0 * x]).astype(np.float32), (2, 1)),
        target=np.tile(logits + random.logistic(size=events) > 0, 2).astype(float),
        weight=np.ones(2 * events),
        phase=phase[:, None],
        batch_index=np.arange(events) // size,
        offsets=np.arange(events + 1) * len(CATEGORIES),
        rows=rows.ravel(),
        shares=np.ones(rows.size, np.float32),
    )


class Eager(nn.Module):
    """The same model and first weights in torch's own layers, under torch's own Adagrad."""

    def __init__(self, like: Network, device: str) -> None:
        super().__init__()
        shape, self.device = like.shape, device
        blocks = shape.views(torch.tensor(like["weights"][0]))
        self.embedding = nn.Embedding.from_pretrained(
            torch.zeros(len(like["rows"]), shape.hidden[0]), freeze=False
        )
        self.first = nn.Parameter(blocks["inputs"][:, : shape.hidden[0]].clone())
        self.layers = nn.ModuleList(map(nn.Linear, shape.hidden, shape.hidden[1:]))
        for depth, layer in enumerate(self.layers):
            given = blocks[f"layer{depth}"][:, : shape.hidden[depth + 1]]
            layer.load_state_dict({"bias": given[0], "weight": given[1:].T})
        self.head = FourierLayer(shape.hidden[-1], shape.basis)
        self.head.weight.data.copy_(blocks["head"][..., : shape.hidden[-1]])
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
        """The predictions. It too sends the chunk at once, and waits only at its end."""
        events = len(examples.phase)
        arrays = (examples.inputs[:events], examples.rows.reshape(events, -1), examples.phase)
        inputs, rows, phase = (torch.from_numpy(array).to(self.device) for array in arrays)
        target = torch.from_numpy(examples.target[:events]).to(self.device).float()
        basis, predictions = self.head.basis(phase), []
        for _, start, end, _ in np.column_stack(examples.steps)[::2].tolist():
            batch = inputs[start:end], rows[start:end], basis[start:end]
            with torch.no_grad():
                predictions.append(self(*batch))
            self.optimiser.zero_grad()
            nn.functional.binary_cross_entropy_with_logits(
                self(*batch), target[start:end], reduction="sum"
            ).backward()
            self.optimiser.step()
        return torch.cat(predictions).cpu().numpy()
