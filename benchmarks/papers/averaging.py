"""Dieuleveut's slides: averaged SGD for least squares, and in a kernel's Hilbert space.

The statements are about independent samples in their own units, so these run the product's network
and step rule without the learner's clock and scalers. Each sample is one update.
"""

from dataclasses import replace

import numpy as np

from benchmarks.papers.results import Curve, Finding, Plot, Result, guide, slope_finding
from fourier_beam.models.config.schedules import Schedule
from fourier_beam.models.cycles.basis import Basis
from fourier_beam.models.features.batch import Batch, Steps
from fourier_beam.models.losses import SQUARED
from fourier_beam.models.networks.network import Network
from fourier_beam.models.networks.params import Shape, first_weights
from fourier_beam.models.networks.step_rule import StepRule
from fourier_beam.models.state import State

NOISE = 0.5
DIMENSIONS = 25
# Harmonics of amplitude 1/k span the Hilbert space of the periodic spline kernel, whose eigenvalues
# 1/k² have the slides' α = 1/2. A target is as smooth as r if its harmonics are k^−(r/α + 1/2).
ALPHA, HARMONICS, SMOOTHNESS = 0.5, 256, (0.4, 0.5, 0.7)


def _network(inputs: int, basis: Basis, rule: StepRule) -> Network:
    shape = Shape(inputs, (), basis, 0, len(basis) * (inputs > 1), 1, SQUARED)
    rule = replace(rule, adaptive=False, average=True)
    return Network(State(), "averaged", shape, rule, first_weights(shape, [0], 0), None)


def _visit(
    network: Network, inputs: np.ndarray, phase: np.ndarray, labels: np.ndarray | None = None
) -> np.ndarray:
    """Learns the labels one by one, or without them predicts by the mean of the iterates."""
    size = len(inputs)
    each, zeros = np.arange(size), np.zeros(size, np.int64)
    examples = Batch(
        steps=Steps(*np.array([zeros, each, each + 1, zeros + (labels is not None)])),
        step_ticks=each,
        cycles=each,
        event=each,
        inputs=inputs.astype(np.float32),
        target=np.zeros(size) if labels is None else labels,
        weight=np.ones(size),
        phase=phase.reshape(size, 1),
        event_ticks=each,
        offsets=np.zeros(size + 1, np.int64),
        rows=np.empty(0, np.int64),
        shares=np.empty(0, np.float32),
        ages=np.column_stack([zeros, each]),
    )
    return network.run(examples)[:, 0]


def least_squares(sizes: np.ndarray, trials: int) -> tuple[Curve, Curve]:
    """The excess risk with the constant step 1/(4R²), and its bound. The spectrum falls as 1/k²."""
    rng, spreads = np.random.default_rng(0), 1 / np.arange(1, DIMENSIONS + 1)
    best, radius = rng.normal(size=DIMENSIONS) / DIMENSIONS**0.5, np.square(spreads).sum()
    risks = np.zeros((trials, len(sizes)))
    for risk in risks:
        network = _network(DIMENSIONS, Basis((1,)), StepRule(1 / (4 * radius)))
        for place, count in enumerate(np.diff(sizes, prepend=0)):
            x = rng.choice([-1.0, 1.0], (count, DIMENSIONS)) * spreads
            x[:, 0] = 1
            _visit(network, x, np.zeros(count), rng.normal(x @ best, NOISE))
            # The network always has its constant, so that is taken off the other coefficients.
            found = _visit(network, np.eye(DIMENSIONS), np.zeros(DIMENSIONS))
            found[1:] -= found[0]
            risk[place] = np.square((found - best) * spreads).sum()
    bound = 4 / sizes * (NOISE**2 * DIMENSIONS + radius * best @ best)
    return Curve(sizes, risks.mean(axis=0)), Curve(sizes, bound, theory=True)


def kernel_sgd(smoothness: float, sizes: np.ndarray, trials: int) -> Curve:
    """The excess risk of a separate run for each horizon, at the corollary's step size."""
    rng, basis = np.random.default_rng(0), Basis.of(((1, HARMONICS),), decay=1 / (2 * ALPHA))
    diagonal = np.square(basis.at(np.zeros((1, 1)))).sum()
    power = (2 * smoothness + ALPHA - 1) / (2 * smoothness + ALPHA)
    places, k = (np.arange(4 * HARMONICS) + 0.5) / (4 * HARMONICS), np.arange(1, HARMONICS + 1)
    truth = np.cos(2 * np.pi * np.outer(places, k)) @ k ** -(smoothness / ALPHA + 0.5)
    risks = np.zeros((trials, len(sizes)))
    for risk in risks:
        for place, size in enumerate(sizes):
            schedule = Schedule.parse(f"power:{power:.6f}:{size}")
            network = _network(1, basis, StepRule(1 / diagonal, schedule=schedule))
            drawn = rng.integers(len(places), size=size)
            _visit(network, np.ones((size, 1)), places[drawn], rng.normal(truth[drawn], NOISE))
            risk[place] = np.mean((_visit(network, np.ones((len(places), 1)), places) - truth) ** 2)
    return Curve(sizes, risks.mean(axis=0))


def run(quick: bool = False) -> Result:
    sizes = np.geomspace(10, 10_000 if quick else 100_000, 7 if quick else 9).round().astype(int)
    trials = 4 if quick else 20
    risk, bound = least_squares(sizes, trials)
    share = (risk.y / bound.y).max()
    findings = [
        Finding(
            "Averaged least squares",
            "Excess risk at most 4(σ²d + R²‖θ₀ − θ*‖²)/n",
            f"At most {share:.2f} of that, for n from {sizes[0]} to {sizes[-1]:,}",
            bool(share <= 1),
        )
    ]
    plots = [
        Plot("Least squares", "samples", "excess risk", {"ours": risk, "bound": bound}, "xy"),
        Plot("Averaged kernel SGD", "samples", "excess risk", log="xy"),
    ]
    for r in SMOOTHNESS:
        curve, slope = kernel_sgd(r, sizes, trials), -2 * r / (2 * r + ALPHA)
        findings.append(slope_finding(f"Averaged kernel SGD, r = {r}", curve, slope, 300))
        plots[1].curves.update({f"r = {r}": curve, f"slope {slope:.2f}": guide(curve, slope)})
    return Result(findings, plots)
