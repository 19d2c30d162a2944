"""The models of --model, each put together from networks and mixers."""

import functools
import os
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from typing import NamedTuple, Protocol

import numpy as np

from fourier_beam.models.basis import Basis
from fourier_beam.models.device import torch_device
from fourier_beam.models.durations import DAY, HOUR
from fourier_beam.models.parts.mixer import Mixer, Priors
from fourier_beam.models.parts.network import Network, Shape, StepRule, first_weights
from fourier_beam.models.periods import few_harmonics, many_harmonics
from fourier_beam.models.spec import MONDAY, NO_TIME, Spec
from fourier_beam.models.state import State
from fourier_beam.models.visits import LOSSES, REGRESSION, Visits


class Expert(NamedTuple):
    """A network of the default model. `scale` and `decay` shape its basis; see `Basis.of`."""

    deep: bool
    scale: float
    decay: float
    rule: StepRule


# No one step size suits all streams, so a slow and a fast network of each kind are mixed.
EXPERTS = {
    "slow": Expert(True, 0.3, 0.25, StepRule(0.03, wide_rate=0.25, level_rate=8)),
    "fast": Expert(True, 0.15, 0.5, StepRule(0.3, wide_rate=0.5, forget=2.5e-5, clip=2.5)),
    "wide-slow": Expert(False, 0.2, 0.25, StepRule(0.1, level_rate=0.5, clip=2.5)),
    "wide-fast": Expert(False, 0.15, 0.2, StepRule(0.5, level_rate=0.5, prior=0.1, clip=2.5)),
}
PRIORS = Priors()
# The frequencies whose coefficients depend on the features. With the constant: two vectors.
FEATURE_WAVES = 15
LONG_PERIOD_SCALE = 0.5
FIRST_LAYER_SPREAD = 0.125

# The paper's F-MLP and its baselines share these.
PLAIN_RULE = StepRule(0.05, forget=1e-5)
PLAIN_SCALE = 0.2
SGD_RATE = 0.05
PLURALISTIC_MODELS = 6


@dataclass(frozen=True)
class Work:
    """A chunk's visits, and what models need beside them.

    Networks learn `scaled`; times `scale` plus `centre`, their outputs are in the units of `raw`.
    """

    raw: Visits
    scaled: Visits
    centre: np.ndarray | float
    scale: np.ndarray | float
    wall: np.ndarray
    memos: dict[str, np.ndarray]

    def run(self, network: Network, visits: Visits | None = None) -> np.ndarray:
        return self.unscaled(network.run(visits or self.scaled))

    def unscaled(self, outputs: np.ndarray) -> np.ndarray:
        outputs *= np.reshape(self.scale, (-1, 1))
        outputs += np.reshape(self.centre, (-1, 1))
        return outputs


class Model(Protocol):
    memos: dict[str, tuple[int, ...]]  # What it notes about an event until its label is known.

    def run(self, work: Work) -> dict[str, np.ndarray]:
        """Outputs per visit, under the model's name and that of any companion."""


class Builder:
    """Makes networks for one task, with their state in a shard's."""

    def __init__(self, spec: Spec, state: State) -> None:
        self.spec, self.state, self.device = spec, state, torch_device(spec)
        self.loss = REGRESSION if spec.task == "quantile" else LOSSES[str(spec.task)]
        self.outputs = len(spec.classes or ()) or 1
        self.inputs = 1 + 2 * len(spec.numeric or ())
        self.networks: list[Network] = []
        self.no_time = Basis(tuple(period.length for period in spec.periods))

    def smooth_basis(self) -> Basis:
        return Basis.of(few_harmonics(self.spec.periods), self.spec.harmonic_scale or PLAIN_SCALE)

    def rule(self, rule: StepRule, relative: float = 1.0) -> StepRule:
        """`rule` as the user's settings change it; `relative` keeps the experts' rates apart."""
        spec = self.spec
        if spec.optimizer == "sgd":
            return StepRule((spec.learning_rate or SGD_RATE) * relative, adaptive=False)
        return replace(rule, rate=spec.learning_rate * relative) if spec.learning_rate else rule

    def plain(self, name: str, basis: Basis, widen: int = 1, more_inputs: int = 0) -> Network:
        hidden = tuple(width * widen for width in self.spec.hidden)
        inputs = self.inputs + more_inputs
        shape = Shape(inputs, hidden, basis, len(basis), 0, self.outputs, self.loss)
        return self._network(name, shape, self.rule(PLAIN_RULE), 0)

    def expert(self, name: str, expert: Expert, periodic: bool, number: int) -> Network:
        spec, basis = self.spec, self.no_time
        if periodic and spec.harmonic_scale:
            basis = Basis.of(many_harmonics(spec.periods, spec.width), spec.harmonic_scale)
        elif periodic:
            harmonics = many_harmonics(spec.periods, spec.width)
            basis = Basis.of(harmonics, expert.scale, expert.decay, LONG_PERIOD_SCALE)
        terms, hidden = len(basis.first(FEATURE_WAVES)), tuple(spec.hidden) if expert.deep else ()
        shape = Shape(self.inputs, hidden, basis, terms, terms, self.outputs, self.loss)
        rule = self.rule(expert.rule, expert.rule.rate / EXPERTS["fast"].rule.rate)
        return self._network(name, shape, rule, number)

    def _network(self, name: str, shape: Shape, rule: StepRule, number: int) -> Network:
        weights = first_weights(shape, [self.spec.seed, number], FIRST_LAYER_SPREAD)
        self.networks.append(Network(self.state, name, shape, rule, weights, self.device))
        return self.networks[-1]

    def mixer(self, name: str, experts: int, leading: int, tracks: bool) -> Mixer:
        return Mixer(
            self.state,
            name,
            experts=experts,
            leading=leading,
            outputs=self.outputs,
            loss=self.loss,
            tracks=tracks,
            priors=PRIORS,
            device=self.device,
        )


