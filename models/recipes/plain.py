"""The F-MLP as a model, and the baselines that the paper compares it with."""

import functools
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from fourier_beam.models.cycles.basis import Basis
from fourier_beam.models.cycles.durations import DAY, HOUR
from fourier_beam.models.cycles.zones import MONDAY
from fourier_beam.models.features.inputs import ModelInputs
from fourier_beam.models.networks.network import Network
from fourier_beam.models.recipes.builder import Builder

PLURALISTIC_NETWORKS = 6
# Keeps rounding from putting an event at the very start of a sixth into the sixth before.
_ROUNDING_MARGIN = 1e-9
_HOURS_IN_DAY = 24
_DAYS_IN_WEEK = 7


class Plain:
    """A model that is one network. `encode_time` gives further inputs for each event."""

    def __init__(
        self,
        name: str,
        network: Network,
        encode_time: Callable[[ModelInputs], np.ndarray] | None = None,
    ) -> None:
        self.saved_outputs: dict[str, np.dtype] = {}
        self._name = name
        self.network = network
        self._encode_time = encode_time

    def run(self, inputs: ModelInputs) -> dict[str, np.ndarray]:
        examples = inputs.scaled
        if self._encode_time:
            time_inputs = self._encode_time(inputs).astype(np.float32)[examples.event]
            examples = replace(examples, inputs=np.hstack([examples.inputs, time_inputs]))
        return {self._name: inputs.run(self.network, examples)}


def plain(name: str, build: Builder) -> Plain:
    """The F-MLP, an MLP that knows no time, or an MLP that is given time as inputs."""
    basis = build.smooth_basis()
    if name == "fmlp":
        return Plain(name, build.plain(name, basis))
    if name == "online":
        return Plain(name, build.plain(name, build.no_time))
    if name == "online-3x":
        return Plain(name, build.plain(name, build.no_time, widen=3))
    encoding = _time_encodings(basis)[name]
    network = build.plain(name, build.no_time, more_inputs=encoding.width)
    return Plain(name, network, encoding.encode)


class _TimeEncoding(NamedTuple):
    width: int
    encode: Callable[[ModelInputs], np.ndarray]  # Gives [events, width].


def _time_encodings(basis: Basis) -> dict[str, _TimeEncoding]:
    return {
        "time-feature": _TimeEncoding(len(basis.periods), _time_of_cycle),
        "positional": _TimeEncoding(len(basis) - 1, functools.partial(_sines_and_cosines, basis)),
        "calendar": _TimeEncoding(_HOURS_IN_DAY + _DAYS_IN_WEEK, _hour_and_weekday),
    }


def _time_of_cycle(inputs: ModelInputs) -> np.ndarray:
    """The phase of each period, standardised. An even spread from 0 to 1 has a variance of 1/12."""
    return (inputs.raw.phase - 0.5) * np.sqrt(12)


def _sines_and_cosines(basis: Basis, inputs: ModelInputs) -> np.ndarray:
    """The terms of the basis without the constant, each with an amplitude of one."""
    _, _, amplitude = basis.terms()
    return basis.at(inputs.raw.phase)[:, 1:] / amplitude[1:]


def _hour_and_weekday(inputs: ModelInputs) -> np.ndarray:
    """Each of the two, one-hot."""
    wall = inputs.events.wall
    hour = wall // HOUR % _HOURS_IN_DAY
    weekday = (wall - MONDAY) // DAY % _DAYS_IN_WEEK
    return np.hstack(
        [np.eye(_HOURS_IN_DAY, dtype=bool)[hour], np.eye(_DAYS_IN_WEEK, dtype=bool)[weekday]]
    )


class Pluralistic:
    """A separate network for each sixth of the shortest period (Eichner et al., 2019)."""

    def __init__(self, _: str, build: Builder) -> None:
        self.saved_outputs: dict[str, np.dtype] = {}
        self._outputs = build.outputs
        self._networks = [
            build.plain(f"pluralistic/{number}", build.no_time)
            for number in range(PLURALISTIC_NETWORKS)
        ]

    def run(self, inputs: ModelInputs) -> dict[str, np.ndarray]:
        examples = inputs.scaled
        phase = examples.phase[examples.event, 0]
        network_of_example = (phase * PLURALISTIC_NETWORKS + _ROUNDING_MARGIN).astype(int)
        network_of_example = np.minimum(network_of_example, PLURALISTIC_NETWORKS - 1)

        outputs = np.empty((len(examples.event), self._outputs))
        for number, network in enumerate(self._networks):
            is_chosen = network_of_example == number
            outputs[is_chosen] = network.run(examples.only(is_chosen))
        return {"pluralistic": inputs.unscaled(outputs)}
