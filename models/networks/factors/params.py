"""The parameters of an F-MLP whose heads share one table of categories and one hidden layer.

    z = (counts, x, e, m, h)    e = Σ v    m = ½ (e² − Σ v²)    h = MLP(counts, x, e)
    head(x, t) = prior + Σ bias + level · basis(t) + constant · z + Σ_k basis_k(t) × wave_k · z

The sums are over the event's categories, each with its factors v and a bias for each head. m is a
factorisation machine's term for each factor, so an interaction too can vary over the cycle. Each
head is an expert with step sizes of its own, and some of them also train h and the factors.
"""

from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from fourier_beam.models.cycles.basis import Basis
from fourier_beam.models.features.counts import INPUTS
from fourier_beam.models.features.table import FACTORS
from fourier_beam.models.losses import LINEAR_LIMIT, LOG_LIMIT, SQUARED
from fourier_beam.models.networks.params import padded
from fourier_beam.models.state import Role, State

BIASES = 8  # A category's biases are padded to a multiple of this, and fill cache lines.


@dataclass(frozen=True)
class Head:
    """Rates are Adagrad's. Those after `rate` are relative to it."""

    deep: bool  # If not, it sees only x, e and the biases.
    rate: float
    bias_rate: float
    level_rate: float
    wide_rate: float  # Of the weights on x.
    factor_rate: float  # Of those on e and m.
    wave_rate: float
    prior: float  # Adagrad's first sum of squares.
    waves: int  # The frequencies whose coefficients depend on z.
    scale: float  # This and `decay` shape its basis; see `Basis.of`.
    decay: float
    count_rate: float = 1.0
    trains: float = 0.0  # Its share in the gradient of h and the factors.
    clip: float = 2.5  # In root mean squares of its residuals.
    basis: Basis | None = None  # With the amplitudes that damp its steps. None for no time.


@dataclass(frozen=True)
class Trunk:
    """How the shared parts learn. Rates and priors are as for a Head.

    Each column has a learned gate on its factors and one on its biases, so that a column that means
    nothing adds little noise.
    """

    rate: float  # Of half the hidden units.
    fast_rate: float  # Of the other half.
    count_rate: float  # Relative, for the weights on the counts.
    count_scale: float  # From a count's saved byte to an input.
    prior: float
    spread: float  # The size of the first layer's first weights.
    head_start: float  # The size of a deep head's.
    factor_rate: float
    factor_prior: float
    factor_decay: float
    bias_prior: float
    gate_rate: float
    bias_gate_rate: float
    least_gate: float  # A gate at zero would never open again.
    forget: float  # The share of Adagrad's sums that fades with each step.
    step: int  # A larger update is made in steps of so many examples.


class Layer(NamedTuple):
    """Its weights are [source, unit]. Sources are `count` of `Layout.sources` from `first` on."""

    weights: int
    first: int
    count: int  # type: ignore[assignment]
    target: int  # The place of its units in z.
    width: int


class Output(NamedTuple):
    """One class of one head. Each part has the start of its weights, and a span of z."""

    constant: int
    start: int
    end: int
    waves: int
    terms: int
    wave_start: int
    wave_end: int
    level: int
    levels: int