@functools.cache
def _threads(process: int) -> ThreadPoolExecutor:
    """By process id, since threads do not survive a fork."""
    return ThreadPoolExecutor(min(os.cpu_count() or 1, 8), "fourier-beam")


class Default:
    """Periodic experts under a drift tracker, mixed with the same learner without time."""

    def __init__(self, build: Builder) -> None:
        self._parallel = build.device is None
        self._networks = [
            build.expert(f"{owner}/{name}", expert, owner == "default", number)
            for owner in ("default", NO_TIME)
            for number, (name, expert) in enumerate(EXPERTS.items())
        ]
        count = len(EXPERTS)
        self._mixers = {
            "default/mixer": build.mixer("default/mixer", 2 * count, count, tracks=True),
            "no-time/mixer": build.mixer("no-time/mixer", count, count, tracks=True),
            "default/blend": build.mixer("default/blend", 2, 2, tracks=False),
        }
        self.memos: dict[str, tuple[int, ...]] = {
            name: mixer.memo_shape for name, mixer in self._mixers.items()
        }

    def run(self, work: Work) -> dict[str, np.ndarray]:
        def mix(name: str, experts: np.ndarray) -> np.ndarray:
            return self._mixers[name].run(work.raw, experts, work.memos[name])

        # Parts share no state, so threads change no bit. On less, they cost more than they save.
        each: Callable[..., Iterable[np.ndarray]] = map
        if self._parallel and len(work.raw.event) > 2000:
            each = _threads(os.getpid()).map
        experts = np.stack(list(each(work.run, self._networks)))
        names, groups = ("default/mixer", "no-time/mixer"), (experts, experts[len(EXPERTS) :])
        both = np.stack(list(each(mix, names, groups)))
        # The blend's weight stays between 0 and 1.
        blend = np.clip(mix("default/blend", both), np.minimum(*both), np.maximum(*both))
        return {"default": blend, NO_TIME: both[1]}


def _time_of_cycle(work: Work) -> np.ndarray:
    """The phase of each period, with unit variance."""
    return (work.raw.phase - 0.5) * np.sqrt(12)


def _positional(basis: Basis, work: Work) -> np.ndarray:
    turns, shift, _ = basis.terms()
    angles = (work.raw.phase[:, :, None] * turns).sum(axis=1) + shift
    return np.sin(2 * np.pi * angles[:, 1:])


def _hour_and_weekday(work: Work) -> np.ndarray:
    hour, weekday = work.wall // HOUR % 24, (work.wall - MONDAY) // DAY % 7
    return np.hstack([np.eye(24, dtype=bool)[hour], np.eye(7, dtype=bool)[weekday]])


class Plain:
    """One network. `encode` gives it time as further inputs."""

    def __init__(
        self, name: str, network: Network, encode: Callable[[Work], np.ndarray] | None = None
    ) -> None:
        self._name, self._network, self._encode = name, network, encode
        self.memos: dict[str, tuple[int, ...]] = {}

    def run(self, work: Work) -> dict[str, np.ndarray]:
        visits = work.scaled
        if self._encode:
            time = self._encode(work).astype(np.float32)[visits.event]
            visits = replace(visits, inputs=np.hstack([visits.inputs, time]))
        return {self._name: work.run(self._network, visits)}


class Pluralistic:
    """A separate network for each sixth of the shortest period (Eichner et al., 2019)."""

    def __init__(self, build: Builder) -> None:
        parts = range(PLURALISTIC_MODELS)
        self._networks = [build.plain(f"pluralistic/{part}", build.no_time) for part in parts]
        self.memos: dict[str, tuple[int, ...]] = {}

    def run(self, work: Work) -> dict[str, np.ndarray]:
        visits = work.scaled
        parts = (visits.phase[visits.event, 0] * PLURALISTIC_MODELS + 1e-9).astype(int)
        parts = np.minimum(parts, PLURALISTIC_MODELS - 1)
        outputs = np.empty((len(parts), self._networks[0].shape.outputs))
        for part, network in enumerate(self._networks):
            outputs[parts == part] = network.run(visits.only(parts == part))
        return {"pluralistic": work.unscaled(outputs)}


def make(name: str, build: Builder) -> Model:
    if name == "default":
        return Default(build)
    if name == "pluralistic":
        return Pluralistic(build)
    smooth = build.smooth_basis()
    if name == "fmlp":
        return Plain(name, build.plain(name, smooth))
    if name in ("online", "online-3x"):
        return Plain(name, build.plain(name, build.no_time, widen=1 if name == "online" else 3))
    encodings: dict[str, tuple[int, Callable[[Work], np.ndarray]]] = {
        "time-feature": (len(smooth.periods), _time_of_cycle),
        "positional": (len(smooth) - 1, functools.partial(_positional, smooth)),
        "calendar": (24 + 7, _hour_and_weekday),
    }
    size, encode = encodings[name]
    return Plain(name, build.plain(name, build.no_time, more_inputs=size), encode)
