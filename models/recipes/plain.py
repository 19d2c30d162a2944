"""The models that are one network: the F-MLP, its linear form, and the paper's baselines."""

import functools
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from fourier_beam.models.cycles.basis import Basis
from fourier_beam.models.cycles.durations import DAY, HOUR
from fourier_beam.models.cycles.zones import MONDAY
from fourier_beam.models.features.inputs import ModelInputs
from fourier_beam.models.networks.network import Network
from fourier_beam.models.recipes.builder import Builder

PLURALISTIC_MODELS = 6


def _time_of_cycle(inputs: ModelInputs) -> np.ndarray:
    """The phase of each period, with unit variance."""
    return (inputs.raw.phase - 0.5) * np.sqrt(12)


def _positional(basis: Basis, inputs: ModelInputs) -> np.ndarray:
    return basis.at(inputs.raw.phase)[:, 1:] / basis.terms()[2][1:]


def _hour_and_weekday(inputs: ModelInputs) -> np.ndarray:
    hour, weekday = inputs.events.wall // HOUR % 24, (inputs.events.wall - MONDAY) // DAY % 7
    return np.hstack([np.eye(24, dtype=bool)[hour], np.eye(7, dtype=bool)[weekday]])


class Plain:
    """One network. `encode` gives it time as further inputs."""

    def __init__(
        self, name: str, network: Network, encode: Callable[[ModelInputs], np.ndarray] | None = None
    ) -> None:
        self._name, self._network, self._encode = name, network, encode
        self.saved_outputs: dict[str, np.dtype] = {}

    def run(self, inputs: ModelInputs) -> dict[str, np.ndarray]:
        examples = inputs.scaled
        if self._encode:
            time = self._encode(inputs).astype(np.float32)[examples.event]
            examples = replace(examples, inputs=np.hstack([examples.inputs, time]))
        return {self._name: inputs.run(self._network, examples)}


class Pluralistic:
    """A separate network for each sixth of the shortest period (Eichner et al., 2019)."""

    def __init__(self, _: str, build: Builder) -> None:
        parts = range(PLURALISTIC_MODELS)
        self._networks = [build.plain(f"pluralistic/{part}", build.no_time) for part in parts]
        self.saved_outputs: dict[str, np.dtype] = {}

    def run(self, inputs: ModelInputs) -> dict[str, np.ndarray]:
        examples = inputs.scaled
        parts = (examples.phase[examples.event, 0] * PLURALISTIC_MODELS + 1e-9).astype(int)
        parts = np.minimum(parts, PLURALISTIC_MODELS - 1)
        outputs = np.empty((len(parts), self._networks[0].shape.outputs))
        for part, network in enumerate(self._networks):
            outputs[parts == part] = network.run(examples.only(parts == part))
        return {"pluralistic": inputs.unscaled(outputs)}


def plain(name: str, build: Builder) -> Plain:
    smooth = build.smooth_basis()
    if name == "fmlp":
        return Plain(name, build.plain(name, smooth))
    if name in ("online", "online-3x"):
        return Plain(name, build.plain(name, build.no_time, widen=1 if name == "online" else 3))
    encodings: dict[str, tuple[int, Callable[[ModelInputs], np.ndarray]]] = {
        "time-feature": (len(smooth.periods), _time_of_cycle),
        "positional": (len(smooth) - 1, functools.partial(_positional, smooth)),
        "calendar": (24 + 7, _hour_and_weekday),
    }
    size, encode = encodings[name]
    return Plain(name, build.plain(name, build.no_time, more_inputs=size), encode)
