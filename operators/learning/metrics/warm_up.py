"""The sums of the predictions that were made before their key's model had learned any label."""

import numpy as np

from fourier_beam.models.state import Role, State
from fourier_beam.models.tasks.base import CALIBRATION_TERMS, VALUE_BINS
from fourier_beam.operators.learning.metrics.scored import add_by_bin

_SUMS_NAME = "scores/warm_up/sums"
_BY_VALUE_NAME = "scores/warm_up/by_value"
# So many of the VALUE_BINS share a bin here. These predictions are few, and mostly equal.
_BINS_IN_ONE = 16


class WarmUp:
    """Added to the Evaluator's other sums, these give the metrics of the whole run."""

    def __init__(self, state: State, models: int, terms: int) -> None:
        self._state = state
        by_value = np.zeros((models, CALIBRATION_TERMS, VALUE_BINS // _BINS_IN_ONE))
        state.declare(_SUMS_NAME, "shard", Role.STREAM, np.zeros((models, terms)), optional=True)
        state.declare(_BY_VALUE_NAME, "shard", Role.STREAM, by_value, optional=True)

    def is_among(self, array_names: frozenset[str]) -> bool:
        return _SUMS_NAME in array_names

    def add(self, terms: np.ndarray, value_bins: np.ndarray) -> None:
        """`terms` are [models, terms, B], and `value_bins` [models, B]."""
        # `add.at` goes event by event, so the sums do not depend on how the stream is cut.
        by_event = np.moveaxis(terms, 2, 0)
        np.add.at(self._state[_SUMS_NAME], np.zeros(len(by_event), np.int64), by_event)
        for model, sums in enumerate(self._state[_BY_VALUE_NAME][0]):
            add_by_bin(sums, value_bins[model] // _BINS_IN_ONE, terms[model])

    @property
    def sums(self) -> np.ndarray:
        """[models, terms]."""
        return self._state[_SUMS_NAME][0]

    def by_value(self) -> np.ndarray:
        """[models, CALIBRATION_TERMS, VALUE_BINS], with each wide bin's sums at its middle."""
        wide = self._state[_BY_VALUE_NAME][0]
        narrow = np.zeros((*wide.shape[:2], VALUE_BINS))
        narrow[..., _BINS_IN_ONE // 2 :: _BINS_IN_ONE] = wide
        return narrow
