"""The values that a forecaster's features have had, by which those of --future are judged."""

import numpy as np

from fourier_beam.models.features.batch import Features
from fourier_beam.models.settings import Problem
from fourier_beam.models.state import Role, State

_TOKEN_PLACES = 1 << 14  # Categories that share a place are taken for each other.
_LOWEST, _HIGHEST = range(2)
_SERIES_RANGES = "known/series_ranges"


class KnownValues:
    """The range of each number, in all and in each series, and a place for each category.

    That place is set once the category has come. They are not `whole` in a model that an earlier
    release began, which kept neither.
    """

    def __init__(self, settings: Problem, state: State) -> None:
        self._state = state
        self._numbers = settings.numeric_width
        blanks = {
            "known/ranges": np.full((2, self._numbers), np.nan),
            "known/tokens": np.zeros(_TOKEN_PLACES if settings.token_columns else 0, np.uint8),
            "known/is_whole": np.array(0, np.uint8),
        }
        for name, blank in blanks.items():
            state.declare(name, "shard", Role.STREAM, blank, optional=True)
        state.declare(_SERIES_RANGES, "series", Role.STREAM, blanks["known/ranges"], optional=True)

    @property
    def is_whole(self) -> bool:
        return bool(self._state["known/is_whole"][0])

    @property
    def has_learned(self) -> bool:
        """Whether the shard's model has had any label."""
        return bool(self._state["updates"].any())

    @property
    def lowest(self) -> np.ndarray:
        """[N], NaN for a number that has never had a value."""
        return self._state["known/ranges"][0, _LOWEST]

    @property
    def highest(self) -> np.ndarray:
        return self._state["known/ranges"][0, _HIGHEST]

    def ranges_of(self, entries: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The lowest and the highest values of these series. Each is [entries, N]."""
        ranges = self._state[_SERIES_RANGES][entries]
        return ranges[:, _LOWEST], ranges[:, _HIGHEST]

    def has_tokens(self, hashes: np.ndarray) -> np.ndarray:
        return self._state["known/tokens"][0, hashes % _TOKEN_PLACES] > 0

    def add(self, events: Features, entries: np.ndarray) -> None:
        """Call it before the model learns them. `entries` are those of their series."""
        if not self.has_learned:
            self._state["known/is_whole"][0] = 1
        numbers = events.numeric[:, : self._numbers]
        self.lowest[:] = np.fmin(self.lowest, np.fmin.reduce(numbers, axis=0, initial=np.nan))
        self.highest[:] = np.fmax(self.highest, np.fmax.reduce(numbers, axis=0, initial=np.nan))
        ranges = self._state[_SERIES_RANGES]
        np.fmin.at(ranges[:, _LOWEST], entries, numbers)
        np.fmax.at(ranges[:, _HIGHEST], entries, numbers)
        self._state["known/tokens"][0, events.hashes % _TOKEN_PLACES] = 1
