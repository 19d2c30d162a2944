"""The Gaussian kernel K(x, z) = exp(−‖x − z‖² / 2) on events as points, in three forms."""

import numpy as np

from fourier_beam.models.errors import UsageError
from fourier_beam.models.features.batch import Batch, Steps
from fourier_beam.models.losses.fused import slopes
from fourier_beam.models.networks.network import Network
from fourier_beam.models.runtime.jit import compiled, helper
from fourier_beam.models.state import Role, State

# A token is a unit vector of this many signs, from its hash, so that any two are about √2 apart.
TOKEN_WIDTH = 32
# A point becomes a landmark if the others leave this much of K(x, x) unexplained.
NOVELTY = 0.02


@compiled
def points(
    inputs: np.ndarray, event: np.ndarray, tokens: tuple[np.ndarray, ...], size: int, reach: float
) -> np.ndarray:
    """Per example: its scaled features, then its pooled tokens if `size` leaves room for them."""
    offsets, hashes, shares = tokens
    found, first = np.zeros((len(event), size)), inputs.shape[1] - 1
    for example in range(len(event)):
        for j in range(first):
            found[example, j] = inputs[example, 1 + j] / reach
        for t in range(offsets[event[example]], offsets[event[example] + 1]):
            length = shares[t] / reach / np.sqrt(TOKEN_WIDTH)
            for j in range(size - first):
                found[example, first + j] += length * (2 * (hashes[t] >> (63 - j) & 1) - 1)
    return found


@helper
def _similarity(first: np.ndarray, second: np.ndarray) -> float:
    square = 0.0
    for j in range(len(first)):
        square += (first[j] - second[j]) ** 2
    return np.exp(-square / 2)


@compiled
def _random_features(points: np.ndarray, frequencies: np.ndarray) -> np.ndarray:
    count = frequencies.shape[1]
    found, angles = np.ones((len(points), 1 + 2 * count), np.float32), np.empty(count)
    for example in range(len(points)):
        angles[:] = 0
        for j in range(points.shape[1]):
            for i in range(count):
                angles[i] += frequencies[j, i] * points[example, j]
        for i in range(count):
            found[example, 1 + 2 * i] = np.cos(angles[i]) / np.sqrt(count)
            found[example, 2 + 2 * i] = np.sin(angles[i]) / np.sqrt(count)
    return found