class Layout:
    """Places in z and in a key's flat vector of weights, padded to whole vectors.

    In z the last hidden layer follows m, and the earlier ones follow that.
    """

    def __init__(
        self, columns: int, inputs: int, hidden: tuple[int, ...], heads: list[Head], classes: int
    ) -> None:
        counts = INPUTS * columns
        self.counts, self.inputs, self.hidden, self.classes = counts, inputs, hidden, classes
        self.x = padded(counts)
        self.e = self.x + padded(inputs)
        self.m, self.h = self.e + FACTORS, self.e + 2 * FACTORS
        ends = (self.h + np.cumsum([0, *map(padded, hidden[::-1])])).tolist()
        self.top, self.units, targets = ends[1], ends[-1], ends[-2::-1]
        sources = [[*range(counts), *range(self.x, self.x + inputs), *range(self.e, self.m)]]
        sources += [
            [self.x, *range(at, at + n)] for at, n in zip(targets, hidden[:-1], strict=False)
        ]
        self.sources, self.size = np.concatenate(sources), 0
        # For each column, a gate on its factors and then one on its biases.
        self.gates = self._take(padded(2 * max(columns, 1))) + padded(2 * max(columns, 1))
        firsts = pairwise(np.cumsum([0, *map(len, sources)]).tolist())
        self.layers = [
            Layer(self._take((end - first) * padded(n)), first, end - first, target, padded(n))
            for (first, end), target, n in zip(firsts, targets, hidden, strict=True)
        ]
        self.outputs = [self._output(head) for head in heads for _ in range(classes)]

    def _take(self, size: int) -> int:
        self.size += size
        return self.size - size

    def _output(self, head: Head) -> Output:
        start, end = (0, self.top) if head.deep else (self.x, self.m)
        first, terms = self.e if head.deep else self.x, 0
        if head.basis:
            terms = len(head.basis.first(head.waves)) - 1
        constant, waves = self._take(end - start), self._take(terms * (end - first))
        levels = padded(len(head.basis)) if head.basis else 0
        return Output(constant, start, end, waves, terms, first, end, self._take(levels), levels)

    def parts(self, output: Output, flat: Any) -> tuple[Any, Any, Any]:
        """Views of an output's constant[z], waves[term, z] and level[term], also of a tensor."""
        waves = flat[output.waves : output.level]
        return (
            flat[output.constant : output.waves],
            waves.reshape(output.terms, output.wave_end - output.wave_start),
            flat[output.level : output.level + output.levels],
        )

    def places(self, columns: np.ndarray, inputs: np.ndarray) -> np.ndarray:
        """Of all weights but those of other columns and inputs, in one order for any layout."""
        flat, counts = np.arange(self.size), (INPUTS * columns[:, None] + np.arange(INPUTS)).ravel()
        factors = self.counts + self.inputs + np.arange(FACTORS)
        first = self.matrix(self.layers[0], flat)[[*counts, *(self.counts + inputs), *factors]]
        found = [
            2 * columns,
            2 * columns + 1,
            first,
            *(self.matrix(n, flat) for n in self.layers[1:]),
        ]
        z = np.concatenate([counts, self.x + inputs, np.arange(self.e, self.top)])
        for output in self.outputs:
            (constant, waves, level), own = self.parts(output, flat), z[z < output.end]
            found += [constant[own[own >= output.start] - output.start], level]
            found.append(waves[:, own[own >= output.wave_start] - output.wave_start])
        return np.concatenate([part.ravel() for part in found])

    def matrix(self, layer: Layer, flat: Any) -> Any:
        return flat[layer.weights : layer.weights + layer.count * layer.width].reshape(
            -1, layer.width
        )


