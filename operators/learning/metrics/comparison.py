"""The main model beside other predictions of the same events."""

import numpy as np

from fourier_beam.models.settings import Problem
from fourier_beam.models.state import State
from fourier_beam.models.tasks.base import Task
from fourier_beam.operators.learning.metrics.cycles import OpenCycles
from fourier_beam.operators.learning.metrics.history import History
from fourier_beam.operators.learning.metrics.hours import HourScale
from fourier_beam.operators.learning.metrics.scored import Scored, terms_of
from fourier_beam.operators.learning.metrics.timeline import Timeline

# The places of the two sides among a comparison's models.
OURS, THEIRS = range(2)
SIDES = 2
_MOST_BLOCKS = 100


class Comparison:
    """Sums the terms of both sides, on the events that both have predicted, by one `task`'s loss.

    Its history goes by the hour, so that even a run of one day gets an interval.
    """

    def __init__(self, name: str, task: Task, spec: Problem, state: State) -> None:
        self.task = task
        self.hours = HourScale(spec)
        prefix = f"scores/{name}/"
        self.history = History(
            OpenCycles(state, SIDES, task.term_count, prefix=prefix),
            Timeline(state, SIDES, task.term_count, prefix, _MOST_BLOCKS),
        )

    def add(self, scored: Scored, ours: np.ndarray, theirs: np.ndarray) -> np.ndarray:
        """Every event has a label, and values [B, Task.width]. Returns [SIDES, terms, B]."""
        terms = terms_of(self.task, scored, [ours, theirs])
        self.history.add(scored, self.hours.numbers(scored.time), terms)
        return terms