class RandomFeatures:
    """Cosines and sines of random projections, whose inner products are K on average.

    The projections follow a scrambled Sobol sequence, which leaves less to the luck of the seed.
    """

    def __init__(self, state: State, width: int, size: int, seed: int) -> None:
        from scipy import special, stats

        count = -(-size // 2)
        cube = stats.qmc.Sobol(max(width, 1), rng=seed).random_base2((count - 1).bit_length())
        draws = special.ndtri(cube[:count, :width].T + 2.0**-31).copy()  # Never exactly zero.
        state.declare("kernel/frequencies", "shard", Role.PARAMETER, draws)
        self._state, self.size = state, 2 * draws.shape[1]

    def inputs(self, _: Steps, points: np.ndarray) -> np.ndarray:
        return _random_features(points, self._state["kernel/frequencies"][0])


@compiled
def _nystrom(steps: Steps, points: np.ndarray, state: tuple[np.ndarray, ...]) -> np.ndarray:
    landmarks, factor, counts = state
    size = landmarks.shape[1]
    found, solved = np.zeros((len(points), 1 + size), np.float32), np.empty(size)
    for step in range(len(steps.slot)):
        slot = steps.slot[step]
        for example in range(steps.start[step], steps.end[step]):
            count, left = counts[slot], 1.0
            for i in range(count):
                solved[i] = _similarity(landmarks[slot, i], points[example])
            for i in range(count):
                value = solved[i] = solved[i] / factor[slot, i, i]
                later, column = solved[i + 1 : count], factor[slot, i, i + 1 : count]
                for j in range(len(later)):
                    later[j] -= column[j] * value
                left -= value * value
            if steps.is_update[step] and count < size and left > NOVELTY:
                solved[count], counts[slot] = np.sqrt(left), count + 1
                landmarks[slot, count] = points[example]
                factor[slot, : count + 1, count] = solved[: count + 1]
            found[example, 0] = 1
            found[example, 1 : 1 + counts[slot]] = solved[: counts[slot]]
    return found


class Nystrom:
    """Coordinates in the span of the first novel points that were learned.

    They are L⁻¹k(x), with LLᵀ the landmarks' kernel matrix. A new landmark only adds a coordinate,
    so what was learned on the others stands.
    """

    def __init__(self, state: State, width: int, size: int) -> None:
        state.declare("kernel/landmarks", "slot", Role.PARAMETER, np.zeros((size, width)))
        state.declare("kernel/factor", "slot", Role.PARAMETER, np.zeros((size, size)))
        state.declare("kernel/landmark_count", "slot", Role.PARAMETER, np.array(0))
        self._state, self.size = state, size

    def inputs(self, steps: Steps, points: np.ndarray) -> np.ndarray:
        names = ("landmarks", "factor", "landmark_count")
        return _nystrom(steps, points, tuple(self._state[f"kernel/{name}"] for name in names))


@compiled
def _expand(
    loss: int,
    average: bool,
    examples: tuple[Steps, np.ndarray, np.ndarray, np.ndarray, np.ndarray],
    points: np.ndarray,
    rates: np.ndarray,
    state: tuple[np.ndarray, ...],
) -> np.ndarray:
    steps, event, basis, target, weight = examples
    centres, times, sizes, numbers, counts, skipped = state
    result = np.zeros((len(points), sizes.shape[2]))
    slope, curvature = np.zeros(sizes.shape[2]), np.zeros(sizes.shape[2])
    for step in range(len(steps.slot)):
        slot, learn = steps.slot[step], steps.is_update[step]
        start, end = steps.start[step], steps.end[step]
        count = counts[slot]
        updates, sound = numbers[slot, count - 1] if count else 0, True
        for example in range(start, end):
            terms = basis[event[example]]
            for i in range(count):
                alike = 0.0
                for k in range(len(terms)):
                    alike += times[slot, i, k] * terms[k]
                alike *= 1 + _similarity(centres[slot, i], points[example])
                if average and not learn:
                    alike *= 1 - numbers[slot, i] / (updates + 1)
                for c in range(len(slope)):
                    result[example, c] += alike * sizes[slot, i, c]
            if learn:
                slopes(loss, result[example], target[example], slope, curvature)
                new = count + example - start
                centres[slot, new], times[slot, new] = points[example], terms
                for c in range(len(slope)):
                    sizes[slot, new, c] = -rates[step] * weight[example] * slope[c] / (end - start)
                    sound &= abs(sizes[slot, new, c]) < 1e19
                numbers[slot, new] = updates + 1
        counts[slot] += (end - start) * (learn and sound)
        skipped[slot] += not sound
    return result


class Expansion:
    """f = Σ_i a_i (1 + K(x_i, ·)) basis(t_i) · basis(·), with a term for every event learned.

    It takes the place of a linear network, whose basis, step rule and count of skips it uses.
    """

    _NAMES = ("centres", "times", "sizes", "numbers", "terms", "skipped")

    def __init__(self, network: Network, width: int, size: int) -> None:
        self._network, self._size, shape = network, size, network.shape
        widths = (width, len(shape.basis), shape.outputs)
        blanks = [*(np.zeros((size, n)) for n in widths), np.zeros(size, np.int64), np.array(0)]
        for name, blank in zip(self._NAMES, blanks, strict=False):
            network.state.declare(f"{network.name}/{name}", "slot", Role.PARAMETER, blank)

    def run(self, examples: Batch, points: np.ndarray) -> np.ndarray:
        network, steps = self._network, examples.steps
        shape, rule, terms = network.shape, network.rule, network["terms"].copy()
        np.add.at(terms, steps.slot, (steps.end - steps.start) * steps.is_update)
        if terms.max() > self._size:
            raise UsageError(
                f"the exact kernel holds {self._size:,} events at most; "
                "raise --kernel-size, or give --kernel-form nystrom"
            )
        arrays = (
            steps,
            examples.event,
            shape.basis.at(examples.phase),
            examples.target,
            examples.weight,
        )
        state, rates = tuple(network[n] for n in self._NAMES), rule.rate * rule.paces(examples)
        outputs = _expand(shape.loss, rule.average, arrays, points, rates, state)
        return np.nan_to_num(outputs).clip(-shape.limit, shape.limit)