class FactorParams:
    """`basis` has the frequencies of every head, at amplitude 1. `device` is as for Params.

    Damping a term by an amplitude a is the same, under Adagrad, as scaling its rate by a and its
    prior by 1/a². So the heads share one evaluation of the basis.
    """

    def __init__(
        self,
        state: State,
        name: str,
        layout: Layout,
        heads: list[Head],
        trunk: Trunk,
        basis: Basis,
        loss: int,
        seed: int,
        device: str | None,
    ) -> None:
        self.state, self.name, self.layout, self.trunk = state, name, layout, trunk
        self.heads, self.basis, self.loss, self.device = heads, basis, loss, device
        self.limit = LINEAR_LIMIT if loss == SQUARED else LOG_LIMIT
        self.rates, self.priors = self._step_sizes()
        # For each output: its share in the trunk's gradient, its clip, and the rate of its biases.
        rules = [(head.trains, head.clip, head.rate * head.bias_rate) for head in heads]
        by_output = np.repeat(np.array(rules, np.float32), layout.classes, axis=0)
        self.rules = np.pad(by_output, [(0, -len(by_output) % BIASES), (0, 0)]).T.copy()
        state.declare(f"{name}/weights", "slot", Role.PARAMETER, self._first_weights(seed))
        state.declare(
            f"{name}/weights_squares", "slot", Role.OPTIMISER, np.zeros(layout.size, np.float32)
        )
        state.declare(f"{name}/tally", "slot", Role.OPTIMISER, np.ones(2 * len(heads)))
        state.declare(f"{name}/skipped", "slot", Role.OPTIMISER, np.array(0))
        # The biases, and then their sums of squares.
        state.declare(f"{name}/biases", "category", Role.PARAMETER, np.zeros_like(self.rules[:2]))
        state.declare(
            f"{name}/factors_squares", "factors", Role.OPTIMISER, np.zeros((), np.float32)
        )

    def __getitem__(self, part: str) -> np.ndarray:
        return self.state["table/factors" if part == "factors" else f"{self.name}/{part}"]

    def outputs(self) -> list[tuple[Head, Output]]:
        layout = self.layout
        return [(self.heads[n // layout.classes], own) for n, own in enumerate(layout.outputs)]

    def _step_sizes(self) -> tuple[np.ndarray, np.ndarray]:
        layout, trunk = self.layout, self.trunk
        rates = np.zeros(layout.size, np.float32)
        priors = np.full(layout.size, trunk.prior, np.float32)
        for layer, width in zip(layout.layers, layout.hidden, strict=True):
            layout.matrix(layer, rates)[:, :width] = trunk.rate
            layout.matrix(layer, rates)[:, width // 2 : width] = trunk.fast_rate
        rates[: layout.gates] = np.resize([trunk.gate_rate, trunk.bias_gate_rate], layout.gates)
        layout.matrix(layout.layers[0], rates)[: layout.counts] *= trunk.count_rate
        for head, output in self.outputs():
            by_unit = np.full(layout.top, head.rate)
            by_unit[: layout.x] *= head.count_rate
            by_unit[layout.x : layout.e] *= head.wide_rate
            by_unit[layout.e : layout.h] *= head.factor_rate
            by_unit[layout.x] = head.rate * head.level_rate
            own, own_priors = layout.parts(output, rates), layout.parts(output, priors)
            own[0][:], own_priors[0][:] = by_unit[output.start : output.end], head.prior
            if head.basis:
                # The constant term and the constant input each have their weight elsewhere.
                sizes, by_unit[layout.x] = head.basis.terms()[2][1:], 0
                waves = sizes[: output.terms, None]
                own[1][:] = waves * by_unit[output.wave_start : output.wave_end] * head.wave_rate
                own[2][1 : len(head.basis)] = sizes * head.rate * head.level_rate
                own_priors[1][:] = head.prior / waves**2
                own_priors[2][1 : len(head.basis)] = head.prior / sizes**2
        return rates, priors

    def _first_weights(self, seed: int) -> np.ndarray:
        """Everything periodic starts at zero."""
        layout, random = self.layout, np.random.default_rng(seed)
        flat = np.zeros(layout.size, np.float32)
        flat[: layout.gates] = 1
        for number, (layer, width) in enumerate(zip(layout.layers, layout.hidden, strict=True)):
            matrix = layout.matrix(layer, flat)[:, :width]
            if number:
                matrix[1:] = random.normal(size=matrix[1:].shape) * np.sqrt(2 / (layer.count - 1))
            else:
                own = matrix[layout.counts :]
                size = self.trunk.spread * np.sqrt(2 / (1 + layout.inputs))
                own[:] = random.normal(size=own.shape) * size
        width = layout.hidden[-1]
        # As many units push each class up as down, so that none starts with a bias.
        units = [random.permutation(np.resize([1, -1], width)) for _ in range(layout.classes)]
        signs = random.choice([1, -1], (layout.classes, FACTORS))
        for number, (head, output) in enumerate(self.outputs()):
            if head.deep:
                constant, c = layout.parts(output, flat)[0], number % layout.classes
                constant[layout.h : layout.h + width] = (
                    units[c] / np.sqrt(width) * self.trunk.head_start
                )
                constant[layout.m : layout.h] = signs[c] if layout.classes > 1 else 1
        return flat
