"""Counts of an input's labels, by which files and messages alike choose their task."""

from dataclasses import dataclass

import numpy as np

from fourier_beam.operators.events import cells


@dataclass
class LabelCounts:
    """A missing label is not counted."""

    words: int = 0
    numbers: int = 0  # With those of the next three fields.
    zeros: int = 0
    ones: int = 0
    minus_ones: int = 0

    def add(self, labels: cells.Numbers) -> None:
        self.words += int(np.sum(labels.bad))
        self.numbers += int(np.sum(~np.isnan(labels.values)))
        self.zeros += int(np.sum(labels.values == 0))
        self.ones += int(np.sum(labels.values == 1))
        self.minus_ones += int(np.sum(labels.values == -1))

    @property
    def are_mostly_words(self) -> bool:
        return self.words > self.numbers

    @property
    def task_of_numbers(self) -> str:
        """A few strays among ones and zeros are bad rows. More make the label a number."""
        others = self.numbers - self.ones - max(self.zeros, self.minus_ones)
        return "binary" if 100 * others <= self.ones else "regression"
