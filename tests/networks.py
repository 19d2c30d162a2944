"""Networks such as a user brings to --base-network."""

import torch
from torch import nn


class Towers(nn.Module):
    """With what makes a network hard to adopt: dropout, batch statistics, a frozen layer."""

    def __init__(self, numeric, outputs):
        super().__init__()
        self.embedding = nn.Embedding(97, 3)
        self.wide = nn.Linear(numeric + 3, outputs)
        self.body = nn.Sequential(
            nn.Linear(numeric + 3, 16), nn.BatchNorm1d(16), nn.ReLU(), nn.Dropout(0.5)
        )
        self.body[1].requires_grad_(False)
        self.deep = nn.Linear(16, outputs)

    def forward(self, numeric, categories):
        features = torch.cat([numeric, self.embedding(categories[:, 0] % 97)], 1)
        return self.wide(features) + self.deep(self.body(features))


class Scaled(nn.Module):
    """It asks for the scaled features, and not for those that came."""

    def __init__(self, numeric, outputs):
        super().__init__()
        self.embedding = nn.Embedding(97, 16)
        self.first = nn.Linear(2 * numeric, 16)
        self.last = nn.Linear(16, outputs)
        nn.init.zeros_(self.embedding.weight)

    def forward(self, scaled, categories):
        hidden = self.first(scaled) + self.embedding(categories % 97).sum(1)
        return self.last(hidden.relu())


class Tied(nn.Module):
    """Two layers share a weight, and `forward` has an option that is no feature."""

    def __init__(self):
        super().__init__()
        self.first = nn.Linear(2, 2)
        self.second = nn.Linear(2, 2)
        self.last = nn.Linear(2, 1)
        self.second.weight = self.first.weight

    def forward(self, x, mask=None):
        assert mask is None
        return self.last(self.second(self.first(x).tanh())).squeeze(1)


def squashed():
    return nn.Sequential(nn.Linear(1, 1), nn.Sigmoid())


def numeric_only():
    return nn.Linear(1, 1)


def headless():
    return nn.Identity()


class Recurrent(nn.Module):
    """It reads the numeric features as a sequence, through two layers with dropout between."""

    def __init__(self, outputs):
        super().__init__()
        self.lstm = nn.LSTM(1, 8, num_layers=2, dropout=0.5, batch_first=True)
        self.last = nn.Linear(8, outputs)

    def forward(self, scaled):
        states, _ = self.lstm(scaled[:, :, None])
        return self.last(states[:, -1])


class Vocabulary(nn.Module):
    """Its first numeric feature is an index, from 0 to 23."""

    def __init__(self, outputs):
        super().__init__()
        self.embedding = nn.Embedding(24, 4)
        self.last = nn.Linear(4, outputs)

    def forward(self, numeric):
        return self.last(self.embedding(numeric[:, 0].long()))
